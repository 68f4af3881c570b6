//! The static program, as process 1 of namespaces that each test makes. They need root.

#![allow(clippy::unwrap_used, clippy::panic, reason = "the helpers of a test fail as it does")]

mod client;
mod container;
mod files;
mod port;
mod processes;
mod restarts;
mod stacks;
