//! A job's roles as the pod sets of a Workload.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use trainyard_api::common::PodTemplate;

use crate::blueprint::{Blueprint, Demand, PLACEMENT_ANNOTATION, Resources};
use crate::render;

/// The fields of a pod's spec by which Kueue chooses a flavor, or works out what else the pod costs.
const PLACEMENT_FIELDS: [&str; 5] = ["nodeSelector", "affinity", "tolerations", "runtimeClassName", "resourceClaims"];

pub fn of(blueprint: &Blueprint) -> Vec<Demand> {
    let (mut demands, mut by_template) = (Vec::<Demand>::new(), HashMap::new());
    for (id, role) in blueprint.roles.iter().enumerate() {
        let template = needs(&role.template);
        let shared = blueprint
            .policy
            .merges_equal_roles
            .then(|| *by_template.entry(template.to_string()).or_insert(demands.len()));
        if let Some(demand) = shared.and_then(|position| demands.get_mut(position)) {
            demand.roles.push(id);
            demand.count = demand.count.saturating_add(role.replicas);
        } else {
            let (name, requests) = (role.name.to_lowercase(), Resources::requests(&role.template));
            demands.push(Demand { name, roles: vec![id], count: role.replicas, requests, template });
        }
    }
    // An empty role still gives a shared pod set its name, so that scaling it to 0 does not ask for another.
    demands.retain(|demand| demand.count > 0);
    demands
}

/// A template with only what Kueue reads. Its variables and commands may be large, or secret.
fn needs(template: &PodTemplate) -> Value {
    let mut spec: Map<_, _> = PLACEMENT_FIELDS
        .iter()
        .filter_map(|&field| Some((field.to_owned(), template.spec_field(field)?.clone())))
        .collect();
    spec.insert("containers".to_owned(), containers("container", template.containers()));
    if !template.init_containers().is_empty() {
        spec.insert("initContainers".to_owned(), containers("init", template.init_containers()));
    }
    spec.extend(template.spec_field("resources").map(|stated| ("resources".to_owned(), resources(stated))));
    spec.extend(template.spec_field("overhead").map(|stated| ("overhead".to_owned(), json!(Resources::read(stated)))));

    let annotations = template.0.get("metadata").and_then(|metadata| metadata["annotations"].as_object());
    let for_kueue = annotations.into_iter().flatten().filter(|(key, _)| key.starts_with("kueue.x-k8s.io/"));
    let mut annotations: Map<_, _> = for_kueue.map(|(key, value)| (key.clone(), value.clone())).collect();
    let placement = render::fingerprint(&PLACEMENT_FIELDS.map(|field| template.spec_field(field)));
    annotations.insert(PLACEMENT_ANNOTATION.to_owned(), format!("{placement:x}").into());
    json!({ "metadata": { "annotations": annotations }, "spec": spec })
}

/// Containers get numbered names, so that roles which differ only in those names have equal needs.
fn containers(stem: &str, containers: &[Value]) -> Value {
    let container = |(position, stated): (usize, &Value)| {
        let mut container =
            json!({ "name": format!("{stem}-{position}"), "resources": resources(&stated["resources"]) });
        if stated["restartPolicy"] == "Always" {
            container["restartPolicy"] = "Always".into();
        }
        container
    };
    containers.iter().enumerate().map(container).collect()
}

/// A pod may have an amount such as `0.5` as a number, but a Workload may not.
fn resources(stated: &Value) -> Value {
    let mut resources =
        json!({ "requests": Resources::read(&stated["requests"]), "limits": Resources::read(&stated["limits"]) });
    if stated["claims"].is_array() {
        resources["claims"] = stated["claims"].clone();
    }
    resources
}
