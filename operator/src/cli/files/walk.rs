//! Checks a value against a structural schema, as the API server does. CEL rules are not evaluated.

use std::collections::HashMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use regex::Regex;
use serde_json::{Map, Value};
use trainyard_api::common::{Problem, names};

use super::yaml::join;

const LABEL: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
/// The key of a label. An annotation's key has the same form, but may have upper-case letters anywhere.
const KEY: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?\
                   [A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

/// The message for a fault in Trainyard itself. What could not be checked must not pass as valid.
pub fn cannot_check(part: &str) -> String {
    format!("cannot be checked, since Trainyard cannot read its own {part} for it: please report this")
}

/// An object whose `spec` is a pod's spec.
pub struct Template<'a> {
    pub path: String,
    pub value: Value,
    pub spec_schema: &'a Schema,
}

#[derive(Default)]
pub struct Walk<'a> {
    pub problems: Vec<Problem>,
    /// The pod templates that the walk has come across.
    pub templates: Vec<Template<'a>>,
    patterns: HashMap<String, Option<Regex>>,
}

impl<'a> Walk<'a> {
    fn refuse(&mut self, path: &str, message: impl Into<String>) {
        self.problems.push(Problem::shape(path, message));
    }

    /// Checks a value, and as the API server does, drops its nulls and fills in its defaults.
    pub fn value(&mut self, schema: &'a Schema, value: &mut Value, path: &str) {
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

    fn object(&mut self, schema: &'a Schema, fields: &mut Map<String, Value>, path: &str) {
        let known = || schema.properties.iter().flatten();
        let schema_of = |name: &str| match &schema.additional_properties {
            Some(JSONSchemaPropsOrBool::Schema(any)) => Some(&**any),
            _ => schema.properties.as_ref()?.get(name),
        };
        fields.retain(|name, value| !value.is_null() || schema_of(name).is_none());
        for (name, default) in known().filter_map(|(name, field)| Some((name, field.default.as_ref()?))) {
            fields.entry(name).or_insert_with(|| default.0.clone());
        }
        self.size(fields.len(), (schema.min_properties, schema.max_properties), "entries", path);
        let mut meant = Vec::new();
        for (name, value) in fields.iter_mut() {
            if path == "metadata.annotations" {
                self.pattern(KEY, &name.to_lowercase(), &join(path, name));
            }
            match schema_of(name) {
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
        let is_pod_spec = |spec: &&Schema| spec.properties.iter().any(|fields| fields.contains_key("containers"));
        if let Some(spec_schema) = schema.properties.as_ref().and_then(|fields| fields.get("spec")).filter(is_pod_spec)
        {
            self.templates.push(Template { path: path.to_owned(), value: fields.clone().into(), spec_schema });
        }
    }

    /// Checks the keys and values of a map of labels.
    pub fn labels(&mut self, labels: &Value, path: &str) {
        for (key, value) in labels.as_object().into_iter().flatten() {
            let (path, value) = (join(path, key), value.as_str().unwrap_or_default());
            self.pattern(KEY, key, &path);
            self.size(value.chars().count(), (None, i64::try_from(names::MAX_NAME_LENGTH).ok()), "characters", &path);
            self.pattern(LABEL, value, &path);
        }
    }

    fn list(&mut self, schema: &'a Schema, items: &mut [Value], path: &str) {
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

    pub fn pattern(&mut self, pattern: &str, text: &str, path: &str) {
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

/// The known name of which this one is probably a misspelling.
fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = known.map(|it| (strsim::osa_distance(&it.to_lowercase(), &name.to_lowercase()), it));
    distances.min().filter(|(distance, _)| *distance <= name.len().div_ceil(4)).map(|(_, it)| it)
}
