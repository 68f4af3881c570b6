//! Bringing the state in line with the spec's roles, and with pods that are ahead of it.

use std::collections::BTreeSet;

use super::decider::Decider;
use crate::pod_index::RolePods;
use crate::state::Transition;

impl<'a> Decider<'a> {
    pub(super) fn fit_roles(&mut self) {
        let pods = &self.inputs.pods;
        if let Some(latest) = pods.existing().map(|(_, pod)| pod.stamps.pod_set).max()
            && latest > self.state().pod_set
        {
            self.take(Transition::PodSetFound(latest));
        }
        if !pods.frozen {
            let wanted: BTreeSet<&str> = pods.roles.iter().map(|role| role.role.name.as_str()).collect();
            let removed: Vec<_> =
                self.state().roles.keys().filter(|name| !wanted.contains(name.as_str())).cloned().collect();
            for name in removed {
                self.take(Transition::RoleRemoved(name));
            }
        }
        for role in &pods.roles {
            self.fit_role(role);
        }
    }

    fn fit_role(&mut self, role: &'a RolePods<'a>) {
        let is_new = !self.state().roles.contains_key(&role.role.name);
        // A role that was removed and is wanted back may still have pods that are terminating for that removal.
        let has_returned = is_new && self.state().attempt.stage.launched_at().is_some();
        if is_new {
            self.take(Transition::RoleAdded(&role.role.name));
        }
        let pod_set = self.state().pod_set;
        for replica in role.pods.iter().filter(|replica| replica.pod.stamps.pod_set == pod_set) {
            let (id, incarnation) = (role.replica_id(replica.index), replica.pod.stamps.incarnation);
            if incarnation > role.state(self.state()).incarnations.get(replica.index) {
                self.take(Transition::IncarnationFound(id, incarnation));
            }
            let is_unwanted = replica.index >= role.size || (has_returned && replica.pod.is_leaving());
            if is_unwanted && replica.is_current(self.state(), role.state(self.state())) {
                self.take(Transition::PodRetired(id));
            }
        }
        let known = role.state(self.state());
        let last_known = [&known.started, &known.succeeded, &known.failed].map(|set| set.iter().next_back());
        if last_known.into_iter().flatten().any(|index| index >= role.size) {
            self.take(Transition::RoleShrunk(&role.role.name, role.size));
        }
    }
}
