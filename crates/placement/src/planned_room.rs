//! The room that a plan speaks for.

use crate::{
    input::{Batch, Input},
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
