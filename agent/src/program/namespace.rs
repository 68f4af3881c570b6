//! Killing every other process of the container.

use std::path::Path;
use std::{fs, process};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::processes;

/// Proof that the agent is process 1 of a PID namespace, and that `/proc` shows that namespace.
///
/// Anywhere else, a signal to every process would reach other containers or the whole machine.
pub struct Namespace(());

impl Namespace {
    pub fn own() -> Option<Self> {
        let is_first = process::id() == 1 && fs::read_link("/proc/self").is_ok_and(|pid| pid == Path::new("1"));
        is_first.then_some(Self(()))
    }

    /// Sends SIGKILL to all but the agent, and tells whether none of them still lives.
    #[expect(clippy::unused_self, reason = "it is the proof that this is safe")]
    pub fn clear(&self) -> bool {
        // The call fails when there is nobody to signal, and the scan decides in any case.
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        processes::others().is_ok_and(|others| others.is_empty())
    }
}
