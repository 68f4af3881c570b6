//! Incidents: one entry in `failures` for a failure and all that died of it.
//!
//! The first failure to be reported is often not the first to have happened, and a lost node shows a minute after its
//! peers have died. So a job-wide incident stays open until the attempt's pods have stopped, and is charged then.

use trainyard_api::common::Failure;

use super::Recorder;
use super::actions::{grounds, names_exit_codes};
use super::occurrences::{Mishap, What};
use crate::blueprint::{Action, Loss, Rule, Trigger};
use crate::cause::{self, Rank};
use crate::pod::Fate;
use crate::roll::Member;
use crate::{Exit, converge};

const REMEMBERED_INCIDENTS: usize = 5;

impl Recorder<'_> {
    /// The root cause of this attempt's latest incident.
    pub(super) fn latest_failure(&self) -> Option<Failure> {
        self.status.failures.last().filter(|failure| failure.attempt == self.status.attempt).cloned()
    }

    pub(super) fn note_failure(&mut self, failure: Failure) {
        let failures = &mut self.status.failures;
        failures.push(failure);
        failures.drain(..failures.len().saturating_sub(REMEMBERED_INCIDENTS));
    }

    /// Enters a mishap in `failures`, and tells whether it began an incident.
    pub(super) fn note_mishap(&mut self, mishap: &Mishap<'_>) -> bool {
        match self.status.failures.last_mut() {
            _ if matches!(mishap.what, What::Exited | What::Lost(Loss::DeletedUnstarted)) => false,
            Some(root) if cause::same_incident(root, &mishap.cause, mishap.peer_since) => {
                if cause::order(&mishap.cause) < cause::order(root) {
                    root.clone_from(&mishap.cause);
                }
                false
            }
            _ => {
                self.note_failure(mishap.cause.clone());
                true
            }
        }
    }

    pub(super) fn open_incident(&mut self, rule: &Rule, mishap: Option<&Mishap<'_>>) {
        let cause = mishap.map_or_else(
            || Failure {
                disruption: rule.trigger == Trigger::GangBroke,
                ..cause::of_job(&rule.reason, &grounds(rule), self.status.attempt, self.scene.clock.now)
            },
            |mishap| mishap.cause.clone(),
        );
        self.mark_restarting(rule, Some(&cause));
        self.note_failure(cause);
        self.status.ledger.incident_open = true;
    }

    pub(super) fn follow_incident(&mut self) {
        let Some(began) = self.status.failures.last().map(cause::order) else { return self.close_incident() };
        // Late news can show that the job had succeeded already, or that a rule forbids a retry.
        self.note_completions(|at| (at, Rank::Success) < began);
        let mut rules = self.scene.blueprint.rules.iter();
        if let Some(rule) =
            rules.find(|rule| rule.action == Action::Succeed && rule.after.is_none() && self.has_succeeded(rule))
        {
            self.status.failures.pop();
            self.succeed(&rule.reason);
            return self.settle(&[]);
        }
        self.revise_root_cause();
        let fatal = self.scene.roll.current(&self.status).find_map(|(team, member)| {
            let exit = member.pod.own_exit()?;
            let rule =
                self.rule_for(team, What::Failed(exit)).filter(|it| it.action == Action::Fail && it.after.is_none())?;
            Some((rule, cause::of_exit(member, exit, self.scene.clock.now)))
        });
        if let Some((rule, cause)) = fatal {
            if self
                .status
                .failures
                .last()
                .is_none_or(|root| (&root.pod, root.exit_code) != (&cause.pod, cause.exit_code))
            {
                self.note_failure(cause.clone());
            }
            self.fail(&rule.reason, &grounds(rule), Some(&cause));
            return self.settle(&[]);
        }
        self.blame_lost_node();
        if !self.scene.roll.pods().any(|(_, pod)| pod.may_run()) {
            self.rests_on_absence = true;
            self.close_incident();
        }
    }

    pub(super) fn close_incident(&mut self) {
        let root = self.latest_failure();
        if self.charge(root.as_ref().is_some_and(|root| root.disruption), root.as_ref()) {
            if root.is_some_and(|root| !root.disruption) {
                self.back_off();
            }
            self.next_attempt(false);
        } else {
            self.settle(&[]);
        }
    }

    /// Whether the latest failure is an exit code that rules out a retry.
    pub(super) fn ended_on_a_fatal_code(&self) -> bool {
        let Some(code) = self.status.failures.last().and_then(|failure| failure.exit_code) else { return false };
        let exit = Exit { code: Some(code), ..Exit::default() };
        let mut rules = self.scene.blueprint.rules.iter();
        rules.any(|rule| {
            rule.action == Action::Fail && names_exit_codes(rule) && What::Failed(&exit).matches(&rule.trigger)
        })
    }

    /// Looks among the pods for a failure that came before the recorded one, and tells whether there is one.
    pub(super) fn revise_root_cause(&mut self) -> bool {
        let Some(root) = self.latest_failure().filter(cause::has_known_time) else { return false };
        let unrecorded = self.scene.roll.current(&self.status).filter_map(|(team, member)| {
            let known = team.status(&self.status).failed_indexes.contains(member.index);
            self.own_failure(member).filter(|it| !known && cause::same_incident(&root, it, member.peer_since()))
        });
        let earlier = unrecorded.min_by_key(cause::order).filter(|it| cause::order(it) < cause::order(&root));
        let Some((earlier, root)) = earlier.zip(self.status.failures.last_mut()) else { return false };
        *root = earlier;
        true
    }

    /// What befell a pod, apart from our deleting or stopping it.
    fn own_failure(&self, member: Member<'_>) -> Option<Failure> {
        let (pod, now) = (member.pod, self.scene.clock.now);
        let too_late = |began| pod.deletion.is_some_and(|deletion| deletion.began < began);
        let disrupted = pod.disruption.as_ref().is_some_and(|notice| !notice.began.is_some_and(too_late));
        if pod.fate() == Fate::Lost && disrupted && pod.started {
            return Some(cause::of_loss(member, now));
        }
        pod.own_exit().map(|exit| cause::of_exit(member, exit, now))
    }

    /// A pod that cannot stop because its node is unreachable, or that was removed for that, is what its peers died of.
    fn blame_lost_node(&mut self) {
        let lost = |(_, Member { pod, .. }): &(_, Member<'_>)| {
            let collected = pod.disruption.as_ref().is_some_and(|it| it.reason == "DeletionByPodGC");
            (collected && pod.fate() == Fate::Lost) || (pod.may_run() && converge::is_on_lost_node(self.scene, pod))
        };
        let Some((_, member)) = self.scene.roll.current(&self.status).find(lost) else { return };
        if let Some(root) = self.status.failures.last_mut().filter(|root| !root.disruption) {
            let message = "the node stopped responding";
            *root = Failure { disruption: true, ..cause::of_pod(member, cause::NODE_LOST, message, root.time.0) };
        }
    }
}
