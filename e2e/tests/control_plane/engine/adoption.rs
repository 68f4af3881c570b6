//! Pods that lose their labels or their owner, and jobs that come back from a backup.

use serde_json::{Value, json};
use trainyard_e2e::{Cluster, Job, Json, Kubelet, Namespace, Object, namespace};

use super::{charges, times_made};

const WATCH_LABEL: &str = "training.kubeflow.org/operator-name";

fn recovering() -> Job {
    Job::trio().run_policy(json!({"recovery": {"restart": "Job"}}))
}

fn is_owned_by(job: &Object) -> impl Fn(&Value) -> bool + use<> {
    let uid = job.get().uid().to_owned();
    move |object| object.text("/metadata/ownerReferences/0/uid") == uid
}

/// Runs a job and deletes it with `--cascade=orphan`. Gives the pods that are left.
fn orphans(ns: &Namespace) -> [Kubelet; 3] {
    let (job, pods) = Job::trio().running(ns);
    job.delete_with(json!({"propagationPolicy": "Orphan"}));
    job.wait_gone();
    pods
}

#[test]
fn a_pod_that_loses_a_label_or_its_owner_gets_it_back_and_is_not_taken_for_lost() {
    let ns = namespace();
    let (job, [master, first, second]) = recovering().running(&ns);
    first.patch(json!({"metadata": {"labels": {WATCH_LABEL: null}}}));
    second.patch(json!({"metadata": {"ownerReferences": null}}));
    first.wait("be labelled", |pod| pod["metadata"]["labels"][WATCH_LABEL].is_string());
    second.wait("be owned", is_owned_by(&job));
    first.succeed();
    let state = job.wait_for("/status/message", "2/3 pods running, 1 succeeded");
    assert_eq!((charges(&state), master.get().uid(), second.get().uid()), ([0; 3], master.uid(), second.uid()));
}

#[test]
fn a_pod_that_lost_its_labels_while_no_operator_ran_is_found() {
    let cluster = Cluster::start();
    let mut operator = cluster.operator(&[]);
    let ns = cluster.namespace();
    let (job, [_, worker, _]) = recovering().running(&ns);
    operator.kill();
    worker.patch(json!({"metadata": {"labels": null}}));
    operator.restart();
    worker.wait("be labelled", |pod| pod["metadata"]["labels"][WATCH_LABEL].is_string());
    ns.settle();
    assert_eq!((charges(&job.get()), times_made(&ns, "j-master-0")), ([0; 3], 1));
}

#[test]
fn a_job_that_is_created_again_adopts_its_running_pods_and_services() {
    let ns = namespace();
    let pods = orphans(&ns);
    let job = Job::trio().create(&ns);
    job.wait_for("/status/message", "3/3 pods running");
    for pod in &pods {
        assert_eq!(pod.wait("be adopted", is_owned_by(&job)).uid(), pod.uid());
        ns.object("services", pod.name()).wait("be adopted", is_owned_by(&job));
    }
    pods[0].succeed();
    assert_eq!(charges(&job.wait_condition("Succeeded")), [0; 3]);
}

#[test]
fn an_orphan_that_has_ended_or_does_other_work_is_not_adopted() {
    let other_image = Job::trio().each_container(|container| container["image"] = "train:2".into());
    let other_size = Job::new("PyTorchJob", &[("Master", 1), ("Worker", 3)]);
    let another_template = "since it was created from another template";
    for (job, ended, why) in [
        (Job::trio(), true, "since it has ended"),
        (other_image, false, another_template),
        (other_size, false, another_template),
    ] {
        let ns = namespace();
        let [master, ..] = orphans(&ns);
        if ended {
            master.succeed();
        }
        let job = job.create(&ns);
        job.wait_contains(
            "/status/message",
            &format!("j-master-0 already exists and does not belong to this job, {why}"),
        );
        assert!(master.get().at("/metadata/ownerReferences").is_null());
        assert_eq!(job.get().text("/status/phase"), "Pending");
    }
}

#[test]
fn a_finished_status_that_is_restored_late_removes_the_pods_that_were_created_meanwhile() {
    let ns = namespace();
    let (job, [master, ..]) = Job::trio().running(&ns);
    master.succeed();
    let mut status = job.wait_condition("Succeeded")["status"].take();
    status["completionTime"] = "2020-01-01T00:00:00Z".into();
    job.delete();
    ns.wait_count("pods", 0);
    let (job, _) = Job::trio().running(&ns);
    job.patch_status(status);
    ns.wait_count("pods", 0);
}
