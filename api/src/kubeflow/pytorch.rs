use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::roles::{MASTER, WORKER};
use super::{KubeflowSpec, Port, Profile, ReplicaSpecs, RoleProfile};
use crate::common::crd::{CustomResourceDefinition, add_rules, rule};
use crate::common::{JobStatus, Problem, RestartPolicy, RunPolicy, schema};

/// What a PyTorchJob runs.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "kubeflow.org", version = "v1", kind = "PyTorchJob", namespaced, status = "JobStatus")]
#[kube(doc = "A distributed PyTorch job, static or elastic.")]
#[serde(rename_all = "camelCase")]
pub struct PyTorchJobSpec {
    /// The roles: one Master, Worker, or both. Each template has a container named `pytorch`.
    pub pytorch_replica_specs: ReplicaSpecs,
    /// How the job runs as a whole.
    #[serde(default)]
    pub run_policy: RunPolicy,
    /// The processes that torchrun starts in each pod: a number in quotes, `cpu`, `gpu` or `auto` (the default).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nproc_per_node: Option<String>,
    /// Makes the job elastic: its workers meet through torchrun's rendezvous, and their number may change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elastic_policy: Option<ElasticPolicy>,
}

impl KubeflowSpec for PyTorchJobSpec {
    const PROFILE: Profile = Profile {
        replica_field: "pytorchReplicaSpecs",
        roles: &[RoleProfile { single: true, ..RoleProfile::new(MASTER) }, RoleProfile::new(WORKER)],
        any_role: false,
        main_container: Some("pytorch"),
        port: Some(Port { name: "pytorchjob-port", number: 23456 }),
        restart_policy: RestartPolicy::OnFailure,
    };

    fn crd() -> CustomResourceDefinition {
        let mut crd = PyTorchJob::crd();
        let spec_rules = [
            rule("!has(self.elasticPolicy) || has(self.pytorchReplicaSpecs.Worker)", ELASTIC_WITHOUT_WORKERS),
            rule("!has(self.nprocPerNode) || !self.?elasticPolicy.?nProcPerNode.hasValue()", TWO_PROCESS_COUNTS),
        ];
        add_rules(&mut crd, "spec", spec_rules);
        add_rules(&mut crd, "spec.nprocPerNode", [rule("!self.matches('^(-[0-9]+|0+)$')", NO_PROCESSES)]);
        let ordered = "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas";
        add_rules(&mut crd, "spec.elasticPolicy", [rule(ordered, BOUNDS_CROSSED)]);
        // This rule applies only to a new job, since a running one may be scaled to zero.
        let has_workers = "self.spec.pytorchReplicaSpecs.?Worker.?replicas.orValue(1) != 0";
        Self::PROFILE.crd(crd, vec![rule(has_workers, format!("{WORKER_REPLICAS}: {NO_WORKERS}"))])
    }

    fn problems(&self, name: &str) -> Vec<Problem> {
        let mut problems = Self::PROFILE.problems(name, &self.pytorch_replica_specs, &self.run_policy);
        let workers = self.pytorch_replica_specs.get(WORKER);
        if workers.is_some_and(|workers| workers.replicas == Some(0)) {
            problems.push(Problem::setting(WORKER_REPLICAS, NO_WORKERS));
        }
        if self.nproc_per_node.as_ref().is_some_and(|text| text.parse().is_ok_and(|count: i128| count < 1)) {
            problems.push(Problem::setting("spec.nprocPerNode", NO_PROCESSES));
        }
        if let Some(policy) = &self.elastic_policy {
            problems.extend(policy.problems());
            if workers.is_none() {
                problems.push(Problem::setting(ELASTIC_POLICY, ELASTIC_WITHOUT_WORKERS));
            }
            if self.nproc_per_node.is_some() && policy.n_proc_per_node.is_some() {
                problems.push(Problem::setting(ELASTIC_POLICY, TWO_PROCESS_COUNTS));
            }
        }
        problems
    }

    fn common_mut(&mut self) -> (&mut ReplicaSpecs, &mut RunPolicy) {
        (&mut self.pytorch_replica_specs, &mut self.run_policy)
    }
}

const ELASTIC_POLICY: &str = "spec.elasticPolicy";
const WORKER_REPLICAS: &str = "spec.pytorchReplicaSpecs.Worker.replicas";
const BACKENDS: [&str; 4] = ["c10d", "etcd", "etcd-v2", "static"];

const BOUNDS_CROSSED: &str = "minReplicas is above maxReplicas: lower the one or raise the other";
const ELASTIC_WITHOUT_WORKERS: &str = "an elastic job needs workers: add a Worker role or remove elasticPolicy";
const NO_PROCESSES: &str = "use 1 or more, cpu, gpu or auto";
const NO_WORKERS: &str = "use 1 or more, or remove the role";
const TWO_PROCESS_COUNTS: &str = "nprocPerNode replaces elasticPolicy.nProcPerNode: remove the latter";

/// How an elastic PyTorchJob's workers meet, and how many there may be.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ElasticPolicy {
    /// The fewest workers that train. The default is `maxReplicas`, else the number of workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub min_replicas: Option<i32>,
    /// The most workers that train. The default is `minReplicas`, else the number of workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_replicas: Option<i32>,
    /// How often torchrun restarts its processes after a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_restarts: Option<i32>,
    /// The rendezvous backend. The default is `c10d`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = BACKENDS))]
    pub rdzv_backend: Option<String>,
    /// The rendezvous host. The default is worker 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdzv_host: Option<String>,
    /// The rendezvous port. The default is the workers' `pytorchjob-port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub rdzv_port: Option<i32>,
    /// The rendezvous ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdzv_id: Option<String>,
    /// Options for the rendezvous backend.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rdzv_conf: Vec<RendezvousOption>,
    /// Each pod holds a rendezvous of its own. This is for jobs of one worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standalone: Option<bool>,
    /// Deprecated: use `spec.nprocPerNode`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub n_proc_per_node: Option<i32>,
    /// Metrics, as in an autoscaling/v2 `HorizontalPodAutoscaler`. If there are any, the job gets an autoscaler that
    /// scales its workers between `minReplicas` and `maxReplicas`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::open_objects")]
    pub metrics: Vec<Value>,
}

impl ElasticPolicy {
    /// The fewest and the most workers, for a job whose Worker role has `workers` replicas. A bound below 1 is taken as
    /// unset.
    pub fn bounds(&self, workers: u32) -> (u32, u32) {
        let [min, max] =
            [self.min_replicas, self.max_replicas].map(|bound| u32::try_from(bound?).ok().filter(|&bound| bound > 0));
        let min = min.or(max).unwrap_or(workers.max(1));
        (min, max.unwrap_or(min).max(min))
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        let bad = |name: &str, fix: String| Problem::setting(format!("{ELASTIC_POLICY}.{name}"), fix);
        let crossed = self.min_replicas.zip(self.max_replicas).is_some_and(|(min, max)| min > max);
        let backend = self.rdzv_backend.as_deref().filter(|backend| !BACKENDS.contains(backend));
        let port = self.rdzv_port.filter(|port| !(1..=65535).contains(port));
        let problems = [
            Problem::below(ELASTIC_POLICY, "minReplicas", self.min_replicas, 1),
            Problem::below(ELASTIC_POLICY, "maxReplicas", self.max_replicas, 1),
            Problem::below(ELASTIC_POLICY, "maxRestarts", self.max_restarts, 0),
            Problem::below(ELASTIC_POLICY, "nProcPerNode", self.n_proc_per_node, 1),
            crossed.then(|| Problem::setting(ELASTIC_POLICY, BOUNDS_CROSSED)),
            backend
                .map(|name| bad("rdzvBackend", format!("{name:?} is not valid: use one of {}", BACKENDS.join(", ")))),
            port.map(|port| bad("rdzvPort", format!("{port} is not a port: use 1 to 65535"))),
        ];
        problems.into_iter().flatten()
    }
}

/// One option for a rendezvous backend.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RendezvousOption {
    /// The option's name, such as `timeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The option's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}
