use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HumanDuration, Lenient, Problem};

/// How a job recovers. When it is set, every failed or disrupted replica is restarted, whatever its restart policy.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// What restarts when a replica fails: that Replica (the default), or the whole Job as a new attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Lenient<RestartScope>>,
    /// How many preemptions, evictions and lost nodes the job survives. They are not charged to `backoffLimit`.
    /// Unset means no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub disruption_limit: Option<i32>,
    /// Exit codes that fail the job at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(range(min = 1, max = 255)))]
    pub fatal_exit_codes: Vec<i32>,
    /// Fails the job when an attempt's pods have not all started within this time, such as `30m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timeout: Option<Lenient<HumanDuration>>,
    /// Force-deletes a pod that has been terminating on an unreachable node for this long, such as `5m`. If this is
    /// unset, the job waits for the pod, and its message says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_node_timeout: Option<Lenient<HumanDuration>>,
}

impl Recovery {
    /// What is wrong with these settings. `path` is the field that holds them.
    pub fn problems(&self, path: &str) -> Vec<Problem> {
        let bad_code = self.fatal_exit_codes.iter().find(|code| !(1..=255).contains(*code)).map(|code| {
            Problem::setting(format!("{path}.fatalExitCodes"), format!("no failure exits with {code}: use 1 to 255"))
        });
        let problems = [
            Problem::invalid(path, "restart", self.restart.as_ref(), "Replica or Job"),
            Problem::below(path, "disruptionLimit", self.disruption_limit, 0),
            bad_code,
            Problem::invalid(path, "startTimeout", self.start_timeout.as_ref(), HumanDuration::CHOICES),
            Problem::invalid(path, "lostNodeTimeout", self.lost_node_timeout.as_ref(), HumanDuration::CHOICES),
        ];
        problems.into_iter().flatten().collect()
    }
}

/// What restarts when a replica fails.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum RestartScope {
    /// That replica alone.
    Replica,
    /// All replicas together, as one attempt.
    Job,
}
