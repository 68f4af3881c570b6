//! The record of the manifest that was applied last, which kubectl keeps in an annotation of the object.

use serde_json::{Value, json};

use super::patch::{self, Schema};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The API server's limit for all annotations of an object together.
const MOST_ANNOTATION_BYTES: usize = 256 << 10;

/// The patch that applies a manifest to an object.
pub fn patch_for(manifest: &Value, live: &Value, schema: Schema<'_>) -> Value {
    let stored = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last = match stored.and_then(|text| serde_json::from_str(text).ok()) {
        Some(last) => last,
        // An object that has no room for a record is taken to be the manifest's alone, or a file that was removed from
        // a large ConfigMap would stay in it.
        None if record_of(&content(live)).is_none() => {
            let mut whole = content(live);
            whole["metadata"] = json!({});
            whole
        }
        None => Value::Null,
    };
    let mut manifest = recorded(manifest);
    if let (Some(_), Some(Value::Object(annotations))) = (stored, manifest.pointer_mut("/metadata/annotations")) {
        annotations.entry(LAST_APPLIED).or_insert(Value::Null);
    }
    patch::from_manifest(manifest, &last, schema)
}

/// An object without the fields that only the server and `apply` set. A manifest that was exported from a cluster has
/// those fields too.
pub fn content(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return object };
    for field in ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"] {
        metadata.remove(field);
    }
    match metadata.entry("annotations").or_insert(Value::Null) {
        Value::Object(annotations) => drop(annotations.remove(LAST_APPLIED)),
        none @ Value::Null => *none = json!({}),
        _ => {}
    }
    object
}

/// A manifest with a record of itself, if there is room for one.
pub fn recorded(manifest: &Value) -> Value {
    let mut object = content(manifest);
    if let (Some(record), Some(Value::Object(annotations))) =
        (record_of(&object), object.pointer_mut("/metadata/annotations"))
    {
        annotations.insert(LAST_APPLIED.to_owned(), record.into());
    }
    object
}

fn record_of(content: &Value) -> Option<String> {
    let (record, others) = (format!("{content}\n"), content["metadata"]["annotations"].to_string());
    (LAST_APPLIED.len() + record.len() + others.len() <= MOST_ANNOTATION_BYTES).then_some(record)
}
