//! Watches a Supervisor, and acts on it.
//!
//! One listed name with no VM stops a whole group's placement. So a VM is created before it is listed, and
//! unlisted before it is deleted.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use berth_api::{keys, names};
use berth_model::{Cached, Inventory, Manifests, Scope, SharedId, Vm, VmId, has_label, name_of, namespace_of};
use berth_runtime::{Cache, Server};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, RwLock};

use super::{Snapshot, network, objects::*, observe, render, snapshot::warnings_of_vms};
use crate::{
    Backend, Change, Error, Frontend, SiteIdentity, Stranding, Unavailable,
    ownership::{OwningClient, availability, describe, machines_scope, owner},
    service::VirtualMachineService,
    storage::{PersistentVolumeClaim, REQUESTED_ZONES},
};

type Policy = VirtualMachineSetResourcePolicy;

/// A Supervisor, as seen with one set of credentials.
pub(crate) struct Connection {
    client: OwningClient,
    identity: Option<SiteIdentity>,
    vms: Arc<Cache<VirtualMachine>>,
    groups: Arc<Cache<VirtualMachineGroup>>,
    policies: Arc<Cache<Policy>>,
    services: Arc<Cache<VirtualMachineService>>,
    zones: Arc<Cache<Zone>>,
    availability_zones: Arc<Cache<AvailabilityZone>>,
    classes: Arc<Cache<VirtualMachineClass>>,
    claims: Arc<Cache<PersistentVolumeClaim>>,
    events: Arc<Cache<Event>>,
    default_networks: Arc<Cache<Network>>,
    /// Held while a group is changed. It holds the uids of VMs that must not be listed again.
    unlisted: Mutex<BTreeSet<String>>,
    /// Shared while a VM is made, and exclusive while policies that no VM uses are deleted.
    policy_use: RwLock<()>,
}

impl Connection {
    /// Starts watching, for VMs in `namespace`, or in all.
    pub(crate) fn start(client: OwningClient, identity: Option<SiteIdentity>, namespace: Option<&str>) -> Self {
        let here = || Scope::of(namespace);
        let services = client.watch_services::<VirtualMachineService>(namespace);
        let fronts = services.clone();
        let vms = client.watch(here().labelled(keys::MACHINE), move |vm: &VirtualMachine| {
            // A control plane's VM tells which network its Service is for.
            let service = vm.control_plane_of.as_ref().and_then(|cluster| {
                let services = fronts.store();
                let mut beside = services.in_namespace(namespace_of(vm));
                owner(&**beside.find(|service| has_label(&***service, keys::CLUSTER, cluster))?)
            });
            [owner(vm).map(Change::Machine), service.map(Change::Service)].into_iter().flatten()
        });
        let known = vms.clone();
        let on_event = move |event: &Event| {
            let vm = known.get(namespace_of(event), &event.involved_object.name)?;
            owner(&*vm).map(Change::Machine)
        };
        let listener = client.listener.clone();
        let known = vms.clone();
        let on_group = move |old: Option<&VirtualMachineGroup>, new: Option<&VirtualMachineGroup>| {
            let Some(group) = new.or(old) else { return listener(Change::Access) };
            let before = new.and(old).map(|old| &old.status.members);
            for (name, answer) in &group.status.members {
                if before.and_then(|before| before.get(name)) == Some(answer) {
                    continue;
                }
                let vm = known.get(namespace_of(group), name);
                vm.and_then(|vm| owner(&*vm)).map(Change::Machine).into_iter().for_each(&*listener);
            }
            listener(Change::Capacity);
        };
        Self {
            groups: Cache::start(&client.server, here().labelled(keys::CLUSTER), &client.tasks, on_group),
            policies: client.watch(here().labelled(keys::CLUSTER), |_| []),
            events: client.watch(warnings_of_vms(namespace), on_event),
            default_networks: client.watch(here().labelled(network::DEFAULT_NETWORK).optional(), |_| []),
            services,
            zones: client.watch(here().optional(), |_| [Change::Topology]),
            availability_zones: client.watch(Scope::default().optional(), |_| [Change::Topology]),
            classes: client.watch(here().optional(), |_| [Change::Capacity]),
            claims: client.watch(here().optional(), |_| [Change::Capacity]),
            unlisted: Mutex::default(),
            policy_use: RwLock::default(),
            vms,
            identity,
            client,
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            vms: self.vms.store(),
            groups: self.groups.store(),
            zones: self.zones.store(),
            availability_zones: self.availability_zones.store(),
            classes: self.classes.store_if_readable(),
            claims: self.claims.store_if_readable(),
            events: self.events.store(),
        }
    }

    /// What the template names, else what the operator gave a VM, else the namespace's default.
    fn network_annotation(&self, id: &SharedId, frontend: &Frontend) -> Option<(String, String)> {
        let options = frontend.machine.as_ref().and_then(|spec| spec.vm_operator.as_ref());
        let named = options.and_then(|options| options.networks.first()).map(NetworkName::from);
        let vms = self.vms.store();
        let defaults = self.default_networks.store();
        let control_plane =
            vms.in_namespace(&id.namespace).filter(|vm| vm.control_plane_of.as_ref() == Some(&id.cluster));
        let given = control_plane.filter_map(|vm| vm.spec.network.interfaces.first()?.network.clone());
        let default = defaults.in_namespace(&id.namespace).map(|default| NetworkName {
            name: named.as_ref().map_or_else(|| default.name_any(), |named| named.name.clone()),
            kind: "Network".into(),
        });
        named.clone().into_iter().chain(given).chain(default).find_map(|network| network::service_annotation(&network))
    }

    /// Asks the server, since the cache may not show yet that the last VM of the pool has just taken it away.
    async fn provide_policy(&self, id: &VmId, wanted: &Value) -> Result<Policy, Error> {
        let server = &self.client.server;
        let name = wanted["metadata"]["name"].as_str().unwrap_or_default();
        let policy = match server.get::<Policy>(&id.namespace, name).await? {
            Some(policy) => policy,
            None => match server.create(wanted).await {
                // Another machine of the pool was first.
                Err(error) if error.is_conflict() => server.get(&id.namespace, name).await?.ok_or(error)?,
                created => created?,
            },
        };
        let policy = self.client.claim(policy, (keys::CLUSTER, &id.cluster), Change::Machine(id.owner.clone()))?;
        if policy.metadata.deletion_timestamp.is_some() {
            return Err(Error::Leftover(describe(&policy)));
        }
        self.policies.remember(policy.clone());
        Ok(policy)
    }

    async fn provide_claim(&self, id: &VmId, wanted: &Value) -> Result<(), Error> {
        let name = wanted["metadata"]["name"].as_str().unwrap_or_default();
        let Some(claim) = self.client.claim_name::<PersistentVolumeClaim>(id, name).await? else {
            self.claims.remember(self.client.server.create(wanted).await?);
            return Ok(());
        };
        self.client.refuse_kept(&claim, id)?;
        let zones = claim.annotations().get(REQUESTED_ZONES).map(String::as_str);
        if claim.metadata.deletion_timestamp.is_none()
            && zones == wanted["metadata"]["annotations"][REQUESTED_ZONES].as_str()
        {
            return Ok(());
        }
        // It was made for an attempt in another zone, whose VM never ran.
        self.client.server.delete(&claim, DeleteParams::background()).await?;
        Err(Error::Leftover(describe(&claim)))
    }

    /// Writes a group's members. The caller holds the lock.
    async fn list(&self, group: &VirtualMachineGroup, members: &BTreeSet<String>) -> Result<(), Error> {
        if group.metadata.deletion_timestamp.is_some() || (group.spec.0 == *members && !members.is_empty()) {
            return Ok(());
        }
        if members.is_empty() {
            return Ok(self.client.server.delete(group, DeleteParams::background()).await?);
        }
        // With no version: VM Operator rewrites the status all the time, and the list has no other writer.
        let mut patch = json!({"metadata": {"uid": group.metadata.uid}});
        patch["spec"] = render::group_spec(members);
        self.groups.remember(self.client.server.merge(namespace_of(group), name_of(group), &patch).await?);
        Ok(())
    }

    /// Asks the server, since a write whose answer was lost may have listed the VM.
    async fn unlist(&self, id: &VmId, uid: Option<String>) -> Result<(), Error> {
        let mut unlisted = self.unlisted.lock().await;
        unlisted.extend(uid);
        let group = self.client.server.get::<VirtualMachineGroup>(&id.namespace, &names::of_id(&id.cluster)).await?;
        let Some(group) = group.filter(|group| has_label(group, keys::CLUSTER, &id.cluster)) else { return Ok(()) };
        let mut members = group.spec.0.clone();
        members.remove(&id.name);
        self.list(&group, &members).await
    }

    async fn delete_unused_policies(&self, id: &VmId) -> Result<(), Error> {
        let _alone = self.policy_use.write().await;
        let vms = self.vms.store();
        let policies = self.policies.store();
        let is_used =
            |name: &str| vms.in_namespace(&id.namespace).any(|vm| vm.spec.reserved.resource_policy_name == name);
        for policy in policies.in_namespace(&id.namespace).map(|policy| &**policy) {
            if has_label(policy, keys::CLUSTER, &id.cluster) && !is_used(name_of(policy)) {
                self.client.server.delete(policy, DeleteParams::background()).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for Connection {
    fn inventory(&self) -> Result<Inventory, Unavailable> {
        availability(&[
            self.vms.access(),
            self.groups.access(),
            self.policies.access(),
            self.services.access(),
            self.zones.access(),
            self.availability_zones.access(),
            self.classes.access(),
            self.claims.access(),
            self.events.access(),
            self.default_networks.access(),
        ])?;
        Ok(self.snapshot().into_inventory())
    }

    fn server(&self) -> &Server {
        &self.client.server
    }

    fn identity(&self) -> Option<&SiteIdentity> {
        self.identity.as_ref()
    }

    async fn exists(&self, id: &VmId) -> Result<bool, Error> {
        Ok(self.client.find(&self.vms, id).await?.map(|vm| self.vms.remember(vm)).is_some())
    }

    async fn create(&self, id: &VmId, manifests: &Manifests, user_data: &[u8]) -> Result<(), Error> {
        if let Some(vm) = self.client.claim_name(id, &id.name).await? {
            self.vms.remember(vm);
            return Ok(());
        }
        let _in_use = self.policy_use.read().await;
        let mut vm = manifests.vm.clone();
        for companion in &manifests.companions {
            if companion["kind"] == "PersistentVolumeClaim" {
                self.provide_claim(id, companion).await?;
                continue;
            }
            let policy = self.provide_policy(id, companion).await?;
            // VM Operator makes the group an owner. With no second one, deleting the group would delete every worker.
            if vm["spec"]["groupName"].is_string() {
                vm["metadata"]["ownerReferences"] = json!(Vec::from_iter(policy.owner_ref(&())));
            }
        }
        self.client.put_user_data(id, manifests, render::USER_DATA_KEY, user_data).await?;
        let created = match self.client.server.create(&vm).await {
            // VPC networking allows no TCP probe, and nothing else tells a caller that the Supervisor has it.
            Err(refusal) if refusal.to_string().contains("TCP readiness probe") => {
                vm["spec"].as_object_mut().and_then(|spec| spec.remove("readinessProbe"));
                self.client.server.create(&vm).await
            }
            other => other,
        };
        self.vms.remember(created?);
        Ok(())
    }

    async fn keep_group(&self, id: &SharedId, members: &BTreeSet<String>) -> Result<(), Error> {
        let mut unlisted = self.unlisted.lock().await;
        let vms = self.vms.store();
        if !unlisted.is_empty() {
            let living: BTreeSet<_> = vms.iter().filter_map(|vm| vm.metadata.uid.as_ref()).collect();
            unlisted.retain(|uid| living.contains(uid));
        }
        let is_there = |name: &&String| {
            vms.get(&id.namespace, name)
                .and_then(|vm| vm.metadata.uid.as_ref())
                .is_some_and(|uid| !unlisted.contains(uid))
        };
        let members = match members.iter().all(|name| is_there(&name)) {
            true => Cow::Borrowed(members),
            false => Cow::Owned(members.iter().filter(is_there).cloned().collect()),
        };
        drop(vms);
        if let Some(group) = self.groups.get(&id.namespace, &id.name) {
            return self.list(&group, &members).await;
        }
        if !members.is_empty() {
            let group = match self.client.server.get(&id.namespace, &id.name).await? {
                Some(group) => self.client.claim(group, (keys::CLUSTER, &id.cluster), Change::Capacity)?,
                None => self.client.server.create(&render::group(id, &members)).await?,
            };
            self.groups.remember(group);
        }
        Ok(())
    }

    /// The cache may lag behind a creation in vCenter. So it asks the server, and deletes only the version that it saw.
    async fn discard(&self, id: &VmId) -> Result<(), Error> {
        let Some(mut vm) = self.client.get_if_ours::<VirtualMachine>(id, &id.name).await? else { return Ok(()) };
        self.vms.remember(vm.clone());
        vm.trim();
        if !observe::vm(&self.snapshot(), id, &vm).is_disposable() {
            return Ok(());
        }
        self.unlist(id, vm.uid()).await?;
        let seen = Preconditions { resource_version: vm.resource_version(), uid: None };
        let deleted = self.client.server.delete(&vm, DeleteParams::background().preconditions(seen)).await;
        if deleted.is_err() {
            self.unlisted.lock().await.remove(&vm.uid().unwrap_or_default());
        }
        Ok(deleted?)
    }

    /// The VM owns none of its claims, so a mark is enough.
    async fn keep_data_disks(&self, id: &VmId) -> Result<Vec<String>, Error> {
        let mut claims: Vec<PersistentVolumeClaim> = self.client.server.list(&machines_scope(id)).await?;
        claims.retain(|claim| !claim.annotations().contains_key(keys::KEPT));
        for claim in &claims {
            self.client.server.update(claim, json!({"metadata": {"annotations": {keys::KEPT: ""}}})).await?;
        }
        Ok(claims.iter().map(ResourceExt::name_any).collect())
    }

    async fn halt_stranded(&self, id: &SharedId, stranding: &Stranding<'_>) -> Result<Vec<String>, Error> {
        self.client.halt_stranded::<VirtualMachine>(id, stranding, json!({"powerState": "PoweredOff"})).await
    }

    async fn cut_bootstrap_data(&self, vm: &Vm) -> Result<bool, Error> {
        self.client.cut_user_data(vm, render::USER_DATA_KEY).await
    }

    async fn delete(&self, id: &VmId) -> Result<Option<String>, Error> {
        let vm = self.client.find(&self.vms, id).await?;
        let id = &VmId { name: vm.as_ref().map_or_else(|| id.name.clone(), ResourceExt::name_any), ..id.clone() };
        if vm.as_ref().is_none_or(|vm| vm.metadata.deletion_timestamp.is_none()) {
            self.unlist(id, vm.as_ref().and_then(ResourceExt::uid)).await?;
        }
        if let Some(vm) = vm.as_ref().filter(|vm| vm.metadata.deletion_timestamp.is_none()) {
            self.client.server.delete(vm, DeleteParams::background()).await?;
        }
        // Waiting for the cache too means that the last VM of a pool sees no other, and takes the policy along.
        let cached = self.vms.get(&id.namespace, &id.name);
        if let Some(left) = vm.as_ref().or(cached.as_deref()).filter(|vm| has_label(*vm, keys::MACHINE, &id.machine)) {
            return Ok(Some(describe(left)));
        }
        for claim in self.client.server.list::<PersistentVolumeClaim>(&machines_scope(id)).await? {
            if !claim.annotations().contains_key(keys::KEPT) {
                self.client.server.delete(&claim, DeleteParams::background()).await?;
            }
        }
        self.delete_unused_policies(id).await?;
        self.client.delete_user_data(id).await.map(|()| None)
    }

    async fn expose(&self, id: &SharedId, frontend: &Frontend) -> Result<Option<String>, Error> {
        let mut frontend = frontend.clone();
        if let Some((key, value)) = self.network_annotation(id, &frontend) {
            frontend.settings.annotations.entry(key).or_insert(value);
        }
        self.client.expose(&self.services, id, &frontend).await
    }

    async fn unexpose(&self, id: &SharedId) -> Result<bool, Error> {
        self.client.unexpose::<VirtualMachineService>(id).await
    }
}
