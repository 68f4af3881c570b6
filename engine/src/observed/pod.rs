//! What the engine knows of a pod.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{JobStatus, Training};

use crate::clock::between;
use crate::logs;
use crate::text::capped;

/// The exit code of a process that SIGTERM ended.
const SIGTERM_CODE: i32 = 143;
/// How long a kubelet may take to report an exit. An older one that comes after a deletion points to a slow clock.
const REPORT_DELAY: Duration = Duration::from_secs(3);

/// A pod, in about a hundredth of the memory of a whole one.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent observations")]
pub struct Pod {
    /// The UID, which tells it from an earlier pod of its name.
    pub uid: String,
    /// The `resourceVersion` of this state.
    pub version: u64,
    /// The name of its node. It is empty until the pod is scheduled.
    pub node: String,
    /// What it was created as.
    pub stamps: Stamps,
    /// When it was created, by the API server's clock.
    pub created: Timestamp,
    /// The phase that its kubelet last reported.
    pub phase: PodPhase,
    /// Whether it is Ready.
    pub ready: bool,
    /// Whether one of its regular containers has run.
    pub started: bool,
    /// When the first of them began, as far as the kubelet still tells.
    pub started_at: Option<Timestamp>,
    /// When the latest of those that run now began.
    pub running_since: Option<Timestamp>,
    /// How often the kubelet has restarted its template's containers, native sidecars aside.
    pub restarts: u32,
    /// The latest failure that the kubelet answers with a restart.
    pub last_crash: Option<Box<Exit>>,
    /// How its template's containers ended, once they have for good.
    pub end: Option<End>,
    /// Whether `end` was seen before any deletion or disruption.
    pub ended_undisturbed: bool,
    /// Whether it was seen to be deleted or disrupted before any of its containers was seen to exit.
    pub disturbed_while_running: bool,
    /// The fields of its template that the API server does not know, and so dropped.
    pub ignored_fields: Option<Box<str>>,
    /// The cluster's notice that it takes the pod.
    pub disruption: Option<Box<Disruption>>,
    /// The seconds that its containers get between SIGTERM and SIGKILL.
    pub grace: u32,
    /// When it was deleted, if it is terminating.
    pub deletion: Option<Deletion>,
    /// What keeps it from running.
    pub trouble: Option<Box<Trouble>>,
    /// Whether the control plane has marked it for its node's silence.
    pub node_is_silent: bool,
    /// Whether it has been told to stop, by its `activeDeadlineSeconds`.
    pub stopped: bool,
    /// Whether nothing holds its deletion up. An API server that dies in the middle of a delete leaves a pod so.
    pub half_deleted: bool,
    /// Whether we have deleted it, which the watch may not have shown yet.
    pub dismissed: bool,
    /// Whether it has left the watch with no sign of a deletion. It may only have lost a label, or its owner.
    pub out_of_sight: bool,
    /// Whether it has lost the annotations that hold its stamps, which are then remembered from before.
    pub unstamped: bool,
    /// Whether its main container runs under the agent.
    pub has_agent: bool,
    /// For a current pod with an agent, the job's attempt. Its log has a part for each attempt.
    pub agent_attempt: Option<u32>,
    /// Whether it no longer exists. Its last state is kept until the status has it.
    pub gone: bool,
}

/// The annotations by which a pod is known as its replica's current one, or as accounted for.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Stamps {
    /// The set of pods that it belongs to.
    pub pod_set: PodSet,
    /// How many pods its replica had before it in that set.
    pub incarnation: u32,
    /// The fingerprint of the template that it was created from. Another operator's pods have none.
    pub fingerprint: Option<u64>,
}

/// The pods that were created for one attempt, by that attempt's number. Attempts that begin in place keep the set.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct PodSet(pub u32);

impl PodSet {
    /// The set that runs a job's current attempt.
    pub fn current(status: &JobStatus, training: &Training) -> Self {
        Self(training.in_place.pod_set.unwrap_or(status.attempt))
    }
}

/// A pod's phase.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, serde::Deserialize)]
pub enum PodPhase {
    /// Not all its containers have started.
    #[default]
    Pending,
    /// Some container runs or will be restarted.
    Running,
    /// All its containers exited 0.
    Succeeded,
    /// All its containers have ended, and at least one of them failed.
    Failed,
    /// Its state could not be obtained.
    #[serde(other)]
    Unknown,
}

/// How a pod's own containers ended.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    /// All exited 0, the last at this time.
    Succeeded(Option<Timestamp>),
    /// One did not.
    Failed(Box<Exit>),
}

impl End {
    /// When the containers ended, by the node's clock.
    pub(crate) fn time(&self) -> Option<Timestamp> {
        match self {
            Self::Succeeded(at) => *at,
            Self::Failed(exit) => exit.at,
        }
    }
}

/// A container's failure, or a pod's that names no container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    /// The exit code. A pod that its kubelet failed may have none.
    pub code: Option<i32>,
    /// The name of the container. It is empty if the exit is the whole pod's.
    pub container: String,
    /// Whether the kubelet has started that container again since.
    pub was_restarted: bool,
    /// Whether it was an init container's.
    pub in_init: bool,
    /// The kubelet's reason, such as `OOMKilled`.
    pub reason: String,
    /// The termination message or log tail.
    pub message: String,
    /// How long the container had run.
    pub ran: Duration,
    /// When it happened, by the node's clock.
    pub at: Option<Timestamp>,
}

/// The cluster's notice that it takes a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Disruption {
    /// Why, such as `PreemptionByScheduler`.
    pub reason: String,
    /// Why, for a person to read.
    pub message: String,
    /// When it began. The kubelet gives notice only after the containers have exited, so its own have no time.
    pub began: Option<Timestamp>,
}

/// A pod's deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deletion {
    /// When it was asked for.
    pub began: Timestamp,
    /// When the grace period ends.
    pub deadline: Timestamp,
}

/// What keeps a pod from running.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    /// The cause in one word, such as `ImagePullBackOff`.
    pub reason: String,
    /// The cause, for a person to read.
    pub message: String,
    /// The same for an Event, if the message quotes a log. Far more people can read Events than logs.
    pub public_message: Option<String>,
}

impl Trouble {
    /// The reason of a pod whose node is still setting it up.
    pub const CREATING: &str = "ContainerCreating";
    /// The reason of a pod whose work has crashed, and waits for the kubelet to start it again.
    pub const CRASH_LOOP: &str = "CrashLoopBackOff";
    /// The reason of a pod whose init container cannot bring it the agent.
    pub(crate) const AGENT_UNAVAILABLE: &str = "AgentUnavailable";
    /// The reason of a pod that runs on after one of its containers has failed for good.
    pub(crate) const CONTAINER_FAILED: &str = "ContainerFailed";
    /// The reason of a pod whose native sidecar has been restarted.
    pub(crate) const SIDECAR_CRASHED: &str = "SidecarCrashed";
    /// The reasons whose message tells of an exit, and so may quote a log.
    pub(crate) const QUOTING_A_LOG: [&str; 3] = [Self::CRASH_LOOP, Self::CONTAINER_FAILED, Self::SIDECAR_CRASHED];

    pub(crate) fn new(reason: &str, message: &str) -> Self {
        Self { reason: capped(reason), message: capped(message), public_message: None }
    }

    /// A trouble whose message tells of an exit. `sentence` puts the description of that exit into the message.
    pub(super) fn after_exit(reason: &str, exit: &Exit, sentence: impl Fn(&str) -> String) -> Self {
        let ending = format!("{} (exit code {})", exit.reason, exit.code.unwrap_or_default());
        let quoting =
            |quote: Option<String>| sentence(&quote.map_or(ending.clone(), |quote| format!("{ending}: {quote}")));
        let public = quoting(logs::find_error(&exit.message).map(|error| error.public_headline()));
        Self { public_message: Some(capped(&public)), ..Self::new(reason, &quoting(logs::last_word(&exit.message))) }
    }

    pub(crate) fn crash_loop(crash: &Exit) -> Self {
        Self::after_exit(Self::CRASH_LOOP, crash, str::to_owned)
    }

    /// Whether the kubelet keeps trying to run a container that crashes, or whose command cannot be started.
    pub fn is_crash_loop(&self) -> bool {
        self.reason == Self::CRASH_LOOP || self.reason == "RunContainerError"
    }

    /// Whether it only says how far a healthy start has got.
    pub(crate) fn is_routine(&self) -> bool {
        let routine = [Self::CREATING, "Starting", "Initializing", "Unscheduled", "Schedulable", "SchedulingGated"];
        routine.contains(&self.reason.as_str())
    }
}

/// What a pod means for its replica.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReplicaState<'a> {
    Waiting,
    Running,
    Succeeded(Option<Timestamp>),
    Failed(&'a Exit),
    /// The cluster or a person has taken the pod, or is taking it.
    Lost,
}

impl ReplicaState<'_> {
    pub(crate) fn is_alive(self) -> bool {
        matches!(self, Self::Waiting | Self::Running)
    }
}

impl Pod {
    /// Whether any of its containers may be running, now or later.
    pub fn may_run(&self) -> bool {
        !self.gone && !matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// Whether the scheduler has found no node for it.
    pub(crate) fn is_unschedulable(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.reason == "Unschedulable")
    }

    /// Whether it is being deleted, or has been.
    pub fn is_leaving(&self) -> bool {
        self.gone || self.dismissed || self.deletion.is_some()
    }

    /// Takes in a later state of the same pod. What has been seen stays true, whatever the kubelet reports next.
    pub fn remember(&mut self, earlier: &Self) {
        if earlier.ended_undisturbed {
            (self.end, self.ended_undisturbed) = (earlier.end.clone(), true);
        }
        // Cutting a grace period short, as the kubelet's last request does, moves the deletion to the present.
        if let Some((deletion, first)) = self.deletion.as_mut().zip(earlier.deletion) {
            let grace = deletion.deadline.duration_since(deletion.began);
            deletion.began = deletion.began.min(first.began);
            deletion.deadline = deletion.began.checked_add(grace).unwrap_or(deletion.deadline);
        }
        if earlier.stamps.fingerprint.is_some() {
            self.restore_stamps(earlier.stamps);
        }
        self.started |= earlier.started;
        self.has_agent |= earlier.has_agent;
        self.dismissed |= earlier.dismissed;
        self.stopped |= earlier.stopped;
        self.disturbed_while_running |= earlier.disturbed_while_running;
    }

    /// Gives it the stamps that it was created with, and notes if its annotations say otherwise.
    pub fn restore_stamps(&mut self, stamps: Stamps) {
        self.unstamped = std::mem::replace(&mut self.stamps, stamps) != stamps;
    }

    /// How long it had run when it ended at `at`. Both times are from its node's clock.
    pub(crate) fn ran_until(&self, at: Option<Timestamp>) -> Duration {
        self.started_at.zip(at).map_or(Duration::ZERO, |(start, end)| between(start, end))
    }

    /// When its work last began, as far as that is known.
    pub(crate) fn last_start(&self) -> Timestamp {
        self.running_since.map_or(self.created, |since| since.max(self.created))
    }

    pub(crate) fn state(&self) -> ReplicaState<'_> {
        match &self.end {
            // A script that checkpoints on SIGTERM exits 0, and the node's clock cannot prove that it exited first.
            Some(End::Succeeded(at)) if self.ended_undisturbed => ReplicaState::Succeeded(*at),
            Some(End::Failed(exit)) if self.failed_by_itself(exit) => ReplicaState::Failed(exit),
            Some(_) => ReplicaState::Lost,
            // A notice alone is no loss: the eviction that it announces may never come.
            None if self.is_leaving() => ReplicaState::Lost,
            None if self.phase == PodPhase::Pending => ReplicaState::Waiting,
            None => ReplicaState::Running,
        }
    }

    /// Its failure, unless our deleting or stopping it is the reason. Unlike [`Self::state`], this gives an exit in the
    /// very second of the deletion the benefit of the doubt, since we delete a pod right after its peer has died.
    pub(crate) fn own_exit(&self) -> Option<&Exit> {
        let Some(End::Failed(exit)) = &self.end else { return None };
        let stopped_by_us = self.stopped && (exit.reason == "DeadlineExceeded" || exit.code == Some(SIGTERM_CODE));
        let in_time = self.deletion.is_some_and(|deletion| self.may_have_exited_by(exit, deletion.began));
        // Without a grace period, the deletion itself kills.
        let not_our_kill = self.grace > 0 || exit.reason == "OOMKilled";
        let doubtful = in_time && not_our_kill && self.disruption.is_none();
        (!stopped_by_us && (self.failed_by_itself(exit) || doubtful)).then_some(exit)
    }

    /// Whether a failure came before anything disturbed the pod. Within one second, only having seen it first proves so.
    fn failed_by_itself(&self, exit: &Exit) -> bool {
        let before = |began: Timestamp| exit.at != Some(began) && self.may_have_exited_by(exit, began);
        self.ended_undisturbed
            || (self.deletion.is_none_or(|deletion| before(deletion.began))
                && self.disruption.as_ref().is_none_or(|disruption| disruption.began.is_some_and(before)))
    }

    /// Whether a node's word that a process exited no later than `disturbance` is to be believed. The two times come
    /// from different clocks, so it is believed only as far as it fits the order in which things were seen.
    fn may_have_exited_by(&self, exit: &Exit, disturbance: Timestamp) -> bool {
        let Some(at) = exit.at else { return false };
        let fits_what_was_seen = !self.disturbed_while_running || between(at, disturbance) <= REPORT_DELAY;
        at <= disturbance && fits_what_was_seen && exit.code != Some(SIGTERM_CODE)
    }
}
