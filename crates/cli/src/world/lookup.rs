//! The ways into each site, for questions that its snapshot cannot answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use berth_fleet::Site;
use berth_model::Reference;
use berth_runtime::{RequestError, Server};
use kube::core::{ApiResource, GroupVersionKind};

use crate::input::Files;

#[derive(Default)]
pub(crate) struct Lookup {
    /// By a site's id, and the namespace of its VMs.
    ways: BTreeMap<(Arc<str>, String), Way>,
    /// By an external site's id: a hash of its server's address and CA. The id alone can differ from one reading to the next.
    pub fingerprints: BTreeMap<String, String>,
}

struct Way {
    in_files: [Rc<BTreeSet<Reference>>; 2],
    server: Option<Server>,
}

impl Lookup {
    /// `files` are those of `-f`, and the site's own.
    pub(super) fn add(&mut self, site: &Site, files: [&Files; 2], server: Option<Server>) {
        let way = || Way { in_files: files.map(|files| files.names.clone()), server };
        self.ways.entry((site.id.name.clone(), site.vm_namespace.clone())).or_insert_with(way);
    }

    fn way(&self, site: &Site) -> Option<&Way> {
        self.ways.get(&(site.id.name.clone(), site.vm_namespace.clone()))
    }

    /// `None` unless the site is live.
    pub(crate) fn server(&self, site: &Site) -> Option<&Server> {
        self.way(site)?.server.as_ref()
    }

    pub(crate) async fn finds(&self, site: &Site, reference: &Reference) -> Result<bool, RequestError> {
        if self.way(site).is_some_and(|way| way.in_files.iter().any(|names| names.contains(reference))) {
            return Ok(true);
        }
        // The snapshot has every other kind that may be listed, and the plan has done without this object.
        let version = match reference.group.as_str() {
            "" | "snapshot.storage.k8s.io" => "v1",
            "cdi.kubevirt.io" => "v1beta1",
            _ => return Ok(false),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(&reference.group, version, &reference.kind));
        let Some(server) = self.server(site) else { return Ok(false) };
        server.has(&resource, &reference.key).await
    }
}
