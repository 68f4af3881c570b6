//! A job's time limit passes while the operator cannot see that the job has kept it.

use anyhow::ensure;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;
use trainyard_e2e::{Cluster, Json, Namespace, Object, Operator, eventually};

use super::single;

/// Long enough for a loaded machine to break the connections and play the kubelet within it.
const LIMIT: i64 = 15;

/// A job that must start within the limit and has not, and one that must end within it and runs.
fn timed_jobs(ns: &Namespace, operator: &Operator) -> [Object; 2] {
    let started = || operator.metric("trainyard_job_start_seconds_count", &[]);
    let started_before = started();
    let start_timeout = json!({"recovery": {"startTimeout": format!("{LIMIT}s")}});
    let starts = single("PyTorchJob", "starts").run_policy(start_timeout).create(ns);
    let ends = single("PyTorchJob", "ends").run_policy(json!({"activeDeadlineSeconds": LIMIT})).create(ns);
    starts.wait_for("/status/replicaStatuses/Worker/pending", 1);
    ns.kubelet("ends-worker-0").run();
    // A start is counted when its pass has ended, so no reply is on its way then.
    eventually("the start to be counted", || {
        ensure!(started() > started_before);
        Ok(())
    });
    [starts, ends]
}

/// Has both jobs keep their limits, and waits until those have passed.
fn keep_the_limits(ns: &Namespace, jobs: &[Object; 2]) {
    ns.kubelet("starts-worker-0").run();
    ns.kubelet("ends-worker-0").succeed();
    for job in jobs {
        let began: Timestamp = job.get().text("/status/startTime").parse().unwrap();
        eventually("the limit to pass", || {
            ensure!(Timestamp::now() > began + SignedDuration::from_secs(LIMIT));
            Ok(())
        });
    }
}

fn assert_neither_is_blamed(ns: &Namespace, [starts, ends]: &[Object; 2]) {
    ends.wait_condition("Succeeded");
    let running = starts.wait_condition("Running");
    assert!(running.items("/status/failures").is_empty(), "{running:#}");
    assert_eq!(ns.pods_made()["starts-worker-0"], 1);
}

#[test]
fn limits_that_are_kept_while_connections_are_refused_or_watches_stall_fail_no_job() {
    let cluster = Cluster::start();
    let (operator, relay) = Operator::behind_relay(&cluster, &["--enable-scheme=pytorchjob"]);

    let ns = cluster.namespace();
    let jobs = timed_jobs(&ns, &operator);
    relay.disconnect();
    keep_the_limits(&ns, &jobs);
    relay.accept().unwrap();
    assert_neither_is_blamed(&ns, &jobs);

    let ns = cluster.namespace();
    let jobs = timed_jobs(&ns, &operator);
    relay.stall_responses();
    keep_the_limits(&ns, &jobs);
    assert_neither_is_blamed(&ns, &jobs);
    assert_eq!(operator.logs().matches("listed again").count(), 1, "two jobs share one list");
}
