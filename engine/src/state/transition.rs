//! Every way in which a job's state can change, and what each does to it.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{Failure, IndexSet, Retry, Timer};

use super::job::{Activity, Attempt, Budget, Hold, JobState, Lifecycle, Origin, Outcome, RoleState, Stage};
use crate::blueprint::OnResume;
use crate::failure;
use crate::observed::{PodSet, Request};

const REMEMBERED_INCIDENTS: usize = 5;
const REMEMBERED_FAULTS: usize = 32;
/// No more nodes than this are lost or bad for one job, so that no job can exclude itself from a large cluster.
pub const MOST_BAD_NODES: usize = 16;
/// A request is deleted right after it is recorded, so few need to be remembered.
const REMEMBERED_REQUESTS: usize = 16;

/// One replica, by its role's name and its index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplicaId<'a> {
    pub role: &'a str,
    pub index: u32,
}

/// Why a job restarts or ends, for its conditions.
#[derive(Clone, Debug, PartialEq)]
pub enum Explanation {
    /// A rule or a limit applied, for these grounds. If it is about a failure, that is given too.
    Rule { grounds: String, cause: Option<Failure> },
    /// The spec, or an object created from it, is invalid in this way.
    Invalid(String),
}

/// One change to a job's state.
#[derive(Clone, Debug, PartialEq)]
pub enum Transition<'a> {
    /// The attempt may create pods from `since` on. The other two fields count only for a job's first attempt.
    Launched {
        since: Timestamp,
        start_time: Timestamp,
        origin: Origin,
    },
    /// Enough of the job's pods have started for it to count as running.
    Running,
    /// Every pod of the attempt has started.
    AllStarted,
    /// Some or all pods are to be replaced, by the rule of this name.
    Restarting {
        reason: &'a str,
        explanation: Explanation,
    },
    /// The latest failure ends the attempt, whose pods must now stop.
    Draining,
    /// The next attempt begins, with a new set of pods.
    NextAttempt(OnResume),
    /// The next attempt begins in the pods of these replicas. Any other replica's pod has been retired.
    NextAttemptInPlace(Vec<ReplicaId<'a>>),
    /// A kept pod is retired after all, as this sentence says.
    FellBack(String),
    /// A pod could not get the agent, for this reason.
    AgentUnavailable(String),
    /// The job needs the quota of this queue of Kueue's from now on, or of none.
    QueueChanged(Option<&'a str>),
    /// The job has the quota of the Workload with this UID. Its deadline and its retry delays start afresh.
    Admitted(&'a str),
    /// The job no longer has its quota.
    QuotaLost,
    /// Kueue has evicted the job, which ends its attempt. This is a disruption that no limit counts.
    EvictedByKueue,
    /// The job must have no running pods.
    Held(Hold),
    /// Nothing holds the job any more. Its deadline and its retry delays start afresh.
    Resumed(Timestamp),
    /// The job has its outcome. `has_run` tells whether any of its pods had started.
    Finished {
        outcome: Outcome,
        explanation: Explanation,
        has_run: bool,
    },

    /// The spec has a role that the state lacks.
    RoleAdded(&'a str),
    /// The spec no longer has this role.
    RoleRemoved(String),
    /// The role has been scaled down to this many replicas.
    RoleShrunk(&'a str, u32),
    /// Pods of a later set exist, since the status was restored from a backup or wiped. They are the newer truth.
    PodSetFound(PodSet),
    /// A replica has a pod of this later incarnation, for the same reason.
    IncarnationFound(ReplicaId<'a>, u32),

    ReplicaStarted(ReplicaId<'a>),
    ReplicaSucceeded(ReplicaId<'a>),
    /// The replica has failed, and is left so.
    ReplicaFailed(ReplicaId<'a>),
    /// The replica's pod has no more part in the job. It is deleted, and replaced if the replica is still wanted.
    PodRetired(ReplicaId<'a>),
    /// The kubelet has restarted the containers of a replica's pod this many more times.
    ContainersRestarted(ReplicaId<'a>, u32),

    /// An incident has begun, with this as its root cause so far.
    IncidentBegan(Failure),
    /// The latest incident has another root cause than was thought.
    RootCauseRevised {
        old: Failure,
        new: Failure,
    },
    /// The latest incident was none, since the job had already succeeded.
    IncidentWithdrawn,
    /// The job is hung, and last wrote something that counts at this time. The incident for it follows.
    HangFound(Timestamp),
    /// The node of this name has stopped responding while it had a pod of the job.
    NodeLost(&'a str),
    /// This many restarts are charged to a limit.
    Charged(Budget, u32),
    /// No pod is created before the retry's time.
    RetryDelayed(Retry),
    /// The job has run steadily, so its next retry is a first one again.
    StreakEnded,

    /// These are now the rules whose delay is running.
    TimersChanged(Vec<Timer>),
    /// The request has been carried out, or has been found not to apply.
    RequestHandled(&'a Request),
}

impl Transition<'_> {
    /// Whether it must be stored before anything is done about it. Only what any later plan can see again in the pods
    /// may wait, which spares a large job a write for each pod that starts.
    pub fn is_decision(&self) -> bool {
        !matches!(self, Self::ReplicaStarted(_) | Self::AllStarted)
    }

    /// Whether it follows from the job's Workloads, so that a live read must confirm those first.
    pub fn rests_on_workloads(&self) -> bool {
        matches!(self, Self::Admitted(_) | Self::QuotaLost)
    }

    pub fn finds_a_hang(&self) -> bool {
        matches!(self, Self::HangFound(_))
    }

    pub fn begins_an_incident(&self) -> bool {
        matches!(self, Self::IncidentBegan(_))
    }
}

impl JobState {
    pub fn apply(&mut self, transition: &Transition<'_>) {
        let stage = self.attempt.stage;
        match transition {
            Transition::Launched { since, start_time, origin } => self.launch(*since, *start_time, *origin),
            Transition::Running => self.lifecycle = Lifecycle::Active(Activity::Running),
            Transition::AllStarted => self.attempt.stage = Stage::without_incident(stage.launched_at(), true),
            Transition::Restarting { reason, .. } => {
                self.lifecycle = Lifecycle::Active(Activity::Restarting { reason: (*reason).to_owned() });
            }
            Transition::Draining => {
                self.attempt.stage =
                    Stage::Draining { since: stage.launched_at(), had_started: stage.all_pods_have_started() };
            }
            Transition::NextAttempt(on_resume) => self.begin_next_attempt(*on_resume),
            Transition::NextAttemptInPlace(kept) => self.begin_next_attempt_in_place(kept),
            Transition::AgentUnavailable(_) => self.agent_is_unavailable = true,
            Transition::QueueChanged(queue) => {
                self.queueing.queue = queue.map(str::to_owned);
                self.queueing.admitted_workload.take_if(|_| queue.is_none());
            }
            Transition::Admitted(workload) => {
                self.queueing.admitted_workload = Some((*workload).to_owned());
                if stage == Stage::Waiting {
                    (self.start_time, self.retry) = (None, None);
                }
            }
            Transition::QuotaLost => self.queueing.admitted_workload = None,
            Transition::EvictedByKueue => {
                self.disruptions = self.disruptions.saturating_add(1);
                self.queueing.evictions = self.queueing.evictions.saturating_add(1);
            }
            Transition::Held(hold) => {
                self.lifecycle = Lifecycle::Held(hold.clone());
                self.queueing.admitted_workload = None;
                self.timers.clear();
            }
            Transition::Resumed(time) => {
                self.lifecycle = Lifecycle::Active(Activity::Pending);
                (self.start_time, self.retry) = (Some(*time), None);
            }
            Transition::Finished { outcome, .. } => {
                self.lifecycle = Lifecycle::Finished(outcome.clone());
                self.attempt.stage = Stage::without_incident(stage.launched_at(), stage.all_pods_have_started());
                self.timers.clear();
            }

            Transition::RoleAdded(name) => drop(self.roles.insert((*name).to_owned(), RoleState::default())),
            Transition::RoleRemoved(name) => drop(self.roles.remove(name)),
            Transition::RoleShrunk(name, size) => self.edit_role(name, |role| role.truncate(*size)),
            Transition::PodSetFound(pod_set) => (self.pod_set, self.attempt.number) = (*pod_set, pod_set.0),
            Transition::IncarnationFound(replica, incarnation) => {
                self.edit_role(replica.role, |role| role.incarnations.set(replica.index, *incarnation));
            }

            Transition::ReplicaStarted(replica) => self.edit_role(replica.role, |role| role.start(replica.index)),
            Transition::ReplicaSucceeded(replica) => self.edit_role(replica.role, |role| role.succeed(replica.index)),
            Transition::ReplicaFailed(replica) => {
                self.edit_role(replica.role, |role| role.failed.insert(replica.index));
            }
            Transition::PodRetired(replica) => self.edit_role(replica.role, |role| role.retire(replica.index)),
            Transition::ContainersRestarted(ReplicaId { role, index }, more) => self.edit_role(role, |role| {
                role.container_restarts.set(*index, role.container_restarts.get(*index).saturating_add(*more));
            }),

            Transition::IncidentBegan(failure) => {
                let dropped = push_bounded(&mut self.failures, failure.clone(), REMEMBERED_INCIDENTS);
                for fault in dropped.iter().filter_map(failure::as_node_fault) {
                    push_bounded(&mut self.nodes.earlier_faults, fault, REMEMBERED_FAULTS);
                }
            }
            Transition::HangFound(_) | Transition::FellBack(_) => {}
            Transition::NodeLost(node) => drop(push_bounded(&mut self.nodes.lost, (*node).to_owned(), MOST_BAD_NODES)),
            Transition::RootCauseRevised { new, .. } => {
                self.failures.pop();
                self.failures.push(new.clone());
            }
            Transition::IncidentWithdrawn => drop(self.failures.pop()),
            Transition::Charged(Budget::Restarts, count) => self.restarts = self.restarts.saturating_add(*count),
            Transition::Charged(Budget::Disruptions, count) => {
                self.disruptions = self.disruptions.saturating_add(*count);
            }
            Transition::RetryDelayed(retry) => self.retry = Some(retry.clone()),
            Transition::StreakEnded => self.retry = None,

            Transition::TimersChanged(timers) => self.timers.clone_from(timers),
            Transition::RequestHandled(request) => {
                push_bounded(&mut self.handled_requests, request.uid.clone(), REMEMBERED_REQUESTS);
            }
        }
    }

    fn launch(&mut self, since: Timestamp, start_time: Timestamp, origin: Origin) {
        self.attempt.stage = match self.attempt.stage {
            // Pods that another operator created can have failed before this one has seen the job.
            Stage::Draining { had_started, .. } => Stage::Draining { since: Some(since), had_started },
            Stage::Waiting | Stage::Starting { .. } | Stage::Running { .. } => Stage::Starting { since },
        };
        self.start_time.get_or_insert(start_time);
        if matches!(self.origin, Origin::NoPods | Origin::OtherOperator) {
            self.origin = origin;
        }
    }

    fn begin_next_attempt(&mut self, on_resume: OnResume) {
        self.attempt = Attempt { number: self.attempt.number.saturating_add(1), stage: Stage::Waiting };
        self.pod_set = PodSet(self.attempt.number);
        // What kept the agent from the last set of pods may have passed.
        self.agent_is_unavailable = false;
        self.timers.clear();
        for role in self.roles.values_mut() {
            let RoleState { succeeded, failed, .. } = std::mem::take(role);
            if on_resume == OnResume::KeepEnded {
                let started: IndexSet = succeeded.iter().chain(failed.iter()).collect();
                *role = RoleState { started, succeeded, failed, ..RoleState::default() };
            }
        }
    }

    fn begin_next_attempt_in_place(&mut self, kept: &[ReplicaId<'_>]) {
        self.attempt = Attempt { number: self.attempt.number.saturating_add(1), stage: Stage::Waiting };
        self.timers.clear();
        for role in self.roles.values_mut() {
            *role = RoleState { incarnations: std::mem::take(&mut role.incarnations), ..RoleState::default() };
        }
        for replica in kept {
            self.edit_role(replica.role, |role| role.kept.insert(replica.index));
        }
    }

    fn edit_role<T>(&mut self, name: &str, edit: impl FnOnce(&mut RoleState) -> T) {
        if let Some(role) = self.roles.get_mut(name) {
            edit(role);
        }
    }
}

impl RoleState {
    fn start(&mut self, index: u32) {
        self.started.insert(index);
        self.kept.remove(index);
    }

    fn succeed(&mut self, index: u32) {
        self.start(index);
        self.succeeded.insert(index);
        self.failed.remove(index);
    }

    /// Raising the incarnation is what accounts for the pod, however often and however late it is seen again.
    fn retire(&mut self, index: u32) {
        self.incarnations.set(index, self.incarnations.get(index).saturating_add(1));
        self.container_restarts.set(index, 0);
        for set in [&mut self.started, &mut self.succeeded, &mut self.failed, &mut self.kept] {
            set.remove(index);
        }
    }

    fn truncate(&mut self, size: u32) {
        for set in [&mut self.started, &mut self.succeeded, &mut self.failed, &mut self.kept] {
            set.truncate(size);
        }
    }
}

/// Gives the oldest items, which no longer fit.
fn push_bounded<T>(list: &mut Vec<T>, item: T, most: usize) -> Vec<T> {
    list.push(item);
    list.drain(..list.len().saturating_sub(most)).collect()
}
