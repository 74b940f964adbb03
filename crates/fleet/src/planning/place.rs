//! One machine's place.

use berth_model::{Anchor, Vm, VmState};
use berth_placement::{self as placement, HostId, Reservation, Shape};

use crate::{pools::member::Member, records::decision::Decision};

/// Where a machine is or will be.
#[derive(Debug, Clone)]
pub struct Place {
    /// The machine's id; empty for one that does not exist yet.
    pub id: String,
    /// The machine and its decision, once it has one.
    pub machine: Option<(Member, Decision)>,
    /// The decision is not stored yet.
    pub is_new: bool,
    /// See [`Member::revision`].
    pub revision: String,
    /// The zone in which it is or will be.
    pub zone: String,
    /// Its host; `None` if its VM is off, or has yet to start where hosts cannot be read.
    pub host: Option<HostId>,
    /// Where it or its successor is to go, while it leaves that host.
    pub(crate) destination: Option<Box<Destination>>,
    /// How far along it is.
    pub state: PlaceState,
    /// Its VM, if there is one.
    pub vm: Option<Vm>,
}

/// The room that an evacuation has been promised.
#[derive(Debug, Clone)]
pub(crate) struct Destination {
    pub zone: String,
    pub reservation: Reservation,
}

/// How far along a machine is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlaceState {
    /// Its VM runs.
    Running,
    /// It is decided, and its VM does not run.
    Pending,
    /// This plan has found its place.
    Planned,
}

impl Place {
    /// A machine that is on its way counts among its peers where it is going.
    pub(crate) fn to_member(&self) -> placement::Member {
        let (zone, host) = match &self.destination {
            Some(destination) => (&destination.zone, Some(&destination.reservation.host)),
            None => (&self.zone, self.host.as_ref()),
        };
        placement::Member {
            id: self.id.clone(),
            revision: self.revision.clone(),
            zone: zone.clone(),
            host: host.cloned(),
        }
    }

    /// Whether Cluster API is removing the machine.
    pub fn is_leaving(&self) -> bool {
        self.machine.as_ref().is_some_and(|(member, _)| member.is_deleting)
    }
}

/// A machine that has a place already.
pub(crate) struct Placed {
    pub place: Place,
    /// What it needs, as long as the hosts' load does not include it.
    pub shape: Option<Shape>,
    /// Its host is the planned one, as the scheduler has not placed it.
    pub is_pending: bool,
    /// The scheduler refuses it, and it has never run.
    pub is_refused: bool,
    /// It holds room that it cannot use until someone acts.
    pub is_stalled: bool,
}

impl Placed {
    pub(crate) fn has_run(&self) -> bool {
        self.place.machine.as_ref().is_some_and(|(member, _)| member.has_run())
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.place.machine.as_ref().is_some_and(|(_, decision)| decision.is_provisional)
    }

    /// Whether its zone was left to the platform, which has not chosen one.
    pub(crate) fn is_zoneless(&self) -> bool {
        let is_for_any_zone = self.place.machine.as_ref().is_some_and(|(_, decision)| decision.is_for_any_zone);
        self.place.zone.is_empty() && (is_for_any_zone || self.is_provisional())
    }

    pub(crate) fn anchor(&self) -> Option<&Anchor> {
        self.place.vm.as_ref().filter(|vm| vm.state != VmState::Deleting)?.anchor.as_ref()
    }

    pub(crate) fn is_steered(&self) -> bool {
        self.is_pending && self.place.machine.as_ref().is_some_and(|(_, decision)| decision.steered_host().is_some())
    }
}
