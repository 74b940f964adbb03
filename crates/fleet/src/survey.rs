//! Plans every Cluster on one set of hosts together.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use berth_api::{Architecture, Finding, Reason, names};
use berth_backends::{
    Inventory,
    cluster::{key_of, name_of},
};
use berth_placement::{Host, Input, Zoning, plan};
use kube::ResourceExt;

use crate::{
    ClusterOutcome, Decision, Management, Member, Outcome, Tenant, claims, demand::Demand, is_paused, outcome, pending,
    relations, roster::rosters, surplus::OverfullSets, trials,
};

/// Which machines get a decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Those that could start now. The rest only hold their room.
    Reconcile,
    /// Every wanted replica, with made-up names for those that do not exist yet.
    Preview,
}

/// What the manager's flags and memory add to the objects.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    /// The feature gate NodeAutoPlacement.
    pub chooses_zones: bool,
    /// Zones, as (label, value), that were dead too recently to be trusted with new machines.
    pub shunned_zones: BTreeSet<(String, String)>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { chooses_zones: true, shunned_zones: BTreeSet::new() }
    }
}

/// What the pools of a survey share.
pub(crate) struct Site<'a> {
    hosts: Option<Vec<Host>>,
    pub policy: &'a Policy,
    pub cpus_differ: bool,
    /// Those that some host has.
    pub architectures: Vec<Architecture>,
    pub counted: BTreeMap<(&'a str, &'a str), &'a str>,
    /// The BerthMachine that has each VM name, by the VM's `namespace/name`.
    vm_names: BTreeMap<String, String>,
}

impl Site<'_> {
    pub(crate) fn hosts(&self) -> &[Host] {
        self.hosts.as_deref().unwrap_or_default()
    }

    /// Gives a machine its VM name, unless an earlier machine has it.
    pub(crate) fn claim_name(&mut self, tenant: &Tenant, member: &Member) -> Result<String, Finding> {
        let own = key_of(&*member.machine);
        let mut name = tenant.wanted_vm_name(member)?;
        let key = |name: &str| format!("{}/{name}", tenant.vm_namespace);
        let is_of_a_neighbour = |holder: &String| holder.split('/').next() != Some(tenant.namespace());
        if self.vm_names.get(&key(&name)).is_some_and(is_of_a_neighbour) {
            name = names::vm_name_apart(&name, &names::machine_id(tenant.namespace(), name_of(&*member.machine)));
        }
        match self.vm_names.entry(key(&name)).or_insert_with(|| own.clone()) {
            holder if *holder == own => Ok(name),
            holder => Err(Reason::VMNameTaken.because(format!(
                "the VM name {name} is taken by BerthMachine {holder}; make naming.template give each machine its own"
            ))),
        }
    }
}

/// Plans the `tenants`, which must all be on one infrastructure cluster.
pub fn survey(management: &Management, tenants: &[Tenant], mode: Mode, policy: &Policy) -> Outcome {
    let mut vm_names = BTreeMap::new();
    for tenant in tenants {
        let is_ours = |machine: &&std::sync::Arc<berth_api::BerthMachine>| {
            machine.labels().get(berth_api::keys::capi::CLUSTER_NAME).is_some_and(|name| name == tenant.name())
        };
        for machine in management.berth_machines.in_namespace(tenant.namespace()).filter(is_ours) {
            vm_names.extend(
                Decision::of(machine)
                    .map(|decision| (format!("{}/{}", tenant.vm_namespace, decision.vm), key_of(&**machine))),
            );
        }
    }
    // A tenant that may not read hosts is planned without them, and so learns nothing of them.
    let (blind, sighted): (Vec<_>, Vec<_>) = tenants.iter().partition(|tenant| !tenant.inventory.sees_hosts());
    let mut outcome = Outcome::default();
    for tenants in [sighted, blind] {
        let Some(inventory) =
            tenants.iter().map(|tenant| &*tenant.inventory).min_by_key(|inventory| inventory.unreadable().len())
        else {
            continue;
        };
        let mut hosts = inventory.hosts();
        for host in hosts.iter_mut().flatten() {
            host.down |= policy.shunned_zones.iter().any(|(key, zone)| host.zone(key) == zone);
        }
        let labels = hosts.iter().flatten().filter_map(|host| host.labels.get("kubernetes.io/arch")?.parse().ok());
        let architectures = labels.collect::<BTreeSet<_>>().into_iter().collect();
        let mut site = Site {
            hosts,
            policy,
            cpus_differ: inventory.cpus_differ(),
            architectures,
            counted: inventory.counted_machines(),
            vm_names,
        };
        survey_site(management, &tenants, inventory, &mut site, mode, &mut outcome);
        vm_names = site.vm_names;
    }
    outcome.clusters.sort_by_key(|cluster| key_of(&*cluster.tenant.cluster));
    outcome
}

fn survey_site(
    management: &Management,
    tenants: &[&Tenant],
    inventory: &dyn Inventory,
    site: &mut Site,
    mode: Mode,
    outcome: &mut Outcome,
) {
    let mut demands = Vec::new();
    for tenant in tenants {
        let records =
            management.groups.get(tenant.namespace(), tenant.name()).map_or(&[][..], |group| &group.spec.pools);
        let records: BTreeMap<_, _> =
            records.iter().map(|record| ((record.kind, record.name.as_str()), record)).collect();
        let first = demands.len();
        for mut roster in rosters(management, &tenant.cluster) {
            if tenant.cluster.metadata.deletion_timestamp.is_some() {
                roster.future = 0;
            }
            if mode == Mode::Preview {
                roster.imagine_future(tenant.namespace());
            }
            let recorded = records.get(&(roster.kind, roster.name.as_str())).copied();
            demands.push(Demand::new(site, tenant, roster, recorded));
        }
        if !tenant.inventory.abilities().has_hosts {
            trials::review(&mut demands[first..]);
        }
    }
    pending::review(site.hosts(), &mut demands);
    demands.iter_mut().for_each(|demand| demand.form_cohorts(site));
    claims::share_out(&mut demands);
    demands.iter_mut().for_each(trials::hold);
    let pools = relations::link_pools(&mut demands);
    relations::name_zone_rivals(&mut demands, &pools);

    let input = Input {
        hosts: site.hosts.take(),
        free_volumes: inventory.free_volumes(),
        // A pin to a host whose load is unknown would be a guess.
        can_pin: inventory.updates_live() && !inventory.unreadable().contains(&"Pods"),
        pools,
    };
    let plan = plan(&input);
    let mut clusters: Vec<_> = tenants
        .iter()
        .map(|&tenant| ClusterOutcome { tenant: tenant.clone(), input: outcome.inputs.len(), pools: Vec::new() })
        .collect();
    for (position, (demand, pool)) in demands.into_iter().zip(&input.pools).enumerate() {
        let tenant = demand.tenant;
        let overfull = LazyCell::new(|| OverfullSets::find(management, tenant.namespace()));
        let can_start = |member: &Member| {
            mode == Mode::Preview
                || (member.bootstrap_secret.is_some()
                    && tenant.cluster.status.initialization.infrastructure_provisioned
                    && !is_paused(&*member.machine, Some(&tenant.cluster))
                    && !(pool.zoning == Zoning::Spread && overfull.include(member)))
        };
        let cluster = clusters.iter_mut().find(|cluster| cluster.tenant.cluster.metadata == tenant.cluster.metadata);
        if let Some((cluster, planned)) = cluster.zip(plan.pool(&pool.id)) {
            cluster.pools.push(outcome::of_pool(demand, &input, position, planned, can_start));
        }
    }
    outcome.inputs.push(input);
    outcome.plans.push(plan);
    outcome.clusters.extend(clusters);
}
