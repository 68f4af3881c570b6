use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::common::{JobStatus, is_default};

/// What a Volcano Job has done and is doing.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The job's phase, and the reason for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: State,
    /// `spec.minAvailable`, or its default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_available: u32,
    /// Pods that wait to start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending: u32,
    /// Pods that run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running: u32,
    /// Replicas that succeeded, even if their pods are gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub succeeded: u32,
    /// Replicas that failed and were not replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: u32,
    /// Pods that are being deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminating: u32,
    /// Pods in phase Unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unknown: u32,
    /// The number of each task's pods in each phase, without pods that are being deleted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub task_status_count: BTreeMap<String, TaskState>,
    /// How often the whole job has been stopped: by a restart, an abort or its end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
    /// Restarts charged to `maxRetry`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_count: u32,
    /// The time from the job's creation until it was stopped. It is absent while the job is Pending or Running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_duration: Option<String>,
    /// The plugins and the claims that the job uses.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub controlled_resources: BTreeMap<String, String>,
    /// Each phase that the job has been in, the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The status that all of Trainyard's kinds have. The fields beside it are derived from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub common: Option<JobStatus>,
}

/// A job's phase, and why.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// The job's phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The reason for the phase, in one word, such as `RestartJobOnPodFailed`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// One line on what is going on or wrong.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the phase began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

/// A Volcano Job's state in one word.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Phase {
    /// Fewer than `minAvailable` pods have started.
    Pending,
    /// At least `minAvailable` pods have started.
    Running,
    /// Pods are stopping, to be replaced.
    Restarting,
    /// Pods are stopping after `AbortJob`.
    Aborting,
    /// The job is held until `ResumeJob`.
    Aborted,
    /// Pods are stopping after `CompleteJob`.
    Completing,
    /// The job has succeeded.
    Completed,
    /// Pods are stopping after `TerminateJob`.
    Terminating,
    /// The job was ended by `TerminateJob`.
    Terminated,
    /// The job has failed.
    Failed,
}

/// The pods of one task.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct TaskState {
    /// The number of the task's pods in each pod phase.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub phase: BTreeMap<String, u32>,
}

/// A phase that a job has been in.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The job's phase.
    pub status: Phase,
    /// When the job last entered this phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}
