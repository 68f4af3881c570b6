//! What a job waits for from Kueue.

use super::Wait;
use crate::assess::quota::explain;
use crate::inputs::Inputs;
use crate::observed::Workload;
use crate::state::JobState;

const UNREADABLE: &str = "the operator cannot list Workloads in kueue.x-k8s.io/v1beta2";

/// What keeps an active job that needs quota from creating pods.
pub(super) fn for_any_pod<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Option<Wait<'a>> {
    let (Some(quota), Some(_)) = (&inputs.blueprint.quota, &state.queueing.queue) else { return None };
    let workload = inputs.observed.owned.own_workload().map(|(.., workload)| workload);
    if !quota.is_known {
        Some(Wait::Obstacle(UNREADABLE))
    } else if !state.awaits_quota() {
        quota.placements.as_ref().err().map(|why| Wait::Obstacle(why))
    } else if let (None, Err(why)) = (workload, &quota.workload) {
        Some(Wait::Obstacle(why))
    } else {
        Some(queued(&quota.queue, workload))
    }
}

/// What else there is to say of a job that has a queue's label: who resumes it, or why it has no Workload.
pub fn for_kueue<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Option<Wait<'a>> {
    if state.is_finished() {
        return None;
    }
    let quota = inputs.blueprint.quota.as_ref()?;
    match (inputs.observed.owned.foreign_workload(), &state.queueing.queue) {
        (Some(workload), _) => state.is_held().then(|| queued(&quota.queue, Some(workload))),
        (None, Some(queue)) => state
            .is_held()
            .then(|| Wait::InKueueQueue(format!("it joins Kueue's queue {queue} only when you resume it"))),
        (None, None) if state.is_held() => None,
        (None, None) if !quota.is_known => Some(Wait::OutsideQuota(UNREADABLE)),
        (None, None) => Some(Wait::OutsideQuota("it had started before it could join the queue")),
    }
}

fn queued<'a>(queue: &str, workload: Option<&Workload>) -> Wait<'a> {
    let detail = workload.and_then(explain).map(|why| format!(": {why}")).unwrap_or_default();
    Wait::InKueueQueue(format!("waiting in Kueue's queue {queue}{detail}"))
}
