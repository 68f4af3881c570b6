//! What a job's logs say about its training, and which logs to read next.
//!
//! A log can change a job's message, and which of several plain process failures is blamed. It changes an outcome or a
//! count only through the rule for a hang.

mod evidence;
mod health;
pub mod inquiry;
mod progress;
pub mod silence;

use trainyard_api::common::Training;

pub use self::evidence::{Evidence, KeptLog};
use crate::blueprint::Role;
use crate::inputs::Inputs;
use crate::logs::{LogRead, Question, Run};
use crate::observed::Pod;
use crate::state::{JobState, Origin, Transition};

/// The most reads that one plan asks for. The rest follow as these are answered.
const MOST_READS: usize = 256;

/// What a plan wants done about the job's logs.
#[derive(Debug, Default)]
pub struct LogWork {
    /// The reads that are due, including those that are already under way.
    pub reads: Vec<LogRead>,
    /// Whether the plan should wait a moment for these reads. It tells of a new failure or of the job's end, and may
    /// delete the pods whose logs would explain that.
    pub is_awaited: bool,
    /// Whether the tails that have been read are still needed.
    pub needs_tails: bool,
    /// What to add to the job's evidence.
    pub evidence: Option<Evidence>,
}

/// Gives the job's next `status.training`, and the work on its logs.
pub fn supervise(inputs: &Inputs<'_>, state: &JobState, transitions: &[Transition<'_>]) -> (Training, LogWork) {
    let (mut training, mut work) = (inputs.training.clone(), LogWork::default());
    training.crash_looping = health::crash_looping(inputs, state);
    training.slow_stop = health::slow_stop(inputs, state, transitions).or(training.slow_stop);
    training.progress = progress::latest(inputs, state);
    training.silent_since = None;
    if is_first_launch(inputs, transitions) {
        training.default_hang_timeout_seconds =
            inputs.blueprint.policy.logs.default_hang_timeout.map(|it| it.as_secs());
    }
    if !inputs.blueprint.policy.logs.are_read {
        return (training, work);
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
        training.silent_since = silence::warning(inputs, state, &mut work.reads);
    }
    work.reads.truncate(MOST_READS);
    (training, work)
}

/// Whether this plan starts a job that has not run before, under this operator or another.
fn is_first_launch(inputs: &Inputs<'_>, transitions: &[Transition<'_>]) -> bool {
    let launches = |it: &Transition<'_>| matches!(it, Transition::Launched { origin: Origin::Generation(_), .. });
    !inputs.had_started && transitions.iter().any(launches)
}

/// One container of one pod.
#[derive(Clone, Copy)]
struct Container<'a> {
    name: &'a str,
    pod_name: &'a str,
    pod: &'a Pod,
    role: &'a Role,
}

impl<'a> Container<'a> {
    /// The container that does the pod's work. Any other may be a sidecar, whose output says nothing about that.
    fn main(role: &'a Role, pod_name: &'a str, pod: &'a Pod) -> Self {
        let first = || role.template.containers().first()?["name"].as_str();
        Self { name: role.main_container.as_deref().or_else(first).unwrap_or_default(), pod_name, pod, role }
    }

    fn run(self) -> Run {
        Run { uid: self.pod.uid.clone(), restarts: self.pod.restarts }
    }

    /// Whether its template keeps its log out of the status, as it does for the kubelet.
    fn is_private(self) -> bool {
        let mut all = self.role.template.containers().iter().chain(self.role.template.init_containers());
        all.find(|it| it["name"] == self.name).is_none_or(|it| it["terminationMessagePolicy"] == "File")
    }

    fn ask(self, question: Question) -> LogRead {
        let (pod, node, container) = (self.pod_name.to_owned(), self.pod.node.clone(), self.name.to_owned());
        LogRead { pod, node, is_routine: false, container, run: self.run(), question }
    }
}

/// The main containers of the job's current pods that have started, with the leader's first.
fn main_containers<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<Container<'a>> {
    let started = inputs.pods.current(state).filter(|(_, it)| it.pod.started && !it.pod.gone);
    let mut containers: Vec<_> = started.map(|(role, it)| Container::main(role.role, it.name, it.pod)).collect();
    let leader = leader_name(inputs);
    containers.sort_by_key(|container| container.pod_name != leader);
    containers
}

/// The name of the pod that most likely has the job's own output: its master, launcher, runner or first worker.
fn leader_name(inputs: &Inputs<'_>) -> String {
    let blueprint = inputs.blueprint;
    blueprint.roles.get(blueprint.running.role.unwrap_or(0)).map(|role| role.naming.name(0)).unwrap_or_default()
}
