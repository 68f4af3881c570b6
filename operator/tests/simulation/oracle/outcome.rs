//! Whether a job ends once, and only on grounds that are true.

use anyhow::{Result, ensure};
use trainyard_api::common::Phase;

use super::counts::Transition;
use super::{accounts, is_finished};
use crate::journal::Journal;
use crate::model::Life;
use crate::spec::{FATAL_CODE, Kind, Replica, Restart, START_TIMEOUT};

impl Transition<'_> {
    pub fn check_outcome(&self, journal: &mut Journal) -> Result<()> {
        let (name, old, next) = (self.job.name, &self.job.status, self.next);
        ensure!(is_finished(next) == next.completion_time.is_some(), "promise 3: {name} has a wrong completionTime");
        if old.phase == Some(Phase::Suspended) && next.attempt > old.attempt {
            journal.reach("resumed");
            journal.reach_if(!self.job.spec.has_shape(), "resumed at an invalid size");
            let beside_a_sidecar = self.job.lives(self.cluster).any(|it| it.has_succeeded() && it.state.sidecar_runs);
            journal.reach_if(beside_a_sidecar, "resumed beside a sidecar");
        }
        journal.reach_if(next.ledger.aborted, "aborted");
        journal.reach_if(!next.ledger.timers.is_empty(), "policy's timeout running");
        if is_finished(old) {
            let fixed = |it: &trainyard_api::common::JobStatus| {
                (it.phase, it.completion_time.clone(), it.attempt, it.restarts, it.disruptions)
            };
            ensure!(fixed(old) == fixed(next), "promise 3: the outcome of {name} changed");
        } else if next.phase == Some(Phase::Succeeded) {
            journal.reach(format!("{:?} succeeded", self.job.spec.kind));
            ensure!(self.may_succeed(), "promise 3: {name} succeeded before its replicas had");
        } else if next.phase == Some(Phase::Failed) {
            journal.reach(format!("failed: {}", next.reason));
            ensure!(self.may_fail(), "promise 3: {name} failed with {}, which is not so", next.reason);
        }
        Ok(())
    }

    fn may_succeed(&self) -> bool {
        // Which of these are true is checked with the successes.
        let done = |replica: &Replica| accounts(self.next, replica).completed_indexes.contains(replica.index);
        self.job.is_complete(done) || self.is_asked_for("CompleteJob")
    }

    fn may_fail(&self) -> bool {
        let (job, spec, next) = (self.job, &self.job.spec, self.next);
        let (now, (failures, disruptions)) = (self.cluster.store.clock.second(), self.true_mishaps());
        let any = |test: &dyn Fn(&Life) -> bool| job.lives(self.cluster).any(test);
        let under = |restart, test: &dyn Fn(&Life) -> bool| {
            let governed = |life: &Life| job.place_of(life).is_some_and(|it| spec.restart_of(it.role) == restart);
            spec.recovery.is_none() && any(&|life| life.attempt == next.attempt && governed(life) && test(life))
        };
        match next.reason.as_str() {
            "FailedValidation" => spec.flaw.is_some() && !any(&|_| true),
            "ReplicaFailed" => under(Restart::Never, &Life::may_seem_failed),
            "ReplicaDisrupted" => under(Restart::Never, &|life| life.was_taken() && life.state.started),
            "PermanentExitCode" => under(Restart::ExitCode, &|life| {
                matches!(life.own_exits[..], [1..128]) || matches!(life.backdated_exit(), Some(1..128))
            }),
            "Hung" => spec.recovery.is_none() && job.hangs > 0,
            "FatalExitCode" => spec.recovery.is_some() && any(&|life| life.may_have_chosen(FATAL_CODE)),
            "BackoffLimitExceeded" => {
                let default = spec.recovery.map(|_| 6).or((spec.kind == Kind::Volcano).then_some(2));
                // The kubelet's restarts have been made already, so for them reaching the limit is enough.
                let needed = |limit: u32| limit + u32::from(!any(&|life| life.state.restarts > 0));
                spec.backoff_limit.or(default).is_some_and(|limit| next.restarts >= limit && failures >= needed(limit))
            }
            "DisruptionLimitExceeded" => {
                let limit = spec.recovery.and_then(|recovery| recovery.disruption_limit);
                limit.is_some_and(|limit| next.disruptions >= limit && disruptions > limit)
            }
            "DeadlineExceeded" => next
                .start_time
                .as_ref()
                .zip(spec.deadline)
                .is_some_and(|(start, limit)| start.0.as_second() + limit <= now),
            "StartTimeout" => {
                let began = next.ledger.attempt_start_time.as_ref();
                spec.recovery.is_some_and(|recovery| recovery.start_timeout)
                    && began.is_some_and(|began| began.0.as_second() + START_TIMEOUT <= now)
            }
            "TaskMinAvailableNotReached" | "MinAvailableNotReached" => {
                any(&|life| life.may_seem_failed() || life.was_taken())
            }
            reason => reason.starts_with("TerminateJob") && self.is_asked_for("TerminateJob"),
        }
    }

    /// Whether a Command asked for the action, or a policy whose event has happened.
    fn is_asked_for(&self, action: &str) -> bool {
        let happened = |event, life: &Life| match event {
            "PodFailed" => life.has_failed() || life.was_taken(),
            "PodEvicted" => life.was_taken(),
            "TaskFailed" => life.state.restarts > 0,
            _ => !self.sight(life).started,
        };
        let policy = self.job.spec.policy.filter(|policy| policy.action == action);
        self.job.commands.contains(&action)
            || policy.is_some_and(|policy| self.job.lives(self.cluster).any(|life| happened(policy.event, life)))
    }
}
