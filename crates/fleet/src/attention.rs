//! What someone on call should know of a region.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Finding, PoolKind, Reason};
use berth_model::{Holding, key_of};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    decisions::outcome::{ClusterOutcome, Outcome, PoolOutcome, attention_rank},
    disruption::assessment::{Assessment, Health, assess},
    pools::{management::Management, member::Member, tenant::Tenant, trouble::reported},
};

/// A drain that has taken this long is held up, whatever it says.
const LONGEST_DRAIN: SignedDuration = SignedDuration::from_hours(1);

/// What a concern is about, the gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[expect(missing_docs, reason = "each is named for its subject")]
pub enum Topic {
    Site,
    Machine,
    Drain,
    Pool,
    Repair,
    Quorum,
    Host,
    Spread,
    Leftover,
}

/// One object that is not as it should be.
#[derive(Debug, Clone)]
pub struct Concern {
    /// What kind of trouble it is.
    pub topic: Topic,
    /// The object's name, after that of its Cluster if it has one.
    pub object: String,
    /// When it began, if that is on record.
    pub since: Option<Timestamp>,
    /// The cause.
    pub finding: Finding,
    /// It will not mend itself.
    pub needs_person: bool,
}

impl Concern {
    /// One that needs a person, since an unknown time.
    pub fn new(topic: Topic, object: String, finding: Finding) -> Self {
        Self { topic, object, since: None, finding, needs_person: true }
    }
}

/// Those of the chosen tenants, and of their hosts. With no `now`, no drain has lasted too long.
pub fn concerns(
    management: &Management,
    outcome: &Outcome,
    now: Option<Timestamp>,
    is_chosen: impl Fn(&Tenant) -> bool,
) -> Vec<Concern> {
    let assessment = assess(outcome);
    let clusters = || outcome.clusters.iter().zip(&assessment.health).filter(|(cluster, _)| is_chosen(&cluster.tenant));
    let mut found = Vec::new();
    for (cluster, health) in clusters() {
        found.extend(of_cluster(cluster, health));
        cluster.pools.iter().for_each(|pool| found.extend(of_pool(pool, &assessment, now)));
    }
    let sites: BTreeSet<_> = clusters().flat_map(|(cluster, _)| cluster.tenant.sites()).map(|site| &site.id).collect();
    let hosts = outcome.inputs.iter().flat_map(|input| input.hosts.iter().flatten());
    // Its machines say so themselves if they need help, and it may only be rebooting.
    found.extend(hosts.filter(|host| host.down && sites.contains(&host.id.site)).map(|host| Concern {
        needs_person: false,
        ..Concern::new(
            Topic::Host,
            outcome.host_names.show(&host.id).into(),
            Reason::HostDown.because("its Node is not ready"),
        )
    }));
    for ((site, _), objects) in leftovers(management, clusters().map(|(cluster, _)| &cluster.tenant)) {
        found.extend(objects.into_iter().map(|Holding { object, owner }| {
            let why =
                owner.map_or("Berth has kept it for its data".into(), |owner| format!("BerthMachine {owner} is gone"));
            // It may be another management cluster's, and then nobody here can mend it.
            Concern {
                needs_person: false,
                ..Concern::new(Topic::Leftover, object, Reason::Leftover.because(format!("on site {site}, {why}")))
            }
        }));
    }
    found
}

/// The VMs whose machine is gone and the disks that have been kept, by the name of their site and their namespace there.
pub fn leftovers<'a>(
    management: &Management,
    tenants: impl Iterator<Item = &'a Tenant>,
) -> BTreeMap<(&'a str, &'a str), Vec<Holding>> {
    let mut places = BTreeMap::new();
    for tenant in tenants {
        for site in tenant.sites() {
            let label = tenant.berth_cluster.spec.site_label(&site.name);
            let place = places.entry((&site.id.name, &site.vm_namespace)).or_insert((label, site, BTreeSet::new()));
            place.2.insert(tenant.namespace());
        }
    }
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (label, site, homes) in places.into_values() {
        // The machines of another namespace may not have been read.
        let is_left = |holding: &Holding| {
            holding.owner.as_ref().is_none_or(|owner| {
                homes.contains(owner.namespace.as_str()) && management.berth_machines.by_key(owner).is_none()
            })
        };
        for holding in site.inventory.vms.holdings(&site.vm_namespace).into_iter().filter(is_left) {
            found.entry((label, site.vm_namespace.as_str())).or_default().push(holding);
        }
    }
    found
}

fn of_cluster(ClusterOutcome { tenant, pools, .. }: &ClusterOutcome, health: &Health) -> Vec<Concern> {
    let name = key_of(&*tenant.cluster).to_string();
    let mut conditions = tenant.berth_cluster.status.iter().flat_map(|status| &status.conditions);
    let silence = conditions.find(|condition| condition.reason == Reason::InfrastructureUnavailable.to_string());
    let outages = tenant.unreachable.iter().map(|(site, why)| Concern {
        since: silence.map(|condition| condition.last_transition_time.0),
        needs_person: why.reason != Reason::SiteGone,
        ..Concern::new(Topic::Site, name.clone(), tenant.berth_cluster.outage(site, why))
    });
    // A control plane of one or two has no margin by design, and one that is still being made has none yet.
    let has_had_margin = |pool: &PoolOutcome| {
        pool.kind == PoolKind::ControlPlane
            && pool.replicas >= 3
            && members(pool).filter(|member| member.has_run()).count() >= 2
    };
    let risk = health.host_loss.clone().filter(|_| pools.iter().any(has_had_margin));
    let is_leaving = pools.iter().any(|pool| pool.kind == PoolKind::ControlPlane && pool.evacuation().is_some());
    let risk =
        risk.map(|risk| Concern { needs_person: !is_leaving, ..Concern::new(Topic::Quorum, name.clone(), risk) });
    outages.chain(risk).collect()
}

fn members(pool: &PoolOutcome) -> impl Iterator<Item = &Member> {
    pool.places.iter().filter_map(|place| Some(&place.machine.as_ref()?.0))
}

/// When one of a machine's conditions last changed its status.
fn changed(member: &Member, kind: &str, status: &str) -> Option<Timestamp> {
    let mut conditions = member.machine.status.iter().flat_map(|status| &status.conditions);
    Some(conditions.find(|condition| condition.type_ == kind && condition.status == status)?.last_transition_time.0)
}

fn of_pool(pool: &PoolOutcome, assessment: &Assessment, now: Option<Timestamp>) -> Vec<Concern> {
    let name = |own: &str| format!("{}/{}/{own}", pool.id.namespace, pool.id.cluster);
    let mut found = Vec::new();
    if pool.finding.reason != Reason::Placed {
        let placed = pool.places.iter().filter(|place| !place.is_leaving()).count() as u32;
        let Finding { reason, message } = &pool.finding;
        let why = format!("no place for {} of {}: {message}", pool.replicas.saturating_sub(placed), pool.replicas);
        let since = pool.waiting.iter().filter_map(|(member, _)| changed(member, "Ready", "False")).min();
        found.push(Concern { since, ..Concern::new(Topic::Pool, name(&pool.id.name), reason.because(why)) });
    }
    let crowding = pool.crowding.clone().map(|finding| Concern::new(Topic::Spread, name(&pool.id.name), finding));
    found.extend(crowding.map(|concern| Concern { needs_person: false, ..concern }));
    let by_name: BTreeMap<_, _> = members(pool).map(|member| (&member.name, member)).collect();
    for (machine, finding) in pool.stuck() {
        let since = by_name.get(machine).and_then(|member| changed(member, "Ready", "False"));
        found.push(Concern { since, ..Concern::new(Topic::Machine, name(machine), finding.clone()) });
    }
    for member in by_name.into_values() {
        let foreseen = assessment.advice.get(&key_of(&*member.machine)).and_then(|advice| advice.evacuation.clone());
        if let Some(finding) = foreseen.or_else(|| reported(member, "Evacuating", "True")) {
            let since = changed(member, "Evacuating", "True");
            let is_overdue = now.zip(since).is_some_and(|(now, since)| now.duration_since(since) > LONGEST_DRAIN);
            let needs_person = attention_rank(&finding).is_none() || is_overdue;
            found.push(Concern { topic: Topic::Drain, object: name(&member.name), since, finding, needs_person });
        }
        if let Some(hold) = reported(member, "Remediable", "False").filter(|hold| hold.reason != Reason::Restarting) {
            let since = changed(member, "Remediable", "False");
            found.push(Concern { since, ..Concern::new(Topic::Repair, name(&member.name), hold) });
        }
    }
    found
}
