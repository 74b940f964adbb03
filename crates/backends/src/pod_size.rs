//! The containers of a Pod that is yet to be made, and what they come to.

use berth_placement::Resources;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Container {
    pub name: &'static str,
    pub requests: Resources,
    pub limits: Resources,
    /// It ends before the others start.
    pub is_init: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PodSize {
    pub containers: Vec<Container>,
    /// That of its RuntimeClass.
    pub overhead: Resources,
}

impl PodSize {
    /// What it takes of a host, its place among the host's Pods included.
    pub(crate) fn request(&self) -> Resources {
        let mut request = self.sum(|container| &container.requests);
        request.add_all(&self.overhead);
        request.add("pods", 1);
        request
    }

    pub(crate) fn limit(&self) -> Resources {
        let mut limit = self.sum(|container| &container.limits);
        limit.add_all(&self.overhead);
        limit
    }

    /// Of the containers alone.
    pub(crate) fn sum(&self, amounts: fn(&Container) -> &Resources) -> Resources {
        let (init, lasting): (Vec<_>, Vec<_>) = self.containers.iter().partition(|container| container.is_init);
        let mut sum = Resources::default();
        lasting.into_iter().for_each(|container| sum.add_all(amounts(container)));
        init.into_iter().for_each(|container| sum.raise_to(amounts(container)));
        sum
    }
}
