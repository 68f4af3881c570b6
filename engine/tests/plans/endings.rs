//! What ends a job, and what becomes of its pods afterwards.

use serde_json::Value;

use crate::manifests::{MASTER, WORKER, dask, pytorch, volcano};
use crate::pods;
use crate::story::Story;

fn is_stopped(job: &mut Story, pod: &str) -> bool {
    pods::must_stop(job.cluster.get("Pod", pod))
}

#[test]
fn an_injected_container_gets_two_minutes_after_the_job_s_end() {
    for (code, outcome) in [(0, "Succeeded Completed"), (1, "Failed ReplicaFailed")] {
        let mut job = Story::running(pytorch("Never", "{}"));
        job.pod(MASTER, "gets a collector", pods::inject).exit(MASTER, code).expect(outcome).wait(119);
        assert!(!is_stopped(&mut job, MASTER));
        assert!(is_stopped(job.wait(1), MASTER));
    }
}

#[test]
fn an_injected_container_beside_a_worker_that_finishes_late_gets_its_two_minutes_too() {
    let mut job = Story::running(pytorch("Never", "{}"));
    job.pod(WORKER, "gets a collector", pods::inject).exit(MASTER, 0).wait(180).exit(WORKER, 0).wait(119);
    assert!(!is_stopped(&mut job, WORKER));
    assert!(is_stopped(job.wait(1), WORKER));
}

#[test]
fn a_worker_may_finish_after_the_job_has_succeeded_but_not_crash_again() {
    let mut job = Story::running(pytorch("OnFailure", "{}"));
    job.exit(WORKER, 1).exit(MASTER, 0).expect("Succeeded Completed restarts=1").wait(600);
    assert!(!is_stopped(&mut job, WORKER));
    assert!(is_stopped(job.exit(WORKER, 1), WORKER));
}

#[test]
fn a_worker_that_has_not_started_two_minutes_after_the_job_has_succeeded_is_deleted() {
    let mut job = Story::created(pytorch("Never", "{}"));
    job.run(MASTER).exit(MASTER, 0).wait(119).expect_pods(&[MASTER, WORKER]).wait(1).expect_pods(&[MASTER]);
}

#[test]
fn a_failed_job_has_no_active_pod_once_they_have_stopped() {
    let mut job = Story::running(pytorch("Never", "{}"));
    let active = |job: &Story| job.common()["replicaStatuses"]["Master"]["active"].clone();
    assert_eq!(active(job.exit(WORKER, 1)), 1);
    assert_eq!(active(job.terminate()), Value::Null);
}

#[test]
fn a_fatal_exit_code_is_the_cause_though_a_peer_failed_first() {
    for scope in ["Replica", "Job"] {
        let run_policy = format!("{{recovery: {{restart: {scope}, fatalExitCodes: [42]}}}}");
        let mut job = Story::running(pytorch("Never", &run_policy));
        job.while_away(|job| job.exit(WORKER, 1).exit(MASTER, 42)).wait(5);
        assert_eq!(job.common()["reason"], "FatalExitCode");
        job.expect_message("root cause: j-master-0 on node-of-j-master-0: Error (exit code 42)");
        let failures = job.common()["failures"].as_array().unwrap();
        assert_eq!(failures.last().unwrap()["exitCode"], 42, "{scope}");
    }
}

#[test]
fn a_pod_that_its_kubelet_rejects_is_replaced_at_no_cost_unless_no_node_would_take_it() {
    for reason in ["NodePorts", "TaintToleration", "VolumeAttachmentLimitExceeded", "AReasonOfNextYear"] {
        let mut job = Story::created(pytorch("Never", "{}"));
        job.forget().fail(WORKER, reason, "Pod was rejected").run_all().expect("Running created=1");
    }
    let mut job = Story::created(pytorch("Never", "{}"));
    job.forget().fail(WORKER, "SysctlForbidden", "Pod was rejected").expect("Failed ReplicaFailed");
}

#[test]
fn a_container_s_own_restart_policy_is_refused_in_words_by_a_kind_of_each_shape() {
    for (mut manifest, container) in [
        (pytorch("Never", "{}"), "/spec/pytorchReplicaSpecs/Worker/template/spec/containers/0"),
        (volcano(1), "/spec/tasks/1/template/spec/containers/0"),
        (dask(), "/spec/job/spec/containers/0"),
    ] {
        manifest.pointer_mut(container).unwrap()["restartPolicy"] = "Always".into();
        Story::created(manifest).expect_message("containers[0].restartPolicy").expect_pods(&[]);
    }
}
