//! A job's state as its status stores it. Every release must read what earlier ones wrote, and what other operators did.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{ConditionType, IndexSet, JobStatus, Ledger, Phase, ReplicaStatus, Training};

use super::job::{
    Activity, Attempt, Hold, JobState, Lifecycle, NodeHistory, Origin, Outcome, Queueing, RoleState, Stage, Verdict,
};
use crate::clock::stamp;
use crate::observed::PodSet;

/// What `firstGeneration` holds for inherited pods. No spec has this generation.
const INHERITED: i64 = 0;

/// A status's phase. Conditions are the authority, since a status that another operator wrote has no phase.
pub fn phase_of(status: &JobStatus) -> Phase {
    let holds = |type_| status.conditions.is_true(type_);
    match (status.conditions.outcome(), status.phase) {
        (Some(outcome), _) if outcome.is(ConditionType::Succeeded) => Phase::Succeeded,
        (Some(_), _) => Phase::Failed,
        (None, Some(phase)) if phase.is_finished() => phase,
        _ if holds(ConditionType::Suspended) => Phase::Suspended,
        _ if holds(ConditionType::Restarting) => Phase::Restarting,
        _ if holds(ConditionType::Running) => Phase::Running,
        _ => Phase::Pending,
    }
}

impl JobState {
    /// `now` stands in for the end of a job that another operator finished without saying when.
    pub fn from_status(status: &JobStatus, training: &Training, now: Timestamp) -> Self {
        let (ledger, kept) = (&status.ledger, &training.in_place.kept_indexes);
        let since = ledger.attempt_start_time.as_ref().map(|time| time.0);
        let stage = if ledger.incident_open {
            Stage::Draining { since, had_started: ledger.attempt_started }
        } else {
            Stage::without_incident(since, ledger.attempt_started)
        };
        let origin = match ledger.first_generation {
            Some(INHERITED) => Origin::Inherited,
            Some(generation) => Origin::Generation(generation),
            None if status.conditions.get(ConditionType::Running).is_some() => Origin::OtherOperator,
            None => Origin::NoPods,
        };
        Self {
            lifecycle: lifecycle(status, now),
            attempt: Attempt { number: status.attempt, stage },
            pod_set: PodSet::current(status, training),
            roles: status
                .replica_statuses
                .iter()
                .map(|(name, role)| (name.clone(), role_state(role, kept.get(name))))
                .collect(),
            restarts: status.restarts,
            disruptions: status.disruptions,
            failures: status.failures.clone(),
            retry: ledger.retry.clone(),
            timers: ledger.timers.clone(),
            handled_requests: ledger.handled_requests.clone(),
            start_time: status.start_time.as_ref().map(|time| time.0),
            origin,
            nodes: NodeHistory { lost: training.lost_nodes.clone(), earlier_faults: training.earlier_faults.clone() },
            agent_is_unavailable: training.in_place.agent_unavailable,
            queueing: Queueing {
                queue: training.kueue.queue.clone(),
                admitted_workload: training.kueue.admitted_workload.clone(),
                evictions: training.kueue.evictions,
            },
        }
    }

    /// Writes the state into a status. The conditions, the counts and the message are left to the report.
    pub fn write_to(&self, status: &mut JobStatus) {
        // No `..`, so that a field that is added to the state cannot be left out of the status.
        let Self {
            lifecycle,
            attempt,
            roles,
            restarts,
            disruptions,
            failures,
            retry,
            timers,
            handled_requests,
            start_time,
            origin,
            // These parts are stored in `status.training`.
            pod_set: _,
            nodes: _,
            agent_is_unavailable: _,
            queueing: _,
        } = self;
        (status.attempt, status.restarts, status.disruptions) = (attempt.number, *restarts, *disruptions);
        status.failures.clone_from(failures);
        status.start_time = start_time.map(Time);
        status.completion_time = self.outcome().map(|outcome| Time(outcome.time));
        status.reason = match lifecycle {
            Lifecycle::Active(Activity::Restarting { reason })
            | Lifecycle::Held(Hold::Rule { reason })
            | Lifecycle::Finished(Outcome { reason, .. }) => reason.clone(),
            Lifecycle::Active(Activity::Pending | Activity::Running) | Lifecycle::Held(Hold::Spec) => String::new(),
        };
        status.ledger = Ledger {
            first_generation: match origin {
                Origin::NoPods | Origin::OtherOperator => None,
                Origin::Inherited => Some(INHERITED),
                Origin::Generation(generation) => Some(*generation),
            },
            attempt_start_time: attempt.stage.launched_at().map(Time),
            attempt_started: attempt.stage.all_pods_have_started(),
            incident_open: self.is_draining(),
            retry: retry.clone(),
            aborted: matches!(lifecycle, Lifecycle::Held(Hold::Rule { .. })),
            timers: timers.clone(),
            handled_requests: handled_requests.clone(),
        };
        status.replica_statuses.retain(|name, _| roles.contains_key(name));
        for (name, role) in roles {
            write_role(role, status.replica_statuses.entry(name.clone()).or_default());
        }
    }

    /// Writes the rest of the state.
    pub fn write_to_training(&self, training: &mut Training) {
        let NodeHistory { lost, earlier_faults } = self.nodes.clone();
        (training.lost_nodes, training.earlier_faults) = (lost, earlier_faults);
        let with_kept_pods = self.roles.iter().filter(|(_, role)| !role.kept.is_empty());
        training.in_place.kept_indexes = with_kept_pods.map(|(name, role)| (name.clone(), role.kept.clone())).collect();
        training.in_place.pod_set = self.began_in_place().then_some(self.pod_set.0);
        training.in_place.agent_unavailable = self.agent_is_unavailable;
        let kueue = &mut training.kueue;
        Queueing { queue: kueue.queue, admitted_workload: kueue.admitted_workload, evictions: kueue.evictions } =
            self.queueing.clone();
    }
}

fn lifecycle(status: &JobStatus, now: Timestamp) -> Lifecycle {
    let reason = status.reason.clone();
    let finished = |verdict| {
        let announced = status.conditions.outcome().and_then(|outcome| outcome.last_transition_time.clone());
        let time = status.completion_time.clone().or(announced).unwrap_or(stamp(now)).0;
        Lifecycle::Finished(Outcome { verdict, reason: reason.clone(), time })
    };
    match phase_of(status) {
        Phase::Succeeded => finished(Verdict::Succeeded),
        Phase::Failed => finished(Verdict::Failed),
        Phase::Suspended if status.ledger.aborted => Lifecycle::Held(Hold::Rule { reason }),
        Phase::Suspended => Lifecycle::Held(Hold::Spec),
        Phase::Restarting => Lifecycle::Active(Activity::Restarting { reason }),
        Phase::Running => Lifecycle::Active(Activity::Running),
        Phase::Pending => Lifecycle::Active(Activity::Pending),
    }
}

fn role_state(role: &ReplicaStatus, kept: Option<&IndexSet>) -> RoleState {
    RoleState {
        started: role.started_indexes.clone(),
        succeeded: role.completed_indexes.clone(),
        failed: role.failed_indexes.clone(),
        incarnations: role.incarnations.clone(),
        container_restarts: role.container_restarts.clone(),
        kept: kept.cloned().unwrap_or_default(),
    }
}

fn write_role(role: &RoleState, status: &mut ReplicaStatus) {
    let RoleState { started, succeeded, failed, incarnations, container_restarts, kept: _ } = role.clone();
    (status.started_indexes, status.completed_indexes, status.failed_indexes) = (started, succeeded, failed);
    (status.incarnations, status.container_restarts) = (incarnations, container_restarts);
}
