//! Could the worker pools grow by so much, and if not, what would have to be added?

use anyhow::{Result, ensure};
use berth_api::Reason;
use berth_fleet::{Mode, of_refusal};
use berth_placement::{Lack, PoolId, Refusal};
use serde::Serialize;

use super::{
    Answer,
    survive::{Question, Verdict, judge},
};
use crate::{
    terminal::{self, BAD, Format, GOOD, counted, paragraph},
    world::{Region, World},
};

const MOST_PERCENT: u32 = 1000;

#[derive(Serialize)]
struct Report {
    fits: bool,
    /// How many more machines the growth is.
    machines: u64,
    #[serde(flatten)]
    hosts: Verdict,
    /// The quotas and address pools that would run out, however many hosts were added.
    supplies: Vec<Supply>,
}

#[derive(Serialize)]
struct Supply {
    reason: Reason,
    message: String,
}

pub(super) fn percent(text: &str) -> Result<u32, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok().filter(|percent| *percent <= MOST_PERCENT);
    number.ok_or(format!("write a whole percentage up to {MOST_PERCENT}%, such as 30%"))
}

pub(super) fn run(
    world: &World,
    regions: &[Region],
    percent: u32,
    is_chosen: impl Fn(&PoolId) -> bool,
    question: Question,
    format: Format,
) -> Result<Answer> {
    let mut management = world.management.clone();
    let chosen = regions.iter().flat_map(Region::pools).filter(|pool| is_chosen(&pool.id));
    let added: Vec<_> = chosen.filter_map(|pool| management.grow(pool, percent)).map(u64::from).collect();
    ensure!(!added.is_empty(), "only a MachineDeployment or a MachineSet can grow, and none is chosen");
    let grown = world.plan_for(&management, Mode::Reconcile, |policy| policy);
    let hosts = judge(world, &grown, question, true)?;
    let lacks = grown.iter().flat_map(|region| &region.outcome.inputs).flat_map(|input| input.overdrafts());
    let supply =
        |lack: Lack| Supply { message: format!("The growth {lack}"), reason: of_refusal(&Refusal::Spent(lack)).reason };
    let supplies: Vec<_> = lacks.map(supply).collect();
    let report =
        Report { fits: hosts.is_enough() && supplies.is_empty(), machines: added.iter().sum(), hosts, supplies };
    terminal::report(format, &report, || report.text(percent, question))?;
    Ok(Answer::well_if(report.fits))
}

impl Report {
    fn text(&self, percent: u32, question: Question) -> String {
        let growth = format!("{percent}% more, which is {}", counted(self.machines as usize, "machine"));
        let loss = question.key.map_or(String::new(), |key| format!(", even after losing any one {key}"));
        let hosts = match self.hosts.is_enough() {
            true => paragraph(GOOD, &format!("The hosts have room for {growth}{loss}."), 2),
            false => self.hosts.text(question, &format!("With {growth}")),
        };
        hosts
            + &String::from_iter(self.supplies.iter().map(|supply| paragraph(BAD, &format!("{}.", supply.message), 2)))
    }
}
