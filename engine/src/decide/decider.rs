//! A job's state while one plan works on it.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Failure;

use crate::clock::stamp;
use crate::inputs::Inputs;
use crate::state::{Explanation, JobState, Outcome, Transition, Verdict};

/// The state is private to this file, so the rest of `decide` can change it only by taking a transition.
pub struct Decider<'a> {
    pub inputs: &'a Inputs<'a>,
    state: JobState,
    transitions: Vec<Transition<'a>>,
    rests_on_absence: bool,
}

impl<'a> Decider<'a> {
    pub fn new(inputs: &'a Inputs<'a>, state: JobState) -> Self {
        Self { inputs, state, transitions: Vec::new(), rests_on_absence: false }
    }

    pub fn state(&self) -> &JobState {
        &self.state
    }

    pub fn take(&mut self, transition: Transition<'a>) {
        self.state.apply(&transition);
        self.transitions.push(transition);
    }

    /// Whether this plan has recorded an incident.
    pub fn has_new_incident(&self) -> bool {
        self.transitions.iter().any(Transition::begins_an_incident)
    }

    /// Whether this plan has found the job to be hung.
    pub fn has_found_a_hang(&self) -> bool {
        self.transitions.iter().any(Transition::finds_a_hang)
    }

    /// Notes that a decision takes a pod's absence as fact, so that a live read confirms it first.
    pub fn rely_on_absence(&mut self) {
        self.rests_on_absence = true;
    }

    pub fn finish(self) -> (JobState, Vec<Transition<'a>>, bool) {
        (self.state, self.transitions, self.rests_on_absence)
    }

    /// Gives the job its outcome, unless it has one.
    pub fn end(&mut self, verdict: Verdict, reason: &str, grounds: String, cause: Option<Failure>) {
        if self.state.is_finished() {
            return;
        }
        self.take(Transition::Finished {
            outcome: Outcome { verdict, reason: reason.to_owned(), time: self.inputs.clock.second() },
            explanation: Explanation::Rule { grounds, cause },
            has_run: self.state.roles.values().any(|role| !role.started.is_empty()),
        });
    }
}

/// The end of a job that could never have run.
pub fn invalid(message: String, now: Timestamp) -> Transition<'static> {
    let outcome = Outcome { verdict: Verdict::Failed, reason: "FailedValidation".to_owned(), time: stamp(now).0 };
    Transition::Finished { outcome, explanation: Explanation::Invalid(message), has_run: false }
}
