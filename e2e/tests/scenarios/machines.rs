//! What a VM is made of, and what its guest Node is told.

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_lab::manifests::{Object, merged};
use serde_json::json;

use crate::{
    objects::*,
    scene::settles,
    tenants::{credentials, external},
};

scenario!(a_default_vm_works_as_a_node_and_with_the_cloud_provider, "plain", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 1, json!({})).await?;
    scene.available(1).await?;
    settles("the addresses", 2, async || Ok(scene.all("Machine").await?[0].list("/status/addresses").len())).await?;
    let machine = scene.all("Machine").await?.remove(0);
    let pod = scene.all("Pod").await?.remove(0);
    let name = machine.name();
    let instance = scene.get("VirtualMachineInstance", machine.name()).await?;

    assert_eq!(
        ["cluster-name", "role", "deployment-name"].map(|key| pod.label(&format!("cluster.x-k8s.io/{key}"))),
        ["plain", "worker", "web"]
    );
    assert_eq!(instance["spec"]["domain"]["devices"]["interfaces"], json!([{"name": "default", "bridge": {}}]));
    assert_eq!(instance.condition("LiveMigratable")["status"], "False");
    assert_eq!(machine["spec"]["providerID"], format!("kubevirt://{name}"));
    assert_eq!(
        machine["status"]["addresses"],
        json!([{"type": "Hostname", "address": name}, {"type": "InternalIP", "address": pod["status"]["podIP"]}])
    );
    let node = scene.guest().await?.get("Node", name).await?;
    assert_eq!((node.label(ZONE), node.annotation("csi.kubevirt.io/infra-vm-namespace")), ("east", "plain"));
    let secret = scene.get("Secret", &format!("{name}-userdata")).await?;
    assert_eq!(BASE64_STANDARD.decode(secret.text("/data/userdata"))?, USER_DATA.as_bytes());
    assert_eq!(
        [&secret, &scene.get("VirtualMachine", name).await?]
            .map(|object| object.list("/metadata/ownerReferences").len()),
        [0, 0]
    );
});

scenario!(with_persistent_addresses_a_vm_can_migrate, "movable", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({"network": {"persistentAddresses": true}})).await?;
    scene.pool("web", 1, json!({})).await?;
    scene.available(1).await?;
    assert!(scene.all("VirtualMachineInstance").await?[0].is("LiveMigratable"));
});

scenario!(ignition_is_passed_unchanged_once_its_secret_is_usable, "ignition", |scene| {
    let ignition = r#"{"ignition":{"version":"3.3.0"}}"#;
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.api.delete("Secret", "ignition/bootstrap").await?;
    scene.lone_machine("flatcar", json!({})).await?;
    assert_eq!(
        scene.says("BerthMachine", "Ready", "WaitingForBootstrapData").await?,
        "Secret bootstrap does not exist yet"
    );
    scene.apply([secret("bootstrap", json!({"value": ignition, "format": "talos"}))]).await?;
    scene.says("BerthMachine", "Ready", "InvalidBootstrapData").await?;
    scene.apply([secret("bootstrap", json!({"value": ignition, "format": "ignition"}))]).await?;
    scene.available(1).await?;
    assert_eq!(
        BASE64_STANDARD.decode(scene.get("Secret", "flatcar-userdata").await?.text("/data/userdata"))?,
        ignition.as_bytes()
    );
    assert!(
        scene.get("VirtualMachine", "flatcar").await?["spec"]["template"]["spec"]["volumes"][1]["cloudInitConfigDrive"]
            .is_object()
    );
});

scenario!(bootstrap_data_of_no_named_format_reaches_either_drive_unchanged, "formats", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    let no_cloud = json!({"spec": {"volumes": [{"name": "seed", "cloudInitNoCloud": {}}]}});
    let no_cloud = json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": no_cloud}}}});
    let cases = [
        ("formats-talos", "version: v1alpha1\r\nmachine: {type: worker}", no_cloud, "cloudInitNoCloud"),
        (
            "formats-k3s",
            "## template: jinja\n#cloud-config\nruncmd: ['{{ v1.local_hostname }}']\n\n",
            json!({}),
            "cloudInitConfigDrive",
        ),
    ];
    for (name, data, changes, _) in &cases {
        let [infrastructure, machine] = lone_machine("formats", name, scene.machine_spec(changes.clone()));
        let machine = merged(machine, json!({"spec": {"bootstrap": {"dataSecretName": name}}}));
        scene.apply([secret(name, json!({"value": data})), infrastructure, machine]).await?;
    }
    scene.available(2).await?;
    for (name, data, _, drive) in cases {
        let vm = scene.get("VirtualMachine", name).await?;
        let secret = format!("{name}-userdata");
        let drives = vm.list("/spec/template/spec/volumes").iter().filter(|volume| volume["name"] != "root");
        assert_eq!(Vec::from_iter(drives.map(|volume| volume[drive].text("/secretRef/name"))), [&secret]);
        assert_eq!(
            BASE64_STANDARD.decode(scene.get("Secret", &secret).await?.text("/data/userdata"))?,
            data.as_bytes()
        );
    }
});

scenario!(the_passthrough_is_merged_and_a_bad_one_stops_no_other, "passthrough", |scene| {
    scene.hosts(&[("east", 64), ("east", 64)]).await?;
    let sizes = json!({"spec": {"cpu": {"guest": 4}, "memory": {"guest": "8Gi"}}});
    scene.apply([object("instancetype.kubevirt.io/v1beta1", "VirtualMachineInstancetype", "medium", sizes)]).await?;
    scene.cluster(json!({})).await?;
    let affinity = any_of([label_in(HOSTNAME, &["passthrough-h2"]), label_in("rack", &["r9"])]);
    let vm = json!({"metadata": {"labels": {"team": "a"}}, "spec": {
        "instancetype": {"kind": "VirtualMachineInstancetype", "name": "medium"},
        "dataVolumeTemplates": [{
            "metadata": {"name": "boot"},
            "spec": {"source": {"blank": {}}, "storage": {"resources": {"requests": {"storage": "5Gi"}}}},
        }],
        "template": {"spec": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": affinity}},
            "domain": {"devices": {"interfaces": [{"name": "own", "masquerade": {}}]}},
            "networks": [{"name": "own", "pod": {}}],
            "volumes": [{"name": "boot", "dataVolume": {"name": "boot"}}],
        }},
    }});
    scene
        .pool(
            "good",
            2,
            json!({"cpus": null, "memory": null, "image": null, "kubevirt": {"virtualMachineTemplate": vm}}),
        )
        .await?;
    scene
        .pool(
            "bad",
            1,
            json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": {"tolerations": "all"}}}}}}),
        )
        .await?;

    assert!(
        scene
            .says("BerthMachine", "Ready", "InvalidSpec")
            .await?
            .starts_with("kubevirt.virtualMachineTemplate.spec.template.spec.tolerations")
    );
    scene.runs_as("good", "h2:2").await?;
    let vm = scene.of_pool("VirtualMachine", "good").await?.remove(0);
    assert_eq!((vm.label("team"), vm.list("/spec/template/spec/networks").len()), ("a", 1));
    assert_eq!(vm.text("/spec/template/spec/volumes/0/dataVolume/name"), format!("{}-boot", vm.name()));
    assert!(
        fence(&vm).list("").len() == 2
            && fence(&vm)
                .list("")
                .iter()
                .all(|term| term.list("/matchExpressions").contains(&label_in(ZONE, &["east"])))
    );
});

scenario!(reference_crds_refuse_a_misspelt_field_whether_or_not_berth_may_read_them, "strict", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let tenant = &scene.beside("strict-tenant").await?;
    let kubeconfig = credentials(scene, "tenant", false).await?;
    tenant.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    let misspelt =
        json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": {"dnsPolicyy": "None"}}}}}});
    for (owner, cluster, words) in [
        (scene, json!({}), "dnsPolicyy is not a field of KubeVirt; did you mean dnsPolicy?"),
        (tenant, external("strict"), r#"unknown field "spec.template.spec.dnsPolicyy""#),
    ] {
        owner.cluster(cluster).await?;
        owner.pool("web", 1, misspelt.clone()).await?;
        let message = owner.says("BerthMachine", "Ready", "InvalidSpec").await?;
        assert!(message.contains(words), "{message}");
        owner.api.delete("MachineDeployment", &owner.key("web")).await?;
        owner.has_none("BerthMachine").await?;
    }
    assert_eq!(scene.names("Secret").await?, ["bootstrap", "strict-kubeconfig"]);
});

scenario!(a_node_that_awaits_a_cloud_provider_is_left_to_it, "provider", |scene| {
    let guest = scene.guest().await?;
    let taint =
        json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"});
    guest.create(&object("v1", "Node", "provider-1", json!({"spec": {"taints": [taint]}}))).await?;
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("provider-1", json!({})).await?;
    scene.says("Machine", "InfrastructureReady", "Ready").await?;
    assert_eq!(guest.get("Node", "provider-1").await?.text("/spec/providerID"), "");

    let initialized = json!({"metadata": {"labels": {ZONE: "theirs"}}, "spec": {"taints": null, "providerID": "kubevirt://provider-1"}});
    guest.patch("Node", "provider-1", initialized).await?;
    let seen = async || {
        let node = guest.get("Node", "provider-1").await?;
        Ok([node.label(ZONE), node.annotation("csi.kubevirt.io/infra-vm-name")].map(String::from))
    };
    settles("the Node", ["theirs", "provider-1"], seen).await?;
});

scenario!(the_service_follows_its_settings_and_is_not_made_needlessly, "service", |scene| {
    let settings = json!({"type": "ClusterIP", "labels": {"team": "a"}, "annotations": {"example.com/pool": "blue"}});
    scene.cluster(json!({"controlPlaneService": settings, "zones": [{"name": "east"}, {"name": "edge", "controlPlane": false}]})).await?;
    scene.says("Cluster", "InfrastructureReady", "Ready").await?;
    let infrastructure = scene.get("BerthCluster", "service").await?;
    let service = scene.all("Service").await?.remove(0);
    assert_eq!(infrastructure["spec"]["controlPlaneEndpoint"]["host"], service["spec"]["clusterIP"]);
    assert_eq!(
        infrastructure["status"]["failureDomains"],
        json!([{"name": "east", "controlPlane": true}, {"name": "edge", "controlPlane": false}])
    );
    assert_eq!((service.label("team"), service.annotation("example.com/pool")), ("a", "blue"));
    scene
        .api
        .patch("BerthCluster", "service/service", json!({"spec": {"controlPlaneService": {"labels": null}}}))
        .await?;
    settles("the label to go", "", async || Ok(scene.get("Service", service.name()).await?.label("team").to_owned()))
        .await?;

    let own = &scene.beside("own-endpoint").await?;
    own.cluster(json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}})).await?;
    own.says("BerthCluster", "Ready", "Ready").await?;
    assert_eq!(own.names("Service").await?, [""; 0]);
});

scenario!(an_externally_managed_cluster_is_left_alone_and_still_gets_machines, "managed", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let mut objects = cluster(
        "managed",
        json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}, "controlPlaneService": {}}),
    );
    objects[2] =
        merged(objects[2].take(), json!({"metadata": {"annotations": {"cluster.x-k8s.io/managed-by": "someone"}}}));
    scene.apply(objects).await?;
    scene.pool("web", 1, json!({})).await?;
    for kind in ["BerthMachine", "VirtualMachineGroup"] {
        assert!(scene.says(kind, "Ready", "ManagedElsewhere").await?.contains("someone"));
    }
    scene.api.patch_status("BerthCluster", "managed/managed", json!({"initialization": {"provisioned": true}})).await?;
    scene.available(1).await?;
    assert_eq!((scene.writes_to("berthclusters")?, scene.writes_to("services")?), (0, 0));
});
