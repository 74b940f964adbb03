//! How much the storage classes can still provision, as their CSI drivers publish it.

use berth_api::{LabelSelector, Quantity, Rounding, partial_resource};
use berth_model::{Cached, Store, name_of};
use berth_placement::{ClassRoom, Requirement, Segment, Selector, SelectorTerm, SiteId};
use serde::Deserialize;

use super::{Storage, StorageClass};

partial_resource! {
    pub(crate) struct CSIDriver("storage.k8s.io", "v1", "csidrivers", ClusterResourceScope) {
        spec: DriverSpec,
    }
}

partial_resource! {
    pub(crate) struct CSIStorageCapacity("storage.k8s.io", "v1", "csistoragecapacities", NamespaceResourceScope) {
        storage_class_name: String,
        node_topology: Option<LabelSelector>,
        capacity: Option<Quantity>,
        maximum_volume_size: Option<Quantity>,
    }
}

impl Cached for CSIDriver {}

impl Cached for CSIStorageCapacity {
    fn trim(&mut self) {
        (self.metadata.labels, self.metadata.owner_references) = (None, None);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DriverSpec {
    storage_capacity: bool,
}

impl CSIStorageCapacity {
    /// With no topology, no host reaches it.
    pub(super) fn reach(&self) -> Selector {
        let Some(topology) = &self.node_topology else { return Selector::nowhere() };
        let labels = topology.match_labels.iter().map(|(key, value)| (key, "In", vec![value.clone()]));
        let expressions =
            topology.match_expressions.iter().map(|one| (&one.key, one.operator.as_str(), one.values.clone()));
        let requirements = labels.chain(expressions).map(|(key, operator, values)| Requirement {
            key: key.clone(),
            operator: operator.into(),
            values,
        });
        let term = SelectorTerm { match_expressions: requirements.collect(), match_fields: Vec::new() };
        match term.match_expressions.is_empty() {
            true => Selector::anywhere(),
            false => Selector::parse(&[term]).unwrap_or_else(|_| Selector::nowhere()),
        }
    }

    fn segment(&self) -> Segment {
        let [capacity, largest] =
            [&self.capacity, &self.maximum_volume_size].map(|amount| amount.as_ref()?.units(Rounding::Down).ok());
        let largest = largest.or(capacity).unwrap_or(0);
        // One that gives only the largest size sets no limit on the sum.
        let unlimited = if largest > 0 { i64::MAX >> 15 } else { 0 };
        Segment { reach: self.reach(), free: capacity.unwrap_or(unlimited), largest }
    }
}

impl Storage {
    pub(super) fn capacities_of<'a>(&'a self, class: &'a StorageClass) -> impl Iterator<Item = &'a CSIStorageCapacity> {
        let all = self.capacities.iter().flat_map(Store::iter).map(|capacity| &**capacity);
        all.filter(|capacity| capacity.storage_class_name == name_of(class))
    }

    /// Whether the scheduler looks at the class's capacity. Files may have that and leave out the driver.
    pub(super) fn is_limited(&self, class: &StorageClass) -> bool {
        let driver = self.drivers.get("", &class.provisioner);
        class.binds_late()
            && driver.map_or_else(|| self.capacities_of(class).next().is_some(), |driver| driver.spec.storage_capacity)
    }

    /// Whether it does, and Berth can too.
    pub(super) fn tells_room(&self, class: &StorageClass) -> bool {
        self.capacities.is_some() && self.is_limited(class)
    }

    pub(crate) fn class_rooms(&self, site: &SiteId) -> Vec<ClassRoom> {
        let room = |class: &StorageClass| ClassRoom {
            site: site.clone(),
            class: name_of(class).into(),
            segments: self.capacities_of(class).map(CSIStorageCapacity::segment).collect(),
            is_reclaimed: class.reclaim_policy != "Retain",
        };
        self.classes
            .iter()
            .flat_map(Store::iter)
            .map(|class| &**class)
            .filter(|class| self.tells_room(class))
            .map(room)
            .collect()
    }
}
