//! The first stage: sorts each pool's machines into those that have a place and those that need one.

use std::{borrow::Cow, collections::BTreeMap};

use berth_api::{Finding, Reason, keys, names};
use berth_model::{Vm, VmState, key_of, name_of};
use kube::ResourceExt;

use super::{
    place::{Place, PlaceState, Placed},
    pool::{PoolState, Unplaced},
    region::{Mode, Region},
    surplus::OverfullSets,
    vm_names::VmNames,
};
use crate::{
    pools::{
        management::{Management, is_paused},
        member::Member,
        reader::read_pools,
        site::{Site, find_vm, vm_id},
        tenant::Tenant,
        trouble::{self, is_stuck},
    },
    records::decision::Decision,
};

pub(crate) struct SortedPool<'a> {
    pub state: PoolState<'a>,
    pub unplaced: Vec<Unplaced>,
}

/// One tenant's pools.
pub(crate) fn sort<'a>(
    region: &Region,
    management: &'a Management,
    tenant: &'a Tenant,
    vm_names: &mut VmNames<'a>,
) -> Vec<SortedPool<'a>> {
    let cluster = key_of(&*tenant.cluster);
    let records = management.groups.by_key(&cluster).into_iter().flat_map(|group| &group.spec.pools);
    let records: BTreeMap<_, _> = records.map(|record| ((record.kind, record.name.as_str()), record)).collect();
    let mut overfull = None;
    let mut pools = Vec::new();
    for mut spec in read_pools(management, &tenant.cluster) {
        if tenant.cluster.metadata.deletion_timestamp.is_some() {
            spec.future = 0;
        }
        spec.cut_future(region.most_machines);
        if region.mode == Mode::Preview {
            spec.imagine_future(tenant.namespace());
        }
        let recorded = records.get(&(spec.kind, spec.name.as_str())).copied();
        let members = std::mem::take(&mut spec.members);
        let placed = Vec::with_capacity(members.len());
        let mut state = PoolState { tenant, spec, recorded, placed, waiting: Vec::new(), unready: Vec::new() };
        let mut unplaced: Vec<_> =
            members.into_iter().filter_map(|member| state.add(region, vm_names, member)).collect();
        if region.mode == Mode::Reconcile && !unplaced.is_empty() {
            overfull.get_or_insert_with(|| OverfullSets::find(management, &cluster)).defer(&mut state, &mut unplaced);
        }
        pools.push(SortedPool { state, unplaced });
    }
    pools
}

impl<'a> PoolState<'a> {
    /// Gives the machine back if it needs a place.
    fn add(&mut self, region: &Region, vm_names: &mut VmNames<'a>, member: Member) -> Option<Unplaced> {
        let tenant = self.tenant;
        // The search by label is slow, and a machine that has never run has nothing to lose by a wrong record.
        let search = || member.has_run().then(|| find_vm(tenant.sites(), &member.machine)).flatten();
        if let Some(decision) = Decision::of(&member.machine) {
            let recorded = tenant.site(&decision.site).map(|site| (site, site.vm(&member.machine, &decision.vm)));
            let is_missing =
                recorded.as_ref().map_or(tenant.unreachable.contains_key(&decision.site), |(_, vm)| vm.is_none());
            match recorded {
                _ if is_missing && let Some((site, vm)) = search() => {
                    let corrected = decision.for_vm(&site.name, &vm);
                    self.add_place(region, site, member, corrected, Some(vm), true);
                }
                Ok((site, vm)) => {
                    let is_new = member.has_run() && member.machine.annotations().contains_key(keys::LEFT_SITE);
                    self.add_place(region, site, member, decision, vm, is_new);
                }
                Err(why) => self.add_unseen(member, decision, why),
            }
            return None;
        }
        let name = vm_names.claim(tenant, &member);
        let named =
            |name: &String| tenant.sites().iter().find_map(|site| Some((site, site.vm(&member.machine, name)?)));
        let found = name.as_ref().ok().and_then(named).or_else(search);
        match name {
            // Its record was lost, so it adopts what its VM is.
            _ if let Some((site, vm)) = found => {
                let zone =
                    tenant.zone_of(site, vm.host.as_deref()).or(vm.zone.as_deref()).unwrap_or_default().to_owned();
                let architecture = member.machine.spec.architecture.or(vm.architecture).unwrap_or_default();
                let decision = Decision { zone, architecture, ..Decision::default() }.for_vm(&site.name, &vm);
                self.add_place(region, site, member, decision, Some(vm), true);
            }
            _ if member.is_deleting => {}
            Ok(_) if member.has_run() => {
                let lost = Reason::VMLost.because("the machine has a providerID but no VM; delete the Machine");
                let outage = tenant.unreachable.keys().find_map(|name| tenant.site(name).err());
                self.waiting.push((member, outage.unwrap_or(lost)));
            }
            Ok(name) => return Some((member, name)),
            Err(finding) => self.waiting.push((member, finding)),
        }
        None
    }

    /// A site that does not answer is not empty, until it is declared gone.
    fn add_unseen(&mut self, member: Member, decision: Decision, why: Finding) {
        let is_gone = why.reason == Reason::SiteGone;
        self.unready.push((member.name.clone(), why));
        if is_gone {
            return;
        }
        let reported = member.machine.status.as_ref().and_then(|status| status.failure_domain.clone());
        let place = Place {
            id: names::machine_id(self.tenant.namespace(), name_of(&*member.machine)),
            zone: reported.unwrap_or(decision.zone.clone()),
            revision: member.revision.clone(),
            machine: Some((member, decision)),
            state: PlaceState::Pending,
            host: None,
            destination: None,
            vm: None,
            is_new: false,
        };
        self.placed.push(Placed { place, shape: None, is_pending: false, is_refused: false, is_stalled: false });
    }

    fn add_place(
        &mut self,
        region: &Region,
        site: &Site,
        member: Member,
        decision: Decision,
        vm: Option<Vm>,
        is_new: bool,
    ) {
        let tenant = self.tenant;
        let vm_id = vm
            .as_ref()
            .map_or_else(|| Cow::Owned(vm_id(&member.machine, &site.vm_namespace, "")), |vm| Cow::Borrowed(&vm.id));
        let counted = region.counted_on(site, &vm_id).map(str::to_owned);
        let id = vm_id.machine.clone();
        let has_run = member.has_run();
        // Files may hold a BerthMachine without its VM. The manager clears this host when a VM is lost.
        let reported =
            if vm.is_none() { member.machine.status.as_ref().and_then(|status| status.host.clone()) } else { None };
        let actual = vm.as_ref().and_then(|vm| vm.host.clone()).or(counted.clone()).or(reported.clone());
        let trouble = trouble::of_machine(&member, vm.as_ref());
        // One that the scheduler refuses is planned again.
        let is_blocked = |trouble: &Finding| {
            (is_stuck(trouble.reason) && trouble.reason != Reason::VMUnschedulable)
                || trouble.reason == Reason::WaitingForBootstrapData
        };
        let is_held_back = vm.is_none() && is_paused(&*member.machine, Some(&tenant.cluster));
        let is_stalled = !has_run && actual.is_none() && (is_held_back || trouble.as_ref().is_some_and(is_blocked));
        self.unready.extend(trouble.map(|trouble| (member.name.clone(), trouble)));
        if vm.is_none() && actual.is_none() && (has_run || member.is_deleting) {
            return;
        }
        let state = match vm.as_ref().map(|vm| &vm.state) {
            Some(VmState::Running) => PlaceState::Running,
            None if has_run && reported.is_some() => PlaceState::Running,
            _ => PlaceState::Pending,
        };
        let host = actual.clone().or(decision.assignment.host.clone().filter(|_| !has_run));
        let host = host.map(|node| site.id.host(&node));
        let zone_of_vm = match &vm {
            // Where zones are tried, a VM may still be in the last one.
            Some(vm) if !site.inventory.platform.abilities().has_hosts => Some(vm.zone.as_deref().unwrap_or_default()),
            Some(vm) if has_run || decision.is_for_any_zone || decision.is_provisional => vm.zone.as_deref(),
            _ => None,
        };
        let zone = tenant.zone_of(site, actual.as_deref()).or(zone_of_vm).unwrap_or(&decision.zone).to_owned();

        let is_uncounted = counted.is_none() && host.is_some() && !site.id.is_unseen && !region.hosts().is_empty();
        let shape = is_uncounted
            .then(|| tenant.needs_of(&member, &decision).ok())
            .flatten()
            .map(|needs| site.localise(needs.shape));
        let destination =
            vm.as_ref().and_then(|vm| self.destination(region, (&member, &decision), vm, counted.is_some()));
        let is_refused = !has_run
            && !member.is_deleting
            && vm.as_ref().is_some_and(|vm| matches!(vm.state, VmState::Unschedulable(_)));

        self.placed.push(Placed {
            shape,
            is_pending: actual.is_none() && host.is_some(),
            is_refused,
            is_stalled,
            place: Place {
                id,
                zone,
                host,
                destination,
                state,
                revision: member.revision.clone(),
                machine: Some((member, decision)),
                is_new,
                vm,
            },
        });
    }
}
