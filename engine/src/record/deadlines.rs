//! The limits on how long a job may take to start and to run.

use k8s_openapi::jiff::Timestamp;

use super::Recorder;
use crate::blueprint::Trigger;
use crate::explain;

impl Recorder<'_> {
    pub(super) fn passed_deadline(&self) -> Option<Timestamp> {
        self.scene.clock.expired(self.status.start_time.as_ref()?.0, self.scene.blueprint.policy.deadline?)
    }

    pub(super) fn fail_by_deadline(&mut self) {
        let limit = humantime::format_duration(self.scene.blueprint.policy.deadline.unwrap_or_default());
        self.fail("DeadlineExceeded", &format!("it ran for longer than activeDeadlineSeconds allows ({limit})"), None);
    }

    /// This must also come before any pod is written off, which forgets that it had started.
    pub(super) fn note_whether_all_started(&mut self) {
        let roll = self.scene.roll;
        let all_started = roll.teams.iter().all(|team| team.status(&self.status).started_indexes.len() >= team.size);
        let ledger = &mut self.status.ledger;
        ledger.attempt_started |= all_started && ledger.attempt_start_time.is_some();
    }

    /// Tests the limits on time. It comes last, since this pass may have started their clocks.
    pub(super) fn watch_deadlines(&mut self) {
        self.note_whether_all_started();
        let ledger = &self.status.ledger;
        let timeout = self.scene.blueprint.rules.iter().find(|rule| rule.trigger == Trigger::NotStarted);
        let since = ledger.attempt_start_time.as_ref().filter(|_| !ledger.attempt_started && !ledger.incident_open);
        if let Some((rule, since)) = timeout.zip(since)
            && self.scene.clock.expired(since.0, rule.after.unwrap_or_default()).is_some()
        {
            let cause = explain::why_not_started(self.scene, &self.status);
            self.note_failure(cause);
            self.act(rule, None, None);
        } else if self.passed_deadline().is_some() {
            self.fail_by_deadline();
        }
        if self.phase().is_finished() {
            self.settle(&[]);
        }
    }
}
