//! The steps for one BerthCluster. No I/O happens here.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{BerthCluster, Finding, Reason, SiteName, capi::Cluster, keys};
use berth_fleet::owner_named;
use berth_model::{ObjectKey, name_of};
use kube::ResourceExt;

pub(super) struct Observed {
    pub berth_cluster: Arc<BerthCluster>,
    /// The Cluster's. The Cluster itself may be gone.
    pub key: ObjectKey,
    pub cluster: Option<Arc<Cluster>>,
    pub sites: BTreeMap<SiteName, SiteSight>,
    /// Some site answers, and none has yet to be listed.
    pub is_readable: bool,
    /// One of its machines that may still have a VM.
    pub held_machine: Option<String>,
    /// It is being adopted, and its Services are not Berth's to touch yet.
    pub is_still_capks: bool,
}

/// What is known of one site.
#[derive(Clone, Default)]
pub(super) struct SiteSight {
    /// It has a zone, a machine or an address claim.
    pub is_in_use: bool,
    pub is_linked: bool,
    /// A site that is in use is the same place under another name.
    pub is_alias: bool,
    pub is_declared_gone: bool,
    pub outage: Option<Finding>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Add the finalizers, and record where the VMs are.
    Hold,
    /// Publish the failure domains, and what Berth cannot do on the sites.
    Describe,
    /// Release the addresses whose VMs are gone.
    ReleaseAddresses,
    /// Do that, and go no further while one is left.
    AwaitAddresses,
    /// Let go of a site that has lost its last zone and its last machine.
    LeaveSite {
        name: SiteName,
        is_alias: bool,
    },
    /// Keep the Service, and go no further until the endpoint is served.
    Serve(Arc<Cluster>),
    MarkProvisioned,
    RemoveCloudProvider,
    /// Delete the Cluster's Services on every site, and go no further while one is left.
    EmptySites,
    /// Remove the finalizers.
    Release,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Steps {
    /// In order. One that must wait ends the pass, and gives the Ready condition.
    pub steps: Vec<Step>,
    /// The Ready condition once all are done, or `None` to leave it as it is.
    pub ready: Option<Finding>,
}

/// The Cluster's own BerthCluster among its `claimants`: the one that it names, else the one that has been at work.
pub(super) fn rightful(cluster: Option<&Cluster>, claimants: &[Arc<BerthCluster>]) -> Option<String> {
    let named = cluster.and_then(|cluster| cluster.spec.infrastructure_ref.to("BerthCluster"));
    let rank = |found: &&Arc<BerthCluster>| {
        (owner_named(&***found, "Cluster").is_none(), !has_finalizer(found), found.creation_timestamp())
    };
    named.or_else(|| Some(name_of(&**claimants.iter().min_by_key(rank)?))).map(String::from)
}

fn has_finalizer(berth_cluster: &BerthCluster) -> bool {
    berth_cluster.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER)
}

pub(super) fn decide(seen: &Observed) -> Steps {
    let berth_cluster = &seen.berth_cluster;
    match &seen.cluster {
        _ if berth_cluster.manager().is_some() => Steps { steps: vec![Step::ReleaseAddresses], ready: None },
        _ if berth_cluster.metadata.deletion_timestamp.is_some() => dismantle(seen),
        Some(cluster) => provision(seen, cluster),
        None => wait(Reason::WaitingForCluster.because(format!("Cluster {} does not exist", seen.key))),
    }
}

fn wait(why: Finding) -> Steps {
    Steps { steps: Vec::new(), ready: Some(why) }
}

fn dismantle(seen: &Observed) -> Steps {
    if !has_finalizer(&seen.berth_cluster) {
        return Steps::default();
    }
    if let Some(machine) = &seen.held_machine {
        return wait(Reason::Deleting.because(format!("waiting for its machines to go, such as {machine}")));
    }
    let mut steps = vec![Step::AwaitAddresses];
    if !seen.is_still_capks {
        let is_ending = seen.cluster.as_ref().is_none_or(|cluster| cluster.metadata.deletion_timestamp.is_some());
        // This is first, since a cloud provider that still ran would make its load balancers again.
        if is_ending && seen.berth_cluster.spec.infrastructure.is_none() {
            steps.push(Step::RemoveCloudProvider);
        }
        steps.push(Step::EmptySites);
    }
    steps.push(Step::Release);
    Steps { steps, ready: None }
}

fn provision(seen: &Observed, cluster: &Arc<Cluster>) -> Steps {
    let berth_cluster = &seen.berth_cluster;
    let outages = seen.sites.values().filter_map(|site| site.outage.clone());
    let outage = outages.min_by_key(|outage| outage.reason == Reason::SiteGone);
    if !seen.sites.values().any(|site| site.is_linked) {
        return Steps { steps: Vec::new(), ready: outage };
    }
    if !seen.is_readable {
        return Steps { steps: vec![Step::Hold], ready: outage };
    }
    let mut steps = vec![Step::Hold, Step::Describe, Step::ReleaseAddresses];
    let held = berth_cluster.held_sites();
    let unused = seen.sites.iter().filter(|(name, site)| !site.is_in_use && held.contains_key(name));
    steps.extend(unused.map(|(name, site)| Step::LeaveSite { name: name.clone(), is_alias: site.is_alias }));

    let conflict = berth_cluster.service_conflict(cluster);
    if conflict.is_some() && berth_cluster.status.as_ref().is_none_or(|status| status.initialization.is_none()) {
        return Steps { steps, ready: conflict };
    }
    if !berth_cluster.has_service(cluster) && !berth_cluster.has_endpoint(cluster) {
        let awaited = "controlPlaneService.type is None, and nothing has set spec.controlPlaneEndpoint here or on the \
            Cluster; a hosted control plane's provider should, and Kamaji's must first be told of the kind BerthCluster";
        return Steps { steps, ready: Some(Reason::WaitingForEndpoint.because(awaited)) };
    }
    if berth_cluster.has_service(cluster) && !seen.is_still_capks {
        steps.push(Step::Serve(cluster.clone()));
    }
    steps.push(Step::MarkProvisioned);
    let mut needed = seen.sites.values().filter(|site| site.is_in_use && !site.is_declared_gone);
    let problem = conflict.or_else(|| needed.find_map(|site| site.outage.clone()));
    Steps { steps, ready: Some(problem.unwrap_or(Reason::Ready.because(""))) }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;

    use super::{Step::*, *};

    fn berth_cluster(name: &str, finalizers: &[&str]) -> Arc<BerthCluster> {
        serde_json::from_value(json!({"metadata": {"name": name, "finalizers": finalizers}, "spec": {}})).unwrap()
    }

    fn at_work() -> Observed {
        Observed {
            berth_cluster: berth_cluster("oak", &[keys::FINALIZER]),
            key: ObjectKey::new("red", "oak"),
            cluster: Some(Arc::default()),
            sites: [(SiteName::default(), SiteSight { is_in_use: true, is_linked: true, ..SiteSight::default() })]
                .into(),
            is_readable: true,
            held_machine: None,
            is_still_capks: false,
        }
    }

    fn dc2() -> SiteName {
        serde_json::from_value(json!("dc2")).unwrap()
    }

    fn own(seen: &mut Observed) -> &mut BerthCluster {
        Arc::make_mut(&mut seen.berth_cluster)
    }

    fn deleting(seen: &mut Observed) {
        own(seen).metadata.deletion_timestamp = Some(Time(Default::default()));
    }

    fn silent_site(seen: &mut Observed) {
        let outage = Some(Reason::InfrastructureUnavailable.because("down"));
        own(seen).annotations_mut().insert(keys::SITES.into(), r#"{"dc2": "tenant"}"#.into());
        seen.sites.insert(dc2(), SiteSight { is_in_use: true, is_linked: true, outage, ..SiteSight::default() });
    }

    fn no_service(seen: &mut Observed) {
        own(seen).spec.control_plane_service = serde_json::from_value(json!({"type": "None"})).unwrap();
    }

    #[test]
    fn each_situation_has_its_steps() {
        use Reason::{Deleting, InfrastructureUnavailable, Ready, WaitingForCluster, WaitingForEndpoint};
        let serve = || Serve(Arc::default());
        let usual = || vec![Hold, Describe, ReleaseAddresses, serve(), MarkProvisioned];
        let managed =
            |seen: &mut Observed| _ = own(seen).annotations_mut().insert(keys::capi::MANAGED_BY.into(), "k0s".into());
        let unused = |seen: &mut Observed| seen.sites.get_mut(&dc2()).unwrap().is_in_use = false;
        let declared_gone = |seen: &mut Observed| seen.sites.get_mut(&dc2()).unwrap().is_declared_gone = true;
        let unlinked = |seen: &mut Observed| seen.sites.values_mut().for_each(|site| site.is_linked = false);
        type Change<'a> = &'a dyn Fn(&mut Observed);
        type Case<'a> = (&'a str, &'a [Change<'a>], Vec<Step>, Option<Reason>);
        let cases: [Case; 15] = [
            ("all is well", &[], usual(), Some(Ready)),
            ("no Cluster yet", &[&|seen| seen.cluster = None], vec![], Some(WaitingForCluster)),
            ("another controller's", &[&managed, &deleting], vec![ReleaseAddresses], None),
            ("no finalizer without a link", &[&silent_site, &unlinked], vec![], Some(InfrastructureUnavailable)),
            ("no zones from a site that is syncing", &[&|seen| seen.is_readable = false], vec![Hold], None),
            ("one silent site stops nothing", &[&silent_site], usual(), Some(InfrastructureUnavailable)),
            ("one that is gone is no trouble", &[&silent_site, &declared_gone], usual(), Some(Ready)),
            (
                "a site with nothing on it is left",
                &[&silent_site, &unused],
                vec![
                    Hold,
                    Describe,
                    ReleaseAddresses,
                    LeaveSite { name: dc2(), is_alias: false },
                    serve(),
                    MarkProvisioned,
                ],
                Some(Ready),
            ),
            (
                "no Service and no endpoint",
                &[&no_service],
                vec![Hold, Describe, ReleaseAddresses],
                Some(WaitingForEndpoint),
            ),
            (
                "CAPK's Service is not touched",
                &[&|seen| seen.is_still_capks = true],
                vec![Hold, Describe, ReleaseAddresses, MarkProvisioned],
                Some(Ready),
            ),
            ("machines go first", &[&deleting, &|seen| seen.held_machine = Some("m".into())], vec![], Some(Deleting)),
            (
                "then addresses, the cloud provider and Services",
                &[&deleting, &|seen| seen.cluster = None],
                vec![AwaitAddresses, RemoveCloudProvider, EmptySites, Release],
                None,
            ),
            (
                "a Cluster that stays keeps its cloud provider",
                &[&deleting],
                vec![AwaitAddresses, EmptySites, Release],
                None,
            ),
            (
                "and CAPK its Services",
                &[&deleting, &|seen| seen.is_still_capks = true],
                vec![AwaitAddresses, Release],
                None,
            ),
            ("it has been let go", &[&deleting, &|seen| own(seen).finalizers_mut().clear()], vec![], None),
        ];
        for (case, changes, steps, ready) in cases {
            let mut seen = at_work();
            changes.iter().for_each(|change| change(&mut seen));
            let decided = decide(&seen);
            assert_eq!((decided.steps, decided.ready.map(|ready| ready.reason)), (steps, ready), "{case}");
        }
    }

    #[test]
    fn a_cluster_belongs_to_the_one_that_it_names_or_else_to_the_one_at_work() {
        let claimants = [berth_cluster("idle", &[]), berth_cluster("working", &[keys::FINALIZER])];
        let spec = json!({"infrastructureRef": {"kind": "BerthCluster", "name": "idle"}});
        let naming: Cluster = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        assert_eq!(rightful(Some(&naming), &claimants).as_deref(), Some("idle"));
        assert_eq!(rightful(None, &claimants).as_deref(), Some("working"));
    }
}
