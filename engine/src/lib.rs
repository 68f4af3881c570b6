//! The decisions: `(Blueprint, JobStatus, Observed, now) -> Plan`. Nothing here does I/O or knows a kind by name.
//!
//! A pass has three steps, and each sees only the result of the one before:
//!
//! 1. `record` turns what happened to the pods into the next status.
//! 2. `converge` lists the writes that bring the cluster in line with that status. So whatever a write rests on is in
//!    the status, which is stored first, and the operator can stop between any two requests.
//! 3. `explain` puts into words what holds the job up.
//!
//! A pod carries its attempt and its incarnation, and the status has the current ones. To write a pod off is to raise
//! one of the two numbers: from then on the pod is known as accounted for, however often and however late it is seen.

mod announce;
pub mod blueprint;
mod cause;
mod clock;
mod converge;
mod explain;
pub mod kinds;
mod observed;
pub mod ownership;
mod plan;
mod pod;
mod record;
mod refusal;
pub mod render;
pub mod resource;
mod roll;

pub use announce::{Event, Milestone};
pub use cause::describe as describe_failure;
use k8s_openapi::jiff::Timestamp;
pub use observed::{EventNote, Group, Object, Observed, Owned, Request};
pub use plan::{NewReplica, Plan, Removal, RemovalMode, Work};
pub use pod::{Deletion, Disruption, End, Exit, Pod, PodPhase, Trouble};
pub use record::{ROOT_CAUSE, phase as phase_of};
pub use refusal::{Refusal, RefusalCause, Refusals, Target, Write};
pub use roll::PodCounts;
use trainyard_api::common::{JobStatus, Problem};

use self::blueprint::{Blueprint, JobMeta};
use self::clock::Clock;
use self::resource::Resource;
use self::roll::Roll;

/// Decides what to record and what to do about one job.
pub fn plan(blueprint: &Blueprint, stored: &JobStatus, observed: &Observed<'_>, now: Timestamp) -> Plan {
    let roll = Roll::call(blueprint, stored, observed);
    let scene = Scene { blueprint, observed, roll: &roll, clock: &Clock::new(now) };
    let record::Recorded { mut status, rests_on_absence } = record::advance(scene, stored);
    let work = converge::work(scene, &status);
    let holds = explain::holds(scene, &status, &work);
    status.message = explain::message(scene, &status, &holds);
    let (events, milestones) = announce::changes(scene, stored, &status, &holds);
    Plan {
        urgent: plan::is_urgent(stored, &status),
        opening: plan::is_opening(scene, stored, &work),
        pod_counts: roll.census(&status, &work),
        wake: scene.clock.next_alarm(),
        status,
        rests_on_absence,
        absent_pods: if rests_on_absence { roll.absent_pods() } else { Vec::new() },
        rests_on_expiry: scene.clock.latest_expiry(),
        work,
        events,
        milestones,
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
    let status = record::undecodable(resource, job, problem, stored, observed, now);
    let (events, milestones) = announce::transitions(job, stored, &status, now);
    Plan { urgent: plan::is_urgent(stored, &status), status, events, milestones, ..Plan::default() }
}

/// What every step of a pass looks at.
#[derive(Clone, Copy)]
struct Scene<'a> {
    blueprint: &'a Blueprint,
    observed: &'a Observed<'a>,
    roll: &'a Roll<'a>,
    clock: &'a Clock,
}

#[cfg(test)]
mod tests;
