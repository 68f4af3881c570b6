//! What tests are written in.
#![expect(clippy::panic, reason = "a test fails by panicking")]
#![allow(clippy::missing_panics_doc, reason = "every function here fails the test when it cannot do its work")]

mod admission;
mod cluster;
mod kubelet;
mod manifest;
mod namespace;
mod node;
mod object;
mod operator;
mod prometheus;
mod resources;
mod tls;
mod trainyard;
mod wait;
mod webhook;

pub use admission::Ban;
pub use cluster::{Cluster, namespace, node_tier_runs, prerequisite};
pub use kubelet::{Exit, Kubelet, LogServer};
pub use manifest::{Job, loose_crd, yaml};
pub use namespace::Namespace;
pub use node::Node;
pub use object::{Json, Object};
pub use operator::Operator;
pub use trainyard::{Ended, Trainyard};
pub use wait::{OrFail, eventually, eventually_within};
pub use webhook::Webhook;

pub use self::prometheus::{Prometheus, dashboard_queries};
