use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, MicroTime, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, IndexCounts, IndexSet};

/// What a job has done and is doing.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    /// The job's state in one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Why the job ended, restarts or is held, in one word, such as `BackoffLimitExceeded`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// One line on what is going on or wrong.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The job's conditions, the newest last.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The replicas of each role.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replica_statuses: BTreeMap<String, ReplicaStatus>,
    /// When the job was first allowed to create pods, or was last resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the job succeeded or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Kept as Kubeflow's Training Operator left it. Trainyard does not write it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_reconcile_time: Option<Time>,
    /// The number of job-wide restarts and resumes so far. Each container has its attempt in `TRAINYARD_ATTEMPT`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// Restarts charged to `backoffLimit`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Restarts that the cluster caused: preemptions, evictions, deleted pods and lost nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disruptions: u32,
    /// The root causes of the last five incidents, the newest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The gang's state as its scheduler reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling: Option<Scheduling>,
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// What the operator must remember across its own restarts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ledger: Ledger,
}

/// A job's state in one word.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Phase {
    /// Training has not begun.
    Pending,
    /// Training is under way.
    Running,
    /// Some or all replicas are being replaced.
    Restarting,
    /// The job is held without pods.
    Suspended,
    /// The job has succeeded.
    Succeeded,
    /// The job has failed.
    Failed,
}

impl Phase {
    /// Whether the job has succeeded or failed.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

/// The replicas of one role.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaStatus {
    /// Pods that wait to start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending: u32,
    /// Pods that run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub active: u32,
    /// Replicas that succeeded. When the job succeeds, the replicas that are still running are counted too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub succeeded: u32,
    /// Replicas that failed and were not replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: u32,
    /// The label selector of the role's pods, for the scale subresource.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub selector: String,
    /// Kept for Kubeflow's clients. Use `selector`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
    /// Replicas whose current pod has started, such as `0-3,7`. This tells a lost pod from one that was never created.
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub started_indexes: IndexSet,
    /// Replicas that succeeded in this attempt. They are not run again, even if their pods are deleted.
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub completed_indexes: IndexSet,
    /// Replicas that failed in this attempt and were not replaced.
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub failed_indexes: IndexSet,
    /// How often each replica's pod has been given up for a new one in this attempt, such as `0-3:1,7:2`. A pod that
    /// carries a lower number has already been counted.
    #[serde(default, skip_serializing_if = "IndexCounts::is_empty")]
    pub incarnations: IndexCounts,
    /// How many of the kubelet's container restarts in each replica's current pod have already been counted.
    #[serde(default, skip_serializing_if = "IndexCounts::is_empty")]
    pub container_restarts: IndexCounts,
}

/// The root cause of one incident.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// The pod that failed first. Empty if no one pod was the cause.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// The node that the pod ran on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// What happened, such as `OOMKilled` or `EvictionByEvictionAPI`.
    pub reason: String,
    /// The process's exit code, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The termination message, or the last lines that the process wrote.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the failure happened.
    pub time: Time,
    /// The attempt in which the failure happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// Whether the cluster caused the failure, as opposed to the job itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disruption: bool,
}

/// A gang's state as its scheduler reports it.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scheduling {
    /// The PodGroup's name.
    #[serde(default)]
    pub pod_group: String,
    /// The PodGroup's phase.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub phase: String,
    /// The reason of the PodGroup's newest condition or event.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The message of the PodGroup's newest condition or event.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// How many of the group's pods are running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running: u32,
    /// How many of the group's pods have succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub succeeded: u32,
    /// How many of the group's pods have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: u32,
}

impl Scheduling {
    /// Whether the group still waits to be admitted.
    pub fn is_queued(&self) -> bool {
        matches!(self.phase.as_str(), "" | "Pending")
    }

    /// Whether the group has lost members that its scheduler cannot place again.
    pub fn is_broken(&self) -> bool {
        self.phase == "Unknown"
    }
}

/// What the operator must remember about a job across its own restarts.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// The generation of the spec that the first pods were created from. A later generation is an edit, which never
    /// fails a job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_generation: Option<i64>,
    /// When this attempt was allowed to create pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt_start_time: Option<Time>,
    /// Whether all of this attempt's pods have started, so that `startTimeout` is met.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt_started: bool,
    /// Whether the newest incident in `failures` is still open: the attempt's pods are stopping, and no restart has
    /// been counted for it yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incident_open: bool,
    /// The latest retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// Whether a policy or a Command holds the job until it is resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aborted: bool,
    /// Policies whose delay is running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timers: Vec<Timer>,
    /// The UIDs of the latest Commands that were carried out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handled_requests: Vec<String>,
}

/// A retry and its delay.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// How many retries in a row there have been, this one included.
    pub streak: u32,
    /// No pod is created before this time.
    pub not_before: MicroTime,
}

/// A policy whose delay is running.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timer {
    /// The policy's trigger, such as `PodEvicted`.
    pub reason: String,
    /// The role that the delay applies to. Empty means the whole job.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub role: String,
    /// The replicas that the delay applies to. Empty means the whole role.
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub indexes: IndexSet,
    /// When the delay began.
    pub since: Time,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
