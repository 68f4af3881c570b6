//! One read of a container's log: the request, and the little that is kept of the reply.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_agent::protocol::{LOG_PREFIX, marked_attempt};

use super::error::{self, Error};
use super::lines::{self, Line};
use super::pattern::{Match, Pattern};

/// Enough for a timestamp and an agent's prefix, which is all that is wanted of some replies.
const FIRST_BYTES: usize = 64;
const STEPS_BYTES: usize = 128 << 10;
const STEPS_LINES: usize = 1000;
/// A container runtime splits lines at 16 KiB, so this many always fit in [`STEPS_BYTES`].
const SHORT_STEPS_LINES: usize = 7;
const TAIL_BYTES: usize = 256 << 10;
const TAIL_LINES: usize = 400;
/// A container runtime splits lines at 16 KiB, so this many always fit in [`TAIL_BYTES`].
const SHORT_TAIL_LINES: usize = 15;
/// Two of these for each of five incidents fit in 256 KiB.
const EVIDENCE_BYTES: usize = 24 << 10;

/// A read that a plan asks for. The operator sends it apart from the job's passes, and a later plan sees the answer.
#[derive(Clone, Debug)]
pub struct LogRead {
    /// The name of the pod.
    pub pod: String,
    /// The node whose kubelet has to answer.
    pub node: String,
    /// Whether it only serves the warning about silence, which every job gets and none has asked for.
    pub is_routine: bool,
    pub(crate) container: String,
    pub(crate) run: Run,
    pub(crate) question: Question,
}

/// One run of a pod's containers. Each has a log of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub uid: String,
    pub restarts: u32,
    /// Under an agent, one log holds several attempts, and only this one's part of it counts.
    pub attempt: Option<u32>,
}

#[derive(Clone, Debug)]
pub enum Question {
    /// Which line was written last? The same answer twice proves silence in between, without any clock.
    LastLine,
    /// Has anything been written in this last span of time? The kubelet answers by its own clock.
    Recent(Duration),
    /// Has any step but the given one been written in this last span of time?
    RecentSteps { pattern: Pattern, window: Duration, step: u64 },
    /// Which steps are in this part of the log? `known` is a step that the run had reached. After the job's end,
    /// `has_ended` tells whether the pod has ended too.
    Steps { pattern: Pattern, part: Part, known: Option<u64>, has_ended: Option<bool> },
    /// How does the log end?
    Tail { witness: Witness, is_short: bool },
}

/// The part of a log in which to look for steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// The lines from the one with this timestamp on, or from the start.
    Since(Option<Timestamp>),
    /// Only the last few lines. A kubelet takes a time in whole seconds and leaves a line that it begins in the middle of
    /// without a timestamp, so after a burst or within a very long line only this part gives a reply that can be used.
    End,
}

/// A pod whose log may explain an incident, as it was when its log was asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Witness {
    pub attempt: u32,
    pub has_ended: bool,
    /// Its own failure, if it has had one.
    pub exit: Option<WitnessExit>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WitnessExit {
    pub code: Option<i32>,
    pub reason: String,
    pub at: Option<Timestamp>,
    /// Whether the kubelet has started the container again since.
    pub was_restarted: bool,
}

/// When a read was sent, and when its reply came. The kubelet looked at the log at some time between the two.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub began: Timestamp,
    pub ended: Timestamp,
}

/// What a reply says.
#[derive(Debug)]
pub struct Answer(pub(super) Content);

#[derive(Debug)]
pub(super) enum Content {
    Unreadable,
    Forbidden,
    /// The reply's first line, unless it was empty.
    Line(Option<LineSeen>),
    Steps(Steps),
    Tail(Ending),
}

/// What is kept of one line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LineSeen {
    /// When it was written, by its node's clock.
    pub time: Timestamp,
    /// Whether an agent wrote it, and not the program.
    pub is_from_an_agent: bool,
}

#[derive(Debug)]
pub(super) struct Steps {
    /// The timestamps of the reply's first and last line, unless it was empty.
    pub span: Option<(Timestamp, Timestamp)>,
    /// Whether the reply was cut off before the log's end.
    pub is_cut: bool,
    /// Whether it has as many lines as were asked for, so that earlier ones may be missing.
    pub is_full: bool,
    /// Each step, with the time of its line.
    pub found: Vec<(Timestamp, u64)>,
    pub latest: Option<Match>,
}

/// The end of a log.
#[derive(Debug)]
pub struct Ending {
    pub text: String,
    pub error: Option<Error>,
    /// What to quote if there is no error.
    pub last_lines: String,
    /// Whether the reply was cut off before the log's end.
    pub is_cut: bool,
}

impl Answer {
    /// No usable reply came. That says nothing about the job.
    pub const UNREADABLE: Self = Self(Content::Unreadable);
    /// The operator lacks the right to read logs.
    pub const FORBIDDEN: Self = Self(Content::Forbidden);
}

impl LogRead {
    /// The query of the request for `pods/log`.
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        let seconds = |window: &Duration| (window.as_secs() + u64::from(window.subsec_nanos() > 0)).to_string();
        let (lines, start) = match &self.question {
            Question::LastLine => (1, None),
            Question::Recent(window) => (1, Some(("sinceSeconds", seconds(window)))),
            Question::RecentSteps { window, .. } => (STEPS_LINES, Some(("sinceSeconds", seconds(window)))),
            Question::Steps { part: Part::Since(time), .. } => {
                (STEPS_LINES, time.map(|time| ("sinceTime", format!("{time:.0}"))))
            }
            Question::Steps { part: Part::End, .. } => (SHORT_STEPS_LINES, None),
            Question::Tail { witness, is_short } => {
                let previous = witness.exit.as_ref().is_some_and(|exit| exit.was_restarted);
                (
                    if *is_short { SHORT_TAIL_LINES } else { TAIL_LINES },
                    previous.then(|| ("previous", "true".to_owned())),
                )
            }
        };
        let mut parameters = vec![
            ("container", self.container.clone()),
            ("timestamps", "true".to_owned()),
            ("tailLines", lines.to_string()),
            ("limitBytes", self.most_bytes().to_string()),
        ];
        parameters.extend(start);
        parameters
    }

    /// How much of the reply to read. A kubelet may send more than it is asked for.
    pub fn most_bytes(&self) -> usize {
        match self.question {
            Question::LastLine | Question::Recent(_) => FIRST_BYTES,
            Question::RecentSteps { .. } | Question::Steps { .. } => STEPS_BYTES,
            Question::Tail { .. } => TAIL_BYTES,
        }
    }

    /// Works out what a reply says. With a pattern, this can take a noticeable time.
    pub fn answer(&self, reply: &[u8]) -> Answer {
        let is_cut = reply.len() >= self.most_bytes();
        let log = String::from_utf8_lossy(reply.get(..self.most_bytes()).unwrap_or(reply));
        let Some(lines) = lines::stamped(&log) else { return Answer::UNREADABLE };
        Answer(match &self.question {
            Question::LastLine | Question::Recent(_) => {
                let seen = |&(time, line): &(Timestamp, &str)| LineSeen {
                    time,
                    is_from_an_agent: line.starts_with(LOG_PREFIX),
                };
                Content::Line(lines.first().map(seen))
            }
            Question::Steps { part: Part::Since(None), .. } if is_cut && self.may_end_before_its_mark(&lines) => {
                Content::Unreadable
            }
            Question::RecentSteps { pattern, .. } | Question::Steps { pattern, .. } => {
                Content::Steps(steps(pattern, self.own_part(&lines), is_cut, log.ends_with('\n')))
            }
            Question::Tail { witness, .. } => Content::Tail(ending(witness, self.own_part(&lines), is_cut)),
        })
    }

    /// Whether lines that stop short of the log's end may all be an earlier attempt's.
    fn may_end_before_its_mark(&self, lines: &[(Timestamp, &str)]) -> bool {
        self.run.attempt > Some(0) && !lines.iter().any(|(_, line)| marked_attempt(line) == self.run.attempt)
    }

    /// The lines from the mark of the run's attempt up to that of the next.
    fn own_part<'l, 't>(&self, lines: &'l [(Timestamp, &'t str)]) -> &'l [(Timestamp, &'t str)] {
        let Some(attempt) = self.run.attempt else { return lines };
        let end = lines.iter().position(|(_, line)| marked_attempt(line) > Some(attempt)).unwrap_or(lines.len());
        let start = lines.iter().take(end).rposition(|(_, line)| marked_attempt(line) == Some(attempt));
        lines.get(start.unwrap_or(0)..end).unwrap_or_default()
    }
}

fn steps(pattern: &Pattern, lines: &[(Timestamp, &str)], is_cut: bool, last_line_is_whole: bool) -> Steps {
    let span = lines.first().zip(lines.last()).map(|(first, last)| (first.0, last.0));
    let mut steps = Steps { span, is_cut, is_full: lines.len() >= STEPS_LINES, found: Vec::new(), latest: None };
    for (number, (time, line)) in (1..).zip(lines) {
        // Part of a number would read as another number, so a drawing counts only once it has ended.
        let is_whole = last_line_is_whole || number < lines.len();
        let ended = if is_whole { line } else { line.rsplit_once('\r').map_or("", |(ended, _)| ended) };
        for matched in lines::drawings(ended).filter_map(|drawing| pattern.find(&drawing)) {
            steps.found.push((*time, matched.step));
            steps.latest = Some(matched);
        }
    }
    steps
}

fn ending(witness: &Witness, lines: &[(Timestamp, &str)], is_cut: bool) -> Ending {
    // A container may be started again between the question and the answer, and the log is then that of its next run.
    // The kubelet gives the time of an exit in whole seconds, and may log the last lines just after it.
    let exited = witness.exit.as_ref().and_then(|exit| exit.at);
    let is_of_this_run = |time: Timestamp| exited.is_none_or(|exited| time.as_second() <= exited.as_second() + 2);
    let lines: Vec<_> =
        lines.iter().filter(|line| is_of_this_run(line.0)).map(|line| Line::new(line.0, line.1)).collect();
    Ending {
        text: lines::last_within(&lines, EVIDENCE_BYTES),
        error: if is_cut { None } else { error::in_lines(&lines) },
        last_lines: if is_cut { String::new() } else { error::last_lines(&lines) },
        is_cut,
    }
}
