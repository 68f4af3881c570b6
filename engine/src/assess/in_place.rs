//! Which pods a restart can keep. Whatever goes wrong on the way, the pod is replaced as it would be without an agent.

use std::time::Duration;

use trainyard_agent::protocol::Order;
use trainyard_api::common::keys::AGENT_CONTAINER;

use super::nodes;
use crate::blueprint::AgentPolicy;
use crate::inputs::Inputs;
use crate::observed::{End, Pod, PodPhase, Trouble, Write};
use crate::pod_index::{Replica, ReplicaPod, RolePods};
use crate::render;
use crate::resource::POD;
use crate::state::JobState;

/// How long an agent may take to acknowledge an order.
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// A command that fails this soon after a restart in place may have stumbled over the files of its last run.
const EARLY_FAILURE: Duration = Duration::from_secs(10);
const NO_ANSWER: &str = "its agent does not answer";

/// What the restart of a draining attempt does with the pods whose agents run.
#[derive(Default)]
pub struct Restart<'a> {
    /// These are told to stop, and run the next attempt.
    pub kept: Vec<(Replica<'a>, ReplicaPod<'a>)>,
    /// Why others are deleted, if any are.
    pub fallback: Option<String>,
}

pub fn restart<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Restart<'a> {
    let candidates: Vec<_> = inputs.pods.current(state).filter(|(_, it)| runs_an_agent(it.pod)).collect();
    if candidates.is_empty() || !state.is_draining() {
        return Restart::default();
    }
    if let Some(why) = why_all_are_replaced(inputs, state, &candidates) {
        return Restart { kept: Vec::new(), fallback: Some(format!("all pods are recreated, because {why}")) };
    }
    let (bad_nodes, mut restart) = (nodes::bad_nodes_of_next_attempt(inputs.blueprint, state), Restart::default());
    for (role, replica) in candidates {
        let is_on_a_bad_node = bad_nodes.contains(&replica.pod.node).then_some("its node is bad");
        match is_on_a_bad_node.or_else(|| why_it_does_not_stop(inputs, replica.pod, state.attempt.number)) {
            Some(why) => drop(restart.fallback.get_or_insert_with(|| recreated(replica.name, why))),
            None => restart.kept.push((Replica { role, index: replica.index }, replica)),
        }
    }
    restart
}

/// Whether a pod's agent should be there to talk to.
pub fn runs_an_agent(pod: &Pod) -> bool {
    let is_up = pod.running_since.is_some() && pod.may_run() && pod.phase != PodPhase::Unknown;
    pod.has_agent && is_up && !pod.is_leaving()
}

fn why_all_are_replaced(
    inputs: &Inputs<'_>,
    state: &JobState,
    candidates: &[(&RolePods<'_>, ReplicaPod<'_>)],
) -> Option<&'static str> {
    let (blueprint, bad_nodes) = (inputs.blueprint, nodes::bad_nodes_of_next_attempt(inputs.blueprint, state));
    let is_outdated = |(role, replica): &(&RolePods<'_>, ReplicaPod<'_>)| {
        let wanted = render::pod_fingerprint(blueprint, role.role, &bad_nodes, state.agent_is_unavailable);
        replica.pod.stamps.fingerprint != Some(wanted)
    };
    let has_failed_early = |pod: &Pod| pod.own_exit().is_some_and(|exit| exit.ran < EARLY_FAILURE);
    if candidates.iter().any(is_outdated) {
        Some("their spec or the nodes that they exclude have changed")
    } else if state.began_in_place() && candidates.iter().any(|(_, replica)| has_failed_early(replica.pod)) {
        Some("an attempt that began in place failed within 10 s")
    } else if inputs.scheduling().is_some_and(|group| group.is_broken()) {
        Some("their gang is broken")
    } else {
        None
    }
}

fn why_it_does_not_stop(inputs: &Inputs<'_>, pod: &Pod, attempt: u32) -> Option<&'static str> {
    let agent = inputs.observed.agents.of(pod)?;
    if pod.node_is_silent || agent.report.as_ref().is_some_and(|report| report.is_released) {
        return Some(NO_ANSWER);
    }
    if inputs.observed.agents.has_stopped(pod, attempt) {
        return None;
    }
    let has_heard = agent.report.as_ref().is_some_and(|report| report.refuses >= Some(attempt));
    let (allowed, why) = if has_heard {
        (ANSWER_TIME + Duration::from_secs(pod.grace.into()), "a process in it cannot be killed")
    } else {
        (ANSWER_TIME, NO_ANSWER)
    };
    agent.obstacle.or_else(|| is_overdue(inputs, pod, Order::Stop(attempt), allowed).then_some(why))
}

/// The time runs from when this operator first gave the order.
fn is_overdue(inputs: &Inputs<'_>, pod: &Pod, order: Order, allowed: Duration) -> bool {
    let given = inputs.observed.agents.of(pod).and_then(|agent| agent.order).filter(|(given, _)| *given == order);
    given.is_some_and(|(_, since)| inputs.clock.elapsed(since, allowed))
}

/// The replicas whose pods were kept for this attempt and will not start it, each with what is said about that.
pub fn stranded<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<(Replica<'a>, String)> {
    let mut stranded = Vec::new();
    for role in &inputs.pods.roles {
        for index in role.state(state).kept.iter() {
            let why = match role.pod(index).map(|replica| replica.pod) {
                Some(pod) if pod.started => None,
                Some(pod) if runs_an_agent(pod) => {
                    let obstacle = inputs.observed.agents.of(pod).and_then(|agent| agent.obstacle);
                    let order = Order::Start(state.attempt.number);
                    obstacle.or_else(|| is_overdue(inputs, pod, order, ANSWER_TIME).then_some(NO_ANSWER))
                }
                Some(_) | None => Some("it has gone since the last attempt"),
            };
            stranded.extend(why.map(|why| (Replica { role, index }, recreated(&role.role.naming.name(index), why))));
        }
    }
    stranded
}

/// Why the job's pods cannot get the agent, if one has just shown that.
pub fn why_the_agent_is_unavailable(inputs: &Inputs<'_>, state: &JobState) -> Option<String> {
    let AgentPolicy::From { image, .. } = &inputs.blueprint.policy.agent else { return None };
    let of_pod = |pod: &Pod| match (pod.trouble.as_deref(), &pod.end) {
        (Some(trouble), _) if trouble.reason == Trouble::AGENT_UNAVAILABLE => Some(trouble.message.clone()),
        (_, Some(End::Failed(exit))) if has_failed_to_get_the_agent(pod) => {
            Some(format!("{}: {}", exit.reason, exit.message))
        }
        _ => None,
    };
    // A policy against the agent's image need not name it, so pods that any policy denies are tried without it.
    let may_be_about_it = |message: &&String| [image, AGENT_CONTAINER, "denied"].iter().any(|it| message.contains(it));
    let of_pods = inputs.observed.refusals.iter().filter(|(it, _)| it.resource == POD && it.write == Write::Create);
    let refused = || of_pods.map(|(_, refusal)| &refusal.message).find(may_be_about_it).cloned();
    inputs.pods.current(state).find_map(|(_, replica)| of_pod(replica.pod)).or_else(refused)
}

pub fn has_failed_to_get_the_agent(pod: &Pod) -> bool {
    !pod.is_leaving()
        && pod.disruption.is_none()
        && matches!(&pod.end, Some(End::Failed(exit)) if exit.container == AGENT_CONTAINER)
}

fn recreated(pod: &str, why: &str) -> String {
    format!("{pod} is recreated, because {why}")
}
