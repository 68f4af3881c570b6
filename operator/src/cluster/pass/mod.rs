//! One pass over one job: plan, store the status, then act.

mod adoption;
mod confirmation;
mod creation;
mod error;
mod nodes;
mod removal;

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use trainyard_api::common::Phase;
use trainyard_engine::blueprint::Blueprint;
use trainyard_engine::kinds::{Input, Report, Settings};
use trainyard_engine::resource::Resource;
use trainyard_engine::{self as engine, Event, Milestone, Plan, Write};

use self::confirmation::Premises;
use self::error::PassError;
use super::cache::PassMemory;
use super::wire::{self, Encoded, Job};
use super::{Cache, Call, RequestError, Server, Verb};

/// The least time between status writes that change only counts and words.
const COALESCING: Duration = Duration::from_secs(1);
/// The most replicas for which each pod and Service gets its own event.
const SMALL_JOB: usize = 12;
/// The most requests that one job has in flight, so that others get their turn.
const MOST_IN_FLIGHT: usize = 24;

/// What a pass works with.
pub struct Context<'a, S> {
    /// The cache.
    pub cache: &'a Mutex<Cache>,
    /// The API server.
    pub server: &'a S,
    /// The operator's flags.
    pub settings: &'a Settings,
    /// The time.
    pub clock: &'a (dyn Fn() -> Timestamp + Sync),
    /// Random bytes, for keys.
    pub entropy: [u8; 32],
}

/// What came of a pass. Anything that it changed in the cache also marks the job for another.
#[derive(Debug, Default)]
pub struct Outcome {
    /// When to pass over the job again even if nothing changes.
    pub wake: Option<Timestamp>,
    /// Events to publish.
    pub events: Vec<Event>,
    /// Transitions to count.
    pub milestones: Vec<Milestone>,
    /// How many pods the job has, which is what a pass costs.
    pub pods: usize,
    /// The job's phase.
    pub phase: Option<Phase>,
    /// What went wrong that the job's status cannot tell.
    pub error: Option<String>,
    /// Whether live reads have kept showing that the cache is behind, so that the job's kind should be listed again.
    pub relist: bool,
}

struct Pass<'a, S> {
    context: &'a Context<'a, S>,
    job: Job,
    began: Timestamp,
    outcome: Mutex<Outcome>,
}

/// A plan, and what it was made from.
struct Decision {
    plan: Plan,
    blueprint: Option<Blueprint>,
    /// The status in the kind's own form, if it differs from the stored one.
    status: Option<Value>,
    /// The UIDs of the deleted pods whose last state the plan has taken in.
    departed: Vec<String>,
    /// What the plan took the cluster to be, if a live read must confirm that.
    premises: Option<Premises>,
}

/// Passes over one job.
pub async fn run<S: Server>(context: &Context<'_, S>, id: &str) -> Outcome {
    let Some(job) = context.cache.lock().job(id).filter(|job| !job.leaving).cloned() else { return Outcome::default() };
    let pass = Pass { context, job, began: (context.clock)(), outcome: Mutex::default() };
    match pass.decide() {
        Ok(Some(decision)) => {
            let result = pass.carry_out(decision).await;
            pass.conclude(result);
        }
        Ok(None) => {}
        Err(error) => {
            pass.outcome.lock().error = Some(format!("its status cannot be read, so it is left alone: {error}"));
        }
    }
    pass.outcome.into_inner()
}

impl<S: Server> Pass<'_, S> {
    fn id(&self) -> &str {
        &self.job.meta.uid
    }

    fn decide(&self) -> serde_json::Result<Option<Decision>> {
        let (Job { kind, meta, spec, .. }, now) = (&self.job, self.began);
        let stored: Value = serde_json::from_str(&self.job.status)?;
        let common = kind.read_status(&stored)?;
        let mut cache = self.context.cache.lock();
        let Some(observed) = cache.observed(self.id(), self.context.entropy) else { return Ok(None) };
        let input = Input {
            job: meta,
            spec,
            status: &stored,
            settings: self.context.settings,
            cluster_info: cache.cluster_info(),
        };
        let (plan, blueprint) = match (kind.blueprint)(&input) {
            Ok(blueprint) if blueprint.policy.managed_elsewhere => return Ok(None),
            Ok(mut blueprint) => {
                blueprint.policy.grace_after_end = self.context.settings.injected_container_grace;
                (engine::plan(&blueprint, &common, &observed, now), Some(blueprint))
            }
            Err(problem) => (engine::plan_undecodable(kind.resource, meta, &problem, &common, &observed, now), None),
        };
        let report = Report {
            status: &plan.status,
            stored: &stored,
            blueprint: blueprint.as_ref(),
            pod_counts: &plan.pod_counts,
            now,
        };
        let status = Some((kind.status.write)(&report)?).filter(|status| *status != stored);
        let pods = || observed.owned.pods.values();
        let departed = pods().filter(|pod| pod.gone && blueprint.is_some()).map(|pod| pod.uid.clone()).collect();
        let in_doubt = plan.rests_on_absence || plan.rests_on_expiry.is_some();
        let premises = match &blueprint {
            Some(blueprint) if in_doubt => Some(Premises::of(&observed, blueprint, cache.pods_shown(kind))),
            _ => None,
        };
        let has_every_pod = blueprint.as_ref().is_some_and(|blueprint| {
            pods().len() >= blueprint.roles.iter().map(|role| role.replicas as usize).sum::<usize>()
        });
        *self.outcome.lock() =
            Outcome { wake: plan.wake, pods: pods().len(), phase: plan.status.phase, ..Outcome::default() };
        cache.keep_refusals(self.id(), &plan.work.refused);
        if let Some(memory) = cache.memory(self.id()) {
            memory.has_seen_every_pod |= has_every_pod || common.conditions.is_empty();
        }
        Ok(Some(Decision { plan, blueprint, status, departed, premises }))
    }

    async fn carry_out(&self, decision: Decision) -> Result<(), PassError> {
        let Decision { mut plan, blueprint, status, departed, premises } = decision;
        // What has become of these pods decides the plan, so another is made once that is known.
        if let Some(blueprint) = &blueprint
            && !plan.work.strayed_pods.is_empty()
        {
            return self.retrieve_pods(blueprint, &plan).await;
        }
        if self.learn_about_nodes(&plan.work).await {
            return Ok(());
        }
        if let Some((premises, blueprint)) = premises.zip(blueprint.as_ref()) {
            self.confirm(blueprint, &plan, &premises).await?;
        }
        let deferred = status.is_some() && if plan.urgent { self.may_open_first(&plan) } else { self.may_defer(&plan) };
        if let Some(status) = status.filter(|_| !deferred) {
            self.store(status).await?;
            // One decision can lead to the next with nothing else changing, and our own write is no news to the cache.
            if plan.urgent {
                self.context.cache.lock().touch(self.id());
            }
            let mut outcome = self.outcome.lock();
            outcome.events.append(&mut plan.events);
            outcome.milestones.append(&mut plan.milestones);
        } else if plan.work.writes() && !plan.work.delete_job {
            self.confirm_job().await?;
        }
        if !deferred {
            self.context.cache.lock().forget_deleted_pods(self.id(), &departed);
        }
        let Some(blueprint) = blueprint else { return Ok(()) };
        if plan.work.delete_job {
            return self.delete_job().await;
        }
        let removed = self.remove(&plan.work.removals).await;
        self.build(&blueprint, &plan).await.and(removed)
    }

    async fn retrieve_pods(&self, blueprint: &Blueprint, plan: &Plan) -> Result<(), PassError> {
        let look_ups: Vec<_> =
            plan.work.strayed_pods.iter().map(|name| self.retrieve_pod(blueprint, plan, name)).collect();
        futures::stream::iter(look_ups).buffer_unordered(MOST_IN_FLIGHT).try_collect().await
    }

    /// In a rush a new job's pods go ahead of its status, which then takes one write less: a status costs the API
    /// server as much as several pods.
    fn may_open_first(&self, plan: &Plan) -> bool {
        let mut cache = self.context.cache.lock();
        let memory = cache.memory(self.id()).filter(|_| plan.opening && self.context.server.is_busy());
        let first_time = memory.is_some_and(|memory| !std::mem::replace(&mut memory.yielded_once, true));
        if first_time {
            cache.touch(self.id());
        }
        first_time
    }

    /// Counts and words go out at most once a second, the first change at once.
    fn may_defer(&self, plan: &Plan) -> bool {
        // In a rush they go to the back of the queue once, so that other jobs get their pods first.
        if let Some(memory) = self
            .context
            .cache
            .lock()
            .memory(self.id())
            .filter(|memory| !memory.yielded_once && self.context.server.is_busy())
        {
            (memory.status_written, memory.yielded_once) = (memory.status_written.map(|_| self.began), true);
        }
        let written = self.context.cache.lock().memory(self.id()).and_then(|memory| memory.status_written);
        let due = written.and_then(|written| written.checked_add(COALESCING).ok()).filter(|due| *due > self.began);
        due.inspect(|&due| self.wake_by(due));
        // After a restart, a refusal that the status shows is not known until it has been met again.
        let unsure = written.is_none() && plan.work.writes();
        if let Some(memory) = self.context.cache.lock().memory(self.id()).filter(|_| unsure) {
            memory.status_written = Some(self.began);
            self.wake_by(self.began);
        }
        due.is_some() || unsure
    }

    async fn store(&self, status: Value) -> Result<(), PassError> {
        let text = serde_json::to_string(&status)?;
        let reply = self.send_to_job(Verb::WriteStatus { version: self.job.version, status }).await;
        let reply = reply.inspect_err(|failure| self.tell_of_refused_status(failure))?;
        let metadata = Encoded::of(&reply)?.metadata()?;
        let mut cache = self.context.cache.lock();
        cache.wrote_status(self.id(), metadata.version(), &text);
        if let Some(memory) = cache.memory(self.id()) {
            (memory.status_written, memory.yielded_once, memory.status_refusal) = (Some(self.began), false, None);
        }
        Ok(())
    }

    /// An event is the only way left to tell a job's owner why nothing happens.
    fn tell_of_refused_status(&self, failure: &RequestError) {
        if failure.is_outdated() || failure.refusal_cause().is_none() {
            return;
        }
        let is_too_large = failure.code() == Some(413)
            || ["too large", "larger than max"].iter().any(|sign| failure.to_string().contains(sign));
        let remedy = if is_too_large { "; make the job smaller, by moving data from its spec to a volume" } else { "" };
        let message =
            wire::capped(&format!("The job cannot go on, since its status cannot be stored: {failure}{remedy}"));
        if self.remembered(|memory| memory.status_refusal.replace(message.clone())).is_none() {
            self.outcome.lock().events.push(Event::warning("FailedUpdateStatus", message));
        }
    }

    /// A status write proves that the job is as the plan saw it. Without one, a read does.
    async fn confirm_job(&self) -> Result<(), PassError> {
        let reply = self.send_to_job(Verb::Get).await?;
        let metadata = Encoded::of(&reply)?.metadata()?;
        if metadata.version() == self.job.version { Ok(()) } else { Err(PassError::StaleCache) }
    }

    /// Reads or changes what passes over this job remember.
    fn remembered<T: Default>(&self, access: impl FnOnce(&mut PassMemory) -> T) -> T {
        self.context.cache.lock().memory(self.id()).map(access).unwrap_or_default()
    }

    /// Puts the reply to one of our writes in the cache.
    fn note(&self, resource: &'static Resource, reply: &Bytes) -> Result<(), PassError> {
        Ok(self.context.cache.lock().wrote(self.id(), resource, &Encoded::of(reply)?)?)
    }

    /// Reads an object that may not exist.
    async fn find(&self, verb: Verb, resource: &'static Resource, name: &str) -> Result<Option<Bytes>, RequestError> {
        match self.send(verb, resource, name).await {
            Err(failure) if failure.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    fn wake_by(&self, time: Timestamp) {
        let wake = &mut self.outcome.lock().wake;
        *wake = Some(wake.map_or(time, |earlier| earlier.min(time)));
    }

    async fn send(&self, verb: Verb, resource: &'static Resource, name: &str) -> Result<Bytes, RequestError> {
        let call = Call { verb, resource, namespace: self.job.meta.namespace.clone(), name: name.to_owned() };
        self.context.server.send(call).await
    }

    async fn send_to_job(&self, verb: Verb) -> Result<Bytes, RequestError> {
        self.send(verb, self.job.kind.resource, &self.job.meta.name).await
    }

    /// Tells of objects made or deleted: one by one for a small job, else in one event.
    fn announce(&self, write: Write, resource: &Resource, names: &[String], small: bool) {
        let (write, noun) = (write.as_str(), resource.kind.to_lowercase());
        let reason = format!("Successful{write}{}", resource.kind);
        let events = &mut self.outcome.lock().events;
        match names {
            [first, _, ..] if !small => {
                events.push(Event::normal(reason, format!("{write}d {} {noun}s: {first} and others", names.len())));
            }
            _ => events.extend(names.iter().map(|name| Event::normal(&reason, format!("{write}d {noun}: {name}")))),
        }
    }
}
