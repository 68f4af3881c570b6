//! Starting the container's command, and learning how it ended.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, iter};

use nix::libc::POSIX_SPAWN_SETSID;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};

use crate::heap::original_environment;
use crate::options::CommandLine;

/// The variable that tells the command its attempt.
pub const ATTEMPT: &str = "TRAINYARD_ATTEMPT";
/// The exit code that container runtimes give to a command that cannot be started.
pub const START_ERROR_CODE: i32 = 128;

/// Starts the command as a child. The error is a message for the user.
pub fn spawn(command: &CommandLine, attempt: u32) -> Result<Pid, String> {
    try_spawn(command, attempt).map_err(|error| start_error(command, &error))
}

/// The standard library would pass the agent's blocked signals on to the child.
fn try_spawn(command: &CommandLine, attempt: u32) -> io::Result<Pid> {
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(&SigSet::empty())?;
    attributes.set_sigdefault(&SigSet::all())?;
    // In the agent's session, a script's `kill 0` would reach the agent and be taken for the kubelet's SIGTERM.
    let own_session = PosixSpawnFlags::from_bits_retain(POSIX_SPAWN_SETSID.into());
    attributes
        .set_flags(own_session | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;

    let inherited = original_environment().filter(|(name, _)| name != ATTEMPT);
    let variables = inherited.map(|(name, value)| [name, value].join("=".as_ref()));
    let variables = c_strings(variables.chain([format!("{ATTEMPT}={attempt}").into()]))?;
    let words = c_strings(iter::once(&command.program).chain(&command.arguments).cloned())?;
    let program = CString::new(command.program.clone().into_vec())?;
    Ok(posix_spawnp(&program, &PosixSpawnFileActions::init()?, &attributes, &words, &variables)?)
}

fn c_strings(strings: impl Iterator<Item = OsString>) -> io::Result<Vec<CString>> {
    strings.map(|string| Ok(CString::new(string.into_vec())?)).collect()
}

/// Replaces the agent with the command. It returns only if that fails, with a message for the user.
pub fn exec(command: &CommandLine) -> String {
    let error = Command::new(&command.program).args(&command.arguments).env_clear().envs(original_environment()).exec();
    start_error(command, &error)
}

fn start_error(command: &CommandLine, error: &io::Error) -> String {
    format!("cannot start {:.1024}: {error}", command.program.to_string_lossy())
}

/// Reaps every zombie. If `command` is among them, it returns its exit code or 128 plus its signal.
pub fn reap(command: Option<Pid>) -> Option<i32> {
    let mut code = None;
    // The `waitpid` of nix would lose the status of a process that a real-time signal has ended.
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        if command == Some(Pid::from_raw(pid.as_raw_nonzero().get())) {
            code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        }
    }
    code
}
