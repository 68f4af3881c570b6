//! The patch that `kubectl apply` sends: it sets what a manifest has, removes what the manifest had the last time and
//! no longer has, and leaves what others have set.
//!
//! Kubernetes' own types take a strategic merge patch, in which the items of some lists are merged by a key. The
//! server's `OpenAPI` document says which lists those are. Custom resources take a JSON merge patch, which replaces a
//! list whole.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

const STRATEGIC: &str = "application/strategic-merge-patch+json";

/// One type or field in an `OpenAPI` document.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    document: &'a Value,
    node: &'a Value,
}

impl<'a> Schema<'a> {
    /// Knows no list to merge, and so gives a JSON merge patch.
    pub const NONE: Schema<'static> = Schema { document: &Value::Null, node: &Value::Null };

    /// The schema of a kind in the document of its API version, if that kind takes a strategic merge patch.
    pub fn of_kind(document: &'a Value, kind: &str) -> Option<Self> {
        let mut patches = document["paths"].as_object()?.values().map(|path| &path["patch"]);
        let patch = patches.find(|patch| patch["x-kubernetes-group-version-kind"]["kind"] == kind)?;
        patch["requestBody"]["content"].get(STRATEGIC)?;
        Some(Self { document, node: &patch["responses"]["200"]["content"]["application/json"]["schema"] })
    }

    fn field(self, name: &str) -> Self {
        Self { node: &self.definition()["properties"][name], ..self }
    }

    fn item(self) -> Self {
        Self { node: &self.node["items"], ..self }
    }

    /// Follows a reference to a named type. One that has a description beside it is wrapped in `allOf`.
    fn definition(self) -> &'a Value {
        let reference = self.node["$ref"].as_str().or(self.node["allOf"][0]["$ref"].as_str());
        reference.and_then(|reference| self.document.pointer(reference.strip_prefix('#')?)).unwrap_or(self.node)
    }

    fn has_strategy(self, strategy: &str) -> bool {
        self.node["x-kubernetes-patch-strategy"].as_str().is_some_and(|all| all.split(',').any(|one| one == strategy))
    }
}

/// Turns a manifest into the patch, given the manifest that was applied last.
pub fn from_manifest(mut manifest: Value, last: &Value, schema: Schema<'_>) -> Value {
    add_directives(&mut manifest, last, schema, false);
    manifest
}

/// With `retain_keys`, the object is a choice among its fields, such as a volume's source. Changing it then also
/// removes the fields that the server filled in for the earlier choice.
fn add_directives(object: &mut Value, last: &Value, schema: Schema<'_>, retain_keys: bool) {
    let is_changed = object != last;
    let Some(fields) = object.as_object_mut() else { return };
    let mut directives = Map::new();
    if retain_keys && is_changed {
        let kept = fields.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name.as_str());
        directives.insert("$retainKeys".to_owned(), kept.collect());
    }
    for (name, value) in fields.iter_mut() {
        let field = schema.field(name);
        match value {
            Value::Array(items) if field.has_strategy("merge") => {
                let last_items = last[name].as_array().map_or(&[][..], Vec::as_slice);
                directives.extend(merge_list(name, items, last_items, field));
            }
            _ => add_directives(value, &last[name], field, field.has_strategy("retainKeys")),
        }
    }
    for name in last.as_object().into_iter().flat_map(Map::keys) {
        fields.entry(name).or_insert(Value::Null);
    }
    fields.extend(directives);
}

/// Adds the deletions to a list that the server merges, and returns the directives that go beside the list.
fn merge_list(name: &str, items: &mut Vec<Value>, last: &[Value], schema: Schema<'_>) -> Option<(String, Value)> {
    let Some(key) = schema.node["x-kubernetes-patch-merge-key"].as_str() else {
        let dropped: Vec<_> = last.iter().filter(|item| !items.contains(item)).collect();
        return (!dropped.is_empty()).then(|| (format!("$deleteFromPrimitiveList/{name}"), json!(dropped)));
    };
    let keys: HashSet<Value> = items.iter().map(|item| item[key].clone()).collect();
    let last_keys: HashSet<&Value> = last.iter().map(|item| &item[key]).collect();
    if keys.len() < items.len() || last_keys.len() < last.len() {
        // Items that share a key, such as one port for TCP and for UDP, would be merged into one.
        items.push(json!({ "$patch": "replace" }));
        return None;
    }
    let order: Value = items.iter().map(|item| json!({ key: item[key] })).collect();
    for item in items.iter_mut() {
        let before = last.iter().find(|before| before[key] == item[key]).unwrap_or(&Value::Null);
        add_directives(item, before, schema.item(), schema.has_strategy("retainKeys"));
    }
    let dropped = last.iter().filter(|before| !keys.contains(&before[key]));
    items.extend(dropped.map(|before| json!({ "$patch": "delete", key: before[key] })));
    (!keys.is_empty()).then(|| (format!("$setElementOrder/{name}"), order))
}
