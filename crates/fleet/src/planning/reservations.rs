//! All room that is spoken for, and the stored records from which it follows.
//!
//! | Purpose | Record |
//! |---|---|
//! | Start, Run | The machine's decision, until its Pod is on a host |
//! | Migration, Restart | Its evacuation, which may be a stop |
//! | Successor | The evacuation of the machine that it replaces, and then the pool's record in the group |
//! | Clearing | Its held room |

use berth_api::{Record, SuccessorRoom, names};
use berth_model::{MigrationState, Vm, name_of};
use berth_placement::{self as placement, Host, Purpose, Reservation, Shape, Zoning, admits};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::SignedDuration};

use super::{
    batched::{BatchRequest, BatchedPool, Held},
    place::{Destination, Placed},
    pool::{PoolState, Unplaced},
    region::Region,
};
use crate::{
    pools::member::Member,
    records::{
        decision::Decision,
        evacuation::{Evacuation, Way},
        held_room::HeldRoom,
    },
};

/// How long Cluster API may take to make a successor, once the machine before it is gone.
const SUCCESSION: SignedDuration = SignedDuration::from_mins(2);

fn reserve(machine: &str, purpose: Purpose, host: &Host, shape: &Shape) -> Reservation {
    let shape = shape.on(&host.id.site).unwrap_or(shape);
    let has_its_disks = matches!(purpose, Purpose::Migration | Purpose::Restart);
    Reservation {
        machine: machine.into(),
        purpose,
        host: host.id.clone(),
        request: shape.request.clone(),
        disks: if has_its_disks { Vec::new() } else { shape.disks.clone() },
        steered: true,
    }
}

impl Placed {
    pub(crate) fn reservations(&self) -> impl Iterator<Item = Reservation> {
        let own = self.shape.as_ref().zip(self.place.host.as_ref()).map(|(shape, host)| Reservation {
            machine: self.place.id.clone(),
            purpose: if self.is_pending { Purpose::Start } else { Purpose::Run },
            host: host.clone(),
            request: shape.request.clone(),
            disks: shape.disks.clone(),
            steered: self.is_steered(),
        });
        own.into_iter().chain(self.place.destination.as_ref().map(|destination| destination.reservation.clone()))
    }
}

impl PoolState<'_> {
    /// The room that a machine's evacuation still needs. `is_counted` is whether its Pods can be seen.
    pub(super) fn destination(
        &self,
        region: &Region,
        (member, decision): (&Member, &Decision),
        vm: &Vm,
        is_counted: bool,
    ) -> Option<Box<Destination>> {
        let stored = Evacuation::of(&*member.machine)?;
        let room = stored.room_on(&decision.site)?;
        let host = region.host(self.tenant, &room.site, &room.host)?;
        let is_still_there = vm.host.as_ref() == Some(&stored.host);
        let same_run = vm.mobility.as_ref().filter(|mobility| mobility.instance == stored.instance && is_still_there);
        let (purpose, needs) = match stored.way {
            Way::Migrate { failed: true, .. } => return None,
            Way::Migrate { .. } => {
                let name = stored.migration_name(&vm.id.name);
                let own = same_run?.migrations.iter().find(|migration| migration.name == name);
                // From then on, the target's Pod takes the room.
                if is_counted && own.is_some_and(|own| own.state >= MigrationState::Preparing) {
                    return None;
                }
                (Purpose::Migration, self.tenant.needs_of(member, decision))
            }
            Way::Restart if vm.host.is_none() || is_still_there => {
                (Purpose::Restart, self.tenant.needs_of(member, decision))
            }
            Way::Stop { .. } if vm.host.is_none() && !is_counted => {
                (Purpose::Restart, self.tenant.needs_of(member, decision))
            }
            Way::Replace if same_run.is_some() || member.is_deleting => {
                let site = self.tenant.site(&room.site).ok()?;
                (Purpose::Successor, self.tenant.needs_of_successor(site, &self.spec, member, decision))
            }
            Way::Restart | Way::Replace | Way::Stop { .. } => return None,
        };
        let reservation = reserve(&vm.id.machine, purpose, host, &needs.ok()?.shape);
        Some(Box::new(Destination { zone: self.tenant.zone_key().of(host).into(), reservation }))
    }
}

impl BatchedPool<'_> {
    pub(crate) fn held(&self) -> impl Iterator<Item = &Held> {
        self.batches.iter().flat_map(|batch| &batch.held)
    }

    pub(crate) fn reservations(&self) -> impl Iterator<Item = Reservation> {
        let held = self.held().map(|held| held.reservation.clone());
        self.state.placed.iter().flat_map(Placed::reservations).chain(held)
    }

    /// Whether the machines of a batch may start on `host`, whatever room it has.
    fn suits(&self, batch: &BatchRequest, zoning: &Zoning, host: &Host) -> bool {
        let zone = self.state.tenant.zone_key().of(host);
        batch.needs.as_ref().is_ok_and(|needs| admits(&needs.shape, host) && needs.exclusive_claims.is_empty())
            && batch.zone.as_deref().or(zoning.fixed()).is_none_or(|own| own == zone)
            && self.zones.offered.as_ref().is_none_or(|offered| offered.contains(zone))
    }

    fn hold(&mut self, batch: usize, machine: Option<Unplaced>, purpose: Purpose, host: &Host) {
        let tenant = self.state.tenant;
        let batch = &mut self.batches[batch];
        let Ok(needs) = &batch.needs else { return };
        let id = machine.as_ref().map(|(member, _)| names::machine_id(tenant.namespace(), name_of(&*member.machine)));
        let there = placement::Member {
            id: id.unwrap_or_default(),
            revision: batch.revision.clone(),
            zone: tenant.zone_key().of(host).into(),
            host: Some(host.id.clone()),
        };
        batch.held.push(Held { reservation: reserve(&there.id, purpose, host, &needs.shape), machine, there });
    }

    /// Takes the machines for which a host is being cleared out of the plan.
    pub(super) fn set_cleared_room_aside(&mut self, region: &Region) {
        let Some(now) = region.policy.now.filter(|_| region.policy.keeps_held_room) else { return };
        for batch in 0..self.batches.len() {
            for (member, vm) in std::mem::take(&mut self.batches[batch].members) {
                let room = HeldRoom::of(&*member.machine)
                    .and_then(|held| region.host(self.state.tenant, &held.site, &held.host).zip(held.end(now)))
                    .filter(|(host, _)| self.suits(&self.batches[batch], &self.zoning(region.policy), host));
                match room {
                    Some((host, until)) => {
                        self.zones.deadline = self.zones.deadline.into_iter().chain([until]).min();
                        self.hold(batch, Some((member, vm)), Purpose::Clearing, host);
                    }
                    None => self.batches[batch].members.push((member, vm)),
                }
            }
        }
    }

    /// Hands the room of each machine that is being replaced on to its successor, and keeps the record of it until then.
    pub(super) fn set_successors_room_aside(&mut self, region: &Region) {
        let mut due = Vec::new();
        let mut of_leaving = Vec::new();
        for Placed { place, .. } in &mut self.state.placed {
            let Some((member, decision)) = &place.machine else { continue };
            let is_replaced = place.destination.as_ref().is_some_and(|to| to.reservation.purpose == Purpose::Successor);
            let stored = is_replaced.then(|| Evacuation::of(&*member.machine)).flatten();
            let Some(room) = stored.and_then(|stored| stored.room_on(&decision.site)) else { continue };
            let room =
                SuccessorRoom { machine: member.name.clone(), host: room.host, site: room.site.into(), until: None };
            if member.is_deleting {
                place.destination = None;
                of_leaving.push(room);
            } else {
                self.successors.push(room);
            }
        }
        let has_place = |name: &str| {
            self.state.placed.iter().flat_map(|placed| &placed.place.machine).any(|(member, _)| member.name == name)
        };
        let recorded = self.state.recorded.iter().flat_map(|record| &record.successors);
        for room in recorded.filter(|room| !has_place(&room.machine)) {
            let now = region.policy.now;
            let until =
                room.until.as_ref().map(|until| until.0).or(now.and_then(|now| now.checked_add(SUCCESSION).ok()));
            if until.zip(now).is_none_or(|(until, now)| now < until) {
                self.zones.deadline = self.zones.deadline.into_iter().chain(until).min();
                due.push(SuccessorRoom { until: until.map(Time), ..room.clone() });
            }
        }
        // A successor that exists is for a machine that has gone. The room of one that is still going will be due again.
        for room in due.into_iter().chain(of_leaving) {
            if self.give_to_successor(region, &room) {
                self.successors.push(room);
            }
        }
    }

    /// Returns whether the room must stay on record.
    fn give_to_successor(&mut self, region: &Region, room: &SuccessorRoom) -> bool {
        let Some(host) = region.host(self.state.tenant, &room.site.clone().into(), &room.host) else { return false };
        let zoning = self.zoning(region.policy);
        let can_take = |batch: &BatchRequest| {
            // Another tenant's Pod may have come first.
            let has_room = |shape: &Shape| {
                shape.request.iter().all(|(name, needed)| {
                    host.held_against(shape.priority, name) + needed <= host.allocatable.get(name)
                })
            };
            let shape = batch.needs.as_ref().ok().and_then(|needs| needs.shape.on(&host.id.site));
            batch.allowed() > 0 && self.suits(batch, &zoning, host) && shape.is_some_and(has_room)
        };
        let with_machine = self.batches.iter().position(|batch| !batch.members.is_empty() && can_take(batch));
        let Some(at) = with_machine.or(self.batches.iter().position(can_take)) else { return false };
        let batch = &mut self.batches[at];
        let machine = with_machine.map(|_| batch.members.remove(0));
        batch.future -= u32::from(machine.is_none());
        let starts = machine.as_ref().is_some_and(|(member, _)| region.mode.starts(self.state.tenant, member));
        self.hold(at, machine, Purpose::Successor, host);
        !starts
    }
}
