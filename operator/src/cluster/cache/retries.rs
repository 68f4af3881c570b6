//! When refused writes are tried again.
//!
//! Hundreds of jobs can wait for one quota. So the jobs of a namespace that were refused alike form a line, and take
//! turns to ask: the namespace as a whole asks about once a second. Each success wakes two more from the same line, so
//! the line empties quickly once there is room, and costs little more than the room allows.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_engine::observed::{Refusal, RefusalCause, Target, Write};
use trainyard_engine::resource::Resource;

use super::{Cache, JobId};
use crate::cluster::backoff::retry_delay;

/// The time between two retries in one namespace, once many jobs wait there.
const TURN: Duration = Duration::from_secs(1);
/// Up to this many waiting jobs in a namespace, each follows only its own delay.
const FEW: usize = 4;
const WOKEN_BY_A_SUCCESS: usize = 2;

/// What the refusals in one line have in common.
type Line<'a> = (Write, &'static Resource, &'a RefusalCause);

fn line_of<'a>((target, refusal): (&Target, &'a Refusal)) -> Line<'a> {
    (target.write, target.resource, &refusal.cause)
}

impl Cache {
    /// Keeps a refusal for the job's next plans, and tells whether the job's owner has yet to hear of it.
    pub(in crate::cluster) fn record_refusal(
        &mut self,
        id: &str,
        target: Target,
        cause: RefusalCause,
        message: &str,
        now: Timestamp,
    ) -> bool {
        let line = (target.write, target.resource, &cause);
        let turn = self.time_between_turns(id, line);
        self.touch(id);
        let Some(refusals) = self.memory(id).map(|memory| &mut memory.refusals) else { return false };
        let alike = || refusals.iter().filter(|&other| line_of(other) == line).map(|(_, other)| other);
        let is_news = refusals.get(&target).map_or(alike().next().is_none(), |earlier| earlier.message != message);
        let same_object = refusals.get(&target).map(|earlier| earlier.tries);
        // Refusals of many replicas in one pass are one try, and those that follow each other's delays are several.
        let after_a_delay = alike().filter(|other| other.retry_at <= now).map(|other| other.tries).max();
        let tries = if cause == RefusalCause::NameTaken { same_object } else { after_a_delay }.unwrap_or(0);
        let retry_at = now.checked_add(retry_delay(tries).max(turn)).unwrap_or(now);
        refusals
            .insert(target, Refusal { message: message.to_owned(), cause, tries: tries.saturating_add(1), retry_at });
        is_news
    }

    /// Notes that a write has succeeded. If it had been refused before, others that were may now succeed too.
    pub(in crate::cluster) fn clear_refusal(
        &mut self,
        id: &str,
        write: Write,
        resource: &'static Resource,
        name: &str,
    ) {
        let Some(refusals) = self.memory(id).map(|memory| &mut memory.refusals).filter(|it| !it.is_empty()) else {
            return;
        };
        if let Some(refusal) = refusals.remove(&Target::new(write, resource, name)) {
            self.wake_line(id, (write, resource, &refusal.cause), WOKEN_BY_A_SUCCESS);
            self.touch(id);
        }
    }

    /// Drops the refusals of writes that the job no longer wants.
    pub(in crate::cluster) fn keep_refusals(&mut self, id: &str, wanted: &[Target]) {
        if let Some(memory) = self.memory(id) {
            let wanted: BTreeSet<_> = wanted.iter().collect();
            memory.refusals.retain(|target, _| wanted.contains(target));
        }
    }

    /// A job that leaves its lines hands its turn on, or the last job of a long line would keep its long delay.
    pub(super) fn pass_retries_on(&mut self, id: &str) {
        let refusals = self.memory(id).map(|memory| std::mem::take(&mut memory.refusals)).unwrap_or_default();
        for line in refusals.iter().map(line_of).collect::<BTreeSet<_>>() {
            self.wake_line(id, line, 1);
        }
    }

    /// Every refusal of the other jobs in a job's namespace.
    fn neighbours_refusals(&self, id: &str) -> impl Iterator<Item = (&JobId, (&Target, &Refusal))> {
        let namespace = self.job(id).map(|job| &job.meta.namespace);
        let refused = self.entries.iter().filter(move |(other, entry)| {
            !entry.memory.refusals.is_empty()
                && ***other != *id
                && entry.job.as_ref().map(|job| &job.meta.namespace) == namespace
        });
        refused.flat_map(|(other, entry)| entry.memory.refusals.iter().map(move |refusal| (other, refusal)))
    }

    /// Lines share the namespace's turns equally, so that a small job is not stuck behind many large ones.
    fn time_between_turns(&self, id: &str, line: Line<'_>) -> Duration {
        let (mut lines, mut others_in_line) = (BTreeSet::from([line]), BTreeSet::new());
        for (other, refusal) in self.neighbours_refusals(id) {
            lines.insert(line_of(refusal));
            if line_of(refusal) == line {
                others_in_line.insert(other);
            }
        }
        let turns = ((others_in_line.len() + 1) * lines.len()).saturating_sub(FEW);
        TURN.saturating_mul(turns.try_into().unwrap_or(u32::MAX))
    }

    /// Lets the next jobs in a line try at once.
    fn wake_line(&mut self, id: &str, line: Line<'_>, count: usize) {
        let waiting = self.neighbours_refusals(id).filter(|(_, (_, refusal))| refusal.retry_at > Timestamp::MIN);
        let by_turn: BTreeSet<_> =
            waiting.filter(|(_, it)| line_of(*it) == line).map(|(other, (_, it))| (it.retry_at, other)).collect();
        let mut next: Vec<JobId> = Vec::new();
        for (_, other) in by_turn {
            if next.len() < count && !next.contains(other) {
                next.push(other.clone());
            }
        }
        for other in next {
            self.retry_now(&other, |target, refusal| line_of((target, refusal)) == line);
        }
    }

    /// Ends the delays of those of a job's refusals that pass the test.
    pub(super) fn retry_now(&mut self, id: &str, test: impl Fn(&Target, &Refusal) -> bool) {
        let refusals = self.memory(id).into_iter().flat_map(|memory| &mut memory.refusals);
        let mut any = false;
        for (_, refusal) in refusals.filter(|(target, refusal)| test(target, refusal)) {
            (refusal.retry_at, any) = (Timestamp::MIN, true);
        }
        if any {
            self.touch(id);
        }
    }
}
