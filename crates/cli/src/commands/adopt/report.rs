//! What `berth adopt` prints.

use berth_model::ObjectKey;
use serde::Serialize;
use serde_json::Value;

use super::{
    convert::Converted,
    objections,
    observed::Observed,
    room::Room,
    steps::{State, Step, steps},
};
use crate::terminal::{self, BAD, BOLD, GOOD, PLAIN, Row, WARNING, paragraph};

#[derive(Default, Serialize)]
pub(super) struct Report {
    namespace: String,
    cluster: String,
    adopted: bool,
    steps: Vec<Entry>,
    room: Room,
    pub blockers: Vec<String>,
    pub warnings: Vec<String>,
    /// Those that the run would create, or has.
    objects: Vec<Value>,
}

#[derive(Serialize)]
struct Entry {
    step: String,
    state: Progress,
    message: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
enum Progress {
    Done,
    Waiting,
    Pending,
}

impl Report {
    pub(super) fn new(cluster: &ObjectKey) -> Self {
        Self { namespace: cluster.namespace.clone(), cluster: cluster.name.clone(), ..Self::default() }
    }

    pub(super) fn describe(&mut self, seen: &Observed, converted: &Converted, room: Room) {
        self.show(&steps(seen, converted));
        self.warnings = [converted.warnings.clone(), objections::warnings(seen)].concat();
        (self.objects, self.room) = (converted.objects().cloned().collect(), room);
    }

    pub(super) fn show(&mut self, steps: &[Step]) {
        let entry = |step: &Step| {
            let (state, message) = match &step.state {
                State::Done => (Progress::Done, ""),
                State::Due(_) => (Progress::Pending, ""),
                State::Waiting(left) => (Progress::Waiting, left.as_str()),
            };
            Entry { step: step.what.clone(), state, message: message.into() }
        };
        self.steps = steps.iter().map(entry).collect();
    }

    pub(super) fn finish(&mut self) {
        self.adopted = true;
        self.steps.iter_mut().for_each(|entry| entry.state = Progress::Done);
    }

    pub(super) fn has_room(&self) -> bool {
        self.adopted || self.room.fits != Some(false)
    }

    pub(super) fn text(&self, was_applied: bool) -> String {
        let row = |(number, entry): (usize, &Entry)| -> Row {
            let style = match entry.state {
                Progress::Done => GOOD,
                Progress::Waiting => WARNING,
                Progress::Pending => PLAIN,
            };
            let what = [entry.step.as_str(), &entry.message].join(if entry.message.is_empty() { "" } else { ": " });
            vec![(PLAIN, number.to_string()), (style, format!("{:?}", entry.state)), (PLAIN, what)]
        };
        let mut parts = Vec::new();
        if !self.steps.is_empty() {
            parts.push(terminal::table(&["STEP", "STATE", "ACTION"], (1..).zip(&self.steps).map(row)));
        }
        for (heading, style, lines) in
            [("What changes:", PLAIN, &self.warnings), ("What stops the move:", BAD, &self.blockers)]
        {
            let items: String = lines.iter().map(|line| paragraph(style, &format!("- {line}"), 2)).collect();
            parts.extend((!items.is_empty()).then(|| paragraph(BOLD, heading, 0) + &items));
        }
        let next = if was_applied { "" } else { " Add --apply to take the steps." };
        parts.extend(match self.room.fits {
            _ if self.adopted => {
                Some(paragraph(GOOD, &format!("Cluster {}/{} is Berth's.", self.namespace, self.cluster), 0))
            }
            Some(false) => Some(paragraph(BAD, &format!("There is no room: {}", self.room.message), 2)),
            _ if !self.blockers.is_empty() => None,
            Some(true) => Some(format!("There is room for every rollout.{next}\n")),
            None => Some(format!("Room was not checked, since the hosts cannot be read.{next}\n")),
        });
        parts.join("\n")
    }
}
