//! Whether what a timer decided was so on the API server when the pass began, whatever the watches had shown.

use anyhow::{Result, ensure};
use trainyard_api::common::JobStatus;
use trainyard_engine::resource::POD_GROUPS;

use super::counts::Transition;
use super::{is_finished, stamps};
use crate::journal::Journal;
use crate::model::{Life, Moment, Process, Verdict, owner_of};
use crate::spec::{Policy, Replica, START_TIMEOUT};

/// A job must run for this many seconds before its next retry is a first one again.
const STEADY_RUN: i64 = 600;

impl Transition<'_> {
    pub fn check_timers(&self, journal: &mut Journal) -> Result<()> {
        let (name, old, next) = (self.job.name, &self.job.status, self.next);
        if is_finished(old) || !self.job.spec.has_shape() {
            return Ok(());
        }
        if next.reason == "StartTimeout" {
            ensure!(!self.started_in_time(), "promise 9: {name} got StartTimeout, though all its pods started in time");
        }
        if next.reason == "DeadlineExceeded" {
            ensure!(!self.succeeded_in_time(), "promise 9: {name} got DeadlineExceeded, though it succeeded in time");
        }
        if let Some((event, timeout)) = self.policy_that_timed_out() {
            journal.reach(format!("timeout of {event} ran out"));
            ensure!(self.held_for(event, timeout), "promise 9: {name} acted on a timeout, though {event} did not hold");
        }
        let root = next.failures.last();
        if root != old.failures.last() && root.is_some_and(|root| root.reason == "GangBroke") {
            ensure!(self.group_was_unknown(), "promise 9: the gang of {name} was called broken after it had mended");
            ensure!(
                self.a_pod_waited(),
                "promise 9: the gang of {name} was called broken, and no pod waits for a node"
            );
        }
        self.check_retry_delay(journal)
    }

    /// Whether a live read in this pass must have shown something that happened to a pod.
    fn was_readable(&self, life: &Life, moment: Option<Moment>) -> bool {
        !life.gone && !life.lost_its_label && self.was_before_the_pass(moment)
    }

    fn was_before_the_pass(&self, moment: Option<Moment>) -> bool {
        moment.is_some_and(|moment| moment.version <= self.began.version)
    }

    fn started_in_time(&self) -> bool {
        let Some(began) = &self.job.status.ledger.attempt_start_time else { return false };
        let due = began.0.as_second() + START_TIMEOUT;
        let in_time =
            |life: &Life| self.was_readable(life, life.shown.started) && life.shown.started.unwrap().second < due;
        let mut wanted = self.job.replicas().filter(Replica::is_wanted);
        wanted.all(|replica| self.job.holders(&replica, self.cluster).into_iter().any(in_time))
    }

    /// Only a run in which nothing else happened is judged, since a failure or an edit may rightly come first.
    fn succeeded_in_time(&self) -> bool {
        let (job, old) = (self.job, &self.job.status);
        let Some((start, limit)) = old.start_time.as_ref().zip(job.spec.deadline) else { return false };
        let due = start.0.as_second() + limit;
        let troubled = |life: &Life| life.has_failed() || life.was_taken() || life.state.restarts > 0;
        let is_plain = job.is_live()
            && !old.ledger.incident_open
            && job.commands.is_empty()
            && job.edited <= start.0.as_second()
            && !job.lives(self.cluster).any(|life| self.stands(life) && troubled(life));
        let in_time = |life: &Life| {
            let exited =
                matches!(life.state.process, Process::Exited { second, .. } if second + life.skew.max(0) < due);
            exited && life.has_succeeded() && self.was_readable(life, life.shown.exited)
        };
        let newly_done = |replica: &Replica| {
            !job.has_completed(replica) && job.holders(replica, self.cluster).into_iter().any(in_time)
        };
        let done = |replica: &Replica| job.has_completed(replica) || newly_done(replica);
        is_plain && job.is_complete(done) && !job.is_complete(|replica| job.has_completed(replica))
    }

    fn policy_that_timed_out(&self) -> Option<(&'static str, i64)> {
        let Policy { event, action, timeout } = self.job.spec.policy?;
        let (old, next) = (&self.job.status, self.next);
        let is_new = next.reason != old.reason || (action.starts_with("Restart") && next.restarts > old.restarts);
        let is_its = next.reason == format!("{action}On{event}") && self.job.spec.recovery.is_none();
        (is_new && is_its).then_some((event, timeout?))
    }

    fn held_for(&self, event: &str, timeout: i64) -> bool {
        let mut lives = self.job.lives(self.cluster);
        let is_due = |since: i64| since + timeout <= self.cluster.store.clock.second();
        match event {
            "PodPending" => lives
                .any(|life| self.stands(life) && is_due(life.created) && !self.was_readable(life, life.shown.started)),
            "PodFailed" | "PodEvicted" => {
                lives.any(|life| life.first_sign_of_harm().is_some_and(is_due) && !self.runs_again(life))
            }
            _ => lives.any(|life| life.state.restarts > 0),
        }
    }

    /// Whether a later pod of the same replica had started, and has come to no harm.
    fn runs_again(&self, life: &Life) -> bool {
        self.job.lives(self.cluster).any(|later| {
            later.name == life.name
                && self.stands(later)
                && later.first_sign_of_harm().is_none()
                && self.was_readable(later, later.shown.started)
        })
    }

    fn group_was_unknown(&self) -> bool {
        let mut groups = POD_GROUPS.into_iter().flat_map(|api| self.cluster.store.list(api));
        self.job.gang_mended > self.began.version
            || groups.any(|group| owner_of(group) == Some(&self.job.uid) && group["status"]["phase"] == "Unknown")
    }

    fn a_pod_waited(&self) -> bool {
        let waited =
            |life: &Life| !self.was_before_the_pass(life.shown.bound) && !self.was_before_the_pass(life.shown.gone);
        self.job.lives(self.cluster).any(waited)
    }

    /// A pod that fails soon after the retry that created it must wait at least a second for its successor.
    fn check_retry_delay(&self, journal: &mut Journal) -> Result<()> {
        let (job, old, next) = (self.job, &self.job.status, self.next);
        let not_before = |status: &JobStatus| Some(status.ledger.retry.as_ref()?.not_before.0.as_second());
        let Some(last_retry) = not_before(old) else { return Ok(()) };
        let is_recent = self.cluster.store.clock.second() < last_retry + STEADY_RUN;
        let one_failure = (next.restarts, next.disruptions) == (old.restarts + 1, old.disruptions);
        if !is_recent || !one_failure || is_finished(next) || !self.goes_by_the_table() {
            return Ok(());
        }
        let failed_again = |life: &&Life| {
            let replaced = job.place_of(life).is_some_and(|it| stamps(next, &it) > stamps(old, &it));
            let began_the_last = old.failures.last().is_some_and(|root| root.pod == life.name);
            let failed = life.own_exits.last().is_some_and(|&code| self.sight(life).proves(Verdict::Failed(code)));
            self.stands(life) && life.created >= last_retry && failed && replaced && began_the_last
        };
        if let Some(life) = job.lives(self.cluster).find(failed_again) {
            journal.reach(if life.skew > 0 { "second retry, by a clock that is ahead" } else { "second retry" });
            let delayed = not_before(next).is_some_and(|second| second > self.began.second);
            ensure!(delayed, "promise 10: {} failed again at once, and its retry is not delayed", life.name);
        }
        Ok(())
    }
}
