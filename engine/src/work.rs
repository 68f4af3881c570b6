//! The writes that a plan asks for.

use crate::agents::Command;
use crate::blueprint::{Companion, RoleId};
use crate::observed::Target;
use crate::resource::Resource;

/// The writes that bring the cluster in line with a job's state, in the order in which they are sent.
#[derive(Debug, Default)]
pub struct Work {
    /// The agents to be connected to, and the order for each. Like the writes, these follow from the stored status.
    pub commands: Vec<Command>,
    /// The names of pods that have left the watch or lost their stamps. Each is looked up, and mended if it exists.
    pub strayed_pods: Vec<String>,
    /// Whether to delete the job itself.
    pub delete_job: bool,
    /// What to delete or stop.
    pub removals: Vec<Removal>,
    /// Companions that are out of date, each with the UID of the existing object.
    pub updates: Vec<(Companion, String)>,
    /// Companions to create.
    pub companions: Vec<Companion>,
    /// Pods and Services to create.
    pub replicas: Vec<NewReplica>,
    /// A change to the status of the job's Workload.
    pub workload_patch: Option<WorkloadPatch>,
    /// Whether that change, or a removal, gives the job's quota back because it has no pod left that may run.
    pub frees_quota: bool,
    /// The writes that are still wanted and have a refusal on record, whether or not they are tried again now.
    pub refused: Vec<Target>,
    /// Nodes on which a pod will not terminate. The next plan should know whether they are reachable.
    pub suspect_nodes: Vec<String>,
}

impl Work {
    /// Whether it writes anything.
    pub fn writes(&self) -> bool {
        let creates = !self.companions.is_empty() || !self.replicas.is_empty();
        let changes = !self.removals.is_empty() || !self.updates.is_empty() || !self.strayed_pods.is_empty();
        self.delete_job || creates || changes || self.workload_patch.is_some()
    }
}

/// A change to the status of a Workload.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadPatch {
    /// The Workload's name.
    pub name: String,
    /// A merge patch, with the `resourceVersion` of the state that it was worked out from.
    pub patch: serde_json::Value,
}

/// An object to delete, or a pod to stop.
#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    /// The object's type.
    pub resource: &'static Resource,
    /// The object's name.
    pub name: String,
    /// The object's UID, so that a successor of the same name is safe.
    pub uid: String,
    /// Whether it is deleted or only stopped.
    pub mode: RemovalMode,
}

impl Removal {
    pub(crate) fn new(resource: &'static Resource, name: &str, uid: &str, mode: RemovalMode) -> Self {
        Self { resource, name: name.to_owned(), uid: uid.to_owned(), mode }
    }
}

/// How an object is removed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RemovalMode {
    /// It is deleted.
    Delete,
    /// A pod is deleted without waiting for its node.
    Force,
    /// A pod's containers are stopped. The pod and its logs stay.
    Stop,
}

/// What one replica lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NewReplica {
    /// The replica's role.
    pub role: RoleId,
    /// The replica's index in that role.
    pub index: u32,
    /// Whether to create its Service.
    pub service: bool,
    /// Whether to create its pod, after the Service.
    pub pod: bool,
}
