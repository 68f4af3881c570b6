//! The Workloads that Trainyard creates, with the test in the part of Kueue.

mod asking;
mod ownership;
mod status;

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use trainyard_e2e::sandbox::Run;
use trainyard_e2e::{Cluster, Job, Json, Namespace, Object, Operator, OrFail, eventually, loose_crd};

const API_VERSION: &str = "kueue.x-k8s.io/v1beta2";
const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

fn install_kueue(cluster: &Cluster) {
    let ns = cluster.namespace();
    for (kind, plural) in [
        ("Workload", "workloads"),
        ("ResourceFlavor", "resourceflavors"),
        ("WorkloadPriorityClass", "workloadpriorityclasses"),
    ] {
        let mut crd = loose_crd("kueue.x-k8s.io", "v1beta2", kind);
        crd["metadata"]["name"] = format!("{plural}.kueue.x-k8s.io").into();
        crd["spec"]["names"]["plural"] = plural.into();
        crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        if kind != "Workload" {
            crd["spec"]["scope"] = "Cluster".into();
        }
        ns.create(&crd);
    }
    cluster.kubectl().args(["wait", "--for=condition=Established", "crds", "--all"]).run().or_fail();
    for pool in ["spot", "reserved"] {
        let spec = json!({"nodeLabels": {"pool": pool}, "tolerations": [{"key": pool, "operator": "Exists"}]});
        let flavor =
            json!({"apiVersion": API_VERSION, "kind": "ResourceFlavor", "metadata": {"name": pool}, "spec": spec});
        // Discovery lists a kind a moment after its CRD is established.
        eventually("the API server to take a flavor", || ns.try_create(&flavor));
    }
}

fn namespace() -> Namespace {
    static SHARED: LazyLock<(Cluster, Operator)> = LazyLock::new(|| {
        let cluster = Cluster::start();
        install_kueue(&cluster);
        let operator = cluster.operator(&[]);
        (cluster, operator)
    });
    SHARED.0.namespace()
}

/// A master and two workers with a GPU each, in the queue `team`.
fn queued_job() -> Job {
    let resources = json!({"requests": {"cpu": 0.5}, "limits": {"nvidia.com/gpu": 1}});
    let mut job = Job::trio().each_container(|container| container["resources"] = resources.clone());
    job.manifest["metadata"]["labels"] = json!({QUEUE_LABEL: "team"});
    job
}

/// Waits until the namespace has one Workload.
fn workload(ns: &Namespace) -> Object {
    ns.object("workload", ns.wait_count("workloads", 1)[0].name())
}

/// A job that runs on its quota, and its Workload.
fn admitted(ns: &Namespace, job: &Job) -> (Object, Object) {
    let (job, workload) = (job.create(ns), workload(ns));
    admit(&workload, "spot", &json!({}));
    ns.run_pods(3);
    workload.wait_condition("PodsReady");
    (job, workload)
}

/// Writes conditions as if Kueue had a minute ago, and other fields of the status.
fn report(workload: &Object, changes: &[(&str, &str, &str, &str)], mut status: Value) {
    let time = Time(Timestamp::now() - SignedDuration::from_mins(1));
    eventually("the status to be written", || {
        let stored = workload.get();
        let mut conditions = stored.items("/status/conditions").to_vec();
        conditions.retain(|condition| changes.iter().all(|(type_, ..)| condition["type"] != *type_));
        conditions.extend(changes.iter().map(|(type_, status, reason, message)| {
            json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": time})
        }));
        status["conditions"] = conditions.into();
        let patch = json!({"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "status": status});
        workload.cluster().api().patch(&format!("{}/status", workload.path()), &patch)
    });
}

/// `more` goes into each pod set's assignment.
fn admit(workload: &Object, flavor: &str, more: &Value) {
    let assign = |pod_set: &Value| {
        let mut assignment = more.clone();
        (assignment["name"], assignment["flavors"]) = (pod_set["name"].clone(), json!({"cpu": flavor}));
        assignment
    };
    let assignments: Vec<_> = workload.get().items("/spec/podSets").iter().map(assign).collect();
    let conditions = [
        ("QuotaReserved", "True", "QuotaReserved", ""),
        ("Admitted", "True", "Admitted", ""),
        ("Evicted", "False", "QuotaReserved", ""),
    ];
    report(workload, &conditions, json!({"admission": {"clusterQueue": "all", "podSetAssignments": assignments}}));
}

fn evict(workload: &Object, reason: &str) {
    report(workload, &[("Evicted", "True", reason, "to make room")], json!({}));
}

/// A condition's status and reason.
fn state(workload: &Value, type_: &str) -> String {
    let condition = workload.condition(type_);
    format!("{} {}", condition.text("/status"), condition.text("/reason"))
}

#[track_caller]
fn wait_state(workload: &Object, type_: &str, wanted: &str) -> Value {
    workload.wait(&format!("have {type_} {wanted}"), |workload| state(workload, type_) == wanted)
}
