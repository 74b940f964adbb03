//! Talking to any Kubernetes cluster: requests, caches and kubeconfigs.

mod cache;
mod kubeconfig;
mod server;
mod store;

pub use cache::{Access, Cache, Scope, Source, Tasks, observe_metadata};
pub use kubeconfig::{InvalidKubeconfig, Tenancy, server_identity};
pub use server::{Overseer, RequestError, Server};
pub use store::{Cached, Store, has_label, key_of, name_of, namespace_of};
