//! Each site has its own answer to what a VM needs. The planner takes them all, in one shape.

use std::collections::BTreeMap;

use berth_api::{Finding, SiteName};
use berth_model::Needs;
use berth_placement::{Rule, RuleKind, Selector, Shape, SiteId};

use crate::pools::{site::Site, tenant::Tenant};

impl Site {
    /// Holds a shape to this site, and names the hosts in it as this site's.
    pub(crate) fn localise(&self, mut shape: Shape) -> Shape {
        for peers in shape.hard_spread.iter_mut().flat_map(|spread| &mut spread.peers) {
            *peers = peers.iter().map(|(host, count)| (self.id.host(&host.node), *count)).collect();
        }
        Shape { sites: [(self.id.clone(), None)].into(), ..shape }
    }
}

impl Tenant {
    /// For a VM that may go to any site with zones. `zone` is its zone, if that is settled.
    pub(crate) fn needs_anywhere(
        &self,
        zone: Option<&str>,
        ask: impl Fn(&Site) -> Result<Needs, Finding>,
    ) -> Result<Needs, Finding> {
        let spec = &self.berth_cluster.spec;
        let declared = spec.declared_sites();
        let ask = |name| {
            let site = self.site(name)?;
            let named = |why: Finding| match declared.len() {
                1 => why,
                _ => why.reason.because(format!("site {}: {}", spec.site_label(name), why.message)),
            };
            ask(site).map(|needs| Needs { shape: site.localise(needs.shape), ..needs }).map_err(named)
        };
        let answers: Vec<Result<Needs, Finding>> = declared.iter().map(ask).collect();
        let own = zone.and_then(|zone| declared.iter().position(|name| *name == spec.site_of_zone(zone)));
        let first = own.or(answers.iter().position(Result::is_ok)).unwrap_or(0);
        let mut joint = answers[first].clone()?;

        for Needs { shape, exclusive_claims, takes_cpu_model, .. } in answers.iter().flatten() {
            for (all, here) in joint.shape.hard_spread.iter_mut().zip(&shape.hard_spread) {
                all.peers.iter_mut().for_each(|all| all.extend(here.peers.clone().unwrap_or_default()));
            }
            if own.is_none() {
                joint.shape.request.lower_to(&shape.request);
                joint.takes_cpu_model &= takes_cpu_model;
                let new: Vec<_> =
                    exclusive_claims.iter().filter(|claim| !joint.exclusive_claims.contains(claim)).collect();
                joint.exclusive_claims.extend(new.into_iter().cloned());
            }
        }
        let mut by_site: BTreeMap<&SiteId, Shape> = BTreeMap::new();
        for (name, answer) in declared.iter().zip(answers) {
            let Ok(site) = self.site(name) else { continue };
            let mut shape = self.within_own_zones(site, answer.map_or_else(refusing, |needs| bare(needs.shape)));
            // Two Secrets can lead to the same hosts.
            if let Some(sibling) = by_site.remove(&site.id) {
                shape.request.raise_to(&sibling.request);
                shape.tolerations.retain(|toleration| sibling.tolerations.contains(toleration));
                shape.priority = shape.priority.min(sibling.priority);
                shape.rules.extend(sibling.rules);
                shape.disks.extend(sibling.disks);
            }
            by_site.insert(&site.id, shape);
        }
        let common = bare(joint.shape.clone());
        joint.shape.sites = by_site.into_iter().map(|(id, own)| (id.clone(), (own != common).then_some(own))).collect();
        Ok(joint)
    }

    /// Keeps a shape out of the zones of other sites, whose names this site's hosts may have too. In zones that are on the
    /// same hosts by another Secret, it demands nothing.
    fn within_own_zones(&self, site: &Site, mut shape: Shape) -> Shape {
        let spec = &self.berth_cluster.spec;
        let shares_hosts = |name: &SiteName| self.site(name).is_ok_and(|other| other.id == site.id);
        let others = spec.zones.iter().filter(|zone| spec.site_of(zone) != site.name);
        let (beside, foreign): (Vec<_>, Vec<_>) = others.partition(|zone| shares_hosts(&spec.site_of(zone)));
        if !beside.is_empty() {
            let beside = Selector::label_in(self.zone_label(), beside.iter().map(|zone| &zone.name));
            let rules = shape.rules.iter_mut().map(|rule| &mut rule.selector);
            for selector in rules.chain(shape.disks.iter_mut().map(|disk| &mut disk.reach)) {
                *selector = Selector::union([selector.clone(), beside.clone()]);
            }
        }
        if !foreign.is_empty() {
            let selector = Selector::label_not_in(self.zone_label(), foreign.iter().map(|zone| &zone.name));
            shape.rules.push(Rule { kind: RuleKind::Site, selector });
        }
        shape
    }
}

/// The part of a shape that can differ between sites.
fn bare(Shape { request, rules, tolerations, disks, priority, .. }: Shape) -> Shape {
    Shape { request, rules, tolerations, disks, priority, ..Shape::default() }
}

/// For a site on which the VM cannot be made.
fn refusing(why: Finding) -> Shape {
    let kind = RuleKind::Platform(format!("what the VM needs ({})", why.message));
    Shape { rules: vec![Rule { kind, selector: Selector::nowhere() }], ..Shape::default() }
}
