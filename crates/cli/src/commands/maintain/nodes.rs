//! What a job does to its hosts' Nodes. Each change is safe to repeat.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, Error, Result, bail, ensure};
use berth_api::{did_you_mean, keys};
use berth_fleet::{RUNS_VMS, Tenant};
use berth_model::Scope;
use berth_placement::HostId;
use berth_runtime::{RequestError, Server};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::world::{Region, World, live_config};

/// A kubelet and KubeVirt write their Node too.
const ATTEMPTS: usize = 10;

/// By site.
pub(super) struct Nodes(BTreeMap<Arc<str>, Server>);

fn taints(node: &Node) -> Vec<Taint> {
    node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default()
}

fn set_taint(patch: &mut Value, node: &Node, is_wanted: bool) {
    let (own, mut others): (Vec<_>, Vec<_>) = taints(node).into_iter().partition(|taint| taint.key == keys::UNPATCHED);
    if own.is_empty() == is_wanted {
        let taint = Taint { key: keys::UNPATCHED.into(), effect: "PreferNoSchedule".into(), ..Taint::default() };
        others.extend(is_wanted.then_some(taint));
        patch["spec"]["taints"] = json!(others);
    }
}

/// It asks for a list of one, since a tenant may list Nodes but not get them.
async fn uid(server: &Server, host: &HostId) -> Result<Option<String>> {
    let scope = Scope { fields: Some(format!("metadata.name={}", host.node)), ..Scope::default() };
    let nodes: Vec<Node> = server.list(&scope).await?;
    Ok(nodes.first().and_then(Node::uid))
}

fn with_advice(error: RequestError, host: &HostId) -> Error {
    if !error.is_forbidden() {
        return error.into();
    }
    Error::from(error)
        .context(format!("give a user who may drain hosts, with --site-kubeconfig {}=FILE", host.site.name))
}

impl Nodes {
    pub(super) async fn new(world: &World, regions: &[Region<'_>], kubeconfigs: &[(String, PathBuf)]) -> Result<Self> {
        let sites = world.regions.iter().flatten().flat_map(Tenant::sites).filter(|site| !site.id.is_unseen);
        let found = sites.filter_map(|site| Some((site.id.name.clone(), world.lookup.server(site)?.clone())));
        let mut servers: BTreeMap<_, _> = found.collect();
        for (site, path) in kubeconfigs {
            let guess = did_you_mean(site, servers.keys().map(|name| &**name));
            let host = regions.iter().flat_map(Region::hosts).find(|host| *host.id.site.name == **site);
            let Some((server, host)) = servers.get_mut(site.as_str()).zip(host) else {
                bail!("--site-kubeconfig: no site {site} shows its hosts{guess}");
            };
            let given = Server::new(live_config(Some(path), None, "").await?)?;
            // Sites may have hosts of the same names, so with the wrong file a host would be patched while its VMs run.
            let expected = uid(server, &host.id).await?;
            ensure!(
                expected.is_some() && expected == uid(&given, &host.id).await?,
                "--site-kubeconfig: the current context of {} leads to another cluster than site {site}; give that site's own",
                path.display()
            );
            *server = given;
        }
        Ok(Self(servers))
    }

    pub(super) fn server(&self, host: &HostId) -> Result<&Server> {
        let site = &host.site.name;
        self.0
            .get(site)
            .with_context(|| format!("site {site} of host {} does not answer, or shows no hosts", host.node))
    }

    pub(super) async fn get(&self, host: &HostId) -> Result<Option<Node>> {
        self.server(host)?.get("", &host.node).await.map_err(|error| with_advice(error, host))
    }

    /// Returns whether there is such a Node.
    async fn edit(&self, host: &HostId, change: impl Fn(&mut Value, &Node)) -> Result<bool> {
        let mut attempts = 1..;
        loop {
            let Some(node) = self.get(host).await? else { return Ok(false) };
            let mut patch = Value::Null;
            change(&mut patch, &node);
            if patch.is_null() {
                return Ok(true);
            }
            match self.server(host)?.update(&node, patch).await {
                Err(error) if error.is_conflict() && attempts.next() < Some(ATTEMPTS) => {}
                written => return written.map(|_| true).map_err(|error| with_advice(error, host)),
            }
        }
    }

    /// Has new VMs prefer other hosts, or ends that.
    pub(super) async fn mark_unpatched(&self, host: &HostId, is_unpatched: bool) -> Result<()> {
        self.edit(host, |patch, node| set_taint(patch, node, is_unpatched)).await.map(drop)
    }

    /// The mark goes in the same write, so that no crash leaves it in doubt whose cordon this is.
    pub(super) async fn cordon(&self, host: &HostId) -> Result<()> {
        let cordon = |patch: &mut Value, node: &Node| {
            if node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
                patch["spec"]["unschedulable"] = true.into();
                patch["metadata"]["annotations"][keys::MAINTENANCE_CORDON] = keys::OWN_MARK.into();
            }
        };
        let exists = self.edit(host, cordon).await?;
        ensure!(exists, "there is no Node {}; bring it back, or end the job with --abort", host.node);
        Ok(())
    }

    /// Lifts the cordon if it is Berth's.
    pub(super) async fn release(&self, host: &HostId, is_unpatched: bool) -> Result<()> {
        let release = |patch: &mut Value, node: &Node| {
            set_taint(patch, node, is_unpatched);
            if node.annotations().contains_key(keys::MAINTENANCE_CORDON) {
                patch["spec"]["unschedulable"] = Value::Null;
                patch["metadata"]["annotations"][keys::MAINTENANCE_CORDON] = Value::Null;
            }
        };
        self.edit(host, release).await.map(drop)
    }

    /// The error says why the host cannot run VMs yet.
    pub(super) async fn check_ready(&self, host: &HostId) -> Result<()> {
        let name = &host.node;
        let node = self.get(host).await?.with_context(|| format!("there is no Node {name}"))?;
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        ensure!(
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            "Node {name} is not ready"
        );
        ensure!(
            node.labels().get(RUNS_VMS).is_none_or(|value| value == "true"),
            "KubeVirt does not call host {name} schedulable; see to its virt-handler"
        );
        Ok(())
    }
}
