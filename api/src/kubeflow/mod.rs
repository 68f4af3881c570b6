//! The six kinds of `kubeflow.org/v1`.
//!
//! The kinds differ little. Each states its differences as a [`Profile`], from which both its validator and the CEL
//! rules of its CRD are derived.

mod crd;
mod jax;
mod mpi;
pub mod mpi_v2beta1;
mod paddle;
mod profile;
mod pytorch;
mod tensorflow;
mod xgboost;

use std::collections::BTreeMap;

pub use jax::{JAXJob, JAXJobSpec};
pub use mpi::{MPIJob, MPIJobSpec};
pub use paddle::{PaddleElasticPolicy, PaddleJob, PaddleJobSpec};
pub use profile::{Port, Profile, RoleProfile};
pub use pytorch::{ElasticPolicy, PyTorchJob, PyTorchJobSpec, RendezvousOption};
use serde::de::DeserializeOwned;
pub use tensorflow::{SuccessPolicy, TFJob, TFJobSpec};
pub use xgboost::{XGBoostJob, XGBoostJobSpec};

use crate::common::crd::CustomResourceDefinition;
use crate::common::{Problem, ReplicaSpec, RunPolicy};

/// A job's roles by name.
pub type ReplicaSpecs = BTreeMap<String, ReplicaSpec>;

/// The spec of a Kubeflow kind.
pub trait KubeflowSpec: DeserializeOwned {
    /// What sets the kind apart.
    const PROFILE: Profile;

    /// The kind's CRD as Trainyard installs it. The one that kube derives lacks the rules, the columns and the label.
    fn crd() -> CustomResourceDefinition;

    /// What is wrong with a job of this name and spec.
    fn problems(&self, name: &str) -> Vec<Problem>;

    /// The fields that all six kinds have.
    fn common_mut(&mut self) -> (&mut ReplicaSpecs, &mut RunPolicy);
}

/// The names of roles, as in a spec and a status.
pub mod roles {
    /// TensorFlow's coordinator.
    pub const CHIEF: &str = "Chief";
    /// The role that the others connect to.
    pub const MASTER: &str = "Master";
    /// TensorFlow's parameter servers.
    pub const PS: &str = "PS";
    /// The role that the scale subresource sizes.
    pub const WORKER: &str = "Worker";
    /// TensorFlow's evaluator.
    pub const EVALUATOR: &str = "Evaluator";
    /// The pod that runs `mpirun`.
    pub const LAUNCHER: &str = "Launcher";
}

/// The labels of a job's pods and Services.
pub mod labels {
    /// The kind in lower case, then `-controller`.
    pub const OPERATOR_NAME: &str = "training.kubeflow.org/operator-name";
    /// The job's name.
    pub const JOB_NAME: &str = "training.kubeflow.org/job-name";
    /// The role in lower case.
    pub const REPLICA_TYPE: &str = "training.kubeflow.org/replica-type";
    /// The replica's index. The MPI launcher has none.
    pub const REPLICA_INDEX: &str = "training.kubeflow.org/replica-index";
    /// Has the value `master` on the pods whose log stands for the whole job.
    pub const JOB_ROLE: &str = "training.kubeflow.org/job-role";
}
