//! What the main loop, the watches and the passes share.

use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::Notify;
use trainyard_engine::kinds::{Kind, Settings};

use super::cache::Cache;
use super::client::Client;
use super::lease::Election;
use super::log_reader::LogReader;

/// What the operator is to do.
#[derive(Debug)]
pub struct Options {
    /// The kinds to serve, of those whose CRD is ours.
    pub kinds: Vec<&'static Kind>,
    /// The one namespace to serve. Empty for all.
    pub namespace: String,
    /// The flags that shape pods.
    pub settings: Settings,
    /// How many passes may run at a time. A namespace with next to none running may go beyond it.
    pub passes: usize,
    /// How many agents may be connected at a time.
    pub agent_connections: usize,
    /// The Lease to hold while acting, if there may be other replicas.
    pub election: Option<Election>,
}

pub struct Shared {
    pub client: Client,
    pub log_reader: LogReader,
    pub options: Options,
    pub cache: Mutex<Cache>,
    /// Wakes the main loop.
    pub wake: Notify,
    /// Whether a watch that jobs require has kept failing.
    pub blind: AtomicBool,
}

impl Shared {
    pub fn new(client: Client, options: Options) -> Self {
        Self {
            client,
            log_reader: LogReader::default(),
            options,
            cache: Mutex::default(),
            wake: Notify::new(),
            blind: AtomicBool::new(false),
        }
    }
}
