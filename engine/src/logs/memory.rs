//! What the answers so far have shown of one job's logs. It is not stored: losing it only delays a verdict of silence.
//!
//! Times are by the operator's clock unless they say otherwise. A node's timestamps are compared only with each other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::pattern::Pattern;
use super::read::{Answer, Content, Ending, LineSeen, LogRead, Part, Question, Run, Span, Steps, Witness};
use super::track::StepTrack;

/// What is known of one job's logs. Each map is by the name of the pod.
#[derive(Debug, Default)]
pub struct Logs {
    /// The reads that are under way. A pod has at most one of each topic.
    pending: BTreeSet<(String, Topic)>,
    pub(crate) readings: BTreeMap<String, (Run, Reading)>,
    /// The pod that the job's steps come from.
    pub(crate) track: Option<Box<StepTrack>>,
    /// When steps were last asked for.
    pub(crate) steps_asked: Option<Timestamp>,
    /// The pods whose steps are next looked for in [`Part::End`].
    pub(crate) read_at_the_end: BTreeSet<String>,
    /// The runs whose steps have been read since the job ended, and whether each had ended by then.
    pub(crate) steps_read: BTreeMap<String, (Run, bool)>,
    pub(crate) tails: BTreeMap<String, Box<Tail>>,
    /// Whether the latest read was refused for want of the right.
    pub(crate) is_forbidden: bool,
    /// The [fingerprint](crate::Evidence::fingerprint) of the evidence that was last written.
    pub stored_evidence: Option<u64>,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Topic {
    Output,
    Steps,
    Tail,
}

/// What is known of whether a pod writes.
#[derive(Clone, Copy, Debug)]
pub enum Reading {
    /// A read failed at this time, so nothing is known.
    Unreadable(Timestamp),
    Known(Output),
}

#[derive(Clone, Copy, Debug)]
pub struct Output {
    /// An empty log has none.
    pub last_line: Option<LineSeen>,
    /// The pod has written nothing from this time until `checked`.
    pub silent_since: Timestamp,
    pub checked: Timestamp,
    /// The pod has written something after this time.
    pub wrote_after: Option<Timestamp>,
    /// What the latest searches for other steps than the job's have shown. The warning and the rule for a hang each
    /// search a window of their own length.
    step_searches: [Option<StepSearch>; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct StepSearch {
    window: Duration,
    pub time: Timestamp,
    /// If the pod had written, but no new step: from when on that is certain.
    pub stepless_since: Option<Timestamp>,
}

/// The end of a witness's log.
#[derive(Debug)]
pub struct Tail {
    pub uid: String,
    pub node: String,
    pub witness: Witness,
    pub asked: Timestamp,
    pub was_short: bool,
    /// There is none if the log could not be read.
    pub ending: Option<Ending>,
}

impl Logs {
    /// Notes that a read is sent, and tells whether it is a new one.
    pub fn begin(&mut self, read: &LogRead) -> bool {
        self.pending.insert((read.pod.clone(), topic(&read.question)))
    }

    /// Takes in the answer to a read that was sent at `began`, and answered at `ended`.
    pub fn record(&mut self, read: LogRead, Answer(content): Answer, began: Timestamp, ended: Timestamp) {
        self.pending.remove(&(read.pod.clone(), topic(&read.question)));
        if !matches!(content, Content::Unreadable) {
            self.is_forbidden = matches!(content, Content::Forbidden);
        }
        let span = Span { began, ended };
        match topic(&read.question) {
            Topic::Output => self.record_output(read, content, span),
            Topic::Steps => self.record_steps(&read, content, span),
            Topic::Tail => self.record_tail(read, content, span),
        }
    }

    /// Frees the texts of an incident that needs them no more.
    pub fn forget_tails(&mut self) {
        self.tails = BTreeMap::new();
    }

    /// Frees what is known of the output of pods that run no more.
    pub fn forget_output(&mut self) {
        self.readings = BTreeMap::new();
    }

    pub(crate) fn awaits_a_tail(&self) -> bool {
        self.pending.iter().any(|(_, topic)| *topic == Topic::Tail)
    }

    pub(crate) fn reading(&self, pod: &str, run: &Run) -> Option<Reading> {
        self.readings.get(pod).filter(|(known, _)| known == run).map(|(_, reading)| *reading)
    }

    fn record_output(&mut self, read: LogRead, content: Content, span: Span) {
        let known = match self.reading(&read.pod, &read.run) {
            Some(Reading::Known(output)) => Some(output),
            Some(Reading::Unreadable(_)) | None => None,
        };
        let start_of = |window, end: Timestamp| end.checked_sub(window).unwrap_or(Timestamp::MIN);
        let output = match (&read.question, content, known) {
            (Question::LastLine, Content::Line(line), known) => Some(Output::after_last_line(known, line, span)),
            (Question::Recent(window), Content::Line(Some(_)), Some(known)) => {
                Some(Output { wrote_after: known.wrote_after.max(Some(start_of(*window, span.began))), ..known })
            }
            (Question::Recent(window), Content::Line(None), Some(known))
            | (Question::RecentSteps { window, .. }, Content::Steps(Steps { span: None, .. }), Some(known)) => {
                Some(known.after_empty_window(*window, start_of(*window, span.ended), span))
            }
            (Question::RecentSteps { pattern, window, step }, Content::Steps(steps), Some(known)) => {
                let has_other_step = steps.found.iter().any(|(_, found)| found != step);
                let is_stepless = !has_other_step && !steps.is_cut && !steps.is_full;
                if has_other_step {
                    self.follow_steps(&read, pattern, Some(*step), steps, span);
                }
                let stepless_since = is_stepless.then(|| start_of(*window, span.ended));
                Some(known.after_step_search(StepSearch { window: *window, time: span.began, stepless_since }))
            }
            _ => None,
        };
        self.readings.insert(read.pod, (read.run, output.map_or(Reading::Unreadable(span.ended), Reading::Known)));
    }

    fn record_steps(&mut self, read: &LogRead, content: Content, span: Span) {
        let Question::Steps { pattern, part, known, has_ended } = &read.question else { return };
        let steps = if let Content::Steps(steps) = content { Some(steps) } else { None };
        self.steps_asked = Some(span.began);
        // A pod that has ended is read on until the end of its log, which has the job's result.
        let has_reached_the_end = *part == Part::End || steps.as_ref().is_some_and(|steps| !steps.is_cut);
        if let Some(has_ended) = has_ended.filter(|has_ended| !has_ended || has_reached_the_end) {
            self.steps_read.insert(read.pod.clone(), (read.run.clone(), has_ended));
        }
        let track = self.track.as_mut().filter(|track| track.run == read.run && track.pattern == *pattern);
        let read_the_end_next = match (steps, track) {
            (None, _) => true,
            (Some(steps), Some(track)) if track.is_ahead_of(&steps) => true,
            (Some(steps), Some(track)) => {
                let the_end_is_enough = *part == Part::End && track.is_continued_by(&steps);
                track.advance(steps, span);
                the_end_is_enough
            }
            (Some(steps), None) => {
                let has_shown_nothing = steps.is_cut && steps.latest.is_none();
                self.follow_steps(read, pattern, *known, steps, span);
                has_shown_nothing
            }
        };
        if read_the_end_next {
            self.read_at_the_end.insert(read.pod.clone());
        } else {
            self.read_at_the_end.remove(&read.pod);
        }
    }

    /// Takes the job's steps from this pod from now on, if it has shown any.
    fn follow_steps(&mut self, read: &LogRead, pattern: &Pattern, known: Option<u64>, steps: Steps, span: Span) {
        let Some(step) = steps.latest.as_ref().map(|latest| latest.step).or(known) else { return };
        let has_advanced = known.is_some_and(|known| known != step);
        let mut track = StepTrack {
            pod: read.pod.clone(),
            run: read.run.clone(),
            pattern: pattern.clone(),
            step,
            latest: None,
            pace: None,
            last_line: None,
            unchanged_since: span.ended,
            checked: span.began,
            advanced: None,
        };
        track.advance(steps, span);
        track.advanced = (has_advanced || known.is_none()).then_some(span.ended);
        self.track = Some(Box::new(track));
    }

    fn record_tail(&mut self, read: LogRead, content: Content, span: Span) {
        let Question::Tail { witness, is_short } = read.question else { return };
        // A pod that has been deleted since an earlier read still had the log that was read then.
        let earlier =
            self.tails.remove(&read.pod).filter(|tail| tail.uid == read.run.uid && tail.witness.exit.is_none());
        let ending =
            if let Content::Tail(ending) = content { Some(ending) } else { earlier.and_then(|tail| tail.ending) };
        let tail = Tail { uid: read.run.uid, node: read.node, witness, asked: span.began, was_short: is_short, ending };
        self.tails.insert(read.pod, Box::new(tail));
    }
}

impl Output {
    /// A log that has just been rotated is empty, so an empty log too is silent only from when it was first seen so.
    fn after_last_line(known: Option<Self>, last_line: Option<LineSeen>, span: Span) -> Self {
        match known {
            Some(known) if known.last_line == last_line => Self { checked: span.began, ..known },
            _ => Self {
                last_line,
                silent_since: span.ended,
                checked: span.began,
                wrote_after: known.map(|known| known.checked),
                step_searches: known.map(|known| known.step_searches).unwrap_or_default(),
            },
        }
    }

    /// The log may have been rotated just before it was found to have nothing new. So this silence counts only once a
    /// later read has found the same last line, and has moved `checked` to its end.
    fn after_empty_window(self, window: Duration, start: Timestamp, span: Span) -> Self {
        let silent_since = if self.last_line.is_some() { self.silent_since.min(start) } else { self.silent_since };
        Self { silent_since, ..self.after_step_search(StepSearch { window, time: span.began, stepless_since: None }) }
    }

    fn after_step_search(self, search: StepSearch) -> Self {
        let other = self.step_searches.into_iter().flatten().find(|other| other.window != search.window);
        Self { step_searches: [Some(search), other], ..self }
    }

    /// The latest search of a window of this length.
    pub fn step_search(&self, window: Duration) -> Option<StepSearch> {
        self.step_searches.into_iter().flatten().find(|search| search.window == window)
    }
}

fn topic(question: &Question) -> Topic {
    match question {
        Question::LastLine | Question::Recent(_) | Question::RecentSteps { .. } => Topic::Output,
        Question::Steps { .. } => Topic::Steps,
        Question::Tail { .. } => Topic::Tail,
    }
}
