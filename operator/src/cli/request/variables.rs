//! A user's variables in a container, beside those that the operator sets.

use serde_json::{Value, json};
use trainyard_api::common::{JobStatus, Training};
use trainyard_engine::blueprint::Blueprint;
use trainyard_engine::render;

pub fn variable(name: &str, value: &str) -> Value {
    json!({ "name": name, "value": literal(value) })
}

/// Escapes text for a container's command or variable, in which Kubernetes expands `$(NAME)` and turns `$$` into `$`.
pub fn literal(text: &str) -> String {
    if text.contains("$(") || text.contains("$$") { text.replace('$', "$$") } else { text.to_owned() }
}

/// Whether the operator gives a variable of a template another value.
pub fn is_overridden(blueprint: &Blueprint, name: &str) -> bool {
    definitions(blueprint, name).any(|of_role| of_role.iter().any(|other| Some(other) != of_role.first()))
}

/// Whether the operator gives a variable of a template any value, even the same.
pub fn is_set_again(blueprint: &Blueprint, name: &str) -> bool {
    definitions(blueprint, name).any(|of_role| of_role.len() > 1)
}

/// Every definition of a variable in the first pod of each role.
fn definitions(blueprint: &Blueprint, name: &str) -> impl Iterator<Item = Vec<Value>> {
    let first_pod = |role| render::pod(blueprint, &JobStatus::default(), &Training::default(), role, 0);
    (0..blueprint.roles.len()).filter_map(first_pod).map(move |pod| {
        let variables = pod["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
        variables.filter(|variable| variable["name"] == name).cloned().collect()
    })
}
