//! What the reconcilers share. Nothing here reconciles.

pub(crate) mod address_pools;
pub(crate) mod agenda;
pub(crate) mod caches;
pub(crate) mod control_planes;
pub(crate) mod damping;
pub(crate) mod findings;
pub(crate) mod links;
mod pace;
pub(crate) mod queues;
mod quiet;
pub(crate) mod regions;
pub(crate) mod secrets;
