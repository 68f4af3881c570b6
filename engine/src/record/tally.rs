//! The parts of the status that only mirror what is there.

use trainyard_api::common::{ConditionType, Phase, Scheduling};

use super::Recorder;
use crate::pod::Fate;
use crate::roll::{count, has_ended};
use crate::{PodPhase, Scene, converge};

impl Recorder<'_> {
    pub(super) fn count_replicas(&mut self) {
        let suspended = self.phase() == Phase::Suspended;
        for team in &self.scene.roll.teams {
            let replicas = team.status(&self.status);
            let unfinished = || team.current(&self.status).filter(|member| !has_ended(replicas, member.index));
            let in_state = |fate| count(unfinished().filter(|member| member.pod.fate() == fate));
            // Kueue gives a suspended job's quota away once nothing is active, so a pod counts until it has stopped.
            let (pending, active) = match suspended {
                true => (0, count(team.members.iter().filter(|it| !it.pod.gone && it.pod.phase == PodPhase::Running))),
                false => (in_state(Fate::Waiting), in_state(Fate::Running)),
            };
            let replicas = team.status_mut(&mut self.status);
            (replicas.pending, replicas.active) = (pending, active);
            (replicas.succeeded, replicas.failed) = (replicas.completed_indexes.len(), replicas.failed_indexes.len());
        }
    }

    pub(super) fn mark_running(&mut self) {
        let (roll, quorum) = (self.scene.roll, self.scene.blueprint.running);
        let counts = roll.scope(quorum.role).map(|team| team.status(&self.status));
        let started: u32 = counts.map(|replicas| replicas.active + replicas.succeeded + replicas.failed).sum();
        let replacements_started = || {
            roll.teams.iter().all(|team| {
                let replicas = team.status(&self.status);
                (0..team.size).all(|it| replicas.incarnations.get(it) == 0 || replicas.started_indexes.contains(it))
            })
        };
        let may_turn = match self.phase() {
            Phase::Pending => true,
            Phase::Restarting => !self.status.ledger.incident_open && replacements_started(),
            _ => false,
        };
        if may_turn && started >= quorum.count.max(1) {
            self.set_condition(ConditionType::Running, true, "Running", "is running.");
            self.status.reason.clear();
        }
    }
}

pub fn scheduling(scene: Scene<'_>) -> Option<Scheduling> {
    let (gang, object) = (scene.blueprint.gang.as_ref()?, converge::group(scene)?);
    let mut scheduling =
        Scheduling { pod_group: gang.name.clone(), ..object.group.as_deref().cloned().unwrap_or_default() };
    // A queue's refusal is only in an Event, since a group without pods gets no condition.
    if let Some(notice) = scene.observed.notices.get(&object.uid)
        && scheduling.is_queued()
    {
        (scheduling.reason, scheduling.message) = (notice.reason.clone(), notice.message.clone());
    }
    Some(scheduling)
}
