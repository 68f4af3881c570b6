//! What the engine is shown of the cluster, and how Kubernetes' objects are read into that.

pub mod api_pod;
mod condition;
pub mod metadata;
mod objects;
mod pod;
mod pod_status;
mod refusal;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

pub use self::condition::Condition;
pub use self::objects::{EventNote, Object, Owned, Request, node_is_reachable};
pub(crate) use self::pod::ReplicaState;
pub use self::pod::{Deletion, Disruption, End, Exit, Pod, PodPhase, PodSet, Stamps, Trouble};
pub use self::refusal::{Refusal, RefusalCause, Refusals, Target, Write};
pub use self::workload::Workload;
use crate::agents::Agents;
use crate::logs::Logs;

/// One job's part of the cluster.
#[derive(Clone, Copy, Debug)]
pub struct Observed<'a> {
    /// The objects whose controller it is.
    pub owned: &'a Owned,
    /// Requests for an action on it, the oldest first.
    pub requests: &'a [Request],
    /// The latest telling Event about each pod and PodGroup, by that object's UID.
    pub events: &'a BTreeMap<String, EventNote>,
    /// Whether nodes are reachable, for those of an earlier plan's [suspects](crate::Work::suspect_nodes) that could be
    /// looked up.
    pub nodes: &'a BTreeMap<String, bool>,
    /// The writes for it that the API server has refused.
    pub refusals: &'a Refusals,
    /// The [warnings](crate::Plan::warnings) that its stored status shows, which need no second event.
    pub announced: &'a BTreeSet<String>,
    /// What has been read of its pods' logs.
    pub logs: &'a Logs,
    /// What its pods' agents have said.
    pub agents: &'a Agents,
    /// Random bytes, for keys.
    pub entropy: [u8; 32],
}
