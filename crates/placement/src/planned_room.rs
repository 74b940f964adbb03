//! The room that a plan speaks for.

use crate::{
    allowance::Allowances,
    input::{Batch, Input, Pool},
    output::{Plan, Slot, Steering},
    reservation::{Purpose, Reservation},
};

impl Plan {
    /// The room that the plan gives to the new machines of each pool of `input`, by the pool's position there.
    pub fn reservations<'a>(&'a self, input: &'a Input) -> impl Iterator<Item = (usize, Reservation)> {
        let planned = input.pools.iter().enumerate().filter_map(|(at, pool)| Some((at, pool, self.pool(&pool.id)?)));
        planned.flat_map(|(at, pool, planned)| {
            let batches = pool.batches.iter().zip(&planned.batches);
            batches.flat_map(|(batch, planned)| of_slots(batch, &planned.slots)).map(move |reserved| (at, reserved))
        })
    }

    /// What the new machines of `pool` take of the allowances.
    pub fn drawn_by(&self, pool: &Pool) -> Allowances {
        let mut drawn = Allowances::default();
        let batches = pool.batches.iter().zip(self.pool(&pool.id).into_iter().flat_map(|planned| &planned.batches));
        for (batch, planned) in batches.filter(|(batch, _)| !batch.draws.is_empty()) {
            planned.slots.iter().for_each(|slot| drawn.add_all(&Allowances::drawn_by(&batch.draws, &slot.zone), 1));
        }
        drawn
    }

    /// What is left of the allowances once the plan is carried out.
    pub fn allowances_left(&self, input: &Input) -> Allowances {
        let mut left = input.allowances.clone();
        input.pools.iter().for_each(|pool| left.take(&self.drawn_by(pool), 1));
        left
    }
}

fn of_slots<'a>(batch: &'a Batch, slots: &'a [Slot]) -> impl Iterator<Item = Reservation> {
    slots.iter().filter_map(move |slot| {
        let host = slot.host.clone()?;
        let shape = batch.shape.on(&host.site)?;
        Some(Reservation {
            machine: String::new(),
            purpose: Purpose::Start,
            host,
            request: shape.request.clone(),
            disks: shape.disks.clone(),
            steered: slot.steering != Steering::Free,
        })
    })
}
