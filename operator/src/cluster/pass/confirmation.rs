//! Live reads that confirm the cache, for a plan that rests on a time-out or on a pod's absence.
//!
//! A watch can lag or go silent while writes still succeed. The cache then shows no pod that started in time, and no
//! pod that was created late.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::jiff::Timestamp;
use trainyard_engine::blueprint::{Blueprint, ReplicaNames, selector};
use trainyard_engine::observed::Observed;
use trainyard_engine::resource::{POD, Resource};
use trainyard_engine::{Plan, render};

use super::adoption::Claim;
use super::context::{MOST_IN_FLIGHT, Pass, PassError};
use crate::cluster::cache::LiveRead;
use crate::cluster::call::{Server, Verb};
use crate::cluster::wire::{Encoded, Page};

/// The part of the cache that a plan was made from.
pub(super) struct Premises {
    /// The name and `resourceVersion` of each pod that exists, by its UID.
    pods: HashMap<String, (String, u64)>,
    /// The version up to which the watch of pods had shown everything.
    pods_shown: u64,
    /// The `resourceVersion` of the job's PodGroup.
    group: Option<u64>,
}

impl Premises {
    pub fn of(observed: &Observed<'_>, blueprint: &Blueprint, pods_shown: u64) -> Self {
        let existing = observed.owned.pods.iter().filter(|(_, pod)| !pod.gone);
        let group = blueprint.gang.as_ref().and_then(|gang| observed.owned.object(gang.resource, &gang.name));
        Self {
            pods: existing.map(|(name, pod)| (pod.uid.clone(), (name.clone(), pod.version))).collect(),
            pods_shown,
            group: group.map(|group| group.version),
        }
    }

    /// Whether they have all that a live read showed. They may have more, or a busy job could never be confirmed.
    fn include(&self, read: &LiveRead) -> bool {
        let is_shown = |(uid, &version): (&String, &u64)| match self.pods.get(uid) {
            Some((_, cached)) => version <= *cached,
            None => version <= self.pods_shown,
        };
        read.pods.iter().all(is_shown)
            && !read.deleted.iter().any(|uid| self.pods.contains_key(uid))
            && self.group.is_none_or(|cached| read.group <= Some(cached))
    }
}

impl<S: Server> Pass<'_, S> {
    pub(super) async fn confirm(
        &self,
        blueprint: &Blueprint,
        plan: &Plan,
        premises: &Premises,
    ) -> Result<(), PassError> {
        if plan.rests_on_absence {
            self.confirm_no_other_pods(blueprint, plan, premises).await?;
        }
        match plan.rests_on_expiry {
            Some(expiry) => self.confirm_until(expiry, blueprint, premises).await,
            None => Ok(()),
        }
    }

    async fn confirm_no_other_pods(
        &self,
        blueprint: &Blueprint,
        plan: &Plan,
        premises: &Premises,
    ) -> Result<(), PassError> {
        let reply = self.send(Verb::List(selector(&blueprint.labels)), POD, "").await?;
        let mut doubtful = Vec::new();
        for pod in Page::of(&reply)?.items {
            let pod = pod.metadata()?;
            match pod.controller() {
                Some(owner) if owner.uid == self.id() && !premises.pods.contains_key(&*pod.uid) => {
                    return Err(PassError::StaleCache);
                }
                Some(_) => {}
                None => doubtful.push(pod.name.into_owned()),
            }
        }
        // No list by labels finds a pod that lost them while no operator was watching.
        if !self.remembered(|memory| memory.has_seen_every_pod) {
            doubtful.clone_from(&plan.absent_pods);
        }
        let look_ups: Vec<_> = doubtful.iter().map(|name| self.is_ours_after_all(blueprint, plan, name)).collect();
        let found: Vec<bool> = futures::stream::iter(look_ups).buffer_unordered(MOST_IN_FLIGHT).try_collect().await?;
        if found.contains(&true) {
            return Err(PassError::StaleCache);
        }
        self.remembered(|memory| memory.has_seen_every_pod = true);
        Ok(())
    }

    /// Looks for a pod that the cache lacks, and brings it into the watch if it is the job's or can be adopted.
    async fn is_ours_after_all(&self, blueprint: &Blueprint, plan: &Plan, name: &str) -> Result<bool, PassError> {
        let Some((role, index)) = ReplicaNames::of(&blueprint.roles).find(name) else { return Ok(false) };
        let wanted = || render::pod(blueprint, &plan.status, &plan.training, role, index).unwrap_or_default();
        Ok(matches!(self.claim(blueprint, POD, name, wanted).await?, Claim::Ours | Claim::Refused))
    }

    /// Succeeds once the plan is known to have all that had happened by `expiry`.
    async fn confirm_until(
        &self,
        expiry: Timestamp,
        blueprint: &Blueprint,
        premises: &Premises,
    ) -> Result<(), PassError> {
        if self.remembered(|memory| memory.confirmed_until) >= Some(expiry) {
            return Ok(());
        }
        let read = match self.remembered(|memory| memory.awaited_read.take()) {
            Some(read) if read.time >= expiry => read,
            _ => Box::new(self.read_live(blueprint, premises).await?),
        };
        if premises.include(&read) {
            self.remembered(|memory| memory.confirmed_until = Some(read.time));
            Ok(())
        } else {
            self.remembered(|memory| memory.awaited_read = Some(read));
            Err(PassError::StaleCache)
        }
    }

    async fn read_live(&self, blueprint: &Blueprint, premises: &Premises) -> Result<LiveRead, PassError> {
        let time = (self.context.clock)();
        let mut read = LiveRead { time, pods: HashMap::new(), deleted: Vec::new(), group: None };
        let reply = self.send(Verb::List(selector(&blueprint.labels)), POD, "").await?;
        for pod in Page::of(&reply)?.items {
            let pod = pod.metadata()?;
            if pod.controller().is_some_and(|owner| owner.uid == self.id()) {
                read.pods.insert(pod.uid.to_string(), pod.version());
            }
        }
        // A pod that the list lacks may only have lost one of the job's labels.
        let mut unlisted: Vec<_> = premises.pods.iter().filter(|(uid, _)| !read.pods.contains_key(*uid)).collect();
        unlisted.sort();
        for (uid, (name, _)) in unlisted {
            match self.uid_and_version(POD, name).await? {
                Some((live_uid, version)) if live_uid == *uid => drop(read.pods.insert(live_uid, version)),
                _ => read.deleted.push(uid.clone()),
            }
        }
        if let Some(gang) = &blueprint.gang
            && premises.group.is_some()
        {
            let live = self.uid_and_version(gang.resource, &gang.name).await?;
            read.group = Some(live.ok_or(PassError::StaleCache)?.1);
        }
        Ok(read)
    }

    async fn uid_and_version(
        &self,
        resource: &'static Resource,
        name: &str,
    ) -> Result<Option<(String, u64)>, PassError> {
        let Some(reply) = self.find(Verb::Get, resource, name).await? else { return Ok(None) };
        let metadata = Encoded::of(&reply)?.metadata()?;
        Ok(Some((metadata.uid.to_string(), metadata.version())))
    }
}
