//! The API server's storage: objects, versions and deletion.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use trainyard_engine::resource::{POD, Resource};

pub const GRACE_SECONDS: i64 = 30;

/// Virtual time, in milliseconds since the epoch.
#[derive(Clone)]
pub struct Clock(Arc<AtomicI64>);

impl Default for Clock {
    fn default() -> Self {
        Self(Arc::new(AtomicI64::new(Self::START)))
    }
}

impl Clock {
    /// Far enough from the epoch for a clock that is behind.
    pub const START: i64 = 86_400_000;

    pub fn millis(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn second(&self) -> i64 {
        self.millis() / 1000
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_millisecond(self.millis()).unwrap()
    }

    pub fn advance_to(&self, millis: i64) {
        self.0.fetch_max(millis, Ordering::Relaxed);
    }
}

/// A point in the API server's history.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub version: u64,
    pub second: i64,
}

/// What a watch is told.
pub struct Update {
    pub resource: &'static Resource,
    pub object: Value,
    pub deleted: bool,
    /// Whether the object still exists, and has only lost the label that the watch selects by.
    pub unlabelled: bool,
}

#[derive(Default)]
pub struct Store {
    pub clock: Clock,
    pub version: u64,
    /// What the watches have not been handed yet.
    pub updates: Vec<Update>,
    objects: BTreeMap<&'static Resource, BTreeMap<String, Value>>,
}

impl Store {
    pub fn moment(&self) -> Moment {
        Moment { version: self.version, second: self.clock.second() }
    }

    pub fn get(&self, resource: &Resource, name: &str) -> Option<&Value> {
        self.objects.get(resource)?.get(name)
    }

    pub fn list(&self, resource: &Resource) -> impl Iterator<Item = &Value> + use<'_> {
        self.objects.get(resource).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static Resource, &Value)> {
        self.objects.iter().flat_map(|(resource, objects)| objects.values().map(|object| (*resource, object)))
    }

    /// The types and names of the objects that pass a test.
    pub fn find(&self, test: impl Fn(&Resource, &Value) -> bool) -> Vec<(&'static Resource, String)> {
        let found = self.all().filter(|(resource, object)| test(resource, object));
        found.map(|(resource, object)| (resource, text(object, "name").to_owned())).collect()
    }

    /// Gives the new object's UID.
    pub fn create(&mut self, resource: &'static Resource, mut object: Value) -> String {
        let (uid, metadata) = (format!("u{}", self.version + 1), &mut object["metadata"]);
        metadata["uid"] = json!(uid);
        metadata["namespace"] = json!("default");
        metadata["generation"] = json!(1);
        metadata["creationTimestamp"] = time(self.clock.second());
        self.commit(resource, object, false);
        uid
    }

    /// Tells whether anything changed.
    pub fn update(&mut self, resource: &'static Resource, name: &str, edit: impl FnOnce(&mut Value)) -> bool {
        let Some(old) = self.get(resource, name) else { return false };
        let mut new = old.clone();
        edit(&mut new);
        if new == *old {
            return false;
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] = json!(old["metadata"]["generation"].as_i64().unwrap() + 1);
        }
        self.commit(resource, new, false);
        true
    }

    /// A pod that may run gets a grace period, unless forced. Forcing moves its `deletionTimestamp` to the present, as
    /// the real server does, which hides when the deletion began.
    pub fn delete(&mut self, resource: &'static Resource, name: &str, force: bool) {
        if resource == POD {
            let Some(pod) = self.get(POD, name) else { return };
            if !force && pod["metadata"]["deletionTimestamp"].is_string() {
                return;
            }
            let over = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
            let grace = if force || over || pod["spec"]["nodeName"].is_null() { 0 } else { GRACE_SECONDS };
            let deadline = time(self.clock.second() + grace);
            self.update(POD, name, |pod| {
                pod["metadata"]["deletionTimestamp"] = deadline;
                pod["metadata"]["deletionGracePeriodSeconds"] = json!(grace);
            });
            if grace > 0 {
                return;
            }
        }
        if let Some(object) = self.objects.get_mut(resource).and_then(|objects| objects.remove(name)) {
            self.commit(resource, object, true);
        }
    }

    /// A watch that selects by the label is told of a deletion, with the pod's last labelled state at the new version.
    pub fn remove_label(&mut self, name: &str, label: &str) {
        let mut object = self.get(POD, name).unwrap().clone();
        self.update(POD, name, |pod| drop(pod["metadata"]["labels"].as_object_mut().unwrap().remove(label)));
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        self.updates.push(Update { resource: POD, object, deleted: true, unlabelled: true });
    }

    fn commit(&mut self, resource: &'static Resource, mut object: Value, deleted: bool) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        if !deleted {
            self.objects.entry(resource).or_default().insert(text(&object, "name").to_owned(), object.clone());
        }
        self.updates.push(Update { resource, object, deleted, unlabelled: false });
    }
}

/// A text field of an object's metadata.
pub fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// The UID of an object's owner.
pub fn owner_of(object: &Value) -> Option<&str> {
    object["metadata"]["ownerReferences"][0]["uid"].as_str()
}

pub fn time(second: i64) -> Value {
    json!(Timestamp::from_second(second).unwrap().to_string())
}
