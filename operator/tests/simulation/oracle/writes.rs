//! What must be true whenever the API server accepts a write from the operator.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use trainyard::cluster::{Call, Verb};
use trainyard_api::common::{JobStatus, Phase, TimeState, Training};
use trainyard_engine::resource::POD;

use super::counts::Transition;
use super::{Record, common_status, is_finished, stamps};
use crate::journal::Journal;
use crate::model::{Banned, Cluster, Life, Node, Verdict, is_stop, owner_of, text};
use crate::operator::Request;
use crate::spec::{HANG_TIMEOUT, LOST_NODE_TIMEOUT};

/// The seconds that an injected container gets after its job has succeeded.
const INJECTED_GRACE: i64 = 120;

pub struct Write<'a> {
    pub request: &'a Request,
    /// The object as it was before.
    pub target: Option<&'a Value>,
    pub changed: bool,
}

/// `job` is none if it has been replaced by a namesake.
pub fn check_write(
    write: &Write<'_>,
    job: Option<&mut Record>,
    cluster: &Cluster,
    journal: &mut Journal,
) -> Result<()> {
    let Call { verb, resource, name, .. } = &write.request.call;
    if let Some(target) = write.target {
        let uid = write.request.job.as_str();
        // A Command for an earlier job of the same name may be cleared away.
        let own = text(target, "uid") == uid || owner_of(target) == Some(uid) || target["action"].is_string();
        ensure!(own, "promise 5: {} {name} is not the job's own, and was written to", resource.kind);
    }
    if let Verb::Delete(options) = verb {
        ensure!(
            options["preconditions"]["uid"].is_string(),
            "promise 1: {name} was deleted without a UID precondition"
        );
    }
    let Some(job) = job else { return Ok(()) };
    match (verb, write.target) {
        (Verb::WriteStatus { status, .. }, _) => {
            ensure!(write.changed, "promise 7: the status of {name} was written, unchanged");
            let next = common_status(status);
            check_account(write.target.unwrap(), status, &next)?;
            let Request { sights, began, .. } = write.request;
            check_what_logs_said(job, &next, cluster, journal)?;
            let transition = Transition { job, next: &next, cluster, sights, began: *began };
            transition.check_timers(journal)?;
            transition.check_counts(journal)?;
            transition.check_outcome(journal)?;
            job.credited = transition.check_successes(journal)?;
            job.status = next;
            Ok(())
        }
        (Verb::Create(_), _) if *resource == POD => check_new_pod(job, write, cluster, journal),
        (Verb::MergePatch(_), _) if *resource == POD && !is_stop(verb) => {
            journal.reach("label put back");
            Ok(())
        }
        (Verb::Delete(_) | Verb::MergePatch(_), Some(pod)) if *resource == POD => {
            let life = job.lives(cluster).find(|life| life.uid == text(pod, "uid")).unwrap();
            if is_stop(verb) && write.request.sights.get(&life.uid).is_some_and(|it| it.proves(Verdict::Succeeded)) {
                check_stop_of_injected(job, life, cluster, journal)?;
            }
            check_removal(job, life, verb, cluster, journal)
        }
        (Verb::Delete(_), _) if *resource == job.spec.kind.resource() => {
            let expiry =
                job.status.completion_time.as_ref().zip(job.spec.ttl).map(|(end, ttl)| end.0.as_second() + ttl);
            journal.reach("job expired");
            ensure!(expiry.is_some_and(|it| it <= cluster.store.clock.second()), "promise 1: {name} was deleted early");
            Ok(())
        }
        _ => Ok(()),
    }
}

fn check_new_pod(job: &Record, write: &Write<'_>, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    let (new, earlier) = cluster.lives.split_last().unwrap();
    let (name, earlier) = (&new.name, earlier.iter().filter(|life| life.job == job.uid));
    let Some(replica) = job.place_of(new) else { anyhow::bail!("promise 8: {name} is in no valid spec, and was made") };
    ensure!(job.is_live() && !job.status.ledger.incident_open, "promise 1: {name} was made against the stored status");
    ensure!((new.attempt, new.incarnation) == stamps(&job.status, &replica), "promise 1: {name} is not the stored one");

    let not_before = job.status.ledger.retry.as_ref().map(|retry| retry.not_before.0);
    ensure!(not_before <= Some(cluster.store.clock.now()), "promise 1: {name} was made before its retry was due");
    ensure!(job.status.phase.is_some(), "promise 1: {name} was made before its job had a status");

    for old in earlier.clone().filter(|old| old.name == *name) {
        ensure!(!job.credited.contains(&old.uid), "promise 3: {name} has succeeded, and runs again");
        if (old.attempt, old.incarnation) == (new.attempt, new.incarnation) {
            let sight = write.request.sights.get(&old.uid).copied().unwrap_or_default();
            let seen = matches!(sight.verdict, Some(Verdict::Succeeded | Verdict::Failed(_))) || sight.started;
            ensure!(!seen || sight.is_excused(), "promise 1: {name} was replaced before what became of it was stored");
        }
    }

    for old in earlier.filter(|old| job.keeps_attempts_apart() && old.attempt < new.attempt) {
        journal.reach("pod of a later attempt");
        ensure!(!old.may_run(), "promise 4: {name} was made while {} of attempt {} may run", old.name, old.attempt);
    }
    Ok(())
}

/// Only an injected container runs in the pod. It may be what reports the job's results.
fn check_stop_of_injected(job: &Record, life: &Life, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    journal.reach_if(job.status.phase == Some(Phase::Suspended), "sidecar stopped for a suspension");
    if let (Some(Phase::Succeeded), Some(exited)) = (job.status.phase, life.shown.exited) {
        let ended = job.status.completion_time.as_ref().map_or(i64::MAX, |time| time.0.as_second());
        let due = ended.min(exited.second + life.skew.min(0)) + INJECTED_GRACE;
        journal.reach("sidecar stopped after the end");
        ensure!(due <= cluster.store.clock.second(), "the injected container of {} was stopped too soon", life.name);
    }
    Ok(())
}

fn check_removal(job: &Record, life: &Life, verb: &Verb, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    let (name, status) = (&life.name, &job.status);
    if matches!(verb, Verb::Delete(options) if options["gracePeriodSeconds"] == 0) {
        let allowed = job.spec.recovery.is_some_and(|recovery| recovery.lost_node_timeout);
        let due = life.disturbed.is_some_and(|(_, since)| since + LOST_NODE_TIMEOUT <= cluster.store.clock.second());
        journal.reach("pod force-deleted");
        ensure!(allowed && due && life.node != Node::Up, "promise 4: {name} was force-deleted without cause");
        return Ok(());
    }
    journal.reach_if(cluster.bans(Banned::Stop, &life.uid), "pod deleted, as it cannot be stopped");
    journal.reach_if(life.state.backs_off, "crash loop stopped");
    let written_off = job.place_of(life).is_some_and(|it| (life.attempt, life.incarnation) < stamps(status, &it));
    if is_finished(status) {
        journal.reach_if(matches!(verb, Verb::MergePatch(_)), "pod stopped");
        ensure!(written_off || job.spec.clean != Some("None"), "{name} was removed against cleanPodPolicy None");
        return Ok(());
    }
    let recorded = written_off || !job.is_live() || status.ledger.incident_open;
    ensure!(recorded, "promise 1: {name} was deleted before the reason was stored");
    Ok(())
}

/// A hang is recorded only after a true silence.
fn check_what_logs_said(job: &mut Record, next: &JobStatus, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    for failure in next.failures.iter().filter(|failure| !job.status.failures.contains(failure)) {
        journal.reach_if(failure.message.contains("KeyError"), "cause taken from a log");
        if failure.reason == "Hung" {
            let silence = cluster.silences.get(&job.uid).map(|since| cluster.store.clock.second() - since);
            ensure!(job.spec.hang_timeout && silence >= Some(HANG_TIMEOUT), "{} was not hung", job.name);
            journal.reach("hang");
            job.hangs += 1;
        }
    }
    Ok(())
}

/// A job's seconds only grow, cover its time without gap or overlap, and are never the only reason for a write.
fn check_account(stored_job: &Value, status: &Value, common: &JobStatus) -> Result<()> {
    let [old, new] = [&stored_job["status"], status].map(|status| Training::from_status(status).unwrap());
    let Some(seconds) = new.seconds else { return Ok(()) };
    let has_shrunk = TimeState::ALL.iter().any(|&state| seconds.of(state) < old.seconds.unwrap_or_default().of(state));
    ensure!(!has_shrunk, "the seconds have shrunk from {:?} to {seconds:?}", old.seconds);

    let created: Timestamp = text(stored_job, "creationTimestamp").parse()?;
    let closed_until = new.period.as_ref().map(|period| &period.since).or(common.completion_time.as_ref()).unwrap();
    let sum: u64 = TimeState::ALL.iter().map(|&state| seconds.of(state)).sum();
    ensure!(created + Duration::from_secs(sum) == closed_until.0, "{seconds:?} do not add up to {closed_until:?}");

    let (mut without_news, mut training) = (status.clone(), new);
    (training.seconds, training.period) = (old.seconds, old.period);
    training.write_to(&mut without_news)?;
    ensure!(without_news != stored_job["status"], "promise 7: the status was written only for its seconds");
    Ok(())
}
