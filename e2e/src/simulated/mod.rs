//! Stand-ins for what cannot run without hosts: kubelets, guests, load balancers, storage and the platforms.

pub mod admission;
pub mod attachment;
mod capk;
mod clones;
mod control_planes;
mod crds;
mod evacuation;
mod guests;
mod handler;
mod hosts;
mod hotplug;
mod instances;
mod ipam;
pub mod launcher;
mod meta;
mod migrations;
mod mirror;
mod multus;
mod power;
mod services;
mod storage;
mod subresources;
pub mod target;
mod vm_operator;
mod vms;
mod webhook;
mod work;
mod world;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
pub(crate) use crds::{crds, schemaless_crd};
pub(crate) use hosts::{REAL, as_host};
use mirror::Mirror;
use serde_json::Value;
use tokio::task::JoinSet;
pub(crate) use world::{API_PORT, GuestServers};

use self::{
    meta::{instance_of, itself, named},
    vm_operator::supervisor::Supervisor,
    work::Work,
    world::World,
};
use crate::{
    Api, Settings, StandIn,
    api::known,
    manifests::Object,
    real::{guests::Hypervisor, programs::Programs},
};

/// Starts those of the management cluster.
pub(crate) async fn start(
    tasks: &mut JoinSet<Result<()>>,
    api: Api,
    programs: Arc<Programs>,
    guest_servers: Option<GuestServers>,
    hypervisor: Option<Hypervisor>,
    settings: &Settings,
) -> Result<Arc<World>> {
    let supervisor = match settings.has_vm_operator {
        true => Supervisor::start(&api, tasks).await?,
        false => Default::default(),
    };
    let is_wanted = |kind: &str| settings.has_kubevirt || !is_of_kubevirt(kind);
    let seen = observe(tasks, api, programs, guest_servers, is_wanted).await?;
    let world = Arc::new(World { has_guests: settings.has_guests, hypervisor, supervisor, ..seen });
    let w = &*world;
    let control_plane_of = |cluster: &Value| named(cluster, cluster.text("/spec/controlPlaneRef/name"));
    tasks.spawn(webhook::start(world.clone(), settings.has_kubevirt, &settings.external).await?);
    if let Some(servers) = &w.guest_servers {
        tasks.spawn(guests::run_pods(servers.shared.api.clone()));
    }
    let mut work = Work { world: &world, tasks };
    run_infrastructure(&mut work, &settings.external);
    if settings.imitates(StandIn::VmOperator) {
        vm_operator::run(&mut work);
    }
    work.on(&[(&w.control_planes, itself), (&w.clusters, control_plane_of)], control_planes::initialize);
    work.on(&[(&w.clusters, |cluster| vec![cluster.uid().into()])], control_planes::retire);
    if settings.imitates(StandIn::Ipam) {
        let pool_of = |address: &Value| named(address, address.text("/spec/poolRef/name"));
        work.on(&[(&w.address_claims, itself)], ipam::allocate);
        work.on(&[(&w.address_pools, itself), (&w.given_addresses, pool_of)], ipam::count);
    }
    if settings.imitates(StandIn::Capk) {
        work.on(&[(&w.capk_clusters, itself)], capk::reconcile_cluster);
        work.on(&[(&w.capk_machines, itself)], capk::reconcile_machine);
    }
    Ok(world)
}

/// Starts those of one more KubeVirt cluster. Its guests are always simulated.
pub(crate) async fn start_site(tasks: &mut JoinSet<Result<()>>, api: Api, home: &World) -> Result<()> {
    let is_wanted = |kind: &str| !known(kind).group.ends_with("cluster.x-k8s.io");
    let world = Arc::new(World {
        management: home.api.clone(),
        has_guests: home.has_guests,
        clusters: home.clusters.clone(),
        machines: home.machines.clone(),
        own_guests: home.own_guests.clone(),
        addresses: home.addresses.clone(),
        ..observe(tasks, api, home.programs.clone(), home.guest_servers.clone(), is_wanted).await?
    });
    tasks.spawn(webhook::start(world.clone(), true, &BTreeSet::new()).await?);
    run_infrastructure(&mut Work { world: &world, tasks }, &BTreeSet::new());
    Ok(())
}

/// A world of one API server's wanted kinds, with no guests.
async fn observe(
    tasks: &mut JoinSet<Result<()>>,
    api: Api,
    programs: Arc<Programs>,
    guest_servers: Option<GuestServers>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<World> {
    let mut mirror = async |kind| match is_wanted(kind) {
        true => Mirror::start(&api, kind, tasks).await,
        false => Ok(Mirror::default()),
    };
    Ok(World {
        nodes: mirror("Node").await?,
        pods: mirror("Pod").await?,
        services: mirror("Service").await?,
        claims: mirror("PersistentVolumeClaim").await?,
        volumes: mirror("PersistentVolume").await?,
        classes: mirror("StorageClass").await?,
        quotas: mirror("ResourceQuota").await?,
        data_volumes: mirror("DataVolume").await?,
        vms: mirror("VirtualMachine").await?,
        instances: mirror("VirtualMachineInstance").await?,
        migrations: mirror("VirtualMachineInstanceMigration").await?,
        settings: mirror("KubeVirt").await?,
        clusters: mirror("Cluster").await?,
        machines: mirror("Machine").await?,
        control_planes: mirror("LabControlPlane").await?,
        address_claims: mirror("IPAddressClaim").await?,
        given_addresses: mirror("IPAddress").await?,
        address_pools: mirror("InClusterIPPool").await?,
        capk_clusters: mirror("KubevirtCluster").await?,
        capk_machines: mirror("KubevirtMachine").await?,
        allocating: Default::default(),
        has_guests: false,
        hypervisor: None,
        power: Default::default(),
        supervisor: Default::default(),
        own_guests: Default::default(),
        booted: Default::default(),
        configured: Default::default(),
        addresses: Default::default(),
        management: api.clone(),
        api,
        programs,
        guest_servers,
    })
}

/// Hosts, guests, load balancers, storage and KubeVirt.
fn run_infrastructure(work: &mut Work, external: &BTreeSet<StandIn>) {
    let imitates = |program: StandIn| !external.contains(&program);
    let w = work.world.clone();
    let owner = |object: &Value| named(object, object.text("/metadata/ownerReferences/0/name"));
    let migrated = |migration: &Value| named(migration, migration.text("/spec/vmiName"));
    if imitates(StandIn::Kubelet) {
        work.on(&[(&w.nodes, itself)], hosts::taint);
        work.on(&[(&w.pods, itself)], hosts::run_pod);
    }
    if imitates(StandIn::VirtHandler) {
        work.on(&[(&w.instances, itself)], handler::run_instance);
    }
    if w.hypervisor.is_some() {
        let all = |_: &Value| vec![String::new()];
        work.on(&[(&w.instances, itself)], power::boot);
        work.on(&[(&w.claims, |claim| vec![claim.uid().into()])], power::wipe);
        work.on(&[(&w.services, all), (&w.pods, all)], services::serve);
    } else if w.has_guests {
        work.on(&[(&w.instances, itself)], guests::boot);
        work.on(&[(&w.supervisor.vms, itself)], guests::boot_on_vsphere);
    }
    if imitates(StandIn::LoadBalancer) {
        work.on(&[(&w.services, itself), (&w.supervisor.services, itself)], control_planes::balance);
    }
    if imitates(StandIn::Provisioner) {
        work.on(&[(&w.claims, itself)], storage::provision);
        work.on(&[(&w.volumes, itself)], storage::reclaim);
    }
    if imitates(StandIn::Cdi) {
        work.on(&[(&w.data_volumes, itself), (&w.claims, itself)], storage::import);
    }
    if !imitates(StandIn::VirtController) {
        work.on(&[(&w.migrations, itself)], migrations::hold);
    } else {
        work.on(&[(&w.vms, itself), (&w.instances, itself), (&w.data_volumes, owner)], vms::reconcile);
        work.on(&[(&w.instances, itself), (&w.pods, instance_of), (&w.data_volumes, owner)], instances::reconcile);
        work.on(&[(&w.instances, itself), (&w.pods, instance_of)], hotplug::reconcile);
        work.on(&[(&w.migrations, migrated), (&w.instances, itself), (&w.pods, instance_of)], migrations::reconcile);
        work.on(&[(&w.migrations, migrated), (&w.instances, itself)], evacuation::reconcile);
        work.on(&[(&w.nodes, itself)], evacuation::clear_host);
    }
}

fn is_of_kubevirt(kind: &str) -> bool {
    known(kind).group.ends_with("kubevirt.io") || kind.starts_with("Kubevirt")
}
