//! One object on the API server.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Cluster, OrFail, eventually_within};
use crate::sandbox::Api;

/// Reading objects. A path is a JSON pointer, such as `/status/phase`.
pub trait Json {
    /// The value at `path`, or null.
    fn at(&self, path: &str) -> &Value;

    /// The string at `path`, or an empty one.
    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    /// The array at `path`, or an empty one.
    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// The object's name.
    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// The object's UID.
    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// The condition of this type, or null. `status.common` is looked at first, for the kinds that have it.
    fn condition(&self, kind: &str) -> &Value {
        let mut conditions = self.items("/status/common/conditions").iter().chain(self.items("/status/conditions"));
        conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    /// The value of an environment variable in a pod's first container.
    fn env(&self, name: &str) -> Option<&str> {
        let variable = self.items("/spec/containers/0/env").iter().rfind(|variable| variable["name"] == name);
        variable.map(|variable| variable.text("/value"))
    }
}

impl Json for Value {
    fn at(&self, path: &str) -> &Value {
        self.pointer(path).unwrap_or(&Value::Null)
    }
}

/// A handle on an object by kind and name, whether or not it exists.
#[derive(Clone)]
pub struct Object {
    pub(super) cluster: Cluster,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) path: String,
}

#[allow(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]
impl Object {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cluster that it is in.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Its path on the API server, to which a subresource can be added.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its current state.
    #[track_caller]
    pub fn get(&self) -> Value {
        self.api().get(&self.path).or_fail()
    }

    /// Whether it exists now.
    #[track_caller]
    pub fn exists(&self) -> bool {
        self.find().or_fail().is_some()
    }

    /// Applies a merge patch, or a JSON patch if given an array, and returns the new state.
    #[track_caller]
    pub fn patch(&self, patch: Value) -> Value {
        self.try_patch(patch).or_fail()
    }

    /// The same, with the server's refusal as the error.
    pub fn try_patch(&self, patch: Value) -> Result<Value> {
        self.api().patch(&self.path, &patch)
    }

    /// Merges `status` into its status.
    #[track_caller]
    pub fn patch_status(&self, status: Value) -> Value {
        self.api().patch(&format!("{}/status", self.path), &json!({"status": status})).or_fail()
    }

    /// Sets its replicas through the scale subresource.
    #[track_caller]
    pub fn scale(&self, replicas: u32) {
        self.api().patch(&format!("{}/scale", self.path), &json!({"spec": {"replicas": replicas}})).or_fail();
    }

    /// Deletes it as kubectl does, without waiting.
    #[track_caller]
    pub fn delete(&self) {
        self.delete_with(json!({"propagationPolicy": "Background"}));
    }

    /// Deletes it with these `DeleteOptions`, such as `{"gracePeriodSeconds": 0}`.
    #[track_caller]
    pub fn delete_with(&self, options: Value) {
        self.api().delete(&self.path, &options).or_fail();
    }

    /// Waits until it exists and `holds`, and returns that state.
    #[track_caller]
    pub fn wait(&self, what: &str, mut holds: impl FnMut(&Value) -> bool) -> Value {
        self.eventually(what, || {
            let state = self.api().get(&self.path)?;
            ensure!(holds(&state), "{:#}", abridged(state));
            Ok(state)
        })
    }

    /// Waits until it exists.
    #[track_caller]
    pub fn wait_exists(&self) -> Value {
        self.wait("exist", |_| true)
    }

    /// Waits until the field at the JSON pointer `path` is `value`. Null stands for absent.
    #[track_caller]
    pub fn wait_for(&self, path: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        self.wait(&format!("have {path} = {value}"), |state| *state.at(path) == value)
    }

    /// Waits until the string at `path` contains `part`.
    #[track_caller]
    pub fn wait_contains(&self, path: &str, part: &str) -> Value {
        self.wait(&format!("have {part:?} in {path}"), |state| state.text(path).contains(part))
    }

    /// Waits until a condition is true. Fails at once if a job ends without it.
    #[track_caller]
    pub fn wait_condition(&self, kind: &str) -> Value {
        let is = |state: &Value, kind: &str| state.condition(kind)["status"] == "True";
        let state =
            self.wait(&format!("be {kind}"), |state| [kind, "Succeeded", "Failed"].iter().any(|k| is(state, k)));
        assert!(is(&state, kind), "{} ended without being {kind}: {:#}", self.name, state["status"]);
        state
    }

    /// Waits until its name belongs to another object than the one with `uid`.
    #[track_caller]
    pub fn wait_replaced(&self, uid: &str) -> Value {
        self.wait("be replaced", |state| state.uid() != uid)
    }

    /// Waits until it does not exist.
    #[track_caller]
    pub fn wait_gone(&self) {
        self.eventually("be gone", || match self.find()? {
            Some(state) => bail!("{:#}", abridged(state)),
            None => Ok(()),
        });
    }

    /// The events about it, as `v1` Events: `type`, `reason`, `message`.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let path =
            format!("/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name={}", self.namespace, self.name);
        self.api().get(&path).or_fail().items("/items").to_vec()
    }

    /// Waits for an event about it whose `<reason>: <message>` contains `part`.
    #[track_caller]
    pub fn wait_event(&self, part: &str) -> Value {
        let line = |event: &Value| format!("{}: {}", event.text("/reason"), event.text("/message"));
        self.eventually(&format!("have an event with {part:?}"), || {
            let events = self.events();
            let found = events.iter().find(|event| line(event).contains(part)).cloned();
            found.with_context(|| format!("{:#?}", events.iter().map(line).collect::<Vec<_>>()))
        })
    }

    fn api(&self) -> &Api {
        self.cluster.api()
    }

    fn find(&self) -> Result<Option<Value>> {
        match self.api().get(&self.path) {
            Err(error) if Api::refusal_code(&error) == Some(404) => Ok(None),
            answer => answer.map(Some),
        }
    }

    #[track_caller]
    fn eventually<T>(&self, what: &str, attempt: impl FnMut() -> Result<T>) -> T {
        eventually_within(self.cluster.patience(), &format!("{} to {what}", self.path), attempt)
    }
}

/// Without the bookkeeping that would bury the rest in a failure message.
fn abridged(mut state: Value) -> Value {
    for (parent, field) in
        [("/metadata", "managedFields"), ("/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration")]
    {
        if let Some(Value::Object(fields)) = state.pointer_mut(parent) {
            fields.remove(field);
        }
    }
    state
}
