//! The rule table at work: which rules fire, and in what order.
//!
//! Things are judged in the order in which they happened, so an operator that was away reaches the verdict that it
//! would have reached had it watched.

use k8s_openapi::jiff::Timestamp;

use super::decider::Decider;
use crate::assess::{self, Fault, FaultKind, Success, silence};
use crate::blueprint::{Action, Count, Rule, Trigger};
use crate::failure::{self, Order, Precedence};
use crate::observed::ReplicaState;
use crate::pod_index::{Replica, ReplicaPod, RolePods};
use crate::state::Transition;

/// Something that happened at a known time.
enum Occurrence<'f, 'a> {
    Fault(&'f Fault<'a>),
    /// A rule about successes came to hold, by this replica's.
    Success(&'a Rule, Option<Replica<'a>>),
    Deadline {
        has_later_success: bool,
    },
}

impl<'a> Decider<'a> {
    /// Judges all that is new in an attempt that is under way.
    pub(super) fn apply_rules(&mut self) {
        let (inputs, attempt) = (self.inputs, self.state().attempt.number);
        self.replace_stranded_pods();
        for replica in assess::starts(inputs, self.state()) {
            self.take(Transition::ReplicaStarted(replica.id()));
        }
        // This comes before any fault, since retiring a pod forgets that it had started.
        self.check_all_started();
        let successes = self.record_successes(|_| true);
        self.obey_request();
        if !self.attempt_goes_on(attempt) {
            return;
        }
        if !inputs.pods.frozen {
            for replica in assess::outdated(inputs, self.state()) {
                self.take(Transition::PodRetired(replica.id()));
            }
        }
        let faults = assess::faults(inputs, self.state());
        if faults.iter().any(|fault| fault.is_absence) {
            self.rely_on_absence();
        }
        for occurrence in self.in_order(&faults, &successes) {
            if !self.attempt_goes_on(attempt) {
                break;
            }
            match occurrence {
                Occurrence::Fault(fault) => self.handle(fault),
                Occurrence::Success(rule, replica) => self.fire_once_held(rule, self.has_succeeded(rule), replica),
                // The rules for a job whose replicas have all ended are tested below, but held before the deadline.
                Occurrence::Deadline { has_later_success: false } if inputs.pods.have_all_ended(self.state()) => {}
                Occurrence::Deadline { .. } => self.check_deadline(),
            }
        }
        self.fire_replica_timers(attempt);
        self.test_standing_rules(attempt);
        if self.state().is_finished() {
            self.mark_casualties(&faults);
        }
    }

    /// Whether this attempt still runs, so that what else happened in it matters.
    pub(super) fn attempt_goes_on(&self, attempt: u32) -> bool {
        let state = self.state();
        state.is_active() && state.attempt.number == attempt && !state.is_draining()
    }

    /// Records the new successes whose time passes the test, and gives them, the earliest first.
    pub(super) fn record_successes(&mut self, counts: impl Fn(Timestamp) -> bool) -> Vec<Success<'a>> {
        let mut successes = assess::successes(self.inputs, self.state());
        successes.retain(|success| counts(success.at));
        for success in &successes {
            self.take(Transition::ReplicaSucceeded(success.replica.id()));
        }
        successes
    }

    /// Carries out the oldest new request. There is one a pass, so that each is stored before the next undoes it.
    pub(super) fn obey_request(&mut self) {
        let (blueprint, state) = (self.inputs.blueprint, self.state());
        let mut requests = self.inputs.observed.requests.iter();
        let new =
            requests.find(|request| request.is_for(&blueprint.job) && !state.handled_requests.contains(&request.uid));
        let Some(request) = new else { return };
        let is_asked_for =
            |rule: &&Rule| matches!(rule.trigger, Trigger::Requested(action) if action == request.action);
        let applies = |rule: &&Rule| state.is_active() || (state.is_held() && rule.action == Action::Resume);
        let rule = blueprint.rules.iter().find(is_asked_for).filter(applies);
        self.take(Transition::RequestHandled(request));
        if let Some(rule) = rule {
            self.act(rule, None, None);
        }
    }

    fn in_order<'f>(&self, faults: &'f [Fault<'a>], successes: &[Success<'a>]) -> Vec<Occurrence<'f, 'a>> {
        let mut occurrences: Vec<(Order, _)> =
            faults.iter().map(|fault| (failure::order(&fault.cause), Occurrence::Fault(fault))).collect();
        for rule in &self.inputs.blueprint.rules {
            if let Some((time, replica)) = self.success_time(rule, successes) {
                occurrences.push(((time, Precedence::Success), Occurrence::Success(rule, replica)));
            }
        }
        if let Some(time) = self.passed_deadline() {
            let has_later_success = successes.iter().any(|success| success.at > time);
            occurrences.push(((time, Precedence::Other), Occurrence::Deadline { has_later_success }));
        }
        occurrences.sort_by_key(|(order, _)| *order);
        occurrences.into_iter().map(|(_, occurrence)| occurrence).collect()
    }

    fn handle(&mut self, fault: &Fault<'a>) {
        if fault.replica.incarnation(self.state()) != fault.incarnation {
            return;
        }
        match (assess::rule_for(self.inputs, fault.replica.role.id, fault.kind), fault.kind) {
            (Some(rule), _) if rule.after.is_none() => self.act(rule, Some(fault.replica), Some(fault)),
            (_, FaultKind::Crashed(..)) | (None, FaultKind::Failed(_) | FaultKind::Exited) => self.leave(fault),
            (Some(rule), _) => {
                self.leave(fault);
                self.start_replica_timer(rule, fault.replica);
            }
            (None, FaultKind::Lost(_)) => self.replace_free(fault),
        }
    }

    pub(super) fn has_succeeded(&self, rule: &Rule) -> bool {
        self.successes_to_spare(rule).is_some()
    }

    /// For a rule about successes that holds: how many more replicas have succeeded than it needs.
    fn successes_to_spare(&self, rule: &Rule) -> Option<usize> {
        let Trigger::Succeeded(count) = rule.trigger else { return None };
        let pods = &self.inputs.pods;
        let needed = match count {
            Count::First => {
                return pods
                    .scope(rule.role)
                    .iter()
                    .any(|role| role.state(self.state()).succeeded.contains(0))
                    .then_some(0);
            }
            Count::All if !pods.is_whole(rule.role) => return None,
            Count::All => pods.size(rule.role),
            Count::AtLeast(number) => number,
        };
        self.count_successes(rule).checked_sub(needed.max(1)).map(|spare| spare as usize)
    }

    fn count_successes(&self, rule: &Rule) -> u32 {
        self.inputs.pods.scope(rule.role).iter().map(|role| role.state(self.state()).succeeded.len()).sum()
    }

    /// When a rule about successes came to hold, and by which replica's.
    fn success_time(&self, rule: &Rule, new: &[Success<'a>]) -> Option<(Timestamp, Option<Replica<'a>>)> {
        let spare = self.successes_to_spare(rule)?;
        let first_only = rule.trigger == Trigger::Succeeded(Count::First);
        let mut relevant =
            new.iter().filter(|it| rule.watches(it.replica.role.id) && (!first_only || it.replica.index == 0));
        if let Some(decisive) = relevant.nth_back(spare) {
            return Some((decisive.at, Some(decisive.replica)));
        }
        // With no new success only an end is due, as after a scale-down. A resumed job must not be aborted again.
        let is_due = matches!(rule.action, Action::Succeed | Action::Fail) || self.rule_timer(rule).is_some();
        is_due.then(|| (self.inputs.clock.second(), None))
    }

    /// Tests the rules that are about how things stand, and not about something that happened.
    fn test_standing_rules(&mut self, attempt: u32) {
        for rule in &self.inputs.blueprint.rules {
            if !self.attempt_goes_on(attempt) {
                return;
            }
            match rule.trigger {
                Trigger::Pending => self.test_pending(rule),
                Trigger::Restarted(limit) => self.test_container_restarts(rule, limit),
                Trigger::AllEnded { succeeded_below } => {
                    let too_few = succeeded_below.is_none_or(|bar| self.count_successes(rule) < bar);
                    self.fire_once_held(rule, too_few && self.have_all_ended(rule), None);
                }
                Trigger::GangBroke => {
                    let has_survivors = || self.unfinished(rule).any(|(_, it)| it.pod.state() == ReplicaState::Running);
                    self.fire_once_held(rule, self.inputs.gang_is_broken(self.state()) && has_survivors(), None);
                }
                Trigger::Silent { .. } => self.test_silence(rule),
                // Such a rule fires as an occurrence. Here its delay only ends if it has ceased to hold.
                Trigger::Succeeded(_) if !self.has_succeeded(rule) => self.fire_once_held(rule, false, None),
                Trigger::Succeeded(_)
                | Trigger::Failed(_)
                | Trigger::Crashed(_)
                | Trigger::Lost(_)
                | Trigger::Exited
                | Trigger::NotStarted
                | Trigger::Requested(_) => {}
            }
        }
    }

    fn test_pending(&mut self, rule: &'a Rule) {
        let rules = &self.inputs.rules;
        let is_first_for =
            |role: &RolePods<'_>| rules.first_for(role.id, |it| it.trigger == rule.trigger) == Some(rule);
        let waiting =
            self.unfinished(rule).filter(|(role, it)| it.pod.state() == ReplicaState::Waiting && is_first_for(role));
        if let Some((role, oldest)) = waiting.min_by_key(|(_, replica)| replica.pod.created)
            && self.inputs.clock.expired(oldest.pod.created, rule.after.unwrap_or_default())
        {
            self.act(rule, Some(Replica { role, index: oldest.index }), None);
        }
    }

    fn test_silence(&mut self, rule: &'a Rule) {
        let (inputs, clock) = (self.inputs, &self.inputs.clock);
        let since = silence::hung_since(inputs, self.state(), rule);
        if let Some(since) = since.filter(|&since| clock.expired(since, rule.after.unwrap_or_default())) {
            self.take(Transition::HangFound(silence::last_output(inputs, self.state(), since)));
            // A restart opens its own incident.
            if rule.action == Action::Fail {
                let hang = failure::of_job(&rule.reason, &rule.grounds(), self.state().attempt.number, clock.now);
                self.take(Transition::IncidentBegan(hang));
            }
            self.act(rule, None, None);
        }
    }

    fn test_container_restarts(&mut self, rule: &'a Rule, limit: u32) {
        let alive = || self.unfinished(rule).filter(|(_, replica)| replica.pod.state().is_alive());
        let restarts = alive().map(|(_, replica)| replica.pod.restarts).fold(0, u32::saturating_add);
        let worst = alive().max_by_key(|(_, replica)| replica.pod.restarts);
        let replica = worst.map(|(role, replica)| Replica { role, index: replica.index });
        self.fire_once_held(rule, restarts >= limit.max(1), replica);
    }

    fn have_all_ended(&self, rule: &Rule) -> bool {
        let (pods, state) = (&self.inputs.pods, self.state());
        // Another rule whose delay is still running may yet restart what has ended.
        let is_settled = state.timers.is_empty() || self.rule_timer(rule).is_some();
        is_settled && pods.have_all_ended(state) && pods.size(None) > 0 && pods.is_whole(None)
    }

    /// The current pods that a rule watches, of replicas that have not ended. A kept pod only waits for its agent's order.
    fn unfinished(&self, rule: &Rule) -> impl Iterator<Item = (&'a RolePods<'a>, ReplicaPod<'a>)> + use<'a, '_> {
        let state = self.state();
        self.inputs.pods.scope(rule.role).iter().flat_map(move |role| {
            let known = role.state(state);
            // After a change of leader, the state can know that a pod has started before the cache does.
            let is_up_to_date = move |it: &ReplicaPod<'_>| it.pod.started || !known.started.contains(it.index);
            role.current(state)
                .filter(move |it| !known.has_ended(it.index) && !known.kept.contains(it.index) && is_up_to_date(it))
                .map(move |it| (role, it))
        })
    }
}
