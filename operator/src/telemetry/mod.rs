//! What the operator reports about itself: probes, metrics and logs.

mod address;
mod health;
mod logs;
mod metrics;
mod server;

use std::sync::OnceLock;
use std::time::Instant;

pub use address::Address;
pub use health::Health;
pub use logs::{LogFormat, start_logging};
pub use metrics::{JobCount, Metrics};
pub use server::serve;
use trainyard_engine::blueprint::JobMeta;
use trainyard_engine::event::Milestone;
use trainyard_engine::kinds::Kind;

/// The operator's probes and metrics.
#[derive(Default)]
pub struct Telemetry {
    /// What the probes answer.
    pub health: Health,
    /// What `/metrics` shows.
    pub metrics: Metrics,
    /// Counts the jobs. Asking at each scrape leaves no running total to drift.
    pub count_jobs: OnceLock<Box<dyn Fn() -> Vec<JobCount> + Send + Sync>>,
}

impl Telemetry {
    /// Reports a transition in a job's life.
    pub fn milestone(&self, kind: &Kind, job: &JobMeta, milestone: Milestone) {
        tracing::debug!(kind = kind.resource.kind, namespace = job.namespace, job = job.name, "{milestone:?}");
        self.metrics.milestone(kind, &job.namespace, milestone);
    }

    /// Brings the metrics in line with the jobs that there are.
    pub fn refresh_job_counts(&self) {
        self.metrics.set_job_counts(&self.count_jobs.get().map(|count| count()).unwrap_or_default(), Instant::now());
    }
}
