use std::collections::HashMap;
use std::time::Duration;

use super::role::RoleId;

/// One row of a job's rule table.
///
/// Where no row matches, a failed replica is left as it is, and a lost one is replaced at no cost.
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

    /// The exit codes that it is about, if it names some, as `fatalExitCodes` does.
    pub(crate) fn named_exit_codes(&self) -> Option<&[i32]> {
        if let Trigger::Failed(Codes::OneOf(codes)) | Trigger::Crashed(Codes::OneOf(codes)) = &self.trigger {
            Some(codes)
        } else {
            None
        }
    }

    /// Why it has fired, as a condition's message says it.
    pub(crate) fn grounds(&self) -> String {
        let wait = humantime::format_duration(self.after.unwrap_or_default());
        match &self.trigger {
            Trigger::Failed(_) | Trigger::Crashed(_) => "a replica failed".to_owned(),
            Trigger::Lost(_) => "a replica's pod was deleted or evicted".to_owned(),
            Trigger::Exited => "a replica exited".to_owned(),
            Trigger::Pending => format!("a pod was pending for {wait}"),
            Trigger::NotStarted => format!("its pods did not all start within {wait}"),
            Trigger::Restarted(limit) => format!("containers were restarted {limit} times"),
            Trigger::Succeeded(_) => "the replicas that a policy watches have succeeded".to_owned(),
            Trigger::AllEnded { .. } => "all replicas ended, and too few succeeded".to_owned(),
            Trigger::GangBroke => "part of the gang was lost and cannot be placed again".to_owned(),
            Trigger::Silent { .. } => format!("it showed no sign of progress for {wait}"),
            Trigger::Requested(action) => format!("{action} was requested"),
        }
    }
}

/// A job's rules by role, so that finding one does not cost more in a job of thousands of roles.
pub(crate) struct RuleTable<'a> {
    /// The rules of each role, and under `None` those of the whole job, each with its position among all.
    by_role: HashMap<Option<RoleId>, Vec<(usize, &'a Rule)>>,
}

impl<'a> RuleTable<'a> {
    pub fn of(rules: &'a [Rule]) -> Self {
        let mut by_role: HashMap<_, Vec<_>> = HashMap::new();
        for (position, rule) in rules.iter().enumerate() {
            by_role.entry(rule.role).or_default().push((position, rule));
        }
        Self { by_role }
    }

    /// The first rule that watches a role and passes a test.
    pub fn first_for(&self, role: RoleId, test: impl Fn(&Rule) -> bool) -> Option<&'a Rule> {
        let first_of = |role| self.by_role.get(&role)?.iter().find(|(_, rule)| test(rule));
        let candidates = first_of(Some(role)).into_iter().chain(first_of(None));
        candidates.min_by_key(|(position, _)| position).map(|&(_, rule)| rule)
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
        /// The number of successes from which on the trigger does not hold.
        succeeded_below: Option<u32>,
    },
    /// Some of the gang runs and the rest cannot be placed.
    GangBroke,
    /// Every pod runs, and none writes to its log, or no new step. It holds from the last line that counts.
    Silent {
        /// Whether it holds only for a job that has written something in this attempt.
        once_it_has_written: bool,
    },
    /// Someone asked for the action of this name.
    Requested(&'static str),
}

impl Trigger {
    /// Whether the attempt's latest failure is the cause when a rule with this trigger acts.
    pub(crate) fn is_about_a_failure(&self) -> bool {
        match self {
            Self::Failed(_) | Self::Crashed(_) | Self::Restarted(_) | Self::NotStarted | Self::AllEnded { .. } => true,
            Self::Lost(loss) => *loss != Loss::DeletedUnstarted,
            Self::Exited
            | Self::Pending
            | Self::Succeeded(_)
            | Self::GangBroke
            | Self::Silent { .. }
            | Self::Requested(_) => false,
        }
    }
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
    /// The case of [`Loss::Evicted`] in which the node had run short of a resource, and was not shutting down.
    EvictedUnderPressure,
    /// Its node turned it away before it started, and the pod is still there.
    Rejected,
}

impl Loss {
    /// Whether it is this loss, or a case of it.
    pub(crate) fn is(self, other: Self) -> bool {
        self == other || (self, other) == (Self::EvictedUnderPressure, Self::Evicted)
    }
}

/// A number of replicas. At least one is always needed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Count {
    /// Every replica.
    All,
    /// This many replicas.
    AtLeast(u32),
    /// The one with index 0.
    First,
}

/// What a rule does.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Action {
    /// Replaces pods.
    Restart(Scope, Charge),
    /// Ends the job as Succeeded.
    Succeed,
    /// Ends the job as Failed.
    Fail,
    /// Holds the job without pods until it is resumed.
    Abort,
    /// Lets an aborted job run again.
    Resume,
    /// Does nothing. A replica that failed stays so until its pod is deleted.
    Leave,
}

/// Which pods a restart replaces.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Scope {
    /// The replica concerned.
    Replica,
    /// The replicas of its partition.
    Partition,
    /// The replicas of its role.
    Role,
    /// Every replica, as a new attempt.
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
    /// It costs nothing, and the job does not show as Restarting.
    Free,
}
