//! Which hosts can be empty together, and in which order, so that all are patched in few waves and with few moves.
//!
//! The question comes as numbers. Hosts, machines, classes and pools are positions in its lists.

mod board;
mod exact;
mod greedy;
mod packing;
mod question;
mod roster;
mod schedule;

use board::Board;
use greedy::{Order, Strategy};
pub use question::{Class, Limit, Question, Resident, Stopping};
pub use schedule::{Cause, Schedule, Stuck, Wave};

/// How often the groups that came last in one schedule are put first in another.
const SECOND_THOUGHTS: usize = 2;

/// The schedule that patches most hosts, then has fewest waves, and then costs least in moves.
pub fn schedule(question: &Question) -> Schedule {
    let start = Board::new(question);
    let run = |order: &Order, pace: Option<usize>| Strategy { order, pace }.run(start.clone());
    let fewest = question.fewest_waves();
    let is_unbeatable = |best: &Schedule| best.stuck.is_empty() && best.waves.len() <= fewest;

    let mut best_order = Order::Lightest;
    let mut best = run(&best_order, None);
    let mut order = Order::Largest;
    for _ in 0..=SECOND_THOUGHTS {
        if is_unbeatable(&best) {
            break;
        }
        let found = run(&order, None);
        let next = Order::LatestOf(found.turns(question));
        if found.rank(question) < best.rank(question) {
            best = found;
            best_order = order;
        }
        order = next;
    }
    // Waves of equal size send fewer machines to hosts that are still to come.
    for order in [Some(&Order::Lightest), Some(&best_order).filter(|order| **order != Order::Lightest)] {
        let paced = order.map(|order| run(order, Some(best.waves.len())));
        best = paced.filter(|paced| paced.rank(question) < best.rank(question)).unwrap_or(best);
    }
    if !is_unbeatable(&best) {
        best = exact::improve(&start, best);
    }
    if question.announced.is_empty() {
        return best;
    }
    let announced = run(&Order::Announced, None);
    if announced.length(question) <= best.length(question) { announced } else { best }
}
