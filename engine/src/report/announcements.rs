//! Events and metrics. Each is given by the one plan whose status first has its cause, so it is told once.

use std::collections::BTreeSet;

use trainyard_api::common::{ConditionType, Failure, JobCondition, JobStatus, Phase};

use super::conditions::{self, Subject};
use crate::blueprint::Blueprint;
use crate::clock::between;
use crate::event::{Event, Milestone};
use crate::failure::describe_in_public;
use crate::state::{Budget, JobState, Transition, Verdict};
use crate::text::capped;
use crate::wait::Wait;

const NOT_IN_PLACE: &str = "NotInPlace";

/// The warnings about a spec when it is first seen, the acknowledgements of requests, an admission, and why pods are not kept.
pub fn of_spec_and_transitions(
    blueprint: &Blueprint,
    stored: &JobStatus,
    transitions: &[Transition<'_>],
) -> Vec<Event> {
    let mut events = Vec::new();
    if stored.conditions.is_empty() {
        events.extend(blueprint.warnings.iter().map(|(reason, message)| Event::warning(*reason, message)));
    }
    for transition in transitions {
        match transition {
            Transition::RequestHandled(request) => events.extend(request.acknowledgement.iter().cloned()),
            Transition::Admitted(_) => events.push(Event::normal("Admitted", "Kueue has admitted the job")),
            Transition::FellBack(sentence) => events.push(Event::warning(NOT_IN_PLACE, sentence)),
            Transition::AgentUnavailable(why) => {
                events.push(Event::warning(NOT_IN_PLACE, format!("new pods go without the agent: {}", capped(why))));
            }
            _ => {}
        }
    }
    events
}

/// Warns of the waits that are not among those `announced`, and gives the keys of all that are worth a warning.
pub fn of_waits(
    subject: Subject<'_>,
    waits: &[&Wait<'_>],
    announced: &BTreeSet<String>,
) -> (Vec<Event>, BTreeSet<String>) {
    let (mut events, mut keys) = (Vec::new(), BTreeSet::new());
    for wait in waits {
        let Some((reason, key)) = warning(subject, wait) else { continue };
        if !announced.contains(&key) {
            events.push(Event::warning(reason, wait.in_public()));
        }
        keys.insert(key);
    }
    (events, keys)
}

/// The reason of the warning that a wait is worth, and a key that stays the same while it is the same wait.
fn warning(subject: Subject<'_>, wait: &Wait<'_>) -> Option<(String, String)> {
    let reason = match wait {
        // The text changes with every count in it, so the reason alone is the key.
        Wait::Stuck(_, trouble) | Wait::Troubled(_, trouble) | Wait::IgnoredFields(_, trouble) => {
            return (!trouble.is_routine()).then(|| (trouble.reason.clone(), trouble.reason.clone()));
        }
        Wait::InvalidEdit(_) => format!("{}FailedValidation", subject.kind),
        Wait::Silent { .. } => "Silent".to_owned(),
        Wait::Unsupervised(_) => "Unsupervised".to_owned(),
        Wait::NotInPlace(_) => NOT_IN_PLACE.to_owned(),
        Wait::OutsideQuota(_) => "OutsideQuota".to_owned(),
        Wait::Obstacle(_) => "CannotStart".to_owned(),
        Wait::InVolcanoQueue(group) | Wait::Unplaced(group) if !group.message.is_empty() => {
            "PodGroupPending".to_owned()
        }
        // A refusal gets its event from the pass that meets it, and the rest are part of any job's life.
        Wait::Refused(_)
        | Wait::GroupCreation
        | Wait::InKueueQueue(_)
        | Wait::InVolcanoQueue(_)
        | Wait::Unplaced(_)
        | Wait::Terminating(_)
        | Wait::RetryDelay { .. }
        | Wait::Unbounded(_)
        | Wait::Excluded(_)
        | Wait::Stacks(_)
        | Wait::Dependency { .. }
        | Wait::Timer { .. }
        | Wait::NoReplicas => return None,
    };
    Some((reason, wait.to_string()))
}

/// The events for new failures and changed conditions. What one plan both did and undid gets none.
pub fn of_changes(
    subject: Subject<'_>,
    stored: &JobStatus,
    next: &JobStatus,
    transitions: &[Transition<'_>],
) -> Vec<Event> {
    let mut events = Vec::new();
    for failure in next.failures.iter().filter(|failure| !stored.failures.contains(failure)) {
        events.push(match failure.exit_code {
            Some(_) => Event::normal("ExitedWithCode", describe_in_public(failure)),
            None => Event::warning(&failure.reason, describe_in_public(failure)),
        });
    }
    let is_stored = |new: &JobCondition| {
        stored.conditions.0.iter().any(|old| (&old.type_, &old.status) == (&new.type_, &new.status))
    };
    let mut public = stored.conditions.clone();
    conditions::update(subject, &mut public, transitions, describe_in_public);
    for condition in public.0.iter().filter(|condition| !is_stored(condition)) {
        if !condition.is(ConditionType::Created) && !condition.is(ConditionType::Running) {
            let warning = condition.is(ConditionType::Failed) || condition.is(ConditionType::Restarting);
            events.push(Event { warning, ..Event::normal(&condition.reason, &condition.message) });
        }
    }
    events
}

/// The events for the nodes that have just become bad for the job.
pub fn of_bad_nodes<'a>(stored: &'a [String], next: &'a [String]) -> impl Iterator<Item = Event> + 'a {
    let new = next.iter().filter(|node| !stored.contains(node));
    new.map(|node| Event::warning("BadNode", format!("New pods keep off {node}, which was lost or keeps failing them")))
}

/// The root causes of the incidents that were open or not yet known in the stored status, and are closed now.
pub fn closed_incidents(stored: &JobStatus, state: &JobState, transitions: &[Transition<'_>]) -> Vec<Failure> {
    let begun =
        transitions.iter().filter(|it| it.begins_an_incident()).count() + usize::from(stored.ledger.incident_open);
    let withdrawn = transitions.iter().filter(|it| matches!(it, Transition::IncidentWithdrawn)).count();
    let closed = begun.saturating_sub(withdrawn + usize::from(state.is_draining()));
    state.settled_failures().iter().rev().take(closed).cloned().collect()
}

pub fn milestones(
    subject: Subject<'_>,
    stored: &JobStatus,
    next: &JobStatus,
    transitions: &[Transition<'_>],
) -> Vec<Milestone> {
    let (mut milestones, mut restarts, mut disruptions) = (Vec::new(), 0_u32, 0_u32);
    if stored.conditions.is_empty() {
        milestones.push(Milestone::Created);
    }
    for transition in transitions {
        match transition {
            Transition::Finished { outcome, .. } => milestones.push(match outcome.verdict {
                Verdict::Succeeded => Milestone::Succeeded,
                Verdict::Failed => Milestone::Failed,
            }),
            Transition::Charged(Budget::Restarts, count) => restarts = restarts.saturating_add(*count),
            Transition::Charged(Budget::Disruptions, count) => disruptions = disruptions.saturating_add(*count),
            Transition::EvictedByKueue => disruptions = disruptions.saturating_add(1),
            _ => {}
        }
    }
    milestones.extend(time_to_run(subject, stored, next));
    milestones.extend((restarts > 0).then_some(Milestone::Restarted(restarts)));
    milestones.extend((disruptions > 0).then_some(Milestone::Disrupted(disruptions)));
    milestones
}

/// How long a job took to run, or to run again, if it has just done so.
fn time_to_run(subject: Subject<'_>, stored: &JobStatus, next: &JobStatus) -> Option<Milestone> {
    if !matches!(next.phase, Some(Phase::Running | Phase::Succeeded)) {
        return None;
    }
    // A status that another operator wrote has no phase, and how long its job took is not known.
    let was = if stored.conditions.is_empty() { stored.phase.or(Some(Phase::Pending)) } else { stored.phase };
    match was? {
        Phase::Pending => {
            let resumed = next.conditions.get(ConditionType::Suspended).and(next.start_time.as_ref());
            Some(Milestone::Started(between(resumed.map_or(subject.job.created, |time| time.0), subject.now)))
        }
        Phase::Restarting => next.failures.last().map(|root| Milestone::Recovered(between(root.time.0, subject.now))),
        Phase::Running | Phase::Suspended | Phase::Succeeded | Phase::Failed => None,
    }
}
