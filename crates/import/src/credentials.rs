//! Keeps the old provider's credentials out of the output.

use std::{collections::BTreeSet, sync::LazyLock};

use berth_manifest::{Node, join};
use regex::Regex;

use crate::{document::Document, notes::Notes, placeholders::is_bare};

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)secret|passw|token|kubeconfig|credential|signature|headers|(access|api|private)[-_]?key|serviceaccount|(^|&)(sig|key|auth)=")
        .expect("the pattern is valid")
});
/// The scheme, the user and password, the host and path, and the query.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^((?i:https?|docker|s3|gs)://)(?:([^/]*)@)?([^?]*)(?:\?(.*))?$").expect("the pattern is valid")
});

/// The names of the Secrets and ConfigMaps from which converted objects took credentials.
pub(crate) fn stores<'a>(converted: impl Iterator<Item = &'a Document>) -> BTreeSet<&'a str> {
    let fields = converted.flat_map(|document| document.body.descendants()).flat_map(Node::entries);
    // `secretKeyRef` alone says nothing of what is read: it is the field around it that counts.
    // Network data is no credential, and the VM goes on referring to it.
    let is_other = |key: &str| key.eq_ignore_ascii_case("secretKeyRef") || key == "networkDataSecretRef";
    let references = fields.filter(|(key, _)| SECRET_NAME.is_match(key) && !is_other(key));
    let texts = references.flat_map(|(_, reference)| {
        let fields = reference.descendants().into_iter().flat_map(Node::entries);
        let names = fields.filter(|(key, _)| key.eq_ignore_ascii_case("name") || key.eq_ignore_ascii_case("value"));
        names.map(|(_, name)| name).chain([reference]).chain(reference.items())
    });
    texts.filter_map(Node::text).collect()
}

/// Data that is only variables is no credential yet.
pub(crate) fn has_data(store: &Node) -> bool {
    let values = ["data", "stringData"].into_iter().filter_map(|field| store.at(field)).flat_map(Node::children);
    values.filter_map(Node::text).any(|text| !text.is_empty() && !is_bare(text))
}

pub(crate) fn is_withheld(document: &Document, stores: &BTreeSet<&str>) -> bool {
    let body = &document.body;
    let is_for_access = || {
        body.has("data/kubeconfig")
            || body.has("stringData/kubeconfig")
            || document.name().ends_with("-kubeconfig")
            || body.text_at("type") == Some("cluster.x-k8s.io/secret")
    };
    let holds_them = match (document.group(), document.kind()) {
        ("", "Secret") => stores.contains(document.name()) || is_for_access(),
        ("", "ConfigMap") => stores.contains(document.name()),
        _ => false,
    };
    holds_them && has_data(body)
}

/// For another cloud's settings, whose fields are known only by their names.
pub(crate) fn remove_by_name(object: &mut Node, notes: &mut Notes) {
    object.visit("", &mut |path, node| {
        remove_from_url(node, path, notes);
        let is_inline = |value: &Node| !value.is_map() || value.has("value");
        let is_credential = |key: &str, value: &Node| SECRET_NAME.is_match(key) && is_inline(value);
        if path.contains("providerSpec") {
            for (key, value) in node.take_entries(is_credential) {
                notes.warn(value.line, &join(path, &key), "dropped; credentials are never copied");
            }
        }
    });
}

/// Cleans a VM, or the part of one that is at `path`.
pub(crate) fn remove_from_vm(vm: &mut Node, path: &str, notes: &mut Notes) {
    vm.visit(path, &mut |path, node| {
        remove_from_url(node, path, notes);
        notes.within(path, |notes| {
            notes.drop_field(node, "extraHeaders", "headers may be credentials: use secretExtraHeaders");
            if path.ends_with("cloudInitNoCloud") || path.ends_with("cloudInitConfigDrive") {
                for field in ["userData", "userDataBase64", "secretRef"] {
                    notes.drop_field(node, field, "the user data is the Machine's: move this to its bootstrap config");
                }
            }
        });
    });
}

pub(crate) fn remove_from_url(url: &mut Node, path: &str, notes: &mut Notes) {
    let Some(parts) = url.text().and_then(|text| URL.captures(text)) else { return };
    let user = parts.get(2).map(|user| user.as_str());
    let query = parts.get(4).map(|query| query.as_str());
    // An image with no path has its digest where a host would be.
    let has_password = user.is_some_and(|user| !user.split(':').all(is_bare)) && !parts[3].starts_with("sha256:");
    if has_password || query.is_some_and(|query| SECRET_NAME.is_match(query)) {
        let message =
            "the credentials in this URL are dropped; keep them in a Secret, such as a DataVolume's secretRef";
        notes.warn(url.line, path, message);
        let query =
            query.filter(|query| !SECRET_NAME.is_match(query)).map_or(String::new(), |query| format!("?{query}"));
        *url = url.with_text(&format!("{}{}{query}", &parts[1], &parts[3]));
    }
}
