//! Every way in which a running machine is moved or taken down, and what must hold first.

pub(crate) mod assessment;
mod availability;
mod clearing;
pub(crate) mod drain;
pub(crate) mod make_room;
pub(crate) mod marks;
pub(crate) mod moves;
pub(crate) mod order;
pub(crate) mod outage;
pub(crate) mod quorum;
pub(crate) mod rebalance;
mod requests;
pub(crate) mod rollout;
mod successor;
