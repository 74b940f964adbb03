//! Builds what is shared, hands each reconciler its part, and runs them.

use std::sync::Arc;

use berth_api::SiteName;
use berth_model::{ObjectKey, Scope};
use berth_runtime::{Phase, Tasks, queue, server_identity};
use kube::Config;
use tokio::sync::Notify;

use crate::{
    cluster,
    guests::Guests,
    machine,
    options::Options,
    planner,
    process::Process,
    shared::{
        caches::cluster_key,
        links::Links,
        queues::Queues,
        regions::{RegionId, Regions},
        secrets::Secrets,
    },
    watches::Watches,
};

/// Watches, reconciles while the process is working, and returns once it has drained.
pub(crate) async fn run(options: Options, config: Config, process: Arc<Process>) -> anyhow::Result<()> {
    let options = Arc::new(options);
    let local_server = server_identity(&config).into();
    let server = process.server(config)?;
    let scope = Scope::of(options.namespace());
    let tasks = Tasks::default();
    let access_changed = Arc::new(Notify::new());
    let links = Arc::<Links>::default();
    let regions = Arc::<Regions>::default();
    let guests = Arc::<Guests>::default();
    let (cluster_queue, cluster_worker) = queue("BerthCluster");
    let (machine_queue, machine_worker) = queue("BerthMachine");
    let (region_queue, region_worker) = queue("infrastructure");
    let (report_queue, report_worker) = queue("VirtualMachineGroup");
    let queues = Arc::new_cyclic(|queues| {
        let watches = Watches {
            server: server.clone(),
            scope: scope.clone(),
            queues: queues.clone(),
            access_changed: access_changed.clone(),
        };
        Queues {
            berth_clusters: cluster_queue,
            machines: machine_queue,
            regions: region_queue,
            reports: report_queue,
            caches: Arc::new(watches.start(&tasks)),
            links: links.clone(),
            memory: regions.clone(),
        }
    });
    let caches = queues.caches.clone();
    let secrets = Secrets::watch(&server, scope, &tasks, queues.clone()).await;
    while !caches.are_synced() {
        access_changed.notified().await;
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), namespace = options.namespace(), "started");
    process.phase.send_replace(Phase::Standby);

    if let Some(period) = options.sync_period {
        tasks.spawn(queues.clone().wake_all_every(period));
    }

    let for_clusters = Arc::new(cluster::Handles {
        options: options.clone(),
        server: server.clone(),
        caches: caches.clone(),
        queues: queues.clone(),
        links: links.clone(),
        regions: regions.clone(),
        secrets: secrets.clone(),
        guests: guests.clone(),
        process: process.clone(),
        local_server,
    });
    let for_machines = Arc::new(machine::Handles {
        options: options.clone(),
        server: server.clone(),
        caches: caches.clone(),
        queues: queues.clone(),
        links: links.clone(),
        regions: regions.clone(),
        secrets,
        guests,
        node_waits: Default::default(),
        stages: Default::default(),
    });
    let metrics = process.metrics.clone();
    let for_regions =
        Arc::new(planner::Handles { options, server, caches: caches.clone(), queues, links, regions, metrics });
    let for_reports = for_regions.clone();
    let lane_of = |key: &ObjectKey| {
        caches.berth_machines.by_key(key).map(|machine| (cluster_key(&*machine), SiteName::of(&*machine)))
    };
    let namespace_of = |key: &ObjectKey| key.namespace.clone();
    let phases = || process.phase.subscribe();
    let meter = |worker| process.metrics.meter(worker);
    tokio::join!(
        cluster_worker.run(phases(), meter, namespace_of, move |key| cluster::reconcile(for_clusters.clone(), key)),
        machine_worker.run(phases(), meter, lane_of, move |key| machine::reconcile(for_machines.clone(), key)),
        region_worker.run(phases(), meter, RegionId::clone, move |key| planner::reconcile(for_regions.clone(), key)),
        report_worker.run(phases(), meter, RegionId::clone, move |key| planner::report(for_reports.clone(), key)),
    );
    Ok(())
}
