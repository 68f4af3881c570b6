//! The slim cache: what the watches have shown, and what we have written since, job by job.
//!
//! Every entry has the `resourceVersion` of its state and never goes back to an earlier one. That is all it takes to
//! merge the replies to our own writes with watches that lag behind them.

mod memory;
mod owned;
mod retries;
mod unowned;
mod unowned_changes;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Phase;
use trainyard_engine::agents::{self, Command};
use trainyard_engine::kinds::{ClusterInfo, KINDS, Kind, StoredJob};
use trainyard_engine::logs::{Answer, LogRead};
use trainyard_engine::observed::{Observed, Owned};
use trainyard_engine::resource::{POD, Resource};

pub(super) use self::memory::{LiveRead, PassMemory};
use self::unowned::Unowned;
use super::watch_spec::{Topic, WatchSpec};
use super::wire::Encoded;

/// A job's UID.
pub type JobId = Arc<str>;

/// What a watch says.
#[derive(Clone, Debug)]
pub enum Change<'a> {
    /// A list has this object.
    Listed(Encoded<'a>),
    /// A list is complete. What it did not have, and is no newer than it, is gone.
    ListEnded {
        /// The list's `resourceVersion`.
        version: u64,
        /// The UIDs that it had.
        uids: &'a HashSet<String>,
    },
    /// This object was added or modified.
    Put(Encoded<'a>),
    /// This object was deleted, in this last state.
    Deleted(Encoded<'a>),
}

/// What has changed since it was last asked.
#[derive(Debug, Default)]
pub struct News {
    /// Jobs that need a pass.
    pub dirty: Vec<JobId>,
    /// Those among them that may be in the middle of a restart in place, whose pass should not wait for further changes.
    pub urgent: Vec<JobId>,
    /// Jobs that were deleted.
    pub deleted: Vec<StoredJob>,
    /// Whether the set of CRDs has changed.
    pub crds: bool,
}

/// Everything that the operator knows of the cluster.
#[derive(Debug, Default)]
pub struct Cache {
    entries: HashMap<JobId, Box<Entry>>,
    /// Jobs by namespace and name. Kinds may share a name.
    names: HashMap<(String, String), Vec<JobId>>,
    /// The version up to which each watch has shown everything.
    progress: BTreeMap<WatchSpec, u64>,
    unowned: Unowned,
    news: News,
}

/// One job and what belongs to it. Its pods can be seen before it is.
#[derive(Debug)]
struct Entry {
    kind: &'static Kind,
    job: Option<StoredJob>,
    owned: Owned,
    memory: PassMemory,
}

impl Cache {
    /// Takes in what a watch says, and gives the object's UID and version.
    pub fn apply(&mut self, watch_spec: WatchSpec, change: Change<'_>) -> serde_json::Result<(String, u64)> {
        let (deleted, listed) = (matches!(change, Change::Deleted(_)), matches!(change, Change::Listed(_)));
        let object = match change {
            Change::Listed(object) | Change::Put(object) | Change::Deleted(object) => object,
            Change::ListEnded { version, uids } => {
                self.sweep(watch_spec, |uid, held| held <= version && !uids.contains(uid));
                self.progress.insert(watch_spec, version);
                self.note_listed(watch_spec, true);
                return Ok((String::new(), version));
            }
        };
        let (uid, version) = match watch_spec.topic {
            Topic::Jobs => self.apply_job(watch_spec, object.json()?, deleted)?,
            Topic::Owned(label) => self.apply_owned(watch_spec.resource, label, &object, deleted)?,
            Topic::Requests | Topic::Events(_) | Topic::ClusterInfo => {
                self.apply_unowned(watch_spec, object.json()?, deleted)?
            }
        };
        if !listed {
            self.progress.insert(watch_spec, version);
        }
        Ok((uid, version))
    }

    /// Drops all that a watch brought, and nothing that another did.
    pub fn forget(&mut self, watch_spec: WatchSpec) {
        if watch_spec.topic == Topic::Jobs {
            self.forget_jobs(watch_spec.resource);
        } else {
            self.sweep(watch_spec, |_, _| true);
        }
        self.progress.remove(&watch_spec);
        self.note_listed(watch_spec, false);
    }

    /// Kinds share watches of pods, which will not show these jobs' pods again if their kind is served once more.
    fn forget_jobs(&mut self, resource: &Resource) {
        self.entries.retain(|_, entry| {
            if entry.kind.resource == resource {
                (entry.job, entry.memory) = (None, PassMemory::default());
            }
            entry.is_needed()
        });
        self.names.retain(|_, ids| {
            ids.retain(|id| self.entries.get(id).is_some_and(|entry| entry.job.is_some()));
            !ids.is_empty()
        });
    }

    /// Whether anything has changed that calls for a response.
    pub fn has_news(&self) -> bool {
        let News { dirty, urgent: _, deleted, crds } = &self.news;
        !dirty.is_empty() || !deleted.is_empty() || *crds
    }

    /// Hands over what has changed.
    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    /// Every job.
    pub fn jobs(&self) -> impl Iterator<Item = (&JobId, &StoredJob)> {
        self.entries.iter().filter_map(|(id, entry)| Some((id, entry.job.as_ref()?)))
    }

    /// Every job that has had a pass, with its phase and whether it is silent.
    pub(super) fn phases(&self) -> impl Iterator<Item = (&StoredJob, Phase, bool)> {
        self.entries
            .values()
            .filter_map(|entry| Some((entry.job.as_ref()?, entry.memory.phase?, entry.memory.is_silent)))
    }

    /// One job.
    pub fn job(&self, id: &str) -> Option<&StoredJob> {
        self.entries.get(id)?.job.as_ref()
    }

    /// What the cluster has.
    pub fn cluster_info(&self) -> &Arc<ClusterInfo> {
        &self.unowned.cluster_info
    }

    /// Whether the CRD of this name is ours, if it is installed.
    pub fn crd_is_ours(&self, name: &str) -> Option<bool> {
        self.unowned.crd_is_ours(name)
    }

    /// Whether a CRD is ours, and older than the operator.
    pub(super) fn crd_is_outdated(&self, name: &str) -> bool {
        self.unowned.crd_is_outdated(name)
    }

    /// Takes in the answer to a read that was sent at `began`, and answered at `ended`.
    pub fn log_was_read(&mut self, id: &str, read: LogRead, answer: Answer, began: Timestamp, ended: Timestamp) {
        if let Some(memory) = self.memory(id) {
            memory.logs.record(read, answer, began, ended);
            if memory.logs_awaited_since.is_some() && !memory.agents.is_empty() {
                self.news.urgent.push(id.into());
            }
            self.touch(id);
        }
    }

    /// Takes in what has come from the agent of the pod with this UID.
    pub fn agent_said(&mut self, id: &str, uid: &str, news: agents::News) {
        if self.memory(id).is_some_and(|memory| memory.agents.record(uid, news)) {
            self.news.urgent.push(id.into());
            self.touch(id);
        }
    }

    /// Notes the commands that a job's agents are given now.
    pub(super) fn command_agents(&mut self, id: &str, commands: &[Command], now: Timestamp) {
        if self.entries.get_mut(id).is_some_and(|entry| entry.memory.agents.command(commands, &entry.owned, now)) {
            // Only the next plan knows when the new orders were given, and so sets the alarm for their answers.
            self.touch(id);
        }
    }

    pub(super) fn observed(&self, id: &str, entropy: [u8; 32]) -> Option<Observed<'_>> {
        let Entry { job, owned, memory, kind } = &**self.entries.get(id)?;
        let job = &job.as_ref()?.meta;
        let takes_requests = kind.behaviour.requests.is_some();
        let requests =
            if takes_requests { self.unowned.requests.get(&(job.namespace.clone(), job.name.clone())) } else { None };
        Some(Observed {
            owned,
            requests: requests.map_or(&[], Vec::as_slice),
            events: &self.unowned.event_notes,
            nodes: &memory.nodes,
            refusals: &memory.refusals,
            announced: &memory.announced,
            logs: &memory.logs,
            agents: &memory.agents,
            entropy,
        })
    }

    /// The version up to which the watch of a kind's pods has shown everything.
    pub(super) fn pods_shown(&self, kind: &Kind) -> u64 {
        self.progress
            .get(&WatchSpec { resource: POD, topic: Topic::Owned(kind.behaviour.watch_label) })
            .copied()
            .unwrap_or(0)
    }

    pub(super) fn memory(&mut self, id: &str) -> Option<&mut PassMemory> {
        self.entries.get_mut(id).map(|entry| &mut entry.memory)
    }

    /// Notes a status that we wrote, so that no later plan starts from an older one.
    pub(super) fn wrote_status(&mut self, id: &str, version: u64, status: &str) {
        if let Some(job) =
            self.entries.get_mut(id).and_then(|entry| entry.job.as_mut()).filter(|job| job.version < version)
        {
            (job.version, job.status) = (version, status.into());
        }
    }

    pub(super) fn touch(&mut self, id: &str) {
        if let Some((id, _)) = self.entries.get_key_value(id)
            && self.news.dirty.last() != Some(id)
        {
            self.news.dirty.push(id.clone());
        }
    }

    fn entry(&mut self, id: &str, kind: &'static Kind) -> &mut Entry {
        let vacant = || Box::new(Entry { kind, job: None, owned: Owned::default(), memory: PassMemory::default() });
        let id = self.entries.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        self.entries.entry(id).or_insert_with(vacant)
    }

    fn apply_job(&mut self, watch_spec: WatchSpec, json: &str, deleted: bool) -> serde_json::Result<(String, u64)> {
        let Some(kind) = KINDS.iter().find(|kind| kind.resource == watch_spec.resource) else {
            return Ok(Default::default());
        };
        let job = kind.read_job(json)?;
        let (meta, version) = (job.meta.clone(), job.version);
        let entry = self.entry(&meta.uid, kind);
        if deleted {
            self.remove_job(&meta.uid);
        } else if entry.job.as_ref().is_none_or(|held| held.version < version) {
            let earlier = entry.job.replace(job);
            if earlier.as_ref().is_some_and(|earlier| earlier.meta.generation != meta.generation) {
                // The edit may be the cure.
                entry.memory.refusals.clear();
                entry.memory.failed_passes = 0;
            }
            self.touch(&meta.uid);
            if let (None, Some((id, _))) = (earlier, self.entries.get_key_value(meta.uid.as_str())) {
                self.names.entry((meta.namespace.clone(), meta.name.clone())).or_default().push(id.clone());
            }
        }
        Ok((meta.uid.clone(), version))
    }

    fn remove_job(&mut self, id: &str) {
        self.pass_retries_on(id);
        let Some(job) = self.entries.remove(id).and_then(|entry| entry.job) else { return };
        let name = (job.meta.namespace.clone(), job.meta.name.clone());
        let mut namesakes = self.names.remove(&name).unwrap_or_default();
        namesakes.retain(|other| **other != *id);
        if !namesakes.is_empty() {
            self.names.insert(name, namesakes);
        }
        self.news.deleted.push(job);
    }

    /// The jobs that an object may belong to, going by its name, which starts with theirs.
    fn jobs_named_in(&self, namespace: &str, name: &str) -> Vec<JobId> {
        let prefixes = name.match_indices('-').filter_map(|(end, _)| name.get(..end)).chain([name]);
        prefixes
            .filter_map(|prefix| self.names.get(&(namespace.to_owned(), prefix.to_owned())))
            .flatten()
            .cloned()
            .collect()
    }

    /// Treats as deleted what a watch brought and the test picks, given its UID and version.
    fn sweep(&mut self, watch_spec: WatchSpec, vanished: impl Fn(&str, u64) -> bool) {
        match watch_spec.topic {
            Topic::Jobs => {
                let gone = self
                    .jobs()
                    .filter(|(id, job)| job.kind.resource == watch_spec.resource && vanished(id, job.version));
                for id in gone.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
                    self.remove_job(&id);
                }
            }
            Topic::Owned(label) => self.sweep_owned(watch_spec.resource, label, vanished),
            Topic::Requests | Topic::Events(_) | Topic::ClusterInfo => self.sweep_unowned(watch_spec, vanished),
        }
    }
}
