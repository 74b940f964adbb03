//! A person's request for a migration. It passes the same checks as the moves that `berth rebalance` proposes, since
//! the fleet may have changed, and anyone may have written it.

use berth_api::{Finding, Reason};
use berth_placement::Headroom;

use super::{
    moves::{Moves, RunningMachine},
    order::Order,
    quorum::Quorum,
};
use crate::records::evacuation::{Evacuation, Way};

/// `None` for one that has failed, which only waits to be read.
pub(super) fn judge<'a>(
    moves: &mut Moves<'a>,
    running: RunningMachine<'a>,
    stored: Evacuation,
    quorum: Option<&Quorum>,
    headroom: Option<&mut Headroom>,
) -> Option<Order> {
    let Way::Migrate { target, failed, .. } = &stored.way else { return Some(Order::Cancel) };
    if *failed {
        return None;
    }
    let name = stored.migration_name(&running.vm.id.name);
    if running.mobility.migrations.iter().any(|migration| migration.name == name) {
        return Some(Order::Confirm(stored));
    }
    Some(match check(moves, running, target.as_deref().unwrap_or_default(), quorum, headroom) {
        Ok(()) => Order::Confirm(stored),
        Err(why) => Order::Amend(stored.failed(&why.message)),
    })
}

fn check<'a>(
    moves: &mut Moves<'a>,
    running: RunningMachine<'a>,
    node: &str,
    quorum: Option<&Quorum>,
    headroom: Option<&mut Headroom>,
) -> Result<(), Finding> {
    let Some(headroom) = headroom else { return Err(Reason::NoMigrationTarget.because("the hosts cannot be read")) };
    let target = moves.withdraw(headroom, running.at);
    let shape = moves.voluntary_shape(running, quorum)?;
    let target = target.filter(|target| moves.is_target(headroom, running.at, &shape, target)).ok_or_else(|| {
        Reason::NoMigrationTarget
            .because(format!("host {node} has no room for the VM, or is outside its fence or limit"))
    })?;
    moves.commit(headroom, running.at, &shape, &target);
    Ok(())
}
