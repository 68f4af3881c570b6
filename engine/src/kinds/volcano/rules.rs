//! Policies, Commands and the job's outcome, as rows of the engine's rule table.

use std::collections::BTreeSet;

use trainyard_api::volcano::{self as api, Event, JobSpec, LifecyclePolicy};

use crate::blueprint::{Action, Charge, Codes, Count, Loss, RoleId, Rule, Scope, Trigger};

/// The events that describe how a task stands, as opposed to something that happened to one of its pods.
const STANDING_EVENTS: [Event; 3] = [Event::PodPending, Event::TaskFailed, Event::TaskCompleted];

/// What a Command can ask for. It names no task or pod, so the narrower restarts are not among them.
const COMMANDS: [api::Action; 5] = {
    use api::Action::{AbortJob, CompleteJob, RestartJob, ResumeJob, TerminateJob};
    [AbortJob, ResumeJob, RestartJob, TerminateJob, CompleteJob]
};

/// The rows for Commands.
pub fn commands() -> impl Iterator<Item = Rule> {
    let row = |asked: api::Action| {
        Rule::new(None, Trigger::Requested(asked.as_str()), action(asked), reason(asked, "Command"))
    };
    COMMANDS.into_iter().map(row)
}

/// The rows for the policies. The first row that matches wins, so the tasks' own policies come before the job's.
///
/// A job may have thousands of tasks and hundreds of policies, so its policies for failed and lost pods get one row for
/// all tasks together. Only the standing events need a row for each task.
pub fn policies(spec: &JobSpec) -> Vec<Rule> {
    let inherited = first_for_each_event(usable(&spec.policies).flat_map(standing_events));
    let mut rows = Vec::new();
    for (id, task) in spec.tasks.iter().enumerate() {
        rows.extend(usable(&task.policies).flat_map(|policy| pod_rows(Some(id), policy)));
        let candidates = usable(&task.policies).flat_map(standing_events).chain(inherited.iter().copied());
        for (event, policy) in first_for_each_event(candidates) {
            let (trigger, reason) = match event {
                Event::PodPending => (Trigger::Pending, "PodPending"),
                Event::TaskFailed => (Trigger::Restarted(task.max_retry()), "TaskFailed"),
                _ => (Trigger::Succeeded(Count::All), "TaskCompleted"),
            };
            rows.push(policy_row(Some(id), trigger, policy, reason));
        }
    }
    rows.extend(usable(&spec.policies).flat_map(|policy| pod_rows(None, policy)));
    let on_gang = usable(&spec.policies).find(|policy| names(policy, Event::Unknown));
    rows.extend(on_gang.map(|policy| policy_row(None, Trigger::GangBroke, policy, "Unknown")));
    rows
}

/// The rows for what no policy covers: a pod that its node ended is a failed pod like any other, and stays.
pub fn defaults() -> [Rule; 2] {
    [Loss::Evicted, Loss::Rejected].map(|loss| Rule::new(None, Trigger::Lost(loss), Action::Leave, "PodFailed"))
}

/// The rows that end a job on which no policy has acted.
pub fn outcomes(spec: &JobSpec) -> Vec<Rule> {
    let fewer_than =
        |role, count, reason| Rule::new(role, Trigger::AllEnded { succeeded_below: Some(count) }, Action::Fail, reason);
    let mut rows = Vec::new();
    if let Some(count) = spec.min_success {
        rows.push(Rule::new(None, Trigger::Succeeded(Count::AtLeast(count)), Action::Succeed, "MinSuccessReached"));
    }
    if spec.min_available() >= spec.task_minimums() {
        let tasks = spec.tasks.iter().enumerate();
        rows.extend(tasks.map(|(id, task)| fewer_than(Some(id), task.min_available(), "TaskMinAvailableNotReached")));
    }
    rows.extend(spec.min_success.map(|count| fewer_than(None, count, "MinSuccessNotReached")));
    rows.push(fewer_than(None, spec.min_available(), "MinAvailableNotReached"));
    rows.push(Rule::new(None, Trigger::AllEnded { succeeded_below: None }, Action::Succeed, "AllPodsEnded"));
    rows
}

/// Whether a status's `reason` is that of a row with this action.
pub fn caused_by(reason: &str, action: api::Action) -> bool {
    reason.starts_with(action.as_str())
}

fn reason(action: api::Action, cause: &str) -> String {
    format!("{action}On{cause}")
}

/// The rows of a policy for pods that fail or are lost.
fn pod_rows(role: Option<RoleId>, policy: &LifecyclePolicy) -> Vec<Rule> {
    let mut rows = Vec::new();
    if names(policy, Event::PodFailed) {
        let triggers = [Trigger::Failed(Codes::Any), Trigger::Lost(Loss::Evicted), Trigger::Lost(Loss::Rejected)];
        rows.extend(triggers.map(|trigger| policy_row(role, trigger, policy, "PodFailed")));
    }
    if names(policy, Event::PodEvicted) {
        let triggers = [Trigger::Lost(Loss::Deleted), Trigger::Lost(Loss::DeletedUnstarted)];
        rows.extend(triggers.map(|trigger| policy_row(role, trigger, policy, "PodEvicted")));
    }
    if let Some(code) = policy.exit_code {
        rows.push(policy_row(role, Trigger::Failed(Codes::OneOf(vec![code])), policy, &format!("ExitCode{code}")));
    }
    rows
}

/// The standing events that a policy acts on. Every pod is pending at first, so `PodPending` needs a timeout.
fn standing_events(policy: &LifecyclePolicy) -> impl Iterator<Item = (Event, &LifecyclePolicy)> {
    let acts_on = |&event: &Event| names(policy, event) && (event != Event::PodPending || policy.timeout().is_some());
    STANDING_EVENTS.into_iter().filter(acts_on).map(move |event| (event, policy))
}

/// Drops each policy that an earlier one for the same event hides, since its timer would run beside that one's.
fn first_for_each_event<'a>(
    candidates: impl Iterator<Item = (Event, &'a LifecyclePolicy)>,
) -> Vec<(Event, &'a LifecyclePolicy)> {
    let mut seen = BTreeSet::new();
    candidates.filter(|&(event, _)| seen.insert(event)).collect()
}

/// Leaves out a policy whose timeout cannot be read, which would otherwise act at once.
fn usable(policies: &[LifecyclePolicy]) -> impl Iterator<Item = &LifecyclePolicy> {
    policies.iter().filter(|policy| policy.timeout.is_none() || policy.timeout().is_some())
}

fn names(policy: &LifecyclePolicy, event: Event) -> bool {
    policy.all_events().any(|named| named == event || named == Event::Any)
}

fn policy_row(role: Option<RoleId>, trigger: Trigger, policy: &LifecyclePolicy, cause: &str) -> Rule {
    match policy.action() {
        // Events happen only to a job that is not aborted, so there is nothing to resume.
        None | Some(api::Action::ResumeJob) => Rule::new(role, trigger, Action::Leave, cause),
        Some(asked) => Rule::new(role, trigger, action(asked), reason(asked, cause)).after(policy.timeout()),
    }
}

fn action(asked: api::Action) -> Action {
    let restart = |scope| Action::Restart(scope, Charge::Counted);
    match asked {
        api::Action::RestartJob => restart(Scope::Job),
        api::Action::RestartTask => restart(Scope::Role),
        api::Action::RestartPartition => restart(Scope::Partition),
        api::Action::RestartPod => restart(Scope::Replica),
        api::Action::AbortJob => Action::Abort,
        api::Action::ResumeJob => Action::Resume,
        api::Action::TerminateJob => Action::Fail,
        api::Action::CompleteJob => Action::Succeed,
    }
}
