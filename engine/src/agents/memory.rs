//! What one job's agents have said and been told. It is not stored: each agent repeats its report to a new connection.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::jiff::Timestamp;
use trainyard_agent::protocol::{Order, Report, Stack, VERSION};

use super::stacks;
use crate::observed::{Owned, Pod};
use crate::text::tail;

/// What is known of each agent, by the UID of its pod.
#[derive(Debug, Default)]
pub struct Agents(BTreeMap<String, Agent>);

#[derive(Debug, Default)]
pub(crate) struct Agent {
    /// Its latest report, which stays true after the connection has gone.
    pub report: Option<Report>,
    /// Why the operator cannot talk to it, if waiting will not help.
    pub obstacle: Option<&'static str>,
    /// The order that it is to follow, and since when.
    pub order: Option<(Order, Timestamp)>,
    /// When it was last asked for stacks, and its answer to that.
    pub stacks: Option<(Timestamp, Option<Vec<Stack>>)>,
}

/// What one agent is to be told. The operator holds a connection to it for as long as plans list it.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// The name of its pod.
    pub pod: String,
    /// The UID of its pod.
    pub uid: String,
    /// The order that it is to follow, which is repeated to each new connection.
    pub order: Order,
}

/// What has come from a connection to an agent.
#[derive(Clone, Debug)]
pub enum News {
    /// It stands so.
    Report(Report),
    /// Its ranks are here.
    Stacks(Vec<Stack>),
    /// The operator cannot talk to it, for this reason.
    Obstacle(&'static str),
}

impl Agents {
    /// Takes in news of a pod's agent, and tells whether there is anything new in it.
    pub fn record(&mut self, uid: &str, news: News) -> bool {
        let Some(agent) = self.0.get_mut(uid) else { return false };
        match news {
            News::Report(report) if report.version != VERSION => {
                agent.obstacle.replace("its agent is of a version that this operator does not know").is_none()
            }
            News::Report(mut report) => {
                if let Some(failure) = &mut report.failure {
                    failure.message = tail(&failure.message);
                }
                let is_new = agent.obstacle.take().is_some() || agent.report.as_ref() != Some(&report);
                agent.report = Some(report);
                is_new
            }
            News::Stacks(answer) => {
                let awaited = agent.stacks.as_mut().filter(|(_, answer)| answer.is_none());
                awaited.map(|(_, slot)| *slot = Some(stacks::bounded(answer))).is_some()
            }
            News::Obstacle(why) => agent.obstacle.replace(why) != Some(why),
        }
    }

    /// Notes that these commands are given, and forgets the agents of pods that the job no longer has. Tells whether an
    /// order is new, and so has a time in which to be answered.
    pub fn command(&mut self, commands: &[Command], owned: &Owned, now: Timestamp) -> bool {
        let mut is_new = false;
        if self.0.len() > commands.len() {
            let present: HashSet<&str> = owned.pods.values().map(|pod| pod.uid.as_str()).collect();
            self.0.retain(|uid, _| present.contains(uid.as_str()));
        }
        for Command { uid, order, .. } in commands {
            let given = &mut self.0.entry(uid.clone()).or_default().order;
            if given.is_none_or(|(given, _)| given != *order) {
                *given = Some((*order, now));
                is_new |= matches!(order, Order::Stop(_) | Order::Start(_));
            }
        }
        is_new
    }

    /// Notes that an agent is asked for its stacks.
    pub fn ask_for_stacks(&mut self, uid: &str, now: Timestamp) {
        if let Some(agent) = self.0.get_mut(uid) {
            agent.stacks = Some((now, None));
        }
    }

    /// Whether the job has no agent that the operator has had to do with.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn of(&self, pod: &Pod) -> Option<&Agent> {
        self.0.get(&pod.uid)
    }

    pub(crate) fn report(&self, pod: &Pod) -> Option<&Report> {
        self.of(pod)?.report.as_ref()
    }

    /// Whether a pod's agent has said that nothing of this attempt runs in it, or ever will. Silence never counts as that.
    pub(crate) fn has_stopped(&self, pod: &Pod, attempt: u32) -> bool {
        self.report(pod).is_some_and(|report| report.stopped >= Some(attempt))
    }
}
