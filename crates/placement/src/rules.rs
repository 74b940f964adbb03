//! The scheduling rules written on one VM. Backends translate them and add none.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Disk, HOSTNAME, Host, Member, Selector, Slot, Steering, TooManyTerms, UNNAMED_ZONE};

const ARCHITECTURE: &str = "kubernetes.io/arch";

/// One machine's place, with what its rules need to know of its peers. It is stored before it is acted on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignment {
    /// The Node of the planned host. It is where the ledger counts the machine until the scheduler has placed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// How firmly the scheduler is led there.
    pub steering: Steering,
    /// Control-plane machines whose hosts are forbidden.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub separate_from: BTreeSet<String>,
    /// Outgoing revisions whose hosts are avoided.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub avoid_revisions: BTreeSet<String>,
}

impl Assignment {
    /// Gives `slot` to a worker of `revision`.
    pub fn for_worker(slot: &Slot, revision: &str, members: &[Member]) -> Self {
        let outgoing = || members.iter().filter(|member| member.revision != revision);
        // Where the plan itself shares a host with an outgoing machine, this preference would fight the spread.
        let has_room = slot.host.is_some() && outgoing().all(|member| member.host != slot.host);
        let avoid_revisions = outgoing().filter(|_| has_room).map(|member| member.revision.clone()).collect();
        Self { host: slot.node(), steering: slot.steering, avoid_revisions, ..Self::default() }
    }

    /// Gives `slot` to a control-plane machine. A control plane has no revision label, so its rule names peers:
    /// all of them if the planned host is free of them, else those that stay and fill their host's `limit`.
    pub fn for_control_plane(slot: &Slot, revision: &str, limit: Option<u32>, members: &[Member]) -> Self {
        let staying = || members.iter().filter(|member| member.revision == revision);
        let mut staying_on: BTreeMap<_, u32> = BTreeMap::new();
        staying().for_each(|member| *staying_on.entry(&member.host).or_default() += 1);
        let peers: Vec<_> = match &slot.host {
            None => staying().filter(|_| limit == Some(1)).collect(),
            host if members.iter().all(|member| member.host != *host) => members.iter().collect(),
            host => staying().filter(|peer| peer.host != *host && Some(staying_on[&peer.host]) >= limit).collect(),
        };
        let separate_from = peers.into_iter().map(|member| member.id.clone()).collect();
        Self { host: slot.node(), steering: slot.steering, separate_from, ..Self::default() }
    }
}

/// The inputs from which a VM's required node affinity is rebuilt.
#[derive(Debug, Clone)]
pub struct Fence<'a> {
    /// The host label that names zones.
    pub zone_key: &'a str,
    /// The VM's zone. `None` leaves it unfenced, for fleets with no zone labels.
    pub zone: Option<&'a str>,
    /// The VM's architecture.
    pub architecture: &'a str,
    /// The user's required node affinities.
    pub user: &'a [Selector],
    /// Its disks; only the hotplugged ones are fenced, as a copied pin would block a later volume migration.
    pub disks: &'a [Disk],
    /// The host that it must start on.
    pub pin: Option<&'a str>,
}

impl Fence<'_> {
    /// All of the inputs, ANDed into every term. If the disks' terms multiply beyond bounds, the `hosts` that
    /// reach them are listed instead.
    pub fn selector(&self, hosts: impl FnOnce() -> Vec<Host>) -> Result<Selector, TooManyTerms> {
        let mut own = vec![Selector::label_in(ARCHITECTURE, [self.architecture])];
        own.extend(self.pin.map(Selector::host_named));
        own.extend(self.zone.map(|zone| match zone {
            UNNAMED_ZONE => Selector::label_absent(self.zone_key),
            zone => Selector::label_in(self.zone_key, [zone]),
        }));
        let base = Selector::intersection(own.iter().chain(self.user))?;
        let is_fenced = |disk: &&Disk| disk.hotplug && disk.has_known_reach();
        let reaches = || self.disks.iter().filter(is_fenced).map(|disk| &disk.reach);
        Selector::intersection(reaches().chain([&base])).or_else(|_| {
            let hosts = Some(hosts()).filter(|hosts| !hosts.is_empty()).ok_or(TooManyTerms)?;
            let reaching = hosts.iter().filter(|host| reaches().all(|reach| reach.matches(host)));
            base.and(&Selector::label_in(HOSTNAME, reaching.filter_map(|host| host.labels.get(HOSTNAME))))
        })
    }
}

/// Other VMs of the same pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Peers {
    /// These machines.
    Machines(BTreeSet<String>),
    /// The machines of these revisions.
    Revisions(BTreeSet<String>),
    /// Every machine but this one.
    Others,
}

/// Keeps a VM off the hosts of some peers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AntiAffinity {
    /// Whose hosts.
    pub peers: Peers,
    /// Forbidden, rather than avoided.
    pub required: bool,
}

/// How VMs of one pool and revision share hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostSpread {
    /// Evenly, best effort.
    Even,
    /// Never more than this on one.
    AtMost(u32),
}

/// Everything that Berth tells the scheduler about one VM.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rules {
    /// The required node affinity.
    pub fence: Selector,
    /// The planned host, where it cannot be required.
    pub preferred_host: Option<String>,
    /// By host.
    pub anti_affinity: Vec<AntiAffinity>,
    /// Beside the user's own constraints.
    pub spread: Vec<HostSpread>,
}

impl Rules {
    /// The rules of a control-plane VM. Limits act through the peers that `assignment` names, because a spread
    /// constraint would count outgoing machines and stall a rollout.
    pub fn for_control_plane(fence: Selector, assignment: &Assignment) -> Self {
        let mut rules = Self::steered(fence, assignment);
        if !assignment.separate_from.is_empty() {
            rules
                .anti_affinity
                .push(AntiAffinity { peers: Peers::Machines(assignment.separate_from.clone()), required: true });
        }
        if rules.preferred_host.is_none() {
            rules.anti_affinity.push(AntiAffinity { peers: Peers::Others, required: false });
        }
        rules
    }

    /// The rules of a worker VM. Any spread constraint of the user's replaces the even spread.
    pub fn for_worker(fence: Selector, assignment: &Assignment, max_per_host: Option<u32>, user_spreads: bool) -> Self {
        let mut rules = Self::steered(fence, assignment);
        rules.spread.extend(max_per_host.map(HostSpread::AtMost));
        // Other soft rules would outvote a preferred host.
        if rules.preferred_host.is_some() {
            return rules;
        }
        if !user_spreads && max_per_host != Some(1) {
            rules.spread.push(HostSpread::Even);
        }
        if !assignment.avoid_revisions.is_empty() {
            let peers = Peers::Revisions(assignment.avoid_revisions.clone());
            rules.anti_affinity.push(AntiAffinity { peers, required: false });
        }
        rules
    }

    fn steered(fence: Selector, assignment: &Assignment) -> Self {
        let preferred_host = if assignment.steering == Steering::Prefer { assignment.host.clone() } else { None };
        Self { fence, preferred_host, ..Self::default() }
    }
}
