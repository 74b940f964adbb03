//! Where disks can be used, as the scheduler's volume plugins see it.

use std::collections::BTreeSet;

use crate::{Host, Labels, Selector, SelectorTerm, SiteId};

/// Each current topology label, with the beta label that it replaced.
const LEGACY_LABELS: [(&str, &str); 2] = [
    ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"),
];

/// One disk of a machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disk {
    /// Names it in a refusal, as in "volume pv-1 of claim ledger".
    pub name: String,
    /// The hosts that reach its volume or, for an unbound claim, where one can be provisioned.
    pub reach: Selector,
    /// For an unbound claim, the free volumes that would also do.
    pub unbound: Option<VolumeRequest>,
    /// The scheduler does not see such a disk, so the VM's fence must cover it.
    pub hotplug: bool,
}

impl Disk {
    /// Whether a VM on `host` can use it, as far as is known.
    pub fn is_usable_from(&self, host: &Host) -> bool {
        !self.has_known_reach() || self.reach.matches(host)
    }

    /// False for a claim that only a free volume can serve: it could end up anywhere that there is one.
    pub(crate) fn has_known_reach(&self) -> bool {
        self.unbound.is_none() || !self.reach.is_nowhere()
    }
}

/// What a claim asks of a volume, or what a volume offers.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct VolumeRequest {
    /// The storage class.
    pub class: String,
    /// In bytes.
    pub size: i64,
    /// Kubernetes access modes.
    pub access_modes: BTreeSet<String>,
    /// A raw block device rather than a filesystem.
    pub block: bool,
}

impl VolumeRequest {
    /// Whether a volume like this one satisfies `request`.
    pub fn covers(&self, request: &Self) -> bool {
        self.class == request.class
            && self.block == request.block
            && self.size >= request.size
            && self.access_modes.is_superset(&request.access_modes)
    }
}

/// A volume that no claim has taken.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FreeVolume {
    /// What it offers.
    pub offer: VolumeRequest,
    /// Where it is.
    pub site: SiteId,
    /// The hosts there that reach it.
    pub reach: Selector,
}

/// How much a storage class can still provision, by its driver's own account.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClassRoom {
    /// Where it is.
    pub site: SiteId,
    /// Its name.
    pub class: String,
    /// A host that is in none of these gets no volume.
    pub segments: Vec<Segment>,
    /// A volume's room comes back once its claim is deleted.
    pub is_reclaimed: bool,
}

/// The storage that some hosts share, or that one has to itself.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Segment {
    /// Those hosts.
    pub reach: Selector,
    /// Bytes left in all.
    pub free: i64,
    /// The size of the largest volume that can be made.
    pub largest: i64,
}

/// The hosts that reach a volume with this node affinity and these labels.
pub fn volume_reach(affinity: Option<&[SelectorTerm]>, labels: &Labels) -> Selector {
    let mut limits = vec![affinity.map_or_else(Selector::anywhere, without_fields)];
    for (current, beta) in LEGACY_LABELS {
        limits.extend(legacy_values(labels, current).map(|values| or_unlabelled(Selector::label_in(current, values))));
        limits.extend(legacy_values(labels, beta).map(|values| {
            let fallback = all([Selector::label_absent(beta), Selector::label_in(current, values.clone())]);
            or_unlabelled(Selector::union([Selector::label_in(beta, values), fallback]))
        }));
    }
    all(limits)
}

/// The scheduler ignores `matchFields` in a volume, so a term with nothing else passes every host.
fn without_fields(terms: &[SelectorTerm]) -> Selector {
    if terms.iter().any(|term| term.match_expressions.is_empty() && !term.match_fields.is_empty()) {
        return Selector::anywhere();
    }
    let terms: Vec<_> = terms.iter().map(|term| SelectorTerm { match_fields: Vec::new(), ..term.clone() }).collect();
    Selector::parse(&terms).unwrap_or_else(|_| Selector::nowhere())
}

/// `a__b` means a or b, and a value with an empty part is ignored.
fn legacy_values<'a>(labels: &'a Labels, key: &str) -> Option<Vec<&'a str>> {
    Some(labels.get(key)?.split("__").collect::<Vec<_>>()).filter(|parts| parts.iter().all(|part| !part.is_empty()))
}

fn or_unlabelled(labelled: Selector) -> Selector {
    let unlabelled = LEGACY_LABELS.iter().flat_map(|(current, beta)| [current, beta]);
    Selector::union([labelled, all(unlabelled.map(|key| Selector::label_absent(key)))])
}

fn all(selectors: impl IntoIterator<Item = Selector>) -> Selector {
    Selector::intersection(&selectors.into_iter().collect::<Vec<_>>()).unwrap_or_else(|_| Selector::nowhere())
}
