//! What every step of a plan looks at, and the questions about it that more than one step asks.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Scheduling, Training};

use crate::blueprint::{Blueprint, RuleTable};
use crate::clock::Clock;
use crate::observed::{Object, Observed, Pod, ReplicaState, Trouble};
use crate::pod_index::PodIndex;
use crate::state::{Budget, JobState, Stage};

/// How long after its grace period a pod may take to go before that is worth a mention.
pub const TERMINATION_SLACK: Duration = Duration::from_secs(5);

/// After running for this long, a replica is taken to be sound, and its next failure is a first one again.
pub const STEADY_RUN: Duration = Duration::from_mins(10);
/// After this many restarts in a row, a replica is in a crash loop.
pub const LOOP_RESTARTS: u32 = 3;
const RECOVERY_MARGIN: Duration = Duration::from_secs(10);

pub struct Inputs<'a> {
    pub blueprint: &'a Blueprint,
    pub observed: &'a Observed<'a>,
    /// The stored `status.training`.
    pub training: &'a Training,
    /// Whether the stored status has a start time.
    pub had_started: bool,
    pub pods: PodIndex<'a>,
    pub rules: RuleTable<'a>,
    pub clock: Clock,
}

impl<'a> Inputs<'a> {
    pub fn new(
        blueprint: &'a Blueprint,
        state: &JobState,
        training: &'a Training,
        observed: &'a Observed<'a>,
        overlay: &'a BTreeMap<&str, Pod>,
        now: Timestamp,
    ) -> Self {
        let (pods, rules) =
            (PodIndex::build(blueprint, state, observed.owned, overlay), RuleTable::of(&blueprint.rules));
        Self {
            blueprint,
            observed,
            training,
            had_started: state.start_time.is_some(),
            pods,
            rules,
            clock: Clock::new(now),
        }
    }

    /// The limit on a budget, if the job has used all of it.
    pub fn exhausted_limit(&self, state: &JobState, budget: Budget) -> Option<u32> {
        let limit = match budget {
            Budget::Restarts => self.blueprint.policy.backoff_limit,
            Budget::Disruptions => self.blueprint.policy.disruption_limit,
        };
        limit.filter(|&limit| state.used(budget) >= limit)
    }

    /// Whether a pod is still there well after its grace period.
    pub fn is_overdue(&self, pod: &Pod) -> bool {
        !pod.gone && pod.deletion.is_some_and(|deletion| self.clock.elapsed(deletion.deadline, TERMINATION_SLACK))
    }

    /// Whether a pod is terminating on an unreachable node. Where nodes may not be read, the pod's own marks decide.
    pub fn is_on_lost_node(&self, pod: &Pod) -> bool {
        let unreachable = self.observed.nodes.get(&pod.node).map_or(pod.node_is_silent, |reachable| !reachable);
        pod.deletion.is_some() && !pod.gone && unreachable
    }

    /// Whether a pod cannot stop because its node is unreachable, or was removed because its node has gone.
    pub fn is_lost_with_its_node(&self, pod: &Pod) -> bool {
        let collected = pod.disruption.as_ref().is_some_and(|disruption| disruption.reason == "DeletionByPodGC");
        (collected && pod.state() == ReplicaState::Lost) || (pod.may_run() && self.is_on_lost_node(pod))
    }

    /// What is wrong with a pod that should be running.
    pub fn trouble(&self, pod: &Pod) -> Option<Trouble> {
        if !pod.state().is_alive() {
            return None;
        }
        if pod.node_is_silent {
            return Some(Trouble::new("NodeNotReady", &format!("node {} is not responding", pod.node)));
        }
        if pod.trouble.is_none() {
            return self.recent_crash_loop(pod);
        }
        match (pod.trouble.as_deref()?, self.observed.events.get(&pod.uid)) {
            // A volume that cannot be mounted, for one, shows only in an Event.
            (trouble, Some(event)) if trouble.reason == Trouble::CREATING => {
                Some(Trouble::new(&event.reason, &event.message))
            }
            (trouble, _) => Some(trouble.clone()),
        }
    }

    /// A container in a crash loop runs between its crashes too. It has recovered once it has outlived its last run.
    fn recent_crash_loop(&self, pod: &Pod) -> Option<Trouble> {
        let crash =
            pod.last_crash.as_deref().filter(|crash| pod.restarts >= LOOP_RESTARTS && crash.ran < STEADY_RUN)?;
        let restarted = pod.running_since?;
        (!self.clock.elapsed(restarted, crash.ran * 2 + RECOVERY_MARGIN)).then(|| Trouble::crash_loop(crash))
    }

    /// The job's PodGroup, unless it is being deleted.
    pub fn group(&self) -> Option<&'a Object> {
        let gang = self.blueprint.gang.as_ref()?;
        self.observed.owned.object(gang.resource, &gang.name).filter(|object| !object.leaving)
    }

    /// What the scheduler says of the job's PodGroup.
    pub fn scheduling(&self) -> Option<Scheduling> {
        let (gang, object) = (self.blueprint.gang.as_ref()?, self.group()?);
        let reported = object.group.as_deref().cloned().unwrap_or_default();
        let mut scheduling = Scheduling { pod_group: gang.name.clone(), ..reported };
        // A queue's refusal is only in an Event, since a group without pods gets no condition.
        if let Some(event) = self.observed.events.get(&object.uid)
            && scheduling.is_queued()
        {
            (scheduling.reason, scheduling.message) = (event.reason.clone(), event.message.clone());
        }
        Some(scheduling)
    }

    /// Whether Kueue and the gang scheduler, where the job has either, let it create pods.
    pub fn is_admitted(&self, state: &JobState) -> bool {
        !state.awaits_quota() && self.gang_is_admitted(state)
    }

    fn gang_is_admitted(&self, state: &JobState) -> bool {
        self.blueprint.gang.as_ref().is_none_or(|gang| !gang.needs_admission)
            || (self.group_is(|group| !group.is_queued()) && !self.must_queue_again(state))
    }

    /// A group also turns Unknown when a pod that has finished is deleted, which breaks nothing.
    pub fn gang_is_broken(&self, state: &JobState) -> bool {
        self.group_is(Scheduling::is_broken) && self.has_unplaced_pod(state)
    }

    /// A broken gang gets a new group for its next attempt. After any other restart the job keeps its place.
    pub fn must_queue_again(&self, state: &JobState) -> bool {
        self.group_is(Scheduling::is_broken) && state.attempt.number > 0 && state.attempt.stage == Stage::Waiting
    }

    pub fn has_unplaced_pod(&self, state: &JobState) -> bool {
        self.pods.current(state).any(|(_, it)| it.pod.state() == ReplicaState::Waiting && it.pod.node.is_empty())
    }

    fn group_is(&self, test: impl FnOnce(&Scheduling) -> bool) -> bool {
        self.group().and_then(|object| object.group.as_deref()).is_some_and(test)
    }
}
