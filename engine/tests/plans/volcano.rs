//! The actions and events of docs/volcano.md.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::gangs::with_a_broken_gang;
use crate::manifests::{MASTER, WORKER, volcano, with, yaml};
use crate::pods;
use crate::story::Story;

/// Each action, and where it leaves a master and two pairs of workers after one worker has failed.
const ACTIONS: [(&str, &str); 8] = [
    ("RestartJob", "Running attempt=1 restarts=1 created=5"),
    ("RestartTask", "Running restarts=1 created=4"),
    ("RestartPartition", "Running restarts=1 created=2"),
    ("RestartPod", "Running restarts=1 created=1"),
    ("AbortJob", "Aborted AbortJobOnPodFailed"),
    ("ResumeJob", "Running"),
    ("TerminateJob", "Terminated TerminateJobOnPodFailed"),
    ("CompleteJob", "Completed CompleteJobOnPodFailed"),
];

fn with_policy(workers: u32, policy: &str) -> Value {
    with(volcano(workers), &format!("policies: [{{{policy}}}]"))
}

#[test]
fn each_action_by_policy() {
    let mut text = String::new();
    for (action, expected) in ACTIONS {
        let mut job = Story::running(with_policy(4, &format!("event: PodFailed, action: {action}")));
        text += &job.exit(WORKER, 1).carry_on().expect(expected).titled(action);
    }
    assert_snapshot!(text);
}

#[test]
fn each_action_by_policy_after_a_timeout() {
    let mut text = String::new();
    for (action, expected) in ACTIONS {
        let mut job = Story::running(with_policy(4, &format!("event: PodFailed, action: {action}, timeout: 1m")));
        job.exit(WORKER, 1).wait(59).expect("Running");
        text += &job.wait(1).carry_on().expect(expected).titled(action);
    }
    assert_snapshot!(text);
}

#[test]
fn each_action_by_command() {
    let mut text = String::new();
    for (action, expected) in [
        ("RestartJob", "Running attempt=1 restarts=1 created=2"),
        ("RestartTask", "Running"),
        ("RestartPartition", "Running"),
        ("RestartPod", "Running"),
        ("AbortJob", "Aborted AbortJobOnCommand"),
        ("ResumeJob", "Running"),
        ("TerminateJob", "Terminated TerminateJobOnCommand"),
        ("CompleteJob", "Completed CompleteJobOnCommand"),
    ] {
        let mut job = Story::running(volcano(1));
        text += &job.command(action).carry_on().expect(expected).titled(action);
        assert_eq!(job.cluster.all("Command").count(), 0);
    }
    assert_snapshot!(text);
}

#[test]
fn an_aborted_job_obeys_only_a_resume_and_does_not_run_ended_pods_again() {
    let mut job = Story::running(with(volcano(1), "ttlSecondsAfterFinished: 10"));
    job.exit(WORKER, 0).forget().command("AbortJob").expect("Aborting AbortJobOnCommand").terminate();
    job.command("RestartJob").wait(60).expect("Aborted AbortJobOnCommand").expect_pods(&[WORKER]);
    job.command("ResumeJob").run_all().expect("Running attempt=1 created=1");
    assert_snapshot!(job.exit(MASTER, 0).expect("Completed AllPodsEnded attempt=1 created=1").text());
}

#[test]
fn a_command_for_an_earlier_namesake_or_a_finished_job_is_only_deleted() {
    let mut job = Story::running(volcano(1));
    job.command_for("earlier", "TerminateJob").expect("Running").exit(WORKER, 0).exit(MASTER, 0);
    job.command("RestartJob").expect("Completed AllPodsEnded");
    assert_eq!(job.cluster.all("Command").count(), 0);
    assert_snapshot!(job.text());
}

/// Takes a job with a policy through steps, after which the policy must have aborted it for the given cause. With a
/// timeout it must take a minute longer.
#[track_caller]
fn aborts(trigger: &str, cause: &str, start: fn(Value) -> Story, steps: fn(&mut Story) -> &mut Story) -> String {
    let mut text = String::new();
    for timeout in ["", ", timeout: 1m"] {
        let policy = format!("{trigger}, action: AbortJob{timeout}");
        let mut job = start(with_policy(1, &policy));
        steps(&mut job).terminate();
        if !timeout.is_empty() {
            job.wait(55);
            assert_ne!(job.common()["phase"], "Suspended", "{}", job.text());
            job.wait(5).terminate();
        }
        assert_eq!(job.cluster.job["status"]["state"]["phase"], "Aborted", "{}", job.text());
        assert_eq!(job.common()["reason"], format!("AbortJobOn{cause}"));
        assert_eq!(job.cluster.job["status"]["retryCount"].as_u64().unwrap_or(0), 0);
        text += &job.titled(&policy);
    }
    text
}

fn pending(manifest: Value) -> Story {
    let mut job = Story::created(manifest);
    job.forget();
    job
}

fn restarted_by_the_kubelet(mut manifest: Value) -> Story {
    let worker = &mut manifest["spec"]["tasks"][1];
    worker["template"]["spec"]["restartPolicy"] = json!("OnFailure");
    worker["maxRetry"] = json!(2);
    Story::running(manifest)
}

#[test]
fn the_event_pod_failed_includes_what_a_node_ends_or_turns_away() {
    let evicted = aborts("event: PodFailed", "PodFailed", Story::running, |job| job.fail(WORKER, "Evicted", "low"));
    let rejected = aborts("event: PodFailed", "PodFailed", pending, |job| job.fail(WORKER, "OutOfcpu", "full"));
    assert_snapshot!(evicted + &rejected);
}

#[test]
fn an_exit_code_matches_only_itself() {
    let mut other = Story::running(with_policy(1, "exitCode: 3, action: AbortJob"));
    other.exit(WORKER, 4).expect("Running");
    let matched = aborts("exitCode: 3", "ExitCode3", Story::running, |job| job.exit(WORKER, 3));
    assert_snapshot!(matched + &other.titled("another code"));
}

#[test]
fn the_event_pod_evicted() {
    let started = aborts("event: PodEvicted", "PodEvicted", Story::running, |job| job.delete(WORKER));
    let unstarted = aborts("event: PodEvicted", "PodEvicted", pending, |job| job.delete(WORKER));
    assert_snapshot!(started + &unstarted);
}

#[test]
fn the_event_task_completed() {
    assert_snapshot!(aborts("event: TaskCompleted", "TaskCompleted", Story::running, |job| job.exit(WORKER, 0)));
}

#[test]
fn the_event_task_failed() {
    assert_snapshot!(aborts("event: TaskFailed", "TaskFailed", restarted_by_the_kubelet, |job| {
        job.exit(WORKER, 1).expect("Running").exit(WORKER, 1)
    }));
}

#[test]
fn the_event_unknown() {
    assert_snapshot!(aborts("event: Unknown", "Unknown", with_a_broken_gang, |job| job));
}

#[test]
fn any_event_includes_task_completed() {
    let failed = aborts("event: '*'", "PodFailed", Story::running, |job| job.exit(WORKER, 1));
    let completed = aborts("event: '*'", "TaskCompleted", Story::running, |job| job.exit(WORKER, 0));
    assert_snapshot!(failed + &completed);
}

#[test]
fn the_event_pod_pending_needs_a_timeout() {
    let mut text = String::new();
    for (timeout, expected) in [("", "Pending"), (", timeout: 1m", "Aborted AbortJobOnPodPending")] {
        let policy = format!("event: PodPending, action: AbortJob{timeout}");
        let mut job = pending(with_policy(1, &policy));
        job.run(MASTER).wait(58).expect("Pending").wait(1).terminate().expect(expected);
        text += &job.titled(&policy);
    }
    assert_snapshot!(text);
}

#[test]
fn a_timeout_ends_when_the_replica_runs_again() {
    let mut job = Story::running(with_policy(1, "event: PodEvicted, action: AbortJob, timeout: 1m"));
    assert_snapshot!(job.delete(WORKER).carry_on().wait(120).expect("Running disruptions=1 created=1").text());
}

#[test]
fn a_scale_down_and_the_deletion_of_a_pod_that_succeeded_raise_nothing() {
    let mut job = Story::running(with_policy(2, "event: PodEvicted, action: AbortJob"));
    job.edit(&format!("tasks: {}", volcano(1)["spec"]["tasks"])).terminate().exit(WORKER, 0).delete(WORKER);
    assert_snapshot!(job.expect("Running").expect_pods(&[MASTER]).text());
}

#[test]
fn with_no_policy_a_failed_pod_stays_and_a_deleted_one_is_replaced() {
    let mut job = Story::running(volcano(1));
    job.exit(WORKER, 1).expect("Running").delete(MASTER).carry_on().expect("Running disruptions=1 created=1");
    assert_snapshot!(job.expect_pods(&[MASTER, WORKER]).text());
}

#[test]
fn a_tasks_policy_comes_before_the_jobs() {
    let mut manifest = with_policy(1, "event: PodFailed, action: TerminateJob");
    manifest["spec"]["tasks"][1]["policies"] = yaml("[{event: PodFailed, action: RestartPod}]");
    let mut job = Story::running(manifest);
    job.exit(WORKER, 1).run_all().expect("Running restarts=1 created=1").exit(MASTER, 1).terminate();
    assert_snapshot!(job.expect("Terminated TerminateJobOnPodFailed restarts=1 created=1").text());
}

#[test]
fn the_restart_that_reaches_max_retry_fails_the_job() {
    let mut job = Story::running(with_policy(1, "event: PodFailed, action: RestartJob"));
    job.exit(WORKER, 1).carry_on().forget().exit(WORKER, 1).carry_on().exit(WORKER, 1).terminate();
    assert_eq!(job.cluster.job["status"]["retryCount"], 3);
    assert_snapshot!(job.expect("Failed BackoffLimitExceeded attempt=2 restarts=2 created=2").text());
}

#[test]
fn recovery_restarts_what_no_policy_matches() {
    let mut job =
        Story::running(with(with_policy(1, "exitCode: 3, action: TerminateJob"), "runPolicy: {recovery: {}}"));
    job.exit(WORKER, 1).run_all().expect("Running restarts=1 created=1").exit(WORKER, 3).terminate();
    assert_snapshot!(job.expect("Terminated TerminateJobOnExitCode3 restarts=1 created=1").text());
}

#[test]
fn the_minimums_decide_the_outcome() {
    let rows: [(&str, &[i32], &str); 4] = [
        ("minSuccess: 1", &[0], "Completed MinSuccessReached"),
        ("{minAvailable: 1, minSuccess: 2}", &[0, 1], "Failed MinSuccessNotReached"),
        ("minAvailable: 1", &[0, 1], "Completed AllPodsEnded"),
        ("minAvailable: 1", &[1, 1], "Failed MinAvailableNotReached"),
    ];
    let mut text = String::new();
    for (minimums, codes, expected) in rows {
        let mut job = Story::running(with(volcano(1), minimums));
        for (pod, &code) in [WORKER, MASTER].into_iter().zip(codes) {
            job.exit(pod, code);
        }
        text += &job.terminate().expect(expected).titled(minimums);
    }
    assert_snapshot!(text);
}

#[test]
fn a_task_waits_for_the_one_that_it_depends_on() {
    let mut manifest = volcano(1);
    manifest["spec"]["tasks"][0]["dependsOn"] = json!({ "name": ["worker"] });
    let mut job = Story::created(manifest);
    job.pod(WORKER, "finds no node", |pod, _| pods::unschedulable(pod)).expect_message("master waits for worker");
    assert_snapshot!(job.expect("Pending created=1").run_all().expect("Running created=2").text());
}
