//! The fourth step of a plan: the writes that bring the cluster in line with a job's state, and what holds any back.

mod agents;
mod companions;
mod refusals;
mod removals;
mod replicas;
mod workload;

use trainyard_api::common::Training;

use crate::assess::in_place;
use crate::inputs::Inputs;
use crate::state::JobState;
use crate::wait::{self, Wait};
use crate::work::Work;

/// The most pods created, and the most objects removed, in one pass, so that a huge job still notices a change.
const MOST_PER_PASS: usize = 500;

/// Gives the waits with the most telling first.
pub fn converge<'a>(inputs: &'a Inputs<'a>, state: &JobState, training: &Training) -> (Work, Vec<Wait<'a>>) {
    let (mut work, mut waits) = (Work::default(), Vec::new());
    if has_outlived_its_ttl(inputs, state) {
        work.delete_job = true;
    } else {
        add_writes(inputs, state, &mut work, &mut waits);
        waits.extend(refusals::postpone_refused(inputs, &mut work));
        work.removals.truncate(MOST_PER_PASS);
        work.replicas.truncate(MOST_PER_PASS);
        work.strayed_pods.truncate(MOST_PER_PASS);
    }
    waits.extend(wait::for_stuck_pods(inputs));
    if state.is_active() {
        waits.extend(wait::for_others(inputs, state));
        waits.extend(wait::for_training(inputs, state, training));
    }
    waits.extend(wait::for_kueue(inputs, state));
    // A bad setting holds back no pod, and a held job wants none, but the user must still hear of either.
    if !state.is_finished() && !waits.iter().any(|wait| matches!(wait, Wait::InvalidEdit(_))) {
        waits.extend(inputs.blueprint.problems.first().map(Wait::InvalidEdit));
    }
    waits.sort_by_key(Wait::rank);
    (work, waits)
}

fn has_outlived_its_ttl(inputs: &Inputs<'_>, state: &JobState) -> bool {
    let policy = &inputs.blueprint.policy;
    !policy.suspend
        && state.outcome().zip(policy.ttl).is_some_and(|(outcome, ttl)| inputs.clock.elapsed(outcome.time, ttl))
}

fn add_writes<'a>(inputs: &'a Inputs<'a>, state: &JobState, work: &mut Work, waits: &mut Vec<Wait<'a>>) {
    let strayed = inputs.pods.existing().filter(|(_, pod)| pod.out_of_sight || (pod.unstamped && !pod.is_leaving()));
    work.strayed_pods = strayed.map(|(name, _)| name.to_owned()).collect();

    let wanted = inputs.blueprint.parts.companions(&companions::membership(inputs, state));
    removals::remove_requests(inputs, state, work);
    let restart = in_place::restart(inputs, state);
    let spared = restart.kept.iter().map(|(_, replica)| replica.name).collect();
    waits.extend(restart.fallback.map(Wait::NotInPlace));
    work.commands = agents::commands(inputs, state, &spared);
    removals::remove_pods(inputs, state, &spared, work);
    removals::remove_objects(inputs, state, &wanted, work);
    workload::add_writes(inputs, state, work);

    // What an invalid spec asks for cannot be told, and an obstacle would make creating it pointless.
    let is_frozen = inputs.pods.frozen && state.is_active();
    let may_create = state.is_active() && !state.awaits_quota() && !is_frozen && inputs.blueprint.obstacle.is_none();
    if !is_frozen {
        companions::add_watched(inputs, state, wanted, may_create, work);
    }
    if state.is_active() {
        let missing = replicas::missing(inputs, state, waits);
        if may_create {
            work.replicas = missing;
            companions::add_unwatched(inputs, state, work);
        }
    }
}
