//! The writes that keep a job's Workload in line with the job. Part of a Workload's status is its creator's to write.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::blueprint::Quota;
use crate::clock::{between, stamp};
use crate::inputs::Inputs;
use crate::observed::{Condition, Object, Workload};
use crate::render;
use crate::resource::WORKLOAD;
use crate::state::{Activity, JobState, Lifecycle, Outcome, Verdict};
use crate::work::{Removal, RemovalMode, Work, WorkloadPatch};

/// Creates, updates or deletes the job's Workload. Its quota is given back only once no pod may run.
pub fn add_writes(inputs: &Inputs<'_>, state: &JobState, work: &mut Work) {
    let Some(quota) = inputs.blueprint.quota.as_ref().filter(|quota| quota.is_known) else { return };
    let Some((name, object, workload)) = inputs.observed.owned.own_workload() else {
        let could_run = inputs.blueprint.obstacle.is_none() && !inputs.pods.frozen && !quota.demands.is_empty();
        if state.is_active() && state.awaits_quota() && could_run {
            work.companions.extend(quota.workload.clone());
        }
        return;
    };
    if object.leaving {
        return;
    }
    let (now, deletion) = (inputs.clock.now, Removal::new(WORKLOAD, name, &object.uid, RemovalMode::Delete));
    let patch = |status: Value| {
        let patch = json!({ "metadata": { "resourceVersion": object.version.to_string() }, "status": status });
        WorkloadPatch { name: name.to_owned(), patch }
    };
    if inputs.observed.owned.foreign_workload().is_some() {
        return work.removals.push(deletion);
    }
    if state.is_active() && !state.awaits_quota() {
        work.workload_patch = readiness(state, workload, now).map(patch);
        return;
    }
    if inputs.pods.existing().any(|(_, pod)| pod.may_run()) {
        return;
    }
    if let Some(outcome) = state.outcome() {
        work.workload_patch = workload.holds("Finished").is_none().then(|| patch(finish(workload, outcome, now)));
    } else if workload.has_reservation()
        && let Some(eviction) = workload.holds("Evicted")
    {
        work.workload_patch = Some(patch(release(workload, eviction, now)));
    } else if is_obsolete(inputs, state, quota, object, workload) {
        work.removals.push(deletion);
    } else {
        return;
    }
    work.frees_quota = workload.has_reservation() && workload.holds("Finished").is_none();
}

/// Whether the Workload must be deleted. A deactivated one stays, or a user could undo the deactivation with an edit.
fn is_obsolete(inputs: &Inputs<'_>, state: &JobState, quota: &Quota, object: &Object, workload: &Workload) -> bool {
    let is_outdated = if workload.has_reservation() {
        !workload.covers(&quota.queue, &quota.demands)
    } else {
        quota.workload.as_ref().ok().map(render::companion_fingerprint) != object.fingerprint
    };
    !workload.is_deactivated
        && (state.is_held() || workload.holds("Finished").is_some() || (is_outdated && !inputs.pods.frozen))
}

/// Kueue evicts a job that takes too long to start, or to recover. It times the start from the admission, so saying
/// `WaitForStart` late in a run would have the job evicted at once.
fn readiness(state: &JobState, workload: &Workload, now: Timestamp) -> Option<Value> {
    let is_running = state.lifecycle == Lifecycle::Active(Activity::Running);
    let was_recovering = workload.condition("PodsReady").is_some_and(|ready| ready.reason == "WaitForRecovery");
    let (reason, message) = match (is_running, workload.holds("PodsReady").is_some()) {
        (true, false) if was_recovering => ("Recovered", "The job runs again"),
        (true, false) => ("Started", "The job runs"),
        (false, true) => ("WaitForRecovery", "The job is restarting"),
        (true, true) | (false, false) => return None,
    };
    Some(json!({ "conditions": with(workload, &[("PodsReady", is_running, reason, message)], now) }))
}

fn finish(workload: &Workload, outcome: &Outcome, now: Timestamp) -> Value {
    let (reason, message) = match outcome.verdict {
        Verdict::Succeeded => ("Succeeded", "The job has succeeded".to_owned()),
        Verdict::Failed => ("Failed", format!("The job has failed: {}", outcome.reason)),
    };
    json!({ "conditions": with(workload, &[("Finished", true, reason, &message)], now) })
}

/// Gives an evicted Workload's quota back. Kueue needs all of this in one patch: without any part it never admits the
/// Workload again, or pins its old flavor, or crashes.
fn release(workload: &Workload, eviction: &Condition, now: Timestamp) -> Value {
    // Kueue reactivates a Workload only from exactly this reason.
    let reason = if eviction.reason.starts_with("Deactivated") { "Deactivated" } else { &eviction.reason };
    let changes = [
        ("QuotaReserved", false, "Pending", eviction.message.as_str()),
        ("Admitted", false, "NoReservation", "The workload has no reservation"),
        ("PodsReady", false, "WaitForStart", "The job has no pods"),
        // For any other reason, Kueue itself says when the Workload may queue again.
        ("Requeued", matches!(reason, "Preempted" | "NodeFailures"), reason, &eviction.message),
    ];
    let mut conditions = with(workload, &changes, now);
    conditions.retain(|condition| condition.type_ != "DeactivationTarget");
    let admitted = workload.holds("Admitted").and_then(|admitted| admitted.last_transition_time.as_ref());
    let ran = admitted.map_or(0, |since| between(since.0, now).as_secs());
    let seconds = workload.past_seconds.saturating_add_unsigned(ran).min(i32::MAX.into());
    json!({ "admission": null, "conditions": conditions, "accumulatedPastExecutionTimeSeconds": seconds })
}

/// A Workload's conditions, with these types, statuses, reasons and messages.
fn with(workload: &Workload, changes: &[(&str, bool, &str, &str)], now: Timestamp) -> Vec<Condition> {
    let mut conditions = workload.conditions.clone();
    conditions.retain(|condition| changes.iter().all(|(type_, ..)| condition.type_ != *type_));
    conditions.extend(changes.iter().map(|&(type_, holds, reason, message)| Condition {
        type_: type_.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        last_transition_time: Some(stamp(now)),
        observed_generation: None,
    }));
    conditions
}
