//! The decisions that only a job with agents needs.

use trainyard_api::common::Failure;

use super::decider::Decider;
use crate::agents::stacks::{odd_one_out, summary};
use crate::assess::in_place;
use crate::assess::stacks::{self, Survey};
use crate::blueprint::OnResume;
use crate::pod_index::Replica;
use crate::state::Transition;

impl<'a> Decider<'a> {
    /// Begins the next attempt in the pods of these replicas, whose agents have all stopped, and in new ones for the rest.
    pub(super) fn begin_next_attempt(&mut self, kept: &[Replica<'a>]) {
        if kept.is_empty() {
            return self.take(Transition::NextAttempt(OnResume::RunAll));
        }
        let mut still_kept = kept.iter().map(|replica| (replica.role.id, replica.index)).peekable();
        for role in &self.inputs.pods.roles {
            // A replica with no pod is retired too, in case a pod that was created for it has not been seen yet.
            for index in (0..role.size).filter(|&index| still_kept.next_if_eq(&(role.id, index)).is_none()) {
                self.take(Transition::PodRetired(role.replica_id(index)));
            }
        }
        self.take(Transition::NextAttemptInPlace(kept.iter().map(|replica| replica.id()).collect()));
    }

    /// A kept pod that cannot start has had no part in this attempt, so replacing it costs the job nothing.
    pub(super) fn replace_stranded_pods(&mut self) {
        for (position, (replica, sentence)) in in_place::stranded(self.inputs, self.state()).into_iter().enumerate() {
            if position == 0 {
                self.take(Transition::FellBack(sentence));
            }
            self.take(Transition::PodRetired(replica.id()));
        }
    }

    /// Pods that wait for the agent are then outdated. Those that failed to get it are retired here, at no cost.
    pub(super) fn do_without_an_unavailable_agent(&mut self) {
        let (inputs, state) = (self.inputs, self.state());
        let Some(why) = in_place::why_the_agent_is_unavailable(inputs, state) else { return };
        let failed = inputs.pods.current(state).filter(|(_, it)| in_place::has_failed_to_get_the_agent(it.pod));
        let failed: Vec<_> = failed.map(|(role, replica)| role.replica_id(replica.index)).collect();
        if !state.agent_is_unavailable {
            self.take(Transition::AgentUnavailable(why));
        }
        for replica in failed {
            self.take(Transition::PodRetired(replica));
        }
    }

    /// Adds to a hang where its ranks are. Like a log, that changes only the message and the pod that is named.
    pub(super) fn consult_stacks(&mut self) {
        let Some(hang) = self.state().failures.last().filter(|_| self.has_found_a_hang()).cloned() else { return };
        let Survey { groups, is_complete, .. } = stacks::of_a_hang(self.inputs, self.state());
        let Some(summary) = summary(&groups) else { return };
        // The rank that is stuck may be the very one whose agent has not answered.
        if !is_complete {
            let message = format!("{}: of the ranks that answered, {summary}", hang.message);
            return self.blame(Failure { message, ..hang });
        }
        let pod = odd_one_out(&groups).map(|rank| rank.pod).unwrap_or_default();
        let node = self.inputs.observed.owned.pods.get(pod).map(|pod| pod.node.clone()).unwrap_or_default();
        self.blame(Failure { message: format!("{}: {summary}", hang.message), pod: pod.to_owned(), node, ..hang });
    }
}
