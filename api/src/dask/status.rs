use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::common::{Conditions, JobStatus, Lenient};

/// What a DaskJob has done and is doing.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DaskJobStatus {
    /// How far the job has come: `JobCreated`, `ClusterCreated`, `Running`, then `Successful` or `Failed`. It goes back
    /// only when the job is suspended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub job_status: Option<Lenient<Stage>>,
    /// The value of the label `dask.org/cluster-name` on the job's pods. It is set once the scheduler's pod exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// The runner's pod, once it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_runner_pod_name: Option<String>,
    /// When the runner started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the job succeeded or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Time>,
    /// A copy of `common.conditions`, for `kubectl wait`.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The status that every kind of job has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub common: Option<JobStatus>,
}

impl DaskJobStatus {
    /// How far the job has come. It is `None` if `jobStatus` is unknown, or empty as Flyte sends it.
    pub fn stage(&self) -> Option<Stage> {
        self.job_status.as_ref()?.valid().copied()
    }
}

/// How far a DaskJob has come, in order. No stage may be added, because Flyte takes an unknown one for Running.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Stage {
    /// The operator has seen the job.
    JobCreated,
    /// The scheduler's pod exists.
    ClusterCreated,
    /// The runner has started.
    Running,
    /// The job has succeeded.
    Successful,
    /// The job has failed.
    Failed,
}
