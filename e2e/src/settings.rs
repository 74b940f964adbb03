//! What a lab is made of.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;

use crate::Isolation;

/// A program that the lab imitates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum StandIn {
    /// KubeVirt's controllers of VMs, instances, migrations, hotplug and evacuation.
    VirtController,
    /// Its webhooks and subresources.
    VirtApi,
    /// Its agent on each host.
    VirtHandler,
    /// The importer of disks.
    Cdi,
    /// The storage driver.
    Provisioner,
    /// The hosts' kubelets, and the taints that follow from their state.
    Kubelet,
    /// What gives a LoadBalancer Service its address.
    LoadBalancer,
    /// Cluster API's in-cluster IPAM provider.
    Ipam,
    /// Cluster API's other provider for KubeVirt.
    Capk,
    /// Its controllers and webhooks.
    VmOperator,
}

impl StandIn {
    fn named(name: &str) -> Result<Self> {
        Self::from_str(name, true).map_err(|_| {
            let known =
                Self::value_variants().iter().filter_map(|one| Some(one.to_possible_value()?.get_name().to_owned()));
            anyhow!("LAB_EXTERNAL: there is no stand-in {name}; choose among {}", Vec::from_iter(known).join(", "))
        })
    }
}

/// Where the lab finds its parts.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The repository.
    pub root: PathBuf,
    /// Where `hack/` installed the tools.
    pub cache: PathBuf,
    /// Holds release builds of `berth-manager` and `berth`.
    pub bin_dir: PathBuf,
    /// KubeVirt's real CRDs, to use in place of the lab's minimal ones.
    pub kubevirt_crds: Option<PathBuf>,
    /// VM Operator's real CRDs.
    pub vm_operator_crds: Option<PathBuf>,
    /// A repository from `make release`. With one, clusterctl installs the providers.
    pub release: Option<PathBuf>,
    /// Whether KubeVirt's kinds are installed.
    pub has_kubevirt: bool,
    /// Whether VM Operator's are.
    pub has_vm_operator: bool,
    /// The names of more KubeVirt clusters, each with an API server, a scheduler and stand-ins of its own.
    pub sites: Vec<String>,
    /// Without guests, a VM registers no Node and a Cluster gets no kubeconfig.
    pub has_guests: bool,
    /// With this, KubeVirt's VMs boot real guests.
    pub isolation: Option<Arc<Isolation>>,
    /// Without Cluster API's controllers, only its CRDs are there.
    pub runs_cluster_api: bool,
    /// The stand-ins that are off, so that the real programs can take their place.
    pub external: BTreeSet<StandIn>,
    /// Whether the manager takes a Lease, as it is shipped to. One that does ends whenever the API server stalls for ten
    /// seconds, which a machine that runs several labs can make it do.
    pub elects_leader: bool,
    /// More arguments for the manager.
    pub manager_args: Vec<String>,
}

impl Settings {
    /// Whether the lab imitates this program.
    pub fn imitates(&self, program: StandIn) -> bool {
        !self.external.contains(&program)
    }

    /// From the variables in `docs/testing.md`.
    pub fn from_environment() -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("the lab is not in a repository")?.to_owned();
        let text = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name: &str| text(name).map(|path| root.join(path));
        let words = |name: &str| text(name).unwrap_or_default().split_whitespace().map(Into::into).collect();
        let mut external = text("LAB_EXTERNAL")
            .unwrap_or_default()
            .split_whitespace()
            .map(StandIn::named)
            .collect::<Result<BTreeSet<_>>>()?;
        if text("LAB_KUBEVIRT").as_deref() == Some("external") {
            external.insert(StandIn::VirtController);
        }
        Ok(Self {
            cache: path("BERTH_CACHE").unwrap_or(root.join(".cache")),
            bin_dir: path("BERTH_BIN_DIR")
                .unwrap_or(path("CARGO_TARGET_DIR").unwrap_or(root.join("target")).join("release")),
            kubevirt_crds: path("KUBEVIRT_CRDS"),
            vm_operator_crds: path("VM_OPERATOR_CRDS"),
            release: path("LAB_RELEASE"),
            has_kubevirt: true,
            has_vm_operator: true,
            sites: words("LAB_SITES"),
            has_guests: true,
            isolation: None,
            runs_cluster_api: true,
            external,
            elects_leader: true,
            manager_args: words("LAB_MANAGER_ARGS"),
            root,
        })
    }
}
