//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub const USAGE: &str = "usage: trainyard-agent install DIR | \
                         run --grace SECONDS --termination-file PATH [--clean-shm] -- COMMAND [ARGUMENT...]";

pub enum Invocation {
    Install(PathBuf),
    Run(Options),
}

/// How to run a command.
pub struct Options {
    pub grace: Duration,
    pub termination_file: PathBuf,
    pub cleans_shared_memory: bool,
    pub command: CommandLine,
}

pub struct CommandLine {
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

impl Invocation {
    /// `None` if the words do not follow [`USAGE`].
    pub fn parse(mut words: impl Iterator<Item = OsString>) -> Option<Self> {
        match words.next()?.to_str()? {
            "install" => words.next().filter(|_| words.next().is_none()).map(|dir| Self::Install(dir.into())),
            "run" => Options::parse(words).map(Self::Run),
            _ => None,
        }
    }
}

impl Options {
    fn parse(mut words: impl Iterator<Item = OsString>) -> Option<Self> {
        let (mut grace, mut termination_file, mut cleans_shared_memory) = (None, None, false);
        loop {
            match words.next()?.to_str()? {
                "--grace" => grace = Some(Duration::from_secs(words.next()?.to_str()?.parse().ok()?)),
                "--termination-file" => termination_file = Some(words.next()?.into()),
                "--clean-shm" => cleans_shared_memory = true,
                "--" => break,
                _ => return None,
            }
        }
        let command = CommandLine { program: words.next()?, arguments: words.collect() };
        Some(Self { grace: grace?, termination_file: termination_file?, cleans_shared_memory, command })
    }
}
