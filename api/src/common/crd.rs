//! Helpers that complete a CRD which kube has derived from a type.

pub use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, ValidationRule,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};

use super::keys;

/// The category of every kind, so that `kubectl get training` lists them together.
pub const CATEGORY: &str = "training";

/// A CEL rule, with a sentence that says what to change.
pub fn rule(rule: impl Into<String>, message: impl Into<String>) -> ValidationRule {
    ValidationRule { rule: rule.into(), message: Some(message.into()), ..ValidationRule::default() }
}

/// Marks a CRD as served by Trainyard, puts it in the [`CATEGORY`], and adds rules about the whole object.
///
/// Those rules apply only when a job is created. The API server checks a rule at the root on every update, so one that
/// always applied would make a job stored under a looser schema impossible to update or delete.
pub fn finish(mut crd: CustomResourceDefinition, create_rules: Vec<ValidationRule>) -> CustomResourceDefinition {
    crd.metadata.labels.get_or_insert_default().insert(keys::SERVED_LABEL.to_owned(), "true".to_owned());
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
