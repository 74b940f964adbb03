//! Why a host will not do: the words for every objection, and the rules that do not depend on what else runs there.

use std::fmt;

use crate::{
    Disk, HOSTNAME, HardSpread, Host, Lack, Resources, Rule, RuleKind, Selector, Shape, SiteId, Taint, Toleration,
    UNNAMED_ZONE,
};

/// Whether `host` passes the shape's selectors, taints and bound disks, whatever room it has.
pub fn admits(shape: &Shape, host: &Host) -> bool {
    objections(shape, host).next().is_none()
}

/// Whether `host` is on a site, or in a part of one, that is none of the machine's business.
pub(crate) fn is_foreign(shape: &Shape, host: &Host) -> bool {
    let excludes = |rule: &Rule| rule.kind == RuleKind::Site && !rule.selector.matches(host);
    shape.on(&host.id.site).is_none_or(|own| own.rules.iter().any(excludes))
}

pub(crate) fn objections<'a>(shape: &'a Shape, host: &'a Host) -> impl Iterator<Item = Objection> + 'a {
    let own = shape.on(&host.id.site);
    let elsewhere = own.is_none().then_some(Objection::FailsRule(RuleKind::Site));
    let seen = own.filter(|_| !host.id.site.is_unseen).map(|own| {
        let rules = own.rules.iter().filter(|rule| !rule.selector.matches(host));
        // An unbound claim can also take a free volume, which the ledger counts like a resource.
        let disks = own.disks.iter().filter(|disk| disk.unbound.is_none() && !disk.reach.matches(host));
        let missing_keys = topology_keys(shape).filter(|key| !host.labels.contains_key(*key));
        rules
            .map(|rule| Objection::FailsRule(rule.kind.clone()))
            .chain(disks.map(|disk| Objection::CannotReach { disk: disk.name.clone() }))
            .chain(host.down.then_some(Objection::NotReady))
            .chain(host.is_cordoned_for(&own.tolerations).then_some(Objection::Cordoned))
            .chain(host.untolerated(&own.tolerations).cloned().map(Objection::Tainted))
            .chain(missing_keys.map(|key| Objection::LacksTopologyKey(key.into())))
    });
    // Nothing is known of a stand-in but its zone.
    let unseen = own.filter(|_| host.id.site.is_unseen).map(|own| {
        let zones = host.labels.iter().filter(|(key, _)| *key != HOSTNAME);
        zones.flat_map(move |(key, zone)| zone_objections(own, key, zone))
    });
    elsewhere.into_iter().chain(seen.into_iter().flatten()).chain(unseen.into_iter().flatten())
}

/// Shapes that agree in this admit the same hosts.
pub(crate) type RuleSet<'a> = (Vec<(Option<&'a SiteId>, &'a [Rule], &'a [Toleration], Vec<&'a Disk>)>, Vec<&'a str>);

pub(crate) fn rule_set(shape: &Shape) -> RuleSet<'_> {
    let on_sites = shape.each_site().map(|(site, own)| {
        let is_unseen = site.is_some_and(|site| site.is_unseen);
        let limiting = own.disks.iter().filter(|disk| disk.unbound.is_none() || is_unseen);
        (site, &*own.rules, &*own.tolerations, limiting.collect())
    });
    (on_sites.collect(), topology_keys(shape).collect())
}

/// A host limit is written as a hard spread constraint, and those refuse hosts that lack their key.
pub(crate) fn topology_keys(shape: &Shape) -> impl Iterator<Item = &str> {
    shape.hard_spread.iter().map(|spread| spread.key.as_str()).chain(shape.max_per_host.map(|_| HOSTNAME))
}

/// The domain in which the scheduler counts `host` for `spread`, if any.
pub(crate) fn spread_domain<'a>(shape: &Shape, spread: &HardSpread, host: &'a Host) -> Option<&'a str> {
    let own = shape.on(&host.id.site)?;
    if host.id.site.is_unseen {
        return Some(host.labels.get(&spread.key).map_or(&host.id.node, String::as_str));
    }
    let fences = own.disks.iter().filter(|disk| disk.hotplug && disk.unbound.is_none()).map(|disk| &disk.reach);
    let mut selectors = own.rules.iter().map(|rule| &rule.selector).chain(fences);
    let counted = (spread.ignore_affinity || selectors.all(|selector| selector.matches(host)))
        && !is_foreign(shape, host)
        && (!spread.honor_taints || host.untolerated(&own.tolerations).next().is_none())
        && topology_keys(shape).all(|key| host.labels.contains_key(key));
    host.labels.get(&spread.key).filter(|_| counted).map(String::as_str)
}

/// The objections to a zone whose name is all that is known of it.
pub(crate) fn zone_objections<'a>(
    shape: &'a Shape,
    key: &'a str,
    zone: &'a str,
) -> impl Iterator<Item = Objection> + 'a {
    let excludes =
        move |selector: &Selector| selector.is_nowhere() || (zone != UNNAMED_ZONE && !selector.allows_label(key, zone));
    let rules = shape.rules.iter().filter(move |rule| excludes(&rule.selector));
    let disks = shape.disks.iter().filter(move |disk| disk.has_known_reach() && excludes(&disk.reach));
    let rules = rules.map(|rule| Objection::FailsRule(rule.kind.clone()));
    rules.chain(disks.map(|disk| Objection::CannotReach { disk: disk.name.clone() }))
}

/// The objections to a zone on whichever of the shape's sites comes closest, where no site shows its hosts.
pub(crate) fn blind_objections(shape: &Shape, key: &str, zone: &str) -> Vec<Objection> {
    let on_sites = shape.each_site().map(|(_, own)| zone_objections(own, key, zone).collect::<Vec<_>>());
    let is_elsewhere = |objections: &Vec<Objection>| objections.contains(&Objection::FailsRule(RuleKind::Site));
    on_sites.min_by_key(|objections| (is_elsewhere(objections), objections.len())).unwrap_or_default()
}

/// One reason why one host cannot take one machine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's sentence is in the Display impl")]
pub enum Objection {
    FailsRule(RuleKind),
    CannotReach { disk: String },
    NotReady,
    Cordoned,
    Tainted(Taint),
    LacksTopologyKey(String),
    WrongZone,
    Short { resource: String, needed: i64, free: i64 },
    NoFreeVolume { class: String },
    NoStorage { class: String, needed: i64, free: i64 },
    Lacks(Lack),
    AtLimit(u32),
    WouldSkew { key: String, max_skew: u32 },
}

impl Objection {
    pub(crate) fn is_of_storage(&self) -> bool {
        matches!(self, Self::NoFreeVolume { .. } | Self::NoStorage { .. })
    }

    /// Whether it is about the host's own state, and not about where the machine is meant to go.
    pub(crate) fn keeps_away(&self) -> bool {
        matches!(self, Self::NotReady | Self::Cordoned | Self::Tainted(_))
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FailsRule(RuleKind::Architecture(architecture)) => write!(f, "is not {architecture}"),
            Self::FailsRule(RuleKind::User(field)) => write!(f, "does not match {field}"),
            Self::FailsRule(RuleKind::Platform(demand)) => write!(f, "lacks {demand}"),
            Self::FailsRule(RuleKind::Site) => write!(f, "is on another site"),
            Self::CannotReach { disk } => write!(f, "cannot reach {disk}"),
            Self::NotReady => write!(f, "is not ready"),
            Self::Cordoned => write!(f, "is cordoned"),
            Self::Tainted(taint) => write!(f, "has the taint {taint}"),
            Self::LacksTopologyKey(key) => write!(f, "lacks the label {key}"),
            Self::WrongZone => write!(f, "is outside the pool's zones"),
            Self::Short { resource, needed, free } => {
                let (needed, free) = Resources::display_pair(resource, *needed, *free);
                write!(f, "has {free} of {resource} free, of {needed} needed")
            }
            Self::NoFreeVolume { class } => write!(f, "has no fitting free volume of class {class}"),
            Self::NoStorage { class, needed, free } => {
                let (needed, free) = Resources::display_pair("storage", *needed, *free);
                write!(f, "has {free} left of storage class {class}, of {needed} needed")
            }
            Self::Lacks(lack) => write!(f, "is of no use: {lack}"),
            Self::AtLimit(limit) => write!(f, "is at the limit of {limit} per host"),
            Self::WouldSkew { key, max_skew } => write!(f, "would exceed maxSkew {max_skew} on {key}"),
        }
    }
}
