//! Waits for a live cluster.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use berth_fleet::{Mode, PoolOutcome};
use berth_placement::PoolId;

use crate::{
    terminal::progress,
    world::{Region, Selection, World},
};

pub(super) const POLL: Duration = Duration::from_secs(1);

/// Asks again until `look` has a value. Its error says what is still missing, and is no more final than a request that
/// fails, since the host that is being patched may be the one that served it.
pub(super) async fn until<T>(what: &str, patience: Duration, mut look: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let _progress = progress(&format!("waiting for {what}"));
    let begun = Instant::now();
    loop {
        let asked = Instant::now();
        match look().await {
            Err(_) if begun.elapsed() < patience => {}
            Err(why) => return Err(why.context(format!("waited in vain for {what}"))),
            found => return found,
        }
        // A large fleet takes long to read, and its API server should not be kept at that.
        tokio::time::sleep(POLL.max(asked.elapsed() * 2)).await;
    }
}

pub(super) fn pool_path(pool: &PoolId) -> String {
    format!("{}/{}/{}", pool.namespace, pool.cluster, pool.name)
}

/// Returns the world in which the pools were whole.
pub(super) async fn until_whole(
    selection: &Selection,
    patience: Duration,
    excuses_stopped: bool,
    is_concerned: impl Fn(&PoolOutcome) -> bool,
) -> Result<World> {
    let look = async || {
        let world = World::reload(selection).await?;
        let regions = world.plan(Mode::Reconcile);
        let pools = regions.iter().flat_map(|Region { outcome, .. }| outcome.pools());
        for (_, pool) in pools.filter(|(_, pool)| is_concerned(pool)) {
            if let Some(why) = pool.why_not_whole(excuses_stopped) {
                bail!("pool {} is not healthy: {why}", pool_path(&pool.id));
            }
        }
        Ok(world)
    };
    until("the pools to be whole", patience, look).await
}
