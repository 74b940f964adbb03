//! Hands the planner's slots to one pool's machines.

use std::collections::BTreeMap;

use berth_api::{Finding, Reason, names};
use berth_model::name_of;
use berth_placement::{self as placement, Assignment, BatchPlan, HardSpread, Purpose, Refusal, Slot, Steering};

use super::{answer::Answer, findings};
use crate::{
    planning::{
        batched::{BatchId, BatchRequest, BatchedPool, Held},
        place::{Place, PlaceState},
        pool::Unplaced,
        zone_search::{GroupPlacement, ZoneSearch},
    },
    pools::member::Member,
    records::decision::Decision,
};

/// The places that a plan adds to one pool.
#[derive(Default)]
pub(super) struct Assigned {
    pub places: Vec<Place>,
    pub waiting: Vec<(Member, Finding)>,
    /// Why the first batch that is short of slots is.
    pub shortfall: Option<Finding>,
    /// That of its template.
    pub cpu_model: Option<String>,
}

/// One batch, as its machines are decided.
struct Turn<'a> {
    pool: &'a BatchedPool<'a>,
    answer: &'a Answer<'a>,
    batch: &'a BatchRequest,
    plan: &'a BatchPlan,
    cpu_model: Option<String>,
}

pub(super) fn assign(pool: &BatchedPool, answer: &Answer) -> Assigned {
    let plans: BTreeMap<BatchId, &BatchPlan> =
        pool.asked_batches().map(|(id, ..)| id).zip(&answer.plan.batches).collect();
    let unasked = BatchPlan::default();
    let mut assigned = Assigned::default();
    let mut peers = if answer.pool.control_plane { answer.pool.members.clone() } else { Vec::new() };
    for (at, batch) in pool.batches.iter().enumerate() {
        let plan = plans.get(&BatchId(at)).copied().unwrap_or(&unasked);
        let turn = Turn { pool, answer, batch, plan, cpu_model: answer.cpu_model(&pool.state, batch) };
        if at == 0 {
            assigned.cpu_model = turn.cpu_model.clone();
        }
        for held in &batch.held {
            turn.take_held(held, &mut peers, &mut assigned);
        }
        let mut members = batch.members.iter();
        assigned.places.extend(plan.slots.iter().map(|slot| turn.place(slot, members.next(), &mut peers)));
        if let Some(shortfall) = turn.shortfall() {
            assigned.waiting.extend(members.map(|(member, _)| (member.clone(), shortfall.clone())));
            assigned.shortfall.get_or_insert(shortfall);
        }
    }
    assigned
}

impl Turn<'_> {
    fn take_held(&self, held: &Held, peers: &mut Vec<placement::Member>, assigned: &mut Assigned) {
        let Held { machine, there, reservation } = held;
        if reservation.purpose == Purpose::Clearing && !self.answer.is_cleared(reservation) {
            let why =
                format!("room is held for it on host {}, and other VMs are migrating away", reservation.host.node);
            assigned
                .waiting
                .extend(machine.iter().map(|(member, _)| (member.clone(), Reason::InsufficientCapacity.because(&why))));
            return;
        }
        let mut spreads = self.batch.needs.iter().flat_map(|needs| &needs.shape.hard_spread);
        let steering = if spreads.all(HardSpread::survives_pin) { Steering::Pin } else { Steering::Prefer };
        let slot = Slot { zone: there.zone.clone(), host: there.host.clone(), steering };
        peers.retain(|peer| peer != there);
        assigned.places.push(self.place(&slot, machine.as_ref(), peers));
    }

    /// A machine that cannot start yet only holds its slot.
    fn place(&self, slot: &Slot, machine: Option<&Unplaced>, peers: &mut Vec<placement::Member>) -> Place {
        let BatchedPool { state, zones, .. } = self.pool;
        let mut place = Place {
            id: String::new(),
            machine: None,
            is_new: false,
            vm: None,
            zone: if zones.group_placement == GroupPlacement::Outside { slot.zone.clone() } else { String::new() },
            host: slot.host.clone(),
            destination: None,
            revision: self.batch.revision.clone(),
            state: PlaceState::Planned,
        };
        if let Some(machine @ (member, _)) = machine.filter(|(member, _)| self.answer.mode.starts(state.tenant, member))
            && let Some(decision) = self.decide(slot, machine, peers)
        {
            place.id = names::machine_id(state.tenant.namespace(), name_of(&*member.machine));
            place.is_new = Decision::of(&member.machine).as_ref() != Some(&decision);
            place.machine = Some((member.clone(), decision));
            if self.answer.pool.control_plane {
                peers.push(place.to_member());
            }
        }
        place
    }

    /// `None` if the slot's site does not answer.
    fn decide(&self, slot: &Slot, (member, vm): &Unplaced, peers: &[placement::Member]) -> Option<Decision> {
        let Self { pool: BatchedPool { state, zones, .. }, answer, batch, .. } = self;
        let site = state.tenant.site_of_zone(&slot.zone).ok()?;
        let mut assignment = match answer.pool.control_plane {
            true => Assignment::for_control_plane(slot, &batch.revision, self.plan.max_per_host, peers),
            false => Assignment::for_worker(slot, &batch.revision, &answer.pool.members),
        };
        let is_for_any_zone = zones.is_for_any_zone && batch.zone.is_none();
        if is_for_any_zone {
            assignment.steering = Steering::Free;
        } else if assignment.steering == Steering::Pin && !answer.sites_that_pin.contains(&site.id) {
            assignment.steering = Steering::Prefer;
        }
        Some(Decision {
            vm: vm.clone(),
            zone: if is_for_any_zone { String::new() } else { slot.zone.clone() },
            site: site.name.clone(),
            left_site: Decision::of(&member.machine).map(|earlier| earlier.site).filter(|left| *left != site.name),
            architecture: batch.architecture,
            cpu_model: self.cpu_model.clone(),
            is_for_any_zone,
            is_provisional: zones.is_provisional(&member.name, &slot.zone, state.is_spread()),
            zone_rivals: answer.zone_rivals.clone(),
            assignment,
        })
    }

    fn shortfall(&self) -> Option<Finding> {
        let mut finding = shortfall(self.batch, self.plan, &self.pool.zones)?;
        if let Some(zone) = self.pool.kept_zone.filter(|_| self.plan.refusal.is_some()) {
            finding.message += &format!(
                ". The pool keeps zone {zone}, where it has run; to move it, edit its zone in the VirtualMachineGroup"
            );
        }
        Some(finding)
    }
}

/// Why some of the batch's machines have no slot.
fn shortfall(batch: &BatchRequest, plan: &BatchPlan, zones: &ZoneSearch) -> Option<Finding> {
    if plan.slots.len() >= batch.wanted() as usize {
        return None;
    }
    match (&batch.needs, &plan.refusal, &zones.news) {
        (Err(finding), ..) => Some(finding.clone()),
        (_, Some(refusal), Some(news)) => {
            Some(Reason::VMUnschedulable.because(format!("{}. No other zone suits the pool: {refusal}", news.message)))
        }
        (_, Some(refusal), None) => {
            let mut finding = findings::of_refusal(refusal);
            if let Some(zones) = batch.spec.zones_with_addresses().filter(|_| !matches!(refusal, Refusal::Spent(_))) {
                let zones = Vec::from_iter(zones).join(", ");
                finding.message += &format!(". Its networks have address pools only in these zones: [{zones}]");
            }
            Some(finding)
        }
        (_, None, _) => batch.limit.clone().map(|(_, finding)| finding),
    }
}
