//! The part of a Workload's status that is the operator's to write.

use serde_json::json;
use trainyard_e2e::{Ban, Json};

use super::{admit, admitted, evict, namespace, queued_job, report, state, wait_state, workload};

#[test]
fn readiness_is_reported_at_the_start_and_around_each_restart() {
    let ns = namespace();
    let job = queued_job().run_policy(json!({"recovery": {"restart": "Job"}})).create(&ns);
    let workload = workload(&ns);
    admit(&workload, "spot", &json!({}));
    job.wait_for("/status/replicaStatuses/Worker/pending", 2);
    assert!(workload.get().condition("PodsReady").is_null());
    ns.run_pods(3);
    wait_state(&workload, "PodsReady", "True Started");

    let pods = ["j-master-0", "j-worker-0", "j-worker-1"].map(|pod| ns.kubelet(pod));
    pods[0].exit(1);
    for pod in &pods {
        pod.replacement();
    }
    wait_state(&workload, "PodsReady", "False WaitForRecovery");
    ns.run_pods(3);
    assert_eq!(state(&wait_state(&workload, "PodsReady", "True Recovered"), "Admitted"), "True Admitted");
}

#[test]
fn a_preempted_job_gives_its_quota_back_in_one_patch_once_its_pods_have_gone_and_resumes_at_no_cost() {
    let ns = namespace();
    let limits = json!({"backoffLimit": 0, "recovery": {"disruptionLimit": 1}});
    let (job, workload) = admitted(&ns, &queued_job().run_policy(limits));
    let straggler = ns.kubelet("j-worker-1");
    straggler.slow_to_stop();
    evict(&workload, "Preempted");
    ns.wait_names("pods", &["j-worker-1"]);
    job.wait_contains("/status/message", "waiting in Kueue's queue team: to make room");
    ns.settle();
    assert_eq!(state(&workload.get(), "QuotaReserved"), "True QuotaReserved");

    straggler.finish_shutdown(0);
    let released = wait_state(&workload, "QuotaReserved", "False Pending");
    let given_back = ["Admitted", "PodsReady", "Requeued", "Evicted"].map(|type_| state(&released, type_));
    assert_eq!(given_back, ["False NoReservation", "False WaitForStart", "True Preempted", "True Preempted"]);
    assert!(released.at("/status/admission").is_null());
    assert!(released.at("/status/accumulatedPastExecutionTimeSeconds").as_u64() >= Some(60));

    admit(&workload, "reserved", &json!({}));
    ns.run_pods(3);
    wait_state(&workload, "PodsReady", "True Started");
    assert!(ns.list("pods").iter().all(|pod| pod.at("/spec/nodeSelector") == &json!({"pool": "reserved"})));
    // The one disruption that the job may have is still to spare.
    ns.kubelet("j-worker-0").evict().replacement().run();
    ns.kubelet("j-master-0").succeed();
    let status = job.wait_condition("Succeeded")["status"].clone();
    assert_eq!(
        json!([status["restarts"], status["disruptions"], status["failures"][0]["reason"]]),
        json!([null, 2, "Preempted"])
    );
}

#[test]
fn each_reason_for_an_eviction_gets_the_answer_that_lets_kueue_queue_the_job_again() {
    let ns = namespace();
    let (job, workload) = (queued_job().create(&ns), workload(&ns));
    for (reason, requeued) in [
        ("NodeFailures", "True NodeFailures"),
        ("PodsReadyTimeout", "False PodsReadyTimeout"),
        ("AdmissionCheck", "False AdmissionCheck"),
        ("ClusterQueueStopped", "False ClusterQueueStopped"),
        ("LocalQueueStopped", "False LocalQueueStopped"),
        ("Deactivated", "False Deactivated"),
        ("DeactivatedDueToMaximumExecutionTimeExceeded", "False Deactivated"),
    ] {
        admit(&workload, "spot", &json!({}));
        ns.wait_count("pods", 3);
        report(&workload, &[("DeactivationTarget", "True", "Limit", "")], json!({}));
        evict(&workload, reason);
        let released = wait_state(&workload, "QuotaReserved", "False Pending");
        assert_eq!(state(&released, "Requeued"), requeued);
        assert!(released.condition("DeactivationTarget").is_null() && ns.list("pods").is_empty());
    }
    report(&workload, &[], json!({"requeueState": {"count": 1, "requeueAt": "2030-01-01T00:00:00Z"}}));
    job.wait_contains("/status/message", "it queues again at 2030-01-01T00:00:00Z");
}

#[test]
fn a_deactivated_workload_stops_its_job_at_once_and_outlasts_an_edit_and_a_suspension() {
    let ns = namespace();
    let (job, workload) = admitted(&ns, &queued_job());
    let uid = workload.patch(json!({"spec": {"active": false}})).uid().to_owned();
    ns.wait_count("pods", 0);
    job.wait_contains("/status/message", "its Workload is deactivated");
    job.scale(3);
    ns.cli("suspend j", "").exits(0);
    job.wait_condition("Suspended");
    ns.settle();
    assert_eq!(workload.get().uid(), uid);
}

#[test]
fn a_workload_that_is_evicted_while_it_waits_needs_no_release() {
    let ns = namespace();
    let (job, workload) = (queued_job().create(&ns), workload(&ns));
    evict(&workload, "Deactivated");
    ns.settle();
    assert!(workload.get().condition("Requeued").is_null() && job.get().at("/status/failures").is_null());
}

#[test]
fn the_quota_is_freed_when_the_last_pod_of_a_finished_job_has_stopped_and_never_asked_for_again() {
    for (code, finished) in [(0, "True Succeeded"), (1, "True Failed")] {
        let ns = namespace();
        let (job, workload) =
            admitted(&ns, &queued_job().restart_policy("Never").run_policy(json!({"cleanPodPolicy": "None"})));
        ns.kubelet("j-worker-0").succeed();
        ns.kubelet("j-master-0").exit(code);
        job.wait("end", |job| job.at("/status/completionTime").is_string());
        ns.settle();
        assert!(workload.get().condition("Finished").is_null());
        ns.kubelet("j-worker-1").succeed();
        wait_state(&workload, "Finished", finished);
        workload.delete();
        ns.settle();
        assert!(ns.list("workloads").is_empty());
    }
}

#[test]
fn a_user_s_suspension_deletes_the_workload_once_the_pods_have_gone() {
    let ns = namespace();
    let (job, first) = admitted(&ns, &queued_job());
    let straggler = ns.kubelet("j-worker-1");
    straggler.slow_to_stop();
    assert_eq!(ns.cli("suspend j", "").exits(0).err, "");
    ns.wait_names("pods", &["j-worker-1"]);
    ns.settle();
    assert_eq!(ns.list("workloads").len(), 1);
    straggler.finish_shutdown(0);
    first.wait_gone();
    ns.cli("resume j", "").exits(0);
    workload(&ns);
    job.wait_for("/status/message", "0/3 pods running; waiting in Kueue's queue team");
}

#[test]
fn a_write_that_kueue_s_webhook_refuses_is_shown_and_sent_again() {
    let ns = namespace();
    let (job, workload) = (queued_job().create(&ns), workload(&ns));
    admit(&workload, "spot", &json!({}));
    let probe =
        ["patch", "workload", workload.name(), "--subresource=status", "--type=merge", r#"--patch={"status":{"x":1}}"#];
    let ban = Ban { operation: "UPDATE", resource: "workloads/status", reason: "Forbidden", probe: &probe }.impose(&ns);
    ns.run_pods(3);
    job.wait_contains("/status/message", "3/3 pods running; cannot update Workload");
    ban.delete();
    wait_state(&workload, "PodsReady", "True Started");
}

#[test]
fn an_eviction_stops_the_pods_that_a_finished_job_has_left_running() {
    let ns = namespace();
    let (job, workload) = admitted(&ns, &queued_job().run_policy(json!({"cleanPodPolicy": "None"})));
    ns.kubelet("j-master-0").succeed();
    job.wait_condition("Succeeded");
    evict(&workload, "Preempted");
    for pod in ["j-worker-0", "j-worker-1"] {
        ns.pod(pod).wait("be stopped", |pod| pod.at("/spec/activeDeadlineSeconds").is_number());
        ns.kubelet(pod).fail("DeadlineExceeded", "");
    }
    wait_state(&workload, "Finished", "True Succeeded");
}
