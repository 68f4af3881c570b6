//! The benchmark: [workloads](Workload) run against [contenders](Contender) on a real control plane with no node.
//!
//! [`measure`] runs one of each on a fresh cluster and gives a [`Sample`]. A [`Report`] turns samples into medians,
//! tables and a chart. The workload of [`recovery`] needs a real node, and stands apart.

mod bare;
mod chart;
mod client;
mod contender;
pub mod recovery;
mod report;
mod sample;
mod stage;
mod trial;
mod usage;
mod workload;

pub use self::contender::Contender;
pub use self::report::Report;
pub use self::sample::{Figure, Sample};
pub use self::trial::measure;
pub use self::workload::{Framework, Jobs, Workload};
