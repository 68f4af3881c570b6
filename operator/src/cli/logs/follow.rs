//! Logs as they are written, across restarts in place, new pods and dropped connections.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::stream::{self, LocalBoxStream, SelectAll};
use futures::{FutureExt, StreamExt, TryFutureExt};
use trainyard_engine::blueprint::Purpose;
use trainyard_engine::resource::POD;

use super::source::{FollowedPods, Key, Source, Wanted};
use super::{Limit, backlog};
use crate::cli::api::{Error, Filter, LogLine, LogQuery, Update};
use crate::cli::job::{Job, Replica};
use crate::cli::session::Session;
use crate::cli::text::{DIM, styled};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often a failed read is repeated before it is reported. A node may not serve a log at the moment when its
/// container starts or is replaced.
const TRIES: u32 = 4;
/// How many lines are printed before anything else gets a turn.
const BATCH: usize = 500;

pub struct Follower<'a> {
    session: &'a Session<'a>,
    wanted: Wanted,
    followed_pods: FollowedPods,
    pods: stream::Fuse<LocalBoxStream<'a, Result<Update, Error>>>,
    reads: SelectAll<LocalBoxStream<'a, (Key, LogEvent)>>,
    followed: HashMap<Key, Followed>,
    /// The pods that may still have work to finish, by UID.
    working: HashSet<String>,
    has_listed: bool,
    has_warned: bool,
    has_told_limit: bool,
}

struct Followed {
    source: Source,
    is_being_read: bool,
    is_gone: bool,
    /// How many requests in a row have returned no line.
    idle_reads: u32,
}

enum LogEvent {
    Line(LogLine),
    Failed(Error),
    /// The request has ended, and this many of the container's runs have been read completely.
    End(u64),
}

impl<'a> Follower<'a> {
    /// Starts following a job's logs. For each of `replicas` that it follows, it first prints the last `tail` lines so
    /// far.
    pub async fn start(
        session: &'a Session<'a>,
        job: &Job,
        wanted: Wanted,
        limit: Limit,
        replicas: &[Replica],
        tail: Option<i64>,
    ) -> Self {
        let mut followed_pods = FollowedPods::new(wanted.pods(job), limit.max_log_requests.get());
        let mut begun = wanted.sources(job, replicas);
        begun.retain(|source| followed_pods.admits(source.pod()));
        // An error is ignored here, because following tries again, and reports a failure that lasts.
        let _ = backlog::print(session, &mut begun, tail, |_| false).await;
        let mut follower = Self {
            session,
            wanted,
            followed: begun.into_iter().map(|source| (source.key.clone(), Followed::new(source))).collect(),
            followed_pods,
            pods: session.api.watch(POD, &Filter::pods_of(job)).fuse(),
            reads: SelectAll::new(),
            working: HashSet::new(),
            has_listed: false,
            has_warned: false,
            has_told_limit: false,
        };
        follower.tell_limit(job);
        follower
    }

    /// Whether the logs of all containers that have ended are completely printed.
    pub fn has_read_ended_containers(&self) -> bool {
        self.has_listed && self.followed.values().all(|it| !it.is_being_read || it.source.container.is_running)
    }

    /// Whether a replica that is meant to finish is still working.
    pub fn expects_more(&self) -> bool {
        !self.working.is_empty()
    }

    /// Waits for the next event and handles it. It is safe to cancel. Returns whether that made progress on the logs of
    /// containers that have ended, which a retry or a running container's line does not.
    pub async fn step(&mut self, job: &Job) -> bool {
        tokio::select! {
            Some(update) = self.pods.next() => {
                let is_listing = !self.has_listed;
                self.on_pod(job, update);
                is_listing
            }
            Some((key, event)) = self.reads.next() => {
                let mut made_progress = self.on_log_event(&key, event);
                for _ in 1..BATCH {
                    let Some(Some((key, event))) = self.reads.next().now_or_never() else { break };
                    made_progress |= self.on_log_event(&key, event);
                }
                made_progress
            }
            else => std::future::pending().await,
        }
    }

    fn on_pod(&mut self, job: &Job, update: Result<Update, Error>) {
        match update {
            Ok(Update::Put(object)) => {
                if let Some(replica) = Replica::read(job, &object) {
                    self.on_replica(job, &replica);
                }
            }
            Ok(Update::Gone(object)) => self.forget(|uid| object["metadata"]["uid"] == uid),
            Ok(Update::Listed(present)) => {
                self.has_listed = true;
                self.forget(|uid| !present.contains(uid));
            }
            // The job's own watch reports an outage.
            Ok(Update::Interrupted(error)) if error.code != Some(403) || self.has_listed => {}
            Ok(Update::Interrupted(error)) | Err(error) => {
                self.has_listed = true;
                self.warn_unreadable("logs", &error);
            }
        }
    }

    fn on_replica(&mut self, job: &Job, replica: &Replica) {
        if !self.wanted.has(replica.role, replica.index) {
            return;
        }
        if !self.followed_pods.admits(&replica.name) {
            return self.tell_limit(job);
        }
        let finishes = job.roles().get(replica.role).is_some_and(|role| role.purpose == Purpose::Finish);
        if finishes && replica.pod.may_run() && replica.pod.end.is_none() {
            self.working.insert(replica.pod.uid.clone());
        } else {
            self.working.remove(&replica.pod.uid);
        }
        let wanted: Vec<_> = self.wanted.containers(replica).collect();
        for container in &replica.containers {
            let key = (replica.pod.uid.clone(), container.name.clone());
            if let Some(followed) = self.followed.get_mut(&key) {
                followed.source.container = container.clone();
            } else if wanted.contains(&container) {
                self.followed.insert(key.clone(), Followed::new(self.wanted.source(job, replica, container)));
            }
            self.read_on(&key);
        }
    }

    /// Stops following deleted pods. A request that is under way is left to finish, since it may bring their last
    /// lines.
    fn forget(&mut self, is_gone: impl Fn(&str) -> bool) {
        self.working.retain(|uid| !is_gone(uid));
        self.followed.retain(|(uid, _), followed| {
            followed.is_gone |= is_gone(uid);
            followed.is_being_read || !followed.is_gone
        });
    }

    /// Handles an event of a log, and returns whether it was a new line of a container that has ended.
    fn on_log_event(&mut self, key: &Key, event: LogEvent) -> bool {
        let Some(followed) = self.followed.get_mut(key) else { return false };
        let source = &mut followed.source;
        match event {
            LogEvent::Line(line) => {
                let is_new = source.cursor.advance(line.time);
                if is_new {
                    followed.idle_reads = 0;
                    self.session.screen.print_log(source.prefix(line.time), &line.text);
                }
                return is_new && !source.container.is_running;
            }
            LogEvent::End(runs) => source.runs_read = source.runs_read.max(runs),
            LogEvent::Failed(error) => {
                let is_lasting = error.code == Some(403) || (error.code.is_some() && followed.idle_reads >= TRIES);
                if is_lasting && !source.container.is_running {
                    source.runs_read = source.container.runs;
                }
                if is_lasting && !followed.is_gone {
                    let what = format!("the log of {}", source.pod());
                    self.warn_unreadable(&what, &error);
                }
            }
        }
        if let Some(followed) = self.followed.get_mut(key).filter(|followed| !followed.is_gone) {
            followed.is_being_read = false;
            self.read_on(key);
        } else {
            self.followed.remove(key);
        }
        false
    }

    /// Starts the next request for a log, if it has more to give.
    fn read_on(&mut self, key: &Key) {
        let Some(followed) = self.followed.get_mut(key) else { return };
        let (runs, is_running) = (followed.source.container.runs, followed.source.container.is_running);
        let unread = runs.saturating_sub(followed.source.runs_read);
        if followed.is_being_read || unread == 0 {
            return;
        }
        let previous = unread > 1;
        let query = LogQuery { previous, follow: !previous, ..followed.source.resume() };
        // A stream ends in the same way when its container exits and when a proxy drops it. Only a stream that was
        // opened after the exit is sure to be complete.
        let whole = if previous || is_running { runs - 1 } else { runs };
        let pause = (SHORTEST_PAUSE * ((1 << followed.idle_reads.min(10)) - 1)).min(LONGEST_PAUSE);
        followed.idle_reads = if previous { 0 } else { followed.idle_reads.saturating_add(1) };
        followed.is_being_read = true;

        let api = &self.session.api;
        let lines = tokio::time::sleep(pause).then(move |()| api.log(query)).try_flatten_stream().boxed_local();
        let pieces = stream::unfold(Some(lines), move |lines| async move {
            let mut lines = lines?;
            Some(match lines.next().await {
                Some(Ok(line)) => (LogEvent::Line(line), Some(lines)),
                // The kubelet may have cleared an earlier run away.
                Some(Err(error)) if !previous => (LogEvent::Failed(error), None),
                _ => (LogEvent::End(whole), None),
            })
        });
        let key = key.clone();
        self.reads.push(pieces.map(move |event| (key.clone(), event)).boxed_local());
    }

    /// Says, only once, that the job has more replicas than are followed.
    fn tell_limit(&mut self, job: &Job) {
        if self.has_told_limit {
            return;
        }
        let (limit, replicas) = (self.followed_pods.limit, self.wanted.pods(job).len());
        if replicas > limit {
            self.has_told_limit = true;
            let note = format!("following {limit} of {replicas} replicas; --max-log-requests raises the limit");
            self.session.screen.say([styled(DIM, note)]);
        }
    }

    /// Warns that a log cannot be read. It warns only once, since the cause usually affects every log.
    fn warn_unreadable(&mut self, what: &str, error: &Error) {
        if !std::mem::replace(&mut self.has_warned, true) {
            self.session.screen.warn(&format!("cannot read {what}: {error}"));
        }
    }
}

impl Followed {
    fn new(source: Source) -> Self {
        Self { source, is_being_read: false, is_gone: false, idle_reads: 0 }
    }
}
