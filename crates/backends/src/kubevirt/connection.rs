//! Watches a KubeVirt cluster, and acts on it.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use berth_api::{ControlPlaneService, keys, names};
use berth_placement::Selector;
use k8s_openapi::ByteString;
use kube::{Resource, ResourceExt, api::DeleteParams, runtime::watcher::Event};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Snapshot, mobility,
    objects::*,
    observe::claims,
    render::{self, REQUIRED},
    service::{self, Service},
};
use crate::{
    Backend, Change, Error, Inventory, Listener, Manifests, ServiceId, Unavailable, Vm, VmId,
    cluster::{
        Access, Cache, Cached, Scope, Server, Tasks, has_label, key_of, name_of, namespace_of, observe_metadata,
    },
    hosts::{Node, Pod},
    storage::{PersistentVolume, PersistentVolumeClaim, Storage, StorageClass},
};

/// A KubeVirt cluster, as seen with one set of credentials. Dropping it ends its watches.
pub struct Connection {
    server: Server,
    listener: Listener,
    tasks: Tasks,
    /// Objects that something waits to see the end of, each with the waiter.
    awaited: Arc<Mutex<BTreeSet<String>>>,
    nodes: Arc<Cache<Node>>,
    pods: Arc<Cache<Pod>>,
    claims: Arc<Cache<PersistentVolumeClaim>>,
    volumes: Arc<Cache<PersistentVolume>>,
    classes: Arc<Cache<StorageClass>>,
    services: Arc<Cache<Service>>,
    vms: Arc<Cache<VirtualMachine>>,
    instances: Arc<Cache<VirtualMachineInstance>>,
    migrations: Arc<Cache<VirtualMachineInstanceMigration>>,
    installations: Arc<Cache<KubeVirt>>,
    instancetypes: Arc<Cache<VirtualMachineInstancetype>>,
    cluster_instancetypes: Arc<Cache<VirtualMachineClusterInstancetype>>,
}

/// Tells `listener` of a change in an object's own terms, and of any change of access as one of topology.
fn notify<K, I: IntoIterator<Item = Change>, F: Fn(&K) -> I>(
    listener: &Listener,
    changes: F,
) -> impl Fn(Option<&K>, Option<&K>) + use<K, I, F> {
    let listener = listener.clone();
    move |old, new| match new.or(old) {
        Some(object) => changes(object).into_iter().for_each(&*listener),
        None => listener(Change::Topology),
    }
}

fn owner(object: &impl Resource) -> Option<String> {
    object.annotations().get(keys::OWNER).cloned()
}

impl Connection {
    /// Starts watching, for VMs in `namespace`, or in all.
    pub fn start(server: Server, namespace: Option<&str>, listener: Listener) -> Self {
        let tasks = Tasks::default();
        let (everywhere, here) = (|| Scope::default().optional(), || Scope::of(namespace));
        let ours = || here().labelled(keys::MACHINE);
        let vms = Cache::start(
            &server,
            ours(),
            &tasks,
            notify(&listener, |vm: &VirtualMachine| owner(vm).map(Change::Machine)),
        );
        let instances = Cache::start(
            &server,
            ours(),
            &tasks,
            notify(&listener, |instance: &VirtualMachineInstance| owner(instance).map(Change::Machine)),
        );
        let plugged_into = {
            let (vms, instances) = (vms.clone(), instances.clone());
            move |claim: &PersistentVolumeClaim| {
                let holds = |spec: &Placed| claims(spec).any(|(_, source)| source.claim_name == name_of(claim));
                let (vms, instances) = (vms.store(), instances.store());
                let vms = vms
                    .in_namespace(namespace_of(claim))
                    .filter(|vm| holds(&vm.spec.template.spec))
                    .map(|vm| owner(&**vm));
                let instances =
                    instances.in_namespace(namespace_of(claim)).filter(|vmi| holds(&vmi.spec)).map(|vmi| owner(&**vmi));
                vms.chain(instances).flatten().map(Change::Machine).chain([Change::Capacity]).collect::<Vec<_>>()
            }
        };
        let of_migration = {
            let vms = vms.clone();
            move |migration: &VirtualMachineInstanceMigration| {
                let vm = vms.get(&format!("{}/{}", namespace_of(migration), migration.spec.vmi_name));
                vm.and_then(|vm| owner(&*vm)).map(Change::Machine)
            }
        };
        let plugged_into = Arc::new(plugged_into);
        let of_claim = plugged_into.clone();
        let claims = Cache::start(&server, here().optional(), &tasks, notify(&listener, move |claim| of_claim(claim)));
        let of_volume = {
            let claims = claims.clone();
            move |volume: &PersistentVolume| {
                volume
                    .claim_key()
                    .and_then(|key| claims.get(&key))
                    .map_or(vec![Change::Capacity], |claim| plugged_into(&claim))
            }
        };
        Self {
            nodes: Cache::start(&server, everywhere(), &tasks, notify(&listener, |_| [Change::Topology])),
            pods: Cache::start(&server, Pod::scope(), &tasks, notify(&listener, |_| [Change::Capacity])),
            volumes: Cache::start(&server, everywhere(), &tasks, notify(&listener, of_volume)),
            classes: Cache::start(&server, everywhere(), &tasks, notify(&listener, |_| [Change::Capacity])),
            services: Cache::start(
                &server,
                here().labelled(keys::CLUSTER),
                &tasks,
                notify(&listener, |service: &Service| owner(service).map(Change::Service)),
            ),
            installations: Cache::start(&server, everywhere(), &tasks, notify(&listener, |_| [Change::Topology])),
            instancetypes: Cache::start(&server, here().optional(), &tasks, notify(&listener, |_| [Change::Capacity])),
            cluster_instancetypes: Cache::start(
                &server,
                everywhere(),
                &tasks,
                notify(&listener, |_| [Change::Capacity]),
            ),
            migrations: Cache::start(&server, here().optional(), &tasks, notify(&listener, of_migration)),
            awaited: Arc::default(),
            claims,
            vms,
            instances,
            server,
            listener,
            tasks,
        }
    }

    /// Reports `change` once `object` is gone. Only Berth's own objects are watched otherwise.
    fn await_end<K: Cached>(&self, object: &K, change: Change) {
        let key = format!("{} {} {change:?}", K::kind(&()), key_of(object));
        if !self.awaited.lock().insert(key.clone()) {
            return;
        }
        let (server, listener, awaited) = (self.server.clone(), self.listener.clone(), self.awaited.clone());
        let scope = Scope::named(namespace_of(object), name_of(object));
        self.tasks.spawn(async move {
            let mut was_listed = false;
            observe_metadata::<K>(server, scope, |event| match event {
                None => std::mem::take(&mut was_listed),
                Some(Event::Delete(_)) => false,
                Some(_) => {
                    was_listed = true;
                    true
                }
            })
            .await;
            awaited.lock().remove(&key);
            listener(change);
        });
    }

    /// Passes `object` on if its `label` is `value`.
    fn claim_as_ours<K: Cached>(&self, object: K, (label, value): (&str, &str), waiter: Change) -> Result<K, Error> {
        if has_label(&object, label, value) {
            return Ok(object);
        }
        self.await_end(&object, waiter);
        let owner = owner(&object).unwrap_or_else(|| "someone else".into());
        Err(Error::NameTaken { object: format!("{} {}", K::kind(&()), key_of(&object)), owner })
    }

    async fn get_if_ours<K: Cached>(&self, id: &VmId, name: &str) -> Result<Option<K>, Error> {
        Ok(self
            .server
            .get::<K>(&id.namespace, name)
            .await?
            .filter(|object| has_label(object, keys::MACHINE, &id.machine)))
    }

    /// Deletes it in the foreground, so that it outlasts what it owns. Returns its description while it exists.
    async fn remove<K: Cached>(&self, id: &VmId, name: &str) -> Result<Option<String>, Error> {
        let Some(object) = self.get_if_ours::<K>(id, name).await? else { return Ok(None) };
        if object.meta().deletion_timestamp.is_none() {
            self.server.delete(&object, DeleteParams::foreground()).await?;
        }
        Ok(Some(format!("{} {}", K::kind(&()), key_of(&object))))
    }
}

#[async_trait]
impl Backend for Connection {
    fn inventory(&self) -> Result<Arc<dyn Inventory>, Unavailable> {
        let accesses = [
            self.vms.access(),
            self.instances.access(),
            self.services.access(),
            self.nodes.access(),
            self.pods.access(),
            self.claims.access(),
            self.volumes.access(),
            self.classes.access(),
            self.migrations.access(),
            self.installations.access(),
            self.instancetypes.access(),
            self.cluster_instancetypes.access(),
        ];
        if let Some(Access::Failing(why)) = accesses.iter().find(|access| matches!(access, Access::Failing(_))) {
            return Err(Unavailable::Failing(why.clone()));
        }
        if accesses.contains(&Access::Syncing) {
            return Err(Unavailable::Syncing);
        }
        Ok(Arc::new(Snapshot {
            nodes: self.nodes.store_if_readable(),
            pods: self.pods.store_if_readable(),
            storage: Storage {
                claims: self.claims.store_if_readable(),
                volumes: self.volumes.store_if_readable(),
                classes: self.classes.store_if_readable(),
            },
            vms: self.vms.store(),
            instances: self.instances.store(),
            migrations: self.migrations.store(),
            installations: self.installations.store(),
            instancetypes: self.instancetypes.store(),
            cluster_instancetypes: self.cluster_instancetypes.store(),
            ..Snapshot::default()
        }))
    }

    async fn exists(&self, id: &VmId) -> Result<bool, Error> {
        Ok(self.get_if_ours(id, &id.name).await?.map(|vm| self.vms.remember(vm)).is_some())
    }

    async fn create(&self, id: &VmId, manifests: &Manifests, user_data: &[u8]) -> Result<(), Error> {
        let (proof, waiter) = ((keys::MACHINE, id.machine.as_str()), || Change::Machine(id.owner.clone()));
        // Names are checked before anything is written: a foreign VM could mount the Secret, and KubeVirt would
        // adopt a foreign claim and delete it with the VM.
        if let Some(vm) = self.server.get(&id.namespace, &id.name).await? {
            self.vms.remember(self.claim_as_ours(vm, proof, waiter())?);
            return Ok(());
        }
        let disks = manifests.vm["spec"]["dataVolumeTemplates"].as_array().into_iter().flatten();
        for name in disks.filter_map(|template| template["metadata"]["name"].as_str()) {
            if let Some(claim) = self.server.get::<PersistentVolumeClaim>(&id.namespace, name).await? {
                self.claim_as_ours(claim, proof, waiter())?;
            }
        }

        let mut secret = manifests.user_data.clone();
        secret["data"] = json!({"userdata": ByteString(user_data.into())});
        if let Err(error) = self.server.create::<Secret>(&secret).await {
            let name = names::user_data_name(&id.name);
            let existing =
                if error.is_conflict() { self.server.get::<Secret>(&id.namespace, &name).await? } else { None };
            let existing = self.claim_as_ours(existing.ok_or(error)?, proof, waiter())?;
            self.server.update(&existing, json!({"data": secret["data"]})).await?;
        }
        self.vms.remember(self.server.create(&manifests.vm).await?);
        Ok(())
    }

    async fn refence(&self, vm: &Vm, fence: &Selector, zone: &str) -> Result<(), Error> {
        let patch = json!({
            "metadata": {"uid": vm.uid, "annotations": {keys::ZONE: zone, keys::PLANNED_HOST: null}},
            "spec": {"template": {"spec": {"affinity": {"nodeAffinity": {REQUIRED: render::required(fence)}}}}},
        });
        self.vms.remember(self.server.merge(&vm.id.namespace, &vm.id.name, &patch).await?);
        Ok(())
    }

    async fn migrate(&self, vm: &Vm, name: &str, target: Option<&str>) -> Result<(), Error> {
        let node = target.and_then(|host| self.nodes.get(&format!("/{host}")));
        match self.server.create(&mobility::migration(&vm.id, name, node.as_ref().map(|node| &*node.labels))).await {
            Err(error) if error.is_conflict() => {}
            created => self.migrations.remember(created?),
        }
        Ok(())
    }

    async fn cancel_migration(&self, vm: &Vm, name: &str) -> Result<(), Error> {
        match self.migrations.get(&format!("{}/{name}", vm.id.namespace)) {
            Some(migration) => Ok(self.server.delete(&*migration, DeleteParams::background()).await?),
            None => Ok(()),
        }
    }

    async fn restart(&self, vm: &Vm, instance: &str) -> Result<(), Error> {
        let running = self.instances.get(&format!("{}/{}", vm.id.namespace, vm.id.name));
        match running.filter(|running| running.metadata.uid.as_deref() == Some(instance)) {
            Some(running) => Ok(self.server.delete(&*running, DeleteParams::background()).await?),
            None => Ok(()),
        }
    }

    async fn delete(&self, id: &VmId) -> Result<Option<String>, Error> {
        if let Some(left) = self.remove::<VirtualMachine>(id, &id.name).await? {
            return Ok(Some(left));
        }
        // An instance or a disk outlives its VM only if someone orphaned it, or the collector is behind.
        if let Some(left) = self.remove::<VirtualMachineInstance>(id, &id.name).await? {
            return Ok(Some(left));
        }
        let claims = self.claims.store();
        let own: Vec<_> = claims
            .in_namespace(&id.namespace)
            .filter(|claim| has_label(&***claim, keys::MACHINE, &id.machine))
            .collect();
        for claim in &own {
            self.remove::<DataVolume>(id, name_of(&***claim)).await?;
        }
        if let Some(claim) =
            own.iter().find(|claim| claim.owner_references().iter().any(|owner| owner.kind == "DataVolume"))
        {
            self.await_end(&***claim, Change::Machine(id.owner.clone()));
            return Ok(Some(format!("PersistentVolumeClaim {}", key_of(&***claim))));
        }
        // Last, since every launcher Pod mounts it.
        if let Some(secret) = self.get_if_ours::<Secret>(id, &names::user_data_name(&id.name)).await? {
            self.server.delete(&secret, DeleteParams::background()).await?;
        }
        Ok(None)
    }

    async fn expose(&self, id: &ServiceId, settings: &ControlPlaneService) -> Result<Option<String>, Error> {
        let wanted = service::render(id, settings);
        let cached = self.services.get(&format!("{}/{}", id.namespace, id.name));
        if let Some(service) = cached.filter(|service| service.is_as(&wanted)) {
            return Ok(service.address(settings.type_).filter(|_| service.metadata.deletion_timestamp.is_none()));
        }
        if let Some(service) = self.server.get::<Service>(&id.namespace, &id.name).await? {
            self.claim_as_ours(service, (keys::CLUSTER, &id.cluster), Change::Service(id.owner.clone()))?;
        }
        let service: Service = self.server.apply(&wanted).await?;
        let address = service.address(settings.type_);
        self.services.remember(service);
        Ok(address)
    }

    async fn unexpose(&self, id: &ServiceId) -> Result<bool, Error> {
        let service = self.server.get::<Service>(&id.namespace, &id.name).await?;
        let Some(service) = service.filter(|service| has_label(service, keys::CLUSTER, &id.cluster)) else {
            return Ok(true);
        };
        if service.metadata.deletion_timestamp.is_none() {
            self.server.delete(&service, DeleteParams::background()).await?;
        }
        Ok(false)
    }
}
