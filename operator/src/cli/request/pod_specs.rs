//! Editing the pod specs in a job of any kind.

use serde_json::{Map, Value};

pub type Fields = Map<String, Value>;

/// Each kind keeps its pod specs in another place, but only they have a list of containers.
pub fn within(value: &mut Value) -> Vec<&mut Fields> {
    match value {
        Value::Object(fields) => {
            if fields.get("containers").is_some_and(Value::is_array) {
                vec![fields]
            } else {
                fields.values_mut().flat_map(within).collect()
            }
        }
        Value::Array(items) => items.iter_mut().flat_map(within).collect(),
        _ => Vec::new(),
    }
}

pub fn containers(pod_spec: &mut Fields) -> impl Iterator<Item = &mut Fields> {
    pod_spec.get_mut("containers").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Puts an item first in a list, in place of any that has its name. Being first, a variable can be used by the others.
pub fn put(fields: &mut Fields, list: &str, item: Value) {
    let others = fields.get(list).and_then(Value::as_array).into_iter().flatten();
    let others: Vec<_> = others.filter(|other| other["name"] != item["name"]).cloned().collect();
    fields.insert(list.to_owned(), [item].into_iter().chain(others).collect());
}

/// Sets a label or an annotation of a job whose metadata has been checked.
pub fn mark(job: &mut Value, map: &str, key: &str, value: &str) {
    job["metadata"][map][key] = value.into();
}
