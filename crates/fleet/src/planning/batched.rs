//! The third stage: groups the machines that need a place into batches of one shape.

use std::{cell::RefCell, collections::BTreeMap};

use berth_api::{Architecture, BerthMachineSpec, Finding, PoolKind, SuccessorRoom, ZonePolicy};
use berth_model::Needs;
use berth_placement::{Batch, Draw, Host, Pool, Zoning, admits};

use super::{
    policy::Policy,
    pool::{PoolState, Unplaced},
    region::Region,
    reviewed::ReviewedPool,
    zone_search::ZoneSearch,
};
use crate::pools::{management::is_paused, site::Site, spec::PoolSpec};

pub(crate) struct BatchedPool<'a> {
    pub state: PoolState<'a>,
    pub zones: ZoneSearch,
    /// The first is the pool's template.
    pub batches: Vec<BatchRequest>,
    /// Why the pool's future machines cannot be planned.
    pub obstacle: Option<Finding>,
    /// The zone that it keeps although it has no machine there, since its guests' volumes may be.
    pub kept_zone: Option<&'a str>,
    /// What its record must say of the room for successors.
    pub successors: Vec<SuccessorRoom>,
}

/// A batch's position in its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BatchId(pub usize);

/// Identical machines that need a place.
pub(crate) struct BatchRequest {
    pub spec: BerthMachineSpec,
    pub architecture: Architecture,
    pub revision: String,
    pub zone: Option<String>,
    /// That, or else the zone that its pool can no longer leave.
    pub settled_zone: Option<String>,
    pub needs: Result<Needs, Finding>,
    /// What each takes of quotas and address pools.
    pub draws: Vec<Draw>,
    pub members: Vec<Unplaced>,
    /// Those that have room reserved. They are not among `members` or `future`.
    pub held: Vec<Held>,
    pub future: u32,
    /// At most this many may start, for this reason.
    pub limit: Option<(u32, Finding)>,
}

/// A machine that needs a place, and has room reserved.
pub(crate) struct Held {
    /// `None` if it does not exist yet.
    pub machine: Option<Unplaced>,
    /// As it counts among its peers.
    pub there: berth_placement::Member,
    pub reservation: berth_placement::Reservation,
}

impl BatchRequest {
    pub(crate) fn wanted(&self) -> u32 {
        self.members.len() as u32 + self.future
    }

    pub(crate) fn allowed(&self) -> u32 {
        self.limit.as_ref().map_or(u32::MAX, |(limit, _)| *limit).min(self.wanted())
    }
}

pub(crate) fn batch<'a>(
    region: &Region,
    ReviewedPool { state, mut unplaced, zones }: ReviewedPool<'a>,
) -> BatchedPool<'a> {
    let is_emptied = state.placed.is_empty() && state.spec.failure_domain.is_none() && !state.is_spread();
    let kept_zone = if is_emptied { state.zone_in_use() } else { None };
    let kept_zone = kept_zone.filter(|zone| !region.has_lost_zone(state.tenant, zone));
    let mut pool = BatchedPool { state, zones, batches: Vec::new(), obstacle: None, kept_zone, successors: Vec::new() };
    let PoolSpec { template, revision, future, failure_domain, .. } = pool.state.spec.clone();
    match template {
        Ok(template) => pool.batch_for(region, &template, &revision, None).future = future,
        Err(finding) if future > 0 => pool.obstacle = Some(finding),
        Err(_) => {}
    }
    // Those that can start now get the first places.
    unplaced.sort_by_key(|(member, _)| member.bootstrap_secret.is_none() || is_paused(&*member.machine, None));
    for (member, vm) in unplaced {
        let zone = member.failure_domain.clone().filter(|zone| Some(zone) != failure_domain.as_ref());
        pool.batch_for(region, &member.machine.spec, &member.revision, zone).members.push((member, vm));
    }
    pool.set_cleared_room_aside(region);
    pool.set_successors_room_aside(region);
    pool
}

impl BatchedPool<'_> {
    fn batch_for(
        &mut self,
        region: &Region,
        spec: &BerthMachineSpec,
        revision: &str,
        zone: Option<String>,
    ) -> &mut BatchRequest {
        let bare = |spec: &BerthMachineSpec| BerthMachineSpec { provider_id: None, architecture: None, ..spec.clone() };
        let is_alike = |batch: &BatchRequest| {
            (batch.revision.as_str(), &batch.zone) == (revision, &zone)
                && (batch.spec == *spec
                    || (spec.architecture == Some(batch.architecture) && bare(&batch.spec) == bare(spec)))
        };
        if let Some(at) = self.batches.iter().position(is_alike) {
            return &mut self.batches[at];
        }
        let architecture = self.architecture(region, spec, zone.as_deref());
        let settled_zone = zone.clone().or_else(|| self.settled_zone());
        let draws = RefCell::new(self.state.tenant.address_draws(spec));
        let needs = self.state.tenant.needs_anywhere(settled_zone.as_deref(), |site| {
            let needs = self.needs(region, site, spec, revision, architecture)?;
            draws.borrow_mut().extend(self.state.tenant.quota_draws(site, &needs.charges));
            needs.obstacle.clone().map_or(Ok(needs), Err)
        });
        let spec = spec.clone();
        let revision = revision.into();
        let limit = self.zones.hold.clone().map(|why| (0, why));
        self.batches.push_mut(BatchRequest {
            spec,
            architecture,
            revision,
            zone,
            settled_zone,
            needs,
            draws: draws.into_inner(),
            members: Vec::new(),
            held: Vec::new(),
            future: 0,
            limit,
        })
    }

    fn settled_zone(&self) -> Option<String> {
        let PoolState { spec, placed, recorded, .. } = &self.state;
        let is_settled = (!placed.is_empty() || self.kept_zone.is_some()) && !self.state.is_spread();
        spec.failure_domain.clone().or_else(|| recorded.filter(|_| is_settled)?.zone.clone())
    }

    fn needs(
        &self,
        region: &Region,
        site: &Site,
        spec: &BerthMachineSpec,
        revision: &str,
        architecture: Architecture,
    ) -> Result<Needs, Finding> {
        self.state.tenant.check_reach(self.state.spec.kind, spec)?;
        let mut blueprint = self.state.tenant.blueprint(
            site,
            (self.state.spec.kind, &self.state.spec.name),
            revision,
            spec,
            architecture,
        );
        let needs = region.needs.of(site, &blueprint)?;
        blueprint.cpu_model = if needs.takes_cpu_model { self.state.recorded_cpu_model(architecture) } else { None };
        if blueprint.cpu_model.is_some() { region.needs.of(site, &blueprint) } else { Ok(needs) }
    }

    fn architecture(&self, region: &Region, spec: &BerthMachineSpec, zone: Option<&str>) -> Architecture {
        let adopted =
            || self.state.placed.iter().rev().find_map(|placed| Some(placed.place.machine.as_ref()?.1.architecture));
        let zone = zone.or(self.state.spec.failure_domain.as_deref());
        let offered = &self.zones.offered;
        let is_in_scope = |host: &&Host| {
            let its_zone = self.state.tenant.zone_key().of(host);
            zone.is_none_or(|zone| zone == its_zone)
                && offered.as_ref().is_none_or(|offered| offered.contains(its_zone))
        };
        let has_host = |architecture: &Architecture| {
            let needs =
                self.state.tenant.needs_anywhere(zone, |site| self.needs(region, site, spec, "", *architecture));
            needs.is_ok_and(|needs| region.hosts().iter().filter(is_in_scope).any(|host| admits(&needs.shape, host)))
        };
        let only_one = || match region.architectures.as_slice() {
            [only] => Some(*only),
            several => {
                <[_; 1]>::try_from(several.iter().copied().filter(has_host).collect::<Vec<_>>()).ok().map(|[only]| only)
            }
        };
        let given = spec.architecture.or_else(|| self.state.tenant.backend().renderer.architecture(spec));
        given
            .or(self.state.recorded.and_then(|recorded| recorded.architecture))
            .or_else(adopted)
            .or_else(only_one)
            .unwrap_or_default()
    }

    pub(crate) fn placement(&self) -> Option<&berth_api::Placement> {
        self.batches.first()?.spec.placement.as_ref()
    }

    /// First match: the failure domain, the record, where its VMs are, the planner's choice.
    pub(crate) fn zoning(&self, policy: &Policy) -> Zoning {
        let is_spread = self.placement().is_some_and(|placement| placement.zone_policy == Some(ZonePolicy::Spread));
        let mut in_use: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
        for place in self.state.placed.iter().map(|placed| &placed.place) {
            let (current, all) = in_use.entry(&place.zone).or_default();
            (*current, *all) = (*current + usize::from(place.revision == self.state.spec.revision), *all + 1);
        }
        let commonest = in_use
            .into_iter()
            .rev()
            .max_by_key(|(zone, counts)| {
                (!zone.is_empty() || self.state.tenant.backend().platform.abilities().has_hosts, *counts)
            })
            .map(|(zone, _)| zone.to_owned());
        let recorded = self.state.recorded.and_then(|recorded| recorded.zone.clone());
        match (self.state.spec.failure_domain.clone(), recorded, commonest) {
            (Some(zone), ..) => Zoning::Pinned(zone),
            _ if is_spread || self.zones.is_for_any_zone || self.state.spec.kind == PoolKind::ControlPlane => {
                Zoning::Spread
            }
            (_, _, None) if let Some(held) = self.held().next() => Zoning::Settled(held.there.zone.clone()),
            (_, Some(zone), None) if policy.chooses_zones && self.kept_zone.is_none() => Zoning::Recorded(zone),
            (_, Some(zone), _) | (_, None, Some(zone)) => Zoning::Settled(zone),
            (None, None, None) => Zoning::Open,
        }
    }

    /// The batches that the planner is asked about, by their position here. It numbers them in this order.
    pub(crate) fn asked_batches(&self) -> impl Iterator<Item = (BatchId, &BatchRequest, &Needs)> {
        self.batches.iter().enumerate().filter_map(|(at, batch)| Some((BatchId(at), batch, batch.needs.as_ref().ok()?)))
    }

    /// The planner's view. `same_zone_as` and `apart_from` are left to the caller, who knows the other pools.
    pub(crate) fn to_pool(&self, policy: &Policy) -> Pool {
        let batch = |(_, batch, needs): (BatchId, &BatchRequest, &Needs)| Batch {
            count: batch.allowed(),
            revision: batch.revision.clone(),
            zone: batch.zone.clone(),
            shape: needs.shape.clone(),
            draws: batch.draws.clone(),
        };
        Pool {
            id: self.state.id(),
            zone_key: self.state.tenant.zone_key().clone(),
            offered_zones: self.zones.offered.clone(),
            zoning: self.zoning(policy),
            control_plane: self.state.spec.kind == PoolKind::ControlPlane,
            surge: self.state.spec.surge,
            members: self
                .state
                .placed
                .iter()
                .map(|placed| placed.place.to_member())
                .chain(self.held().map(|held| held.there.clone()))
                .collect(),
            batches: self.asked_batches().map(batch).collect(),
            ..Pool::default()
        }
    }
}
