//! The program `trainyard-agent`, which copies itself into a pod and there runs the main container's command.

mod agent;
mod clients;
mod command;
mod heap;
mod namespace;
mod oom;
mod options;
mod processes;
mod ranks;
mod shared_memory;
mod stacks;
mod termination;

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, process};

use trainyard_agent::protocol::LOG_PREFIX;

use crate::agent::Agent;
use crate::namespace::Namespace;
use crate::options::{Invocation, Options, USAGE};

fn main() {
    process::exit(match Invocation::parse(env::args_os().skip(1)) {
        Some(Invocation::Install(dir)) => match install(&dir) {
            Ok(()) => 0,
            Err(error) => {
                say(format_args!("cannot install the agent in {}: {error}", dir.display()));
                1
            }
        },
        Some(Invocation::Run(options)) => run(&options),
        None => {
            say(USAGE);
            2
        }
    })
}

/// The copy is renamed into place, because an init container may run again, and a running program cannot be written.
fn install(dir: &Path) -> io::Result<()> {
    let unfinished = dir.join("agent.new");
    fs::copy(env::current_exe()?, &unfinished)?;
    fs::set_permissions(&unfinished, Permissions::from_mode(0o755))?;
    fs::rename(unfinished, dir.join("agent"))
}

fn run(options: &Options) -> i32 {
    let Some(namespace) = Namespace::own() else {
        return step_aside(options, "the agent is not process 1 of a container");
    };
    let Some(attempt) = env::var(command::ATTEMPT).ok().and_then(|attempt| attempt.parse().ok()) else {
        return step_aside(options, format_args!("{} is not a number", command::ATTEMPT));
    };
    heap::tune();
    match Agent::new(options, namespace, attempt) {
        Ok(agent) => agent.run(),
        Err(error) => step_aside(options, format_args!("the agent cannot start: {error}")),
    }
}

/// Becomes the command, so that the pod runs as it would without an agent.
fn step_aside(options: &Options, why: impl Display) -> i32 {
    say(format_args!("no restart in place, because {why}"));
    say(command::exec(&options.command));
    command::START_ERROR_CODE
}

/// Writes one line to the container's log. Unlike `eprintln!`, it does not panic when that is closed.
fn say(what: impl Display) {
    let _ = io::stderr().write_all(format!("{LOG_PREFIX}{what}\n").as_bytes());
}
