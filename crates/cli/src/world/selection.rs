//! The flags that say what to read and what to show.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use berth_api::did_you_mean;
use berth_fleet::Management;
use berth_model::ObjectKey;
use berth_runtime::{config_of, default_config};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::route::{SiteFiles, sites_of};
use crate::{
    input::{Files, Paths},
    terminal::Warnings,
};

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Input")]
pub(crate) struct Selection {
    /// Read YAML or JSON from a file, a directory, or - for stdin. Repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-", value_hint = clap::ValueHint::AnyPath)]
    pub files: Vec<PathBuf>,
    /// Read the subdirectories of each directory too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Read the hosts, disks and VMs of the site with this kubeconfig Secret from here, not from -f. Repeatable
    #[arg(long = "site", value_name = "SECRET=FILE|DIR", value_parser = site_and_path)]
    sites: Vec<(String, PathBuf)>,
    /// Read the cluster of this kubeconfig, and lay any files over it
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Read the cluster of this context, and lay any files over it
    #[arg(long)]
    context: Option<String>,
    /// Show this namespace, and use it for objects that have none
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Show only the Cluster of this name
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// A Cluster with no site that answers is left out, and is no error.
    #[arg(skip)]
    pub(super) tolerates_silence: bool,
}

pub(crate) fn site_and_path(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(secret, path)| !secret.is_empty() && !path.is_empty());
    parts
        .map(|(secret, path)| (secret.into(), path.into()))
        .ok_or("write it as SECRET=FILE, such as dc2=dc2-nodes.yaml")
}

impl Selection {
    pub(super) fn of(cluster: &ObjectKey) -> Self {
        Self { namespace: Some(cluster.namespace.clone()), cluster: Some(cluster.name.clone()), ..Self::default() }
    }

    /// For a question about hosts, which all namespaces share. A namespace that is named still comes first.
    pub(crate) fn across_namespaces(self) -> Self {
        Self { all_namespaces: self.all_namespaces || self.namespace.is_none(), ..self }
    }

    pub(crate) fn tolerating_silence(self) -> Self {
        Self { tolerates_silence: true, ..self }
    }

    /// The live cluster if there is one, the namespace for objects that have none, and the files.
    pub(super) async fn open(&self, warnings: &Warnings) -> Result<(Option<Config>, String, Files)> {
        // Files alone are read alone, whatever the environment says.
        let config = match (&self.kubeconfig, &self.context) {
            (None, None) if !self.files.is_empty() => None,
            (kubeconfig, context) => {
                Some(live_config(kubeconfig.as_deref(), context.clone(), ", or files with -f").await?)
            }
        };
        let usual = config.as_ref().map_or("default", |config| &config.default_namespace);
        let namespace = self.namespace.as_deref().unwrap_or(usual).to_owned();
        let files = Files::read(Paths { given: &self.files, is_recursive: self.recursive }, &namespace, warnings)?;
        Ok((config, namespace, files))
    }

    /// The files of each site that has its own, by the name of its Secret.
    pub(super) fn site_files(
        &self,
        management: &Management,
        namespace: &str,
        warnings: &Warnings,
    ) -> Result<SiteFiles> {
        let mut paths: BTreeMap<&String, Vec<PathBuf>> = BTreeMap::new();
        self.sites.iter().for_each(|(secret, path)| paths.entry(secret).or_default().push(path.clone()));
        let mut known = BTreeSet::new();
        for berth_cluster in management.berth_clusters.iter().filter(|_| !paths.is_empty()) {
            let sites = sites_of(management, berth_cluster);
            known.extend(sites.iter().map(|site| berth_cluster.spec.site_label(site).to_owned()));
        }
        let read = |(secret, paths): (&String, Vec<PathBuf>)| {
            let guess = did_you_mean(secret, known.iter().map(String::as_str));
            ensure!(
                known.contains(secret),
                "--site: no BerthCluster has a site with the kubeconfig Secret {secret}{guess}"
            );
            Ok((
                secret.clone(),
                Files::read(Paths { given: &paths, is_recursive: self.recursive }, namespace, warnings)?,
            ))
        };
        paths.into_iter().map(read).collect()
    }

    /// `usual` are the namespaces to show when no flag names any; `None` for all.
    pub(super) fn view(&self, usual: Option<BTreeSet<String>>) -> View {
        let namespaces = self.namespace.clone().map(|namespace| [namespace].into()).or(usual);
        View { namespaces: if self.all_namespaces { None } else { namespaces }, cluster: self.cluster.clone() }
    }
}

/// As kubectl finds it. `alternative` ends the advice for when there is none.
pub(crate) async fn live_config(
    kubeconfig: Option<&Path>,
    context: Option<String>,
    alternative: &str,
) -> Result<Config> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    match (kubeconfig, &options.context) {
        (Some(path), _) => read_kubeconfig(path, &options).await,
        (None, Some(_)) => config_of(Kubeconfig::read().map_err(shallow)?, &options).await.map_err(shallow),
        (None, None) => default_config()
            .await
            .ok()
            .with_context(|| format!("found no usable kubeconfig; give --kubeconfig{alternative}")),
    }
}

pub(super) async fn read_kubeconfig(path: &Path, options: &KubeConfigOptions) -> Result<Config> {
    config_of(Kubeconfig::read_from(path).map_err(shallow)?, options).await.map_err(shallow)
}

/// A YAML parser's message quotes the lines around a mistake, which here may be credentials.
fn shallow(error: kube::config::KubeconfigError) -> anyhow::Error {
    match error {
        kube::config::KubeconfigError::Parse(_) => anyhow::anyhow!("the kubeconfig cannot be parsed"),
        other => anyhow::anyhow!("cannot use the kubeconfig: {other}"),
    }
}

/// Which Clusters are shown. The others still hold their room.
pub(crate) struct View {
    pub(super) namespaces: Option<BTreeSet<String>>,
    pub cluster: Option<String>,
}

impl View {
    pub(crate) fn shows(&self, namespace: &str, cluster: &str) -> bool {
        self.shows_namespace(namespace) && self.cluster.as_ref().is_none_or(|shown| shown == cluster)
    }

    pub(crate) fn shows_namespace(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|shown| shown.contains(namespace))
    }
}
