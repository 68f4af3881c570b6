//! Only our own objects are touched, and a bad job harms only itself.

use serde_json::json;
use trainyard_e2e::{Json, namespace};

use super::{Job, charges, run_all, trio_pods};

#[test]
fn a_stranger_s_pod_under_our_name_is_reported_and_left_alone() {
    let ns = namespace();
    let labels =
        json!({"training.kubeflow.org/job-name": "j", "training.kubeflow.org/operator-name": "pytorchjob-controller"});
    let stranger = ns.create(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "j-worker-0", "labels": labels},
        "spec": {"containers": [{"name": "pytorch", "image": "other"}]},
    }));
    let before = stranger.get();
    let job = Job::trio().run_policy(json!({"cleanPodPolicy": "All"})).create(&ns);
    job.wait_contains("/status/message", "Pod j-worker-0 already exists and does not belong to this job");
    ns.kubelet("j-worker-1");
    ns.kubelet("j-master-0").succeed();
    job.wait_for("/status/message", "succeeded");
    ns.wait_count("services", 0);
    assert_eq!(ns.wait_names("pods", &["j-worker-0"])[0]["metadata"], before["metadata"]);
}

#[test]
fn a_job_made_again_waits_for_its_namesake_s_pods_and_takes_no_blame_for_them() {
    let ns = namespace();
    let (job, [_, old, _]) = Job::trio().restart_policy("Never").running(&ns);
    old.slow_to_stop();
    job.delete();
    ns.wait_names("pods", &["j-worker-0"]);
    let job = Job::trio().restart_policy("Never").create(&ns);
    job.wait_contains("/status/message", "Pod j-worker-0 already exists and belongs to an earlier job of this name");
    old.finish_shutdown(143).replacement();
    run_all(&job, &trio_pods(&ns));
    assert_eq!(charges(&job.get()), [0, 0, 0]);
}

#[test]
fn a_pod_that_the_api_server_calls_invalid_fails_its_job_with_those_words() {
    let ns = namespace();
    let mounts = json!([{"name": "nowhere", "mountPath": "/data"}]);
    let job = Job::trio().each_container(|container| container["volumeMounts"] = mounts.clone()).create(&ns);
    let failed = job.wait_condition("Failed");
    assert_eq!(failed.condition("Failed")["reason"], "PyTorchJobFailedValidation");
    assert!(failed.text("/status/message").contains("Not found: \"nowhere\""), "{failed:#}");
    assert!(ns.names("pods").is_empty());
}

#[test]
fn a_field_that_kubernetes_does_not_know_is_dropped_and_named() {
    let ns = namespace();
    let stray = json!({"allowPrivilegeEscalation": false, "runAsUser": 7});
    let job = Job::trio().each_role(|role| role["template"]["spec"]["securityContext"] = stray.clone()).create(&ns);
    ns.run_pods(3);
    let running = job.wait_contains("/status/message", "3/3 pods running");
    assert!(running.text("/status/message").contains("spec.securityContext.allowPrivilegeEscalation"), "{running:#}");
    assert_eq!(*ns.pod("j-master-0").get().at("/spec/securityContext"), json!({"runAsUser": 7}));
}

#[test]
fn an_invalid_edit_keeps_the_pods_and_the_job_can_still_succeed() {
    let ns = namespace();
    let (job, [master, worker, _]) = Job::trio().running(&ns);
    job.patch(json!({"metadata": {"annotations": {"trainyard.dev/recovery": "restart: Everything"}}}));
    job.wait_contains("/status/message", "3/3 pods running; the spec is invalid");
    let context = "/spec/pytorchReplicaSpecs/Worker/template/spec/containers/0/securityContext";
    job.patch(json!([
        {"op": "remove", "path": "/metadata/annotations"},
        {"op": "add", "path": context, "value": {"runAsUser": -1}},
    ]));
    worker.delete();
    job.wait_contains("/status/message", "cannot create Pod j-worker-0");
    assert_eq!(ns.names("pods"), ["j-master-0", "j-worker-1"]);
    master.succeed();
    job.wait_condition("Succeeded");
}

#[test]
fn a_job_that_another_controller_manages_gets_no_write() {
    let ns = namespace();
    let job = Job::trio().run_policy(json!({"managedBy": "kueue.x-k8s.io/multikueue"})).create(&ns);
    ns.settle();
    assert!(job.get()["status"].is_null());
    assert_eq!(ns.writes(), []);
}
