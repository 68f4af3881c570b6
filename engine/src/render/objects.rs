//! Pods, Services and companions, from a blueprint.

use std::hash::Hasher;

use serde_json::{Value, json};
use trainyard_api::common::{BadNodePolicy, JobStatus, Training, keys};

use super::edit::{Fields, append, fields, overlay, put_all, put_default};
use super::{affinity, agent};
use crate::blueprint::{Addition, AgentPolicy, Blueprint, Companion, Containers, Role, RoleId, UpdatePolicy, Wiring};
use crate::observed::{PodSet, Stamps};
use crate::resource::{POD, Resource, SERVICE};

/// The pod of one replica, for the attempt and incarnation in `status`.
pub fn pod(blueprint: &Blueprint, status: &JobStatus, training: &Training, id: RoleId, index: u32) -> Option<Value> {
    let role = blueprint.roles.get(id)?;
    let mut wiring = blueprint.parts.wiring(id, index, status);
    if let Some((image, _)) = agent(blueprint, training.in_place.agent_unavailable) {
        agent::wire(&role.template, image, &mut wiring);
    }
    wiring.env(&Containers::All, keys::ATTEMPT_VARIABLE, status.attempt);
    wiring.annotations.extend(stamp_annotations(stamps(blueprint, status, training, role, index)));
    wiring.annotations.insert(keys::CONTAINERS_ANNOTATION.to_owned(), own_containers(role, &wiring));

    let mut pod = role.template.0.clone();
    // Whatever else a template's metadata has, such as a name or an owner, is not the template's to set.
    fields(&mut pod, "metadata", |metadata| {
        metadata.retain(|key, _| matches!(key.as_str(), "labels" | "annotations" | "finalizers"));
    });
    wire(&mut pod, wiring);
    if let Some(placement) = blueprint.quota.as_ref().and_then(|quota| quota.placements.as_ref().ok()?.get(&id)) {
        wire(&mut pod, placement.clone());
    }
    fields(&mut pod, "spec", |spec| affinity::keep_off(spec, &training.bad_nodes, blueprint.policy.bad_nodes));
    if let Some(policy) = role.pod_restart_policy {
        fields(&mut pod, "spec", |spec| drop(spec.insert("restartPolicy".to_owned(), policy.into())));
    }
    Some(owned_by(blueprint, POD, &role.naming.name(index), pod))
}

/// The stamps that a replica's next pod gets, once `status` is stored.
pub fn stamps(blueprint: &Blueprint, status: &JobStatus, training: &Training, role: &Role, index: u32) -> Stamps {
    Stamps {
        pod_set: PodSet::current(status, training),
        incarnation: status.replica_statuses.get(&role.name).map_or(0, |replicas| replicas.incarnations.get(index)),
        fingerprint: Some(pod_fingerprint(blueprint, role, &training.bad_nodes, training.in_place.agent_unavailable)),
    }
}

pub(super) fn stamp_annotations(stamps: Stamps) -> [(String, String); 3] {
    [
        (keys::ATTEMPT_ANNOTATION.to_owned(), stamps.pod_set.0.to_string()),
        (keys::INCARNATION_ANNOTATION.to_owned(), stamps.incarnation.to_string()),
        (keys::FINGERPRINT_ANNOTATION.to_owned(), format!("{:x}", stamps.fingerprint.unwrap_or_default())),
    ]
}

/// The Service of one replica.
pub fn service(blueprint: &Blueprint, id: RoleId, index: u32) -> Option<Value> {
    let Value::Object(service) = blueprint.parts.service(id, index) else { return None };
    Some(owned_by(blueprint, SERVICE, &blueprint.roles.get(id)?.naming.name(index), service))
}

/// Whether replicas each have an object of this type, named like their pod.
pub fn is_per_replica(resource: &Resource) -> bool {
    resource == POD || resource == SERVICE
}

/// A companion, with the job's labels, its owner and its fingerprint.
pub fn companion(blueprint: &Blueprint, companion: &Companion) -> Value {
    let mut body = companion.body.as_object().cloned().unwrap_or_default();
    let fingerprint = format!("{:x}", companion_fingerprint(companion));
    fields(&mut body, "metadata", |metadata| {
        put_all(metadata, "annotations", [(keys::FINGERPRINT_ANNOTATION.to_owned(), fingerprint)]);
    });
    owned_by(blueprint, companion.resource, &companion.name, body)
}

/// The JSON patch that brings the kept fields of an existing companion up to date.
pub fn companion_patch(companion: &Companion, uid: &str) -> Value {
    let annotation = format!("/metadata/annotations/{}", keys::FINGERPRINT_ANNOTATION.replace('/', "~1"));
    let mut steps = vec![
        json!({ "op": "test", "path": "/metadata/uid", "value": uid }),
        json!({ "op": "add", "path": annotation, "value": format!("{:x}", companion_fingerprint(companion)) }),
    ];
    steps.extend(kept_fields(companion).map(|(path, value)| json!({ "op": "add", "path": path, "value": value })));
    steps.into()
}

/// What a pod's fingerprint annotation holds. It covers the nodes that the pod excludes and whether it has the agent, so
/// that a pod which waits for either is replaced once the job does without.
pub(crate) fn pod_fingerprint(
    blueprint: &Blueprint,
    role: &Role,
    bad_nodes: &[String],
    agent_is_unavailable: bool,
) -> u64 {
    let excluded = if blueprint.policy.bad_nodes == BadNodePolicy::Exclude { bad_nodes } else { &[] };
    let wiring = agent(blueprint, agent_is_unavailable).map(|(_, wiring)| wiring);
    fingerprint_with(role, excluded, wiring)
}

/// The fingerprints of the pods that are created from this spec, with and without the agent and the job's bad nodes.
pub fn fingerprints_of_spec(spec: &str, role: &Role, bad_nodes: &[String]) -> Vec<u64> {
    let wirings = [None, Some(wiring_fingerprint(spec))];
    [&[], bad_nodes]
        .iter()
        .flat_map(|excluded| wirings.map(|wiring| fingerprint_with(role, excluded, wiring)))
        .collect()
}

fn fingerprint_with(role: &Role, excluded: &[String], wiring: Option<u64>) -> u64 {
    let of_template = *role.fingerprint.get_or_init(|| fingerprint(&role.template));
    if excluded.is_empty() && wiring.is_none() { of_template } else { fingerprint(&(of_template, excluded, wiring)) }
}

/// A pod that was kept across an edit of the spec could disagree with a new one, for example about the world's size.
pub(crate) fn wiring_fingerprint(spec: &str) -> u64 {
    let mut spec: Fields = serde_json::from_str(spec).unwrap_or_default();
    spec.remove("runPolicy");
    fingerprint(&spec)
}

/// The agent's image and the fingerprint of the wiring, if the job's new pods get the agent.
fn agent(blueprint: &Blueprint, is_unavailable: bool) -> Option<(&str, u64)> {
    match &blueprint.policy.agent {
        AgentPolicy::From { image, wiring } if !is_unavailable => Some((image, *wiring)),
        _ => None,
    }
}

pub(crate) fn companion_fingerprint(companion: &Companion) -> u64 {
    fingerprint(&kept_fields(companion).collect::<Vec<_>>())
}

fn kept_fields(companion: &Companion) -> impl Iterator<Item = (&'static str, Option<&Value>)> {
    let paths = if let UpdatePolicy::Owned(paths) = companion.update_policy { paths } else { &[] };
    paths.iter().map(|&path| (path, companion.body.pointer(path)))
}

/// Fingerprints are stored, so the hash must be the same in every release. The standard library's is not.
pub(crate) fn fingerprint(value: &impl serde::Serialize) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(&serde_json::to_vec(value).unwrap_or_default());
    hasher.finish()
}

fn own_containers(role: &Role, wiring: &Wiring) -> String {
    let all = role.template.containers().iter().chain(role.template.init_containers()).chain(&wiring.init_containers);
    let mut names: Vec<&str> = all.filter_map(|container| container["name"].as_str()).collect();
    names.sort_by_key(|name| role.main_container.as_deref() != Some(name));
    names.join(",")
}

/// The reference by which an object names the job as its controller.
pub(crate) fn owner_reference(blueprint: &Blueprint) -> Value {
    json!({
        "apiVersion": blueprint.resource.api_version,
        "kind": blueprint.resource.kind,
        "name": blueprint.job.name,
        "uid": blueprint.job.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

fn owned_by(blueprint: &Blueprint, resource: &Resource, name: &str, mut object: Fields) -> Value {
    let (job, owner) = (&blueprint.job, owner_reference(blueprint));
    object.insert("apiVersion".to_owned(), resource.api_version.into());
    object.insert("kind".to_owned(), resource.kind.into());
    fields(&mut object, "metadata", |metadata| {
        metadata.insert("name".to_owned(), name.into());
        metadata.insert("namespace".to_owned(), job.namespace.as_str().into());
        metadata.insert("ownerReferences".to_owned(), json!([owner]));
        put_all(metadata, "labels", blueprint.labels.clone());
    });
    object.into()
}

fn wire(pod: &mut Fields, wiring: Wiring) {
    let Wiring { labels, annotations, defaults, overlays, dropped_labels, volumes, init_containers, additions } =
        wiring;
    fields(pod, "metadata", |metadata| {
        put_all(metadata, "labels", labels);
        put_all(metadata, "annotations", annotations);
        fields(metadata, "labels", |labels| labels.retain(|key, _| !dropped_labels.contains(&key.as_str())));
    });
    for top in overlays {
        overlay(pod.entry("spec").or_insert(Value::Null), top);
    }
    fields(pod, "spec", |spec| {
        for (key, init) in [("containers", false), ("initContainers", true)] {
            let containers = spec.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten();
            for (position, container) in containers.filter_map(Value::as_object_mut).enumerate() {
                // A failure then carries the last lines of the log, at no cost to the user.
                put_default(container, "terminationMessagePolicy", "FallbackToLogsOnError".into());
                for (target, addition) in &additions {
                    let reached = match target {
                        Containers::All => true,
                        Containers::Regular => !init,
                        Containers::First => !init && position == 0,
                        Containers::Named(name) => !init && container.get("name").is_some_and(|own| own == name),
                    };
                    if reached {
                        add(container, addition);
                    }
                }
            }
        }
        for (key, value) in defaults {
            put_default(spec, key, value);
        }
        for volume in volumes {
            append(spec, "volumes", volume);
        }
        for container in init_containers {
            append(spec, "initContainers", container);
        }
    });
}

fn add(container: &mut Fields, addition: &Addition) {
    let (list, item, identity): (_, _, &[&str]) = match addition {
        Addition::Env(variable) => ("env", variable.clone(), &[]),
        Addition::EnvUnlessSet(variable) => ("env", variable.clone(), &["name"]),
        Addition::Port { name, number } => {
            ("ports", json!({ "name": name, "containerPort": number }), &["name", "containerPort"])
        }
        Addition::Mount(mount) => ("volumeMounts", mount.clone(), &["mountPath"]),
        Addition::Field(key, value) => return drop(container.insert((*key).to_owned(), value.clone())),
    };
    let mut present = container.get(list).and_then(Value::as_array).into_iter().flatten();
    // A job can add thousands of variables, so the list is searched only if something in it could be the same.
    if identity.is_empty() || !present.any(|other| identity.iter().any(|key| other[key] == item[key])) {
        append(container, list, item);
    }
}
