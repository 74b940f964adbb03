//! One VM's way off a drained host, by migration, by a restart or by being replaced, and each step of it.

use berth_api::{Record, SiteName, keys, names};
use berth_model::{MigrationState, Mobility, Vm, VmState};
use serde::{Deserialize, Serialize};

/// A VM's way off one host, stored on its BerthMachine before anything is done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evacuation {
    /// The run of the VM that is to leave.
    pub instance: String,
    /// The host that it is to leave.
    pub host: String,
    /// When this was decided or its stage began, in Unix seconds. The manager fills it in.
    #[serde(default)]
    pub since: i64,
    /// How far a restart has got.
    #[serde(default)]
    pub stage: Stage,
    /// The host on which room is reserved for it or its successor, unless that is the target of its migration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room: Option<RoomOn>,
    /// Set if a person has asked for it, and no drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    /// How.
    #[serde(flatten)]
    pub way: Way,
}

impl Record for Evacuation {
    const KEY: &'static str = keys::EVACUATION;
}

/// A host, as a record names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoomOn {
    /// The Node's name.
    pub host: String,
    /// Its site.
    #[serde(default, skip_serializing_if = "SiteName::is_default")]
    pub site: SiteName,
}

/// A person's request for a migration.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// When the migration is cancelled if it has not ended, in Unix seconds.
    pub until: i64,
    /// Why the manager has not carried it out. The record stays for a while, so that the person can read this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// How a VM leaves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "way")]
pub enum Way {
    /// Live.
    Migrate {
        /// The host whose room is held for it; `None` leaves the choice to the scheduler.
        target: Option<String>,
        /// From 1.
        attempt: u32,
        /// This attempt has ended with the VM where it was.
        failed: bool,
    },
    /// Its guest is drained, and it starts again elsewhere.
    Restart,
    /// Its Machine is deleted, and Cluster API drains the guest.
    Replace,
}

/// The stages of a restart, which are those of Cluster API's own drain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The guest's Pods leave.
    #[default]
    Evicting,
    /// Their volumes are detached.
    Detaching,
    /// The VM stops, and starts elsewhere.
    Stopping,
}

/// What to do next for an evacuation that is stored.
#[derive(Debug, PartialEq, Eq)]
pub enum Task {
    /// The VM has left, so the record goes.
    Finish,
    /// The record is of another run of the VM, so it goes with nothing done.
    Discard,
    /// To this host, or to the scheduler's choice.
    StartMigration(Option<String>),
    /// Nothing, until it ends.
    FollowMigration,
    /// The planner picks the next attempt.
    ReportFailure,
    /// Work at this stage.
    Restart(Stage),
    /// Nothing, until the guest is back.
    AwaitRestart,
    /// Cluster API does the rest.
    DeleteMachine,
}

impl Task {
    /// Whether it moves the VM or takes it down. The planner must first have confirmed the record for that.
    pub fn disrupts(&self) -> bool {
        matches!(self, Self::StartMigration(_) | Self::Restart(_) | Self::DeleteMachine)
    }
}

impl Evacuation {
    /// For this run of a VM on its present host.
    pub fn new(vm: &Vm, way: Way) -> Self {
        Self {
            instance: vm.mobility.as_ref().map(|mobility| mobility.instance.clone()).unwrap_or_default(),
            host: vm.host.clone().unwrap_or_default(),
            since: 0,
            stage: Stage::default(),
            room: None,
            request: None,
            way,
        }
    }

    /// Whether it is a migration that has ended with the VM where it was.
    pub fn has_failed(&self) -> bool {
        matches!(self.way, Way::Migrate { failed: true, .. })
    }

    /// The record of a migration once it has failed. `why` is kept for the person who asked for it.
    pub fn failed(&self, why: &str) -> Self {
        let mut record = self.clone();
        if let Way::Migrate { attempt, .. } = self.way {
            record.way = Way::Migrate { target: None, attempt, failed: true };
            record.room = None;
            record.request.iter_mut().for_each(|request| request.refusal = Some(why.into()));
        }
        record
    }

    /// Where its room is, for a VM on `site`.
    pub(crate) fn room_on(&self, site: &SiteName) -> Option<RoomOn> {
        match &self.way {
            Way::Migrate { target: Some(target), .. } => Some(RoomOn { host: target.clone(), site: site.clone() }),
            _ => self.room.clone(),
        }
    }

    /// What it is to do, without how far it has got or where its room is.
    pub fn purpose(&self) -> Self {
        Self { since: 0, stage: Stage::default(), room: None, ..self.clone() }
    }

    /// The name of this attempt's migration.
    pub fn migration_name(&self, vm: &str) -> String {
        let attempt = if let Way::Migrate { attempt, .. } = self.way { attempt } else { 0 };
        names::migration_name(vm, &format!("{} {} {} {attempt}", self.instance, self.host, self.since))
    }

    pub(crate) fn takes_it_down(&self) -> bool {
        matches!(self.way, Way::Restart | Way::Replace)
    }

    /// `has_rebooted` is whether the guest's Node is ready, and in a later boot than the one that was drained.
    pub fn next(&self, vm: &Vm, has_rebooted: bool) -> Task {
        let same_run = vm.mobility.as_ref().filter(|mobility| mobility.instance == self.instance);
        let is_still_there = vm.host.as_ref() == Some(&self.host);
        match (&self.way, same_run) {
            (_, Some(_)) if !is_still_there => Task::Finish,
            (Way::Migrate { .. }, None) => Task::Finish,
            (Way::Migrate { failed: true, .. }, _) => Task::FollowMigration,
            (Way::Migrate { target, .. }, Some(Mobility { migrations, .. })) => {
                match migrations.iter().find(|migration| migration.name == self.migration_name(&vm.id.name)) {
                    Some(own) if own.state == MigrationState::Failed => Task::ReportFailure,
                    None if migrations.iter().all(|other| !other.is_under_way()) => {
                        Task::StartMigration(target.clone())
                    }
                    _ => Task::FollowMigration,
                }
            }
            (Way::Restart, Some(_)) => Task::Restart(self.stage),
            (Way::Restart, None) if vm.state == VmState::Running && has_rebooted => Task::Finish,
            (Way::Restart, None) => Task::AwaitRestart,
            (Way::Replace, Some(_)) => Task::DeleteMachine,
            (Way::Replace, None) => Task::Discard,
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_model::Migration;

    use super::*;

    #[test]
    fn a_restart_that_was_stored_with_no_stage_begins_with_the_guests_pods() {
        let stored = r#"{"host":"h1","instance":"first","since":1,"way":"Restart"}"#;
        let read: Evacuation = serde_json::from_str(stored).unwrap();
        assert_eq!((read.way, read.stage), (Way::Restart, Stage::Evicting));
    }

    #[test]
    fn each_stage_of_an_evacuation_has_one_step() {
        let stored =
            |way| Evacuation { instance: "first".into(), host: "h1".into(), ..Evacuation::new(&Vm::default(), way) };
        let migrate = || stored(Way::Migrate { target: Some("h2".into()), attempt: 1, failed: false });
        let on = |host: &str, instance: &str, migrations: &[(&str, MigrationState)]| {
            let migrations =
                migrations.iter().map(|&(name, state)| Migration { name: name.into(), state, since: None }).collect();
            let mobility = Some(Mobility { instance: instance.into(), migrations, ..Mobility::default() });
            Vm { state: VmState::Running, host: Some(host.into()), mobility, ..Vm::default() }
        };
        let own = &migrate().migration_name("");
        for (case, stored, vm, has_rebooted, expected) in [
            (
                "nothing under way",
                migrate(),
                on("h1", "first", &[("old", MigrationState::Failed)]),
                false,
                Task::StartMigration(Some("h2".into())),
            ),
            (
                "someone else's under way",
                migrate(),
                on("h1", "first", &[("other", MigrationState::Moving)]),
                false,
                Task::FollowMigration,
            ),
            (
                "a cancelled one has not ended",
                migrate(),
                on("h1", "first", &[("old", MigrationState::Cancelling)]),
                false,
                Task::FollowMigration,
            ),
            ("ours failed", migrate(), on("h1", "first", &[(own, MigrationState::Failed)]), false, Task::ReportFailure),
            ("arrived", migrate(), on("h2", "first", &[]), false, Task::Finish),
            ("still running", stored(Way::Restart), on("h1", "first", &[]), false, Task::Restart(Stage::Evicting)),
            ("moved by someone meanwhile", stored(Way::Replace), on("h2", "first", &[]), false, Task::Finish),
            (
                "its next run is never restarted",
                stored(Way::Restart),
                on("h1", "second", &[]),
                false,
                Task::AwaitRestart,
            ),
            ("back in its cluster", stored(Way::Restart), on("h2", "second", &[]), true, Task::Finish),
            ("its next run is never replaced", stored(Way::Replace), on("h1", "second", &[]), false, Task::Discard),
            ("Cluster API drains it", stored(Way::Replace), on("h1", "first", &[]), false, Task::DeleteMachine),
        ] {
            assert_eq!(stored.next(&vm, has_rebooted), expected, "{case}");
        }
    }
}
