//! Bytes become documents, whatever their encoding and whether they are YAML or JSON.

use std::{borrow::Cow, collections::HashMap};

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::{
    Limits, Problem,
    tree::{Builder, Node, Value},
};

pub(crate) fn parse(bytes: &[u8], limits: Limits) -> Result<Vec<Node>, Problem> {
    let text = decode(bytes)?;
    // Joining files that each start with a byte-order mark leaves marks in the middle.
    let text = if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n").into() } else { text };
    let text = text.trim_start_matches('\u{feff}');
    if text.starts_with("```") {
        return Err(Problem::on(1, "this is Markdown; remove the lines with ```"));
    }
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml(text, limits);
    }
    match serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().find_map(Result::err) {
        None => valid_json(text, limits),
        // YAML's flow style starts the same way, but leaves its keys unquoted.
        Some(error) => yaml(text, limits).map_err(|problem| {
            let is_json = text.trim_start_matches(['{', '[', ' ', '\t', '\r', '\n']).starts_with('"');
            if is_json { Problem::on(error.line() as u32, format!("not valid JSON: {error}")) } else { problem }
        }),
    }
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    let unit = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => return Err(Problem::on(1, "not UTF-8 or UTF-16; save it as UTF-8")),
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, _, ..] => u16::from_be_bytes,
        [0x1f, 0x8b, ..] => return Err(Problem::on(1, "compressed with gzip; pipe it through gunzip into -f -")),
        _ => {
            return str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                Problem::on(line as u32, "not UTF-8 or UTF-16; save it as UTF-8")
            });
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    let text = text.ok().filter(|_| odd.is_empty());
    text.map(Cow::Owned).ok_or_else(|| Problem::on(1, "broken UTF-16; save it as UTF-8"))
}

/// serde_json has checked the grammar, but gives neither lines nor a number's text, so this walks it again.
fn valid_json(text: &str, limits: Limits) -> Result<Vec<Node>, Problem> {
    let (bytes, mut builder) = (text.as_bytes(), Builder::new(limits));
    let (mut end, mut line) = (0, 1);
    while let Some(&byte) = bytes.get(end) {
        let start = end;
        end += 1;
        match byte {
            b'\n' => line += 1,
            b' ' | b'\t' | b'\r' | b',' | b':' => {}
            b'{' | b'[' => builder.open(line, byte == b'{')?,
            b'}' | b']' => builder.close()?,
            b'"' => {
                while let Some(&byte) = bytes.get(end).filter(|&&byte| byte != b'"') {
                    end += 1 + usize::from(byte == b'\\');
                }
                end += 1;
                let content = serde_json::from_str(&text[start..end])
                    .map_err(|_| Problem::on(line, "a string has an escape that is no character"))?;
                builder.push(Node { line, value: Value::Text(content) })?;
            }
            _ => {
                end += bytes[end..]
                    .iter()
                    .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
                    .count();
                builder.push(Node { line, value: plain(&text[start..end]) })?;
            }
        }
    }
    Ok(builder.documents())
}

fn plain(text: &str) -> Value {
    if matches!(text, "" | "~" | "null" | "Null" | "NULL") { Value::Null } else { Value::Plain(text.into()) }
}

fn yaml(text: &str, limits: Limits) -> Result<Vec<Node>, Problem> {
    let mut builder = Builder::new(limits);
    let (mut anchors, mut open_anchors) = (HashMap::<usize, Node>::new(), Vec::new());
    let mut copied = 0;
    let mut copy = |node: &Node, line: u32| {
        let (bytes, depth) = node.extent();
        copied += bytes;
        if copied > limits.alias_bytes {
            let limit = limits.alias_bytes >> 20;
            return Err(Problem::on(line, format!("anchors and aliases expand past the limit of {limit} MiB")));
        }
        Ok((Node { line, value: node.value.clone() }, depth))
    };
    for event in Parser::new_from_str(text) {
        let (event, span) = event
            .map_err(|error| Problem::on(error.marker().line() as u32, format!("not valid YAML: {}", error.info())))?;
        let line = span.start.line() as u32;
        let finished_anchor = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix() == "str");
                builder.push(Node { line, value: if is_text { Value::Text(text.into()) } else { plain(&text) } })?;
                anchor
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                builder.open(line, matches!(event, Event::MappingStart(..)))?;
                open_anchors.push(anchor);
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                builder.close()?;
                open_anchors.pop().unwrap_or(0)
            }
            Event::Alias(anchor) => {
                let target =
                    anchors.get(&anchor).ok_or_else(|| Problem::on(line, "an alias is inside its own anchor"))?;
                let (node, depth) = copy(target, line)?;
                builder.check_depth(line, depth)?;
                builder.push(node)?;
                continue;
            }
            Event::UnresolvedAlias(_) => return Err(Problem::on(line, "an alias has no anchor before it")),
            _ => continue,
        };
        if let Some(node) = builder.last().filter(|_| finished_anchor != 0) {
            anchors.insert(finished_anchor, copy(node, line)?.0);
        }
    }
    Ok(builder.documents())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_admits_its_own_size_and_refuses_more() {
        let limits = Limits { depth: 3, values: 8, alias_bytes: 1000, ..Limits::STANDARD };
        let aliases = |count: usize| format!("- &a {}\n{}", "x".repeat(250), "- *a\n".repeat(count));
        for (within, past, complaint) in [
            ("[[[1]]]".into(), "[[[[1]]]]".into(), "deeper"),
            ("- - - 1".into(), "- - - - 1".into(), "deeper"),
            ("- &a [[1]]\n- *a".into(), "- &a [[1]]\n- [*a]".into(), "deeper"),
            ("[1,2,3,4,5,6,7]".into(), "[1,2,3,4,5,6,7,8]".into(), "keys and values"),
            (aliases(2), aliases(3), "aliases expand"),
        ] {
            assert!(parse(within.as_bytes(), limits).is_ok(), "{within}");
            assert!(parse(past.as_bytes(), limits).unwrap_err().message.contains(complaint), "{past}");
        }
    }

    #[test]
    fn own_keys_win_a_merge_and_then_the_earlier_source() {
        let merged =
            parse(b"a: &a {x: 1, y: 1, n: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3, n: ~}", Limits::STANDARD);
        let expected = parse(br#"{"x": 3, "y": 1, "z": 2}"#, Limits::STANDARD);
        assert_eq!(merged.unwrap()[0].get("c"), expected.unwrap().first());
    }
}
