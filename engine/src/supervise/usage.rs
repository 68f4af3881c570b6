//! A job's accelerators, and what they are used for.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Period;

use crate::assess::silence;
use crate::blueprint::Resources;
use crate::inputs::Inputs;
use crate::pod_index::count;
use crate::state::JobState;

/// What metrics need in order to count a job's accelerator-seconds.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The extended resources of the replicas that have not ended. After the job's end, those of the pods that run on.
    pub accelerators: BTreeMap<String, u32>,
    /// The stored period, if there is one, and those that have begun since.
    pub periods: Vec<Period>,
    /// When the job ended, if it has.
    pub ended: Option<Timestamp>,
    /// How much of its latest running time may yet turn out to have been a stall.
    pub uncertain: Duration,
}

pub(super) fn of(inputs: &Inputs<'_>, state: &JobState, periods: Vec<Period>) -> Usage {
    let mut total = Resources::default();
    for role in &inputs.pods.roles {
        let replicas = if state.is_finished() {
            count(role.pods.iter().filter(|it| it.pod.may_run() && !it.pod.node.is_empty()))
        } else {
            role.size.saturating_sub(role.state(state).ended())
        };
        total.add(&Resources::requests(&role.role.template), replicas);
    }
    Usage {
        accelerators: total.extended().map(|(name, units)| (name.to_owned(), units)).collect(),
        periods,
        ended: state.outcome().map(|outcome| outcome.time),
        uncertain: silence::longest_unnoticed(inputs),
    }
}
