//! What has happened to a job's replicas that its state does not have yet.

use std::cell::LazyCell;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Failure;

use super::nodes;
use crate::blueprint::{Codes, Loss, RoleId, Rule, Trigger};
use crate::failure::{self, NODE_LOST, POD_LOST};
use crate::inputs::Inputs;
use crate::observed::{End, Exit, Pod, ReplicaState, Write};
use crate::pod_index::{Replica, ReplicaPod};
use crate::state::{JobState, RoleState};
use crate::{render, wait};

/// Something that went wrong with a replica's current pod.
pub struct Fault<'a> {
    pub replica: Replica<'a>,
    /// The incarnation of that pod, which tells whether an earlier fault has already retired it.
    pub incarnation: u32,
    pub kind: FaultKind<'a>,
    /// The fault as an entry of `status.failures`.
    pub cause: Failure,
    /// Since when the pod had been among the others.
    pub peer_since: Timestamp,
    /// How long the replica had run.
    pub ran: Duration,
    /// Whether nothing is known but that the pod is missing.
    pub is_absence: bool,
}

#[derive(Clone, Copy)]
pub enum FaultKind<'a> {
    /// Its process failed, and the kubelet will not start it again.
    Failed(&'a Exit),
    /// The kubelet has restarted its containers this many more times. With 0, the first restart is still to come.
    Crashed(Option<&'a Exit>, u32),
    /// The cluster took its pod.
    Lost(Loss),
    /// It exited 0, but should have gone on.
    Exited,
}

/// A replica's success.
#[derive(Clone, Copy)]
pub struct Success<'a> {
    pub replica: Replica<'a>,
    pub at: Timestamp,
}

impl FaultKind<'_> {
    fn matches(self, trigger: &Trigger) -> bool {
        match trigger {
            Trigger::Failed(codes) => matches!(self, Self::Failed(exit) if has_code(exit, codes)),
            Trigger::Crashed(codes) => matches!(self, Self::Crashed(Some(exit), _) if has_code(exit, codes)),
            Trigger::Lost(wanted) => matches!(self, Self::Lost(loss) if loss.is(*wanted)),
            Trigger::Exited => matches!(self, Self::Exited),
            Trigger::Pending
            | Trigger::NotStarted
            | Trigger::Restarted(_)
            | Trigger::Succeeded(_)
            | Trigger::AllEnded { .. }
            | Trigger::GangBroke
            | Trigger::Silent { .. }
            | Trigger::Requested(_) => false,
        }
    }

    /// Whether the pod has been deleted, so that there is nothing to leave in place.
    pub fn is_deletion(self) -> bool {
        matches!(self, Self::Lost(Loss::Deleted | Loss::DeletedUnstarted))
    }

    /// Whether the cluster took a pod that had started.
    pub fn is_disruption(self) -> bool {
        matches!(self, Self::Lost(Loss::Deleted | Loss::Evicted | Loss::EvictedUnderPressure))
    }
}

fn has_code(exit: &Exit, codes: &Codes) -> bool {
    match codes {
        Codes::Any => true,
        Codes::Permanent => !exit.in_init && exit.code.is_some_and(|code| (1..128).contains(&code)),
        Codes::OneOf(codes) => exit.code.is_some_and(|code| codes.contains(&code)),
    }
}

/// The first rule for this kind of fault in a role.
pub fn rule_for<'a>(inputs: &Inputs<'a>, role: RoleId, kind: FaultKind<'_>) -> Option<&'a Rule> {
    inputs.rules.first_for(role, |rule| kind.matches(&rule.trigger))
}

/// The replicas whose pods have started since the state was stored.
pub fn starts<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<Replica<'a>> {
    let started = inputs.pods.current(state).filter(|(_, replica)| replica.pod.started);
    let new = started.filter(|(role, replica)| !role.state(state).started.contains(replica.index));
    new.map(|(role, replica)| Replica { role, index: replica.index }).collect()
}

/// The successes that the state does not have, the earliest first.
pub fn successes<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<Success<'a>> {
    let now = inputs.clock.second();
    let mut successes = Vec::new();
    for role in inputs.pods.roles.iter().filter(|role| rule_for(inputs, role.id, FaultKind::Exited).is_none()) {
        let known = &role.state(state).succeeded;
        for ReplicaPod { index, pod, .. } in role.current(state) {
            if let ReplicaState::Succeeded(at) = pod.state()
                && !known.contains(index)
            {
                successes.push(Success { replica: Replica { role, index }, at: at.map_or(now, |at| at.min(now)) });
            }
        }
    }
    successes.sort_by_key(|success| success.at);
    successes
}

/// The replicas whose pods have not started, and were created from another template or with other nodes excluded.
pub fn outdated<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<Replica<'a>> {
    let (mut outdated, bad_nodes) = (Vec::new(), LazyCell::new(|| nodes::bad_nodes(inputs.blueprint, state)));
    for role in &inputs.pods.roles {
        let started = &role.state(state).started;
        let mut wanted = None;
        for ReplicaPod { index, pod, .. } in role.current(state) {
            if let Some(fingerprint) = pod.stamps.fingerprint
                && pod.state() == ReplicaState::Waiting
                && !started.contains(index)
                && fingerprint
                    != *wanted.get_or_insert_with(|| {
                        render::pod_fingerprint(inputs.blueprint, role.role, &bad_nodes, state.agent_is_unavailable)
                    })
            {
                outdated.push(Replica { role, index });
            }
        }
    }
    outdated
}

/// The faults that the state does not have, by role and index.
pub fn faults<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<Fault<'a>> {
    let mut faults = Vec::new();
    for role in &inputs.pods.roles {
        let known = role.state(state);
        for (index, pod) in role.replicas() {
            let (replica, incarnation) = (Replica { role, index }, known.incarnations.get(index));
            let was_left_failed = known.failed.contains(index);
            if let Some(pod) = pod.filter(|pod| was_left_failed || pod.is_current(state, known)) {
                let causes = Causes { replica: pod, attempt: state.attempt_of(pod.pod), now: inputs.clock.now };
                faults.extend(causes.crash(known).into_iter().chain(causes.end(known)).map(|(kind, cause)| Fault {
                    replica,
                    incarnation,
                    kind,
                    cause,
                    peer_since: pod.peer_since(),
                    ran: run_time(pod.pod, kind),
                    is_absence: false,
                }));
            } else if (known.started.contains(index) || was_left_failed) && !known.succeeded.contains(index) {
                faults.push(vanished(replica, state, inputs.clock.now));
            }
        }
    }
    faults
}

fn vanished<'a>(replica: Replica<'a>, state: &JobState, now: Timestamp) -> Fault<'a> {
    let cause = failure::of_job(POD_LOST, "the pod is gone, and its end was not seen", state.attempt.number, now);
    Fault {
        replica,
        incarnation: replica.incarnation(state),
        kind: FaultKind::Lost(Loss::Deleted),
        cause: Failure { pod: replica.role.role.naming.name(replica.index), disruption: true, ..cause },
        peer_since: Timestamp::MIN,
        ran: Duration::ZERO,
        is_absence: true,
    }
}

/// Only a node's own times are compared, so neither its clock nor a long wait for a place counts as running.
fn run_time(pod: &Pod, kind: FaultKind<'_>) -> Duration {
    match (kind, &pod.end) {
        (FaultKind::Crashed(Some(exit), _), _) => exit.ran,
        (_, Some(End::Failed(exit))) if !exit.in_init => exit.ran,
        (_, Some(End::Succeeded(at))) => pod.ran_until(*at),
        _ => Duration::ZERO,
    }
}

/// A failure of this attempt that came before the recorded root cause, and was reported after it.
pub fn earlier_root_cause(inputs: &Inputs<'_>, state: &JobState) -> Option<Failure> {
    let root = state.latest_failure().filter(|root| failure::has_known_time(root))?;
    let unrecorded = inputs.pods.current(state).filter(|(role, it)| !role.state(state).failed.contains(it.index));
    let related = unrecorded.filter_map(|(_, replica)| {
        let own = Causes::of_current(inputs, state, replica).own_failure()?;
        failure::is_same_incident(root, &own, replica.peer_since()).then_some(own)
    });
    related.min_by_key(failure::order).filter(|earliest| failure::order(earliest) < failure::order(root))
}

/// The exits of the attempt's pods that our deleting or stopping them does not explain.
pub fn own_exits<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> impl Iterator<Item = (RoleId, &'a Exit, Failure)> {
    inputs.pods.current(state).filter_map(move |(role, replica)| {
        let exit = replica.pod.own_exit()?;
        Some((role.id, exit, Causes::of_current(inputs, state, replica).exit(exit)))
    })
}

/// A pod that cannot stop because its node is unreachable, or that was removed for that. Its peers died of it at `time`.
pub fn lost_node(inputs: &Inputs<'_>, state: &JobState, time: Timestamp) -> Option<Failure> {
    let (_, replica) = inputs.pods.current(state).find(|(_, replica)| inputs.is_lost_with_its_node(replica.pod))?;
    let cause = Causes::of_current(inputs, state, replica).at(NODE_LOST, "the node stopped responding", Some(time));
    Some(Failure { disruption: true, ..cause })
}

/// What to blame when an attempt does not start in time.
pub fn why_not_started<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Failure {
    let of_job = |reason, message: &str| failure::of_job(reason, message, state.attempt.number, inputs.clock.now);
    let unstarted = || inputs.pods.current(state).map(|(_, replica)| replica).filter(|replica| !replica.pod.started);
    let troubled = unstarted().filter_map(|replica| Some((replica, inputs.trouble(replica.pod)?)));
    if let Some((replica, trouble)) = troubled.min_by_key(|(_, trouble)| trouble.is_routine()) {
        return Causes::of_current(inputs, state, replica).at(&trouble.reason, &trouble.message, None);
    }
    if let Some((_, refusal)) = inputs.observed.refusals.iter().find(|(target, _)| target.write == Write::Create) {
        return of_job("FailedCreate", &refusal.message);
    }
    if let Some(replica) = unstarted().next() {
        return Causes::of_current(inputs, state, replica).at("Pending", "", None);
    }
    let of_roles = inputs.pods.roles.iter().flat_map(|role| wait::for_role(inputs, state, role));
    let waits =
        wait::for_termination(inputs, state).into_iter().chain(wait::for_any_pod(inputs, state)).chain(of_roles);
    of_job("NotCreated", &waits.map(|wait| wait.to_string()).collect::<Vec<_>>().join("; "))
}

/// Describes what befell one pod as entries of `status.failures`.
#[derive(Clone, Copy)]
struct Causes<'a> {
    replica: ReplicaPod<'a>,
    attempt: u32,
    now: Timestamp,
}

impl<'a> Causes<'a> {
    fn of_current(inputs: &Inputs<'_>, state: &JobState, replica: ReplicaPod<'a>) -> Self {
        Self { replica, attempt: state.attempt.number, now: inputs.clock.now }
    }

    /// Nothing that has been seen can lie in the future, whatever the node's clock says.
    fn at(self, reason: &str, message: &str, time: Option<Timestamp>) -> Failure {
        let failure = failure::of_job(reason, message, self.attempt, time.map_or(self.now, |time| time.min(self.now)));
        Failure { pod: self.replica.name.to_owned(), node: self.replica.pod.node.clone(), ..failure }
    }

    fn exit(self, exit: &Exit) -> Failure {
        let reason = if exit.reason.is_empty() { "Error" } else { &exit.reason };
        Failure { exit_code: exit.code, ..self.at(reason, &exit.message, exit.at) }
    }

    fn loss(self) -> Failure {
        let pod = self.replica.pod;
        let (reason, message) = match &pod.disruption {
            Some(disruption) => (disruption.reason.as_str(), disruption.message.as_str()),
            None => ("Deleted", "someone else deleted the pod"),
        };
        // An end that was seen to follow the disturbance did not come first, whatever the node's clock says.
        let ended = if pod.disturbed_while_running { None } else { pod.end.as_ref().and_then(End::time) };
        let disrupted = pod.disruption.as_ref().and_then(|disruption| disruption.began);
        let time = [disrupted, pod.deletion.map(|deletion| deletion.began), ended].into_iter().flatten().min();
        Failure { disruption: true, ..self.at(reason, message, time) }
    }

    fn crash(self, known: &RoleState) -> Option<(FaultKind<'a>, Failure)> {
        let ReplicaPod { index, pod, .. } = self.replica;
        let new_restarts = pod.restarts.saturating_sub(known.container_restarts.get(index));
        let crash = pod.last_crash.as_deref();
        if new_restarts == 0 && (crash.is_none() || pod.state() != ReplicaState::Running) {
            return None;
        }
        let unexplained = || self.at("Restarted", "the kubelet restarted a container", None);
        Some((FaultKind::Crashed(crash, new_restarts), crash.map_or_else(unexplained, |exit| self.exit(exit))))
    }

    fn end(self, known: &RoleState) -> Option<(FaultKind<'a>, Failure)> {
        let ReplicaPod { index, pod, .. } = self.replica;
        if known.succeeded.contains(index) {
            return None;
        }
        // Deleting a pod that was left failed is how a user asks for its replica to run again.
        if known.failed.contains(index) {
            return pod.is_leaving().then(|| (FaultKind::Lost(Loss::Deleted), self.loss()));
        }
        match pod.state() {
            ReplicaState::Waiting | ReplicaState::Running => None,
            ReplicaState::Succeeded(at) => Some((FaultKind::Exited, self.at("Completed", "", at))),
            ReplicaState::Failed(exit) => Some((FaultKind::Failed(exit), self.exit(exit))),
            ReplicaState::Lost => {
                let is_under_pressure = pod.disruption.as_ref().is_some_and(|it| it.reason == "Evicted");
                let loss = match (known.started.contains(index), pod.is_leaving()) {
                    (true, true) => Loss::Deleted,
                    (false, true) => Loss::DeletedUnstarted,
                    (true, false) if is_under_pressure => Loss::EvictedUnderPressure,
                    (true, false) => Loss::Evicted,
                    (false, false) => Loss::Rejected,
                };
                Some((FaultKind::Lost(loss), self.loss()))
            }
        }
    }

    /// What befell the pod, apart from our deleting or stopping it.
    fn own_failure(self) -> Option<Failure> {
        let pod = self.replica.pod;
        let came_after_our_deletion = |began| pod.deletion.is_some_and(|deletion| deletion.began < began);
        let disrupted = pod.disruption.as_ref().is_some_and(|it| !it.began.is_some_and(came_after_our_deletion));
        if pod.state() == ReplicaState::Lost && disrupted && pod.started {
            return Some(self.loss());
        }
        pod.own_exit().map(|exit| self.exit(exit))
    }
}
