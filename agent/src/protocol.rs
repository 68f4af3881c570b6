//! What an agent and its clients say to each other: one JSON value on each line, over TCP on the pod's loopback.
//!
//! Agents in running pods outlive operators. So a later release may add orders, messages and optional fields, which an
//! earlier one ignores, and must raise [`VERSION`] for any other change.

use serde::{Deserialize, Serialize};

/// The version of this protocol.
pub const VERSION: u32 = 1;
/// The port on which an agent listens.
pub const PORT: u16 = 29317;
/// The most bytes in one line. Both sides close a connection that sends more.
pub const LONGEST_LINE: usize = 64 << 10;
/// The exit code of an agent that ends after a stop. It is never 0, which would be taken for the job's success.
pub const STOPPED_CODE: i32 = 143;

/// How each line begins that an agent itself writes to its container's log.
pub const LOG_PREFIX: &str = "trainyard: ";
const MARK_START: &str = "trainyard: attempt ";
const MARK_END: &str = " begins in place";

/// What a client tells an agent. Each may arrive late or more than once.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Order {
    /// This connection is an operator's, so a failure is worth waiting for.
    Attach,
    /// End this attempt, and never run it or an earlier one again.
    Stop(u32),
    /// Run the command as this attempt.
    Start(u32),
    /// No further attempt will come, so exit with the command.
    Release,
    /// Answer with [`Message::Stacks`].
    Stacks,
}

/// What an agent tells its clients. The pod's own code can forge it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Message {
    /// It is sent when a connection opens, and to every connection after each change.
    Report(Report),
    /// The container's ranks.
    Stacks(Vec<Stack>),
}

/// How an agent stands. Whatever a report says stays true, so the latest one is all that a client needs.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The agent's [`VERSION`].
    pub version: u32,
    /// The latest attempt that it has started.
    pub attempt: u32,
    /// How that attempt's command failed, if it did so before any stop.
    pub failure: Option<Failure>,
    /// The latest attempt that it has been told to stop.
    pub refuses: Option<u32>,
    /// The latest attempt that it has stopped: no process of this one or an earlier one is left, or will ever start.
    pub stopped: Option<u32>,
    /// Whether it has been released.
    pub is_released: bool,
}

/// A command's failure.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    /// Its exit code, or 128 plus the signal that ended it.
    pub code: i32,
    /// What a kubelet would call it: `Error`, `OOMKilled` or `StartError`.
    pub reason: String,
    /// What it wrote to its termination file, or why it could not be started.
    pub message: String,
    /// When it ended, in Unix seconds by the node's clock.
    pub time: i64,
    /// How many seconds it had run.
    pub ran: u64,
}

/// Where one rank is.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stack {
    /// The process's id in the container.
    pub pid: u32,
    /// Its rank, if its environment says.
    pub rank: Option<u32>,
    /// The Python frames of its main thread, the innermost first. There are none if they could not be read.
    pub frames: Vec<Frame>,
    /// The process's state as the kernel gives it, such as `disk sleep`.
    pub state: String,
}

/// One call in a stack.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Frame {
    /// The function's name.
    pub function: String,
    /// The whole path of its file.
    pub file: String,
    /// The line that is being run.
    pub line: u32,
}

/// The line with which an agent marks in the log where an attempt begins.
pub fn mark(attempt: u32) -> String {
    format!("{MARK_START}{attempt}{MARK_END}")
}

/// The attempt that a line of a log marks. The mark may follow an unfinished line of the attempt before.
pub fn marked_attempt(line: &str) -> Option<u32> {
    line.strip_suffix(MARK_END)?.rsplit_once(MARK_START)?.1.parse().ok()
}
