//! What torchrun, PyTorch's `spawn` and `mpirun` report of the ranks that they started.

use k8s_openapi::jiff::Timestamp;

use super::error::{Error, Source};

/// The kind of the error in which a launcher reports a rank's SIGKILL.
pub const KILLED: &str = "Killed";
/// The kind of the error in which a launcher or Python reports a rank's SIGABRT.
pub const ABORTED: &str = "Aborted";
/// The signals that can end a rank by themselves. Any other is the launcher's own, with which it stops the remaining ranks.
const FATAL_SIGNALS: [Signal; 6] = [
    Signal { number: 4, name: "SIGILL", kind: "Illegal instruction" },
    Signal { number: 6, name: "SIGABRT", kind: ABORTED },
    Signal { number: 7, name: "SIGBUS", kind: "Bus error" },
    Signal { number: 8, name: "SIGFPE", kind: "Floating point exception" },
    Signal { number: 9, name: "SIGKILL", kind: KILLED },
    Signal { number: 11, name: "SIGSEGV", kind: "Segmentation fault" },
];
const REPORT_OPENINGS: [&str; 7] = [
    "] Sending process ",
    "] failed (exitcode: ",
    "Primary job  terminated normally",
    "detected that one or more processes exited",
    "MPI_ABORT was invoked",
    "noticed that process rank",
    "BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES",
];

struct Signal {
    number: u32,
    name: &'static str,
    kind: &'static str,
}

#[derive(Default)]
pub struct Launcher {
    /// The rank that it named last. torchrun lists the one that failed first at the end.
    rank: Option<u32>,
    /// Whether the next line names a signal, since Open MPI 5 breaks its sentence there.
    awaits_signal: bool,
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
        let was_awaited = std::mem::replace(&mut self.awaits_signal, line.trim_end().ends_with(" exited on"));
        let Signal { number, kind, .. } = named_signal(line, was_awaited)?;
        let lines = vec![format!("{kind}: the process exited on signal {number}")];
        let error = Error::new(Source::Launcher, time, kind, &format!("{kind} (signal {number})"));
        Some(Error { rank: self.rank, lines, ..error })
    }
}

/// The name of a signal that a process gets for a fault of its own.
pub fn fatal_signal(number: i32) -> Option<&'static str> {
    let signal = FATAL_SIGNALS.iter().find(|signal| i32::try_from(signal.number) == Ok(number))?;
    (signal.kind != KILLED).then_some(signal.kind)
}

fn named_signal(line: &str, was_awaited: bool) -> Option<&'static Signal> {
    let numbered = |before| {
        let number = number_after(line, before)?;
        FATAL_SIGNALS.iter().find(|signal| signal.number == number)
    };
    if was_awaited {
        numbered("signal ")
    } else if line.contains(") received by PID") {
        numbered("Signal ")
    } else if line.contains("TERMINATED WITH THE EXIT STRING") {
        // MPICH's launcher stops the remaining ranks with SIGKILL, and may then report that.
        numbered("(signal ").filter(|signal| signal.kind != KILLED)
    } else if let Some((_, name)) = line.split_once(" terminated with signal ") {
        FATAL_SIGNALS.iter().find(|signal| signal.name == name.trim_end())
    } else {
        numbered("exited on signal ")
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
