//! The whole schema of a pod's spec. The CRDs accept any field in its deep structures, to stay small.

use k8s_openapi::api::core::v1::PodSpec;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps as Schema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

/// Deep fields that Kubernetes has added since the version whose types are compiled in, up to 1.37. Each is listed with
/// the fields that may hold it.
const NEWER_FIELDS: [(&str, &[&str]); 7] = [
    ("bindMountOptions", &["volumeMounts"]),
    ("defaultUser", &["configMap", "downwardAPI", "projected", "secret"]),
    ("fileKeyRef", &["valueFrom"]),
    ("mode", &["emptyDir", "grpc"]),
    ("podCertificate", &["sources"]),
    ("protocol", &["httpGet"]),
    ("user", &["clusterTrustBundle", "items", "serviceAccountToken"]),
];

/// Completes a CRD's schema of a pod's spec with the structures that it leaves open.
pub fn complete(from_crd: &Schema) -> Option<Schema> {
    let generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = json!(from_crd);
    fill_in(&mut schema, generator.into_root_schema_for::<PodSpec>().as_value());
    add_newer_fields(&mut schema, "");
    serde_json::from_value(schema).ok()
}

fn fill_in(ours: &mut Value, kubernetes: &Value) {
    if ours["x-kubernetes-preserve-unknown-fields"] == true && kubernetes["properties"].is_object() {
        return ours.clone_from(kubernetes);
    }
    if let Some(item) = ours.get_mut("items") {
        fill_in(item, &kubernetes["items"]);
    }
    for (name, field) in ours.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        fill_in(field, &kubernetes["properties"][name]);
    }
}

/// `holder` is the name of the field that has this schema, or whose items have it.
fn add_newer_fields(schema: &mut Value, holder: &str) {
    if let Some(item) = schema.get_mut("items") {
        add_newer_fields(item, holder);
    }
    let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) else { return };
    for (name, field) in fields.iter_mut() {
        add_newer_fields(field, name);
    }
    for (name, _) in NEWER_FIELDS.iter().filter(|(_, holders)| holders.contains(&holder)) {
        fields.entry(*name).or_insert(json!({ "x-kubernetes-preserve-unknown-fields": true }));
    }
}
