use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{IndexSet, Period, Seconds, ServiceMode, is_default};

/// How the training inside a job's pods is going.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Training {
    /// The latest line that `progressPattern` has matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// Since when no pod has written anything, or no new step. It is set once that has lasted for the operator's
    /// `--silence-warning`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_since: Option<Time>,
    /// How many of each role's `active` pods keep crashing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub crash_looping: BTreeMap<String, u32>,
    /// The latest pod that held up a restart, because it did not exit on SIGTERM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_stop: Option<SlowStop>,
    /// The `hangTimeout` in the operator's `--default-supervision` when this job started, if it applied to the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_hang_timeout_seconds: Option<u64>,
    /// Where the job's time has gone, from its creation until `period` began or the job ended. A job has none if it has
    /// not started yet, or was started by an operator that kept no such account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<Seconds>,
    /// What the job is spending its time on now. This is added to `seconds` when it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    /// The nodes that were lost under the job, or on which it has had two root causes. New pods keep off them as
    /// `supervision.badNodes` says. It lists at most 16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_nodes: Vec<String>,
    /// The latest nodes that stopped responding while they had a pod of the job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_nodes: Vec<String>,
    /// The latest root causes that no longer fit in `failures` and may count against their node, the newest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_faults: Vec<NodeFault>,
    /// Where the ranks of a silent job are, if it has agents.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stacks: String,
    /// What the operator must remember of restarts in place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_place: InPlace,
    /// The job's standing with Kueue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kueue: KueueStatus,
    /// `PerJob` if the job has one Service in place of one for each replica. It cannot change once the job has started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: ServiceMode,
}

/// A job's standing with Kueue.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KueueStatus {
    /// The LocalQueue whose quota the job needs, if its Workload is Trainyard's to create.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// The UID of that Workload, while the job runs on its quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted_workload: Option<String>,
    /// How many of the job's `disruptions` were evictions by Kueue. They do not count towards `disruptionLimit`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evictions: u32,
    /// Whether Kueue has created a Workload for the job itself, and so suspends and resumes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managed_by_kueue: bool,
}

/// What the operator must remember of a job's restarts in place.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InPlace {
    /// The attempt that the job's pods are stamped with, if the current one began in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_set: Option<u32>,
    /// Each role's replicas whose pods were kept for the current attempt, and have not started it yet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kept_indexes: BTreeMap<String, IndexSet>,
    /// Whether a pod could not get the agent, so that new pods go without it until all are recreated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent_unavailable: bool,
}

/// A root cause that may be its node's fault.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeFault {
    /// The node that the pod ran on.
    pub node: String,
    /// The pod's name.
    pub pod: String,
    /// The failure's reason.
    pub reason: String,
    /// The failure's exit code, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The type and place of its error, if the log showed one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub error: String,
}

/// How far a job has got, by its own log.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Progress {
    /// The pattern's group `step`.
    pub step: u64,
    /// The pattern's group `total`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    /// The time from `updateTime` until `total`, at the pace of the steps that were seen in this attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_seconds: Option<u64>,
    /// The pattern's other named groups.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, String>,
    /// When the operator first read this step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_time: Option<Time>,
    /// The pod that wrote the line.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// The attempt in which it wrote the line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: u32,
}

/// A pod that had to be killed at the end of its grace period.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SlowStop {
    /// The pod's name.
    pub pod: String,
    /// Its grace period, for which the restart waited.
    pub seconds: u32,
}

impl Training {
    /// Reads it from the status of a job of any kind: from `common.training` if there is a `common`, else from `training`.
    ///
    /// [`JobStatus`](super::JobStatus) has no field for it, so get the job as JSON, for example as a `DynamicObject`.
    pub fn from_status(status: &Value) -> serde_json::Result<Self> {
        let common = status.get("common").unwrap_or(status);
        Ok(Option::deserialize(&common["training"])?.unwrap_or_default())
    }

    /// The `seconds`, with the current period up to `now`.
    pub fn seconds_at(&self, now: Timestamp) -> Option<Seconds> {
        let closed = self.seconds?;
        Some(self.period.as_ref().map_or(closed, |period| closed.with(period, now)))
    }

    /// Writes it where [`Training::from_status`] reads it. An empty one is left out.
    pub fn write_to(&self, status: &mut Value) -> serde_json::Result<()> {
        let path = if status.get("common").is_some() { "/common" } else { "" };
        let Some(Value::Object(common)) = status.pointer_mut(path) else { return Ok(()) };
        common.remove("training");
        if !is_default(self) {
            common.insert("training".to_owned(), serde_json::to_value(self)?);
        }
        Ok(())
    }
}
