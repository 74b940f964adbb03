//! Reads Cluster API's objects as pools of machines, and says which VM each machine becomes.

pub(crate) mod address_pools;
pub(crate) mod addresses;
pub(crate) mod control_planes;
pub(crate) mod drain_policy;
pub(crate) mod management;
pub(crate) mod member;
pub(crate) mod reader;
pub(crate) mod site;
pub(crate) mod spec;
pub(crate) mod tenant;
pub(crate) mod trouble;
pub(crate) mod vms;
