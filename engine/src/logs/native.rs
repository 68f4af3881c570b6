//! The last words of C++ libraries, which end a process without a Python exception.

use k8s_openapi::jiff::Timestamp;

use super::error::{Error, Source};
use super::lines::shortened;
use super::signs::is_consequence;

const LONGEST_LINE: usize = 1000;

/// The text with which each error begins, and the type to give it. NCCL also warns of much that it survives.
const OPENINGS: [(&str, &str); 9] = [
    ("CUDA error: ", "CUDA error"),
    ("CUDA out of memory", "CUDA error"),
    ("NCCL WARN Cuda failure", "NCCL error"),
    ("NCCL error", "NCCL error"),
    ("Watchdog caught collective operation timeout", "NCCL timeout"),
    ("Received a dump signal due to a collective timeout", "NCCL timeout"),
    ("watchdog got stuck", "NCCL timeout"),
    ("Terminating process because", "Fatal error"),
    ("what():  ", "C++ exception"),
];

/// The fatal error that a line reports.
pub fn error(time: Timestamp, line: &str) -> Option<Error> {
    let known = OPENINGS.iter().find_map(|(opening, kind)| Some((*kind, line.get(line.find(opening)?..)?)));
    let (kind, text) = known.or_else(|| Some(("Fatal error", fatal_log_message(line)?)))?;
    let text = text.trim_start_matches("what():  ");
    Some(Error {
        lines: vec![shortened(line, LONGEST_LINE)],
        is_consequence: is_consequence(kind, text),
        ..Error::new(Source::Library, time, kind, text)
    })
}

/// Whether a library's logger wrote this line just before it aborted.
pub fn is_fatal_log_line(line: &str) -> bool {
    fatal_log_message(line).is_some()
}

/// The message of a log line of fatal severity, after which its library aborts.
///
/// Abseil and glog write `F0102 03:04:05.678 9 file.cc:10] message`, PyTorch `[F102 03:04:05.678 file.cpp:10] message`,
/// and TensorFlow `2026-01-02 03:04:05.678: F file.cc:10] message`.
fn fatal_log_message(line: &str) -> Option<&str> {
    let (header, message) = line.split_once("] ")?;
    let (first_word, _) = header.trim_start_matches('[').split_once(' ')?;
    let is_date = |text: &str| text.len() >= 3 && text.bytes().all(|it| it.is_ascii_digit() || it == b'-');
    let is_fatal =
        first_word.strip_prefix('F').is_some_and(is_date) || (is_date(first_word) && header.contains(": F "));
    is_fatal.then_some(message)
}
