//! Keeps one unreadable object from failing its whole list or watch.

use std::borrow::Cow;

use kube::{
    Resource,
    core::{DynamicResourceScope, ObjectMeta},
};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::Cached;

/// An object, or the metadata of one that cannot be read.
#[derive(Debug, Clone)]
pub(super) struct Guarded<K>(pub Result<K, Box<ObjectMeta>>);

impl<'de, K: Cached> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Named {
            metadata: Box<ObjectMeta>,
        }

        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self(match serde_json::from_str(raw.get()) {
            Ok(object) => Ok(object),
            Err(error) => {
                let Named { metadata } = serde_json::from_str(raw.get()).map_err(de::Error::custom)?;
                tracing::error!(kind = %K::kind(&()), namespace = metadata.namespace, name = metadata.name, %error, "ignoring an unreadable object");
                Err(metadata)
            }
        }))
    }
}

impl<K: Cached> Resource for Guarded<K> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind(kind: &()) -> Cow<'_, str> {
        K::kind(kind)
    }

    fn group(kind: &()) -> Cow<'_, str> {
        K::group(kind)
    }

    fn version(kind: &()) -> Cow<'_, str> {
        K::version(kind)
    }

    fn plural(kind: &()) -> Cow<'_, str> {
        K::plural(kind)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|metadata| metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|metadata| metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use berth_api::capi::Cluster;

    use super::*;
    use crate::cluster::key_of;

    #[test]
    fn one_unreadable_object_does_not_fail_its_list() {
        let list = r#"[{"metadata": {"name": "bad"}, "spec": {"paused": 3}}, {"metadata": {"name": "good"}}]"#;
        let objects: Vec<Guarded<Cluster>> = serde_json::from_str(list).unwrap();
        assert_eq!(
            objects.iter().map(|object| (key_of(object), object.0.is_ok())).collect::<Vec<_>>(),
            [("/bad".into(), false), ("/good".into(), true)]
        );
    }
}
