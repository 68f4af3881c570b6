//! Confirming a job's Workloads, and writing to the status of its own.

use std::collections::BTreeMap;

use trainyard_engine::WorkloadPatch;
use trainyard_engine::kinds::kueue::JOB_UID_LABEL;
use trainyard_engine::observed::{Owned, Write};
use trainyard_engine::resource::WORKLOAD;

use super::context::{Pass, PassError};
use crate::cluster::call::{Server, Verb};
use crate::cluster::wire::Page;

/// The `resourceVersion` of each of a job's Workloads, by its UID.
pub(super) type Versions = BTreeMap<String, u64>;

pub(super) fn versions(owned: &Owned) -> Versions {
    let workloads = owned.objects.get(WORKLOAD).into_iter().flat_map(BTreeMap::values);
    workloads.map(|workload| (workload.uid.clone(), workload.version)).collect()
}

impl<S: Server> Pass<'_, S> {
    /// A stale cache could make the job take a second Workload, start on a quota that it has given back, or stop for nothing.
    pub(super) async fn confirm_workloads(&self, planned_with: &Versions) -> Result<(), PassError> {
        let reply = self.send(Verb::List(format!("{JOB_UID_LABEL}={}", self.id())), WORKLOAD, "").await?;
        let mut live = Versions::new();
        for workload in Page::of(&reply)?.items {
            let workload = workload.metadata()?;
            if workload.controller().is_some_and(|owner| owner.uid == self.id()) {
                live.insert(workload.uid.to_string(), workload.version());
            }
        }
        if live == *planned_with { Ok(()) } else { Err(PassError::StaleCache) }
    }

    pub(super) async fn patch_workload(&self, patch: Option<&WorkloadPatch>) -> Result<(), PassError> {
        let Some(WorkloadPatch { name, patch }) = patch else { return Ok(()) };
        match self.send(Verb::MergeStatus(patch.clone()), WORKLOAD, name).await {
            Ok(_) => self.write_succeeded(Write::Update, WORKLOAD, name),
            Err(failure) if failure.is_outdated() => return Err(PassError::StaleCache),
            Err(failure) => self.write_failed(Write::Update, WORKLOAD, name, &failure)?,
        }
        Ok(())
    }
}
