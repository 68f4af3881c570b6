//! The six kinds of `kubeflow.org/v1`. One builder does what they share, and each adds a [`Framework`].

mod builder;
mod jax;
mod layout;
mod mpi;
mod paddle;
mod pytorch;
mod pytorch_init;
mod tensorflow;
#[cfg(test)]
mod tests;
mod xgboost;

use builder::Draft;
use layout::{Layout, Replica};
pub use pytorch_init::containers as pytorch_init_containers;
use trainyard_api::kubeflow::{KubeflowSpec, labels};

use super::{Kind, StatusFormat};
use crate::blueprint::{Companion, Dependence, Membership, RoleId, Wiring};
use crate::resource::{Resource, SERVICE};

const API_VERSION: &str = "kubeflow.org/v1";

/// TFJob.
pub static TF_JOB: Kind = kind::<tensorflow::TensorFlow>();
/// PyTorchJob.
pub static PYTORCH_JOB: Kind = kind::<pytorch::PyTorch>();
/// XGBoostJob.
pub static XGBOOST_JOB: Kind = kind::<xgboost::XGBoost>();
/// MPIJob.
pub static MPI_JOB: Kind = kind::<mpi::Mpi>();
/// JAXJob.
pub static JAX_JOB: Kind = kind::<jax::Jax>();
/// PaddleJob.
pub static PADDLE_JOB: Kind = kind::<paddle::Paddle>();

/// What one kind adds to the shared builder. A value holds what its pods' wiring needs from the spec and the flags.
trait Framework: Send + Sync + Sized + 'static {
    type Spec: KubeflowSpec;
    const RESOURCE: &'static Resource;
    /// Its name in metrics.
    const NAME: &'static str;
    /// The value of its `operator-name` label, and the source of its events.
    const CONTROLLER: &'static str;
    /// The types of object that its jobs own beside pods.
    const OWNS: &'static [&'static Resource] = &[SERVICE];

    /// Reads the kind's own fields of the spec, whose roles have moved into the draft, and adjusts the draft.
    fn new(spec: Self::Spec, draft: &mut Draft<'_>) -> Self;

    /// Tells one replica how to find the others.
    fn wire(&self, layout: &Layout, replica: Replica<'_>, wiring: &mut Wiring);

    /// The job's objects beside pods and Services.
    fn companions(&self, _layout: &Layout, _membership: &Membership<'_>) -> Vec<Companion> {
        Vec::new()
    }

    /// What a role's pods need of one of those objects.
    fn dependence(&self, _layout: &Layout, _role: RoleId, _companion: &Companion) -> Dependence {
        Dependence::Exists
    }
}

const fn kind<F: Framework>() -> Kind {
    Kind {
        resource: F::RESOURCE,
        framework: F::NAME,
        component: F::CONTROLLER,
        watch_label: labels::OPERATOR_NAME,
        owns: F::OWNS,
        requests: None,
        resume_request: None,
        alias: None,
        crd: F::Spec::crd,
        blueprint: builder::blueprint::<F>,
        status: StatusFormat::COMMON,
    }
}
