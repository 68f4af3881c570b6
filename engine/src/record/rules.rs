//! The rule table at work: which rules fire, and in what order.
//!
//! Everything is applied in the order in which it happened, so an operator that was away reaches the verdict that it
//! would have reached had it watched.

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::IndexSet;

use super::occurrences::{Completion, Mishap, Place, What};
use super::{Recorder, second};
use crate::blueprint::{Action, Count, Rule, Trigger};
use crate::cause::{self, Rank};
use crate::converge;
use crate::pod::Fate;
use crate::roll::{Member, Team, has_ended};

enum Step<'a> {
    Mishap(&'a Mishap<'a>),
    Success(&'a Rule, Option<Place<'a>>),
    Deadline,
}

impl<'a> Recorder<'a> {
    pub(super) fn judge(&mut self) {
        self.note_starts();
        self.note_whether_all_started();
        let completions = self.note_completions(|_| true);
        let attempt = self.status.attempt;
        self.obey_request();
        if !self.goes_on(attempt) {
            return;
        }
        self.replace_outdated();
        let mishaps = self.mishaps();
        let mut steps: Vec<_> = mishaps.iter().map(|it| (cause::order(&it.cause), Step::Mishap(it))).collect();
        let rules = &self.scene.blueprint.rules;
        steps.extend(rules.iter().filter_map(|rule| {
            let (at, place) = self.success_time(rule, &completions)?;
            Some(((at, Rank::Success), Step::Success(rule, place)))
        }));
        steps.extend(self.passed_deadline().map(|at| ((at, Rank::Other), Step::Deadline)));
        steps.sort_by_key(|(order, _)| *order);

        // The recorder outlives these mishaps, so it is lent their shorter lifetime.
        let mut recorder = Recorder { status: std::mem::take(&mut self.status), ..*self };
        for ((at, _), step) in steps {
            match step {
                _ if !recorder.goes_on(attempt) => break,
                Step::Mishap(mishap) => recorder.handle(mishap),
                Step::Success(rule, place) => recorder.while_holding(rule, recorder.has_succeeded(rule), place),
                Step::Deadline if recorder.had_all_ended_by(at, &completions) => {}
                Step::Deadline => recorder.fail_by_deadline(),
            }
        }
        recorder.fire_timers(attempt);
        for rule in rules {
            if recorder.goes_on(attempt) {
                recorder.test_standing(rule);
            }
        }
        if recorder.phase().is_finished() {
            recorder.settle(&mishaps);
        }
        self.status = recorder.status;
    }

    /// The rules for a job whose replicas have all ended come after the occurrences, but may have held earlier.
    fn had_all_ended_by(&self, time: Timestamp, completions: &[Completion<'_>]) -> bool {
        let ended = |team: &Team<'_>| (0..team.size).all(|index| has_ended(team.status(&self.status), index));
        self.scene.roll.teams.iter().all(ended) && completions.iter().all(|completion| completion.at <= time)
    }

    /// Whether this attempt still runs, so that what else happened in it matters.
    pub(super) fn goes_on(&self, attempt: u32) -> bool {
        let ledger = &self.status.ledger;
        self.status.attempt == attempt && !ledger.incident_open && !ledger.aborted && !self.phase().is_finished()
    }

    fn handle(&mut self, mishap: &Mishap<'a>) {
        let Mishap { place, what, .. } = *mishap;
        if place.team.status(&self.status).incarnations.get(place.index) != mishap.incarnation {
            return;
        }
        let rule = self.rule_for(place.team, what);
        match (rule, what) {
            (Some(rule), _) if rule.after.is_none() => self.act(rule, Some(place), Some(mishap)),
            (_, What::Crashed(_, restarts)) => self.charge_container_restarts(mishap, restarts),
            (Some(rule), _) => {
                self.leave(mishap);
                self.start_timer(rule, place);
            }
            (None, What::Lost(_)) => self.replace_free(mishap),
            (None, _) => self.leave(mishap),
        }
    }

    pub(super) fn has_succeeded(&self, rule: &Rule) -> bool {
        self.successes_to_spare(rule).is_some()
    }

    /// For a success rule that holds: how many more replicas have succeeded than it needs.
    fn successes_to_spare(&self, rule: &Rule) -> Option<usize> {
        let Trigger::Succeeded(count) = rule.trigger else { return None };
        let mut sets = self.scene.roll.scope(rule.role).map(|team| &team.status(&self.status).completed_indexes);
        let needed = match count {
            Count::First => return sets.any(|completed| completed.contains(0)).then_some(0),
            Count::All if !self.scene.roll.is_whole(rule.role) => return None,
            Count::All => self.scene.roll.size(rule.role),
            Count::AtLeast(number) => number,
        };
        sets.map(IndexSet::len).sum::<u32>().checked_sub(needed.max(1)).map(|spare| spare as usize)
    }

    /// When a success rule came to hold, and by which replica.
    fn success_time(&self, rule: &Rule, new: &[Completion<'a>]) -> Option<(Timestamp, Option<Place<'a>>)> {
        let spare = self.successes_to_spare(rule)?;
        let first_only = rule.trigger == Trigger::Succeeded(Count::First);
        let mut relevant =
            new.iter().filter(|it| rule.watches(it.place.team.id) && (!first_only || it.place.index == 0));
        match relevant.nth_back(spare) {
            Some(decisive) => Some((decisive.at, Some(decisive.place))),
            // With no new success only an end is due, as after a scale-down. A resumed job must not be aborted again.
            None => (matches!(rule.action, Action::Succeed | Action::Fail) || self.timer_of(rule).is_some())
                .then(|| (second(self.scene.clock.now), None)),
        }
    }

    /// Tests a rule that is about how things stand, not about something that happened.
    fn test_standing(&mut self, rule: &'a Rule) {
        let roll = self.scene.roll;
        // After a change of leader, the status can know more of a pod than the cache does.
        let is_fresh = |team: &Team<'_>, member: &Member<'_>| {
            let replicas = team.status(&self.status);
            !has_ended(replicas, member.index)
                && (member.pod.started || !replicas.started_indexes.contains(member.index))
        };
        let watched =
            || roll.current(&self.status).filter(|(team, member)| rule.watches(team.id) && is_fresh(team, member));
        match rule.trigger {
            Trigger::Pending => {
                let first_for =
                    |id| self.scene.blueprint.rules.iter().find(|it| it.trigger == rule.trigger && it.watches(id));
                let waiting = watched()
                    .filter(|(team, member)| member.pod.fate() == Fate::Waiting && first_for(team.id) == Some(rule));
                if let Some((team, member)) = waiting.min_by_key(|(_, member)| member.pod.created)
                    && self.scene.clock.expired(member.pod.created, rule.after.unwrap_or_default()).is_some()
                {
                    self.act(rule, Some(Place { team, index: member.index }), None);
                }
            }
            Trigger::Restarted(limit) => {
                let live =
                    || watched().filter(|(_, member)| matches!(member.pod.fate(), Fate::Waiting | Fate::Running));
                let restarts = live().map(|(_, member)| member.pod.restarts).fold(0, u32::saturating_add);
                let worst = live().max_by_key(|(_, member)| member.pod.restarts);
                let place = worst.map(|(team, member)| Place { team, index: member.index });
                self.while_holding(rule, restarts >= limit.max(1), place);
            }
            Trigger::AllEnded { succeeded_below } => {
                let ended = |team: &Team<'_>| {
                    let replicas = team.status(&self.status);
                    (0..team.size).all(|index| has_ended(replicas, index))
                };
                let succeeded: u32 =
                    roll.scope(rule.role).map(|team| team.status(&self.status).completed_indexes.len()).sum();
                let holds = roll.size(None) > 0 && roll.is_whole(None) && roll.teams.iter().all(ended);
                // A policy whose delay is still running may yet restart what has ended.
                let settled = self.status.ledger.timers.is_empty() || self.timer_of(rule).is_some();
                self.while_holding(rule, holds && settled && succeeded_below.is_none_or(|bar| succeeded < bar), None);
            }
            Trigger::GangBroke => {
                let holds = converge::gang_broke(self.scene, &self.status)
                    && watched().any(|(_, it)| it.pod.fate() == Fate::Running);
                self.while_holding(rule, holds, None);
            }
            Trigger::Succeeded(_) if !self.has_succeeded(rule) => self.while_holding(rule, false, None),
            _ => {}
        }
    }
}
