//! The objects that `-f` names, by kind.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use berth_api::{WarningCode, did_you_mean};
use berth_manifest::{Node, Problem, Schemas, Value, decode, parse};
use berth_model::{Cached, ObjectKey, Reference, Scope, Source, Store};
use serde::de::DeserializeOwned;

use super::{
    Paths,
    kinds::{
        BERTH_GROUP, CLUSTER_SCOPED, NAMED_BY_VMS, check_spelling, is_template_of_class, namesake, needs_name, shelf,
        shelf_of,
    },
};
use crate::terminal::{self, Warnings};

/// One object of a file.
pub(crate) struct Object {
    file: Rc<str>,
    kind: Cow<'static, str>,
    pub tree: Node,
}

impl Object {
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.tree.text_at("metadata/namespace")
    }

    /// Reads `tree`, which is the object's own or made from it.
    pub(crate) fn read<K: DeserializeOwned>(&self, tree: &Node) -> Result<K> {
        K::deserialize(tree).map_err(|problem| self.error(&problem))
    }

    pub(crate) fn place(&self, field: &str) -> String {
        format!("{}:{}", self.file, self.tree.at(field).unwrap_or(&self.tree).line)
    }

    fn error(&self, problem: &Problem) -> Error {
        let line = if problem.line == 0 { self.tree.line } else { problem.line };
        let name = self.tree.text_at("metadata/name").unwrap_or_default();
        anyhow!("{}:{line}: {} {name}: {problem}", self.file, self.kind)
    }
}

#[derive(Default)]
pub(crate) struct Files {
    by_kind: BTreeMap<String, BTreeMap<ObjectKey, Object>>,
    /// Every object that a VM could name.
    pub names: Rc<BTreeSet<Reference>>,
}

impl Files {
    /// Objects that need a namespace and have none get `namespace`.
    pub(crate) fn read(paths: Paths, namespace: &str, warnings: &Warnings) -> Result<Self> {
        let mut reader = Reader { files: Self::default(), schemas: Schemas::default(), namespace, warnings };
        paths.for_each_file(warnings, |name, bytes| {
            let _progress = terminal::progress(&format!("reading {name}"));
            let file = Rc::from(name);
            let documents = decode(bytes)
                .and_then(|text| parse(&text))
                .map_err(|problem| anyhow!("{name}:{}: {problem}", problem.line))?;
            documents.into_iter().try_for_each(|document| reader.add(&file, document.without_nulls(), None))
        })?;
        Ok(reader.files)
    }

    /// Adds objects that were made from others, in place of any of the same name. Errors are said to be in `origin`.
    pub(crate) fn derive(&mut self, origin: &str, objects: &serde_json::Value, warnings: &Warnings) -> Result<()> {
        let mut reader = Reader { files: Self::default(), schemas: Schemas::default(), namespace: "", warnings };
        let origin = Rc::from(origin);
        for document in parse(&objects.to_string())? {
            reader.add(&origin, document.without_nulls(), None)?;
        }
        reader
            .files
            .by_kind
            .into_iter()
            .for_each(|(kind, objects)| self.by_kind.entry(kind).or_default().extend(objects));
        Ok(())
    }

    pub(crate) fn get(&self, kind: &str, key: &ObjectKey) -> Option<&Object> {
        self.by_kind.get(kind)?.get(key)
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = &str> {
        self.by_kind.keys().map(String::as_str)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Object> {
        self.by_kind.values().flat_map(BTreeMap::values)
    }

    /// Field selectors but that of a name are not applied: they only spare a server from sending what Berth ignores.
    pub(crate) fn select<'a>(
        &'a self,
        kind: &str,
        scope: &'a Scope,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a Object)> + use<'a> {
        self.by_kind.get(kind).into_iter().flatten().filter(|(key, object)| {
            let name = scope.fields.as_ref().and_then(|fields| fields.strip_prefix("metadata.name="));
            name.is_none_or(|name| name == key.name)
                && scope.namespace.as_deref().is_none_or(|namespace| object.namespace() == Some(namespace))
                && scope.labels.as_ref().is_none_or(|label| {
                    object.tree.at("metadata/labels").is_some_and(|labels| labels.get(label).is_some())
                })
        })
    }
}

impl Source for Files {
    type Error = Error;

    async fn load<K: Cached>(&self, scope: Scope) -> Result<Option<Store<K>>> {
        let objects = self.select(&shelf_of::<K>(&scope), &scope).map(|(_, object)| object.read(&object.tree));
        Ok(Some(objects.collect::<Result<Store<K>>>()?).filter(|store| !store.is_empty()))
    }
}

struct Reader<'a> {
    files: Files,
    schemas: Schemas,
    namespace: &'a str,
    warnings: &'a Warnings,
}

impl Reader<'_> {
    /// `implied` is the API version and kind that a typed list gives its items.
    fn add(&mut self, file: &Rc<str>, mut tree: Node, implied: Option<(&str, &str)>) -> Result<()> {
        let line = tree.line;
        match tree.value {
            Value::List(items) => return items.into_iter().try_for_each(|item| self.add(file, item, implied)),
            Value::Map(_) => {}
            _ => bail!("{file}:{line}: expected a Kubernetes object, found text; kubectl needs -o yaml or -o json"),
        }
        let api_version =
            tree.text_at("apiVersion").or(implied.map(|implied| implied.0)).unwrap_or_default().to_owned();
        let kind = tree.text_at("kind").or(implied.map(|implied| implied.1)).unwrap_or_default().to_owned();
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", &api_version));
        check_spelling(group, &kind).with_context(|| format!("{file}:{}", tree.get("kind").unwrap_or(&tree).line))?;
        if let Some(item_kind) = kind.strip_suffix("List")
            && let Some(items) = tree.take("items")
        {
            ensure!(matches!(items.value, Value::List(_)), "{file}:{}: items: expected a list", items.line);
            return self.add(file, items, Some((&api_version, item_kind)));
        }
        if kind.is_empty() {
            // Other tools keep their settings beside manifests.
            let is_object = !api_version.is_empty() || tree.get("metadata").is_some();
            ensure!(!is_object, "{file}:{line}: kind: this field is required");
            self.warnings.add(
                WarningCode::SkippedDocument
                    .because(format!("{file}:{line}: skipped a document that has no apiVersion or kind")),
            );
            return Ok(());
        }
        let is_nameless =
            tree.text_at("metadata/name").is_none() && !api_version.is_empty() && needs_name(group, &kind);
        ensure!(
            !is_nameless,
            "{file}:{}: {kind}: metadata.name: this field is required",
            tree.get("metadata").unwrap_or(&tree).line
        );
        self.note_name(group, &kind, &tree);
        match namesake(group, &kind) {
            Some(_) if api_version.is_empty() => bail!("{file}:{line}: {kind}: apiVersion: this field is required"),
            Some((its_group, kind)) if its_group == group => {
                self.keep(Object { file: file.clone(), kind: kind.into(), tree }, &shelf(group, kind), version)
            }
            None if is_template_of_class(group, &kind) => {
                self.keep(Object { file: file.clone(), kind: kind.clone().into(), tree }, &kind, version)
            }
            Some(_) if kind.starts_with("Berth") => {
                bail!("{file}:{line}: apiVersion: {kind} is in the group {BERTH_GROUP}")
            }
            None if group == BERTH_GROUP && kind.to_lowercase().starts_with("berth") && !kind.ends_with("List") => {
                bail!("{file}:{line}: kind: Berth has no {kind}{}", did_you_mean(&kind, self.schemas.kinds()))
            }
            _ => Ok(()),
        }
    }

    fn note_name(&mut self, group: &str, kind: &str, tree: &Node) {
        // A DataVolume makes a claim of its own name.
        let (group, kind) = if kind == "DataVolume" { ("", "PersistentVolumeClaim") } else { (group, kind) };
        if let Some(name) = tree.text_at("metadata/name").filter(|_| NAMED_BY_VMS.contains(&kind)) {
            let namespace = tree.text_at("metadata/namespace").unwrap_or(self.namespace);
            Rc::make_mut(&mut self.files.names).insert(Reference::new(group, kind, namespace, name));
        }
    }

    fn keep(&mut self, mut object: Object, shelf: &str, version: &str) -> Result<()> {
        let kind = &*object.kind.clone();
        let line = object.tree.line;
        let Some(name) = object.tree.text_at("metadata/name").map(String::from) else { return Ok(()) };
        let namespace =
            if CLUSTER_SCOPED.contains(&kind) { "" } else { object.namespace().unwrap_or(self.namespace) }.to_owned();
        object.tree.put("metadata/namespace", Node { line, ..namespace.as_str().into() });
        // The kind is settled, and an item of a typed list must compare equal to the same object on its own.
        object.tree.take("kind");
        let checked = self.schemas.check(shelf, version, &mut object.tree);
        checked.map_err(|problem| anyhow!("{}:{}: {kind} {name}: {problem}", object.file, problem.line))?;
        object.tree.take("apiVersion");

        let objects = self.files.by_kind.entry(shelf.into()).or_default();
        let key = ObjectKey::new(&namespace, &name);
        match objects.get(&key) {
            Some(earlier) if earlier.tree == object.tree => {}
            // Few of these matter to Berth, so a clash among them is not its business.
            Some(earlier) if !["CustomResourceDefinition", "Namespace", "Secret", "Service"].contains(&kind) => {
                let hint = if kind == "Node" { ", or give each site's with --site" } else { "" };
                bail!(
                    "{}: {kind} {name} differs from the one at {}; keep one{hint}",
                    object.place(""),
                    earlier.place("")
                )
            }
            // Many a bundle declares its namespace again, with less to say of it.
            Some(earlier)
                if kind == "Namespace" && earlier.tree.descendants().len() > object.tree.descendants().len() => {}
            _ => drop(objects.insert(key, object)),
        }
        Ok(())
    }
}
