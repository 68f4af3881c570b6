//! Helpers that complete a CRD which kube has derived from a type.

pub use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, ValidationRule,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Supervision, Training, keys};

/// The category of every kind, so that `kubectl get training` lists them together.
pub const CATEGORY: &str = "training";

/// Rises with each release whose CRDs have new fields, so that an operator can tell that a CRD is older than itself.
pub const REVISION: u32 = 2;

/// The fields that every kind's `runPolicy` has beside those of [`RunPolicy`](super::RunPolicy), which cannot grow. They
/// are written as a kind of their own only so that kube derives their schemas.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "trainyard.dev", version = "v1", kind = "Additions", status = "StatusAdditions")]
struct RunPolicyAdditions {
    /// How the operator watches the training, and what it does about the nodes on which the job keeps failing.
    supervision: Option<Supervision>,
}

/// The fields that every kind's common status has beside those of [`JobStatus`](super::JobStatus).
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct StatusAdditions {
    /// How the training inside the job's pods is going.
    training: Option<Training>,
}

/// A CEL rule, with a sentence that says what to change.
pub fn rule(rule: impl Into<String>, message: impl Into<String>) -> ValidationRule {
    ValidationRule { rule: rule.into(), message: Some(message.into()), ..ValidationRule::default() }
}

/// Marks a CRD as served by Trainyard, puts it in the [`CATEGORY`], and adds the fields that all kinds have gained, and
/// rules about the whole object.
///
/// Those rules apply only when a job is created. The API server checks a rule at the root on every update, so one that
/// always applied would make a job stored under a looser schema impossible to update or delete.
pub fn finish(mut crd: CustomResourceDefinition, create_rules: Vec<ValidationRule>) -> CustomResourceDefinition {
    let labels = crd.metadata.labels.get_or_insert_default();
    labels.insert(keys::SERVED_LABEL.to_owned(), "true".to_owned());
    labels.insert(keys::REVISION_LABEL.to_owned(), REVISION.to_string());
    add_shared_fields(&mut crd);
    crd.spec.names.categories = Some(vec![CATEGORY.to_owned()]);
    let create_only = |rule: ValidationRule| ValidationRule {
        rule: format!("oldSelf.hasValue() || ({})", rule.rule),
        optional_old_self: Some(true),
        ..rule
    };
    add_rules(&mut crd, "", create_rules.into_iter().map(create_only));
    if let Some(spec) = schema_at(&mut crd, "spec") {
        walk(spec, &mut drop_nulls);
        walk(spec, &mut bound_int32);
    }
    if let Some(root) = schema_at(&mut crd, "") {
        walk(root, &mut |schema| {
            // The API server warns of formats that it does not know.
            schema.format.take_if(|format| format.starts_with("uint"));
            if let Some(description) = &mut schema.description {
                *description = description.replace('\n', " ");
            }
        });
    }
    crd
}

fn add_shared_fields(crd: &mut CustomResourceDefinition) {
    let mut additions = Additions::crd();
    let common_status = if schema_at(crd, "status.common").is_some() { "status.common" } else { "status" };
    for (source, target) in [("spec", "spec.runPolicy"), ("status", common_status)] {
        let fields = schema_at(&mut additions, source).and_then(|schema| schema.properties.take());
        if let Some(schema) = schema_at(crd, target) {
            schema.properties.get_or_insert_default().extend(fields.into_iter().flatten());
        }
    }
}

/// Adds rules to the field at a path. [`schema_at`] describes the form of the path.
pub fn add_rules(crd: &mut CustomResourceDefinition, path: &str, rules: impl IntoIterator<Item = ValidationRule>) {
    let schema = schema_at(crd, path);
    debug_assert!(schema.is_some(), "the schema has no {path}");
    if let Some(schema) = schema {
        for rule in rules {
            schema.x_kubernetes_validations.get_or_insert_default().push(rule);
        }
    }
}

/// The schema at a path such as `spec.tasks.*.name`, where `*` is every item of a list or value of a map.
pub fn schema_at<'a>(crd: &'a mut CustomResourceDefinition, path: &str) -> Option<&'a mut JSONSchemaProps> {
    let root = crd.spec.versions.first_mut()?.schema.as_mut()?.open_api_v3_schema.as_mut()?;
    path.split_terminator('.').try_fold(root, |schema, step| match step {
        "*" => element(schema),
        name => schema.properties.as_mut()?.get_mut(name),
    })
}

fn element(schema: &mut JSONSchemaProps) -> Option<&mut JSONSchemaProps> {
    match (&mut schema.items, &mut schema.additional_properties) {
        (Some(JSONSchemaPropsOrArray::Schema(element)), _) | (_, Some(JSONSchemaPropsOrBool::Schema(element))) => {
            Some(element)
        }
        _ => None,
    }
}

fn walk(schema: &mut JSONSchemaProps, visit: &mut impl FnMut(&mut JSONSchemaProps)) {
    visit(schema);
    for field in schema.properties.iter_mut().flat_map(|fields| fields.values_mut()) {
        walk(field, visit);
    }
    if let Some(element) = element(schema) {
        walk(element, visit);
    }
}

/// The API server drops a null from a field that is not nullable, so rules and decoders never meet one.
fn drop_nulls(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
}

/// The API server does not check a number against its format, and one that overflows would make the job undecodable.
fn bound_int32(schema: &mut JSONSchemaProps) {
    // Clients written in Go read either as int32.
    if matches!(schema.format.as_deref(), Some("int32" | "uint32")) {
        schema.maximum.get_or_insert(i32::MAX.into());
    }
}
