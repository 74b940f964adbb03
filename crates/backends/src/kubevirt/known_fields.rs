//! Every field of a VirtualMachine's spec in KubeVirt 1.9, and what it means for placement.

use Class::{Counted, Harmless, NotCounted};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// Berth reads it, or some of the fields inside it.
    Counted,
    /// It bears neither on where the VM can run nor on the room that it takes.
    Harmless,
    /// It can keep the VM from starting, for this reason, and Berth does not look.
    NotCounted(&'static str),
}

const BETWEEN_PODS: &str =
    "Berth does not plan by rules between Pods; use placement.maxPerHost if it is for the pool's own VMs";
const BY_OTHER_NAME: &str = "Berth finds instancetypes and preferences only by their names";
pub(super) const DRA: &str = "Berth does not count the devices of Dynamic Resource Allocation";
pub(super) const NUMA: &str = "Berth does not see how a host's CPUs and hugepages are split among its NUMA nodes";
pub(super) const OTHER_SCHEDULER: &str = "Berth plans for the default scheduler";
const PATH: &str = "Berth cannot see whether the path exists";
const PAUSED: &str = "the guest stays paused until someone lets it go on";
pub(super) const STATE_CLAIM: &str = "KubeVirt makes a claim for the VM's state, which Berth does not count";
const UNCHECKED_CLAIM: &str = "Berth does not check what it names, nor which hosts reach that";
const UPLOAD: &str = "the disk waits until someone uploads its contents";
const WITHDRAWN: &str = "KubeVirt no longer has this binding built in; use a binding plugin";

/// The fields of one type, each with its class and the name of its own type, if it has fields.
pub(super) fn of(type_name: &str) -> impl Iterator<Item = (&'static str, Class, Option<&'static str>)> {
    let rows = TABLE.iter().filter(move |(owner, ..)| *owner == type_name);
    rows.flat_map(|(_, class, entries)| {
        entries.split_whitespace().map(|entry| match entry.split_once(':') {
            Some((name, type_name)) => (name, *class, Some(type_name)),
            None => (entry, *class, None),
        })
    })
}

/// A type, a class, and its fields of that class. One that has fields of its own is written `name:Type`. `Empty` has none.
#[rustfmt::skip]
const TABLE: &[(&str, Class, &str)] = &[
    ("VirtualMachine", Counted, "dataVolumeTemplates:DiskTemplate instancetype:Matcher preference:Matcher \
        runStrategy running template:Template"),
    ("VirtualMachine", Harmless, "updateVolumesStrategy"),
    ("Metadata", Counted, "annotations labels name namespace"),
    ("Metadata", Harmless, "creationTimestamp finalizers generateName generation managedFields ownerReferences \
        resourceVersion uid"),
    ("Matcher", Counted, "kind name"),
    ("Matcher", Harmless, "inferFromVolumeFailurePolicy"),
    ("Matcher", NotCounted(BY_OTHER_NAME), "inferFromVolume revisionName"),
    ("Template", Counted, "metadata spec:Instance"),
    ("Instance", Counted, "accessCredentials:Credential affinity:Affinity architecture domain:Domain \
        evictionStrategy hostname livenessProbe:Probe networks:Network nodeSelector priorityClassName \
        readinessProbe:Probe serviceAccountName tolerations:Toleration topologySpreadConstraints:Spread \
        utilityVolumes:UtilityVolume volumes:Volume"),
    ("Instance", Harmless, "dnsConfig:Dns dnsPolicy subdomain terminationGracePeriodSeconds"),
    ("Instance", NotCounted(DRA), "resourceClaims:ResourceClaim"),
    ("Instance", NotCounted(OTHER_SCHEDULER), "schedulerName"),
    ("Instance", NotCounted(PAUSED), "startStrategy"),
    ("Credential", Counted, "sshPublicKey:SshKey userPassword:Password"),
    ("SshKey", Counted, "source:CredentialSource"),
    ("SshKey", Harmless, "propagationMethod:KeyDelivery"),
    ("KeyDelivery", Harmless, "configDrive:Empty noCloud:Empty qemuGuestAgent:Users"),
    ("Users", Harmless, "users"),
    ("Password", Counted, "source:CredentialSource"),
    ("Password", Harmless, "propagationMethod:PasswordDelivery"),
    ("PasswordDelivery", Harmless, "qemuGuestAgent:Empty"),
    ("CredentialSource", Counted, "secret:SecretName"),
    ("SecretName", Counted, "secretName"),
    ("Dns", Harmless, "nameservers options:NameAndValue searches"),
    ("NameAndValue", Harmless, "name value"),
    ("Named", Counted, "name"),
    ("Namespaced", Counted, "name namespace"),
    ("Enabled", Counted, "enabled"),
    ("Probe", Counted, "exec:Command httpGet:HttpGet tcpSocket:Socket"),
    ("Probe", Harmless, "failureThreshold guestAgentPing:Empty initialDelaySeconds periodSeconds successThreshold \
        timeoutSeconds"),
    ("Command", Harmless, "command"),
    ("HttpGet", Harmless, "host httpHeaders:NameAndValue path port scheme"),
    ("Socket", Harmless, "host port"),
    ("ResourceClaim", Harmless, "name resourceClaimName resourceClaimTemplateName"),
    ("Affinity", Counted, "nodeAffinity:NodeAffinity podAffinity:PodAffinity podAntiAffinity:PodAffinity"),
    ("NodeAffinity", Counted, "preferredDuringSchedulingIgnoredDuringExecution:NodePreference \
        requiredDuringSchedulingIgnoredDuringExecution:NodeTerms"),
    ("NodePreference", Counted, "preference:NodeTerm weight"),
    ("NodeTerms", Counted, "nodeSelectorTerms:NodeTerm"),
    ("NodeTerm", Counted, "matchExpressions:Requirement matchFields:Requirement"),
    ("Requirement", Counted, "key operator values"),
    ("PodAffinity", Harmless, "preferredDuringSchedulingIgnoredDuringExecution:PodPreference"),
    ("PodAffinity", NotCounted(BETWEEN_PODS), "requiredDuringSchedulingIgnoredDuringExecution:PodTerm"),
    ("PodPreference", Harmless, "podAffinityTerm:PodTerm weight"),
    ("PodTerm", Harmless, "labelSelector:Selector matchLabelKeys mismatchLabelKeys namespaceSelector:Selector \
        namespaces topologyKey"),
    ("Selector", Counted, "matchExpressions:Requirement matchLabels"),
    ("Toleration", Counted, "effect key operator value"),
    ("Toleration", Harmless, "tolerationSeconds"),
    ("Spread", Counted, "labelSelector:Selector matchLabelKeys maxSkew minDomains nodeAffinityPolicy \
        nodeTaintsPolicy topologyKey whenUnsatisfiable"),
    ("Domain", Counted, "cpu:Cpu devices:Devices features:Features firmware:Firmware ioThreads:IoThreads \
        ioThreadsPolicy launchSecurity:Security machine:Typed memory:Memory resources:Resources"),
    ("Domain", Harmless, "chassis:Chassis clock:Clock rebootPolicy"),
    ("Chassis", Harmless, "asset manufacturer serial sku version"),
    ("Clock", Harmless, "timer:Timers timezone utc:Utc"),
    ("Timers", Harmless, "hpet:Ticking hyperv:Present kvm:Present pit:Ticking rtc:Rtc"),
    ("Ticking", Harmless, "present tickPolicy"),
    ("Present", Harmless, "present"),
    ("Rtc", Harmless, "present tickPolicy track"),
    ("Utc", Harmless, "offsetSeconds"),
    ("Cpu", Counted, "cores dedicatedCpuPlacement features:CpuFeature isolateEmulatorThread model numa:Numa \
        realtime:Realtime sockets threads"),
    ("Cpu", Harmless, "maxSockets"),
    ("CpuFeature", Counted, "name policy"),
    ("Numa", NotCounted(NUMA), "guestMappingPassthrough:Empty"),
    ("Realtime", Harmless, "mask"),
    ("Memory", Counted, "guest hugepages:Hugepages reservedOverhead:Overhead"),
    ("Memory", Harmless, "maxGuest"),
    ("Hugepages", Counted, "pageSize"),
    ("Overhead", Counted, "addedOverhead"),
    ("Overhead", Harmless, "memLock"),
    ("Resources", Counted, "limits overcommitGuestOverhead requests"),
    ("IoThreads", Counted, "supplementalPoolThreadCount"),
    ("Typed", Counted, "type"),
    ("Security", Counted, "sev:Sev snp:Empty tdx:Empty"),
    ("Sev", Counted, "policy:SevPolicy"),
    ("Sev", Harmless, "dhCert session"),
    ("Sev", NotCounted(PAUSED), "attestation:Empty"),
    ("SevPolicy", Counted, "encryptedState"),
    ("Features", Counted, "hyperv:Hyperv smm:Enabled"),
    ("Features", Harmless, "acpi:Enabled apic:Apic hypervPassthrough:Enabled kvm:Kvm pvspinlock:Enabled"),
    ("Apic", Harmless, "enabled endOfInterrupt"),
    ("Kvm", Harmless, "hidden"),
    ("Hyperv", Counted, "evmcs:Enabled frequencies:Enabled ipi:Enabled reenlightenment:Enabled reset:Enabled \
        runtime:Enabled synic:Enabled synictimer:SynicTimer tlbflush:TlbFlush vpindex:Enabled"),
    ("Hyperv", Harmless, "relaxed:Enabled spinlocks:Spinlocks vapic:Enabled vendorid:VendorId"),
    ("Spinlocks", Harmless, "enabled spinlocks"),
    ("SynicTimer", Counted, "enabled"),
    ("SynicTimer", Harmless, "direct:Enabled"),
    ("TlbFlush", Counted, "enabled"),
    ("TlbFlush", Harmless, "direct:Enabled extended:Enabled"),
    ("VendorId", Harmless, "enabled vendorid"),
    ("Firmware", Counted, "bootloader:Bootloader kernelBoot:KernelBoot uuid"),
    ("Firmware", Harmless, "acpi:AcpiTables serial"),
    ("AcpiTables", Harmless, "msdmNameRef slicNameRef"),
    ("Bootloader", Counted, "efi:Efi"),
    ("Bootloader", Harmless, "bios:Bios"),
    ("Bios", Harmless, "useSerial"),
    ("Efi", Counted, "secureBoot"),
    ("Efi", NotCounted(STATE_CLAIM), "persistent"),
    ("KernelBoot", Counted, "container:Kernel"),
    ("KernelBoot", Harmless, "kernelArgs"),
    ("Kernel", Harmless, "image imagePullPolicy imagePullSecret initrdPath kernelPath"),
    ("Devices", Counted, "autoattachGraphicsDevice autoattachPodInterface autoattachSerialConsole autoattachVSOCK \
        disks:Drive downwardMetrics:Empty filesystems:Filesystem gpus:Gpu hostDevices:HostDevice \
        interfaces:Interface logSerialConsole tpm:Tpm"),
    ("Devices", Harmless, "autoattachInputDevice autoattachMemBalloon blockMultiQueue clientPassthrough:Empty \
        disableHotplug inputs:Input networkInterfaceMultiqueue panicDevices:PanicDevice rng:Empty sound:Sound \
        useVirtioTransitional video:Typed watchdog:Watchdog"),
    ("Drive", Counted, "bootOrder lun:Lun name"),
    ("Drive", Harmless, "blockSize:BlockSize cache cdrom:Cdrom dedicatedIOThread disk:Disk errorPolicy io serial \
        shareable tag"),
    ("Drive", NotCounted(STATE_CLAIM), "changedBlockTracking"),
    ("BlockSize", Harmless, "custom:Blocks matchVolume:Enabled"),
    ("Blocks", Harmless, "discardGranularity logical physical"),
    ("Cdrom", Harmless, "bus readonly tray"),
    ("Disk", Harmless, "bus pciAddress readonly"),
    ("Lun", Counted, "reservation"),
    ("Lun", Harmless, "bus readonly"),
    ("Filesystem", Counted, "name virtiofs:Empty"),
    ("Gpu", Counted, "deviceName"),
    ("Gpu", Harmless, "name requestName tag virtualGPUOptions:VirtualGpu"),
    ("Gpu", NotCounted(DRA), "claimName"),
    ("VirtualGpu", Harmless, "display:Display"),
    ("Display", Harmless, "enabled ramFB:Enabled"),
    ("HostDevice", Counted, "deviceName"),
    ("HostDevice", Harmless, "name requestName tag"),
    ("HostDevice", NotCounted(DRA), "claimName"),
    ("Input", Harmless, "bus name type"),
    ("PanicDevice", Harmless, "model"),
    ("Sound", Harmless, "model name"),
    ("Tpm", Counted, "enabled"),
    ("Tpm", NotCounted(STATE_CLAIM), "persistent"),
    ("Watchdog", Harmless, "diag288:Action i6300esb:Action name"),
    ("Action", Harmless, "action"),
    ("Interface", Counted, "binding:Named bridge:Empty macAddress model name passtBinding:Empty sriov:Empty"),
    ("Interface", Harmless, "acpiIndex bootOrder dhcpOptions:Dhcp masquerade:Empty pciAddress portRanges:PortRange \
        ports:Port state tag"),
    ("Interface", NotCounted(WITHDRAWN), "macvtap:Empty passt:Empty slirp:Empty"),
    ("Dhcp", Harmless, "bootFileName ntpServers privateOptions:DhcpOption tftpServerName"),
    ("DhcpOption", Harmless, "option value"),
    ("PortRange", Harmless, "end protocol start"),
    ("Port", Harmless, "name port protocol"),
    ("Network", Counted, "multus:Multus name pod:PodNetwork"),
    ("Network", NotCounted(DRA), "resourceClaim:NetworkClaim"),
    ("Multus", Counted, "networkName"),
    ("Multus", Harmless, "default"),
    ("PodNetwork", Harmless, "vmIPv6NetworkCIDR vmNetworkCIDR"),
    ("NetworkClaim", Harmless, "claimName requestName"),
    ("UtilityVolume", Harmless, "claimName name readOnly type"),
    ("Volume", Counted, "cloudInitConfigDrive:CloudInit cloudInitNoCloud:CloudInit configMap:ConfigMap \
        containerDisk:ContainerDisk dataVolume:DataVolume downwardMetrics:Empty ephemeral:Ephemeral name \
        persistentVolumeClaim:Claim secret:Secret serviceAccount:ServiceAccount sysprep:Sysprep"),
    ("Volume", Harmless, "downwardAPI:DownwardApi emptyDisk:EmptyDisk"),
    ("Volume", NotCounted(PATH), "containerPath:ContainerPath hostDisk:HostDisk"),
    ("Volume", NotCounted(UNCHECKED_CLAIM), "memoryDump:Claim"),
    ("CloudInit", Counted, "networkData networkDataBase64 networkDataSecretRef:Named secretRef:Named"),
    ("CloudInit", Harmless, "userData userDataBase64"),
    ("ConfigMap", Counted, "name optional"),
    ("ConfigMap", Harmless, "volumeLabel"),
    ("ContainerDisk", Harmless, "image imagePullPolicy imagePullSecret path"),
    ("ContainerPath", Harmless, "path readOnly"),
    ("DataVolume", Counted, "hotpluggable name"),
    ("DownwardApi", Harmless, "fields:DownwardFile volumeLabel"),
    ("DownwardFile", Harmless, "fieldRef:FieldRef mode path resourceFieldRef:ResourceRef"),
    ("FieldRef", Harmless, "apiVersion fieldPath"),
    ("ResourceRef", Harmless, "containerName divisor resource"),
    ("EmptyDisk", Harmless, "capacity"),
    ("Ephemeral", Counted, "persistentVolumeClaim:BackingClaim"),
    ("BackingClaim", Counted, "claimName readOnly"),
    ("HostDisk", Harmless, "capacity path shared type"),
    ("Claim", Counted, "claimName hotpluggable readOnly"),
    ("Secret", Counted, "optional secretName"),
    ("Secret", Harmless, "volumeLabel"),
    ("ServiceAccount", Counted, "serviceAccountName"),
    ("Sysprep", Counted, "configMap:Named secret:Named"),
    ("DiskTemplate", Counted, "metadata spec:DiskSpec"),
    ("DiskTemplate", Harmless, "apiVersion kind status:Empty"),
    ("DiskSpec", Counted, "pvc:ClaimSpec source:Source sourceRef:SourceRef storage:Storage"),
    ("DiskSpec", Harmless, "checkpoints:Checkpoint contentType finalCheckpoint preallocation priorityClassName"),
    ("Checkpoint", Harmless, "current previous"),
    ("ClaimSpec", Counted, "accessModes resources:Amounts selector:Selector storageClassName volumeMode"),
    ("ClaimSpec", Harmless, "volumeAttributesClassName"),
    ("ClaimSpec", NotCounted(UNCHECKED_CLAIM), "dataSource:LocalRef dataSourceRef:ObjectRef volumeName"),
    ("Storage", Counted, "accessModes resources:Amounts selector:Selector storageClassName volumeMode"),
    ("Storage", NotCounted(UNCHECKED_CLAIM), "dataSource:LocalRef dataSourceRef:ObjectRef volumeName"),
    ("LocalRef", Harmless, "apiGroup kind name"),
    ("ObjectRef", Harmless, "apiGroup kind name namespace"),
    ("SourceRef", Counted, "kind name namespace"),
    ("Amounts", Counted, "requests"),
    ("Amounts", Harmless, "limits"),
    ("Source", Counted, "gcs:Gcs http:Http imageio:ImageIo pvc:Namespaced registry:Registry s3:S3 \
        snapshot:Namespaced vddk:Vddk"),
    ("Source", Harmless, "blank:Empty"),
    ("Source", NotCounted(UPLOAD), "upload:Empty"),
    ("Gcs", Counted, "secretRef"),
    ("Gcs", Harmless, "url"),
    ("Http", Counted, "certConfigMap secretRef"),
    ("Http", Harmless, "extraHeaders secretExtraHeaders url"),
    ("ImageIo", Counted, "certConfigMap secretRef"),
    ("ImageIo", Harmless, "diskId insecureSkipVerify url"),
    ("Registry", Counted, "certConfigMap secretRef"),
    ("Registry", Harmless, "imageStream platform:Platform pullMethod url"),
    ("Platform", Harmless, "architecture"),
    ("S3", Counted, "certConfigMap secretRef"),
    ("S3", Harmless, "url"),
    ("Vddk", Counted, "secretRef"),
    ("Vddk", Harmless, "backingFile extraArgs initImageURL thumbprint url uuid"),
];
