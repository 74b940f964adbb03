//! What Cluster API would do next to a pool.

use std::cmp::Reverse;

use berth_api::{
    PoolKind,
    capi::DeletionOrder,
    providers::{DomainChoice, Provider, Removal},
};

use crate::{
    disruption::marks,
    pools::{member::Member, spec::PoolSpec},
};

pub(super) enum Change<'a> {
    /// Each with its failure domain.
    Create(Vec<Option<String>>),
    Delete(Vec<&'a Member>),
}

/// All machines of a control plane that has none, in the domains that they would get one by one.
pub(super) fn whole_control_plane<'a>(pool: &PoolSpec, domains: &[String]) -> Option<Change<'a>> {
    let is_new = pool.kind == PoolKind::ControlPlane && pool.members.is_empty() && pool.replicas > 0;
    let mut domains = domains.iter().cloned().cycle();
    is_new.then(|| Change::Create((0..pool.replicas).map(|_| domains.next()).collect()))
}

/// `domains` are the failure domains that a control plane may use.
pub(super) fn next<'a>(
    pool: &'a PoolSpec,
    provider: &Provider,
    domains: &[String],
    is_running: &dyn Fn(&Member) -> bool,
) -> Option<Change<'a>> {
    let (new, old): (Vec<_>, Vec<_>) = pool.members.iter().partition(|member| member.revision == pool.revision);
    let replicas = pool.replicas as usize;
    let total = pool.members.len();
    let most = if old.is_empty() { replicas } else { replicas + pool.surge as usize };
    let to_create = most.saturating_sub(total).min(replicas.saturating_sub(new.len()));
    match pool.kind {
        PoolKind::Machine => None,
        // It makes one change at a time, and none while a member is unhealthy.
        PoolKind::ControlPlane if !pool.members.iter().all(is_running) => None,
        PoolKind::ControlPlane => {
            let count = |members: &[&Member], domain: Option<&String>| {
                members.iter().filter(|member| member.failure_domain.as_ref() == domain).count()
            };
            let all: Vec<_> = pool.members.iter().collect();
            if to_create > 0 {
                let counted = if provider.zones == DomainChoice::Fewest { &all } else { &new };
                let domain =
                    domains.iter().min_by_key(|domain| (count(counted, Some(domain)), count(&all, Some(domain))));
                return Some(Change::Create(vec![domain.cloned()]));
            }
            let candidates = if old.is_empty() {
                new.iter().take(if total > replicas { total } else { 0 })
            } else {
                old.iter().take(total)
            };
            // Members are listed oldest first.
            let victim = candidates.min_by_key(|member| match provider.removal {
                Removal::FullestDomain => Reverse(count(&all, member.failure_domain.as_ref())),
                Removal::Oldest => Reverse(0),
            });
            victim.map(|victim| Change::Delete(vec![*victim]))
        }
        _ if to_create > 0 => Some(Change::Create(vec![pool.failure_domain.clone(); to_create])),
        _ if new.len() > replicas => {
            Some(Change::Delete(in_deletion_order(pool, new.clone(), is_running).take(new.len() - replicas).collect()))
        }
        _ => {
            let starting = new.iter().filter(|member| !is_running(member)).count();
            let spare = total.saturating_sub(replicas.saturating_sub(pool.unavailable as usize) + starting);
            let victims: Vec<_> = in_deletion_order(pool, old, is_running).take(spare).collect();
            (!victims.is_empty()).then_some(Change::Delete(victims))
        }
    }
}

fn in_deletion_order<'a>(
    pool: &PoolSpec,
    mut members: Vec<&'a Member>,
    is_running: &dyn Fn(&Member) -> bool,
) -> impl Iterator<Item = &'a Member> + use<'a> {
    // Members are listed oldest first.
    match pool.deletion_order {
        DeletionOrder::Oldest => {}
        DeletionOrder::Newest => members.reverse(),
        DeletionOrder::Random => members.sort_by_key(|member| &member.name),
    }
    members.sort_by_key(|member| (marks::mark(member).is_none(), is_running(member)));
    members.into_iter()
}
