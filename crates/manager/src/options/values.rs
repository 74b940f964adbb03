//! Values in Go's syntax, as Cluster API's own flags have them.

use std::time::Duration;

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|parsed| !parsed.is_negative());
    parsed.map(Into::into).ok_or_else(|| "write it like 90s or 10m".into())
}

pub(super) fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|period| !period.is_zero()).ok_or_else(|| "it must be longer than 0s".into())
}

/// A flag that is given alone, or as `--flag=true` or `--flag=false`.
pub(super) fn switch(flag: clap::Arg) -> clap::Arg {
    let with_value = flag.action(clap::ArgAction::Set).value_name("BOOL").num_args(0..=1).require_equals(true);
    with_value.default_value("false").default_missing_value("true")
}
