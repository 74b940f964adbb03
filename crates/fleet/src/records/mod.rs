//! The records that Berth keeps on a BerthMachine. Their names and formats are frozen, and can only gain fields.

pub(crate) mod decision;
pub(crate) mod dismissals;
pub(crate) mod evacuation;
pub(crate) mod failed_starts;
pub(crate) mod held_room;
pub(crate) mod last_move;
pub(crate) mod planned_move;

use berth_api::{BerthMachine, Finding, Record};

/// Each record that cannot be read and is to be dropped, by its key. A decision is not among them, since the planner
/// writes that anew.
pub fn unreadable_records(machine: &BerthMachine) -> impl Iterator<Item = (&'static str, Finding)> + use<> {
    let faults = [
        evacuation::Evacuation::fault(machine),
        failed_starts::FailedStarts::fault(machine),
        dismissals::Dismissals::fault(machine),
        held_room::HeldRoom::fault(machine),
        planned_move::PlannedMove::fault(machine),
        last_move::LastMove::fault(machine),
    ];
    faults.into_iter().flatten()
}
