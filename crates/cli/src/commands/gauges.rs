//! How full a host or a zone is.

use std::collections::BTreeMap;

use berth_placement::{Host, Purpose, Reservation, Resources};
use serde::{Serialize, Serializer};

/// By resource.
#[derive(Default)]
pub(super) struct Room<'a>(pub BTreeMap<&'a str, Gauge<'a>>);

/// In the units of [`Resources`].
#[derive(Default, Clone, Copy, Serialize)]
pub(super) struct Gauge<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    resource: &'a str,
    pub allocatable: i64,
    used: i64,
    planned: i64,
}

/// KubeVirt's own devices come by the thousand, and Pods and scratch space are not what hosts are bought for.
fn is_gauged(resource: &str) -> bool {
    ["cpu", "memory"].contains(&resource)
        || resource.starts_with("hugepages-")
        || (resource.contains('/') && !resource.starts_with("devices.kubevirt.io/"))
}

impl<'a> Room<'a> {
    pub(super) fn of(host: &'a Host) -> Self {
        let gauge = |(resource, allocatable)| {
            (resource, Gauge { resource, allocatable, used: host.used.get(resource), planned: 0 })
        };
        Self(host.allocatable.iter().filter(|(resource, _)| is_gauged(resource)).map(gauge).collect())
    }

    pub(super) fn reserve(&mut self, reserved: &Reservation) {
        for gauge in self.0.values_mut() {
            let share = if reserved.purpose == Purpose::Run { &mut gauge.used } else { &mut gauge.planned };
            *share = share.saturating_add(reserved.request.get(gauge.resource));
        }
    }

    pub(super) fn sum<'r>(rooms: impl Iterator<Item = &'r Self>) -> Self
    where
        'a: 'r,
    {
        let mut all = Self::default();
        for gauge in rooms.flat_map(|room| room.0.values()) {
            let sum = all.0.entry(gauge.resource).or_insert(Gauge { resource: gauge.resource, ..Gauge::default() });
            sum.allocatable = sum.allocatable.saturating_add(gauge.allocatable);
            sum.used = sum.used.saturating_add(gauge.used);
            sum.planned = sum.planned.saturating_add(gauge.planned);
        }
        all
    }

    /// The resource of which the largest share is taken, and memory if that is a tie.
    pub(super) fn scarcest(&self) -> Option<Gauge<'a>> {
        let is_memory = |gauge: &Gauge| gauge.resource == "memory";
        self.0
            .values()
            .copied()
            .max_by(|one, other| one.share().total_cmp(&other.share()).then(is_memory(one).cmp(&is_memory(other))))
    }
}

impl Serialize for Room<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let memory = Gauge { resource: "", ..self.0.get("memory").copied().unwrap_or_default() };
        serializer.collect_map([("memory", Some(memory)), ("scarcest", self.scarcest())])
    }
}

impl Gauge<'_> {
    /// What is used or planned.
    pub(super) fn taken(self) -> i64 {
        self.used.saturating_add(self.planned)
    }

    pub(super) fn share(self) -> f64 {
        self.taken() as f64 / self.allocatable.max(1) as f64
    }

    /// Where the used part of a bar ends, and where the planned part does.
    pub(super) fn split(self, width: usize) -> (usize, usize) {
        let scale =
            |amount: i64| ((amount as f64 / self.allocatable.max(1) as f64).min(1.0) * width as f64).round() as usize;
        (scale(self.used), scale(self.taken()).max(scale(self.used)))
    }

    /// Such as ` 37% of 112Gi` or `100% of 4 gpu`.
    pub(super) fn caption(self) -> String {
        let amount = Resources::display(self.resource, self.allocatable);
        let unit = if self.resource == "memory" { "" } else { self.resource.rsplit('/').next().unwrap_or_default() };
        format!("{:3.0}% of {amount} {unit}", self.share() * 100.0).trim_end().into()
    }
}
