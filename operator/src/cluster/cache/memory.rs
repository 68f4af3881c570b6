//! What passes over one job remember of each other. Losing it costs at most some repeated requests.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Phase;
use trainyard_engine::agents::Agents;
use trainyard_engine::logs::Logs;
use trainyard_engine::observed::Refusals;

use crate::cluster::status_writer::StatusWriter;

#[derive(Debug, Default)]
pub struct PassMemory {
    pub status_writer: StatusWriter,
    /// Whether the API server refused the last status, so that an event tells of that once.
    pub status_was_refused: bool,
    /// The warnings that the stored status shows, and that have had their event.
    pub announced: BTreeSet<String>,
    /// The phase that the last pass worked out, for metrics.
    pub phase: Option<Phase>,
    /// Whether the last pass found the job silent, for metrics.
    pub is_silent: bool,
    pub logs: Logs,
    pub agents: Agents,
    /// Since when every plan has wanted to wait for logs.
    pub logs_awaited_since: Option<Timestamp>,
    pub refusals: Refusals,
    /// How many creates beyond the first may be in flight. It outlasts a pass, which slow admission cuts short.
    pub extra_in_flight: usize,
    /// How many passes in a row a failed request has cut short.
    pub failed_passes: u32,
    /// Since when every pass has found the cache to be behind the API server.
    pub stale_since: Option<Timestamp>,
    /// The cache is known to have all that had happened to the job's pods by this time.
    pub confirmed_until: Option<Timestamp>,
    /// A live read that the cache has yet to catch up with.
    pub awaited_read: Option<Box<LiveRead>>,
    /// Whether no pod of the job can have left the watch before this process saw it.
    pub has_seen_every_pod: bool,
    /// Whether each node that was asked about is reachable.
    pub nodes: BTreeMap<String, bool>,
    /// The nodes last asked about, and when.
    pub nodes_asked: Option<(Vec<String>, Timestamp)>,
}

/// What the API server itself said of a job's pods and PodGroup.
#[derive(Clone, Debug)]
pub struct LiveRead {
    /// When the read began.
    pub time: Timestamp,
    /// The `resourceVersion` of each pod, by its UID.
    pub pods: HashMap<String, u64>,
    /// The UIDs of the pods that the cache had, and the API server did not.
    pub deleted: Vec<String>,
    /// The `resourceVersion` of the PodGroup, if the cache had one.
    pub group: Option<u64>,
}
