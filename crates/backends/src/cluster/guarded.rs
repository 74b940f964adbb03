//! Keeps one unreadable object from failing its whole list or watch.

use std::{borrow::Cow, fmt, marker::PhantomData};

use kube::{
    Resource,
    core::{DynamicResourceScope, ObjectMeta},
};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapDeserializer},
};
use serde_json::value::RawValue;

use super::Cached;

/// An object, or the metadata of one that cannot be read.
#[derive(Debug, Clone)]
pub(super) struct Guarded<K>(pub Result<K, Box<ObjectMeta>>);

impl<'de, K: Cached> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(PhantomData))
    }
}

/// Reads the metadata at once, so that managed fields are passed over only once, and sets the other fields aside for
/// a second reading that may fail.
struct Fields<K>(PhantomData<K>);

impl<'de, K: Cached> Visitor<'de> for Fields<K> {
    type Value = Guarded<K>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        #[derive(Deserialize)]
        struct Lean(#[serde(deserialize_with = "berth_api::lean_metadata")] ObjectMeta);

        let blank: &RawValue = serde_json::from_str("{}").map_err(de::Error::custom)?;
        let (mut metadata, mut fields) = (None, vec![("metadata".to_owned(), blank)]);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "metadata" => metadata = Some(map.next_value::<Lean>()?.0),
                _ => fields.push((key, map.next_value()?)),
            }
        }
        let metadata = metadata.ok_or_else(|| de::Error::missing_field("metadata"))?;
        Ok(Guarded(match K::deserialize(MapDeserializer::new(fields.into_iter())) {
            Ok(mut object) => {
                *object.meta_mut() = metadata;
                Ok(object)
            }
            Err(error) => {
                let ObjectMeta { namespace, name, .. } = &metadata;
                tracing::error!(kind = %K::kind(&()), namespace, name, %error, "ignoring an unreadable object");
                Err(Box::new(metadata))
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
    use berth_api::{BerthMachine, capi::Cluster};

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

    #[test]
    fn an_object_reads_as_it_does_unguarded_but_for_its_managed_fields() {
        let text = r#"{"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "BerthMachine", "a\u003cb": 1,
            "spec": {"providerID": "kubevirt://m"}, "status": {"host": "h1"},
            "metadata": {"name": "m", "generation": 2, "finalizers": ["f"], "managedFields": [{"manager": "berth"}]}}"#;
        let mut plain: BerthMachine = serde_json::from_str(text).unwrap();
        plain.trim();
        assert_eq!(serde_json::from_str::<Guarded<BerthMachine>>(text).unwrap().0, Ok(plain));
    }
}
