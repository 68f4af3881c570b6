//! What is told of a job outside its status.

use std::time::Duration;

/// A Kubernetes Event on a job.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Event {
    /// Whether its type is Warning, not Normal.
    pub warning: bool,
    /// What happened, in one word, such as `FailedCreatePod`.
    pub reason: String,
    /// What happened, for a person to read.
    pub message: String,
}

impl Event {
    /// An event of type Normal.
    pub fn normal(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), message: message.into() }
    }

    /// An event of type Warning.
    pub fn warning(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }
}

/// A point in a job's life that metrics count.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Milestone {
    /// It was first seen.
    Created,
    /// It first ran, this long after it was created or resumed.
    Started(Duration),
    /// This many more restarts were charged to its backoff limit.
    Restarted(u32),
    /// The cluster disrupted it this many more times.
    Disrupted(u32),
    /// It runs again, this long after the failure.
    Recovered(Duration),
    /// It succeeded.
    Succeeded,
    /// It failed.
    Failed,
    /// It was deleted.
    Deleted,
}
