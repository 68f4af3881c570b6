//! The four restart policies and `backoffLimit`, without `recovery`.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use trainyard_e2e::{Exit, Json, namespace};

use super::{Job, causes, charges, conditions, is_stopped, seconds, times_made, trio_pods};

#[test]
fn under_never_a_failure_fails_the_job_and_stops_the_survivors_with_their_logs() {
    let ns = namespace();
    let (job, [master, _, worker]) = Job::trio().restart_policy("Never").running(&ns);
    worker.exit(Exit::code(1).message("Traceback:\n  train.py, line 7\nValueError: bad shape\n"));
    let failed = job.wait_condition("Failed");
    assert_eq!(
        failed.condition("Failed")["message"],
        "PyTorchJob j failed: a replica failed; root cause: j-worker-1 on node-0: Error (exit code 1): \
         Traceback:\n  train.py, line 7\nValueError: bad shape"
    );
    assert!(failed.text("/status/message").contains("... ValueError: bad shape"));
    let stopped = master.wait("be stopped", is_stopped);
    assert_eq!(stopped.text("/spec/containers/0/terminationMessagePolicy"), "FallbackToLogsOnError");
    master.fail("DeadlineExceeded", "Pod was active on the node longer than the specified deadline");
    let after = job.wait_for("/status/replicaStatuses/Master/active", json!(null));
    assert_eq!(after.at("/status/replicaStatuses/Worker"), failed.at("/status/replicaStatuses/Worker"));
    let masters = after.at("/status/replicaStatuses/Master");
    assert!(masters["failed"].is_null(), "{masters}");
    assert_eq!((ns.names("pods").len(), causes(&after)), (3, vec!["j-worker-1 Error".to_owned()]));
}

#[test]
fn under_never_a_deleted_pod_fails_the_job_unless_it_had_not_started() {
    let ns = namespace();
    let job = Job::trio().restart_policy("Never").create(&ns);
    let [_, worker, _] = trio_pods(&ns);
    worker.delete();
    let worker = worker.replacement();
    assert_eq!(charges(&job.get()), [0, 0, 0]);
    worker.run().delete();
    assert_eq!(causes(&job.wait_condition("Failed")), ["j-worker-0 Deleted"]);
}

#[test]
fn under_exit_code_a_code_below_128_fails_the_job_and_clears_restarting() {
    let ns = namespace();
    let (job, [_, worker, _]) = Job::trio().restart_policy("ExitCode").running(&ns);
    let worker = worker.exit(137).replacement();
    assert_eq!(conditions(&job.get()), "Created=True Restarting=True");
    worker.exit(1);
    let failed = job.wait_condition("Failed");
    assert_eq!(conditions(&failed), "Created=True Running=False Failed=True");
    assert_eq!(failed.condition("Failed")["reason"], "PyTorchJobFailed");
    assert!(failed["status"]["completionTime"].is_string());
    assert_eq!(failed.at("/status/replicaStatuses/Worker/failed"), 1);
}

#[test]
fn a_backoff_limit_of_two_allows_two_replacements_the_second_after_a_delay() {
    let ns = namespace();
    let (job, [_, worker, _]) =
        Job::trio().restart_policy("ExitCode").run_policy(json!({"backoffLimit": 2})).running(&ns);
    let second = worker.exit(137).replacement();
    let failed_again = Timestamp::now();
    let third = second.exit(137).replacement();
    assert!(Timestamp::now() >= seconds(failed_again, 1));
    third.exit(137);
    let failed = job.wait_condition("Failed");
    assert_eq!((charges(&failed), failed.text("/status/reason")), ([0, 2, 0], "BackoffLimitExceeded"));
    ns.settle();
    assert_eq!((times_made(&ns, "j-worker-0"), third.get().uid()), (3, third.uid()));
}

#[test]
fn restarts_by_the_kubelet_count_even_after_their_pod_is_replaced() {
    for policy in ["OnFailure", "Always"] {
        let ns = namespace();
        let (job, [master, worker, _]) =
            Job::trio().restart_policy(policy).run_policy(json!({"backoffLimit": 3})).running(&ns);
        assert_eq!(worker.get().text("/spec/restartPolicy"), policy);
        worker.restarted(2, 1);
        job.wait_for("/status/restarts", 2);
        worker.delete();
        worker.replacement().run();
        job.wait_condition("Running");
        master.restarted(1, 1);
        assert_eq!(charges(&job.wait_condition("Failed")), [0, 3, 1]);
    }
}

#[test]
fn a_pod_that_a_node_shutdown_left_failed_is_replaced_for_free() {
    let ns = namespace();
    let job = Job::new("XGBoostJob", &[("Master", 1), ("Worker", 2)]).restart_policy("OnFailure");
    let (job, [_, worker, _]) = job.run_policy(json!({"backoffLimit": 0})).running(&ns);
    worker.fail("Terminated", "Pod was terminated in response to imminent node shutdown.").replacement().run();
    let state = job.wait_condition("Running");
    assert_eq!((charges(&state), causes(&state)), ([0, 0, 1], vec!["j-worker-0 Terminated".to_owned()]));
}

#[test]
fn an_evicted_master_that_exits_0_has_not_succeeded_and_is_replaced() {
    let ns = namespace();
    let (job, [master, ..]) = Job::trio().running(&ns);
    master.slow_to_stop().evict().finish_shutdown(0).replacement().run();
    let state = job.wait_condition("Running");
    assert_eq!((charges(&state), causes(&state)), ([0, 0, 1], vec!["j-master-0 EvictionByEvictionAPI".to_owned()]));
}

#[test]
fn a_peer_that_dies_in_the_wake_of_an_oom_kill_is_not_the_cause() {
    let ns = namespace();
    let (job, [master, _, worker]) = Job::trio().restart_policy("ExitCode").running(&ns);
    let killed = Timestamp::now();
    worker.exit(Exit::out_of_memory().at(killed)).replacement();
    master.exit(Exit::code(1).at(seconds(killed, 3)));
    let failed = job.wait_condition("Failed");
    assert_eq!(causes(&failed), ["j-worker-1 OOMKilled"]);
    assert!(failed.text("/status/message").contains("j-worker-1 on node-0: OOMKilled (exit code 137)"));
}

#[test]
fn an_oom_kill_that_is_reported_after_the_job_has_failed_becomes_its_cause() {
    let ns = namespace();
    let (job, [master, _, worker]) = Job::trio().restart_policy("Never").running(&ns);
    // By a slow clock, before the pods were made.
    let killed = seconds(Timestamp::now(), -600);
    master.exit(Exit::code(1).at(seconds(killed, 3)));
    let first = job.wait_condition("Failed");
    worker.exit(Exit::out_of_memory().at(killed));
    let revised = job.wait_contains("/status/message", "j-worker-1 on node-0: OOMKilled");
    assert!(revised.condition("Failed").text("/message").contains("OOMKilled"));
    assert_eq!(revised["status"]["completionTime"], first["status"]["completionTime"]);
}
