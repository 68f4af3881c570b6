//! The counts of replicas and pods, which only mirror what is there.

use std::collections::BTreeSet;

use trainyard_api::common::{JobStatus, ReplicaStatus};

use crate::blueprint::Purpose;
use crate::inputs::Inputs;
use crate::observed::{PodPhase, ReplicaState, Write};
use crate::plan::PodCounts;
use crate::pod_index::{RolePods, count};
use crate::resource::POD;
use crate::state::{JobState, Lifecycle, Transition, Verdict};
use crate::work::{RemovalMode, Work};

/// Brings the counts in `status.replicaStatuses` up to date.
pub fn write(inputs: &Inputs<'_>, state: &JobState, transitions: &[Transition<'_>], status: &mut JobStatus) {
    let has_just_ended = transitions.iter().any(|transition| matches!(transition, Transition::Finished { .. }));
    for role in &inputs.pods.roles {
        let Some(counts) = status.replica_statuses.get_mut(&role.role.name) else { continue };
        match &state.lifecycle {
            Lifecycle::Active(_) => count_replicas(role, state, counts),
            Lifecycle::Held(_) => count_while_held(role, state, counts),
            Lifecycle::Finished(outcome) if has_just_ended => count_at_the_end(role, state, outcome.verdict, counts),
            Lifecycle::Finished(outcome) if outcome.verdict == Verdict::Succeeded => {
                count_late_successes(role, state, counts);
            }
            Lifecycle::Finished(_) => count_survivors(role, counts),
        }
    }
}

fn count_replicas(role: &RolePods<'_>, state: &JobState, counts: &mut ReplicaStatus) {
    counts.selector.clone_from(&role.role.selector);
    counts.pending = role.count_unfinished(state, ReplicaState::Waiting);
    counts.active = role.count_unfinished(state, ReplicaState::Running);
    (counts.succeeded, counts.failed) = (role.state(state).succeeded.len(), role.state(state).failed.len());
}

/// Kueue gives a suspended job's quota away once nothing is active, so a pod counts until it has stopped.
fn count_while_held(role: &RolePods<'_>, state: &JobState, counts: &mut ReplicaStatus) {
    count_replicas(role, state, counts);
    counts.pending = 0;
    counts.active = count(role.pods.iter().filter(|it| !it.pod.gone && it.pod.phase == PodPhase::Running));
}

/// Replicas that still run when the job succeeds share in its success, as under Kubeflow's operator.
fn count_at_the_end(role: &RolePods<'_>, state: &JobState, verdict: Verdict, counts: &mut ReplicaStatus) {
    count_replicas(role, state, counts);
    if role.role.purpose == Purpose::Host {
        (counts.pending, counts.active, counts.succeeded) = (0, 0, 0);
    } else if verdict == Verdict::Succeeded {
        (counts.pending, counts.active, counts.succeeded) = (0, 0, counts.succeeded + counts.active);
    }
}

/// In a short job, a worker's pod may still be reported Pending when its leader's is reported Succeeded.
fn count_late_successes(role: &RolePods<'_>, state: &JobState, counts: &mut ReplicaStatus) {
    // Another operator's counts have no indexes to add to.
    if role.role.purpose != Purpose::Finish || state.attempt.stage.launched_at().is_none() {
        return;
    }
    for replica in role.current(state).filter(|it| matches!(it.pod.state(), ReplicaState::Succeeded(_))) {
        counts.completed_indexes.insert(replica.index);
        // One that had started was counted when the job ended.
        if counts.started_indexes.insert(replica.index) {
            counts.succeeded = counts.succeeded.saturating_add(1);
        }
    }
}

/// A failed job's counts of waiting and running pods come down as those pods stop.
fn count_survivors(role: &RolePods<'_>, counts: &mut ReplicaStatus) {
    let in_state = |wanted| count(role.pods.iter().filter(|replica| replica.pod.state() == wanted));
    counts.active = counts.active.min(in_state(ReplicaState::Running));
    counts.pending = counts.pending.min(in_state(ReplicaState::Waiting));
}

/// The pods of each role, for kinds whose own status counts pods and not replicas.
pub fn pod_counts(inputs: &Inputs<'_>, state: &JobState, work: &Work) -> Vec<PodCounts> {
    let deletions = work.removals.iter().filter(|it| it.resource == POD && it.mode != RemovalMode::Stop);
    let mut being_deleted: BTreeSet<&str> = deletions.map(|removal| removal.name.as_str()).collect();
    // A refused delete is in the work only when it is tried again, so counting it would change the status at each try.
    for refused in work.refused.iter().filter(|it| it.resource == POD && it.write == Write::Delete) {
        being_deleted.remove(refused.name.as_str());
    }
    let of_role = |role: &RolePods<'_>| {
        let first_start = role.current(state).filter_map(|replica| replica.pod.started_at).min();
        let mut counts = PodCounts { first_start, ..PodCounts::default() };
        for replica in role.pods.iter().filter(|replica| !replica.pod.gone) {
            let is_going =
                replica.pod.is_leaving() || being_deleted.contains(replica.name) || role.is_retired(replica, state);
            let count = match replica.pod.state() {
                _ if is_going => &mut counts.terminating,
                ReplicaState::Waiting => &mut counts.pending,
                ReplicaState::Running if replica.pod.phase == PodPhase::Unknown => &mut counts.unknown,
                ReplicaState::Running => &mut counts.running,
                ReplicaState::Succeeded(_) | ReplicaState::Failed(_) | ReplicaState::Lost => &mut counts.ended,
            };
            *count += 1;
        }
        counts
    };
    inputs.pods.roles.iter().map(of_role).collect()
}
