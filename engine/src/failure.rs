//! Entries of `status.failures`: which of two came first, whether they are one incident, and how one reads.

use std::fmt::Write;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, NodeFault};

use crate::blueprint::Blueprint;
use crate::clock::{between, stamp};
use crate::logs::{self, Error};
use crate::observed::Trouble;

/// How long after a failure its peers may still die of it. JAX's take 100 seconds.
pub(crate) const AFTERMATH: Duration = Duration::from_mins(2);

/// Stands in the Failed condition's message between why the job failed and the failure behind that.
pub const ROOT_CAUSE: &str = "; root cause: ";
pub(crate) const NODE_LOST: &str = "NodeLost";
pub(crate) const OUT_OF_MEMORY: &str = "OOMKilled";
/// The reason with which a kubelet turns a pod away when it cannot give the pod its devices.
pub(crate) const ADMISSION_ERROR: &str = "UnexpectedAdmissionError";
pub(crate) const POD_LOST: &str = "PodLost";

/// Which of two things that happened in the same second is taken to have come first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Precedence {
    Disruption,
    OutOfMemory,
    Killed,
    /// A success goes before a plain error, since workers often fail because their leader has finished.
    Success,
    Other,
}

/// When something happened, as a key that sorts earlier things first.
pub(crate) type Order = (Timestamp, Precedence);

pub(crate) fn order(failure: &Failure) -> Order {
    (failure.time.0, precedence(failure))
}

fn precedence(failure: &Failure) -> Precedence {
    match failure {
        Failure { disruption: true, .. } => Precedence::Disruption,
        Failure { reason, .. } if reason == OUT_OF_MEMORY => Precedence::OutOfMemory,
        Failure { exit_code: Some(137), .. } => Precedence::Killed,
        _ => Precedence::Other,
    }
}

/// A lost node or pod is noticed only later, so a failure that seems to have come before it may well be its effect.
pub(crate) fn has_known_time(failure: &Failure) -> bool {
    ![NODE_LOST, POD_LOST].contains(&failure.reason.as_str())
}

/// Whether a failure belongs to the incident that `root` began. Its pod has been among the others since `peer_since`.
pub(crate) fn is_same_incident(root: &Failure, failure: &Failure, peer_since: Timestamp) -> bool {
    // A pod that its log has shown to be the cause may not have exited yet.
    let is_another_exit = root.pod != failure.pod || (is_of_a_process(root) && root.exit_code.is_none());
    let was_a_peer = root.attempt == failure.attempt && is_another_exit && peer_since <= root.time.0;
    let related = if failure.time.0 > root.time.0 {
        precedence(failure) == Precedence::Other && between(root.time.0, failure.time.0) <= AFTERMATH
    } else {
        between(failure.time.0, root.time.0) <= AFTERMATH
    };
    was_a_peer && related
}

/// Whether a process failed, so that the failure's message is from its log.
pub(crate) fn is_of_a_process(failure: &Failure) -> bool {
    let is_the_kubelet_s_message = ["DeadlineExceeded", "Evicted", "StartError"].contains(&failure.reason.as_str());
    // A pod that its log has shown to be the cause has no exit code while it still runs.
    let has_failed = failure.exit_code.is_some() || failure.reason == "Error";
    has_failed && !failure.disruption && !failure.pod.is_empty() && !is_the_kubelet_s_message
}

/// What is kept of a root cause that its node may be to blame for. The node is not to blame when the cluster takes a pod
/// away, or when a process only finds that a peer has gone.
pub(crate) fn as_node_fault(failure: &Failure) -> Option<NodeFault> {
    let may_count = is_of_a_process(failure) || ["StartError", ADMISSION_ERROR].contains(&failure.reason.as_str());
    if !may_count || failure.node.is_empty() {
        return None;
    }
    let error = logs::find_error(&failure.message);
    if error.as_ref().is_some_and(|error| error.is_consequence) {
        return None;
    }
    let mut fault = NodeFault::default();
    (fault.node, fault.pod) = (failure.node.clone(), failure.pod.clone());
    (fault.reason, fault.exit_code) = (failure.reason.clone(), failure.exit_code);
    fault.error = error.as_ref().map(Error::public_headline).unwrap_or_default();
    Some(fault)
}

/// A failure that is no one pod's.
pub(crate) fn of_job(reason: &str, message: &str, attempt: u32, time: Timestamp) -> Failure {
    Failure {
        pod: String::new(),
        node: String::new(),
        reason: reason.to_owned(),
        exit_code: None,
        message: message.to_owned(),
        time: stamp(time),
        attempt,
        disruption: false,
    }
}

/// A failure for a person to read: the pod, node, reason, exit code and what the process last wrote.
pub fn describe(failure: &Failure) -> String {
    let mut text = failure.pod.clone();
    if !failure.node.is_empty() {
        let _ = write!(text, " on {}", failure.node);
    }
    let _ = write!(text, "{}{}", if text.is_empty() { "" } else { ": " }, failure.reason);
    if let Some(code) = failure.exit_code {
        let _ = write!(text, " (exit code {code})");
    }
    if !failure.message.is_empty() {
        let _ = write!(text, ": {}", failure.message);
    }
    text
}

/// The same with no more of the log than an error's type and place, for Events, which far more people read.
pub(crate) fn describe_in_public(failure: &Failure) -> String {
    if !is_of_a_process(failure) && !Trouble::QUOTING_A_LOG.contains(&failure.reason.as_str()) {
        return describe(failure);
    }
    let message = logs::find_error(&failure.message).as_ref().map(Error::public_headline).unwrap_or_default();
    describe(&Failure { message, ..failure.clone() })
}

/// A process's failure in one line, such as `j-0, rank 1: KeyError: 'label' (train.py:9)`, if its error is known.
pub fn summarize(failure: &Failure, blueprint: Option<&Blueprint>) -> Option<String> {
    if !is_of_a_process(failure) {
        return None;
    }
    let error = logs::find_error(&failure.message);
    let replica = blueprint.and_then(|blueprint| blueprint.replica_named(&failure.pod));
    let replica_rank = replica.and_then(|(role, index)| Some(role.first_rank? + index));
    let (rank, what) = if precedence(failure) == Precedence::OutOfMemory {
        // Of the errors in the log, only a launcher's report of the kill is about the rank that ran out of memory.
        let killed_rank = error.filter(|error| error.kind == logs::KILLED).and_then(|error| error.rank);
        (Some(killed_rank.or(replica_rank)?), failure.reason.clone())
    } else if let Some(error) = error {
        (error.rank.or(replica_rank), error.headline())
    } else {
        // A shell or a container runtime reports a signal as 128 plus its number.
        (replica_rank, logs::fatal_signal(failure.exit_code?.checked_sub(128)?)?.to_owned())
    };
    let rank = rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    Some(format!("{}{rank}: {what}", failure.pod))
}
