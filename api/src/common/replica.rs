use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Lenient, PodTemplate};

/// The most replicas that one job may have.
pub const MAX_REPLICAS: u32 = 10_000;
/// The kernel's limit on one environment variable, counting its name, the `=` and the NUL that ends it.
pub const MAX_VARIABLE_BYTES: usize = 128 * 1024;

/// One role of a job: how many pods it has and what they run.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSpec {
    /// The number of pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub replicas: Option<i32>,
    /// What each pod runs.
    #[serde(default, skip_serializing_if = "PodTemplate::is_empty")]
    pub template: PodTemplate,
    /// What happens when a replica fails. The default depends on the kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_policy: Option<Lenient<RestartPolicy>>,
}

/// What happens when a replica fails.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum RestartPolicy {
    /// The kubelet restarts a container whenever it exits.
    Always,
    /// The kubelet restarts a container that fails.
    OnFailure,
    /// The job fails.
    Never,
    /// An exit code below 128 fails the job. After any other, the pod is replaced.
    ExitCode,
}
