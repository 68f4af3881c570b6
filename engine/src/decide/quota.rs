//! A job's way into one of Kueue's queues, onto its quota, and off it again.

use trainyard_api::common::Failure;

use super::decider::Decider;
use crate::assess::quota::{self, Denial};
use crate::failure;
use crate::state::{Explanation, Transition};
use crate::text::capped;

impl<'a> Decider<'a> {
    /// Records which queue the job is in, and whether it has gained or lost its quota.
    pub(super) fn follow_queue(&mut self) {
        let (inputs, queue) = (self.inputs, self.queue_to_wait_in());
        if queue != self.state().queueing.queue.as_deref() {
            self.take(Transition::QueueChanged(queue));
        }
        let is_bound = queue.is_some() && self.state().is_active();
        let Some(quota) = inputs.blueprint.quota.as_ref().filter(|quota| is_bound && quota.is_known) else { return };
        match (quota::granted(inputs, quota), self.state().queueing.admitted_workload.as_deref()) {
            (Ok(workload), Some(admitted)) if workload == admitted => {}
            (Ok(workload), _) => self.take(Transition::Admitted(workload)),
            (Err(denial), admitted) if admitted.is_some() || self.attempt_has_begun() => self.give_way(&denial),
            (Err(_), _) => {}
        }
    }

    /// A job joins a queue only between attempts, so that an upgrade or a new label stops no pod. It leaves one only
    /// while it is held, so that removing the label frees no running job from its quota.
    fn queue_to_wait_in(&self) -> Option<&'a str> {
        let (quota, owned, state) = (self.inputs.blueprint.quota.as_ref()?, self.inputs.observed.owned, self.state());
        let is_bound = if owned.foreign_workload().is_some() {
            false
        } else if owned.own_workload().is_some() {
            true
        } else if state.queueing.queue.is_some() {
            quota.is_labelled || !state.is_held()
        } else {
            quota.is_binding && (state.is_held() || !self.attempt_has_begun())
        };
        is_bound.then_some(&quota.queue)
    }

    /// Ends the attempt. An open incident has ended it already, and is charged as usual, which may end the job.
    fn give_way(&mut self, denial: &Denial<'a>) {
        if self.state().is_draining() {
            self.close_incident(&[]);
        }
        if self.state().is_finished() {
            return;
        }
        self.take(Transition::QuotaLost);
        if !self.attempt_has_begun() {
            return;
        }
        let (reason, grounds, cause) = match *denial {
            Denial::Outgrown => {
                ("Requeued", "it now asks for more than Kueue has admitted, or for other nodes or another queue", None)
            }
            Denial::ByKueue(reason, message) => {
                let cause = failure::of_job(
                    &capped(reason),
                    &capped(message),
                    self.state().attempt.number,
                    self.inputs.clock.now,
                );
                ("EvictedByKueue", "Kueue has taken its quota", Some(Failure { disruption: true, ..cause }))
            }
        };
        if let Some(cause) = &cause {
            self.take(Transition::IncidentBegan(cause.clone()));
            self.take(Transition::EvictedByKueue);
        }
        self.take(Transition::Restarting {
            reason,
            explanation: Explanation::Rule { grounds: grounds.to_owned(), cause },
        });
        self.take(Transition::NextAttempt(self.inputs.blueprint.policy.on_resume));
    }
}
