//! One pass over a BerthMachine: what it has written so far, and what it acts on.

use std::{sync::Arc, time::Duration};

use berth_api::{BerthMachine, BerthMachineStatus, Finding, Record, keys};
use berth_fleet::{Member, Tenant};
use berth_model::Vm;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::handles::Handles;
use crate::{
    error::Error,
    guests::Guest,
    report::{Conditions, publish},
    shared::links::Link,
};

/// The status being built up, and the newest version of the object.
pub(super) struct Progress {
    pub machine: Arc<BerthMachine>,
    pub status: BerthMachineStatus,
    pub conditions: Conditions,
    /// Something in this pass has had health checks skip the Machine.
    pub is_spared: bool,
}

impl Progress {
    pub(super) async fn update(&mut self, handles: &Handles, patch: Value) -> Result<(), Error> {
        let updated = handles.server.update(&*self.machine, patch).await?;
        handles.caches.berth_machines.remember(updated.clone());
        self.conditions.observe(&updated);
        self.machine = Arc::new(updated);
        Ok(())
    }

    /// Has health checks skip the Machine. The end of the pass lifts that if nothing has asked for it.
    pub(super) async fn spare(&mut self, handles: &Handles) -> Result<(), Error> {
        self.is_spared = true;
        self.mark_owner(handles, keys::capi::SKIP_REMEDIATION, true).await
    }

    /// Puts one of Cluster API's annotations on the Machine, or takes it off. Someone else's is left as it is.
    pub(super) async fn mark_owner(&self, handles: &Handles, key: &str, is_wanted: bool) -> Result<(), Error> {
        let Some(owner) = handles.caches.owner_of(&self.machine) else { return Ok(()) };
        let value = match (owner.annotations().get(key).map(String::as_str), is_wanted) {
            _ if owner.metadata.deletion_timestamp.is_some() => return Ok(()),
            (None, true) => Some(keys::OWN_MARK),
            (Some(keys::OWN_MARK), false) => None,
            _ => return Ok(()),
        };
        let patch = json!({"metadata": {"annotations": {key: value}}});
        handles.caches.machines.remember(handles.server.update(&*owner, patch).await?);
        Ok(())
    }

    /// Replaces or removes a record that was wrong, and says what was wrong with it.
    pub(super) async fn correct(
        &mut self,
        handles: &Handles,
        key: &str,
        text: Option<&str>,
        why: &Finding,
    ) -> Result<(), Error> {
        self.update(handles, json!({"metadata": {"annotations": {key: text}}})).await?;
        publish(&handles.server, &*self.machine, why, true).await;
        Ok(())
    }

    /// Stores a record, or removes it.
    pub(super) async fn store<R: Record>(&mut self, handles: &Handles, record: Option<&R>) -> Result<(), Error> {
        self.update(handles, R::patch(record)).await
    }
}

/// A machine that has a VM.
pub(super) struct MachineVm<'a> {
    pub handles: &'a Handles,
    pub link: &'a Link,
    pub guest: Option<&'a Guest>,
    pub tenant: &'a Tenant,
    pub member: &'a Member,
    pub vm: &'a Vm,
}

impl MachineVm<'_> {
    pub(super) fn look_again_in(&self, delay: Duration) {
        self.handles.queues.machines.wake_within(&self.vm.id.owner, delay);
    }
}
