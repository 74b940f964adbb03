//! Reads the records that Berth keeps as JSON in annotations.

use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::{Finding, Reason};

/// How much of a record a report quotes.
const QUOTED_CHARACTERS: usize = 200;

/// The record in the annotation `key`, if there is one, or why it cannot be read.
pub fn read<T: DeserializeOwned>(object: &impl Resource, key: &str) -> Result<Option<T>, Finding> {
    let Some(text) = object.annotations().get(key) else { return Ok(None) };
    serde_json::from_str(text).map(Some).map_err(|_| {
        let quoted: String = text.chars().take(QUOTED_CHARACTERS).collect();
        Reason::RecordUnreadable.because(format!("the annotation {key} cannot be read, so it is not used: {quoted:?}"))
    })
}

/// The report of a record that the world does not bear out.
pub fn contradicted(key: &str, how: &str) -> Finding {
    Reason::RecordContradicted.because(format!("the annotation {key} is not followed: {how}"))
}
