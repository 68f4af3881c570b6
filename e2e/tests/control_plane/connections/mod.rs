//! Connections that break, watches that fail, and requests that hang.

mod fairness;
mod outages;
mod silence;
mod watches;
mod webhook;

use anyhow::ensure;
use trainyard_e2e::{Job, Operator, eventually};

const ELECT: [&str; 2] = ["--leader-elect", "--leader-election-namespace=trainyard-system"];

/// A job of one pod, named `<name>-worker-0`.
fn single(kind: &str, name: &str) -> Job {
    Job::new(kind, &[("Worker", 1)]).named(name)
}

#[track_caller]
fn wait_leader(operator: &Operator) {
    eventually("the operator to lead", || {
        ensure!(operator.metric("trainyard_leader", &[]) > 0.0);
        Ok(())
    });
}

#[track_caller]
fn wait_log(operator: &Operator, part: &str) {
    eventually(&format!("{part:?} in the log"), || {
        ensure!(operator.logs().contains(part));
        Ok(())
    });
}
