//! Cluster API Provider KubeVirt: its four kinds, and whatever refers to them.

mod cluster;
mod hosted;
mod kinds;
mod lifting;
mod machine;
mod patches;
mod placement;
mod references;
mod site;
mod users;

use std::collections::BTreeMap;

use anyhow::Result;
use berth_api::did_you_mean;
use berth_manifest::Node;
pub(super) use kinds::owns;
use kinds::{KINDS, berth_kind, is_machine, spec_path};
pub(super) use references::update_bystander;
pub(super) use site::Sites;

use super::{
    document::Document,
    dump,
    notes::{Mistake, Notes},
};
use crate::converted::{API_VERSION, Converted, GROUP};

/// CAPK's objects and the ClusterClasses that patch them, by their index in `documents`.
pub(super) fn convert(documents: &[Document], sites: &Sites) -> Result<BTreeMap<usize, Converted>> {
    let kept = patches::fields_to_keep(documents);
    let mut converted = BTreeMap::new();
    let mut layouts = BTreeMap::new();
    for (index, document) in documents.iter().enumerate().filter(|(_, document)| owns(document)) {
        let mut notes = Notes::default();
        let hosted = hosted::control_plane(document, documents);
        let convert_spec = |spec: Node, notes: &mut Notes| {
            if !is_machine(document) {
                return cluster::convert(document, spec, sites.of_cluster(index), hosted.is_some(), notes);
            }
            let kept = kept.get(&index).map_or(&[][..], Vec::as_slice);
            let spec = site::remove_from_machine(document, spec, sites.of(index), notes);
            let (spec, layout) = machine::convert(spec, kept, &users::Users::of(document, documents), notes);
            layouts.insert(index, layout);
            spec
        };
        let mut object = object(document, &mut notes, convert_spec).map_err(|mistake| document.error(&mistake))?;
        if let Some(control_plane) = hosted {
            hosted::take_over(&mut object, control_plane, &mut notes);
        }
        converted.insert(index, Converted { objects: vec![object], notes, is_patched: kept.contains_key(&index) });
    }
    patches::rewrite(documents, sites, &layouts, &mut converted);
    Ok(converted)
}

/// The part that all four kinds share.
fn object(
    document: &Document,
    notes: &mut Notes,
    convert_spec: impl FnOnce(Node, &mut Notes) -> Node,
) -> Result<Node, Mistake> {
    check(document)?;
    let mut rest = document.body.clone().without_nulls();
    dump::clean(&mut rest, notes);
    let mut object =
        Node::of([("apiVersion", API_VERSION.into()), ("kind", berth_kind(document.kind()).as_str().into())]);
    for path in ["metadata", "spec/template/metadata/labels", "spec/template/metadata/annotations"] {
        object.put_given(path, rest.take(path));
    }
    let path = spec_path(document);
    let spec = rest.take(path).unwrap_or_default();
    let line = spec.line;
    object.put(path, Node { line, ..notes.within(path, |notes| convert_spec(spec, notes)) });
    rest.take("apiVersion");
    rest.take("kind");
    notes.drop_rest(&rest, "");
    Ok(object)
}

fn check(document: &Document) -> Result<(), Mistake> {
    let body = &document.body;
    let kind = document.kind();
    let mistake =
        |field: &str, message: String| Err(Mistake::new(body.at(field).map_or(0, |node| node.line), field, message));
    if !KINDS.contains(&kind) {
        return mistake("kind", format!("CAPK has only {}{}", KINDS.join(", "), did_you_mean(kind, KINDS)));
    }
    if document.group() != GROUP {
        return mistake("apiVersion", format!("write {API_VERSION}"));
    }
    if document.name().is_empty() {
        return mistake("metadata/name", "this field is required; add it".into());
    }
    let spec = spec_path(document);
    let vm = format!("{}/virtualMachineTemplate", spec_path(document));
    if let Some(path) = ["spec", spec, &vm].into_iter().find(|path| body.at(path).is_some_and(|node| !node.is_map())) {
        return mistake(path, "expected a map; write its fields out".into());
    }
    if is_machine(document) && !body.has(&vm) {
        return mistake(&vm, "this field is required; describe the VM there".into());
    }
    Ok(())
}
