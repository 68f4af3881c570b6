//! Bounds on text that comes from pods and servers, and so may be of any length and hold any character.

/// The most bytes that are kept of one text from the cluster.
const LONGEST_TEXT: usize = 1000;
const LONGEST_LINE: usize = 1024;
const LOG_TAIL_LINES: usize = 15;

/// The start of a text.
pub fn capped(text: &str) -> String {
    text.get(..text.floor_char_boundary(LONGEST_TEXT)).unwrap_or_default().trim().to_owned()
}

/// The start of a JSON string. Any other value is empty.
pub(crate) fn capped_field(value: &serde_json::Value) -> String {
    capped(value.as_str().unwrap_or_default())
}

/// The end of a log, which is where the error is.
pub(crate) fn tail(log: &str) -> String {
    let log = log.trim_end();
    let by_lines = log.rmatch_indices('\n').nth(LOG_TAIL_LINES - 1).map_or(0, |(newline, _)| newline + 1);
    let by_size = log.ceil_char_boundary(log.len().saturating_sub(LONGEST_TEXT));
    log.get(by_lines.max(by_size)..).unwrap_or_default().to_owned()
}

/// A text of several lines as its first and last, which for a traceback are the context and the error.
pub(crate) fn gist(text: &str) -> String {
    let mut lines = text.lines().map(str::trim).filter(|line| crate::logs::says_something(line));
    match (lines.next(), lines.next_back()) {
        (Some(first), Some(last)) => format!("{first} ... {last}"),
        (first, _) => first.unwrap_or_default().to_owned(),
    }
}

/// A text as it fits a column of `kubectl get`, with no control characters.
pub(crate) fn one_line(text: &str) -> String {
    let mut line: String = text.chars().map(|it| if it.is_control() { ' ' } else { it }).take(LONGEST_LINE).collect();
    if text.chars().nth(LONGEST_LINE).is_some() {
        line.push_str("...");
    }
    line
}
