//! Which jobs get a Workload from the operator, and which do not.

use serde_json::json;
use trainyard_e2e::{Cluster, Json};

use super::{API_VERSION, install_kueue, namespace, queued_job, report, workload};

#[test]
fn a_job_that_is_created_suspended_waits_for_its_user_and_says_so() {
    let ns = namespace();
    let job = queued_job().run_policy(json!({"suspend": true})).create(&ns);
    job.wait_for("/status/message", "suspended; it joins Kueue's queue team only when you resume it");
    let page = ns.cli("status j", "").exits(0).out;
    assert!(page.contains("Kueue does not start it") && page.contains("trainyard resume"), "{page}");
    assert!(ns.list("workloads").is_empty());
}

#[test]
fn a_job_that_kueue_manages_itself_gets_no_second_workload() {
    let ns = namespace();
    let job = queued_job().run_policy(json!({"suspend": true})).create(&ns);
    let uid = job.get().uid().to_owned();
    let owner =
        json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "j", "uid": uid, "controller": true});
    let metadata = json!({"name": "theirs", "labels": {"kueue.x-k8s.io/job-uid": uid}, "ownerReferences": [owner]});
    let theirs = ns.create(&json!({"apiVersion": API_VERSION, "kind": "Workload", "metadata": metadata}));
    report(&theirs, &[("QuotaReserved", "False", "WaitingForQuota", "1 more needed")], json!({}));
    job.wait_for("/status/message", "suspended; waiting in Kueue's queue team: WaitingForQuota: 1 more needed");
    assert!(ns.cli("status j", "").exits(0).out.contains("Kueue starts it once the queue team has quota"));

    job.patch(json!({"spec": {"runPolicy": {"suspend": false}}}));
    ns.run_pods(3);
    ns.kubelet("j-master-0").succeed();
    job.wait_condition("Succeeded");
    ns.settle();
    assert!(ns.writes().iter().all(|write| write.resource != "workloads"));
}

#[test]
fn a_running_job_is_not_stopped_when_kueue_comes_and_the_flag_turns_workloads_off() {
    let cluster = Cluster::start();
    let (operator, ns) = (cluster.operator(&[]), cluster.namespace());
    let (running, _) = queued_job().running(&ns);
    install_kueue(&cluster);
    running.wait_for("/status/message", "3/3 pods running; Trainyard has asked Kueue for no quota, because it had started before it could join the queue");
    assert!(ns.list("workloads").is_empty());

    let later = cluster.namespace();
    queued_job().create(&later).wait_contains("/status/message", "waiting in Kueue's queue");
    workload(&later);
    drop(operator);
    let _operator = cluster.operator(&["--kueue-workloads=false"]);
    later.wait_count("pods", 3);
    running.wait_for("/status/message", "3/3 pods running");
    assert_eq!(ns.pods_made().into_values().sum::<usize>(), 3);
}
