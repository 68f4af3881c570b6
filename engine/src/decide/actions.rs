//! What a rule's action does to the state.

use std::ops::Range;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, Retry};

use super::decider::Decider;
use crate::assess::{Fault, FaultKind};
use crate::blueprint::{Action, Charge, OnResume, Rule, Scope};
use crate::clock::{after, between};
use crate::inputs::STEADY_RUN;
use crate::pod_index::Replica;
use crate::state::{Budget, Explanation, Hold, Lifecycle, Transition, Verdict};

const LONGEST_DELAY: Duration = Duration::from_mins(5);

impl<'a> Decider<'a> {
    /// Takes a rule's action. `replica` is the one that set it off, and `fault` is given if that has just happened.
    pub(super) fn act(&mut self, rule: &'a Rule, replica: Option<Replica<'a>>, fault: Option<&Fault<'a>>) {
        match rule.action {
            Action::Restart(Scope::Job, Charge::ByCause) => self.open_incident(rule, fault),
            Action::Restart(scope, charge) => self.restart(rule, scope, charge, replica, fault),
            Action::Succeed => self.end(Verdict::Succeeded, &rule.reason, rule.grounds(), None),
            Action::Fail => self.fail(rule, fault),
            Action::Abort => self.abort(rule, fault),
            Action::Resume => {
                // The spec alone decides from here on, and it may say `suspend` too.
                if matches!(self.state().lifecycle, Lifecycle::Held(Hold::Rule { .. })) {
                    self.take(Transition::Held(Hold::Spec));
                }
            }
            Action::Leave => {
                if let Some(fault) = fault {
                    self.leave(fault);
                }
            }
        }
    }

    fn fail(&mut self, rule: &Rule, fault: Option<&Fault<'a>>) {
        match fault {
            // The code is why the job ends, so an earlier failure of a peer must not hide it.
            Some(fault) if rule.named_exit_codes().is_some() => {
                self.take(Transition::IncidentBegan(fault.cause.clone()));
            }
            Some(fault) => drop(self.record_fault(fault)),
            None => {}
        }
        self.end(Verdict::Failed, &rule.reason, rule.grounds(), self.cause_for(rule));
    }

    fn abort(&mut self, rule: &Rule, fault: Option<&Fault<'a>>) {
        if let Some(fault) = fault {
            self.leave(fault);
        }
        if self.state().is_draining() {
            self.follow_incident();
        }
        self.hold(Hold::Rule { reason: rule.reason.clone() });
    }

    /// A restart that is charged at once, since its scope or its cost does not depend on the root cause.
    fn restart(
        &mut self,
        rule: &'a Rule,
        scope: Scope,
        charge: Charge,
        replica: Option<Replica<'a>>,
        fault: Option<&Fault<'a>>,
    ) {
        if scope != Scope::Job && replica.is_none() {
            return;
        }
        let calls_for_a_delay = fault.is_some_and(|fault| self.record_fault_for_restart(fault));
        let is_disruption = fault.is_some_and(|fault| fault.kind.is_disruption());
        if charge == Charge::Free {
            self.count_free_restart(is_disruption);
        } else {
            let budget =
                if is_disruption && charge == Charge::ByCause { Budget::Disruptions } else { Budget::Restarts };
            let cause = self.cause_for(rule);
            if !self.charge(budget, cause.clone()) {
                return;
            }
            self.mark_restarting(rule, cause);
        }
        if calls_for_a_delay {
            self.delay_retry();
        }
        match replica {
            Some(replica) if scope != Scope::Job => self.retire_pods(replica, scope, charge),
            _ => self.take(Transition::NextAttempt(OnResume::RunAll)),
        }
    }

    /// Gives a replica a new pod, at no cost to the job.
    pub(super) fn replace_free(&mut self, fault: &Fault<'a>) {
        let calls_for_a_delay = self.record_fault_for_restart(fault);
        self.count_free_restart(fault.kind.is_disruption());
        if calls_for_a_delay {
            self.delay_retry();
        }
        self.take(Transition::PodRetired(fault.replica.id()));
    }

    /// Records the fault behind a restart, and tells whether the restart should be delayed.
    fn record_fault_for_restart(&mut self, fault: &Fault<'a>) -> bool {
        self.end_streak_after_steady_run(fault.ran);
        let is_new_incident = self.record_fault(fault);
        // Whoever deletes or evicts pods sets the pace. Any other restart could spin.
        let could_spin = !fault.kind.is_disruption() && !fault.kind.is_deletion();
        could_spin && (is_new_incident || matches!(fault.kind, FaultKind::Exited))
    }

    /// A disruption is counted even where no limit applies to it.
    fn count_free_restart(&mut self, is_disruption: bool) {
        if is_disruption {
            self.take(Transition::Charged(Budget::Disruptions, 1));
        }
    }

    fn retire_pods(&mut self, replica: Replica<'a>, scope: Scope, charge: Charge) {
        let indexes = indexes_in_scope(replica, scope);
        for index in indexes.clone() {
            self.take(Transition::PodRetired(replica.role.replica_id(index)));
        }
        // A free replacement is not the action that another rule's delay waits to take, so that delay runs on.
        if charge != Charge::Free {
            self.cancel_replica_timers(&replica.role.role.name, &indexes);
        }
    }

    /// Records a replica as failed. One whose pod was deleted cannot be left, so it is replaced.
    pub(super) fn leave(&mut self, fault: &Fault<'a>) {
        if let FaultKind::Crashed(_, restarts) = fault.kind {
            self.charge_container_restarts(fault, restarts);
        } else if fault.kind.is_deletion() {
            self.replace_free(fault);
        } else {
            self.record_fault(fault);
            self.take(Transition::ReplicaFailed(fault.replica.id()));
        }
    }

    /// Charges one restart, or fails the job if it has none left. Tells whether the job goes on.
    pub(super) fn charge(&mut self, budget: Budget, cause: Option<Failure>) -> bool {
        match self.inputs.exhausted_limit(self.state(), budget) {
            Some(limit) => self.fail_at_limit(budget, limit, cause),
            None => self.take(Transition::Charged(budget, 1)),
        }
        !self.state().is_finished()
    }

    /// The kubelet has done these restarts already, so reaching the limit fails the job, as in Kubeflow's operator.
    fn charge_container_restarts(&mut self, fault: &Fault<'a>, restarts: u32) {
        let Replica { role, index } = fault.replica;
        if restarts == 0 {
            return;
        }
        self.record_fault(fault);
        self.take(Transition::ContainersRestarted(fault.replica.id(), restarts));
        if !role.role.charges_container_restarts {
            return;
        }
        self.take(Transition::Charged(Budget::Restarts, restarts));
        if let Some(limit) = self.inputs.exhausted_limit(self.state(), Budget::Restarts)
            && !role.state(self.state()).succeeded.contains(index)
        {
            self.fail_at_limit(Budget::Restarts, limit, self.state().latest_failure().cloned());
        }
    }

    fn fail_at_limit(&mut self, budget: Budget, limit: u32, cause: Option<Failure>) {
        let (reason, name) = match budget {
            Budget::Restarts => ("BackoffLimitExceeded", "backoff"),
            Budget::Disruptions => ("DisruptionLimitExceeded", "disruption"),
        };
        self.end(Verdict::Failed, reason, format!("it reached its {name} limit of {limit}"), cause);
    }

    pub(super) fn mark_restarting(&mut self, rule: &'a Rule, cause: Option<Failure>) {
        let explanation = Explanation::Rule { grounds: rule.grounds(), cause };
        self.take(Transition::Restarting { reason: &rule.reason, explanation });
    }

    /// The failure to name as the cause when a rule acts.
    fn cause_for(&self, rule: &Rule) -> Option<Failure> {
        if rule.trigger.is_about_a_failure() { self.state().latest_failure().cloned() } else { None }
    }

    /// A replica that has run for hours beside one that keeps crashing is no sign of a steady job, so the last retry
    /// must be as long ago.
    pub(super) fn end_streak_after_steady_run(&mut self, ran: Duration) {
        let since_last_retry =
            self.state().retry.as_ref().map(|retry| between(retry.not_before.0, self.inputs.clock.now));
        if since_last_retry.is_some_and(|since| since.min(ran) >= STEADY_RUN) {
            self.take(Transition::StreakEnded);
        }
    }

    /// Retries wait 0 s, then 1 s, doubling.
    pub(super) fn delay_retry(&mut self) {
        let (last, now) = (self.state().retry.as_ref(), self.inputs.clock.now);
        // A delay that is still running covers the failures that come during it.
        if last.is_some_and(|retry| retry.not_before.0 > now) {
            return;
        }
        let streak = last.map_or(0, |retry| retry.streak);
        let delay =
            streak.checked_sub(1).map_or(Duration::ZERO, |doublings| Duration::from_secs(1 << doublings.min(16)));
        let end = after(now, delay.min(LONGEST_DELAY));
        let not_before = MicroTime(Timestamp::from_microsecond(end.as_microsecond()).unwrap_or(end));
        self.take(Transition::RetryDelayed(Retry { streak: streak.saturating_add(1), not_before }));
    }
}

fn indexes_in_scope(Replica { role, index }: Replica<'_>, scope: Scope) -> Range<u32> {
    let width = match scope {
        Scope::Replica => 1,
        Scope::Partition => role.role.partition_size.unwrap_or(1),
        Scope::Role | Scope::Job => role.size,
    };
    let first = index - index % width.max(1);
    first..first.saturating_add(width).min(role.size)
}
