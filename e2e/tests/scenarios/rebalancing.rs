//! Evenness that comes back by replacements, or unasked.

use berth_lab::manifests::Object;
use serde_json::json;

use crate::{
    actions::{INSTANCE, MIGRATION},
    objects::*,
    scene::settles,
};

scenario!(rebalance_says_when_zones_are_uneven_and_replaces_machines_to_mend_that, "rezone", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("rezone", 4, spread()).await?;
    scene.available(4).await?;
    scene.host("h2", "west", 64, json!({})).await?;
    let uneven = async || Ok(scene.berth(&["rebalance"]).await?.1.text("/uneven/0/message").to_owned());
    settles("the zones to be uneven", "pool rezone has 4 in east, 0 in west", uneven).await?;

    let (status, report) = scene.berth(&["rebalance", "--replace", "--apply"]).await?;
    assert_eq!((status, report.list("/replacements").len(), report.list("/uneven").len()), (0, 2, 0), "{report:#}");
    scene.runs_as("rezone", "h1:2 h2:2").await?;
});

scenario!(
    with_auto_rebalance_the_manager_spreads_a_pool_and_then_rests,
    "auto",
    alone | settings | settings.manager_args = vec!["--auto-rebalance".into(), "--rebalance-cooldown=1s".into()],
    |scene| {
        scene.hosts(&[("east", 32)]).await?;
        scene.cluster(persistent_addresses()).await?;
        scene.pool("web", 4, json!({})).await?;
        scene.available(4).await?;
        let runs = async || {
            Ok::<_, anyhow::Error>(Vec::from_iter(scene.all(INSTANCE).await?.iter().map(|one| one.uid().to_owned())))
        };
        let before = runs().await?;
        scene.host("h2", "east", 32, json!({})).await?;
        scene.runs_as("web", "h1:2 h2:2").await?;
        assert!(scene.event("Rebalancing").await?.contains("fewer machines of pool web"));

        // With two machines on each host, neither has room for this one.
        scene.pool("big", 1, json!({"memory": "25Gi"})).await?;
        scene.available(5).await?;
        let is_at_rest =
            async || Ok(scene.all("BerthMachine").await?.iter().all(|one| one.condition("Evacuating").is_null()));
        settles("the moves to end", true, is_at_rest).await?;
        assert_eq!(scene.berth(&["rebalance", "--min-gain=20"]).await?.1["moves"], json!([]));
        assert_eq!(scene.all(MIGRATION).await?.len(), 3);
        let after = runs().await?;
        assert!(before.iter().all(|run| after.contains(run)), "a VM was restarted");
    }
);
