//! Trainyard runs distributed training jobs on Kubernetes.
//!
//! This library is the inside of the `trainyard` program, open to its tests. It does all the I/O, and leaves every
//! decision about a job to [`trainyard_engine`]. The stable Rust API is the `trainyard-api` crate.

pub mod cli;
pub mod cluster;
mod connect;
pub mod telemetry;
