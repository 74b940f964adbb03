//! What the proxy does to a manager's requests.

use std::{
    collections::BTreeMap,
    sync::{
        OnceLock, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use berth_lab::{
    Manager,
    proxy::{Call, Fault, Saboteur},
};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    /// Each distinct write kills the manager twice: once before it is carried out, and once after.
    Kills,
    /// Each distinct write gets 409, 429 and 503, and then succeeds with its reply lost.
    Refusals,
    /// Every watch ends with 410 after a few seconds.
    Expiry,
    /// The watches of this resource are behind all others.
    Lag(&'static str),
    /// At each step the leader is frozen until a standby has its lease.
    Freeze,
    /// At each step the API server is killed.
    Restart,
}

pub(super) struct Troublemaker {
    trouble: Trouble,
    pub manager: OnceLock<Weak<Manager>>,
    /// How often each distinct write has been tried.
    pub attempts: Mutex<BTreeMap<String, usize>>,
    pub disturbed_watches: AtomicUsize,
}

impl Troublemaker {
    pub(super) fn new(trouble: Trouble) -> Self {
        Self { trouble, manager: OnceLock::new(), attempts: Mutex::default(), disturbed_watches: AtomicUsize::new(0) }
    }

    pub(super) fn writes(&self) -> usize {
        self.attempts.lock().values().sum()
    }
}

/// The fields that a patch sets or clears. A status differs in too many ways to be told apart.
fn fields(patch: &Value, depth: usize) -> String {
    match patch {
        Value::Object(map) if depth > 0 => {
            map.iter().map(|(key, value)| format!("{key}({})", fields(value, depth - 1))).collect()
        }
        Value::Array(list) if list.is_empty() => "emptied".into(),
        Value::Null => "cleared".into(),
        _ => String::new(),
    }
}

impl Saboteur for Troublemaker {
    fn judge(&self, call: &Call) -> Fault {
        if !call.is_berths || call.resource == "leases" {
            return Fault::None;
        }
        if call.method == "GET" {
            let fault = match self.trouble {
                Trouble::Expiry if call.is_watch => Fault::Expire(Duration::from_millis(fastrand::u64(3000..9000))),
                Trouble::Lag(resource) if call.is_watch && call.resource == resource => {
                    Fault::Lag(Duration::from_secs(3))
                }
                _ => return Fault::None,
            };
            self.disturbed_watches.fetch_add(1, Ordering::Relaxed);
            return fault;
        }
        let depth = if call.method == "PATCH" && !call.resource.ends_with("/status") { 3 } else { 0 };
        let write =
            format!("{} {} {} {}", call.method, call.resource, call.body["apiVersion"], fields(&call.body, depth));
        let attempt = *self.attempts.lock().entry(write).and_modify(|count| *count += 1).or_insert(1);
        let manager = self.manager.get().cloned().unwrap_or_default();
        let kill = move || manager.upgrade().into_iter().for_each(|manager| manager.signal(Signal::KILL));
        match (self.trouble, attempt) {
            (Trouble::Kills, 1) => {
                kill();
                Fault::Refuse(503)
            }
            (Trouble::Kills, 2) => Fault::DropReply(Box::new(kill)),
            (Trouble::Refusals, 1..=3) => Fault::Refuse([409, 429, 503][attempt - 1]),
            (Trouble::Refusals, 4) => Fault::DropReply(Box::new(|| {})),
            _ => Fault::None,
        }
    }
}
