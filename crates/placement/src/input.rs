//! What the planner is asked.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Allowances, ClassRoom, Disk, Draw, FreeVolume, Host, HostId, Priority, Reservation, Resources, Selector, SiteId,
    Toleration, ZoneKey,
};

/// One set of hosts, and every pool that competes for them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Input {
    /// `None` when hosts cannot be read: zones are then chosen with no check of capacity.
    pub hosts: Option<Vec<Host>>,
    /// Volumes that no claim has taken yet.
    pub free_volumes: Vec<FreeVolume>,
    /// What is left to provision, of the storage classes that say.
    pub class_rooms: Vec<ClassRoom>,
    /// What is left of quotas and address pools for the machines that need a place.
    pub allowances: Allowances,
    /// All room that is spoken for.
    pub reservations: Vec<Reservation>,
    /// The pools, in any order.
    pub pools: Vec<Pool>,
    /// Whether a pin can be lifted from a running VM. If not, tight plans only prefer hosts.
    pub can_pin: bool,
}

/// Names a pool.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    /// The Cluster's namespace.
    pub namespace: String,
    /// The Cluster's name.
    pub cluster: String,
    /// The pool's name.
    pub name: String,
    /// Tells apart pools of one name.
    pub kind: String,
}

impl PoolId {
    /// The namespace and the name of its Cluster.
    pub fn cluster_key(&self) -> (&str, &str) {
        (&self.namespace, &self.cluster)
    }
}

/// Machines that are placed by common rules.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pool {
    /// Unique within the input.
    pub id: PoolId,
    /// How this pool's cluster tells zones apart.
    pub zone_key: ZoneKey,
    /// The zones that the cluster offers this pool; `None` for all.
    pub offered_zones: Option<BTreeSet<String>>,
    /// How its zone is found.
    pub zoning: Zoning,
    /// A control plane is placed before workers, and separated by default.
    pub control_plane: bool,
    /// Its new machines get only the room that those of other pools leave.
    pub yields: bool,
    /// How many extra machines a rollout starts.
    pub surge: u32,
    /// Pools whose zone it must share.
    pub same_zone_as: Vec<PoolId>,
    /// Pools whose zones it must not share.
    pub apart_from: Vec<PoolId>,
    /// Machines that already have a place.
    pub members: Vec<Member>,
    /// Machines that need one. The first batch stands for the pool's template, even with a count of zero.
    pub batches: Vec<Batch>,
}

impl Pool {
    pub(crate) fn wanted(&self) -> u32 {
        self.batches.iter().fold(0, |sum, batch| sum.saturating_add(batch.count))
    }

    /// The tightest hard spread of `batch` over the pool's zones. A control plane's provider chooses its zones instead.
    pub fn zone_spread<'a>(&self, batch: &'a Batch) -> Option<&'a HardSpread> {
        let spreads =
            batch.shape.hard_spread.iter().filter(|spread| self.zone_key.is_label(&spread.key) && !self.control_plane);
        spreads.min_by_key(|spread| spread.max_skew)
    }

    /// How many members of `revision` each host has.
    pub fn peers_by_host(&self, revision: &str) -> BTreeMap<&HostId, u32> {
        let mut peers = BTreeMap::new();
        for member in self.members.iter().filter(|member| member.revision == revision) {
            if let Some(host) = &member.host {
                *peers.entry(host).or_default() += 1;
            }
        }
        peers
    }
}

/// How a pool's zone is found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Zoning {
    /// One zone, of the planner's choice.
    #[default]
    Open,
    /// An earlier choice with no VM yet. It is kept unless another zone lets more machines run.
    Recorded(String),
    /// A choice that VMs or disks already depend on.
    Settled(String),
    /// The user's choice.
    Pinned(String),
    /// As many zones as possible, evenly.
    Spread,
}

impl Zoning {
    /// The zone, if it can no longer be chosen.
    pub fn fixed(&self) -> Option<&str> {
        match self {
            Self::Settled(zone) | Self::Pinned(zone) => Some(zone),
            Self::Open | Self::Recorded(_) | Self::Spread => None,
        }
    }

    /// The zone that it has before any machine is planned.
    pub(crate) fn earlier(&self) -> Option<&str> {
        match self {
            Self::Recorded(zone) => Some(zone),
            other => other.fixed(),
        }
    }
}

/// A machine that already has a place.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Member {
    /// The value of its VM's machine label.
    pub id: String,
    /// Limits and spread count machines of one revision; the others are on their way out.
    pub revision: String,
    /// Where it is.
    pub zone: String,
    /// The host that it runs on, is planned for, or is on its way to.
    pub host: Option<HostId>,
}

/// Identical machines that need a place.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batch {
    /// How many.
    pub count: u32,
    /// See [`Member::revision`].
    pub revision: String,
    /// A failure domain of their own, which overrides the pool's zoning.
    pub zone: Option<String>,
    /// What each needs.
    pub shape: Shape,
    /// What each takes of the input's allowances.
    pub draws: Vec<Draw>,
}

/// What one machine needs from a host.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shape {
    /// Everything that its launcher requests.
    pub request: Resources,
    /// A host must pass all of them.
    pub rules: Vec<Rule>,
    /// The taints that it accepts.
    pub tolerations: Vec<Toleration>,
    /// A host must reach all of them.
    pub disks: Vec<Disk>,
    /// Whose room it may take.
    pub priority: Priority,
    /// A hard limit on machines of its revision on one host.
    pub max_per_host: Option<u32>,
    /// The user's `DoNotSchedule` spread constraints.
    pub hard_spread: Vec<HardSpread>,
    /// The user's preferred node affinity, as each term's weight and hosts.
    pub preferred: Vec<(u32, Selector)>,
    /// The user has soft rules of their own, which a pin for the sake of evenness would override.
    pub has_preferences: bool,
    /// The sites that it may use; any, if there are none. A site that counts it differently has its own request, rules,
    /// tolerations, disks and priority. The request above must then be no larger than on any site that it can really go to.
    pub sites: BTreeMap<SiteId, Option<Shape>>,
}

impl Shape {
    /// Its request, rules, tolerations, disks and priority on one site. `None` if it may not go there.
    pub fn on(&self, site: &SiteId) -> Option<&Self> {
        match self.sites.get(site) {
            Some(own) => Some(own.as_ref().unwrap_or(self)),
            None => self.sites.is_empty().then_some(self),
        }
    }

    /// Its priority on the site of `host`.
    pub fn priority_on(&self, host: &Host) -> Priority {
        self.on(&host.id.site).unwrap_or(self).priority
    }

    /// How many taints of `host` ask it to go elsewhere if it can.
    pub fn discouragements(&self, host: &Host) -> u32 {
        host.discouragements(&self.on(&host.id.site).unwrap_or(self).tolerations)
    }

    /// As for a Pod, a host scores the sum of the weights of the preferred terms that it matches.
    pub fn liking(&self, host: &Host) -> u32 {
        self.preferred.iter().filter(|(_, hosts)| hosts.matches(host)).map(|(weight, _)| weight).sum()
    }

    /// Whether it would fit on `host` if nothing else ran there.
    pub fn fits_empty(&self, host: &Host) -> bool {
        let request = &self.on(&host.id.site).unwrap_or(self).request;
        request.iter().all(|(name, needed)| needed <= host.allocatable.get(name))
    }

    /// What [`Self::on`] gives for each site, or once with `None` if any site will do.
    pub(crate) fn each_site(&self) -> impl Iterator<Item = (Option<&SiteId>, &Self)> {
        let named = self.sites.iter().map(move |(site, own)| (Some(site), own.as_ref().unwrap_or(self)));
        named.chain(self.sites.is_empty().then_some((None, self)))
    }
}

/// A node selector, and where it comes from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    /// Names the rule in a refusal.
    pub kind: RuleKind,
    /// The hosts that pass.
    pub selector: Selector,
}

/// Where a rule comes from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleKind {
    /// The machine's architecture.
    Architecture(String),
    /// The user's field of this name.
    User(String),
    /// What the platform itself demands, such as a label.
    Platform(String),
    /// The sites of the machine's cluster. No refusal tells of a host that fails it.
    Site,
}

/// A topology spread constraint that the scheduler would enforce.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct HardSpread {
    /// The host label whose values are the domains.
    pub key: String,
    /// How far a domain may be ahead of the emptiest.
    pub max_skew: u32,
    /// With fewer domains than this, the emptiest counts as zero.
    pub min_domains: u32,
    /// Hosts with untolerated taints form no domain.
    pub honor_taints: bool,
    /// Hosts outside the machine's own selectors form domains too.
    pub ignore_affinity: bool,
    /// For a constraint with its own label selector, the matching Pods on each host. `None` counts the
    /// pool's members of the same revision.
    pub peers: Option<BTreeMap<HostId, u32>>,
    /// The constraint's own label selector does not match the new machines.
    pub excludes_self: bool,
}

impl HardSpread {
    /// A pin leaves the scheduler one domain, which voids some constraints and makes others unsatisfiable.
    /// That is safe only where the planner sees everything that the constraint counts.
    pub fn survives_pin(&self) -> bool {
        self.peers.is_none() && self.min_domains <= 1 && !self.ignore_affinity
    }
}
