//! The small part of Go's template language that names VMs.

use std::iter::Peekable;

use kube::core::Rule;

/// What a naming template can refer to.
#[derive(Debug, Clone, Copy)]
pub struct NameFields<'a> {
    /// `.machine.name`
    pub machine: &'a str,
    /// `.cluster.name`
    pub cluster: &'a str,
    /// `.cluster.namespace`
    pub namespace: &'a str,
}

/// A naming template that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NamingError {
    /// A field, function or keyword that is not supported.
    #[error("{0} is not supported; use .machine.name, .cluster.name, .cluster.namespace, trunc and trimSuffix")]
    Unsupported(String),
    /// Broken syntax.
    #[error("{0}")]
    Malformed(&'static str),
}

/// Refuses unknown words at admission. Grammar is checked when the template is used.
pub(crate) fn rule() -> Rule {
    let word =
        r#"[ ()|]|[.]machine[.]name|[.]cluster[.]name|[.]cluster[.]namespace|trunc|trimSuffix|-?[0-9]|"[a-z0-9.-]*""#;
    Rule::new(format!(r"self.matches(r'^([a-z0-9.-]|[{{][{{]-?({word})+-?[}}][}}])+$')")).message(
        "may hold lower-case letters, digits, dashes, and {{ }} with .machine.name, .cluster.name, .cluster.namespace, \
         trunc and trimSuffix",
    )
}

/// Fills in `template`. The result may still need [`crate::names::vm_name`] to be valid.
pub fn render_name(template: &str, fields: NameFields) -> Result<String, NamingError> {
    let mut name = String::new();
    let mut rest = template;
    while let Some((literal, tail)) = rest.split_once("{{") {
        let (action, tail) = tail.split_once("}}").ok_or(NamingError::Malformed("{{ is never closed"))?;
        let action = action.strip_prefix("- ").unwrap_or(action);
        let spaced =
            action.strip_suffix(" -").unwrap_or(action).replace('(', " ( ").replace(')', " ) ").replace('|', " | ");
        let mut words = spaced.split_whitespace().peekable();
        name += literal;
        name += &pipeline(&mut words, fields)?;
        if words.next().is_some() {
            return Err(NamingError::Malformed(") has no ("));
        }
        rest = tail;
    }
    Ok(name + rest)
}

fn pipeline<'a>(
    words: &mut Peekable<impl Iterator<Item = &'a str>>,
    fields: NameFields,
) -> Result<String, NamingError> {
    let mut piped = None;
    loop {
        let function = words.next_if(|word| matches!(*word, "trunc" | "trimSuffix"));
        let mut arguments = Vec::new();
        while let Some(word) = words.next_if(|word| !matches!(*word, "|" | ")")) {
            arguments.push(operand(word, words, fields)?);
        }
        arguments.extend(piped.take());
        let value = match (function, arguments.as_slice()) {
            (None, [value]) => value.clone(),
            (Some("trunc"), [length, text]) => truncate(length, text)?,
            (Some("trimSuffix"), [suffix, text]) => text.strip_suffix(suffix).unwrap_or(text).into(),
            (None, _) => return Err(NamingError::Malformed("expected one value or a function call")),
            (Some(_), _) => return Err(NamingError::Malformed("trunc and trimSuffix take two arguments")),
        };
        if words.next_if_eq(&"|").is_none() {
            return Ok(value);
        }
        piped = Some(value);
    }
}

fn operand<'a>(
    word: &str,
    words: &mut Peekable<impl Iterator<Item = &'a str>>,
    fields: NameFields,
) -> Result<String, NamingError> {
    match word {
        "(" => {
            let value = pipeline(words, fields)?;
            words.next_if_eq(&")").map(|_| value).ok_or(NamingError::Malformed("( is never closed"))
        }
        ".machine.name" => Ok(fields.machine.into()),
        ".cluster.name" => Ok(fields.cluster.into()),
        ".cluster.namespace" => Ok(fields.namespace.into()),
        number if number.parse::<i64>().is_ok() => Ok(number.into()),
        _ => match word.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(text) => Ok(text.into()),
            None => Err(NamingError::Unsupported(word.into())),
        },
    }
}

/// A negative length keeps the end.
fn truncate(length: &str, text: &str) -> Result<String, NamingError> {
    let length: i64 = length.parse().map_err(|_| NamingError::Malformed("trunc takes a number first"))?;
    let kept = usize::try_from(length.unsigned_abs()).unwrap_or(usize::MAX);
    let skipped = if length < 0 { text.chars().count().saturating_sub(kept) } else { 0 };
    Ok(text.chars().skip(skipped).take(kept).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FIELDS: NameFields = NameFields { machine: "web-abcde-12345", cluster: "oak", namespace: "red" };

    #[test]
    fn templates_render_as_in_go() {
        for (template, expected) in [
            ("{{ .machine.name }}", "web-abcde-12345"),
            ("{{.cluster.namespace}}-{{- .cluster.name -}}-vm", "red-oak-vm"),
            (r#"{{ trimSuffix "-" (trunc 4 .machine.name) }}-{{ trunc -5 .machine.name }}"#, "web-12345"),
            (r#"{{ .machine.name | trunc 10 | trimSuffix "-" }}"#, "web-abcde"),
            ("{{ trunc -99 .cluster.name }}", "oak"),
            ("fixed", "fixed"),
        ] {
            assert_eq!(render_name(template, FIELDS).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_is_not_supported_is_named() {
        for (template, expected) in [
            ("{{ upper .machine.name }}", "upper is not supported"),
            ("{{ .machine.uid }}", ".machine.uid is not supported"),
            ("{{ .machine.name", "{{ is never closed"),
            ("{{ trunc .machine.name }}", "take two arguments"),
            ("{{ (.machine.name }}", "( is never closed"),
            ("{{ }}", "expected one value"),
        ] {
            let error = render_name(template, FIELDS).unwrap_err().to_string();
            assert!(error.contains(expected), "{template}: {error}");
        }
    }

    proptest! {
        #[test]
        fn any_template_gives_an_error_or_a_name_that_can_be_made_valid(
            template in r#"(\{\{|\}\}|[ ()|"é-]|trunc|trimSuffix|\.machine\.name|-?[0-9]{1,20}){0,12}"#,
        ) {
            if let Ok(name) = render_name(&template, FIELDS) {
                prop_assert!(crate::names::is_dns_label(&crate::names::vm_name(&name)));
            }
        }
    }
}
