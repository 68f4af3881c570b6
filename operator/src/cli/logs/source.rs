//! Which logs are wanted, and how far each has been read.

use std::collections::HashSet;

use clap::builder::styling::AnsiColor;
use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::IndexSet;
use trainyard_engine::blueprint::RoleId;

use crate::cli::api::LogQuery;
use crate::cli::job::{Container, Job, Replica};
use crate::cli::text::{DIM, Line, styled};

/// The colours of the prefixes. Red is left out, since it would look like an error.
const COLOURS: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::Yellow, AnsiColor::Blue, AnsiColor::Green];

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Empty means every role.
    pub roles: Vec<RoleId>,
    pub indexes: Option<IndexSet>,
    pub containers: ContainerChoice,
    pub since: Option<Timestamp>,
    pub prefix: Prefix,
    pub timestamps: bool,
}

#[derive(Clone, Debug, Default)]
pub enum ContainerChoice {
    /// The main container, and any other that has failed.
    #[default]
    MainAndFailed,
    All,
    Named(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Prefix {
    #[default]
    Replica,
    /// The pod's whole name, for when the logs of several jobs are interleaved.
    Pod,
    None,
}

impl Wanted {
    pub fn has(&self, role: RoleId, index: u32) -> bool {
        (self.roles.is_empty() || self.roles.contains(&role))
            && self.indexes.as_ref().is_none_or(|it| it.contains(index))
    }

    /// The names of the wanted replicas, lowest index first so that every role is among the first few.
    pub fn pods(&self, job: &Job) -> Vec<String> {
        let largest = job.roles().iter().map(|role| role.replicas).max().unwrap_or(0);
        let at = |index| {
            let roles = job.roles().iter().enumerate();
            roles
                .filter(move |(id, role)| index < role.replicas && self.has(*id, index))
                .map(move |(_, role)| role.naming.name(index))
        };
        (0..largest).flat_map(at).collect()
    }

    /// A replica's wanted containers that have a log.
    pub fn containers<'a>(&self, replica: &'a Replica) -> impl Iterator<Item = &'a Container> {
        let is_wanted = |container: &&Container| match &self.containers {
            ContainerChoice::MainAndFailed => container.name == replica.main || container.has_failed,
            ContainerChoice::All => true,
            ContainerChoice::Named(name) => container.name == *name,
        };
        replica.containers.iter().filter(|it| it.runs > 0 && self.has(replica.role, replica.index)).filter(is_wanted)
    }

    pub fn sources(&self, job: &Job, replicas: &[Replica]) -> Vec<Source> {
        replicas.iter().flat_map(|replica| self.containers(replica).map(|it| self.source(job, replica, it))).collect()
    }

    pub fn source(&self, job: &Job, replica: &Replica, container: &Container) -> Source {
        let label = |pod: &str| if self.prefix == Prefix::Pod { pod.to_owned() } else { job.short(pod).to_owned() };
        let longest = job.roles().iter().map(|role| label(&role.naming.name(role.replicas.saturating_sub(1))).len());
        let mut name = label(&replica.name);
        if container.name != replica.main {
            name = format!("{name}/{}", container.name);
        }
        let rank = job.roles().iter().take(replica.role).map(|role| role.replicas as usize).sum::<usize>()
            + replica.index as usize;
        let colour = COLOURS[rank % COLOURS.len()].bright(rank / COLOURS.len() % 2 == 1).on_default();
        let prefix = styled(colour, name).padded(longest.max().unwrap_or(0)).and(colour, " | ");
        Source {
            query: LogQuery {
                namespace: job.meta.namespace.clone(),
                pod: replica.name.clone(),
                container: container.name.clone(),
                ..LogQuery::default()
            },
            key: (replica.pod.uid.clone(), container.name.clone()),
            container: container.clone(),
            prefix: if self.prefix == Prefix::None { Line::default() } else { prefix },
            timestamps: self.timestamps,
            cursor: Cursor { newest: self.since, ..Cursor::default() },
            runs_read: 0,
        }
    }
}

/// A pod's UID and a container's name.
pub type Key = (String, String);

/// One container's log, over all its runs.
#[derive(Debug)]
pub struct Source {
    pub key: Key,
    pub container: Container,
    pub cursor: Cursor,
    /// How many of the container's runs have been read completely.
    pub runs_read: u64,
    query: LogQuery,
    prefix: Line,
    timestamps: bool,
}

impl Source {
    pub fn pod(&self) -> &str {
        &self.query.pod
    }

    /// The request for what has not been read.
    pub fn resume(&mut self) -> LogQuery {
        self.cursor.rewind();
        LogQuery { since: self.cursor.newest, ..self.query.clone() }
    }

    pub fn prefix(&self, time: Timestamp) -> Line {
        if self.timestamps { self.prefix.clone().and(DIM, format_args!("{time:.3} ")) } else { self.prefix.clone() }
    }
}

/// A place in a log. A request can start only at a whole second, so it brings some lines again.
#[derive(Debug, Default)]
pub struct Cursor {
    newest: Option<Timestamp>,
    /// How many lines had the time `newest`.
    ties: usize,
    /// How many of those lines the current request will still repeat. It is `None` once a new line has come.
    replay: Option<usize>,
}

impl Cursor {
    fn rewind(&mut self) {
        self.replay = Some(self.ties);
    }

    /// Takes the next line's time, and returns whether the line is new. A container's standard output and standard
    /// error get their times separately, so times may step back a little.
    pub fn advance(&mut self, time: Timestamp) -> bool {
        let order = Some(time).cmp(&self.newest);
        match &mut self.replay {
            Some(_) if order.is_lt() => return false,
            Some(left @ 1..) if order.is_eq() => {
                *left -= 1;
                return false;
            }
            replay => *replay = None,
        }
        if order.is_gt() {
            (self.newest, self.ties) = (Some(time), 0);
        }
        self.ties += usize::from(order.is_ge());
        true
    }
}

/// The pods whose logs are followed. Each takes a connection, so there is a limit.
#[derive(Debug)]
pub struct FollowedPods {
    taken: HashSet<String>,
    pub limit: usize,
}

impl FollowedPods {
    pub fn new(pods: Vec<String>, limit: usize) -> Self {
        Self { taken: pods.into_iter().take(limit).collect(), limit }
    }

    /// Whether a pod's log is followed. A pod that a scale-up adds is followed if the limit allows it.
    pub fn admits(&mut self, pod: &str) -> bool {
        self.taken.contains(pod) || (self.taken.len() < self.limit && self.taken.insert(pod.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use trainyard_engine::observed::Pod;

    use super::*;
    use crate::cli::view::tests::{job, replica};

    #[test]
    fn the_lowest_indexes_of_each_role_are_followed() {
        let seated = |wanted: Wanted| {
            let pods = wanted.pods(&job("j", 999, &Value::Null));
            let mut followed_pods = FollowedPods::new(pods.clone(), 3);
            pods.into_iter().rev().filter(|pod| followed_pods.admits(pod)).collect::<Vec<_>>()
        };
        assert_eq!(seated(Wanted::default()), ["j-worker-1", "j-worker-0", "j-master-0"]);
        let late = Wanted { indexes: Some((700..800).collect()), ..Wanted::default() };
        assert_eq!(seated(late), ["j-worker-702", "j-worker-701", "j-worker-700"]);
    }

    #[test]
    fn a_new_replica_is_followed_while_the_limit_allows() {
        let mut followed_pods = FollowedPods::new(vec!["a".to_owned()], 2);
        assert_eq!(["b", "c", "a", "b"].map(|pod| followed_pods.admits(pod)), [true, false, true, true]);
    }

    #[test]
    fn only_wanted_containers_that_have_run_are_read() {
        let job = job("j", 1, &Value::Null);
        let container = |(name, runs, has_failed): (&str, u64, bool)| Container {
            name: name.to_owned(),
            runs,
            has_failed,
            is_running: false,
            has_previous_run: false,
            was_restarted: false,
        };
        let containers = [("init", 1, false), ("main", 1, false), ("broken", 1, true), ("late", 0, false)];
        let containers = containers.map(container).into();
        let replicas = [Replica { main: "main".to_owned(), containers, ..replica(&job, 1, 0, Pod::default()) }];
        let prefixes = |containers| {
            let sources = Wanted { containers, ..Wanted::default() }.sources(&job, &replicas);
            sources.iter().map(|source| source.prefix.paint(false)).collect::<String>()
        };
        assert_eq!(prefixes(ContainerChoice::MainAndFailed), "worker-0 | worker-0/broken | ");
        assert_eq!(prefixes(ContainerChoice::All), "worker-0/init | worker-0 | worker-0/broken | ");
        assert_eq!(prefixes(ContainerChoice::Named("init".to_owned())), "worker-0/init | ");
    }

    fn new_lines(cursor: &mut Cursor, times: &[i64]) -> Vec<i64> {
        cursor.rewind();
        times.iter().copied().filter(|&time| cursor.advance(Timestamp::from_millisecond(time).unwrap())).collect()
    }

    #[test]
    fn a_log_that_is_read_again_gives_each_line_once() {
        let mut cursor = Cursor::default();
        assert_eq!(new_lines(&mut cursor, &[1, 3, 2, 3]), [1, 3, 2, 3]);
        assert_eq!(new_lines(&mut cursor, &[1, 3, 2, 3]), [0; 0]);
        assert_eq!(new_lines(&mut cursor, &[1, 3, 2, 3, 3, 5, 4]), [3, 5, 4]);
    }
}
