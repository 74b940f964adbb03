//! Whether there is room to replace another provider's machines with Berth's.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{BerthMachine, BerthMachineStatus, Finding, capi::Machine};
use berth_model::{ObjectKey, key_of, name_of};
use berth_placement::PoolId;
use kube::ResourceExt;

use super::Rehearsal;
use crate::{
    pools::{management::Management, member::pool_of, reader::read_pools, spec::PoolSpec, tenant::Tenant},
    records::decision::Decision,
};

/// Rolls the pools of `cluster` one after another, and returns the first that would not finish.
///
/// In `management` the pools already have Berth's templates. `hosts` has the host of each of the other provider's
/// Machines, by its name, and the inventory must not count those VMs.
pub fn adoption_obstacle(
    management: &Management,
    tenants: &[Tenant],
    cluster: &ObjectKey,
    hosts: &BTreeMap<String, String>,
) -> Option<(PoolId, Finding)> {
    let tenant = tenants.iter().find(|tenant| key_of(&*tenant.cluster) == *cluster)?;
    let mut disguised = management.clone();
    let mut rolling = Vec::new();
    for pool in read_pools(management, &tenant.cluster) {
        let is_foreign_member = |machine: &&Arc<Machine>| {
            machine.spec.infrastructure_ref.to("BerthMachine").is_none()
                && pool_of(&tenant.cluster, machine) == (pool.kind, pool.name.as_str())
        };
        let foreign: Vec<_> = management.machines.of_cluster(cluster).filter(is_foreign_member).collect();
        for machine in &foreign {
            let name = name_of(&***machine);
            let Some(stand_in) = hosts.get(name).and_then(|host| stand_in(tenant, &pool, name, host)) else { continue };
            let mut owner = (***machine).clone();
            (owner.spec.infrastructure_ref.kind, owner.spec.infrastructure_ref.name) =
                ("BerthMachine".into(), name.into());
            disguised.machines.insert(owner);
            disguised.berth_machines.insert(stand_in);
        }
        if !foreign.is_empty() {
            let ObjectKey { namespace, name: cluster } = cluster.clone();
            rolling.push(PoolId { namespace, cluster, name: pool.name, kind: pool.kind.to_string() });
        }
    }

    let mut rehearsal = Rehearsal::new(&disguised, tenants);
    rolling.into_iter().find_map(|id| {
        rehearsal.roll(&id);
        rehearsal.settle();
        let end = rehearsal.outcome();
        let (_, pool) = end.pools().find(|(_, pool)| pool.id == id)?;
        Some((id, pool.why_rollout_is_unfinished()?))
    })
}

/// A running machine of the pool's template, which takes the part of the other provider's.
fn stand_in(tenant: &Tenant, pool: &PoolSpec, name: &str, host: &str) -> Option<BerthMachine> {
    let mut machine = BerthMachine::new(name, pool.template.clone().ok()?);
    let site = tenant.sites().first()?;
    let of_host = || site.host_labels(host)?.get("kubernetes.io/arch")?.parse().ok();
    machine.spec.architecture = Some(machine.spec.architecture.or_else(of_host).unwrap_or_default());
    machine.spec.provider_id = Some(name.into());
    machine.metadata.namespace = Some(tenant.namespace().into());
    machine.status = Some(BerthMachineStatus { host: Some(host.into()), ..BerthMachineStatus::default() });
    let decision = Decision { vm: name.into(), zone: tenant.zone_of(site, Some(host))?.into(), ..Decision::default() };
    machine.annotations_mut().extend(decision.annotations());
    Some(machine)
}
