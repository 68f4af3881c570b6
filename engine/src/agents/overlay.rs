//! Pods as they would be if their containers ended and started with their commands.
//!
//! To the kubelet, a container under the agent runs through every attempt. Putting the agent's word in place of the
//! kubelet's here lets the rest of the engine treat such a pod like any other.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_agent::protocol::{Failure, Report, STOPPED_CODE};

use crate::blueprint::{Blueprint, ReplicaNames};
use crate::clock::between;
use crate::failure::OUT_OF_MEMORY;
use crate::observed::{End, Exit, Observed, Pod, PodPhase};
use crate::pod_index::ReplicaPod;
use crate::state::JobState;

/// How far behind a node's clock is believed to be, at the most.
const WORST_CLOCK: Duration = Duration::from_hours(24);

/// The job's current pods that have an agent, by name.
pub fn overlay<'a>(blueprint: &Blueprint, state: &JobState, observed: &Observed<'a>) -> BTreeMap<&'a str, Pod> {
    let mut with_agents = observed.owned.pods.iter().filter(|(_, pod)| pod.has_agent).peekable();
    if with_agents.peek().is_none() {
        return BTreeMap::new();
    }
    let names = ReplicaNames::of(&blueprint.roles);
    let as_its_agent_says = |(name, pod): (&'a String, &'a Pod)| {
        let (id, index) = names.find(name)?;
        let role = state.role(&blueprint.roles.get(id)?.name);
        let is_current = ReplicaPod { index, name, pod }.is_current(state, role);
        let report = observed.agents.report(pod);
        is_current.then(|| (name.as_str(), with_report(pod, report, state, role.kept.contains(index))))
    };
    with_agents.map(|(name, pod)| (name, &**pod)).filter_map(as_its_agent_says).collect()
}

fn with_report(pod: &Pod, report: Option<&Report>, state: &JobState, was_kept: bool) -> Pod {
    let attempt = state.attempt.number;
    let mut pod = Pod { agent_attempt: Some(attempt), ..pod.clone() };
    if state.began_in_place() {
        let launched = state.attempt.stage.launched_at();
        pod.running_since = pod.running_since.map(|since| launched.map_or(since, |launched| launched.max(since)));
    }
    let has_begun = !was_kept || report.is_some_and(|report| report.attempt >= attempt);
    let failure = report.filter(|report| report.attempt >= attempt).and_then(|report| report.failure.as_ref());
    if let Some(failure) = failure.filter(|_| pod.end.is_none() || !state.is_finished()) {
        (pod.end, pod.ended_undisturbed, pod.ready) = (Some(End::Failed(Box::new(exit(failure, &pod)))), true, false);
    } else if !state.is_active() {
        return pod;
    } else if !has_begun && has_given_up(&pod) {
        pod.started = false;
    } else if pod.end.is_none() && pod.phase == PodPhase::Running {
        let has_stopped = report.is_some_and(|report| report.stopped >= Some(attempt));
        if has_stopped && !state.is_draining() {
            // No incident explains this stop, as when the status was restored from a backup. The attempt cannot go on.
            let stop =
                Failure { code: STOPPED_CODE, message: "its agent was told to stop".to_owned(), ..Failure::default() };
            (pod.end, pod.ended_undisturbed) = (Some(End::Failed(Box::new(exit(&stop, &pod)))), true);
        } else if has_stopped || !has_begun {
            (pod.phase, pod.ready, pod.started) = (PodPhase::Pending, false, has_begun);
        }
    }
    pod
}

/// Whether a pod has ended because its agent was left waiting after a stop.
fn has_given_up(pod: &Pod) -> bool {
    matches!(&pod.end, Some(End::Failed(exit)) if exit.code == Some(STOPPED_CODE))
}

fn exit(failure: &Failure, pod: &Pod) -> Exit {
    // A reason becomes the label of a metric, so it must not be the pod's to choose.
    let reason = [OUT_OF_MEMORY, "StartError"].into_iter().find(|known| *known == failure.reason).unwrap_or("Error");
    Exit {
        code: Some(failure.code),
        reason: reason.to_owned(),
        message: failure.message.clone(),
        ran: Duration::from_secs(failure.ran),
        // The API server would refuse a status with a time that no clock could show.
        at: Timestamp::from_second(failure.time).ok().filter(|&at| between(at, pod.created) <= WORST_CLOCK),
        ..Exit::default()
    }
}
