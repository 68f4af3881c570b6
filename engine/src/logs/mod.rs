//! The text of a container's log: what to ask for, and what the reply says. Nothing here knows a job's state.
//!
//! A log is a user's text, of any size and with any bytes in it. Every read is bounded, and all that is kept of one is
//! free of control characters.

mod error;
mod launcher;
mod lines;
mod memory;
mod native;
mod pattern;
mod read;
mod signs;
#[cfg(test)]
mod tests;
mod traceback;
mod track;

pub(crate) use self::error::is_quoted_from;
pub use self::error::{Error, find_error, last_word, says_something};
pub(crate) use self::launcher::{KILLED, fatal_signal};
pub(crate) use self::lines::shortened;
pub use self::memory::Logs;
pub(crate) use self::memory::{Output, Reading, Tail};
pub use self::pattern::{Match, Pattern};
pub use self::read::{Answer, LogRead};
pub(crate) use self::read::{Part, Question, Run, Witness, WitnessExit};
pub(crate) use self::signs::is_library;
pub(crate) use self::track::StepTrack;
