//! The conditions that each transition sets.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{ConditionType, Conditions, Failure};

use crate::blueprint::JobMeta;
use crate::failure::ROOT_CAUSE;
use crate::state::{Explanation, Outcome, Transition, Verdict};

/// The job that a report is about, and the time of the report.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub kind: &'a str,
    pub job: &'a JobMeta,
    pub now: Timestamp,
    /// See [`Policy::failure_reasons`](crate::blueprint::Policy::failure_reasons).
    pub failure_reasons: &'static [(&'static str, &'static str)],
}

impl Subject<'_> {
    /// Sets a condition. `what` follows the kind in its reason, and `sentence` the job's name in its message.
    fn set(self, conditions: &mut Conditions, type_: ConditionType, holds: bool, what: &str, sentence: &str) {
        let (reason, message) = (format!("{}{what}", self.kind), format!("{} {} {sentence}", self.kind, self.job.name));
        conditions.set(type_, holds, &reason, &message, self.now);
    }

    /// How the Failed condition's message begins.
    pub fn failure_opening(self) -> String {
        format!("{} {} failed: ", self.kind, self.job.name)
    }
}

/// How a condition's message quotes a failure.
type Describe = fn(&Failure) -> String;

pub fn update(subject: Subject<'_>, conditions: &mut Conditions, transitions: &[Transition<'_>], describe: Describe) {
    if conditions.is_empty() {
        subject.set(conditions, ConditionType::Created, true, "Created", "is created.");
    }
    for transition in transitions {
        match transition {
            Transition::Running => mark_running(subject, conditions),
            Transition::Restarting { explanation, .. } => {
                let why = match explanation {
                    Explanation::Rule { cause: Some(cause), .. } => describe(as_revised(cause, transitions)),
                    Explanation::Rule { grounds: text, .. } | Explanation::Invalid(text) => text.clone(),
                };
                subject.set(
                    conditions,
                    ConditionType::Restarting,
                    true,
                    "Restarting",
                    &format!("is restarting: {why}"),
                );
            }
            Transition::Held(_) => {
                if conditions.is_true(ConditionType::Running) {
                    subject.set(conditions, ConditionType::Running, false, "Suspended", "is suspended.");
                }
                subject.set(conditions, ConditionType::Suspended, true, "Suspended", "is suspended.");
            }
            Transition::Resumed(_) => {
                subject.set(conditions, ConditionType::Suspended, false, "Resumed", "is resumed.");
            }
            Transition::Finished { outcome, explanation, has_run } => {
                // A job too short to have been seen running has run all the same.
                if *has_run {
                    mark_running(subject, conditions);
                }
                mark_outcome(subject, conditions, outcome, explanation, describe);
            }
            Transition::RootCauseRevised { old, new } => replace_root_cause(conditions, old, new, describe),
            _ => {}
        }
    }
}

fn mark_running(subject: Subject<'_>, conditions: &mut Conditions) {
    subject.set(conditions, ConditionType::Running, true, "Running", "is running.");
}

fn mark_outcome(
    subject: Subject<'_>,
    conditions: &mut Conditions,
    outcome: &Outcome,
    explanation: &Explanation,
    describe: Describe,
) {
    let Subject { kind, now, .. } = subject;
    match (outcome.verdict, explanation) {
        (Verdict::Succeeded, _) => subject.set(conditions, ConditionType::Succeeded, true, "Succeeded", "succeeded."),
        (Verdict::Failed, Explanation::Rule { grounds, cause }) => {
            let cause = cause.as_ref().map(|cause| root_cause_clause(cause, describe)).unwrap_or_default();
            let message = format!("{}{grounds}{cause}", subject.failure_opening());
            let own = subject.failure_reasons.iter().find(|(reason, _)| *reason == outcome.reason);
            let reason = own.map_or_else(|| format!("{kind}Failed"), |(_, own)| (*own).to_owned());
            conditions.set(ConditionType::Failed, true, &reason, &message, now);
        }
        (Verdict::Failed, Explanation::Invalid(message)) => {
            conditions.set(ConditionType::Failed, true, &format!("{kind}FailedValidation"), message, now);
        }
    }
}

/// If the Failed condition quotes the old root cause, it comes to quote the new one.
fn replace_root_cause(conditions: &mut Conditions, old: &Failure, new: &Failure, describe: Describe) {
    let grounds =
        conditions.outcome().and_then(|outcome| outcome.message.strip_suffix(&root_cause_clause(old, describe)));
    if let Some(grounds) = grounds {
        conditions.explain_outcome(format!("{grounds}{}", root_cause_clause(new, describe)));
    }
}

/// What a root cause has become by the end of the plan that recorded it.
fn as_revised<'a>(cause: &'a Failure, transitions: &'a [Transition<'_>]) -> &'a Failure {
    transitions.iter().fold(cause, |cause, transition| match transition {
        Transition::RootCauseRevised { old, new } if old == cause => new,
        _ => cause,
    })
}

pub fn root_cause_clause(cause: &Failure, describe: Describe) -> String {
    format!("{ROOT_CAUSE}{}", describe(cause))
}
