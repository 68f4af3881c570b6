//! The delays of rules, which are stored so that they survive the operator.

use trainyard_api::common::{IndexSet, Timer};

use super::occurrences::Place;
use super::{Recorder, second};
use crate::blueprint::Rule;
use crate::clock::stamp;

impl<'a> Recorder<'a> {
    /// Fires a rule once its trigger has held for its delay.
    pub(super) fn while_holding(&mut self, rule: &'a Rule, holds: bool, place: Option<Place<'a>>) {
        let since = self.scene.clock.now;
        let started = self.timer_of(rule);
        let due = holds
            && rule.after.is_none_or(|wait| {
                let stored = started.and_then(|position| self.status.ledger.timers.get(position));
                self.scene.clock.expired(stored.map_or(second(since), |timer| timer.since.0), wait).is_some()
            });
        match started {
            Some(position) if due || !holds => drop(self.status.ledger.timers.remove(position)),
            None if holds && !due => self.status.ledger.timers.push(Timer {
                reason: rule.reason.clone(),
                role: self.role_name(rule).to_owned(),
                indexes: IndexSet::default(),
                since: stamp(since),
            }),
            _ => {}
        }
        if due {
            self.act(rule, place, None);
        }
    }

    pub(super) fn timer_of(&self, rule: &Rule) -> Option<usize> {
        let is_its = |it: &Timer| it.indexes.is_empty() && it.reason == rule.reason && it.role == self.role_name(rule);
        self.status.ledger.timers.iter().position(is_its).filter(|_| rule.after.is_some())
    }

    fn role_name(&self, rule: &Rule) -> &'a str {
        rule.role.and_then(|id| self.scene.blueprint.roles.get(id)).map_or("", |role| &role.name)
    }

    /// Starts a replica's delay, unless it is running already. It runs by our clock, since the node's may be off.
    pub(super) fn start_timer(&mut self, rule: &Rule, place: Place<'_>) {
        let since = second(self.scene.clock.now);
        let (team, timers) = (&place.team.role.name, &mut self.status.ledger.timers);
        let alike = |timer: &Timer| timer.reason == rule.reason && timer.role == *team && !timer.indexes.is_empty();
        if timers.iter().any(|timer| alike(timer) && timer.indexes.contains(place.index)) {
            return;
        }
        if let Some(timer) = timers.iter_mut().find(|timer| alike(timer) && timer.since.0 == since) {
            timer.indexes.insert(place.index);
        } else {
            let indexes = IndexSet::from_iter([place.index]);
            timers.push(Timer { reason: rule.reason.clone(), role: team.clone(), indexes, since: stamp(since) });
        }
    }

    /// Ends the delays of replicas that run again, and fires those that have run out.
    pub(super) fn fire_timers(&mut self, attempt: u32) {
        let mut due = Vec::new();
        let mut timers = std::mem::take(&mut self.status.ledger.timers);
        timers.retain_mut(|timer| {
            if timer.indexes.is_empty() {
                return true;
            }
            let Some(team) = self.scene.roll.teams.iter().find(|team| team.role.name == timer.role) else {
                return false;
            };
            let named = |rule: &&Rule| rule.watches(team.id) && rule.reason == timer.reason;
            let Some((rule, wait)) =
                self.scene.blueprint.rules.iter().filter(named).find_map(|it| Some((it, it.after?)))
            else {
                return false;
            };
            let replicas = team.status(&self.status);
            timer.indexes.retain(|index| {
                index < team.size
                    && (replicas.failed_indexes.contains(index) || !replicas.started_indexes.contains(index))
            });
            let ran_out = !timer.indexes.is_empty() && self.scene.clock.expired(timer.since.0, wait).is_some();
            if ran_out {
                due.extend(
                    timer.indexes.iter().map(|index| (rule, Place { team, index }, replicas.incarnations.get(index))),
                );
            }
            !ran_out && !timer.indexes.is_empty()
        });
        self.status.ledger.timers = timers;
        for (rule, place, incarnation) in due {
            if self.goes_on(attempt) && place.team.status(&self.status).incarnations.get(place.index) == incarnation {
                self.act(rule, Some(place), None);
            }
        }
    }
}
