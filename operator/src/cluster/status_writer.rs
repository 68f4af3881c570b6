//! When to write a job's status, as a pure function of what has changed, the load and the time.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// The least time from one write of a job's status to a next that only brings newer counts and messages.
const COALESCING: Duration = Duration::from_secs(1);

/// How a status differs from the stored one.
#[derive(Clone, Copy, Debug)]
pub enum StatusChange {
    /// It holds a decision, which must be stored before it is acted on.
    Decision,
    /// Only its counts and messages are newer. `has_work` tells whether its plan writes anything else.
    Summary { has_work: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum When {
    #[default]
    Now,
    /// A pass at this time stores whatever the status has become by then.
    At(Timestamp),
}

/// What one job's earlier writes mean for its next.
#[derive(Clone, Copy, Debug, Default)]
pub struct StatusWriter {
    /// No summary is written before this time. It is unset until this process has first written or waited.
    quiet_until: Option<Timestamp>,
    /// Whether the next write has already let other jobs' requests go first.
    yielded_once: bool,
}

impl StatusWriter {
    pub fn after_write(now: Timestamp) -> Self {
        Self { quiet_until: Some(after_coalescing(now)), yielded_once: false }
    }

    /// `is_busy` tells whether a request would have to wait for others.
    pub fn schedule(self, change: StatusChange, is_busy: bool, now: Timestamp) -> (Self, When) {
        // Under load a write yields to other jobs' pods, but only once, so that it cannot starve.
        let yields = is_busy && !self.yielded_once;
        let yielded_once = self.yielded_once || yields;
        match change {
            StatusChange::Decision => (self, When::Now),
            StatusChange::Summary { has_work } => {
                let waits_anew = match self.quiet_until {
                    Some(_) => yields,
                    // A new process does not know of the refusals that the status shows until it has met them again.
                    None => has_work,
                };
                let quiet_until = if waits_anew { Some(after_coalescing(now)) } else { self.quiet_until };
                (Self { quiet_until, yielded_once }, quiet_until.filter(|&time| time > now).map_or(When::Now, When::At))
            }
        }
    }
}

fn after_coalescing(now: Timestamp) -> Timestamp {
    now.checked_add(COALESCING).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUMMARY: StatusChange = StatusChange::Summary { has_work: false };

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    /// When each change is written, given its time in milliseconds and whether the API server is busy.
    fn schedule(changes: &[(i64, StatusChange, bool)]) -> Vec<When> {
        let mut writer = StatusWriter::default();
        let each = changes.iter().map(|&(millis, change, is_busy)| {
            let (next, when) = writer.schedule(change, is_busy, at(millis));
            writer = if when == When::Now { StatusWriter::after_write(at(millis)) } else { next };
            when
        });
        each.collect()
    }

    #[test]
    fn summaries_are_written_at_most_once_a_second_and_the_first_at_once() {
        let changes = [0, 300, 900, 1000, 5000].map(|millis| (millis, SUMMARY, false));
        assert_eq!(schedule(&changes), [When::Now, When::At(at(1000)), When::At(at(1000)), When::Now, When::Now]);
    }

    #[test]
    fn a_decision_never_waits() {
        assert_eq!(schedule(&[0, 1, 2].map(|millis| (millis, StatusChange::Decision, true))), [When::Now; 3]);
    }

    #[test]
    fn under_load_a_summary_yields_once() {
        let changes = [0, 5000, 5500, 6000].map(|millis| (millis, SUMMARY, true));
        assert_eq!(schedule(&changes), [When::Now, When::At(at(6000)), When::At(at(6000)), When::Now]);
    }

    #[test]
    fn a_new_process_tries_its_work_before_it_rewrites_a_summary() {
        let with_work = StatusChange::Summary { has_work: true };
        assert_eq!(schedule(&[(0, with_work, false), (1000, with_work, false)]), [When::At(at(1000)), When::Now]);
    }
}
