//! Jobs whose status and pods another operator left behind.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::cluster::{DAY, merge};
use crate::manifests::{MASTER, WORKER, dask, pytorch, volcano};
use crate::pods;
use crate::story::Story;

/// Each pod's name, and its exit code unless it still runs.
type Pods<'a> = &'a [(&'a str, Option<i32>)];

/// A job with this status, and with pods that have none of Trainyard's annotations.
fn inherited(mut manifest: Value, status: Value, pods: Pods<'_>) -> Story {
    manifest["status"] = status;
    let mut job = Story::new(manifest);
    let now = job.cluster.now;
    for &(name, code) in pods {
        let spec = json!({ "restartPolicy": "Never", "containers": [{ "name": "main" }] });
        job.cluster.create(json!({ "kind": "Pod", "metadata": { "name": name }, "spec": spec }));
        let pod = job.cluster.get("Pod", name);
        pods::run(pod, now);
        if let Some(code) = code {
            pods::end(pod, code, now);
        }
    }
    job.forget().wait(60).begin();
    job
}

fn midnight() -> String {
    format!("{DAY}00:00:00Z")
}

#[test]
fn kubeflows_operator() {
    let running: Pods<'_> = &[(MASTER, None), (WORKER, None)];
    let rows: [(&str, Pods<'_>, &str); 6] = [
        ("Created", &[], "Pending created=2"),
        ("Running", running, "Running"),
        ("Restarting", &[(MASTER, None)], "Running created=1"),
        ("Suspended", &[], "Suspended"),
        ("Succeeded", &[], "Succeeded"),
        ("Failed", &[(MASTER, None), (WORKER, Some(1))], "Failed"),
    ];
    let mut text = String::new();
    for (type_, pods, expected) in rows {
        let condition = json!({
            "type": type_, "status": "True", "reason": format!("PyTorchJob{type_}"), "message": "as it was left",
            "lastTransitionTime": midnight(), "lastUpdateTime": midnight(),
        });
        let counts = json!({ "Master": { "active": 1 }, "Worker": {} });
        let status = json!({ "conditions": [condition], "replicaStatuses": counts, "startTime": midnight() });
        let manifest = pytorch("Never", &format!("{{suspend: {}}}", type_ == "Suspended"));
        text += &inherited(manifest, status, pods).expect(expected).titled(type_);
    }
    assert_snapshot!(text);
}

#[test]
fn dasks_operator() {
    let running: Pods<'_> = &[("j-scheduler", None), ("j-default-worker-0", None), ("j-runner", None)];
    let rows: [(&str, Pods<'_>, &str); 4] = [
        ("JobCreated", &[], "Pending created=2"),
        ("Running", running, "Running"),
        ("Successful", &[("j-runner", Some(0))], "Succeeded"),
        ("Failed", &[("j-runner", Some(1))], "Failed"),
    ];
    let mut text = String::new();
    for (stage, pods, expected) in rows {
        let status = json!({ "jobStatus": stage, "clusterName": "j", "startTime": midnight() });
        text += &inherited(dask(), status, pods).expect(expected).titled(stage);
    }
    assert_snapshot!(text);
}

#[test]
fn volcanos_controller() {
    let running: Pods<'_> = &[(MASTER, None), (WORKER, None)];
    let rows: [(&str, Pods<'_>, &str); 10] = [
        ("Pending", &[], "Pending restarts=1 created=2"),
        ("Running", running, "Running restarts=1"),
        ("Restarting", &[], "Pending attempt=1 restarts=1 created=2"),
        ("Aborting", running, "Aborted AbortJob restarts=1"),
        ("Aborted", &[], "Aborted AbortJob restarts=1"),
        ("Completing", running, "Completed CompleteJob restarts=1"),
        ("Completed", &[(MASTER, Some(0)), (WORKER, Some(0))], "Completed restarts=1"),
        ("Terminating", running, "Terminated TerminateJob restarts=1"),
        ("Terminated", &[], "Terminated TerminateJob restarts=1"),
        ("Failed", &[(WORKER, Some(1))], "Failed restarts=1"),
    ];
    let mut text = String::new();
    for (phase, pods, expected) in rows {
        let mut status = json!({ "minAvailable": 2, "retryCount": 1, "version": 2 });
        merge(&mut status, &json!({ "state": { "phase": phase, "lastTransitionTime": midnight() } }));
        text += &inherited(volcano(1), status, pods).terminate().expect(expected).titled(phase);
    }
    assert_snapshot!(text);
}

#[test]
fn a_wiped_status_is_rebuilt_from_the_pods() {
    let mut job = Story::running(pytorch("Never", "{recovery: {restart: Job}}"));
    job.exit(WORKER, 1).carry_on().forget().step("the status is wiped", |cluster| cluster.job["status"] = Value::Null);
    assert_snapshot!(job.expect("Running attempt=1").text());
}
