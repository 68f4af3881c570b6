//! A job's pods, sorted by role and index.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Severity;

use crate::blueprint::{Blueprint, ReplicaNames, Role, RoleId};
use crate::observed::{Owned, Pod, ReplicaState};
use crate::state::{JobState, ReplicaId, RoleState};

pub struct PodIndex<'a> {
    /// The pods of each role, in the blueprint's order.
    pub roles: Vec<RolePods<'a>>,
    /// The pods of roles that the spec no longer has.
    pub strays: Vec<(&'a str, &'a Pod)>,
    /// Whether the spec's roles or sizes are invalid. Each role is then held at the size that it has in fact.
    pub frozen: bool,
    pub names: ReplicaNames<'a>,
}

/// One role and its pods.
pub struct RolePods<'a> {
    pub id: RoleId,
    pub role: &'a Role,
    /// How many replicas the role should have.
    pub size: u32,
    /// Its pods in the order of their indexes, with those beyond `size` and those that are gone.
    pub pods: Vec<ReplicaPod<'a>>,
}

/// The pod that has a replica's name.
#[derive(Clone, Copy)]
pub struct ReplicaPod<'a> {
    pub index: u32,
    pub name: &'a str,
    pub pod: &'a Pod,
}

/// One replica, whether or not it has a pod.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    pub role: &'a RolePods<'a>,
    pub index: u32,
}

impl<'a> PodIndex<'a> {
    /// A pod in the `overlay` stands in for the observed one of its name.
    pub fn build(
        blueprint: &'a Blueprint,
        state: &JobState,
        owned: &'a Owned,
        overlay: &'a BTreeMap<&str, Pod>,
    ) -> Self {
        let empty = |(id, role): (RoleId, &'a Role)| RolePods { id, role, size: role.replicas, pods: Vec::new() };
        let mut roles: Vec<_> = blueprint.roles.iter().enumerate().map(empty).collect();
        let (names, mut strays) = (ReplicaNames::of(&blueprint.roles), Vec::new());
        for (name, pod) in &owned.pods {
            let pod = overlay.get(name.as_str()).unwrap_or(pod);
            match names.find(name).and_then(|(id, index)| Some((roles.get_mut(id)?, index))) {
                Some((role, index)) => role.pods.push(ReplicaPod { index, name, pod }),
                None => strays.push((name.as_str(), pod)),
            }
        }
        let frozen = blueprint.problems.iter().any(|problem| problem.severity == Severity::Shape);
        for role in &mut roles {
            role.pods.sort_unstable_by_key(|replica| replica.index);
            if frozen {
                role.size = role.size_in_fact(state);
            }
        }
        Self { roles, strays, frozen, names }
    }

    /// The given role, or every role if none is given.
    pub fn scope(&self, role: Option<RoleId>) -> &[RolePods<'a>] {
        role.map_or(&self.roles, |id| self.roles.get(id..=id).unwrap_or_default())
    }

    pub fn size(&self, role: Option<RoleId>) -> u32 {
        self.scope(role).iter().map(|role| role.size).fold(0, u32::saturating_add)
    }

    /// Whether no role is held below the size that an invalid spec asks for. Otherwise "all replicas" has no meaning.
    pub fn is_whole(&self, role: Option<RoleId>) -> bool {
        self.scope(role).iter().all(|role| role.size >= role.role.replicas)
    }

    /// Every pod that exists, with its name.
    pub fn existing(&self) -> impl Iterator<Item = (&'a str, &'a Pod)> {
        let replicas = self.roles.iter().flat_map(|role| &role.pods).map(|replica| (replica.name, replica.pod));
        replicas.chain(self.strays.iter().copied()).filter(|(_, pod)| !pod.gone)
    }

    /// The names of the replicas for which no pod is known, not even one that is gone.
    pub fn absent(&self) -> Vec<String> {
        let mut names = Vec::new();
        for role in &self.roles {
            names.extend(
                role.replicas().filter(|(_, pod)| pod.is_none()).map(|(index, _)| role.role.naming.name(index)),
            );
        }
        names
    }

    /// Whether every replica has succeeded or failed for good.
    pub fn have_all_ended(&self, state: &JobState) -> bool {
        self.roles.iter().all(|role| role.state(state).ended() >= role.size)
    }

    /// The pods that stand for their replicas now, with their roles.
    pub fn current(&self, state: &JobState) -> impl Iterator<Item = (&RolePods<'a>, ReplicaPod<'a>)> {
        self.roles.iter().flat_map(|role| role.current(state).map(move |replica| (role, replica)))
    }
}

impl<'a> RolePods<'a> {
    pub fn state<'s>(&self, state: &'s JobState) -> &'s RoleState {
        state.role(&self.role.name)
    }

    pub fn replica_id(&self, index: u32) -> ReplicaId<'a> {
        ReplicaId { role: &self.role.name, index }
    }

    /// The index of each replica that the role should have, and the pod that has its name.
    pub fn replicas(&self) -> impl Iterator<Item = (u32, Option<ReplicaPod<'a>>)> {
        let mut pods = self.pods.iter().copied().peekable();
        (0..self.size).map(move |index| (index, pods.next_if(|replica| replica.index == index)))
    }

    pub fn pod(&self, index: u32) -> Option<ReplicaPod<'a>> {
        let position = self.pods.binary_search_by_key(&index, |replica| replica.index).ok()?;
        self.pods.get(position).copied()
    }

    /// The pods that stand for the role's replicas now.
    pub fn current(&self, state: &JobState) -> impl Iterator<Item = ReplicaPod<'a>> {
        let role = self.state(state);
        self.pods.iter().copied().filter(|replica| replica.is_current(state, role))
    }

    /// How many replicas that have not ended have a current pod in this state.
    pub fn count_unfinished(&self, state: &JobState, wanted: ReplicaState<'_>) -> u32 {
        let role = self.state(state);
        count(self.current(state).filter(|replica| !role.has_ended(replica.index) && replica.pod.state() == wanted))
    }

    /// Whether a pod has no part in the job any more. One that ended before a resume which keeps such pods still has.
    pub fn is_retired(&self, replica: &ReplicaPod<'_>, state: &JobState) -> bool {
        let role = self.state(state);
        !replica.is_current(state, role) && !role.has_ended(replica.index)
    }

    /// How many replicas are ready or have succeeded.
    pub fn count_ready(&self, state: &JobState) -> u32 {
        let ready = self.current(state).filter(|it| it.pod.ready && it.pod.state() == ReplicaState::Running);
        count(ready) + self.state(state).succeeded.len()
    }

    fn size_in_fact(&self, state: &JobState) -> u32 {
        let role = self.state(state);
        let with_a_pod = self.current(state).map(|replica| replica.index);
        let last = with_a_pod.chain(role.started.iter().next_back()).chain(role.incarnations.last_index()).max();
        last.map_or(0, |last| last + 1)
    }
}

impl ReplicaPod<'_> {
    /// Since when the pod has been among the others. An attempt's first pods always have, whatever their clocks say.
    pub fn peer_since(&self) -> Timestamp {
        if self.pod.stamps.incarnation == 0 { Timestamp::MIN } else { self.pod.created }
    }

    /// Whether the pod's stamps are those that the state has for its replica.
    pub fn is_current(&self, state: &JobState, role: &RoleState) -> bool {
        let stamps = self.pod.stamps;
        stamps.pod_set == state.pod_set && stamps.incarnation == role.incarnations.get(self.index)
    }
}

impl<'a> Replica<'a> {
    pub fn id(self) -> ReplicaId<'a> {
        self.role.replica_id(self.index)
    }

    pub fn incarnation(self, state: &JobState) -> u32 {
        self.role.state(state).incarnations.get(self.index)
    }
}

pub fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    u32::try_from(items.count()).unwrap_or(u32::MAX)
}
