//! Which VMs, disks and Secrets have outlived their owner?

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, ensure};
use berth_api::names;
use berth_backends::{Creation, Proof};
use berth_fleet::owner_named;
use berth_model::{ObjectKey, name_of, namespace_of};
use serde::Serialize;

use super::Answer;
use crate::{
    terminal::{self, BAD, Format, PLAIN, counted, paragraph},
    world::{Holdings, Selection},
};

const EXAMPLES: &str = "\
It deletes nothing, and ends with status 1 if it finds any or cannot search a site. Another management
cluster's objects look like leftovers from here, as after `clusterctl move`.

Examples:
  berth orphans -A
  berth orphans -A --infrastructure-kubeconfig tenant.kubeconfig -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Also search this kubeconfig's namespace, for an infrastructure cluster that no Cluster names any more
    #[arg(long, value_name = "FILE")]
    infrastructure_kubeconfig: Option<PathBuf>,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    orphans: Vec<Orphan<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    unsearched: &'a [String],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Orphan<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    owner_kind: &'a str,
    owner: ObjectKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    site: Option<&'a str>,
    /// It is a data disk that Berth has kept on purpose.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    kept: bool,
}

pub(crate) async fn run(selection: &Selection, options: &Options) -> Result<Answer> {
    let holdings = Holdings::load(selection, options.infrastructure_kubeconfig.as_deref()).await?;
    ensure!(holdings.view.cluster.is_none(), "a leftover has no Cluster to be chosen by; remove --cluster");
    let report = Report { orphans: orphans(&holdings), unsearched: &holdings.unsearched };
    terminal::report(options.output, &report, || text(&report))?;
    Ok(Answer::well_if(report.orphans.is_empty() && report.unsearched.is_empty()))
}

fn orphans(Holdings { creations, management, only, view, .. }: &Holdings) -> Vec<Orphan<'_>> {
    let machines = management
        .berth_machines
        .iter()
        .map(|machine| names::machine_id(namespace_of(&**machine), name_of(&**machine)));
    let clusters = management.clusters.iter().map(|cluster| (namespace_of(&**cluster), name_of(&**cluster)));
    // A BerthCluster that outlasts its Cluster is still cleaning up.
    let ending = management
        .berth_clusters
        .iter()
        .filter_map(|found| Some((namespace_of(&**found), owner_named(&**found, "Cluster")?)));
    let clusters = clusters.chain(ending).map(|(namespace, name)| Proof::Cluster(names::cluster_id(namespace, name)));
    let guests = management.clusters.iter().map(|cluster| Proof::Guest(name_of(&**cluster).into()));
    let owners: BTreeSet<_> = machines.map(Proof::Machine).chain(clusters).chain(guests).collect();

    // A guest's disk that names no cluster may belong to any that is still in its namespace.
    let owned = creations.iter().filter(|(_, creation)| owners.contains(&creation.proof));
    let in_use: BTreeSet<_> = owned.map(|(site, creation)| (site, &creation.namespace)).collect();
    let may_be_owned = |site, creation: &Creation| {
        creation.proof == Proof::Guest(String::new()) && in_use.contains(&(site, &creation.namespace))
    };
    let ownerless = creations
        .iter()
        .filter(|(site, creation)| {
            creation.is_kept || !(owners.contains(&creation.proof) || may_be_owned(site, creation))
        })
        .map(orphan);
    let is_shown = |orphan: &Orphan| {
        let home = orphan.owner.namespace.as_str();
        only.as_ref().is_none_or(|readable| readable == home)
            && (view.shows_namespace(home) || view.shows_namespace(orphan.namespace))
    };
    ownerless.filter(is_shown).collect()
}

fn orphan((site, creation): &(Option<String>, Creation)) -> Orphan<'_> {
    let (owner_kind, id) = match &creation.proof {
        Proof::Machine(id) => ("BerthMachine", id),
        Proof::Cluster(id) | Proof::Guest(id) => ("Cluster", id),
    };
    let Creation { api_version, kind, namespace, name, owner, .. } = creation;
    Orphan {
        api_version,
        kind,
        namespace,
        name,
        owner_kind,
        site: site.as_deref(),
        kept: creation.is_kept,
        owner: owner.clone().unwrap_or_else(|| names_in(id)),
    }
}

/// As far as an id, which may have been shortened, still shows them.
fn names_in(id: &str) -> ObjectKey {
    let (namespace, name) = id.split_once('_').unwrap_or(("", id));
    ObjectKey::new(namespace, name)
}

fn text(Report { orphans, unsearched }: &Report) -> String {
    let gaps: String = unsearched.iter().map(|gap| paragraph(BAD, &format!("Could not search {gap}"), 2)).collect();
    match (orphans.is_empty(), gaps.is_empty()) {
        (true, true) => "Found no leftovers.\n".into(),
        (true, false) => gaps,
        (false, _) => table(orphans) + &gaps,
    }
}

fn table(orphans: &[Orphan]) -> String {
    let row = |orphan: &Orphan| {
        let owner = format!("{} {}", orphan.owner_kind, orphan.owner);
        [orphan.namespace, orphan.kind, orphan.name, &owner, orphan.site.unwrap_or_default()]
            .map(|cell| (PLAIN, cell.to_owned()))
            .into()
    };
    let mut advice = format!(
        "Found {}. Before you delete any, make sure that no other management cluster owns it.",
        counted(orphans.len(), "leftover")
    );
    let kept: Vec<_> = orphans.iter().filter(|orphan| orphan.kept).map(|orphan| orphan.name).collect();
    if !kept.is_empty() {
        advice += &format!(" These disks hold data that Berth has kept: {}.", kept.join(", "));
    }
    let site = if orphans.iter().any(|orphan| orphan.site.is_some()) { "SITE" } else { "" };
    terminal::table(&["NAMESPACE", "KIND", "NAME", "MISSING OWNER", site], orphans.iter().map(row))
        + "\n"
        + &paragraph(PLAIN, &advice, 0)
}
