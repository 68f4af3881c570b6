//! How a wait reads in a job's message.

use std::fmt;

use trainyard_api::common::Scheduling;

use super::{PodNames, Wait};

/// How many nodes a message names.
const MOST_NODE_NAMES: usize = 3;

impl fmt::Display for PodNames<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.others {
            0 => out.write_str(self.first),
            others => write!(out, "{} and {others} more", self.first),
        }
    }
}

impl fmt::Display for Wait<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let detail = |message: &str| if message.is_empty() { String::new() } else { format!(": {message}") };
        match self {
            Self::InvalidEdit(problem) => {
                write!(out, "the spec is invalid, and the bad value is not acted on: {problem}")
            }
            Self::Refused(message) | Self::Obstacle(message) => out.write_str(message),
            Self::GroupCreation => out.write_str("its PodGroup is being created"),
            Self::InVolcanoQueue(Scheduling { pod_group, phase, message, .. }) if phase.is_empty() => {
                write!(out, "PodGroup {pod_group} waits for its scheduler to admit it{}", detail(message))
            }
            Self::InVolcanoQueue(Scheduling { pod_group, phase, message, .. }) => {
                write!(out, "PodGroup {pod_group} is queued ({phase}){}", detail(message))
            }
            Self::Unplaced(group @ Scheduling { pod_group, phase, message, .. }) if group.is_broken() => {
                write!(out, "PodGroup {pod_group} is broken ({phase}){}", detail(message))
            }
            Self::Unplaced(Scheduling { pod_group, phase, message, .. }) => {
                write!(out, "PodGroup {pod_group} is {phase}{}", detail(message))
            }
            Self::Stuck(pods, trouble) | Self::Troubled(pods, trouble) | Self::IgnoredFields(pods, trouble) => {
                write!(out, "{pods}: {}{}", trouble.reason, detail(&trouble.message))
            }
            Self::Silent { since, is_bounded: true } => write!(out, "silent since {since:.0}"),
            Self::Silent { since, is_bounded: false } => {
                write!(out, "silent since {since:.0} (to end a hang, set runPolicy.supervision.hangTimeout)")
            }
            Self::Excluded(nodes) => {
                let names = nodes.iter().take(MOST_NODE_NAMES).cloned().collect::<Vec<_>>().join(", ");
                let more = if nodes.len() > MOST_NODE_NAMES { " and more" } else { "" };
                write!(
                    out,
                    "it excludes {names}{more} as bad (to lift that, set runPolicy.supervision.badNodes: Avoid)"
                )
            }
            Self::Unbounded(setting) => write!(out, "it restarts without limit (to bound that, set {setting})"),
            Self::Unsupervised(why) => write!(out, "supervision is off, because {why}"),
            Self::OutsideQuota(why) => write!(out, "Trainyard has asked Kueue for no quota, because {why}"),
            Self::NotInPlace(sentence) | Self::Stacks(sentence) | Self::InKueueQueue(sentence) => {
                out.write_str(sentence)
            }
            Self::Terminating(pods) => write!(out, "waiting for {pods} to terminate"),
            Self::RetryDelay { streak, until } => write!(out, "retry {streak} is delayed until {until:.0}"),
            Self::Dependency { role, on, ready, needed } => {
                write!(out, "{role} waits for {on} ({ready}/{needed} ready)")
            }
            Self::Timer { reason, since } => write!(out, "the {reason} policy's timeout began at {since}"),
            Self::NoReplicas => out.write_str("it has no replicas"),
        }
    }
}
