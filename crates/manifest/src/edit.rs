//! Makes and rearranges nodes.

use crate::{Node, Style, Value, node::position};

/// A path, and one below it.
pub fn join(path: &str, rest: &str) -> String {
    if path.is_empty() || rest.is_empty() { format!("{path}{rest}") } else { format!("{path}/{rest}") }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self { line: 0, value: Value::Scalar(text.into(), Style::Text) }
    }
}

impl From<Vec<Node>> for Node {
    fn from(items: Vec<Node>) -> Self {
        Self { line: items.first().map_or(0, |item| item.line), value: Value::List(items) }
    }
}

impl Node {
    /// An unquoted scalar.
    pub fn plain(text: &str) -> Self {
        Self::from(text).styled(Style::Plain)
    }

    /// A map with these values at these paths.
    pub fn of<const N: usize>(fields: [(&str, Node); N]) -> Self {
        let mut map = Self::default();
        fields.into_iter().for_each(|(path, value)| map.put(path, value));
        map
    }

    /// The same place with other content, and the same quoting if that has a variable.
    pub fn with_text(&self, text: &str) -> Self {
        let style = match self.value {
            Value::Scalar(_, style) if text.contains("${") => style,
            _ => Style::Text,
        };
        Self { line: self.line, value: Value::Scalar(text.into(), style) }
    }

    /// The same scalar with other quoting.
    pub fn styled(mut self, new: Style) -> Self {
        if let Value::Scalar(_, style) = &mut self.value {
            *style = new;
        }
        self
    }

    /// The node at a path, even a null.
    pub fn at_mut(&mut self, path: &str) -> Option<&mut Node> {
        path.split_terminator('/').try_fold(self, |node, key| match &mut node.value {
            Value::Map(entries) => position(entries, key).ok().map(|at| &mut entries[at].1),
            Value::List(items) => items.get_mut(key.parse::<usize>().ok()?),
            _ => None,
        })
    }

    /// Its items, if it is a list.
    pub fn list_mut(&mut self, path: &str) -> Option<&mut Vec<Node>> {
        if let Value::List(items) = &mut self.at_mut(path)?.value { Some(items) } else { None }
    }

    /// Removes a map's entry, and the maps that it leaves empty.
    pub fn take(&mut self, path: &str) -> Option<Node> {
        let Value::Map(entries) = &mut self.value else { return None };
        let Some((key, rest)) = path.split_once('/') else {
            return Some(entries.remove(position(entries, path).ok()?).1);
        };
        let at = position(entries, key).ok()?;
        let taken = entries[at].1.take(rest)?;
        if entries[at].1.is_empty() {
            entries.remove(at);
        }
        Some(taken)
    }

    /// As `take`, but an empty value counts as absent.
    pub fn take_given(&mut self, path: &str) -> Option<Node> {
        self.take(path).filter(|value| !value.is_empty())
    }

    /// Removes the chosen entries of a map.
    pub fn take_entries(&mut self, is_chosen: impl Fn(&str, &Node) -> bool) -> Vec<(Box<str>, Node)> {
        let Value::Map(entries) = &mut self.value else { return Vec::new() };
        entries.extract_if(.., |(key, child)| is_chosen(key, child)).collect()
    }

    /// Makes the maps that are missing on the way. It does nothing if something else is in their place.
    pub fn put(&mut self, path: &str, value: Node) {
        let Some((key, rest)) = path.split_once('/') else {
            self.insert(path, value);
            return;
        };
        if let Value::Map(entries) = &mut self.value {
            let at = position(entries, key).unwrap_or_else(|at| {
                entries.insert(at, (key.into(), Self { line: value.line, ..Self::default() }));
                at
            });
            entries[at].1.put(rest, value);
        }
    }

    /// As `put`, unless the value is absent or empty.
    pub fn put_given(&mut self, path: &str, value: Option<Node>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.put(path, value);
        }
    }

    /// Sets a key that may have a slash, and returns what it had.
    pub fn insert(&mut self, key: &str, value: Node) -> Option<Node> {
        let Value::Map(entries) = &mut self.value else { return None };
        match position(entries, key) {
            Ok(at) => return Some(std::mem::replace(&mut entries[at].1, value)),
            Err(at) => entries.insert(at, (key.into(), value)),
        }
        None
    }

    /// Parents first, each with its path below `path`.
    pub fn visit(&mut self, path: &str, visitor: &mut impl FnMut(&str, &mut Node)) {
        visitor(path, self);
        match &mut self.value {
            Value::Map(entries) => entries.iter_mut().for_each(|(key, child)| child.visit(&join(path, key), visitor)),
            Value::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    item.visit(&join(path, &index.to_string()), visitor);
                }
            }
            _ => {}
        }
    }

    /// Removes every null.
    pub fn without_nulls(mut self) -> Self {
        self.drop_nulls();
        self
    }

    /// Returns false if it is itself a null.
    fn drop_nulls(&mut self) -> bool {
        match &mut self.value {
            Value::Null => return false,
            Value::Scalar(..) => {}
            Value::List(items) => items.retain_mut(Self::drop_nulls),
            Value::Map(entries) => entries.retain_mut(|(_, child)| child.drop_nulls()),
        }
        true
    }
}
