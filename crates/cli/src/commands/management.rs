//! The flags of a command that works on a live management cluster, and reads no files.

use std::path::PathBuf;

use anyhow::Result;
use berth_model::ObjectKey;
use kube::Config;

use crate::world::live_config;

#[derive(clap::Args)]
pub(super) struct ManagementFlags {
    /// The kubeconfig of the management cluster
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Its context
    #[arg(long)]
    context: Option<String>,
    /// The Cluster's namespace there
    #[arg(short, long)]
    namespace: Option<String>,
}

impl ManagementFlags {
    /// Returns the way to that cluster, and the key of the object there that has this name.
    pub(super) async fn locate(&self, name: &str) -> Result<(Config, ObjectKey)> {
        let config = live_config(self.kubeconfig.as_deref(), self.context.clone(), "").await?;
        let key = ObjectKey::new(self.namespace.as_deref().unwrap_or(&config.default_namespace), name);
        Ok((config, key))
    }
}
