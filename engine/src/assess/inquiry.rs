//! Which logs to read after a failure, and whom they blame.
//!
//! The first pod to exit is often only a victim: it found that a peer had gone, while that peer's launcher was still
//! cleaning up. So while the failed pods show only consequences, more pods are read, running ones too.

use std::time::Duration;

use trainyard_api::common::Failure;

use super::containers::{Container, leader_name};
use crate::clock::between;
use crate::failure::{self, AFTERMATH, Precedence};
use crate::inputs::Inputs;
use crate::logs::{self, Error, LogRead, Question, Tail, Witness, WitnessExit};
use crate::observed::{Exit, Pod};
use crate::state::{JobState, Verdict};

/// How many failed pods are read at first, and how many pods in all.
const FIRST_WITNESSES: usize = 4;
const MOST_WITNESSES: usize = 32;
/// The kubelet's reason for a process that exited with a code other than 0.
const PLAIN_REASON: &str = "Error";

/// The search for the cause of a job's latest incident.
pub struct Inquiry<'a, 's> {
    inputs: &'a Inputs<'a>,
    state: &'s JobState,
    pub root: &'s Failure,
}

/// The inquiry that is under way, if there is one.
pub fn open<'a, 's>(inputs: &'a Inputs<'a>, state: &'s JobState, has_new_incident: bool) -> Option<Inquiry<'a, 's>> {
    let (root, logs) = (state.failures.last()?, inputs.observed.logs);
    if state.outcome().is_some_and(|outcome| outcome.verdict == Verdict::Succeeded) {
        return None;
    }
    let goes_on = || (!logs.tails.is_empty() || logs.awaits_a_tail()) && !inputs.clock.elapsed(root.time.0, AFTERMATH);
    (has_new_incident || state.is_draining() || goes_on()).then_some(Inquiry { inputs, state, root })
}

impl<'a> Inquiry<'a, '_> {
    /// The reads that are still needed.
    pub fn reads(&self) -> Vec<LogRead> {
        let (leader, is_unsolved) = (leader_name(self.inputs), self.is_unsolved());
        let mut reads = Vec::new();
        for (position, (container, witness)) in self.witnesses().into_iter().take(MOST_WITNESSES).enumerate() {
            let is_root = container.pod_name == self.root.pod;
            let has_failed = position < FIRST_WITNESSES && witness.exit.is_some() && self.may_move_the_blame();
            let is_suspect = is_root || has_failed || is_unsolved;
            let tail = self.tail(container.pod_name).filter(|tail| tail.uid == container.pod.uid);
            // Lines of 16 KiB can fill a reply before it reaches the end of the log.
            let is_short = tail.is_some_and(|tail| tail.ending.as_ref().is_some_and(|ending| ending.is_cut));
            let is_due = match tail {
                None => is_suspect || container.pod_name == leader,
                Some(tail) => (is_short && !tail.was_short) || (is_suspect && !is_same_state(&tail.witness, &witness)),
            };
            if is_due {
                reads.push(container.ask(Question::Tail { witness, is_short }));
            }
        }
        reads
    }

    /// Whether a pod that still runs may yet change the answer.
    pub fn may_learn_more(&self) -> bool {
        let has_no_exit_yet = failure::is_of_a_process(self.root) && self.root.exit_code.is_none();
        let runs_on = || self.witnesses().iter().any(|(container, _)| container.pod.may_run());
        self.state.is_draining()
            || self.inputs.observed.logs.awaits_a_tail()
            || ((self.is_unsolved() || has_no_exit_yet) && runs_on())
    }

    /// The root cause as the logs tell it, if that differs from the recorded one. With `keep_pod`, only its message may
    /// change.
    pub fn better_cause(&self, keep_pod: bool) -> Option<Failure> {
        if !failure::is_of_a_process(self.root) {
            return None;
        }
        let culprit = if keep_pod || !self.may_move_the_blame() { None } else { self.culprit() };
        let (pod, tail) = culprit.or_else(|| Some((self.root.pod.as_str(), self.tail(&self.root.pod)?)))?;
        let (ending, exit) = (tail.ending.as_ref()?, tail.witness.exit.as_ref());
        let from_the_log = ending.error.as_ref().map_or_else(|| ending.last_lines.clone(), Error::traceback);
        // The incident keeps its time, by which later faults are ordered and charged.
        let mut cause = Failure { pod: pod.to_owned(), node: tail.node.clone(), ..self.root.clone() };
        if pod != self.root.pod || self.root.exit_code.is_none() {
            cause.exit_code = exit.and_then(|exit| exit.code);
            let reason = exit.map(|exit| exit.reason.as_str()).filter(|reason| !reason.is_empty());
            reason.unwrap_or(PLAIN_REASON).clone_into(&mut cause.reason);
        }
        // While an attempt drains, an OOM kill in place of a plain error could outrank a success in the same second.
        if self.state.is_draining() && failure::order(&cause) != failure::order(self.root) {
            return None;
        }
        // A message that is not from the log is one that the program wrote to its termination file on purpose.
        let is_from_the_log = logs::is_quoted_from(&self.root.message, &ending.text);
        if pod != self.root.pod || (is_from_the_log && !from_the_log.is_empty()) {
            cause.message = from_the_log;
        }
        (cause != *self.root).then_some(cause)
    }

    /// The end of a pod's log, if it was read for this incident.
    pub fn tail(&self, pod: &str) -> Option<&'a Tail> {
        let tail = self.inputs.observed.logs.tails.get(pod)?;
        (tail.witness.attempt == self.root.attempt && tail.asked >= self.root.time.0).then_some(tail)
    }

    fn tails(&self) -> impl Iterator<Item = (&'a str, &'a Tail)> {
        self.inputs.observed.logs.tails.keys().filter_map(|pod| Some((pod.as_str(), self.tail(pod)?)))
    }

    /// A log never outranks a disruption or a kill.
    fn may_move_the_blame(&self) -> bool {
        failure::is_of_a_process(self.root) && failure::order(self.root).1 == Precedence::Other
    }

    /// A pod may have logged an exception long ago, survived it, and written nothing since.
    fn is_recent(&self, error: &Error) -> bool {
        between(error.time, self.root.time.0) <= AFTERMATH
    }

    fn root_may_be_a_victim(&self) -> bool {
        let error = self.tail(&self.root.pod).and_then(error_in);
        error.is_some_and(|error| error.is_consequence || !self.is_recent(error))
    }

    fn is_unsolved(&self) -> bool {
        let is_certain = |(_, tail)| error_in(tail).is_none_or(|error| self.is_recent(error));
        self.may_move_the_blame() && self.root_may_be_a_victim() && !self.culprit().is_some_and(is_certain)
    }

    /// The pod with the earliest error of its own.
    fn culprit(&self) -> Option<(&'a str, &'a Tail)> {
        let own_error = |tail: &'a Tail| error_in(tail).filter(|error| !error.is_consequence);
        let earliest = |is_eligible: &dyn Fn(&str, &Tail, &Error) -> bool| {
            let errors = self.tails().filter_map(|(pod, tail)| Some((pod, tail, own_error(tail)?)));
            let eligible = errors.filter(|(pod, tail, error)| is_eligible(pod, tail, error));
            eligible.min_by_key(|(pod, _, error)| (error.time, *pod != self.root.pod)).map(|(pod, tail, _)| (pod, tail))
        };
        let has_failed = |pod: &str, tail: &Tail| pod == self.root.pod || tail.witness.exit.is_some();
        let recent_of_failed = || earliest(&|pod, tail, error| has_failed(pod, tail) && self.is_recent(error));
        if !self.root_may_be_a_victim() {
            return self.tail(&self.root.pod).and_then(own_error).and_then(|_| recent_of_failed());
        }
        // A crash in native code, or a script's own `exit`, leaves no error in the log.
        let is_wordless = |tail: &Tail| tail.ending.as_ref().is_some_and(|it| it.error.is_none() && !it.is_cut);
        let wordless = self.tails().filter(|(_, tail)| tail.witness.exit.is_some() && is_wordless(tail));
        recent_of_failed()
            .or_else(|| earliest(&|_, _, error| self.is_recent(error)))
            .or_else(|| earliest(&|pod, tail, _| has_failed(pod, tail)))
            .or_else(|| wordless.min_by_key(|(_, it)| it.witness.exit.as_ref().map(|it| it.at)))
    }

    /// The pods that were there at the incident and whose logs may be read: the blamed one, the leader, those that have
    /// failed, and then the rest.
    fn witnesses(&self) -> Vec<(Container<'a>, Witness)> {
        let (root, leader) = (self.root, leader_name(self.inputs));
        let mut witnesses = Vec::new();
        for role in &self.inputs.pods.roles {
            for replica in role.pods.iter().filter(|it| !it.pod.gone && !it.pod.node_is_silent) {
                let (pod, exit) = (replica.pod, self.exit_of(replica.pod));
                let main = Container::main(role.role, replica.name, pod);
                let failed = exit.map(|exit| exit.container.as_str()).filter(|name| !name.is_empty());
                let container = Container { name: failed.unwrap_or(main.name), ..main };
                let was_there = self.state.attempt_of(pod) == root.attempt && replica.peer_since() <= root.time.0;
                if was_there && (pod.started || failed.is_some()) && !container.is_private() {
                    let witness =
                        Witness { attempt: root.attempt, has_ended: pod.end.is_some(), exit: exit.map(summary) };
                    witnesses.push((container, witness));
                }
            }
        }
        witnesses.sort_by_key(|(container, witness)| {
            let exited = witness.exit.as_ref().map(|exit| exit.at);
            (container.pod_name != root.pod, container.pod_name != leader, exited.is_none(), exited)
        });
        witnesses
    }

    /// A pod's own failure in this incident, whether or not the kubelet restarts its container.
    fn exit_of(&self, pod: &'a Pod) -> Option<&'a Exit> {
        let gap = |at| between(at, self.root.time.0);
        let is_recent = |exit: &&Exit| exit.at.map_or(Duration::ZERO, gap) <= AFTERMATH;
        pod.own_exit().or(pod.last_crash.as_deref()).filter(is_recent)
    }
}

fn error_in(tail: &Tail) -> Option<&Error> {
    tail.ending.as_ref()?.error.as_ref()
}

fn summary(exit: &Exit) -> WitnessExit {
    WitnessExit { code: exit.code, reason: exit.reason.clone(), at: exit.at, was_restarted: exit.was_restarted }
}

/// Whether nothing has happened to a pod that adds to its log. A restart of its container only moves that log.
fn is_same_state(old: &Witness, new: &Witness) -> bool {
    let exit = |witness: &Witness| witness.exit.as_ref().map(|exit| (exit.code, exit.at));
    exit(old) == exit(new) && (old.has_ended == new.has_ended || new.exit.is_some())
}
