//! clusterctl fills in `${VARIABLE}` before it parses, so a template need not be YAML: `{cores: ${N}}` is not.
//! Each placeholder is swapped for a plain word while the text is parsed.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::yaml::{Shape, Style, Yaml};
use crate::input::{Node, Value};

/// One with quotes or backslashes is left to the parser, since their meaning depends on the scalar around them.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\$\{ *\w(?:[^{}"'\\\r\n]|\{[^{}"'\\\r\n]*\})*\}"#).expect("the pattern is valid"));

pub(super) struct Masked<'a> {
    pub text: String,
    /// A word that the source lacks. A placeholder becomes its number between two of these.
    marker: String,
    /// Each placeholder, and all of the source before it.
    found: Vec<(&'a str, &'a str)>,
}

impl<'a> Masked<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        let mut marker = String::from("Var_");
        while source.contains(&marker) {
            marker += &"_".repeat(marker.len());
        }
        let mut found = Vec::new();
        let text = PLACEHOLDER.replace_all(source, |captures: &Captures| {
            let range = captures.get(0).map(|whole| whole.range()).unwrap_or_default();
            found.push((&source[range.clone()], &source[..range.start]));
            format!("{marker}{}{marker}", found.len() - 1)
        });
        Self { text: text.into_owned(), marker, found }
    }

    fn numbered(&self, number: &str) -> Option<(&'a str, &'a str)> {
        self.found.get(number.parse::<usize>().ok()?).copied()
    }

    pub(super) fn restore(&self, text: &str) -> String {
        let parts = text.split(&self.marker).enumerate();
        parts
            .map(|(index, part)| self.numbered(part).filter(|_| index % 2 == 1).map_or(part, |found| found.0))
            .collect()
    }

    /// The source up to where a scalar starts, if it has a placeholder.
    fn before(&self, scalar: &str) -> Option<&'a str> {
        let mut parts = scalar.split(&self.marker);
        let lead = parts.next()?;
        self.numbered(parts.next()?)?.1.strip_suffix(lead)
    }

    pub(super) fn unmask(&self, node: &Node) -> Yaml {
        let opener = |text: &str| self.before(text)?.trim_end_matches(' ').chars().next_back();
        let shape = match &node.value {
            Value::Null => Shape::Null,
            Value::Plain(text) if opener(text) == Some('[') => Shape::Scalar(self.restore(text), Style::Bracketed),
            Value::Plain(text) => Shape::Scalar(self.restore(text), Style::Plain),
            Value::Text(text) => {
                let style = match opener(text) {
                    Some('\'') => Style::SingleQuoted,
                    Some('\n') => Style::Block,
                    _ => Style::Text,
                };
                Shape::Scalar(self.restore(text), style)
            }
            Value::List(items) => Shape::List(items.iter().map(|item| self.unmask(item)).collect()),
            Value::Map(entries) => {
                Shape::Map(entries.iter().map(|(key, child)| (self.restore(key), self.unmask(child))).collect())
            }
        };
        Yaml { line: node.line, shape }
    }
}

/// Whether it is one variable with no default, and so says nothing by itself.
pub(super) fn is_bare(text: &str) -> bool {
    let name = text.trim().strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_'))
}
