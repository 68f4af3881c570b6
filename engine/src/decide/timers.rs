//! The delays of rules. They are stored, so that they survive the operator, and run by the operator's clock, since a
//! node's may be off.
//!
//! A timer with indexes belongs to those replicas, whose fault it waits out. One without belongs to its rule as a whole.

use std::ops::Range;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use trainyard_api::common::{IndexSet, Timer};

use super::decider::Decider;
use crate::blueprint::Rule;
use crate::pod_index::{Replica, RolePods};
use crate::state::Transition;

impl<'a> Decider<'a> {
    /// Fires a rule once its trigger has held for the rule's delay, and forgets the delay if it ceases to hold.
    pub(super) fn fire_once_held(&mut self, rule: &'a Rule, holds: bool, replica: Option<Replica<'a>>) {
        let (clock, running) = (&self.inputs.clock, self.rule_timer(rule).cloned());
        let since = running.as_ref().map_or(clock.second(), |timer| timer.since.0);
        let is_due = holds && rule.after.is_none_or(|delay| clock.expired(since, delay));
        match running {
            Some(timer) if is_due || !holds => self.edit_timers(|timers| timers.retain(|other| *other != timer)),
            None if holds && !is_due => {
                let timer = self.new_timer(rule, self.role_name(rule), IndexSet::default());
                self.edit_timers(|timers| timers.push(timer));
            }
            Some(_) | None => {}
        }
        if is_due {
            self.act(rule, replica, None);
        }
    }

    /// The running delay of a rule as a whole.
    pub(super) fn rule_timer(&self, rule: &Rule) -> Option<&Timer> {
        rule.after?;
        let mut timers = self.state().timers.iter();
        timers
            .find(|timer| timer.indexes.is_empty() && timer.reason == rule.reason && timer.role == self.role_name(rule))
    }

    /// Starts a replica's delay, unless it is running already.
    pub(super) fn start_replica_timer(&mut self, rule: &Rule, replica: Replica<'_>) {
        let new = self.new_timer(rule, &replica.role.role.name, IndexSet::from_iter([replica.index]));
        let is_alike =
            |timer: &Timer| timer.reason == new.reason && timer.role == new.role && !timer.indexes.is_empty();
        if self.state().timers.iter().any(|timer| is_alike(timer) && timer.indexes.contains(replica.index)) {
            return;
        }
        self.edit_timers(|timers| match timers.iter_mut().find(|timer| is_alike(timer) && timer.since == new.since) {
            Some(timer) => drop(timer.indexes.insert(replica.index)),
            None => timers.push(new.clone()),
        });
    }

    pub(super) fn cancel_replica_timers(&mut self, role: &str, indexes: &Range<u32>) {
        self.edit_timers(|timers| {
            timers.retain_mut(|timer| {
                if timer.role != role || timer.indexes.is_empty() {
                    return true;
                }
                timer.indexes.retain(|index| !indexes.contains(&index));
                !timer.indexes.is_empty()
            });
        });
    }

    /// Ends the delays of replicas that run again, and fires those that have run out.
    pub(super) fn fire_replica_timers(&mut self, attempt: u32) {
        let (mut running, mut due) = (Vec::new(), Vec::new());
        for mut timer in self.state().timers.iter().cloned() {
            if timer.indexes.is_empty() {
                running.push(timer);
                continue;
            }
            // An edit may have removed the role or the rule.
            let Some((pods, rule)) = self.role_and_rule_of(&timer) else { continue };
            let known = pods.state(self.state());
            timer
                .indexes
                .retain(|index| index < pods.size && (known.failed.contains(index) || !known.started.contains(index)));
            if timer.indexes.is_empty() {
                continue;
            }
            if self.inputs.clock.expired(timer.since.0, rule.after.unwrap_or_default()) {
                due.extend(
                    timer
                        .indexes
                        .iter()
                        .map(|index| (rule, Replica { role: pods, index }, known.incarnations.get(index))),
                );
            } else {
                running.push(timer);
            }
        }
        self.edit_timers(|timers| *timers = running);
        for (rule, replica, incarnation) in due {
            // An earlier action may have replaced this replica's pod along with its own.
            if self.attempt_goes_on(attempt) && replica.incarnation(self.state()) == incarnation {
                self.act(rule, Some(replica), None);
            }
        }
    }

    fn role_and_rule_of(&self, timer: &Timer) -> Option<(&'a RolePods<'a>, &'a Rule)> {
        let pods = self.inputs.pods.roles.iter().find(|pods| pods.role.name == timer.role)?;
        let rule = self.inputs.rules.first_for(pods.id, |rule| rule.reason == timer.reason && rule.after.is_some())?;
        Some((pods, rule))
    }

    fn new_timer(&self, rule: &Rule, role_name: &str, indexes: IndexSet) -> Timer {
        Timer {
            reason: rule.reason.clone(),
            role: role_name.to_owned(),
            indexes,
            since: Time(self.inputs.clock.second()),
        }
    }

    fn role_name(&self, rule: &Rule) -> &'a str {
        rule.role.and_then(|id| self.inputs.blueprint.roles.get(id)).map_or("", |role| &role.name)
    }

    fn edit_timers(&mut self, edit: impl FnOnce(&mut Vec<Timer>)) {
        let mut timers = self.state().timers.clone();
        edit(&mut timers);
        if timers != self.state().timers {
            self.take(Transition::TimersChanged(timers));
        }
    }
}
