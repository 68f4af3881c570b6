//! Where a job's time goes.
//!
//! A period ends only when something else in the status changes too, so the account costs no write of its own.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Period, Seconds, TimeState, Training};

use crate::assess::silence;
use crate::clock::stamp;
use crate::inputs::Inputs;
use crate::observed::Pod;
use crate::pod_index::count;
use crate::state::{Activity, JobState, Lifecycle, Origin, Transition};

/// Brings `seconds` and `period` up to date in a `training` that is complete otherwise. Gives the stored period, and
/// those that have begun since.
pub(super) fn account(
    inputs: &Inputs<'_>,
    state: &JobState,
    transitions: &[Transition<'_>],
    training: &mut Training,
) -> Vec<Period> {
    // Until a job starts, all its time is queued time, and there is no need to store that.
    let is_its_start = !inputs.had_started && state.start_time.is_some() && state.origin != Origin::Inherited;
    if is_its_start && training.seconds.is_none() {
        training.seconds = Some(Seconds::default());
        training.period = Some(Period::new(TimeState::Queued, inputs.blueprint.job.created));
    }
    let mut periods: Vec<Period> = training.period.take().into_iter().collect();
    let (previous, now) = (periods.last().map(|period| period.state), inputs.clock.second());

    for transition in transitions {
        if let Transition::HangFound(last_output) = transition {
            begin(&mut periods, TimeState::Stalled, *last_output);
        }
    }
    if let Some(current) = time_state(inputs, state, training, previous) {
        let is_new_stall = current == TimeState::Stalled && previous != Some(current);
        let silence = training.silent_since.as_ref().filter(|_| is_new_stall);
        begin(&mut periods, current, silence.map_or(now, |since| silence::last_output(inputs, state, since.0)));
    }

    if let Some(seconds) = &mut training.seconds {
        let ends = periods.iter().skip(1).map(|next| next.since.0).chain(state.outcome().map(|outcome| outcome.time));
        *seconds = periods.iter().zip(ends).fold(*seconds, |seconds, (period, end)| seconds.with(period, end));
        training.period = periods.last().filter(|_| !state.is_finished()).cloned();
    }
    periods
}

/// Adds a period, unless the job is in that state already. None begins before the one that it follows.
fn begin(periods: &mut Vec<Period>, state: TimeState, since: Timestamp) {
    let since = stamp(since).0;
    match periods.last() {
        Some(last) if last.state == state => {}
        last => periods.push(Period::new(state, last.map_or(since, |last| since.max(last.since.0)))),
    }
}

/// What the job spends its time on now, unless it has ended.
fn time_state(
    inputs: &Inputs<'_>,
    state: &JobState,
    training: &Training,
    previous: Option<TimeState>,
) -> Option<TimeState> {
    let is_restarting = match &state.lifecycle {
        Lifecycle::Finished(_) => return None,
        Lifecycle::Held(_) => return Some(TimeState::Queued),
        Lifecycle::Active(activity) => matches!(activity, Activity::Restarting { .. }),
    };
    let pods = || inputs.pods.current(state).map(|(_, replica)| replica.pod).filter(|pod| pod.may_run());
    let started: u32 = inputs.pods.roles.iter().map(|role| role.state(state).started.len()).sum();
    let needed = inputs.blueprint.policy.fewest_replicas.unwrap_or(u32::MAX).min(inputs.pods.size(None)).max(1);
    if let Some(spare) = started.checked_sub(needed).filter(|_| !is_restarting) {
        let is_stalled = training.silent_since.is_some() || count(pods().filter(|pod| pod.node_is_silent)) > spare;
        return Some(if training.crash_looping.values().sum::<u32>() > spare {
            TimeState::Recovering
        } else if is_stalled {
            TimeState::Stalled
        } else {
            TimeState::Running
        });
    }

    // A restart passes through a moment without pods, which is no wait for a place.
    let is_refused_a_place = || !inputs.is_admitted(state) || pods().any(Pod::is_unschedulable);
    let was_queued = previous.map_or(!is_restarting, |previous| previous == TimeState::Queued);
    let has_run = matches!(previous, Some(TimeState::Running | TimeState::Stalled | TimeState::Recovering));
    Some(if pods().all(|pod| pod.node.is_empty()) && (was_queued || is_refused_a_place()) {
        TimeState::Queued
    } else if is_restarting || has_run {
        TimeState::Recovering
    } else {
        TimeState::Starting
    })
}
