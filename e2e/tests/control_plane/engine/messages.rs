//! "Why is my job stuck?", and edits that unstick it.

use serde_json::json;
use trainyard_e2e::{Ban, Exit, Json, namespace};

use super::{Job, charges, run_all, trio_pods};

#[test]
fn a_quota_refusal_is_in_the_status_until_the_quota_is_raised() {
    let ns = namespace();
    let limit = |pods: u32| json!({"hard": {"pods": pods.to_string()}});
    let quota =
        ns.create(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": limit(1)}));
    quota.wait_for("/status/hard/pods", "1");
    let job = Job::trio().create(&ns);
    job.wait_contains("/status/message", "exceeded quota: q");
    job.wait_event("FailedCreatePod");
    assert!(ns.kubectl(&["get", "training"]).contains("exceeded quota"));
    quota.patch(json!({"spec": limit(3)}));
    run_all(&job, &trio_pods(&ns));
}

#[test]
fn an_admission_policy_s_refusal_is_a_wait_not_a_failure() {
    let ns = namespace();
    let probe = &["run", "probe", "--image=x"];
    let binding = Ban { operation: "CREATE", resource: "pods", reason: "Invalid", probe }.impose(&ns);
    let job = Job::trio().create(&ns);
    assert_eq!(job.wait_contains("/status/message", Ban::MESSAGE).text("/status/phase"), "Pending");
    binding.delete();
    run_all(&job, &trio_pods(&ns));
}

#[test]
fn pods_with_one_cause_make_one_line_that_goes_when_they_run() {
    let ns = namespace();
    let job = Job::trio().create(&ns);
    let pods = trio_pods(&ns);
    pods[0].waiting("CreateContainerConfigError", "secret \"token\" not found");
    for pod in &pods[1..] {
        pod.unschedulable("0/4 nodes are available: 4 Insufficient nvidia.com/gpu.");
    }
    job.wait_for(
        "/status/message",
        "0/3 pods running; j-master-0: CreateContainerConfigError: secret \"token\" not found; \
         j-worker-0 and 1 more: Unschedulable: 0/4 nodes are available: 4 Insufficient nvidia.com/gpu.",
    );
    job.wait_event("Unschedulable: j-worker-");
    run_all(&job, &pods);
}

#[test]
fn a_volume_that_cannot_be_mounted_is_read_from_the_pod_s_events() {
    let ns = namespace();
    let job = Job::trio().create(&ns);
    let pods = trio_pods(&ns);
    pods[1].waiting("ContainerCreating", "");
    ns.create(&json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "type": "Warning", "reason": "FailedMount",
        "involvedObject": {"kind": "Pod", "namespace": ns.name(), "name": pods[1].name(), "uid": pods[1].uid()},
        "message": "MountVolume.SetUp failed for volume \"code\" : configmap \"code\" not found",
    }));
    job.wait_contains("/status/message", "j-worker-0: FailedMount: MountVolume.SetUp failed");
    run_all(&job, &pods);
}

#[test]
fn a_crash_loop_shows_the_last_line_without_control_characters() {
    let ns = namespace();
    let (job, [_, worker, _]) = Job::trio().running(&ns);
    worker
        .restarted(4, Exit::code(2).message("loading\n\u{1b}[2Jno such file"))
        .waiting("CrashLoopBackOff", "back-off 40s");
    job.wait_contains("/status/message", "j-worker-0: CrashLoopBackOff: Error (exit code 2): no such file");
}

#[test]
fn a_held_back_role_says_what_it_waits_for() {
    let ns = namespace();
    let job = Job::new("MPIJob", &[("Launcher", 1), ("Worker", 2)]).create(&ns);
    ns.kubelet("j-worker-0").run();
    job.wait_for("/status/message", "1/3 pods running; Launcher waits for Worker (1/2 ready)");
}

#[test]
fn a_retry_delay_is_in_the_status_and_the_failed_pod_stays_meanwhile() {
    let ns = namespace();
    let (job, [_, worker, _]) = Job::trio().restart_policy("ExitCode").running(&ns);
    let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime(k8s_openapi::jiff::Timestamp::now());
    job.patch_status(json!({"ledger": {"retry": {"streak": 20, "notBefore": now}}}));
    worker.exit(137);
    let delayed = job.wait_contains("/status/message", "retry 21 is delayed until 20");
    let delay = super::time(&delayed, "/status/ledger/retry/notBefore").duration_since(now.0);
    assert_eq!(delay.as_mins(), 5);
    ns.settle();
    assert_eq!(worker.get().uid(), worker.uid());
}

#[test]
fn a_corrected_image_replaces_the_pods_that_have_not_started() {
    let ns = namespace();
    let job = ns.apply(Job::trio().restart_policy("Never").manifest);
    let [master, first, second] = trio_pods(&ns);
    master.run();
    first.waiting("ErrImagePull", "not found");
    job.wait_contains("/status/message", "1/3 pods running; j-worker-0: ErrImagePull");
    let corrected = Job::trio().restart_policy("Never");
    ns.apply(corrected.each_container(|container| container["image"] = "train:2".into()).manifest);
    for pod in [first, second] {
        assert_eq!(pod.replacement().run().get().text("/spec/containers/0/image"), "train:2");
    }
    assert_eq!(charges(&job.wait_for("/status/message", "3/3 pods running")), [0, 0, 0]);
    assert_eq!(master.get().uid(), master.uid());
}

#[test]
fn a_container_that_keeps_a_failed_pod_running_and_a_silent_node_are_named() {
    let ns = namespace();
    let shipper = json!({"name": "shipper", "image": "shipper:1"});
    let job = Job::trio().restart_policy("Never");
    let job =
        job.each_role(|role| role["template"]["spec"]["containers"].as_array_mut().unwrap().push(shipper.clone()));
    let (job, [master, worker, _]) = job.running(&ns);
    worker.exit_container("pytorch", 3);
    job.wait_contains(
        "/status/message",
        "j-worker-0: ContainerFailed: its other containers still run after Error (exit",
    );
    // All that the node controller changes.
    master.edit(|pod| pod["status"]["conditions"] = json!([{"type": "Ready", "status": "False"}]));
    job.wait_contains("/status/message", "j-master-0: NodeNotReady: node node-0 is not responding");
}
