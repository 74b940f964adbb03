//! Scenarios in the lab. They need it running, so `cargo test` shows them as ignored; `make test` runs them.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

/// Declares a scenario. Its body gets a [`scene::Scene`] named after it, in the shared lab or, with
/// `alone`, in one of its own whose settings the given function changes.
macro_rules! scenario {
    ($(#[$doc:meta])* $name:ident, $id:literal, $(alone $changes:expr,)? |$scene:ident| $body:block) => {
        $(#[$doc])*
        #[tokio::test]
        #[ignore = "needs the lab; run `make test`"]
        async fn $name() -> anyhow::Result<()> {
            let $scene = &crate::scene::Scene::new($id, None$(.or(Some(($changes) as fn(&mut berth_lab::Settings))))?).await?;
            $body;
            Ok(())
        }
    };
}

mod accounts;
mod actions;
mod addresses;
mod admission;
mod adoption;
mod anywhere;
mod capacity;
mod capk;
mod captures;
mod classes;
mod clones;
mod connections;
mod contract;
mod control_plane;
mod counting;
mod dead_hosts;
mod differential;
mod disks;
mod drain_limits;
mod drains;
mod endpoints;
mod evictions;
mod faults;
mod forecast;
mod guests;
mod hotplug;
mod last_word;
mod lifecycle;
mod machines;
mod maintenance;
mod migration;
mod neighbours;
mod networks;
mod on_kind;
mod operation;
mod outages;
mod platform;
mod previous_release;
mod providers;
mod real_guests;
mod rebalancing;
mod records;
mod repair;
mod rights;
mod rollouts;
mod scaling;
mod scene;
mod shipping;
mod site_faults;
mod sites;
mod status;
mod stops;
mod stuck;
mod supplies;
mod tenants;
mod tight;
mod vsphere;
mod vsphere_waits;
mod vsphere_weaknesses;
mod zones;

use berth_lab::objects;
