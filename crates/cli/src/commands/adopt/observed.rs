//! A Cluster on its way from CAPK to Berth, as it is now.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{
    PoolKind,
    capi::{Machine, Reference},
    keys,
};
use berth_model::ObjectKey;
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
pub(super) const CAPK_TEMPLATE: &str = "KubevirtMachineTemplate";
pub(super) const BERTH_TEMPLATE: &str = "BerthMachineTemplate";

pub(super) const SPREAD: &str = "Spread";

/// Where a MachineDeployment, and each provider's control plane, names its template.
const TEMPLATE_REFERENCES: [&str; 5] = [
    "/spec/template/spec/infrastructureRef",
    "/spec/machineTemplate/spec/infrastructureRef",
    "/spec/machineTemplate/infrastructureRef",
    "/spec/infrastructureTemplate",
    "/spec/infrastructureRef",
];

/// An object that does not exist is null.
#[derive(Clone, Default)]
pub(super) struct Observed {
    pub key: ObjectKey,
    pub cluster: Value,
    pub kubevirt_cluster: Value,
    pub berth_cluster: Value,
    pub has_group: bool,
    /// The control plane first.
    pub pools: Vec<Pool>,
    /// CAPK's Machines that are in none of those pools.
    pub strays: Vec<String>,
    /// Those of the namespace, by name.
    pub kubevirt_templates: BTreeMap<String, Value>,
    pub kubevirt_machines: BTreeMap<String, Value>,
    pub berth_templates: BTreeMap<String, Value>,
    /// Where CAPK puts a VM or Service that names no namespace.
    pub usual_namespace: String,
    pub service: Value,
    /// By the name of a Machine of CAPK's. Empty if the hosts cannot be read.
    pub launchers: BTreeMap<String, Launcher>,
    /// Those that CAPK would delete with the cluster.
    pub extra_deployments: Vec<String>,
}

/// The Pod of a running VM.
#[derive(Clone)]
pub(super) struct Launcher {
    pub pod: ObjectKey,
    pub host: String,
    pub zone: Option<String>,
}

#[derive(Clone)]
pub(super) struct Pool {
    pub kind: PoolKind,
    pub object: Value,
    pub machines: Vec<Machine>,
}

/// The string at a JSON pointer, or an empty one.
pub(super) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

pub(super) fn has_annotation(object: &Value, key: &str) -> bool {
    object["metadata"]["annotations"].get(key).is_some()
}

/// Whether a BerthMachineTemplate spreads its pools over zones.
pub(super) fn spreads(template: &Value) -> bool {
    template["spec"]["template"]["spec"]["placement"]["zonePolicy"] == SPREAD
}

pub(super) fn is_capks(machine: &Machine) -> bool {
    machine.spec.infrastructure_ref.to("KubevirtMachine").is_some()
}

impl Observed {
    /// The KubevirtCluster's name, which the BerthCluster shares: CAPK's machines look theirs up by name alone.
    pub(super) fn infrastructure_name(&self) -> &str {
        text(&self.cluster, "/spec/infrastructureRef/name")
    }

    pub(super) fn has_begun(&self) -> bool {
        text(&self.cluster, "/spec/infrastructureRef/kind") == "BerthCluster"
    }

    /// Where the Service is, and where Berth will put every VM.
    pub(super) fn vm_namespace(&self) -> &str {
        let chosen = [
            text(&self.berth_cluster, "/spec/infrastructure/namespace"),
            text(&self.kubevirt_cluster, "/spec/controlPlaneServiceTemplate/metadata/namespace"),
        ];
        let of_vms = self.templates_in_use().map(|template| self.namespace_of_vms(template));
        chosen.into_iter().chain(of_vms).find(|namespace| !namespace.is_empty()).unwrap_or(&self.usual_namespace)
    }

    pub(super) fn namespace_of_vms<'a>(&'a self, template: &'a Value) -> &'a str {
        match text(template, "/spec/template/spec/virtualMachineTemplate/metadata/namespace") {
            "" => &self.usual_namespace,
            own => own,
        }
    }

    /// CAPK's templates that a pool names, each once.
    pub(super) fn templates_in_use(&self) -> impl Iterator<Item = &Value> {
        let names: BTreeSet<_> = self.pools.iter().map(|pool| pool.template().name).collect();
        names.into_iter().filter_map(|name| self.kubevirt_templates.get(&name))
    }

    /// The pools whose zones are Berth's to choose.
    pub(super) fn unpinned(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().filter(|pool| pool.is_unpinned())
    }

    /// Whether a pool's zones are Berth's to choose, and it runs in several.
    pub(super) fn is_spread(&self, pool: &Pool) -> bool {
        pool.is_unpinned() && self.zones_of(pool).len() > 1
    }

    /// The name of the BerthMachineTemplate that a pool gets. That is the name of CAPK's, unless the pool is spread and
    /// shares it with one that keeps to a zone.
    pub(super) fn target(&self, pool: &Pool) -> String {
        let Reference { kind, name, .. } = pool.template();
        let is_shared = self.unpinned().any(|other| other.template().name == name && !self.is_spread(other));
        let suits = self.berth_templates.get(&name).is_some_and(spreads);
        if kind == CAPK_TEMPLATE && self.is_spread(pool) && is_shared && !suits {
            format!("{name}-spread")
        } else {
            name
        }
    }

    /// The merge patch that points a pool at Berth's template.
    pub(super) fn switch(&self, pool: &Pool) -> Value {
        let mut reference = json!({"kind": BERTH_TEMPLATE});
        if self.target(pool) != pool.template().name {
            reference["name"] = self.target(pool).into();
        }
        let fields = pool.pointer().rsplit('/').filter(|field| !field.is_empty());
        fields.fold(reference, |inner, field| json!({field: inner}))
    }

    /// The zones in which CAPK's VMs of a pool run.
    pub(super) fn zones_of(&self, pool: &Pool) -> BTreeSet<&str> {
        let launchers = pool.machines.iter().filter_map(|machine| self.launchers.get(berth_model::name_of(machine)));
        launchers.filter_map(|launcher| launcher.zone.as_deref()).collect()
    }

    /// CAPK makes none for a KubevirtCluster that another controller manages.
    pub(super) fn has_service(&self) -> bool {
        match self.berth_cluster.is_null() {
            true => !has_annotation(&self.kubevirt_cluster, keys::capi::MANAGED_BY),
            false => has_annotation(&self.berth_cluster, keys::ADOPTED_SERVICE),
        }
    }
}

impl Pool {
    pub(super) fn title(&self) -> String {
        format!("{} {}", text(&self.object, "/kind"), name(&self.object))
    }

    fn pointer(&self) -> &'static str {
        TEMPLATE_REFERENCES.into_iter().find(|pointer| self.object.pointer(pointer).is_some()).unwrap_or_default()
    }

    pub(super) fn template(&self) -> Reference {
        self.object.pointer(self.pointer()).and_then(|found| Reference::deserialize(found).ok()).unwrap_or_default()
    }

    fn is_unpinned(&self) -> bool {
        self.kind == PoolKind::MachineDeployment && self.failure_domain().is_none()
    }

    pub(super) fn failure_domain(&self) -> Option<&str> {
        Some(text(&self.object, "/spec/template/spec/failureDomain")).filter(|zone| !zone.is_empty())
    }
}
