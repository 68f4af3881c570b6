//! The objects that a job wants, as the API server is sent them.

mod affinity;
mod agent;
mod edit;
mod objects;
pub mod ownership;

pub use agent::without_devices;
pub use objects::{companion, companion_patch, fingerprints_of_spec, is_per_replica, pod, service, stamps};
pub(crate) use objects::{companion_fingerprint, fingerprint, owner_reference, pod_fingerprint, wiring_fingerprint};
