//! Events and metrics. Both come from the difference between two statuses, so each transition is told once.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{ConditionType, JobStatus, Phase};

use super::blueprint::JobMeta;
use super::clock::between;
use super::explain::{Hold, one_line};
use super::{Scene, cause};

/// An event on a job.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Event {
    /// Whether its type is Warning, not Normal.
    pub warning: bool,
    /// Its reason.
    pub reason: String,
    /// Its message.
    pub message: String,
}

impl Event {
    /// An event of type Normal.
    pub fn normal(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), message: message.into() }
    }

    /// An event of type Warning.
    pub fn warning(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }
}

/// A transition in a job's life.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Milestone {
    /// It was first seen.
    Created,
    /// It first ran, this long after it was created or resumed.
    Started(Duration),
    /// This many more restarts were charged to its backoff limit.
    Restarted(u32),
    /// The cluster disrupted it this many more times.
    Disrupted(u32),
    /// It runs again, this long after the failure.
    Recovered(Duration),
    /// It succeeded.
    Succeeded,
    /// It failed.
    Failed,
    /// It was deleted.
    Deleted,
}

pub fn changes(scene: Scene<'_>, stored: &JobStatus, next: &JobStatus, holds: &[Hold]) -> (Vec<Event>, Vec<Milestone>) {
    let mut events = Vec::new();
    if stored.conditions.is_empty() {
        events.extend(scene.blueprint.warnings.iter().map(|(reason, message)| Event::warning(*reason, message)));
    }
    let handled = |status: &JobStatus, uid| status.ledger.handled_requests.contains(uid);
    for request in scene.observed.requests.iter().filter(|it| handled(next, &it.uid) && !handled(stored, &it.uid)) {
        events.push(Event::normal("CommandIssued", format!("Command {} asks for {}", request.name, request.action)));
        events.push(Event::normal("ExecuteAction", format!("Executing {}", request.action)));
    }
    // A hold is told once under its reason: its wording changes with every count in it.
    for (reason, hold) in holds.iter().filter_map(|hold| Some((hold.warning.as_ref()?, hold))) {
        let mark = if hold.text.contains(reason) { reason.clone() } else { one_line(&cause::gist(&hold.text)) };
        if next.message.contains(&mark) && !stored.message.contains(&mark) {
            events.push(Event::warning(reason, &hold.text));
        }
    }
    let (transitions, milestones) = transitions(&scene.blueprint.job, stored, next, scene.clock.now);
    events.extend(transitions);
    (events, milestones)
}

pub fn transitions(
    job: &JobMeta,
    stored: &JobStatus,
    next: &JobStatus,
    now: Timestamp,
) -> (Vec<Event>, Vec<Milestone>) {
    let (mut events, mut milestones) = (Vec::new(), Vec::new());
    for failure in next.failures.iter().filter(|failure| !stored.failures.contains(failure)) {
        events.push(match failure.exit_code {
            Some(_) => Event::normal("ExitedWithCode", cause::describe(failure)),
            None => Event::warning(&failure.reason, cause::describe(failure)),
        });
    }
    let was = |type_: &str| stored.conditions.0.iter().find(|old| old.type_ == type_).map(|old| &old.status);
    for condition in next.conditions.0.iter().filter(|it| was(&it.type_) != Some(&it.status)) {
        let event = Event::normal(&condition.reason, &condition.message);
        if condition.is(ConditionType::Created) {
            milestones.push(Milestone::Created);
        } else if condition.is(ConditionType::Succeeded) {
            milestones.push(Milestone::Succeeded);
            events.push(event);
        } else if condition.is(ConditionType::Failed) {
            milestones.push(Milestone::Failed);
            events.push(Event { warning: true, ..event });
        } else if !condition.is(ConditionType::Running) {
            events.push(Event { warning: condition.is(ConditionType::Restarting), ..event });
        }
    }
    match (stored.phase.or(stored.conditions.is_empty().then_some(Phase::Pending)), next.phase) {
        (Some(Phase::Pending), Some(Phase::Running | Phase::Succeeded)) => {
            let resumed = next.conditions.get(ConditionType::Suspended).and(next.start_time.as_ref());
            milestones.push(Milestone::Started(between(resumed.map_or(job.created, |time| time.0), now)));
        }
        (Some(Phase::Restarting), Some(Phase::Running | Phase::Succeeded)) => {
            milestones.extend(next.failures.last().map(|root| Milestone::Recovered(between(root.time.0, now))));
        }
        _ => {}
    }
    let more = |before: u32, after: u32| after.checked_sub(before).filter(|&more| more > 0);
    milestones.extend(more(stored.restarts, next.restarts).map(Milestone::Restarted));
    milestones.extend(more(stored.disruptions, next.disruptions).map(Milestone::Disrupted));
    (events, milestones)
}
