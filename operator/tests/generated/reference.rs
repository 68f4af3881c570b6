//! The API reference, made from the CRDs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde_json::Value;
use trainyard_api::common::{JobStatus, PodSpec, PodTemplate, ReplicaSpec, RunPolicy};
use trainyard_engine::kinds::KINDS;

/// A type that several kinds have. Wherever a schema has just its fields, the reference links to its one section.
struct Shared {
    name: String,
    fields: Vec<String>,
    /// What stands in place of a table, for one of Kubernetes' own types.
    note: Option<&'static str>,
    /// Its schema in the first CRD that has it.
    schema: Option<Value>,
}

impl Shared {
    fn of<T: JsonSchema>(note: Option<&'static str>) -> Self {
        let fields = fields(schemars::schema_for!(T).as_value()).into_keys().collect();
        Self { name: T::schema_name().into(), fields, note, schema: None }
    }

    /// Adds a field that the CRDs have beside those of the Rust type.
    fn with(mut self, field: &str) -> Self {
        self.fields.push(field.to_owned());
        self.fields.sort();
        self
    }
}

const POD_SPEC_NOTE: &str = "Kubernetes' own PodSpec. The names of its fields and of its containers' are checked \
when the job is applied, and anything deeper when a pod is made. Every container needs a name and an image.";

pub fn render(regenerate: &str) -> String {
    let mut shared = [
        Shared::of::<ReplicaSpec>(None),
        Shared::of::<RunPolicy>(None).with("supervision"),
        Shared::of::<JobStatus>(None).with("training"),
        Shared::of::<PodTemplate>(Some(
            "A pod's `metadata` (labels, annotations and finalizers) and its [`spec`](#podspec).",
        )),
        Shared::of::<PodSpec>(Some(POD_SPEC_NOTE)),
    ];
    let mut sections = Vec::new();
    for kind in KINDS {
        let crd = serde_json::to_value((kind.crd)()).unwrap();
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let head = format!("`apiVersion: {}`. {}", kind.resource.api_version, description(schema));
        sections.push((kind.resource.kind.to_owned(), format!("{head}\n\n{}", table(schema, &mut shared))));
    }
    for position in 0..shared.len() {
        let body = match (shared[position].note, shared[position].schema.clone()) {
            (Some(note), _) => format!("{note}\n"),
            (None, schema) => table(&schema.expect("some kind has each shared type"), &mut shared),
        };
        sections.push((shared[position].name.clone(), body));
    }
    let contents: Vec<_> = sections.iter().map(|(name, _)| link(name)).collect();
    let sections: Vec<_> = sections.iter().map(|(name, body)| format!("## {name}\n\n{body}")).collect();
    format!(
        "# API reference\n\nThis page and `manifests/crds/` are generated from the types in `api/`:\n\n\
         ```sh\n{regenerate}\n```\n\n\
         In a field's path, `[]` is each item of a list and `*` each key of a map.\n\n{}\n\n{}",
        contents.join(" · "),
        sections.join("\n"),
    )
}

fn table(schema: &Value, shared: &mut [Shared]) -> String {
    format!("| Field | Type | Description |\n|---|---|---|\n{}", rows("", schema, shared).concat())
}

fn rows(prefix: &str, parent: &Value, shared: &mut [Shared]) -> Vec<String> {
    let mut all = Vec::new();
    for (name, field) in fields(parent) {
        let path = format!("{prefix}{name}");
        let (mut inner, mut suffix, mut type_) = (field, String::new(), String::new());
        while let Some((element, step, words)) = element(inner) {
            (inner, suffix, type_) = (element, suffix + step, type_ + words);
        }
        let known = shared.iter_mut().find(|known| fields(inner).into_keys().eq(known.fields.iter().cloned()));
        let is_shared = known.is_some();
        type_ += &known.map_or_else(
            || plain_type(inner),
            |known| {
                known.schema.get_or_insert_with(|| inner.clone());
                link(&known.name)
            },
        );
        if parent["required"].as_array().is_some_and(|required| required.contains(&name.into())) {
            type_ += ", required";
        }
        all.push(format!("| `{path}` | {type_} | {} |\n", description(field)));
        // Fields without descriptions are those of Kubernetes' own types.
        if !is_shared && fields(inner).values().any(|field| !description(field).is_empty()) {
            all.extend(rows(&format!("{path}{suffix}."), inner, shared));
        }
    }
    all
}

fn fields(schema: &Value) -> BTreeMap<String, &Value> {
    schema["properties"].as_object().into_iter().flatten().map(|(name, field)| (name.clone(), field)).collect()
}

/// What a list or a map holds, with its step in a path and its words in a type.
fn element(schema: &Value) -> Option<(&Value, &'static str, &'static str)> {
    let items = schema.get("items").map(|items| (items, "[]", "list of "));
    items.or_else(|| schema.get("additionalProperties").map(|values| (values, ".*", "map of ")))
}

fn plain_type(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        let names = values.iter().filter_map(Value::as_str).filter(|name| !name.is_empty());
        return names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    }
    let maximum = schema["maximum"].as_f64().filter(|&maximum| maximum < i32::MAX.into());
    match (schema["type"].as_str(), schema["minimum"].as_f64(), maximum) {
        (None, Some(_), _) => "quantity".to_owned(),
        (None, None, _) => "any".to_owned(),
        (Some(type_), Some(min), Some(max)) => format!("{type_}, {min} to {max}"),
        (Some(type_), Some(min), None) => format!("{type_} ≥ {min}"),
        _ if schema["format"] == "date-time" => "time".to_owned(),
        (Some(type_), None, _) => type_.to_owned(),
    }
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('|', r"\|")
}

fn link(name: &str) -> String {
    format!("[{name}](#{})", name.to_lowercase())
}
