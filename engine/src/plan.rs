//! The engine's answer about one job.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, JobStatus, Training};

use crate::event::{Event, Milestone};
use crate::supervise::{LogWork, Usage};
use crate::work::Work;

/// What to record and do about one job.
#[derive(Debug, Default)]
pub struct Plan {
    /// The next status.
    pub status: JobStatus,
    /// The next `training` in that status.
    pub training: Training,
    /// Whether the status holds a new decision, and so must be stored before any of the work. If not, it only has newer
    /// counts and messages, which a later plan can work out again.
    pub store_first: bool,
    /// Whether the plan takes a pod's absence as fact. It then holds only if a live read finds no other pod.
    pub rests_on_absence: bool,
    /// If so, the names of the replicas for which it knows of no pod.
    pub absent_pods: Vec<String>,
    /// Whether the plan acts on the job's Workloads, or on its having none. It then holds only if a live read agrees.
    pub rests_on_workloads: bool,
    /// The latest time-out that the plan acts on. It holds only if the cache has all that had happened by then.
    pub rests_on_expiry: Option<Timestamp>,
    /// The writes that bring the cluster in line with the status.
    pub work: Work,
    /// The logs to read, and what to keep of them.
    pub logs: LogWork,
    /// Events to publish once the status is stored.
    pub events: Vec<Event>,
    /// What metrics count once the status is stored.
    pub milestones: Vec<Milestone>,
    /// The root causes of the incidents that this status closes, which metrics count too.
    pub incidents: Vec<Failure>,
    /// The job's accelerators, and what they are used for according to the status.
    pub usage: Usage,
    /// The warnings that the status's message shows. Once it is stored, they are the next plan's
    /// [`announced`](crate::observed::Observed::announced), so that each gets one event.
    pub warnings: BTreeSet<String>,
    /// The pods of each role, in the blueprint's order.
    pub pod_counts: Vec<PodCounts>,
    /// When to plan again even if nothing changes.
    pub wake: Option<Timestamp>,
}

/// The pods that one role has, as they are now.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct PodCounts {
    /// Pods that wait to start.
    pub pending: u32,
    /// Pods that run.
    pub running: u32,
    /// Pods in phase Unknown.
    pub unknown: u32,
    /// Pods that have ended and stay.
    pub ended: u32,
    /// Pods that are being deleted, or are about to be. They are in no other count.
    pub terminating: u32,
    /// When the first pod of this attempt started.
    pub first_start: Option<Timestamp>,
}
