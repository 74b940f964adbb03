//! The rules that do not depend on what else runs on a host.

use crate::{HOSTNAME, HardSpread, Host, Objection, Selector, Shape, UNNAMED_ZONE};

/// Whether `host` passes the shape's selectors, taints and bound disks, whatever room it has.
pub fn admits(shape: &Shape, host: &Host) -> bool {
    objections(shape, host).next().is_none()
}

pub(crate) fn objections<'a>(shape: &'a Shape, host: &'a Host) -> impl Iterator<Item = Objection> + 'a {
    let rules = shape.rules.iter().filter(|rule| !rule.selector.matches(host));
    // An unbound claim can also take a free volume, which the ledger counts like a resource.
    let disks = shape.disks.iter().filter(|disk| disk.unbound.is_none() && !disk.reach.matches(host));
    let missing_keys = topology_keys(shape).filter(|key| !host.labels.contains_key(*key));
    rules
        .map(|rule| Objection::FailsRule(rule.kind.clone()))
        .chain(disks.map(|disk| Objection::CannotReach { disk: disk.name.clone() }))
        .chain(host.down.then_some(Objection::NotReady))
        .chain(host.is_cordoned_for(&shape.tolerations).then_some(Objection::Cordoned))
        .chain(host.untolerated(&shape.tolerations).cloned().map(Objection::Tainted))
        .chain(missing_keys.map(|key| Objection::LacksTopologyKey(key.into())))
}

/// A host limit is written as a hard spread constraint, and those refuse hosts that lack their key.
pub(crate) fn topology_keys(shape: &Shape) -> impl Iterator<Item = &str> {
    shape.hard_spread.iter().map(|spread| spread.key.as_str()).chain(shape.max_per_host.map(|_| HOSTNAME))
}

/// The domain in which the scheduler counts `host` for `spread`, if any.
pub(crate) fn spread_domain<'a>(shape: &Shape, spread: &HardSpread, host: &'a Host) -> Option<&'a str> {
    let fences = shape.disks.iter().filter(|disk| disk.hotplug && disk.unbound.is_none()).map(|disk| &disk.reach);
    let mut selectors = shape.rules.iter().map(|rule| &rule.selector).chain(fences);
    let counted = (spread.ignore_affinity || selectors.all(|selector| selector.matches(host)))
        && (!spread.honor_taints || host.untolerated(&shape.tolerations).next().is_none())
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
