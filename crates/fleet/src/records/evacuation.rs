//! One VM's way off a drained host, by migration, by a restart, by being replaced or by a stop, and each step of it.

use berth_api::{Record, SiteName, keys, names};
use berth_model::{MigrationState, Mobility, RunStrategy, Vm, VmState};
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
    /// Set if a restart must take that very room, since others are planned for the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    /// Set if it was asked for to even things out, and no drain forces it.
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

/// Whether a restarting VM is held to the host of its room.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pin {
    /// It is.
    Held,
    /// It was, and the scheduler refused this instance there.
    RefusedBy(String),
}

/// A request for a migration or a replacement.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// When it is called off if it has not ended, in Unix seconds.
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
    /// Its guest is drained, and it is off until the host is back.
    Stop {
        /// What it had before it was halted.
        resume: RunStrategy,
    },
}

/// The stages of a restart or a stop. The first two are those of Cluster API's own drain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// The guest's Pods leave.
    #[default]
    Evicting,
    /// Their volumes are detached.
    Detaching,
    /// The VM stops. After a restart, it starts elsewhere at once.
    Stopping,
    /// A VM that was stopped has a host again.
    Starting,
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
    /// Turn the VM off, and keep it so.
    Halt,
    /// Nothing, until the planner finds that it can start.
    AwaitHost,
    /// Give the VM this run strategy again.
    Resume(RunStrategy),
    /// Cluster API does the rest.
    DeleteMachine,
}

impl Task {
    /// Whether it moves the VM or takes it down. The planner must first have confirmed the record for that.
    pub fn disrupts(&self) -> bool {
        matches!(self, Self::StartMigration(_) | Self::Restart(_) | Self::Halt | Self::DeleteMachine)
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
            pin: None,
            request: None,
            way,
        }
    }

    /// Whether it has ended with the VM where it was.
    pub fn has_failed(&self) -> bool {
        matches!(self.way, Way::Migrate { failed: true, .. })
            || self.request.as_ref().is_some_and(|request| request.refusal.is_some())
    }

    /// The record of a migration or a request once it has failed. `why` is kept for whoever asked for it.
    pub fn failed(&self, why: &str) -> Self {
        let mut record = Self { room: None, ..self.clone() };
        if let Way::Migrate { attempt, .. } = self.way {
            record.way = Way::Migrate { target: None, attempt, failed: true };
        }
        record.request.iter_mut().for_each(|request| request.refusal = Some(why.into()));
        record
    }

    /// Whether the VM may have been halted for it. Such a record must stay until the VM runs again.
    pub fn has_halted(&self) -> bool {
        matches!(self.way, Way::Stop { .. }) && self.stage >= Stage::Stopping
    }

    /// The host that the VM's next instance is held to, until it has one.
    pub fn pinned_host(&self, vm: &Vm) -> Option<&str> {
        let has_arrived = vm.host.as_ref().is_some_and(|host| *host != self.host);
        let is_pinned = self.way == Way::Restart && self.pin == Some(Pin::Held) && !has_arrived;
        self.room.as_ref().filter(|_| is_pinned).map(|room| room.host.as_str())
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
        Self { since: 0, stage: Stage::default(), room: None, pin: None, ..self.clone() }
    }

    /// The name of this attempt's migration.
    pub fn migration_name(&self, vm: &str) -> String {
        let attempt = if let Way::Migrate { attempt, .. } = self.way { attempt } else { 0 };
        names::migration_name(vm, &format!("{} {} {} {attempt}", self.instance, self.host, self.since))
    }

    pub(crate) fn takes_it_down(&self) -> bool {
        !matches!(self.way, Way::Migrate { .. }) && !self.has_failed()
    }

    /// `has_rebooted` is whether the guest's Node is ready, and in a later boot than the one that was drained.
    pub fn next(&self, vm: &Vm, has_rebooted: bool) -> Task {
        let same_run = vm.mobility.as_ref().filter(|mobility| mobility.instance == self.instance);
        let is_still_there = vm.host.as_ref() == Some(&self.host);
        let is_halted = self.has_halted() && vm.run_strategy == RunStrategy::Halted;
        match (&self.way, same_run) {
            // It would boot a blank disk, so Berth cannot have written this.
            (Way::Stop { .. }, _) if vm.is_ephemeral => Task::Discard,
            (Way::Stop { resume }, _) if is_halted && self.stage == Stage::Starting && vm.instance.is_none() => {
                Task::Resume(*resume)
            }
            (Way::Stop { .. }, _) if is_halted => Task::AwaitHost,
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
            (_, Some(_)) if self.stage == Stage::Starting => Task::Finish,
            (Way::Stop { .. }, Some(_)) if self.stage == Stage::Stopping => Task::Halt,
            (Way::Restart | Way::Stop { .. }, Some(_)) => Task::Restart(self.stage),
            (Way::Restart | Way::Stop { .. }, None) if vm.state == VmState::Running && has_rebooted => Task::Finish,
            (Way::Restart | Way::Stop { .. }, None) => Task::AwaitRestart,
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
    fn a_stop_ends_only_once_the_vm_runs_again() {
        use RunStrategy::{Always, Halted};
        let run = |uid: &str| Vm {
            state: VmState::Running,
            run_strategy: Always,
            host: Some("h1".into()),
            instance: Some(Default::default()),
            mobility: Some(Mobility { instance: uid.into(), ..Mobility::default() }),
            ..Vm::default()
        };
        let off = || Vm { run_strategy: Halted, ..Vm::default() };
        let moved = || Vm { host: Some("h2".into()), ..run("first") };
        for (case, stage, vm, expected) in [
            ("its guest comes first", Stage::Evicting, run("first"), Task::Restart(Stage::Evicting)),
            ("its guest is empty", Stage::Stopping, run("first"), Task::Halt),
            ("it is off", Stage::Stopping, off(), Task::AwaitHost),
            ("it moved as it was halted", Stage::Stopping, Vm { run_strategy: Halted, ..moved() }, Task::AwaitHost),
            ("someone has started it", Stage::Stopping, run("second"), Task::Finish),
            ("it has yet to end", Stage::Starting, Vm { run_strategy: Halted, ..run("first") }, Task::AwaitHost),
            ("its host is back", Stage::Starting, off(), Task::Resume(Always)),
            ("called off before the halt", Stage::Starting, run("first"), Task::Finish),
            ("it has no disk to come back to", Stage::Starting, Vm { is_ephemeral: true, ..off() }, Task::Discard),
        ] {
            let stored = Evacuation { stage, ..Evacuation::new(&run("first"), Way::Stop { resume: Always }) };
            assert_eq!(stored.next(&vm, true), expected, "{case}");
        }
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
