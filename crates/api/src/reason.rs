//! The types and reasons of conditions. Both are API. `docs/conditions.md` is generated from this file.

use crate::documented::documented;

documented! {
    /// What a condition is about.
    ConditionType {
        /// On every kind. A BerthCluster has its endpoint; a BerthMachine's VM runs; every pool of a group has a place,
        /// and no machine that is stuck. Cluster API copies it to the Cluster or Machine as `InfrastructureReady`.
        Ready,
        /// On every kind. Berth is changing nothing, because the Cluster or the object is paused.
        Paused,
        /// BerthCluster. Berth can read the hosts, so it checks room, taints, selectors and disks.
        HostsVisible,
        /// BerthCluster, if it has several sites or has declared one gone. Each of them answers, and none is declared gone.
        SitesAvailable,
        /// BerthCluster, if it has an external site. Berth knows the identity of each, so it would notice a Secret that
        /// leads to another cluster.
        SitesIdentified,
        /// BerthCluster, only while there are any. A site that was gone has returned with VMs whose machines were replaced.
        StrandedVMs,
        /// BerthCluster, once its control plane is initialized. Berth can watch the guest cluster's Nodes.
        GuestReachable,
        /// BerthCluster, on KubeVirt. It updates running VMs, so a tight plan can be enforced with pins.
        HostPinning,
        /// BerthCluster, on KubeVirt. No other Cluster of the same name has its VMs in the same namespace.
        NameUnique,
        /// BerthCluster, on KubeVirt. It reports a version that Berth supports, or none.
        VersionSupported,
        /// BerthMachine, on KubeVirt. The running instance has its zone, architecture, disk and network fences, and no pin.
        Fenced,
        /// BerthMachine, only while false. Berth has health checks skip the Machine, during and just after an outage.
        Remediable,
        /// BerthMachine, only while false. The IPAM provider may give one of the VM's addresses to someone else.
        AddressesHeld,
        /// BerthMachine, only while false. Berth cannot write the providerID or the labels of the guest's Node.
        NodeUpdated,
        /// BerthMachine of a control plane, once it has joined. The Secret beside its VM no longer has the cluster's keys.
        BootstrapDataRemoved,
        /// VirtualMachineGroup. Control-plane machines have a host each, and Spread pools are even over zones.
        Spread,
        /// BerthMachine. The VM can live-migrate, and a host could take it now.
        Migratable,
        /// BerthMachine, only while its host is drained. The reason says how far the VM has got, or what it waits for. Its
        /// VirtualMachineGroup repeats that of the machine which most needs attention.
        Evacuating,
        /// VirtualMachineGroup. Every pool could be rolled to machines of its present size, whichever goes first.
        RolloutPossible,
        /// VirtualMachineGroup, if the control plane has Machines. It would keep quorum if any one host were lost.
        SurvivesHostLoss,
        /// VirtualMachineGroup, if the control plane has Machines. It would keep quorum if any one zone were lost.
        SurvivesZoneLoss,
        /// VirtualMachineGroup, if the cluster has several sites. Its control plane would keep quorum if any one were lost.
        SurvivesSiteLoss,
    }
}

documented! {
    /// Why a condition is as it is.
    Reason {
        /// The condition holds. Nothing to do.
        Ready,
        /// Every machine of the pool or group has a place. Nothing to do.
        Placed,
        /// The Cluster has `spec.paused`, or the object has the annotation `cluster.x-k8s.io/paused`. Remove it to go on.
        Paused,
        /// Berth is at work. Nothing to do.
        NotPaused,
        /// Berth is removing the VM or Service, or waiting for a cluster's machines to go. If it lasts, look at the
        /// finalizers of the object in the message.
        Deleting,
        /// The Cluster or its BerthCluster is missing or not provisioned. See the BerthCluster's `Ready` condition.
        WaitingForCluster,
        /// The BerthCluster has the annotation `cluster.x-k8s.io/managed-by`, and the controller that it names has not marked
        /// it provisioned. For a hosted control plane, remove the annotation and set `controlPlaneService.type` to `None`.
        ManagedElsewhere,
        /// The bootstrap provider has not written its Secret. Workers wait like this until the control plane is up.
        WaitingForBootstrapData,
        /// The bootstrap Secret has no `value`, or a `format` other than cloud-config and, on KubeVirt, ignition.
        /// Correct it.
        InvalidBootstrapData,
        /// New pools are planned after two quiet seconds, and a MachineSet once its surplus is gone. Nothing to do.
        WaitingForPlan,
        /// The Service has no address. Install a load balancer, use another Service type, or give the endpoint yourself.
        /// With the type `None`, nothing has written the endpoint yet: see the control plane's provider.
        WaitingForEndpoint,
        /// The Service was made again, and has not got the address that the cluster was built on. Berth has asked for
        /// it. Free that address, or reserve it for the Service in the load balancer.
        EndpointNotServed,
        /// The Cluster has another BerthCluster, so this one changes nothing. Delete it.
        DuplicateBerthCluster,
        /// Another Service has the name that Berth wants. Delete it, or give the endpoint yourself.
        ServiceNameTaken,
        /// The kubeconfig Secret is missing, unreadable or not self-contained. The message says what to change.
        InvalidKubeconfig,
        /// The infrastructure cluster does not answer, refuses Berth, or lacks the backend's kinds. Berth keeps trying.
        InfrastructureUnavailable,
        /// The kubeconfig Secret leads to another cluster than before, so Berth treats the site as one that does not answer.
        /// Correct the Secret or, if the site has been rebuilt, accept it with the annotation in the message.
        SiteChanged,
        /// The site's account may not read the ServiceAccount `default`, by which Berth knows a site. Apply the tenant role again.
        IdentityUnreadable,
        /// The site is listed in the annotation `berth.cluster.x-k8s.io/gone-sites`, and has been silent for
        /// `--dead-host-timeout`. Its Machines are deleted and go without their VMs. Remove its zones.
        SiteGone,
        /// The site is listed in `berth.cluster.x-k8s.io/gone-sites` but has answered since, so Berth does not take it for gone.
        /// Remove it from the list. If it is lost again, list it again.
        DeclarationLapsed,
        /// Berth has halted the VMs in the message, and kept their disks. Save what you need, and delete them.
        ReplacedVMsHalted,
        /// An event: one of Berth's annotations cannot be read, so Berth has dropped it or written it anew. Find out what edits it.
        RecordUnreadable,
        /// An event: one of Berth's annotations disagrees with the VM, so Berth has gone by the VM. A restore can cause that.
        RecordContradicted,
        /// Berth's Service reaches the VMs of one site only. Give the endpoint yourself, use a hosted control plane, or set
        /// `controlPlane: false` on the zones of the other sites.
        ControlPlaneSpansSites,
        /// The guest cluster's API server does not answer, so its new Nodes get no providerID. Berth keeps trying. Check
        /// the control plane, and the way from the management cluster to its endpoint.
        GuestUnreachable,
        /// A request failed, and Berth will repeat it. The message has the server's answer.
        RequestFailed,
        /// The spec passed admission but cannot be used. Make a new template with the field in the message corrected.
        InvalidSpec,
        /// A template, instancetype, storage class, PriorityClass, network or pool that the spec names does not exist. Create it,
        /// or correct the name.
        ReferenceNotFound,
        /// A claim does not exist, or must be bound before a VM can be scheduled. Create it, or check its provisioner.
        ClaimNotReady,
        /// Another machine holds a claim that is neither ReadWriteMany nor mounted as ReadOnlyMany. Use one replica, and roll it with `maxSurge: 0`.
        ClaimInUse,
        /// No eligible host has the machine's architecture. Add one, or change the architecture.
        NoHostOfArchitecture,
        /// No eligible host reaches all of the machine's disks. Move a volume, or use other claims.
        DisksOutOfReach,
        /// Selectors, taints, cordons or readiness rule out every host. `berth explain` gives each host's reasons.
        NoEligibleHost,
        /// The pool's zone has no hosts, or is not among the cluster's zones. Change its `failureDomain` or its entry
        /// in the VirtualMachineGroup.
        UnknownZone,
        /// The machine would not fit even on an empty host. Make it smaller, or add a larger host.
        NeverFits,
        /// The eligible hosts are full now. The machine starts by itself when there is room.
        InsufficientCapacity,
        /// Every eligible host with room is at `maxPerHost`. Add a host, or raise the limit.
        HostLimitReached,
        /// A `DoNotSchedule` spread constraint rules out every host with room. Free room in the emptiest domain.
        SpreadUnsatisfiable,
        /// No eligible host has a free volume that fits, and the class cannot provision one there. Add volumes.
        NoFreeVolume,
        /// The driver of a disk's storage class reports too little capacity for each eligible host. Free some, or add storage.
        InsufficientStorage,
        /// A ResourceQuota has too little left for the machine, or for the second Pod that a migration needs. Raise the quota
        /// in the message; Berth then goes on by itself.
        QuotaExceeded,
        /// A LimitRange of the VM's namespace would refuse its Pod or a disk. Change the LimitRange, or the machine's size.
        RefusedByLimitRange,
        /// `sameZoneAs` or `apartFrom` cannot hold. Change the rule, or add a zone.
        ZoneConflict,
        /// The search found no way, and no proof that there is none. Add room, or give some pools a
        /// `failureDomain`.
        SearchBudgetExhausted,
        /// The pool asks for more than 5,000 machines, and for more than its hosts have room for Pods.
        /// The rest are not planned, and the pool yields to all others. Lower its replicas.
        TooManyReplicas,
        /// The VM's name, or that of its Secret or a disk, belongs to something else. Berth neither adopts nor deletes it.
        /// Remove that object, or change the naming template.
        VMNameTaken,
        /// An IPAddressClaim of the machine has no address yet, or that of a deleted machine is not released yet. Nothing to
        /// do, unless the message names a dead host's VM.
        WaitingForAddress,
        /// An address pool has no free address. Enlarge it; the machine then starts by itself. A rollout needs spare ones.
        AddressPoolExhausted,
        /// The IPAM provider has refused a claim, has given an address that cannot be used, or has not answered for a
        /// minute. Check that the pool exists and has room, and that its provider runs.
        AddressNotAllocated,
        /// The IPAM provider has given the machine an address that another VM still has, so no VM is made. Delete the other
        /// VM's Machine, or that VM if it has none.
        AddressConflict,
        /// A claim of a VM that exists has been deleted, or now has another address. Berth gives the VM's address to no other
        /// of its VMs. Replace the Machine when you can.
        AddressNotHeld,
        /// The VM exists and is not running yet. The message has the platform's own status.
        VMStarting,
        /// VM Operator has not placed, made or powered on the VM, and has not refused it either. The message is its own: it
        /// may be evaluating policies, or unable to reach vCenter.
        WaitingForPlacement,
        /// VM Operator is copying the VM's image to the zone, as it does on the first use.
        WaitingForImage,
        /// A claim of the VM is not bound, or not attached. If that lasts, see the claim's events.
        WaitingForVolumes,
        /// An event: a zone has refused all of a pool's VMs, so Berth tries another.
        ZoneRefused,
        /// An event: a pool's new machines go to another zone than before. Volumes that the guests have in the old one do
        /// not follow.
        ZoneChanged,
        /// An event: DRS has chosen no zone within `--drs-timeout`, so Berth chooses. VM Operator's log has the cause.
        PlacementTimedOut,
        /// The scheduler or DRS refuses the VM, by a rule that Berth does not see. The message is the scheduler's. A pool that
        /// has never run tries another zone.
        VMUnschedulable,
        /// The platform cannot start the VM, pull its image or make a disk. The message is its own. An instance that fails
        /// before its guest runs is tried five times, and then Berth asks for the Machine's remediation.
        VMFailed,
        /// The VM has run and does not run now. If it cannot come back as the same Node, Berth keeps it off and asks for
        /// the Machine's remediation. Only one with a persistent boot disk may be started again.
        VMStopped,
        /// The VM is paused, by someone or by an error of its disk. Unpause it.
        VMPaused,
        /// The VM's host does not answer. Bring it back or, once you are sure that it is off, give its Node the taint
        /// `node.kubernetes.io/out-of-service`. A MachineHealthCheck replaces the Machine meanwhile, unless it has a data disk.
        HostDown,
        /// More Machines are unhealthy than a MachineHealthCheck may replace at once. Delete them yourself.
        RemediationLimited,
        /// The guest has registered no Node within `--node-startup-timeout`, so Berth asks for the Machine's remediation.
        /// If the next one fails too, read the guest's console log.
        NodeStartupTimeout,
        /// The kubelet has not reached the guest's API server for `--probe-timeout`, so Berth's Service sends it nothing. See
        /// to that server. If the kubelet has no way to the guest, replace the Machine.
        ProbeFailing,
        /// The VM can restart, and Berth cannot tell which part of its bootstrap data a restart needs, so all of it stays.
        /// Limit who may read Secrets in the VM's namespace.
        BootstrapDataNeeded,
        /// Someone deleted the VM. Its bootstrap data may be stale, so Berth does not recreate it. Delete the Machine, or
        /// let a MachineHealthCheck do so.
        VMLost,
        /// Berth may not read Nodes, Pods, volumes or the definition of a network. Declared zones, spread and fences still work. Grant the host
        /// inventory role for the rest.
        HostsForbidden,
        /// The backend shows no hosts, so Berth chooses zones with no check of room. Nothing to do.
        CapacityNotChecked,
        /// KubeVirt's `vmRolloutStrategy` is `Stage`, or its settings cannot be read. Tight plans only prefer hosts.
        LiveUpdateUnavailable,
        /// KubeVirt is older than 1.5, so Berth may count room wrongly. Upgrade it.
        UnsupportedVersion,
        /// The KubeVirt cloud provider selects VMs by cluster name alone, so it would mix the two Clusters' workers.
        /// Give one of them another name or infrastructure namespace.
        ClusterNameShared,
        /// The instance does not have the VM's current rules yet. If it lasts, see the VM's `RestartRequired` condition.
        FenceNotApplied,
        /// There are too few hosts for one control-plane machine each, so losing one host can cost quorum. Add hosts.
        ControlPlaneSharesHosts,
        /// A Spread pool's zones differ by more than one machine. Free room in the emptiest, then run
        /// `berth rebalance --replace`.
        UnevenZones,
        /// A rollout would stop for lack of room. Add a host, or roll with `maxSurge: 0` and `maxUnavailable: 1`.
        RolloutBlocked,
        /// A rollout will finish, but two control-plane machines will share a host meanwhile. Add a host to the zone to
        /// avoid that.
        RolloutSharesHosts,
        /// The control plane would be left without a majority. A drain waits until the other members are healthy. For a
        /// loss, add members, hosts or zones.
        QuorumAtRisk,
        /// The VM cannot live-migrate, so a drain restarts, replaces or stops it. The message says why.
        NotLiveMigratable,
        /// The VM could migrate, but no host in its zone can take it now. Free room, or add a host.
        NoMigrationTarget,
        /// The VM is migrating off a drained host. Nothing to do.
        Migrating,
        /// KubeVirt refuses the migration for now, and Berth keeps asking. The message has its answer.
        MigrationRefused,
        /// The guest's Pods are being evicted, or its volumes detached. If it lasts, see to the Pod and the disruption budget
        /// in the message, or set a timeout.
        DrainingGuest,
        /// The VM is being restarted on another host. If it lasts, see the `Ready` condition.
        Restarting,
        /// The VM had nowhere to go from a drained host, so it is stopped. It starts again once the host is uncordoned.
        WaitingForHost,
        /// `berth maintain` has left a host out, since the Pod in the message did not leave within `--timeout`. See to it.
        DrainTimedOut,
        /// An event: `--auto-rebalance` migrates the VM, for the reason in the message. Nothing to do.
        Rebalancing,
        /// The Machine is being deleted, so that Cluster API makes another. Nothing to do.
        Replacing,
        /// The VM was evicted and cannot migrate, but its host is not known to be drained, so Berth cancels the eviction.
        /// A real drain repeats it.
        HostNotCordoned,
        /// KubeVirt would not cancel such an eviction, so Berth cannot tell a later drain from a plain cordon. To move the
        /// VM, give its host the taint `kubevirt.io/drain`, or delete the Machine.
        EvictionNotCancelled,
        /// The VM can neither migrate nor restart, and no controller would replace its Machine. Delete it yourself.
        NoReplacement,
        /// As many of the pool's machines are down as `drain-max-unavailable` allows, or the VM is to be stopped once others
        /// have left its host. If it lasts, see to the machine in the message.
        WaitingForPool,
        /// More of the pool's machines would have to be stopped on one host than may be down. Raise `drain-max-unavailable`.
        StopsOverBudget,
        /// A VM or a data disk has outlived its machine. See `berth orphans`, save what you need, and delete it.
        Leftover,
        /// The machine has data disks, so neither a drain nor an outage replaces it. Save them, then set `drain-replace` to
        /// `Always` on its pool, or delete the Machine.
        DisksWouldBeLost,
        /// An event: the machine was deleted in an outage or by a health check, so its data disks stay. Save what you need, and
        /// delete them.
        DisksKept,
        /// The machine could only be replaced, and its pool has `drain-replace: Never`. Change that, or delete the Machine.
        ReplacementForbidden,
        /// A drain annotation of the pool cannot be read, so none of its machines is taken down. Correct it.
        InvalidDrainSetting,
    }
}

/// A reason, with the names and numbers that go with it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// The fixed word.
    pub reason: Reason,
    /// It must hold no secret, and nothing that changes on every pass.
    pub message: String,
}

impl Reason {
    /// This reason, with a message.
    pub fn because(self, message: impl Into<String>) -> Finding {
        Finding { reason: self, message: message.into() }
    }
}
