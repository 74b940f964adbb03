//! Working out what a VM needs is slow, and Clusters tend to share a few templates.

use std::{cell::RefCell, collections::VecDeque, sync::Arc};

use berth_api::{Architecture, BerthMachineSpec, Finding};
use berth_model::{Blueprint, Needs};

use crate::pools::site::Site;

const REMEMBERED: usize = 32;

/// All that the answer depends on, unless a spread constraint selects by the VM's labels.
#[derive(PartialEq)]
struct Question {
    inventory: *const (),
    namespace: String,
    architecture: Architecture,
    persistent_addresses: bool,
    cpu_model: Option<String>,
}

#[derive(Default)]
pub(crate) struct KnownNeeds(RefCell<VecDeque<(Question, BerthMachineSpec, Needs)>>);

impl KnownNeeds {
    /// For a pool's blueprint, which names no VM.
    pub(crate) fn of(&self, site: &Site, blueprint: &Blueprint) -> Result<Needs, Finding> {
        let question = Question {
            inventory: Arc::as_ptr(&site.inventory.renderer).cast(),
            namespace: blueprint.id.namespace.clone(),
            architecture: blueprint.architecture,
            persistent_addresses: blueprint.persistent_addresses,
            cpu_model: blueprint.cpu_model.map(Into::into),
        };
        let mut known = self.0.borrow_mut();
        if let Some((.., needs)) = known.iter().find(|(asked, spec, _)| *asked == question && spec == blueprint.spec) {
            return Ok(needs.clone());
        }
        let needs = site.inventory.renderer.needs(blueprint)?;
        if !needs.has_own_spread {
            known.truncate(REMEMBERED - 1);
            known.push_front((question, blueprint.spec.clone(), needs.clone()));
        }
        Ok(needs)
    }
}
