//! What a job asks for, and what it may create with the answer.

use serde_json::{Value, json};
use trainyard_e2e::{Json, repository};

use super::{API_VERSION, QUEUE_LABEL, admit, admitted, namespace, queued_job, report, workload};

fn pod_sets(workload: &Value) -> Vec<String> {
    workload.items("/spec/podSets").iter().map(|set| format!("{} {}", set.text("/name"), set["count"])).collect()
}

#[test]
fn a_job_waits_with_kueue_s_reason_and_then_takes_its_whole_placement() {
    let ns = namespace();
    let job = queued_job().run_policy(json!({"activeDeadlineSeconds": 600})).create(&ns);
    let workload = workload(&ns);
    let asked = workload.get();
    assert_eq!(
        (pod_sets(&asked), asked.text("/spec/queueName")),
        (vec!["master 1".to_owned(), "worker 2".to_owned()], "team")
    );
    assert_eq!(asked.text("/spec/podSets/1/template/spec/containers/0/resources/requests/cpu"), "500m");
    assert_eq!(asked["metadata"]["labels"]["kueue.x-k8s.io/job-uid"], job.get().uid());
    assert!(asked.at("/metadata/finalizers").is_null());

    report(&workload, &[("QuotaReserved", "False", "WaitingForQuota", "1 more needed")], json!({}));
    job.wait_for("/status/message", "0/3 pods running; waiting in Kueue's queue team: WaitingForQuota: 1 more needed");
    let check = |state| {
        let update = json!({"name": "worker", "labels": {"checked": "yes"}, "nodeSelector": {"rack": "7"}});
        json!({"admissionChecks": [{"name": "nodes", "state": state, "message": "scaling up", "podSetUpdates": [update]}]})
    };
    report(&workload, &[("QuotaReserved", "True", "QuotaReserved", "")], check("Pending"));
    let waiting = job.wait_contains("/status/message", "the admission check nodes is Pending: scaling up");
    assert!(waiting.at("/status/startTime").is_null() && ns.list("pods").is_empty() && ns.list("services").is_empty());

    report(&workload, &[], check("Ready"));
    admit(&workload, "spot", &json!({"topologyAssignment": {}}));
    let pod = ns.pod("j-worker-1").wait_exists();
    assert_eq!(pod.at("/spec/nodeSelector"), &json!({"pool": "spot", "rack": "7"}));
    assert_eq!(
        [pod.text("/spec/tolerations/0/key"), pod.text("/spec/schedulingGates/0/name")],
        ["spot", "kueue.x-k8s.io/topology"]
    );
    let labels = ["podset", "local-queue-name", "cluster-queue-name"]
        .map(|key| pod["metadata"]["labels"][format!("kueue.x-k8s.io/{key}")].clone());
    assert_eq!(labels, ["worker", "team", "all"]);
    assert_eq!(pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"], workload.name());
    assert_eq!(pod["metadata"]["labels"]["checked"], "yes");
}

#[test]
fn more_pods_larger_requests_other_nodes_or_another_queue_mean_queueing_again_and_fewer_pods_do_not() {
    let larger = json!([{"name": "pytorch", "image": "i", "resources": {"requests": {"cpu": 1}, "limits": {"nvidia.com/gpu": 1}}}]);
    let workers = |role: Value| json!({"spec": {"pytorchReplicaSpecs": {"Worker": role}}});
    for edit in [
        workers(json!({"replicas": 3})),
        workers(json!({"template": {"spec": {"containers": larger}}})),
        workers(
            json!({"template": {"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}}}),
        ),
        workers(json!({"template": {"spec": {"nodeSelector": {"gpu": "newer"}}}})),
        json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}}),
    ] {
        let ns = namespace();
        let (job, workload) = admitted(&ns, &queued_job());
        let uid = workload.get().uid().to_owned();
        job.scale(1);
        ns.wait_names("pods", &["j-master-0", "j-worker-0"]);
        job.patch(edit);
        workload.wait_replaced(&uid);
        let waiting = job.wait_contains("/status/message", "waiting in Kueue's queue");
        assert!(waiting.at("/status/disruptions").is_null());
        ns.wait_count("pods", 0);
        assert_eq!(ns.pods_made().into_values().sum::<usize>(), 3);
    }
}

#[test]
fn neither_removing_the_label_nor_deleting_the_workload_frees_a_job_from_its_quota() {
    let ns = namespace();
    let (job, workload) = admitted(&ns, &queued_job());
    job.patch(json!({"metadata": {"labels": {QUEUE_LABEL: null}}}));
    ns.settle();
    assert_eq!(ns.list("pods").len(), 3);
    let uid = workload.get().uid().to_owned();
    workload.delete();
    assert_eq!(workload.wait_replaced(&uid).text("/spec/queueName"), "team");
    ns.wait_count("pods", 0);
    assert_eq!(job.get().text("/status/failures/0/reason"), "WorkloadDeleted");
}

#[test]
fn the_priority_is_looked_up_and_a_missing_class_is_named() {
    let ns = namespace();
    let class = |api_version, kind, value| {
        ns.create(&json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": ns.name()}, "value": value}))
    };
    let job =
        queued_job().each_role(|role| role["template"]["spec"]["priorityClassName"] = ns.name().into()).create(&ns);
    job.wait_contains("/status/message", &format!("there is no PriorityClass {}", ns.name()));
    class("scheduling.k8s.io/v1", "PriorityClass", 5);
    let workload = workload(&ns);
    workload.wait_for("/spec/priority", 5);

    class(API_VERSION, "WorkloadPriorityClass", 9);
    job.patch(json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": ns.name(), "kueue.x-k8s.io/max-exec-time-seconds": "60"}}}));
    let spec = workload.wait_for("/spec/priority", 9)["spec"].clone();
    assert_eq!(
        spec["priorityClassRef"],
        json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": ns.name()})
    );
    assert_eq!(spec["maximumExecutionTimeSeconds"], 60);
}

#[test]
fn a_dask_job_and_an_mpi_job_count_the_pods_that_start_later_and_no_pod_has_the_queue_s_label() {
    for (example, sets, pod) in [
        ("dask/job.yaml", &["runner 1", "scheduler 1", "worker 2"][..], "dask-scheduler"),
        ("mpi/job.yaml", &["launcher 1", "worker 2"], "mpi-worker-0"),
    ] {
        let (ns, text) = (namespace(), std::fs::read_to_string(repository().join("examples").join(example)).unwrap());
        let mut job: Value = serde_saphyr::from_multiple(&text).unwrap().swap_remove(0);
        job["metadata"]["labels"] = json!({QUEUE_LABEL: "team"});
        ns.create(&job);
        let workload = workload(&ns);
        let mut asked = pod_sets(&workload.get());
        asked.sort();
        assert_eq!(asked, sets);
        admit(&workload, "spot", &json!({}));
        assert!(ns.pod(pod).wait_exists()["metadata"]["labels"][QUEUE_LABEL].is_null());
    }
}

#[test]
fn volcano_tasks_with_equal_needs_share_a_pod_set_and_too_many_needs_are_named() {
    let job = |needs: u32| {
        let task = |number: u32| {
            let container = json!({"name": format!("c{number}"), "image": "i", "resources": {"requests": {"cpu": 1 + number % needs}}});
            json!({"name": format!("t{number}"), "replicas": 1, "template": {"spec": {"containers": [container]}}})
        };
        let (metadata, tasks) =
            (json!({"name": "j", "labels": {QUEUE_LABEL: "team"}}), (0..20).map(task).collect::<Value>());
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": metadata, "spec": {"tasks": tasks}})
    };
    let ns = namespace();
    ns.apply(job(2));
    let workload = workload(&ns);
    assert_eq!(pod_sets(&workload.get()), ["t0 10", "t1 10"]);
    admit(&workload, "spot", &json!({}));
    assert_eq!(ns.pod("j-t19-0").wait_exists()["metadata"]["labels"]["kueue.x-k8s.io/podset"], "t1");
    ns.wait_count("pods", 20);
    let (mut smaller, uid) = (job(2), workload.get().uid().to_owned());
    smaller["spec"]["tasks"][0]["replicas"] = 0.into();
    smaller["spec"]["minAvailable"] = 1.into();
    ns.apply(smaller);
    ns.wait_count("pods", 19);
    ns.settle();
    assert_eq!((workload.get().uid(), ns.pods_made().into_values().sum::<usize>()), (uid.as_str(), 20));

    let ns = namespace();
    ns.apply(job(19));
    ns.object("vcjob", "j").wait_contains("/status/common/message", "19 different needs, and Kueue allows 18");
    assert!(ns.list("pods").is_empty() && ns.list("workloads").is_empty());
}
