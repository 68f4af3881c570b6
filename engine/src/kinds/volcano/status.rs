//! Volcano's status as a view of the common one. Nothing here decides anything about a job.

use std::any::Any;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use trainyard_api::common::{self, ConditionType, JobStatus};
use trainyard_api::volcano::{Action, Condition, Phase, State, Status, TaskState};

use super::JobParts;
use super::rules::caused_by;
use crate::blueprint::Blueprint;
use crate::kinds::{Report, StatusFormat};

/// The common status is kept under `common`, and the rest is derived.
pub const FORMAT: StatusFormat = StatusFormat {
    read: |stored| Ok(common_of(&Status::deserialize(stored)?)),
    write: |report| serde_json::to_value(project(report, decode(report.stored))),
};

/// The engine's reason for a job that has used up its restarts.
const OUT_OF_RETRIES: &str = "BackoffLimitExceeded";

/// Decodes a stored status. One that is null or unreadable is taken as empty.
pub fn decode(stored: &Value) -> Status {
    Status::deserialize(stored).unwrap_or_default()
}

/// The part of `version` that Volcano's own controller counted.
pub fn inherited_version(stored: &Status) -> u32 {
    stored.version.saturating_sub(stops(&common_of(stored)))
}

/// Whether the job has got as far as creating pods, under either controller.
pub fn has_had_pods(stored: &Status) -> bool {
    match &stored.common {
        Some(common) => common.ledger.first_generation.is_some(),
        None => {
            stored.state.phase.is_some_and(|phase| phase != Phase::Pending) || stored.pending > 0 || stored.version > 0
        }
    }
}

/// How often the whole job has been stopped. Each stop but the current one has begun an attempt.
fn stops(common: &JobStatus) -> u32 {
    common.attempt.saturating_add(is_stopped(common).into())
}

fn is_stopped(common: &JobStatus) -> bool {
    common.phase.is_some_and(|phase| phase.is_finished() || phase == common::Phase::Suspended)
}

/// The common status in a stored one.
fn common_of(stored: &Status) -> JobStatus {
    stored.common.clone().unwrap_or_else(|| adopt(stored))
}

/// Makes a common status of one that Volcano's own controller wrote. The engine learns the rest from the pods.
fn adopt(stored: &Status) -> JobStatus {
    let Some(phase) = stored.state.phase else { return JobStatus::default() };
    let (common_phase, condition, action) = match phase {
        Phase::Pending => (common::Phase::Pending, ConditionType::Created, None),
        Phase::Running => (common::Phase::Running, ConditionType::Running, None),
        Phase::Restarting => (common::Phase::Restarting, ConditionType::Restarting, None),
        Phase::Aborting | Phase::Aborted => {
            (common::Phase::Suspended, ConditionType::Suspended, Some(Action::AbortJob))
        }
        Phase::Completing => (common::Phase::Succeeded, ConditionType::Succeeded, Some(Action::CompleteJob)),
        Phase::Completed => (common::Phase::Succeeded, ConditionType::Succeeded, None),
        Phase::Terminating | Phase::Terminated => {
            (common::Phase::Failed, ConditionType::Failed, Some(Action::TerminateJob))
        }
        Phase::Failed => (common::Phase::Failed, ConditionType::Failed, None),
    };
    let since = stored.state.last_transition_time.clone();
    let live = stored.pending.saturating_add(stored.running);
    let mut common = JobStatus {
        phase: Some(common_phase),
        reason: action.map(|action| action.to_string()).unwrap_or_default(),
        start_time: stored.conditions.iter().filter_map(|old| old.last_transition_time.clone()).min(),
        completion_time: if common_phase.is_finished() { since.clone() } else { None },
        // A new attempt retires the pods that a job-wide restart is deleting, so that it is not charged again.
        attempt: (phase == Phase::Restarting && live == 0).into(),
        restarts: stored.retry_count,
        ..JobStatus::default()
    };
    let since = since.map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    common.conditions.set(condition, true, &format!("Job{}", condition.as_str()), "", since);
    common.ledger.aborted = common_phase == common::Phase::Suspended;
    // Which generation that was is not known, but any since is an edit.
    common.ledger.first_generation = has_had_pods(stored).then_some(0);
    common
}

fn project(report: &Report<'_>, stored: Status) -> Status {
    let common = report.status;
    let mut status = Status {
        version: inherited_version(&stored).saturating_add(stops(common)),
        // Volcano counts the restart that it refuses.
        retry_count: common.restarts.saturating_add((common.reason == OUT_OF_RETRIES).into()),
        common: Some(common.clone()),
        ..stored.clone()
    };
    if let Some(blueprint) = report.blueprint {
        count_pods(&mut status, report, blueprint);
        status.min_available = blueprint.running.count;
        if let Some(parts) = (blueprint.parts.as_ref() as &dyn Any).downcast_ref::<JobParts>() {
            status.controlled_resources = parts.controlled_resources(!is_stopped(common));
        }
    }
    let phase = phase(report, &status, &stored);
    let unchanged_since = if stored.state.phase == Some(phase) { stored.state.last_transition_time } else { None };
    if unchanged_since.is_none() {
        status.conditions.retain(|old| old.status != phase);
        status.conditions.push(Condition { status: phase, last_transition_time: Some(Time(report.now)) });
    }
    let since = unchanged_since.unwrap_or(Time(report.now));
    if let Some(blueprint) = report.blueprint {
        let seconds = since.0.as_second() - blueprint.job.created.as_second();
        status.running_duration = (!matches!(phase, Phase::Pending | Phase::Running)).then(|| go_duration(seconds));
    }
    status.state = State {
        phase: Some(phase),
        reason: common.reason.clone(),
        message: common.message.clone(),
        last_transition_time: Some(since),
    };
    status
}

fn count_pods(status: &mut Status, report: &Report<'_>, blueprint: &Blueprint) {
    let tasks = blueprint.roles.iter().zip(report.pod_counts).map(|(role, pod_counts)| {
        let replicas = report.status.replica_statuses.get(&role.name);
        let counts = [
            ("Pending", pod_counts.pending),
            ("Running", pod_counts.running),
            ("Unknown", pod_counts.unknown),
            ("Succeeded", replicas.map_or(0, |replicas| replicas.completed_indexes.len())),
            ("Failed", replicas.map_or(0, |replicas| replicas.failed_indexes.len())),
        ];
        let phase = counts.into_iter().filter(|&(_, count)| count > 0).map(|(name, count)| (name.to_owned(), count));
        (role.name.clone(), TaskState { phase: phase.collect() })
    });
    let tasks: BTreeMap<_, _> = tasks.filter(|(_, task)| !task.phase.is_empty()).collect();
    let total =
        |phase: &str| tasks.values().filter_map(|task| task.phase.get(phase).copied()).fold(0, u32::saturating_add);
    status.pending = total("Pending");
    status.running = total("Running");
    status.unknown = total("Unknown");
    status.succeeded = total("Succeeded");
    status.failed = total("Failed");
    status.terminating = report.pod_counts.iter().map(|pod_counts| pod_counts.terminating).sum();
    status.task_status_count = tasks;
}

/// Volcano's phases split the common ones by whether pods are still stopping, and by who ended the job.
fn phase(report: &Report<'_>, counts: &Status, stored: &Status) -> Phase {
    let (common, was) = (report.status, stored.state.phase);
    let settling = |during, after| if counts.terminating > 0 && was != Some(after) { during } else { after };
    match common.phase {
        Some(common::Phase::Suspended) => settling(Phase::Aborting, Phase::Aborted),
        Some(common::Phase::Succeeded) if caused_by(&common.reason, Action::CompleteJob) => {
            settling(Phase::Completing, Phase::Completed)
        }
        Some(common::Phase::Succeeded) => Phase::Completed,
        Some(common::Phase::Failed) if caused_by(&common.reason, Action::TerminateJob) => {
            settling(Phase::Terminating, Phase::Terminated)
        }
        Some(common::Phase::Failed) => Phase::Failed,
        Some(common::Phase::Running) => progress(report, counts, was),
        Some(common::Phase::Pending | common::Phase::Restarting) | None => {
            let restarting = was == Some(Phase::Restarting) || begins_restart(&common_of(stored), common);
            let queued = common.scheduling.as_ref().is_some_and(common::Scheduling::is_queued);
            let replaced = counts.terminating == 0 && (counts.pending > 0 || queued);
            if restarting && !replaced { Phase::Restarting } else { progress(report, counts, was) }
        }
    }
}

fn begins_restart(old: &JobStatus, new: &JobStatus) -> bool {
    let restarting = |status: &JobStatus| status.phase == Some(common::Phase::Restarting);
    new.attempt > old.attempt || restarting(new) && (new.restarts > old.restarts || !restarting(old))
}

/// A job is Running once `minAvailable` pods have started, and until so many wait that fewer can have.
fn progress(report: &Report<'_>, counts: &Status, was: Option<Phase>) -> Phase {
    let Some(blueprint) = report.blueprint else { return was.unwrap_or(Phase::Pending) };
    let replicas = blueprint.roles.iter().map(|role| role.replicas).fold(0, u32::saturating_add);
    let started = counts.running.saturating_add(counts.succeeded).saturating_add(counts.failed);
    let enough_started = started >= counts.min_available.max(1) || replicas == 0;
    let few_wait = counts.pending <= replicas.saturating_sub(counts.min_available);
    if enough_started || was == Some(Phase::Running) && few_wait { Phase::Running } else { Phase::Pending }
}

fn go_duration(seconds: i64) -> String {
    let seconds = seconds.max(0);
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}
