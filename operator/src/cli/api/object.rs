//! An object of any type, as the API server sent it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// Unlike kube's `DynamicObject`, it can be read from whatever the API server stores. The server allows JSON to nest
/// deeper than `serde_json` does, and one such job would otherwise make the whole list of its kind unreadable.
#[derive(Clone, Debug)]
pub struct Object {
    pub metadata: ObjectMeta,
    /// The whole object, without `metadata.managedFields`. A top-level field that nests too deep is null.
    pub json: Value,
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = raw_fields(deserializer)?;
        let mut metadata = match fields.remove("metadata") {
            Some(raw) => raw_fields(&*raw).map_err(serde::de::Error::custom)?,
            None => BTreeMap::new(),
        };
        metadata.remove("managedFields");
        let mut json = parse_each(fields);
        json["metadata"] = parse_each(metadata);
        Ok(Self { metadata: ObjectMeta::deserialize(&json["metadata"]).map_err(serde::de::Error::custom)?, json })
    }
}

fn raw_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Box<RawValue>>, D::Error> {
    BTreeMap::deserialize(deserializer)
}

fn parse_each(fields: BTreeMap<String, Box<RawValue>>) -> Value {
    fields.into_iter().map(|(name, raw)| (name, serde_json::from_str::<Value>(raw.get()).unwrap_or_default())).collect()
}

impl kube::Resource for Object {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
