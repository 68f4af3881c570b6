//! The operator's main loop: it keeps the right watches running, and gives jobs their passes.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, error, info, warn};
use trainyard_engine::blueprint::JobMeta;
use trainyard_engine::event::Milestone;
use trainyard_engine::kinds::{Kind, StoredJob};
use trainyard_engine::logs::LogRead;

use super::agents::Agents;
use super::cache::JobId;
use super::client::Client;
use super::events::Outbox;
use super::lease::Election;
use super::pass::{self, Context, Outcome};
use super::queue::PassQueue;
use super::shared::{Options, Shared};
use super::watches::Watches;
use crate::telemetry::{self, JobCount, Telemetry};

/// The longest that the loop sleeps. That shows that it is alive, and bounds the harm of a wall clock that jumps.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// How often metrics and Events that are out of date are dropped.
const CLEANUP_INTERVAL: Duration = Duration::from_mins(10);
/// How long each of the two steps of stopping may take. Together they fit a pod's grace period.
const SHUTDOWN_STEP: Duration = Duration::from_secs(4);

struct Operator<'a> {
    shared: &'a Arc<Shared>,
    telemetry: &'a Telemetry,
    outbox: &'a Outbox,
    watches: Watches,
    /// Whether it acts. A standby only watches.
    leading: bool,
    queue: PassQueue,
    /// The jobs whose turn came while their kind was not served.
    held: HashSet<JobId>,
    passes: JoinSet<(JobId, StoredJob, Outcome)>,
    log_reads: JoinSet<()>,
    agents: Agents,
}

/// Runs the operator until `stop`.
pub async fn run(client: Client, options: Options, telemetry: Arc<Telemetry>, stop: impl Future<Output = ()>) {
    if let Some(Election { namespace, name, identity, .. }) = &options.election {
        info!("standing by for the Lease {namespace}/{name} as {identity}");
        client.leadership.revoke();
    }
    let (shared, outbox) = (Arc::new(Shared::new(client, options)), Outbox::default());
    let weak = Arc::downgrade(&shared);
    telemetry.count_jobs.get_or_init(|| Box::new(move || weak.upgrade().map(|it| count_jobs(&it)).unwrap_or_default()));
    let mut operator = Operator {
        shared: &shared,
        telemetry: &telemetry,
        outbox: &outbox,
        watches: Watches::new(shared.clone()),
        leading: shared.client.leadership.holds(),
        queue: PassQueue::new(shared.options.passes),
        held: HashSet::new(),
        passes: JoinSet::new(),
        log_reads: JoinSet::new(),
        agents: Agents::new(shared.clone()),
    };
    let mut stop = pin!(stop);
    tokio::select! {
        () = operator.run_until_a_watch_dies() => {}
        never = campaign(&shared) => match never {},
        never = outbox.publish(&shared.client) => match never {},
        () = &mut stop => {
            info!("stopping");
            return step_down(&shared).await;
        }
    }
    error!("the cache can no longer be trusted, so this replica has stopped acting; restart the operator");
    shared.client.leadership.revoke();
    telemetry.metrics.leader.set(0);
    telemetry.stand_by();
    telemetry.health.fail();
    drop(operator);
    step_down(&shared).await;
    stop.await;
}

/// Only the leader counts jobs, so that a sum over the replicas is right.
fn count_jobs(shared: &Shared) -> Vec<JobCount> {
    if !shared.client.leadership.holds() {
        return Vec::new();
    }
    let (cache, mut counts) = (shared.cache.lock(), BTreeMap::new());
    for (job, phase, is_silent) in cache.phases() {
        let (kind, namespace) = (job.kind, &job.meta.namespace);
        let none = || JobCount { kind, namespace: namespace.clone(), phase, jobs: 0, silent: 0 };
        let count = counts.entry((kind.behaviour.framework, namespace, phase)).or_insert_with(none);
        count.jobs += 1;
        count.silent += u32::from(is_silent);
    }
    counts.into_values().collect()
}

async fn campaign(shared: &Shared) -> Infallible {
    match &shared.options.election {
        Some(election) => election.campaign(&shared.client, &shared.blind, &shared.wake).await,
        None => std::future::pending().await,
    }
}

/// The Lease is released only once no write is on its way. Otherwise it is left to run out.
async fn step_down(shared: &Shared) {
    let drained = timeout(SHUTDOWN_STEP, shared.client.slots.drain()).await.is_ok();
    shared.client.leadership.revoke();
    let Some(election) = &shared.options.election else { return };
    if !(drained && timeout(SHUTDOWN_STEP, election.resign(&shared.client)).await == Ok(Ok(()))) {
        warn!("the API server did not answer in time, so the Lease is left to run out");
    }
}

impl Operator<'_> {
    async fn run_until_a_watch_dies(&mut self) {
        let mut cleaned = Instant::now();
        loop {
            self.follow_leadership();
            self.take_news();
            if self.watches.coverage().is_dead() {
                return;
            }
            self.start_passes();
            self.report_health();
            if cleaned.elapsed() > CLEANUP_INTERVAL {
                self.telemetry.refresh_job_counts();
                self.shared.cache.lock().drop_stray_event_notes();
                cleaned = Instant::now();
            }
            let until = |alarm: Timestamp| alarm.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            tokio::select! {
                Some(Ok((id, job, outcome))) = self.passes.join_next() => self.finish_pass(&id, &job, outcome),
                Some(_) = self.log_reads.join_next() => {}
                () = self.shared.wake.notified() => {}
                () = sleep(self.queue.next_alarm().map_or(HEARTBEAT, until).min(HEARTBEAT)) => {}
            }
        }
    }

    /// A standby keeps no queue and no timers, so a new leader passes over every job.
    fn follow_leadership(&mut self) {
        let leading = self.shared.client.leadership.holds();
        self.telemetry.metrics.leader.set(leading.into());
        let was_leading = std::mem::replace(&mut self.leading, leading);
        if leading && !was_leading {
            info!("leading");
            let all: Vec<_> = self.shared.cache.lock().jobs().map(|(id, _)| id.clone()).collect();
            self.enqueue(all);
        } else if was_leading && !leading {
            warn!("the Lease was not renewed in time, or was given up; standing by");
            self.telemetry.stand_by();
            self.agents.close_all();
        }
    }

    fn take_news(&mut self) {
        let news = self.shared.cache.lock().take_news();
        if self.watches.update(news.crds) {
            let held = std::mem::take(&mut self.held);
            self.enqueue(held);
        }
        self.enqueue(news.dirty);
        for id in news.urgent {
            if let Some(job) = self.shared.cache.lock().job(&id) {
                self.queue.push_urgently(id, &job.meta.namespace, Timestamp::now());
            }
        }
        for job in news.deleted {
            let id = job.meta.uid.as_str().into();
            self.queue.forget(&id);
            self.held.remove(&id);
            self.agents.forget(&id);
            if self.leading {
                self.telemetry.milestone(job.kind, &job.meta, Milestone::Deleted);
            }
        }
    }

    fn enqueue(&mut self, ids: impl IntoIterator<Item = JobId>) {
        let (cache, now) = (self.shared.cache.lock(), Timestamp::now());
        for id in ids {
            // A job's pods can be seen before it is.
            if let Some(job) = cache.job(&id) {
                self.queue.push(id, &job.meta.namespace, now);
            }
        }
    }

    fn start_passes(&mut self) {
        let now = Timestamp::now();
        while let Some(id) = self.queue.pop(now) {
            let job = self.shared.cache.lock().job(&id).cloned();
            if let Some(job) = job
                && self.leading
            {
                if self.watches.coverage().serves(job.kind) {
                    self.passes.spawn(guarded_pass(self.shared.clone(), id, job));
                    continue;
                }
                self.held.insert(id.clone());
            }
            self.queue.done(&id, None, 0);
            self.queue.forget(&id);
        }
    }

    fn report_health(&self) {
        let (coverage, now) = (self.watches.coverage(), Instant::now());
        self.shared.blind.store(coverage.is_blind(now), Ordering::Relaxed);
        self.telemetry.health.heartbeat(coverage.is_ready(now));
        self.telemetry.metrics.queue_depth.set((self.queue.depth() + self.held.len()).try_into().unwrap_or(i64::MAX));
    }

    fn finish_pass(&mut self, id: &JobId, job: &StoredJob, outcome: Outcome) {
        let (kind, namespace, name) = (job.kind.resource.kind, &job.meta.namespace, &job.meta.name);
        let explained = self.shared.client.is_in_outage() || !self.shared.client.leadership.holds();
        match &outcome.error {
            Some(error) if explained => debug!(kind, namespace, job = name, "{error}"),
            Some(error) => warn!(kind, namespace, job = name, "{error}"),
            None => {}
        }
        if outcome.relist && self.watches.relist(job.kind) {
            warn!(kind, namespace, job = name, "the cache stays behind the cluster, so this kind is listed again");
        }
        for milestone in outcome.milestones {
            self.telemetry.milestone(job.kind, &job.meta, milestone);
        }
        for incident in &outcome.incidents {
            self.telemetry.incident(incident);
        }
        if let Some((status, seconds)) = outcome.ending.as_deref() {
            telemetry::log_outcome(job.kind, &job.meta, status, *seconds);
        }
        for event in outcome.events {
            debug!(kind, namespace, job = name, reason = event.reason, "{}", event.message);
            self.outbox.post(job, event);
        }
        for read in outcome.log_reads {
            self.log_reads.spawn(read_log(self.shared.clone(), job.kind, job.meta.clone(), read));
        }
        self.queue.done(id, outcome.wake, outcome.pods);
        let mut cache = self.shared.cache.lock();
        if cache.job(id).is_none() {
            return self.queue.forget(id);
        }
        if let Some(memory) = cache.memory(id)
            && outcome.phase.is_some()
        {
            (memory.phase, memory.is_silent) = (outcome.phase, outcome.is_silent);
        }
        if let Some(commands) = outcome.commands.filter(|_| self.leading) {
            cache.command_agents(id, &commands, Timestamp::now());
            self.agents.command(id, job, commands);
        }
        self.agents.ask_for_stacks(id, &outcome.stack_requests);
        if let Some(standing) = outcome.standing.filter(|_| self.leading) {
            self.telemetry.observe(&job.meta, standing);
        }
    }
}

async fn read_log(shared: Arc<Shared>, kind: &'static Kind, job: Arc<JobMeta>, read: LogRead) {
    shared.log_reader.wait_for_turn(&read).await;
    let began = Timestamp::now();
    let answer = shared.log_reader.read(&shared.client, kind, &job, &read).await;
    shared.cache.lock().log_was_read(&job.uid, read, answer, began, Timestamp::now());
}

/// Even a bug that one job runs into must not stop the others.
async fn guarded_pass(shared: Arc<Shared>, id: JobId, job: StoredJob) -> (JobId, StoredJob, Outcome) {
    let failed = |error: String| Outcome {
        error: Some(error),
        wake: Timestamp::now().checked_add(HEARTBEAT).ok(),
        ..Outcome::default()
    };
    let mut entropy = [0; 32];
    if let Err(error) = getrandom::fill(&mut entropy) {
        return (id, job, failed(format!("no random bytes: {error}")));
    }
    let (cache, server, settings) = (&shared.cache, &shared.client, &shared.options.settings);
    let context = Context { cache, server, settings, clock: &Timestamp::now, entropy };
    let outcome = AssertUnwindSafe(pass::run(&context, &id)).catch_unwind().await;
    (id, job, outcome.unwrap_or_else(|_| failed("the pass panicked, which is a bug in Trainyard".to_owned())))
}
