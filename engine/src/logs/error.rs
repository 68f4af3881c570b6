//! The error that ended a process, out of all that its log shows.
//!
//! One log can hold the output of several ranks and of their launcher. Most errors in it are consequences: a rank
//! notices that a peer has gone, or the launcher reports that a rank has.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::launcher::{ABORTED, Launcher};
use super::lines::{Line, last_within, shortened};
use super::native;
use super::traceback::Stream;
use crate::clock::between;

/// A program that writes on for longer than this after an error has handled it.
const AFTERWORD: Duration = Duration::from_mins(1);
/// By default no library waits this long for a rank that has failed. Gloo's 30 minutes are the longest.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
pub(super) const LONGEST_TEXT: usize = 300;
const MOST_LAST_LINES: usize = 15;
const LAST_LINES_BYTES: usize = 2100;

/// An exception, a fatal signal, or a library's fatal message.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    /// When it was written, by its node's clock.
    pub(crate) time: Timestamp,
    /// The rank that had it, if the log says.
    pub rank: Option<u32>,
    /// Its type, such as `KeyError`. This holds none of the program's data.
    pub kind: String,
    /// Its first line, such as `KeyError: 'label'`.
    pub(super) text: String,
    /// The innermost place in the user's own code, such as `train.py:9`.
    pub place: Option<String>,
    /// Its traceback. Finding the error in these lines gives the same error again.
    pub(super) lines: Vec<String>,
    /// Whether it only follows from another process's error.
    pub is_consequence: bool,
    pub(super) source: Source,
}

/// Who reported an error. One error is often reported by several, and the first of these tells the most.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Source {
    Python,
    Library,
    Launcher,
}

impl Error {
    pub(super) fn new(source: Source, time: Timestamp, kind: &str, text: &str) -> Self {
        let (kind, lines) = (kind.to_owned(), Vec::new());
        let text = shortened(text, LONGEST_TEXT);
        Self { time, rank: None, kind, text, place: None, lines, is_consequence: false, source }
    }

    /// The error and its place, such as `KeyError: 'label' (train.py:9)`.
    pub fn headline(&self) -> String {
        self.with_place(&self.text)
    }

    /// Only its type and its place, for readers who may not see the log.
    pub fn public_headline(&self) -> String {
        self.with_place(&self.kind)
    }

    /// Its traceback, with the rank before each line as PyTorch writes it.
    pub fn traceback(&self) -> String {
        let prefix = self.rank.map(|rank| format!("[rank{rank}]: ")).unwrap_or_default();
        self.lines.iter().map(|line| format!("{prefix}{line}")).collect::<Vec<_>>().join("\n")
    }

    fn with_place(&self, text: &str) -> String {
        self.place.as_ref().map_or_else(|| text.to_owned(), |place| format!("{text} ({place})"))
    }
}

/// The error in a text that has no timestamps, such as a termination message.
pub fn find_error(text: &str) -> Option<Error> {
    in_lines(&without_times(text))
}

/// One line on how a text ends: its error, or else its last line that says something.
pub fn last_word(text: &str) -> Option<String> {
    let lines = without_times(text);
    let last_line = || lines.iter().rfind(|line| says_something(&line.text)).map(|line| line.text.clone());
    in_lines(&lines).map(|error| error.headline()).or_else(last_line)
}

/// Whether a line is more than a rule, or torchrun's note that it knows nothing.
pub fn says_something(line: &str) -> bool {
    line.contains(char::is_alphanumeric) && !line.contains("To enable traceback see") && !line.ends_with("<N/A>")
}

/// Whether a text is empty or ends with a line of this log, as the kubelet's termination message and our own quotes do.
pub fn is_quoted_from(text: &str, log: &str) -> bool {
    let last = without_times(text).into_iter().rfind(|line| !line.text.is_empty());
    last.is_none_or(|last| log.contains(split_rank(&last.text).1.trim_end_matches("...")))
}

fn without_times(text: &str) -> Vec<Line> {
    text.lines().map(|line| Line::new(Timestamp::UNIX_EPOCH, line)).collect()
}

/// The earliest error of a rank's own, or if there is none, a consequence.
pub(super) fn in_lines(lines: &[Line]) -> Option<Error> {
    let (mut errors, launcher) = all_errors(lines);
    let consequences: Vec<_> = errors.iter().filter(|it| it.is_consequence).map(|it| it.time).collect();
    for error in &mut errors {
        // A C++ library aborts its process once it has said that a peer has gone.
        error.is_consequence |= error.kind == ABORTED && consequences.iter().any(|time| *time <= error.time);
    }
    errors.retain(|error| !was_handled(error, lines, &consequences));
    // It also aborts once it has reported an error of its own, which tells more than the abort does.
    let last_words =
        errors.iter().filter(|it| it.source == Source::Library && !it.is_consequence).map(|it| it.time).min();
    errors.retain(|error| error.kind != ABORTED || last_words.is_none_or(|time| time > error.time));

    // An earlier exception of the same process was caught, or is quoted by the later one.
    let last_of_each: BTreeMap<_, _> = errors.iter().map(|it| ((it.is_consequence, it.source, it.rank), it)).collect();
    let mut error = last_of_each.into_values().min_by_key(|it| (it.is_consequence, it.source, it.time))?.clone();
    error.rank = error.rank.or(launcher.failed_rank());
    Some(error)
}

/// The end of the program's own output, for a log that shows no error.
pub(super) fn last_lines(lines: &[Line]) -> String {
    let before_report = lines.iter().take_while(|line| !Launcher::begins_report(&line.text));
    let mut lines: Vec<Line> = before_report.filter(|line| says_something(&line.text)).cloned().collect();
    lines.drain(..lines.len().saturating_sub(MOST_LAST_LINES));
    last_within(&lines, LAST_LINES_BYTES)
}

fn all_errors(lines: &[Line]) -> (Vec<Error>, Launcher) {
    let (mut streams, mut launcher) = (BTreeMap::<Option<u32>, Stream>::new(), Launcher::default());
    let mut errors = Vec::new();
    for Line { time, text } in lines {
        let (rank, text) = split_rank(text);
        let stream = streams.entry(rank).or_default();
        if Launcher::begins_report(text) || native::is_fatal_log_line(text) {
            stream.end_message();
        }
        let is_of_a_traceback = stream.read(*time, text);
        if let Some(error) = launcher.read(*time, text) {
            errors.push(Error { rank: rank.or(error.rank), ..error });
        } else if !is_of_a_traceback {
            errors.extend(native::error(*time, text).map(|error| Error { rank, ..error }));
        }
    }
    for (rank, stream) in streams {
        errors.extend(stream.into_errors().map(|error| Error { rank, ..error }));
    }
    (errors, launcher)
}

/// A process that has failed can wait minutes for its peers, so what follows a consequence is no sign of recovery.
fn was_handled(error: &Error, lines: &[Line], consequences: &[Timestamp]) -> bool {
    let next_consequence = consequences.iter().copied().filter(|time| *time > error.time).min();
    let is_ordinary =
        |line: &&Line| next_consequence.is_none_or(|time| between(line.time, time) > Duration::from_secs(1));
    let is_older_than = |line: Option<&Line>, age| line.is_some_and(|line| between(error.time, line.time) > age);
    is_older_than(lines.iter().rfind(is_ordinary), AFTERWORD) || is_older_than(lines.last(), LONGEST_WAIT)
}

/// Takes off the prefix that PyTorch (`[rank1]: `), torchrun (`[default0]:`) or Open MPI (`[1,0]<stderr>:`) gives a line.
fn split_rank(line: &str) -> (Option<u32>, &str) {
    let by_pytorch = || {
        // A rank's line can follow another's unfinished one.
        let (rank, text) = line.rsplit_once("[rank")?.1.split_once("]:")?;
        Some((Some(rank.parse().ok()?), text.strip_prefix(' ').unwrap_or(text)))
    };
    let by_open_mpi = || {
        let (process, text) = line.strip_prefix('[')?.split_once("]<std")?;
        let text = text.split_once(">:")?.1;
        // Open MPI 5 names its launcher in the prefix, and adds a space.
        let text = if process.contains('@') { text.strip_prefix(' ').unwrap_or(text) } else { text };
        Some((Some(process.rsplit_once(',')?.1.parse().ok()?), text))
    };
    // torchrun's number counts within one pod, so it is not the rank.
    let by_torchrun = || Some((None, line.strip_prefix("[default")?.split_once("]:")?.1));
    by_pytorch().or_else(by_open_mpi).or_else(by_torchrun).unwrap_or((None, line))
}
