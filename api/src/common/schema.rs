//! Schemas for the Kubernetes types that jobs embed.
//!
//! They spell out the field names that people type, so that a misspelt one is refused, and accept any field in deep
//! structures. That keeps a CRD small, and the API server checks the rest when the pod is created.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::names::MAX_NAME_LENGTH;

/// The most containers, and the most init containers, in a pod. CEL's cost estimate needs a bound.
const MAX_CONTAINERS: u32 = 64;

/// An object with any fields. Like the other public functions here, it is meant for `#[schemars(schema_with)]`.
pub fn open_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

/// A list of objects with any fields.
pub fn open_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "array", "items": open_object(generator) })
}

/// A map from resource name to quantity. A quantity has no type, since int-or-string would refuse `cpu: 0.5`.
pub fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {
            "x-kubernetes-preserve-unknown-fields": true,
            "minimum": 0,
            "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        },
    })
}

/// The metadata of an embedded object.
pub fn metadata(_: &mut SchemaGenerator) -> Schema {
    object(&[
        ("name generateName namespace creationTimestamp", scalar("string")),
        ("labels annotations", string_map()),
        ("finalizers", list(&scalar("string"))),
    ])
}

pub(super) fn pod_template(generator: &mut SchemaGenerator) -> Schema {
    let template = object(&[("metadata", metadata(generator)), ("spec", pod_spec(generator))]);
    with(template, [("required", json!(["spec"]))])
}

pub(super) fn pod_spec(generator: &mut SchemaGenerator) -> Schema {
    let containers = containers(generator);
    let spec = object(&[
        ("containers", with(containers.clone(), [("minItems", json!(1))])),
        ("initContainers", containers),
        ("resources", resources(generator)),
        ("overhead", quantities(generator)),
        ("nodeSelector", string_map()),
        ("activeDeadlineSeconds priority terminationGracePeriodSeconds", scalar("integer")),
        ("affinity dnsConfig os schedulingGroup securityContext workloadRef", open_object(generator)),
        (
            "dnsPolicy hostname hostnameOverride nodeName preemptionPolicy priorityClassName restartPolicy \
             runtimeClassName schedulerName serviceAccount serviceAccountName subdomain",
            scalar("string"),
        ),
        (
            "automountServiceAccountToken enableServiceLinks hostIPC hostNetwork hostPID hostUsers setHostnameAsFQDN \
             shareProcessNamespace",
            scalar("boolean"),
        ),
        (
            "ephemeralContainers evictionResponders hostAliases imagePullSecrets readinessGates resourceClaims \
             schedulingGates tolerations topologySpreadConstraints volumes",
            open_objects(generator),
        ),
    ]);
    with(spec, [("required", json!(["containers"]))])
}

fn containers(generator: &mut SchemaGenerator) -> Schema {
    let name = json_schema!({
        "type": "string", "maxLength": MAX_NAME_LENGTH, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
    });
    let variable = object(&[("name value", scalar("string")), ("valueFrom", open_object(generator))]);
    let port = object(&[("name hostIP protocol", scalar("string")), ("containerPort hostPort", scalar("integer"))]);
    let container = object(&[
        ("name", name),
        ("args command", list(&scalar("string"))),
        ("env", list(&with(variable, [("required", json!(["name"]))]))),
        ("ports", list(&with(port, [("required", json!(["containerPort"]))]))),
        ("resources", resources(generator)),
        ("stdin stdinOnce tty", scalar("boolean")),
        ("lifecycle livenessProbe readinessProbe securityContext startupProbe", open_object(generator)),
        ("envFrom resizePolicy restartPolicyRules volumeDevices volumeMounts", open_objects(generator)),
        (
            "image imagePullPolicy restartPolicy terminationMessagePath terminationMessagePolicy workingDir",
            scalar("string"),
        ),
    ]);
    let has_image = json!([{
        "rule": "has(self.image) && self.image != ''",
        "message": "set the image that this container runs",
        "fieldPath": ".image",
        "reason": "FieldValueRequired",
    }]);
    json_schema!({
        "type": "array",
        "maxItems": MAX_CONTAINERS,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
        "items": with(container, [("required", json!(["name"])), ("x-kubernetes-validations", has_image)]),
    })
}

fn resources(generator: &mut SchemaGenerator) -> Schema {
    object(&[("limits requests", quantities(generator)), ("claims", open_objects(generator))])
}

/// An object's schema. Each entry has field names, separated by spaces, and the schema that those fields share.
fn object(fields: &[(&str, Schema)]) -> Schema {
    let properties: Map<String, Value> = fields
        .iter()
        .flat_map(|(names, schema)| names.split(' ').map(|name| (name.to_owned(), schema.as_value().clone())))
        .collect();
    json_schema!({ "type": "object", "properties": properties })
}

fn with<const N: usize>(mut schema: Schema, keywords: [(&str, Value); N]) -> Schema {
    schema.ensure_object().extend(keywords.map(|(keyword, value)| (keyword.to_owned(), value)));
    schema
}

fn scalar(type_: &str) -> Schema {
    json_schema!({ "type": type_ })
}

fn list(item: &Schema) -> Schema {
    json_schema!({ "type": "array", "items": item })
}

fn string_map() -> Schema {
    json_schema!({ "type": "object", "additionalProperties": { "type": "string" } })
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Container, PodSpec};
    use schemars::JsonSchema;

    use super::*;

    fn assert_covers<T: JsonSchema>(ours: &Value) {
        let theirs = T::json_schema(&mut SchemaGenerator::default());
        for (name, field) in theirs.as_value()["properties"].as_object().unwrap() {
            let type_ = field.get("type").cloned().unwrap_or_else(|| json!("object"));
            assert_eq!(ours["properties"][name]["type"], type_, "{name}");
        }
    }

    #[test]
    fn every_field_of_a_pod_and_a_container_is_there_with_its_type() {
        let spec = pod_spec(&mut SchemaGenerator::default()).to_value();
        assert_covers::<PodSpec>(&spec);
        assert_covers::<Container>(&spec["properties"]["containers"]["items"]);
    }
}
