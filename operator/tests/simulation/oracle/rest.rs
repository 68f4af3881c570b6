//! What must be true once the operator has had time to see and do everything.

use anyhow::{Result, bail, ensure};
use trainyard_api::common::Phase;
use trainyard_engine::resource::{POD, POD_GROUPS, SERVICE, VOLCANO_COMMAND};

use super::waits::check_wait;
use super::{Record, is_finished};
use crate::journal::Journal;
use crate::model::{BANNED, Banned, Cluster, Life, Node, Process, Verdict, owner_of};
use crate::spec::{Flaw, Kind, MISSING_IMAGE, Replica};

pub fn check_at_rest(job: &Record, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    let (name, spec, status) = (job.name, &job.spec, &job.status);
    let generation = cluster.store.get(spec.kind.resource(), name).and_then(|it| it["metadata"]["generation"].as_i64());
    ensure!(status.observed_generation == generation, "promise 8: the latest spec of {name} was not answered");
    if is_finished(status) {
        return check_survivors(job, cluster, journal);
    }
    let invalid = spec.flaw.is_some_and(|flaw| flaw != Flaw::InvalidPods);
    ensure!(!invalid || generation > Some(1), "promise 8: {name} was invalid from the start, and has not failed");
    check_words(job, "the spec is invalid", invalid, invalid, journal)?;
    if !spec.has_shape() {
        return Ok(());
    }
    let held = spec.suspend || status.ledger.aborted;
    ensure!(
        (status.phase == Some(Phase::Suspended)) == held,
        "promise 6: {name} is {:?}, against its spec",
        status.phase
    );
    let unlabelled = job.lives(cluster).find(|life| life.unlabelled && life.may_run() && life.disturbed.is_none());
    ensure!(unlabelled.is_none(), "promise 9: a pod of {name} has left the watch, and was not given its label back");
    check_holds(job, cluster, journal)?;
    if held || status.ledger.incident_open {
        let mut live = job.lives(cluster).filter(|life| life.may_run() || (life.state.sidecar_runs && !life.gone));
        return live.try_for_each(|life| check_stopping(job, life, cluster, journal));
    }
    for role in spec.roles() {
        let mut running = 0;
        for replica in job.replicas().filter(|it| it.role.name == role.name && it.is_wanted()) {
            running += u32::from(check_replica(job, &replica, cluster, journal)?);
        }
        let active = status.replica_statuses.get(role.name).map_or(0, |it| it.active);
        ensure!(active == running, "promise 2: {running} of {name}'s {} run, not {active}", role.name);
    }
    Ok(())
}

/// The processes of a job that has failed must stop.
fn check_survivors(job: &Record, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    if job.status.phase != Some(Phase::Failed) || job.spec.clean == Some("None") || !job.spec.has_shape() {
        return Ok(());
    }
    job.lives(cluster).filter(|life| life.may_run()).try_for_each(|life| check_stopping(job, life, cluster, journal))
}

/// A pod that must stop has been deleted or stopped, unless its own deletion is refused and the job says so.
fn check_stopping(job: &Record, life: &Life, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    let (name, message) = (&life.name, &job.status.message);
    if life.is_on_its_way_out() || life.state != life.reported {
        return Ok(());
    }
    if cluster.bans(Banned::Delete, &life.uid) {
        return check_words(job, BANNED, true, true, journal);
    }
    ensure!(!message.contains(BANNED), "promise 11: {name} must stop, and can be deleted, but runs on: {message:?}");
    bail!("promise 6: {name} must stop, and runs on: {message:?}")
}

/// Tells whether the replica is reported to run.
fn check_replica(job: &Record, replica: &Replica, cluster: &Cluster, journal: &mut Journal) -> Result<bool> {
    let (name, accounts) = (&replica.pod, job.accounts(replica));
    if accounts.completed_indexes.contains(replica.index) {
        return Ok(false);
    } else if accounts.failed_indexes.contains(replica.index) {
        ensure!(job.spec.kind == Kind::Volcano, "promise 2: {name} failed, and was neither replaced nor fatal");
        return Ok(false);
    }
    let Some(life) = job.holders(replica, cluster).into_iter().find(|life| !life.gone) else {
        check_wait(job, replica, cluster, journal)?;
        return Ok(false);
    };
    let verdict: Option<Verdict> = life.sight().verdict;
    ensure!(verdict.is_none(), "promise 2: {name} has {verdict:?}, which was never recorded");
    Ok(life.reported.process == Process::Running)
}

fn check_holds(job: &Record, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    let any = |test: &dyn Fn(&Life) -> bool| job.lives(cluster).any(|life| !life.gone && test(life));
    let pulling =
        any(&|it| it.image == MISSING_IMAGE && it.reported.process == Process::Placed && it.disturbed.is_none());
    check_words(job, "ImagePullBackOff", pulling && job.is_live(), pulling, journal)?;
    let is_deleted =
        |life: &Life| cluster.store.get(POD, &life.name).unwrap()["metadata"]["deletionTimestamp"].is_string();
    let stuck = any(&|life| life.node == Node::Unreachable && is_deleted(life));
    check_words(job, "unreachable node", stuck, stuck, journal)?;
    let foreign = cluster.store.all().any(|(_, object)| {
        crate::steps::is_stranger(object) || (owner_of(object).is_some_and(|owner| owner != job.uid))
    });
    check_words(job, "the name is taken", false, foreign, journal)?;
    check_words(job, "exceeded quota", false, cluster.quota_is_full, journal)?;
    check_words(job, "is not acceptable", false, job.spec.flaw == Some(Flaw::InvalidPods), journal)?;
    check_words(job, BANNED, false, cluster.ban.is_some(), journal)?;
    let must_go = |life: &Life| life.is_on_its_way_out() || cluster.bans(Banned::Delete, &life.uid);
    check_words(job, "to terminate", false, any(&must_go), journal)?;
    check_words(job, "has not taken it", false, any(&|life| life.reported.process == Process::Unplaced), journal)?;
    let group = cluster.store.all().find(|(api, it)| POD_GROUPS.contains(api) && owner_of(it) == Some(&job.uid));
    let queued = group.is_some_and(|(api, it)| api.group().contains("volcano") && it["status"].is_null());
    check_words(job, "to admit it", queued, queued, journal)
}

fn check_words(job: &Record, words: &str, must: bool, may: bool, journal: &mut Journal) -> Result<()> {
    let (name, message) = (job.name, &job.status.message);
    let said = message.contains(words);
    journal.reach_if(said, &format!("said: {words}"));
    ensure!(said || !must, "promise 6: {name} should say {words:?}, and says {message:?}");
    ensure!(!said || may, "promise 6: {name} still says {message:?}");
    Ok(())
}

pub fn check_at_the_end(job: &Record, cluster: &Cluster) -> Result<()> {
    let (name, spec, status) = (job.name, &job.spec, &job.status);
    if !job.exists(cluster) {
        return Ok(());
    }
    ensure!(is_finished(status), "promise 6: {name} never ends: {:?}", status.message);
    ensure!(spec.ttl.is_none(), "{name} has outlived its time to live");
    for (resource, left) in cluster.store.find(|_, object| owner_of(object) == Some(&job.uid)) {
        let swept = spec.clean == Some("All") && [POD, SERVICE].contains(&resource) && left != name;
        let spent = POD_GROUPS.contains(&resource) || resource == VOLCANO_COMMAND;
        ensure!(!swept && !spent, "{name} has ended, and {} {left} is still there", resource.kind);
    }
    for life in job.lives(cluster).filter(|life| !life.gone && spec.clean != Some("None")) {
        ensure!(!life.is_running() && !life.state.sidecar_runs, "{name} has ended, and {} still runs", life.name);
    }
    for (role, counts) in &status.replica_statuses {
        let total = counts.pending + counts.active + counts.succeeded + counts.failed;
        ensure!(total <= crate::spec::MOST_WORKERS, "promise 2: {name} counts {total} replicas of {role}");
        let is_up = |life: &&Life| life.may_run() && job.place_of(life).is_some_and(|it| it.role.name == role);
        let (counted, up) = ((counts.pending + counts.active) as usize, job.lives(cluster).filter(is_up).count());
        ensure!(counted <= up, "promise 2: {name} has ended, and still counts pods of {role} that have stopped");
        let is_host = spec.roles().iter().any(|it| it.name == role && it.serves);
        ensure!(is_host || counts.succeeded >= counts.completed_indexes.len(), "promise 3: {role} lost a success");
    }
    Ok(())
}
