//! What torchrun and Open MPI's `mpirun` report of the ranks that they started.

use k8s_openapi::jiff::Timestamp;

use super::error::{Error, Source};
use super::signs::fatal_signal;

/// The kind of the error in which a launcher reports a rank's SIGKILL.
pub const KILLED: &str = "Killed";
const SIGKILL: i32 = 9;
const REPORT_OPENINGS: [&str; 6] = [
    "] Sending process ",
    "] failed (exitcode: ",
    "Primary job  terminated normally",
    "detected that one or more processes exited",
    "MPI_ABORT was invoked",
    "noticed that process rank",
];

#[derive(Default)]
pub struct Launcher {
    /// The rank that it named last. torchrun lists the one that failed first at the end.
    rank: Option<u32>,
}

impl Launcher {
    /// Whether a line is the start of a launcher's report, and so no longer the program's own output.
    pub fn begins_report(line: &str) -> bool {
        REPORT_OPENINGS.iter().any(|opening| line.contains(opening))
    }

    /// The rank that the launcher saw fail first.
    pub fn failed_rank(&self) -> Option<u32> {
        self.rank
    }

    /// Takes in a line, and gives an error if the line says that a signal has killed a rank.
    pub fn read(&mut self, time: Timestamp, line: &str) -> Option<Error> {
        self.rank = named_rank(line).or(self.rank);
        let by_torchrun = || if line.contains(") received by PID") { number_after(line, "Signal ") } else { None };
        let signal = number_after(line, "exited on signal ").or_else(by_torchrun)?.try_into().ok()?;
        // Any other signal is the launcher's own, with which it stops the remaining ranks.
        let kind = if signal == SIGKILL { KILLED } else { fatal_signal(signal)? };
        let lines = vec![format!("{kind}: the process exited on signal {signal}")];
        let error = Error::new(Source::Launcher, time, kind, &format!("{kind} (signal {signal})"));
        Some(Error { rank: self.rank, lines, ..error })
    }
}

fn named_rank(line: &str) -> Option<u32> {
    let by_torchrun = || number_after(line.strip_prefix("  rank")?.split_once("(local_rank")?.0, ": ");
    let by_process_name =
        || line.trim().strip_prefix("Process name: [")?.rsplit_once(',')?.1.strip_suffix(']')?.parse().ok();
    by_torchrun()
        .or_else(by_process_name)
        .or_else(|| number_after(line, "noticed that process rank "))
        .or_else(|| number_after(line, "MPI_ABORT was invoked on rank "))
}

fn number_after(line: &str, before: &str) -> Option<u32> {
    line.split_once(before)?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}
