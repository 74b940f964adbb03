//! A failed step, and what to make of it.

use berth_api::{Finding, Reason};
use berth_runtime::{Failure, RequestError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Backend(berth_backends::Error),
    #[error("the planner failed: {0}")]
    Planner(#[from] tokio::task::JoinError),
    #[error("the reconcile did not finish in time")]
    Deadline(#[from] tokio::time::error::Elapsed),
}

impl From<berth_backends::Error> for Error {
    fn from(error: berth_backends::Error) -> Self {
        match error {
            berth_backends::Error::Request(error) => Self::Request(error),
            other => Self::Backend(other),
        }
    }
}

impl Failure for Error {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Request(error) if error.is_conflict())
    }

    /// An object in the way is watched, so its going wakes the waiter.
    fn needs_retry(&self) -> bool {
        !self.is_name_taken()
    }
}

impl Error {
    pub(crate) fn is_name_taken(&self) -> bool {
        matches!(self, Self::Backend(berth_backends::Error::NameTaken { .. }))
    }

    /// Whether it is worth showing on an object. A conflict, or an object that has just gone, is settled by the next pass.
    pub(crate) fn is_lasting(&self) -> bool {
        !matches!(self, Self::Request(error) if error.is_conflict() || error.is_not_found())
    }

    pub(crate) fn finding(&self, if_name_taken: Reason) -> Finding {
        let reason = match self {
            _ if self.is_name_taken() => if_name_taken,
            Self::Request(error) if error.is_invalid() => Reason::InvalidSpec,
            Self::Backend(berth_backends::Error::Leftover(_)) => Reason::VMStarting,
            Self::Request(_) | Self::Backend(_) | Self::Planner(_) | Self::Deadline(_) => Reason::RequestFailed,
        };
        reason.because(self.to_string())
    }
}
