//! Pods of several containers: which of them are the work, and what is said of the others.

use serde_json::{Value, json};
use trainyard_e2e::{Ban, Cluster, Json, Kubelet, namespace};

use super::{Job, charges, is_stopped};

fn with_container(job: Job, list: &str, container: &Value) -> Job {
    job.each_role(|role| {
        let containers = role["template"]["spec"].items(&format!("/{list}"));
        role["template"]["spec"][list] = containers.iter().chain([container]).cloned().collect();
    })
}

fn inject_a_container(pod: &Kubelet) {
    pod.edit(|pod| {
        let mut collector = pod["status"]["containerStatuses"][0].clone();
        collector["name"] = "collector".into();
        pod["status"]["containerStatuses"].as_array_mut().unwrap().push(collector);
    });
}

#[test]
fn a_native_sidecar_that_crashes_is_named_and_neither_charged_nor_fatal() {
    let ns = namespace();
    let sidecar = json!({"name": "board", "image": "board:1", "restartPolicy": "Always"});
    let policy = json!({"backoffLimit": 2, "recovery": {"restart": "Job", "fatalExitCodes": [42]}});
    let (job, [master, ..]) = with_container(Job::trio(), "initContainers", &sidecar).run_policy(policy).running(&ns);
    master.edit(|pod| {
        let status = &mut pod["status"]["initContainerStatuses"][0];
        status["restartCount"] = 5.into();
        status["lastState"] = json!({"terminated": {"exitCode": 42, "reason": "Error"}});
    });
    let state = job.wait("react", |job| job.text("/status/message") != "3/3 pods running");
    assert_eq!(
        (state.text("/status/message"), charges(&state)),
        (
            "3/3 pods running; j-master-0: SidecarCrashed: sidecar board was restarted after Error (exit code 42)",
            [0; 3]
        )
    );
}

#[test]
fn a_container_that_keeps_a_pod_running_after_the_trainer_is_named_with_the_fix() {
    let ns = namespace();
    let job = with_container(Job::trio(), "containers", &json!({"name": "board", "image": "board:1"}));
    let (job, [master, ..]) = job.running(&ns);
    master.exit_container("pytorch", 0);
    job.wait_contains("/status/message", "pytorch has exited 0, and the pod runs on; make board exit, or move it to");
    master.succeed();
    job.wait_condition("Succeeded");
}

#[test]
fn a_pod_of_one_container_is_never_said_to_have_others() {
    let ns = namespace();
    let (job, [_, worker, _]) = Job::trio().restart_policy("Never").running(&ns);
    // A kubelet reports the container's exit before the pod's phase.
    worker.edit(|pod| {
        pod["status"]["containerStatuses"][0]["state"] = json!({"terminated": {"exitCode": 1, "reason": "Error"}});
    });
    ns.settle();
    assert_eq!(job.get().text("/status/message"), "3/3 pods running");
}

#[test]
fn an_injected_container_does_not_hold_the_job_up_and_works_on_for_as_long_as_the_flag_says() {
    let cluster = Cluster::start();
    let _operator = cluster.operator(&["--injected-container-grace=3s"]);
    let ns = cluster.namespace();
    let (job, [master, ..]) = Job::trio().running(&ns);
    inject_a_container(&master);
    master.exit_container("pytorch", 0);
    let ended = super::time(&job.wait_condition("Succeeded"), "/status/completionTime");
    assert_eq!(master.wait("be stopped", is_stopped).text("/status/phase"), "Running");
    let is_the_stop = |write: &trainyard_e2e::sandbox::Request| write.verb == "patch" && write.resource == "pods";
    let stop = trainyard_e2e::eventually("the stop to be logged", || {
        ns.writes().into_iter().find(is_the_stop).ok_or(anyhow::anyhow!("it is not"))
    });
    assert!(stop.time >= super::seconds(ended, 3));
}

#[test]
fn a_survivor_that_may_not_be_stopped_is_deleted() {
    let ns = namespace();
    let (job, [master, worker, _]) = Job::trio().restart_policy("Never").running(&ns);
    let hard = json!({"hard": {"pods": "0"}, "scopes": ["Terminating"]});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": hard});
    ns.create(&quota).wait_for("/status/hard/pods", "0");
    worker.exit(1);
    job.wait_condition("Failed");
    master.wait_gone();
}

#[test]
fn a_pod_that_may_not_be_deleted_holds_up_no_other() {
    let ns = namespace();
    let (job, [master, worker, _]) = Job::trio().restart_policy("ExitCode").running(&ns);
    let probe = &["delete", "pod", "j-worker-0"];
    let binding = Ban { operation: "DELETE", resource: "pods", reason: "Forbidden", probe }.impose(&ns);
    worker.exit(137);
    job.wait_contains("/status/message", "cannot delete Pod j-worker-0");
    job.scale(3);
    ns.kubelet("j-worker-2");
    binding.delete();
    worker.replacement();
    assert_eq!(master.get().uid(), master.uid());
}
