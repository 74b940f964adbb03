//! Warns of what could stop a pool's machines although they have a place.

use std::collections::BTreeMap;

use berth_api::WarningCode;
use berth_placement::PoolId;

use crate::world::{Region, World};

pub(super) fn subject(pool: &PoolId) -> String {
    format!("{} {}/{}", pool.kind, pool.namespace, pool.name)
}

pub(super) async fn warn(world: &World, regions: &[Region<'_>], is_chosen: impl Fn(&PoolId) -> bool) {
    let mut answers = BTreeMap::new();
    for doubts in regions.iter().flat_map(|region| region.outcome.doubts(&world.management, &is_chosen)) {
        let pool = subject(&doubts.pool.id);
        for warning in doubts.warnings {
            // That is no fault of one pool.
            let is_general = warning.code == WarningCode::KindUnreadable;
            world.warnings.add(if is_general { warning } else { warning.about(&pool) });
        }
        for (site, reference) in doubts.references {
            let question = (&site.id, reference.clone());
            if !answers.contains_key(&question) {
                answers.insert(question.clone(), world.lookup.finds(site, &reference).await);
            }
            let fault = match &answers[&question] {
                Ok(true) => continue,
                Ok(false) => "was not found".to_owned(),
                Err(error) if error.is_forbidden() => "may not be read, so it was not checked".into(),
                Err(error) => format!("was not checked: {error}"),
            };
            world.warnings.add(WarningCode::ReferenceNotFound.because(format!("{reference} {fault}")).about(&pool));
        }
    }
}
