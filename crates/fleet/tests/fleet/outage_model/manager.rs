//! The manager's deciding code, with each of its writes made on plain objects.

use std::{sync::Arc, time::Duration};

use berth_api::{BackendKind, Contact, Reason, Record, ipam::IPAddressClaim};
use berth_fleet::{
    Advice, Decision, Evacuation, Exposure, Management, Member, Mode, Order, Policy, Sight, Task, Tenant,
    WantedAddress, assess, find_vm, is_claim_of, plan_region, reclaim,
};
use berth_model::{ObjectKey, Scope, Source, Store, Vm, VmState, name_of};
use futures::executor::block_on;
use k8s_openapi::jiff::Timestamp;

use super::*;

const ROUND: Duration = Duration::from_secs(60);

fn index_of(site: &SiteName) -> usize {
    (0..SITES.len()).find(|index| site_name(*index) == *site).unwrap()
}

impl World {
    fn management(&self) -> Management {
        block_on(Management::load(&self.home, None)).unwrap()
    }

    fn claims(&self) -> Store<IPAddressClaim> {
        block_on(Source::load(&self.home, Scope::default())).unwrap().unwrap()
    }

    pub(super) fn run_manager(&mut self) {
        let (answering, unreachable) = self.look_at_sites();
        let tenant_in = |management: &Management| {
            let pair = management
                .clusters
                .get("red", "oak")
                .cloned()
                .zip(management.berth_clusters.get("red", "oak").cloned());
            Tenant::new(management, pair.unwrap(), answering.clone(), unreachable.clone())
        };
        let management = self.management();
        let tenant = tenant_in(&management);
        let advice = tenant.as_ref().map(|tenant| self.run_planner(&management, tenant)).unwrap_or_default();
        let management = self.management();
        let cluster = management.clusters.get("red", "oak").unwrap();
        for owner in management.machines.iter() {
            let member =
                Member::new(cluster, owner, management.berth_machines.get("red", name_of(&**owner)).unwrap().clone());
            let advice = advice.get(&ObjectKey::new("red", &member.name)).cloned().unwrap_or_default();
            let outage = unreachable.get(&SiteName::of(&*member.machine));
            match (outage.map(|why| why.reason), &tenant) {
                (Some(Reason::SiteGone), _) => self.give_up(&member),
                (Some(_), _) | (None, None) => self.hold(&member, &Sight::SiteSilent),
                (None, Some(tenant)) => self.run_machine(&management, tenant, &member, &advice),
            }
        }
    }

    fn look_at_sites(&mut self) -> (Vec<berth_fleet::Site>, BTreeMap<SiteName, berth_api::Finding>) {
        let management = self.management();
        let berth_cluster = management.berth_clusters.get("red", "oak").unwrap();
        let mut records = management.site_records(&ObjectKey::new("red", "oak"), berth_cluster).unwrap();
        let mut answering = Vec::new();
        let mut unreachable = BTreeMap::new();
        for (index, site) in self.sites.iter_mut().enumerate() {
            let name = site_name(index);
            let is_listed = berth_cluster.lists_as_gone(&name);
            let empty = Objects(Vec::new());
            let (objects, identity) =
                if site.link == Link::Swapped { (&empty, "stranger") } else { (&site.objects, SITES[index]) };
            let state = match site.link {
                Link::Cut => Err(Reason::InfrastructureUnavailable.because("cut")),
                Link::Up | Link::Swapped => records.check(berth_cluster, &name, Some(identity)),
            };
            site.silence = if state.is_ok() { 0 } else { site.silence + 1 };
            site.has_answered |= is_listed && site.link == Link::Up;
            let contact = if state.is_ok() {
                Contact::Answers(Some(identity.into()))
            } else {
                Contact::SilentFor(ROUND * site.silence)
            };
            let record = records.get(&name).after(is_listed, &contact);
            match state {
                Ok(()) => {
                    let Ok(inventory) = block_on(berth_backends::load(BackendKind::KubeVirt, objects, None, true));
                    answering.push(berth_fleet::Site::new(name.clone(), identity, "red".into(), inventory));
                }
                Err(_) if record.is_gone(is_listed, &contact, ROUND * PATIENCE) => {
                    _ = unreachable.insert(name.clone(), berth_cluster.gone(&name))
                }
                Err(why) => _ = unreachable.insert(name.clone(), why),
            }
            records.0.insert(name, record);
        }
        self.home.patch("BerthCluster", "oak", annotated(keys::SITE_RECORDS, json!(records).to_string()));
        (answering, unreachable)
    }

    fn run_planner(&mut self, management: &Management, tenant: &Tenant) -> BTreeMap<ObjectKey, Advice> {
        let outcome = plan_region(management, std::slice::from_ref(tenant), Mode::Reconcile, &Policy::default());
        let pools = &outcome.clusters[0].pools;
        let records: Vec<_> = pools.iter().flat_map(|pool| &pool.record).collect();
        self.home.patch("VirtualMachineGroup", "oak", json!({"spec": {"pools": records}}));
        let decided =
            pools.iter().flat_map(|pool| &pool.places).filter(|place| place.is_new).flat_map(|place| &place.machine);
        for (member, decision) in decided.filter(|(member, _)| !member.is_deleting) {
            self.seen.extend(decision.corrects(&member.machine).map(|_| "corrected"));
            self.home.patch("BerthMachine", &member.name, decision.patch(&member.machine));
        }
        let assessment = assess(&outcome);
        for (member, order) in assessment.orders {
            assert!(
                matches!(order, Order::Cancel),
                "seed {}: no host is drained, yet the order is {order:?}",
                self.seed
            );
            self.home.patch("BerthMachine", &member.name, annotated(keys::EVACUATION, Value::Null));
        }
        assessment.advice
    }

    fn run_machine(&mut self, management: &Management, tenant: &Tenant, member: &Member, advice: &Advice) {
        let found = find_vm(tenant.sites(), &member.machine).map(|(site, vm)| (index_of(&site.name), vm));
        match (found, Decision::of(&member.machine)) {
            (None, _) if member.is_deleting => self.let_go(member),
            (Some((site, vm)), _) if member.is_deleting => self.delete_vm(member, site, &vm),
            (Some((site, vm)), Some(decision)) => self.follow(tenant, member, (site, &vm), &decision, advice),
            (None, Some(decision)) if !member.has_run() => self.create_vm(management, tenant, member, &decision),
            _ => {}
        }
    }

    fn hold(&mut self, member: &Member, sight: &Sight) {
        let now: Timestamp = self.now().parse().unwrap();
        let response = exposure(member).respond(sight, now, ROUND * PATIENCE);
        self.seen.extend(response.hold.as_ref().map(|_| "held"));
        let mark = response.hold.map(|_| keys::OWN_MARK);
        self.home.patch("Machine", &member.name, annotated(keys::capi::SKIP_REMEDIATION, mark));
        self.home.patch("BerthMachine", &member.name, annotated(keys::OUTAGE, response.record));
    }

    fn give_up(&mut self, member: &Member) {
        let site = &self.sites[index_of(&SiteName::of(&*member.machine))];
        assert!(site.silence >= PATIENCE && !site.has_answered, "seed {}: a site is given up too soon", self.seed);
        self.seen.insert("given up");
        self.given_up.insert(member.name.clone());
        self.let_go(member);
    }

    fn let_go(&mut self, member: &Member) {
        self.home.remove(&["Machine", "BerthMachine"], &member.name);
        self.home.remove(&[CLAIM], &WantedAddress::all(&member.machine, "")[0].claim);
    }

    fn delete_vm(&mut self, member: &Member, site: usize, vm: &Vm) {
        let mut patch = json!({"metadata": {"deletionTimestamp": self.now()}});
        if exposure(member).keeps_data(Some(vm)) && vm.state != VmState::Deleting {
            self.seen.insert("disk kept");
            patch["spec"]["dataVolumeTemplates"] = json!([]);
        }
        self.sites[site].objects.patch(VM, &vm.id.name, patch);
    }

    fn follow(
        &mut self,
        tenant: &Tenant,
        member: &Member,
        (site, vm): (usize, &Vm),
        decision: &Decision,
        advice: &Advice,
    ) {
        self.hold(member, &Sight::Vm(vm, &|| tenant.can_follow(member, decision, vm)));
        if vm.state == VmState::Running {
            self.home.patch("BerthMachine", &member.name, json!({"spec": {"providerID": vm.provider_id}}));
            self.sites[site].objects.patch(VM, &vm.id.name, json!({"status": {"hasServed": true}}));
        }
        if let Some(stored) = Evacuation::of(&*member.machine) {
            self.seen.insert("stale");
            match stored.next(vm, true) {
                Task::DeleteMachine if advice.confirmed == Some(stored.purpose()) => self.delete_machine(&member.name),
                Task::DeleteMachine => {}
                _ => self.home.patch("BerthMachine", &member.name, annotated(keys::EVACUATION, Value::Null)),
            }
        }
        let name = &WantedAddress::all(&member.machine, &decision.zone)[0].claim;
        let claim = self.claims().get("red", name).unwrap().clone();
        if let Some(patch) = reclaim(&claim, tenant, &member.machine, decision) {
            self.home.patch(CLAIM, name, patch);
        }
        if claim.metadata.deletion_timestamp.is_none() {
            self.home.patch(CLAIM, name, annotated(keys::ADDRESSES, claim.status.address_ref.name.as_str()));
        }
    }

    fn create_vm(&mut self, management: &Management, tenant: &Tenant, member: &Member, decision: &Decision) {
        let wanted = &WantedAddress::all(&member.machine, &decision.zone)[0];
        let claims = self.claims();
        let Some(claim) = claims.get("red", &wanted.claim).map(Arc::as_ref) else {
            return self.home.0.push(wanted.manifest(tenant, &member.machine, decision));
        };
        if !is_claim_of(claim, &member.machine) || claim.metadata.deletion_timestamp.is_some() {
            return self.home.remove(&[CLAIM], &wanted.claim);
        }
        let given = json!({"spec": {"address": claim.status.address_ref.name, "prefix": 24}});
        let address = wanted.read(&serde_json::from_value(given).unwrap()).unwrap();
        if wanted
            .conflict(tenant, &member.machine, address.address.addr(), &claims, &management.berth_machines)
            .is_some()
        {
            self.seen.insert("conflict");
            return;
        }
        self.home.patch(CLAIM, &wanted.claim, annotated(keys::ADDRESSES, claim.status.address_ref.name.as_str()));
        let manifests = tenant
            .manifests(member, decision, berth_model::Provisions { addresses: &[address], uses_ignition: false })
            .unwrap();
        self.sites[index_of(&decision.site)].objects.0.push(manifests.vm);
    }
}

fn exposure(member: &Member) -> Exposure<'_> {
    let has_data = berth_backends::has_data_disk(&member.machine.spec);
    Exposure { machine: &member.machine, owner: &member.owner, has_data, is_data_expendable: false }
}
