//! Small jobs of each kind, all named `j`.

use serde_json::{Value, json};

use crate::cluster::merge;

pub const MASTER: &str = "j-master-0";
pub const WORKER: &str = "j-worker-0";

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A job with a merge patch, given as YAML, applied to its spec.
pub fn with(mut job: Value, patch: &str) -> Value {
    merge(&mut job["spec"], &yaml(patch));
    job
}

/// A Kubeflow job with one replica in each role.
pub fn kubeflow(kind: &str, roles: &[&str]) -> Value {
    let (field, container) = match kind {
        "TFJob" => ("tfReplicaSpecs", "tensorflow"),
        "PyTorchJob" => ("pytorchReplicaSpecs", "pytorch"),
        "XGBoostJob" => ("xgbReplicaSpecs", "xgboost"),
        "MPIJob" => ("mpiReplicaSpecs", "mpi"),
        "JAXJob" => ("jaxReplicaSpecs", "jax"),
        "PaddleJob" => ("paddleReplicaSpecs", "paddle"),
        other => panic!("{other} is not a Kubeflow kind"),
    };
    let mut job = job("kubeflow.org/v1", kind, &json!({}));
    for role in roles {
        job["spec"][field][role] =
            json!({ "replicas": 1, "restartPolicy": "Never", "template": { "spec": pod_spec(container) } });
    }
    job
}

/// A PyTorchJob of a master and a worker, under this restart policy and `runPolicy`.
pub fn pytorch(restart_policy: &str, run_policy: &str) -> Value {
    let mut job = kubeflow("PyTorchJob", &["Master", "Worker"]);
    for role in ["Master", "Worker"] {
        job["spec"]["pytorchReplicaSpecs"][role]["restartPolicy"] = json!(restart_policy);
    }
    job["spec"]["runPolicy"] = yaml(run_policy);
    job
}

pub fn dask() -> Value {
    let mut runner = pod_spec("runner");
    runner["restartPolicy"] = json!("Never");
    let service = json!({ "selector": { "dask.org/component": "scheduler" }, "ports": [{ "port": 8786 }] });
    let cluster = json!({
        "scheduler": { "spec": pod_spec("scheduler"), "service": service },
        "worker": { "replicas": 1, "spec": pod_spec("worker") },
    });
    job("kubernetes.dask.org/v1", "DaskJob", &json!({ "job": { "spec": runner }, "cluster": { "spec": cluster } }))
}

/// A Volcano Job of a master and these many workers, which are partitioned in pairs if there are four.
pub fn volcano(workers: u32) -> Value {
    let task = |name: &str, replicas: u32| {
        let mut spec = pod_spec("main");
        spec["restartPolicy"] = json!("Never");
        json!({ "name": name, "replicas": replicas, "template": { "spec": spec } })
    };
    let mut tasks = [task("master", 1), task("worker", workers)];
    if workers == 4 {
        tasks[1]["partitionPolicy"] = json!({ "totalPartitions": 2, "partitionSize": 2 });
    }
    job("batch.volcano.sh/v1alpha1", "Job", &json!({ "queue": "default", "maxRetry": 3, "tasks": tasks }))
}

fn job(api_version: &str, kind: &str, spec: &Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": "j" }, "spec": spec })
}

fn pod_spec(container: &str) -> Value {
    json!({ "containers": [{ "name": container, "image": "trainer" }] })
}
