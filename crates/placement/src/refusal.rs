//! Why machines have no place.

use std::fmt;

use crate::{Lack, Resources, UNNAMED_ZONE, eligibility::Objection};

/// Why some machines of a batch have no place.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are named in each variant's sentence")]
pub enum Refusal {
    /// No host in the zone has the architecture, though one would otherwise do.
    NoHostOfArchitecture { architecture: String, zone: Option<String> },
    /// No host in the zone reaches all the disks, though one would otherwise do.
    DisksOutOfReach { disks: Vec<String>, zone: Option<String> },
    /// No host in the zone passes the rules. Each objection comes with the number of hosts that it rules out.
    NoEligibleHost { objections: Vec<(Objection, usize)>, zone: Option<String> },
    /// The zone has no hosts, or the cluster does not offer it.
    UnknownZone { zone: String },
    /// A machine would not fit even on an empty host.
    NeverFits { resource: String, needed: i64, hosts: usize, largest: String, allocatable: i64 },
    /// No eligible host has enough of the resource. The hosts that have are ruled out, each list of them by its objection.
    OnlyIneligibleFit { resource: String, needed: i64, ruled_out: Vec<(Objection, Vec<String>)> },
    /// A quota or an address pool has too little left.
    Spent(Lack),
    /// It would fit, if other work left.
    Full { resource: String, needed: i64, hosts: usize, emptiest: String, free: i64, zone: Option<String> },
    /// The hosts with room are ruled out by a limit, a spread constraint or a lack of volumes.
    Constrained { objection: Objection, hosts: usize, zone: Option<String> },
    /// `sameZoneAs` cannot hold.
    CannotJoin { pool: String },
    /// `apartFrom` leaves no zone with room.
    CannotAvoid { pools: Vec<String> },
    /// The search ended early, so a place may exist. The inner refusal describes the best plan found.
    BudgetExhausted(Box<Refusal>),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoHostOfArchitecture { architecture, zone } => {
                write!(f, "no eligible host{} is {architecture}; add one, or change the architecture", within(zone))
            }
            Self::DisksOutOfReach { disks, zone } => {
                write!(f, "no eligible host{} reaches {}", within(zone), disks.join(" and "))
            }
            Self::NoEligibleHost { objections, zone } if objections.is_empty() => {
                write!(f, "there are no hosts{}", within(zone))
            }
            Self::NoEligibleHost { objections, zone } => {
                let counted = objections.iter().map(|(objection, hosts)| format!("{objection} ({hosts})"));
                write!(f, "every host{} is ruled out: {}", within(zone), counted.collect::<Vec<_>>().join("; "))
            }
            Self::UnknownZone { zone } if zone == UNNAMED_ZONE => {
                write!(f, "the pool runs on hosts with no zone label, and the cluster offers none now")
            }
            Self::UnknownZone { zone } => write!(f, "zone {zone} has no hosts, or is not one of the cluster's zones"),
            Self::NeverFits { resource, needed, hosts, largest, allocatable } => {
                let (needed, size) = Resources::display_pair(resource, *needed, *allocatable);
                let host = best_of("largest", *hosts, &None);
                write!(f, "needs {needed} of {resource}; {host}, {largest}, has {size} in all")
            }
            Self::OnlyIneligibleFit { resource, needed, ruled_out } => {
                let causes: Vec<_> =
                    ruled_out.iter().map(|(objection, hosts)| format!("{} {objection}", each_of(hosts))).collect();
                let needed = Resources::display(resource, *needed);
                write!(
                    f,
                    "needs {needed} of {resource}, and the hosts that have it are ruled out: {}",
                    causes.join("; ")
                )
            }
            Self::Spent(lack) => lack.fmt(f),
            Self::Full { resource, needed, hosts, emptiest, free, zone } => {
                let (needed, free) = Resources::display_pair(resource, *needed, *free);
                let host = best_of("emptiest", *hosts, zone);
                write!(f, "needs {needed} of {resource}; {host}, {emptiest}, has {free} left")
            }
            Self::Constrained { objection, hosts: 1, zone } => {
                write!(f, "the only eligible host with room{} {objection}", within(zone))
            }
            Self::Constrained { objection, hosts, zone } => {
                write!(f, "each of {hosts} eligible hosts with room{} {objection}", within(zone))
            }
            Self::CannotJoin { pool } => {
                write!(f, "sameZoneAs names {pool}, which is held in another zone or spans several")
            }
            Self::CannotAvoid { pools } => {
                write!(f, "apartFrom leaves no zone with room: the others hold {}", pools.join(", "))
            }
            Self::BudgetExhausted(best) => {
                write!(f, "found no way to place it, though one may exist; in the best plan found: {best}")
            }
        }
    }
}

fn within(zone: &Option<String>) -> String {
    zone.as_deref().filter(|zone| *zone != UNNAMED_ZONE).map(|zone| format!(" in {zone}")).unwrap_or_default()
}

fn each_of(hosts: &[String]) -> String {
    match hosts {
        [only] => only.clone(),
        [first, second] => format!("each of {first} and {second}"),
        _ => format!("each of {} hosts, such as {},", hosts.len(), hosts[0]),
    }
}

fn best_of(superlative: &str, hosts: usize, zone: &Option<String>) -> String {
    match hosts {
        1 => format!("the only eligible host{}", within(zone)),
        _ => format!("the {superlative} of {hosts} eligible hosts{}", within(zone)),
    }
}

impl Refusal {
    /// Whether the machine could start if others made way.
    pub fn is_for_lack_of_room(&self) -> bool {
        match self {
            Self::BudgetExhausted(best) => best.is_for_lack_of_room(),
            other => matches!(other, Self::Full { .. } | Self::Constrained { .. }),
        }
    }
}
