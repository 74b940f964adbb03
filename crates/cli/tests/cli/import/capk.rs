//! CAPK's clusters and machines.

use serde_json::{Value, json};

use super::{CAPK, import, passed, small_instance, template};
use crate::harness::{berth, cluster, host, object, pool};

#[test]
fn a_cluster_is_rewritten() {
    let imported = import(CAPK);
    insta::assert_snapshot!("capk", format!("{}\n{}", imported.yaml, imported.warnings));
}

#[test]
fn the_vms_are_those_that_capk_would_make() {
    let list = berth("render -o json", import(CAPK).yaml + &host("h1", "east", "32Gi")).json();
    let instance = &list["items"][0]["spec"]["template"]["spec"];
    let domain = &instance["domain"];
    assert_eq!((&domain["cpu"]["cores"], &domain["memory"]["guest"]), (&json!(4), &json!("8Gi")));
    let disks: Vec<_> = domain["devices"]["disks"].as_array().unwrap().iter().map(|disk| &disk["name"]).collect();
    assert_eq!(disks, ["root", "data", "cloudinit"]);
    let source = &list["items"][0]["spec"]["dataVolumeTemplates"][0]["spec"]["source"];
    assert_eq!(source, &json!({"registry": {"url": "docker://example.invalid/node:v1", "pullMethod": "node"}}));
}

#[test]
fn what_own_fields_cannot_say_stays_in_the_passthrough() {
    let disk = |name: &str| json!({"name": name, "containerDisk": {"image": name}});
    for (pointer, value, field) in [
        ("/domain/cpu", json!({"cores": 2, "sockets": 2}), "cpus"),
        ("/volumes", json!([disk("os"), disk("tools")]), "image"),
        ("/volumes", json!([{"name": "os", "containerDisk": {"image": "a", "imagePullSecret": "b"}}]), "image"),
        ("/volumes", json!([{"name": "os", "dataVolume": {"name": "shared"}}]), "image"),
    ] {
        let mut instance = small_instance();
        *instance.pointer_mut(pointer).unwrap() = value.clone();
        let machine = import(&template("web", &instance)).machine();
        assert_eq!((machine.get(field), passed(&machine).pointer(pointer)), (None, Some(&value)));
    }
}

#[test]
fn the_boot_order_decides_which_volume_is_the_image() {
    let mut instance = small_instance();
    instance["volumes"].as_array_mut().unwrap().insert(0, json!({"name": "log", "emptyDisk": {"capacity": "1Gi"}}));
    instance["domain"]["devices"] = json!({"disks": [{"name": "log"}, {"name": "os", "bootOrder": 1}]});
    let machine = import(&template("web", &instance)).machine();
    assert_eq!(machine["image"], "example.invalid/node:v1");
    assert_eq!(
        passed(&machine)["domain"]["devices"]["disks"],
        json!([{"name": "log"}, {"name": "root", "bootOrder": 1}])
    );
}

#[test]
fn changes_of_meaning_are_warnings() {
    let mut instance = small_instance();
    instance["domain"] =
        json!({"resources": {"requests": {"memory": "2Gi"}}, "devices": {"interfaces": [{"masquerade": {}}]}});
    instance["topologySpreadConstraints"] =
        json!([{"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}]);
    instance["volumes"].as_array_mut().unwrap().push(json!({"name": "init", "cloudInitNoCloud": {"userData": "hush"}}));
    let imported = import(&template("web", &instance));
    let machine = imported.machine();
    assert_eq!([&machine["cpus"], &machine["memory"]], [&json!(1), &json!("2Gi")]);
    assert_eq!(machine["placement"]["zonePolicy"], "Spread");
    for words in ["default of 1", "masquerade: kept", "now counts the pool", "zonePolicy: Spread", "userData: dropped"]
    {
        imported.warns(words);
    }
    assert!(!imported.yaml.contains("hush"));
}

#[test]
fn a_pool_that_repels_itself_gets_a_limit_too() {
    for (selected, limit) in [("web", json!(1)), ("db", json!(null))] {
        let term =
            json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": selected}}});
        let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let labelled = format!(
            "            metadata: {{labels: {{app: web}}}}\n            spec:\n              affinity: {affinity}\n"
        );
        let machine =
            import(&CAPK.replace("            spec:\n              architecture: amd64\n", &labelled)).machine();
        assert_eq!((&machine["placement"]["maxPerHost"], &passed(&machine)["affinity"]), (&limit, &affinity));
    }
}

#[test]
fn the_secret_and_the_vms_namespace_move_to_the_cluster() {
    let elsewhere = CAPK.replace("metadata: {namespace: team}", "metadata: {namespace: vms}");
    import(&elsewhere).warns("for VMs in vms, give the BerthCluster a kubeconfig");
    let secret = "infraClusterSecretRef: {name: infra, namespace: capk-system}";
    for replaced in ["sshKeys: {dataSecretName: oak-ssh-keys}", "virtualMachineBootstrapCheck: {checkStrategy: ssh}"] {
        let imported = import(&elsewhere.replace(replaced, secret));
        let expected = json!({"kubeconfigSecretName": "infra", "namespace": "vms"});
        assert_eq!(imported.first("BerthCluster")["spec"]["infrastructure"], expected);
        imported.warns("copy it from capk-system");
    }
}

#[test]
fn a_dump_loses_what_the_old_cluster_recorded() {
    let metadata = json!({"name": "m", "uid": "1", "resourceVersion": "2", "finalizers": ["a"], "labels": {"a": "b"}});
    let vm = json!({"spec": {"template": {"spec": small_instance()}}});
    let reference = json!({"kind": "KubevirtMachine", "name": "m", "uid": "3"});
    let dump = json!([
        {"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "KubevirtMachineList", "items": [
            {"metadata": metadata, "spec": {"providerID": "kubevirt://m", "virtualMachineTemplate": vm}, "status": {"ready": true}},
        ]},
        {"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Machine", "metadata": metadata,
         "spec": {"providerID": "kubevirt://m", "failureDomain": "east", "infrastructureRef": reference}},
    ]);
    let imported = import(&dump.to_string());
    for object in imported.objects() {
        assert_eq!(object["metadata"], json!({"name": "m", "labels": {"a": "b"}}));
        assert_eq!((object.get("status"), object["spec"].get("providerID")), (None, None));
    }
    assert_eq!(imported.first("Machine")["spec"]["infrastructureRef"], json!({"kind": "BerthMachine", "name": "m"}));
    imported.warns("does not adopt");
    imported.warns("spec.failureDomain: CAPK ignored this");
}

#[test]
fn any_kind_may_hold_a_reference_and_other_mentions_are_pointed_out() {
    let imported = import(
        "{apiVersion: example.com/v1, kind: Plane, spec: {deep: [{kind: KubevirtMachineTemplate, name: a}]}}\n---\n\
        {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: [{resources: [kubevirtmachines]}]}",
    );
    assert_eq!(imported.first("Plane")["spec"]["deep"][0]["kind"], "BerthMachineTemplate");
    imported.warns("rules[0].resources[0]: names a CAPK kind");
}

fn booting_from(volume: &str, more: &str) -> super::Imported {
    super::import(&format!(
        "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata: {{name: edge}}
spec:
  template:
    spec:
      virtualMachineTemplate:
        spec:
          runStrategy: Always
          template:
            spec:
              domain: {{cpu: {{cores: 2}}, memory: {{guest: 4Gi}}, devices: {{disks: [{{name: os}}, {{name: ci}}]}}}}
              volumes:
                - {{name: os, {volume}}}
                - {{name: ci, cloudInitNoCloud: {{networkDataSecretRef: {{name: static-net}}}}}}
{more}"
    ))
}

#[test]
fn only_a_vm_with_a_persistent_boot_disk_keeps_restarting() {
    let strategy = |imported: &super::Imported| {
        imported.machine()["kubevirt"]["virtualMachineTemplate"]["spec"]["runStrategy"].take()
    };
    let ephemeral = booting_from("containerDisk: {image: node}", "");
    assert!(strategy(&ephemeral).is_null());
    ephemeral.warns("blank disk");
    assert_eq!(strategy(&booting_from("persistentVolumeClaim: {claimName: os}", "")), "Always");
}

#[test]
fn the_secret_of_a_vms_network_data_is_kept() {
    let secret =
        "---\napiVersion: v1\nkind: Secret\nmetadata: {name: static-net}\nstringData: {networkdata: 'version: 2'}\n";
    assert_eq!(
        booting_from("containerDisk: {image: node}", secret).first("Secret")["stringData"]["networkdata"],
        "version: 2"
    );
}

#[test]
fn a_cloned_boot_disk_becomes_clone_from_and_is_rendered_as_it_was() {
    let reference = json!({"kind": "DataSource", "namespace": "images", "name": "node"});
    for (kind, spec) in [
        ("DataSource", json!({"sourceRef": reference, "storage": {}})),
        (
            "PersistentVolumeClaim",
            json!({"source": {"pvc": {"namespace": "images", "name": "node"}}, "storage": {"resources": {"requests": {"storage": "9Gi"}}}}),
        ),
    ] {
        let mut instance = small_instance();
        instance["volumes"] = json!([{"name": "os", "dataVolume": {"name": "boot"}}]);
        let disks = json!([{"metadata": {"name": "boot"}, "spec": spec}]);
        let with_disks = format!(r#""virtualMachineTemplate":{{"spec":{{"dataVolumeTemplates":{disks},"#);
        let imported =
            import(&template("web", &instance).replace(r#""virtualMachineTemplate":{"spec":{"#, &with_disks));
        let machine = imported.machine();
        assert_eq!(machine["rootDisk"]["cloneFrom"], json!({"kind": kind, "namespace": "images", "name": "node"}));
        assert_eq!(machine.get("kubevirt"), None);

        let deployment = pool("oak", "web", 1, "1Gi", "").split("---").last().unwrap().to_owned();
        let list = berth("render -o json", format!("{}---{deployment}{}", imported.yaml, cluster("oak"))).json();
        assert_eq!(list["items"][0]["spec"]["dataVolumeTemplates"][0]["spec"], spec);
    }
}

#[test]
fn a_hosted_control_planes_cluster_is_berths_to_manage_and_has_no_service() {
    let input = |manager: &str, control_plane: &str| {
        format!(
            "{}---\napiVersion: infrastructure.cluster.x-k8s.io/v1alpha1\nkind: KubevirtCluster\n\
             metadata: {{name: oak, annotations: {{cluster.x-k8s.io/managed-by: {manager}}}}}\n",
            cluster("oak").split("---").nth(1).unwrap().replace(
                "infrastructureRef: {kind: BerthCluster",
                &format!(
                    "controlPlaneRef: {{kind: {control_plane}, name: oak}}, infrastructureRef: {{kind: KubevirtCluster"
                )
            )
        )
    };
    for (manager, control_plane) in [("kamaji", "KamajiControlPlane"), ("k0smotron", "K0smotronControlPlane")] {
        let imported = import(&input(manager, control_plane));
        let object = imported.first("BerthCluster");
        assert_eq!(
            (&object["metadata"], &object["spec"]),
            (&json!({"name": "oak"}), &json!({"controlPlaneService": {"type": "None"}}))
        );
        assert_eq!(imported.warnings.contains("--dynamic-infrastructure-clusters=BerthCluster"), manager == "kamaji");
    }
    let imported = import(&input("someone", "KubeadmControlPlane"));
    assert_eq!(imported.first("BerthCluster")["metadata"]["annotations"]["cluster.x-k8s.io/managed-by"], "someone");
    imported.warns("no machine starts until");
}

#[test]
fn each_pool_stays_on_its_own_site() {
    let reference =
        |kind: &str, name: &str| json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": kind, "name": name});
    let document = |group: &str, kind: &str, name: &str, spec: Value| {
        format!("---\n{}\n", json!({"apiVersion": group, "kind": kind, "metadata": {"name": name}, "spec": spec}))
    };
    let capi = "cluster.x-k8s.io/v1beta2";
    let capk = "infrastructure.cluster.x-k8s.io/v1alpha1";
    let mut input = document(capi, "Cluster", "oak", json!({"infrastructureRef": reference("KubevirtCluster", "oak")}));
    input += &document(capk, "KubevirtCluster", "oak", json!({"infraClusterSecretRef": {"name": "dc1"}}));
    for (name, secret) in [("near", Value::Null), ("far", json!({"name": "dc2"}))] {
        let vm = json!({"metadata": {"namespace": name}, "spec": {"template": {"spec": small_instance()}}});
        let machine = json!({"infraClusterSecretRef": secret, "virtualMachineTemplate": vm});
        input += &document(capk, "KubevirtMachineTemplate", name, json!({"template": {"spec": machine}}));
        let machine = json!({"infrastructureRef": reference("KubevirtMachineTemplate", name)});
        input +=
            &document(capi, "MachineDeployment", name, json!({"clusterName": "oak", "template": {"spec": machine}}));
    }
    let imported = import(&input);
    let zones = json!([
        {"name": "dc1", "infrastructure": {"kubeconfigSecretName": "dc1", "namespace": "near"}},
        {"name": "dc2", "controlPlane": false, "infrastructure": {"kubeconfigSecretName": "dc2", "namespace": "far"}},
    ]);
    assert_eq!(imported.first("BerthCluster")["spec"]["zones"], zones);
    let pools = imported.objects().into_iter().filter(|object| object["kind"] == "MachineDeployment");
    assert_eq!(
        Vec::from_iter(pools.map(|mut pool| pool["spec"]["template"]["spec"]["failureDomain"].take())),
        ["dc1", "dc2"]
    );
}

#[test]
fn a_rule_on_capks_own_labels_is_a_limit_if_it_selects_the_pool_that_uses_it() {
    for (cluster_name, role, is_limited) in
        [("oak", "worker", true), ("oak", "control-plane", false), ("elm", "worker", false)]
    {
        let labels = json!({"cluster.x-k8s.io/cluster-name": cluster_name, "cluster.x-k8s.io/role": role});
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}});
        let mut instance = small_instance();
        instance["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let reference = "infrastructureRef: {kind: KubevirtMachineTemplate, name: web}";
        let user = object(
            "cluster.x-k8s.io/v1beta2",
            "MachineDeployment",
            "web",
            &format!("spec: {{clusterName: oak, template: {{spec: {{{reference}}}}}}}"),
        );
        let machine = import(&format!("{}\n{user}", template("web", &instance))).machine();
        assert_eq!(machine["placement"]["maxPerHost"] == 1, is_limited, "{labels}");
    }
}

#[test]
fn a_disk_loses_its_namespace_as_its_vm_does() {
    let disk = "{metadata: {name: d, namespace: vms}, spec: {source: {upload: {}}}}";
    let vm = format!("{{spec: {{dataVolumeTemplates: [{disk}], template: {{spec: {}}}}}}}", small_instance());
    let spec = format!("spec: {{template: {{spec: {{virtualMachineTemplate: {vm}}}}}}}");
    let imported = import(&object("infrastructure.cluster.x-k8s.io/v1alpha1", "KubevirtMachineTemplate", "web", &spec));
    imported.warns("dataVolumeTemplates[0].metadata.namespace: dropped");
    assert!(!imported.yaml.contains("vms"), "{}", imported.yaml);
}
