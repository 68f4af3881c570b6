//! The third step of a plan: how a job's training is going, and which logs to read next.
//!
//! A log can change a job's message, and which of several plain process failures is blamed. It changes an outcome or a
//! count only through the rule for a hang.

mod evidence;
mod health;
mod progress;
mod time;
mod usage;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use trainyard_api::common::Training;

pub use self::evidence::{Evidence, KeptLog};
pub use self::usage::Usage;
use crate::agents;
use crate::assess::{inquiry, nodes, silence, stacks};
use crate::inputs::Inputs;
use crate::logs::LogRead;
use crate::state::{JobState, Origin, Transition};

/// The most reads that one plan asks for. The rest follow as these are answered.
const MOST_READS: usize = 256;

/// What a plan wants done about the job's logs.
#[derive(Debug, Default)]
pub struct LogWork {
    /// The reads that are due, including those that are already under way.
    pub reads: Vec<LogRead>,
    /// The UIDs of the pods whose agents are to be asked for their stacks.
    pub stacks: Vec<String>,
    /// Whether the plan should wait a moment for these answers. It tells of a new failure or of the job's end, and may
    /// delete the pods whose logs would explain that.
    pub is_awaited: bool,
    /// Whether the tails that have been read are still needed.
    pub needs_tails: bool,
    /// What to add to the job's evidence.
    pub evidence: Option<Evidence>,
}

/// The result of this step.
pub struct Supervised {
    pub training: Training,
    pub logs: LogWork,
    pub usage: Usage,
}

pub fn supervise(inputs: &Inputs<'_>, state: &JobState, transitions: &[Transition<'_>]) -> Supervised {
    let mut training = inputs.training.clone();
    state.write_to_training(&mut training);
    training.kueue.managed_by_kueue = inputs.observed.owned.foreign_workload().is_some();
    training.services = inputs.blueprint.policy.services;
    training.bad_nodes = nodes::bad_nodes(inputs.blueprint, state);
    training.crash_looping = health::crash_looping(inputs, state);
    training.slow_stop = health::slow_stop(inputs, state, transitions).or(training.slow_stop);
    training.progress = progress::latest(inputs, state);
    if is_first_launch(inputs, transitions) {
        training.default_hang_timeout_seconds =
            inputs.blueprint.policy.logs.default_hang_timeout.map(|it| it.as_secs());
    }
    let mut logs;
    (logs, training.silent_since) = follow_logs(inputs, state, transitions);
    training.stacks = follow_stacks(inputs, state, transitions, training.silent_since.as_ref(), &mut logs);
    let periods = time::account(inputs, state, transitions, &mut training);
    Supervised { training, logs, usage: usage::of(inputs, state, periods) }
}

/// Gives the work on the job's logs, and its next `silentSince`.
fn follow_logs(inputs: &Inputs<'_>, state: &JobState, transitions: &[Transition<'_>]) -> (LogWork, Option<Time>) {
    let (mut work, mut silent_since) = (LogWork::default(), None);
    if !inputs.blueprint.policy.logs.are_read {
        return (work, silent_since);
    }
    let has_new_incident = transitions.iter().any(Transition::begins_an_incident);
    let has_just_ended = transitions.iter().any(|it| matches!(it, Transition::Finished { .. }));
    if let Some(inquiry) = inquiry::open(inputs, state, has_new_incident) {
        work.reads = inquiry.reads();
        work.evidence = evidence::of(inputs, state, &inquiry);
        work.needs_tails =
            has_new_incident || !work.reads.is_empty() || work.evidence.is_some() || inquiry.may_learn_more();
    }
    if state.is_finished() {
        work.reads.extend(progress::final_reads(inputs, state));
    }
    work.is_awaited = (has_new_incident || has_just_ended) && !work.reads.is_empty();
    if state.is_active() && !state.is_draining() {
        work.reads.extend(progress::reads(inputs, state));
        silent_since = silence::warning(inputs, state, &mut work.reads);
    }
    work.reads.truncate(MOST_READS);
    (work, silent_since)
}

/// Adds the agents to ask for their stacks, which is once for each silence, and gives the job's next `stacks`.
fn follow_stacks<'a>(
    inputs: &'a Inputs<'a>,
    state: &JobState,
    transitions: &[Transition<'_>],
    silent_since: Option<&Time>,
    work: &mut LogWork,
) -> String {
    if transitions.iter().any(Transition::finds_a_hang) {
        let survey = stacks::of_a_hang(inputs, state);
        work.stacks = survey.unasked;
        work.is_awaited |= !survey.is_complete;
    }
    let Some(since) = silent_since else { return String::new() };
    let survey = stacks::survey(inputs, state, since.0);
    work.stacks = survey.unasked;
    // Until all have answered, the first few would make a majority that is none.
    let summary = agents::stacks::summary(&survey.groups).filter(|_| survey.is_complete);
    summary.unwrap_or_else(|| inputs.training.stacks.clone())
}

/// Whether this plan starts a job that has not run before, under this operator or another.
fn is_first_launch(inputs: &Inputs<'_>, transitions: &[Transition<'_>]) -> bool {
    let launches = |it: &Transition<'_>| matches!(it, Transition::Launched { origin: Origin::Generation(_), .. });
    !inputs.had_started && transitions.iter().any(launches)
}
