//! What a run leaves behind.

use std::collections::BTreeSet;

#[derive(Default)]
pub struct Journal {
    /// All that happened, a line each.
    pub trace: Vec<String>,
    /// The interesting states that the run got into.
    pub reached: BTreeSet<String>,
    /// Those of them that the scenario's own steps led to, before the run was brought to its end.
    pub reached_by_steps: BTreeSet<String>,
}

impl Journal {
    pub fn note(&mut self, what: impl std::fmt::Display) {
        self.trace.push(format!("            {what}"));
    }

    pub fn reach(&mut self, state: impl Into<String>) {
        self.reached.insert(state.into());
    }

    pub fn reach_if(&mut self, reached: bool, state: &str) {
        if reached {
            self.reach(state);
        }
    }
}

/// What the usual seeds must reach, so that they cannot pass by doing nothing.
pub const MUST_REACH: &[&str] = &[
    "Dask succeeded",
    "Delete banned",
    "Jax succeeded",
    "Mpi succeeded",
    "Paddle succeeded",
    "PyTorch succeeded",
    "TensorFlow succeeded",
    "Update banned",
    "Volcano succeeded",
    "XGBoost succeeded",
    "aborted",
    "crash loop stopped",
    "crash within a pass",
    "create refused with 403",
    "create refused with 409",
    "create refused with 422",
    "delete refused with 409",
    "disruption blamed, not the peers",
    "disruption counted",
    "exit 0 on SIGTERM",
    "exit 0 on SIGTERM, by a clock that is behind",
    "failed: BackoffLimitExceeded",
    "failed: DeadlineExceeded",
    "failed: DisruptionLimitExceeded",
    "failed: FailedValidation",
    "failed: FatalExitCode",
    "failed: PermanentExitCode",
    "failed: ReplicaDisrupted",
    "failed: ReplicaFailed",
    "failed: StartTimeout",
    "gang broke",
    "gang in scheduling.volcano.sh/v1beta1",
    "gang in scheduling.x-k8s.io/v1alpha1",
    "gap in a watch",
    "group turned Unknown",
    "incident charged as a disruption",
    "incident charged as a failure",
    "job expired",
    "job made again",
    "kind listed again",
    "label put back",
    "native sidecar restarted",
    "pass unaware of a start",
    "pass unaware of a success",
    "patch refused with 409",
    "peer died in the wake",
    "pod deleted, as it cannot be stopped",
    "pod force-deleted",
    "pod of a later attempt",
    "pod stopped",
    "policy's timeout running",
    "relist asked for",
    "replaced for free",
    "reply lost",
    "request lost",
    "requests reordered",
    "restart counted",
    "restart in place",
    "resumed",
    "said: ImagePullBackOff",
    "said: a policy forbids it",
    "said: exceeded quota",
    "said: the name is taken",
    "said: the spec is invalid",
    "said: to admit it",
    "said: to terminate",
    "said: unreachable node",
    "second retry",
    "second retry, by a clock that is ahead",
    "sidecar stopped after the end",
    "stale standby took over",
    "success beside a sidecar",
    "success of a deleted pod recorded",
    "timeout of PodEvicted ran out",
    "unseen success lost",
    "wait explained: exceeded quota",
    "wait explained: ready)",
    "wait explained: terminat",
    "wait explained: the name is taken",
    "wait explained: to admit it",
];
