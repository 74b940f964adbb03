//! Conditions, status writes and events.

use std::time::Duration;

use berth_api::{ConditionType, Finding, Reason};
use berth_model::Cached;
use berth_runtime::{Cache, Server};
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time},
    jiff::Timestamp,
};
use kube::{Resource, core::ObjectMeta};
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::Error;

/// An event's note is limited to 1 kB.
const LONGEST_MESSAGE: usize = 1000;

/// How long ago something happened.
pub(crate) fn elapsed(since: Option<&Time>) -> Duration {
    since.and_then(|since| Timestamp::now().duration_since(since.0).try_into().ok()).unwrap_or_default()
}

/// `clusterctl move` would delete the only record of VMs that it leaves behind.
pub(crate) const UNMOVABLE: &str = "its VMs run in this management cluster, so it cannot be moved; if clusterctl move has \
    paused the Cluster, set spec.paused to false. Only a Cluster made with spec.infrastructure can move";

/// An object's conditions, being brought up to date. Those that are not set again stay as they are.
pub(crate) struct Conditions {
    list: Vec<Condition>,
    generation: Option<i64>,
    /// Changes that deserve an event, and whether each is bad news.
    news: Vec<(Finding, bool)>,
}

impl Conditions {
    pub(crate) fn new(object: &impl Resource, list: Vec<Condition>) -> Self {
        Self { list, generation: object.meta().generation, news: Vec::new() }
    }

    /// Takes note of a newer generation, after Berth has changed the spec.
    pub(crate) fn observe(&mut self, object: &impl Resource) {
        self.generation = object.meta().generation;
    }

    /// True unless there is a `problem`.
    pub(crate) fn set(&mut self, kind: ConditionType, problem: Option<Finding>) {
        self.set_to(kind, problem.is_none(), problem.unwrap_or(Reason::Ready.because("")));
    }

    pub(crate) fn set_paused(&mut self, is_paused: bool) {
        self.set_to(
            ConditionType::Paused,
            is_paused,
            if is_paused { Reason::Paused } else { Reason::NotPaused }.because(""),
        );
    }

    pub(crate) fn set_to(&mut self, kind: ConditionType, holds: bool, mut finding: Finding) {
        finding.message.truncate(finding.message.floor_char_boundary(LONGEST_MESSAGE));
        let status = if holds { "True" } else { "False" };
        let at = self.list.iter().position(|condition| condition.type_ == kind.to_string());
        let old = at.map(|at| &self.list[at]);
        let since = old.filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let now = || Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default());
        let new = Condition {
            type_: kind.to_string(),
            status: status.into(),
            reason: finding.reason.to_string(),
            message: finding.message.clone(),
            last_transition_time: since.unwrap_or_else(now),
            observed_generation: self.generation,
        };
        if old.is_none_or(|old| old.reason != new.reason)
            && (is_trouble(finding.reason) || kind == ConditionType::Evacuating)
        {
            self.news.push((finding.clone(), is_trouble(finding.reason)));
        }
        match at {
            Some(at) => self.list[at] = new,
            None => self.list.push(new),
        }
    }

    pub(crate) fn has(&self, kind: ConditionType) -> bool {
        self.list.iter().any(|condition| condition.type_ == kind.to_string())
    }

    pub(crate) fn remove(&mut self, kind: ConditionType) {
        self.list.retain(|condition| condition.type_ != kind.to_string());
    }

    pub(crate) fn list(&self) -> Vec<Condition> {
        self.list.clone()
    }

    /// For a condition that is there only while it has something to tell.
    pub(crate) fn set_or_remove(&mut self, kind: ConditionType, holds: bool, finding: Option<Finding>) {
        match finding {
            Some(finding) => self.set_to(kind, holds, finding),
            None => self.remove(kind),
        }
    }

    pub(crate) fn announce(&mut self, finding: Finding) {
        self.news.push((finding, false));
    }
}

/// The ordinary waits of a machine's life are not.
pub(crate) fn is_trouble(reason: Reason) -> bool {
    use Reason::*;
    let ordinary = [
        WaitingForCluster,
        WaitingForBootstrapData,
        WaitingForPlan,
        WaitingForEndpoint,
        WaitingForAddress,
        VMStarting,
        WaitingForPlacement,
        WaitingForImage,
        WaitingForVolumes,
        FenceNotApplied,
        Deleting,
        CapacityNotChecked,
    ];
    let moving = [
        NotLiveMigratable,
        NoMigrationTarget,
        HostNotCordoned,
        Migrating,
        DrainingGuest,
        Restarting,
        Replacing,
        WaitingForPool,
        WaitingForHost,
        Rebalancing,
        RolloutSharesHosts,
    ];
    !ordinary.contains(&reason) && !moving.contains(&reason) && ![Ready, Placed, Paused, NotPaused].contains(&reason)
}

/// Writes `new` if it differs from `old`, and then tells what changed.
pub(crate) async fn write_status<K: Cached, S: Serialize + PartialEq>(
    server: &Server,
    cache: &Cache<K>,
    object: &K,
    (old, new): (&S, &S),
    conditions: Conditions,
) -> Result<(), Error> {
    if old == new {
        return Ok(());
    }
    let mut patch = json!(new);
    for field in json!(old).as_object().into_iter().flat_map(|fields| fields.keys()) {
        // Indexing adds a null, which is how a merge patch clears a field that is no longer set.
        let _: &mut Value = &mut patch[field];
    }
    match server.merge_status(object, patch).await {
        Err(error) if error.is_not_found() => return Ok(()),
        answer => cache.remember(answer?),
    }
    for (finding, is_bad) in conditions.news {
        publish(server, object, &finding, is_bad).await;
    }
    Ok(())
}

/// Logs a finding, and records it as an event. An event that cannot be written fails nothing.
pub(crate) async fn publish(
    server: &Server,
    object: &impl Resource<DynamicType = ()>,
    finding: &Finding,
    is_bad: bool,
) {
    publish_about(server, object.object_ref(&()), finding, is_bad).await;
}

/// The same for a host. As for a kubelet's events, the Node's name stands for its uid.
pub(crate) async fn publish_on_host(server: &Server, host: &str, finding: &Finding) {
    let [api_version, kind, name, uid] = ["v1", "Node", host, host].map(|text| Some(text.to_owned()));
    let node = ObjectReference { api_version, kind, name, uid, ..ObjectReference::default() };
    publish_about(server, node, finding, is_trouble(finding.reason)).await;
}

async fn publish_about(server: &Server, regarding: ObjectReference, finding: &Finding, is_bad: bool) {
    let Finding { reason, message } = finding;
    tracing::info!(name = regarding.name, %reason, "{}", message.escape_debug());
    let namespace = Some(regarding.namespace.clone().unwrap_or("default".into()));
    let name = format!("berth.{:016x}", fastrand::u64(..));
    let event = json!(Event {
        metadata: ObjectMeta { namespace, name: Some(name), ..ObjectMeta::default() },
        type_: Some(if is_bad { "Warning" } else { "Normal" }.into()),
        reason: Some(reason.to_string()),
        note: Some(message[..message.floor_char_boundary(LONGEST_MESSAGE)].into()),
        action: Some("Reconcile".into()),
        regarding: Some(regarding),
        event_time: Some(MicroTime(Timestamp::now())),
        reporting_controller: Some("berth".into()),
        reporting_instance: Some("berth-manager".into()),
        ..Event::default()
    });
    if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(5), server.create::<Event>(&event)).await {
        tracing::debug!(%error, "an event was not recorded");
    }
}

/// The merge patch that adds or removes one finalizer, if that changes anything.
pub(crate) fn finalizer_patch(object: &impl Resource, finalizer: &str, is_wanted: bool) -> Option<Value> {
    let held = object.meta().finalizers.as_deref().unwrap_or_default();
    let others = held.iter().map(String::as_str).filter(|other| *other != finalizer);
    let finalizers: Vec<_> = others.chain(is_wanted.then_some(finalizer)).collect();
    (finalizers.len() != held.len()).then(|| json!({"metadata": {"finalizers": finalizers}}))
}
