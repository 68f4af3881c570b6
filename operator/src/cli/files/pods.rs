//! What the API server would say to a job's pods, which it sees only after it has accepted the job.

use std::cell::LazyCell;

use serde_json::{Value, json};
use trainyard_api::common::{JobStatus, Problem, Training};
use trainyard_engine::blueprint::{Blueprint, RoleId};
use trainyard_engine::render;

use super::pod_fields;
use super::pod_values::{self, Field};
use super::walk::{Template, Walk, cannot_check};

/// A pod template whose pods the API server would refuse.
pub struct FaultyTemplate {
    /// Unknown fields and wrong types. The API server finds these before any admission webhook sees the pod.
    pub field_problems: Vec<Problem>,
    /// Wrong values, which an admission webhook might still correct.
    pub value_problems: Vec<Problem>,
    role: Option<RoleId>,
}

impl FaultyTemplate {
    /// The template's first pod, without what exists only once the job does: its owner, and its own ServiceAccount.
    pub fn sample_pod(&self, blueprint: &Blueprint) -> Option<Value> {
        let mut pod = render::pod(blueprint, &JobStatus::default(), &Training::default(), self.role?, 0)?;
        pod["metadata"]["ownerReferences"] = Value::Null;
        pod["spec"]["serviceAccountName"] =
            json!(blueprint.roles[self.role?].template.spec_field("serviceAccountName"));
        Some(pod)
    }
}

pub fn check(templates: &[Template<'_>], blueprint: &Blueprint) -> Vec<FaultyTemplate> {
    let Some(first) = templates.first() else { return Vec::new() };
    // Every template of a kind has the same fields.
    let schema = pod_fields::complete(first.spec_schema);
    let mut walk = Walk::default();
    let mut faulty = Vec::new();
    for Template { path, value, .. } in templates {
        let template = Field { path: path.clone(), value };
        let spec = template.get("spec");
        match &schema {
            Some(schema) => walk.value(schema, &mut spec.value.clone(), &spec.path),
            None => walk.problems.push(Problem::shape(&spec.path, cannot_check("schema"))),
        }
        let field_problems = std::mem::take(&mut walk.problems);
        for labels in [template.get("metadata").get("labels"), spec.get("nodeSelector")] {
            walk.labels(labels.value, &labels.path);
        }
        let mut value_problems = std::mem::take(&mut walk.problems);

        let role = role_of(value, blueprint);
        let added = LazyCell::new(|| role.map(|role| blueprint.parts.wiring(role, 0, &JobStatus::default()).volumes));
        let is_added_volume = |name: &str| added.iter().flatten().any(|volume| volume["name"] == name);
        value_problems.extend(pod_values::problems(&spec, is_added_volume));
        if role.is_some_and(|role| blueprint.roles[role].pod_restart_policy.is_none()) {
            value_problems.extend(pod_values::restart_policy_problems(&spec));
        }
        if !field_problems.is_empty() || !value_problems.is_empty() {
            faulty.push(FaultyTemplate { field_problems, value_problems, role });
        }
    }
    faulty
}

/// A blueprint does not say where in the manifest a role came from, so the role is found by its pod's spec and labels.
fn role_of(template: &Value, blueprint: &Blueprint) -> Option<RoleId> {
    let labels = template["metadata"]["labels"].as_object().filter(|labels| !labels.is_empty());
    blueprint.roles.iter().position(|role| {
        let own_labels = role.template.0.get("metadata").and_then(|metadata| metadata["labels"].as_object());
        role.template.0.get("spec") == template.get("spec") && own_labels.filter(|own| !own.is_empty()) == labels
    })
}
