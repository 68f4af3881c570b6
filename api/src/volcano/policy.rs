use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::common::Lenient;

/// What to do when something happens.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LifecyclePolicy {
    /// What to do: `RestartJob`, `RestartTask`, `RestartPartition`, `RestartPod`, `AbortJob`, `ResumeJob`,
    /// `TerminateJob` or `CompleteJob`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 63))]
    pub action: Option<Lenient<Action>>,
    /// The event to act on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Event>,
    /// More events to act on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub events: Vec<Event>,
    /// The exit code to act on, in place of events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// How long the event must last first, such as `5m`. `PodPending` needs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Lenient<GoDuration>>,
}

impl LifecyclePolicy {
    /// The policy's action, if it is a known one.
    pub fn action(&self) -> Option<Action> {
        self.action.as_ref()?.valid().copied()
    }

    /// `event` and `events` together.
    pub fn all_events(&self) -> impl Iterator<Item = Event> {
        self.event.iter().chain(&self.events).copied()
    }

    /// The policy's timeout, if it has a valid one. A negative timeout counts as zero.
    pub fn timeout(&self) -> Option<Duration> {
        let GoDuration(timeout) = *self.timeout.as_ref()?.valid()?;
        Some(if timeout.is_negative() { Duration::ZERO } else { timeout.into() })
    }
}

/// Something that happens to a job.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Event {
    /// Any event, `TaskCompleted` included.
    #[serde(rename = "*")]
    Any,
    /// A pod waits to start.
    PodPending,
    /// A pod has failed.
    PodFailed,
    /// Someone else deleted a pod.
    PodEvicted,
    /// All of a task's pods have succeeded.
    TaskCompleted,
    /// A task's containers have been restarted `maxRetry` times.
    TaskFailed,
    /// Some of the gang runs and the rest cannot be placed.
    Unknown,
    /// Volcano accepts this event, but never raises it.
    JobUpdated,
    /// Internal to Volcano. A policy may not name it.
    PodRunning,
    /// Internal to Volcano. A policy may not name it.
    OutOfSync,
    /// Internal to Volcano. A policy may not name it.
    CommandIssued,
}

impl Event {
    /// Whether a policy may name this event.
    pub fn is_for_policies(self) -> bool {
        !matches!(self, Self::PodRunning | Self::OutOfSync | Self::CommandIssued)
    }
}

/// What a policy or a Command does.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Action {
    /// Replaces every pod.
    RestartJob,
    /// Replaces the task's pods.
    RestartTask,
    /// Replaces the partition's pods.
    RestartPartition,
    /// Replaces the pod.
    RestartPod,
    /// Holds the job until it is resumed.
    AbortJob,
    /// Lets an aborted job run again.
    ResumeJob,
    /// Ends the job as Terminated.
    TerminateJob,
    /// Ends the job as Completed.
    CompleteJob,
}

impl Action {
    /// Every action.
    pub const ALL: [Self; 8] = [
        Self::RestartJob,
        Self::RestartTask,
        Self::RestartPartition,
        Self::RestartPod,
        Self::AbortJob,
        Self::ResumeJob,
        Self::TerminateJob,
        Self::CompleteJob,
    ];

    /// The action's name in a manifest.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RestartJob => "RestartJob",
            Self::RestartTask => "RestartTask",
            Self::RestartPartition => "RestartPartition",
            Self::RestartPod => "RestartPod",
            Self::AbortJob => "AbortJob",
            Self::ResumeJob => "ResumeJob",
            Self::TerminateJob => "TerminateJob",
            Self::CompleteJob => "CompleteJob",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

/// A duration as Go writes it: `90s`, `1h30m`, `1.5h`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct GoDuration(pub kube::core::Duration);

impl GoDuration {
    /// The valid forms, for use in an error message.
    pub const CHOICES: &str = "a number and a unit up to h, such as 90s, 30m or 1h30m";
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 64,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^[-+]?(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)([nuµμm]?s|m|h))+)$')",
                "message": format!("use {}", Self::CHOICES),
            }],
        })
    }
}
