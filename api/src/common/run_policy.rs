use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Lenient, Problem, Recovery, schema};

/// How a job runs as a whole: its limits, its clean-up and its scheduling.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.managedBy) ? has(oldSelf.managedBy) && self.managedBy == oldSelf.managedBy \
             : !has(oldSelf.managedBy)",
    "message": "cannot be changed: delete the job and create it again",
    "fieldPath": ".managedBy",
}]))]
pub struct RunPolicy {
    /// Which pods are deleted when the job ends. If this is unset, no pod is deleted, but pods that have nothing left
    /// to do are stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean_pod_policy: Option<Lenient<CleanPodPolicy>>,
    /// Deletes the job this many seconds after it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
    /// Fails the job this many seconds after `status.startTime`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub active_deadline_seconds: Option<i64>,
    /// How many restarts the job may use. Unset means 6 with `recovery`, and no limit without.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub backoff_limit: Option<i32>,
    /// Settings for a gang scheduler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling_policy: Option<SchedulingPolicy>,
    /// While true the job has no pods. Setting it back starts a fresh attempt.
    #[serde(default)]
    pub suspend: bool,
    /// The controller that runs this job. With `kueue.x-k8s.io/multikueue`, Trainyard leaves it alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = [RunPolicy::MANAGED_BY_OPERATOR, RunPolicy::MANAGED_BY_MULTIKUEUE]))]
    pub managed_by: Option<String>,
    /// How the job recovers from failures and disruptions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
}

impl RunPolicy {
    /// The value of `managedBy` that names this operator.
    pub const MANAGED_BY_OPERATOR: &str = "kubeflow.org/training-operator";
    /// The value of `managedBy` that names MultiKueue.
    pub const MANAGED_BY_MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";

    /// Whether another controller runs this job.
    pub fn is_managed_elsewhere(&self) -> bool {
        self.managed_by.as_deref().is_some_and(|manager| manager != Self::MANAGED_BY_OPERATOR)
    }

    /// What is wrong with this policy. `path` is the field that holds it.
    pub fn problems(&self, path: &str) -> Vec<Problem> {
        let managers = [Self::MANAGED_BY_OPERATOR, Self::MANAGED_BY_MULTIKUEUE];
        let bad_manager = self.managed_by.as_deref().filter(|manager| !managers.contains(manager)).map(|manager| {
            let message = format!("{manager:?} is not valid: use {}", managers.join(" or "));
            Problem::setting(format!("{path}.managedBy"), message)
        });
        let gang = self.scheduling_policy.as_ref();
        let problems = [
            Problem::invalid(path, "cleanPodPolicy", self.clean_pod_policy.as_ref(), CleanPodPolicy::CHOICES),
            Problem::below(path, "ttlSecondsAfterFinished", self.ttl_seconds_after_finished, 0),
            Problem::below(path, "activeDeadlineSeconds", self.active_deadline_seconds, 0),
            Problem::below(path, "backoffLimit", self.backoff_limit, 0),
            Problem::below(path, "schedulingPolicy.minAvailable", gang.and_then(|gang| gang.min_available), 0),
            Problem::below(
                path,
                "schedulingPolicy.scheduleTimeoutSeconds",
                gang.and_then(|gang| gang.schedule_timeout_seconds),
                0,
            ),
            bad_manager,
        ];
        let recovery = self.recovery.iter().flat_map(|recovery| recovery.problems(&format!("{path}.recovery")));
        problems.into_iter().flatten().chain(recovery).collect()
    }
}

/// Which pods are deleted when a job ends.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum CleanPodPolicy {
    /// Every pod and Service.
    All,
    /// Pods that have not ended, and their Services.
    Running,
    /// No pod is deleted or stopped.
    None,
}

impl CleanPodPolicy {
    /// The valid values, for use in an error message.
    pub const CHOICES: &str = "All, Running or None";
}

/// What a gang scheduler is told about a job.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SchedulingPolicy {
    /// How many pods must be placed together. The default is every pod that does not wait for another role.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub min_available: Option<i32>,
    /// The Volcano queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "cannot be changed: delete the job and create it again",
    }]))]
    pub queue: Option<String>,
    /// What the gang needs to start. The default is the sum of its pods' requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantities")]
    pub min_resources: Option<BTreeMap<String, serde_json::Value>>,
    /// The PriorityClass of the gang, for Volcano.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class: Option<String>,
    /// How long placed pods wait for the rest, for scheduler-plugins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub schedule_timeout_seconds: Option<i32>,
}
