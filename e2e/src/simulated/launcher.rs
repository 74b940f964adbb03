//! From a VirtualMachine to its instance and launcher Pod, as KubeVirt's webhooks and virt-controller would.

use serde_json::{Value, json};

use crate::manifests::{Object, merge, merged};

const MI: f64 = 1_048_576.0;
/// The label of a launcher Pod that holds its instance's uid.
pub(super) const CREATED_BY: &str = "kubevirt.io/created-by";
pub(super) const ALLOWS_BRIDGE_MIGRATION: &str = "kubevirt.io/allow-pod-bridge-network-live-migration";

/// A Kubernetes quantity as a number; zero if there is none.
pub fn amount(quantity: &Value) -> f64 {
    let Some(text) = quantity.as_str() else { return quantity.as_f64().unwrap_or(0.0) };
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi"].into_iter().zip(1..).map(|(suffix, power)| (suffix, 1024_f64.powi(power)));
    let decimal = ["m", "k", "M", "G", "T", "P"].into_iter().zip([1e-3, 1e3, 1e6, 1e9, 1e12, 1e15]);
    let (number, unit) = binary
        .chain(decimal)
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1.0));
    number.parse().unwrap_or(0.0) * unit
}

fn default_to(field: &mut Value, value: Value) {
    if field.is_null() {
        *field = value;
    }
}

pub(super) fn push(list: &mut Value, item: Value) {
    default_to(list, json!([]));
    list.as_array_mut().into_iter().for_each(|list| list.push(item.clone()));
}

/// The instance of `vm`, with KubeVirt's defaults. `instancetype` is the spec of the one that it names.
pub fn instance(vm: &Value, instancetype: Option<&Value>) -> Value {
    let template = &vm["spec"]["template"];
    let mut spec = template["spec"].clone();
    if let Some(sizes) = instancetype {
        let mut cpu = json!({
            "sockets": sizes["cpu"]["guest"],
            "model": sizes["cpu"]["model"],
            "dedicatedCpuPlacement": sizes["cpu"]["dedicatedCPUPlacement"],
        });
        let mut memory = json!({"guest": sizes["memory"]["guest"], "hugepages": sizes["memory"]["hugepages"]});
        // What the instancetype leaves out stays as the VM has it.
        for given in [&mut cpu, &mut memory].into_iter().filter_map(Value::as_object_mut) {
            given.retain(|_, value| !value.is_null());
        }
        merge(&mut spec["domain"], json!({"cpu": cpu, "memory": memory}));
        for devices in ["gpus", "hostDevices"].into_iter().filter(|devices| sizes[devices].is_array()) {
            spec["domain"]["devices"][devices] = sizes[devices].clone();
        }
    }
    default_to(&mut spec["architecture"], "amd64".into());
    let (machine, model) = match spec.text("/architecture") {
        "arm64" => ("virt", "host-passthrough"),
        "s390x" => ("s390-ccw-virtio", "host-model"),
        _ => ("q35", "host-model"),
    };
    default_to(&mut spec["domain"]["machine"]["type"], machine.into());
    default_to(&mut spec["domain"]["cpu"]["model"], model.into());
    default_to(&mut spec["evictionStrategy"], "None".into());
    if spec.list("/networks").is_empty() && spec["domain"]["devices"]["autoattachPodInterface"] != false {
        spec["networks"] = json!([{"name": "default", "pod": {}}]);
        spec["domain"]["devices"]["interfaces"] = json!([{"name": "default", "bridge": {}}]);
    }
    let own = json!({"name": vm.name(), "namespace": vm.namespace(), "ownerReferences": vm.as_owner()});
    let metadata = merged(
        own,
        json!({"labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"]}),
    );
    json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": metadata, "spec": spec})
}

/// The claim behind a volume, and whether it is hotplugged.
pub(super) fn claim_of(volume: &Value) -> Option<(&str, bool)> {
    let source = volume
        .get("persistentVolumeClaim")
        .or(volume.get("dataVolume"))
        .or(volume.pointer("/ephemeral/persistentVolumeClaim"))?;
    Some((source["claimName"].as_str().or(source["name"].as_str())?, source["hotpluggable"] == true))
}

/// The launcher Pod of `instance`. `suffix` stands for the random end of its name.
pub fn pod(instance: &Value, suffix: &str) -> Value {
    let spec = &instance["spec"];
    let name = instance.name();
    let hostname = spec["hostname"].as_str().unwrap_or(name.split('.').next().unwrap_or(name));
    let own = json!({
        "kubevirt.io": "virt-launcher",
        CREATED_BY: instance.uid(),
        "vm.kubevirt.io/name": hostname,
        "vmi.kubevirt.io/id": name,
    });
    let is_dedicated = spec["domain"]["cpu"]["dedicatedCpuPlacement"] == true;
    let log = if is_dedicated || is_guaranteed(&spec["domain"]) {
        json!({"cpu": "15m", "memory": "60M"})
    } else {
        json!({"cpu": "5m", "memory": "35M"})
    };
    let volume = |volume: &Value| {
        let secret = ["cloudInitConfigDrive", "cloudInitNoCloud"]
            .into_iter()
            .find_map(|kind| volume[kind]["secretRef"]["name"].as_str());
        let claim = claim_of(volume).filter(|(_, is_hotplugged)| !is_hotplugged);
        (secret
            .map(|secret| json!({"name": format!("{}-udata", volume.text("/name")), "secret": {"secretName": secret}})))
        .or(claim.map(|(claim, _)| json!({"name": volume["name"], "persistentVolumeClaim": {"claimName": claim}})))
    };
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("virt-launcher-{name}-{suffix}"),
            "namespace": instance.namespace(),
            "labels": merged(instance["metadata"]["labels"].clone(), own),
            "annotations": merged(instance["metadata"]["annotations"].clone(), json!({"kubevirt.io/domain": name})),
            "ownerReferences": instance.as_owner(),
        },
        "spec": {
            "hostname": hostname,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": grace_seconds(instance) + 30,
            "nodeSelector": node_selector(spec),
            "volumes": spec.list("/volumes").iter().filter_map(volume).collect::<Vec<_>>(),
            "initContainers": [{"name": "guest-console-log", "image": "virt-launcher", "restartPolicy": "Always", "resources": {"requests": log, "limits": {"cpu": "15m", "memory": "60M"}}}],
            "containers": [{"name": "compute", "image": "virt-launcher", "resources": resources(spec)}],
        },
    });
    for volume in spec.list("/volumes").iter().filter(|volume| volume["containerDisk"].is_object()) {
        push(&mut pod["spec"]["initContainers"], disk_container(volume, &spec["domain"], "-init"));
    }
    merge(&mut pod["spec"]["containers"][0], json!({"readinessProbe": spec["readinessProbe"]}));
    for field in ["affinity", "topologySpreadConstraints", "tolerations", "schedulerName", "priorityClassName"] {
        merge(&mut pod["spec"], json!({field: spec[field]}));
    }
    if spec.text("/domain/cpu/model") == "host-model" {
        let terms = &mut pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
        default_to(terms, json!([{}]));
        for term in terms.as_array_mut().into_iter().flatten() {
            push(
                &mut term["matchExpressions"],
                json!({"key": "node-labeller.kubevirt.io/obsolete-host-model", "operator": "DoesNotExist"}),
            );
        }
    }
    pod
}

/// How long a guest gets to shut down.
pub(super) fn grace_seconds(instance: &Value) -> u64 {
    instance["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30)
}

pub(super) fn minor_version(kubevirt: &Value) -> u32 {
    kubevirt.text("/status/observedKubeVirtVersion").split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(9)
}

/// `pod` under the version and settings of `kubevirt`.
pub(super) fn with_settings(mut pod: Value, instance: &Value, kubevirt: &Value) -> Value {
    let domain = &instance["spec"]["domain"];
    let minor = minor_version(kubevirt);
    let lists = |list: &str, gate: &str| {
        kubevirt.list(&format!("/spec/configuration/developerConfiguration/{list}")).contains(&json!(gate))
    };
    if minor < 8 && domain["cpu"]["dedicatedCpuPlacement"] == true {
        merge(&mut pod["spec"]["nodeSelector"], json!({"kubevirt.io/cpumanager": null, "cpumanager": "true"}));
    }
    if domain["cpu"]["isolateEmulatorThread"] == true {
        let cpu = &mut pod["spec"]["containers"][0]["resources"]["requests"]["cpu"];
        let wants_parity =
            kubevirt["metadata"]["annotations"].get("alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity");
        let with_emulator = amount(cpu) + 1.0;
        let filler =
            if wants_parity.is_some() && lists("featureGates", "AlignCPUs") { with_emulator % 2.0 } else { 0.0 };
        *cpu = (with_emulator + filler).to_string().into();
    }
    // Unless the kubelet mounts container disks, each needs a container.
    if lists("featureGates", "ImageVolume") || (minor >= 9 && !lists("disabledFeatureGates", "ImageVolume")) {
        return pod;
    }
    for volume in instance.list("/spec/volumes").iter().filter(|volume| volume["containerDisk"].is_object()) {
        push(&mut pod["spec"]["containers"], disk_container(volume, domain, ""));
    }
    pod
}

fn disk_container(volume: &Value, domain: &Value, suffix: &str) -> Value {
    let limits = json!({"cpu": "10m", "memory": "40M"});
    let is_whole = domain["cpu"]["dedicatedCpuPlacement"] == true || is_guaranteed(domain);
    let requests = if is_whole { limits.clone() } else { json!({"cpu": "1m", "memory": "1M"}) };
    json!({
        "name": format!("volume{}{suffix}", volume.text("/name")),
        "image": volume["containerDisk"]["image"],
        "resources": {"requests": merged(requests, json!({"ephemeral-storage": "50M"})), "limits": limits},
    })
}

/// `pod` with its limits on CPU and memory: the instance's own, else those that its namespace's `quotas` call for.
pub fn with_limits<'a>(mut pod: Value, instance: &Value, quotas: impl Iterator<Item = &'a Value> + Clone) -> Value {
    let domain = &instance["spec"]["domain"];
    let compute = &mut pod["spec"]["containers"][0]["resources"];
    let [cpu, memory] = ["cpu", "memory"].map(|name| amount(&compute["requests"][name]));
    let guest = domain["resources"]["requests"]
        .get("memory")
        .or(domain["resources"]["limits"].get("memory"))
        .unwrap_or(&domain["memory"]["guest"]);
    for (name, request, overhead, automatic) in
        [("cpu", cpu, 0.0, vcpus(domain)), ("memory", memory, memory - amount(guest), memory * 2.0)]
    {
        let is_counted = quotas.clone().any(|quota| quota["spec"]["hard"].get(format!("limits.{name}")).is_some());
        let limit = match amount(&domain["resources"]["limits"][name]) {
            _ if domain["cpu"]["dedicatedCpuPlacement"] == true => request,
            0.0 if is_counted => automatic,
            0.0 => continue,
            given => (given + overhead).max(request),
        };
        compute["limits"][name] = limit.to_string().into();
    }
    pod
}

fn node_selector(spec: &Value) -> Value {
    let mut selector = json!({"kubevirt.io/schedulable": "true", "kubernetes.io/arch": spec["architecture"]});
    spec.get("nodeSelector").into_iter().for_each(|own| merge(&mut selector, own.clone()));
    let cpu = &spec["domain"]["cpu"];
    let mut labels = vec![format!("machine-type.node.kubevirt.io/{}", spec.text("/domain/machine/type"))];
    labels.extend(
        Some(cpu.text("/model"))
            .filter(|model| !model.starts_with("host-"))
            .map(|model| format!("cpu-model.node.kubevirt.io/{model}")),
    );
    labels.extend((cpu["dedicatedCpuPlacement"] == true).then(|| "kubevirt.io/cpumanager".into()));
    let features = cpu.list("/features").iter().filter(|feature| matches!(feature.text("/policy"), "" | "require"));
    labels.extend(features.map(|feature| format!("cpu-feature.node.kubevirt.io/{}", feature.text("/name"))));
    labels.into_iter().for_each(|label| selector[label] = "true".into());
    selector
}

fn is_guaranteed(domain: &Value) -> bool {
    let requests = &domain["resources"]["requests"];
    let limits = &domain["resources"]["limits"];
    ["cpu", "memory"].iter().all(|name| {
        amount(&limits[name]) > 0.0 && (requests[name].is_null() || amount(&requests[name]) == amount(&limits[name]))
    })
}

fn requested(domain: &Value, name: &str) -> f64 {
    amount(domain["resources"]["requests"].get(name).unwrap_or(&domain["resources"]["limits"][name]))
}

fn vcpus(domain: &Value) -> f64 {
    let topology = ["sockets", "cores", "threads"].into_iter().filter_map(|part| domain["cpu"][part].as_f64());
    topology.reduce(|product, count| product * count).unwrap_or(requested(domain, "cpu").ceil().max(1.0))
}

fn resources(spec: &Value) -> Value {
    let domain = &spec["domain"];
    let given = |name: &str| requested(domain, name);
    let vcpus = vcpus(domain);
    let is_dedicated = domain["cpu"]["dedicatedCpuPlacement"] == true;
    let passed = [domain.list("/devices/gpus"), domain.list("/devices/hostDevices")].concat();

    let mut overhead = (228.0 + 8.0 * vcpus) * MI + ((given("memory") / 1000.0).ceil() * 1000.0 / 512.0).floor();
    for (mebibytes, applies) in [
        (32.0, domain["devices"]["autoattachGraphicsDevice"] != false),
        (128.0, spec["architecture"] == "arm64"),
        (100.0, is_dedicated || is_guaranteed(domain)),
        (1024.0, !passed.is_empty()),
        (53.0, domain["devices"]["tpm"].is_object()),
    ] {
        overhead += if applies { mebibytes * MI } else { 0.0 };
    }
    let guest = if given("memory") > 0.0 { given("memory") } else { amount(&domain["memory"]["guest"]) };
    let cpu = match given("cpu") {
        _ if is_dedicated => vcpus,
        0.0 => vcpus / 10.0,
        given => given,
    };

    let mut limits =
        json!({"devices.kubevirt.io/kvm": "1", "devices.kubevirt.io/tun": "1", "devices.kubevirt.io/vhost-net": "1"});
    for name in passed.iter().map(|device| device.text("/deviceName")) {
        limits[name] = (amount(&limits[name]) + 1.0).to_string().into();
    }
    let own = domain["resources"]["limits"].as_object().into_iter().flatten();
    for (name, count) in own.filter(|(name, _)| name.contains('/')) {
        limits[name] = count.clone();
    }
    let memory = match domain.text("/memory/hugepages/pageSize") {
        "" if domain["resources"]["overcommitGuestOverhead"] == true => guest,
        "" => guest + overhead,
        page_size => {
            limits[format!("hugepages-{page_size}")] = guest.to_string().into();
            overhead
        }
    };
    let requests = json!({"cpu": format!("{}m", (cpu * 1000.0).round()), "memory": memory.ceil().to_string(), "ephemeral-storage": "50M"});
    json!({"requests": merged(limits.clone(), requests), "limits": limits})
}
