//! Letting a run come to rest, and to its end.

use anyhow::{Result, bail, ensure};

use crate::model::{Life, Node};
use crate::oracle::{self, Record};
use crate::scenario::{Edit, Pick, Step};
use crate::spec::MISSING_IMAGE;
use crate::world::World;

/// Longer than it takes to report a pod that outstays its grace period, and than the wait before a refused request is
/// tried again. In milliseconds.
const SILENCE: i64 = 37_000;
const MOST_ROUNDS: usize = 200;

impl World {
    /// Gives the operator time while nothing else moves. Then it must have said all, and a new one nothing more.
    pub fn rest(&mut self) -> Result<()> {
        self.reply_to_lose = None;
        self.leader.stalled.clear();
        let clock = self.cluster.store.clock.clone();
        let mut last_change = (self.cluster.store.version, clock.millis());
        for _ in 0..MOST_ROUNDS {
            self.drain()?;
            if self.cluster.store.version > last_change.0 {
                last_change = (self.cluster.store.version, clock.millis());
            }
            let Some(alarm) = self.next_alarm().filter(|alarm| *alarm <= last_change.1 + SILENCE) else {
                let is_served =
                    |job: &&Record| job.exists(&self.cluster) && self.cluster.serves(job.spec.kind.resource());
                for job in self.jobs.iter().filter(is_served) {
                    oracle::check_at_rest(job, &self.cluster, &mut self.journal)?;
                }
                self.take(Step::Crash(0))?;
                let version = self.cluster.store.version;
                self.drain()?;
                ensure!(self.cluster.store.version == version, "promise 7: a new operator wrote, at rest");
                return Ok(());
            };
            clock.advance_to(alarm);
        }
        bail!("promise 7: the operator never stops writing, though nothing happens")
    }

    pub fn elapse(&mut self, millis: i64) -> Result<()> {
        let clock = self.cluster.store.clock.clone();
        let end = clock.millis() + millis;
        self.drain()?;
        while let Some(alarm) = self.next_alarm().filter(|alarm| *alarm <= end) {
            clock.advance_to(alarm);
            self.drain()?;
        }
        clock.advance_to(end);
        Ok(())
    }

    pub fn silence(&mut self, job: Pick, millis: i64) -> Result<()> {
        let jobs = self.jobs.iter().map(|job| (job.name.to_owned(), job.uid.clone()));
        let Some((_, uid)) = job.among(jobs.collect()) else { return Ok(()) };
        self.cluster.silences.insert(uid, self.cluster.store.clock.second());
        self.elapse(millis)?;
        self.cluster.silences.clear();
        Ok(())
    }

    /// Ends every trouble and lets every process succeed. Then all jobs must end, and the operator fall silent.
    pub fn settle(&mut self) -> Result<()> {
        self.cluster.fill_quota(false);
        self.cluster.ban = None;
        self.serve_all_kinds();
        self.reply_to_lose = None;
        // An operator that reads logs has an alarm for as long as a pod runs, so the run would never seem to be stuck.
        if std::mem::take(&mut self.settings.read_logs) {
            self.take(Step::Crash(0))?;
        }
        self.take(Step::Unstall)?;
        self.take(Step::StrangersLeave)?;
        let clock = self.cluster.store.clock.clone();
        for _ in 0..MOST_ROUNDS {
            self.take(Step::Flow)?;
            let version = self.cluster.store.version;
            self.mend()?;
            if self.cluster.store.version > version || self.finish_a_process() {
                continue;
            }
            match self.next_alarm() {
                Some(alarm) => clock.advance_to(alarm),
                None if self.replace_a_failed_pod() => {}
                None => return self.check_the_end(),
            }
        }
        bail!("promise 7: the run does not settle")
    }

    fn check_the_end(&mut self) -> Result<()> {
        for job in &self.jobs {
            oracle::check_at_the_end(job, &self.cluster)?;
        }
        let writes = self.writes_sent;
        for step in [Step::Wait(3_600_000), Step::Crash(0), Step::Drain] {
            self.take(step)?;
        }
        ensure!(self.writes_sent == writes, "promise 7: a new operator wrote after every job had ended");
        ensure!(self.next_alarm().is_none(), "promise 7: a new operator polls after every job has ended");
        Ok(())
    }

    /// Does what controllers and people would do about whatever is still wrong.
    fn mend(&mut self) -> Result<()> {
        self.take(Step::CollectGarbage)?;
        for slot in 0..self.jobs.len() {
            let job = &self.jobs[slot];
            let cures = [
                (job.spec.flaw.is_some(), Edit::Flaw(None)),
                (job.spec.image == MISSING_IMAGE, Edit::Image("first")),
                (job.spec.suspend, Edit::ToggleSuspend),
                (job.status.ledger.aborted && job.exists(&self.cluster), Edit::Command("ResumeJob")),
            ];
            for (_, edit) in cures.into_iter().filter(|(needed, _)| *needed) {
                self.journal.note(format_args!("{edit:?} on {}", self.jobs[slot].name));
                self.edit(slot, edit);
            }
        }
        self.mend_gangs();
        for pod in 0..self.cluster.lives.len() {
            let Life { node, gone, name, .. } = self.cluster.lives[pod].clone();
            if node != Node::Up && !gone && !self.cluster.advance(pod) {
                self.publish();
                self.rest()?;
                if !self.cluster.lives[pod].gone {
                    self.journal.note(format_args!("someone force-deletes {name}"));
                    self.cluster.delete(pod, true);
                }
            }
            self.publish();
        }
        self.publish();
        Ok(())
    }

    fn finish_a_process(&mut self) -> bool {
        let finishes = |life: &Life| self.jobs.iter().any(|job| job.awaits_the_exit_of(life));
        let Some(pod) = self.cluster.lives.iter().rposition(finishes) else {
            return false;
        };
        self.journal.note(format_args!("{} exits 0", self.cluster.lives[pod].name));
        self.exit(pod, 0, false);
        true
    }

    /// A task waits for ever for one that failed and was left, unless someone deletes that pod.
    fn replace_a_failed_pod(&mut self) -> bool {
        let blocks = |life: &Life| {
            let mut waiting = self.jobs.iter().filter(|job| job.spec.depends_on && job.is_live());
            waiting.any(|job| job.place_of(life).is_some_and(|it| job.accounts(&it).failed_indexes.contains(it.index)))
        };
        let Some(pod) = self.cluster.lives.iter().position(|life| !life.gone && blocks(life)) else { return false };
        self.cluster.delete(pod, false);
        self.publish();
        true
    }

    fn next_alarm(&self) -> Option<i64> {
        self.leader.alarms.values().min().copied()
    }
}
