//! A job as its user thinks of it, and the manifest for that. The oracle reads this, never a blueprint.

use serde_json::{Value, json};
use trainyard_engine::resource::Resource;

pub const MOST_WORKERS: u32 = 3;
pub const FATAL_CODE: i32 = 42;
/// In seconds, as are all times in a spec.
pub const START_TIMEOUT: i64 = 30;
pub const LOST_NODE_TIMEOUT: i64 = 25;
pub const HANG_TIMEOUT: i64 = 200;
pub const MISSING_IMAGE: &str = "missing";
pub const NATIVE_SIDECAR: &str = "helper";
/// The API server calls a pod with this image invalid.
pub const INVALID_IMAGE: &str = "not an image";

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Kind {
    #[default]
    Jax,
    TensorFlow,
    PyTorch,
    XGBoost,
    Paddle,
    Mpi,
    Dask,
    Volcano,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Restart {
    #[default]
    Never,
    OnFailure,
    ExitCode,
    Always,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Recovery {
    pub job_wide: bool,
    pub disruption_limit: Option<u32>,
    pub start_timeout: bool,
    pub lost_node_timeout: bool,
}

/// One of a Volcano Job's `policies`.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub event: &'static str,
    pub action: &'static str,
    pub timeout: Option<i64>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Flaw {
    BadSetting,
    Undecodable,
    Huge,
    InvalidPods,
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "the choices are independent")]
pub struct Spec {
    pub kind: Kind,
    pub workers: u32,
    /// Whether it has a master, where the kind leaves the choice.
    pub led: bool,
    pub restart: Restart,
    pub recovery: Option<Recovery>,
    pub backoff_limit: Option<u32>,
    pub deadline: Option<i64>,
    pub hang_timeout: bool,
    pub ttl: Option<i64>,
    pub clean: Option<&'static str>,
    pub suspend: bool,
    pub image: &'static str,
    pub flaw: Option<Flaw>,
    /// Volcano only: a policy, whether the first task's completion ends the job, and whether workers wait for it.
    pub policy: Option<Policy>,
    pub first_task_completes: bool,
    pub depends_on: bool,
    /// Whether a webhook adds a container to its pods.
    pub sidecar: bool,
    /// Whether its templates have an init container with the restart policy Always.
    pub native_sidecar: bool,
    /// Whether its processes exit 0 on SIGTERM.
    pub checkpoints: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Role {
    pub name: &'static str,
    pub size: u32,
    /// Whether it runs until the job ends.
    pub serves: bool,
}

/// One place in a job.
#[derive(Clone, Debug)]
pub struct Replica {
    pub role: Role,
    pub index: u32,
    pub pod: String,
}

impl Replica {
    pub fn is_wanted(&self) -> bool {
        self.index < self.role.size
    }
}

impl Kind {
    /// Its name, the field of its roles, and its main container.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Jax => ("JAXJob", "jaxReplicaSpecs", "jax"),
            Self::TensorFlow => ("TFJob", "tfReplicaSpecs", "tensorflow"),
            Self::PyTorch => ("PyTorchJob", "pytorchReplicaSpecs", "pytorch"),
            Self::XGBoost => ("XGBoostJob", "xgbReplicaSpecs", "xgboost"),
            Self::Paddle => ("PaddleJob", "paddleReplicaSpecs", "paddle"),
            Self::Mpi => ("MPIJob", "mpiReplicaSpecs", "mpi"),
            Self::Dask => ("DaskJob", "", "dask"),
            Self::Volcano => ("Job", "tasks", "main"),
        }
    }

    pub fn resource(self) -> &'static Resource {
        trainyard_engine::kinds::Kind::named(self.words().0).unwrap().resource
    }
}

impl Spec {
    /// The role that decides the outcome comes first.
    pub fn roles(&self) -> Vec<Role> {
        let one = |name, serves| Role { name, size: 1, serves };
        let workers = |name, serves| Role { name, size: self.workers, serves };
        match (self.kind, self.led) {
            (Kind::TensorFlow, true) => vec![one("Chief", false), one("PS", true), workers("Worker", true)],
            (Kind::PyTorch | Kind::Paddle, true) | (Kind::XGBoost, _) => {
                vec![one("Master", false), workers("Worker", false)]
            }
            (Kind::Mpi, _) => vec![one("Launcher", false), workers("Worker", true)],
            (Kind::Dask, _) => vec![one("Runner", false), one("Scheduler", true), workers("Worker", true)],
            (Kind::Volcano, true) => vec![one("master", false), workers("worker", false)],
            (Kind::Volcano, false) => vec![workers("worker", false)],
            _ => vec![workers("Worker", false)],
        }
    }

    /// Every place that the job has, or may have had at another size.
    pub fn replicas(&self, job: &str) -> Vec<Replica> {
        let places = |role: Role| {
            let label = role.name.to_lowercase();
            (0..if label == "worker" { MOST_WORKERS } else { 1 }).map(move |index| {
                let pod = match (self.kind, role.name) {
                    (Kind::Dask, "Worker") => format!("{job}-default-worker-{index}"),
                    (Kind::Dask, _) | (_, "Launcher") => format!("{job}-{label}"),
                    _ => format!("{job}-{label}-{index}"),
                };
                Replica { role, index, pod }
            })
        };
        self.roles().into_iter().flat_map(places).collect()
    }

    /// A role that must finish cannot have Always, and Volcano has only a pod's policies.
    pub fn restart_of(&self, role: Role) -> Restart {
        match (self.kind, self.restart) {
            (Kind::Dask, _) if role.serves => Restart::Always,
            (Kind::Volcano, Restart::ExitCode) => Restart::Never,
            (_, Restart::Always) if !role.serves => Restart::OnFailure,
            (_, restart) => restart,
        }
    }

    pub fn restarts_job_wide(&self) -> bool {
        self.recovery.is_some_and(|recovery| recovery.job_wide)
    }

    /// Whether its roles and sizes can be read from the manifest.
    pub fn has_shape(&self) -> bool {
        !matches!(self.flaw, Some(Flaw::Undecodable | Flaw::Huge))
    }

    pub fn manifest(&self) -> Value {
        let (_, field, _) = self.kind.words();
        let roles = self.roles();
        let mut spec = match self.kind {
            Kind::Dask => json!({
                "job": { "spec": self.pod_spec(Some(roles[0])) },
                "cluster": { "spec": {
                    "scheduler": {
                        "spec": self.pod_spec(None),
                        "service": { "ports": [{ "name": "tcp-comm", "port": 8786 }] },
                    },
                    "worker": { "spec": self.pod_spec(None), "replicas": self.size(roles[2]) },
                } },
            }),
            Kind::Volcano => self.volcano(&roles),
            _ => {
                let replica_spec = |role: Role| {
                    let (policy, pod) = (format!("{:?}", self.restart_of(role)), self.pod_spec(None));
                    json!({ "replicas": self.size(role), "restartPolicy": policy, "template": { "spec": pod } })
                };
                json!({ field: roles.iter().map(|&role| (role.name, replica_spec(role))).collect::<Value>() })
            }
        };
        if self.kind == Kind::PyTorch && self.led {
            // This gives the job an autoscaler, which no pod needs and which every scaling updates.
            let target = json!({ "type": "Utilization", "averageUtilization": 80 });
            let metric = json!({ "type": "Resource", "resource": { "name": "cpu", "target": target } });
            spec["elasticPolicy"] = json!({ "minReplicas": 1, "maxReplicas": self.workers, "metrics": [metric] });
        }
        spec["runPolicy"] = self.run_policy();
        spec
    }

    fn volcano(&self, roles: &[Role]) -> Value {
        let task = |role: &Role| {
            let template = json!({ "spec": self.pod_spec(Some(*role)) });
            json!({ "name": role.name, "replicas": self.size(*role), "template": template })
        };
        let mut tasks: Vec<_> = roles.iter().map(task).collect();
        if self.first_task_completes {
            tasks[0]["policies"] = json!([{ "event": "TaskCompleted", "action": "CompleteJob" }]);
        }
        if self.depends_on && self.led {
            tasks[1]["dependsOn"] = json!({ "name": ["master"] });
        }
        let policy = |Policy { event, action, timeout }| {
            without_nulls(json!({ "event": event, "action": action, "timeout": timeout.map(seconds) }))
        };
        json!({ "tasks": tasks, "plugins": { "svc": [] }, "policies": Vec::from_iter(self.policy.map(policy)) })
    }

    fn size(&self, role: Role) -> Value {
        match self.flaw.filter(|_| role.name.eq_ignore_ascii_case("worker")) {
            Some(Flaw::Undecodable) => json!("many"),
            Some(Flaw::Huge) => json!(20_000),
            _ => json!(role.size),
        }
    }

    fn pod_spec(&self, with_policy_of: Option<Role>) -> Value {
        let image = if self.flaw == Some(Flaw::InvalidPods) { INVALID_IMAGE } else { self.image };
        let sidecars = json!([{ "name": NATIVE_SIDECAR, "image": "helper", "restartPolicy": "Always" }]);
        without_nulls(json!({
            "initContainers": self.native_sidecar.then_some(sidecars),
            "containers": [{ "name": self.kind.words().2, "image": image }],
            "restartPolicy": with_policy_of.map(|role| format!("{:?}", self.restart_of(role))),
        }))
    }

    fn run_policy(&self) -> Value {
        let recovery = |recovery: Recovery| {
            without_nulls(json!({
                "restart": if recovery.job_wide { "Job" } else { "Replica" },
                "disruptionLimit": recovery.disruption_limit,
                "fatalExitCodes": [FATAL_CODE],
                "startTimeout": recovery.start_timeout.then(|| seconds(START_TIMEOUT)),
                "lostNodeTimeout": recovery.lost_node_timeout.then(|| seconds(LOST_NODE_TIMEOUT)),
            }))
        };
        without_nulls(json!({
            "suspend": self.suspend,
            "backoffLimit": self.backoff_limit,
            "activeDeadlineSeconds": self.deadline,
            "ttlSecondsAfterFinished": if self.flaw == Some(Flaw::BadSetting) { Some(-1) } else { self.ttl },
            "cleanPodPolicy": self.clean,
            "recovery": self.recovery.map(recovery),
            "supervision": self.hang_timeout.then(|| json!({ "hangTimeout": seconds(HANG_TIMEOUT) })),
        }))
    }
}

fn seconds(count: i64) -> String {
    format!("{count}s")
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    object
}
