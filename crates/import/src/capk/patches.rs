//! A ClusterClass's JSON patches follow the fields that they point at.
//!
//! One patch has one path for all the templates that it selects. Where their conversions would need different paths,
//! or none would do, the field is left in the passthrough of each, where the patch still finds it.

use std::collections::BTreeMap;

use berth_api::capi::selects_class;
use berth_manifest::{Node, join};

use super::{
    cluster,
    lifting::{Layout, Layouts, VM},
    machine::{self, CORES, GUEST_MEMORY},
    references::{is_reference, update_bystander},
    site::Sites,
    users::Users,
};
use crate::{
    converted::Converted,
    credentials,
    disks::VOLUMES,
    document::Document,
    notes::Notes,
    path::{below, follow, overlap},
};

const SPEC: &str = "spec/template/spec";
const MACHINE_TEMPLATE: &str = "KubevirtMachineTemplate";

fn classes(documents: &[Document]) -> impl Iterator<Item = (usize, &Document)> {
    documents.iter().enumerate().filter(|(_, document)| {
        document.kind() == "ClusterClass" && document.body.descendants().into_iter().any(is_reference)
    })
}

/// The path of an operation, inside the template's spec.
fn target(operation: &Node) -> Option<&str> {
    below(operation.text_at("path")?.strip_prefix('/')?, SPEC)
}

/// The templates that a definition selects, by index; `None` for one that is not in the input.
fn selected(definition: &Node, class: &Document, documents: &[Document]) -> Vec<Option<usize>> {
    let selector = definition.at("selector/matchResources");
    let is_on = |field: &str| selector.and_then(|selector| selector.text_at(field)).is_some_and(|on| on != "false");
    let mut parts: Vec<_> = [("controlPlane", "spec/controlPlane"), ("infrastructureCluster", "spec/infrastructure")]
        .into_iter()
        .filter_map(|(field, path)| class.body.at(path).filter(|_| is_on(field)))
        .collect();
    for (field, path) in [("machineDeploymentClass", "machineDeployments"), ("machinePoolClass", "machinePools")] {
        let patterns = definition.items_at(&format!("selector/matchResources/{field}/names"));
        parts.extend(class.body.items_at(&join("spec/workers", path)).iter().filter(|worker| {
            let name = worker.text_at("class").unwrap_or_default();
            patterns.iter().filter_map(Node::text).any(|pattern| selects_class(pattern, name))
        }));
    }
    let references = parts.into_iter().flat_map(Node::descendants);
    references
        .filter(|node| is_reference(node) && node.text_at("kind") == definition.text_at("selector/kind"))
        .map(|reference| documents.iter().position(|document| document.is_named_by(reference, class)))
        .collect()
}

/// The one path that does for all of these layouts.
fn common_path<'a>(mut layouts: impl Iterator<Item = &'a Layout>, path: &str) -> Option<String> {
    let first = layouts.next()?.translate(path)?;
    layouts.all(|layout| layout.translate(path).as_ref() == Some(&first)).then_some(first)
}

/// For each patched machine template, the paths in its VM that must not be lifted.
pub(super) fn fields_to_keep(documents: &[Document]) -> BTreeMap<usize, Vec<String>> {
    let mut kept = BTreeMap::<usize, Vec<String>>::new();
    let mut patched = Vec::new();
    for (_, class) in classes(documents) {
        let definitions = class.body.items_at("spec/patches").iter().flat_map(|patch| patch.items_at("definitions"));
        for definition in definitions.filter(|definition| definition.text_at("selector/kind") == Some(MACHINE_TEMPLATE))
        {
            let templates: Vec<_> = selected(definition, class, documents).into_iter().flatten().collect();
            kept.extend(templates.iter().map(|index| (*index, Vec::new())));
            let paths = definition.items_at("jsonPatches").iter().filter_map(|operation| below(target(operation)?, VM));
            patched.extend(paths.filter(|_| !templates.is_empty()).map(|path| (path, templates.clone())));
        }
    }
    // Keeping one field can unsettle another patch. Each round settles one for good, so this ends.
    loop {
        let layout = |(index, paths): (&usize, &Vec<String>)| {
            let spec = documents[*index].body.at(SPEC).cloned().unwrap_or_default().without_nulls();
            (*index, machine::convert(spec, paths, &Users::default(), &mut Notes::default()).1)
        };
        let layouts: Layouts = kept.iter().map(layout).collect();
        let is_unsettled = |(path, templates): &(&str, Vec<usize>)| {
            common_path(templates.iter().filter_map(|index| layouts.get(index)), path).is_none()
        };
        let Some(position) = patched.iter().position(is_unsettled) else { return kept };
        let (path, templates) = patched.remove(position);
        templates.into_iter().for_each(|index| kept.entry(index).or_default().push(path.into()));
    }
}

pub(super) fn rewrite(
    documents: &[Document],
    sites: &Sites,
    layouts: &Layouts,
    converted: &mut BTreeMap<usize, Converted>,
) {
    for (index, class) in classes(documents) {
        let mut object = class.body.clone();
        let mut notes = Notes::default();
        let mut patches = Vec::new();
        for (position, patch) in class.body.items_at("spec/patches").iter().enumerate() {
            let mut patch = patch.clone();
            let path = format!("spec/patches/{position}");
            if let Some(external) = patch.at("external") {
                notes.warn(
                    external.line,
                    &join(&path, "external"),
                    "its extension must learn Berth's kinds and fields",
                );
            }
            let Some(definitions) = patch.list_mut("definitions") else {
                patches.push(patch);
                continue;
            };
            for (position, definition) in definitions.iter_mut().enumerate() {
                let templates = selected(definition, class, documents);
                notes.within(&format!("{path}/definitions/{position}/jsonPatches"), |notes| {
                    rewrite_definition(definition, &templates, layouts, notes);
                });
                for index in
                    templates.into_iter().flatten().filter(|_| definition.at("selector").is_some_and(is_reference))
                {
                    let objects = converted.get_mut(&index).into_iter().flat_map(|converted| &mut converted.objects);
                    objects.for_each(|template| make_parents(definition, template));
                }
            }
            definitions.retain(|definition| !definition.at("jsonPatches").is_some_and(Node::is_empty));
            if !definitions.is_empty() {
                patches.push(patch);
            }
        }
        if !class.body.items_at("spec/patches").is_empty() {
            object.take("spec/patches");
            object.put_given("spec/patches", Some(patches.into()));
        }
        update_bystander(class, &mut object, sites, &mut notes);
        converted.insert(index, Converted { objects: vec![object], notes, is_patched: false });
    }
}

fn rewrite_definition(definition: &mut Node, templates: &[Option<usize>], layouts: &Layouts, notes: &mut Notes) {
    let is_machine = definition.text_at("selector/kind") == Some(MACHINE_TEMPLATE);
    if !definition.at("selector").is_some_and(is_reference) {
        return;
    }
    let Some(operations) = definition.list_mut("jsonPatches") else { return };
    let known: Vec<_> = templates.iter().flatten().filter_map(|index| layouts.get(index)).collect();
    for (position, operation) in std::mem::take(operations).into_iter().enumerate() {
        let line = operation.line;
        notes.within(&position.to_string(), |notes| match target(&operation).map(String::from) {
            Some(path) if is_machine => {
                if templates.contains(&None) {
                    notes.warn(
                        line,
                        "",
                        "its template is not in the input, so the new path is a guess; import them together",
                    );
                }
                operations.extend(for_machine(operation, &path, &known, notes));
            }
            Some(path) => operations.extend(for_cluster(operation, &path, notes)),
            None if operation.text_at("path").is_some_and(|path| path.contains("/metadata")) => {
                operations.push(operation)
            }
            None => operations.push(left_as_it_is(operation, notes)),
        });
    }
}

fn for_machine(mut operation: Node, path: &str, layouts: &[&Layout], notes: &mut Notes) -> Option<Node> {
    if path.is_empty() {
        return Some(left_as_it_is(operation, notes));
    }
    let is_refused = |path: &&str| {
        ["metadata/name", "metadata/namespace"].contains(path)
            || ["/userData", "/userDataBase64"].iter().any(|end| path.ends_with(end))
            || path.contains("/extraHeaders")
    };
    let Some(path) = below(path, VM).filter(|path| !is_refused(path)) else {
        notes.warn(operation.line, "", format!("dropped; a BerthMachineTemplate has no place for {path}"));
        return None;
    };
    let text = operation.text_at("valueFrom/template").unwrap_or_default();
    if let Some(field) = ["extraHeaders", "userData"].into_iter().find(|field| text.contains(field)) {
        let message = format!("dropped, since its template sets {field}, which may hold credentials; write it without");
        notes.warn(operation.line, "", message);
        return None;
    }
    if let Some(value) = operation.at_mut("value") {
        // Cloud-init settings are known by the key that they are under.
        let key = path.rsplit('/').next().filter(|key| key.starts_with("cloudInit"));
        credentials::remove_from_vm(value, &join("value", key.unwrap_or_default()), notes);
        for field in ["metadata/name", "metadata/namespace"].into_iter().filter_map(|field| below(field, path)) {
            notes.within("value", |notes| notes.drop_field(value, field, "Berth names and places the VM"));
        }
    } else if overlap(path, "metadata/namespace") {
        notes.warn(operation.line, "", "its value must not give the VM a name or namespace, which Berth refuses");
    }
    let usual =
        [(CORES.into(), "cpus"), (GUEST_MEMORY.into(), "memory"), (join(VOLUMES, "0/containerDisk/image"), "image")];
    let guess = || follow(&usual.map(|(from, to)| (from, to.to_owned())), path);
    let new = common_path(layouts.iter().copied(), path).or_else(guess);
    Some(aimed_at(operation, &new.unwrap_or_else(|| join(&join("kubevirt", VM), path))))
}

fn for_cluster(operation: Node, path: &str, notes: &mut Notes) -> Vec<Node> {
    if let Some(new) = follow(&cluster::MOVES.map(|(from, to)| (from.to_owned(), to.to_owned())), path) {
        return vec![aimed_at(operation, &new)];
    }
    let inside: Vec<_> = cluster::MOVES.into_iter().filter_map(|(from, to)| Some((below(from, path)?, to))).collect();
    if inside.is_empty() {
        notes.warn(operation.line, "", format!("dropped; a BerthClusterTemplate has no place for {path}"));
        return Vec::new();
    }
    // A value for several of Berth's fields becomes an operation for each.
    let Some(mut rest) = operation.at("value").filter(|value| value.is_map()).cloned() else {
        return vec![left_as_it_is(operation, notes)];
    };
    let parts = inside.into_iter().filter_map(|(from, to)| {
        let value = rest.take(from)?;
        Some(match to.strip_prefix("infrastructure/") {
            // It has a required field, so it cannot wait empty in the template.
            Some(field) => {
                aimed_at(Node::of([("op", "add".into()), ("value", Node::of([(field, value)]))]), "infrastructure")
            }
            None => aimed_at(Node::of([("op", "add".into()), ("value", value)]), to),
        })
    });
    let operations = parts.collect();
    notes.drop_rest(&rest, "value");
    operations
}

fn aimed_at(mut operation: Node, path: &str) -> Node {
    operation.put("path", format!("/{SPEC}/{path}").as_str().into());
    operation
}

/// It then fails when a Cluster uses it, which is safer than a Cluster that comes up without it.
fn left_as_it_is(mut operation: Node, notes: &mut Notes) -> Node {
    credentials::remove_from_vm(&mut operation, "", notes);
    notes.warn(operation.line, "", "sets several fields at once in CAPK's shape; rewrite it by hand, or it will fail");
    operation
}

/// A patch cannot add to a map that is not there, and lifting removes the maps that it empties.
fn make_parents(definition: &Node, template: &mut Node) {
    for path in definition.items_at("jsonPatches").iter().filter_map(target) {
        let Some((parent, last)) = path.rsplit_once('/') else { continue };
        let is_item = |step: &str| step == "-" || step.parse::<usize>().is_ok();
        let is_ours = parent.starts_with("kubevirt") || parent.starts_with("controlPlaneService");
        let parent = join(SPEC, parent);
        if is_ours && !is_item(last) && !parent.split('/').any(is_item) && !template.has(&parent) {
            template.put(&parent, Node::default());
        }
    }
}
