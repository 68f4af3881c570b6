//! The steps that one pod's log has shown, from read to read.

use k8s_openapi::jiff::Timestamp;

use super::pattern::{Match, Pattern};
use super::read::{Run, Span, Steps};

/// The steps of one run of one pod.
#[derive(Debug)]
pub struct StepTrack {
    pub pod: String,
    pub run: Run,
    pub pattern: Pattern,
    pub step: u64,
    /// The latest match, and when its step was first read. There is none while the step is known only from the status.
    pub latest: Option<(Match, Timestamp)>,
    /// The first and the latest step since the count last began again, each with its node's timestamp.
    pub pace: Option<[(Timestamp, u64); 2]>,
    /// The node's timestamp of the last line that was read.
    pub last_line: Option<Timestamp>,
    /// The step has not changed from this time until `checked`.
    pub unchanged_since: Timestamp,
    pub checked: Timestamp,
    /// When the step was last seen to change.
    pub advanced: Option<Timestamp>,
}

impl StepTrack {
    /// Whether a reply reaches back to the last line that was read and on to the log's end, so that it lacks no step.
    pub(super) fn is_continued_by(&self, steps: &Steps) -> bool {
        match (self.last_line, steps.span) {
            (Some(earlier), Some((first, _))) => first <= earlier && !steps.is_cut,
            (earlier, span) => earlier.is_none() && span.is_none(),
        }
    }

    /// Whether a reply was cut off before it came to anything new.
    pub(super) fn is_ahead_of(&self, steps: &Steps) -> bool {
        steps.is_cut && steps.span.map(|(_, last)| last) <= self.last_line
    }

    pub(super) fn advance(&mut self, steps: Steps, span: Span) {
        let (earlier_line, has_no_gap) = (self.last_line, self.is_continued_by(&steps));
        let mut has_changed = false;
        for (time, step) in steps.found.into_iter().filter(|(time, _)| Some(*time) > earlier_line) {
            self.pace = match self.pace {
                Some([first, latest]) if step == latest.1 => Some([first, latest]),
                Some([first, latest]) if step > latest.1 => Some([first, (time, step)]),
                // Steps begin again with each epoch.
                Some(_) | None => Some([(time, step); 2]),
            };
            has_changed |= std::mem::replace(&mut self.step, step) != step;
        }
        if let Some(latest) = steps.latest {
            // A progress bar adds steps to a line that has been read before, and that line keeps its timestamp.
            has_changed |= std::mem::replace(&mut self.step, latest.step) != latest.step;
            let first_read = self.latest.as_ref().filter(|(old, _)| old.step == latest.step).map(|(_, time)| *time);
            self.latest = Some((latest, first_read.unwrap_or(span.ended)));
        }
        if has_changed {
            self.advanced = Some(span.ended);
        }
        if has_changed || !has_no_gap {
            self.unchanged_since = span.ended;
        }
        (self.last_line, self.checked) = (steps.span.map(|(_, last)| last), span.began);
    }
}
