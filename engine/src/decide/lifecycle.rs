//! A job's way from its first attempt to running, and into and out of a hold.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Problem;

use super::decider::Decider;
use crate::assess::{self, Fault, FaultKind};
use crate::blueprint::Trigger;
use crate::clock::after;
use crate::observed::{RefusalCause, ReplicaState};
use crate::pod_index::RolePods;
use crate::state::{Activity, FIRST_GENERATION, Hold, Lifecycle, Origin, Stage, Transition, Verdict};
use crate::wait;

/// How many of a spec's problems the Failed condition lists.
const MOST_PROBLEMS: usize = 5;

impl<'a> Decider<'a> {
    /// Why the job can never run, if that is so. An edit or a takeover never fails a job, since its pods are worth more
    /// than its spec.
    pub(super) fn fatal_invalidity(&self) -> Option<String> {
        let (blueprint, observed, state) = (self.inputs.blueprint, self.inputs.observed, self.state());
        let is_fresh = state.origin == Origin::NoPods && observed.owned.pods.is_empty();
        if is_fresh && !blueprint.problems.is_empty() {
            let problems: Vec<_> = blueprint.problems.iter().take(MOST_PROBLEMS).map(Problem::to_string).collect();
            return Some(problems.join("; "));
        }
        let invalid = observed.refusals.values().find(|refusal| refusal.cause == RefusalCause::Invalid)?;
        let is_first_try = state.origin == Origin::Generation(blueprint.job.generation)
            && state.attempt.number == 0
            && state.roles.values().all(|role| role.incarnations.is_empty());
        (is_fresh || is_first_try).then(|| invalid.message.clone())
    }

    /// Records the launch of a job that has our pods and no status yet, as an earlier release could leave it under load.
    pub(super) fn adopt_pods_created_ahead(&mut self) {
        let state = self.state();
        if state.start_time.is_some() || state.lifecycle != Lifecycle::Active(Activity::Pending) {
            return;
        }
        let current = self.inputs.pods.current(state).map(|(_, replica)| replica.pod);
        if let Some(first) = current.filter(|pod| pod.stamps.fingerprint.is_some()).map(|pod| pod.created).min() {
            self.launch(first.min(self.inputs.clock.second()), Origin::Generation(FIRST_GENERATION));
        }
    }

    /// Lets the attempt create pods, once nothing holds it back or it turns out to have some already.
    pub(super) fn launch_attempt(&mut self) {
        let (inputs, state) = (self.inputs, self.state());
        if state.attempt.stage.launched_at().is_some() {
            return;
        }
        let is_fenced = || inputs.pods.existing().any(|(_, pod)| wait::fences_next_attempt(inputs, state, pod));
        let origin = if self.has_pods_of_this_set() && !state.began_in_place() {
            Origin::Inherited
        } else if !state.is_draining() && !is_fenced() && wait::for_any_pod(inputs, state).is_empty() {
            Origin::Generation(inputs.blueprint.job.generation)
        } else {
            return;
        };
        // An attempt that begins in place has had that confirmed when the last one was closed.
        if state.attempt.number > 0 && !state.began_in_place() {
            self.rely_on_absence();
        }
        self.launch(inputs.clock.second(), origin);
    }

    fn launch(&mut self, start_time: Timestamp, origin: Origin) {
        self.take(Transition::Launched { since: self.inputs.clock.second(), start_time, origin });
    }

    /// Whether the attempt has pods, or may have.
    pub(super) fn attempt_has_begun(&self) -> bool {
        let state = self.state();
        state.attempt.stage.launched_at().is_some() || state.began_in_place() || self.has_pods_of_this_set()
    }

    fn has_pods_of_this_set(&self) -> bool {
        self.inputs.pods.existing().any(|(_, pod)| pod.stamps.pod_set == self.state().pod_set)
    }

    pub(super) fn check_all_started(&mut self) {
        let state = self.state();
        if matches!(state.attempt.stage, Stage::Starting { .. })
            && self.inputs.pods.roles.iter().all(|role| role.state(state).started.len() >= role.size)
        {
            self.take(Transition::AllStarted);
        }
    }

    pub(super) fn check_start_timeout(&mut self) {
        let inputs = self.inputs;
        let Stage::Starting { since } = self.state().attempt.stage else { return };
        if let Some(rule) = inputs.blueprint.rules.iter().find(|rule| rule.trigger == Trigger::NotStarted)
            && inputs.clock.expired(since, rule.after.unwrap_or_default())
        {
            self.take(Transition::IncidentBegan(assess::why_not_started(inputs, self.state())));
            self.act(rule, None, None);
        }
    }

    /// When the job's `activeDeadlineSeconds` ran out, if it has. Time in a queue of Kueue's does not count.
    pub(super) fn passed_deadline(&self) -> Option<Timestamp> {
        if self.state().awaits_quota() {
            return None;
        }
        let start = self.state().start_time?;
        let limit = self.inputs.blueprint.policy.deadline?;
        self.inputs.clock.expired(start, limit).then(|| after(start, limit))
    }

    pub(super) fn check_deadline(&mut self) {
        if !self.state().is_finished() && self.passed_deadline().is_some() {
            let limit = humantime::format_duration(self.inputs.blueprint.policy.deadline.unwrap_or_default());
            let grounds = format!("it ran for longer than activeDeadlineSeconds allows ({limit})");
            self.end(Verdict::Failed, "DeadlineExceeded", grounds, None);
        }
    }

    /// A job runs once enough replicas have started. After a restart, every replacement must have started too.
    pub(super) fn check_running(&mut self) {
        let (pods, quorum, state) = (&self.inputs.pods, self.inputs.blueprint.running, self.state());
        let replacements_have_started = |role: &RolePods<'_>| {
            let known = role.state(state);
            let is_new = |index| known.incarnations.get(index) > 0 || known.kept.contains(index);
            (0..role.size).all(|index| !is_new(index) || known.started.contains(index))
        };
        let may_run = match state.lifecycle {
            Lifecycle::Active(Activity::Pending) => true,
            Lifecycle::Active(Activity::Restarting { .. }) => {
                !state.is_draining() && pods.roles.iter().all(replacements_have_started)
            }
            Lifecycle::Active(Activity::Running) | Lifecycle::Held(_) | Lifecycle::Finished(_) => false,
        };
        let started =
            |role: &RolePods<'_>| role.count_unfinished(state, ReplicaState::Running) + role.state(state).ended();
        if may_run && pods.scope(quorum.role).iter().map(started).sum::<u32>() >= quorum.count.max(1) {
            self.take(Transition::Running);
        }
    }

    /// An open incident is charged first, which may end the job instead.
    pub(super) fn hold(&mut self, hold: Hold) {
        if self.state().is_draining() {
            self.close_incident(&[]);
        }
        if !self.state().is_finished() {
            self.take(Transition::Held(hold));
        }
    }

    /// A job that was held before its first attempt began has no pods to leave behind, so that attempt goes on.
    pub(super) fn resume(&mut self) {
        self.take(Transition::Resumed(self.inputs.clock.second()));
        if self.attempt_has_begun() {
            self.take(Transition::NextAttempt(self.inputs.blueprint.policy.on_resume));
        }
    }

    /// Records as failed the replicas that failed by themselves, and those of the `faults` that failed the job.
    pub(super) fn mark_casualties(&mut self, faults: &[Fault<'a>]) {
        let (pods, state) = (&self.inputs.pods, self.state());
        let failed = pods.current(state).filter(|(_, replica)| {
            matches!(replica.pod.state(), ReplicaState::Failed(_)) && replica.pod.own_exit().is_some()
        });
        let mut casualties: Vec<_> = failed.map(|(role, replica)| role.replica_id(replica.index)).collect();
        if state.outcome().is_some_and(|outcome| outcome.verdict == Verdict::Failed) {
            let fatal = faults.iter().filter(|fault| matches!(fault.kind, FaultKind::Failed(_) | FaultKind::Lost(_)));
            casualties.extend(fatal.map(|fault| fault.replica.id()));
        }
        for replica in casualties {
            self.take(Transition::ReplicaFailed(replica));
        }
    }
}
