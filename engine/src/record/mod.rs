//! Step one of a pass: from what happened to the next status.

mod actions;
mod deadlines;
mod ending;
mod incident;
mod occurrences;
mod requests;
mod rules;
mod tally;
mod timers;

pub use ending::ROOT_CAUSE;
use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{ConditionType, JobStatus, Phase, Problem, ReplicaStatus};

use super::blueprint::JobMeta;
use super::clock::stamp;
use super::plan::FIRST_GENERATION;
use super::resource::Resource;
use super::{Observed, RefusalCause, Scene, converge, explain};

pub struct Recorded {
    pub status: JobStatus,
    pub rests_on_absence: bool,
}

/// The status while it is being worked out.
struct Recorder<'a> {
    scene: Scene<'a>,
    status: JobStatus,
    rests_on_absence: bool,
}

pub fn advance(scene: Scene<'_>, stored: &JobStatus) -> Recorded {
    let (kind, job) = (scene.blueprint.resource.kind, &scene.blueprint.job);
    let status = acknowledged(kind, job, stored, scene.clock.now);
    let mut recorder = Recorder { scene, status, rests_on_absence: false };
    if phase(stored).is_finished() {
        recorder.after_the_end();
    } else {
        recorder.live();
    }
    let Recorder { mut status, rests_on_absence, .. } = recorder;
    status.phase = Some(phase(&status));
    status.scheduling = tally::scheduling(scene);
    Recorded { status, rests_on_absence }
}

pub fn undecodable(
    resource: &Resource,
    job: &JobMeta,
    problem: &Problem,
    stored: &JobStatus,
    observed: &Observed<'_>,
    now: Timestamp,
) -> JobStatus {
    let mut status = acknowledged(resource.kind, job, stored, now);
    if !phase(stored).is_finished() {
        if has_had_pods(stored, observed) {
            status.message = explain::one_line(&explain::invalid_edit(problem));
        } else {
            ending::fail_validation(&mut status, resource.kind, &problem.to_string(), now);
            status.message = explain::one_line(&problem.to_string());
        }
    }
    status.phase = Some(phase(&status));
    status
}

/// Conditions are the authority, since a status that another operator wrote has no phase.
pub fn phase(status: &JobStatus) -> Phase {
    let holds = |type_| status.conditions.is_true(type_);
    match (status.conditions.outcome(), status.phase) {
        (Some(outcome), _) if outcome.is(ConditionType::Succeeded) => Phase::Succeeded,
        (Some(_), _) => Phase::Failed,
        (None, Some(phase)) if phase.is_finished() => phase,
        _ if holds(ConditionType::Suspended) => Phase::Suspended,
        _ if holds(ConditionType::Restarting) => Phase::Restarting,
        _ if holds(ConditionType::Running) => Phase::Running,
        _ => Phase::Pending,
    }
}

fn acknowledged(kind: &str, job: &JobMeta, stored: &JobStatus, now: Timestamp) -> JobStatus {
    let mut status = JobStatus { observed_generation: Some(job.generation), ..stored.clone() };
    if status.conditions.is_empty() {
        let message = format!("{kind} {} is created.", job.name);
        status.conditions.set(ConditionType::Created, true, &format!("{kind}Created"), &message, now);
    }
    status
}

fn has_had_pods(status: &JobStatus, observed: &Observed<'_>) -> bool {
    status.ledger.first_generation.is_some()
        || !observed.owned.pods.is_empty()
        || status.conditions.get(ConditionType::Running).is_some()
}

impl Recorder<'_> {
    fn live(&mut self) {
        if let Some(message) = self.fatal_invalidity() {
            let kind = self.scene.blueprint.resource.kind;
            return ending::fail_validation(&mut self.status, kind, &message, self.scene.clock.now);
        }
        self.fit_roles();
        self.catch_up_with_opening();
        // What happened before a suspension is judged first, so a job that has finished is not run again.
        if self.phase() == Phase::Suspended || self.status.ledger.aborted {
            self.note_completions(|_| self.scene.blueprint.policy.resume_keeps_ended);
            self.obey_request();
        } else if self.status.ledger.incident_open {
            self.obey_request();
        } else {
            self.judge();
        }
        // Also one that has just been opened: with no pod left to stop, nothing would bring another pass.
        if self.status.ledger.incident_open {
            self.follow_incident();
        }
        if self.phase().is_finished() {
            return;
        }
        if self.scene.blueprint.policy.suspend || self.status.ledger.aborted {
            self.suspend();
        } else {
            self.resume();
            self.begin_attempt();
            self.watch_deadlines();
        }
        if !self.phase().is_finished() {
            self.count_replicas();
            self.mark_running();
        }
    }

    /// An edit or a takeover never fails a job: its pods are worth more than its spec.
    fn fatal_invalidity(&self) -> Option<String> {
        let Scene { blueprint, observed, .. } = self.scene;
        let fresh = !has_had_pods(&self.status, observed);
        if fresh && !blueprint.problems.is_empty() {
            return Some(blueprint.problems.iter().take(5).map(Problem::to_string).collect::<Vec<_>>().join("; "));
        }
        let first_try = self.status.ledger.first_generation == Some(blueprint.job.generation)
            && self.status.attempt == 0
            && self.status.replica_statuses.values().all(|replicas| replicas.incarnations.is_empty());
        let invalid = observed.refusals.values().find(|refusal| refusal.cause == RefusalCause::Invalid)?;
        (fresh || first_try).then(|| invalid.message.clone())
    }

    /// Brings the status in line with the spec's roles and sizes.
    fn fit_roles(&mut self) {
        let roll = self.scene.roll;
        let status = &mut self.status;
        // Pods ahead of the status mean that it was restored from a backup, or wiped. They are the newer truth.
        status.attempt = roll.pods().map(|(_, pod)| pod.attempt).fold(status.attempt, u32::max);
        if !roll.frozen {
            status.replica_statuses.retain(|name, _| roll.teams.iter().any(|team| team.role.name == *name));
        }
        for team in &roll.teams {
            let attempt = status.attempt;
            let returned =
                status.ledger.attempt_start_time.is_some() && !status.replica_statuses.contains_key(&team.role.name);
            let replicas = team.status_mut(status);
            replicas.selector.clone_from(&team.role.selector);
            for member in team.members.iter().filter(|member| member.pod.attempt == attempt) {
                if member.pod.incarnation > replicas.incarnations.get(member.index) {
                    replicas.incarnations.set(member.index, member.pod.incarnation);
                }
                let unwanted = member.index >= team.size || (returned && member.pod.is_leaving());
                if unwanted && member.is_current(attempt, replicas) {
                    write_off(replicas, member.index);
                }
            }
            for set in [&mut replicas.started_indexes, &mut replicas.completed_indexes, &mut replicas.failed_indexes] {
                set.retain(|index| index < team.size);
            }
        }
    }

    /// Records what an [opening](crate::Plan::opening) plan would have, if its pods were made first.
    fn catch_up_with_opening(&mut self) {
        let (Scene { roll, clock, .. }, status) = (self.scene, &mut self.status);
        if status.phase.is_some() || status.start_time.is_some() {
            return;
        }
        let ours = roll.current(status).map(|(_, member)| member.pod).filter(|pod| pod.fingerprint.is_some());
        if let Some(began) = ours.map(|pod| pod.created).min() {
            status.start_time = Some(stamp(began.min(clock.now)));
            status.ledger.attempt_start_time = Some(clock.stamp());
            status.ledger.first_generation = Some(FIRST_GENERATION);
        }
    }

    fn suspend(&mut self) {
        if self.status.ledger.incident_open {
            self.close_incident();
        }
        if self.phase().is_finished() {
            return;
        }
        if self.status.conditions.is_true(ConditionType::Running) {
            self.set_condition(ConditionType::Running, false, "Suspended", "is suspended.");
        }
        self.set_condition(ConditionType::Suspended, true, "Suspended", "is suspended.");
        self.status.ledger.timers.clear();
        if !self.status.ledger.aborted {
            self.status.reason.clear();
        }
    }

    fn resume(&mut self) {
        if self.phase() != Phase::Suspended {
            return;
        }
        self.set_condition(ConditionType::Suspended, false, "Resumed", "is resumed.");
        self.status.start_time = Some(self.scene.clock.stamp());
        self.status.reason.clear();
        self.status.ledger.retry = None;
        let attempt = self.status.attempt;
        if self.status.ledger.attempt_start_time.is_some()
            || self.scene.roll.pods().any(|(_, pod)| pod.attempt == attempt)
        {
            self.next_attempt(self.scene.blueprint.policy.resume_keeps_ended);
        }
    }

    /// Opens the way for an attempt's pods. `converge` makes none without it.
    fn begin_attempt(&mut self) {
        let Scene { blueprint, roll, clock, .. } = self.scene;
        let attempt = self.status.attempt;
        if self.status.ledger.attempt_start_time.is_some() {
            return;
        }
        let inherited = roll.pods().any(|(_, pod)| pod.attempt == attempt);
        let mut earlier = roll.pods().filter(|(_, pod)| pod.attempt < attempt);
        // An injected container is no rank, and may run on in a pod that a resume keeps.
        let fenced = blueprint.policy.fenced && earlier.any(|(_, pod)| pod.may_run() && pod.end.is_none());
        if inherited || (!fenced && converge::may_make_pods(self.scene, &self.status)) {
            self.rests_on_absence |= attempt > 0;
            self.status.start_time.get_or_insert_with(|| clock.stamp());
            self.status.ledger.attempt_start_time = Some(clock.stamp());
            // No generation is 0, so inherited pods count as made from an earlier spec.
            self.status.ledger.first_generation.get_or_insert(if inherited { 0 } else { blueprint.job.generation });
        }
    }

    /// Writes off every pod.
    fn next_attempt(&mut self, keep_ended: bool) {
        self.status.attempt = self.status.attempt.saturating_add(1);
        for replicas in self.status.replica_statuses.values_mut() {
            let old = std::mem::take(replicas);
            replicas.selector = old.selector;
            if keep_ended {
                replicas.started_indexes = old.completed_indexes.iter().chain(old.failed_indexes.iter()).collect();
                replicas.completed_indexes = old.completed_indexes;
                replicas.failed_indexes = old.failed_indexes;
            }
        }
        let ledger = &mut self.status.ledger;
        (ledger.attempt_start_time, ledger.attempt_started, ledger.incident_open) = (None, false, false);
        ledger.timers.clear();
    }

    fn phase(&self) -> Phase {
        phase(&self.status)
    }

    /// `what` follows the kind's name in the reason, and `sentence` the job's in the message.
    fn set_condition(&mut self, type_: ConditionType, holds: bool, what: &str, sentence: &str) {
        let (kind, name) = (self.scene.blueprint.resource.kind, &self.scene.blueprint.job.name);
        let (reason, message) = (format!("{kind}{what}"), format!("{kind} {name} {sentence}"));
        self.status.conditions.set(type_, holds, &reason, &message, self.scene.clock.now);
    }
}

/// Accounts for a replica's pod, so that it is deleted and a new one is made.
fn write_off(replicas: &mut ReplicaStatus, index: u32) {
    replicas.incarnations.set(index, replicas.incarnations.get(index).saturating_add(1));
    replicas.container_restarts.set(index, 0);
    for set in [&mut replicas.started_indexes, &mut replicas.completed_indexes, &mut replicas.failed_indexes] {
        set.remove(index);
    }
}

/// Whole seconds, like every time that a pod reports, so that ranks settle ties.
fn second(time: Timestamp) -> Timestamp {
    stamp(time).0
}
