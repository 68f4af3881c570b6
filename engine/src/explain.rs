//! Step three of a pass: what is going on, and what holds the job up, in one line.

use std::collections::BTreeSet;
use std::fmt;

use trainyard_api::common::{Failure, JobStatus, Phase, Problem};

use super::pod::Fate;
use super::roll::{count, has_ended};
use super::{Pod, Scene, Trouble, Work, Write, cause, converge};

const LONGEST_LINE: usize = 1024;
const MOST_HOLDS: usize = 4;

/// One thing that holds a job up.
pub struct Hold {
    /// The reason of a warning event, if it is worth one.
    pub warning: Option<String>,
    pub text: String,
}

impl Hold {
    fn plain(text: String) -> Self {
        Self { warning: None, text }
    }

    fn warning(reason: &str, text: String) -> Self {
        Self { warning: Some(reason.to_owned()), text }
    }
}

/// The most telling first.
pub fn holds(scene: Scene<'_>, status: &JobStatus, work: &Work) -> Vec<Hold> {
    let mut holds = Vec::new();
    let live = matches!(status.phase, Some(Phase::Pending | Phase::Running | Phase::Restarting));
    if !status.phase.is_some_and(Phase::is_finished) {
        let reason = format!("{}FailedValidation", scene.blueprint.resource.kind);
        holds.extend(scene.blueprint.problems.first().map(|problem| Hold::warning(&reason, invalid_edit(problem))));
    }
    holds.extend(refusals(scene, work));
    holds.extend(by_cause(scene.roll.pods().filter_map(|(name, pod)| Some((name, stuck(scene, pod)?)))));
    if live {
        holds.extend(scene.blueprint.obstacle.clone().map(|obstacle| Hold::warning("CannotStart", obstacle)));
        holds.extend(gang(scene, status));
        let current = scene.roll.current(status);
        holds.extend(by_cause(current.filter_map(|(_, member)| Some((member.name, trouble(scene, member.pod)?)))));
        holds.extend(waits(scene, status).into_iter().map(Hold::plain));
        holds.extend(by_cause(
            scene.roll.current(status).filter_map(|(_, it)| Some((it.name, ignored_fields(it.pod)?))),
        ));
    }
    holds
}

/// The first refusal of each sort of write. A refused stop needs no word, since the pod is deleted instead.
fn refusals(scene: Scene<'_>, work: &Work) -> Vec<Hold> {
    let mut told = BTreeSet::new();
    let firsts = work.refused.iter().filter(|it| it.write != Write::Stop && told.insert((it.write, it.resource)));
    firsts.filter_map(|target| Some(Hold::plain(scene.observed.refusals.get(target)?.message.clone()))).collect()
}

fn ignored_fields(pod: &Pod) -> Option<Trouble> {
    let message = format!("Kubernetes does not know {}, so the pod runs without it", pod.ignored_fields.as_ref()?);
    Some(Trouble { reason: "UnknownField".to_owned(), message })
}

pub fn message(scene: Scene<'_>, status: &JobStatus, holds: &[Hold]) -> String {
    let running = count(scene.roll.pods().filter(|(_, pod)| pod.may_run() && pod.end.is_none()));
    let staying = count(scene.roll.pods().filter(|(_, pod)| pod.fate() == Fate::Running && !pod.stopped));
    let outcome = || status.conditions.outcome().map(|outcome| outcome.message.as_str()).unwrap_or_default();
    let mut parts = Vec::new();
    match status.phase {
        Some(Phase::Succeeded) => parts.push("succeeded".to_owned()),
        Some(Phase::Failed) => {
            let opening = format!("{} {} failed: ", scene.blueprint.resource.kind, scene.blueprint.job.name);
            parts.push(cause::gist(outcome().strip_prefix(&opening).unwrap_or(outcome())));
        }
        Some(Phase::Suspended) => {
            parts.push(if status.ledger.aborted {
                format!("aborted ({})", status.reason)
            } else {
                "suspended".to_owned()
            });
            parts.extend((running > 0).then(|| format!("waiting for {} to stop", Pods(running))));
        }
        _ => parts.push(progress(scene, status)),
    }
    if status.phase.is_some_and(Phase::is_finished) && staying > 0 {
        parts.push(format!("{} still running", Pods(staying)));
    }
    parts.extend(holds.iter().take(MOST_HOLDS).map(|hold| cause::gist(&hold.text)));
    if status.phase == Some(Phase::Restarting) {
        let root = status.failures.last().filter(|root| root.attempt.saturating_add(1) >= status.attempt);
        parts.extend(root.map(|root| format!("restarting after {}", cause::gist(&cause::describe(root)))));
    }
    one_line(&parts.join("; "))
}

pub fn invalid_edit(problem: &Problem) -> String {
    format!("the spec is invalid, and the bad value is not acted on: {problem}")
}

/// Makes text from pods and servers fit for a column of `kubectl get`.
pub fn one_line(text: &str) -> String {
    let mut line: String = text.chars().map(|it| if it.is_control() { ' ' } else { it }).take(LONGEST_LINE).collect();
    if text.chars().nth(LONGEST_LINE).is_some() {
        line.push_str("...");
    }
    line
}

/// What to blame when an attempt does not start in time.
pub fn why_not_started(scene: Scene<'_>, status: &JobStatus) -> Failure {
    let now = scene.clock.now;
    let waiting = || scene.roll.current(status).map(|(_, member)| member).filter(|member| !member.pod.started);
    let troubled = waiting().filter_map(|member| Some((member, trouble(scene, member.pod)?)));
    let refusal = scene.observed.refusals.iter().find(|(target, _)| target.write == Write::Create).map(|(_, it)| it);
    match (troubled.min_by_key(|(_, it)| is_routine(&it.reason)), refusal, waiting().next()) {
        (Some((member, it)), ..) => cause::of_pod(member, &it.reason, &it.message, now),
        (None, Some(refusal), _) => cause::of_job("FailedCreate", &refusal.message, status.attempt, now),
        (None, None, Some(member)) => cause::of_pod(member, "Pending", "", now),
        (None, None, None) => cause::of_job("NotCreated", &waits(scene, status).join("; "), status.attempt, now),
    }
}

fn progress(scene: Scene<'_>, status: &JobStatus) -> String {
    let total = |of: fn(&trainyard_api::common::ReplicaStatus) -> u32| -> u32 {
        scene.roll.teams.iter().map(|team| of(team.status(status))).sum()
    };
    let ended = [(total(|it| it.succeeded), "succeeded"), (total(|it| it.failed), "failed")];
    let ended = ended.into_iter().filter(|(number, _)| *number > 0).map(|(number, how)| format!(", {number} {how}"));
    std::iter::once(format!("{}/{} pods running", total(|it| it.active), scene.roll.size(None))).chain(ended).collect()
}

fn gang(scene: Scene<'_>, status: &JobStatus) -> Option<Hold> {
    let group = status.scheduling.as_ref()?;
    let queued = !converge::is_admitted(scene, status);
    let unplaced = converge::awaits_a_place(scene, status);
    let state = match group.phase.as_str() {
        "" if queued => "waits for its scheduler to admit it".to_owned(),
        phase if queued => format!("is queued ({phase})"),
        phase if unplaced && group.is_broken() => format!("is broken ({phase})"),
        phase if unplaced && !matches!(phase, "" | "Running") => format!("is {phase}"),
        _ => return None,
    };
    let text = format!("PodGroup {} {state}", group.pod_group);
    Some(match group.message.as_str() {
        "" => Hold::plain(text),
        message => Hold::warning("PodGroupPending", format!("{text}: {message}")),
    })
}

fn stuck(scene: Scene<'_>, pod: &Pod) -> Option<Trouble> {
    let (reason, message) = if converge::is_on_lost_node(scene, pod) {
        let remedy = match scene.blueprint.policy.lost_node_timeout {
            Some(timeout) => format!("it is force-deleted after {}", humantime::format_duration(timeout)),
            None => "force-delete the pod if the node is down, or set recovery.lostNodeTimeout".to_owned(),
        };
        ("NodeLost", format!("stuck terminating on unreachable node {}; {remedy}", pod.node))
    } else if converge::is_overdue(scene, pod) {
        ("StuckTerminating", "still terminating after its grace period; check its node and its finalizers".to_owned())
    } else {
        return None;
    };
    Some(Trouble { reason: reason.to_owned(), message })
}

fn trouble(scene: Scene<'_>, pod: &Pod) -> Option<Trouble> {
    let said = |reason: &str, message: &str| Some(Trouble { reason: reason.to_owned(), message: message.to_owned() });
    match (pod.trouble.as_deref(), scene.observed.notices.get(&pod.uid)) {
        _ if !matches!(pod.fate(), Fate::Waiting | Fate::Running) => None,
        _ if pod.node_is_silent => said("NodeNotReady", &format!("node {} is not responding", pod.node)),
        // A volume that cannot be mounted shows only in an Event.
        (Some(it), Some(notice)) if it.reason == Trouble::CREATING => said(&notice.reason, &notice.message),
        (trouble, _) => trouble.cloned(),
    }
}

/// Whether a reason only says how far a healthy start has got.
fn is_routine(reason: &str) -> bool {
    matches!(
        reason,
        Trouble::CREATING | "Starting" | "Initializing" | "Unscheduled" | "Schedulable" | "SchedulingGated"
    )
}

/// One hold for each reason, however many pods have it.
fn by_cause<'a>(troubles: impl Iterator<Item = (&'a str, Trouble)>) -> Vec<Hold> {
    let mut groups: Vec<(&str, Trouble, u32)> = Vec::new();
    for (name, trouble) in troubles {
        match groups.iter_mut().find(|(_, first, _)| first.reason == trouble.reason) {
            Some((.., more)) => *more += 1,
            None => groups.push((name, trouble, 0)),
        }
    }
    groups.sort_by_key(|(_, trouble, _)| is_routine(&trouble.reason));
    let hold = |(name, Trouble { reason, message }, more): (&str, Trouble, u32)| {
        let pods = if more == 0 { name.to_owned() } else { format!("{name} and {more} more") };
        let text =
            if message.is_empty() { format!("{pods}: {reason}") } else { format!("{pods}: {reason}: {message}") };
        Hold { warning: (!is_routine(&reason)).then_some(reason), text }
    };
    groups.into_iter().map(hold).collect()
}

/// What the operator itself waits for.
fn waits(scene: Scene<'_>, status: &JobStatus) -> Vec<String> {
    let roll = scene.roll;
    let mut waits = Vec::new();
    let in_the_way = roll.teams.iter().flat_map(|team| {
        let blocks = move |it: &&super::roll::Member<'_>| match status.ledger.incident_open {
            true => it.pod.may_run(),
            false => {
                it.index < team.size
                    && team.is_written_off(it, status)
                    && (it.pod.may_run() || it.pod.deletion.is_some())
            }
        };
        team.members.iter().filter(|member| !member.pod.gone).filter(blocks)
    });
    match in_the_way.map(|member| member.name).collect::<Vec<_>>().as_slice() {
        [] => {}
        [only] => waits.push(format!("waiting for {only} to terminate")),
        [first, rest @ ..] => waits.push(format!("waiting for {first} and {} more to terminate", rest.len())),
    }
    if let Some(retry) = status.ledger.retry.as_ref().filter(|_| converge::awaits_retry(scene, status)) {
        waits.push(format!("retry {} is delayed until {:.0}", retry.streak, retry.not_before.0));
    }
    for team in roll.teams.iter().filter(|team| team.role.is_held_back()) {
        let replicas = team.status(status);
        if team.places().any(|(index, member)| member.is_none_or(|it| it.pod.gone) && !has_ended(replicas, index)) {
            let unmet = roll.unmet(&team.role.start_after, status).into_iter();
            waits.extend(
                unmet.map(|(role, up, needed)| {
                    format!("{} waits for {} ({up}/{needed} ready)", team.role.name, role.name)
                }),
            );
        }
    }
    waits.extend(
        status
            .ledger
            .timers
            .iter()
            .map(|timer| format!("the {} policy's timeout began at {}", timer.reason, timer.since.0)),
    );
    if roll.size(None) == 0 && !roll.frozen {
        waits.push("it has no replicas".to_owned());
    }
    waits
}

struct Pods(u32);

impl fmt::Display for Pods {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} pod{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}
