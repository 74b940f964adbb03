//! Plans the patching of many hosts: which are emptied together, and what becomes of each machine on them.

mod exits;
pub(crate) mod health;
pub(crate) mod job;
mod limits;
mod question;
pub(crate) mod schedule;

use berth_placement::waves;
use job::Job;
use question::Survey;
use schedule::Schedule;

use crate::{
    pools::{management::Management, tenant::Tenant},
    rehearsal::Rehearsal,
};

/// The waves for those of the job's hosts that the `tenants` of one region can see. It starts from the fleet as it will be
/// once every machine that has a place runs.
pub fn plan_maintenance(management: &Management, tenants: &[Tenant], job: &Job) -> Schedule {
    let outcome = Rehearsal::new(management, tenants).outcome();
    let Some(survey) = Survey::of(management, &outcome, job) else { return Schedule::default() };
    let mut schedule = Schedule::new(&survey, &waves::schedule(&survey.question));
    schedule.fleet.push(outcome);
    schedule
}
