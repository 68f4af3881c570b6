//! What the API server would say to a job and to its pods.
//!
//! The job is checked against its kind's CRD schema. The kind's validator takes the place of the CRD's CEL rules, and
//! tests keep the two in agreement.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps as Schema,
};
use serde_json::{Value, json};
use trainyard_api::common::crd;
use trainyard_engine::blueprint::Blueprint;
use trainyard_engine::kinds::{ClusterInfo, Input, Kind, Settings};
use trainyard_engine::resource::POD_GROUPS;

use super::document::Document;
use super::pods::{self, FaultyTemplate};
use super::walk::{Walk, cannot_check};

/// Stands for the five characters that the API server adds to a `generateName`.
const GENERATED: &str = "xxxxx";
const LONGEST_GENERATE_NAME: usize = 58;
const NO_UID: &str = "00000000-0000-0000-0000-000000000000";
const SUBDOMAIN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// A job that the API server and the operator would accept.
pub struct Checked {
    pub blueprint: Blueprint,
    /// The job would fail all the same if it has any of these, because its pods could not be created.
    pub faulty_templates: Vec<FaultyTemplate>,
}

/// Checks a job as if it were stored in `namespace`, on a cluster with this gang scheduler. The error has a line for
/// each problem.
pub fn check(
    kind: &'static Kind,
    document: &Document,
    namespace: &str,
    gang_scheduler: Option<&str>,
) -> Result<Checked, Vec<String>> {
    let schema = schema_of((kind.crd)()).ok_or_else(|| vec![document.message("", cannot_check("schema"))])?;
    let mut job = document.object.clone();
    if let Some(fields) = job.as_object_mut() {
        fields.remove("status");
    }
    let (name, prefix) = (&job["metadata"]["name"], document.text("/metadata/generateName"));
    if (name.is_null() || name == "") && !prefix.is_empty() {
        let prefix: String = prefix.chars().take(LONGEST_GENERATE_NAME).collect();
        job["metadata"]["name"] = (prefix + GENERATED).into();
    }
    let mut walk = Walk::default();
    walk.value(&schema, &mut job, "");
    walk.labels(&job["metadata"]["labels"], "metadata.labels");
    if !walk.problems.is_empty() {
        return Err(document.messages(&walk.problems));
    }
    job["metadata"]["namespace"] = namespace.into();
    job["metadata"]["uid"] = NO_UID.into();
    let stored = kind.read_job(&job.to_string()).map_err(|error| vec![document.message("metadata", error)])?;
    let cluster_info = &ClusterInfo {
        pod_group_apis: gang_scheduler.iter().flat_map(|_| POD_GROUPS).collect(),
        ..ClusterInfo::default()
    };
    let settings = &Settings {
        gang_scheduler: gang_scheduler.map(str::to_owned),
        // Whether the operator allows these is not a property of the manifest.
        allow_dask_external_services: true,
        ..Settings::default()
    };
    match kind.blueprint(&Input { job: &stored.meta, spec: &stored.spec, status: &Value::Null, settings, cluster_info })
    {
        Ok(blueprint) if blueprint.problems.is_empty() => {
            Ok(Checked { faulty_templates: pods::check(&walk.templates, &blueprint), blueprint })
        }
        Ok(blueprint) => Err(document.messages(&blueprint.problems)),
        Err(problem) => Err(document.messages(&[problem])),
    }
}

/// A CRD's schema, completed with the fields that every object has.
fn schema_of(mut definition: CustomResourceDefinition) -> Option<Schema> {
    let mut root = std::mem::take(crd::schema_at(&mut definition, "")?);
    let (text, open) = (json!({ "type": "string" }), json!({ "x-kubernetes-preserve-unknown-fields": true }));
    let mut metadata = json!({
        "name": { "type": "string", "maxLength": 253, "pattern": SUBDOMAIN },
        "generateName": text,
        "namespace": text,
        "labels": { "type": "object", "additionalProperties": text },
        "annotations": { "type": "object", "additionalProperties": text },
    });
    let rest = "creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers generation managedFields \
                ownerReferences resourceVersion selfLink uid";
    for name in rest.split(' ') {
        metadata[name] = open.clone();
    }
    let metadata = json!({ "type": "object", "required": ["name"], "properties": metadata });
    for (name, schema) in [("apiVersion", text.clone()), ("kind", text), ("metadata", metadata)] {
        root.properties.as_mut()?.insert(name.to_owned(), serde_json::from_value(schema).ok()?);
    }
    root.required.get_or_insert_default().push("metadata".to_owned());
    Some(root)
}

#[cfg(test)]
mod tests {
    use trainyard_api::common::Problem;
    use trainyard_engine::kinds::KINDS;

    use super::*;

    #[test]
    fn what_cannot_be_checked_does_not_pass() {
        assert_eq!(schema_of(CustomResourceDefinition::default()), None);
        let mut walk = Walk::default();
        walk.pattern("(", "text", "field");
        assert_eq!(walk.problems, [Problem::shape("field", cannot_check("pattern"))]);
    }

    #[test]
    fn the_walk_knows_all_that_the_schemas_ask_for() {
        let known = "additionalProperties default description enum format items maxItems maxLength maxProperties \
            maximum minItems minLength minProperties minimum pattern properties required title type \
            x-kubernetes-int-or-string x-kubernetes-list-map-keys x-kubernetes-list-type \
            x-kubernetes-preserve-unknown-fields x-kubernetes-validations";
        let mut schemas: Vec<Value> = KINDS.iter().map(|kind| json!(schema_of((kind.crd)()).unwrap())).collect();
        while let Some(schema) = schemas.pop() {
            for (keyword, value) in schema.as_object().unwrap() {
                match keyword.as_str() {
                    "properties" => {
                        let fields = value.as_object().unwrap().iter().filter(|(name, _)| *name != "status");
                        schemas.extend(fields.map(|(_, field)| field.clone()));
                    }
                    "items" | "additionalProperties" => schemas.push(value.clone()),
                    "pattern" => drop(regex::Regex::new(value.as_str().unwrap()).unwrap()),
                    "format" => assert!(value == "int64" || schema["maximum"].is_number(), "{schema}"),
                    "x-kubernetes-list-type" => assert_ne!(value, "set"),
                    other => assert!(known.split(' ').any(|it| it == other), "{other}"),
                }
            }
        }
    }
}
