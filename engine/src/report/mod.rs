//! The last step of a plan: the status, events and metrics that tell of a job's state, transitions and waits.
//!
//! Nothing here decides anything, and no decision reads what is written here.

mod announcements;
mod conditions;
mod counts;
mod message;

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, JobStatus, Problem, Training};

use self::conditions::Subject;
pub use self::counts::pod_counts;
use crate::blueprint::JobMeta;
use crate::event::{Event, Milestone};
use crate::failure;
use crate::inputs::Inputs;
use crate::resource::Resource;
use crate::state::{JobState, Transition, phase_of};
use crate::text::one_line;
use crate::wait::Wait;

/// How many waits a message shows.
const MOST_WAITS: usize = 4;

pub struct Report {
    pub status: JobStatus,
    pub events: Vec<Event>,
    pub milestones: Vec<Milestone>,
    pub incidents: Vec<Failure>,
    pub warnings: BTreeSet<String>,
}

pub fn report(
    inputs: &Inputs<'_>,
    stored: &JobStatus,
    state: &JobState,
    training: &Training,
    transitions: &[Transition<'_>],
    waits: &[Wait<'_>],
) -> Report {
    let (blueprint, now) = (inputs.blueprint, inputs.clock.now);
    let subject = Subject {
        kind: blueprint.resource.kind,
        job: &blueprint.job,
        now,
        failure_reasons: blueprint.policy.failure_reasons,
    };
    let shown: Vec<_> = waits.iter().filter(|wait| wait.is_shown()).take(MOST_WAITS).collect();

    let mut status = with_conditions(subject, stored, transitions);
    state.write_to(&mut status);
    counts::write(inputs, state, transitions, &mut status);
    status.scheduling = inputs.scheduling();
    status.message = message::message(inputs, subject, state, &status, training, &shown);

    let mut events = announcements::of_spec_and_transitions(blueprint, stored, transitions);
    let (warning_events, warnings) = announcements::of_waits(subject, &shown, inputs.observed.announced);
    events.extend(warning_events);
    events.extend(announcements::of_changes(subject, stored, &status, transitions));
    events.extend(announcements::of_bad_nodes(&inputs.training.bad_nodes, &training.bad_nodes));
    let milestones = announcements::milestones(subject, stored, &status, transitions);
    let incidents = announcements::closed_incidents(stored, state, transitions);
    Report { status, events, milestones, incidents, warnings }
}

/// The report on a job whose spec cannot be decoded. `failure` is given if that ends the job.
pub fn report_undecodable(
    resource: &Resource,
    job: &JobMeta,
    problem: &Problem,
    stored: &JobStatus,
    failure: Option<&Transition<'_>>,
    now: Timestamp,
) -> Report {
    let (subject, transitions) = (
        Subject { kind: resource.kind, job, now, failure_reasons: &[] },
        failure.map_or(&[][..], std::slice::from_ref),
    );
    let mut status = with_conditions(subject, stored, transitions);
    if let Some(failure) = failure {
        let mut state = JobState::from_status(stored, &Training::default(), now);
        state.apply(failure);
        state.write_to(&mut status);
        status.message = one_line(&problem.to_string());
    } else if !phase_of(stored).is_finished() {
        status.message = one_line(&Wait::InvalidEdit(problem).to_string());
    }
    let events = announcements::of_changes(subject, stored, &status, transitions);
    let milestones = announcements::milestones(subject, stored, &status, transitions);
    Report { status, events, milestones, incidents: Vec::new(), warnings: BTreeSet::new() }
}

fn with_conditions(subject: Subject<'_>, stored: &JobStatus, transitions: &[Transition<'_>]) -> JobStatus {
    let mut status = JobStatus { observed_generation: Some(subject.job.generation), ..stored.clone() };
    conditions::update(subject, &mut status.conditions, transitions, failure::describe);
    status.phase = Some(phase_of(&status));
    status
}
