//! What a plan cannot vouch for in the pools that it does count.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Reason, Warning, WarningCode};
use berth_fleet::{Management, More, PoolOutcome};
use berth_model::key_of;

use super::identity;
use crate::{
    commands::doubts::subject,
    world::{Region, World},
};

/// `before` is the live cluster, if files are laid over one.
pub(super) fn warn(world: &World, regions: &[Region], before: Option<&Management>) {
    for region in regions {
        for tenant in region.clusters().map(|cluster| &cluster.tenant) {
            if let Some(wait) = tenant.awaited_manager() {
                world.warnings.add(WarningCode::ManagedElsewhere.because(wait.message));
            }
            if let Some(conflict) = tenant.berth_cluster.service_conflict(&tenant.cluster) {
                let cluster = format!("Cluster {}", key_of(&*tenant.cluster));
                world.warnings.add(WarningCode::ServiceConflict.because(conflict.message).about(cluster));
            }
        }
        let empty = region
            .pools()
            .filter(|pool| pool.places.is_empty() && pool.template().is_ok() && pool.finding.reason == Reason::Placed);
        let empty: BTreeSet<_> = empty.map(|pool| &pool.id).collect();
        let growth = if empty.is_empty() { BTreeMap::new() } else { region.outcome.capacity(|id| empty.contains(id)) };
        for pool in region.pools() {
            let warnings = of_template(pool).into_iter().chain(growth.get(&pool.id).and_then(of_growth));
            warnings.for_each(|warning| world.warnings.add(warning.about(subject(&pool.id))));
        }
    }
    for old in before.iter().flat_map(|before| before.templates.iter()) {
        let key = key_of(&**old);
        if world.management.templates.by_key(&key).is_some_and(|new| new.spec.template.spec != old.spec.template.spec) {
            world.warnings.add(WarningCode::TemplateEdited.because(format!(
                "BerthMachineTemplate {key}: a template cannot be edited, so applying this would fail; give it a new \
                 name, and point its pools at that"
            )));
        }
    }
}

fn of_template(pool: &PoolOutcome) -> Vec<Warning> {
    let mut warnings =
        Vec::from_iter(pool.drain_fault().map(|fault| WarningCode::InvalidDrainSetting.because(&fault.message)));
    match pool.template() {
        Ok(spec) => {
            let passthrough = spec
                .kubevirt
                .iter()
                .filter(|_| pool.replicas > 1)
                .map(|options| &options.virtual_machine_template["spec"]);
            warnings
                .extend(passthrough.flat_map(identity::shared).map(|what| WarningCode::SharedIdentity.because(what)));
        }
        Err(missing) => warnings
            .push(WarningCode::ReferenceNotFound.because(format!("its machines are not checked: {}", missing.message))),
    }
    warnings
}

/// Room comes and goes, so a lack of it is no fault of an empty pool.
fn of_growth(More { count, obstacle }: &More) -> Option<Warning> {
    use Reason::*;
    let may_pass = [AddressPoolExhausted, InsufficientCapacity, InsufficientStorage, NoFreeVolume, QuotaExceeded]
        .contains(&obstacle.reason);
    (*count == Some(0) && !may_pass)
        .then(|| WarningCode::CannotGrow.because(format!("it could not scale up from zero: {}", obstacle.message)))
}
