//! Everything that Berth, or a guest cluster's drivers, have created in an infrastructure cluster.

use berth_api::keys;
use berth_model::{Cached, ObjectKey, Scope, Source, name_of, namespace_of};
use kube::ResourceExt;

use crate::{
    guest_made::{TENANT_SERVICE, is_guests_disk},
    kubevirt,
    ownership::{Secret, owner},
    service::{Service, VirtualMachineService},
    storage::PersistentVolumeClaim,
    vm_operator,
};

/// An object made for a machine or a cluster.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Creation {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its kind.
    pub kind: String,
    /// Its kind's group and version.
    pub api_version: String,
    /// What it was made for.
    pub proof: Proof,
    /// The `namespace/name` of that, if the object says.
    pub owner: Option<ObjectKey>,
    /// It is a data disk that Berth has made outlast its machine.
    pub is_kept: bool,
}

/// The value of the label that says whose an object is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// A BerthMachine's.
    Machine(String),
    /// A Cluster's.
    Cluster(String),
    /// The name of the Cluster whose driver made it. Empty if it does not say.
    Guest(String),
}

struct Search<'a, S> {
    source: &'a S,
    namespace: Option<&'a str>,
    found: Vec<Creation>,
}

impl<S: Source> Search<'_, S> {
    /// Returns whether the kind could be read.
    async fn add<K: Cached>(&mut self, label: &str, proof: fn(String) -> Proof) -> Result<bool, S::Error> {
        let scope = Scope::of(self.namespace).labelled(label);
        self.add_those(scope, |object: &K| object.labels().get(label).cloned().map(proof)).await
    }

    async fn add_those<K: Cached>(
        &mut self,
        scope: Scope,
        proof: impl Fn(&K) -> Option<Proof>,
    ) -> Result<bool, S::Error> {
        let store = self.source.load::<K>(scope.optional()).await?;
        for object in store.iter().flat_map(|store| store.iter()).map(|object| &**object) {
            self.found.extend(proof(object).map(|proof| Creation {
                namespace: namespace_of(object).into(),
                name: name_of(object).into(),
                kind: K::kind(&()).into(),
                api_version: K::api_version(&()).into(),
                proof,
                owner: owner(object),
                is_kept: object.annotations().contains_key(keys::KEPT),
            }));
        }
        Ok(store.is_some())
    }
}

fn of_guest(object: &impl ResourceExt) -> Proof {
    Proof::Guest(object.labels().get(keys::capi::CLUSTER_NAME).cloned().unwrap_or_default())
}

/// Lists them in `namespace`, or in all. Also says whether the kinds that every cluster has could be read.
pub async fn creations<S: Source>(source: &S, namespace: Option<&str>) -> Result<(Vec<Creation>, bool), S::Error> {
    let mut search = Search { source, namespace, found: Vec::new() };
    let is_complete = search.add::<Secret>(keys::MACHINE, Proof::Machine).await?
        & search.add::<PersistentVolumeClaim>(keys::MACHINE, Proof::Machine).await?;
    search.add::<kubevirt::VirtualMachine>(keys::MACHINE, Proof::Machine).await?;
    search.add::<kubevirt::DataVolume>(keys::MACHINE, Proof::Machine).await?;
    search.add::<vm_operator::VirtualMachine>(keys::MACHINE, Proof::Machine).await?;
    search.add::<Service>(keys::CLUSTER, Proof::Cluster).await?;
    search.add::<VirtualMachineService>(keys::CLUSTER, Proof::Cluster).await?;
    search.add::<vm_operator::VirtualMachineGroup>(keys::CLUSTER, Proof::Cluster).await?;
    search.add::<vm_operator::VirtualMachineSetResourcePolicy>(keys::CLUSTER, Proof::Cluster).await?;
    let is_balancer = |service: &Service| service.labels().contains_key(TENANT_SERVICE).then(|| of_guest(service));
    search.add_those(Scope::of(namespace).labelled(TENANT_SERVICE), is_balancer).await?;
    search.add_those(Scope::of(namespace), |disk| is_guests_disk(disk).then(|| of_guest(disk))).await?;
    Ok((search.found, is_complete))
}
