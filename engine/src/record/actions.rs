//! What a rule's action does to the status.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{ConditionType, Failure, Retry};

use super::occurrences::{Mishap, Place, What};
use super::{Recorder, write_off};
use crate::blueprint::{Action, Charge, Codes, Loss, Rule, Scope, Trigger};
use crate::cause;
use crate::clock::{after, between};

const LONGEST_DELAY: Duration = Duration::from_mins(5);
/// After running for this long, a job's next retry is a first one again.
const STEADY_RUN: Duration = Duration::from_mins(10);

impl Recorder<'_> {
    pub(super) fn act(&mut self, rule: &Rule, place: Option<Place<'_>>, mishap: Option<&Mishap<'_>>) {
        if let (Some(mishap), Action::Restart(..)) = (mishap, rule.action) {
            self.end_streak_after_steady_run(mishap);
        }
        match rule.action {
            Action::Restart(Scope::Job, Charge::ByCause) => self.open_incident(rule, mishap),
            Action::Restart(scope, charge) => self.restart(rule, scope, charge, place, mishap),
            Action::Succeed => self.succeed(&rule.reason),
            Action::Fail => {
                match mishap {
                    // The code is why the job ends, so an earlier failure of a peer must not hide it.
                    Some(mishap) if names_exit_codes(rule) => self.note_failure(mishap.cause.clone()),
                    Some(mishap) => drop(self.note_mishap(mishap)),
                    None => {}
                }
                let cause = self.latest_failure().filter(|_| is_about_a_failure(&rule.trigger));
                self.fail(&rule.reason, &grounds(rule), cause.as_ref());
            }
            Action::Abort => {
                if let Some(mishap) = mishap {
                    self.leave(mishap);
                }
                self.status.ledger.aborted = true;
                self.status.reason.clone_from(&rule.reason);
            }
            Action::Resume => self.status.ledger.aborted = false,
            Action::Leave => mishap.into_iter().for_each(|mishap| self.leave(mishap)),
        }
    }

    fn restart(
        &mut self,
        rule: &Rule,
        scope: Scope,
        charge: Charge,
        place: Option<Place<'_>>,
        mishap: Option<&Mishap<'_>>,
    ) {
        if scope != Scope::Job && place.is_none() {
            return;
        }
        let new_incident = mishap.is_some_and(|mishap| self.note_mishap(mishap));
        let disruption = mishap.is_some_and(|it| matches!(it.what, What::Lost(Loss::Deleted | Loss::Evicted)));
        let cause = self.latest_failure().filter(|_| is_about_a_failure(&rule.trigger));
        if charge == Charge::Free {
            self.status.disruptions = self.status.disruptions.saturating_add(disruption.into());
        } else if self.charge(disruption && charge == Charge::ByCause, cause.as_ref()) {
            self.mark_restarting(rule, cause.as_ref());
        } else {
            return;
        }
        // Whoever deletes or evicts pods sets the pace. Any other restart could spin.
        if let Some(mishap) = mishap.filter(|it| !disruption && !it.what.is_deletion())
            && (new_incident || matches!(mishap.what, What::Exited))
        {
            self.back_off();
        }
        match place {
            Some(place) if scope != Scope::Job => self.write_off_around(place, scope, charge),
            _ => self.next_attempt(false),
        }
    }

    fn write_off_around(&mut self, Place { team, index }: Place<'_>, scope: Scope, charge: Charge) {
        let width = match scope {
            Scope::Replica => 1,
            Scope::Partition => team.role.partition_size.unwrap_or(1),
            Scope::Role | Scope::Job => team.size,
        };
        let first = index - index % width.max(1);
        let indexes = first..first.saturating_add(width).min(team.size);
        let replicas = team.status_mut(&mut self.status);
        indexes.clone().for_each(|index| write_off(replicas, index));
        // A mere replacement is not the action that a policy's delay waits to take.
        if charge == Charge::Free {
            return;
        }
        self.status.ledger.timers.retain_mut(|timer| {
            let of_replicas = timer.role == team.role.name && !timer.indexes.is_empty();
            timer.indexes.retain(|index| !of_replicas || !indexes.contains(&index));
            !of_replicas || !timer.indexes.is_empty()
        });
    }

    /// Charges one restart, or fails the job if it has none left.
    pub(super) fn charge(&mut self, disruption: bool, cause: Option<&Failure>) -> bool {
        let policy = &self.scene.blueprint.policy;
        let (used, limit) = match disruption {
            true => (&mut self.status.disruptions, policy.disruption_limit),
            false => (&mut self.status.restarts, policy.backoff_limit),
        };
        match limit.filter(|limit| *used >= *limit) {
            None => *used = used.saturating_add(1),
            Some(limit) if disruption => {
                self.fail("DisruptionLimitExceeded", &format!("it reached its disruption limit of {limit}"), cause);
            }
            Some(limit) => self.fail_by_backoff(limit, cause),
        }
        !self.phase().is_finished()
    }

    fn fail_by_backoff(&mut self, limit: u32, cause: Option<&Failure>) {
        self.fail("BackoffLimitExceeded", &format!("it reached its backoff limit of {limit}"), cause);
    }

    /// The kubelet has made these restarts already, so reaching the limit fails the job, as in Kubeflow's operator.
    pub(super) fn charge_container_restarts(&mut self, mishap: &Mishap<'_>, restarts: u32) {
        let Place { team, index } = mishap.place;
        if restarts == 0 {
            return;
        }
        self.note_mishap(mishap);
        let replicas = team.status_mut(&mut self.status);
        replicas.container_restarts.set(index, replicas.container_restarts.get(index).saturating_add(restarts));
        let succeeded = replicas.completed_indexes.contains(index);
        if team.role.charges_container_restarts {
            self.status.restarts = self.status.restarts.saturating_add(restarts);
            let limit = self.scene.blueprint.policy.backoff_limit;
            if let Some(limit) = limit.filter(|&limit| self.status.restarts >= limit && !succeeded) {
                self.fail_by_backoff(limit, self.latest_failure().as_ref());
            }
        }
    }

    pub(super) fn replace_free(&mut self, mishap: &Mishap<'_>) {
        let action = Action::Restart(Scope::Replica, Charge::Free);
        self.act(&Rule::new(None, Trigger::Exited, action, ""), Some(mishap.place), Some(mishap));
    }

    /// Records a replica as failed. One whose pod was deleted cannot be left, so it is replaced.
    pub(super) fn leave(&mut self, mishap: &Mishap<'_>) {
        match mishap.what {
            What::Crashed(_, restarts) => self.charge_container_restarts(mishap, restarts),
            what if what.is_deletion() => self.replace_free(mishap),
            _ => {
                self.note_mishap(mishap);
                mishap.place.team.status_mut(&mut self.status).failed_indexes.insert(mishap.place.index);
            }
        }
    }

    pub(super) fn mark_restarting(&mut self, rule: &Rule, cause: Option<&Failure>) {
        let why = cause.map_or_else(|| grounds(rule), cause::describe);
        self.status.reason.clone_from(&rule.reason);
        self.set_condition(ConditionType::Restarting, true, "Restarting", &format!("is restarting: {why}"));
    }

    /// A replica that has run for hours beside one that keeps crashing is no sign of a steady job, so the last retry
    /// must be as long ago.
    fn end_streak_after_steady_run(&mut self, mishap: &Mishap<'_>) {
        let now = self.scene.clock.now;
        self.status.ledger.retry.take_if(|retry| mishap.ran.min(between(retry.not_before.0, now)) >= STEADY_RUN);
    }

    /// Retries wait 0 s, then 1 s, doubling.
    pub(super) fn back_off(&mut self) {
        let recent = self.status.ledger.retry.as_ref();
        // Failures from before the last retry began are what it already waits for.
        if recent.is_some_and(|retry| retry.not_before.0 > self.scene.clock.now) {
            return;
        }
        let earlier = recent.map_or(0, |retry| retry.streak);
        let delay =
            earlier.checked_sub(1).map_or(Duration::ZERO, |doublings| Duration::from_secs(1 << doublings.min(16)));
        let not_before = after(self.scene.clock.now, delay.min(LONGEST_DELAY));
        let not_before = MicroTime(Timestamp::from_microsecond(not_before.as_microsecond()).unwrap_or(not_before));
        self.status.ledger.retry = Some(Retry { streak: earlier.saturating_add(1), not_before });
    }
}

/// Whether a rule is about particular exit codes, as `fatalExitCodes` is.
pub(super) fn names_exit_codes(rule: &Rule) -> bool {
    matches!(rule.trigger, Trigger::Failed(Codes::OneOf(_)) | Trigger::Crashed(Codes::OneOf(_)))
}

fn is_about_a_failure(trigger: &Trigger) -> bool {
    use Trigger::{AllEnded, Crashed, Failed, Lost, NotStarted, Restarted};
    matches!(trigger, Failed(_) | Crashed(_) | Restarted(_) | NotStarted | AllEnded { .. })
        || matches!(trigger, Lost(loss) if *loss != Loss::DeletedUnstarted)
}

/// Why a rule fired, in words.
pub(super) fn grounds(rule: &Rule) -> String {
    let wait = humantime::format_duration(rule.after.unwrap_or_default());
    match &rule.trigger {
        Trigger::Failed(_) | Trigger::Crashed(_) => "a replica failed".to_owned(),
        Trigger::Lost(_) => "a replica's pod was deleted or evicted".to_owned(),
        Trigger::Exited => "a replica exited".to_owned(),
        Trigger::Pending => format!("a pod was pending for {wait}"),
        Trigger::NotStarted => format!("its pods did not all start within {wait}"),
        Trigger::Restarted(limit) => format!("containers were restarted {limit} times"),
        Trigger::Succeeded(_) => "the replicas that a policy watches have succeeded".to_owned(),
        Trigger::AllEnded { .. } => "all replicas ended, and too few succeeded".to_owned(),
        Trigger::GangBroke => "part of the gang was lost and cannot be placed again".to_owned(),
        Trigger::Requested(action) => format!("{action} was requested"),
    }
}
