//! What holds a job up.
//!
//! A pod is created exactly when none of the functions here gives a wait for it, and every wait reaches the job's
//! message. So nothing can be held back in silence.

mod quota;
mod text;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{BadNodePolicy, Problem, Scheduling, Training};

pub use self::quota::for_kueue;
use crate::blueprint::{AgentPolicy, StartAfter};
use crate::inputs::{Inputs, LOOP_RESTARTS};
use crate::observed::{Pod, Trouble};
use crate::pod_index::RolePods;
use crate::state::JobState;

/// One thing that holds a job up.
#[derive(Clone, Debug)]
pub enum Wait<'a> {
    /// An edit has made the spec invalid.
    InvalidEdit(&'a Problem),
    /// The API server has refused a write, with this message.
    Refused(&'a str),
    /// Pods will not terminate.
    Stuck(PodNames<'a>, Trouble),
    /// The cluster lacks something that the job needs.
    Obstacle(&'a str),
    /// The job has no quota of Kueue's, as this sentence says.
    InKueueQueue(String),
    /// The job is labelled for one of Kueue's queues, and runs without its quota for this reason.
    OutsideQuota(&'static str),
    /// The job has no PodGroup yet. The same plan creates it, or another wait says why not, so this one is not shown.
    GroupCreation,
    /// The scheduler has not admitted the job's PodGroup.
    InVolcanoQueue(Scheduling),
    /// The scheduler has admitted the PodGroup, and not placed all of its pods.
    Unplaced(Scheduling),
    /// Pods cannot start, or do not run as they should.
    Troubled(PodNames<'a>, Trouble),
    /// A pod has no node, and the job's exclusion of these bad ones may be why.
    Excluded(Vec<String>),
    /// No pod has written anything that counts since this time. `is_bounded` tells whether that will end the attempt.
    Silent { since: Timestamp, is_bounded: bool },
    /// The ranks of a silent job are in these places.
    Stacks(String),
    /// The job keeps failing, and no limit will end that. This setting would.
    Unbounded(&'static str),
    /// The job asks for supervision, and its logs are not read for this reason.
    Unsupervised(&'static str),
    /// The job asks to restart in place, and does not, as this sentence says.
    NotInPlace(String),
    /// Earlier pods must go before new ones are created.
    Terminating(PodNames<'a>),
    /// The job has failed this many times in a row, and its next pods are delayed.
    RetryDelay { streak: u32, until: Timestamp },
    /// A role's pods are created only once enough of another role's are ready.
    Dependency { role: &'a str, on: &'a str, ready: u32, needed: u32 },
    /// The rule of this name acts once its trigger has held for long enough.
    Timer { reason: String, since: Timestamp },
    /// The job has nothing to run.
    NoReplicas,
    /// Pods run without some fields of their template.
    IgnoredFields(PodNames<'a>, Trouble),
}

/// Some pods, as a message names them.
#[derive(Clone, Copy, Debug)]
pub struct PodNames<'a> {
    first: &'a str,
    others: usize,
}

impl Wait<'_> {
    /// Its place in a message, which has room for only the most telling few.
    pub fn rank(&self) -> u8 {
        match self {
            Self::InvalidEdit(_) => 0,
            Self::Refused(_) => 1,
            Self::Stuck(..) => 2,
            Self::Obstacle(_) => 3,
            Self::InKueueQueue(_) | Self::GroupCreation | Self::InVolcanoQueue(_) | Self::Unplaced(_) => 4,
            Self::Troubled(_, trouble) if !trouble.is_routine() => 5,
            Self::Excluded(_) | Self::Silent { .. } | Self::Stacks(_) => 6,
            Self::Troubled(..) => 7,
            Self::Terminating(_) => 8,
            Self::RetryDelay { .. } => 9,
            Self::Unbounded(_) => 10,
            Self::Dependency { .. } => 11,
            Self::Timer { .. } => 12,
            Self::NoReplicas => 13,
            Self::Unsupervised(_) | Self::NotInPlace(_) | Self::OutsideQuota(_) => 14,
            Self::IgnoredFields(..) => 15,
        }
    }

    /// Its text for an Event, which quotes no log.
    pub fn in_public(&self) -> String {
        match self {
            Self::Troubled(pods, Trouble { reason, public_message: Some(message), .. }) => {
                Self::Troubled(*pods, Trouble::new(reason, message)).to_string()
            }
            other => other.to_string(),
        }
    }

    pub fn is_shown(&self) -> bool {
        !matches!(self, Self::GroupCreation)
    }
}

/// What keeps the whole job from creating pods.
pub fn for_any_pod<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<Wait<'a>> {
    let mut waits = Vec::new();
    if inputs.pods.frozen {
        waits.extend(inputs.blueprint.problems.first().map(Wait::InvalidEdit));
    }
    waits.extend(inputs.blueprint.obstacle.as_deref().map(Wait::Obstacle));
    if let Some(wait) = quota::for_any_pod(inputs, state) {
        waits.push(wait);
    } else if !inputs.is_admitted(state) {
        waits.push(inputs.scheduling().map_or(Wait::GroupCreation, Wait::InVolcanoQueue));
    }
    if let Some(retry) = &state.retry
        && is_retry_delayed(inputs, state)
    {
        waits.push(Wait::RetryDelay { streak: retry.streak, until: retry.not_before.0 });
    }
    waits
}

pub fn is_retry_delayed(inputs: &Inputs<'_>, state: &JobState) -> bool {
    state.retry.as_ref().is_some_and(|retry| !inputs.clock.reached(retry.not_before.0))
}

/// Whether a pod keeps the next attempt from creating any, since a rank could otherwise run twice at once.
pub fn fences_next_attempt(inputs: &Inputs<'_>, state: &JobState, pod: &Pod) -> bool {
    if state.is_draining() {
        return pod.may_run() && !inputs.observed.agents.has_stopped(pod, state.attempt.number);
    }
    // An injected container is no rank, and may run on in a pod that a resume keeps.
    (inputs.blueprint.policy.fenced || state.queueing.queue.is_some())
        && state.attempt.stage.launched_at().is_none()
        && pod.stamps.pod_set < state.pod_set
        && pod.may_run()
        && pod.end.is_none()
}

/// The pods that must go before others can be created: those that fence the attempt, and those that hold a name.
pub fn for_termination<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Option<Wait<'a>> {
    let mut names = Vec::new();
    for role in &inputs.pods.roles {
        for replica in role.pods.iter().filter(|replica| !replica.pod.gone) {
            let holds_a_name = !state.is_draining()
                && replica.index < role.size
                && role.is_retired(replica, state)
                && (replica.pod.may_run() || replica.pod.deletion.is_some());
            if holds_a_name || fences_next_attempt(inputs, state, replica.pod) {
                names.push(replica.name);
            }
        }
    }
    let strays = inputs.pods.strays.iter().filter(|(_, pod)| fences_next_attempt(inputs, state, pod));
    names.extend(strays.map(|(name, _)| *name));
    let (first, others) = names.split_first()?;
    Some(Wait::Terminating(PodNames { first, others: others.len() }))
}

/// The other roles that a role's missing pods, and those that were kept, wait for.
pub fn for_role<'a>(inputs: &'a Inputs<'a>, state: &JobState, role: &RolePods<'a>) -> Vec<Wait<'a>> {
    let StartAfter { needs, any } = &role.role.start_after;
    let lacks_a_pod = || {
        let replicas = role.state(state);
        !replicas.kept.is_empty()
            || role.replicas().any(|(index, pod)| pod.is_none_or(|it| it.pod.gone) && !replicas.has_ended(index))
    };
    if needs.is_empty() || !lacks_a_pod() {
        return Vec::new();
    }
    let mut unmet = Vec::new();
    for need in needs {
        let Some(other) = inputs.pods.roles.get(need.role) else { continue };
        let ready = other.count_ready(state);
        if ready < need.ready {
            unmet.push(Wait::Dependency { role: &role.role.name, on: &other.role.name, ready, needed: need.ready });
        }
    }
    if *any && unmet.len() < needs.len() { Vec::new() } else { unmet }
}

/// The pods that stay long after they were deleted.
pub fn for_stuck_pods<'a>(inputs: &'a Inputs<'a>) -> impl Iterator<Item = Wait<'a>> {
    let stuck = inputs.pods.existing().filter_map(|(name, pod)| Some((name, why_stuck(inputs, pod)?)));
    by_reason(stuck).map(|(pods, trouble)| Wait::Stuck(pods, trouble))
}

fn why_stuck(inputs: &Inputs<'_>, pod: &Pod) -> Option<Trouble> {
    if inputs.is_on_lost_node(pod) {
        let remedy = lost_node_remedy(inputs.blueprint.policy.lost_node_timeout);
        return Some(Trouble::new(
            "NodeLost",
            &format!("stuck terminating on unreachable node {}; {remedy}", pod.node),
        ));
    }
    let message = "still terminating after its grace period; check its node and its finalizers";
    inputs.is_overdue(pod).then(|| Trouble::new("StuckTerminating", message))
}

fn lost_node_remedy(timeout: Option<Duration>) -> String {
    match timeout {
        Some(timeout) => format!("it is force-deleted after {}", humantime::format_duration(timeout)),
        None => "force-delete the pod if the node is down, or set recovery.lostNodeTimeout".to_owned(),
    }
}

/// What an active job waits for that holds back no write: its scheduler, its kubelets and its rules' delays.
pub fn for_others<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<Wait<'a>> {
    let mut waits = Vec::new();
    if let Some(group) = inputs.scheduling()
        && !matches!(group.phase.as_str(), "" | "Running")
        && inputs.is_admitted(state)
        && inputs.has_unplaced_pod(state)
    {
        waits.push(Wait::Unplaced(group));
    }
    let current = || inputs.pods.current(state).map(|(_, replica)| replica);
    let troubled = current().filter_map(|replica| Some((replica.name, inputs.trouble(replica.pod)?)));
    waits.extend(by_reason(troubled).map(|(pods, trouble)| Wait::Troubled(pods, trouble)));
    waits.extend(state.timers.iter().map(|timer| Wait::Timer { reason: timer.reason.clone(), since: timer.since.0 }));
    if inputs.pods.size(None) == 0 && !inputs.pods.frozen {
        waits.push(Wait::NoReplicas);
    }
    let incomplete = current().filter_map(|replica| Some((replica.name, ignored_fields(replica.pod)?)));
    waits.extend(by_reason(incomplete).map(|(pods, trouble)| Wait::IgnoredFields(pods, trouble)));
    waits
}

/// What keeps a job from training, or hides whether it does.
pub fn for_training<'a>(inputs: &'a Inputs<'a>, state: &JobState, training: &Training) -> Vec<Wait<'a>> {
    let (policy, mut waits) = (&inputs.blueprint.policy, Vec::new());
    if let Some(since) = &training.silent_since {
        waits.push(Wait::Silent { since: since.0, is_bounded: inputs.blueprint.hang_rule().is_some() });
        waits.extend((!training.stacks.is_empty()).then(|| Wait::Stacks(training.stacks.clone())));
    }
    if policy.bad_nodes == BadNodePolicy::Exclude && !training.bad_nodes.is_empty() && is_kept_off_a_node(inputs, state)
    {
        waits.push(Wait::Excluded(training.bad_nodes.clone()));
    }
    if policy.deadline.is_none() {
        waits.extend(missing_limit(inputs, state, training).map(Wait::Unbounded));
    }
    let always_recreated = |why: &str| Wait::NotInPlace(format!("a restart recreates its pods, because {why}"));
    match &policy.agent {
        AgentPolicy::Impossible(why) => waits.push(always_recreated(why)),
        AgentPolicy::From { .. } if state.agent_is_unavailable => {
            waits.push(always_recreated("they cannot get the agent"));
        }
        AgentPolicy::From { .. } => {
            let mut agents = inputs.pods.current(state).filter_map(|(_, it)| inputs.observed.agents.of(it.pod));
            waits.extend(agents.find_map(|agent| agent.obstacle).map(always_recreated));
        }
        AgentPolicy::Unwanted => {}
    }
    if policy.logs.are_asked_for && !policy.logs.are_read {
        waits.push(Wait::Unsupervised("the operator runs with --read-logs=false"));
    } else if policy.logs.are_asked_for && inputs.observed.logs.is_forbidden {
        waits.push(Wait::Unsupervised("the operator lacks the right to get pods/log"));
    }
    waits
}

/// Whether a scheduler has no node for a pod, and has passed over some because of the pod's affinity.
fn is_kept_off_a_node(inputs: &Inputs<'_>, state: &JobState) -> bool {
    let unschedulable = inputs.pods.current(state).map(|(_, it)| it.pod).filter(|pod| pod.is_unschedulable());
    unschedulable.filter_map(|pod| pod.trouble.as_ref()).any(|trouble| trouble.message.contains("node affinity"))
}

/// The setting that would bound a loop of failures, if the job is in one.
fn missing_limit(inputs: &Inputs<'_>, state: &JobState, training: &Training) -> Option<&'static str> {
    let has_limit = inputs.blueprint.policy.backoff_limit.is_some();
    let mut looping = inputs.blueprint.roles.iter().filter(|role| training.crash_looping.contains_key(&role.name));
    let keeps_retrying = state.retry.as_ref().is_some_and(|retry| retry.streak >= LOOP_RESTARTS);
    if looping.any(|role| !role.charges_container_restarts) {
        Some("runPolicy.recovery or runPolicy.activeDeadlineSeconds")
    } else if !has_limit && (!training.crash_looping.is_empty() || (keeps_retrying && is_retry_delayed(inputs, state)))
    {
        Some("runPolicy.backoffLimit")
    } else {
        None
    }
}

fn ignored_fields(pod: &Pod) -> Option<Trouble> {
    let fields = pod.ignored_fields.as_ref()?;
    Some(Trouble::new("UnknownField", &format!("Kubernetes does not know {fields}, so the pod runs without it")))
}

/// Groups pods by the reason of their trouble, so that a thousand with one cause make one line.
fn by_reason<'a>(troubles: impl Iterator<Item = (&'a str, Trouble)>) -> std::vec::IntoIter<(PodNames<'a>, Trouble)> {
    let mut groups: Vec<(PodNames<'a>, Trouble)> = Vec::new();
    for (name, trouble) in troubles {
        match groups.iter_mut().find(|(_, first)| first.reason == trouble.reason) {
            Some((pods, _)) => pods.others += 1,
            None => groups.push((PodNames { first: name, others: 0 }, trouble)),
        }
    }
    groups.into_iter()
}
