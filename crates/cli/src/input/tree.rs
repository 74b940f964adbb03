//! A document as it was written: every scalar keeps its text, and every value its line.

use super::{Limits, Problem};

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub line: u32,
    pub value: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    /// Unquoted, so its type depends on what is expected.
    Plain(Box<str>),
    Text(Box<str>),
    List(Vec<Node>),
    /// Sorted by key, with no nulls unless the limits allow them.
    Map(Vec<(Box<str>, Node)>),
}

/// Two nodes are equal if they say the same, wherever they stand and however they are quoted.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.text().map_or_else(|| self.value == other.value, |text| other.text() == Some(text))
    }
}

impl Node {
    pub(crate) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn entries(&self) -> &[(Box<str>, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub(crate) fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.entries().binary_search_by(|(other, _)| (**other).cmp(key))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        Some(&self.entries()[self.position(key).ok()?].1)
    }

    pub(crate) fn at(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    pub(crate) fn text_at(&self, path: &[&str]) -> Option<&str> {
        self.at(path)?.text().filter(|text| !text.is_empty())
    }

    /// Makes any maps that are missing on the way. Does nothing if something else is in their place.
    pub(crate) fn set(&mut self, path: &[&str], new: Node) {
        let Some((key, rest)) = path.split_first() else { return *self = new };
        let position = self.position(key);
        let Value::Map(entries) = &mut self.value else { return };
        let index = position.unwrap_or_else(|index| {
            entries.insert(index, ((*key).into(), Node { line: new.line, value: Value::Map(Vec::new()) }));
            index
        });
        entries[index].1.set(rest, new);
    }

    pub(crate) fn take(&mut self, key: &str) -> Option<Node> {
        let index = self.position(key).ok()?;
        if let Value::Map(entries) = &mut self.value { Some(entries.remove(index).1) } else { None }
    }

    /// How many bytes a copy takes, and how deep it is.
    pub(super) fn extent(&self) -> (usize, usize) {
        let keys: usize = self.entries().iter().map(|(key, _)| key.len()).sum();
        let own = size_of::<(Box<str>, Node)>() + keys + self.text().map_or(0, str::len);
        let children = self.items().iter().chain(self.entries().iter().map(|(_, child)| child));
        children.map(Node::extent).fold((own, 0), |(bytes, depth), child| (bytes + child.0, depth.max(child.1 + 1)))
    }
}

/// Assembles documents from a parser's events, within the limits.
pub(super) struct Builder {
    limits: Limits,
    values: usize,
    /// The collections that have not ended: line, whether it is a map, and where its children start.
    open: Vec<(u32, bool, usize)>,
    finished: Vec<Node>,
}

impl Builder {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, values: 0, open: Vec::new(), finished: Vec::new() }
    }

    pub(super) fn check_depth(&self, line: u32, more: usize) -> Result<(), Problem> {
        match self.open.len() + more > self.limits.depth {
            true => Err(Problem::on(line, format!("nested deeper than the limit of {} levels", self.limits.depth))),
            false => Ok(()),
        }
    }

    pub(super) fn open(&mut self, line: u32, is_map: bool) -> Result<(), Problem> {
        self.check_depth(line, 1)?;
        self.open.push((line, is_map, self.finished.len()));
        Ok(())
    }

    pub(super) fn close(&mut self) -> Result<(), Problem> {
        let Some((line, is_map, start)) = self.open.pop() else { return Ok(()) };
        let children = self.finished.drain(start..);
        let value = match is_map {
            true => map(children, self.limits.nulls)?,
            false => Value::List(children.filter(|item| self.limits.nulls || item.value != Value::Null).collect()),
        };
        self.push(Node { line, value })
    }

    pub(super) fn push(&mut self, node: Node) -> Result<(), Problem> {
        self.values += 1;
        if self.values > self.limits.values {
            let message = format!("more than the limit of {} keys and values; split the file", self.limits.values);
            return Err(Problem::on(node.line, message));
        }
        self.finished.push(node);
        Ok(())
    }

    pub(super) fn last(&self) -> Option<&Node> {
        self.finished.last()
    }

    pub(super) fn documents(self) -> Vec<Node> {
        self.finished.into_iter().filter(|document| document.value != Value::Null).collect()
    }
}

fn map(mut children: impl ExactSizeIterator<Item = Node>, nulls: bool) -> Result<Value, Problem> {
    let (mut entries, mut merged) = (Vec::with_capacity(children.len() / 2), Vec::new());
    while let Some((key, child)) = children.next().zip(children.next()) {
        match key.value {
            Value::Plain(name) if &*name == "<<" => {
                for source in if let Value::List(sources) = child.value { sources } else { vec![child] } {
                    let Value::Map(inherited) = source.value else {
                        return Err(Problem::on(key.line, "<< merges a map, or a list of maps"));
                    };
                    merged.extend(inherited);
                }
            }
            // The key's line is the one to point at: a block starts on the next.
            Value::Plain(name) | Value::Text(name) => entries.push((name, Node { line: key.line, ..child })),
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
    entries.retain(|(_, child)| nulls || child.value != Value::Null);
    Ok(Value::Map(entries))
}
