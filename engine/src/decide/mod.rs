//! The second step of a plan: from what has happened, by the job's rules, to the transitions of its state.

mod actions;
mod decider;
mod in_place;
mod incidents;
mod lifecycle;
mod quota;
mod roles;
mod rules;
mod timers;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Problem;

use self::decider::{Decider, invalid};
use crate::assess::nodes;
use crate::blueprint::OnResume;
use crate::inputs::Inputs;
use crate::observed::Observed;
use crate::state::{Hold, JobState, Lifecycle, Origin, Transition, Verdict};

/// The result of this step.
pub struct Decisions<'a> {
    pub state: JobState,
    /// How the stored state became this one.
    pub transitions: Vec<Transition<'a>>,
    /// Whether a transition takes a pod's absence as fact.
    pub rests_on_absence: bool,
}

pub fn decide<'a>(inputs: &'a Inputs<'a>, state: JobState) -> Decisions<'a> {
    let mut decider = Decider::new(inputs, state);
    if decider.state().is_finished() {
        decider.review_finished_job();
    } else if let Some(message) = decider.fatal_invalidity() {
        decider.take(invalid(message, inputs.clock.now));
    } else {
        decider.advance();
    }
    decider.consult_logs();
    decider.consult_stacks();
    let (state, transitions, rests_on_absence) = decider.finish();
    Decisions { state, transitions, rests_on_absence }
}

/// The end of a job whose spec cannot be decoded, unless it has ended already or has had pods.
pub fn reject_undecodable(
    state: &JobState,
    problem: &Problem,
    observed: &Observed<'_>,
    now: Timestamp,
) -> Option<Transition<'static>> {
    let is_fresh = !state.is_finished() && state.origin == Origin::NoPods && observed.owned.pods.is_empty();
    is_fresh.then(|| invalid(problem.to_string(), now))
}

impl Decider<'_> {
    /// What has happened is judged before the spec's `suspend` is followed, so a job that has finished is not run again.
    fn advance(&mut self) {
        self.fit_roles();
        self.do_without_an_unavailable_agent();
        self.adopt_pods_created_ahead();
        for node in nodes::newly_lost(self.inputs, self.state()) {
            self.take(Transition::NodeLost(node));
        }
        self.judge();
        // This includes an incident that has just begun: with no pod left to stop, nothing would bring another pass.
        if self.state().is_draining() {
            self.follow_incident();
        }
        self.follow_spec();
        if !self.state().is_finished() {
            self.follow_queue();
        }
        if self.state().is_active() {
            self.launch_attempt();
            self.check_all_started();
            self.check_start_timeout();
            self.check_deadline();
            self.check_running();
        }
        if self.state().is_finished() {
            self.mark_casualties(&[]);
        }
    }

    fn judge(&mut self) {
        if self.state().is_held() {
            if self.inputs.blueprint.policy.on_resume == OnResume::KeepEnded {
                self.record_successes(|_| true);
            }
            self.obey_request();
        } else if self.state().is_draining() {
            self.obey_request();
        } else {
            self.apply_rules();
        }
    }

    fn follow_spec(&mut self) {
        let suspend = self.inputs.blueprint.policy.suspend;
        match self.state().lifecycle {
            Lifecycle::Active(_) if suspend => self.hold(Hold::Spec),
            Lifecycle::Held(Hold::Spec) if !suspend => self.resume(),
            Lifecycle::Active(_) | Lifecycle::Held(_) | Lifecycle::Finished(_) => {}
        }
    }

    /// The outcome stands, but a failure that is reported late may be the true root cause.
    fn review_finished_job(&mut self) {
        self.obey_request();
        let failed = self.state().outcome().is_some_and(|outcome| outcome.verdict == Verdict::Failed);
        if failed && !self.ended_on_a_fatal_code() {
            self.revise_root_cause();
        }
    }
}
