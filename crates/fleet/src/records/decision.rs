//! What is decided for one machine, as it is stored on its BerthMachine.

use std::borrow::Cow;

use berth_api::{Architecture, BerthMachine, Finding, SiteName, keys, records};
use berth_model::Vm;
use berth_placement::{Assignment, Steering};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A machine's VM name, zone, architecture and planned host. It lives in the spec and in annotations, which a
/// move or a restore keeps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// Stored so that deletion never depends on a naming template.
    pub vm: String,
    /// Stored in an annotation of its own, for people to read.
    #[serde(skip)]
    pub zone: String,
    /// Stored in an annotation of its own, which is absent for the default site.
    #[serde(skip)]
    pub site: SiteName,
    /// Another site, on which it had a VM that never ran. That must be gone before the next is made.
    #[serde(skip)]
    pub left_site: Option<SiteName>,
    /// Stored in the spec.
    #[serde(skip)]
    pub architecture: Architecture,
    /// The pool's CPU model when the machine was decided.
    #[serde(default, rename = "cpuModel", skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<String>,
    /// Berth chose no zone, so the VM starts wherever the scheduler likes and is fenced there.
    #[serde(default, rename = "anyZone", skip_serializing_if = "std::ops::Not::not")]
    pub is_for_any_zone: bool,
    /// Its pool still has a VM in a zone that it is leaving, and would stay if that came up. So no VM is made yet.
    #[serde(default, rename = "provisional", skip_serializing_if = "std::ops::Not::not")]
    pub is_provisional: bool,
    /// On a backend with groups, if its pool keeps to one zone: the ids of the pools that it would rather avoid.
    #[serde(default, rename = "zoneRivals", skip_serializing_if = "Option::is_none")]
    pub zone_rivals: Option<Vec<String>>,
    /// Its host, and whom it keeps away from.
    #[serde(flatten)]
    pub assignment: Assignment,
}

impl Decision {
    /// The decision stored on a machine.
    pub fn of(machine: &BerthMachine) -> Option<Self> {
        let (zone, architecture, rest) = stored_parts(machine)?;
        let site = SiteName::of(machine);
        // Only a VM that has never run is made again on another site.
        let left_site = SiteName::stored(machine, keys::LEFT_SITE).filter(|_| machine.spec.provider_id.is_none());
        Some(Self { zone: zone.into(), site, left_site, architecture, ..serde_json::from_str(rest).ok()? })
    }

    /// The same decision, for the VM that has been found to be the machine's.
    pub fn for_vm(self, site: &SiteName, vm: &Vm) -> Self {
        Self { vm: vm.id.name.clone(), site: site.clone(), left_site: None, ..self }
    }

    /// What was wrong with the record on `machine`, if this decision corrects it.
    pub fn corrects(&self, machine: &BerthMachine) -> Option<Finding> {
        if let Err(unreadable) = records::read::<Self>(machine, keys::DECISION) {
            return Some(unreadable);
        }
        let stored = Self::of(machine).filter(|_| machine.spec.provider_id.is_some())?;
        let (key, how) = if stored.vm != self.vm {
            (keys::DECISION, format!("it names VM {}, and the machine's is {}", stored.vm, self.vm))
        } else if stored.site != self.site {
            (keys::SITE, format!("VM {} is on another site", self.vm))
        } else if machine.annotations().contains_key(keys::LEFT_SITE) {
            (keys::LEFT_SITE, format!("VM {} has run, so it leaves no site", self.vm))
        } else {
            return None;
        };
        Some(records::contradicted(key, &how))
    }

    /// The VM name of [`Decision::of`], at a fraction of the cost.
    pub(crate) fn vm_of(machine: &BerthMachine) -> Option<Cow<'_, str>> {
        #[derive(Deserialize)]
        struct Named<'a> {
            #[serde(borrow)]
            vm: Cow<'a, str>,
        }

        let (_, _, rest) = stored_parts(machine)?;
        serde_json::from_str::<Named>(rest).ok().map(|named| named.vm)
    }

    /// The annotations that store it.
    pub(crate) fn annotations(&self) -> impl Iterator<Item = (String, String)> {
        let site = Some(self.site.clone()).filter(|site| !site.is_default());
        let sites = [(keys::SITE, site), (keys::LEFT_SITE, self.left_site.clone())];
        let sites = sites.into_iter().filter_map(|(key, site)| Some((key, site?.into())));
        let rest = [(keys::ZONE, self.zone.clone()), (keys::DECISION, json!(self).to_string())];
        sites.chain(rest).map(|(key, value)| (key.into(), value))
    }

    /// The merge patch that stores it. The finalizer goes with it, since a VM can follow at once.
    pub fn patch(&self, machine: &BerthMachine) -> Value {
        let mut finalizers: Vec<_> = machine.finalizers().iter().map(String::as_str).collect();
        if !finalizers.contains(&keys::FINALIZER) {
            finalizers.push(keys::FINALIZER);
        }
        let outdated = [keys::HELD_ROOM, keys::SITE, keys::LEFT_SITE].into_iter();
        let outdated = outdated.filter(|key| machine.annotations().contains_key(*key)).map(|key| (key.into(), None));
        let annotations = Value::from_iter(outdated.chain(self.annotations().map(|(key, value)| (key, Some(value)))));
        json!({"metadata": {"finalizers": finalizers, "annotations": annotations}, "spec": {"architecture": self.architecture}})
    }

    /// Whether a VM that has never run was made under an earlier decision, and is not about to start.
    pub fn supersedes(&self, vm: &Vm) -> bool {
        let is_elsewhere = vm.zone.as_deref().unwrap_or_default() != self.zone && !self.is_for_any_zone;
        vm.is_disposable() && (is_elsewhere || vm.planned_host.as_deref() != self.steered_host())
    }

    /// The host that the VM is led to, if it is led at all.
    pub(crate) fn steered_host(&self) -> Option<&str> {
        if self.assignment.steering != Steering::Free { self.assignment.host.as_deref() } else { None }
    }
}

/// The zone, the architecture and the rest as JSON. A machine that lacks any of them is undecided.
fn stored_parts(machine: &BerthMachine) -> Option<(&str, Architecture, &str)> {
    let annotations = machine.annotations();
    Some((annotations.get(keys::ZONE)?, machine.spec.architecture?, annotations.get(keys::DECISION)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_frozen_and_tolerates_later_fields() {
        let stored = r#"{"host":"h1","separateFrom":["red_cp-1"],"steering":"Pin","vm":"cp-2"}"#;
        let mut machine = BerthMachine::default();
        machine.spec.architecture = Some(Architecture::Arm64);
        machine.annotations_mut().insert(keys::ZONE.into(), "east".into());
        machine.annotations_mut().insert(keys::DECISION.into(), stored.replace('{', r#"{"later":1,"#));

        let decision = Decision::of(&machine).unwrap();
        assert_eq!(
            (decision.vm.as_str(), decision.zone.as_str(), decision.steered_host()),
            ("cp-2", "east", Some("h1"))
        );
        assert_eq!(Decision::vm_of(&machine).as_deref(), Some("cp-2"));
        let written = &decision.patch(&machine)["metadata"]["annotations"][keys::DECISION];
        assert_eq!(
            serde_json::from_str::<Value>(written.as_str().unwrap()).unwrap(),
            serde_json::from_str::<Value>(stored).unwrap()
        );
    }
}
