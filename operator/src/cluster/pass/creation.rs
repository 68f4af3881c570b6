//! Creating and updating.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;
use trainyard_api::common::keys;
use trainyard_engine::blueprint::{Blueprint, Companion, UpdatePolicy};
use trainyard_engine::event::Event;
use trainyard_engine::kinds::StoredJob;
use trainyard_engine::observed::{RefusalCause, Stamps, Target, Write};
use trainyard_engine::resource::{POD, Resource, SERVICE};
use trainyard_engine::text::capped;
use trainyard_engine::{NewReplica, Plan, render};

use super::adoption::Claim;
use super::context::{MOST_IN_FLIGHT, Pass, PassError, SMALL_JOB};
use crate::cluster::call::{RequestError, Server, Verb};
use crate::cluster::wire::{self, Encoded};

/// How long a pass goes on starting requests before it lets other jobs have its place.
const TURN: Duration = Duration::from_secs(2);

/// What came of trying to create an object.
#[derive(Debug)]
enum Creation {
    /// It was created, and this is the API server's reply.
    Created(Bytes),
    /// The job has it already, and the cache does not show it yet.
    Present,
    /// Someone else's object has the name. That says nothing about other names.
    NameTaken,
    /// The API server refused it, and may well refuse the next.
    Refused,
}

/// What came of trying to create one replica's Service and pod.
#[derive(Default)]
struct ReplicaResult {
    created_service: Option<String>,
    created_pod: Option<String>,
    /// Whether the pod exists and the cache does not show it.
    pod_is_unseen: bool,
    refused: bool,
    error: Option<PassError>,
}

impl<S: Server> Pass<'_, S> {
    /// Companions come first, since pods mount them and use their rights. If one is refused, the next plan tells which
    /// pods can do without it.
    pub(super) async fn build(&self, blueprint: &Blueprint, plan: &Plan) -> Result<(), PassError> {
        let mut all_in_place = true;
        for (companion, uid) in &plan.work.updates {
            all_in_place &= self.update_companion(companion, uid).await?;
        }
        for companion in &plan.work.companions {
            all_in_place &= self.create_companion(blueprint, companion).await?;
        }
        if all_in_place { self.create_replicas(blueprint, plan).await } else { Ok(()) }
    }

    /// Tells whether the companion is now up to date.
    async fn update_companion(&self, companion: &Companion, uid: &str) -> Result<bool, PassError> {
        let (resource, name) = (companion.resource, &companion.name);
        match self.send(Verb::JsonPatch(render::companion_patch(companion, uid)), resource, name).await {
            Ok(reply) => {
                self.write_succeeded(Write::Update, resource, name);
                self.note(resource, &reply).map(|()| true)
            }
            Err(failure) if failure.is_outdated() => Err(PassError::StaleCache),
            Err(failure) => self.write_failed(Write::Update, resource, name, &failure).map(|()| false),
        }
    }

    /// Tells whether the companion now exists.
    async fn create_companion(&self, blueprint: &Blueprint, companion: &Companion) -> Result<bool, PassError> {
        let (resource, name, body) = (companion.resource, &companion.name, || render::companion(blueprint, companion));
        if companion.update_policy != UpdatePolicy::IfMissing {
            let creation = self.create(blueprint, resource, name, body).await?;
            return Ok(matches!(creation, Creation::Created(_) | Creation::Present));
        }
        match self.send_create(resource, name, body).await {
            Err(failure) if failure.code() != Some(409) => {
                self.write_failed(Write::Create, resource, name, &failure).map(|()| false)
            }
            _ => {
                self.write_succeeded(Write::Create, resource, name);
                Ok(true)
            }
        }
    }

    /// Starts with one request and allows another for each success, so a refusal costs one request, not hundreds.
    async fn create_replicas(&self, blueprint: &Blueprint, plan: &Plan) -> Result<(), PassError> {
        let mut window = 1 + self.remembered(|memory| std::mem::take(&mut memory.extra_in_flight));
        let mut waiting = plan.work.replicas.iter().map(|&replica| self.create_replica(blueprint, plan, replica));
        let mut in_flight: FuturesUnordered<_> = waiting.by_ref().take(window).collect();
        let (mut services, mut pods) = (Vec::new(), Vec::new());
        let (mut refused, mut any_unseen, mut error) = (false, false, None);
        while let Some(result) = in_flight.next().await {
            window = MOST_IN_FLIGHT.min(window + 1);
            services.extend(result.created_service);
            pods.extend(result.created_pod);
            refused |= result.refused;
            any_unseen |= result.pod_is_unseen;
            error = error.or(result.error);
            if !refused && error.is_none() && self.may_go_on() {
                in_flight.extend(waiting.by_ref().take(window - in_flight.len()));
            }
        }
        let small = blueprint.size() <= SMALL_JOB;
        self.announce(Write::Create, SERVICE, &services, small);
        self.announce(Write::Create, POD, &pods, small);
        if waiting.len() > 0 && !refused && error.is_none() {
            self.remembered(|memory| memory.extra_in_flight = window - 1);
            self.wake_by(self.began);
        }
        error.or(any_unseen.then_some(PassError::StaleCache)).map_or(Ok(()), Err)
    }

    fn may_go_on(&self) -> bool {
        let unchanged = |job: &StoredJob| !job.leaving && job.meta.generation == self.job.meta.generation;
        self.context.cache.lock().job(self.id()).is_some_and(unchanged)
            && self.began.checked_add(TURN).is_ok_and(|end| (self.context.clock)() < end)
    }

    async fn create_replica(&self, blueprint: &Blueprint, plan: &Plan, replica: NewReplica) -> ReplicaResult {
        let mut result = ReplicaResult::default();
        result.error = self.create_service_and_pod(blueprint, plan, replica, &mut result).await.err();
        result
    }

    async fn create_service_and_pod(
        &self,
        blueprint: &Blueprint,
        plan: &Plan,
        replica: NewReplica,
        result: &mut ReplicaResult,
    ) -> Result<(), PassError> {
        let Some(role) = blueprint.roles.get(replica.role) else { return Ok(()) };
        let name = role.naming.name(replica.index);
        if replica.service {
            let body = || render::service(blueprint, replica.role, replica.index).unwrap_or_default();
            match self.create(blueprint, SERVICE, &name, body).await? {
                Creation::Created(_) => result.created_service = Some(name.clone()),
                Creation::Present => {}
                Creation::NameTaken => return Ok(()),
                Creation::Refused => {
                    result.refused = true;
                    return Ok(());
                }
            }
        }
        if replica.pod {
            let (status, training) = (&plan.status, &plan.training);
            let body = || render::pod(blueprint, status, training, replica.role, replica.index).unwrap_or_default();
            match self.create(blueprint, POD, &name, body).await? {
                Creation::Created(reply) => {
                    self.check_new_pod(
                        &name,
                        &reply,
                        render::stamps(blueprint, status, training, role, replica.index),
                    )?;
                    result.created_pod = Some(name);
                }
                Creation::Present => result.pod_is_unseen = true,
                Creation::NameTaken => {}
                Creation::Refused => result.refused = true,
            }
        }
        Ok(())
    }

    /// A webhook may have replaced the pod's labels or annotations. The cache then remembers what they should be, so
    /// that the pod is mended, and not taken for one of an earlier attempt.
    fn check_new_pod(&self, name: &str, reply: &Bytes, stamps: Stamps) -> Result<(), PassError> {
        let reply = Encoded::of(reply)?;
        let is_watched = wire::has_label(&reply, self.job.kind.behaviour.watch_label)?;
        self.context.cache.lock().edit_pod(self.id(), name, &reply.metadata()?.uid, |pod| {
            pod.restore_stamps(stamps);
            pod.out_of_sight |= !is_watched;
        });
        Ok(())
    }

    /// `body` is called again in the rare cases that need it twice, since a pod's can be large.
    async fn create(
        &self,
        blueprint: &Blueprint,
        resource: &'static Resource,
        name: &str,
        body: impl Fn() -> Value,
    ) -> Result<Creation, PassError> {
        let creation = match self.send_create(resource, name, &body).await {
            Ok(reply) => self.note(resource, &reply).map(|()| Creation::Created(reply))?,
            Err(failure) if failure.code() == Some(409) => match self.claim(blueprint, resource, name, body).await? {
                // A quota that is being updated answers with a conflict too.
                Claim::Absent => return Err(PassError::StaleCache),
                Claim::Ours => Creation::Present,
                Claim::Refused => return Ok(Creation::Refused),
                Claim::Foreign(why) => {
                    let message = format!("the name is taken: {} {name} already exists and {why}", resource.kind);
                    self.refuse(Target::new(Write::Create, resource, name), RefusalCause::NameTaken, &message);
                    return Ok(Creation::NameTaken);
                }
            },
            Err(failure) => {
                return self.write_failed(Write::Create, resource, name, &failure).map(|()| Creation::Refused);
            }
        };
        self.write_succeeded(Write::Create, resource, name);
        Ok(creation)
    }

    /// Other operators' schemas drop a field that Kubernetes does not know, so manifests in use have such fields. The
    /// strict request is how their names are learnt.
    async fn send_create(
        &self,
        resource: &'static Resource,
        name: &str,
        body: impl Fn() -> Value,
    ) -> Result<Bytes, RequestError> {
        let reply = self.send(Verb::Create(body()), resource, name).await;
        let Some(fields) = reply.as_ref().err().and_then(RequestError::unknown_fields) else { return reply };
        let (mut body, fields) = (body(), capped(&fields));
        body["metadata"]["annotations"][keys::IGNORED_FIELDS_ANNOTATION] = fields.as_str().into();
        let reply = self.send(Verb::CreateLeniently(body), resource, name).await?;
        // The job's message tells of a pod's.
        if resource != POD {
            let message = format!("Kubernetes does not know {fields}, so {} {name} is without it", resource.kind);
            self.outcome.lock().events.push(Event::warning("UnknownField", message));
        }
        Ok(reply)
    }
}
