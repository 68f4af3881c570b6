//! The objects that come in either encoding.

use serde_json::{Result, Value};
use trainyard_engine::blueprint::Labels;
use trainyard_engine::observed::api_pod::ApiPod;
use trainyard_engine::observed::metadata::{Header, Metadata};
use trainyard_engine::observed::{Object, Pod};
use trainyard_engine::resource::{POD_GROUPS, Resource, WORKLOAD};

use super::bodies::Encoded;
use super::protobuf;

/// Decodes a pod.
pub fn pod<'a>(encoded: &Encoded<'a>) -> Result<(Metadata<'a>, Pod)> {
    let fields: ApiPod<'a> = match encoded {
        Encoded::Json(json) => serde_json::from_str(json)?,
        Encoded::Protobuf(message) => protobuf::decode::<protobuf::Pod>(message)?.into(),
    };
    let pod = Pod::from(&fields);
    Ok((fields.metadata, pod))
}

/// Decodes a Service or a companion.
pub fn object<'a>(resource: &'static Resource, encoded: &Encoded<'a>) -> Result<(Metadata<'a>, Object)> {
    let metadata = encoded.metadata()?;
    let whole = || match encoded {
        Encoded::Json(json) => serde_json::from_str(json),
        // Of these types, only the reply to a write comes as protobuf, and it has only metadata.
        Encoded::Protobuf(_) => Ok(Value::Null),
    };
    let object = if resource == WORKLOAD {
        Object::from_workload(&metadata, &whole()?)
    } else if POD_GROUPS.contains(&resource) {
        Object::from_pod_group(&metadata, &whole()?["status"])
    } else {
        Object::from_metadata(&metadata)
    };
    Ok((metadata, object))
}

/// Whether an object has a label with this key.
pub fn has_label(encoded: &Encoded<'_>, key: &str) -> Result<bool> {
    match encoded {
        Encoded::Protobuf(message) => protobuf::has_label(message, key),
        Encoded::Json(json) => {
            let Header { metadata }: Header<'_, Labels> = serde_json::from_str(json)?;
            Ok(metadata.labels.is_some_and(|labels| labels.contains_key(key)))
        }
    }
}
