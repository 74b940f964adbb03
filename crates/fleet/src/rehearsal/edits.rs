//! What an edit of the management cluster's objects does to each pool, and whether the rollouts that it starts finish.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{
    Finding, PoolKind,
    capi::{Cluster, Reference},
    providers::KUBEADM,
};
use berth_model::key_of;
use berth_placement::PoolId;

use super::{Rehearsal, forecast::ZoneChange};
use crate::{
    decisions::outcome::{Outcome, PoolOutcome},
    pools::{management::Management, reader::read_pools},
};

/// What changes for one pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    /// Which.
    pub pool: PoolId,
    /// Its replicas before; `None` for a new pool.
    pub replicas_before: Option<u32>,
    /// And after.
    pub replicas: u32,
    /// Why Cluster API will replace its machines. Empty if it will not.
    pub causes: Vec<String>,
    /// Why that rollout would not finish.
    pub obstacle: Option<Finding>,
    /// Its old zone and its new one.
    pub zone_change: Option<ZoneChange>,
}

/// The pools of one region that change. `outcome` is the plan for `after`. Their rollouts are rehearsed together, since
/// they compete for room.
pub fn edits(before: &Management, after: &Management, outcome: &Outcome) -> Vec<Edit> {
    let mut edits = Vec::new();
    for cluster in &outcome.clusters {
        let old_cluster = before.clusters.by_key(&key_of(&*cluster.tenant.cluster));
        let old_pools = old_cluster.map(|old| read_pools(before, old)).unwrap_or_default();
        let old_replicas: BTreeMap<_, _> = old_pools.iter().map(|old| ((old.kind, &old.name), old.replicas)).collect();
        for pool in &cluster.pools {
            let has_machines = pool.places.iter().any(|place| place.machine.is_some() && !place.is_new);
            let causes = if has_machines { causes(before, after, &cluster.tenant.cluster, pool) } else { None };
            let edit = Edit {
                pool: pool.id.clone(),
                replicas_before: old_replicas.get(&(pool.kind, &pool.id.name)).copied(),
                replicas: pool.replicas,
                causes: causes.unwrap_or_default(),
                obstacle: None,
                zone_change: ZoneChange::of(before, pool),
            };
            if edit.replicas_before != Some(edit.replicas) || !edit.causes.is_empty() || edit.zone_change.is_some() {
                edits.push(edit);
            }
        }
    }
    rehearse(after, outcome, edits.iter_mut().filter(|edit| !edit.causes.is_empty()).collect());
    edits
}

fn rehearse(management: &Management, outcome: &Outcome, rolling: Vec<&mut Edit>) {
    if rolling.is_empty() {
        return;
    }
    let tenants: Vec<_> = outcome.clusters.iter().map(|cluster| cluster.tenant.clone()).collect();
    let mut rehearsal = Rehearsal::new(management, &tenants);
    rolling.iter().for_each(|edit| rehearsal.roll(&edit.pool));
    let end = rehearsal.finish().end;
    let pools: BTreeMap<_, _> = end.pools().map(|(_, pool)| (&pool.id, pool)).collect();
    for edit in rolling {
        edit.obstacle = pools.get(&edit.pool).and_then(|pool| pool.why_rollout_is_unfinished());
    }
}

/// The differences for which a pool's controller replaces machines. It applies others, such as labels, in place.
fn causes(before: &Management, after: &Management, cluster: &Cluster, pool: &PoolOutcome) -> Option<Vec<String>> {
    let change = |what: &str, old: &str, new: &str| {
        let shown = |text: &str| if text.is_empty() { "none".to_owned() } else { text.to_owned() };
        (old != new).then(|| format!("{what} {} to {}", shown(old), shown(new)))
    };
    let version = |old: &str, new: &str| {
        change("version", old, new).filter(|_| old.trim_start_matches('v') != new.trim_start_matches('v'))
    };
    let reference = |what: &str, old: &Reference, new: &Reference| {
        change(what, &old.name, &new.name).or_else(|| change(what, &old.kind, &new.kind))
    };
    let causes = match pool.kind {
        PoolKind::MachineDeployment => {
            let [old, new] = [before, after].map(|all| all.deployments.get(&pool.id.namespace, &pool.id.name));
            let old = &old?.spec.template.spec;
            let new = &new?.spec.template.spec;
            let [old_secret, new_secret] = [old, new].map(|spec| spec.bootstrap.data_secret_name.as_deref());
            vec![
                version(&old.version, &new.version),
                reference("template", &old.infrastructure_ref, &new.infrastructure_ref),
                reference("bootstrap template", &old.bootstrap.config_ref, &new.bootstrap.config_ref),
                change("bootstrap Secret", old_secret.unwrap_or_default(), new_secret.unwrap_or_default()),
                change(
                    "failure domain",
                    old.failure_domain().unwrap_or_default(),
                    new.failure_domain().unwrap_or_default(),
                ),
            ]
        }
        PoolKind::ControlPlane => {
            let old = &before.control_planes.of(cluster)?.spec;
            let new = &after.control_planes.of(cluster)?.spec;
            // Other providers fill in defaults, which cannot be told from settings that the edit removes.
            let is_kubeadm = cluster.spec.control_plane_ref.kind == KUBEADM;
            let is_same: fn(&BTreeSet<String>, &BTreeSet<String>) -> bool =
                if is_kubeadm { BTreeSet::eq } else { BTreeSet::is_subset };
            vec![
                version(&old.version, &new.version).filter(|_| !new.upgrades_in_place),
                reference("template", &old.infrastructure_ref, &new.infrastructure_ref),
                (!is_same(&new.settings, &old.settings)).then(|| "bootstrap settings".into()),
            ]
        }
        _ => return None,
    };
    Some(causes.into_iter().flatten().collect())
}
