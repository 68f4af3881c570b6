//! The last words of C++ libraries, which end a process without a Python exception.

use k8s_openapi::jiff::Timestamp;

use super::error::{Error, Source};
use super::lines::shortened;
use super::signs::is_consequence;

const LONGEST_LINE: usize = 1000;

/// The text with which each error begins, and the type to give it. NCCL also warns of much that it survives.
const OPENINGS: [(&str, &str); 7] = [
    ("CUDA error: ", "CUDA error"),
    ("CUDA out of memory", "CUDA error"),
    ("NCCL WARN Cuda failure", "NCCL error"),
    ("NCCL error", "NCCL error"),
    ("Watchdog caught collective operation timeout", "NCCL timeout"),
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

/// The message of a line such as `F0102 03:04:05.678 9 file.cc:10] message`, after which Abseil and glog abort.
fn fatal_log_message(line: &str) -> Option<&str> {
    let (date, rest) = line.strip_prefix('F')?.split_once(' ')?;
    let is_date = date.len() == 4 && date.bytes().all(|it| it.is_ascii_digit());
    if is_date { Some(rest.split_once("] ")?.1) } else { None }
}
