use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::roles::{CHIEF, EVALUATOR, MASTER, PS, WORKER};
use super::{KubeflowSpec, Port, Profile, ReplicaSpecs, RoleProfile};
use crate::common::crd::{CustomResourceDefinition, add_rules, rule};
use crate::common::{JobStatus, Lenient, Problem, RestartPolicy, RunPolicy};

/// What a TFJob runs.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "kubeflow.org", version = "v1", kind = "TFJob", namespaced, status = "JobStatus")]
#[kube(doc = "A distributed TensorFlow job.")]
#[serde(rename_all = "camelCase")]
pub struct TFJobSpec {
    /// The roles: Chief or Master, PS, Worker and Evaluator, in upper or lower case. A role of another name does not
    /// affect the job's outcome. Each template has a container named `tensorflow`.
    pub tf_replica_specs: ReplicaSpecs,
    /// How the job runs as a whole.
    #[serde(default)]
    pub run_policy: RunPolicy,
    /// By default, a job without a Chief or Master succeeds when worker 0 does. With `AllWorkers`, every worker must
    /// succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_policy: Option<Lenient<SuccessPolicy>>,
    /// Lets workers come and go. Each is told only of itself and the parameter servers, and a worker's failure does
    /// not fail the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_dynamic_worker: Option<bool>,
}

impl KubeflowSpec for TFJobSpec {
    const PROFILE: Profile = Profile {
        replica_field: "tfReplicaSpecs",
        roles: &[
            RoleProfile::new(CHIEF),
            RoleProfile::new(MASTER),
            RoleProfile::new(PS),
            RoleProfile::new(WORKER),
            RoleProfile::new(EVALUATOR),
        ],
        any_role: true,
        main_container: Some("tensorflow"),
        port: Some(Port { name: "tfjob-port", number: 2222 }),
        restart_policy: RestartPolicy::Never,
    };

    fn crd() -> CustomResourceDefinition {
        let mut crd = TFJob::crd();
        let one_leader = "!['chief', 'master'].all(leader, self.exists(r, r.lowerAscii() == leader))";
        add_rules(&mut crd, &Self::PROFILE.replica_path(), [rule(one_leader, TWO_LEADERS)]);
        Self::PROFILE.crd(crd, Vec::new())
    }

    fn problems(&self, name: &str) -> Vec<Problem> {
        let mut problems = Self::PROFILE.problems(name, &self.tf_replica_specs, &self.run_policy);
        if [CHIEF, MASTER].iter().all(|leader| self.tf_replica_specs.keys().any(|key| key.eq_ignore_ascii_case(leader)))
        {
            problems.push(Problem::shape(Self::PROFILE.replica_path(), TWO_LEADERS));
        }
        problems.extend(Problem::invalid(
            "spec",
            "successPolicy",
            self.success_policy.as_ref(),
            "AllWorkers or nothing",
        ));
        problems
    }

    fn common_mut(&mut self) -> (&mut ReplicaSpecs, &mut RunPolicy) {
        (&mut self.tf_replica_specs, &mut self.run_policy)
    }
}

const TWO_LEADERS: &str = "Chief and Master are the same role: keep one";

/// When a TFJob without a Chief or Master succeeds.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum SuccessPolicy {
    /// The job succeeds when worker 0 has succeeded.
    #[serde(rename = "")]
    FirstWorker,
    /// The job succeeds when every worker has succeeded.
    AllWorkers,
}
