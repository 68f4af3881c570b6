//! A small job of each of the eight kinds, in one shape: a leader and its workers.

use std::thread;

use serde_json::{Value, json};
use trainyard_e2e::{Job, Json, Namespace};

/// What a test must know of a kind to play the kubelet for its pods.
pub struct Kind {
    /// The name under which kubectl knows it. The names of its jobs start with this.
    pub name: &'static str,
    /// The suffix of the pod that is created last, and whose success the job needs.
    leader: &'static str,
    /// The suffixes of the first two workers' pods.
    workers: [&'static str; 2],
    /// The suffix of a pod that is neither the leader nor a worker.
    scheduler: Option<&'static str>,
    /// Whether its workers exit 0 when they are done. Otherwise they serve until the job ends.
    pub workers_finish: bool,
}

const PYTORCH: Kind = Kind {
    name: "pytorchjob",
    leader: "master-0",
    workers: ["worker-0", "worker-1"],
    scheduler: None,
    workers_finish: true,
};

static KINDS: [Kind; 8] = [
    PYTORCH,
    Kind { name: "tfjob", leader: "chief-0", ..PYTORCH },
    Kind { name: "xgboostjob", ..PYTORCH },
    Kind { name: "paddlejob", ..PYTORCH },
    Kind { name: "vcjob", ..PYTORCH },
    Kind { name: "jaxjob", leader: "worker-0", workers: ["worker-1", "worker-2"], ..PYTORCH },
    Kind { name: "mpijob", leader: "launcher", workers_finish: false, ..PYTORCH },
    Kind {
        name: "daskjob",
        leader: "runner",
        workers: ["default-worker-0", "default-worker-1"],
        scheduler: Some("scheduler"),
        workers_finish: false,
    },
];

/// Runs `test` for all kinds at once, since most of its time goes to waiting for the operator.
pub fn for_each_kind(test: impl Fn(&'static Kind) + Sync) {
    thread::scope(|scope| {
        for kind in &KINDS {
            thread::Builder::new().name(kind.name.to_owned()).spawn_scoped(scope, || test(kind)).unwrap();
        }
    });
}

/// The status that all kinds share, wherever this job's kind keeps it.
pub fn common_status(job: &Value) -> &Value {
    job.pointer("/status/common").unwrap_or(job.at("/status"))
}

impl Kind {
    /// The name of the leader's pod in the job named `job`.
    pub fn leader(&self, job: &str) -> String {
        format!("{job}-{}", self.leader)
    }

    /// The name of a worker's pod in the job named `job`.
    pub fn worker(&self, job: &str, index: usize) -> String {
        format!("{job}-{}", self.workers[index])
    }

    /// The pods of a job with one worker, in an order in which they can start.
    pub fn pods(&self, job: &str) -> Vec<String> {
        let scheduler = self.scheduler.map(|suffix| format!("{job}-{suffix}"));
        scheduler.into_iter().chain([self.worker(job, 0), self.leader(job)]).collect()
    }

    /// Lets the pods of a running job with one worker exit 0, as far as they would by themselves.
    pub fn succeed(&self, ns: &Namespace, job: &str) {
        if self.workers_finish {
            ns.kubelet(&self.worker(job, 0)).succeed();
        }
        ns.kubelet(&self.leader(job)).succeed();
    }

    /// A job whose failed containers are restarted, with the settings that bring its kind's companions.
    pub fn manifest(&self, name: &str, workers: u32, run_policy: Value) -> Value {
        let kubeflow = |kind, roles: &[(&str, u32)]| {
            let job = Job::new(kind, roles).restart_policy("OnFailure");
            job.each_role(|role| role["template"]["spec"]["terminationGracePeriodSeconds"] = GRACE_SECONDS.into())
                .manifest
        };
        let mut job = match self.name {
            "pytorchjob" => autoscaled(kubeflow("PyTorchJob", &[("Master", 1), ("Worker", workers)])),
            "tfjob" => kubeflow("TFJob", &[("Chief", 1), ("Worker", workers)]),
            "xgboostjob" => kubeflow("XGBoostJob", &[("Master", 1), ("Worker", workers)]),
            "paddlejob" => kubeflow("PaddleJob", &[("Master", 1), ("Worker", workers)]),
            "jaxjob" => kubeflow("JAXJob", &[("Worker", 1 + workers)]),
            "mpijob" => kubeflow("MPIJob", &[("Launcher", 1), ("Worker", workers)]),
            "daskjob" => dask(name, workers),
            "vcjob" => volcano(workers),
            other => panic!("{other} has no manifest"),
        };
        job["metadata"] = json!({"name": name});
        job["spec"]["runPolicy"] = run_policy;
        job
    }
}

/// This is long enough that a terminating pod never becomes overdue, however slow the machine is.
const GRACE_SECONDS: u32 = 3600;

fn pod_spec() -> Value {
    json!({
        "containers": [{"name": "main", "image": Job::IMAGE}],
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": GRACE_SECONDS,
    })
}

fn autoscaled(mut job: Value) -> Value {
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}});
    let metrics = json!([{"type": "Resource", "resource": cpu}]);
    job["spec"]["elasticPolicy"] = json!({"minReplicas": 1, "maxReplicas": 4, "metrics": metrics});
    job
}

fn dask(name: &str, workers: u32) -> Value {
    let service = json!({
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "port": 8786}],
    });
    let cluster = json!({
        "scheduler": {"spec": pod_spec(), "service": service},
        "worker": {"spec": pod_spec(), "replicas": workers},
    });
    let spec = json!({"job": {"spec": pod_spec()}, "cluster": {"spec": cluster}});
    json!({"apiVersion": "kubernetes.dask.org/v1", "kind": "DaskJob", "spec": spec})
}

fn volcano(workers: u32) -> Value {
    let task = |name, replicas| json!({"name": name, "replicas": replicas, "template": {"spec": pod_spec()}});
    // The ssh plugin is given its keys, so that no real private key ends up in a fixture.
    let plugins = json!({"env": [], "svc": [], "ssh": ["--ssh-private-key=private", "--ssh-public-key=public"]});
    let spec = json!({"tasks": [task("master", 1), task("worker", workers)], "plugins": plugins});
    json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "spec": spec})
}
