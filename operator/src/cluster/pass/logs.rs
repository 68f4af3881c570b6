//! A pass's part in reading logs: handing out the reads that its plan asks for, and keeping the evidence.

use std::time::Duration;

use serde_json::Value;
use trainyard_engine::blueprint::Blueprint;
use trainyard_engine::event::Event;
use trainyard_engine::resource::CONFIG_MAP;
use trainyard_engine::text::capped;
use trainyard_engine::{Evidence, Plan};

use super::context::Pass;
use crate::cluster::call::{RequestError, Server, Verb};

/// The longest that a plan waits for logs. What they say after that can still improve the root cause.
const LOG_PATIENCE: Duration = Duration::from_secs(2);
/// How soon the evidence is written again after a failure that may pass.
const EVIDENCE_RETRY: Duration = Duration::from_secs(5);

impl<S: Server> Pass<'_, S> {
    /// Hands out the reads that are not under way yet, and tells whether the plan is to wait for them.
    pub(super) fn ask_for_logs(&self, plan: &Plan) -> bool {
        let (reads, awaited_since) = self.remembered(|memory| {
            let reads: Vec<_> = plan.logs.reads.iter().filter(|read| memory.logs.begin(read)).cloned().collect();
            for uid in &plan.logs.stacks {
                memory.agents.ask_for_stacks(uid, self.began);
            }
            if !plan.logs.needs_tails {
                memory.logs.forget_tails();
            }
            // Until the job's end is stored, the verdict of a hang still rests on what was read.
            if plan.status.completion_time.is_some() && !plan.store_first {
                memory.logs.forget_output();
            }
            let awaited_since = memory.logs_awaited_since.unwrap_or(self.began);
            memory.logs_awaited_since = plan.logs.is_awaited.then_some(awaited_since);
            (reads, memory.logs_awaited_since)
        });
        self.outcome.lock().log_reads = reads;
        self.outcome.lock().stack_requests.clone_from(&plan.logs.stacks);
        match awaited_since.and_then(|since| since.checked_add(LOG_PATIENCE).ok()) {
            Some(end) if end > self.began => {
                self.wake_by(end);
                true
            }
            Some(_) | None => false,
        }
    }

    /// Nothing depends on the evidence, so a refusal, as by a quota on ConfigMaps, only gets an event.
    pub(super) async fn keep_evidence(&self, blueprint: &Blueprint, evidence: Option<&Evidence>) {
        let Some(evidence) = evidence else { return };
        if let Err(error) = self.write_evidence(blueprint, evidence).await {
            if !matches!(error.code(), Some(400 | 403 | 413 | 422)) {
                return self.wake_by(self.began.checked_add(EVIDENCE_RETRY).unwrap_or(self.began));
            }
            let message = format!("The logs of this failure could not be kept: {error}");
            self.outcome.lock().events.push(Event::warning("FailedKeepLogs", capped(&message)));
        }
        self.remembered(|memory| memory.logs.stored_evidence = Some(evidence.fingerprint()));
    }

    async fn write_evidence(&self, blueprint: &Blueprint, evidence: &Evidence) -> Result<(), RequestError> {
        let name = Evidence::name(&blueprint.job);
        let write = match self.find(Verb::GetWhole, CONFIG_MAP, &name).await? {
            Some(existing) => {
                evidence.patch(&blueprint.job, &serde_json::from_slice::<Value>(&existing)?).map(Verb::MergePatch)
            }
            None => Some(Verb::Create(evidence.config_map(blueprint))),
        };
        if let Some(write) = write {
            self.send(write, CONFIG_MAP, &name).await?;
        }
        Ok(())
    }
}
