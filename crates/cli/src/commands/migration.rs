//! Carries out one migration, and holds the room that it makes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use berth_api::{BerthMachine, keys, names};
use berth_backends::{Extent, SiteCaches, Unavailable, connect};
use berth_fleet::{HeldRoom, Move, Room};
use berth_model::{MigrationState, key_of};
use berth_placement::node_name;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::world::World;

pub(super) async fn carry_out(
    world: &World,
    Move { tenant, site, vm, target, .. }: &Move,
    timeout: Duration,
) -> Result<()> {
    let server =
        world.servers.get(&(key_of(&*tenant.cluster), site.clone())).context("its cluster was read from files")?;
    let backend = connect(
        tenant.berth_cluster.spec.backend,
        server.clone(),
        &SiteCaches::default(),
        Extent::Local(Some(&vm.id.namespace)),
        Arc::new(|_| {}),
    );
    let name = names::migration_name(&vm.id.name, &format!("{:?}", std::time::SystemTime::now()));
    let (begun, mut has_started) = (Instant::now(), false);
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let now = match backend.inventory() {
            Ok(inventory) => inventory.vm(&vm.id).context("its VM is gone")?,
            Err(Unavailable::Syncing) if begun.elapsed() < timeout => continue,
            Err(Unavailable::Syncing) => bail!("the infrastructure cluster does not answer"),
            Err(Unavailable::Failing(why)) => bail!(why),
        };
        if !std::mem::replace(&mut has_started, true) {
            ensure!(now.host == vm.host, "it has moved since the plan was made; run the command again");
            backend.migrate(&now, &name, Some(node_name(target))).await?;
            continue;
        }
        let migrations = now.mobility.as_ref().map_or(&[][..], |mobility| &mobility.migrations);
        match migrations.iter().find(|migration| migration.name == name).map(|migration| migration.state) {
            Some(MigrationState::Succeeded) if now.host != vm.host => return Ok(()),
            Some(MigrationState::Failed) | None => bail!("migration {name} failed or was cancelled"),
            _ if begun.elapsed() > timeout => {
                backend.cancel_migration(&now, &name).await?;
                bail!("migration {name} took too long and was cancelled");
            }
            _ => {}
        }
    }
}

/// Keeps the room for its machine for as long as one migration may take, or with `None` lets it go.
pub(super) async fn hold(world: &World, room: &Room, time: Option<Duration>) -> Result<()> {
    let Some((member, server)) = room.machine.as_ref().zip(world.server.as_ref()) else { return Ok(()) };
    let held = time.map(|time| json!(HeldRoom::new(&room.site, &room.host, Timestamp::now(), time)).to_string());
    let (key, patch) = (key_of(&*member.machine), json!({"metadata": {"annotations": {keys::HELD_ROOM: held}}}));
    let patched = server.merge::<BerthMachine>(&key.namespace, &key.name, &patch).await;
    patched.map(drop).with_context(|| format!("cannot hold room for {}", member.name))
}
