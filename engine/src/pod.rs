//! What the engine knows of a pod.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::clock::between;

/// The exit code of a process that SIGTERM ended.
const SIGTERM_CODE: i32 = 143;
/// How long a kubelet may take to report an exit. An older one that comes after a deletion points to a slow clock.
const REPORT_DELAY: Duration = Duration::from_secs(3);

/// A pod, in about a hundredth of the memory of a whole one.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent observations")]
pub struct Pod {
    /// Its UID.
    pub uid: String,
    /// The `resourceVersion` of this state.
    pub version: u64,
    /// Its node, or empty.
    pub node: String,
    /// The attempt it was made for.
    pub attempt: u32,
    /// How many pods its replica had before it in that attempt.
    pub incarnation: u32,
    /// The fingerprint of the template it was made from. Another operator's pods have none.
    pub fingerprint: Option<u64>,
    /// When it was made.
    pub created: Timestamp,
    /// Its phase.
    pub phase: PodPhase,
    /// Whether it is Ready.
    pub ready: bool,
    /// Whether one of its regular containers has run.
    pub started: bool,
    /// When the first of them began, as far as the kubelet still tells.
    pub started_at: Option<Timestamp>,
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
    /// Its deletion.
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
    /// Whether it has lost the annotations that hold `attempt`, `incarnation` and `fingerprint`, which are remembered.
    pub unstamped: bool,
    /// Whether it no longer exists. Its last state is kept until the status has it.
    pub gone: bool,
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
    /// It is over, and not well.
    Failed,
    /// Nobody knows.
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

/// A container's failure, or a pod's that names no container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    /// The exit code.
    pub code: Option<i32>,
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
    /// The same in words.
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
    /// In a word, such as `ImagePullBackOff`.
    pub reason: String,
    /// In full.
    pub message: String,
}

impl Trouble {
    /// The reason of a pod whose node is still setting it up.
    pub const CREATING: &str = "ContainerCreating";
    /// The reason of a pod whose work has crashed, and waits for the kubelet to start it again.
    pub const CRASH_LOOP: &str = "CrashLoopBackOff";
}

/// What a pod means for its replica.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate<'a> {
    Waiting,
    Running,
    Succeeded(Option<Timestamp>),
    Failed(&'a Exit),
    Lost,
}

impl Pod {
    /// Whether any of its containers may be running, now or later.
    pub fn may_run(&self) -> bool {
        !self.gone && !matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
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
        if earlier.fingerprint.is_some() {
            self.restore_stamps(earlier.attempt, earlier.incarnation, earlier.fingerprint);
        }
        self.started |= earlier.started;
        self.dismissed |= earlier.dismissed;
        self.stopped |= earlier.stopped;
        self.disturbed_while_running |= earlier.disturbed_while_running;
    }

    /// Gives it the stamps that it was created with, and notes if its annotations say otherwise.
    pub fn restore_stamps(&mut self, attempt: u32, incarnation: u32, fingerprint: Option<u64>) {
        self.unstamped = (self.attempt, self.incarnation, self.fingerprint) != (attempt, incarnation, fingerprint);
        (self.attempt, self.incarnation, self.fingerprint) = (attempt, incarnation, fingerprint);
    }

    /// How long it had run when it ended at `at`. Both times are from its node's clock.
    pub(super) fn ran_until(&self, at: Option<Timestamp>) -> Duration {
        self.started_at.zip(at).map_or(Duration::ZERO, |(start, end)| between(start, end))
    }

    pub(super) fn fate(&self) -> Fate<'_> {
        match &self.end {
            // A script that checkpoints on SIGTERM exits 0, and the node's clock cannot prove that it exited first.
            Some(End::Succeeded(at)) if self.ended_undisturbed => Fate::Succeeded(*at),
            Some(End::Failed(exit)) if self.failed_by_itself(exit) => Fate::Failed(exit),
            Some(_) => Fate::Lost,
            // A notice alone is no loss: the eviction that it announces may never come.
            None if self.is_leaving() => Fate::Lost,
            None if self.phase == PodPhase::Pending => Fate::Waiting,
            None => Fate::Running,
        }
    }

    /// Its failure, unless our deleting or stopping it is the reason. Unlike [`Self::fate`], this gives an exit in the
    /// very second of the deletion the benefit of the doubt, since we delete a pod right after its peer has died.
    pub(super) fn own_exit(&self) -> Option<&Exit> {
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
