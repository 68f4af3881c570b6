//! Trainyard's decisions. Nothing here does I/O or reads a clock, and only [`kinds`] knows a kind by name.
//!
//! [`plan`] takes one job through five steps. Each uses the results of those before it, and none calls a later one.
//!
//! | Step | From | To |
//! |---|---|---|
//! | `assess` | the pods, what has been read of their logs, and the job's state | faults, successes and silences that the state does not have yet |
//! | `decide` | those, and the job's rules | transitions, which are the only way in which the state changes |
//! | `supervise` | the new state | `status.training`, and the logs to read next |
//! | `converge` | the new state | the writes that bring the cluster in line with it, and the waits that hold any back |
//! | `report` | transitions and waits | the next status, events and metrics |
//!
//! Writes follow from the new state alone, and that is stored first. So the operator can stop between any two requests.
//! `docs/architecture.md` has a glossary and a diagram of the states.

pub mod agents;
mod assess;
pub mod blueprint;
mod clock;
mod converge;
mod decide;
pub mod event;
pub mod failure;
mod inputs;
pub mod kinds;
pub mod logs;
pub mod observed;
mod plan;
mod pod_index;
pub mod render;
mod report;
pub mod resource;
mod state;
mod supervise;
pub mod text;
mod wait;
mod work;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{JobStatus, Problem, Training};

use self::blueprint::{Blueprint, JobMeta};
use self::inputs::Inputs;
use self::observed::Observed;
pub use self::plan::{Plan, PodCounts};
use self::resource::Resource;
pub use self::state::phase_of;
use self::state::{JobState, Transition};
pub use self::supervise::{Evidence, KeptLog, LogWork, Usage};
pub use self::work::{NewReplica, Removal, RemovalMode, Work, WorkloadPatch};

/// Decides what to record and what to do about one job. `training` is the stored one too.
pub fn plan(
    blueprint: &Blueprint,
    stored: &JobStatus,
    training: &Training,
    observed: &Observed<'_>,
    now: Timestamp,
) -> Plan {
    let before = JobState::from_status(stored, training, now);
    let overlay = agents::overlay(blueprint, &before, observed);
    let inputs = Inputs::new(blueprint, &before, training, observed, &overlay, now);
    let decide::Decisions { state, transitions, rests_on_absence } = decide::decide(&inputs, before);
    let supervise::Supervised { training, logs, usage } = supervise::supervise(&inputs, &state, &transitions);
    let (work, waits) = converge::converge(&inputs, &state, &training);
    let report = report::report(&inputs, stored, &state, &training, &transitions, &waits);
    let rests_on_absence = rests_on_absence || (work.frees_quota && work.writes());
    let creates_a_workload = work.companions.iter().any(|companion| companion.resource == resource::WORKLOAD);
    Plan {
        rests_on_workloads: creates_a_workload || transitions.iter().any(Transition::rests_on_workloads),
        store_first: transitions.iter().any(Transition::is_decision) || report.status.phase != stored.phase,
        rests_on_absence,
        absent_pods: if rests_on_absence { inputs.pods.absent() } else { Vec::new() },
        rests_on_expiry: inputs.clock.latest_expiry(),
        pod_counts: report::pod_counts(&inputs, &state, &work),
        wake: inputs.clock.next_alarm(),
        status: report.status,
        events: report.events,
        milestones: report.milestones,
        incidents: report.incidents,
        warnings: report.warnings,
        training,
        work,
        logs,
        usage,
    }
}

/// Decides about a job whose spec cannot be decoded. It fails, unless it has had pods: those are left as they are.
pub fn plan_undecodable(
    resource: &'static Resource,
    job: &JobMeta,
    problem: &Problem,
    stored: &JobStatus,
    observed: &Observed<'_>,
    now: Timestamp,
) -> Plan {
    let state = JobState::from_status(stored, &Training::default(), now);
    let failure = decide::reject_undecodable(&state, problem, observed, now);
    let report = report::report_undecodable(resource, job, problem, stored, failure.as_ref(), now);
    Plan {
        store_first: report.status.phase != stored.phase,
        status: report.status,
        events: report.events,
        milestones: report.milestones,
        ..Plan::default()
    }
}

#[cfg(test)]
mod tests;
