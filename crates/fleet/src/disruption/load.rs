//! How full each host is: the larger of its shares of CPU and memory that are requested.

use std::collections::BTreeMap;

use berth_placement::{Headroom, Host, HostId, Resources};

const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// Loads are in these parts of a host.
const WHOLE: i64 = 10_000;
const POINT: i64 = WHOLE / 100;

pub(super) struct Loads<'a>(BTreeMap<&'a HostId, (&'a Host, [i64; 2])>);

fn shares(host: &Host, amount: impl Fn(&str) -> i64) -> [i64; 2] {
    RESOURCES.map(|name| {
        (i128::from(amount(name)) * i128::from(WHOLE) / i128::from(host.allocatable.get(name).max(1))) as i64
    })
}

impl<'a> Loads<'a> {
    pub(super) fn of(headroom: &Headroom<'a>) -> Self {
        let used = |host: &Host| shares(host, |name| host.allocatable.get(name) - headroom.free(&host.id, name));
        Self(headroom.hosts().map(|host| (&host.id, (host, used(host)))).collect())
    }

    /// The host's load with `request` added so many times.
    fn with(&self, host: &Host, request: &Resources, times: i64) -> i64 {
        let [cpu, memory] = self.0[&host.id].1;
        let [more_cpu, more_memory] = shares(host, |name| request.get(name) * times);
        (cpu + more_cpu).max(memory + more_memory)
    }

    fn now(&self, host: &Host) -> i64 {
        let [cpu, memory] = self.0[&host.id].1;
        cpu.max(memory)
    }

    pub(super) fn emptiest_first(&self) -> Vec<&'a Host> {
        let mut hosts: Vec<_> = self.0.values().collect();
        hosts.sort_by_key(|(_, [cpu, memory])| cpu.max(memory));
        hosts.into_iter().map(|(host, _)| *host).collect()
    }

    pub(super) fn differ_by(&self, fuller: &Host, emptier: &Host, points: u32) -> bool {
        self.now(fuller) - self.now(emptier) >= i64::from(points) * POINT
    }

    /// The higher load of the two hosts after a move, if that is lower than before. A move that only trades their
    /// places gains nothing.
    pub(super) fn lowered_peak(&self, source: &Host, target: &Host, request: &Resources) -> Option<i64> {
        let arrived = self.with(target, request, 1);
        let peak = self.with(source, request, -1).max(arrived);
        (peak < self.now(source) && arrived + POINT <= self.now(source)).then_some(peak)
    }

    pub(super) fn shift(&mut self, source: &HostId, target: &HostId, request: &Resources) {
        for (id, times) in [(source, -1), (target, 1)] {
            if let Some((host, used)) = self.0.get_mut(id) {
                let change = shares(host, |name| request.get(name) * times);
                used.iter_mut().zip(change).for_each(|(used, change)| *used += change);
            }
        }
    }
}
