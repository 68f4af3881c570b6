//! Requests from outside, such as Volcano's Commands.

use trainyard_api::common::Phase;

use super::Recorder;
use crate::blueprint::{Action, Rule, Trigger};

/// How many carried-out requests the status remembers. Each is deleted right after it is recorded.
const REMEMBERED_REQUESTS: usize = 16;

impl Recorder<'_> {
    /// Carries out the oldest new request. One a pass, so that each is stored before the next undoes it.
    pub(super) fn obey_request(&mut self) {
        let handled = &mut self.status.ledger.handled_requests;
        let job_uid = &self.scene.blueprint.job.uid;
        let mut requests = self.scene.observed.requests.iter();
        let Some(request) =
            requests.find(|it| it.job_uid.as_ref().is_none_or(|uid| uid == job_uid) && !handled.contains(&it.uid))
        else {
            return;
        };
        handled.push(request.uid.clone());
        handled.drain(..handled.len().saturating_sub(REMEMBERED_REQUESTS));
        let asked = |rule: &&Rule| matches!(rule.trigger, Trigger::Requested(action) if action == request.action);
        let held = self.phase() == Phase::Suspended || self.status.ledger.aborted;
        match self.scene.blueprint.rules.iter().find(asked) {
            Some(rule) if !self.phase().is_finished() && (!held || rule.action == Action::Resume) => {
                self.act(rule, None, None);
                if self.phase().is_finished() {
                    self.settle(&[]);
                }
            }
            _ => {}
        }
    }
}
