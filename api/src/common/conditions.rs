//! How a job's conditions change. Kueue, Katib, Flyte and the Python SDK each read the list in their own way, so its
//! order and its times are part of the API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The types of condition that a job can have. No type may be added, because some clients fail on an unknown one.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ConditionType {
    /// The operator has seen the job.
    Created,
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

impl ConditionType {
    /// The name in a condition's `type`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "Created",
            Self::Running => "Running",
            Self::Restarting => "Restarting",
            Self::Suspended => "Suspended",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
        }
    }

    /// The type of condition that is removed when one of this type is set.
    fn displaces(self) -> Option<Self> {
        match self {
            Self::Created => None,
            Self::Restarting => Some(Self::Running),
            Self::Running | Self::Suspended | Self::Succeeded | Self::Failed => Some(Self::Restarting),
        }
    }
}

/// One fact about a job's life.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobCondition {
    /// Created, Running, Restarting, Suspended, Succeeded or Failed.
    #[serde(rename = "type")]
    pub type_: String,
    /// True or False.
    pub status: String,
    /// The kind's name and what happened, such as `PyTorchJobRunning`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// What happened, as a sentence.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the condition was last set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
    /// When its status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

impl JobCondition {
    /// Whether the condition is of this type.
    pub fn is(&self, type_: ConditionType) -> bool {
        self.type_ == type_.as_str()
    }

    /// Whether its status is True.
    pub fn is_true(&self) -> bool {
        self.status == status_text(true)
    }

    fn is_outcome(&self) -> bool {
        self.is_true() && (self.is(ConditionType::Succeeded) || self.is(ConditionType::Failed))
    }
}

/// A job's conditions, the newest last.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Conditions(pub Vec<JobCondition>);

impl Conditions {
    /// The condition of this type.
    pub fn get(&self, type_: ConditionType) -> Option<&JobCondition> {
        self.0.iter().find(|condition| condition.is(type_))
    }

    /// Whether the condition of this type is there and True.
    pub fn is_true(&self, type_: ConditionType) -> bool {
        self.get(type_).is_some_and(JobCondition::is_true)
    }

    /// The condition that ended the job. Another operator may have left both Succeeded and Failed, and then the first
    /// one counts.
    pub fn outcome(&self) -> Option<&JobCondition> {
        self.0.iter().find(|condition| condition.is_outcome())
    }

    /// Replaces the message of the condition that ended the job. Nothing else about an outcome ever changes.
    pub fn explain_outcome(&mut self, message: String) {
        if let Some(outcome) = self.0.iter_mut().find(|condition| condition.is_outcome()) {
            outcome.message = message;
        }
    }

    /// Whether the job has no conditions.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets a condition, moves it to the end of the list, and returns whether that changed anything.
    ///
    /// Nothing changes once the job has an outcome, or if the condition has this status and reason already.
    pub fn set(&mut self, type_: ConditionType, holds: bool, reason: &str, message: &str, now: Timestamp) -> bool {
        let same_status = self.get(type_).filter(|old| old.is_true() == holds);
        if self.outcome().is_some() || same_status.is_some_and(|old| old.reason == reason) {
            return false;
        }
        let unchanged_since = same_status.and_then(|old| old.last_transition_time.clone());
        self.0.retain(|old| !old.is(type_) && type_.displaces().is_none_or(|displaced| !old.is(displaced)));
        let time = self.time_after_the_rest(now);
        let condition = JobCondition {
            type_: type_.as_str().to_owned(),
            status: status_text(holds).to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_transition_time: unchanged_since.or_else(|| Some(time.clone())),
            last_update_time: Some(time),
        };
        if condition.is_outcome() {
            for running in self.0.iter_mut().filter(|old| old.is(ConditionType::Running)) {
                status_text(false).clone_into(&mut running.status);
            }
        }
        self.0.push(condition);
        true
    }

    /// A time later than that of every True condition. Flyte takes the newest True condition as the job's state, and
    /// times have whole seconds, so a tie would leave a finished job queued for ever.
    fn time_after_the_rest(&self, now: Timestamp) -> Time {
        let times = self.0.iter().filter(|old| old.is_true()).filter_map(|old| old.last_transition_time.as_ref());
        let second = times.map(|time| time.0.as_second() + 1).fold(now.as_second(), i64::max);
        Time(Timestamp::from_second(second).unwrap_or(now))
    }
}

fn status_text(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

#[cfg(test)]
mod tests {
    use super::ConditionType::*;
    use super::*;

    fn after(steps: &[(ConditionType, bool)]) -> Conditions {
        let mut conditions = Conditions::default();
        for &(type_, holds) in steps {
            conditions.set(type_, holds, type_.as_str(), "", Timestamp::UNIX_EPOCH);
        }
        conditions
    }

    fn listed(steps: &[(ConditionType, bool)]) -> String {
        after(steps).0.iter().map(|c| format!("{}={}", c.type_, c.status)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn an_outcome_turns_running_false_in_place_and_is_final() {
        let steps = [(Created, true), (Running, true), (Succeeded, true), (Failed, true), (Running, true)];
        assert_eq!(listed(&steps), "Created=True Running=False Succeeded=True");
    }

    #[test]
    fn restarting_displaces_running_and_goes_with_whatever_follows() {
        assert_eq!(listed(&[(Running, true), (Restarting, true)]), "Restarting=True");
        for next in [Running, Suspended, Succeeded, Failed] {
            assert_eq!(listed(&[(Restarting, true), (next, true)]), format!("{}=True", next.as_str()));
        }
    }

    #[test]
    fn a_changed_condition_moves_last_and_an_unchanged_one_stays() {
        let steps = [
            (Created, true),
            (Running, false),
            (Suspended, true),
            (Suspended, false),
            (Running, true),
            (Created, true),
        ];
        assert_eq!(listed(&steps), "Created=True Suspended=False Running=True");
    }

    #[test]
    fn within_one_second_the_latest_condition_is_still_the_newest() {
        let conditions = after(&[(Created, true), (Running, true), (Succeeded, true)]);
        let times = conditions.0.iter().map(|c| c.last_transition_time.as_ref().unwrap().0.as_second());
        assert_eq!(times.collect::<Vec<_>>(), [0, 1, 2]);
    }
}
