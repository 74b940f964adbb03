//! A file becomes its documents, in order, with Lists opened.

use anyhow::{Error, Result, anyhow, bail, ensure};
use berth_manifest::{Node, Value, decode, parse};

use crate::{notes::Mistake, placeholders::Masked};

/// One object of the input.
pub struct Document {
    file: String,
    pub(crate) body: Node,
}

impl Document {
    /// Empty if it has none.
    pub fn kind(&self) -> &str {
        self.body.text_at("kind").unwrap_or_default()
    }

    /// Empty for Kubernetes' core kinds.
    pub fn group(&self) -> &str {
        self.body.text_at("apiVersion").and_then(|version| version.split_once('/')).map_or("", |(group, _)| group)
    }

    /// Empty if it has none.
    pub fn name(&self) -> &str {
        self.body.text_at("metadata/name").unwrap_or_default()
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.body.text_at("metadata/namespace")
    }

    /// An object with no namespace may be applied to any.
    pub(crate) fn may_be_in(&self, namespace: Option<&str>) -> bool {
        self.namespace().zip(namespace).is_none_or(|(own, other)| own == other)
    }

    /// Whether `reference`, found in `from`, names this object.
    pub(crate) fn is_named_by(&self, reference: &Node, from: &Document) -> bool {
        reference.text_at("name") == Some(self.name())
            && reference.text_at("kind") == Some(self.kind())
            && self.may_be_in(reference.text_at("namespace").or(from.namespace()))
    }

    /// A message about it, with its place. Line 0 stands for its first.
    pub fn describe(&self, line: u32, field: &str, message: &str) -> String {
        let line = if line == 0 { self.body.line } else { line };
        let place = if self.file.is_empty() { String::new() } else { format!("{}:{line}", self.file) };
        let object = format!("{} {}", self.kind(), self.name());
        let field = field.split('/').fold(String::new(), |path, step| match step.parse::<usize>() {
            Ok(index) => format!("{path}[{index}]"),
            Err(_) if path.is_empty() => step.into(),
            Err(_) => format!("{path}.{step}"),
        });
        [&place, object.trim(), &field, message]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(": ")
    }

    pub(crate) fn error(&self, mistake: &Mistake) -> Error {
        anyhow!(self.describe(mistake.line, &mistake.field, &mistake.message))
    }
}

/// Reads one file. `file` names it in messages, and is empty for text that is in no file.
pub fn read(file: &str, bytes: &[u8]) -> Result<Vec<Document>> {
    let source = decode(bytes).map_err(|problem| anyhow!("{file}:{}: {problem}", problem.line))?;
    let masked = Masked::new(&source);
    let nodes = parse(&masked.text)
        .map_err(|problem| anyhow!("{file}:{}: {}", problem.line, masked.restore(&problem.to_string())))?;
    let mut documents = Vec::new();
    for mut node in nodes {
        masked.unmask(&mut node);
        add(&mut documents, file, node)?;
    }
    Ok(documents)
}

fn add(documents: &mut Vec<Document>, file: &str, mut body: Node) -> Result<()> {
    let line = body.line;
    match body.value {
        Value::Null => return Ok(()),
        Value::List(items) => return items.into_iter().try_for_each(|item| add(documents, file, item)),
        Value::Scalar(..) => {
            bail!("{file}:{line}: expected a Kubernetes object, found text; kubectl needs -o yaml or -o json")
        }
        Value::Map(_) => {}
    }
    let kind = body.text_at("kind").unwrap_or_default().to_owned();
    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(mut items) = body.take("items")
    {
        ensure!(matches!(items.value, Value::List(_) | Value::Null), "{file}:{}: items: expected a list", items.line);
        // The items of a typed list leave these out.
        for item in items.list_mut("").into_iter().flatten().filter(|item| !item.has("kind")) {
            item.put_given("kind", Some(item_kind.into()));
            item.put_given("apiVersion", body.at("apiVersion").cloned());
        }
        return add(documents, file, items);
    }
    if body.has("apiVersion") || body.has("metadata") {
        for field in ["kind", "apiVersion"] {
            ensure!(body.text_at(field).is_some(), "{file}:{line}: {field}: this field is required; add it");
        }
    }
    documents.push(Document { file: file.into(), body });
    Ok(())
}
