//! Which nodes are bad for a job.
//!
//! A bad node is only ever the job's own opinion. No node is cordoned or tainted, since one tenant's bug must not drain a
//! cluster.

use trainyard_api::common::{BadNodePolicy, Failure, NodeFault};

use crate::blueprint::{Blueprint, Purpose, Resources};
use crate::failure::{self, ADMISSION_ERROR, OUT_OF_MEMORY};
use crate::inputs::Inputs;
use crate::state::{JobState, MOST_BAD_NODES};

/// The nodes that have been lost under the job's pods, and that the state does not have yet.
pub fn newly_lost<'a>(inputs: &Inputs<'a>, state: &JobState) -> Vec<&'a str> {
    let pods = inputs.pods.roles.iter().flat_map(|role| &role.pods).map(|replica| replica.pod);
    let mut lost: Vec<&str> = pods.filter(|pod| inputs.is_lost_with_its_node(pod)).map(|pod| &*pod.node).collect();
    // The same nodes must be chosen in every plan, or a loss of more than the state holds would never come to rest.
    lost.sort_unstable();
    lost.dedup();
    lost.retain(|node| !node.is_empty());
    lost.truncate(MOST_BAD_NODES);
    lost.retain(|node| !state.nodes.lost.iter().any(|known| known == node));
    lost
}

/// The job's bad nodes, in alphabetical order.
pub fn bad_nodes(blueprint: &Blueprint, state: &JobState) -> Vec<String> {
    bad_after(blueprint, state, state.settled_failures())
}

/// The same, once the open incident has been closed as it stands.
pub fn bad_nodes_of_next_attempt(blueprint: &Blueprint, state: &JobState) -> Vec<String> {
    bad_after(blueprint, state, &state.failures)
}

fn bad_after(blueprint: &Blueprint, state: &JobState, failures: &[Failure]) -> Vec<String> {
    if blueprint.policy.bad_nodes == BadNodePolicy::Ignore {
        return Vec::new();
    }
    let latest = failures.iter().filter_map(failure::as_node_fault);
    let mut faults: Vec<NodeFault> = Vec::new();
    for fault in state.nodes.earlier_faults.iter().cloned().chain(latest).filter(|it| counts(blueprint, it)) {
        // A failure that follows its replica to another node was not the first node's fault.
        faults.retain(|earlier| earlier.node == fault.node || !is_alike(earlier, &fault));
        faults.push(fault);
    }
    let is_repeated = |node: &&String| faults.iter().filter(|fault| fault.node == **node).count() >= 2;
    let repeated = faults.iter().rev().map(|fault| &fault.node).filter(is_repeated);

    // A lost node is the first to make room, since Kubernetes keeps pods off it anyway until it is back.
    let mut bad: Vec<String> = Vec::new();
    for node in repeated.chain(state.nodes.lost.iter().rev()) {
        if bad.len() < MOST_BAD_NODES && !bad.contains(node) {
            bad.push(node.clone());
        }
    }
    bad.sort();
    bad
}

/// Whether the same replica has failed in the same way. A pod that is blamed while it still runs has no exit code yet.
fn is_alike(one: &NodeFault, other: &NodeFault) -> bool {
    let codes_agree = one.exit_code.zip(other.exit_code).is_none_or(|(one, other)| one == other);
    (&one.pod, &one.reason, &one.error) == (&other.pod, &other.reason, &other.error) && codes_agree
}

/// Whether a fault counts against its node, given what the job's spec says.
fn counts(blueprint: &Blueprint, fault: &NodeFault) -> bool {
    if fault.reason == ADMISSION_ERROR {
        return true;
    }
    let Some((role, _)) = blueprint.replica_named(&fault.pod) else { return false };
    // A container that the kubelet restarts never gets to another node, where a bug could be told from a bad node.
    let can_move = role.restart_policy() == "Never";
    // A launcher fails when any of the ranks does, and those run on other nodes.
    let is_a_launcher = role.purpose != Purpose::Host && blueprint.roles.iter().any(|it| it.purpose == Purpose::Host);
    let is_fatal = fault.exit_code.is_some_and(|code| blueprint.is_fatal(code));
    let is_at_its_limit = fault.reason == OUT_OF_MEMORY && Resources::limits(&role.template).0.contains_key("memory");
    can_move && !is_a_launcher && !is_fatal && !is_at_its_limit
}
