//! A reply of the kubelet's as lines of plain text.

use k8s_openapi::jiff::Timestamp;

/// What is kept of one line. A progress bar can write a line without end.
const LONGEST_LINE: usize = 2000;

/// One line, as it was last drawn.
#[derive(Clone, Debug)]
pub struct Line {
    /// When it was written, by its node's clock.
    pub time: Timestamp,
    pub text: String,
}

/// Splits a log that was asked for with timestamps. The kubelet sends its own complaints, such as that the log is gone,
/// as a line with no time, and such a reply gives nothing.
pub fn stamped(log: &str) -> Option<Vec<(Timestamp, &str)>> {
    let mut lines = Vec::new();
    for line in log.split_terminator('\n') {
        match line.split_once(' ').and_then(|(time, text)| Some((time.parse().ok()?, text))) {
            Some(line) => lines.push(line),
            None if lines.is_empty() => return None,
            None => {}
        }
    }
    Some(lines)
}

/// Each text that a line has shown. A progress bar draws over itself after a carriage return.
pub fn drawings(line: &str) -> impl DoubleEndedIterator<Item = String> {
    line.split('\r').filter(|drawing| !drawing.is_empty()).map(plain)
}

impl Line {
    pub fn new(time: Timestamp, raw: &str) -> Self {
        Self { time, text: drawings(raw).next_back().unwrap_or_default() }
    }
}

fn plain(text: &str) -> String {
    let visible = anstream::adapter::strip_str(text).flat_map(str::chars);
    let visible = visible.map(|it| if it == '\t' { ' ' } else { it }).filter(|it| !it.is_control());
    visible.take(LONGEST_LINE).collect::<String>().trim_end().to_owned()
}

/// The start of a text, with a mark if more followed.
pub fn shortened(text: &str, most_bytes: usize) -> String {
    match text.get(..text.floor_char_boundary(most_bytes)) {
        Some(start) if start.len() < text.len() => format!("{start}..."),
        _ => text.to_owned(),
    }
}

/// The last lines that fit in so many bytes, as one text.
pub fn last_within(lines: &[Line], most_bytes: usize) -> String {
    let mut size = 0;
    let fits = |line: &&Line| {
        size += line.text.len() + 1;
        size <= most_bytes
    };
    let mut kept: Vec<&str> = lines.iter().rev().take_while(fits).map(|line| line.text.as_str()).collect();
    kept.reverse();
    kept.join("\n")
}
