//! The companions to create and to update.

use crate::blueprint::{Companion, Lifetime, LivePod, Membership, UpdatePolicy};
use crate::inputs::Inputs;
use crate::observed::{Object, ReplicaState};
use crate::render;
use crate::state::JobState;
use crate::work::Work;

/// What a job's companions are worked out from.
pub fn membership<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Membership<'a> {
    let ended = inputs.pods.roles.iter().map(|role| role.state(state).ended()).collect();
    let mut membership = Membership { ended, ..Membership::default() };
    if state.is_active() && !state.is_draining() {
        let alive = inputs.pods.current(state).filter(|(_, replica)| replica.pod.state().is_alive());
        membership.pods.extend(alive.map(|(role, replica)| LivePod {
            role: role.id,
            index: replica.index,
            name: replica.name,
            running: replica.pod.state() == ReplicaState::Running,
        }));
    }
    membership
}

pub fn is_wanted(companion: &Companion, state: &JobState) -> bool {
    companion.lifetime == Lifetime::Job || (state.is_active() && !state.awaits_quota())
}

/// Creates the missing ones of the companions that are watched, and updates those that are out of date.
pub fn add_watched(inputs: &Inputs<'_>, state: &JobState, wanted: Vec<Companion>, may_create: bool, work: &mut Work) {
    for companion in wanted {
        let UpdatePolicy::Owned(kept_fields) = companion.update_policy else { continue };
        let is_outdated = |object: &Object| {
            !kept_fields.is_empty() && object.fingerprint != Some(render::companion_fingerprint(&companion))
        };
        let existing = inputs.observed.owned.object(companion.resource, &companion.name);
        // One without a fingerprint is another operator's work. Trying to create it leads to its adoption.
        match existing.filter(|object| object.fingerprint.is_some() || object.leaving) {
            None if may_create => work.companions.push(companion),
            Some(object) if !object.leaving && is_wanted(&companion, state) && is_outdated(object) => {
                work.updates.push((companion, object.uid.clone()));
            }
            None | Some(_) => {}
        }
    }
}

/// Offers the companions that are not watched whenever pods are created, and when a pod cannot mount one of them.
pub fn add_unwatched<'a>(inputs: &'a Inputs<'a>, state: &JobState, work: &mut Work) {
    let creates_pods = work.replicas.iter().any(|replica| replica.pod);
    let waiting = inputs.pods.existing().filter(|(_, pod)| pod.state() == ReplicaState::Waiting);
    let complaints: Vec<_> = waiting.filter_map(|(_, pod)| inputs.observed.events.get(&pod.uid)).collect();
    if !creates_pods && complaints.is_empty() {
        return;
    }
    let is_missed =
        |name: &str| complaints.iter().any(|event| event.message.contains(&format!("\"{name}\" not found")));
    let membership = Membership { entropy: Some(inputs.observed.entropy), ..membership(inputs, state) };
    let all = inputs.blueprint.parts.companions(&membership).into_iter();
    let unwatched = all.filter(|companion| companion.update_policy == UpdatePolicy::IfMissing);
    work.companions.extend(unwatched.filter(|companion| creates_pods || is_missed(&companion.name)));
}
