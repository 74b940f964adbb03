//! Assembles documents from a parser's events, within the limits.

use std::collections::HashMap;

use crate::{Node, Problem, Style, Value};

/// What one file may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub values: usize,
    pub depth: usize,
    /// The memory that copies of anchored values may take.
    pub alias_bytes: usize,
}

/// Anchors are numbered from one.
pub(crate) const NO_ANCHOR: usize = 0;

/// A collection that has not ended.
struct Open {
    line: u32,
    is_map: bool,
    anchor: usize,
    /// Where its children start among the finished nodes.
    start: usize,
}

pub(crate) struct Builder {
    limits: Limits,
    /// It keeps nothing, and so finds a file past the limits at no cost in memory.
    only_counts: bool,
    values: usize,
    copied_bytes: usize,
    anchors: HashMap<usize, Node>,
    open: Vec<Open>,
    finished: Vec<Node>,
}

impl Builder {
    pub(crate) fn new(limits: Limits, only_counts: bool) -> Self {
        let (values, copied_bytes, anchors, open, finished) = Default::default();
        Self { limits, only_counts, values, copied_bytes, anchors, open, finished }
    }

    pub(crate) fn open(&mut self, line: u32, is_map: bool, anchor: usize) -> Result<(), Problem> {
        self.check_depth(line, 1)?;
        self.open.push(Open { line, is_map, anchor, start: self.finished.len() });
        Ok(())
    }

    pub(crate) fn close(&mut self) -> Result<(), Problem> {
        let Some(Open { line, is_map, anchor, start }) = self.open.pop() else { return Ok(()) };
        let children = self.finished.drain(start..);
        let value = if is_map { map(children)? } else { Value::List(children.collect()) };
        self.push(line, anchor, || value)
    }

    pub(crate) fn scalar(&mut self, line: u32, text: &str, style: Style, anchor: usize) -> Result<(), Problem> {
        self.push(line, anchor, || match (text, style) {
            ("" | "~" | "null" | "Null" | "NULL", Style::Plain) => Value::Null,
            _ => Value::Scalar(text.into(), style),
        })
    }

    pub(crate) fn alias(&mut self, line: u32, anchor: usize) -> Result<(), Problem> {
        if self.only_counts {
            return self.push(line, NO_ANCHOR, || Value::Null);
        }
        let target = self.anchors.get(&anchor).ok_or_else(|| Problem::on(line, "an alias is inside its own anchor"))?;
        let (bytes, depth) = extent(target);
        self.check_depth(line, depth)?;
        self.count_copy(line, bytes)?;
        let value = self.anchors[&anchor].value.clone();
        self.push(line, NO_ANCHOR, || value)
    }

    pub(crate) fn documents(self) -> Vec<Node> {
        self.finished.into_iter().filter(|document| document.value != Value::Null).collect()
    }

    fn push(&mut self, line: u32, anchor: usize, value: impl FnOnce() -> Value) -> Result<(), Problem> {
        self.values += 1;
        if self.values > self.limits.values {
            let message = format!("more than the limit of {} keys and values; split the file", self.limits.values);
            return Err(Problem::on(line, message));
        }
        if !self.only_counts {
            let node = Node { line, value: value() };
            if anchor != NO_ANCHOR {
                self.count_copy(line, extent(&node).0)?;
                self.anchors.insert(anchor, node.clone());
            }
            self.finished.push(node);
        }
        Ok(())
    }

    fn check_depth(&self, line: u32, more: usize) -> Result<(), Problem> {
        match self.open.len() + more > self.limits.depth {
            true => Err(Problem::on(line, format!("nested deeper than the limit of {} levels", self.limits.depth))),
            false => Ok(()),
        }
    }

    fn count_copy(&mut self, line: u32, bytes: usize) -> Result<(), Problem> {
        self.copied_bytes += bytes;
        let limit = self.limits.alias_bytes;
        match self.copied_bytes > limit {
            true => Err(Problem::on(line, format!("anchors and aliases expand past the limit of {} MiB", limit >> 20))),
            false => Ok(()),
        }
    }
}

/// How many bytes a copy takes, and how deep it is.
fn extent(node: &Node) -> (usize, usize) {
    let keys: usize = node.entries().map(|(key, _)| key.len()).sum();
    let own = size_of::<(Box<str>, Node)>() + keys + node.text().map_or(0, str::len);
    node.children().map(extent).fold((own, 0), |(bytes, depth), child| (bytes + child.0, depth.max(child.1 + 1)))
}

fn map(mut children: impl ExactSizeIterator<Item = Node>) -> Result<Value, Problem> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut merged = Vec::new();
    while let Some((key, child)) = children.next().zip(children.next()) {
        match key.value {
            Value::Scalar(name, Style::Plain) if &*name == "<<" => {
                for source in if let Value::List(sources) = child.value { sources } else { vec![child] } {
                    let Value::Map(inherited) = source.value else {
                        return Err(Problem::on(key.line, "<< merges a map, or a list of maps"));
                    };
                    merged.extend(inherited);
                }
            }
            // The key's line is the one to point at: a block starts on the next.
            Value::Scalar(name, _) => entries.push((name, Node { line: key.line, ..child })),
            Value::Null => entries.push(("null".into(), child)),
            _ => return Err(Problem::on(key.line, "a key must be text; if this is a template, expand it first")),
        }
    }
    entries.sort_by(|left, right| left.0.cmp(&right.0));
    if let Some([(key, first), (_, second)]) = entries.array_windows().find(|[left, right]| left.0 == right.0) {
        let hint = if matches!(&**key, "apiVersion" | "kind") { "; put --- between objects" } else { "" };
        return Err(Problem::on(second.line, format!("the key {key} is already on line {}{hint}", first.line)));
    }
    if !merged.is_empty() {
        // The sort is stable, so a map's own keys win, then those of the earlier source.
        entries.extend(merged);
        entries.sort_by(|left, right| left.0.cmp(&right.0));
        entries.dedup_by(|later, earlier| later.0 == earlier.0);
    }
    Ok(Value::Map(entries))
}
