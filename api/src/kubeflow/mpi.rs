use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::roles::{LAUNCHER, WORKER};
use super::{KubeflowSpec, Profile, ReplicaSpecs, RoleProfile, mpi_v2beta1};
use crate::common::crd::{CustomResourceDefinition, ValidationRule, rule};
use crate::common::{CleanPodPolicy, JobStatus, Lenient, Problem, RestartPolicy, RunPolicy};

/// What an MPIJob runs.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "kubeflow.org", version = "v1", kind = "MPIJob", namespaced, status = "JobStatus")]
#[kube(doc = "An MPI job, whose launcher reaches its workers with kubectl exec or ssh.")]
#[serde(rename_all = "camelCase")]
pub struct MPIJobSpec {
    /// The roles: one Launcher, and Worker, whose `replicas` defaults to 0.
    pub mpi_replica_specs: ReplicaSpecs,
    /// How the job runs as a whole.
    #[serde(default)]
    pub run_policy: RunPolicy,
    /// The slots of each host in the hostfile. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub slots_per_worker: Option<i32>,
    /// Only with `Exec`: the workers' container in which ranks run. The default is the one that the annotation
    /// `kubectl.kubernetes.io/default-container` names, else `mpi`, else the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub main_container: Option<String>,
    /// Only with `Exec`: the same as `runPolicy.cleanPodPolicy`, which takes precedence if both are set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean_pod_policy: Option<Lenient<CleanPodPolicy>>,
}

impl KubeflowSpec for MPIJobSpec {
    const PROFILE: Profile = Profile {
        replica_field: "mpiReplicaSpecs",
        roles: &[
            RoleProfile { default_replicas: 0, ..RoleProfile::new(WORKER) },
            RoleProfile { required: true, single: true, indexed: false, ..RoleProfile::new(LAUNCHER) },
        ],
        any_role: false,
        main_container: None,
        port: None,
        restart_policy: RestartPolicy::Never,
    };

    fn crd() -> CustomResourceDefinition {
        // Kubernetes could not collect the objects of such a job, since they name their owner as v2beta1.
        let fix = "launchMethod Ssh needs the CRD that also serves v2beta1: see `trainyard crds --mpi-v2beta1`";
        crd_with(vec![rule("self.spec.launchMethod != 'Ssh'", fix)])
    }

    fn problems(&self, name: &str) -> Vec<Problem> {
        let mut problems = Self::PROFILE.problems(name, &self.mpi_replica_specs, &self.run_policy);
        problems.extend(Problem::below("spec", "slotsPerWorker", self.slots_per_worker, 0));
        problems.extend(Problem::invalid(
            "spec",
            "cleanPodPolicy",
            self.clean_pod_policy.as_ref(),
            CleanPodPolicy::CHOICES,
        ));
        if let Some(main) = self.main_container.as_deref().filter(|main| !main.is_empty())
            && let Some(workers) = self.mpi_replica_specs.get(WORKER)
            && !workers.template.is_empty()
            && workers.template.container(main).is_none()
        {
            problems.push(Problem::setting("spec.mainContainer", NO_SUCH_CONTAINER));
        }
        problems
    }

    fn common_mut(&mut self) -> (&mut ReplicaSpecs, &mut RunPolicy) {
        (&mut self.mpi_replica_specs, &mut self.run_policy)
    }
}

/// The CRD with `v1` as its only version, and these further rules for a new job.
pub(super) fn crd_with(mut create_rules: Vec<ValidationRule>) -> CustomResourceDefinition {
    // CEL's cost estimate finds the bound on `containers` through `['Worker']`, but not through `.Worker`.
    let names_a_container = "self.spec.?mainContainer.orValue('') == '' \
        || !self.spec.mpiReplicaSpecs.?Worker.?template.hasValue() \
        || self.spec.mpiReplicaSpecs['Worker'].template.spec.containers.exists(c, \
        c.name == self.spec.mainContainer)";
    create_rules.push(rule(names_a_container, format!("spec.mainContainer: {NO_SUCH_CONTAINER}")));
    create_rules.extend(mpi_v2beta1::create_rules());
    let mut crd = MPIJob::crd();
    mpi_v2beta1::add_fields(&mut crd);
    MPIJobSpec::PROFILE.crd(crd, create_rules)
}

const NO_SUCH_CONTAINER: &str = "name one of the containers in the Worker template, or leave it out";
