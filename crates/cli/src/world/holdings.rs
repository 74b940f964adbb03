//! What Berth has created, wherever a Cluster leads, and the owners that are left.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use berth_backends::{Creation, creations, load_identity};
use berth_fleet::Management;
use berth_model::{key_of, namespace_of};
use berth_runtime::{Server, server_identity};
use kube::Config;

use super::{
    Selection, View,
    live::Live,
    read_management,
    route::{Route, records_of, sites_of},
    selection::read_kubeconfig,
};
use crate::{input::Files, terminal::Warnings};

pub(crate) struct Holdings {
    /// Each with the name of its site's Secret, unless it is in the management cluster or in the files of `-f`.
    pub creations: BTreeSet<(Option<String>, Creation)>,
    /// The places that could not be searched, or not wholly, each with the reason.
    pub unsearched: Vec<String>,
    pub management: Management,
    /// Set if only this namespace of the management cluster could be read.
    pub only: Option<String>,
    pub view: View,
}

impl Holdings {
    /// `elsewhere` is the kubeconfig of one more infrastructure cluster.
    pub(crate) async fn load(selection: &Selection, elsewhere: Option<&Path>) -> Result<Self> {
        let warnings = Warnings::default();
        let (config, namespace, files) = selection.open(&warnings).await?;
        let Some(config) = config else {
            ensure!(
                elsewhere.is_none(),
                "--infrastructure-kubeconfig needs a live cluster; give --kubeconfig or --context"
            );
            let management = Management::load(&files, None).await?;
            let mut all = BTreeSet::new();
            let own = selection.site_files(&management, &namespace, &warnings)?;
            for (site, files) in own.iter().map(|(secret, files)| (Some(secret), files)).chain([(None, &files)]) {
                all.extend(creations(files, None).await?.0.into_iter().map(|creation| (site.cloned(), creation)));
            }
            return Ok(Self {
                creations: all,
                unsearched: Vec::new(),
                management,
                only: None,
                view: selection.view(None),
            });
        };
        let identity = server_identity(&config);
        let live = Live { server: Server::new(config)?, files: &files };
        let view = selection.view(Some([namespace.clone()].into()));
        let (management, only) = read_management(&live, &view, &namespace).await?;

        let mut search =
            Search { files: &files, found: BTreeSet::new(), unsearched: Vec::new(), labels: [(identity, None)].into() };
        search
            .add("the management cluster", None, live.server.clone(), only)
            .await
            .context("the management cluster")?;
        let mut known = BTreeSet::new();
        for berth_cluster in
            management.berth_clusters.iter().filter(|found| view.shows_namespace(namespace_of(&***found)))
        {
            let records = records_of(&management, berth_cluster);
            for site in &sites_of(&management, berth_cluster) {
                let label = berth_cluster.spec.site_label(site);
                let name = format!("site {label} of BerthCluster {}", key_of(&**berth_cluster));
                let searched = async {
                    let route = Route::to(berth_cluster, site, &live).await?;
                    let Some(tenancy) = &route.external else { return Ok(()) };
                    let there = Live { server: Server::new(tenancy.config.clone())?, files: &files };
                    let identity = load_identity(&there, &route.vm_namespace).await?;
                    records
                        .check(berth_cluster, site, identity.as_deref())
                        .map_err(|changed| anyhow!(changed.message))?;
                    if known.insert(route.credentials()) {
                        search.add_external(&name, label, tenancy.config.clone(), &route.vm_namespace).await?;
                    }
                    anyhow::Ok(())
                };
                if let Err(error) = searched.await {
                    search.unsearched.push(format!("{name}: {error:#}"));
                }
            }
        }
        if let Some(path) = elsewhere {
            let config = read_kubeconfig(path, &Default::default()).await?;
            let name = path.display().to_string();
            search.add_external(&name, &name, config.clone(), &config.default_namespace).await.context(name.clone())?;
        }
        // Owners are read again, so that a machine made meanwhile does not look like a leftover.
        let management = Management::load(&live, only).await?;
        Ok(Self {
            creations: search.found,
            unsearched: search.unsearched,
            management,
            only: only.map(Into::into),
            view,
        })
    }
}

struct Search<'a> {
    files: &'a Files,
    found: BTreeSet<(Option<String>, Creation)>,
    unsearched: Vec<String>,
    /// What each server is called, so that an object which two routes lead to is told once.
    labels: BTreeMap<String, Option<String>>,
}

impl Search<'_> {
    async fn add_external(&mut self, name: &str, label: &str, config: Config, namespace: &str) -> Result<()> {
        let site = self.labels.entry(server_identity(&config)).or_insert(Some(label.into())).clone();
        self.add(name, site, Server::new(config)?, Some(namespace)).await
    }

    async fn add(&mut self, name: &str, site: Option<String>, server: Server, namespace: Option<&str>) -> Result<()> {
        let live = Live { server, files: self.files };
        let (found, is_complete) = creations(&live, namespace).await?;
        if !is_complete {
            self.unsearched.push(format!("{name}: may not list Secrets or claims"));
        }
        self.found.extend(found.into_iter().map(|creation| (site.clone(), creation)));
        Ok(())
    }
}
