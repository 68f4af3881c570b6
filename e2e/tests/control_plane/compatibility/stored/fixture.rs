//! Saving jobs with all that they own, and restoring them on another cluster.
//!
//! A file has one JSON value on each line: the time at which it was saved, and then the objects, each after those that
//! it needs.

use std::fs;
use std::path::Path;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use trainyard_e2e::{Json, Namespace, Object, OrFail};

/// The kinds that are saved, in the order in which they can be created.
const SAVED_KINDS: &str = "tfjob pytorchjob xgboostjob mpijob jaxjob paddlejob daskjob vcjob \
                           configmaps secrets serviceaccounts roles rolebindings networkpolicies hpa podgroups \
                           services pods";

/// The length of a timestamp up to its whole seconds, such as `2026-01-02T03:04:05`.
const WHOLE_SECONDS: usize = 19;

pub struct Fixture {
    saved_at: Timestamp,
    objects: Vec<Value>,
}

impl Fixture {
    /// Reads the objects whose names start with `prefix` from the cluster.
    pub fn capture(ns: &Namespace, prefix: &str) -> Self {
        let mut objects = Vec::new();
        for kind in SAVED_KINDS.split(' ') {
            for name in ns.names(kind).iter().filter(|name| name.starts_with(prefix)) {
                // The items of a list do not always say what kind they are.
                let mut object = ns.object(kind, name).get();
                remove(&mut object["metadata"], &["managedFields", "resourceVersion"]);
                objects.push(object);
            }
        }
        Self { saved_at: Timestamp::now(), objects }
    }

    pub fn write(&self, file: &Path) {
        let mut lines = vec![json!({"savedAt": self.saved_at.to_string()}).to_string()];
        lines.extend(self.objects.iter().map(Value::to_string));
        fs::write(file, lines.join("\n") + "\n").unwrap();
    }

    pub fn read(file: &Path) -> Self {
        let text = fs::read_to_string(file).unwrap();
        let mut lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let saved_at = lines.next().unwrap().text("/savedAt").parse().unwrap();
        Self { saved_at, objects: lines.collect() }
    }

    /// Creates the objects as if they had been saved a moment ago, and returns them as the cluster then has them.
    ///
    /// Only the API server sets UIDs and the times of creation and deletion, so those are new.
    pub fn restore(self, ns: &Namespace) -> Vec<Value> {
        let age = SignedDuration::from_secs(Timestamp::now().as_second() - self.saved_at.as_second());
        let mut new_uids: Vec<(String, String)> = Vec::new();
        let mut restored = Vec::new();
        for mut saved in self.objects {
            edit_strings(&mut saved, &|text| shift_time(text, age));
            edit_strings(&mut saved, &|text| replace_uids(text, &new_uids));
            let object = create(ns, &saved);
            let created = object.get();
            new_uids.push((saved.uid().to_owned(), created.uid().to_owned()));

            // A job's status can have the job's own UID in it.
            edit_strings(&mut saved["status"], &|text| replace_uids(text, &new_uids));
            if created["status"] != saved["status"] {
                let replace = json!([{"op": "add", "path": "/status", "value": saved["status"]}]);
                ns.cluster().api().patch(&format!("{}/status", object.path()), &replace).or_fail();
            }
            if is_terminating(&saved) {
                ns.kubelet(saved.name()).slow_to_stop().delete();
            }
            let now = object.get();
            assert_eq!(now["status"], saved["status"], "the cluster does not keep the status of {}", saved.name());
            assert_eq!(is_terminating(&now), is_terminating(&saved), "{}", saved.name());
            restored.push(now);
        }
        restored
    }
}

/// Everything else in a fixture is owned by a job.
pub fn is_job(object: &Value) -> bool {
    object.items("/metadata/ownerReferences").is_empty()
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// A handle on the object that has the kind and name of `object`.
pub fn handle(ns: &Namespace, object: &Value) -> Object {
    let (group, _) = object.text("/apiVersion").rsplit_once('/').unwrap_or_default();
    ns.object(&format!("{}.{group}", object.text("/kind")), object.name())
}

fn create(ns: &Namespace, saved: &Value) -> Object {
    let mut object = saved.clone();
    remove(&mut object["metadata"], &["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"]);
    if object["kind"] == "Service" && object["spec"]["clusterIP"] != "None" {
        // Another Service of this cluster may have the address.
        remove(&mut object["spec"], &["clusterIP", "clusterIPs"]);
    }
    if is_job(saved) { create_job(ns, object) } else { ns.create(&object) }
}

/// A status refers to its job's generation, which only an edit can raise. So the job is created with a field that it
/// did not have, and edited until it has the saved generation. The last edit removes the field.
fn create_job(ns: &Namespace, mut job: Value) -> Object {
    let (generation, mut spec) = (job["metadata"]["generation"].as_u64().unwrap(), job["spec"].clone());
    let ttl_at = |current: u64| (current < generation).then_some(current);
    if let Some(ttl) = ttl_at(1) {
        job["spec"]["runPolicy"]["ttlSecondsAfterFinished"] = ttl.into();
    }
    let object = ns.create(&job);
    for next in 2..=generation {
        object.patch(json!({"spec": {"runPolicy": {"ttlSecondsAfterFinished": ttl_at(next)}}}));
    }
    let created = object.get();
    assert_eq!(created["metadata"]["generation"], generation);
    // A later CRD gives an MPIJob two more defaults, which must name what the job did without them.
    if job["kind"] == "MPIJob" && spec["launchMethod"].is_null() {
        (spec["launchMethod"], spec["launcherCreationPolicy"]) = ("Exec".into(), "WaitForWorkersReady".into());
    }
    assert_eq!(created["spec"], spec, "the cluster does not keep the spec of {}", job.name());
    object
}

fn remove(object: &mut Value, fields: &[&str]) {
    object.as_object_mut().unwrap().retain(|field, _| !fields.contains(&field.as_str()));
}

fn edit_strings(value: &mut Value, edit: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_strings(item, edit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_strings(field, edit)),
        _ => {}
    }
}

/// The fraction of a second is left as it is, because each field demands its own number of digits.
fn shift_time(text: &mut String, by: SignedDuration) {
    if let Ok(time) = text.parse::<Timestamp>() {
        text.replace_range(..WHOLE_SECONDS, &(time + by).to_string()[..WHOLE_SECONDS]);
    }
}

/// A UID can also be part of a longer string, such as the name of a PodGroup.
fn replace_uids(text: &mut String, new_uids: &[(String, String)]) {
    for (old, new) in new_uids {
        if text.contains(old) {
            *text = text.replace(old, new);
        }
    }
}
