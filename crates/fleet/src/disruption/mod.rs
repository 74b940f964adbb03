//! Every way in which a running machine is moved or taken down, and what must hold first.

pub(crate) mod assessment;
pub(crate) mod automatic;
pub(crate) mod availability;
mod clearing;
pub(crate) mod drain;
mod load;
pub(crate) mod make_room;
pub(crate) mod marks;
pub(crate) mod moves;
pub(crate) mod order;
pub(crate) mod outage;
pub(crate) mod permissions;
pub(crate) mod quorum;
pub(crate) mod rebalance;
pub(crate) mod requested_move;
mod requests;
pub(crate) mod rezoning;
pub(crate) mod rollout;
mod stops;
mod successor;
