//! The command line, as a user runs it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::{Namespace, OrFail, eventually, eventually_within};
use crate::sandbox::Run;

/// A `trainyard` command that has been started. It is killed when dropped.
pub struct Trainyard {
    child: std::process::Child,
    streams: TempDir,
}

/// How a `trainyard` command ended.
#[derive(Debug)]
pub struct Ended {
    /// Its exit code.
    pub code: i32,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

impl Namespace {
    /// Starts `trainyard` in this namespace, with arguments that are separated by spaces and a standard input.
    #[track_caller]
    pub fn cli(&self, arguments: &str, input: impl AsRef<[u8]>) -> Trainyard {
        Trainyard::start(self.trainyard().args(["-n", self.name()]).args(arguments.split(' ')), input)
    }

    /// A kubeconfig for this namespace, whose user has Kubernetes' own role `edit` in it and nothing else.
    #[track_caller]
    pub fn editor(&self) -> PathBuf {
        self.kubectl(&["create", "serviceaccount", "editor"]);
        let account = format!("--serviceaccount={}:editor", self.name());
        self.kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", &account]);
        let kubeconfig = self.cluster().kubeconfig_of(self.name(), "editor").or_fail();
        let kubectl =
            |arguments: &[&str]| self.cluster().kubectl().env("KUBECONFIG", &kubeconfig).args(arguments).run();
        kubectl(&["config", "set-context", "--current", "--namespace", self.name()]).or_fail();
        eventually("the role to hold", || kubectl(&["auth", "can-i", "create", "pytorchjobs"]));
        kubeconfig
    }
}

impl Trainyard {
    const PATIENCE: std::time::Duration = std::time::Duration::from_mins(3);

    /// Starts a command with this standard input.
    #[track_caller]
    pub fn start(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut start = || {
            let streams = TempDir::new()?;
            let path = |name| streams.path().join(name);
            fs::write(path("in"), input.as_ref())?;
            command
                .stdin(File::open(path("in"))?)
                .stdout(File::create(path("out"))?)
                .stderr(File::create(path("err"))?);
            anyhow::Ok(Self { child: command.spawn()?, streams })
        };
        start().or_fail()
    }

    /// Waits until it has printed this on either stream.
    #[track_caller]
    pub fn wait_printed(&self, part: &str) -> &Self {
        eventually_within(Self::PATIENCE, &format!("trainyard to print {part:?}"), || {
            ensure!(self.printed().contains(part), self.printed());
            Ok(self)
        })
    }

    /// Presses Ctrl-C.
    #[track_caller]
    pub fn interrupt(self) -> Ended {
        Command::new("sh").args(["-c", r#"kill -s INT "$0""#, &self.child.id().to_string()]).run().or_fail();
        self.end()
    }

    /// Waits for its end.
    #[track_caller]
    pub fn end(mut self) -> Ended {
        let status = eventually_within(Self::PATIENCE, "trainyard to end", || {
            self.child.try_wait()?.with_context(|| self.printed())
        });
        Ended { code: status.code().unwrap_or(-1), out: self.stream("out"), err: self.stream("err") }
    }

    /// Waits for its end, which must have this exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Ended {
        let ended = self.end();
        assert_eq!(ended.code, code, "{}{}", ended.out, ended.err);
        ended
    }

    /// Waits for it to end with an error of one line, which must have this in it.
    #[track_caller]
    pub fn refuses(self, part: &str) {
        let Ended { err, .. } = self.exits(2);
        assert!(err.contains(part) && err.lines().count() == 1, "{err}");
    }

    /// What it has printed so far, on both streams.
    pub fn printed(&self) -> String {
        self.stream("out") + &self.stream("err")
    }

    fn stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Trainyard {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
