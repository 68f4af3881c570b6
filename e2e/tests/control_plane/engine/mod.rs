//! What the engine does for every kind.

mod adoption;
mod chaos;
mod containers;
mod cost;
mod encodings;
mod isolation;
mod life;
mod logs;
mod messages;
mod outages;
mod recovery;
mod refusals;
mod restarts;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use trainyard_e2e::{Job, Json, Kubelet, Namespace, Object};

fn trio_pods(ns: &Namespace) -> [Kubelet; 3] {
    ["j-master-0", "j-worker-0", "j-worker-1"].map(|name| ns.kubelet(name))
}

fn run_all(job: &Object, pods: &[Kubelet; 3]) {
    for pod in pods {
        pod.run();
    }
    job.wait_for("/status/message", "3/3 pods running");
}

fn conditions(job: &Value) -> String {
    let each = job.items("/status/conditions").iter().map(|it| format!("{}={}", it.text("/type"), it.text("/status")));
    each.collect::<Vec<_>>().join(" ")
}

/// `attempt`, `restarts` and `disruptions`.
fn charges(job: &Value) -> [u64; 3] {
    let status = if job["status"]["common"].is_object() { &job["status"]["common"] } else { &job["status"] };
    ["attempt", "restarts", "disruptions"].map(|field| status[field].as_u64().unwrap_or(0))
}

/// Each incident as `pod reason`.
fn causes(job: &Value) -> Vec<String> {
    job.items("/status/failures").iter().map(|it| format!("{} {}", it.text("/pod"), it.text("/reason"))).collect()
}

fn time(object: &Value, path: &str) -> Timestamp {
    object.text(path).parse().unwrap()
}

fn seconds(from: Timestamp, count: i64) -> Timestamp {
    from + SignedDuration::from_secs(count)
}

/// How many pods of this name the operator has made.
fn times_made(ns: &Namespace, pod: &str) -> usize {
    ns.pods_made().remove(pod).unwrap_or(0)
}

fn suspend(job: &Object, suspend: bool) {
    job.patch(json!({"spec": {"runPolicy": {"suspend": suspend}}}));
}

fn is_stopped(pod: &Value) -> bool {
    pod["spec"]["activeDeadlineSeconds"] == 1 && pod["metadata"]["deletionTimestamp"].is_null()
}
