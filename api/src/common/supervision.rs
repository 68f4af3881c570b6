use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{HumanDuration, Lenient, Problem, is_default};

/// How the operator watches a job's training, and what it does about the nodes on which the job keeps failing.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Supervision {
    /// Takes the job to be hung when none of its pods has written anything for this long, such as `10m`. With
    /// `recovery` the whole job is then restarted, and without it the job fails. The time must cover the longest
    /// evaluation and the longest save.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hang_timeout: Option<Lenient<HumanDuration>>,
    /// A regular expression that finds the job's progress in a line of its log. The group `step` is required. The group
    /// `total` is optional, and up to eight other named groups are metrics. Once it has matched, only a changed step
    /// shows that the job is not hung.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = Supervision::LONGEST_PATTERN), extend("x-kubernetes-validations" = [{
        "rule": "self.contains('<step>')",
        "message": Supervision::NO_STEP,
    }]))]
    pub progress_pattern: Option<String>,
    /// What new pods do about the job's bad nodes: `Avoid` them if another node has room (the default), `Exclude` them
    /// even if that means waiting, or `Ignore` them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad_nodes: Option<Lenient<BadNodePolicy>>,
    /// Restarts the job's processes inside their pods, where that is possible, and names the rank that hangs. It needs
    /// `recovery: {restart: Job}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart_in_place: bool,
}

/// What a job's new pods do about the nodes that it has found to be bad.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum BadNodePolicy {
    /// They prefer other nodes.
    #[default]
    Avoid,
    /// They run only on other nodes.
    Exclude,
    /// No node is taken to be bad.
    Ignore,
}

impl Supervision {
    /// The most characters in a `progressPattern`.
    pub const LONGEST_PATTERN: usize = 512;
    /// The error for a `progressPattern` that has no group `step`.
    pub const NO_STEP: &str = r"add a group named step, as in 'step (?<step>\d+)'";

    /// Reads `runPolicy.supervision` from the spec of a job of any kind.
    ///
    /// [`RunPolicy`](super::RunPolicy) has no field for it, so get the job as JSON, for example as a `DynamicObject`.
    pub fn from_spec(spec: &Value) -> serde_json::Result<Option<Self>> {
        Option::deserialize(&spec["runPolicy"]["supervision"])
    }

    /// A merge patch that gives a job of any kind these settings.
    pub fn patch(&self) -> Value {
        json!({ "spec": { "runPolicy": { "supervision": self } } })
    }

    /// The `hangTimeout`, if it is set and valid.
    pub fn valid_hang_timeout(&self) -> Option<Duration> {
        let timeout = self.hang_timeout.as_ref()?.valid()?.0;
        (timeout >= Duration::from_secs(1)).then_some(timeout)
    }

    /// What is wrong with these settings, apart from the pattern, which the operator checks. `path` is the field that
    /// holds them.
    pub fn problems(&self, path: &str) -> Vec<Problem> {
        let is_too_short =
            self.hang_timeout.as_ref().and_then(Lenient::valid).is_some() && self.valid_hang_timeout().is_none();
        let problems = [
            Problem::invalid(path, "hangTimeout", self.hang_timeout.as_ref(), HumanDuration::CHOICES),
            is_too_short.then(|| Problem::setting(format!("{path}.hangTimeout"), "use at least 1s, or leave it out")),
            Problem::invalid(path, "badNodes", self.bad_nodes.as_ref(), "Avoid, Exclude or Ignore"),
        ];
        problems.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_patch_sets_is_read_back() {
        let hang_timeout = Some(HumanDuration(Duration::from_mins(10)).into());
        let supervision = Supervision { hang_timeout, ..Supervision::default() };
        let patch = supervision.patch();
        assert_eq!(patch["spec"], json!({"runPolicy": {"supervision": {"hangTimeout": "10m"}}}));
        assert_eq!(Supervision::from_spec(&patch["spec"]).unwrap(), Some(supervision));
        assert_eq!(Supervision::from_spec(&json!({})).unwrap(), None);
    }
}
