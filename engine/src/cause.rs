//! Root causes: what to call a pod's failure, and which of several came first.

use std::fmt::Write;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Failure;

use super::clock::{between, stamp};
use super::roll::Member;
use super::{End, Exit};

/// How long after a failure its peers may still die of it. JAX's take 100 seconds.
const WAKE: Duration = Duration::from_mins(2);

pub const NODE_LOST: &str = "NodeLost";
const POD_LOST: &str = "PodLost";

/// Which of two things in the same second is taken to have come first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Rank {
    Disruption,
    OutOfMemory,
    Killed,
    /// Workers often fail because their leader has finished.
    Success,
    Other,
}

pub fn rank(failure: &Failure) -> Rank {
    match failure {
        Failure { disruption: true, .. } => Rank::Disruption,
        Failure { reason, .. } if reason == "OOMKilled" => Rank::OutOfMemory,
        Failure { exit_code: Some(137), .. } => Rank::Killed,
        _ => Rank::Other,
    }
}

/// Lower is earlier.
pub fn order(failure: &Failure) -> (Timestamp, Rank) {
    (failure.time.0, rank(failure))
}

/// A lost node or pod is noticed only later, so a failure that seems to have come before it may well be its effect.
pub fn has_known_time(failure: &Failure) -> bool {
    ![NODE_LOST, POD_LOST].contains(&failure.reason.as_str())
}

/// Whether a failure, of a pod that has been a peer since some time, belongs to the incident that `root` began.
pub fn same_incident(root: &Failure, failure: &Failure, peer_since: Timestamp) -> bool {
    let was_a_peer = root.attempt == failure.attempt && root.pod != failure.pod && peer_since <= root.time.0;
    let related = if failure.time.0 > root.time.0 {
        rank(failure) == Rank::Other && between(root.time.0, failure.time.0) <= WAKE
    } else {
        between(failure.time.0, root.time.0) <= WAKE
    };
    was_a_peer && related
}

/// A failure that is no one pod's.
pub fn of_job(reason: &str, message: &str, attempt: u32, time: Timestamp) -> Failure {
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

pub fn of_pod(member: Member<'_>, reason: &str, message: &str, time: Timestamp) -> Failure {
    let failure = of_job(reason, message, member.pod.attempt, time);
    Failure { pod: member.name.to_owned(), node: member.pod.node.clone(), ..failure }
}

pub fn of_exit(member: Member<'_>, exit: &Exit, now: Timestamp) -> Failure {
    let reason = if exit.reason.is_empty() { "Error" } else { &exit.reason };
    // Nothing that has been seen can lie in the future, whatever the node's clock says.
    let time = exit.at.map_or(now, |at| at.min(now));
    Failure { exit_code: exit.code, ..of_pod(member, reason, &exit.message, time) }
}

pub fn of_loss(member: Member<'_>, now: Timestamp) -> Failure {
    let pod = member.pod;
    let (reason, message) = match &pod.disruption {
        Some(disruption) => (disruption.reason.as_str(), disruption.message.as_str()),
        None => ("Deleted", "someone else deleted the pod"),
    };
    let ended = match &pod.end {
        Some(End::Succeeded(at)) => *at,
        Some(End::Failed(exit)) => exit.at,
        None => None,
    };
    let began = pod.disruption.as_ref().and_then(|disruption| disruption.began);
    // An end that was seen to follow the disturbance did not come first, whatever the node's clock says.
    let ended = if pod.disturbed_while_running { None } else { ended };
    let time = [began, pod.deletion.map(|deletion| deletion.began), ended].into_iter().flatten().min();
    Failure { disruption: true, ..of_pod(member, reason, message, time.map_or(now, |time| time.min(now))) }
}

pub fn of_vanished(pod: String, attempt: u32, now: Timestamp) -> Failure {
    Failure { pod, disruption: true, ..of_job(POD_LOST, "the pod is gone, and its end was not seen", attempt, now) }
}

/// A failure in words: the pod, node, reason, exit code and what the process last wrote.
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

/// A text of several lines as its first and last, which for a traceback are the context and the error.
pub fn gist(text: &str) -> String {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    match (lines.next(), lines.next_back()) {
        (Some(first), Some(last)) => format!("{first} ... {last}"),
        (first, _) => first.unwrap_or_default().to_owned(),
    }
}
