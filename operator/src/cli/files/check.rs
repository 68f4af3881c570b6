//! What the API server would say to a job: its kind's CRD schema is walked, and its kind's validator stands in for
//! the CEL rules, which tests hold to it.

use std::collections::HashMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use regex::Regex;
use serde_json::{Map, Value, json};
use trainyard_api::common::{Problem, crd};
use trainyard_engine::blueprint::Blueprint;
use trainyard_engine::kinds::{ClusterInfo, Input, Kind, Settings};
use trainyard_engine::resource::POD_GROUPS;

use super::{Document, join};

/// Stands for the five characters that the API server adds to a `generateName`.
const GENERATED: &str = "xxxxx";
const LONGEST_GENERATE_NAME: usize = 58;
const NO_UID: &str = "00000000-0000-0000-0000-000000000000";
const SUBDOMAIN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const LABEL: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
/// The key of a label, or in any case of an annotation.
const KEY: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?\
                   [A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

/// The blueprint of a job as it would be stored in `namespace` of a cluster with this gang scheduler, or all that is
/// wrong with it.
pub fn check(
    kind: &'static Kind,
    document: &Document,
    namespace: &str,
    gang_scheduler: Option<&str>,
) -> Result<Blueprint, Vec<String>> {
    let schema = schema_of((kind.crd)()).ok_or_else(|| vec![document.remark("", cannot_check("schema"))])?;
    let placed = |problems: &[Problem]| problems.iter().map(|it| document.remark(&it.field, &it.message)).collect();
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
    if !walk.problems.is_empty() {
        return Err(placed(&walk.problems));
    }
    job["metadata"]["namespace"] = namespace.into();
    job["metadata"]["uid"] = NO_UID.into();
    let stored = kind.read_job(&job.to_string()).map_err(|error| vec![document.remark("metadata", error)])?;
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
        Ok(blueprint) if blueprint.problems.is_empty() => Ok(blueprint),
        Ok(blueprint) => Err(placed(&blueprint.problems)),
        Err(problem) => Err(placed(&[problem])),
    }
}

/// What could not be checked must not pass for valid.
fn cannot_check(part: &str) -> String {
    format!("cannot be checked, since Trainyard cannot read its own {part} for it: please report this")
}

/// A CRD's schema, with the fields that the API server knows of by itself.
fn schema_of(mut definition: CustomResourceDefinition) -> Option<Schema> {
    let mut root = std::mem::take(crd::schema_at(&mut definition, "")?);
    let (text, open) = (json!({ "type": "string" }), json!({ "x-kubernetes-preserve-unknown-fields": true }));
    let label = json!({ "type": "string", "maxLength": 63, "pattern": LABEL });
    let mut metadata = json!({
        "name": { "type": "string", "maxLength": 253, "pattern": SUBDOMAIN },
        "generateName": text,
        "namespace": text,
        "labels": { "type": "object", "additionalProperties": label },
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

#[derive(Default)]
struct Walk {
    problems: Vec<Problem>,
    patterns: HashMap<String, Option<Regex>>,
}

impl Walk {
    fn refuse(&mut self, path: &str, message: impl Into<String>) {
        self.problems.push(Problem::shape(path, message));
    }

    /// Checks a value, and as the API server does, drops its nulls and fills in its defaults.
    fn value(&mut self, schema: &Schema, value: &mut Value, path: &str) {
        if let Some(message) = wrong_type(schema, value).or_else(|| wrong_choice(schema, value)) {
            return self.refuse(path, message);
        }
        match value {
            Value::Object(fields) => self.object(schema, fields, path),
            Value::Array(items) => self.list(schema, items, path),
            Value::String(text) => self.text(schema, text, path),
            Value::Number(number) => match (number.as_f64().unwrap_or_default(), schema.minimum, schema.maximum) {
                (it, Some(least), _) if it < least => {
                    self.refuse(path, format!("{it} is too low: use {least} or more"));
                }
                (it, _, Some(most)) if it > most => self.refuse(path, format!("{it} is too high: use {most} or less")),
                _ => {}
            },
            Value::Bool(_) | Value::Null => {}
        }
    }

    fn object(&mut self, schema: &Schema, fields: &mut Map<String, Value>, path: &str) {
        let known = || schema.properties.iter().flatten();
        let of = |name: &str| match &schema.additional_properties {
            Some(JSONSchemaPropsOrBool::Schema(any)) => Some(&**any),
            _ => schema.properties.as_ref()?.get(name),
        };
        fields.retain(|name, value| !value.is_null() || of(name).is_none());
        for (name, default) in known().filter_map(|(name, field)| Some((name, field.default.as_ref()?))) {
            fields.entry(name).or_insert_with(|| default.0.clone());
        }
        self.size(fields.len(), (schema.min_properties, schema.max_properties), "entries", path);
        let mut meant = Vec::new();
        for (name, value) in fields.iter_mut() {
            match path {
                "metadata.labels" => self.pattern(KEY, name, &join(path, name)),
                "metadata.annotations" => self.pattern(KEY, &name.to_lowercase(), &join(path, name)),
                _ => {}
            }
            match of(name) {
                Some(field) => self.value(field, value, &join(path, name)),
                None if schema.x_kubernetes_preserve_unknown_fields == Some(true) => {}
                None => {
                    let near = nearest(name, known().map(|(name, _)| name.as_str()));
                    let fix = near
                        .map_or("check its spelling and indentation".to_owned(), |it| format!("did you mean {it}?"));
                    self.refuse(&join(path, name), format!("unknown field: {fix}"));
                    meant.extend(near);
                }
            }
        }
        for name in schema.required.iter().flatten() {
            if !fields.contains_key(name) && !meant.contains(&name.as_str()) {
                self.refuse(&join(path, name), "is required: add it");
            }
        }
    }

    fn list(&mut self, schema: &Schema, items: &mut [Value], path: &str) {
        self.size(items.len(), (schema.min_items, schema.max_items), "items", path);
        let mut seen = std::collections::HashSet::new();
        for (index, item) in items.iter_mut().enumerate() {
            let path = format!("{path}[{index}]");
            if let Some(JSONSchemaPropsOrArray::Schema(of_items)) = &schema.items {
                self.value(of_items, item, &path);
            }
            let Some(keys) = &schema.x_kubernetes_list_map_keys else { continue };
            let identity: Vec<String> =
                keys.iter().filter_map(|key| Some(format!("{key} {}", item.get(key)?))).collect();
            if !identity.is_empty() && !seen.insert(identity.clone()) {
                self.refuse(&path, format!("an earlier item has the {}: make them differ", identity.join(" and ")));
            }
        }
    }

    fn text(&mut self, schema: &Schema, text: &str, path: &str) {
        self.size(text.chars().count(), (schema.min_length, schema.max_length), "characters", path);
        if let Some(pattern) = &schema.pattern {
            self.pattern(pattern, text, path);
        }
    }

    fn pattern(&mut self, pattern: &str, text: &str, path: &str) {
        let Some(regex) = self.patterns.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok()) else {
            return self.refuse(path, cannot_check("pattern"));
        };
        if !regex.is_match(text) {
            // People know the common patterns better by what they allow.
            let fix = match pattern {
                KEY => "use a key such as team or example.com/team, with at most 63 characters after the /",
                LABEL => "use letters and digits, with -, _ or . between them",
                it if it.contains("[KMGTPE]i") => "use a quantity, such as 2, 500m or 16Gi",
                it if it.starts_with("^[a-z0-9]([-a-z0-9]*") => "use lowercase letters and digits, with - between them",
                it => &format!("it must match {it}"),
            };
            self.refuse(path, format!("{text:?} is not valid: {fix}"));
        }
    }

    fn size(&mut self, size: usize, bounds: (Option<i64>, Option<i64>), unit: &str, path: &str) {
        match (i64::try_from(size).unwrap_or(i64::MAX), bounds) {
            (size, (Some(least), _)) if size < least => {
                self.refuse(path, format!("has {size} {unit}: give at least {least}"));
            }
            (size, (_, Some(most))) if size > most => {
                self.refuse(path, format!("has {size} {unit}: give at most {most}"));
            }
            _ => {}
        }
    }
}

fn wrong_type(schema: &Schema, value: &Value) -> Option<String> {
    let (fits, wanted) = match schema.type_.as_deref() {
        Some("string") if value.is_number() || value.is_boolean() => {
            return Some(format!("must be a string, but reads as {value}: put it in quotes"));
        }
        Some("string") => (value.is_string(), "a string"),
        Some("integer") => (value.is_i64(), "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("array") => (value.is_array(), "a list"),
        Some("object") => (value.is_object(), "a map"),
        _ if schema.x_kubernetes_int_or_string == Some(true) => {
            (value.is_i64() || value.is_string(), "a whole number or a string")
        }
        _ => return None,
    };
    (!fits).then(|| match value {
        Value::Array(_) => format!("must be {wanted}, not a list"),
        Value::Object(_) => format!("must be {wanted}, not a map"),
        Value::String(_) => format!("must be {wanted}, not the string {value}"),
        _ => format!("must be {wanted}, not {value}"),
    })
}

fn wrong_choice(schema: &Schema, value: &Value) -> Option<String> {
    let choices = schema.enum_.as_ref().filter(|choices| choices.iter().all(|choice| choice.0 != *value))?;
    let names: Vec<&str> = choices.iter().filter_map(|choice| choice.0.as_str()).filter(|it| !it.is_empty()).collect();
    Some(format!("{value} is not valid: use one of {}", names.join(", ")))
}

/// The known name that is a slip of the hand away.
fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = known.map(|it| (strsim::osa_distance(&it.to_lowercase(), &name.to_lowercase()), it));
    distances.min().filter(|(distance, _)| *distance <= name.len().div_ceil(4)).map(|(_, it)| it)
}

#[cfg(test)]
mod tests {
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
                    "pattern" => drop(Regex::new(value.as_str().unwrap()).unwrap()),
                    "format" => assert!(value == "int64" || schema["maximum"].is_number(), "{schema}"),
                    "x-kubernetes-list-type" => assert_ne!(value, "set"),
                    other => assert!(known.split(' ').any(|it| it == other), "{other}"),
                }
            }
        }
    }
}
