//! Prometheus metrics. Their names and labels are API, and `docs/operations.md` lists them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_api::Reason;
use berth_fleet::{ClusterOutcome, Health};
use berth_model::{Holding, ObjectKey};
use berth_placement::PoolId;
use berth_runtime::Meter;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::shared::regions::RegionId;

/// Values are not escaped, so they must be fixed words or Kubernetes names.
type Labels = Vec<(&'static str, String)>;
type Series = Vec<(Labels, i64)>;
type Timings = Family<Labels, Histogram>;

/// What a plan shows of its Clusters.
#[derive(Default)]
struct Figures {
    unplaced: Vec<(Labels, i64)>,
    unready: Vec<(Labels, i64)>,
    evacuating: Vec<(Labels, i64)>,
    capacity: Vec<(Labels, i64)>,
    skew: Vec<(Labels, i64)>,
    quorum_at_risk: Vec<(Labels, i64)>,
}

pub(crate) struct Metrics {
    registry: Registry,
    reconciles: Family<Labels, Counter>,
    reconcile_time: Timings,
    queue_depth: Family<Labels, Gauge>,
    requests: Family<Labels, Counter>,
    request_time: Timings,
    time_to_place: Histogram,
    leader: Gauge,
    unplaced: Family<Labels, Gauge>,
    unready: Family<Labels, Gauge>,
    evacuating: Family<Labels, Gauge>,
    capacity: Family<Labels, Gauge>,
    skew: Family<Labels, Gauge>,
    quorum_at_risk: Family<Labels, Gauge>,
    /// The last six are refilled from these at each scrape, so that a series goes with its pool.
    by_region: Mutex<BTreeMap<RegionId, Figures>>,
    silent_sites: Family<Labels, Gauge>,
    leftovers: Family<Labels, Gauge>,
    /// Those two are refilled from these. A region has them even while none of its sites answers.
    of_sites: Mutex<BTreeMap<RegionId, [Series; 2]>>,
}

struct WorkerMeter {
    worker: &'static str,
    depth: Gauge,
    count: Family<Labels, Counter>,
    time: Timings,
}

impl Meter for WorkerMeter {
    fn set_depth(&self, keys: usize) {
        self.depth.set(keys as i64);
    }

    fn record(&self, result: &str, took: Duration) {
        self.count.get_or_create(&labels([("worker", self.worker), ("result", result)])).inc();
        self.time.get_or_create(&labels([("worker", self.worker)])).observe(took.as_secs_f64());
    }
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.into())).collect()
}

/// One series for each reason, with how often it occurs.
fn by_reason(own: &Labels, reasons: impl Iterator<Item = Reason>) -> impl Iterator<Item = (Labels, i64)> {
    let mut counts: BTreeMap<Reason, i64> = BTreeMap::new();
    reasons.for_each(|reason| *counts.entry(reason).or_default() += 1);
    counts.into_iter().map(|(reason, count)| ([own.clone(), labels([("reason", &reason.to_string())])].concat(), count))
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("berth");
        let all = &mut registry;
        let timings = || Timings::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)));
        Self {
            reconciles: add(all, "reconciles", "Reconciles, by result", Family::default()),
            reconcile_time: add(all, "reconcile_duration_seconds", "How long reconciles take", timings()),
            queue_depth: add(all, "queue_depth", "Objects that wait for a reconcile or are in one", Family::default()),
            requests: add(
                all,
                "api_requests",
                "Requests to API servers, watches and the lease aside",
                Family::default(),
            ),
            request_time: add(all, "api_request_duration_seconds", "How long those requests take", timings()),
            time_to_place: add(
                all,
                "time_to_place_seconds",
                "From a Machine's creation to its first decision, waits for bootstrap data included",
                Histogram::new(exponential_buckets(1.0, 2.0, 12)),
            ),
            leader: add(all, "leader", "1 while this manager may write", Gauge::default()),
            unplaced: add(all, "unplaced_machines", "Wanted machines that have no place", Family::default()),
            unready: add(all, "unready_machines", "Machines that have a place and do not run", Family::default()),
            evacuating: add(all, "evacuating_machines", "Machines that are to leave a drained host", Family::default()),
            capacity: add(all, "capacity_machines", "How many more machines of a pool would start", Family::default()),
            skew: add(all, "zone_skew", "A Spread pool's fullest zone less its emptiest", Family::default()),
            quorum_at_risk: add(all, "quorum_at_risk", "1 if one such loss could cost quorum", Family::default()),
            by_region: Mutex::default(),
            silent_sites: add(all, "site_silent", "1 while a Cluster's site does not answer", Family::default()),
            leftovers: add(all, "leftovers", "VMs and data disks that have outlived their machine", Family::default()),
            of_sites: Mutex::default(),
            registry,
        }
    }

    pub(crate) fn meter(&self, worker: &'static str) -> Arc<dyn Meter> {
        let depth = self.queue_depth.get_or_create(&labels([("worker", worker)])).clone();
        Arc::new(WorkerMeter { worker, depth, count: self.reconciles.clone(), time: self.reconcile_time.clone() })
    }

    pub(crate) fn requested(&self, method: &str, resource: &str, code: Option<u16>, took: Duration) {
        let code = code.map_or("none".into(), |code| code.to_string());
        self.requests.get_or_create(&labels([("method", method), ("resource", resource), ("code", &code)])).inc();
        self.request_time.get_or_create(&labels([("method", method)])).observe(took.as_secs_f64());
    }

    pub(crate) fn placed(&self, after: Duration) {
        self.time_to_place.observe(after.as_secs_f64());
    }

    /// Replaces all that is known of a region's Clusters.
    pub(crate) fn planned(
        &self,
        region: &RegionId,
        clusters: &[ClusterOutcome],
        health: &[Health],
        capacity: &BTreeMap<PoolId, u32>,
    ) {
        let mut figures = Figures::default();
        for (cluster, health) in clusters.iter().zip(health) {
            let own = labels([("namespace", cluster.tenant.namespace()), ("cluster", cluster.tenant.name())]);
            for pool in &cluster.pools {
                let own = [own.clone(), labels([("kind", &pool.id.kind), ("pool", &pool.id.name)])].concat();
                figures.capacity.extend(capacity.get(&pool.id).map(|more| (own.clone(), (*more).into())));
                figures.skew.extend(pool.zone_skew.map(|skew| (own.clone(), skew.into())));
                figures.unready.extend(by_reason(&own, pool.unready.iter().map(|(_, finding)| finding.reason)));
                figures.evacuating.extend(by_reason(&own, pool.evacuations().map(|(_, finding)| finding.reason)));
                if pool.finding.reason != Reason::Placed {
                    let absent = (pool.replicas as usize).saturating_sub(pool.places.len()).max(pool.waiting.len());
                    let reason = labels([("reason", &pool.finding.reason.to_string())]);
                    figures.unplaced.push(([own, reason].concat(), absent as i64));
                }
            }
            let of_site = health.has_sites.then_some(("site", &health.site_loss));
            for (loss, exposure) in
                [("host", &health.host_loss), ("zone", &health.zone_loss)].into_iter().chain(of_site)
            {
                if health.has_control_plane {
                    let own = [own.clone(), labels([("loss", loss)])].concat();
                    figures.quorum_at_risk.push((own, exposure.is_some().into()));
                }
            }
        }
        let mut by_region = self.by_region.lock();
        if clusters.is_empty() {
            by_region.remove(region)
        } else {
            by_region.insert(region.clone(), figures)
        };
    }

    /// Replaces what is known of a region's sites. `silent` has each Cluster with a site of its own, and `leftovers` is by site
    /// and namespace.
    pub(crate) fn surveyed(
        &self,
        region: &RegionId,
        silent: &[(ObjectKey, String)],
        leftovers: &BTreeMap<(&str, &str), Vec<Holding>>,
    ) {
        let silent = silent.iter().map(|(cluster, site)| {
            (labels([("namespace", &cluster.namespace), ("cluster", &cluster.name), ("site", site)]), 1)
        });
        let leftovers = leftovers
            .iter()
            .map(|((site, namespace), found)| (labels([("site", site), ("namespace", namespace)]), found.len() as i64));
        let mut of_sites = self.of_sites.lock();
        of_sites.insert(region.clone(), [silent.collect(), leftovers.collect()]);
        of_sites.retain(|_, series| series.iter().any(|series| !series.is_empty()));
    }

    pub(crate) fn encode(&self, is_leader: bool) -> String {
        self.leader.set(is_leader.into());
        let families =
            [&self.unplaced, &self.unready, &self.evacuating, &self.capacity, &self.skew, &self.quorum_at_risk];
        families.iter().for_each(|family| family.clear());
        for Figures { unplaced, unready, evacuating, capacity, skew, quorum_at_risk } in self.by_region.lock().values()
        {
            for (family, series) in families.iter().zip([unplaced, unready, evacuating, capacity, skew, quorum_at_risk])
            {
                series.iter().for_each(|(labels, value)| _ = family.get_or_create(labels).set(*value));
            }
        }
        for (at, family) in [&self.silent_sites, &self.leftovers].into_iter().enumerate() {
            family.clear();
            for (labels, value) in self.of_sites.lock().values().flat_map(|series| &series[at]) {
                family.get_or_create(labels).inc_by(*value);
            }
        }
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode(&mut page, &self.registry);
        page
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alerts_and_the_dashboard_name_only_metrics_that_exist() {
        let metrics = Metrics::new();
        metrics.meter("worker").record("ok", Duration::ZERO);
        metrics.requested("GET", "pods", None, Duration::ZERO);
        let one = || vec![(labels([("pool", "web")]), 1)];
        metrics.by_region.lock().insert(
            RegionId::default(),
            Figures {
                unplaced: one(),
                unready: one(),
                evacuating: one(),
                capacity: one(),
                skew: one(),
                quorum_at_risk: one(),
            },
        );
        metrics.of_sites.lock().insert(RegionId::default(), [one(), one()]);
        let page = metrics.encode(true);
        let served: Vec<_> = page.lines().filter_map(|line| line.split([' ', '{']).next()).collect();

        let dashboard = include_str!("../../../config/prometheus/dashboard.json");
        assert!(serde_json::from_str::<serde_json::Value>(dashboard).unwrap()["panels"].is_array());
        for text in [include_str!("../../../config/prometheus/alerts.yaml"), dashboard] {
            let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let named: Vec<_> = words.filter(|word| word.starts_with("berth_")).collect();
            assert!(!named.is_empty());
            named.iter().for_each(|name| assert!(served.contains(name), "there is no {name}"));
        }
    }
}
