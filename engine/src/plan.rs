//! What the engine decides.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{JobStatus, Phase, ReplicaStatus};

use super::blueprint::{Companion, RoleId};
use super::resource::Resource;
use super::{Event, Milestone, PodCounts, Scene, Target};

/// That of a spec that has not been edited.
pub(super) const FIRST_GENERATION: i64 = 1;

/// What to record and do about one job.
#[derive(Debug, Default)]
pub struct Plan {
    /// The next status.
    pub status: JobStatus,
    /// Whether that status must be stored before any of the work. If not, only counts and words have changed.
    pub urgent: bool,
    /// Whether the status says no more than that a new job's pods are being made. A later plan can tell that from
    /// the pods, so they may be made first.
    pub opening: bool,
    /// Whether the plan takes a pod's absence as fact. It then holds only if the cache is not behind the API server.
    pub rests_on_absence: bool,
    /// If so, the names of the replicas for which it knows of no pod.
    pub absent_pods: Vec<String>,
    /// The latest time-out that the plan acts on. It holds only if the cache has all that had happened by then.
    pub rests_on_expiry: Option<Timestamp>,
    /// The writes.
    pub work: Work,
    /// Events to publish once the status is stored.
    pub events: Vec<Event>,
    /// Transitions to count once the status is stored.
    pub milestones: Vec<Milestone>,
    /// The pods of each role.
    pub pod_counts: Vec<PodCounts>,
    /// When to plan again even if nothing changes.
    pub wake: Option<Timestamp>,
}

/// The writes that bring the cluster in line with a status, in the order in which they are made.
#[derive(Debug, Default)]
pub struct Work {
    /// Whether to delete the job itself.
    pub delete_job: bool,
    /// What to delete or stop.
    pub removals: Vec<Removal>,
    /// Companions that are out of date, each with the UID of the existing object.
    pub updates: Vec<(Companion, String)>,
    /// Companions to make.
    pub companions: Vec<Companion>,
    /// Pods and Services to make.
    pub replicas: Vec<NewReplica>,
    /// The names of pods that have left the watch or lost their stamps. Each is looked up, and mended if it exists.
    pub strayed_pods: Vec<String>,
    /// The writes that are still wanted and have a refusal on record, whether or not they are tried again now.
    pub refused: Vec<Target>,
    /// Nodes on which a pod will not terminate.
    pub suspect_nodes: Vec<String>,
}

impl Work {
    /// Whether it makes anything.
    pub fn creates(&self) -> bool {
        !self.companions.is_empty() || !self.replicas.is_empty()
    }

    /// Whether it writes anything.
    pub fn writes(&self) -> bool {
        let changes = !self.removals.is_empty() || !self.updates.is_empty() || !self.strayed_pods.is_empty();
        self.delete_job || changes || self.creates()
    }
}

/// An object to delete, or a pod to stop.
#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    /// Its type.
    pub resource: &'static Resource,
    /// Its name.
    pub name: String,
    /// Its UID, so that a successor of the same name is safe.
    pub uid: String,
    /// How.
    pub mode: RemovalMode,
}

/// How an object is removed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RemovalMode {
    /// It is deleted.
    Delete,
    /// A pod is deleted without waiting for its node.
    Force,
    /// A pod's containers are stopped. The pod and its logs stay.
    Stop,
}

/// What one replica lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NewReplica {
    /// Its role.
    pub role: RoleId,
    /// Its index.
    pub index: u32,
    /// Whether to make its Service.
    pub service: bool,
    /// Whether to make its pod, after the Service.
    pub pod: bool,
}

pub(super) fn is_opening(scene: Scene<'_>, stored: &JobStatus, work: &Work) -> bool {
    let Scene { blueprint, observed, .. } = scene;
    let untouched = *stored == JobStatus::default() && observed.owned.pods.is_empty() && observed.refusals.is_empty();
    untouched
        && blueprint.job.generation == FIRST_GENERATION
        && work.removals.is_empty()
        && work.replicas.iter().any(|replica| replica.pod)
}

pub(super) fn is_urgent(stored: &JobStatus, next: &JobStatus) -> bool {
    fn accounts((name, role): (&String, &ReplicaStatus)) -> impl PartialEq {
        (name, &role.completed_indexes, &role.failed_indexes, &role.incarnations, &role.container_restarts)
    }
    fn decisions(status: &JobStatus) -> impl PartialEq {
        let ledger = &status.ledger;
        (
            (status.phase, &status.conditions, &status.failures, status.attempt, status.restarts, status.disruptions),
            (
                &ledger.attempt_start_time,
                ledger.incident_open,
                ledger.aborted,
                &ledger.timers,
                &ledger.handled_requests,
            ),
        )
    }
    // After the end nothing is run again, so late completions can wait their turn.
    let live = !stored.phase.is_some_and(Phase::is_finished);
    decisions(stored) != decisions(next)
        || (live && !stored.replica_statuses.iter().map(accounts).eq(next.replica_statuses.iter().map(accounts)))
}
