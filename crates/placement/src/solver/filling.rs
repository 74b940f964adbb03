//! One zone during the search: the machines sent to it, a packing of them, and answers remembered.

use std::{collections::HashMap, rc::Rc};

use super::{
    arrange::{Discomfort, arrange},
    fit::{Fit, fit},
    packing::{Load, Packing},
    steps::Steps,
};

/// One stubborn zone may use this share of the steps that are left.
const SHARE_OF_STEPS: u64 = 4;

pub(super) struct Filling<'a> {
    wanted: Load,
    packing: Packing<'a>,
    lost: u64,
    fits: HashMap<Load, Fit<'a>>,
    arrangements: HashMap<Load, (Rc<Packing<'a>>, Discomfort)>,
}

pub(super) struct Unfill<'a> {
    wanted: usize,
    lost: u64,
    /// As (host, job).
    added: Vec<(usize, usize)>,
    replaced: Option<Packing<'a>>,
}

/// A quick guess at how more machines would fare, each job taken alone.
#[derive(Default)]
pub(super) struct Outlook {
    pub lost: u64,
    pub regret: u64,
    pub cramped: u32,
    /// The hosts that they could be spread over.
    pub hosts: u32,
}

impl<'a> Filling<'a> {
    pub(super) fn new(packing: Packing<'a>) -> Self {
        Self { wanted: Load::new(), packing, lost: 0, fits: HashMap::new(), arrangements: HashMap::new() }
    }

    pub(super) fn lost(&self) -> u64 {
        self.lost
    }

    pub(super) fn wanted(&self) -> &Load {
        &self.wanted
    }

    pub(super) fn packing(&self) -> &Packing<'a> {
        &self.packing
    }

    pub(super) fn volume(&self, load: &Load, column: usize) -> i128 {
        load.iter().map(|&(job, count)| i128::from(count) * i128::from(self.packing.jobs[job].request[column])).sum()
    }

    pub(super) fn outlook(&self, load: &Load, steps: &mut Steps) -> Outlook {
        let mut outlook = Outlook::default();
        for &(job, count) in load {
            let with_surge = count.saturating_add(self.packing.jobs[job].surge);
            let mut room = 0_u32;
            let mut hosts = 0;
            for host in self.packing.hosts_for(job) {
                if room >= with_surge && hosts >= count {
                    break;
                }
                steps.take(1);
                let here = self.packing.room(host, job);
                (room, hosts) = (room.saturating_add(here), hosts + u32::from(here > 0));
            }
            outlook.lost += u64::from(count.saturating_sub(room)) * self.packing.jobs[job].weight;
            outlook.regret += self.packing.least_regret(job, count.max(1), steps);
            outlook.cramped += u32::from(room < with_surge);
            outlook.hosts += hosts.min(count);
        }
        outlook
    }

    /// How many of `count` more machines fit without moving any.
    pub(super) fn room_now(&mut self, job: usize, count: u32, steps: &mut Steps) -> u32 {
        let hosts = self.packing.spread(job, count, steps);
        hosts.iter().for_each(|&host| self.packing.lift(host, job));
        hosts.len() as u32
    }

    /// Adds machines, repacking the zone if they do not simply fit. Also returns whether a packing that loses
    /// less, and at most `tolerated`, may have been missed.
    pub(super) fn add(&mut self, load: &Load, tolerated: u64, steps: &mut Steps) -> (Unfill<'a>, bool) {
        let mut unfill = Unfill { wanted: self.wanted.len(), lost: self.lost, added: Vec::new(), replaced: None };
        self.wanted.extend(load);
        for &(job, count) in load {
            unfill.added.extend(self.packing.spread(job, count, steps).into_iter().map(|host| (host, job)));
        }
        self.lost += self.packing.lost(load);
        if self.lost == unfill.lost || steps.left() == 0 {
            let has_guessed = self.lost > unfill.lost;
            return (unfill, has_guessed);
        }
        let is_conclusive = |fit: &Fit| fit.least_lost > tolerated || fit.least_lost == fit.packing.lost(&self.wanted);
        let fit = match self.fits.get(&self.wanted).filter(|fit| is_conclusive(fit)) {
            Some(known) => known,
            None => {
                let empty = self.packing.emptied();
                let found =
                    steps.lend(steps.left() / SHARE_OF_STEPS, |steps| fit(&empty, &self.wanted, tolerated, steps));
                self.fits.entry(self.wanted.clone()).insert_entry(found).into_mut()
            }
        };
        let lost = fit.packing.lost(&self.wanted);
        if lost < self.lost {
            unfill.replaced = Some(std::mem::replace(&mut self.packing, fit.packing.clone()));
            self.lost = lost;
        }
        (unfill, fit.least_lost < self.lost && fit.least_lost <= tolerated)
    }

    pub(super) fn take_back(&mut self, unfill: Unfill<'a>) {
        if let Some(packing) = unfill.replaced {
            self.packing = packing;
        }
        unfill.added.into_iter().for_each(|(host, job)| self.packing.lift(host, job));
        self.wanted.truncate(unfill.wanted);
        self.lost = unfill.lost;
    }

    pub(super) fn arranged(&mut self, steps: &mut Steps) -> (Rc<Packing<'a>>, Discomfort) {
        let load: Load = self.wanted.iter().map(|&(job, _)| (job, self.packing.placed(job))).collect();
        steps.take(load.len());
        self.arrangements.entry(load).or_insert_with_key(|load| arrange(&self.packing, load, steps)).clone()
    }
}
