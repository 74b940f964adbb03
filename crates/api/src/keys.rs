//! Labels, annotations and finalizers: Berth's own, and those of others that it reads.

/// The prefix of all of Berth's own.
pub const DOMAIN: &str = "berth.cluster.x-k8s.io";

/// Label on everything that Berth creates for a Cluster; see [`crate::names::cluster_id`].
pub const CLUSTER: &str = "berth.cluster.x-k8s.io/cluster";
/// Label on a VM and its Pods; see [`crate::names::pool_id`].
pub const POOL: &str = "berth.cluster.x-k8s.io/pool";
/// Label on a VM, its Pods, disks and Secret; see [`crate::names::machine_id`].
pub const MACHINE: &str = "berth.cluster.x-k8s.io/machine";
/// Label on a worker VM and its Pods: its MachineSet's template hash.
pub const REVISION: &str = "berth.cluster.x-k8s.io/revision";

/// Annotation on a BerthMachine and its VM: the zone decided, empty for hosts with no zone label.
pub const ZONE: &str = "berth.cluster.x-k8s.io/zone";
/// Annotation on a BerthMachine: the rest of the decision, as JSON.
pub const DECISION: &str = "berth.cluster.x-k8s.io/decision";
/// Annotation on a BerthMachine or an IPAddressClaim: the [site](crate::SiteName) of its VM, unless that is the default.
pub const SITE: &str = "berth.cluster.x-k8s.io/site";
/// Annotation on a BerthMachine: a site whose scheduler has refused its VM, until that VM is gone.
pub const LEFT_SITE: &str = "berth.cluster.x-k8s.io/left-site";
/// Annotation on a BerthMachine: how its VM is leaving a drained host, as JSON.
pub const EVACUATION: &str = "berth.cluster.x-k8s.io/evacuation";
/// Annotation on a BerthMachine: where `berth maintain` has planned its VM to go from its present host, as JSON.
pub const PLANNED_MOVE: &str = "berth.cluster.x-k8s.io/planned-move";
/// Annotation on a BerthMachine: the last migration that `--auto-rebalance` has asked for, as JSON.
pub const LAST_MOVE: &str = "berth.cluster.x-k8s.io/last-move";
/// A `PreferNoSchedule` taint on each host that `berth maintain` has yet to patch.
pub const UNPATCHED: &str = "berth.cluster.x-k8s.io/unpatched";
/// Annotation on a host that `berth maintain` has cordoned, and so may uncordon.
pub const MAINTENANCE_CORDON: &str = "berth.cluster.x-k8s.io/maintenance-cordon";
/// Annotation on a pool's object: how many of its machines may be down before a host drain takes another.
pub const DRAIN_MAX_UNAVAILABLE: &str = "berth.cluster.x-k8s.io/drain-max-unavailable";
/// Annotation on a pool's object: when a host drain may replace its machines.
pub const DRAIN_REPLACE: &str = "berth.cluster.x-k8s.io/drain-replace";
/// On a BerthMachine that waits: the host that is being cleared for it, as JSON.
pub const HELD_ROOM: &str = "berth.cluster.x-k8s.io/held-room";
/// Annotation on a BerthMachine: why, and how often, its VM has failed before the guest ran, as JSON.
pub const FAILED_STARTS: &str = "berth.cluster.x-k8s.io/failed-starts";
/// Annotation on a BerthMachine: what became of evictions that may have been no drain, as JSON.
pub const DISMISSALS: &str = "berth.cluster.x-k8s.io/dismissed-evictions";
/// Annotation on a BerthMachine with an ephemeral boot disk: the uid of the one instance that may be its Node.
pub const INSTANCE: &str = "berth.cluster.x-k8s.io/instance";
/// Annotation on a BerthMachine: what failed under its VM, such as `host a1`, until its Node is back.
pub const OUTAGE: &str = "berth.cluster.x-k8s.io/outage";
/// Annotation on a data disk that has outlasted its machine. Berth neither deletes it nor gives it to another.
pub const KEPT: &str = "berth.cluster.x-k8s.io/kept";
/// Annotation on a VM that Berth has halted, since its machine was replaced while its site was gone.
pub const STRANDED: &str = "berth.cluster.x-k8s.io/stranded";
/// Annotation on a VM whose readiness probe is Berth's, not the user's.
pub const OWN_PROBE: &str = "berth.cluster.x-k8s.io/api-server-probe";
/// Label on a guest Node: the host of its VM.
pub const HOST: &str = "berth.cluster.x-k8s.io/host";
/// Annotation on a guest Node that Berth has cordoned: the Node's boot id at the time.
pub const CORDONED: &str = "berth.cluster.x-k8s.io/cordoned";
/// The value that tells Berth's marks on a Machine from others'.
pub const OWN_MARK: &str = "berth";
/// Annotation on a VM: the host that it is steered to. It goes when a pin is lifted.
pub const PLANNED_HOST: &str = "berth.cluster.x-k8s.io/planned-host";
/// Annotation on a VM or Service: the `namespace/name` of the BerthMachine or Cluster that it belongs to.
pub const OWNER: &str = "berth.cluster.x-k8s.io/owner";
/// Annotation on a BerthCluster whose endpoint Berth took from its own Service.
pub const OWN_ENDPOINT: &str = "berth.cluster.x-k8s.io/endpoint-from-service";
/// Annotation on a BerthCluster: the namespace of its VMs, kept in case a new kubeconfig names another.
pub const VM_NAMESPACE: &str = "berth.cluster.x-k8s.io/vm-namespace";
/// Annotation on a BerthCluster: the same for each site that its zones name or have named, as JSON.
pub const SITES: &str = "berth.cluster.x-k8s.io/sites";
/// Annotation on a BerthCluster: the site of its Service, unless that is the default.
pub const SERVICE_SITE: &str = "berth.cluster.x-k8s.io/service-site";
/// The user's annotation on a BerthCluster: the kubeconfig Secrets of sites that are gone for good, with commas between.
pub const GONE_SITES: &str = "berth.cluster.x-k8s.io/gone-sites";
/// Annotation on a BerthCluster: each external site's identity, and what became of a declaration that it is gone, as
/// JSON. It is on the VirtualMachineGroup if another controller manages the BerthCluster.
pub const SITE_RECORDS: &str = "berth.cluster.x-k8s.io/site-records";
/// Annotation on a VirtualMachineGroup: what the manager's flags and memory add to a plan, as JSON, for previews.
pub const POLICY: &str = "berth.cluster.x-k8s.io/policy";
/// The user's annotation on a BerthCluster: the identities of rebuilt sites, with commas between.
pub const ACCEPT_SITES: &str = "berth.cluster.x-k8s.io/accept-sites";
/// Annotation on a BerthCluster: the name of the Service that it has taken over from CAPK.
pub const ADOPTED_SERVICE: &str = "berth.cluster.x-k8s.io/adopted-service";
/// Annotation on a BerthCluster while `berth adopt` is at work on its Cluster.
pub const ADOPTING: &str = "berth.cluster.x-k8s.io/adopting";
/// Annotation on a VM: its addresses from pools, with commas between them. On an IPAddressClaim: the one that it holds.
pub const ADDRESSES: &str = "berth.cluster.x-k8s.io/addresses";
/// Annotation on an IPAddressClaim that has been restored: the address that it held first, which its VM still has.
pub const FIRST_ADDRESS: &str = "berth.cluster.x-k8s.io/first-address";
/// Annotation on an IPAddressClaim: the name of the VM that has its address.
pub const VM: &str = "berth.cluster.x-k8s.io/vm";

/// Holds a BerthMachine and its addresses until its VM is gone, and a BerthCluster until its machines and Service are.
pub const FINALIZER: &str = "berth.cluster.x-k8s.io/cleanup";

/// The usual zone label of hosts and guest Nodes.
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// The taint by which someone says that a host is off.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The taint by which someone has KubeVirt empty a host.
pub const DRAIN_TAINT: &str = "kubevirt.io/drain";
/// kubectl's annotation, which repeats the whole object.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The usual port of a guest's API server.
pub const API_SERVER_PORT: u16 = 6443;

/// Cluster API's own.
#[expect(missing_docs, reason = "Cluster API documents them")]
pub mod capi {
    pub const AUTOSCALER_MAX: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    pub const AUTOSCALER_MIN: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
    pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
    pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    pub const DRAIN: &str = "cluster.x-k8s.io/drain";
    pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
    pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    pub const REMEDIATE_MACHINE: &str = "cluster.x-k8s.io/remediate-machine";
    pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
    pub const ROLE: &str = "cluster.x-k8s.io/role";
    pub const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
    pub const SKIP_VOLUME_DETACH: &str = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
    pub const TEMPLATE_HASH: &str = "machine-template-hash";
    pub const TOPOLOGY_NAME: &str = "topology.cluster.x-k8s.io/deployment-name";
    pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";
}
