//! Everything that Berth has created in an infrastructure cluster, on any backend.

use berth_api::keys;
use kube::ResourceExt;

use crate::{
    cluster::{Cached, Scope, Source, name_of, namespace_of},
    kubevirt,
    service::{Service, VirtualMachineService},
    steward::{Secret, owner},
    storage::PersistentVolumeClaim,
    vm_operator,
};

/// An object with one of Berth's labels.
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
    pub owner: Option<String>,
}

/// The value of the label that says whose an object is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// A BerthMachine's.
    Machine(String),
    /// A Cluster's.
    Cluster(String),
}

struct Search<'a, S> {
    source: &'a S,
    namespace: Option<&'a str>,
    found: Vec<Creation>,
}

impl<S: Source> Search<'_, S> {
    /// Returns whether the kind could be read.
    async fn add<K: Cached>(&mut self, label: &str, proof: fn(String) -> Proof) -> Result<bool, S::Error> {
        let store = self.source.load::<K>(Scope::of(self.namespace).labelled(label).optional()).await?;
        for object in store.iter().flat_map(|store| store.iter()).map(|object| &**object) {
            self.found.extend(object.labels().get(label).map(|id| Creation {
                namespace: namespace_of(object).into(),
                name: name_of(object).into(),
                kind: K::kind(&()).into(),
                api_version: K::api_version(&()).into(),
                proof: proof(id.clone()),
                owner: owner(object),
            }));
        }
        Ok(store.is_some())
    }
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
    Ok((search.found, is_complete))
}
