//! The codes of the command line's warnings. They are API. `docs/conditions.md` is generated from this file too.

use crate::documented::documented;

documented! {
    /// What a warning is about.
    WarningCode {
        /// A document in a file has neither `apiVersion` nor `kind`, and was skipped.
        SkippedDocument,
        /// A directory has a subdirectory with manifests, which was not read. `-R` reads it.
        SkippedDirectory,
        /// A Cluster, pool or Machine is another provider's, or a MachinePool, so it takes no room in the plan.
        MachinesNotCounted,
        /// A control plane is missing or of an unknown kind, so no room is kept for it.
        ControlPlaneNotCounted,
        /// A topology's ClusterClass, or one of its templates, is missing.
        TopologyNotExpanded,
        /// A ClusterClass patch comes from an extension, or cannot be worked out, so it is left out.
        PatchNotApplied,
        /// There are no hosts to plan on, so room was not checked.
        CapacityNotChecked,
        /// The credentials may not list a kind that bears on the plan.
        KindUnreadable,
        /// A site does not answer.
        SiteUnavailable,
        /// KubeVirt is older than Berth supports.
        UnsupportedVersion,
        /// Another controller manages the BerthCluster, and no machine starts until that has finished with it.
        ManagedElsewhere,
        /// Berth's Service cannot reach all of the control plane.
        ServiceConflict,
        /// A file edits a live BerthMachineTemplate, which the API server will refuse.
        TemplateEdited,
        /// A pool's drain annotations cannot be read.
        InvalidDrainSetting,
        /// All the machines that a pool wants now have a place, but one more of its template could never start.
        CannotGrow,
        /// Several replicas get one address, MAC address, hostname or firmware UUID, or network data that was not checked for that.
        SharedIdentity,
        /// The VM's run strategy leaves it off.
        NeverStarts,
        /// The VM needs a feature gate, a permitted device or a network binding that KubeVirt's settings lack.
        NotEnabled,
        /// A field of the VM bears on whether it can start, and Berth does not count it.
        FieldNotCounted,
        /// The VM's own config drive cannot tell most guests how to rank or amend what DHCP gives them.
        DhcpSettingsLost,
        /// This KubeVirt has a field of the VM that Berth does not know.
        FieldUnknown,
        /// An object that the VM names is neither in the files nor in the cluster, or may not be read.
        ReferenceNotFound,
        /// An address pool is of a kind whose free addresses Berth cannot count.
        AddressesNotCounted,
        /// No StorageClass, or no capacity of one, was given or could be read, so new disks were not checked against it.
        DisksNotChecked,
        /// A disk's class makes its volume at once, in a place of its own choosing, which may be outside the VM's zone.
        DiskZoneNotChosen,
        /// CDI makes a claim larger than its disk, or as large as its source, and that may not fit.
        DiskSizeUncertain,
        /// A host could have room for more of the pool's VMs than its storage driver attaches disks for.
        AttachLimitNotCounted,
        /// A free volume that several hosts reach is counted for each of them.
        SharedFreeVolume,
        /// Another Pod's required anti-affinity selects the pool's VMs.
        RepelledByPods,
        /// A hard spread constraint also counts another pool's machines, and those that have not started are left out of it.
        SpreadCountsOtherPools,
        /// Machines have a place only because the scheduler will remove Pods of a lower priority.
        Preemption,
        /// Pods that are not Berth's take much of a host that is to be emptied, and the waves keep no room for them.
        PodsNotCounted,
        /// Hosts that `--by` keeps together are more than the default `--max-unavailable`, and go in one wave all the same.
        LargeGroup,
        /// The infrastructure cluster refuses a dry run of the pool's VM. This fails a plan even without `--strict`.
        DryRunRefused,
        /// A dry run of the pool's VM got no answer.
        DryRunFailed,
    }
}

/// Something that a preview has not counted or checked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    /// The fixed word.
    pub code: WarningCode,
    /// With the names that go with it.
    pub message: String,
}

impl WarningCode {
    /// This code, with a message.
    pub fn because(self, message: impl Into<String>) -> Warning {
        Warning { code: self, message: message.into() }
    }
}

impl Warning {
    /// The same warning, said of `subject`.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        self.code.because(format!("{subject}: {}", self.message))
    }
}

impl std::fmt::Display for Warning {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} [{}]", self.message, self.code)
    }
}
