//! Reads and writes the records that Berth keeps as JSON in annotations.

use kube::{Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Finding, Reason};

/// How much of a record a report quotes.
const QUOTED_CHARACTERS: usize = 200;

/// What one annotation holds.
pub trait Record: Serialize + DeserializeOwned {
    /// The annotation.
    const KEY: &'static str;

    /// `None` also if it cannot be read. The object's reconciler then drops it, and says so.
    fn of(object: &impl Resource) -> Option<Self> {
        read(object, Self::KEY).ok()?
    }

    /// Why the stored one cannot be read, with its key.
    fn fault(object: &impl Resource) -> Option<(&'static str, Finding)> {
        read::<Self>(object, Self::KEY).err().map(|why| (Self::KEY, why))
    }

    /// The merge patch that stores a record, or removes it.
    fn patch(record: Option<&Self>) -> Value {
        json!({"metadata": {"annotations": {Self::KEY: record.map(|record| json!(record).to_string())}}})
    }
}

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
