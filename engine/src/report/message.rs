//! `status.message`: what is going on, and what holds the job up, in one line.

use std::fmt::Write;

use trainyard_api::common::{JobStatus, ReplicaStatus, Training};

use super::conditions::{Subject, root_cause_clause};
use crate::failure::{describe, summarize};
use crate::inputs::Inputs;
use crate::observed::ReplicaState;
use crate::pod_index::count;
use crate::state::{Activity, Hold, JobState, Lifecycle, Verdict};
use crate::text::{gist, one_line};
use crate::wait::Wait;

/// `status` already has the conditions and counts that the message repeats.
pub fn message(
    inputs: &Inputs<'_>,
    subject: Subject<'_>,
    state: &JobState,
    status: &JobStatus,
    training: &Training,
    waits: &[&Wait<'_>],
) -> String {
    let existing = || inputs.pods.existing().map(|(_, pod)| pod);
    let mut parts = Vec::new();
    match &state.lifecycle {
        Lifecycle::Active(_) => parts.push(progress(inputs, status, training)),
        Lifecycle::Held(hold) => {
            parts.push(match hold {
                Hold::Spec => "suspended".to_owned(),
                Hold::Rule { reason } => format!("aborted ({reason})"),
            });
            let stopping = count(existing().filter(|pod| pod.may_run() && pod.end.is_none()));
            if stopping > 0 {
                parts.push(format!("waiting for {} to stop", pods(stopping)));
            }
        }
        Lifecycle::Finished(outcome) => {
            parts.push(match outcome.verdict {
                Verdict::Succeeded => "succeeded".to_owned(),
                Verdict::Failed => why_it_failed(inputs, subject, status),
            });
            let staying = count(existing().filter(|pod| pod.state() == ReplicaState::Running && !pod.stopped));
            if staying > 0 {
                parts.push(format!("{} still running", pods(staying)));
            }
        }
    }
    parts.extend(waits.iter().map(|wait| gist(&wait.to_string())));
    if let Lifecycle::Active(Activity::Restarting { .. }) = state.lifecycle
        && let Some(root) = state.failures.last()
        && root.attempt.saturating_add(1) >= state.attempt.number
    {
        let cause = summarize(root, Some(inputs.blueprint)).unwrap_or_else(|| gist(&describe(root)));
        parts.push(format!("restarting after {cause}"));
    }
    one_line(&parts.join("; "))
}

fn progress(inputs: &Inputs<'_>, status: &JobStatus, training: &Training) -> String {
    let total = |of: fn(&ReplicaStatus) -> u32| -> u32 {
        inputs.pods.roles.iter().filter_map(|role| status.replica_statuses.get(&role.role.name)).map(of).sum()
    };
    let looping = training.crash_looping.values().sum();
    let running = total(|counts| counts.active).saturating_sub(looping);
    let mut text = format!("{running}/{} pods running", inputs.pods.size(None));
    let (succeeded, failed) = (total(|counts| counts.succeeded), total(|counts| counts.failed));
    for (number, how) in [(looping, "crash-looping"), (succeeded, "succeeded"), (failed, "failed")] {
        if number > 0 {
            let _ = write!(text, ", {number} {how}");
        }
    }
    text
}

/// Quotes the Failed condition, which another operator may have written, without the job's kind and name.
fn why_it_failed(inputs: &Inputs<'_>, subject: Subject<'_>, status: &JobStatus) -> String {
    let message = status.conditions.outcome().map_or("", |outcome| &outcome.message);
    let message = message.strip_prefix(&subject.failure_opening()).unwrap_or(message);
    let with_its_error = status.failures.last().and_then(|root| {
        let grounds = message.strip_suffix(&root_cause_clause(root, describe))?;
        let summary = summarize(root, Some(inputs.blueprint))?;
        // That a replica failed goes without saying.
        Some(if status.reason == "ReplicaFailed" { summary } else { format!("{summary}; {grounds}") })
    });
    with_its_error.unwrap_or_else(|| gist(message))
}

fn pods(count: u32) -> String {
    format!("{count} pod{}", if count == 1 { "" } else { "s" })
}
