//! The state of one job.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, IndexCounts, IndexSet, NodeFault, Retry, Timer};

use crate::observed::{Pod, PodSet};

/// The `metadata.generation` of a spec that has never been edited.
pub const FIRST_GENERATION: i64 = 1;

/// All that the engine must remember about a job. It is stored in the job's status, and only a
/// [`Transition`](super::Transition) changes it.
#[derive(Clone, Debug)]
pub struct JobState {
    pub lifecycle: Lifecycle,
    /// The current attempt, or the last one of a job that is held or finished.
    pub attempt: Attempt,
    /// The set of pods that runs the attempt. A pod of an earlier set has no more part in the job.
    pub pod_set: PodSet,
    /// What is known of each role's replicas in this attempt, by the role's name.
    pub roles: BTreeMap<String, RoleState>,
    /// How many restarts have been charged to the backoff limit.
    pub restarts: u32,
    /// How many restarts have been charged to the disruption limit.
    pub disruptions: u32,
    /// The root causes of the latest incidents, the newest last.
    pub failures: Vec<Failure>,
    /// The latest retry, while the streak that it belongs to lasts.
    pub retry: Option<Retry>,
    /// The rules whose delay is running.
    pub timers: Vec<Timer>,
    /// The UIDs of the latest requests that were carried out.
    pub handled_requests: Vec<String>,
    /// When the job could first create pods, or was last resumed. Its deadline runs from then.
    pub start_time: Option<Timestamp>,
    pub origin: Origin,
    pub nodes: NodeHistory,
    /// Whether a pod could not get the agent, so that new pods go without it.
    pub agent_is_unavailable: bool,
    pub queueing: Queueing,
}

/// Where a job stands with Kueue, if its Workload is the operator's to look after.
#[derive(Clone, Debug, Default)]
pub struct Queueing {
    /// The queue without whose quota the job creates nothing.
    pub queue: Option<String>,
    /// The UID of the Workload on whose quota it runs.
    pub admitted_workload: Option<String>,
    /// How many of its disruptions were evictions, which no limit counts.
    pub evictions: u32,
}

/// What a job has seen of its nodes, beside the root causes in its `failures`.
#[derive(Clone, Debug, Default)]
pub struct NodeHistory {
    /// The latest nodes that stopped responding under it.
    pub lost: Vec<String>,
    /// The root causes that no longer fit in its `failures`, and may count against their node.
    pub earlier_faults: Vec<NodeFault>,
}

/// Whether a job should have running pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Lifecycle {
    Active(Activity),
    Held(Hold),
    Finished(Outcome),
}

/// How an active job looks to its user.
#[derive(Clone, Debug, PartialEq)]
pub enum Activity {
    /// Too few of its pods have started since it was created or resumed.
    Pending,
    Running,
    /// Some or all of its pods are being replaced, by the rule of this name.
    Restarting {
        reason: String,
    },
}

/// What keeps a job without pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// Its spec says `suspend`.
    Spec,
    /// The rule of this name has aborted it. Only a request to resume ends that, whatever the spec says.
    Rule { reason: String },
}

/// How a job ended. It never changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// The name of the rule or limit that ended it.
    pub reason: String,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    Succeeded,
    Failed,
}

/// One run of all of a job's replicas. A job-wide restart or a resume begins the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    /// How many attempts came before it.
    pub number: u32,
    pub stage: Stage,
}

/// How far an attempt has got. `since` is when it was allowed to create pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// It may not create pods yet.
    Waiting,
    /// It may create pods, and not all of them have started.
    Starting { since: Timestamp },
    /// All of its pods have started, though some may have been replaced since.
    Running { since: Timestamp },
    /// The latest of the job's failures has ended it, and its pods are stopping. That incident is charged once they
    /// have stopped, since a better root cause may turn up meanwhile.
    Draining { since: Option<Timestamp>, had_started: bool },
}

/// What a job's first pods were created from, which tells a spec that was always invalid from a bad edit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It has had no pods.
    NoPods,
    /// It has run under another operator, and this one has not begun an attempt yet.
    OtherOperator,
    /// It had pods before this operator began its first attempt. They count as created from an earlier spec.
    Inherited,
    /// They were created from this generation of the spec.
    Generation(i64),
}

/// One role's replicas in the current attempt.
#[derive(Clone, Debug, Default)]
pub struct RoleState {
    /// The replicas whose current pod has started. This tells a pod that was lost from one that was never created.
    pub started: IndexSet,
    pub succeeded: IndexSet,
    /// The replicas that failed and are not replaced.
    pub failed: IndexSet,
    /// How many pods of each replica have been retired.
    pub incarnations: IndexCounts,
    /// How many of the kubelet's restarts in each replica's current pod are accounted for.
    pub container_restarts: IndexCounts,
    /// The replicas whose pods were kept by a restart in place, and are not known to have started this attempt.
    pub kept: IndexSet,
}

/// The two limits that a restart can be charged to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Budget {
    Restarts,
    Disruptions,
}

impl JobState {
    pub fn is_active(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Active(_))
    }

    pub fn is_held(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Held(_))
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        if let Lifecycle::Finished(outcome) = &self.lifecycle { Some(outcome) } else { None }
    }

    pub fn is_finished(&self) -> bool {
        self.outcome().is_some()
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.attempt.stage, Stage::Draining { .. })
    }

    pub fn awaits_quota(&self) -> bool {
        self.queueing.queue.is_some() && self.queueing.admitted_workload.is_none()
    }

    pub fn role(&self, name: &str) -> &RoleState {
        static UNTOUCHED: LazyLock<RoleState> = LazyLock::new(RoleState::default);
        self.roles.get(name).unwrap_or(&UNTOUCHED)
    }

    pub fn used(&self, budget: Budget) -> u32 {
        match budget {
            Budget::Restarts => self.restarts,
            Budget::Disruptions => self.disruptions.saturating_sub(self.queueing.evictions),
        }
    }

    /// The root cause of this attempt's latest incident.
    pub fn latest_failure(&self) -> Option<&Failure> {
        self.failures.last().filter(|failure| failure.attempt == self.attempt.number)
    }

    /// The root causes of the incidents that are closed. That of an open one may still change.
    pub fn settled_failures(&self) -> &[Failure] {
        match self.failures.split_last() {
            Some((_, settled)) if self.is_draining() => settled,
            _ => &self.failures,
        }
    }

    /// The attempt that a pod last ran in. A pod that a resume has spared is from an earlier one.
    pub fn attempt_of(&self, pod: &Pod) -> u32 {
        if pod.stamps.pod_set >= self.pod_set { self.attempt.number } else { pod.stamps.pod_set.0 }
    }

    /// Whether the attempt runs in pods of an earlier one.
    pub fn began_in_place(&self) -> bool {
        self.pod_set.0 != self.attempt.number
    }
}

impl Stage {
    /// When the attempt was allowed to create pods, if it has been.
    pub fn launched_at(self) -> Option<Timestamp> {
        match self {
            Self::Waiting => None,
            Self::Starting { since } | Self::Running { since } => Some(since),
            Self::Draining { since, .. } => since,
        }
    }

    pub fn all_pods_have_started(self) -> bool {
        matches!(self, Self::Running { .. } | Self::Draining { had_started: true, .. })
    }

    /// The stage of an attempt that has no open incident.
    pub(super) fn without_incident(since: Option<Timestamp>, all_pods_have_started: bool) -> Self {
        match since {
            None => Self::Waiting,
            Some(since) if all_pods_have_started => Self::Running { since },
            Some(since) => Self::Starting { since },
        }
    }
}

impl Budget {
    /// The limit that a failure is charged to.
    pub fn of(failure: &Failure) -> Self {
        if failure.disruption { Self::Disruptions } else { Self::Restarts }
    }
}

impl RoleState {
    /// Whether a replica has succeeded or failed for good, so that it does not run again in this attempt.
    pub fn has_ended(&self, index: u32) -> bool {
        self.succeeded.contains(index) || self.failed.contains(index)
    }

    pub fn ended(&self) -> u32 {
        self.succeeded.len() + self.failed.len()
    }
}
