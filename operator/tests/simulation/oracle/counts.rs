//! Whether a new status counts exactly what has happened: the design's table of recovery, row by row.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use trainyard_api::common::JobStatus;

use super::{Record, accounts, is_finished, is_live, stamps};
use crate::journal::Journal;
use crate::model::{Actor, Cluster, Life, Moment, Node, Process, Sight, Verdict};
use crate::operator::Sights;
use crate::spec::{FATAL_CODE, Flaw, Kind, Replica, Restart};

/// A status that is about to replace a job's stored one.
pub struct Transition<'a> {
    pub job: &'a Record,
    pub next: &'a JobStatus,
    pub cluster: &'a Cluster,
    pub sights: &'a Sights,
    /// When the pass began.
    pub began: Moment,
}

/// Mishaps further apart than this need not be taken for one incident.
const WAKE_SECONDS: i64 = 100;

/// Restarts and disruptions.
type Cost = (u32, u32);

impl Transition<'_> {
    pub fn check_counts(&self, journal: &mut Journal) -> Result<()> {
        let (job, old, next) = (self.job, &self.job.status, self.next);
        let rises = old.restarts <= next.restarts && old.disruptions <= next.disruptions && old.attempt <= next.attempt;
        ensure!(rises, "promise 1: a count of {} went back", job.name);
        let charged = (next.restarts - old.restarts, next.disruptions - old.disruptions);
        journal.reach_if(charged.0 > 0, "restart counted");
        journal.reach_if(charged.1 > 0, "disruption counted");
        journal.reach_if(charged.1 > 0 && !job.spec.has_shape(), "loss at an invalid size");
        self.check_absences()?;
        let (failures, disruptions) = self.true_mishaps();
        ensure!(next.restarts <= failures, "promise 2: {} has more restarts than its {failures} failures", job.name);
        ensure!(next.disruptions <= disruptions, "promise 2: {} has more disruptions than {disruptions}", job.name);

        let unknowable = job.lives(self.cluster).any(|life| self.sight(life).is_excused() && self.stands(life));
        if !self.goes_by_the_table() || unknowable || is_finished(next) {
            Ok(())
        } else if next.attempt > old.attempt
            && (old.ledger.incident_open || (job.is_live() && job.spec.restarts_job_wide()))
        {
            self.check_incident(charged, journal)
        } else if self.attempt_goes_on() && job.spec.has_shape() {
            self.check_replacements(charged, journal)
        } else {
            Ok(())
        }
    }

    /// Whether only the table of docs/failures.md restarts the job, and no policy or Command.
    pub(super) fn goes_by_the_table(&self) -> bool {
        let spec = &self.job.spec;
        let has_no_policy = spec.kind != Kind::Volcano || (spec.recovery.is_some() && spec.policy.is_none());
        has_no_policy && !self.job.commands.contains(&"RestartJob")
    }

    /// A pod that has left the watch, and that nobody has taken, must not be blamed for a disruption.
    fn check_absences(&self) -> Result<()> {
        let new = self.next.failures.iter().filter(|it| it.disruption && !self.job.status.failures.contains(it));
        for name in new.map(|failure| &failure.pod) {
            let mut pods =
                self.job.lives(self.cluster).filter(|life| life.name == *name && self.stands(life)).peekable();
            let untouched = pods.peek().is_some() && pods.all(|life| life.disturbed.is_none() && life.node == Node::Up);
            ensure!(!untouched, "promise 9: {name} was taken for lost, and is still there");
        }
        Ok(())
    }

    /// The most restarts and disruptions that the truth could justify.
    pub(super) fn true_mishaps(&self) -> Cost {
        let job = self.job;
        let sum = |each: &dyn Fn(&Life) -> u32| job.lives(self.cluster).map(each).sum::<u32>();
        // To Volcano, deleting a pod that its node turned away is an eviction too.
        let counts =
            |life: &Life| life.state.started || (job.spec.kind == Kind::Volcano && life.state.ended_for.is_some());
        // So is deleting a failed pod that the operator has stopped and kept through a suspension.
        let was_taken =
            |life: &Life| life.was_taken() || (job.spec.kind == Kind::Volcano && life.was_touched_by_others);
        let taken = sum(&|life| (was_taken(life) && counts(life)).into());
        let mut failures = sum(&|life| life.state.restarts + u32::from(life.may_seem_failed()));
        failures += u32::try_from(job.commands.iter().filter(|action| **action == "RestartJob").count()).unwrap();
        failures += match job.spec.policy.map(|policy| policy.event) {
            Some("PodPending") => sum(&|_| 1),
            Some("PodFailed" | "PodEvicted") => sum(&|life| life.was_taken().into()),
            _ => 0,
        };
        (failures + job.hangs, taken + job.gang_breaks)
    }

    /// Whether a pod stands for its replica in the stored status.
    pub(super) fn stands(&self, life: &Life) -> bool {
        self.job.place_of(life).is_some_and(|it| (life.attempt, life.incarnation) == stamps(&self.job.status, &it))
    }

    fn attempt_goes_on(&self) -> bool {
        let runs = |status: &JobStatus| is_live(status) && !status.ledger.incident_open;
        runs(&self.job.status) && runs(self.next) && self.job.status.attempt == self.next.attempt
    }

    fn check_incident(&self, charged: Cost, journal: &mut Journal) -> Result<()> {
        let (job, name) = (self.job, self.job.name);
        ensure!(charged.0 + charged.1 == 1, "promise 2: one incident of {name} was charged {charged:?}");
        if self.next.failures.last().is_some_and(|root| root.reason == "Hung") {
            ensure!(charged.0 == 1, "promise 2: the hang of {name} was charged as a disruption");
            return Ok(());
        }
        let attempt = || job.lives(self.cluster).filter(|life| life.attempt == job.status.attempt);
        if let Some(disruption) = self.began_with_a_disruption() {
            ensure!(
                disruption == (charged.1 == 1),
                "promise 2: the incident of {name} was not charged to its root cause"
            );
        }
        journal.reach_if(!job.status.ledger.incident_open, "incident with no pod to stop");
        if charged.1 == 1 {
            journal.reach_if(self.next.failures.last().is_some_and(|root| root.reason == "GangBroke"), "gang broke");
            journal.reach_if(attempt().any(Life::has_failed), "disruption blamed, not the peers");
            journal.reach("incident charged as a disruption");
            ensure!(job.gang_breaks > 0 || attempt().any(Life::was_taken), "promise 2: nothing disrupted {name}");
        } else {
            journal.reach("incident charged as a failure");
            journal.reach_if(attempt().any(Life::was_taken), "failure blamed, not the later disruption");
            ensure!(
                attempt().any(Life::may_seem_failed),
                "promise 2: no process of {name} failed, and a restart was charged"
            );
        }
        Ok(())
    }

    /// What came first in this attempt, if the operator was shown that and nothing else blurs it.
    fn began_with_a_disruption(&self) -> Option<bool> {
        let (job, mut mishaps) = (self.job, Vec::new());
        for life in job.lives(self.cluster).filter(|life| life.attempt == job.status.attempt) {
            let replica = job.place_of(life)?;
            let counts = job.accounts(&replica).started_indexes.contains(replica.index) && self.stands(life);
            let shown = self.sight(life).verdict.filter(|_| counts);
            match (life.state.process, life.disturbed) {
                _ if life.node != Node::Up || life.skew != 0 || life.lost_its_label || job.gang_breaks > 0 => {
                    return None;
                }
                (Process::Exited { code, second }, _) if life.has_failed() => {
                    let may_pass_for_lost = self.sight(life).doubtful && life.was_taken();
                    mishaps.push((second, true, shown == Some(Verdict::Failed(code)) && !may_pass_for_lost));
                }
                (_, Some((Actor::Other, second))) => {
                    mishaps.push((second, false, shown == Some(Verdict::Lost) && self.sight(life).disturbed));
                }
                _ => {}
            }
        }
        let (began, own_fault, shown) = *mishaps.iter().min()?;
        let together = mishaps.iter().all(|(second, ..)| *second <= began + WAKE_SECONDS);
        // Within one second, someone else's deletion looks like the operator's own.
        let tied = mishaps.iter().any(|&(second, other, _)| second == began && other != own_fault);
        (shown && together && !tied).then_some(!own_fault)
    }

    fn check_replacements(&self, charged: Cost, journal: &mut Journal) -> Result<()> {
        let (job, mut least, mut most) = (self.job, (0, 0), (0, 0));
        for replica in job.replicas().filter(Replica::is_wanted) {
            let (holders, replaced) =
                (job.holders(&replica, self.cluster), stamps(self.next, &replica) > stamps(&job.status, &replica));
            if job.spec.kind != Kind::Dask || !replica.role.serves || job.spec.recovery.is_some() {
                let known = job.accounts(&replica).container_restarts.get(replica.index);
                let new = || holders.iter().map(|life| self.sight(life).restarts.saturating_sub(known));
                least.0 += new().min().filter(|_| !replaced).unwrap_or(0);
                most.0 += new().max().unwrap_or(0);
                journal.reach_if(new().any(|restarts| restarts > 0), "restart in place");
            }
            if replaced {
                let costs: Vec<_> = holders.iter().flat_map(|life| self.costs_of_replacing(life, &replica)).collect();
                let (Some(low), Some(high)) = (costs.iter().min(), costs.iter().max()) else {
                    bail!("promise 2: {} was written off, though nothing calls for replacing it", replica.pod);
                };
                journal.reach_if(*high == (0, 0), "replaced for free");
                least = (least.0 + low.0, least.1 + costs.iter().map(|cost| cost.1).min().unwrap_or(0));
                most = (most.0 + high.0, most.1 + costs.iter().map(|cost| cost.1).max().unwrap_or(0));
            }
        }
        let right = (least.0..=most.0).contains(&charged.0) && (least.1..=most.1).contains(&charged.1);
        ensure!(right, "promise 2: {} was charged {charged:?}, and owes from {least:?} to {most:?}", job.name);
        Ok(())
    }

    /// One cost for each verdict on the pod that the operator may reach, and that lets it be replaced on its own.
    fn costs_of_replacing(&self, life: &Life, replica: &Replica) -> Vec<Cost> {
        let mut verdicts: Vec<_> = self.sight(life).readings().into_iter().map(Some).collect();
        let went_unseen = life.gone && !self.sights.contains_key(&life.uid);
        if went_unseen || (life.lost_its_label && life.was_taken()) {
            verdicts.push(Some(Verdict::Lost));
        }
        if verdicts.is_empty() {
            verdicts.push(None);
        }
        verdicts.into_iter().filter_map(|verdict| self.cost_of_replacing(life, replica, verdict)).collect()
    }

    fn cost_of_replacing(&self, life: &Life, replica: &Replica, verdict: Option<Verdict>) -> Option<Cost> {
        let (spec, sight) = (&self.job.spec, self.sight(life));
        let started = sight.started || self.job.accounts(replica).started_indexes.contains(replica.index);
        let restart = if spec.recovery.is_some() { Restart::OnFailure } else { spec.restart_of(replica.role) };
        let alone = !spec.restarts_job_wide() && restart != Restart::Never;
        let edited = life.image != spec.image || spec.flaw == Some(Flaw::InvalidPods);
        match verdict {
            Some(Verdict::Succeeded) => self.must_not_exit(replica).then_some((0, 0)),
            Some(Verdict::Failed(FATAL_CODE)) if spec.recovery.is_some() => None,
            Some(Verdict::Failed(..128)) if restart == Restart::ExitCode => None,
            Some(Verdict::Failed(_)) => alone.then_some((1, 0)),
            Some(Verdict::Lost) if started => alone.then_some((0, 1)),
            Some(Verdict::Lost) => Some((0, 0)),
            None => (edited && !started).then_some((0, 0)),
        }
    }

    /// Gives the pods whose success stands in the new status.
    pub fn check_successes(&self, journal: &mut Journal) -> Result<BTreeSet<String>> {
        let (job, next) = (self.job, self.next);
        let mut credited = job.credited.clone();
        let resumed = job.spec.kind == Kind::Volcano && !job.is_live();
        for replica in job.replicas() {
            let (name, holders) = (&replica.pod, job.holders(&replica, self.cluster));
            let done = |status| accounts(status, &replica).completed_indexes.contains(replica.index);
            let replaced = stamps(next, &replica) > stamps(&job.status, &replica);
            let undone = (next.attempt > job.status.attempt && !resumed)
                || (!replica.is_wanted() && job.spec.has_shape())
                || (replaced && job.may("RestartTask"));
            let backdated = holders.iter().any(|life| !life.has_succeeded() && life.backdated_exit() == Some(0));
            journal.reach_if(replaced && backdated, "exit 0 on SIGTERM, by a clock that is behind");
            if done(next) && !done(&job.status) {
                self.check_new_success(name, &holders)?;
                journal.reach_if(!job.spec.has_shape(), "success at an invalid size");
                journal.reach_if(holders.iter().all(|life| life.gone), "success of a deleted pod recorded");
                journal.reach_if(holders.iter().any(|life| life.state.sidecar_runs), "success beside a sidecar");
                credited.extend(holders.iter().map(|life| life.uid.clone()));
            } else if !done(next) && undone {
                credited.retain(|uid| job.lives(self.cluster).all(|life| life.uid != *uid || life.name != *name));
            } else if !done(next) {
                ensure!(!done(&job.status), "promise 3: the success of {name} was forgotten");
                let shown =
                    holders.last().map(|life| self.sight(life)).is_some_and(|sight| sight.proves(Verdict::Succeeded));
                let judged = self.attempt_goes_on() && job.spec.has_shape() && !self.must_not_exit(&replica);
                ensure!(!(shown && judged), "promise 3: the success of {name} was shown, and not recorded");
                let exits_0 = |life: &&Life| matches!(life.state.process, Process::Exited { code: 0, .. });
                for life in holders.into_iter().filter(exits_0).filter(|life| replaced && life.was_taken()) {
                    journal.reach(if life.has_succeeded() { "unseen success lost" } else { "exit 0 on SIGTERM" });
                }
            }
        }
        Ok(credited)
    }

    /// After a gap, a clock that is behind can pass off an exit on SIGTERM as a success. Even then the operator knows
    /// better of a pod that it was itself stopping for an incident.
    fn check_new_success(&self, name: &str, holders: &[&Life]) -> Result<()> {
        if holders.iter().any(|life| life.has_succeeded()) {
            return Ok(());
        }
        let Some(life) = holders.iter().find(|life| life.backdated_exit() == Some(0)) else {
            bail!("promise 3: {name} did not succeed");
        };
        let stopped_for_an_incident = self.job.status.ledger.incident_open && !life.was_taken();
        let was_misled = self.sight(life).readings().contains(&Verdict::Succeeded) && !stopped_for_an_incident;
        ensure!(was_misled, "promise 10: {name} exited 0 on SIGTERM, and its node's clock made that a success");
        Ok(())
    }

    fn must_not_exit(&self, replica: &Replica) -> bool {
        self.job.spec.kind == Kind::Dask && replica.role.serves
    }

    pub(super) fn sight(&self, life: &Life) -> Sight {
        self.sights.get(&life.uid).copied().unwrap_or_default()
    }
}
