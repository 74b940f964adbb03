//! The VM's size, disks and network, from the nested shape or the flat one that came before it.

use berth_api::{Quantity, Rounding};
use berth_manifest::{Node, Style, join};

use super::settings::{Settings, content};
use crate::{
    credentials,
    disks::{self, DEVICES, TEMPLATES, VOLUMES},
    notes::Mistake,
};

const CPUS: &str = "virtualMachine/template/cpus";
const CORES: &str = "virtualMachine/template/vcpus/cores";
const MEMORY: &str = "virtualMachine/template/memory";
const PRIMARY: &str = "virtualMachine/template/primaryDisk";
const SECONDARY: &str = "virtualMachine/template/secondaryDisks";

/// `metadata` is that of the Machines, which Kubermatic also puts on their VMs.
pub(super) fn convert(settings: &mut Settings, metadata: Option<&Node>) -> Result<Node, Mistake> {
    let mut spec = Node::default();
    let mut vm = Node::default();
    for path in ["auth", "kubeconfig"] {
        settings
            .drop_field(path, "credentials are never copied: name a Secret in the BerthCluster's spec.infrastructure");
    }
    let vm_namespace = settings.text("namespace");
    if let Some(namespace) = &vm_namespace {
        settings.notes.warn(namespace.line, "namespace", "dropped; set it in the BerthCluster's spec.infrastructure");
    }
    settings.drop_field("virtualMachine/flavor", "Kubermatic ignores it too");
    settings.drop_field("projectID", "it only set a label");

    size(settings, &mut spec, &mut vm)?;
    let mut root = root_volume(settings, vm_namespace)?;
    let mut annotations = Node::default();
    let mut for_disk = Node::default();
    for (key, value) in metadata.and_then(|metadata| metadata.at("annotations")).into_iter().flat_map(Node::entries) {
        if key.starts_with("cdi.kubevirt.io") { &mut for_disk } else { &mut annotations }.insert(key, value.clone());
    }
    root.put_given("metadata/annotations", Some(for_disk));
    vm.put(TEMPLATES, vec![root].into());
    vm.put(VOLUMES, vec![Node::of([("name", "root".into()), ("dataVolume/name", "root".into())])].into());
    vm.put(DEVICES, vec![Node::of([("name", "root".into()), ("disk/bus", "virtio".into())])].into());
    disks::lift(&mut vm, &mut spec, settings.notes);
    spec.put_given("disks", Some(secondary_disks(settings)?.into()));

    if let Some(subnet) = settings.text("virtualMachine/providerNetwork/vpc/subnet/name") {
        annotations.insert("ovn.kubernetes.io/logical_switch", subnet);
        vm.put("spec/runStrategy", "Always".into());
    }
    settings.drop_field("virtualMachine/providerNetwork", "only the subnet's name has an effect");
    vm.put_given("spec/template/metadata/annotations", Some(annotations));
    for path in ["metadata/labels", "spec/template/metadata/labels"] {
        vm.put_given(path, metadata.and_then(|metadata| metadata.at("labels")).cloned());
    }
    instance(settings, &mut vm);
    spec.put_given("kubevirt/virtualMachineTemplate", Some(vm));
    Ok(spec)
}

fn size(settings: &mut Settings, spec: &mut Node, vm: &mut Node) -> Result<(), Mistake> {
    for field in ["instancetype", "preference"] {
        let path = join("virtualMachine", field);
        let Some(name) = settings.text(&join(&path, "name")) else { continue };
        if field == "instancetype" {
            let message =
                "Kubermatic looked for a namespaced one first; now kind decides, and is cluster-wide if unset";
            settings.notes.warn(name.line, &path, message);
        }
        vm.put(&format!("spec/{field}/name"), name);
        vm.put_given(&format!("spec/{field}/kind"), settings.text(&join(&path, "kind")));
    }
    if vm.has("spec/instancetype") {
        for path in [CPUS, CORES, MEMORY, "cpus", "memory"] {
            settings.drop_field(path, "the instancetype gives the size, as it did before");
        }
        return Ok(());
    }
    let cpus = match settings.text(CORES).filter(|cores| content(cores) != "0") {
        Some(cores) => {
            settings.drop_field(CPUS, "vcpus.cores gives the CPUs, as it did before");
            cores
        }
        None => whole_cpus(settings)?,
    };
    let is_number = content(&cpus).parse::<u32>().is_ok() || content(&cpus).starts_with("${");
    spec.put("cpus", if is_number { cpus.styled(Style::Plain) } else { cpus });
    let path = if settings.rest.has("memory") { "memory" } else { MEMORY };
    let memory = settings.required(MEMORY, "memory")?;
    settings.notes.warn(
        memory.line,
        path,
        "was the Pod's request and limit; it is now the guest's memory, with no limit",
    );
    spec.put("memory", memory);
    Ok(())
}

fn whole_cpus(settings: &mut Settings) -> Result<Node, Mistake> {
    let path = if settings.rest.has("cpus") { "cpus" } else { CPUS };
    let amount = settings.required(CPUS, "cpus")?;
    let cpus = match Quantity(content(&amount).into()).units(Rounding::Up) {
        Ok(whole) => amount.with_text(&whole.to_string()),
        Err(_) if content(&amount).contains("${") => amount.clone(),
        Err(_) => return Err(Mistake::new(amount.line, path, "is not an amount of CPU; write it like 2 or 1500m")),
    };
    let message = format!(
        "was the Pod's request and limit; it is now cpus: {}, of which KubeVirt reserves only a share",
        content(&cpus)
    );
    settings.notes.warn(amount.line, path, message);
    Ok(cpus)
}

/// The DataVolume template that Kubermatic would make.
fn root_volume(settings: &mut Settings, vm_namespace: Option<Node>) -> Result<Node, Mistake> {
    let at = |field: &str| join(PRIMARY, field);
    let mut storage = Node::of([("resources/requests/storage", settings.required(&at("size"), "pvcSize")?)]);
    storage.put_given("storageClassName", settings.either(&at("storageClassName"), "storageClassName"));
    storage.put_given("accessModes", settings.text(&at("storageAccessType")).map(|mode| vec![mode].into()));
    if let Some(target) = settings.text(&at("storageTarget")).filter(|target| content(target) == "pvc") {
        let message = "becomes CDI's storage API, where the storage profile decides what is not given";
        settings.notes.warn(target.line, &at("storageTarget"), message);
    }
    Ok(Node::of([
        ("metadata/name", "root".into()),
        ("spec/storage", storage),
        ("spec/source", source(settings, vm_namespace)?),
    ]))
}

fn source(settings: &mut Settings, vm_namespace: Option<Node>) -> Result<Node, Mistake> {
    let at = |field: &str| join(PRIMARY, field);
    let path = if settings.rest.has("sourceURL") { "sourceURL".into() } else { at("osImage") };
    let mut image = settings.required(&at("osImage"), "sourceURL")?;
    credentials::remove_from_url(&mut image, &path, settings.notes);
    for field in ["extraHeaders", "extraHeadersSecretRef"] {
        settings.drop_field(&at(field), "headers may be credentials: give the DataVolume secretExtraHeaders");
    }
    let text = content(&image).to_owned();
    let given = settings.text(&at("source"));
    let guessed = match text.split_once("://") {
        Some(("docker" | "oci-archive", _)) => "registry",
        Some(_) => "http",
        None if text.starts_with("${") && given.is_none() => {
            settings.notes.warn(
                image.line,
                &path,
                "becomes image, so it must be a URL or a container image, not a claim",
            );
            "http"
        }
        None => "pvc",
    };
    let mut source = Node::default();
    match given.as_ref().map(content).filter(|kind| ["http", "registry", "pvc"].contains(kind)).unwrap_or(guessed) {
        "registry" => {
            source.put("registry/url", image);
            source.put("registry/pullMethod", settings.text(&at("pullMethod")).unwrap_or_else(|| "node".into()));
        }
        "http" => {
            if text.contains(' ') && !text.contains("${") {
                settings.notes.warn(
                    image.line,
                    &path,
                    "has spaces, which are written as %20; check that it is a real URL",
                );
                image = image.with_text(&text.replace(' ', "%20"));
            }
            source.put("http/url", image);
            source.put_given("http/secretRef", settings.text(&at("dataVolumeSecretRef")));
        }
        _ => {
            let (namespace, name) =
                text.split_once('/').map_or((None, &*text), |(namespace, name)| (Some(namespace), name));
            let namespace = namespace.map(Node::from).or(vm_namespace);
            source.put("pvc/name", name.into());
            source.put(
                "pvc/namespace",
                namespace.unwrap_or_else(|| {
                    settings.notes.warn(
                        image.line,
                        &path,
                        "is a claim in the VMs' namespace; fill in ${VM_NAMESPACE} in the output",
                    );
                    "${VM_NAMESPACE}".into()
                }),
            );
        }
    }
    Ok(source)
}

fn secondary_disks(settings: &mut Settings) -> Result<Vec<Node>, Mistake> {
    let convert = |(index, item): (usize, Node), settings: &mut Settings| {
        let path = format!("{SECONDARY}/{index}");
        let line = item.line;
        let disk = settings.item(&path, item, |item| {
            let mut disk =
                Node::of([("name", format!("secondarydisk{index}").as_str().into()), ("size", item.text("size")?)]);
            disk.put_given("storageClassName", item.text("storageClassName"));
            disk.put_given("accessModes", item.text("storageAccessType").map(|mode| vec![mode].into()));
            item.notes.warn(
                line,
                "",
                "now starts empty and has its own access mode; Kubermatic filled it from the OS image",
            );
            Some(disk)
        });
        disk.ok_or_else(|| Mistake::new(line, &join(&path, "size"), "this field is required; add it"))
    };
    settings.list(SECONDARY)?.into_iter().enumerate().map(|item| convert(item, settings)).collect()
}

fn instance(settings: &mut Settings, vm: &mut Node) {
    let at = |field: &str| join("spec/template/spec", field);
    vm.put_given(&at("dnsPolicy"), settings.either("virtualMachine/dnsPolicy", "dnsPolicy"));
    vm.put_given(
        &at("dnsConfig"),
        settings.rest.take("virtualMachine/dnsConfig").or_else(|| settings.rest.take("dnsConfig")),
    );
    vm.put_given(&at("evictionStrategy"), settings.text("virtualMachine/evictionStrategy"));
    let multiqueue = settings.text("virtualMachine/enableNetworkMultiQueue");
    let multiqueue = match multiqueue.as_ref().map(content) {
        Some(variable) if variable.starts_with("${") => variable,
        Some(given) if ["false", "no", "off"].contains(&given.to_lowercase().as_str()) => "false",
        _ => "true",
    };
    vm.put(&at("domain/devices/networkInterfaceMultiqueue"), Node::plain(multiqueue));
}
