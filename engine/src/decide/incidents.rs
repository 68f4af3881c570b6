//! Incidents: one entry in `status.failures` for a failure and all that died of it.
//!
//! The first failure to be reported is often not the first to have happened, and a lost node shows a minute after its
//! peers have died. So an incident that ends an attempt stays open while the attempt drains, and is charged after that.

use std::time::Duration;

use trainyard_api::common::Failure;

use super::decider::Decider;
use crate::assess::{self, Fault, FaultKind, in_place, inquiry};
use crate::blueprint::{Action, Loss, Rule, Trigger};
use crate::clock::between;
use crate::failure::{self, Order, Precedence};
use crate::pod_index::{Replica, count};
use crate::state::{Budget, Transition, Verdict};
use crate::wait;

impl<'a> Decider<'a> {
    /// Enters a fault as a new incident or as part of the latest one, and tells whether it is a new one.
    pub(super) fn record_fault(&mut self, fault: &Fault<'_>) -> bool {
        if matches!(fault.kind, FaultKind::Exited | FaultKind::Lost(Loss::DeletedUnstarted)) {
            return false;
        }
        let latest = self.state().failures.last();
        let Some(root) = latest.filter(|root| failure::is_same_incident(root, &fault.cause, fault.peer_since)) else {
            self.take(Transition::IncidentBegan(fault.cause.clone()));
            return true;
        };
        if failure::order(&fault.cause) < failure::order(root) {
            self.blame(fault.cause.clone());
        }
        false
    }

    /// Ends the attempt. What that costs is known once its pods have stopped.
    pub(super) fn open_incident(&mut self, rule: &'a Rule, fault: Option<&Fault<'_>>) {
        let cause = if let Some(fault) = fault {
            self.end_streak_after_steady_run(fault.ran);
            fault.cause.clone()
        } else {
            if matches!(rule.trigger, Trigger::Silent { .. }) {
                self.end_streak_after_steady_run(self.run_before_silence(rule));
            }
            let (attempt, now) = (self.state().attempt.number, self.inputs.clock.now);
            let disruption = rule.trigger == Trigger::GangBroke;
            Failure { disruption, ..failure::of_job(&rule.reason, &rule.grounds(), attempt, now) }
        };
        self.mark_restarting(rule, Some(cause.clone()));
        self.take(Transition::IncidentBegan(cause));
        self.take(Transition::Draining);
    }

    /// For how long all the pods had run before the silence that this rule has waited out.
    fn run_before_silence(&self, rule: &Rule) -> Duration {
        let last_start = self.inputs.pods.current(self.state()).map(|(_, replica)| replica.pod.last_start()).max();
        let ran = last_start.map_or(Duration::ZERO, |start| between(start, self.inputs.clock.now));
        ran.saturating_sub(rule.after.unwrap_or_default())
    }

    /// Takes in late news of a draining attempt, and closes its incident once no pod of it may run.
    pub(super) fn follow_incident(&mut self) {
        let Some(began) = self.state().failures.last().map(failure::order) else { return self.close_incident(&[]) };
        self.succeed_if_done_before(began);
        if self.state().is_finished() {
            return;
        }
        self.revise_root_cause();
        self.fail_on_fatal_exit();
        if self.state().is_finished() {
            return;
        }
        self.blame_lost_node();
        let (inputs, state) = (self.inputs, self.state());
        if inputs.pods.existing().any(|(_, pod)| wait::fences_next_attempt(inputs, state, pod)) {
            return;
        }
        let kept: Vec<_> = in_place::restart(inputs, state).kept.into_iter().map(|(replica, _)| replica).collect();
        // Where every replica's agent has answered, there is no name under which another pod could exist.
        if kept.is_empty() || count(kept.iter()) < inputs.pods.size(None) {
            self.rely_on_absence();
        }
        self.close_incident(&kept);
    }

    /// Charges the open incident by its root cause, and begins the next attempt if the job can afford one. That runs
    /// in the pods of the `kept` replicas.
    pub(super) fn close_incident(&mut self, kept: &[Replica<'a>]) {
        let root = self.state().latest_failure().cloned();
        let budget = root.as_ref().map(Budget::of);
        if self.charge(budget.unwrap_or(Budget::Restarts), root) {
            if budget == Some(Budget::Restarts) {
                self.delay_retry();
            }
            self.begin_next_attempt(kept);
        }
    }

    /// The failure may only have followed from the job's success, which was reported later.
    fn succeed_if_done_before(&mut self, incident: Order) {
        self.record_successes(|time| (time, Precedence::Success) < incident);
        let mut rules = self.inputs.blueprint.rules.iter();
        if let Some(rule) =
            rules.find(|it| it.action == Action::Succeed && it.after.is_none() && self.has_succeeded(it))
        {
            self.take(Transition::IncidentWithdrawn);
            self.end(Verdict::Succeeded, &rule.reason, rule.grounds(), None);
        }
    }

    /// Fails the job if any replica has exited in a way for which a rule forbids a retry.
    fn fail_on_fatal_exit(&mut self) {
        let fatal = assess::own_exits(self.inputs, self.state()).find_map(|(role, exit, cause)| {
            let rule = assess::rule_for(self.inputs, role, FaultKind::Failed(exit))?;
            (rule.action == Action::Fail && rule.after.is_none()).then_some((rule, cause))
        });
        let Some((rule, cause)) = fatal else { return };
        let latest = self.state().failures.last();
        if latest.is_none_or(|root| (&root.pod, root.exit_code) != (&cause.pod, cause.exit_code)) {
            self.take(Transition::IncidentBegan(cause.clone()));
        }
        self.end(Verdict::Failed, &rule.reason, rule.grounds(), Some(cause));
    }

    /// Whether the latest failure is an exit code that rules out a retry.
    pub(super) fn ended_on_a_fatal_code(&self) -> bool {
        let code = self.state().failures.last().and_then(|failure| failure.exit_code);
        code.is_some_and(|code| self.inputs.blueprint.is_fatal(code))
    }

    pub(super) fn revise_root_cause(&mut self) {
        if let Some(earlier) = assess::earlier_root_cause(self.inputs, self.state()) {
            self.blame(earlier);
        }
    }

    /// This comes after every other decision of a plan, so that none of those depends on what a log says.
    pub(super) fn consult_logs(&mut self) {
        let inquiry = inquiry::open(self.inputs, self.state(), self.has_new_incident());
        if let Some(cause) = inquiry.and_then(|inquiry| inquiry.better_cause(self.ended_on_a_fatal_code())) {
            self.blame(cause);
        }
    }

    fn blame_lost_node(&mut self) {
        let Some(root) = self.state().failures.last().filter(|root| !root.disruption) else { return };
        if let Some(lost) = assess::lost_node(self.inputs, self.state(), root.time.0) {
            self.blame(lost);
        }
    }

    /// Gives the latest incident another root cause.
    pub(super) fn blame(&mut self, new: Failure) {
        if let Some(old) = self.state().failures.last().cloned() {
            self.take(Transition::RootCauseRevised { old, new });
        }
    }
}
