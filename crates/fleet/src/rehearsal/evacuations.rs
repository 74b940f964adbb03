//! How a rehearsal's VMs leave drained hosts, and start again.

use std::sync::Arc;

use berth_api::{Reason, Record, keys};
use berth_model::{RunStrategy, VmState, key_of};
use kube::ResourceExt;
use serde_json::json;

use super::{
    Rehearsal,
    booting::Booter,
    forecast::{Action, Blockage},
};
use crate::{
    decisions::outcome::Outcome,
    disruption::{assessment::direct, marks::marks, moves::Moves, order::Order},
    pools::member::Member,
    records::{
        decision::Decision,
        evacuation::{Evacuation, Stage, Way},
    },
};

impl Rehearsal {
    /// Finds a host for one VM that was stopped to start elsewhere.
    pub(super) fn restart_machines(&mut self, outcome: &Outcome) -> bool {
        let mut headrooms = None;
        for (cluster, pool) in outcome.pools() {
            for (at, place) in pool.places.iter().enumerate() {
                let Some(((member, decision), vm)) = place.machine.as_ref().zip(place.vm.as_ref()) else { continue };
                if !matches!(vm.state, VmState::Unschedulable(_)) {
                    continue;
                }
                let headroom = &headrooms.get_or_insert_with(|| outcome.headrooms())[cluster.input];
                let mut moves = Moves::new(&cluster.tenant, pool, &outcome.inputs[cluster.input]);
                let Some((headroom, shape)) = headroom.as_ref().zip(moves.shape(member, decision, vm).ok()) else {
                    continue;
                };
                let Some(host) = moves.best_target(headroom, at, &shape) else { continue };
                self.boot(&mut Booter::new(&cluster.tenant), member, decision, Some(&host));
                self.imagined.edit_vm(&vm.id.owner, |started| started.disks = vm.disks.clone());
                let mut earlier = self.steps.iter_mut().rev();
                if let Some(step) = earlier.find(|step| (&step.pool, &step.machine) == (&pool.id, &member.name)) {
                    step.target = Some(host.clone());
                }
                return true;
            }
        }
        false
    }

    pub(super) fn evacuate(&mut self, outcome: &Outcome) -> bool {
        let assessment = direct(outcome);
        for (member, is_wanted) in &marks(outcome) {
            self.edit_owner(member, |owner| match is_wanted {
                true => _ = owner.annotations_mut().insert(keys::capi::DELETE_MACHINE.into(), keys::OWN_MARK.into()),
                false => _ = owner.annotations_mut().remove(keys::capi::DELETE_MACHINE),
            });
        }
        for (machine, advice) in assessment.advice {
            self.waits.extend(advice.evacuation.map(|finding| (machine, finding)));
        }
        let mut has_any = false;
        for (member, order) in assessment.orders {
            let mut machine = (*member.machine).clone();
            has_any |= machine.annotations_mut().remove(keys::EVACUATION).is_some();
            self.management.berth_machines.insert(machine);
            if let Order::Begin(evacuation) = order {
                has_any = true;
                match evacuation.stage {
                    Stage::Starting => self.resume(outcome, &member, &evacuation),
                    _ => self.leave(&member, evacuation),
                }
            }
        }
        has_any
    }

    /// Starts a VM that was stopped, where its room is.
    fn resume(&mut self, outcome: &Outcome, member: &Member, stop: &Evacuation) {
        let key = key_of(&*member.machine);
        let Some(stopped) = self.imagined.vm(&key).cloned() else { return };
        let cluster = outcome.pools().find(|(_, pool)| pool.id == member.pool_id());
        let Some(((cluster, _), decision)) = cluster.zip(Decision::of(&member.machine)) else { return };
        let mut member = member.clone();
        Arc::make_mut(&mut member.machine).annotations_mut().remove(keys::EVACUATION);
        let host = stop.room.as_ref().map(|room| stopped.site.host(&room.host));
        self.boot(&mut Booter::new(&cluster.tenant), &member, &decision, host.as_ref());
        self.imagined.edit_vm(&key, |started| started.disks = stopped.vm.disks.clone());
        self.note(Action::Start, &member.pool_id(), &member, host);
    }

    /// Turns a VM off, and keeps the record that holds its room.
    fn halt(&mut self, member: &Member, stop: Evacuation) {
        self.stop(member, VmState::Stopped(String::new()));
        self.imagined.edit_vm(&key_of(&*member.machine), |vm| {
            vm.run_strategy = RunStrategy::Halted;
            vm.instance = None;
        });
        let mut machine = (*member.machine).clone();
        let record = json!(Evacuation { stage: Stage::Stopping, ..stop });
        machine.annotations_mut().insert(Evacuation::KEY.into(), record.to_string());
        self.management.berth_machines.insert(machine);
    }

    /// Carries out a whole evacuation at once.
    fn leave(&mut self, member: &Member, evacuation: Evacuation) {
        let key = key_of(&*member.machine);
        let Some(leaver) = self.imagined.vm(&key).cloned() else { return };
        let Some(mobility) = &leaver.vm.mobility else { return };
        self.imagined.edit_vm(&key, |vm| vm.mobility.iter_mut().for_each(|mobility| mobility.eviction = None));
        let Evacuation { host, way, .. } = evacuation.clone();
        let (action, target, disks) = match way {
            Way::Migrate { target, .. } => {
                self.imagined.edit_vm(&key, |vm| vm.host = target.clone());
                (Action::Migrate, target, Vec::new())
            }
            _ if mobility.is_left_to_platform => {
                let why = format!(
                    "the VM cannot migrate off {host}, and its evictionStrategy leaves it to KubeVirt, which will \
                     refuse the eviction or stop the VM with no drain"
                );
                return self.stranded.push(Blockage::new(member, Reason::NotLiveMigratable.because(why)));
            }
            Way::Restart => {
                self.stop(member, VmState::Unschedulable(String::new()));
                (Action::Restart, None, Vec::new())
            }
            Way::Stop { .. } => {
                self.halt(member, evacuation);
                (Action::Stop, None, Vec::new())
            }
            Way::Replace => {
                self.remove(member);
                (Action::Replace, None, leaver.vm.own_disks.clone())
            }
        };
        let wait = self.waits.remove(&key);
        let step = self.note(action, &member.pool_id(), member, Some(leaver.site.host(&host)));
        step.target = target.map(|node| leaver.site.host(&node));
        step.wait = wait;
        step.disks = disks;
    }
}
