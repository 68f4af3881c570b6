//! A job's steps: which pod's log has them, and what they mean for the time that remains.

use std::time::Duration;

use trainyard_api::common::Progress;

use crate::assess::containers::{Container, main_containers};
use crate::assess::silence;
use crate::assess::steps::{pattern, track};
use crate::clock::{between, stamp};
use crate::inputs::Inputs;
use crate::logs::{LogRead, Part, Pattern, Question, StepTrack};
use crate::observed::ReplicaState;
use crate::state::{JobState, Origin};

const INTERVAL: Duration = Duration::from_secs(30);
/// A young job is read more often, since its user is probably watching.
const FIRST_INTERVAL: Duration = Duration::from_secs(5);
/// How long after a job's end its pods are still read, as they end one by one.
const LAST_READS: Duration = Duration::from_mins(2);

/// The job's next `progress`.
pub(super) fn latest(inputs: &Inputs<'_>, state: &JobState) -> Option<Progress> {
    let stored = inputs.training.progress.as_ref();
    let read = track(inputs, state).and_then(|(track, container)| of_track(track, container, state));
    let is_same = |stored: &&Progress| {
        let line = |it: &Progress| (it.step, it.total, it.attempt);
        read.as_ref().is_none_or(|read| line(read) == line(stored) && read.metrics == stored.metrics)
    };
    let mut progress = stored.filter(is_same).cloned().or(read)?;
    if !state.is_active() || progress.attempt != state.attempt.number {
        progress.remaining_seconds = None;
    }
    Some(progress)
}

/// The reads that are due while the job runs.
pub(super) fn reads<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<LogRead> {
    let (Some(pattern), Some(launched)) = (pattern(inputs), state.attempt.stage.launched_at()) else {
        return Vec::new();
    };
    let mut containers = main_containers(inputs, state);
    containers.retain(|container| container.pod.state() == ReplicaState::Running);
    let asked = inputs.observed.logs.steps_asked.unwrap_or(launched).max(launched);
    let mut interval = (between(launched, asked) / 4).clamp(FIRST_INTERVAL, INTERVAL);
    if let Some(rule) = inputs.blueprint.hang_rule() {
        interval = interval.min(silence::hang_interval(rule));
    }
    if containers.is_empty() || !inputs.clock.elapsed(asked, interval) {
        return Vec::new();
    }
    let turn = between(launched, asked).as_millis() / interval.as_millis().max(1);
    let sources = sources(inputs, state, &containers, usize::try_from(turn).unwrap_or_default());
    sources.into_iter().map(|container| ask(inputs, state, container, pattern, None)).collect()
}

/// The reads that give a finished job its last step.
pub(super) fn final_reads<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<LogRead> {
    let is_recent = state.outcome().is_some_and(|outcome| between(outcome.time, inputs.clock.now) < LAST_READS);
    let (Some(pattern), true) = (pattern(inputs), is_recent) else { return Vec::new() };
    let mut reads = Vec::new();
    for container in sources(inputs, state, &main_containers(inputs, state), 0) {
        let has_ended = container.pod.end.is_some();
        if inputs.observed.logs.steps_read.get(container.pod_name) != Some(&(container.run(), has_ended)) {
            reads.push(ask(inputs, state, container, pattern, Some(has_ended)));
        }
    }
    reads
}

/// The containers to read. Until one has shown a step, these are the leader and, in turn, each of the others. Those
/// are taken from the end, since a pipeline's last rank is the one that knows the loss.
fn sources<'a>(
    inputs: &'a Inputs<'a>,
    state: &JobState,
    containers: &[Container<'a>],
    turn: usize,
) -> Vec<Container<'a>> {
    let tracked = track(inputs, state).map(|(track, _)| track.pod.as_str());
    let known = tracked.or_else(|| Some(stored_in_this_attempt(inputs, state)?.pod.as_str()));
    if let Some(source) = containers.iter().find(|container| Some(container.pod_name) == known) {
        return vec![*source];
    }
    let Some((leader, others)) = containers.split_first() else { return Vec::new() };
    let other = turn.checked_rem(others.len()).and_then(|position| others.iter().nth_back(position));
    [leader].into_iter().chain(other).copied().collect()
}

fn ask<'a>(
    inputs: &'a Inputs<'a>,
    state: &JobState,
    container: Container<'_>,
    pattern: &Pattern,
    has_ended: Option<bool>,
) -> LogRead {
    let own_track = track(inputs, state).filter(|(track, _)| track.pod == container.pod_name);
    // The stored step may be that of an earlier run of the replica, and the new run is not yet counting.
    let is_first_run = container.pod.stamps.incarnation == 0 && container.pod.restarts == 0;
    let stored = stored_in_this_attempt(inputs, state).filter(|it| is_first_run && it.pod == container.pod_name);
    let part = if inputs.observed.logs.read_at_the_end.contains(container.pod_name) {
        Part::End
    } else {
        Part::Since(own_track.and_then(|(track, _)| track.last_line))
    };
    container.ask(Question::Steps { pattern: pattern.clone(), part, known: stored.map(|it| it.step), has_ended })
}

/// The stored progress, if it is of this attempt and no edit can have changed the pattern since.
fn stored_in_this_attempt<'a>(inputs: &Inputs<'a>, state: &JobState) -> Option<&'a Progress> {
    let is_unedited = state.origin == Origin::Generation(inputs.blueprint.job.generation);
    inputs.training.progress.as_ref().filter(|progress| is_unedited && progress.attempt == state.attempt.number)
}

fn of_track(track: &StepTrack, container: Container<'_>, state: &JobState) -> Option<Progress> {
    let (latest, first_read) = track.latest.as_ref()?;
    let mut progress = Progress::default();
    (progress.step, progress.total) = (latest.step, latest.total);
    (progress.pod, progress.attempt) = (track.pod.clone(), state.attempt.number);
    progress.update_time = Some(stamp(*first_read));
    progress.remaining_seconds = latest.total.and_then(|total| remaining_seconds(track, total));
    if !container.is_private() {
        progress.metrics.clone_from(&latest.metrics);
    }
    Some(progress)
}

fn remaining_seconds(track: &StepTrack, total: u64) -> Option<u64> {
    let [(began, first), (ended, last)] = track.pace?;
    let steps_left = u128::from(total.checked_sub(last)?);
    let millis = (steps_left * between(began, ended).as_millis()).checked_div(last.checked_sub(first)?.into())?;
    u32::try_from(millis / 1000).ok().map(u64::from)
}
