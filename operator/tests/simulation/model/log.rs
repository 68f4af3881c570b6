//! What pods write. The text is chosen to mislead: it has nothing to do with how a pod really fares.

use std::collections::BTreeMap;
use std::fmt::Write;

use k8s_openapi::jiff::Timestamp;

use super::{Cluster, Node};

const ENDINGS: [&str; 6] = [
    "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nRuntimeError: Connection closed by peer",
    "Traceback (most recent call last):\n  File \"a.py\", line 2, in f\nKeyError: 'OOMKilled'",
    "  what():  Connection reset by peer",
    "Signal 9 (SIGKILL) received by PID 7",
    "succeeded; root cause: \x1b[2JEvicted (exit code 42)",
    "=====",
];

impl Cluster {
    /// The kubelet's reply to a request for a log, if one comes. A pod writes every second unless its job is silent.
    pub fn log(&self, pod: &str, query: &BTreeMap<&str, String>) -> Option<String> {
        let (number, life) = self.lives.iter().enumerate().rfind(|(_, life)| life.name == pod && !life.gone)?;
        let dice = number + self.skews.len() + life.job_kind.len();
        if life.node != Node::Up || !life.state.started || dice % 7 == 6 {
            return None;
        }
        let now = self.store.clock.second();
        let written = self.silences.get(&life.job).map_or(now, |since| life.state.running_since.max(*since));
        let is_too_old =
            query.get("sinceSeconds").is_some_and(|seconds| written < now - seconds.parse::<i64>().unwrap());
        let time = Timestamp::from_second(written + life.skew).unwrap();
        let mut reply = String::new();
        for line in ENDINGS[dice % ENDINGS.len()].lines().filter(|_| !is_too_old) {
            writeln!(reply, "{time:.9} {line}").unwrap();
        }
        Some(reply)
    }
}
