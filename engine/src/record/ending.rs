//! A job's outcome, and the little that changes after it.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{ConditionType, Failure, JobStatus, Phase};

use super::Recorder;
use super::occurrences::{Mishap, What};
use crate::blueprint::Purpose;
use crate::cause;
use crate::clock::stamp;
use crate::pod::Fate;
use crate::roll::count;

/// Stands between why a job failed and the failure behind that, which later news may replace.
pub const ROOT_CAUSE: &str = "; root cause: ";

pub fn fail_validation(status: &mut JobStatus, kind: &str, message: &str, now: Timestamp) {
    status.conditions.set(ConditionType::Failed, true, &format!("{kind}FailedValidation"), message, now);
    "FailedValidation".clone_into(&mut status.reason);
    status.completion_time = Some(stamp(now));
}

impl Recorder<'_> {
    pub(super) fn succeed(&mut self, reason: &str) {
        self.end(ConditionType::Succeeded, reason, "succeeded.");
    }

    pub(super) fn fail(&mut self, reason: &str, why: &str, cause: Option<&Failure>) {
        let cause = cause.map(|cause| format!("{ROOT_CAUSE}{}", cause::describe(cause))).unwrap_or_default();
        self.end(ConditionType::Failed, reason, &format!("failed: {why}{cause}"));
    }

    fn end(&mut self, outcome: ConditionType, reason: &str, sentence: &str) {
        if self.phase().is_finished() {
            return;
        }
        // A job too short to have been seen running has run all the same.
        if self.status.replica_statuses.values().any(|replicas| !replicas.started_indexes.is_empty()) {
            self.set_condition(ConditionType::Running, true, "Running", "is running.");
        }
        self.set_condition(outcome, true, outcome.as_str(), sentence);
        reason.clone_into(&mut self.status.reason);
        self.status.completion_time = Some(self.scene.clock.stamp());
        self.status.ledger.incident_open = false;
        self.status.ledger.timers.clear();
    }

    /// Sets the final counts, in the pass that ends the job.
    pub(super) fn settle(&mut self, mishaps: &[Mishap<'_>]) {
        let succeeded = self.phase() == Phase::Succeeded;
        let roll = self.scene.roll;
        let failed = roll
            .current(&self.status)
            .filter(|(_, it)| matches!(it.pod.fate(), Fate::Failed(_)) && it.pod.own_exit().is_some());
        let mut casualties: Vec<_> = failed.map(|(team, member)| (team, member.index)).collect();
        let fatal = mishaps.iter().filter(|it| !succeeded && matches!(it.what, What::Failed(_) | What::Lost(_)));
        casualties.extend(fatal.map(|mishap| (mishap.place.team, mishap.place.index)));
        for (team, index) in casualties {
            team.status_mut(&mut self.status).failed_indexes.insert(index);
        }
        self.count_replicas();
        for team in &roll.teams {
            let replicas = team.status_mut(&mut self.status);
            if team.role.purpose == Purpose::Host {
                (replicas.pending, replicas.active, replicas.succeeded) = (0, 0, 0);
            } else if succeeded {
                (replicas.pending, replicas.active, replicas.succeeded) = (0, 0, replicas.succeeded + replicas.active);
            }
        }
    }

    pub(super) fn after_the_end(&mut self) {
        self.obey_request();
        let outcome = self.status.conditions.outcome().cloned();
        if self.status.completion_time.is_none() {
            let ended = outcome.as_ref().and_then(|outcome| outcome.last_transition_time.clone());
            self.status.completion_time = ended.or_else(|| Some(self.scene.clock.stamp()));
        }
        if self.phase() == Phase::Succeeded {
            return self.count_late_successes();
        }
        self.count_survivors();
        if let Some((why, _)) = outcome.as_ref().and_then(|outcome| outcome.message.split_once(ROOT_CAUSE))
            && !self.ended_on_a_fatal_code()
            && self.revise_root_cause()
            && let Some(root) = self.latest_failure()
        {
            self.status.conditions.explain_outcome(format!("{why}{ROOT_CAUSE}{}", cause::describe(&root)));
        }
    }

    /// A failed job's counts of waiting and running pods come down as those pods stop.
    fn count_survivors(&mut self) {
        for team in &self.scene.roll.teams {
            let alive = |fate| count(team.members.iter().filter(|member| member.pod.fate() == fate));
            if let Some(replicas) = self.status.replica_statuses.get_mut(&team.role.name) {
                replicas.active = replicas.active.min(alive(Fate::Running));
                replicas.pending = replicas.pending.min(alive(Fate::Waiting));
            }
        }
    }

    /// In a short job, a worker's pod may still be reported Pending when its leader's is reported Succeeded.
    fn count_late_successes(&mut self) {
        // Another operator's counts have no indexes to add to.
        if self.status.ledger.attempt_start_time.is_none() {
            return;
        }
        let late = self.scene.roll.current(&self.status).filter(|(team, member)| {
            team.role.purpose == Purpose::Finish && matches!(member.pod.fate(), Fate::Succeeded(_))
        });
        for (team, member) in late.collect::<Vec<_>>() {
            let replicas = team.status_mut(&mut self.status);
            replicas.completed_indexes.insert(member.index);
            replicas.succeeded =
                replicas.succeeded.saturating_add(replicas.started_indexes.insert(member.index).into());
        }
    }
}
