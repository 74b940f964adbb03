//! The planner's refusals, as condition reasons.

use berth_api::{Finding, Reason};
use berth_placement::{AllowanceId, Lack, Objection, Refusal};

/// The reason and the words for a refusal.
pub fn of_refusal(refusal: &Refusal) -> Finding {
    let reason = match refusal {
        Refusal::NoHostOfArchitecture { .. } => Reason::NoHostOfArchitecture,
        Refusal::DisksOutOfReach { .. } => Reason::DisksOutOfReach,
        Refusal::UnknownZone { .. } => Reason::UnknownZone,
        Refusal::NeverFits { .. } => Reason::NeverFits,
        Refusal::Full { .. } => Reason::InsufficientCapacity,
        Refusal::Constrained { objection: Objection::AtLimit(_), .. } => Reason::HostLimitReached,
        Refusal::Constrained { objection: Objection::NoFreeVolume { .. }, .. } => Reason::NoFreeVolume,
        Refusal::Constrained { objection: Objection::WouldSkew { .. }, .. } => Reason::SpreadUnsatisfiable,
        Refusal::Constrained { objection: Objection::NoStorage { .. }, .. } => Reason::InsufficientStorage,
        Refusal::Spent(lack) => return of_lack(lack),
        Refusal::CannotJoin { .. } | Refusal::CannotAvoid { .. } => Reason::ZoneConflict,
        Refusal::BudgetExhausted(_) => Reason::SearchBudgetExhausted,
        _ => Reason::NoEligibleHost,
    };
    reason.because(refusal.to_string())
}

pub(crate) fn of_lack(lack: &Lack) -> Finding {
    let reason = match lack.allowance {
        AllowanceId::Quota { .. } => Reason::QuotaExceeded,
        AllowanceId::Addresses(_) => Reason::AddressPoolExhausted,
    };
    reason.because(lack.to_string())
}
