//! What a pool asks for, as its MachineDeployment, MachineSet or control plane declares it.

use std::sync::Arc;

use berth_api::{
    BerthMachine, BerthMachineSpec, Finding, PoolKind, Reason,
    capi::{Cluster, DeletionOrder, MachineDeployment, MachineSet, Reference, ReplicatedSpec},
    keys::capi,
};
use berth_model::{name_of, namespace_of};
use kube::{Resource, ResourceExt};

use super::{
    drain_policy::DrainPolicy,
    management::{Management, is_paused},
    member::Member,
};

/// A pool as Cluster API describes it.
#[derive(Debug, Clone)]
pub(crate) struct PoolSpec {
    pub kind: PoolKind,
    pub name: String,
    /// Its name in a ClusterClass topology.
    pub alias: Option<String>,
    pub replicas: u32,
    pub surge: u32,
    /// How many machines a rollout may do without.
    pub unavailable: u32,
    pub deletion_order: DeletionOrder,
    pub drain: Result<DrainPolicy, Finding>,
    pub is_autoscaled: bool,
    pub is_paused: bool,
    /// Its future machines are more than could ever run, and have been cut down to this many.
    pub cut_to: Option<u32>,
    pub failure_domain: Option<String>,
    pub revision: String,
    /// What its next machines will be.
    pub template: Result<BerthMachineSpec, Finding>,
    /// The BerthMachineTemplate that says so, if the pool has one.
    pub template_name: Option<String>,
    /// Oldest first.
    pub members: Vec<Member>,
    /// Machines that are wanted and are no members yet.
    pub future: u32,
}

impl PoolSpec {
    /// The revision of the machine that would replace `member`.
    pub(crate) fn revision_after<'a>(&'a self, member: &'a Member) -> &'a str {
        if self.kind == PoolKind::ControlPlane { &self.revision } else { &member.revision }
    }

    pub(crate) fn new(kind: PoolKind, name: &str, template: Result<BerthMachineSpec, Finding>) -> Self {
        let (alias, failure_domain, revision, members, template_name) = Default::default();
        Self {
            kind,
            name: name.into(),
            replicas: 0,
            surge: 0,
            unavailable: 0,
            deletion_order: DeletionOrder::Random,
            drain: Ok(DrainPolicy::default()),
            is_autoscaled: false,
            is_paused: false,
            cut_to: None,
            future: 0,
            template,
            template_name,
            alias,
            failure_domain,
            revision,
            members,
        }
    }

    fn replicated(
        kind: PoolKind,
        object: &impl Resource,
        spec: &ReplicatedSpec,
        management: &Management,
    ) -> Option<Self> {
        let template = template(management, namespace_of(object), &spec.template.spec.infrastructure_ref)?;
        let [least, most] = [capi::AUTOSCALER_MIN, capi::AUTOSCALER_MAX].map(|key| object.annotations().get(key));
        // As Cluster API fills it in.
        let unsaid = most.and(least).and_then(|least| least.parse().ok()).unwrap_or(1);
        let replicas = if object.meta().deletion_timestamp.is_some() { 0 } else { spec.replicas.unwrap_or(unsaid) };
        Some(Self {
            alias: object.labels().get(capi::TOPOLOGY_NAME).cloned(),
            template_name: Some(spec.template.spec.infrastructure_ref.name.clone()),
            surge: if kind == PoolKind::MachineDeployment { spec.strategy().surge(replicas) } else { 0 },
            failure_domain: spec.template.spec.failure_domain().map(Into::into),
            revision: object
                .labels()
                .get(capi::TEMPLATE_HASH)
                .filter(|_| kind == PoolKind::MachineSet)
                .cloned()
                .unwrap_or_default(),
            unavailable: spec.strategy().unavailable(replicas),
            deletion_order: spec.deletion_order(),
            drain: DrainPolicy::of(object, replicas),
            is_autoscaled: least.is_some() && most.is_some(),
            is_paused: spec.paused || is_paused(object, None),
            future: replicas,
            replicas,
            ..Self::new(kind, name_of(object), template)
        })
    }

    /// Keeps what a pool costs in step with the hosts, whatever it asks for.
    pub(crate) fn cut_future(&mut self, most: u32) {
        if self.future > most {
            (self.future, self.cut_to) = (most, Some(most));
        }
    }

    /// Makes up the machines that do not exist yet, for a preview of their VMs.
    pub(crate) fn imagine_future(&mut self, namespace: &str) {
        let Ok(spec) = &self.template else { return };
        for number in 1..=std::mem::take(&mut self.future) {
            let name = format!("{}-{number}", self.name);
            let mut machine = BerthMachine::new(&name, spec.clone());
            machine.metadata.namespace = Some(namespace.into());
            self.members.push(Member {
                machine: Arc::new(machine),
                kind: self.kind,
                pool: self.name.clone(),
                revision: self.revision.clone(),
                failure_domain: self.failure_domain.clone(),
                bootstrap_secret: None,
                is_deleting: false,
                owner: Arc::default(),
                name,
            });
        }
    }
}

/// `None` if the reference is to another provider's kind.
fn template(
    management: &Management,
    namespace: &str,
    reference: &Reference,
) -> Option<Result<BerthMachineSpec, Finding>> {
    let name = reference.to("BerthMachineTemplate")?;
    let template = management.templates.get(namespace, name).map(|template| template.spec.template.spec.clone());
    Some(template.ok_or_else(|| missing("BerthMachineTemplate", name)))
}

pub(crate) fn missing(kind: &str, name: &str) -> Finding {
    Reason::ReferenceNotFound.because(format!("{kind} {name} does not exist; create it"))
}

/// The pools that say how many machines they want.
pub(crate) fn declared<'a>(
    management: &'a Management,
    cluster: &'a Cluster,
    deployments: &'a [&MachineDeployment],
    sets: &'a [&MachineSet],
) -> impl Iterator<Item = PoolSpec> + 'a {
    let namespace = namespace_of(cluster);
    let control_plane = management.control_planes.of(cluster).and_then(|object| {
        let spec = &object.spec;
        let replicas = spec.replicas.unwrap_or(1);
        let template = template(management, namespace, &spec.infrastructure_ref)?;
        Some(PoolSpec {
            replicas,
            future: replicas,
            surge: spec.strategy.surge(replicas),
            unavailable: spec.strategy.unavailable(replicas),
            drain: DrainPolicy::of(&**object, replicas),
            template_name: Some(spec.infrastructure_ref.name.clone()),
            ..PoolSpec::new(PoolKind::ControlPlane, name_of(&**object), template)
        })
    });
    let deployments = deployments
        .iter()
        .filter_map(|one| PoolSpec::replicated(PoolKind::MachineDeployment, *one, &one.spec, management));
    let bare_sets = sets.iter().filter(|set| !set.labels().contains_key(capi::DEPLOYMENT_NAME));
    let bare_sets = bare_sets.filter_map(|one| PoolSpec::replicated(PoolKind::MachineSet, *one, &one.spec, management));
    control_plane.into_iter().chain(deployments).chain(bare_sets)
}
