//! An operator that a test may kill.

use std::ops::Deref;
use std::process::ExitStatus;
use std::thread;

use anyhow::Context;

use super::{Cluster, OrFail, eventually};
use crate::operator::Process;
use crate::sandbox::Relay;
use crate::sandbox::process::tail;

/// A test's own operator, which also has the methods of [`Process`]. Its log is printed if the test fails.
pub struct Operator {
    process: Process,
    cluster: Cluster,
}

impl Operator {
    /// Starts an operator with more environment variables, and does not wait for it. Most tests want
    /// [`Cluster::operator`].
    #[track_caller]
    pub fn spawn(cluster: &Cluster, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        Self { process: Process::spawn(cluster, flags, environment).or_fail(), cluster: cluster.clone() }
    }

    /// Starts an operator whose connections to the API server the test can break, and waits until it is ready.
    #[track_caller]
    pub fn behind_relay(cluster: &Cluster, flags: &[&str]) -> (Self, Relay) {
        let (process, relay) = Process::spawn_behind_relay(cluster, flags).or_fail();
        let mut operator = Self { process, cluster: cluster.clone() };
        operator.wait_ready();
        (operator, relay)
    }

    /// Waits until `/readyz` passes.
    #[track_caller]
    pub fn wait_ready(&mut self) {
        self.process.wait_ready().or_fail();
    }

    /// Waits until it exits by itself.
    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        eventually("the operator to exit", || self.process.daemon.exit_status().context("it still runs"))
    }

    /// Whether it has not exited.
    pub fn is_running(&mut self) -> bool {
        self.process.daemon.exit_status().is_none()
    }

    /// Its process id, which changes when it restarts.
    pub fn pid(&self) -> u32 {
        self.daemon.pid()
    }

    /// All that it has printed, across restarts.
    pub fn logs(&self) -> String {
        self.daemon.logs()
    }

    /// The sum of the samples of the metric `name` that have all these labels.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let has = |series: &str, (label, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
        };
        let text = self.metrics().or_fail();
        text.lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| labels.iter().all(|label| has(series, label)))
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .sum()
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.process.daemon.kill();
    }

    /// Sends SIGTERM, and waits until it exits.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process.daemon.signal("TERM").or_fail();
        self.wait_exit()
    }

    /// Sends SIGSTOP.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.process.daemon.signal("STOP").or_fail();
    }

    /// Sends SIGCONT.
    #[track_caller]
    pub fn thaw(&mut self) {
        self.process.daemon.signal("CONT").or_fail();
    }

    /// Kills it if it runs, starts it again, and waits until it is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn();
        self.wait_ready();
    }

    /// Kills it if it runs, and starts it again without waiting.
    #[track_caller]
    pub fn respawn(&mut self) {
        self.process.respawn(&self.cluster).or_fail();
    }
}

impl Deref for Operator {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the operator's log\n{}", tail(&self.logs(), 60));
        }
    }
}
