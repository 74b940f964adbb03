//! What Berth assumes of each control-plane provider that has Machines. `docs/control-planes.md` shows this table.

/// Cluster API's own kind.
pub const KUBEADM: &str = "KubeadmControlPlane";

/// One control-plane provider, as its source shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Provider {
    /// The kind of its control planes.
    pub kind: &'static str,
    /// A version of that kind which its recent releases all serve.
    pub version: &'static str,
    /// The release whose source this was checked against.
    pub release: &'static str,
    /// How it chooses a new Machine's failure domain.
    pub zones: DomainChoice,
    /// If set, a Machine becomes a Node only when it has this label.
    pub node_label: Option<&'static str>,
    /// The ports of the endpoint on which its nodes join, beside the API server's, each with its name in the Service.
    pub ports: &'static [(&'static str, u16)],
    /// Whether it replaces a Machine that a MachineHealthCheck has found unhealthy.
    pub remediates: bool,
    /// Which outdated Machine a rollout removes next.
    pub removal: Removal,
    /// The field that says whether a rollout first adds a Machine. With none, it always adds one.
    pub surge_field: Option<&'static str>,
}

/// How a provider chooses a new Machine's failure domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DomainChoice {
    /// The one with the fewest up-to-date Machines.
    FewestUpToDate,
    /// The one with the fewest Machines, outdated ones included.
    Fewest,
    /// Any, even one that is closed to control planes. That expresses no intent, so Berth chooses the zone itself.
    Random,
}

/// Which outdated Machine a rollout removes next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// The oldest in the failure domain that has most.
    FullestDomain,
    /// The oldest.
    Oldest,
}

/// What Berth also assumes of a provider that it does not know.
const KUBEADM_PROVIDER: Provider = Provider {
    kind: KUBEADM,
    version: "v1beta2",
    release: "Cluster API 1.13.6",
    zones: DomainChoice::FewestUpToDate,
    node_label: None,
    ports: &[],
    remediates: true,
    removal: Removal::FullestDomain,
    surge_field: Some("rollout.strategy"),
};

/// Every provider whose control planes Berth reads.
pub const PROVIDERS: [Provider; 5] = [
    KUBEADM_PROVIDER,
    Provider {
        kind: "K0sControlPlane",
        version: "v1beta1",
        release: "k0smotron 2.1.0",
        zones: DomainChoice::Fewest,
        node_label: Some("k0smotron.io/control-plane-worker-enabled"),
        ports: &[],
        remediates: true,
        removal: Removal::Oldest,
        surge_field: Some("updateStrategy"),
    },
    Provider {
        kind: "KThreesControlPlane",
        version: "v1beta2",
        release: "cluster-api-k3s 0.3.1",
        zones: DomainChoice::FewestUpToDate,
        node_label: None,
        ports: &[],
        remediates: true,
        removal: Removal::FullestDomain,
        surge_field: None,
    },
    Provider {
        kind: "RKE2ControlPlane",
        version: "v1beta1",
        release: "cluster-api-provider-rke2 0.25.0",
        zones: DomainChoice::FewestUpToDate,
        node_label: None,
        ports: &[("rke2-supervisor", 9345)],
        remediates: true,
        removal: Removal::FullestDomain,
        surge_field: Some("rolloutStrategy"),
    },
    Provider {
        kind: "TalosControlPlane",
        version: "v1alpha3",
        release: "cluster-api-control-plane-provider-talos 0.5.12",
        zones: DomainChoice::Random,
        node_label: None,
        ports: &[],
        remediates: false,
        removal: Removal::Oldest,
        surge_field: Some("rolloutStrategy"),
    },
];

impl Provider {
    /// The provider of `kind`, if Berth reads that.
    pub fn find(kind: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.kind == kind)
    }

    /// The provider of `kind`. An unknown one is taken to behave as kubeadm's does.
    pub fn assumed(kind: &str) -> &'static Self {
        Self::find(kind).unwrap_or(&KUBEADM_PROVIDER)
    }
}
