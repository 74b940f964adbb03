//! The disks that are made with a VM and that it does not boot from, and how they are made to outlast it.

use berth_api::{BerthMachineSpec, keys};
use berth_model::{OwnDisk, VmId, name_of};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    base,
    objects::{DataVolume, Placed, VirtualMachine, VmSpec},
};
use crate::{
    Error,
    ownership::{OwningClient, machines_scope},
};

pub(super) fn own_disks(spec: &VmSpec<Placed>) -> Vec<OwnDisk> {
    let claims = spec.data_volume_templates.iter().map(|template| template.metadata.name.as_str());
    claims
        .map(|claim| OwnDisk { claim: claim.into(), is_boot: spec.template.spec.boot_claim() == Some(claim) })
        .collect()
}

/// The names of the data disks in the spec of a KubeVirt VM.
pub fn data_disks(vm_spec: &Value) -> Vec<String> {
    let boot_claim = Placed::deserialize(&vm_spec["template"]["spec"]).ok();
    let boot_claim = boot_claim.as_ref().and_then(Placed::boot_claim);
    let templates = vm_spec["dataVolumeTemplates"].as_array().into_iter().flatten();
    let names = templates.filter_map(|template| template["metadata"]["name"].as_str());
    names.filter(|name| Some(*name) != boot_claim).map(Into::into).collect()
}

/// Whether a machine of this spec has one, on any backend. It takes no look at the site, which may not answer.
pub fn has_data_disk(spec: &BerthMachineSpec) -> bool {
    let passed = &base::passthrough(spec)["spec"];
    let has_passed_one = match spec.image.is_some() || spec.root_disk.is_some() {
        true => passed["dataVolumeTemplates"].get(0).is_some(),
        false => !data_disks(passed).is_empty(),
    };
    has_passed_one || spec.disks.iter().any(|disk| disk.size.is_some())
}

/// Parts the data disks from the machine's VM, and returns the names of those that it has newly marked as kept.
pub(super) async fn keep(client: &OwningClient, id: &VmId) -> Result<Vec<String>, Error> {
    let own = machines_scope(id);
    let mut boot_claims = Vec::new();
    for vm in client.server.list_documents(&VirtualMachine::api_version(&()), "VirtualMachine", &own).await? {
        let data = data_disks(&vm["spec"]);
        let name = |template: &Value| template["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let mut templates = vm["spec"]["dataVolumeTemplates"].as_array().cloned().unwrap_or_default();
        templates.retain(|template| !data.contains(&name(template)));
        boot_claims.extend(templates.iter().map(name));
        // KubeVirt would adopt a disk again for as long as a template names it.
        if !data.is_empty() && vm["metadata"]["deletionTimestamp"].is_null() {
            client.server.update_document(&vm, json!({"spec": {"dataVolumeTemplates": templates}})).await?;
        }
    }
    let mut newly_kept = Vec::new();
    for disk in client.server.list::<DataVolume>(&own).await? {
        let is_marked = disk.annotations().contains_key(keys::KEPT);
        let is_settled = is_marked && disk.owner_references().is_empty();
        if is_settled || disk.metadata.deletion_timestamp.is_some() || boot_claims.contains(&disk.name_any()) {
            continue;
        }
        let annotations = json!({keys::KEPT: "", keys::OWNER: id.owner});
        client.server.update(&disk, json!({"metadata": {"ownerReferences": null, "annotations": annotations}})).await?;
        newly_kept.extend((!is_marked).then(|| name_of(&disk).to_owned()));
    }
    Ok(newly_kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_holds_data_unless_the_vm_boots_from_it_or_it_outlasts_the_machine_anyway() {
        let passing = |disks: &[&str]| {
            let templates = Value::from_iter(disks.iter().map(|name| json!({"metadata": {"name": name}})));
            let volumes =
                Value::from_iter(disks.iter().map(|name| json!({"name": name, "dataVolume": {"name": name}})));
            let spec = json!({"dataVolumeTemplates": templates, "template": {"spec": {"volumes": volumes}}});
            json!({"virtualMachineTemplate": {"spec": spec}})
        };
        for (spec, expected) in [
            (json!({"image": "node", "rootDisk": {"size": "1Gi"}}), false),
            (json!({"image": "node", "disks": [{"name": "ledger", "claimName": "ledger"}]}), false),
            (json!({"image": "node", "disks": [{"name": "data", "size": "1Gi"}]}), true),
            (json!({"image": "node", "kubevirt": passing(&["data"])}), true),
            (json!({"kubevirt": passing(&["boot"])}), false),
            (json!({"kubevirt": passing(&["boot", "data"])}), true),
        ] {
            assert_eq!(has_data_disk(&serde_json::from_value(spec.clone()).unwrap()), expected, "{spec}");
        }
    }
}
