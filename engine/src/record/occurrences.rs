//! What has happened to replicas that the status does not have yet.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, ReplicaStatus};

use super::{Recorder, second, write_off};
use crate::blueprint::{Codes, Loss, Rule, Trigger};
use crate::pod::Fate;
use crate::roll::{Member, Team};
use crate::{End, Exit, Pod, cause, render};

/// One replica.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub team: &'a Team<'a>,
    pub index: u32,
}

/// Something that went wrong with a replica's current pod.
pub struct Mishap<'a> {
    pub place: Place<'a>,
    /// The pod's, to tell if an earlier action has already written it off.
    pub incarnation: u32,
    pub what: What<'a>,
    pub cause: Failure,
    pub peer_since: Timestamp,
    /// How long the replica had run.
    pub ran: Duration,
}

#[derive(Clone, Copy)]
pub enum What<'a> {
    Failed(&'a Exit),
    /// The kubelet has restarted containers this many more times, or is about to for the first.
    Crashed(Option<&'a Exit>, u32),
    Lost(Loss),
    /// It exited 0, but should have gone on.
    Exited,
}

/// A replica's success, new in this pass.
#[derive(Clone, Copy)]
pub struct Completion<'a> {
    pub place: Place<'a>,
    pub at: Timestamp,
}

impl What<'_> {
    pub fn matches(self, trigger: &Trigger) -> bool {
        match (self, trigger) {
            (Self::Failed(exit), Trigger::Failed(codes)) | (Self::Crashed(Some(exit), _), Trigger::Crashed(codes)) => {
                match codes {
                    Codes::Any => true,
                    Codes::Permanent => !exit.in_init && exit.code.is_some_and(|code| (1..128).contains(&code)),
                    Codes::OneOf(codes) => exit.code.is_some_and(|code| codes.contains(&code)),
                }
            }
            (Self::Lost(loss), Trigger::Lost(wanted)) => loss == *wanted,
            (Self::Exited, Trigger::Exited) => true,
            _ => false,
        }
    }

    /// Whether the pod has been deleted, so that there is nothing to leave in place.
    pub fn is_deletion(self) -> bool {
        matches!(self, Self::Lost(Loss::Deleted | Loss::DeletedUnstarted))
    }
}

impl<'a> Recorder<'a> {
    pub(super) fn rule_for(&self, team: &Team<'_>, what: What<'_>) -> Option<&'a Rule> {
        self.scene.blueprint.rules.iter().find(|rule| rule.watches(team.id) && what.matches(&rule.trigger))
    }

    pub(super) fn note_starts(&mut self) {
        let attempt = self.status.attempt;
        for team in &self.scene.roll.teams {
            let replicas = team.status_mut(&mut self.status);
            for member in &team.members {
                if member.pod.started && member.is_current(attempt, replicas) {
                    replicas.started_indexes.insert(member.index);
                }
            }
        }
    }

    /// Records the successes whose time passes the test, and gives the new ones, the earliest first.
    pub(super) fn note_completions(&mut self, counts: impl Fn(Timestamp) -> bool) -> Vec<Completion<'a>> {
        let (attempt, now) = (self.status.attempt, second(self.scene.clock.now));
        let mut completions = Vec::new();
        for team in &self.scene.roll.teams {
            if self.rule_for(team, What::Exited).is_some() {
                continue;
            }
            let replicas = team.status_mut(&mut self.status);
            for member in &team.members {
                let Fate::Succeeded(at) = member.pod.fate() else { continue };
                let at = at.map_or(now, |at| at.min(now));
                if member.is_current(attempt, replicas) && counts(at) && replicas.completed_indexes.insert(member.index)
                {
                    replicas.started_indexes.insert(member.index);
                    replicas.failed_indexes.remove(member.index);
                    completions.push(Completion { place: Place { team, index: member.index }, at });
                }
            }
        }
        completions.sort_by_key(|completion| completion.at);
        completions
    }

    /// Writes off the pods that have not started and whose template has changed, so that a correction takes effect.
    pub(super) fn replace_outdated(&mut self) {
        let attempt = self.status.attempt;
        for team in self.scene.roll.teams.iter().filter(|_| !self.scene.roll.frozen) {
            let mut waiting = team.members.iter().filter(|member| member.pod.fate() == Fate::Waiting).peekable();
            let wanted = waiting.peek().map(|_| render::template_fingerprint(team.role));
            let replicas = team.status_mut(&mut self.status);
            for member in waiting.filter(|member| member.pod.fingerprint.is_some() && member.pod.fingerprint != wanted)
            {
                if member.is_current(attempt, replicas) && !replicas.started_indexes.contains(member.index) {
                    write_off(replicas, member.index);
                }
            }
        }
    }

    pub(super) fn mishaps(&mut self) -> Vec<Mishap<'a>> {
        let (attempt, now) = (self.status.attempt, self.scene.clock.now);
        let mut mishaps = Vec::new();
        for team in &self.scene.roll.teams {
            let replicas = team.status(&self.status);
            for (index, member) in team.places() {
                let (place, incarnation) = (Place { team, index }, replicas.incarnations.get(index));
                let left_failed = replicas.failed_indexes.contains(index);
                match member.filter(|member| left_failed || member.is_current(attempt, replicas)) {
                    Some(member) => mishaps.extend(mishaps_of(member, replicas, now).map(|(what, cause)| Mishap {
                        place,
                        incarnation,
                        what,
                        cause,
                        peer_since: member.peer_since(),
                        ran: run_time(member.pod, what),
                    })),
                    None if replicas.completed_indexes.contains(index) => {}
                    None if replicas.started_indexes.contains(index) || left_failed => {
                        self.rests_on_absence = true;
                        let cause = cause::of_vanished(team.role.naming.name(index), attempt, now);
                        let what = What::Lost(Loss::Deleted);
                        mishaps.push(Mishap {
                            place,
                            incarnation,
                            what,
                            cause,
                            peer_since: Timestamp::MIN,
                            ran: Duration::ZERO,
                        });
                    }
                    None => {}
                }
            }
        }
        mishaps
    }
}

/// Only a node's own times are compared, so neither its clock nor a long wait for a place counts as running.
fn run_time(pod: &Pod, what: What<'_>) -> Duration {
    match (what, &pod.end) {
        (What::Crashed(Some(exit), _), _) => exit.ran,
        (_, Some(End::Failed(exit))) if !exit.in_init => exit.ran,
        (_, Some(End::Succeeded(at))) => pod.ran_until(*at),
        _ => Duration::ZERO,
    }
}

fn mishaps_of<'a>(
    member: Member<'a>,
    replicas: &ReplicaStatus,
    now: Timestamp,
) -> impl Iterator<Item = (What<'a>, Failure)> + use<'a> {
    let Member { index, pod, .. } = member;
    let new_restarts = pod.restarts.saturating_sub(replicas.container_restarts.get(index));
    let crash = pod.last_crash.as_deref();
    let crashed = (new_restarts > 0 || (crash.is_some() && pod.fate() == Fate::Running)).then(|| {
        let unexplained = || cause::of_pod(member, "Restarted", "the kubelet restarted a container", now);
        (What::Crashed(crash, new_restarts), crash.map_or_else(unexplained, |exit| cause::of_exit(member, exit, now)))
    });
    let lost = |loss| Some((What::Lost(loss), cause::of_loss(member, now)));
    let ended = match (pod.fate(), replicas.started_indexes.contains(index), pod.is_leaving()) {
        _ if replicas.completed_indexes.contains(index) => None,
        (.., leaving) if replicas.failed_indexes.contains(index) => leaving.then(|| lost(Loss::Deleted)).flatten(),
        (Fate::Waiting | Fate::Running, ..) => None,
        (Fate::Succeeded(at), ..) => Some((What::Exited, cause::of_pod(member, "Completed", "", at.unwrap_or(now)))),
        (Fate::Failed(exit), ..) => Some((What::Failed(exit), cause::of_exit(member, exit, now))),
        (Fate::Lost, true, true) => lost(Loss::Deleted),
        (Fate::Lost, false, true) => lost(Loss::DeletedUnstarted),
        (Fate::Lost, true, false) => lost(Loss::Evicted),
        (Fate::Lost, false, false) => lost(Loss::Rejected),
    };
    crashed.into_iter().chain(ended)
}
