//! What Berth does when the platform refuses a VM for a cause that it did not foresee.

use berth_lab::manifests::Object;
use serde_json::{Value, json};

use crate::{
    objects::*,
    scene::settles,
    tenants::{credentials, external},
};

/// A plan also tells of its neighbours' outages, and other scenarios cause those.
fn own<'a>(report: &'a Value, list: &str) -> Vec<&'a str> {
    report.list(list).iter().map(|entry| entry.text("")).filter(|text| !text.contains("SiteUnavailable")).collect()
}

scenario!(a_pool_that_has_never_run_tries_another_zone_and_returns, "last-word", |scene| {
    scene.hosts(&[("east", 64), ("west", 32)]).await?;
    scene.apply(["h1", "h2"].map(|host| repelling(host, &scene.node(host)))).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 2, root_disk()).await?;
    assert_eq!(scene.zone_of("web").await?, "east");
    assert_eq!(own(&scene.berth(&["plan"]).await?.1, "/warningCodes"), ["DisksNotChecked", "RepelledByPods"]);
    settles("the next zone", "west", async || scene.zone_of("web").await).await?;
    settles("the refusal there", 1, async || Ok(scene.berth(&["explain", "web"]).await?.0)).await?;

    scene.api.delete("Pod", &scene.key("h1")).await?;
    scene.runs_as("web", "h1:2").await?;
    scene.available(2).await?;
    settles("the record", json!(["east", null, 2]), async || {
        let record = scene.get("VirtualMachineGroup", &scene.id).await?["spec"]["pools"][0].take();
        Ok(json!([record["zone"], record["refusedZones"], scene.names("PersistentVolumeClaim").await?.len()]))
    })
    .await?;
});

scenario!(a_pool_whose_disks_bind_at_once_follows_them, "bound-at-once", |scene| {
    scene.hosts(&[("east", 64), ("west", 32)]).await?;
    let topology = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["west", "east"]}]}]);
    scene
        .api
        .create(&late_class("bound-at-once", json!({"volumeBindingMode": "Immediate", "allowedTopologies": topology})))
        .await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 1, json!({"rootDisk": {"size": "20Gi", "storageClassName": "bound-at-once"}})).await?;
    assert_eq!(scene.zone_of("web").await?, "east");
    scene.runs_as("web", "h2:1").await?;

    // What a neighbour may not read is no warning here.
    let neighbour = &scene.beside("bound-at-once-neighbour").await?;
    let kubeconfig = credentials(scene, "neighbour", false).await?;
    neighbour.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    neighbour.cluster(external(&scene.id)).await?;
    assert_eq!(own(&scene.berth(&["plan"]).await?.1, "/warningCodes"), ["DiskZoneNotChosen"]);
});

scenario!(a_plan_sends_each_new_shape_as_a_dry_run, "dry-run", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    let vms = json!({"apiGroups": ["kubevirt.io"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["virtualmachines"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": scene.id}});
    let rule =
        json!({"expression": "object.spec.template.spec.domain.cpu.cores < 4", "message": "three cores at most"});
    let policy =
        json!({"matchConstraints": {"resourceRules": [vms], "namespaceSelector": here}, "validations": [rule]});
    let binding = json!({"policyName": scene.id, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        scene.api.create(&object("admissionregistration.k8s.io/v1", kind, &scene.id, json!({"spec": spec}))).await?;
    }
    let secret = |name: &str| json!({"name": name, "secret": {"secretName": name}});
    let mounting = scene.machine_spec(with_instance(json!({"volumes": [secret("bootstrap"), secret("typo")]})));
    let pools =
        [pool(&scene.id, "small", 2, mounting), pool(&scene.id, "large", 2, scene.machine_spec(json!({"cpus": 4})))];
    let file = scene.dir.join("dry-run.json");
    std::fs::write(&file, json!(pools.concat()).to_string())?;
    let plan = async |flags: &[&str]| scene.berth(&[&["plan", "-f", file.to_str().unwrap()], flags].concat()).await;

    settles("the policy to bind", 1, async || Ok(plan(&[]).await?.0)).await?;
    let (status, report) = plan(&["--allow", "DryRunRefused"]).await?;
    let [missing, refused] = own(&report, "/warnings")[..] else { panic!("{report:#}") };
    assert_eq!(missing, "MachineDeployment dry-run/small: Secret dry-run/typo was not found [ReferenceNotFound]");
    assert!(refused.starts_with("MachineDeployment dry-run/large: ") && refused.contains("three cores at most"));
    assert_eq!((status, scene.names("VirtualMachine").await?.len()), (0, 0));
});
