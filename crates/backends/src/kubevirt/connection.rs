//! Watches a KubeVirt cluster, and acts on it.

use std::sync::Arc;

use async_trait::async_trait;
use berth_api::keys;
use berth_model::{Inventory, Manifests, RunStrategy, Scope, SharedId, Vm, VmId, name_of, namespace_of};
use berth_placement::Selector;
use berth_runtime::{Access, Cache, Server, SharedCache, SharedWatch};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;

use super::{
    Snapshot, data_disks,
    fields::{self, CustomResourceDefinition},
    instancetype::{
        VirtualMachineClusterInstancetype, VirtualMachineClusterPreference, VirtualMachineInstancetype,
        VirtualMachinePreference,
    },
    mobility,
    network_definitions::Definitions,
    objects::*,
    rules::{given::REQUIRED, node_affinity},
    settings::KubeVirt,
    snapshot::LastSurvey,
    state::claims,
};
use crate::{
    Backend, Change, Error, Frontend, SiteIdentity, Stranding, Unavailable,
    hosts::{Namespace, Node, Pod},
    limit_ranges::LimitRange,
    ownership::{OwningClient, availability, describe, owner},
    priorities::PriorityClass,
    quotas::ResourceQuota,
    service::Service,
    storage::{CSIDriver, CSIStorageCapacity, PersistentVolume, PersistentVolumeClaim, Storage, StorageClass},
};

const USER_DATA_KEY: &str = "userdata";

/// The cluster-wide kinds of one infrastructure cluster, which its connections watch once between them. Their listeners
/// must all do the same with a change.
pub struct SiteCaches {
    nodes: Arc<SharedWatch<Node>>,
    pods: Arc<SharedWatch<Pod>>,
    volumes: Arc<SharedWatch<PersistentVolume>>,
    classes: Arc<SharedWatch<StorageClass>>,
    installations: Arc<SharedWatch<KubeVirt>>,
    cluster_instancetypes: Arc<SharedWatch<VirtualMachineClusterInstancetype>>,
    cluster_preferences: Arc<SharedWatch<VirtualMachineClusterPreference>>,
    runtime_classes: Arc<SharedWatch<RuntimeClass>>,
    definitions: Arc<SharedWatch<CustomResourceDefinition>>,
    namespaces: Arc<SharedWatch<Namespace>>,
    priority_classes: Arc<SharedWatch<PriorityClass>>,
    drivers: Arc<SharedWatch<CSIDriver>>,
    capacities: Arc<SharedWatch<CSIStorageCapacity>>,
    networks: Arc<SharedWatch<NetworkAttachmentDefinition>>,
    survey: Arc<LastSurvey>,
}

impl Default for SiteCaches {
    fn default() -> Self {
        Self {
            nodes: Arc::default(),
            pods: Arc::default(),
            classes: Arc::default(),
            installations: Arc::default(),
            cluster_instancetypes: Arc::default(),
            cluster_preferences: Arc::default(),
            runtime_classes: Arc::default(),
            definitions: Arc::default(),
            namespaces: Arc::default(),
            priority_classes: Arc::default(),
            drivers: Arc::default(),
            capacities: Arc::default(),
            networks: Arc::default(),
            survey: Arc::default(),
            // Only the tenant that has the claim can tell whose machine a volume concerns.
            volumes: SharedWatch::telling_all().into(),
        }
    }
}

/// A KubeVirt cluster, as seen with one set of credentials.
pub(crate) struct Connection {
    client: OwningClient,
    identity: Option<SiteIdentity>,
    survey: Arc<LastSurvey>,
    nodes: Arc<SharedCache<Node>>,
    pods: Arc<SharedCache<Pod>>,
    claims: Arc<Cache<PersistentVolumeClaim>>,
    volumes: Arc<SharedCache<PersistentVolume>>,
    classes: Arc<SharedCache<StorageClass>>,
    services: Arc<Cache<Service>>,
    vms: Arc<Cache<VirtualMachine>>,
    instances: Arc<Cache<VirtualMachineInstance>>,
    migrations: Arc<Cache<VirtualMachineInstanceMigration>>,
    installations: Arc<SharedCache<KubeVirt>>,
    instancetypes: Arc<Cache<VirtualMachineInstancetype>>,
    cluster_instancetypes: Arc<SharedCache<VirtualMachineClusterInstancetype>>,
    preferences: Arc<Cache<VirtualMachinePreference>>,
    cluster_preferences: Arc<SharedCache<VirtualMachineClusterPreference>>,
    data_volumes: Arc<Cache<DataVolume>>,
    own_networks: Arc<Cache<NetworkAttachmentDefinition>>,
    all_networks: Arc<SharedCache<NetworkAttachmentDefinition>>,
    runtime_classes: Arc<SharedCache<RuntimeClass>>,
    definitions: Arc<SharedCache<CustomResourceDefinition>>,
    namespaces: Arc<SharedCache<Namespace>>,
    priority_classes: Arc<SharedCache<PriorityClass>>,
    drivers: Arc<SharedCache<CSIDriver>>,
    capacities: Arc<SharedCache<CSIStorageCapacity>>,
    quotas: Arc<Cache<ResourceQuota>>,
    limit_ranges: Arc<Cache<LimitRange>>,
}

impl Connection {
    /// Starts watching, for VMs in `namespace`, or in all.
    pub(crate) fn start(
        client: OwningClient,
        identity: Option<SiteIdentity>,
        site: &SiteCaches,
        namespace: Option<&str>,
    ) -> Self {
        let everywhere = || Scope::default().optional();
        let here = || Scope::of(namespace);
        let ours = || here().labelled(keys::MACHINE);
        let vms = client.watch(ours(), |vm: &VirtualMachine| owner(vm).map(Change::Machine));
        let instances = client.watch(ours(), |instance: &VirtualMachineInstance| owner(instance).map(Change::Machine));
        let plugged_into = {
            let vms = vms.clone();
            let instances = instances.clone();
            move |claim: &PersistentVolumeClaim| {
                let holds = |spec: &Placed| claims(spec).any(|(_, source)| source.claim_name == name_of(claim));
                let vms = vms.store();
                let instances = instances.store();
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
                let vm = vms.get(namespace_of(migration), &migration.spec.vmi_name);
                vm.and_then(|vm| owner(&*vm)).map(Change::Machine)
            }
        };
        let of_data_volume = {
            let vms = vms.clone();
            move |disk: &DataVolume| {
                let vm = vms.get(namespace_of(disk), &disk.owner_references().first()?.name)?;
                owner(&*vm).map(Change::Machine)
            }
        };
        let plugged_into = Arc::new(plugged_into);
        let of_claim = plugged_into.clone();
        let claims = client.watch(here().optional(), move |claim| of_claim(claim));
        let of_volume = {
            let claims = claims.clone();
            move |volume: &PersistentVolume| {
                volume
                    .claim_key()
                    .and_then(|key| claims.by_key(&key))
                    .map_or(vec![Change::Capacity], |claim| plugged_into(&claim))
            }
        };
        Self {
            survey: site.survey.clone(),
            nodes: client.share(everywhere(), &site.nodes, |_| [Change::Topology]),
            pods: client.share(Pod::scope(), &site.pods, |pod| {
                owner(pod).map(Change::Machine).into_iter().chain([Change::Capacity])
            }),
            volumes: client.share(everywhere(), &site.volumes, of_volume),
            classes: client.share(everywhere(), &site.classes, |_| [Change::Capacity]),
            services: client.watch_services(namespace),
            installations: client.share(everywhere(), &site.installations, |_| [Change::Topology]),
            instancetypes: client.watch(here().optional(), |_| [Change::Capacity]),
            cluster_instancetypes: client.share(everywhere(), &site.cluster_instancetypes, |_| [Change::Capacity]),
            preferences: client.watch(here().optional(), |_| [Change::Capacity]),
            cluster_preferences: client.share(everywhere(), &site.cluster_preferences, |_| [Change::Capacity]),
            own_networks: client.watch(here().optional(), |_| [Change::Topology]),
            all_networks: client.share(everywhere(), &site.networks, |_| [Change::Topology]),
            runtime_classes: client.share(everywhere(), &site.runtime_classes, |_| [Change::Capacity]),
            definitions: client.share(CustomResourceDefinition::scope(), &site.definitions, |_| [Change::Capacity]),
            namespaces: client.share(everywhere(), &site.namespaces, |_| [Change::Capacity]),
            priority_classes: client.share(everywhere(), &site.priority_classes, |_| [Change::Capacity]),
            drivers: client.share(everywhere(), &site.drivers, |_| [Change::Capacity]),
            capacities: client.share(everywhere(), &site.capacities, |_| [Change::Capacity]),
            quotas: client.watch(here().optional(), |_| [Change::Capacity]),
            limit_ranges: client.watch(here().optional(), |_| [Change::Capacity]),
            data_volumes: client.watch(ours().optional(), of_data_volume),
            migrations: client.watch(here().optional(), of_migration),
            claims,
            vms,
            instances,
            identity,
            client,
        }
    }

    /// Deletes the disks that a machine still has, unless they are kept. Returns the names of those that are not.
    async fn remove_disks(&self, id: &VmId) -> Result<Vec<String>, Error> {
        let claims = self.claims.store();
        let mut going = Vec::new();
        for claim in claims.labelled(&id.namespace, keys::MACHINE, &id.machine) {
            match self.client.get_if_ours::<DataVolume>(id, name_of(claim)).await? {
                Some(disk) if disk.annotations().contains_key(keys::KEPT) => continue,
                Some(disk) => drop(self.client.remove(&disk).await?),
                None => {}
            }
            going.push(claim.name_any());
        }
        Ok(going)
    }
}

#[async_trait]
impl Backend for Connection {
    fn inventory(&self) -> Result<Inventory, Unavailable> {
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
            self.preferences.access(),
            self.cluster_preferences.access(),
            self.data_volumes.access(),
            self.own_networks.access(),
            self.all_networks.access(),
            self.runtime_classes.access(),
            self.definitions.access(),
            self.namespaces.access(),
            self.priority_classes.access(),
            self.drivers.access(),
            self.capacities.access(),
            self.quotas.access(),
            self.limit_ranges.access(),
        ];
        availability(&accesses)?;
        let nodes = self.nodes.store_if_readable();
        let snapshot = Snapshot {
            survey: nodes.as_ref().map(|nodes| self.survey.of(nodes)).unwrap_or_default(),
            nodes,
            pods: self.pods.store_if_readable(),
            storage: Storage {
                claims: self.claims.store_if_readable(),
                volumes: self.volumes.store_if_readable(),
                classes: self.classes.store_if_readable(),
                drivers: self.drivers.store(),
                capacities: self.capacities.store_if_readable(),
                ..Storage::default()
            },
            namespaces: self.namespaces.store_if_readable(),
            quotas: self.quotas.store_if_readable(),
            limit_ranges: self.limit_ranges.store_if_readable(),
            priority_classes: self.priority_classes.store_if_readable(),
            vms: self.vms.store(),
            instances: self.instances.store(),
            migrations: self.migrations.store(),
            installations: self.installations.store(),
            instancetypes: self.instancetypes.store(),
            cluster_instancetypes: self.cluster_instancetypes.store(),
            preferences: self.preferences.store(),
            cluster_preferences: self.cluster_preferences.store(),
            data_volumes: self.data_volumes.store(),
            networks: Definitions {
                own: self.own_networks.store_if_readable(),
                all: self.all_networks.store_if_readable(),
            },
            runtime_classes: self.runtime_classes.store(),
            vm_fields: self.definitions.store_if_readable().map(|definitions| fields::of_vms(Some(&definitions))),
            lags: accesses.contains(&Access::Lagging),
            ..Snapshot::default()
        };
        Ok(snapshot.into_inventory())
    }

    fn server(&self) -> &Server {
        &self.client.server
    }

    fn identity(&self) -> Option<&SiteIdentity> {
        self.identity.as_ref()
    }

    async fn exists(&self, id: &VmId) -> Result<bool, Error> {
        if let Some(vm) = self.client.find(&self.vms, id).await? {
            self.vms.remember(vm);
            return Ok(true);
        }
        // An instance that someone has orphaned still runs.
        Ok(self.instances.store().labelled(&id.namespace, keys::MACHINE, &id.machine).next().is_some())
    }

    async fn create(&self, id: &VmId, manifests: &Manifests, user_data: &[u8]) -> Result<(), Error> {
        // Names are checked before anything is written: a foreign VM could mount the Secret, and KubeVirt would
        // adopt a foreign claim and delete it with the VM.
        if let Some(vm) = self.client.claim_name(id, &id.name).await? {
            self.vms.remember(vm);
            return Ok(());
        }
        let disks = manifests.vm["spec"]["dataVolumeTemplates"].as_array().into_iter().flatten();
        for name in disks.filter_map(|template| template["metadata"]["name"].as_str()) {
            if self.client.claim_name::<PersistentVolumeClaim>(id, name).await?.is_some()
                && let Some(disk) = self.client.get_if_ours::<DataVolume>(id, name).await?
            {
                self.client.refuse_kept(&disk, id)?;
            }
        }
        self.client.put_user_data(id, manifests, USER_DATA_KEY, user_data).await?;
        self.vms.remember(self.client.server.create(&manifests.vm).await?);
        Ok(())
    }

    async fn cut_bootstrap_data(&self, vm: &Vm) -> Result<bool, Error> {
        self.client.cut_user_data(vm, USER_DATA_KEY).await
    }

    async fn refence(&self, vm: &Vm, fence: &Selector, zone: &str) -> Result<(), Error> {
        let patch = json!({
            "metadata": {"uid": vm.uid, "annotations": {keys::ZONE: zone, keys::PLANNED_HOST: null}},
            "spec": {"template": {"spec": {"affinity": {"nodeAffinity": {REQUIRED: node_affinity::required(fence)}}}}},
        });
        self.vms.remember(self.client.server.merge(&vm.id.namespace, &vm.id.name, &patch).await?);
        Ok(())
    }

    async fn migrate(&self, vm: &Vm, name: &str, target: Option<&str>) -> Result<(), Error> {
        let can_steer = self.installations.store().iter().all(|kubevirt| kubevirt.can_steer_migrations());
        let node = target.filter(|_| can_steer).and_then(|host| self.nodes.store().get("", host).cloned());
        let migration = mobility::migration(&vm.id, name, node.as_ref().map(|node| &*node.labels));
        self.migrations.remember(self.client.server.create(&migration).await?);
        Ok(())
    }

    async fn cancel_migration(&self, vm: &Vm, name: &str) -> Result<(), Error> {
        match self.migrations.get(&vm.id.namespace, name) {
            Some(migration) => Ok(self.client.server.delete(&*migration, DeleteParams::background()).await?),
            None => Ok(()),
        }
    }

    async fn cancel_eviction(&self, vm: &Vm) -> Result<(), Error> {
        let VmId { namespace, name, .. } = &vm.id;
        let instances = format!("/apis/subresources.kubevirt.io/v1/namespaces/{namespace}/virtualmachineinstances");
        let action = format!("cancel the evacuation of {namespace}/{name}");
        let mark = json!({"evacuationNodeName": vm.host});
        self.client.server.put(&action, &format!("{instances}/{name}/evacuate/cancel"), &mark).await?;
        // Read back, so that the old mark is not taken for a new one while the watch is behind.
        if let Some(instance) = self.client.get_if_ours(&vm.id, name).await? {
            self.instances.remember(instance);
        }
        Ok(())
    }

    async fn set_run_strategy(&self, vm: &Vm, strategy: RunStrategy) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": vm.uid}, "spec": {"runStrategy": strategy, "running": null}});
        self.vms.remember(self.client.server.merge(&vm.id.namespace, &vm.id.name, &patch).await?);
        Ok(())
    }

    async fn abandon(&self, id: &VmId) -> Result<(), Error> {
        // What the VM owns goes with it. A disk may have been orphaned.
        self.remove_disks(id).await?;
        self.client.delete_user_data(id).await
    }

    async fn restart(&self, vm: &Vm, instance: &str) -> Result<(), Error> {
        let running = self.instances.get(&vm.id.namespace, &vm.id.name);
        match running.filter(|running| running.metadata.uid.as_deref() == Some(instance)) {
            Some(running) => Ok(self.client.server.delete(&*running, DeleteParams::background()).await?),
            None => Ok(()),
        }
    }

    async fn keep_data_disks(&self, id: &VmId) -> Result<Vec<String>, Error> {
        data_disks::keep(&self.client, id).await
    }

    async fn halt_stranded(&self, id: &SharedId, stranding: &Stranding<'_>) -> Result<Vec<String>, Error> {
        let halted = json!({"runStrategy": RunStrategy::Halted, "running": null});
        self.client.halt_stranded::<VirtualMachine>(id, stranding, halted).await
    }

    async fn delete(&self, id: &VmId) -> Result<Option<String>, Error> {
        if let Some(vm) = self.client.find(&self.vms, id).await? {
            return self.client.remove(&vm).await.map(Some);
        }
        // An instance or a disk outlives its VM only if someone orphaned it, or the collector is behind.
        if let Some(instance) = self.client.find(&self.instances, id).await? {
            return self.client.remove(&instance).await.map(Some);
        }
        for name in self.remove_disks(id).await? {
            // The cache may be behind, and a wait for a claim that is gone would end at once, again and again.
            let claim = self.client.get_if_ours::<PersistentVolumeClaim>(id, &name).await?;
            if let Some(claim) =
                claim.filter(|claim| claim.owner_references().iter().any(|one| one.kind == "DataVolume"))
            {
                self.client.await_end(&claim, Change::Machine(id.owner.clone()));
                return Ok(Some(describe(&claim)));
            }
        }
        // Last, since every launcher Pod mounts it.
        self.client.delete_user_data(id).await.map(|()| None)
    }

    async fn expose(&self, id: &SharedId, frontend: &Frontend) -> Result<Option<String>, Error> {
        self.client.expose(&self.services, id, frontend).await
    }

    async fn remove_load_balancers(&self, id: &SharedId, name: &str) -> Result<(), Error> {
        self.client.remove_load_balancers(id, name).await
    }

    async fn unexpose(&self, id: &SharedId) -> Result<bool, Error> {
        self.client.unexpose::<Service>(id).await
    }
}
