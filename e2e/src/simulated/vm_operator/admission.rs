//! What VM Operator's webhooks refuse an unprivileged caller. Its CRDs enforce none of this.
//!
//! A namespace's annotations `lab.example.com/images` and `lab.example.com/storage-classes` list all that it has of
//! those, and `lab.example.com/vpc` gives it VPC networking.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::supervisor::members;
use crate::{
    manifests::Object,
    objects::{HOSTNAME, ZONE},
    simulated::world::World,
};

const MODULE: &str = "vsphere-cluster-module-group";

pub(crate) fn configuration(client: &Value) -> Value {
    let resources =
        ["virtualmachines", "virtualmachinegroups", "virtualmachineservices", "virtualmachinesetresourcepolicies"];
    let is_not_the_operator = "request.operation == 'CREATE' || !('system:masters' in request.userInfo.groups)";
    let webhook = json!({
        "name": "validating.vmoperator.vmware.com",
        "admissionReviewVersions": ["v1"],
        "clientConfig": client,
        "rules": [{"apiGroups": ["vmoperator.vmware.com"], "apiVersions": ["v1alpha5"], "operations": ["CREATE", "UPDATE"], "resources": resources}],
        "matchConditions": [{"name": "not-the-operator", "expression": is_not_the_operator}],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    });
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "lab-vm-operator"},
        "webhooks": [webhook],
    })
}

/// The status code and message with which a request is refused, if it is.
pub(crate) async fn review(world: &World, request: &Value) -> Result<Option<(u16, String)>> {
    let new = &request["object"];
    let old = Some(&request["oldObject"]).filter(|old| !old.is_null());
    let changes = |pointers: &[&str]| {
        let changed =
            pointers.iter().find(|pointer| old.is_some_and(|old| old.pointer(pointer) != new.pointer(pointer)));
        changed.map(|pointer| format!("{pointer}: field is immutable"))
    };
    let refusal = match (new.text("/kind"), old) {
        ("VirtualMachine", None) => {
            let namespace = world.api.get("Namespace", new.namespace()).await?;
            let mut zones = world.api.list("Zone", new.namespace(), "").await?;
            if zones.is_empty() {
                zones = world.api.list("AvailabilityZone", "", "").await?;
            }
            first(&rules_of_a_new_vm(new, &namespace, &zones))
        }
        ("VirtualMachine", Some(old)) => changes(&[
            "/spec/affinity",
            "/spec/imageName",
            "/spec/image",
            "/spec/storageClass",
            "/spec/biosUUID",
            "/spec/instanceUUID",
            "/spec/className",
            "/spec/bootstrap",
            "/spec/reserved/resourcePolicyName",
            "/metadata/annotations/vsphere-cluster-module-group",
        ])
        .or(first(&[(
            !old.label(ZONE).is_empty() && old.label(ZONE) != new.label(ZONE),
            "the zone label is immutable",
        )])),
        ("VirtualMachineGroup", _) => {
            let listed = new.list("/spec/bootOrder").iter().flat_map(|step| step.list("/members"));
            let has_itself = listed
                .into_iter()
                .any(|member| member["kind"] == "VirtualMachineGroup" && member["name"] == new.name());
            first(&[
                (members(new).count() != BTreeSet::from_iter(members(new)).len(), "spec.bootOrder: duplicate member"),
                (has_itself || new["spec"]["groupName"] == new.name(), "a group cannot contain itself"),
                (
                    old.is_some_and(|old| old["spec"]["powerState"].is_string()) && new["spec"]["powerState"].is_null(),
                    "spec.powerState cannot be cleared",
                ),
            ])
        }
        ("VirtualMachineService", _) => first(&[(
            !is_host_name(new.name()) || !new.name().starts_with(char::is_alphabetic),
            "metadata.name: must be a DNS-1035 label",
        )]),
        _ => changes(&["/spec/resourcePool", "/spec/folder", "/spec/clusterModuleGroups"]),
    };
    Ok(refusal.map(|message| (422, message)))
}

fn first(rules: &[(bool, &str)]) -> Option<String> {
    rules.iter().find(|(is_broken, _)| *is_broken).map(|(_, message)| (*message).into())
}

fn is_host_name(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.')
}

fn rules_of_a_new_vm(vm: &Value, namespace: &Value, zones: &[Value]) -> [(bool, &'static str); 10] {
    let spec = &vm["spec"];
    let terms = |kind: &str, strength: &str| {
        spec["affinity"][kind][format!("{strength}DuringSchedulingPreferredDuringExecution")].list("")
    };
    let zone_only =
        [terms("vmAffinity", "required"), terms("vmAffinity", "preferred"), terms("vmAntiAffinity", "required")]
            .concat();
    let all = [&zone_only[..], terms("vmAntiAffinity", "preferred")].concat();
    let expressions = || all.iter().flat_map(|term| term.list("/labelSelector/matchExpressions"));
    let has_bad_key = zone_only.iter().any(|term| term["topologyKey"] != ZONE)
        || all.iter().any(|term| ![ZONE, HOSTNAME].contains(&term.text("/topologyKey")));
    let label_keys =
        all.iter().filter_map(|term| term["labelSelector"]["matchLabels"].as_object()).flat_map(|labels| labels.keys());
    let mut keys = label_keys.map(String::as_str).chain(expressions().map(|expression| expression.text("/key")));
    let lacks = |what: &str, name: &str| {
        let listed = namespace.annotation(&format!("lab.example.com/{what}"));
        !listed.is_empty() && !name.is_empty() && listed.split(' ').all(|known| known != name)
    };
    let zone = vm.label(ZONE);
    [
        (
            spec.get("affinity").is_some() && spec.text("/groupName").is_empty(),
            "spec.groupName: required when setting affinity",
        ),
        (
            expressions().any(|expression| expression["operator"] != "In"),
            "spec.affinity: the only supported operator is In",
        ),
        (keys.any(|key| key.contains("vmoperator.vmware.com")), "spec.affinity: a selector key is reserved"),
        (has_bad_key, "spec.affinity: unsupported topologyKey"),
        (
            !zone.is_empty() && zones.iter().all(|known| known.name() != zone || known.is_deleting()),
            "metadata.labels: the zone does not exist or is being deleted",
        ),
        (
            !vm.annotation(MODULE).is_empty() && spec.text("/reserved/resourcePolicyName").is_empty(),
            "a cluster module needs spec.reserved.resourcePolicyName",
        ),
        (lacks("images", spec.text("/imageName")), "spec.imageName: no VM image exists"),
        (lacks("storage-classes", spec.text("/storageClass")), "spec.storageClass: not associated with the namespace"),
        (
            !namespace.annotation("lab.example.com/vpc").is_empty()
                && spec["readinessProbe"].get("tcpSocket").is_some(),
            "spec.readinessProbe.tcpSocket: VPC networking doesn't allow TCP readiness probe to be specified",
        ),
        (!is_host_name(vm.name()) && spec.text("/network/hostName").is_empty(), "metadata.name: not a valid host name"),
    ]
}
