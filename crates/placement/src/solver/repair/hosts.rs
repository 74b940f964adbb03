//! Packs one zone by overfilling it and then working the excess off.
//!
//! Every machine is given a host, whether or not it fits. Each overfull host in turn then makes the move or swap that
//! lowers the weighted excess most. When none does, its excess is made to weigh more, until passing it on pays. The
//! excess so wanders from host to host, and ends where there is room.

use std::cmp::Reverse;

use crate::solver::{
    packing::{Load, Packing},
    steps::Steps,
};

/// What a host's excess gains in weight each time that it cannot be lowered.
const GROWTH: f64 = 1.3;
/// What is left of every gain after each round.
const FADING: f64 = 0.98;
/// An overfull host looks at this many others in one turn.
const PARTNERS: usize = 200;

/// As many machines of `load` as it can fit, starting from where `earlier` has them.
pub(super) fn pack<'a>(earlier: &Packing<'a>, load: &Load, steps: &mut Steps) -> Packing<'a> {
    let mut fixed = earlier.emptied();
    let mut left = vec![0; earlier.jobs.len()];
    let is_free = |job: usize| earlier.zone.skews[job].is_empty();
    earlier.machines().filter(|&(_, job)| !is_free(job)).for_each(|(host, job)| fixed.put(host, job));
    let free: Load = load.iter().copied().filter(|&(job, _)| is_free(job)).collect();
    free.iter().for_each(|&(job, count)| left[job] = count);
    shed(&fixed, &mut left);

    let mut search = Overfill::new(&fixed, &free);
    for (host, job) in earlier.machines() {
        if left[job] > 0 {
            search.put(host, job);
            left[job] -= 1;
        }
    }
    let mut largest_first: Vec<_> = free.iter().map(|&(job, _)| job).collect();
    largest_first.sort_by_key(|&job| Reverse(earlier.jobs[job].size));
    for &job in &largest_first {
        (0..left[job]).for_each(|_| search.insert(job, steps));
    }
    let hosts = search.run(steps);

    // The search counts in floating point, so only the packing's own arithmetic admits a machine.
    let mut machines: Vec<_> =
        hosts.iter().enumerate().flat_map(|(host, jobs)| jobs.iter().map(move |&job| (host, job))).collect();
    machines.sort_by_key(|&(_, job)| (Reverse(earlier.jobs[job].weight), Reverse(earlier.jobs[job].size)));
    let mut packing = fixed;
    for (host, job) in machines {
        if packing.room(host, job) > 0 {
            packing.put(host, job);
        }
    }
    for &(job, count) in free.iter().filter(|&&(job, count)| packing.placed(job) < count).collect::<Vec<_>>() {
        packing.cram(job, count - packing.placed(job), steps);
    }
    packing
}

/// Leaves out the largest of the least important machines, until the rest could fit by volume.
fn shed(packing: &Packing, counts: &mut [u32]) {
    for column in 0..packing.zone.columns {
        let request = |job: usize| i128::from(packing.jobs[job].request[column]);
        let demand: i128 = counts.iter().enumerate().map(|(job, &count)| request(job) * i128::from(count)).sum();
        let mut excess = demand + packing.volume()[column] - packing.zone.supply(column);
        let mut jobs: Vec<_> = (0..counts.len()).filter(|&job| excess > 0 && request(job) > 0).collect();
        jobs.sort_by_key(|&job| (packing.jobs[job].weight, Reverse(request(job))));
        for job in jobs {
            while excess > 0 && counts[job] > 0 {
                counts[job] -= 1;
                excess -= request(job);
            }
        }
    }
}

/// One resource, in units of an average host.
struct Resource {
    /// By job. One more, of no size, stands for no machine.
    sizes: Vec<f64>,
    /// By host, as are the weights. Below zero where there is room.
    excess: Vec<f64>,
    weights: Vec<f64>,
}

/// Machines that leave a host together: none, one or two.
type Parcel = [usize; 2];

struct Overfill<'p, 'a> {
    /// The machines that do not move.
    fixed: &'p Packing<'a>,
    /// By host, each machine's job.
    hosts: Vec<Vec<usize>>,
    resources: Vec<Resource>,
    /// The resources that have been short somewhere come first, and only those are weighed.
    scarce: usize,
    /// The job that stands for no machine.
    nothing: usize,
    next_partner: usize,
}

impl<'p, 'a> Overfill<'p, 'a> {
    fn new(fixed: &'p Packing<'a>, load: &Load) -> Self {
        let hosts = fixed.hosts();
        let resource = |column: usize| {
            // A power of two, so that sums stay exact.
            let unit = (fixed.zone.supply(column) as u128 / hosts.len().max(1) as u128).next_power_of_two() as f64;
            Resource {
                sizes: fixed.jobs.iter().map(|job| job.request[column] as f64 / unit).chain([0.0]).collect(),
                excess: hosts.clone().map(|host| -fixed.free(host)[column] as f64 / unit).collect(),
                weights: vec![1.0; hosts.len()],
            }
        };
        let is_wanted = |column: &usize| load.iter().any(|&(job, _)| fixed.jobs[job].request[*column] > 0);
        let resources = (0..fixed.zone.columns).filter(is_wanted).map(resource).collect();
        Self {
            fixed,
            hosts: vec![Vec::new(); hosts.len()],
            resources,
            scarce: 0,
            nothing: fixed.jobs.len(),
            next_partner: 0,
        }
    }

    fn put(&mut self, host: usize, job: usize) {
        self.hosts[host].push(job);
        for at in 0..self.resources.len() {
            let resource = &mut self.resources[at];
            resource.excess[host] += resource.sizes[job];
            if at >= self.scarce && resource.excess[host] > 0.0 {
                self.resources.swap(at, self.scarce);
                self.scarce += 1;
            }
        }
    }

    fn lift(&mut self, host: usize, job: usize) {
        if let Some(at) = self.hosts[host].iter().position(|held| *held == job) {
            self.hosts[host].remove(at);
            self.resources.iter_mut().for_each(|resource| resource.excess[host] -= resource.sizes[job]);
        }
    }

    /// Whether the rules let `coming` onto the host in place of `going`.
    fn allows(&self, host: usize, coming: Parcel, going: Parcel) -> bool {
        let jobs = self.fixed.jobs;
        coming.iter().filter(|&&job| job != self.nothing).all(|&job| {
            let peers = |all: &[usize]| {
                all.iter().filter(|&&other| jobs.get(other).is_some_and(|other| other.tally == jobs[job].tally)).count()
            };
            jobs[job].eligible[self.fixed.zone.hosts[host]]
                && (jobs[job].limit.is_none()
                    || peers(&self.hosts[host]) + peers(&coming)
                        <= self.fixed.below_limit(host, job) as usize + peers(&going))
        })
    }

    /// Puts a machine where it overfills least.
    fn insert(&mut self, job: usize, steps: &mut Steps) {
        steps.take(self.hosts.len() * self.resources.len());
        let rise = |host: usize| -> f64 {
            let each = |resource: &Resource| {
                (resource.excess[host] + resource.sizes[job]).max(0.0) - resource.excess[host].max(0.0)
            };
            self.resources.iter().map(each).sum()
        };
        let open = (0..self.hosts.len()).filter(|&host| self.allows(host, [job, self.nothing], [self.nothing; 2]));
        if let Some((_, host)) = open.map(|host| (rise(host), host)).min_by(|one, other| one.0.total_cmp(&other.0)) {
            self.put(host, job);
        }
    }

    fn is_overfull(&self, host: usize) -> bool {
        self.resources[..self.scarce].iter().any(|resource| resource.excess[host] > 0.0)
    }

    /// Returns the hosts as they were when the fewest were overfull.
    fn run(mut self, steps: &mut Steps) -> Vec<Vec<usize>> {
        let mut best = (usize::MAX, Vec::new());
        loop {
            steps.take(self.hosts.len() * self.scarce);
            let overfull: Vec<_> = (0..self.hosts.len()).filter(|&host| self.is_overfull(host)).collect();
            if overfull.len() < best.0 {
                steps.take(self.hosts.len() * 8);
                best = (overfull.len(), self.hosts.clone());
            }
            if overfull.is_empty() || steps.left() == 0 {
                return best.1;
            }
            for host in overfull {
                if steps.left() > 0 && self.is_overfull(host) && !self.relieve(host, steps) {
                    let short = self.resources[..self.scarce].iter_mut().filter(|resource| resource.excess[host] > 0.0);
                    short.for_each(|resource| resource.weights[host] = (resource.weights[host] * GROWTH).min(1e12));
                }
            }
            for weight in self.resources[..self.scarce].iter_mut().flat_map(|resource| &mut resource.weights) {
                *weight = 1.0 + (*weight - 1.0) * FADING;
            }
        }
    }

    /// Makes the host's best exchange with another, if any lowers the weighted excess.
    fn relieve(&mut self, host: usize, steps: &mut Steps) -> bool {
        let count = self.hosts.len();
        let nothing = self.nothing;
        let singles = |host: usize| {
            let jobs = &self.hosts[host];
            jobs.iter()
                .enumerate()
                .filter(move |(at, job)| !jobs[..*at].contains(job))
                .map(move |(_, &job)| [job, nothing])
        };
        let ours: Vec<Parcel> = singles(host).collect();
        let scarce = &self.resources[..self.scarce];
        let mut best = None;
        let mut least = -1e-12;
        let size = |resource: &Resource, [first, second]: Parcel| resource.sizes[first] + resource.sizes[second];
        let partners = (0..count.min(PARTNERS)).map(|turn| (self.next_partner + turn) % count);
        for other in partners.filter(|&other| other != host) {
            for theirs in singles(other).chain([[nothing; 2]]) {
                steps.take(ours.len() + 1);
                for &parcel in &ours {
                    let change = |resource: &Resource| {
                        let passed = size(resource, parcel) - size(resource, theirs);
                        let here = resource.excess[host];
                        let there = resource.excess[other];
                        resource.weights[host] * ((here - passed).max(0.0) - here.max(0.0))
                            + resource.weights[other] * ((there + passed).max(0.0) - there.max(0.0))
                    };
                    let change: f64 = scarce.iter().map(change).sum();
                    if change < least && self.allows(other, parcel, theirs) && self.allows(host, theirs, parcel) {
                        (best, least) = (Some((other, parcel, theirs)), change);
                    }
                }
            }
        }
        self.next_partner = (self.next_partner + PARTNERS + 1) % count;
        let Some((other, ours, theirs)) = best else { return false };
        ours.into_iter().for_each(|job| self.lift(host, job));
        theirs.into_iter().for_each(|job| self.lift(other, job));
        ours.into_iter().filter(|&job| job != nothing).for_each(|job| self.put(other, job));
        theirs.into_iter().filter(|&job| job != nothing).for_each(|job| self.put(host, job));
        true
    }
}
