//! The model of a cluster. It shares no logic with the operator.

mod admission;
mod kubelet;
mod life;
mod log;
mod server;
mod sight;
mod store;

pub use admission::{BANNED, Ban, Banned, is_stop};
pub use life::{Actor, Life, Node, Process};
pub use server::metadata_of;
pub use sight::{Sight, Verdict};
pub use store::{Clock, Moment, Store, Update, owner_of, text};

/// The API server's objects, and the truth behind its pods.
#[derive(Default)]
pub struct Cluster {
    pub store: Store,
    /// Every pod that the operator has made, the oldest first.
    pub lives: Vec<Life>,
    /// Whether the next request to stop a pod meets a quota that someone else is updating.
    pub quota_is_contended: bool,
    /// Whether the quota refuses new pods.
    pub quota_is_full: bool,
    pub ban: Option<Ban>,
    /// How many seconds the nodes' clocks are ahead. New pods take these in turn.
    pub skews: Vec<i64>,
    /// The second since which a job has written nothing, by its UID.
    pub silences: std::collections::BTreeMap<String, i64>,
}
