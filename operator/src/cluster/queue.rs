//! Which job gets a pass next.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::cache::JobId;
use super::fair::FairQueue;

/// A pass costs O(pods), and a job has O(pods) changes. Spacing passes by size keeps a job's life from costing O(pods²).
const REST_PER_POD: Duration = Duration::from_micros(200);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// A job's pods start and end together. The first change waits this long for the others, to share a pass and a write.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// The jobs that need a pass, now or at a set time. A job is in it at most once, and never in two passes at a time.
///
/// Namespaces share the passes fairly. Within one, jobs go in the order in which they came to need a pass.
#[derive(Debug)]
pub struct PassQueue {
    ready: FairQueue<JobId>,
    alarms: BTreeSet<(Timestamp, JobId)>,
    jobs: HashMap<JobId, Entry>,
}

#[derive(Debug)]
struct Entry {
    namespace: Arc<str>,
    state: State,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Ready,
    Running { since: Timestamp, again: Option<Timestamp> },
    Idle { rest_until: Timestamp, alarm: Option<Timestamp> },
}

impl PassQueue {
    /// A queue that lets this many passes run at a time.
    pub fn new(passes: usize) -> Self {
        Self { ready: FairQueue::new(passes), alarms: BTreeSet::new(), jobs: HashMap::new() }
    }

    /// Notes that a job has changed.
    pub fn push(&mut self, id: JobId, namespace: &str, now: Timestamp) {
        self.push_for(id, namespace, now.checked_add(DEBOUNCE).unwrap_or(now));
    }

    /// The same, for a change that is not to wait for others.
    pub fn push_urgently(&mut self, id: JobId, namespace: &str, now: Timestamp) {
        self.push_for(id, namespace, now);
    }

    fn push_for(&mut self, id: JobId, namespace: &str, debounced: Timestamp) {
        let Some(entry) = self.jobs.get_mut(&id) else {
            let namespace = namespace.into();
            self.ready.push(&namespace, id.clone());
            self.jobs.insert(id, Entry { namespace, state: State::Ready });
            return;
        };
        match entry.state {
            State::Ready => {}
            State::Running { ref mut again, .. } => *again = Some(again.map_or(debounced, |it| it.min(debounced))),
            State::Idle { rest_until, alarm } => {
                let due = debounced.max(rest_until);
                if alarm.is_none_or(|alarm| due < alarm) {
                    self.set_state(&id, State::Idle { rest_until, alarm: Some(due) });
                }
            }
        }
    }

    /// Starts the next job's pass, if one is due and there is room for it. [`PassQueue::done`] must follow.
    pub fn pop(&mut self, now: Timestamp) -> Option<JobId> {
        while self.next_alarm().is_some_and(|time| time <= now) {
            let (_, id) = self.alarms.pop_first()?;
            self.set_state(&id, State::Ready);
        }
        // A pass costs only memory while it waits for the API server, so the spare places are always open.
        let (_, id) = self.ready.pop(usize::MAX)?;
        self.set_state(&id, State::Running { since: now, again: None });
        Some(id)
    }

    /// Ends a job's pass. The job has this many `pods`, and wants another pass by `wake`.
    pub fn done(&mut self, id: &JobId, wake: Option<Timestamp>, pods: usize) {
        let Some(&Entry { ref namespace, state: State::Running { since, again } }) = self.jobs.get(id) else { return };
        self.ready.release(namespace);
        let rest = REST_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX)).min(LONGEST_REST);
        let rest_until = since.checked_add(rest).unwrap_or(since);
        let alarm = wake.into_iter().chain(again.map(|debounced| debounced.max(rest_until))).min();
        self.set_state(id, State::Idle { rest_until, alarm });
    }

    /// Drops a job and its alarm, unless its pass is due or running.
    pub fn forget(&mut self, id: &JobId) {
        if let Some(&Entry { state: State::Idle { rest_until, .. }, .. }) = self.jobs.get(id) {
            self.set_state(id, State::Idle { rest_until, alarm: None });
            self.jobs.remove(id);
        }
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(time, _)| *time)
    }

    /// How many jobs wait for a pass.
    pub fn depth(&self) -> usize {
        self.ready.waiting()
    }

    /// Keeps `ready` and `alarms` in step with a job's state.
    fn set_state(&mut self, id: &JobId, state: State) {
        let Some(entry) = self.jobs.get_mut(id) else { return };
        if let State::Idle { alarm: Some(time), .. } = std::mem::replace(&mut entry.state, state) {
            self.alarms.remove(&(time, id.clone()));
        }
        match state {
            State::Ready => self.ready.push(&entry.namespace, id.clone()),
            State::Idle { alarm, .. } => self.alarms.extend(alarm.map(|time| (time, id.clone()))),
            State::Running { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    #[test]
    fn a_job_that_changes_during_its_pass_gets_one_more_behind_the_others() {
        let mut queue = PassQueue::new(2);
        queue.push("a".into(), "ns", at(0));
        let running = queue.pop(at(0)).unwrap();
        for id in ["a", "b", "a", "b"] {
            queue.push(id.into(), "ns", at(1));
        }
        queue.done(&running, None, 0);
        let order: Vec<_> = std::iter::from_fn(|| queue.pop(at(101))).collect();
        assert_eq!(order, ["b".into(), "a".into()]);
    }

    #[test]
    fn changes_that_come_together_share_a_pass() {
        let mut queue = PassQueue::new(2);
        queue.push("a".into(), "ns", at(0));
        let running = queue.pop(at(0)).unwrap();
        queue.done(&running, None, 4);
        for now in [1000, 1030, 1099] {
            queue.push("a".into(), "ns", at(now));
            assert_eq!(queue.pop(at(now)), None);
        }
        assert_eq!(queue.pop(at(1100)), Some("a".into()));
    }

    #[test]
    fn steady_changes_do_not_postpone_a_large_job_beyond_its_rest() {
        let mut queue = PassQueue::new(2);
        queue.push("a".into(), "ns", at(0));
        let running = queue.pop(at(0)).unwrap();
        queue.done(&running, Some(at(60_000)), 1000);
        for now in 1..200 {
            queue.push("a".into(), "ns", at(now));
            assert_eq!(queue.pop(at(now)), None);
        }
        assert_eq!(queue.pop(at(200)), Some("a".into()));
        assert_eq!(queue.next_alarm(), None);
    }
}
