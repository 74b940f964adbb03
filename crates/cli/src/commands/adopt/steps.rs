//! The steps of a move, and how far each has come.
//!
//! A VM belongs to the provider that made it, for life. The Service is CAPK's until one write hands it to Berth. Until
//! then it leads to the control-plane VMs of both, since Berth's carry the labels that it selects.

use std::collections::BTreeSet;

use berth_api::{capi::Machine, capk, keys, names};
use serde_json::{Value, json};

use super::{
    convert::Converted,
    observed::{BERTH_TEMPLATE, Observed, Pool, has_annotation, is_capks, text},
};

pub(super) struct Step {
    pub what: String,
    pub state: State,
}

pub(super) enum State {
    Done,
    /// It is done, or begun, by this write, once all before it are done.
    Due(Write),
    /// It has begun, and this is what is left.
    Waiting(String),
}

pub(super) enum Write {
    Create(Value),
    /// The object as it was read, and a merge patch.
    Update(Value, Value),
    /// A Service of the infrastructure cluster as it was read, and a merge patch.
    UpdateService(Value, Value),
    Delete(Value),
}

pub(super) fn steps(seen: &Observed, converted: &Converted) -> Vec<Step> {
    let create = |object: Option<&Value>| match object.filter(|object| !object.is_null()) {
        Some(object) => State::Due(Write::Create(object.clone())),
        None => State::Done,
    };
    let shared_name = seen.infrastructure_name();
    let mut steps = Vec::new();
    for name in BTreeSet::from_iter(seen.pools.iter().map(|pool| seen.target(pool))) {
        steps.push((format!("Create {BERTH_TEMPLATE} {name}"), create(converted.templates.get(&name))));
    }
    steps.push(("Record the pools' zones in a VirtualMachineGroup".into(), create(Some(&converted.group))));
    let provision =
        if seen.berth_cluster.is_null() { create(Some(&converted.berth_cluster)) } else { provisioning(seen) };
    steps.push((format!("Create BerthCluster {shared_name}, with the present endpoint"), provision));
    steps.push(("Point the Cluster at it".into(), switch_cluster(seen)));
    steps.extend(seen.pools.iter().map(|pool| (format!("Replace the machines of {}", pool.title()), roll(seen, pool))));
    if seen.has_service() {
        let service = capk::service_name(&seen.key.name);
        steps.push((format!("Give Service {service} the label by which Berth finds it"), label_service(seen)));
        steps.push((format!("Hand Service {service} over from CAPK to Berth"), hand_over(seen)));
    }
    steps.push((format!("Delete KubevirtCluster {shared_name}"), retire(&seen.kubevirt_cluster)));
    let finished = json!({"metadata": {"annotations": {keys::ADOPTING: null}}});
    steps.push(("Mark the move as finished".into(), State::Due(Write::Update(seen.berth_cluster.clone(), finished))));
    steps.into_iter().map(|(what, state)| Step { what, state }).collect()
}

/// The Cluster is not given to a provider that has not shown that it can serve it.
fn provisioning(seen: &Observed) -> State {
    let mut conditions = seen.berth_cluster["status"]["conditions"].as_array().into_iter().flatten();
    match conditions.find(|condition| condition["type"] == "Ready") {
        _ if seen.has_begun() => State::Done,
        Some(ready) if ready["status"] == "True" => State::Done,
        Some(ready) => State::Waiting(format!("{}: {}", text(ready, "/reason"), text(ready, "/message"))),
        None => State::Waiting("Berth's manager has not taken it up".into()),
    }
}

fn switch_cluster(seen: &Observed) -> State {
    let has_zones = |object: &Value| object["status"]["failureDomains"].get(0).is_some();
    if !seen.has_begun() {
        State::Due(Write::Update(
            seen.cluster.clone(),
            json!({"spec": {"infrastructureRef": {"kind": "BerthCluster"}}}),
        ))
    } else if has_zones(&seen.berth_cluster) && !has_zones(&seen.cluster) {
        // The first new control-plane machine would get none.
        State::Waiting("Cluster API has not copied the failure domains".into())
    } else {
        State::Done
    }
}

fn roll(seen: &Observed, pool: &Pool) -> State {
    if pool.template().kind != BERTH_TEMPLATE {
        return State::Due(Write::Update(pool.object.clone(), seen.switch(pool)));
    }
    let serves = |machine: &&Machine| {
        !is_capks(machine) && machine.has_joined() && machine.metadata.deletion_timestamp.is_none()
    };
    let old = pool.machines.iter().filter(|one| is_capks(one)).count();
    let new = pool.machines.iter().filter(serves).count();
    match pool.object["spec"]["replicas"].as_u64().unwrap_or(1) {
        wanted if old == 0 && new as u64 >= wanted => State::Done,
        wanted => State::Waiting(format!("{new} of {wanted} new machines have joined, and CAPK still has {old}")),
    }
}

fn label_service(seen: &Observed) -> State {
    let id = names::cluster_id(&seen.key.namespace, &seen.key.name);
    match seen.kubevirt_cluster.is_null() || seen.service["metadata"]["labels"][keys::CLUSTER] == id {
        true => State::Done,
        false => {
            State::Due(Write::UpdateService(seen.service.clone(), json!({"metadata": {"labels": {keys::CLUSTER: id}}})))
        }
    }
}

/// CAPK leaves alone a KubevirtCluster that has this annotation, and Berth waits for the same one.
fn hand_over(Observed { kubevirt_cluster, .. }: &Observed) -> State {
    let patch = json!({"metadata": {"annotations": {keys::capi::MANAGED_BY: keys::OWN_MARK}}});
    match kubevirt_cluster.is_null() || has_annotation(kubevirt_cluster, keys::capi::MANAGED_BY) {
        true => State::Done,
        false => State::Due(Write::Update(kubevirt_cluster.clone(), patch)),
    }
}

/// CAPK no longer looks at it, so it would never remove its finalizer.
fn retire(kubevirt_cluster: &Value) -> State {
    let metadata = &kubevirt_cluster["metadata"];
    let finalizers = metadata["finalizers"].as_array().map_or(&[][..], Vec::as_slice);
    let others: Vec<_> = finalizers.iter().filter(|finalizer| *finalizer != capk::CLUSTER_FINALIZER).collect();
    if kubevirt_cluster.is_null() {
        State::Done
    } else if others.len() < finalizers.len() {
        State::Due(Write::Update(kubevirt_cluster.clone(), json!({"metadata": {"finalizers": others}})))
    } else if metadata["deletionTimestamp"].is_null() {
        State::Due(Write::Delete(kubevirt_cluster.clone()))
    } else {
        State::Waiting(format!("it still has the finalizers {}", json!(others)))
    }
}
