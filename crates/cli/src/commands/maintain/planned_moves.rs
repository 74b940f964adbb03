//! Tells the manager where a wave's machines are to go.

use anyhow::Result;
use berth_api::{BerthMachine, Record};
use berth_fleet::PlannedMove;
use berth_model::{ObjectKey, key_of};
use berth_runtime::Server;
use kube::ResourceExt;

use crate::world::World;

/// A plan may have made up a machine that does not exist yet. That one goes wherever the manager sends it.
pub(super) async fn store(server: &Server, machine: &ObjectKey, planned: Option<&PlannedMove>) -> Result<()> {
    match server.merge::<BerthMachine>(&machine.namespace, &machine.name, &PlannedMove::patch(planned)).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) async fn forget_all(server: &Server, world: &World) -> Result<()> {
    let machines = world.management.berth_machines.iter();
    for machine in machines.filter(|machine| machine.annotations().contains_key(PlannedMove::KEY)) {
        store(server, &key_of(&**machine), None).await?;
    }
    Ok(())
}
