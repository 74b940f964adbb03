//! The planner's answer, and the steps that lead to it.

mod preemption;
mod rationing;
mod remainder;
mod round;

use crate::{input::Input, output::Plan, solver::steps::Budget};

/// Plans within the default budget.
pub fn plan(input: &Input) -> Plan {
    plan_within(input, Budget::default())
}

/// Plans within `budget`. Whatever it is, the plan respects every hard rule, and leaves out no machine that would still fit.
pub fn plan_within(input: &Input, budget: Budget) -> Plan {
    let plan = remainder::plan_fully(input, budget);
    if preemption::ranks_matter(input, &plan) { preemption::plan_by_rank(input, &plan, budget) } else { plan }
}
