//! What the states of a job's containers say about its training, where a pod's phase does not.

use std::collections::BTreeMap;
use std::time::Duration;

use trainyard_api::common::SlowStop;

use crate::clock::between;
use crate::inputs::Inputs;
use crate::observed::{End, Pod, ReplicaState};
use crate::pod_index::count;
use crate::state::{Activity, JobState, Lifecycle, Transition};

const SIGKILL_CODE: i32 = 137;
/// The times of a deletion and of an exit come from different clocks, in whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(3);

/// How many of each role's running pods keep crashing.
pub(super) fn crash_looping(inputs: &Inputs<'_>, state: &JobState) -> BTreeMap<String, u32> {
    if !state.is_active() {
        return BTreeMap::new();
    }
    let loops = |pod: &Pod| {
        pod.state() == ReplicaState::Running && inputs.trouble(pod).is_some_and(|trouble| trouble.is_crash_loop())
    };
    let counts = inputs.pods.roles.iter().map(|role| (role, count(role.current(state).filter(|it| loops(it.pod)))));
    counts.filter(|(_, count)| *count > 0).map(|(role, count)| (role.role.name.clone(), count)).collect()
}

/// A pod that held up a restart until it was killed, if one has just done so.
pub(super) fn slow_stop(inputs: &Inputs<'_>, state: &JobState, transitions: &[Transition<'_>]) -> Option<SlowStop> {
    let is_restarting = matches!(state.lifecycle, Lifecycle::Active(Activity::Restarting { .. }));
    if !is_restarting && !transitions.iter().any(|it| matches!(it, Transition::Restarting { .. })) {
        return None;
    }
    let replica = inputs.pods.roles.iter().flat_map(|role| &role.pods).find(|it| outlasted_its_grace(it.pod))?;
    let mut stop = SlowStop::default();
    (stop.pod, stop.seconds) = (replica.name.to_owned(), replica.pod.grace);
    Some(stop)
}

fn outlasted_its_grace(pod: &Pod) -> bool {
    let (Some(End::Failed(exit)), Some(deletion)) = (&pod.end, pod.deletion) else { return false };
    let (grace, waited) = (Duration::from_secs(pod.grace.into()), exit.at.map(|at| between(deletion.began, at)));
    exit.code == Some(SIGKILL_CODE)
        && exit.reason == "Error"
        && grace > CLOCK_SLACK
        && waited.is_some_and(|waited| waited + CLOCK_SLACK >= grace)
}
