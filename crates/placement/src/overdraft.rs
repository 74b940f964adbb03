//! Which quotas and address pools would run out, however many hosts there were.

use crate::{
    allowance::{Allowances, Lack},
    input::Input,
    plan::plan,
};

impl Input {
    /// The same fleet with no limit on any supply.
    pub fn without_allowances(&self) -> Self {
        Self { allowances: Allowances::default(), ..self.clone() }
    }

    /// Each supply that has less left than all the machines that need a place would take. A machine for which no host has room
    /// takes only what it would take in any zone.
    pub fn overdrafts(&self) -> Vec<Lack> {
        if self.allowances.is_empty() {
            return Vec::new();
        }
        let unlimited = plan(&self.without_allowances());
        let mut needed = Allowances::default();
        for pool in &self.pools {
            for (batch, planned) in
                pool.batches.iter().zip(unlimited.pool(&pool.id).iter().flat_map(|pool| &pool.batches))
            {
                planned
                    .slots
                    .iter()
                    .for_each(|slot| needed.add_all(&Allowances::drawn_by(&batch.draws, &slot.zone), 1));
                let homeless = i64::from(batch.count) - planned.slots.len() as i64;
                for draw in batch.draws.iter().filter(|draw| draw.zones.is_none()) {
                    needed.add(&draw.allowance, draw.amount.saturating_mul(homeless));
                }
            }
        }
        let lack = |(allowance, needed)| {
            let left = self.allowances.get(allowance)?.max(0);
            (needed > left).then(|| Lack { allowance: allowance.clone(), needed, left })
        };
        needed.iter().filter_map(lack).collect()
    }
}
