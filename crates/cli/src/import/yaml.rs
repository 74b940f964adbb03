//! A document that can be rearranged. Scalars keep their spelling, since a placeholder has no type yet.

use std::collections::BTreeMap;

use super::path::join;
use crate::input::{Node, Value};

#[derive(Debug, Clone)]
pub(super) struct Yaml {
    /// Zero for a value that was not in the input.
    pub line: u32,
    pub shape: Shape,
}

#[derive(Debug, Clone)]
pub(super) enum Shape {
    Null,
    Scalar(String, Style),
    List(Vec<Yaml>),
    Map(BTreeMap<String, Yaml>),
}

/// How a scalar is delimited, which decides what a substituted value means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Plain,
    /// Plain, and first in `[...]`, where one variable can stand for several items.
    Bracketed,
    /// A string, quoted if it has to be.
    Text,
    SingleQuoted,
    Block,
}

impl From<&str> for Yaml {
    fn from(text: &str) -> Self {
        Self { line: 0, shape: Shape::Scalar(text.into(), Style::Text) }
    }
}

impl From<Vec<Yaml>> for Yaml {
    fn from(items: Vec<Yaml>) -> Self {
        Self { line: items.first().map_or(0, |item| item.line), shape: Shape::List(items) }
    }
}

impl Default for Yaml {
    fn default() -> Self {
        Self { line: 0, shape: Shape::Map(BTreeMap::new()) }
    }
}

impl Yaml {
    pub(super) fn plain(text: &str) -> Self {
        Self { line: 0, shape: Shape::Scalar(text.into(), Style::Plain) }
    }

    /// A map with these values at these paths.
    pub(super) fn of<const N: usize>(fields: [(&str, Yaml); N]) -> Self {
        let mut map = Self::default();
        fields.into_iter().for_each(|(path, value)| map.put(path, value));
        map
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Shape::Scalar(text, _) = &self.shape { Some(text) } else { None }
    }

    /// The same place and quoting, with other content.
    pub(super) fn with_text(&self, text: &str) -> Self {
        let style = match self.shape {
            Shape::Scalar(_, style) if text.contains("${") => style,
            _ => Style::Text,
        };
        Self { line: self.line, shape: Shape::Scalar(text.into(), style) }
    }

    pub(super) fn styled(mut self, new: Style) -> Self {
        if let Shape::Scalar(_, style) = &mut self.shape {
            *style = new;
        }
        self
    }

    pub(super) fn is_map(&self) -> bool {
        matches!(self.shape, Shape::Map(_))
    }

    pub(super) fn is_empty(&self) -> bool {
        match &self.shape {
            Shape::Null => true,
            Shape::Scalar(text, _) => text.is_empty(),
            Shape::List(items) => items.is_empty(),
            Shape::Map(entries) => entries.is_empty(),
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&str, &Yaml)> {
        let entries = if let Shape::Map(entries) = &self.shape { Some(entries) } else { None };
        entries.into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }

    pub(super) fn map_mut(&mut self) -> Option<&mut BTreeMap<String, Yaml>> {
        if let Shape::Map(entries) = &mut self.shape { Some(entries) } else { None }
    }

    pub(super) fn items(&self) -> &[Yaml] {
        if let Shape::List(items) = &self.shape { items } else { &[] }
    }

    pub(super) fn items_at(&self, path: &str) -> &[Yaml] {
        self.at(path).map_or(&[], Self::items)
    }

    pub(super) fn list_mut(&mut self, path: &str) -> Option<&mut Vec<Yaml>> {
        if let Shape::List(items) = &mut self.at_mut(path)?.shape { Some(items) } else { None }
    }

    /// For keys that may have a slash. Null counts as absent.
    pub(super) fn get(&self, key: &str) -> Option<&Yaml> {
        let child = match &self.shape {
            Shape::Map(entries) => entries.get(key),
            Shape::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        };
        child.filter(|child| !matches!(child.shape, Shape::Null))
    }

    pub(super) fn at(&self, path: &str) -> Option<&Yaml> {
        path.split_terminator('/').try_fold(self, |node, key| node.get(key))
    }

    pub(super) fn at_mut(&mut self, path: &str) -> Option<&mut Yaml> {
        path.split_terminator('/').try_fold(self, |node, key| match &mut node.shape {
            Shape::Map(entries) => entries.get_mut(key),
            Shape::List(items) => items.get_mut(key.parse::<usize>().ok()?),
            _ => None,
        })
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.at(path).is_some()
    }

    pub(super) fn text_at(&self, path: &str) -> Option<&str> {
        self.at(path)?.text().filter(|text| !text.is_empty())
    }

    /// Removes a map's entry, and the maps that it leaves empty.
    pub(super) fn take(&mut self, path: &str) -> Option<Yaml> {
        let entries = self.map_mut()?;
        let Some((key, rest)) = path.split_once('/') else { return entries.remove(path) };
        let child = entries.get_mut(key)?;
        let taken = child.take(rest)?;
        if child.is_empty() {
            entries.remove(key);
        }
        Some(taken)
    }

    /// As `take`, but an empty value counts as absent.
    pub(super) fn take_given(&mut self, path: &str) -> Option<Yaml> {
        self.take(path).filter(|value| !value.is_empty())
    }

    /// Makes the maps that are missing on the way.
    pub(super) fn put(&mut self, path: &str, value: Yaml) {
        let Some((key, rest)) = path.split_once('/') else { return self.insert(path, value) };
        if let Some(entries) = self.map_mut() {
            entries.entry(key.into()).or_insert_with(|| Self { line: value.line, ..Self::default() }).put(rest, value);
        }
    }

    pub(super) fn put_given(&mut self, path: &str, value: Option<Yaml>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.put(path, value);
        }
    }

    /// For keys that may have a slash.
    pub(super) fn insert(&mut self, key: &str, value: Yaml) {
        if let Some(entries) = self.map_mut() {
            entries.insert(key.into(), value);
        }
    }

    pub(super) fn children(&self) -> impl Iterator<Item = &Yaml> {
        self.entries().map(|(_, child)| child).chain(self.items())
    }

    /// Itself and everything in it, parents first.
    pub(super) fn descendants(&self) -> Vec<&Yaml> {
        std::iter::once(self).chain(self.children().flat_map(Self::descendants)).collect()
    }

    /// Parents first, each with its path below `path`.
    pub(super) fn visit(&mut self, path: &str, visitor: &mut impl FnMut(&str, &mut Yaml)) {
        visitor(path, self);
        match &mut self.shape {
            Shape::Map(entries) => entries.iter_mut().for_each(|(key, child)| child.visit(&join(path, key), visitor)),
            Shape::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    item.visit(&join(path, &index.to_string()), visitor);
                }
            }
            _ => {}
        }
    }

    /// In any key or value.
    pub(super) fn mentions(&self, word: &str) -> bool {
        self.text().is_some_and(|text| text.contains(word))
            || self.entries().any(|(key, _)| key.contains(word))
            || self.children().any(|child| child.mentions(word))
    }

    pub(super) fn without_nulls(mut self) -> Self {
        self.visit("", &mut |_, node| match &mut node.shape {
            Shape::Map(entries) => entries.retain(|_, child| !matches!(child.shape, Shape::Null)),
            Shape::List(items) => items.retain(|item| !matches!(item.shape, Shape::Null)),
            _ => {}
        });
        self
    }

    pub(super) fn to_node(&self) -> Node {
        let value = match &self.shape {
            Shape::Null => Value::Null,
            Shape::Scalar(text, Style::Plain | Style::Bracketed) => Value::Plain(text.as_str().into()),
            Shape::Scalar(text, _) => Value::Text(text.as_str().into()),
            Shape::List(items) => Value::List(items.iter().map(Self::to_node).collect()),
            Shape::Map(_) => Value::Map(self.entries().map(|(key, child)| (key.into(), child.to_node())).collect()),
        };
        Node { line: self.line, value }
    }
}
