//! A role's replicas: a line each, or for a large job a line for each state.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_api::common::{IndexSet, Phase};
use trainyard_engine::blueprint::{Role, RoleId};
use trainyard_engine::observed::{End, Pod, PodPhase};

use crate::cli::job::{Job, Replica};
use crate::cli::text::{BAD, BUSY, DIM, GOOD, Line, WARY, counted, plain, styled};

const WIDEST_INDEXES: usize = 24;
const MOST_GROUPS: usize = 8;

/// A replica's state. States that need attention sort first.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum State {
    Failed(String),
    Held(String),
    Running,
    Succeeded,
    Absent(&'static str),
}

impl State {
    fn of(job: &Job, role: &Role, index: u32, pod: Option<&Pod>) -> Self {
        let counts = job.replicas(role);
        let has_failed = counts.failed_indexes.contains(index);
        if counts.completed_indexes.contains(index) {
            return Self::Succeeded;
        }
        let Some(pod) = pod else {
            return match job.phase() {
                _ if has_failed => Self::Failed("Failed".to_owned()),
                Phase::Pending | Phase::Running | Phase::Restarting => Self::Absent("No pod yet"),
                _ => Self::Absent("No pod"),
            };
        };
        match (&pod.end, &pod.disruption, &pod.trouble) {
            (end, ..) if pod.stopped && !has_failed => Self::Absent(if end.is_some() { "Stopped" } else { "Stopping" }),
            (Some(_), Some(disruption), _) => Self::Failed(disruption.reason.clone()),
            _ if pod.is_leaving() => Self::Absent("Terminating"),
            (Some(End::Succeeded(_)), ..) => Self::Succeeded,
            (Some(End::Failed(exit)), ..) => {
                let reason = if exit.reason.is_empty() { "Error" } else { &exit.reason };
                Self::Failed(exit.code.map_or(reason.to_owned(), |code| format!("{reason} (exit {code})")))
            }
            _ if pod.node_is_silent => Self::Held("NodeNotReady".to_owned()),
            (None, _, Some(trouble)) => Self::Held(trouble.reason.clone()),
            _ if pod.phase == PodPhase::Pending => Self::Held("Pending".to_owned()),
            _ => Self::Running,
        }
    }

    fn line(&self) -> Line {
        match self {
            Self::Failed(reason) => styled(BAD, reason),
            Self::Held(reason) => styled(WARY, reason),
            Self::Running => styled(BUSY, "Running"),
            Self::Succeeded => styled(GOOD, "Succeeded"),
            Self::Absent(why) => styled(DIM, why),
        }
    }
}

fn states<'a>(job: &Job, id: RoleId, role: &Role, replicas: &'a [Replica]) -> Vec<(u32, State, Option<&'a Pod>)> {
    let pods: BTreeMap<u32, &Pod> = replicas.iter().filter(|it| it.role == id).map(|it| (it.index, &it.pod)).collect();
    let indexes: BTreeSet<u32> = (0..role.replicas).chain(pods.keys().copied()).collect();
    let state = |index| (index, State::of(job, role, index, pods.get(&index).copied()), pods.get(&index).copied());
    indexes.into_iter().map(state).collect()
}

/// Rows of pod, state, node and restarts.
pub fn each(job: &Job, id: RoleId, role: &Role, replicas: &[Replica]) -> Vec<Vec<Line>> {
    let row = |(index, state, pod): (u32, State, Option<&Pod>)| {
        let restarts = pod.map_or(0, |pod| pod.restarts.saturating_add(pod.stamps.incarnation));
        let restarts = if restarts > 0 { styled(WARY, counted(restarts, "restart")) } else { Line::default() };
        vec![
            plain(job.short(&role.naming.name(index))),
            state.line(),
            styled(DIM, pod.map_or("", |pod| &pod.node)),
            restarts,
        ]
    };
    states(job, id, role, replicas).into_iter().map(row).collect()
}

/// Rows of indexes, state, and how many on which nodes.
pub fn grouped(job: &Job, id: RoleId, role: &Role, replicas: &[Replica]) -> Vec<Vec<Line>> {
    let mut groups = BTreeMap::<State, (IndexSet, BTreeSet<&str>)>::new();
    for (index, state, pod) in states(job, id, role, replicas) {
        let (indexes, nodes) = groups.entry(state).or_default();
        indexes.insert(index);
        nodes.extend(pod.map(|pod| pod.node.as_str()).filter(|node| !node.is_empty()));
    }
    let hidden = groups.len().saturating_sub(MOST_GROUPS);
    let row = |(state, (indexes, nodes)): (State, (IndexSet, BTreeSet<&str>))| {
        let place = match Vec::from_iter(nodes).as_slice() {
            [] => String::new(),
            [node] => format!(" on {node}"),
            nodes => format!(" on {} nodes", nodes.len()),
        };
        vec![plain(abridged(&indexes)), state.line(), styled(DIM, counted(indexes.len(), "replica") + &place)]
    };
    let more = (hidden > 0).then(|| vec![plain("…"), styled(DIM, counted(hidden, "more state"))]);
    groups.into_iter().take(MOST_GROUPS).map(row).chain(more).collect()
}

/// Shortens a long list of indexes. It cuts between ranges, since part of a number would read as another number.
fn abridged(indexes: &IndexSet) -> String {
    let text = indexes.to_string();
    match text.get(..WIDEST_INDEXES).and_then(|start| start.rsplit_once(',')) {
        Some((start, _)) => format!("{start},…"),
        None => text,
    }
}
