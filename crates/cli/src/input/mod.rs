//! The files that `-f` names, as Kubernetes objects.

mod files;
mod kinds;
mod paths;

pub(crate) use files::{Files, Object};
pub(crate) use kinds::{check_spelling, needs_name, shelf_of};
pub(crate) use paths::Paths;
