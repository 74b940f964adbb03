//! The VM Operator backend.

use anyhow::Result;
use berth_lab::{
    demo,
    manifests::{Object, merged},
};
use serde_json::{Value, json};

use crate::{
    objects::*,
    platform::Platform::VmOperator,
    scene::{Scene, settles},
};

pub(crate) const VM: &str = "VirtualMachine.vmoperator";
pub(crate) const THEIR_GROUP: &str = "VirtualMachineGroup.vmoperator";
pub(crate) const OUR_GROUP: &str = "VirtualMachineGroup";

impl Scene {
    /// A Cluster on the zones a, b and c.
    pub(crate) async fn supervisor(&self, changes: Value) -> Result<()> {
        VmOperator.furnish(self, &["a", "b", "c"]).await?;
        self.cluster(VmOperator.cluster(changes)).await
    }

    pub(crate) async fn vsphere_pool(&self, name: &str, replicas: u32, changes: Value) -> Result<()> {
        self.apply(pool(&self.id, name, replicas, vsphere_machine(changes))).await
    }

    /// The Cluster `oak`, with a kubeadm control plane.
    async fn vsphere_control_plane(&self, replicas: u32, changes: Value) -> Result<()> {
        let objects = demo::cluster()?;
        let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap().clone();
        let [control_plane, cluster] = ["KubeadmControlPlane", "Cluster"].map(of_kind);
        let control_plane = merged(control_plane, json!({"spec": {"replicas": replicas}}));
        let infrastructure = berth("BerthCluster", "oak", VmOperator.cluster(json!({})));
        self.apply([infrastructure, template("control-plane", vsphere_machine(changes)), control_plane, cluster]).await
    }

    async fn service_has(&self, key: &str, value: &str) -> Result<()> {
        settles(key, json!([value]), async || {
            let services = self.all("VirtualMachineService").await?;
            Ok(Value::from_iter(services.iter().map(|service| service["metadata"]["annotations"][key].clone())))
        })
        .await
    }

    /// Sets one of the stand-in's annotations on the namespace.
    pub(crate) async fn tell_supervisor(&self, name: &str, value: &str) -> Result<()> {
        self.api.patch("Namespace", &self.id, annotated(&format!("lab.example.com/{name}"), value)).await.map(drop)
    }

    /// Waits for an event with this reason, and returns its message.
    pub(crate) async fn event(&self, reason: &str) -> Result<String> {
        let find = async || anyhow::Ok(self.all("Event").await?.into_iter().find(|event| event["reason"] == reason));
        settles(reason, true, async || Ok(find().await?.is_some())).await?;
        Ok(find().await?.unwrap_or_default().text("/message").into())
    }

    pub(crate) fn writes_to_their_group(&self) -> Result<usize> {
        let is_it = |event: &&Value| {
            event["objectRef"]["namespace"] == self.id
                && event.text("/requestURI").contains("vmoperator.vmware.com")
                && event["objectRef"]["resource"] == "virtualmachinegroups"
                && event["verb"] != "get"
        };
        Ok(self.requests()?.iter().filter(is_it).count())
    }

    /// Waits until VM Operator's group lists exactly the VMs that exist, of which there must be `count`.
    pub(crate) async fn lists_its_vms(&self, count: usize) -> Result<()> {
        settles("the group's members", (true, count), async || {
            let groups = self.all(THEIR_GROUP).await?;
            let vms = self.names(VM).await?;
            let members = groups.iter().flat_map(|group| group.list("/spec/bootOrder/0/members"));
            Ok((members.map(|member| member.text("/name")).eq(&vms), vms.len()))
        })
        .await?;
        self.never_listed_a_name_with_no_vm().await
    }
}

pub(crate) fn drs() -> Value {
    json!({"vmOperator": {"zoneChoice": "DRS"}})
}

scenario!(a_worker_is_born_with_its_zone_terms_module_and_disks, "vs-worker", |scene| {
    let theirs = json!({"annotations": {"csi.vsphere.volume-accessible-topology": json!([{ZONE: "c"}]).to_string()}});
    scene.apply([merged(claim("ledger", "gold", "ReadWriteOnce"), json!({"metadata": theirs}))]).await?;
    let network = json!({"name": "blue", "kind": "SubnetSet", "apiVersion": "crd.nsx.vmware.com/v1alpha1"});
    let disks = json!([{"name": "data", "size": "5Gi"}, {"name": "ledger", "claimName": "ledger"}]);
    scene
        .vsphere_pool(
            "db",
            1,
            json!({"disks": disks, "rootDisk": {"size": "40Gi"}, "vmOperator": {"networks": [network]}}),
        )
        .await?;
    scene.vsphere_pool("web", 0, json!({})).await?;
    scene.supervisor(json!({})).await?;
    scene.available(1).await?;

    let vm = scene.all(VM).await?.remove(0);
    let id = |pool: &str| format!("vs-worker_vs-worker_md_{pool}");
    let spec = &vm["spec"];
    let key = "berth.cluster.x-k8s.io/pool";
    let own = |topology: &str| json!({"labelSelector": {"matchLabels": {key: id("db")}}, "topologyKey": topology});
    let others = json!({"labelSelector": {"matchExpressions": [label_in(key, &[&id("web")])]}, "topologyKey": ZONE});
    assert_eq!(
        spec["affinity"]["vmAffinity"],
        json!({"requiredDuringSchedulingPreferredDuringExecution": [own(ZONE)]})
    );
    assert_eq!(
        spec["affinity"]["vmAntiAffinity"],
        json!({"preferredDuringSchedulingPreferredDuringExecution": [own(HOSTNAME), others]})
    );
    assert_eq!(
        ["/className", "/imageName", "/storageClass", "/advanced/bootDiskCapacity"].map(|field| spec.text(field)),
        ["small", "node-v1", "gold", "40Gi"]
    );
    assert_eq!((vm.label(ZONE), &spec["network"]["interfaces"][0]["network"]), ("c", &network));
    let data = scene.get("PersistentVolumeClaim", &format!("{}-data", vm.name())).await?;
    assert_eq!(data.annotation("csi.vsphere.volume-requested-topology"), json!([{ZONE: "c"}]).to_string());

    let machine = scene.get("BerthMachine", vm.name()).await?;
    assert_eq!(machine["spec"]["providerID"], format!("vsphere://{}", vm.text("/status/biosUUID")));
    assert_eq!(
        (machine.text("/status/failureDomain"), &machine["status"]["addresses"][1]["address"]),
        ("c", &vm["status"]["network"]["primaryIP4"])
    );
    assert_eq!(
        scene.get("BerthMachineTemplate", "web").await?["status"]["capacity"],
        json!({"cpu": "2", "memory": "4Gi"})
    );
    scene.says("BerthCluster", "HostsVisible", "CapacityNotChecked").await?;
    let (status, picture) = scene.berth(&["status"]).await?;
    assert_eq!((status, picture.text("/zones/0/hosts/0/name")), (0, "c-esx1"));

    scene.retire(&scene.id).await?;
    VmOperator.leaves_nothing(scene).await?;
    assert!(!scene.get("PersistentVolumeClaim", "ledger").await?.is_deleting());
});

scenario!(a_silent_machine_with_data_is_spared_and_leaves_its_disk_if_it_is_deleted, "vs-silent", |scene| {
    scene.vsphere_pool("vs-silent", 1, data_disk()).await?;
    scene.supervisor(json!({})).await?;
    scene.available(1).await?;
    let machine = scene.machine_of("vs-silent").await?;
    let disk = scene.all("PersistentVolumeClaim").await?.remove(0);
    let silence = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    scene.guest().await?.patch_status("Node", &machine, silence).await?;
    scene.is_spared(&machine, true).await?;

    scene.api.delete("Machine", &scene.key(&machine)).await?;
    scene.are_gone(&[machine]).await?;
    assert!(!scene.get("PersistentVolumeClaim", disk.name()).await?.is_deleting());
    assert_eq!(scene.leftovers("PersistentVolumeClaim").await?, [disk.name()]);
});

scenario!(a_pool_that_is_refused_tries_the_next_zone_and_takes_its_disks_along, "vs-next", |scene| {
    scene.apply([zone("a", Some(0)), zone("b", Some(0)), zone("c", Some(2)), vm_class()]).await?;
    scene.cluster(VmOperator.cluster(json!({}))).await?;
    scene.vsphere_pool("db", 2, json!({"disks": [{"name": "data", "size": "5Gi"}]})).await?;
    VmOperator.runs_in(scene, "db", "c:2").await?;
    scene.available(2).await?;
    let claims = scene.all("PersistentVolumeClaim").await?;
    assert_eq!(
        claims
            .iter()
            .map(|claim| claim.annotation("csi.vsphere.volume-requested-topology").contains("\"c\""))
            .collect::<Vec<_>>(),
        [true; 2]
    );
    settles(
        "the record",
        json!([{"kind": "MachineDeployment", "name": "db", "zone": "c", "inUse": true, "architecture": "amd64"}]),
        async || Ok(scene.get(OUR_GROUP, "vs-next").await?["spec"]["pools"].take()),
    )
    .await?;

    // A pool that runs stays together, so one more machine waits, although another zone has room by now.
    scene.apply([zone("a", None)]).await?;
    scene.edit_pool("db", json!({"replicas": 3})).await?;
    assert!(scene.says("BerthMachine", "Ready", "VMUnschedulable").await?.contains("PlaceVmsXCluster failed: faults"));
    scene.apply([zone("c", None)]).await?;
    VmOperator.runs_in(scene, "db", "c:3").await?;
    scene.lists_its_vms(3).await?;
});

scenario!(a_spread_pool_spills_out_of_a_zone_that_refuses_it, "vs-spill", |scene| {
    scene.apply([zone("a", Some(0)), zone("b", None), zone("c", None), vm_class()]).await?;
    scene.cluster(VmOperator.cluster(json!({}))).await?;
    scene.vsphere_pool("web", 4, spread()).await?;
    VmOperator.runs_in(scene, "web", "b:2 c:2").await?;
    assert!(scene.all(VM).await?.iter().all(|vm| vm["spec"]["affinity"].get("vmAffinity").is_none()));
});

scenario!(drs_chooses_for_the_first_pools_in_one_batch_and_berth_for_later_ones, "vs-drs", |scene| {
    scene.vsphere_pool("first", 2, json!({})).await?;
    scene.vsphere_pool("second", 1, json!({})).await?;
    scene.vsphere_pool("zero", 0, json!({})).await?;
    scene.supervisor(drs()).await?;
    scene.available(3).await?;
    assert_eq!(scene.writes_to_their_group()?, 1, "one write lists the whole batch");
    for (pool, zone) in [("first", "c"), ("second", "b"), ("zero", "a")] {
        settles("the recorded zone", zone, async || scene.zone_of(pool).await).await?;
    }
    scene.edit_pool("first", json!({"replicas": 3})).await?;
    scene.edit_pool("zero", json!({"replicas": 1})).await?;
    VmOperator.runs_in(scene, "first", "c:3").await?;
    VmOperator.runs_in(scene, "zero", "a:1").await?;
    scene.lists_its_vms(5).await?;
});

scenario!(a_batch_that_drs_refuses_is_tried_zone_by_zone, "vs-no-batch", |scene| {
    // While the batch is taken apart, DRS may still place the one VM that is left. Only one zone has room for that.
    scene.apply([zone("a", Some(0)), zone("b", Some(1)), vm_class()]).await?;
    scene.vsphere_pool("large", 2, json!({})).await?;
    scene.cluster(VmOperator.cluster(drs())).await?;
    VmOperator.runs_in(scene, "large", "b:1").await?;
    scene.says("BerthMachine", "Ready", "VMUnschedulable").await?;
    assert!(scene.event("PlacementTimedOut").await?.contains("pool large"));
});

scenario!(what_vm_operator_cannot_do_is_refused_by_name, "vs-refusals", |scene| {
    let images = json!({"metadata": {"annotations": {"lab.example.com/images": "node-v1"}}});
    scene.api.patch("Namespace", &scene.id, images).await?;
    scene.supervisor(json!({})).await?;
    scene.apply([secret("ignition", json!({"value": "{}", "format": "ignition"}))]).await?;
    let cases = [
        ("limit", machine_spec(json!({"placement": {"maxPerHost": 1}})), "InvalidSpec", "placement.maxPerHost"),
        ("sizes", machine_spec(json!({})), "InvalidSpec", "vmOperator.className"),
        ("arm", vsphere_machine(json!({"architecture": "arm64"})), "InvalidSpec", "architecture"),
        ("image", vsphere_machine(json!({"image": "other"})), "InvalidSpec", "no VM image exists"),
        (
            "class",
            vsphere_machine(json!({"vmOperator": {"className": "huge"}})),
            "ReferenceNotFound",
            "VirtualMachineClass huge",
        ),
        ("ignition", vsphere_machine(json!({})), "InvalidBootstrapData", "other than cloud-config"),
    ];
    for (name, spec, ..) in &cases {
        let [infrastructure, machine] = lone_machine(&scene.id, name, spec.clone());
        let bootstrap =
            json!({"spec": {"bootstrap": {"dataSecretName": if *name == "ignition" { name } else { "bootstrap" }}}});
        scene.apply([infrastructure, merged(machine, bootstrap)]).await?;
    }
    for (name, _, reason, words) in cases {
        settles(name, (true, true), async || {
            let ready = scene.get("BerthMachine", name).await?.condition("Ready").clone();
            Ok((ready["reason"] == reason, ready.text("/message").contains(words)))
        })
        .await?;
    }
    assert_eq!(scene.names(VM).await?, [""; 0]);
    scene.retire(&scene.id).await?;
    VmOperator.leaves_nothing(scene).await?;
});

scenario!(a_control_plane_has_a_zone_each_a_service_and_probes_where_allowed, "vs-kcp", |scene| {
    VmOperator.furnish(scene, &["a", "b", "c"]).await?;
    scene.vsphere_control_plane(3, json!({})).await?;
    scene.available(3).await?;

    let vms = scene.all(VM).await?;
    let service = scene.all("VirtualMachineService").await?.remove(0);
    assert_eq!(std::collections::BTreeSet::from_iter(vms.iter().map(|vm| vm.text("/status/zone"))).len(), 3);
    assert!(vms.iter().all(|vm| vm["spec"].get("groupName").is_none() && vm["spec"].get("affinity").is_none()));
    assert!(
        service["spec"]["selector"]
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| vms.iter().all(|vm| value == vm.label(key)))
    );
    assert_eq!(
        scene.get("Cluster", "oak").await?["spec"]["controlPlaneEndpoint"]["host"],
        service["status"]["loadBalancer"]["ingress"][0]["ip"]
    );
    let probed = async || {
        anyhow::Ok(scene.all(VM).await?.iter().map(|vm| vm["spec"].get("readinessProbe").is_some()).collect::<Vec<_>>())
    };
    assert_eq!(probed().await?.iter().filter(|has_one| **has_one).count(), 2, "all but the first");
    scene.says(OUR_GROUP, "SurvivesZoneLoss", "Ready").await?;

    scene.tell_supervisor("vpc", "yes").await?;
    let joined = vms.iter().find(|vm| vm["spec"].get("readinessProbe").is_some()).unwrap();
    scene.api.delete("Machine", &joined.key()).await?;
    scene.are_gone(&[joined.name().into()]).await?;
    scene.available(3).await?;
    assert_eq!(probed().await?.iter().filter(|has_one| **has_one).count(), 1);
    scene.service_has("lb.iaas.vmware.com/enable-endpoint-health-check", "").await?;
    scene.retire("oak").await?;
    VmOperator.leaves_nothing(scene).await?;
});

scenario!(the_service_names_the_control_planes_network, "vs-network", |scene| {
    let default = json!({"metadata": {"labels": {"capv.vmware.com/is-default-network": "true"}}});
    let named = |kind: &str| json!({"vmOperator": {"networks": [{"name": "blue", "kind": kind}]}});
    for (id, machine, key, value) in [
        ("vs-network-default", json!({}), "netoperator.vmware.com/network-name", "primary"),
        ("vs-network-switch", named("Network"), "netoperator.vmware.com/network-name", "blue"),
        ("vs-network-nsx", named("VirtualNetwork"), "ncp.vmware.com/virtual-network-name", "blue"),
        ("vs-network-vpc", named("SubnetSet"), "lb.iaas.vmware.com/enable-endpoint-health-check", ""),
    ] {
        let scene = scene.beside(id).await?;
        scene.apply([object("netoperator.vmware.com/v1alpha1", "Network", "primary", default.clone())]).await?;
        // With no class, no VM is made: the Service must be right before the first.
        scene.vsphere_control_plane(1, machine).await?;
        scene.service_has(key, value).await?;
        scene.retire("oak").await?;
    }
});

scenario!(the_stand_in_refuses_and_stalls_as_vm_operator_does, "vs-rules", |scene| {
    VmOperator.furnish(scene, &["a"]).await?;
    let vm = |name: &str, changes: Value| {
        let base = json!({"metadata": {"namespace": scene.id}, "spec": {"className": "small", "imageName": "node-v1", "groupName": "g"}});
        object("vmoperator.vmware.com/v1alpha5", "VirtualMachine", name, merged(base, changes))
    };
    let term = |key: &str, operator: &str| {
        let term = json!({"topologyKey": key, "labelSelector": {"matchExpressions": [{"key": "k", "operator": operator, "values": ["v"]}]}});
        json!({"spec": {"affinity": {"vmAffinity": {"requiredDuringSchedulingPreferredDuringExecution": [term]}}}})
    };
    for (object, words) in [
        (vm("a", merged(term(ZONE, "In"), json!({"spec": {"groupName": ""}}))), "required when setting affinity"),
        (vm("a", term(ZONE, "NotIn")), "only supported operator"),
        (vm("a", term(HOSTNAME, "In")), "unsupported topologyKey"),
        (vm("a", json!({"metadata": {"labels": {ZONE: "nowhere"}}})), "the zone does not exist"),
        (vm("a", json!({"metadata": {"annotations": {"vsphere-cluster-module-group": "m"}}})), "needs spec.reserved"),
        (vm("a.b", json!({})), "not a valid host name"),
    ] {
        let answer = scene.api.dry_run(&object).await.map(drop).map_err(|error| format!("{error:#}"));
        assert!(answer.as_ref().is_err_and(|error| error.contains(words)), "{words}: {answer:?}");
    }

    let members = ["a", "absent"].map(|name| json!({"kind": "VirtualMachine", "name": name}));
    let group = object(
        "vmoperator.vmware.com/v1alpha5",
        "VirtualMachineGroup",
        "g",
        json!({"spec": {"bootOrder": [{"members": members}]}}),
    );
    scene.apply([vm("a", json!({})), group]).await?;
    settles("the barrier", ["", "NotFound"], async || {
        let group = scene.get(THEIR_GROUP, "g").await?;
        Ok(["0/conditions/1", "1/conditions/0"]
            .map(|at| group.text(&format!("/status/members/{at}/reason")).to_owned()))
    })
    .await?;
    assert_eq!(scene.api.get("Namespace", &scene.id).await?.annotation("lab.example.com/listed-with-no-vm"), "absent");
    scene.apply([vm("absent", json!({}))]).await?;
    settles("its place", "a", async || Ok(scene.get(VM, "a").await?.text("/status/zone").to_owned())).await?;
});
