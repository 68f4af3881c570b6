//! Whether an object that has one of a job's names is the job's, and what it takes to make it so.

use serde_json::{Map, Value, json};
use trainyard_api::common::keys;

use super::objects::{owner_reference, stamp_annotations};
use crate::blueprint::Blueprint;
use crate::observed::Pod;

/// Whose an object is.
#[derive(Debug, PartialEq)]
pub enum Ownership {
    /// The job controls it.
    Own,
    /// Nobody controls it, and the job may adopt it. `--cascade=orphan` and a restore from a backup leave such objects.
    Orphan,
    /// The job must leave it alone. The text follows "already exists and", and ends with what to do.
    Foreign(String),
}

/// Judges the `existing` object that has the name of one that the job wants. `state` is its state if it is a pod.
pub fn judge(
    blueprint: &Blueprint,
    existing: &Value,
    state: Option<&Pod>,
    wanted: impl FnOnce() -> Value,
) -> Ownership {
    let (job, metadata) = (&blueprint.job, &existing["metadata"]);
    if let Some(owner) = controller(existing) {
        let text = |field: &str| owner[field].as_str().unwrap_or_default();
        let (kind, name) = (text("kind"), text("name"));
        return if text("uid") == job.uid {
            Ownership::Own
        } else if kind == blueprint.resource.kind && name == job.name {
            Ownership::Foreign("belongs to an earlier job of this name; waiting for it to go".to_owned())
        } else {
            Ownership::Foreign(format!("belongs to {kind} {name}; delete it, or rename this job"))
        };
    }
    let has_labels = blueprint.labels.iter().all(|(key, value)| metadata["labels"][key] == *value);
    let objection = if !has_labels || metadata["ownerReferences"][0].is_object() {
        ""
    } else if metadata["deletionTimestamp"].is_string() {
        ", since it is being deleted"
    } else if state.is_some_and(|pod| pod.end.is_some() || pod.stopped) {
        // Adopting it would pass off an earlier job's result as this one's.
        ", since it has ended"
    } else if state.is_some() && !is_same_work(existing, &wanted()) {
        ", since it was created from another template"
    } else {
        return Ownership::Orphan;
    };
    Ownership::Foreign(format!("does not belong to this job{objection}; delete it, or rename this job"))
}

/// The reference to an object's controller.
pub fn controller(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"].as_array()?.iter().find(|owner| owner["controller"] == true)
}

/// Whether a pod does the work of the `wanted` one. Admission changes pods, so they are not compared whole.
fn is_same_work(pod: &Value, wanted: &Value) -> bool {
    let fingerprint = |pod: &Value| pod["metadata"]["annotations"][keys::FINGERPRINT_ANNOTATION].clone();
    let has_fingerprint = fingerprint(pod).is_string();
    let matches = |container: &Value| {
        let Some(existing) = items(&pod["spec"]["containers"]).iter().find(|it| it["name"] == container["name"]) else {
            return false;
        };
        // The variables hold the job's size and addresses, which the template does not.
        let has_variable = |variable: &Value| {
            let text = |variable: &Value| variable["value"].as_str().unwrap_or_default().to_owned();
            variable["name"] == keys::ATTEMPT_VARIABLE
                || items(&existing["env"]).iter().any(|it| it["name"] == variable["name"] && text(it) == text(variable))
        };
        let runs_the_same = existing["image"] == container["image"]
            && ["command", "args"].iter().all(|field| items(&existing[field]) == items(&container[field]));
        (has_fingerprint || runs_the_same) && items(&container["env"]).iter().all(has_variable)
    };
    (!has_fingerprint || fingerprint(pod) == fingerprint(wanted))
        && items(&wanted["spec"]["containers"]).iter().all(matches)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The labels and annotations that an object of the job must have.
#[derive(Debug, Default)]
pub struct Marks {
    labels: Map<String, Value>,
    annotations: Map<String, Value>,
}

impl Marks {
    /// The labels by which the job's objects are watched and listed.
    pub fn of_job(blueprint: &Blueprint) -> Self {
        let labels = blueprint.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
        Self { labels, annotations: Map::new() }
    }

    /// Those, and the fingerprint that marks a companion as due for an update, unless it has one.
    pub fn of_companion(blueprint: &Blueprint, existing: &Value) -> Self {
        let mut marks = Self::of_job(blueprint);
        if existing["metadata"]["annotations"][keys::FINGERPRINT_ANNOTATION].is_null() {
            marks.annotations.insert(keys::FINGERPRINT_ANNOTATION.to_owned(), "0".into());
        }
        marks
    }

    /// Those, the stamps that a pod was created with, and whatever else of `wanted`'s the `existing` pod has lost.
    pub fn of_pod(blueprint: &Blueprint, pod: &Pod, existing: &Value, wanted: &Value) -> Self {
        let mut marks = Self::of_job(blueprint);
        // Another operator's pod was never stamped.
        if pod.stamps.fingerprint.is_none() {
            return marks;
        }
        for (field, lost) in [("labels", &mut marks.labels), ("annotations", &mut marks.annotations)] {
            let all = wanted["metadata"][field].as_object().into_iter().flatten();
            lost.extend(
                all.filter(|(key, _)| existing["metadata"][field][key].is_null()).map(|(k, v)| (k.clone(), v.clone())),
            );
        }
        let stamps = stamp_annotations(pod.stamps);
        marks.annotations.extend(stamps.map(|(key, value)| (key, value.into())));
        marks
    }

    /// The keys of the marks that an object lacks.
    pub fn missing_from(&self, object: &Value) -> Vec<&str> {
        let fields = [("labels", &self.labels), ("annotations", &self.annotations)];
        let all = fields.into_iter().flat_map(|(field, marks)| marks.iter().map(move |mark| (field, mark)));
        all.filter(|(field, (key, value))| object["metadata"][field][key] != **value)
            .map(|(_, (key, _))| &**key)
            .collect()
    }

    /// The merge patch that gives an object these marks, and the job as its controller, if it lacks any of that.
    pub fn patch(&self, blueprint: &Blueprint, existing: &Value) -> Option<Value> {
        let old = &existing["metadata"];
        let mut metadata = json!({ "uid": old["uid"], "labels": self.labels, "annotations": self.annotations });
        if controller(existing).is_none() {
            let mut owners = items(&old["ownerReferences"]).to_vec();
            owners.retain(|owner| owner["uid"] != blueprint.job.uid);
            owners.push(owner_reference(blueprint));
            metadata["ownerReferences"] = owners.into();
            // The object was judged as it was, and a pod may end at any moment.
            metadata["resourceVersion"] = old["resourceVersion"].clone();
        } else if self.missing_from(existing).is_empty() {
            return None;
        }
        Some(json!({ "metadata": metadata }))
    }
}
