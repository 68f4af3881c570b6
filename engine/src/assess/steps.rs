//! The pod that a job's steps come from.

use super::containers::Container;
use crate::inputs::Inputs;
use crate::logs::{Pattern, StepTrack};
use crate::observed::ReplicaState;
use crate::state::JobState;

pub fn pattern<'a>(inputs: &Inputs<'a>) -> Option<&'a Pattern> {
    inputs.blueprint.policy.logs.progress_pattern.as_ref()
}

/// The track of the job's steps, unless its pod has been replaced or the pattern has been edited.
pub fn track<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Option<(&'a StepTrack, Container<'a>)> {
    let track = inputs.observed.logs.track.as_deref().filter(|track| Some(&track.pattern) == pattern(inputs))?;
    let (id, index) = inputs.pods.names.find(&track.pod)?;
    let role = inputs.pods.roles.get(id)?;
    let replica = role.pod(index).filter(|replica| replica.is_current(state, role.state(state)))?;
    let container = Container::main(role.role, replica.name, replica.pod);
    // The plan that begins an attempt in place still sees its pods as they were in the last one.
    let is_of_this_attempt = track.run.attempt.is_none_or(|attempt| attempt == state.attempt.number);
    (container.run() == track.run && is_of_this_attempt).then_some((track, container))
}

/// The track of the job's steps, while only a changed step counts as a sign of life: from the first match in this
/// attempt until the total is reached.
pub fn counted_track<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Option<&'a StepTrack> {
    let (track, container) = track(inputs, state)?;
    let stored_total = || inputs.training.progress.as_ref()?.total;
    let total = track.latest.as_ref().map_or_else(stored_total, |(latest, _)| latest.total);
    (container.pod.state() == ReplicaState::Running && total.is_none_or(|total| track.step < total)).then_some(track)
}
