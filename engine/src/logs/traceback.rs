//! Python's tracebacks, and the stack that its `faulthandler` prints at a fatal signal.

use k8s_openapi::jiff::Timestamp;

use super::error::{Error, LONGEST_TEXT, Source};
use super::lines::shortened;
use super::signs::{is_consequence, is_library, is_own};

const HEADER: &str = "Traceback (most recent call last):";
const CHAIN_LINKS: [&str; 2] = ["During handling of the above exception", "The above exception was the direct cause"];
/// With these, torchrun and PyTorch's `spawn` report that one of their ranks has failed.
const LAUNCHER_EXCEPTIONS: [&str; 2] = ["ChildFailedError", "ProcessExitedException"];
/// PyTorch writes NCCL's own account of an error on the line after this one.
const NCCL_REASON: &str = "Last error:";
/// PyTorch raises a vaguer error from the one that says this.
const KILLED_DATA_LOADER: &str = "is killed by signal";
const FATAL: &str = "Fatal Python error: ";
/// These bound a traceback to about 3 KiB, since the status keeps five.
const MOST_FRAMES: usize = 7;
const LONGEST_FRAME_LINE: usize = 160;
const LONGEST_EXCEPTION_LINE: usize = 600;
const LONGEST_NAME: usize = 100;
/// How many lines after a framework's exception may belong to its message.
const MOST_MESSAGE_LINES: usize = 60;

/// The lines of one rank. Processes whose lines have no prefix share one, and their tracebacks may be interleaved.
#[derive(Default)]
pub struct Stream {
    errors: Vec<Error>,
    /// How many tracebacks have begun and not yet reached their exception.
    open: usize,
    frames: Vec<Frame>,
    was_indented: bool,
    next_exception: Relation,
    after_error: Sequel,
}

struct Frame {
    path: String,
    line_number: u32,
    /// The line that names the file, and the line of source if there is one.
    lines: Vec<String>,
}

/// What an exception is to the one before it.
#[derive(Clone, Copy, Default, PartialEq)]
enum Relation {
    #[default]
    Unrelated,
    Chained,
    /// Python has reported that it goes on in spite of it.
    Ignored,
}

/// What the lines after the latest error are.
#[derive(Clone, Copy, Default)]
enum Sequel {
    #[default]
    Unrelated,
    /// Up to this many more belong to its message.
    Message(usize),
    /// The next is NCCL's reason for it.
    NcclReason,
    /// They are the stacks of all threads, each with its innermost frame first.
    Stacks { in_current_thread: bool },
}

impl Stream {
    /// Takes in a line, and tells whether it was part of a traceback.
    pub fn read(&mut self, time: Timestamp, line: &str) -> bool {
        // The tracebacks of an exception group are drawn in a box.
        let line = line.trim_start().strip_prefix("| ").unwrap_or(line);
        let was_indented = std::mem::replace(&mut self.was_indented, line.starts_with(' '));
        if line.ends_with(HEADER) {
            self.begin_traceback();
        } else if let Some(frame) = Frame::parse(line) {
            self.add_frame(frame);
        } else if let Some((_, what)) = line.split_once(FATAL) {
            self.begin_stacks(time, what);
        } else if CHAIN_LINKS.iter().any(|link| line.starts_with(link)) {
            self.next_exception = Relation::Chained;
        } else if line.starts_with("Exception ignored") {
            self.next_exception = Relation::Ignored;
        } else if let Some(kind) = self.exception_in(line, was_indented) {
            self.end_traceback(time, kind, line);
        } else {
            self.add_other(line, was_indented);
            return false;
        }
        true
    }

    pub fn into_errors(self) -> impl Iterator<Item = Error> {
        self.errors.into_iter().filter(|error| !LAUNCHER_EXCEPTIONS.contains(&error.kind.as_str()))
    }

    /// Takes note that the next line has another writer, and so is no part of the latest exception's message.
    pub fn end_message(&mut self) {
        if !matches!(self.after_error, Sequel::Stacks { .. }) {
            self.after_error = Sequel::Unrelated;
        }
    }

    fn begin_traceback(&mut self) {
        if self.open == 0 {
            self.frames.clear();
        }
        self.open += 1;
        self.after_error = Sequel::Unrelated;
    }

    fn begin_stacks(&mut self, time: Timestamp, what: &str) {
        let is_signal = what.chars().all(|it| it.is_ascii_alphabetic() || it == ' ' || it == '-') && what.len() < 30;
        let kind = if is_signal { what } else { "Fatal Python error" };
        let lines = vec![shortened(&format!("{FATAL}{what}"), LONGEST_EXCEPTION_LINE)];
        self.errors.push(Error { lines, ..Error::new(Source::Python, time, kind, what) });
        self.after_error = Sequel::Stacks { in_current_thread: true };
    }

    fn add_frame(&mut self, frame: Frame) {
        let (Sequel::Stacks { in_current_thread }, Some(error)) = (self.after_error, self.errors.last_mut()) else {
            return self.frames.push(frame);
        };
        let is_place = error.place.is_none() && !frame.is_in_a_library();
        if in_current_thread && (is_place || error.lines.len() <= MOST_FRAMES) {
            if is_place {
                error.place = Some(frame.place());
            }
            error.lines.extend(frame.lines);
        }
    }

    fn add_other(&mut self, line: &str, was_indented: bool) {
        if let Some(frame) = self.frames.last_mut()
            && was_indented
            && frame.lines.len() == 1
            && line.starts_with("    ")
        {
            frame.lines.push(shortened(line, LONGEST_FRAME_LINE));
        }
        match (&mut self.after_error, self.errors.last_mut()) {
            (Sequel::Stacks { in_current_thread }, _) if line.ends_with("(most recent call first):") => {
                *in_current_thread = !line.starts_with("Thread");
            }
            (Sequel::Message(1..), _) if line == NCCL_REASON => self.after_error = Sequel::NcclReason,
            (Sequel::NcclReason, Some(error)) => {
                self.after_error = Sequel::Unrelated;
                if !line.trim().is_empty() {
                    let reason = shortened(line, LONGEST_EXCEPTION_LINE);
                    error.is_consequence |= !is_own(&error.kind, &error.text) && is_consequence(&error.kind, &reason);
                    error.text = shortened(&format!("{}: NCCL: {reason}", error.kind), LONGEST_TEXT);
                    error.lines.extend([NCCL_REASON.to_owned(), reason]);
                }
            }
            (Sequel::Message(left @ 1..), Some(error)) => {
                *left -= 1;
                let is_open = !error.is_consequence && !is_own(&error.kind, &error.text);
                if is_open && !line.starts_with(' ') && is_consequence(&error.kind, line) {
                    error.is_consequence = true;
                    error.lines.push(shortened(line, LONGEST_EXCEPTION_LINE));
                }
            }
            _ => {}
        }
    }

    /// The type of the exception, if this line ends a traceback. The start of that may have been cut off.
    fn exception_in<'a>(&self, line: &'a str, was_indented: bool) -> Option<&'a str> {
        let name = line.split_once(':').map_or(line, |(name, _)| name);
        let is_name = name.chars().all(|it| it.is_ascii_alphanumeric() || "_.<>".contains(it));
        let class = name.rsplit('.').next()?;
        let is_error = class.ends_with("Error") || class.ends_with("Exception");
        let is_class = class.starts_with(|it: char| it.is_ascii_alphabetic()) && class.contains(char::is_lowercase);
        let follows_frames = was_indented && !self.frames.is_empty();
        let ends_one = if is_error { self.open > 0 || follows_frames } else { self.open > 0 && follows_frames };
        (is_name && is_class && ends_one && name.len() <= LONGEST_NAME).then_some(name)
    }

    fn end_traceback(&mut self, time: Timestamp, name: &str, line: &str) {
        let class = name.rsplit('.').next().unwrap_or(name);
        let place = self.frames.iter().rposition(|frame| !frame.is_in_a_library()).or(self.frames.len().checked_sub(1));
        let error = Error {
            place: place.and_then(|position| self.frames.get(position)).map(Frame::place),
            lines: self.traceback(place, line),
            is_consequence: is_consequence(class, line),
            ..Error::new(Source::Python, time, class, line.get(name.len() - class.len()..).unwrap_or(line))
        };
        self.open = self.open.saturating_sub(1);
        if self.open == 0 {
            self.frames.clear();
        }
        self.after_error = Sequel::Unrelated;
        match (std::mem::take(&mut self.next_exception), self.errors.last_mut()) {
            (Relation::Ignored, _) => return,
            // Cleaning up after its own error, a process found that its peers had gone.
            (Relation::Chained, Some(first)) if error.is_consequence && !first.is_consequence => return,
            (Relation::Chained, Some(first)) if first.text.contains(KILLED_DATA_LOADER) => return,
            (Relation::Chained, Some(first)) => {
                *first = Error { time: first.time, is_consequence: first.is_consequence, ..error };
            }
            (Relation::Chained | Relation::Unrelated, _) => self.errors.push(error),
        }
        // A framework's own exception may give its reason only many lines later.
        if name != class {
            self.after_error = Sequel::Message(MOST_MESSAGE_LINES);
        }
    }

    /// The innermost frames, and the one at `place`.
    fn traceback(&self, place: Option<usize>, exception: &str) -> Vec<String> {
        let first_kept = self.frames.len().saturating_sub(MOST_FRAMES);
        let mut lines = vec![HEADER.to_owned()];
        for (position, frame) in self.frames.iter().enumerate() {
            if position >= first_kept || Some(position) == place {
                lines.extend_from_slice(&frame.lines);
            } else if lines.last().is_some_and(|last| last != "  ...") {
                lines.push("  ...".to_owned());
            }
        }
        lines.push(shortened(exception, LONGEST_EXCEPTION_LINE));
        lines
    }
}

impl Frame {
    /// Reads `  File "train.py", line 9, in main`.
    fn parse(line: &str) -> Option<Self> {
        let (path, rest) = line.strip_prefix("  File \"")?.split_once("\", line ")?;
        let (number, function) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit()).unwrap_or(rest.len()));
        // The end of a long path says the most.
        let end = path.get(path.ceil_char_boundary(path.len().saturating_sub(LONGEST_FRAME_LINE))..)?;
        let lines = vec![format!("  File \"{end}\", line {number}{}", shortened(function, LONGEST_NAME))];
        Some(Self { path: path.to_owned(), line_number: number.parse().ok()?, lines })
    }

    fn is_in_a_library(&self) -> bool {
        is_library(&self.path)
    }

    fn place(&self) -> String {
        let file = self.path.rsplit('/').next().unwrap_or_default();
        format!("{}:{}", shortened(file, LONGEST_NAME), self.line_number)
    }
}
