//! The real programs. Each that the lab starts listens on a loopback address only.

pub(crate) mod cluster_api;
pub(crate) mod clusterctl;
pub(crate) mod guests;
pub(crate) mod isolation;
pub(crate) mod kubernetes;
pub(crate) mod manager;
pub(crate) mod network;
pub(crate) mod pki;
pub(crate) mod programs;
pub(crate) mod provider_pods;
