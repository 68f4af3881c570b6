//! The table "What happens to a replica" of docs/failures.md, cell by cell, and the notes below it.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::manifests::{MASTER, WORKER, kubeflow, pytorch, with};
use crate::pods;
use crate::story::Story;

/// The table's columns: a restart policy and a `runPolicy`.
const COLUMNS: [(&str, &str); 6] = [
    ("Never", "{}"),
    ("OnFailure", "{}"),
    ("Always", "{}"),
    ("ExitCode", "{}"),
    ("Never", "{recovery: {restart: Replica}}"),
    ("OnFailure", "{recovery: {restart: Job}}"),
];

const DISRUPTED: [&str; 6] = [
    "Failed ReplicaDisrupted",
    "Running disruptions=1 created=1",
    "Running disruptions=1 created=1",
    "Running disruptions=1 created=1",
    "Running disruptions=1 created=1",
    "Running attempt=1 disruptions=1 created=2",
];

/// Takes a job of each column through the same steps, lets the nodes catch up, and gives the text of all.
#[track_caller]
fn row(start: fn(Value) -> Story, steps: impl Fn(&mut Story) -> &mut Story, expected: [&str; 6]) -> String {
    let mut text = String::new();
    for ((restart_policy, run_policy), expected) in COLUMNS.into_iter().zip(expected) {
        let mut story = start(pytorch(restart_policy, run_policy));
        steps(&mut story).carry_on().expect(expected);
        text += &story.titled(&format!("{restart_policy} {run_policy}"));
    }
    text
}

fn with_worker_pending(manifest: Value) -> Story {
    let mut story = Story::created(manifest);
    story.run(MASTER).forget();
    story
}

#[test]
fn a_process_exits_with_an_error() {
    let expected = [
        "Failed ReplicaFailed",
        "Running restarts=1",
        "Running restarts=1",
        "Failed PermanentExitCode",
        "Running restarts=1 created=1",
        "Running attempt=1 restarts=1 created=2",
    ];
    assert_snapshot!(row(Story::running, |job| job.exit(WORKER, 1), expected));
}

#[test]
fn a_process_is_killed() {
    let expected = [
        "Failed ReplicaFailed",
        "Running restarts=1",
        "Running restarts=1",
        "Running restarts=1 created=1",
        "Running restarts=1 created=1",
        "Running attempt=1 restarts=1 created=2",
    ];
    assert_snapshot!(row(Story::running, |job| job.exit(WORKER, 137), expected));
}

#[test]
fn a_pod_is_evicted_by_its_node() {
    assert_snapshot!(row(Story::running, |job| job.fail(WORKER, "Evicted", "the node is low on memory"), DISRUPTED));
}

#[test]
fn a_pod_is_preempted() {
    assert_snapshot!(row(Story::running, |job| job.disrupt(WORKER, "PreemptionByScheduler"), DISRUPTED));
}

#[test]
fn a_master_that_is_deleted_and_exits_0_has_not_succeeded() {
    assert_snapshot!(row(Story::running, |job| job.delete(MASTER), DISRUPTED));
}

#[test]
fn a_pod_is_lost_while_no_operator_watches() {
    assert_snapshot!(row(Story::running, |job| job.while_away(|job| job.delete(WORKER).terminate()), DISRUPTED));
}

#[test]
fn a_pod_is_deleted_before_it_starts() {
    assert_snapshot!(row(with_worker_pending, |job| job.delete(WORKER), ["Running created=1"; 6]));
}

#[test]
fn a_pod_is_turned_away_by_its_node() {
    let expected = ["Running created=1"; 6];
    assert_snapshot!(row(with_worker_pending, |job| job.fail(WORKER, "OutOfcpu", "too little cpu"), expected));
}

#[test]
fn a_pod_is_removed_by_a_scale_down() {
    let two_workers = |job| Story::running(with(job, "pytorchReplicaSpecs: {Worker: {replicas: 2}}"));
    assert_snapshot!(row(two_workers, |job| job.edit("pytorchReplicaSpecs: {Worker: {replicas: 1}}"), ["Running"; 6]));
}

#[test]
fn pods_are_removed_by_a_suspension() {
    assert_snapshot!(row(Story::running, |job| job.edit("runPolicy: {suspend: true}"), ["Suspended"; 6]));
}

#[test]
fn an_eviction_for_the_pods_own_storage_limit_is_a_failure() {
    let mut job = Story::running(pytorch("Never", "{recovery: {}}"));
    job.fail(WORKER, "Evicted", "usage of the volume exceeds the limit")
        .expect("Restarting ReplicaFailed restarts=1 created=1");
    assert_snapshot!(job.text());
}

#[test]
fn an_init_containers_failure_is_retried_under_exit_code() {
    let setup = "pytorchReplicaSpecs: {Worker: {template: {spec: {initContainers: [{name: setup, image: setup}]}}}}";
    let mut job = with_worker_pending(with(pytorch("ExitCode", "{}"), setup));
    job.pod(WORKER, "fails in its init container", |pod, now| pods::fail_in_init(pod, 1, now));
    assert_snapshot!(job.run_all().expect("Running restarts=1 created=1").text());
}

#[test]
fn a_replica_that_succeeded_is_not_run_again() {
    let mut job = Story::running(pytorch("OnFailure", "{}"));
    job.exit(WORKER, 0).delete(WORKER).expect("Running").expect_pods(&[MASTER]);
    assert_snapshot!(job.exit(MASTER, 0).expect("Succeeded Completed").text());
}

#[test]
fn an_injected_container_does_not_hold_up_the_outcome() {
    let mut job = Story::running(kubeflow("JAXJob", &["Worker"]));
    job.pod(WORKER, "has an injected container", pods::inject).exit(WORKER, 0).expect("Succeeded Completed");
    job.wait(180).terminate().expect("Succeeded Completed");
    assert!(pods::has_ended(job.cluster.get("Pod", WORKER)));
    assert_snapshot!(job.text());
}

#[test]
fn retries_wait_longer_each_time_until_the_backoff_limit() {
    let mut job = Story::running(pytorch("ExitCode", "{backoffLimit: 3}"));
    job.exit(WORKER, 137).expect("Restarting ReplicaFailed restarts=1 created=1").run_all();
    job.exit(WORKER, 137).expect("Restarting ReplicaFailed restarts=2 created=1").wait(1).run_all();
    job.exit(WORKER, 137).wait(1).expect("Restarting ReplicaFailed restarts=3 created=2").wait(1).run_all();
    job.exit(WORKER, 137).terminate().expect("Failed BackoffLimitExceeded restarts=3 created=3");
    assert_snapshot!(job.text());
}

#[test]
fn ten_minutes_of_running_reset_the_retry_delay() {
    let mut job = Story::running(pytorch("ExitCode", "{}"));
    job.exit(WORKER, 137).run_all().forget().wait(601).exit(WORKER, 137);
    assert_snapshot!(job.expect("Restarting ReplicaFailed restarts=2 created=1").text());
}

#[test]
fn limits_and_fatal_codes_fail_the_job() {
    type Mishap = fn(&mut Story) -> &mut Story;
    let (crash, preempt): (Mishap, Mishap) =
        (|job| job.exit(WORKER, 42), |job| job.disrupt(WORKER, "PreemptionByScheduler"));
    let rows = [
        ("OnFailure", "{backoffLimit: 1}", crash, "Failed BackoffLimitExceeded restarts=1"),
        ("Never", "{backoffLimit: 0, recovery: {}}", crash, "Failed BackoffLimitExceeded"),
        ("Never", "{backoffLimit: 0, recovery: {restart: Job}}", crash, "Failed BackoffLimitExceeded"),
        ("Never", "{backoffLimit: 0, recovery: {}}", preempt, "Running disruptions=1 created=1"),
        ("Never", "{recovery: {disruptionLimit: 0}}", preempt, "Failed DisruptionLimitExceeded"),
        ("Never", "{recovery: {restart: Job, disruptionLimit: 0}}", preempt, "Failed DisruptionLimitExceeded"),
        ("Never", "{recovery: {fatalExitCodes: [42]}}", crash, "Failed FatalExitCode"),
        ("OnFailure", "{recovery: {fatalExitCodes: [42]}}", crash, "Failed FatalExitCode"),
        ("Never", "{recovery: {restart: Job, fatalExitCodes: [42]}}", crash, "Failed FatalExitCode"),
    ];
    let mut text = String::new();
    for (restart_policy, run_policy, mishap, expected) in rows {
        let mut job = Story::running(pytorch(restart_policy, run_policy));
        text += &mishap(&mut job).carry_on().expect(expected).titled(&format!("{restart_policy} {run_policy}"));
    }
    assert_snapshot!(text);
}

#[test]
fn an_earlier_failure_that_is_reported_late_becomes_the_root_cause() {
    let mut text = String::new();
    for (run_policy, expected) in
        [("{}", "Failed ReplicaFailed"), ("{recovery: {restart: Job}}", "Running attempt=1 restarts=1 created=2")]
    {
        let mut job = Story::running(pytorch("Never", run_policy));
        let earlier = job.wait(5).cluster.now;
        job.exit(MASTER, 1).pod(WORKER, "is reported to have died first", |pod, _| pods::end(pod, 137, earlier));
        job.carry_on().expect(expected);
        assert_eq!(job.common()["failures"][0]["pod"], WORKER);
        text += &job.titled(run_policy);
    }
    assert_snapshot!(text);
}

#[test]
fn an_operator_that_was_away_goes_by_the_order_of_exits() {
    let mut text = String::new();
    for (exits, expected) in
        [([(MASTER, 0), (WORKER, 1)], "Succeeded Completed"), ([(WORKER, 1), (MASTER, 0)], "Failed ReplicaFailed")]
    {
        let [(first, first_code), (second, second_code)] = exits;
        let mut job = Story::running(pytorch("Never", "{}"));
        job.while_away(|job| job.exit(first, first_code).exit(second, second_code)).expect(expected);
        text += &job.titled(&format!("{first} first"));
    }
    assert_snapshot!(text);
}

#[test]
fn recovery_can_come_from_the_annotation() {
    let mut manifest = pytorch("Never", "{}");
    manifest["metadata"]["annotations"] = json!({ "trainyard.dev/recovery": "restart: Job" });
    let mut job = Story::running(manifest);
    assert_snapshot!(job.exit(WORKER, 1).carry_on().expect("Running attempt=1 restarts=1 created=2").text());
}

#[test]
fn dynamic_tensorflow_workers_may_fail_until_none_is_left() {
    let dynamic = "{enableDynamicWorker: true, tfReplicaSpecs: {Worker: {replicas: 2}}}";
    let mut job = Story::running(with(kubeflow("TFJob", &["Worker"]), dynamic));
    job.delete(WORKER).carry_on().exit("j-worker-1", 1).expect("Running disruptions=1 created=1");
    assert_snapshot!(job.exit(WORKER, 1).expect("Failed NoReplicaLeft disruptions=1 created=1").text());
}
