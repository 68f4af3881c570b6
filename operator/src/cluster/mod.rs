//! All communication with Kubernetes.
//!
//! ```text
//! watch -> wire -> Cache -> queue -> pass -> Server
//! ```
//!
//! The [`Cache`] and the [`pass`] know no sockets and no clock of their own, so the simulation runs them as they are,
//! against a [`Server`] in memory.

mod agents;
mod backoff;
mod cache;
mod call;
mod client;
mod connections;
mod coverage;
mod events;
mod fair;
mod leadership;
mod lease;
mod log_reader;
mod operator;
mod outage;
pub mod pass;
mod queue;
mod shared;
mod slots;
mod status_writer;
mod watch;
mod watch_spec;
mod watches;
pub mod wire;

pub use cache::{Cache, Change, JobId, News};
pub use call::{Call, RequestError, Server, Verb};
pub use client::{Client, Limits};
pub use lease::Election;
pub use operator::run;
pub use shared::Options;
pub use watch_spec::{Topic, WatchSpec};
