//! Asks for the migrations of `--auto-rebalance`. They are then checked and carried out like a person's.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::Record;
use berth_fleet::{Evacuation, LastMove, Move, Outcome};
use berth_model::key_of;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{handles::Handles, orders};
use crate::{
    error::Error,
    report::publish,
    shared::{caches::cluster_key, regions::RegionId},
};

/// A migration that takes longer than this many seconds is cancelled.
const LONGEST_MIGRATION: i64 = 15 * 60;

pub(super) async fn run(handles: &Handles, region: &RegionId, outcome: &Arc<Outcome>) -> Result<(), Error> {
    let Some(settings) = handles.options.rebalancing.settings() else { return Ok(()) };
    let members = outcome.pools().flat_map(|(_, pool)| &pool.places).flat_map(|place| &place.machine);
    let foreign = members.filter(|(member, _)| !orders::is_ours_to_change(handles, member));
    let foreign: BTreeSet<_> = foreign.map(|(member, _)| key_of(&*member.machine)).collect();
    let now = Timestamp::now();
    let outcome = outcome.clone();
    let next =
        spawn_blocking(move || settings.next(&outcome, now, |member| !foreign.contains(&key_of(&*member.machine))));
    let next = next.await?;
    if let Some(wait) = next.look_again {
        handles.queues.plan_within(region, wait);
    }
    for (next @ Move { member, source, target, .. }, why) in &next.moves {
        let at = now.as_second();
        let last = LastMove::new(&member.machine, &source.node, &target.node, at);
        let mut patch = Evacuation::patch(Some(&next.request(at, at + LONGEST_MIGRATION)));
        patch["metadata"]["annotations"][LastMove::KEY] = json!(last).to_string().into();
        orders::store(handles, member, patch).await?;
        if let Some(cluster) = cluster_key(&*member.owner) {
            // The kept plan does not have the room that the request reserves.
            handles.regions.remember(region, |memory| memory.agenda.note_change(&cluster));
        }
        publish(&handles.server, &*member.machine, why, false).await;
    }
    Ok(())
}
