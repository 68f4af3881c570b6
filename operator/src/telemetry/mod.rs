//! What the operator reports about itself: probes, metrics and logs.

mod accelerators;
mod address;
mod health;
mod logs;
mod metrics;
mod nodes;
mod series;
mod server;

use std::sync::OnceLock;
use std::time::Instant;

pub use address::Address;
pub use health::Health;
use k8s_openapi::jiff::Timestamp;
pub use logs::{LogFormat, start_logging};
pub use metrics::{JobCount, Metrics};
pub use server::serve;
use trainyard_api::common::{Failure, JobStatus, Seconds, TimeState};
use trainyard_engine::Usage;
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

/// What metrics need to know of a job's stored status.
#[derive(Debug)]
pub struct Standing {
    /// Its accelerators, and what they are used for.
    pub usage: Usage,
    /// The nodes that it takes to be bad.
    pub bad_nodes: Vec<String>,
}

impl Telemetry {
    /// Reports a transition in a job's life.
    pub fn milestone(&self, kind: &Kind, job: &JobMeta, milestone: Milestone) {
        tracing::debug!(kind = kind.resource.kind, namespace = job.namespace, job = job.name, "{milestone:?}");
        self.metrics.milestone(kind, &job.namespace, milestone);
        if milestone == Milestone::Deleted {
            self.metrics.accelerators.lock().close(&job.uid, Timestamp::now());
            self.metrics.nodes.lock().close(&job.uid, Timestamp::now());
        }
    }

    /// Counts an incident against its node.
    pub fn incident(&self, root_cause: &Failure) {
        self.metrics.nodes.lock().count(root_cause, Timestamp::now());
    }

    /// Takes in how a job stands now.
    pub fn observe(&self, job: &JobMeta, Standing { usage, bad_nodes }: Standing) {
        self.metrics.nodes.lock().observe(&job.uid, bad_nodes, usage.ended);
        self.metrics.accelerators.lock().observe(job, usage, Timestamp::now());
    }

    /// Forgets how the jobs stand, since another replica now counts them.
    pub fn stand_by(&self) {
        self.metrics.accelerators.lock().stop(Timestamp::now());
        self.metrics.nodes.lock().stop();
    }

    /// Brings the metrics in line with the jobs that there are.
    pub fn refresh_job_counts(&self) {
        self.metrics.set_job_counts(&self.count_jobs.get().map(|count| count()).unwrap_or_default(), Instant::now());
        self.metrics.accelerators.lock().refresh(Timestamp::now());
        self.metrics.nodes.lock().refresh(Timestamp::now());
    }
}

/// Logs how a job has ended. The line quotes none of the job's own output, and outlives the job and its events.
pub fn log_outcome(kind: &Kind, job: &JobMeta, status: &JobStatus, seconds: Option<Seconds>) {
    let (of, last_failure) = (|state| seconds.map(|seconds| seconds.of(state)), status.failures.last());
    tracing::info!(
        kind = kind.resource.kind,
        namespace = job.namespace,
        job = job.name,
        outcome = status.phase.map(tracing::field::display),
        reason = status.reason,
        restarts = status.restarts,
        disruptions = status.disruptions,
        last_failure = last_failure.map(|failure| &failure.reason),
        last_failure_node = last_failure.map(|failure| &failure.node).filter(|node| !node.is_empty()),
        queued = of(TimeState::Queued),
        starting = of(TimeState::Starting),
        running = of(TimeState::Running),
        stalled = of(TimeState::Stalled),
        recovering = of(TimeState::Recovering),
        "the job has ended"
    );
}
