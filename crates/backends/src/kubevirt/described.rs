//! A VM as KubeVirt would see it, once its instancetype and preference are applied.

use berth_api::{Finding, Reason};
use berth_model::Blueprint;
use serde_json::Value;

use super::{
    Snapshot, base,
    instance::Unplaced,
    objects::{Matcher, VmSpec},
    rules::given::invalid,
};

const PASSTHROUGH: &str = "kubevirt.virtualMachineTemplate";

/// The VM that a blueprint comes to.
pub(super) struct Described<'a> {
    pub written: Value,
    /// With its instancetype and preference applied.
    pub read: VmSpec<Unplaced>,
    /// The specs of those two; null for one that it does not have, or that cannot be read.
    pub instancetype: &'a Value,
    pub preference: &'a Value,
    /// Set if its instancetype cannot be read.
    pub missing: Option<Finding>,
}

impl Described<'_> {
    /// If not, nothing can be refused for its size.
    pub(super) fn has_known_size(&self) -> bool {
        self.missing.is_none()
    }
}

impl Snapshot {
    pub(super) fn describe(&self, blueprint: &Blueprint) -> Result<Described<'_>, Finding> {
        let namespace = &blueprint.id.namespace;
        let written = base::vm(blueprint);
        let mut read: VmSpec<Unplaced> = serde_path_to_error::deserialize(&written["spec"])
            .map_err(|error| invalid(&format!("{PASSTHROUGH}.spec.{}", error.path()), error.inner()))?;
        let missing = self.fill_in(namespace, &mut read).err();
        let instancetype = read.instancetype.as_ref().and_then(|matcher| self.instancetype(namespace, matcher));
        let preference = read.preference.as_ref().and_then(|matcher| self.preference(namespace, matcher));
        Ok(Described {
            instancetype: instancetype.map_or(&Value::Null, |spec| &spec.written),
            preference: preference.map_or(&Value::Null, |spec| &spec.written),
            written,
            read,
            missing,
        })
    }

    /// Applies the VM's instancetype and preference. A preference that cannot be read changes too little to wait for.
    pub(super) fn fill_in(&self, namespace: &str, vm: &mut VmSpec<Unplaced>) -> Result<(), Finding> {
        if let Some(matcher) = &vm.instancetype {
            self.instancetype(namespace, matcher)
                .ok_or_else(|| missing_instancetype(matcher))?
                .read
                .apply(&mut vm.template);
        }
        if let Some(preference) = vm.preference.as_ref().and_then(|matcher| self.preference(namespace, matcher)) {
            preference.read.apply(&mut vm.template);
        }
        Ok(())
    }
}

fn missing_instancetype(matcher: &Matcher) -> Finding {
    match matcher.name.as_str() {
        "" => invalid("the instancetype under kubevirt", "name it, since Berth must know the VM's size to place it"),
        name => {
            Reason::ReferenceNotFound.because(format!("instancetype {name} does not exist, or Berth may not read it"))
        }
    }
}
