//! For tests: a checker of plans, and fleets built backwards from a hidden placement, so that a whole one is known to
//! exist and no room is left over.

mod check;
mod left_out;
mod supplies;
pub mod waves;

pub use check::{Violation, check};
use fastrand::Rng;

/// Machines of one size, all of which the hidden placement has in one zone.
#[derive(Debug, Clone, Copy)]
pub struct Pool {
    /// How many machines.
    pub count: u32,
    /// What each takes.
    pub size: u32,
}

/// A host, with room for exactly the machines that the hidden placement gives it.
#[derive(Debug, Clone)]
pub struct Host {
    /// Its zone.
    pub zone: &'static str,
    sizes: Vec<u32>,
}

impl Host {
    /// Its room, if a machine of some size takes `cost(size)`.
    pub fn room(&self, cost: impl Fn(u32) -> u32) -> u32 {
        self.sizes.iter().copied().map(cost).sum()
    }
}

/// Three or four zones of hosts, and pools that fill them.
#[derive(Debug, Clone, Default)]
pub struct Fleet {
    /// In an order that tells nothing of their zones.
    pub pools: Vec<Pool>,
    /// By zone.
    pub hosts: Vec<Host>,
}

impl Fleet {
    /// Each pool has two to six machines of one of the `sizes`, and each host at most four machines.
    pub fn plant(rng: &mut Rng, sizes: &[u32], most_pools_a_zone: u8) -> Self {
        let mut fleet = Self::default();
        for zone in &["a", "b", "c", "d"][..rng.usize(3..=4)] {
            let mut machines = Vec::new();
            for _ in 0..rng.u8(1..=most_pools_a_zone) {
                let pool = Pool { count: rng.u32(2..=6), size: sizes[rng.usize(..sizes.len())] };
                machines.extend(vec![pool.size; pool.count as usize]);
                fleet.pools.push(pool);
            }
            rng.shuffle(&mut machines);
            while !machines.is_empty() {
                let sizes = machines.drain(..rng.usize(2..=4).min(machines.len())).collect();
                fleet.hosts.push(Host { zone, sizes });
            }
        }
        rng.shuffle(&mut fleet.pools);
        fleet
    }

    /// How many machines its pools have.
    pub fn machines(&self) -> usize {
        self.pools.iter().map(|pool| pool.count as usize).sum()
    }
}
