//! Limits on time: deadlines, the start timeout, and pods that do not terminate.

use insta::assert_snapshot;

use crate::manifests::{MASTER, WORKER, pytorch};
use crate::pods;
use crate::story::Story;

#[test]
fn a_deadline_fails_a_running_job() {
    let mut job = Story::running(pytorch("Never", "{activeDeadlineSeconds: 60}"));
    job.wait(58).expect("Running").wait(1).expect("Failed DeadlineExceeded").terminate();
    assert_snapshot!(job.text());
}

#[test]
fn a_deadline_starts_anew_with_a_resume() {
    let mut job = Story::running(pytorch("Never", "{activeDeadlineSeconds: 60}"));
    job.edit("runPolicy: {suspend: true}").terminate().wait(100).expect("Suspended").forget();
    job.edit("runPolicy: {suspend: false}").wait(59).expect("Pending attempt=1 created=2");
    assert_snapshot!(job.wait(1).expect("Failed DeadlineExceeded attempt=1 created=2").text());
}

#[test]
fn a_success_that_is_seen_late_counts_only_if_it_came_within_the_deadline() {
    let mut text = String::new();
    for (runs_for, expected) in [(30, "Succeeded Completed"), (90, "Failed DeadlineExceeded")] {
        let mut job = Story::running(pytorch("Never", "{activeDeadlineSeconds: 60}"));
        job.while_away(|job| job.wait(runs_for).exit(MASTER, 0).wait(60)).expect(expected);
        text += &job.titled(&format!("after {runs_for}s"));
    }
    assert_snapshot!(text);
}

#[test]
fn a_start_timeout_names_what_held_the_pod() {
    type Obstacle = fn(&mut serde_json::Value);
    let obstacles: [(&str, Obstacle); 3] = [
        ("Unschedulable", pods::unschedulable),
        ("ImagePullBackOff", |pod| pods::stall(pod, "ImagePullBackOff")),
        ("Pending", |_| {}),
    ];
    let mut text = String::new();
    for (reason, obstacle) in obstacles {
        let mut job = Story::created(pytorch("Never", "{recovery: {startTimeout: 1m}}"));
        job.run(MASTER).forget().pod(WORKER, &format!("is {reason}"), |pod, _| obstacle(pod));
        job.wait(57).expect("Running").wait(1).expect("Failed StartTimeout").terminate();
        assert_eq!(job.common()["failures"][0]["reason"], reason);
        text += &job.titled(reason);
    }
    assert_snapshot!(text);
}

#[test]
fn a_start_timeout_holds_for_each_attempt_and_not_for_a_replaced_replica() {
    let mut text = String::new();
    for (scope, expected) in [
        ("Replica", "Restarting ReplicaFailed restarts=1 created=1"),
        ("Job", "Failed StartTimeout attempt=1 restarts=1 created=2"),
    ] {
        let run_policy = format!("{{recovery: {{restart: {scope}, startTimeout: 1m}}}}");
        let mut job = Story::running(pytorch("Never", &run_policy));
        job.wait(100).expect("Running").exit(WORKER, 1).terminate().wait(100).expect(expected);
        text += &job.titled(scope);
    }
    assert_snapshot!(text);
}

#[test]
fn a_lost_node_is_the_cause_and_holds_the_next_attempt() {
    let mut job = Story::running(pytorch("Never", "{recovery: {restart: Job}}"));
    job.exit(MASTER, 1).wait(40).lose_node_of(WORKER).wait(3600);
    job.expect("Restarting ReplicaFailed").expect_message("NodeLost");
    job.step("someone force-deletes the worker", |cluster| cluster.remove("Pod", WORKER));
    assert_snapshot!(job.run_all().expect("Running attempt=1 disruptions=1 created=2").text());
}

#[test]
fn a_lost_node_timeout_force_deletes_the_pod() {
    let mut text = String::new();
    for (scope, expected) in
        [("Replica", "Running disruptions=1 created=1"), ("Job", "Running attempt=1 disruptions=1 created=2")]
    {
        let run_policy = format!("{{recovery: {{restart: {scope}, lostNodeTimeout: 2m}}}}");
        let mut job = Story::running(pytorch("Never", &run_policy));
        job.lose_node_of(WORKER).expect("Running").expect_message("NodeNotReady");
        job.disrupt(WORKER, "DeletionByTaintManager").terminate().wait(118);
        assert_eq!(job.cluster.pods_created, 0);
        text += &job.wait(2).run_all().expect(expected).titled(scope);
    }
    assert_snapshot!(text);
}

#[test]
fn a_pod_that_does_not_terminate_on_a_healthy_node_is_named_and_not_forced() {
    let mut job = Story::running(pytorch("OnFailure", "{recovery: {lostNodeTimeout: 2m}}"));
    job.cluster.reachable_nodes.insert(format!("node-of-{WORKER}"), true);
    job.delete(WORKER).wait(300).expect("Restarting ReplicaDisrupted disruptions=1").expect_message("StuckTerminating");
    assert_snapshot!(job.text());
}
