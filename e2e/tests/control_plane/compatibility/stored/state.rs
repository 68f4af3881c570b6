//! The states in which a job of each kind is stored.

use std::path::{Path, PathBuf};

use crate::compatibility::kinds::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The spec was edited, a worker was evicted and replaced, and the leader's container was restarted. If the kind's
    /// workers finish, a second one has succeeded and its pod was deleted.
    Running,
    /// The job was suspended after a restart, and has no pods.
    Suspended,
    /// A worker was evicted. That is counted, and its pod is still terminating.
    ReplacingPod,
    /// A restart of the whole job is charged, and the pods of the next attempt have not started.
    RestartingJob,
    /// The leader has failed and the other pods are terminating, so the restart is not charged yet.
    OpenIncident,
    /// The job succeeded after a restart.
    Succeeded,
    /// The leader exited with a fatal code, and the other pods have stopped.
    Failed,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Running,
        Self::Suspended,
        Self::ReplacingPod,
        Self::RestartingJob,
        Self::OpenIncident,
        Self::Succeeded,
        Self::Failed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::ReplacingPod => "replacing",
            Self::RestartingJob => "restarting",
            Self::OpenIncident => "incident",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
        }
    }

    /// The name of the job of this kind that is stored in this state.
    pub fn job_name(self, kind: &Kind) -> String {
        format!("{}-{}", self.name(), kind.name)
    }

    /// The file that holds this state's jobs, in the folder of one format.
    pub fn file(self, folder: &Path) -> PathBuf {
        folder.join(self.name()).with_extension("jsonl")
    }
}
