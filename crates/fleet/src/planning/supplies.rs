//! Quotas and address pools: what is left of them once the machines that have a place have all that they need.
//!
//! A platform reports only what exists. A machine that is decided, or about to migrate, has yet to take some of its share.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{AddressPool, BerthMachineSpec};
use berth_model::{Charge, Part, Vm, VmState, namespace_of};
use berth_placement::{AllowanceId, Allowances, Draw, Purpose};

use super::{batched::BatchedPool, debts::Debts, region::Region};
use crate::{
    pools::{
        address_pools,
        addresses::WantedAddress,
        management::Management,
        member::Member,
        site::Site,
        tenant::Tenant,
        trouble::{awaited_host, is_restarting},
    },
    records::decision::Decision,
};

/// What is left of each allowance, and whether that is the platform's own figure. If not, it counts none of Berth's machines.
pub(crate) struct Balances(BTreeMap<AllowanceId, (i64, bool)>);

impl Balances {
    /// Of those on which these pools could draw.
    pub(crate) fn read(management: &Management, pools: &[BatchedPool]) -> Self {
        let mut balances = BTreeMap::new();
        let mut seen = BTreeSet::new();
        for pool in pools {
            let tenant = pool.state.tenant;
            for site in tenant.sites().iter().filter(|site| seen.insert((&site.id.name, &site.vm_namespace))) {
                let lines = site.inventory.platform.quotas(&site.vm_namespace).into_iter();
                balances
                    .extend(lines.map(|balance| (site.allowance(&balance.line), (balance.left, balance.is_reported))));
            }
            for named in pool.batches.iter().flat_map(|batch| batch.spec.address_pools()) {
                let Some((size, used)) = management.address_pools.find(tenant.namespace(), named) else { continue };
                let balance = size.0.map(|size| (size.saturating_sub(used.0.unwrap_or(0)), used.0.is_some()));
                balances.extend(balance.map(|balance| (address_pools::allowance(tenant.namespace(), named), balance)));
            }
        }
        Self(balances)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `without_machines` replaces the platform's figures where it has one.
    pub(crate) fn less(&self, debts: &Debts, without_machines: &Allowances) -> Allowances {
        let left = |(allowance, &(left, is_reported)): (&AllowanceId, &(i64, bool))| {
            let (left, debts) = match without_machines.get(allowance) {
                Some(left) => (left, &debts.whole),
                None => (left, if is_reported { &debts.unreported } else { &debts.whole }),
            };
            (allowance.clone(), left.saturating_sub(debts.get(allowance).unwrap_or(0)))
        };
        self.0.iter().map(left).collect()
    }
}

impl Tenant {
    pub(crate) fn address_draws(&self, spec: &BerthMachineSpec) -> Vec<Draw> {
        let draw = |pool: &AddressPool| Draw {
            allowance: address_pools::allowance(self.namespace(), pool),
            amount: 1,
            zones: pool.zone.clone().map(|zone| [zone].into()),
        };
        spec.address_pools().map(draw).collect()
    }

    /// What a new machine takes of the quotas, if it goes to `site`.
    pub(crate) fn quota_draws(&self, site: &Site, charges: &[Charge]) -> Vec<Draw> {
        let spec = &self.berth_cluster.spec;
        let draw = |charge: &Charge| Draw {
            allowance: site.allowance(&charge.line),
            amount: charge.amount,
            zones: (spec.declared_sites().len() > 1)
                .then(|| spec.zones_on(&site.name).map(|zone| zone.name.clone()).collect()),
        };
        charges.iter().map(draw).collect()
    }
}

impl BatchedPool<'_> {
    /// Those of all its machines but the ones that the planner is about to be asked for.
    pub(crate) fn debts(&self, region: &Region, management: &Management) -> Debts {
        let mut debts = Debts::default();
        for place in self.state.placed.iter().map(|placed| &placed.place) {
            let Some((member, decision)) = &place.machine else { continue };
            let migrates = place.destination.as_ref().is_some_and(|to| to.reservation.purpose == Purpose::Migration);
            debts.add_all(&self.debts_of(region, management, (member, decision), place.vm.as_ref(), migrates));
        }
        for batch in &self.batches {
            batch.held.iter().for_each(|held| debts.promise(&Allowances::drawn_by(&batch.draws, &held.there.zone)));
            // One that is planned anew gives back what it has, or it could wait for its own share.
            for (member, _) in &batch.members {
                let Some(decision) = Decision::of(&member.machine) else { continue };
                let vm =
                    self.state.tenant.site(&decision.site).ok().and_then(|site| site.vm(&member.machine, &decision.vm));
                let own = self.debts_of(region, management, (member, &decision), vm.as_ref(), false);
                debts.unreported.add_all(&own.unreported, 1);
                debts.unreported.add_all(&own.whole, -1);
            }
        }
        debts
    }

    fn debts_of(
        &self,
        region: &Region,
        management: &Management,
        (member, decision): (&Member, &Decision),
        vm: Option<&Vm>,
        migrates: bool,
    ) -> Debts {
        let tenant = self.state.tenant;
        let mut debts = Debts::default();
        for wanted in WantedAddress::all(&member.machine, &decision.zone) {
            let claim = management.address_claims.get(namespace_of(&*member.machine), &wanted.claim);
            let is_given = vm.is_some()
                || member.has_run()
                || claim.is_some_and(|claim| !claim.status.address_ref.name.is_empty());
            debts.add(&address_pools::allowance(tenant.namespace(), wanted.pool), 1, is_given);
        }
        let Ok(site) = tenant.site(&decision.site) else { return debts };
        let spec = BerthMachineSpec { provider_id: None, ..member.machine.spec.clone() };
        let blueprint =
            tenant.blueprint(site, (member.kind, &member.pool), &member.revision, &spec, decision.architecture);
        for Charge { line, amount, part } in
            region.needs.of(site, &blueprint).map(|needs| needs.charges).unwrap_or_default()
        {
            let allowance = site.allowance(&line);
            if let Some(is_reported) = exists(part, member, vm) {
                debts.add(&allowance, amount, is_reported);
            }
            if migrates && part == Part::Pods {
                debts.add(&allowance, amount, false);
            }
        }
        debts
    }
}

/// Whether that part of a machine exists, or is yet to be made. `None` if it is neither, as the Pod of a VM that is off.
fn exists(part: Part, member: &Member, vm: Option<&Vm>) -> Option<bool> {
    // Files may hold a BerthMachine without its VM.
    let Some(vm) = vm else { return Some(member.has_run()) };
    let has_pod = vm.host.is_some() || vm.instance.as_ref().is_some_and(|instance| instance.has_pod);
    let stays_off = match vm.state {
        VmState::Stopped(_) => member.has_run() && !is_restarting(vm) && awaited_host(&member.machine, vm).is_none(),
        _ => member.is_deleting,
    };
    match part {
        Part::Pods => (has_pod || !stays_off).then_some(has_pod),
        Part::Disks => Some(!vm.awaits_claims || member.has_run()),
        Part::Vm => Some(true),
    }
}
