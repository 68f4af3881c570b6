//! MPIJob in `kubeflow.org/v2beta1`, and the CRD that serves it beside `v1`.
//!
//! Both versions have the same fields, so no webhook has to convert between them. They differ only in two defaults. The
//! API server fills those in by the version of the request, so `launchMethod` records which version created a job.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceColumnDefinition, JSON};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::roles::{LAUNCHER, WORKER};
use super::{KubeflowSpec, MPIJobSpec, Profile, ReplicaSpecs, RoleProfile};
use crate::common::crd::{CustomResourceDefinition, ValidationRule, add_rules, rule, schema_at};
use crate::common::{JobStatus, Lenient, Problem, RestartPolicy, RunPolicy, names};

/// The value of `runPolicy.managedBy` that names mpi-operator, whose jobs Trainyard runs in its place.
pub const MANAGED_BY_MPI_OPERATOR: &str = "kubeflow.org/mpi-operator";

const RESTART_POLICIES: &str = "with launchMethod Ssh, use the restartPolicy OnFailure or Never";

/// What an MPIJob of `kubeflow.org/v2beta1` runs.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "kubeflow.org", version = "v2beta1", kind = "MPIJob", namespaced, status = "JobStatus")]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Spec {
    /// The roles: one Launcher, and Worker, whose `replicas` defaults to 0.
    pub mpi_replica_specs: ReplicaSpecs,
    /// How the job runs as a whole.
    #[serde(default)]
    pub run_policy: RunPolicy,
    /// The slots of each host in the hostfile. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots_per_worker: Option<i32>,
    /// How the launcher starts ranks in the workers. It is `Exec` in a job that was created as `v1`, and `Ssh` in one
    /// that was created as `v2beta1`. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_method: Option<Lenient<LaunchMethod>>,
    /// When the launcher's pod is created. The default is `WaitForWorkersReady` in `v1`, and `AtStartup` in `v2beta1`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launcher_creation_policy: Option<Lenient<LauncherCreationPolicy>>,
    /// Only with `Ssh`: whether the launcher runs ranks too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_launcher_as_worker: Option<bool>,
    /// Only with `Ssh`: where the job's keys are mounted. The default is `/root/.ssh`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_auth_mount_path: Option<String>,
    /// Only with `Ssh`: the library that the hostfile and the variables are for. The default is `OpenMPI`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpi_implementation: Option<Lenient<Implementation>>,
}

/// How an MPI launcher starts ranks in the workers.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum LaunchMethod {
    /// With `kubectl exec`.
    Exec,
    /// With ssh.
    Ssh,
}

/// When an MPI launcher's pod is created.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum LauncherCreationPolicy {
    /// Together with the workers.
    AtStartup,
    /// Once every worker is ready.
    WaitForWorkersReady,
}

/// An MPI library.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Implementation {
    /// Open MPI 4 or 5.
    #[default]
    #[serde(rename = "OpenMPI")]
    OpenMpi,
    /// Intel MPI.
    Intel,
    /// MPICH.
    #[serde(rename = "MPICH")]
    Mpich,
}

impl KubeflowSpec for Spec {
    const PROFILE: Profile = Profile {
        roles: &[
            RoleProfile { required: true, single: true, indexed: false, ..RoleProfile::new(LAUNCHER) },
            RoleProfile { default_replicas: 0, ..RoleProfile::new(WORKER) },
        ],
        ..MPIJobSpec::PROFILE
    };

    /// The CRD with both versions. `v2beta1` comes first, and `v1` is the one that is stored.
    fn crd() -> CustomResourceDefinition {
        let mut crd = super::mpi::crd_with(Vec::new());
        let method = CustomResourceColumnDefinition {
            name: "Method".to_owned(),
            type_: "string".to_owned(),
            json_path: ".spec.launchMethod".to_owned(),
            ..CustomResourceColumnDefinition::default()
        };
        for columns in crd.spec.versions.iter_mut().filter_map(|version| version.additional_printer_columns.as_mut()) {
            // The last column is the message, which has spaces.
            columns.insert(columns.len().saturating_sub(1), method.clone());
        }
        let v1 = crd.spec.versions.clone();
        set_defaults(&mut crd, LaunchMethod::Ssh, LauncherCreationPolicy::AtStartup);
        for version in &mut crd.spec.versions {
            (version.name, version.storage) = ("v2beta1".to_owned(), false);
        }
        crd.spec.versions.extend(v1);
        crd
    }

    fn problems(&self, name: &str) -> Vec<Problem> {
        let mut problems = Vec::from_iter(names::service_name("metadata.name", name));
        problems.extend(Self::PROFILE.problems(name, &self.mpi_replica_specs, &self.run_policy));
        problems.extend(Problem::below("spec", "slotsPerWorker", self.slots_per_worker, 0));
        let implementation = self.mpi_implementation.as_ref();
        problems.extend(Problem::invalid("spec", "mpiImplementation", implementation, "OpenMPI, Intel or MPICH"));
        for (role, spec) in &self.mpi_replica_specs {
            if let Some(Lenient::Valid(RestartPolicy::Always | RestartPolicy::ExitCode)) = spec.restart_policy {
                problems.push(Problem::setting(format!("spec.mpiReplicaSpecs.{role}.restartPolicy"), RESTART_POLICIES));
            }
        }
        problems
    }

    fn common_mut(&mut self) -> (&mut ReplicaSpecs, &mut RunPolicy) {
        (&mut self.mpi_replica_specs, &mut self.run_policy)
    }
}

/// Gives the schema of `v1` the fields that only this version's type has, with the defaults of `v1`.
pub(super) fn add_fields(crd: &mut CustomResourceDefinition) {
    let own = schema_at(&mut MPIJob::crd(), "spec").and_then(|spec| spec.properties.take());
    if let Some(fields) = schema_at(crd, "spec").and_then(|spec| spec.properties.as_mut()) {
        for (name, schema) in own.into_iter().flatten() {
            fields.entry(name).or_insert(schema);
        }
    }
    if let Some(manager) = schema_at(crd, "spec.runPolicy.managedBy") {
        manager.enum_.get_or_insert_default().push(JSON(json!(MANAGED_BY_MPI_OPERATOR)));
    }
    let fix = "it cannot be changed: use the apiVersion that the job was created with, or create the job again";
    add_rules(crd, "spec.launchMethod", [rule("self == oldSelf", fix)]);
    set_defaults(crd, LaunchMethod::Exec, LauncherCreationPolicy::WaitForWorkersReady);
}

/// The rules for a new job that uses ssh, whichever version it is sent as.
pub(super) fn create_rules() -> [ValidationRule; 2] {
    let with_ssh = |test: &str| format!("self.spec.launchMethod != 'Ssh' || {test}");
    let policies = "self.spec.mpiReplicaSpecs.all(r, \
        !(self.spec.mpiReplicaSpecs[r].?restartPolicy.orValue('') in ['Always', 'ExitCode']))";
    let name = super::crd::service_name_rule();
    [ValidationRule { rule: with_ssh(&name.rule), ..name }, rule(with_ssh(policies), RESTART_POLICIES)]
}

fn set_defaults(crd: &mut CustomResourceDefinition, method: LaunchMethod, policy: LauncherCreationPolicy) {
    for (path, value) in [("spec.launchMethod", json!(method)), ("spec.launcherCreationPolicy", json!(policy))] {
        if let Some(field) = schema_at(crd, path) {
            field.default = Some(JSON(value));
        }
    }
}
