//! Storing a job's status.

use serde_json::Value;
use trainyard_engine::Plan;
use trainyard_engine::event::{Event, Milestone};
use trainyard_engine::text::capped;

use super::context::{Pass, PassError};
use crate::cluster::call::{RequestError, Server, Verb};
use crate::cluster::status_writer::{StatusChange, StatusWriter, When};
use crate::cluster::wire::Encoded;

impl<S: Server> Pass<'_, S> {
    /// Stores a status that differs from the stored one, unless it can wait. Tells whether it was stored.
    pub(super) async fn store_or_defer(&self, plan: &Plan, status: Value) -> Result<bool, PassError> {
        let change = if plan.store_first {
            StatusChange::Decision
        } else {
            StatusChange::Summary { has_work: plan.work.writes() }
        };
        let is_busy = self.context.server.is_busy();
        let when = self.remembered(|memory| {
            let when;
            (memory.status_writer, when) = memory.status_writer.schedule(change, is_busy, self.began);
            when
        });
        match when {
            When::Now => return self.store(plan, status).await.map(|()| true),
            When::At(time) => self.wake_by(time),
        }
        Ok(false)
    }

    async fn store(&self, plan: &Plan, status: Value) -> Result<(), PassError> {
        let text = serde_json::to_string(&status)?;
        let reply = self.send_to_job(Verb::WriteStatus { version: self.job.version, status }).await;
        let reply = reply.inspect_err(|error| self.tell_of_refused_status(error))?;
        let version = Encoded::of(&reply)?.metadata()?.version();
        self.remembered(|memory| {
            (memory.status_writer, memory.status_was_refused) = (StatusWriter::after_write(self.began), false);
        });
        let mut cache = self.context.cache.lock();
        cache.wrote_status(self.id(), version, &text);
        // One decision can lead to the next with nothing else changing, and our own write is no news to the cache.
        if plan.store_first {
            cache.touch(self.id());
        }
        let mut outcome = self.outcome.lock();
        outcome.events.extend_from_slice(&plan.events);
        outcome.milestones.extend_from_slice(&plan.milestones);
        outcome.incidents.extend_from_slice(&plan.incidents);
        if plan.milestones.iter().any(|it| matches!(it, Milestone::Succeeded | Milestone::Failed)) {
            outcome.ending = Some(Box::new((plan.status.clone(), plan.training.seconds)));
        }
        Ok(())
    }

    /// An event is the only way left to tell a job's owner why nothing happens.
    fn tell_of_refused_status(&self, error: &RequestError) {
        let is_refusal = !error.is_outdated() && error.refusal_cause().is_some();
        if !is_refusal || self.remembered(|memory| std::mem::replace(&mut memory.status_was_refused, true)) {
            return;
        }
        let remedy =
            if error.is_too_large() { "; make the job smaller, by moving data from its spec to a volume" } else { "" };
        let message = capped(&format!("The job cannot go on, since its status cannot be stored: {error}{remedy}"));
        self.outcome.lock().events.push(Event::warning("FailedUpdateStatus", message));
    }

    /// A status write proves that the job is as the plan saw it. Without one, this read does.
    pub(super) async fn confirm_job(&self) -> Result<(), PassError> {
        let reply = self.send_to_job(Verb::Get).await?;
        let metadata = Encoded::of(&reply)?.metadata()?;
        if metadata.version() == self.job.version { Ok(()) } else { Err(PassError::StaleCache) }
    }
}
