//! A ClusterClass with its templates, from files or from a live cluster.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::Result;
use berth_model::ObjectKey;
use berth_runtime::Server;
use serde_json::Value;

use super::json::{CAPI, first, items, resource, text};
use crate::input::Files;

pub(super) struct Class {
    pub key: ObjectKey,
    pub spec: Value,
    templates: BTreeMap<TemplateRef, Value>,
    /// The files have it, or one of its templates.
    pub is_from_files: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TemplateRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

impl TemplateRef {
    /// The one that a part of a class has.
    pub(super) fn of(holder: &Value) -> Self {
        let reference = first(holder, &["/templateRef", "/ref"]);
        let [api_version, kind, name] = ["/apiVersion", "/kind", "/name"].map(|field| text(reference, &[field]));
        Self { api_version, kind, name }
    }

    /// Those of a class of workers: for its machines, and for their bootstrap.
    pub(super) fn of_workers(class: &Value) -> [Self; 2] {
        [["/infrastructure", "/template/infrastructure"], ["/bootstrap", "/template/bootstrap"]]
            .map(|places| Self::of(first(class, &places)))
    }
}

impl Class {
    pub(super) fn template(&self, reference: &TemplateRef) -> Option<&Value> {
        self.templates.get(reference)
    }
}

/// An object in the files comes before a live one.
pub(super) struct Library<'a> {
    files: Option<&'a Files>,
    server: Option<&'a Server>,
    classes: BTreeMap<ObjectKey, Option<Rc<Class>>>,
}

impl<'a> Library<'a> {
    pub(super) fn new(files: Option<&'a Files>, server: Option<&'a Server>) -> Self {
        Self { files, server, classes: BTreeMap::new() }
    }

    /// `None` if it is absent, or another provider's.
    pub(super) async fn class_of(&mut self, cluster: &Value) -> Result<Option<Rc<Class>>> {
        let name = text(cluster, &["/spec/topology/classRef/name", "/spec/topology/class"]);
        let namespace = text(
            cluster,
            &["/spec/topology/classRef/namespace", "/spec/topology/classNamespace", "/metadata/namespace"],
        );
        let key = ObjectKey::new(&namespace, &name);
        if !self.classes.contains_key(&key) {
            self.classes.insert(key.clone(), self.read(&key).await?.map(Rc::new));
        }
        Ok(self.classes[&key].clone())
    }

    async fn read(&self, key: &ObjectKey) -> Result<Option<Class>> {
        let Some((mut found, mut is_from_files)) = self.find(CAPI, "ClusterClass", key).await? else { return Ok(None) };
        let spec = found["spec"].take();
        let control_plane = &spec["controlPlane"];
        let own =
            [&spec["infrastructure"], control_plane, &control_plane["machineInfrastructure"]].map(TemplateRef::of);
        if own[0].kind != "BerthClusterTemplate" {
            return Ok(None);
        }
        let mut templates = BTreeMap::new();
        let of_workers = items(&spec, "/workers/machineDeployments").iter().flat_map(TemplateRef::of_workers);
        for reference in own.into_iter().chain(of_workers).filter(|reference| !reference.name.is_empty()) {
            let key = ObjectKey::new(&key.namespace, &reference.name);
            if let Some((template, is_given)) = self.find(&reference.api_version, &reference.kind, &key).await? {
                templates.insert(reference, template);
                is_from_files |= is_given;
            }
        }
        Ok(Some(Class { key: key.clone(), spec, templates, is_from_files }))
    }

    /// With whether it is from the files. One that may not be read is as good as absent.
    async fn find(&self, api_version: &str, kind: &str, key: &ObjectKey) -> Result<Option<(Value, bool)>> {
        if let Some(object) = self.files.and_then(|files| files.get(kind, key)) {
            return Ok(Some((object.read(&object.tree)?, true)));
        }
        let Some(server) = self.server.filter(|_| !key.name.is_empty()) else { return Ok(None) };
        match server.get_any(&resource(api_version, kind), key).await {
            Err(error) if error.is_forbidden() => Ok(None),
            answer => Ok(answer?.map(|object| (object, false))),
        }
    }
}
