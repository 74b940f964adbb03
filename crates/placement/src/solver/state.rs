//! The choices made so far, what they cost, and how to take them back.

use std::cmp::Reverse;

use super::{
    bounds::Volume,
    choices::Choice,
    filling::{Filling, Unfill},
    packing::Load,
    problem::Problem,
    score::{Leaf, Score, pairs},
    steps::Steps,
};

pub(super) struct State<'a> {
    problem: &'a Problem<'a>,
    volumes: Vec<Volume>,
    fillings: Vec<Filling<'a>>,
    /// By group.
    zones: Vec<Option<usize>>,
    /// By spread, then by its zones: the machines present and dealt.
    totals: Vec<Vec<u32>>,
    /// By cluster: its pools in each zone, and those with a zone still to be chosen.
    pools_in: Vec<Vec<u64>>,
    unchosen: Vec<u64>,
    /// Each (pool, zone) taken by a pool that others must avoid.
    taken: Vec<(usize, usize)>,
    /// The weight of the machines sent to no zone.
    dropped: u64,
    moved: u64,
    /// A zone's packing may have been worse than its best, so finding nothing proves nothing.
    pub has_guessed: bool,
}

pub(super) struct Undo<'a> {
    choice: Choice,
    option: Option<usize>,
    unfill: Option<(usize, Unfill<'a>)>,
    taken: usize,
    dropped: u64,
    moved: u64,
}

impl<'a> State<'a> {
    pub(super) fn new(problem: &'a Problem) -> Self {
        let mut unchosen = vec![0; problem.clusters()];
        problem.groups.iter().for_each(|group| unchosen[group.cluster] += group.counted_pools());
        Self {
            problem,
            volumes: Volume::scarce(problem),
            fillings: (0..problem.zones.len()).map(|zone| Filling::new(problem.empty(zone))).collect(),
            zones: vec![None; problem.groups.len()],
            totals: problem.spreads.iter().map(|spread| spread.present.clone()).collect(),
            pools_in: vec![vec![0; problem.zones.len()]; unchosen.len()],
            unchosen,
            taken: Vec::new(),
            dropped: 0,
            moved: 0,
            has_guessed: false,
        }
    }

    pub(super) fn least_lost(&self) -> u64 {
        self.volumes.iter().map(|volume| volume.least_lost).max().unwrap_or(0)
    }

    /// The options at `depth`, most promising first: a zone or none for a group, a count for a share.
    /// `None` when every choice is made.
    pub(super) fn options(&mut self, depth: usize, steps: &mut Steps) -> Option<Vec<Option<usize>>> {
        Some(match *self.problem.choices.get(depth)? {
            Choice::Zone { group } => self.zone_options(group, steps),
            Choice::Share { spread, position } => self.share_options(spread, position, steps),
        })
    }

    fn zone_options(&self, at: usize, steps: &mut Steps) -> Vec<Option<usize>> {
        let group = &self.problem.groups[at];
        let apart = &self.problem.links.apart;
        let is_torn = group.pools.iter().any(|&pool| group.pools.iter().any(|other| apart[pool].contains(other)));
        let is_free = |zone: &usize| !is_torn && group.pools.iter().all(|&pool| !self.must_avoid(pool, *zone));
        let mut zones: Vec<_> = group.options.iter().copied().filter(is_free).collect();
        // An empty pool's zone is chosen for its first machine.
        let at_least_one: Load = group.jobs.iter().map(|&job| (job, self.problem.jobs[job].count.max(1))).collect();
        let volume = self.problem.volume(&at_least_one);
        zones.sort_by_cached_key(|&zone| {
            let outlook = self.fillings[zone].outlook(&self.problem.load(group, zone), steps);
            let lost = outlook.lost + self.problem.weight_left_out(group, Some(zone));
            let moved = group.moved(Some(zone));
            let sharing = self.pools_in[group.cluster][zone];
            let rise = self.problem.fullness.rise(zone, self.fillings[zone].packing().volume(), &volume);
            (lost, moved, sharing, outlook.regret, outlook.cramped, rise, Reverse(outlook.hosts), zone)
        });
        // Standing aside can leave the zone to a larger pool that must avoid this one.
        let may_stand_aside = zones.is_empty() || group.pools.iter().any(|&pool| !apart[pool].is_empty());
        zones.into_iter().map(Some).chain(may_stand_aside.then_some(None)).collect()
    }

    fn share_options(&mut self, at: usize, position: usize, steps: &mut Steps) -> Vec<Option<usize>> {
        let spread = &self.problem.spreads[at];
        let job = spread.job;
        let left = self.undealt(at);
        let pool = self.problem.jobs[job].pool;
        let mut room = vec![0; self.fillings.len()];
        for &zone in &spread.zones[position..] {
            room[zone] = if self.must_avoid(pool, zone) { 0 } else { self.fillings[zone].room_now(job, left, steps) };
        }
        let one = self.problem.volume(&[(job, 1)]);
        let mut ranks = vec![(0, 0); self.fillings.len()];
        for &zone in &spread.zones[position..] {
            let filling = &self.fillings[zone];
            let rise = self.problem.fullness.rise(zone, filling.packing().volume(), &one);
            ranks[zone] = (filling.packing().least_regret(job, 1, steps), rise);
        }
        let even = spread.deal(&self.totals[at], position, left, &room, |zone| ranks[zone])[position];
        let zone = spread.zones[position];
        let most = if self.must_avoid(pool, zone) { 0 } else { left.min(self.problem.capacity[job][zone]) };
        let mut counts: Vec<_> = (0..=most).collect();
        counts.sort_by_key(|&count| (count.abs_diff(even), Reverse(count)));
        steps.take(counts.len() + left as usize);
        counts.into_iter().map(|count| Some(count as usize)).collect()
    }

    fn must_avoid(&self, pool: usize, zone: usize) -> bool {
        let apart = &self.problem.links.apart[pool];
        !apart.is_empty() && self.taken.iter().any(|(other, taken)| *taken == zone && apart.contains(other))
    }

    fn undealt(&self, spread: usize) -> u32 {
        let dealt = self.totals[spread].iter().sum::<u32>() - self.problem.spreads[spread].present.iter().sum::<u32>();
        self.problem.jobs[self.problem.spreads[spread].job].count - dealt
    }

    pub(super) fn choose(
        &mut self,
        depth: usize,
        option: Option<usize>,
        tolerated: u64,
        steps: &mut Steps,
    ) -> Undo<'a> {
        let problem = self.problem;
        let choice = problem.choices[depth];
        let mut undo =
            Undo { choice, option, unfill: None, taken: self.taken.len(), dropped: self.dropped, moved: self.moved };
        let (pools, sent) = match choice {
            Choice::Zone { group: at } => {
                let group = &problem.groups[at];
                self.zones[at] = option;
                self.count_pools(at, option, 1);
                self.moved += group.moved(option);
                self.dropped += self.problem.weight_left_out(group, option);
                (group.pools.clone(), option.map(|zone| (zone, self.problem.load(group, zone))))
            }
            Choice::Share { spread: at, position } => {
                let spread = &problem.spreads[at];
                let count = option.unwrap_or(0) as u32;
                self.totals[at][position] += count;
                let later_room: u32 =
                    spread.zones[position + 1..].iter().map(|&zone| problem.capacity[spread.job][zone]).sum();
                if position + 1 == spread.zones.len() || (tolerated == 0 && self.undealt(at) > later_room) {
                    self.dropped += u64::from(self.undealt(at)) * problem.jobs[spread.job].weight;
                }
                let sent = (count > 0).then(|| (spread.zones[position], vec![(spread.job, count)]));
                (vec![problem.jobs[spread.job].pool], sent)
            }
        };
        let Some((zone, load)) = sent else { return undo };
        self.taken
            .extend(pools.into_iter().filter(|&pool| !problem.links.apart[pool].is_empty()).map(|pool| (pool, zone)));
        if self.lost() > tolerated || (tolerated == 0 && !self.can_hold_rest(depth + 1, zone, &load, steps)) {
            self.dropped += 1;
            return undo;
        }
        let tolerated_here = tolerated - (self.lost() - self.fillings[zone].lost());
        let (unfill, has_guessed) = self.fillings[zone].add(&load, tolerated_here, steps);
        self.has_guessed |= has_guessed;
        undo.unfill = Some((zone, unfill));
        undo
    }

    pub(super) fn undo(&mut self, undo: Undo<'a>) {
        if let Some((zone, unfill)) = undo.unfill {
            self.fillings[zone].take_back(unfill);
        }
        self.taken.truncate(undo.taken);
        (self.dropped, self.moved) = (undo.dropped, undo.moved);
        match undo.choice {
            Choice::Zone { group } => self.count_pools(group, undo.option, -1),
            Choice::Share { spread, position } => self.totals[spread][position] -= undo.option.unwrap_or(0) as u32,
        }
    }

    fn count_pools(&mut self, at: usize, zone: Option<usize>, sign: i64) {
        let group = &self.problem.groups[at];
        let cluster = group.cluster;
        let change = sign * group.counted_pools() as i64;
        self.unchosen[cluster] = self.unchosen[cluster].saturating_add_signed(-change);
        if let Some(zone) = zone {
            self.pools_in[cluster][zone] = self.pools_in[cluster][zone].saturating_add_signed(change);
        }
    }

    fn lost(&self) -> u64 {
        self.dropped + self.fillings.iter().map(Filling::lost).sum::<u64>()
    }

    fn can_hold_rest(&self, depth: usize, zone: usize, load: &Load, steps: &mut Steps) -> bool {
        self.volumes.iter().all(|volume| {
            steps.take(self.fillings.len());
            let mut used: Vec<_> =
                self.fillings.iter().map(|filling| filling.volume(filling.wanted(), volume.column)).collect();
            used[zone] += self.fillings[zone].volume(load, volume.column);
            volume.can_hold_rest(depth, &used)
        })
    }

    /// No answer that follows from the choices above `depth`, and loses at most `tolerated`, scores better.
    pub(super) fn bound(&self, depth: usize, tolerated: u64, steps: &mut Steps) -> Score {
        let mut bound = Score { lost: self.lost().max(self.least_lost()), moved: self.moved, ..Score::default() };
        steps.take(self.fillings.len());
        if bound.lost > tolerated {
            return bound;
        }
        let mut next_share = vec![usize::MAX; self.totals.len()];
        for choice in self.problem.choices[depth..].iter().rev().filter(|_| !self.totals.is_empty()) {
            if let Choice::Share { spread, position } = *choice {
                next_share[spread] = position;
            }
        }
        // Losing machines lowers the imbalance, so it is bounded only when none may be lost.
        for (at, spread) in self.problem.spreads.iter().enumerate().filter(|_| tolerated == 0) {
            let left = self.undealt(at);
            let room = &self.problem.capacity[spread.job];
            steps.take(left as usize + spread.zones.len());
            let dealt = spread.deal(&self.totals[at], next_share[at], left, room, |_| ());
            bound.imbalance +=
                self.totals[at].iter().zip(dealt).map(|(total, more)| pairs((total + more).into())).sum::<u64>();
        }
        // Pools that stand aside for `apartFrom` share nothing, but they are counted as moved first.
        for (pools_in, &unchosen) in self.pools_in.iter().zip(&self.unchosen) {
            steps.take(unchosen as usize + 1);
            let mut pools_in = pools_in.clone();
            (0..unchosen).for_each(|_| pools_in.iter_mut().min().into_iter().for_each(|fewest| *fewest += 1));
            bound.sharing += pools_in.into_iter().map(pairs).sum::<u64>();
        }
        bound
    }

    /// The answer that the choices give, unless it breaks a hard spread over zones.
    pub(super) fn leaf(&mut self, steps: &mut Steps) -> Option<Leaf<'a>> {
        steps.take(self.problem.jobs.len() * self.fillings.len());
        let arranged = self.fillings.iter_mut().map(|filling| filling.arranged(steps)).collect();
        Leaf::new(self.problem, self.zones.clone(), arranged)
    }
}
