//! Talking to any Kubernetes cluster: kubeconfigs, requests, watches, caches, a work queue and leader election.

mod cache;
mod client;
mod connections;
mod documents;
mod election;
mod kubeconfig;
mod proxy;
mod queue;
mod retry;
mod server;
mod sharing;
mod tasks;
mod unparsed;
mod watch;

pub use cache::{Access, Cache};
pub use election::{Election, LeaseTimes};
pub use kubeconfig::{InvalidKubeconfig, Tenancy, server_identity};
pub use proxy::{config_of, default_config};
pub use queue::{Failure, Meter, Phase, Queue, Worker, queue};
pub use server::{RequestError, RequestHooks, Server};
pub use sharing::{SharedCache, SharedWatch};
pub use tasks::Tasks;
pub use watch::{MetadataEvent, observe_metadata};
