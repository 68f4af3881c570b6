//! Deleting and stopping.

use futures::StreamExt;
use serde_json::json;
use trainyard_engine::event::Event;
use trainyard_engine::observed::Write;
use trainyard_engine::resource::{POD, POD_GROUPS, SERVICE};
use trainyard_engine::{Removal, RemovalMode};

use super::context::{MOST_IN_FLIGHT, Pass, PassError, SMALL_JOB};
use crate::cluster::call::{Server, Verb};

impl<S: Server> Pass<'_, S> {
    /// The version is a precondition, so that a time to live that was just extended counts.
    pub(super) async fn delete_job(&self) -> Result<(), PassError> {
        let preconditions = json!({ "uid": self.id(), "resourceVersion": self.job.version.to_string() });
        let options = json!({ "preconditions": preconditions, "propagationPolicy": "Background" });
        self.send_to_job(Verb::Delete(options)).await?;
        let message = format!("Deleted job: {}", self.job.meta.name);
        self.outcome.lock().events.push(Event::normal("SuccessfulDeleteJob", message));
        Ok(())
    }

    pub(super) async fn remove(&self, removals: &[Removal]) -> Result<(), PassError> {
        let requests: Vec<_> = removals.iter().map(|removal| self.remove_one(removal)).collect();
        let results: Vec<_> = futures::stream::iter(requests).buffered(MOST_IN_FLIGHT).collect().await;
        let small = self.outcome.lock().pods <= SMALL_JOB;
        for resource in [POD, SERVICE].into_iter().chain(POD_GROUPS) {
            let done = removals.iter().zip(&results).filter(|(_, result)| matches!(result, Ok(true)));
            let deleted = done.filter(|(removal, _)| removal.resource == resource && removal.mode != RemovalMode::Stop);
            self.announce(
                Write::Delete,
                resource,
                &deleted.map(|(removal, _)| removal.name.clone()).collect::<Vec<_>>(),
                small,
            );
        }
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    /// Tells whether the object was still there.
    async fn remove_one(&self, removal: &Removal) -> Result<bool, PassError> {
        let Removal { resource, name, uid, mode } = removal;
        let (write, request) = match mode {
            RemovalMode::Delete => (Write::Delete, Verb::Delete(json!({ "preconditions": { "uid": uid } }))),
            RemovalMode::Force => {
                (Write::Delete, Verb::Delete(json!({ "preconditions": { "uid": uid }, "gracePeriodSeconds": 0 })))
            }
            RemovalMode::Stop => (
                Write::Stop,
                Verb::MergePatch(json!({ "metadata": { "uid": uid }, "spec": { "activeDeadlineSeconds": 1 } })),
            ),
        };
        match self.send(request, resource, name).await {
            // A quota that is being updated answers with a conflict too, and the pod then runs on.
            Err(failure) if write == Write::Stop && failure.code() == Some(409) => Err(PassError::StaleCache),
            Err(failure) if !failure.is_outdated() => {
                self.write_failed(write, resource, name, &failure).map(|()| false)
            }
            reply => {
                self.write_succeeded(write, resource, name);
                self.context.cache.lock().removed(self.id(), removal);
                Ok(reply.is_ok())
            }
        }
    }
}
