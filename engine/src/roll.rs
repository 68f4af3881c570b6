//! The roll call: which pod stands in each replica's place.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{JobStatus, ReplicaStatus, Severity};

use super::blueprint::{Blueprint, Role, RoleId, StartAfter};
use super::pod::Fate;
use super::resource::POD;
use super::{Observed, Pod, PodPhase, RemovalMode, Work};

/// The pods that one role has, as they are now.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct PodCounts {
    /// Pods that wait to start.
    pub pending: u32,
    /// Pods that run.
    pub running: u32,
    /// Pods in phase Unknown.
    pub unknown: u32,
    /// Pods that have ended and stay.
    pub ended: u32,
    /// Pods that are being deleted, or are about to be. They are in no other count.
    pub terminating: u32,
    /// When the first pod of this attempt started.
    pub first_start: Option<Timestamp>,
}

pub struct Roll<'a> {
    pub teams: Vec<Team<'a>>,
    /// Pods of a role that the spec no longer has.
    pub strays: Vec<(&'a str, &'a Pod)>,
    /// The spec's shape is invalid, so roles are held at the size they have.
    pub frozen: bool,
}

/// One role and its pods.
pub struct Team<'a> {
    pub id: RoleId,
    pub role: &'a Role,
    pub size: u32,
    /// By index, also those beyond `size`.
    pub members: Vec<Member<'a>>,
}

/// The pod that has a replica's name.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub index: u32,
    pub name: &'a str,
    pub pod: &'a Pod,
}

impl<'a> Roll<'a> {
    pub fn call(blueprint: &'a Blueprint, stored: &JobStatus, observed: &Observed<'a>) -> Self {
        let team = |(id, role): (RoleId, &'a Role)| Team { id, role, size: role.replicas, members: Vec::new() };
        let mut teams: Vec<_> = blueprint.roles.iter().enumerate().map(team).collect();
        let mut strays = Vec::new();
        for (name, pod) in &observed.owned.pods {
            match teams.iter_mut().find_map(|team| Some((team.role.naming.index(name)?, team))) {
                Some((index, team)) => team.members.push(Member { index, name, pod }),
                None => strays.push((name.as_str(), &**pod)),
            }
        }
        let frozen = blueprint.problems.iter().any(|problem| problem.severity == Severity::Shape);
        for team in &mut teams {
            team.members.sort_unstable_by_key(|member| member.index);
            if frozen {
                team.size = team.size_in_fact(stored);
            }
        }
        Self { teams, strays, frozen }
    }

    /// One role's team, or all.
    pub fn scope(&self, role: Option<RoleId>) -> impl Iterator<Item = &Team<'a>> {
        self.teams.iter().filter(move |team| role.is_none_or(|role| role == team.id))
    }

    pub fn size(&self, role: Option<RoleId>) -> u32 {
        self.scope(role).map(|team| team.size).fold(0, u32::saturating_add)
    }

    /// Whether no role is held below the size that an invalid spec asks for. Until then "all replicas" has no meaning.
    pub fn is_whole(&self, role: Option<RoleId>) -> bool {
        self.scope(role).all(|team| team.size >= team.role.replicas)
    }

    /// Every pod that exists.
    pub fn pods(&self) -> impl Iterator<Item = (&'a str, &'a Pod)> {
        let members = self.teams.iter().flat_map(|team| &team.members).map(|member| (member.name, member.pod));
        members.chain(self.strays.iter().copied()).filter(|(_, pod)| !pod.gone)
    }

    /// The names of the replicas for which no pod is known, not even one that is gone.
    pub fn absent_pods(&self) -> Vec<String> {
        let vacant = self.teams.iter().flat_map(|team| team.places().map(move |place| (team, place)));
        vacant
            .filter(|(_, (_, member))| member.is_none())
            .map(|(team, (index, _))| team.role.naming.name(index))
            .collect()
    }

    /// The pods that stand for their replicas now.
    pub fn current(&self, status: &JobStatus) -> impl Iterator<Item = (&Team<'a>, Member<'a>)> {
        self.teams.iter().flat_map(|team| team.current(status).map(move |member| (team, member)))
    }

    /// What a held-back role still waits for: each role with how many of it are up and how many are needed.
    pub fn unmet(&self, gate: &StartAfter, status: &JobStatus) -> Vec<(&'a Role, u32, u32)> {
        let needs = gate.needs.iter().filter_map(|need| Some((self.teams.get(need.role)?, need.ready)));
        let progress = needs.map(|(team, needed)| (team.role, team.up(status), needed));
        let unmet: Vec<_> = progress.filter(|(_, up, needed)| up < needed).collect();
        if gate.any && unmet.len() < gate.needs.len() { Vec::new() } else { unmet }
    }

    pub fn census(&self, status: &JobStatus, work: &Work) -> Vec<PodCounts> {
        let deletions =
            work.removals.iter().filter(|removal| removal.resource == POD && removal.mode != RemovalMode::Stop);
        let doomed: BTreeSet<&str> = deletions.map(|removal| removal.name.as_str()).collect();
        let count = |team: &Team<'_>| {
            let first_start = team.current(status).filter_map(|member| member.pod.started_at).min();
            let mut census = PodCounts { first_start, ..PodCounts::default() };
            for member in team.members.iter().filter(|member| !member.pod.gone) {
                *match member.pod.fate() {
                    _ if member.pod.is_leaving() || doomed.contains(member.name) => &mut census.terminating,
                    _ if team.is_written_off(member, status) => &mut census.terminating,
                    Fate::Waiting => &mut census.pending,
                    Fate::Running if member.pod.phase == PodPhase::Unknown => &mut census.unknown,
                    Fate::Running => &mut census.running,
                    Fate::Succeeded(_) | Fate::Failed(_) | Fate::Lost => &mut census.ended,
                } += 1;
            }
            census
        };
        self.teams.iter().map(count).collect()
    }
}

impl<'a> Team<'a> {
    pub fn status<'s>(&self, status: &'s JobStatus) -> &'s ReplicaStatus {
        static NONE: std::sync::LazyLock<ReplicaStatus> = std::sync::LazyLock::new(ReplicaStatus::default);
        status.replica_statuses.get(&self.role.name).unwrap_or(&NONE)
    }

    pub fn status_mut<'s>(&self, status: &'s mut JobStatus) -> &'s mut ReplicaStatus {
        status.replica_statuses.entry(self.role.name.clone()).or_default()
    }

    /// Each replica's index, and the pod that has its name.
    pub fn places(&self) -> impl Iterator<Item = (u32, Option<Member<'a>>)> {
        let mut members = self.members.iter().copied().peekable();
        (0..self.size).map(move |index| (index, members.next_if(|member| member.index == index)))
    }

    pub fn member(&self, index: u32) -> Option<Member<'a>> {
        let position = self.members.binary_search_by_key(&index, |member| member.index).ok()?;
        self.members.get(position).copied()
    }

    pub fn current(&self, status: &JobStatus) -> impl Iterator<Item = Member<'a>> {
        let replicas = self.status(status);
        self.members.iter().copied().filter(|member| member.is_current(status.attempt, replicas))
    }

    /// Whether a pod has no part in the job any more. One that ended before a resume which keeps such pods still has.
    pub fn is_written_off(&self, member: &Member<'_>, status: &JobStatus) -> bool {
        let replicas = self.status(status);
        !member.is_current(status.attempt, replicas) && !has_ended(replicas, member.index)
    }

    /// How many replicas are ready or have succeeded.
    fn up(&self, status: &JobStatus) -> u32 {
        let ready = self.current(status).filter(|member| member.pod.ready && member.pod.fate() == Fate::Running);
        count(ready) + self.status(status).completed_indexes.len()
    }

    fn size_in_fact(&self, stored: &JobStatus) -> u32 {
        let made = self.current(stored).map(|member| member.index);
        let replicas = self.status(stored);
        made.chain(replicas.started_indexes.iter())
            .chain(replicas.incarnations.last_index())
            .max()
            .map_or(0, |last| last + 1)
    }
}

impl Member<'_> {
    /// Since when its pod has been among the others. An attempt's first pods always have, whatever their clocks say.
    pub fn peer_since(&self) -> Timestamp {
        if self.pod.incarnation == 0 { Timestamp::MIN } else { self.pod.created }
    }

    pub fn is_current(&self, attempt: u32, replicas: &ReplicaStatus) -> bool {
        self.pod.attempt == attempt && self.pod.incarnation == replicas.incarnations.get(self.index)
    }
}

pub fn has_ended(replicas: &ReplicaStatus, index: u32) -> bool {
    replicas.completed_indexes.contains(index) || replicas.failed_indexes.contains(index)
}

pub fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    u32::try_from(items.count()).unwrap_or(u32::MAX)
}
