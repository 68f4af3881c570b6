//! Edits of JSON that a user has written, and that may therefore have any shape.

use serde_json::{Map, Value};

pub type Fields = Map<String, Value>;

/// Edits the object under a key, which is created if it is missing or of another type.
pub fn fields(parent: &mut Fields, key: &str, edit: impl FnOnce(&mut Fields)) {
    let mut child = if let Some(Value::Object(child)) = parent.remove(key) { child } else { Fields::new() };
    edit(&mut child);
    parent.insert(key.to_owned(), child.into());
}

pub fn append(parent: &mut Fields, key: &str, item: Value) {
    match parent.get_mut(key) {
        Some(Value::Array(list)) => list.push(item),
        _ => drop(parent.insert(key.to_owned(), Value::Array(vec![item]))),
    }
}

pub fn put_all(parent: &mut Fields, key: &str, entries: impl IntoIterator<Item = (String, String)>) {
    fields(parent, key, |map| map.extend(entries.into_iter().map(|(key, value)| (key, value.into()))));
}

pub fn put_default(parent: &mut Fields, key: &str, value: Value) {
    if parent.get(key).is_none_or(|present| present.is_null() || present == "") {
        parent.insert(key.to_owned(), value);
    }
}

/// Merges maps, adds to lists what they lack, and replaces any other value.
pub fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(mut top)) => {
            top.retain(|item| !base.contains(item));
            base.extend(top);
        }
        (base, top) => *base = top,
    }
}
