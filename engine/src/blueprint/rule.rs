use std::time::Duration;

use super::RoleId;

/// One row of a job's rule table.
///
/// Where no row matches, a failed replica is left as it is, and a lost one is replaced, free.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The role it watches, or the whole job.
    pub role: Option<RoleId>,
    /// What it waits for.
    pub trigger: Trigger,
    /// How long the trigger must hold first. A failure or loss holds until its replica runs again; meanwhile a pod
    /// that ended is left, and a deleted one is replaced.
    pub after: Option<Duration>,
    /// What it does.
    pub action: Action,
    /// Its name in `status.reason` and in a stored timer. Rows that share role and name share `after` and `action`.
    pub reason: String,
}

impl Rule {
    /// A rule that acts at once.
    pub fn new(role: Option<RoleId>, trigger: Trigger, action: Action, reason: impl Into<String>) -> Self {
        Self { role, trigger, after: None, action, reason: reason.into() }
    }

    /// The same rule, with a delay.
    pub fn after(self, after: Option<Duration>) -> Self {
        Self { after, ..self }
    }

    /// Whether it applies to this role's replicas.
    pub fn watches(&self, role: RoleId) -> bool {
        self.role.is_none_or(|watched| watched == role)
    }
}

/// What a rule waits for.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Trigger {
    /// A replica's process failed for good.
    Failed(Codes),
    /// A replica's process failed, and the kubelet restarts it.
    Crashed(Codes),
    /// The cluster took a replica's pod.
    Lost(Loss),
    /// A replica exited 0. A match means that this does not count as a success.
    Exited,
    /// A replica's pod has not started. It holds from the pod's creation.
    Pending,
    /// The attempt's pods have not all started. It holds from the attempt's start.
    NotStarted,
    /// The kubelet has restarted the containers of the role's live pods this often in all. It needs a role.
    Restarted(u32),
    /// This many replicas have succeeded.
    Succeeded(Count),
    /// Every replica of the job has ended, and, if a number is given, fewer than that succeeded in the rule's role
    /// (or in the job).
    AllEnded {
        /// The number.
        succeeded_below: Option<u32>,
    },
    /// Some of the gang runs and the rest cannot be placed.
    GangBroke,
    /// Someone asked for the action of this name.
    Requested(&'static str),
}

/// Which exits a trigger is about.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Codes {
    /// Any failure.
    Any,
    /// A regular container's code below 128: the program's own verdict, not a signal.
    Permanent,
    /// One of these codes.
    OneOf(Vec<i32>),
}

/// How the cluster took a pod.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Loss {
    /// Someone deleted it after it had started: a preemption, a drain, a person, a lost node.
    Deleted,
    /// Someone deleted it before it started.
    DeletedUnstarted,
    /// Its node ended it after it had started, and the pod is still there.
    Evicted,
    /// Its node turned it away before it started, and the pod is still there.
    Rejected,
}

/// A number of replicas. At least one is always needed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Count {
    /// Every one.
    All,
    /// This many.
    AtLeast(u32),
    /// The one with index 0.
    First,
}

/// What a rule does.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Action {
    /// Replaces pods.
    Restart(Scope, Charge),
    /// Ends the job well.
    Succeed,
    /// Ends the job badly.
    Fail,
    /// Holds the job without pods until it is resumed.
    Abort,
    /// Lets an aborted job run again.
    Resume,
    /// Nothing. A replica that failed stays so until its pod is deleted.
    Leave,
}

/// Which pods a restart replaces.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Scope {
    /// The replica concerned.
    Replica,
    /// Its partition.
    Partition,
    /// Its role.
    Role,
    /// All, as a new attempt.
    Job,
}

/// What a restart costs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Charge {
    /// It is charged to the backoff limit.
    Counted,
    /// A failure is charged to the backoff limit, and a disruption to the disruption limit. A job-wide restart is
    /// charged by its root cause, once the attempt's pods have stopped.
    ByCause,
    /// Nothing, and the job does not show as Restarting.
    Free,
}
