//! The promises, checked against the model's truth. Of the operator, the oracle sees only its requests.
//!
//! They are cited by their numbers in docs/architecture.md: 1 record then act, 2 counted once, 3 finished stays
//! finished, 4 never two of a rank, 5 only our own, 6 no silent wait, 7 quiet at rest, 8 a bad job harms only itself,
//! 9 time and absence are confirmed by a live read, 10 order seen outranks clocks, 11 a refusal belongs to one object.
//!
//! Where a timer decides, an operator answers for what the API server showed when its pass began.
//! Otherwise it answers for what it had been shown when its pass began. That is the design's one stated limit: a pod
//! that ends and is deleted by someone else before any operator is shown its end, and its job, counts as lost.

mod counts;
mod outcome;
mod rest;
mod timers;
mod waits;
mod writes;

use std::collections::BTreeSet;

pub use rest::{check_at_rest, check_at_the_end};
use serde::Deserialize;
use serde_json::Value;
use trainyard_api::common::{JobStatus, Phase, ReplicaStatus};
pub use writes::{Write, check_write};

use crate::model::{Cluster, Life, text};
use crate::spec::{Kind, Replica, Spec};

/// One job: what its user has asked for, and what has been stored about it.
pub struct Record {
    pub name: &'static str,
    pub uid: String,
    pub spec: Spec,
    pub status: JobStatus,
    /// The actions of the Commands that were issued for it.
    pub commands: Vec<&'static str>,
    pub gang_breaks: u32,
    /// How often it has rightly been found hung.
    hangs: u32,
    /// The version at which its PodGroup last stopped being Unknown.
    pub gang_mended: u64,
    /// The second in which its user last did something to it.
    pub edited: i64,
    /// The pods whose success is in the status and has not been rightly undone, as by a scale-down.
    credited: BTreeSet<String>,
}

impl Record {
    pub fn new(name: &'static str, uid: String, spec: Spec) -> Self {
        Self {
            name,
            uid,
            spec,
            status: JobStatus::default(),
            commands: Vec::new(),
            gang_breaks: 0,
            hangs: 0,
            gang_mended: 0,
            edited: 0,
            credited: BTreeSet::new(),
        }
    }

    pub fn exists(&self, cluster: &Cluster) -> bool {
        cluster.store.get(self.spec.kind.resource(), self.name).is_some_and(|job| text(job, "uid") == self.uid)
    }

    pub fn is_live(&self) -> bool {
        is_live(&self.status)
    }

    pub fn place_of(&self, life: &Life) -> Option<Replica> {
        self.replicas().find(|replica| life.job == self.uid && replica.pod == life.name)
    }

    pub fn accounts(&self, replica: &Replica) -> ReplicaStatus {
        accounts(&self.status, replica)
    }

    /// Whether a pod of it runs a process that is going to finish.
    pub fn awaits_the_exit_of(&self, life: &Life) -> bool {
        life.is_running() && !life.state.backs_off && self.place_of(life).is_some_and(|it| !it.role.serves)
    }

    fn has_completed(&self, replica: &Replica) -> bool {
        self.accounts(replica).completed_indexes.contains(replica.index)
    }

    /// Whether the success of these replicas is that of the job.
    fn is_complete(&self, done: impl Fn(&Replica) -> bool) -> bool {
        let wanted: Vec<_> = self.replicas().filter(Replica::is_wanted).collect();
        let first_role_done = wanted.iter().filter(|it| it.role.name == wanted[0].role.name).all(&done);
        match self.spec.kind {
            Kind::TensorFlow => done(&wanted[0]),
            Kind::Volcano if !self.spec.first_task_completes => wanted.iter().all(done),
            _ => first_role_done,
        }
    }

    /// Whether no pod may be created while one of an earlier attempt may run.
    fn keeps_attempts_apart(&self) -> bool {
        self.spec.restarts_job_wide() || self.spec.kind == Kind::Volcano || self.status.scheduling.is_some()
    }

    fn replicas(&self) -> impl Iterator<Item = Replica> {
        self.spec.replicas(self.name).into_iter()
    }

    fn lives<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Life> + Clone {
        cluster.lives.iter().filter(|life| life.job == self.uid)
    }

    /// The pods that stand for a replica in the stored status. There are two if the first went unseen.
    fn holders<'a>(&'a self, replica: &Replica, cluster: &'a Cluster) -> Vec<&'a Life> {
        let stamps = stamps(&self.status, replica);
        self.lives(cluster)
            .filter(|life| life.name == replica.pod && (life.attempt, life.incarnation) == stamps)
            .collect()
    }

    /// Whether a Volcano policy or a Command asks for this action.
    fn may(&self, action: &str) -> bool {
        self.commands.contains(&action) || self.spec.policy.is_some_and(|policy| policy.action == action)
    }
}

pub fn common_status(status: &Value) -> JobStatus {
    JobStatus::deserialize(status.get("common").unwrap_or(status)).unwrap()
}

fn accounts(status: &JobStatus, replica: &Replica) -> ReplicaStatus {
    status.replica_statuses.get(replica.role.name).cloned().unwrap_or_default()
}

/// The attempt and incarnation that a replica's pod should have.
fn stamps(status: &JobStatus, replica: &Replica) -> (u32, u32) {
    (status.attempt, accounts(status, replica).incarnations.get(replica.index))
}

fn is_finished(status: &JobStatus) -> bool {
    status.phase.is_some_and(Phase::is_finished)
}

fn is_live(status: &JobStatus) -> bool {
    !is_finished(status) && status.phase != Some(Phase::Suspended)
}
