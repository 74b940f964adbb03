//! Bytes become documents, whether they are YAML or JSON.

use std::borrow::Cow;

use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, value::RawValue};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::{
    Node, Problem, Style,
    builder::{Builder, Limits, NO_ANCHOR},
};

/// A value takes up to 140 bytes while its list is built, so the most that a file may have fit in 3 GiB.
const LIMITS: Limits = Limits { values: 20_000_000, depth: 128, alias_bytes: 256 << 20 };

/// Reads UTF-8, or what a byte-order mark names.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(if is_malformed { char::REPLACEMENT_CHARACTER } else { '\0' }) {
        None => Ok(text),
        Some(at) => {
            let message = "not UTF-8, nor UTF-16 with a byte-order mark; save it as UTF-8, uncompressed";
            Err(Problem::on(newlines(&text[..at]) + 1, message))
        }
    }
}

/// The documents of one file.
pub fn parse(text: &str) -> Result<Vec<Node>, Problem> {
    parse_within(text, LIMITS)
}

fn parse_within(text: &str, limits: Limits) -> Result<Vec<Node>, Problem> {
    // Joining files that each start with a byte-order mark leaves marks in the middle.
    let text = if text.contains("\n\u{feff}") { Cow::Owned(text.replace("\n\u{feff}", "\n")) } else { text.into() };
    let text = text.trim_start_matches('\u{feff}');
    if text.starts_with("```") {
        return Err(Problem::on(1, "this is Markdown; remove the lines with ```"));
    }
    let build = |read: fn(&str, &mut Builder) -> Result<(), Problem>| {
        // A value takes a byte at least.
        if text.len() > limits.values {
            read(text, &mut Builder::new(limits, true))?;
        }
        let mut builder = Builder::new(limits, false);
        read(text, &mut builder).map(|()| builder.documents())
    };
    if !text.trim_start().starts_with(['{', '[']) {
        return build(yaml);
    }
    match Deserializer::from_str(text).into_iter::<IgnoredAny>().find_map(Result::err) {
        None => build(json),
        // YAML's flow style starts the same way, but leaves its keys unquoted.
        Some(error) => build(yaml).map_err(|problem| {
            let is_json = text.trim_start_matches(['{', '[', ' ', '\t', '\r', '\n']).starts_with('"');
            let is_syntax = problem.message.starts_with("not valid YAML");
            if is_json && is_syntax {
                Problem::on(error.line() as u32, format!("not valid JSON: {error}"))
            } else {
                problem
            }
        }),
    }
}

fn newlines(text: &str) -> u32 {
    text.bytes().filter(|&byte| byte == b'\n').count() as u32
}

fn yaml(text: &str, builder: &mut Builder) -> Result<(), Problem> {
    for event in Parser::new_from_str(text) {
        let (event, span) = event
            .map_err(|error| Problem::on(error.marker().line() as u32, format!("not valid YAML: {}", error.info())))?;
        let line = span.start.line() as u32;
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix() == "str");
                builder.scalar(line, &text, if is_text { Style::Text } else { Style::Plain }, anchor)?;
            }
            Event::SequenceStart(_, anchor, _) => builder.open(line, false, anchor)?,
            Event::MappingStart(_, anchor, _) => builder.open(line, true, anchor)?,
            Event::SequenceEnd | Event::MappingEnd => builder.close()?,
            Event::Alias(anchor) => builder.alias(line, anchor)?,
            Event::UnresolvedAlias(_) => return Err(Problem::on(line, "an alias has no anchor before it")),
            _ => {}
        }
    }
    Ok(())
}

/// `text` must be valid.
fn json(text: &str, builder: &mut Builder) -> Result<(), Problem> {
    let mut walk = JsonWalk { rest: text, line: 1, builder, problem: None };
    Deserializer::from_str(text).into_iter().flatten().try_for_each(|document| walk.value(document))
}

/// Takes each value from serde_json as a slice of the file, which shows its line and its spelling.
struct JsonWalk<'a> {
    /// The file from the last value's start, which is on `line`.
    rest: &'a str,
    line: u32,
    builder: &'a mut Builder,
    /// Kept here, since a visitor can return only serde's own error.
    problem: Option<Problem>,
}

impl<'a> JsonWalk<'a> {
    fn value(&mut self, raw: &'a RawValue) -> Result<(), Problem> {
        let text = raw.get();
        let (passed, rest) = self.rest.split_at(text.as_ptr().addr() - self.rest.as_ptr().addr());
        (self.rest, self.line) = (rest, self.line + newlines(passed));
        if text.starts_with(['{', '[']) {
            self.builder.open(self.line, text.starts_with('{'), NO_ANCHOR)?;
            if let Err(error) = Deserializer::from_str(text).deserialize_any(&mut *self) {
                return Err(self.problem.take().unwrap_or_else(|| Problem::on(self.line, error.to_string())));
            }
            self.builder.close()
        } else if text.starts_with('"') {
            let content: String = serde_json::from_str(text)
                .map_err(|_| Problem::on(self.line, "a string has an escape that is no character"))?;
            self.builder.scalar(self.line, &content, Style::Text, NO_ANCHOR)
        } else {
            self.builder.scalar(self.line, text, Style::Plain, NO_ANCHOR)
        }
    }

    fn child<E: de::Error>(&mut self, raw: &'a RawValue) -> Result<(), E> {
        self.problem = self.value(raw).err();
        self.problem.as_ref().map_or(Ok(()), |problem| Err(E::custom(problem)))
    }
}

impl<'a> Visitor<'a> for &mut JsonWalk<'a> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.child(item)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some((key, value)) = entries.next_entry()? {
            self.child(key)?;
            self.child(value)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_admits_its_own_size_and_refuses_more() {
        let limits = Limits { depth: 3, values: 8, alias_bytes: 1000 };
        let aliases = |count: usize| format!("- &a {}\n{}", "x".repeat(250), "- *a\n".repeat(count));
        for (within, past, complaint) in [
            ("[[[1]]]".into(), "[[[[1]]]]".into(), "deeper"),
            ("- - - 1".into(), "- - - - 1".into(), "deeper"),
            ("- &a [[1]]\n- *a".into(), "- &a [[1]]\n- [*a]".into(), "deeper"),
            ("[1,2,3,4,5,6,7]".into(), "[1,2,3,4,5,6,7,8]".into(), "keys and values"),
            (aliases(2), aliases(3), "aliases expand"),
        ] {
            assert!(parse_within(&within, limits).is_ok(), "{within}");
            assert!(parse_within(&past, limits).unwrap_err().message.contains(complaint), "{past}");
        }
    }

    #[test]
    fn own_keys_win_a_merge_and_then_the_earlier_source() {
        let merged = parse("a: &a {x: 1, y: 1, n: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3, n: ~}");
        let expected = parse(r#"{"x": 3, "y": 1, "z": 2, "n": null}"#);
        assert_eq!(merged.unwrap()[0].get("c"), expected.unwrap().first());
    }
}
