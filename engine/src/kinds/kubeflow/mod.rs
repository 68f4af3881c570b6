//! The six kinds of `kubeflow.org/v1`. One builder does what they share, and each adds a [`Framework`].

mod builder;
mod jax;
mod layout;
pub(super) mod mpi;
mod paddle;
mod pytorch;
mod pytorch_init;
mod services;
mod tensorflow;
#[cfg(test)]
mod tests;
mod xgboost;

use builder::Draft;
use layout::{Layout, Replica};
pub use pytorch_init::containers as pytorch_init_containers;
use trainyard_api::kubeflow::{KubeflowSpec, labels};

use super::starter::{Lead, Processes, Starter};
use super::{Behaviour, StatusFormat, gang};
use crate::blueprint::{Blueprint, Companion, Dependence, JobMeta, Membership, RoleId, Wiring};
use crate::resource::{Resource, SERVICE};

pub(super) const API_VERSION: &str = "kubeflow.org/v1";

pub(super) static TENSORFLOW: Behaviour = behaviour::<tensorflow::TensorFlow>();
pub(super) static PYTORCH: Behaviour = behaviour::<pytorch::PyTorch>();
pub(super) static XGBOOST: Behaviour = behaviour::<xgboost::XGBoost>();
pub(super) static JAX: Behaviour = behaviour::<jax::Jax>();
pub(super) static PADDLE: Behaviour = behaviour::<paddle::Paddle>();

/// What one kind adds to the shared builder. A value holds what its pods' wiring needs from the spec and the flags.
trait Framework: Send + Sync + Sized + 'static {
    type Spec: KubeflowSpec;
    /// Its name in metrics.
    const NAME: &'static str;
    /// The value of its `operator-name` label, and the source of its events.
    const CONTROLLER: &'static str;
    /// The types of object that its jobs own beside pods.
    const OWNS: &'static [&'static Resource] = &[SERVICE];
    /// Its simplest job.
    const STARTER: Starter = workers_only::<Self::Spec>();

    /// Sets the defaults in which the kind differs from the others, before its spec is checked.
    fn fill_defaults(_spec: &mut Self::Spec, _job: &JobMeta) {}

    /// Reads the kind's own fields of the spec, whose roles have moved into the draft, and adjusts the draft.
    fn new(spec: Self::Spec, draft: &mut Draft<'_>) -> Self;

    /// Changes what the shared builder has made, for a kind that follows other rules.
    fn complete(_blueprint: &mut Blueprint) {}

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

const fn workers_only<S: KubeflowSpec>() -> Starter {
    Starter { profile: S::PROFILE, lead: Lead::None, processes: Processes::Implied, unbuffers_python: true }
}

const fn behaviour<F: Framework>() -> Behaviour {
    Behaviour {
        framework: F::NAME,
        component: F::CONTROLLER,
        watch_label: labels::OPERATOR_NAME,
        owns: F::OWNS,
        reads: &[],
        gang_api: gang::chosen_api,
        requests: None,
        starter: Some(F::STARTER),
        blueprint: builder::blueprint::<F>,
        status: StatusFormat::COMMON,
    }
}
