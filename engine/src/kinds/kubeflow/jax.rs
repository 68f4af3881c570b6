//! JAXJob: worker 0 is the coordinator.

use trainyard_api::kubeflow::JAXJobSpec;
use trainyard_api::kubeflow::roles::WORKER;

use super::{Draft, Framework, Layout, Replica};
use crate::blueprint::{Containers, Wiring};

pub struct Jax;

impl Framework for Jax {
    type Spec = JAXJobSpec;
    const NAME: &'static str = "jax";
    const CONTROLLER: &'static str = "jaxjob-controller";

    fn new(_: JAXJobSpec, draft: &mut Draft<'_>) -> Self {
        draft.give_ranks(&[WORKER]);
        Self
    }

    fn wire(&self, layout: &Layout, replica: Replica<'_>, wiring: &mut Wiring) {
        let all = &Containers::Regular;
        wiring.env(all, "PYTHONUNBUFFERED", 1);
        wiring.env(all, "COORDINATOR_PORT", replica.group.port);
        wiring.env(all, "COORDINATOR_ADDRESS", replica.group.host(0));
        wiring.env(all, "NUM_PROCESSES", layout.size());
        wiring.env(all, "PROCESS_ID", replica.index);
    }
}
