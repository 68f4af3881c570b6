//! What follows from a refused write, and from a pass that ends early.

use std::time::Duration;

use trainyard_engine::event::Event;
use trainyard_engine::observed::{RefusalCause, Target, Write};
use trainyard_engine::resource::Resource;
use trainyard_engine::text::capped;

use super::context::{Pass, PassError};
use crate::cluster::backoff::retry_delay;
use crate::cluster::call::{RequestError, Server};

/// How long a watch may stay behind the API server before it is taken to have missed something.
const LONGEST_LAG: Duration = Duration::from_secs(10);

impl<S: Server> Pass<'_, S> {
    /// Records a failed write against its object if the API server refused it. Any other failure ends the pass.
    pub(super) fn write_failed(
        &self,
        write: Write,
        resource: &'static Resource,
        name: &str,
        failure: &RequestError,
    ) -> Result<(), PassError> {
        let cause = match failure.refusal_cause() {
            None => return Err(PassError::Request(failure.to_string())),
            // Only an object that cannot be created makes a job invalid.
            Some(RefusalCause::Invalid) if write != Write::Create => RefusalCause::Other,
            Some(cause) => cause,
        };
        let message = format!("cannot {} {} {name}: {failure}", write.as_str().to_lowercase(), resource.kind);
        self.refuse(Target::new(write, resource, name), cause, &message);
        Ok(())
    }

    pub(super) fn refuse(&self, target: Target, cause: RefusalCause, message: &str) {
        let (reason, message) = (format!("Failed{}{}", target.write.as_str(), target.resource.kind), capped(message));
        let mut cache = self.context.cache.lock();
        // An edit that came during the pass may be the cure.
        let is_current = cache.job(self.id()).is_some_and(|job| job.meta.generation == self.job.meta.generation);
        if is_current && cache.record_refusal(self.id(), target, cause, &message, (self.context.clock)()) {
            self.outcome.lock().events.push(Event::warning(reason, message));
        }
    }

    pub(super) fn write_succeeded(&self, write: Write, resource: &'static Resource, name: &str) {
        self.context.cache.lock().clear_refusal(self.id(), write, resource, name);
    }

    /// Arranges for another pass after one that ended early.
    pub(super) fn conclude(&self, result: Result<(), PassError>) {
        let now = (self.context.clock)();
        let mut cache = self.context.cache.lock();
        let Some(memory) = cache.memory(self.id()) else { return };
        let Err(error) = result else {
            (memory.failed_passes, memory.stale_since) = (0, None);
            return;
        };
        self.wake_by(now.checked_add(retry_delay(memory.failed_passes)).unwrap_or(now));
        memory.failed_passes = memory.failed_passes.saturating_add(1);
        match error {
            PassError::Request(error) => self.outcome.lock().error = Some(error),
            PassError::StaleCache => {
                let since = *memory.stale_since.get_or_insert(now);
                if since.checked_add(LONGEST_LAG).is_ok_and(|limit| limit <= now) {
                    memory.stale_since = None;
                    self.outcome.lock().relist = true;
                }
            }
        }
    }
}
