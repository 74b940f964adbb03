//! The hosts that a command's arguments name.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use berth_api::did_you_mean;
use berth_fleet::HostNames;
use berth_placement::{Host, HostId};

use crate::world::Region;

pub(super) type Choice = BTreeSet<HostId>;

/// Each subject is a host's name, or a label that hosts have.
pub(super) fn chosen(regions: &[Region], subjects: &[String]) -> Result<Choice> {
    let names = host_names(regions);
    let hosts: Vec<_> = regions.iter().flat_map(Region::hosts).map(|host| (names.show(&host.id), host)).collect();
    let mut choice = Choice::new();
    for subject in subjects {
        let label = subject.split_once('=');
        let is_meant = |name: &str, host: &Host| match label {
            Some((key, value)) => host.label(key) == Some(value),
            None => name == subject,
        };
        let meant: Vec<_> = hosts.iter().filter(|(name, host)| is_meant(name, host)).collect();
        if let (Some((key, value)), true) = (label, meant.is_empty()) {
            let values: BTreeSet<_> = hosts.iter().filter_map(|(_, host)| host.label(key)).collect();
            bail!("no host has the label {subject}{}", did_you_mean(value, values));
        }
        if meant.is_empty() {
            let nodes: BTreeMap<_, _> = hosts.iter().map(|(name, host)| (&**name, &*host.id.node)).collect();
            let namesakes: Vec<_> = nodes.iter().filter(|(_, node)| *node == subject).map(|(name, _)| *name).collect();
            ensure!(namesakes.is_empty(), "several sites have a host {subject}; write {}", namesakes.join(" or "));
            bail!("there is no host {subject}{}", did_you_mean(subject, nodes.into_keys()));
        }
        choice.extend(meant.into_iter().map(|(_, host)| host.id.clone()));
    }
    Ok(choice)
}

/// What people call the hosts of all regions, any two of which may have a Node of one name.
pub(super) fn host_names(regions: &[Region]) -> HostNames {
    HostNames::of(regions.iter().flat_map(Region::hosts))
}
