//! What a whole plan has found, on its way to the groups' status.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::Finding;
use berth_fleet::{Health, Outcome};
use berth_model::ObjectKey;
use berth_placement::PoolId;

pub(crate) struct Findings {
    pub outcome: Arc<Outcome>,
    /// In the order of the outcome's Clusters.
    pub health: Vec<Health>,
    pub capacity: BTreeMap<PoolId, u32>,
    /// In the order of the outcome's Clusters.
    pub news: Vec<News>,
    /// The Clusters that have no site which answers.
    pub cut_off: Vec<(ObjectKey, Finding)>,
}

/// What there is to tell on one Cluster's group.
pub(crate) enum News {
    Nothing,
    Paused,
    /// With a write that could not be made for the Cluster.
    Planned {
        failure: Option<Finding>,
    },
}
