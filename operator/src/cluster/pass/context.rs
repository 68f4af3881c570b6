//! What all steps of a pass share: the job, the cache, the API server, and what has come of the pass so far.

use bytes::Bytes;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use trainyard_api::common::{Failure, JobStatus, Phase, Seconds};
use trainyard_engine::agents::Command;
use trainyard_engine::event::{Event, Milestone};
use trainyard_engine::kinds::{Settings, StoredJob};
use trainyard_engine::logs::LogRead;
use trainyard_engine::observed::Write;
use trainyard_engine::resource::Resource;

use crate::cluster::cache::{Cache, PassMemory};
use crate::cluster::call::{Call, RequestError, Server, Verb};
use crate::cluster::wire::Encoded;
use crate::telemetry::Standing;

/// The most replicas for which each pod and Service gets its own event.
pub(super) const SMALL_JOB: usize = 12;
/// The most requests that one job has in flight, so that others get their turn.
pub(super) const MOST_IN_FLIGHT: usize = 24;

/// What a pass works with.
pub struct Context<'a, S> {
    /// What the watches have shown.
    pub cache: &'a Mutex<Cache>,
    /// Where requests go.
    pub server: &'a S,
    /// The operator's flags that shape pods.
    pub settings: &'a Settings,
    /// Gives the present time.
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
    /// What metrics are to count.
    pub milestones: Vec<Milestone>,
    /// The root causes of the incidents that it has closed.
    pub incidents: Vec<Failure>,
    /// How the job stands, if the pass has stored its status or found it to be up to date.
    pub standing: Option<Standing>,
    /// The status and the seconds with which it has ended the job, if it has.
    pub ending: Option<Box<(JobStatus, Option<Seconds>)>>,
    /// How many pods the job has, which is what a pass costs.
    pub pods: usize,
    /// The job's phase, for the metrics that count jobs.
    pub phase: Option<Phase>,
    /// Whether the job has a warning that it is silent, for the same metrics.
    pub is_silent: bool,
    /// The logs to read. Each answer goes to [`Cache::log_was_read`].
    pub log_reads: Vec<LogRead>,
    /// All the agents to be connected to, if the pass got as far as acting. What they say goes to [`Cache::agent_said`].
    pub commands: Option<Vec<Command>>,
    /// The UIDs of the pods whose agents are to be asked for their stacks.
    pub stack_requests: Vec<String>,
    /// What went wrong that the job's status cannot tell.
    pub error: Option<String>,
    /// Whether live reads have kept showing that the cache is behind, so that the job's kind should be listed again.
    pub relist: bool,
}

/// Why a pass ends early.
#[derive(Debug)]
pub(super) enum PassError {
    /// The cache is behind the API server. A watch is about to bring it up to date.
    StaleCache,
    /// A request failed in a way that is the operator's concern, not the job's.
    Request(String),
}

impl From<RequestError> for PassError {
    fn from(failure: RequestError) -> Self {
        if failure.is_outdated() { Self::StaleCache } else { Self::Request(failure.to_string()) }
    }
}

impl From<serde_json::Error> for PassError {
    fn from(error: serde_json::Error) -> Self {
        RequestError::from(error).into()
    }
}

/// One pass over one job.
pub(super) struct Pass<'a, S> {
    pub context: &'a Context<'a, S>,
    /// The job as it was when the pass began.
    pub job: StoredJob,
    pub began: Timestamp,
    pub outcome: Mutex<Outcome>,
}

impl<S: Server> Pass<'_, S> {
    pub fn id(&self) -> &str {
        &self.job.meta.uid
    }

    /// Reads or changes what passes over this job remember.
    pub fn remembered<T: Default>(&self, access: impl FnOnce(&mut PassMemory) -> T) -> T {
        self.context.cache.lock().memory(self.id()).map(access).unwrap_or_default()
    }

    /// Puts the reply to one of our writes in the cache.
    pub fn note(&self, resource: &'static Resource, reply: &Bytes) -> Result<(), PassError> {
        Ok(self.context.cache.lock().wrote(self.id(), resource, &Encoded::of(reply)?)?)
    }

    /// Reads an object that may not exist.
    pub async fn find(
        &self,
        verb: Verb,
        resource: &'static Resource,
        name: &str,
    ) -> Result<Option<Bytes>, RequestError> {
        match self.send(verb, resource, name).await {
            Err(failure) if failure.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub fn wake_by(&self, time: Timestamp) {
        let wake = &mut self.outcome.lock().wake;
        *wake = Some(wake.map_or(time, |earlier| earlier.min(time)));
    }

    pub async fn send(&self, verb: Verb, resource: &'static Resource, name: &str) -> Result<Bytes, RequestError> {
        let call = Call { verb, resource, namespace: self.job.meta.namespace.clone(), name: name.to_owned() };
        self.context.server.send(call).await
    }

    pub async fn send_to_job(&self, verb: Verb) -> Result<Bytes, RequestError> {
        self.send(verb, self.job.kind.resource, &self.job.meta.name).await
    }

    /// Tells of objects created or deleted: one by one for a small job, else in one event.
    pub fn announce(&self, write: Write, resource: &Resource, names: &[String], small: bool) {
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
