//! What jobs depend on but do not own: CRDs, what the cluster has, requests and Events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use trainyard_api::common::crd;
use trainyard_engine::kinds::{ClusterInfo, ClusterInfoItem, KINDS, Kueue};
use trainyard_engine::observed::{EventNote, Request};
use trainyard_engine::resource::{POD_GROUPS, Resource, WORKLOAD};

use crate::cluster::watch_spec::WatchSpec;

/// The first revision of the CRDs that has `status.training`.
const REVISION_WITH_TRAINING: u32 = 2;

#[derive(Debug, Default)]
pub struct Unowned {
    /// Every object but Events, by watch and UID. `cluster_info` and `requests` are derived from these.
    pub items: BTreeMap<WatchSpec, HashMap<String, Item>>,
    pub cluster_info: Arc<ClusterInfo>,
    pub workloads_are_listed: bool,
    pub workloads_are_denied: bool,
    /// By the namespace and name of their target, the oldest first.
    pub requests: HashMap<(String, String), Vec<Request>>,
    /// By the UID of the object they are about.
    pub event_notes: BTreeMap<String, EventNote>,
    /// The Event behind each note, under the same key.
    pub sources: HashMap<String, Source>,
}

/// The newest Event about a pod or PodGroup. Older ones expire before it does, so they are not kept.
#[derive(Debug)]
pub struct Source {
    pub watch_spec: WatchSpec,
    pub uid: String,
    pub version: u64,
    pub namespace: String,
    /// The name of the object that it is about.
    pub about: String,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub namespace: String,
    /// Its own name, or that of the job that it is a request for.
    pub name: String,
    pub version: u64,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Crd { ours: bool, revision: u32 },
    Info(ClusterInfoItem),
    Request(Request),
}

impl Unowned {
    pub fn crd_is_ours(&self, name: &str) -> Option<bool> {
        Some(matches!(self.crd(name)?, Content::Crd { ours: true, .. }))
    }

    /// Whether a CRD is ours, and older than the operator.
    pub fn crd_is_outdated(&self, name: &str) -> bool {
        self.crd_is_older_than(name, crd::REVISION)
    }

    fn crd_is_older_than(&self, name: &str, wanted: u32) -> bool {
        matches!(self.crd(name), Some(Content::Crd { ours: true, revision }) if *revision < wanted)
    }

    fn crd(&self, name: &str) -> Option<&Content> {
        Some(&self.items.get(&WatchSpec::CRDS)?.values().find(|item| item.name == name)?.content)
    }

    pub fn drop_request(&mut self, uid: &str) {
        self.requests.retain(|_, requests| {
            requests.retain(|request| request.uid != uid);
            !requests.is_empty()
        });
    }

    pub fn gather_cluster_info(&self) -> ClusterInfo {
        let installed = POD_GROUPS.into_iter().filter(|api| self.crd_is_ours(&api.crd_name()).is_some());
        let kueue = match self.crd_is_ours(&WORKLOAD.crd_name()) {
            None => Kueue::Absent,
            Some(_) if self.workloads_are_listed => Kueue::Present,
            Some(_) if self.workloads_are_denied => Kueue::Unreadable,
            Some(_) => Kueue::Unlisted,
        };
        let is_outdated = |kind: &&Resource| self.crd_is_older_than(&kind.crd_name(), REVISION_WITH_TRAINING);
        let outdated_kinds = KINDS.iter().map(|kind| kind.resource).filter(is_outdated).collect();
        let mut cluster_info =
            ClusterInfo { pod_group_apis: installed.collect(), outdated_kinds, kueue, ..ClusterInfo::default() };
        for item in self.items.values().flat_map(HashMap::values) {
            if let Content::Info(info) = &item.content {
                cluster_info.add(&item.name, info);
            }
        }
        cluster_info
    }
}
