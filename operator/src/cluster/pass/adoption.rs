//! Objects that have one of the job's names and that the watch does not show as the job's.

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use trainyard_engine::blueprint::{Blueprint, ReplicaNames};
use trainyard_engine::event::Event;
use trainyard_engine::observed::{RefusalCause, Target, Write};
use trainyard_engine::render::ownership::{self, Marks, Ownership};
use trainyard_engine::resource::{POD, Resource};
use trainyard_engine::{Plan, render};

use super::context::{MOST_IN_FLIGHT, Pass, PassError};
use crate::cluster::call::{Server, Verb};
use crate::cluster::wire::{self, Encoded};

/// What came of looking at the object that has a name.
#[derive(Debug, PartialEq)]
pub(super) enum Claim {
    /// There is none.
    Absent,
    /// It is the job's, and the watch is about to show it.
    Ours,
    /// It is the job's or could be, but the API server refused to mark it so.
    Refused,
    /// It is someone else's, as [`Ownership::Foreign`] explains.
    Foreign(String),
}

impl<S: Server> Pass<'_, S> {
    /// Brings an object into the job's watch if it is the job's own, or an orphan that the job may adopt.
    pub(super) async fn claim(
        &self,
        blueprint: &Blueprint,
        resource: &'static Resource,
        name: &str,
        wanted: impl FnOnce() -> Value,
    ) -> Result<Claim, PassError> {
        let Some(reply) = self.find(Verb::GetWhole, resource, name).await? else { return Ok(Claim::Absent) };
        let existing: Value = serde_json::from_slice(&reply)?;
        let state = if resource == POD { Some(wire::pod(&Encoded::of(&reply)?)?.1) } else { None };
        let ownership = ownership::judge(blueprint, &existing, state.as_ref(), wanted);
        match ownership {
            Ownership::Foreign(why) => return Ok(Claim::Foreign(why)),
            // A job that is being deleted with `--cascade=orphan` must not take its objects back.
            Ownership::Orphan => self.confirm_job_is_staying().await?,
            Ownership::Own => {}
        }
        let is_replica = ReplicaNames::of(&blueprint.roles).find(name).is_some() && render::is_per_replica(resource);
        let marks = if is_replica { Marks::of_job(blueprint) } else { Marks::of_companion(blueprint, &existing) };
        let Some(patch) = marks.patch(blueprint, &existing) else { return Ok(Claim::Ours) };
        match self.send(Verb::MergePatch(patch), resource, name).await {
            // Only the watch can tell what state a pod is in.
            Ok(_) if resource == POD => {}
            Ok(reply) => self.note(resource, &reply)?,
            Err(failure) if failure.is_outdated() => return Err(PassError::StaleCache),
            Err(failure) => {
                let message = format!("cannot adopt {} {name}: {failure}", resource.kind);
                failure.refusal_cause().ok_or(failure)?;
                self.refuse(Target::new(Write::Create, resource, name), RefusalCause::Other, &message);
                return Ok(Claim::Refused);
            }
        }
        if ownership == Ownership::Orphan {
            self.outcome.lock().events.push(Event::normal("Adopted", format!("Adopted {} {name}", resource.kind)));
        }
        Ok(Claim::Ours)
    }

    async fn confirm_job_is_staying(&self) -> Result<(), PassError> {
        let reply = self.send_to_job(Verb::Get).await?;
        let job = Encoded::of(&reply)?.metadata()?;
        if job.uid == self.id() && !job.is_leaving() { Ok(()) } else { Err(PassError::StaleCache) }
    }

    pub(super) async fn retrieve_pods(&self, blueprint: &Blueprint, plan: &Plan) -> Result<(), PassError> {
        let look_ups: Vec<_> =
            plan.work.strayed_pods.iter().map(|name| self.retrieve_pod(blueprint, plan, name)).collect();
        futures::stream::iter(look_ups).buffer_unordered(MOST_IN_FLIGHT).try_collect().await
    }

    /// Looks up a pod that has left the watch or lost its stamps. It is either gone, or gets back what it lost.
    async fn retrieve_pod(&self, blueprint: &Blueprint, plan: &Plan, name: &str) -> Result<(), PassError> {
        let Some(pod) = self.context.cache.lock().pod(self.id(), name).cloned() else { return Ok(()) };
        let is_ours = |existing: &Value| {
            existing["metadata"]["uid"] == pod.uid
                && ownership::controller(existing).is_none_or(|owner| owner["uid"] == self.id())
        };
        let Some(existing) = self.read_pod(name).await?.filter(is_ours) else {
            self.context.cache.lock().edit_pod(self.id(), name, &pod.uid, |pod| pod.gone = true);
            return Ok(());
        };
        let replica = ReplicaNames::of(&blueprint.roles).find(name);
        let wanted =
            replica.and_then(|(role, index)| render::pod(blueprint, &plan.status, &plan.training, role, index));
        let marks = Marks::of_pod(blueprint, &pod, &existing, &wanted.unwrap_or_default());
        if let Some(patch) = marks.patch(blueprint, &existing) {
            if ownership::controller(&existing).is_none() {
                self.confirm_job_is_staying().await?;
            }
            match self.send(Verb::MergePatch(patch), POD, name).await {
                Ok(_) => {}
                Err(failure) if failure.is_outdated() => return Err(PassError::StaleCache),
                Err(failure) => return self.write_failed(Write::Update, POD, name, &failure),
            }
            let patched = self.read_pod(name).await?.filter(is_ours).ok_or(PassError::StaleCache)?;
            if let Some(key) = marks.missing_from(&patched).first() {
                let message = format!(
                    "cannot mark Pod {name} as this job's: something, such as a mutating webhook, keeps removing {key}; \
                     make it keep the labels and annotations that a pod is created with"
                );
                self.refuse(Target::new(Write::Update, POD, name), RefusalCause::Other, &message);
                return Ok(());
            }
        }
        self.write_succeeded(Write::Update, POD, name);
        let mut cache = self.context.cache.lock();
        cache.edit_pod(self.id(), name, &pod.uid, |pod| (pod.out_of_sight, pod.unstamped) = (false, false));
        Ok(())
    }

    async fn read_pod(&self, name: &str) -> Result<Option<Value>, PassError> {
        let reply = self.find(Verb::GetWhole, POD, name).await?;
        Ok(reply.map(|reply| serde_json::from_slice(&reply)).transpose()?)
    }
}
