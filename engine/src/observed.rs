//! What the engine is shown of the cluster.

use std::collections::BTreeMap;

use trainyard_api::common::Scheduling;

use super::resource::Resource;
use super::{Pod, Refusals};

/// One job's part of the cluster.
#[derive(Clone, Copy, Debug)]
pub struct Observed<'a> {
    /// What it owns.
    pub owned: &'a Owned,
    /// Requests for an action on it, the oldest first.
    pub requests: &'a [Request],
    /// The latest telling Event on pods and PodGroups, by their UID.
    pub notices: &'a BTreeMap<String, EventNote>,
    /// Whether nodes are reachable, for those in [`Work::suspect_nodes`](super::Work) that could be looked up.
    pub nodes: &'a BTreeMap<String, bool>,
    /// The writes for it that the API server has refused.
    pub refusals: &'a Refusals,
    /// Random bytes, for keys.
    pub entropy: [u8; 32],
}

/// The objects whose controller is one job.
#[derive(Clone, Debug, Default)]
pub struct Owned {
    /// Its pods, by name. They are boxed because a tree's node has room for eleven and most jobs have fewer.
    pub pods: BTreeMap<String, Box<Pod>>,
    /// Its other objects, by type and name.
    pub objects: BTreeMap<&'static Resource, BTreeMap<String, Object>>,
}

impl Owned {
    /// One of its objects.
    pub fn object(&self, resource: &Resource, name: &str) -> Option<&Object> {
        self.objects.get(resource)?.get(name)
    }
}

/// A Service or companion.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    /// Its UID.
    pub uid: String,
    /// The `resourceVersion` of this state.
    pub version: u64,
    /// The fingerprint of a companion's content. A replica's Service has none.
    pub fingerprint: Option<u64>,
    /// Whether it is being deleted.
    pub leaving: bool,
    /// A PodGroup's status.
    pub group: Option<Box<Group>>,
}

/// A PodGroup's status, with the reason and message of its newest condition.
pub type Group = Scheduling;

/// Someone's request for an action on a job.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// The type of the object that carries it.
    pub resource: &'static Resource,
    /// That object's name.
    pub name: String,
    /// That object's UID.
    pub uid: String,
    /// That object's `resourceVersion`.
    pub version: u64,
    /// The UID of the job it is meant for, if it gives one.
    pub job_uid: Option<String>,
    /// The action's name.
    pub action: String,
}

/// What an Event says.
#[derive(Clone, Debug, PartialEq)]
pub struct EventNote {
    /// Its reason.
    pub reason: String,
    /// Its message.
    pub message: String,
}
