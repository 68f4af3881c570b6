//! What to delete, and which pods to stop.

use std::collections::HashSet;
use std::time::Duration;

use super::companions;
use crate::blueprint::{Cleanup, Companion, OnResume, Purpose};
use crate::inputs::{Inputs, TERMINATION_SLACK};
use crate::observed::{Pod, Trouble};
use crate::pod_index::{ReplicaPod, RolePods};
use crate::resource::{POD, SERVICE, WORKLOAD};
use crate::state::{Budget, JobState, Lifecycle, Outcome, Verdict};
use crate::wait;
use crate::work::RemovalMode::{self, Delete, Force, Stop};
use crate::work::{Removal, Work};

/// Deletes the requests that have been carried out, and those for an earlier job of the same name.
pub fn remove_requests(inputs: &Inputs<'_>, state: &JobState, work: &mut Work) {
    for request in inputs.observed.requests {
        if !request.is_for(&inputs.blueprint.job) || state.handled_requests.contains(&request.uid) {
            work.removals.push(Removal::new(request.resource, &request.name, &request.uid, Delete));
        }
    }
}

/// `spared` has the names of the pods that a restart in place keeps.
pub fn remove_pods(inputs: &Inputs<'_>, state: &JobState, spared: &HashSet<&str>, work: &mut Work) {
    let pods = &inputs.pods;
    let mut remove = |name: &str, pod: &Pod, mode| work.removals.push(Removal::new(POD, name, &pod.uid, mode));
    for role in &pods.roles {
        for replica in role.pods.iter().filter(|replica| !replica.pod.is_leaving() && !spared.contains(replica.name)) {
            let mode = match &state.lifecycle {
                Lifecycle::Active(_) if state.is_draining() => while_draining(inputs, state, replica.pod),
                Lifecycle::Active(_) => while_active(inputs, state, role, replica),
                Lifecycle::Held(_) => while_held(inputs, state, role, replica),
                Lifecycle::Finished(outcome) => after_the_end(inputs, state, outcome, role, replica),
            };
            if let Some(mode) = mode {
                remove(replica.name, replica.pod, mode);
            }
        }
    }
    if state.is_held() || (state.is_active() && !pods.frozen) {
        for (name, pod) in pods.strays.iter().filter(|(_, pod)| !pod.is_leaving()) {
            remove(name, pod, Delete);
        }
    }
    for (name, pod) in pods.existing().filter(|(_, pod)| pod.half_deleted && !pod.dismissed && inputs.is_overdue(pod)) {
        remove(name, pod, Delete);
    }
    force_pods_off_lost_nodes(inputs, work);
}

/// A retired pod that has ended stays for as long as its name is not needed, so that its log can be read.
fn while_active(
    inputs: &Inputs<'_>,
    state: &JobState,
    role: &RolePods<'_>,
    replica: &ReplicaPod<'_>,
) -> Option<RemovalMode> {
    (role.is_retired(replica, state) && (replica.pod.may_run() || !wait::is_retry_delayed(inputs, state)))
        .then_some(Delete)
}

/// If the incident looks set to fail the job, its survivors are stopped, which keeps their logs. One that does not stop
/// is deleted after all, since only that shows whether its node is lost.
fn while_draining(inputs: &Inputs<'_>, state: &JobState, pod: &Pod) -> Option<RemovalMode> {
    if !pod.may_run() {
        return None;
    }
    let fatal = state.failures.last().filter(|root| inputs.exhausted_limit(state, Budget::of(root)).is_some());
    let patience = Duration::from_secs(pod.grace.into()) + TERMINATION_SLACK;
    match fatal {
        None => Some(Delete),
        Some(_) if !pod.started || pod.node.is_empty() => Some(Delete),
        Some(_) if !pod.stopped => Some(Stop),
        Some(root) => inputs.clock.expired(root.time.0, patience).then_some(Delete),
    }
}

fn while_held(
    inputs: &Inputs<'_>,
    state: &JobState,
    role: &RolePods<'_>,
    replica: &ReplicaPod<'_>,
) -> Option<RemovalMode> {
    if inputs.blueprint.policy.on_resume == OnResume::KeepEnded && role.state(state).has_ended(replica.index) {
        // An injected container would hold on to the pod's resources.
        (replica.pod.may_run() && !replica.pod.stopped).then_some(Stop)
    } else {
        Some(Delete)
    }
}

fn after_the_end(
    inputs: &Inputs<'_>,
    state: &JobState,
    outcome: &Outcome,
    role: &RolePods<'_>,
    replica: &ReplicaPod<'_>,
) -> Option<RemovalMode> {
    let (pod, grace) = (replica.pod, inputs.blueprint.policy.grace_after_end);
    // A job that is younger than its own end was restored from a backup, and got its status after we had given it pods.
    let was_restored = inputs.blueprint.job.created > outcome.time && pod.stamps.fingerprint.is_some();
    let has_nothing_to_do = role.role.purpose != Purpose::Finish || outcome.verdict == Verdict::Failed;
    match role.role.cleanup {
        Cleanup::DeleteAll => Some(Delete),
        _ if !pod.may_run() => None,
        _ if pod.end.is_none() && (was_restored || role.is_retired(replica, state)) => Some(Delete),
        // Kueue waits for the quota, which is given back only once every pod has stopped.
        _ if is_quota_revoked(inputs) && pod.started => (!pod.stopped).then_some(Stop),
        _ if is_quota_revoked(inputs) => Some(Delete),
        Cleanup::Keep => None,
        // Only an injected container runs, which may have results to report.
        _ if let Some(end) = &pod.end => {
            let alone_since = end.time().map_or(outcome.time, |time| time.max(outcome.time));
            (!pod.stopped && inputs.clock.elapsed(alone_since, grace)).then_some(Stop)
        }
        Cleanup::DeleteRunning => Some(Delete),
        Cleanup::Stop if pod.started => {
            (!pod.stopped && (has_nothing_to_do || crashes_again(state, role, replica))).then_some(Stop)
        }
        // In a short job, a pod may have run without its kubelet having said so yet.
        Cleanup::Stop => (has_nothing_to_do || inputs.clock.expired(outcome.time, grace)).then_some(Delete),
    }
}

/// Whether Kueue has evicted the job's Workload, or an admin has deactivated it.
fn is_quota_revoked(inputs: &Inputs<'_>) -> bool {
    let workload = inputs.observed.owned.own_workload();
    workload.is_some_and(|(.., workload)| workload.is_deactivated || workload.holds("Evicted").is_some())
}

/// Whether the kubelet is restarting a pod's work after the job has ended, when its peers are gone.
fn crashes_again(state: &JobState, role: &RolePods<'_>, replica: &ReplicaPod<'_>) -> bool {
    replica.pod.restarts > role.state(state).container_restarts.get(replica.index)
        || replica.pod.trouble.as_ref().is_some_and(|trouble| trouble.reason == Trouble::CRASH_LOOP)
}

/// Applies `lostNodeTimeout`, and asks about the nodes that it, or the job's message, may come to depend on.
fn force_pods_off_lost_nodes(inputs: &Inputs<'_>, work: &mut Work) {
    let (clock, timeout) = (&inputs.clock, inputs.blueprint.policy.lost_node_timeout);
    for (name, pod) in inputs.pods.existing().filter(|(_, pod)| !pod.node.is_empty()) {
        let Some(deletion) = pod.deletion else { continue };
        let timed_out = timeout.is_some_and(|timeout| clock.elapsed(deletion.began, timeout));
        if (timed_out || pod.node_is_silent || inputs.is_overdue(pod)) && !work.suspect_nodes.contains(&pod.node) {
            work.suspect_nodes.push(pod.node.clone());
        }
        // Without a grace period it has been forced already, and only a finalizer holds it.
        if deletion.deadline > deletion.began
            && inputs.is_on_lost_node(pod)
            && timeout.is_some_and(|timeout| clock.expired(deletion.began, timeout))
        {
            work.removals.push(Removal::new(POD, name, &pod.uid, Force));
        }
    }
}

/// Deletes the companions and Services that the job no longer wants.
pub fn remove_objects(inputs: &Inputs<'_>, state: &JobState, wanted: &[Companion], work: &mut Work) {
    let broken_group = if inputs.must_queue_again(state) { inputs.group().map(|group| &group.uid) } else { None };
    for (&resource, objects) in inputs.observed.owned.objects.iter().filter(|(resource, _)| **resource != WORKLOAD) {
        for (name, object) in objects.iter().filter(|(_, object)| !object.leaving) {
            let is_unwanted = match wanted.iter().find(|it| it.resource == resource && it.name == *name) {
                Some(companion) => !companions::is_wanted(companion, state) || broken_group == Some(&object.uid),
                None if inputs.pods.frozen && state.is_active() => false,
                // Only a companion has a fingerprint, so this is one that the blueprint no longer lists.
                None if object.fingerprint.is_some() => true,
                None => resource == SERVICE && !is_service_wanted(inputs, state, name),
            };
            if is_unwanted {
                work.removals.push(Removal::new(resource, name, &object.uid, Delete));
            }
        }
    }
}

fn is_service_wanted(inputs: &Inputs<'_>, state: &JobState, name: &str) -> bool {
    let replica = inputs.pods.names.find(name).and_then(|(id, index)| Some((inputs.pods.roles.get(id)?, index)));
    let Some((role, index)) = replica else { return state.is_finished() };
    if !state.is_finished() {
        return state.is_active() && index < role.size;
    }
    // A scale-down can be what ends a job, and the replica that it removed still loses its Service.
    if index >= role.size && role.pod(index).is_some_and(|replica| role.is_retired(&replica, state)) {
        return false;
    }
    match role.role.cleanup {
        Cleanup::DeleteAll => false,
        Cleanup::DeleteRunning => role.pod(index).is_some_and(|it| it.pod.end.is_some() && !it.pod.is_leaving()),
        Cleanup::Stop | Cleanup::Keep => true,
    }
}
