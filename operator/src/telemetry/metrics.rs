use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use trainyard_api::common::Phase;
use trainyard_engine::event::Milestone;
use trainyard_engine::kinds::Kind;

use super::accelerators::Accelerators;
use super::nodes::Nodes;
use super::series::{Labels, register};

/// How long a namespace's counters outlive its last job. Without an end, short-lived namespaces would pile up.
const RETENTION: Duration = Duration::from_hours(1);
const SECONDS: [f64; 12] = [1., 2., 5., 10., 30., 60., 120., 300., 600., 1800., 3600., 21600.];
const CAUSES: [&str; 2] = ["failure", "disruption"];

type Durations = Family<Labels<1>, Histogram, fn() -> Histogram>;

/// How many jobs of a kind are in a phase in a namespace.
#[derive(Debug)]
pub struct JobCount {
    /// The kind of the jobs.
    pub kind: &'static Kind,
    /// The namespace that they are in.
    pub namespace: String,
    /// The phase that their last pass left them in.
    pub phase: Phase,
    /// The number of such jobs, which is never zero.
    pub jobs: u32,
    /// How many of them have a warning that they are silent.
    pub silent: u32,
}

/// Everything that `/metrics` shows.
#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    /// The Training Operator's counters: created, deleted, successful, failed, restarted.
    totals: [Family<Labels<2>, Counter>; 5],
    /// When each of their label sets last had a job.
    last_used: Mutex<HashMap<Labels<2>, Instant>>,
    jobs: Family<Labels<2>, Gauge>,
    silent_jobs: Family<Labels<1>, Gauge>,
    starts: Durations,
    recoveries: Durations,
    restarts: Family<Labels<2>, Counter>,
    requests: Family<Labels<2>, Counter>,
    pub(super) accelerators: Mutex<Accelerators>,
    pub(super) nodes: Mutex<Nodes>,
    /// How many jobs wait for a pass.
    pub queue_depth: Gauge,
    /// Whether this replica acts.
    pub leader: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        fn durations(registry: &mut Registry, name: &str, help: &str) -> Durations {
            let durations = Durations::new_with_constructor(|| Histogram::new(SECONDS));
            registry.register(name, help, durations.clone());
            durations
        }
        let mut registry = Registry::default();
        let all = &mut registry;
        all.register("trainyard_build", "The version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        Self {
            totals: [
                ("training_operator_jobs_created", "Jobs that were created"),
                ("training_operator_jobs_deleted", "Jobs that were deleted"),
                ("training_operator_jobs_successful", "Jobs that succeeded"),
                ("training_operator_jobs_failed", "Jobs that failed"),
                ("training_operator_jobs_restarted", "Restarts of jobs or of their replicas"),
            ]
            .map(|(name, help)| register(all, name, help)),
            last_used: Mutex::default(),
            jobs: register(all, "trainyard_jobs", "Jobs by kind and phase"),
            silent_jobs: register(all, "trainyard_silent_jobs", "Running jobs that are silent"),
            starts: durations(all, "trainyard_job_start_seconds", "Time from creation or resumption to running"),
            recoveries: durations(all, "trainyard_job_recovery_seconds", "Time from a failure to running again"),
            restarts: register(all, "trainyard_job_restarts", "Restarts by kind and cause"),
            requests: register(all, "trainyard_api_requests", "Requests to the API server"),
            queue_depth: register(all, "trainyard_queue_depth", "Jobs that wait for the operator"),
            leader: register(all, "trainyard_leader", "1 on the replica that acts, else 0"),
            accelerators: Mutex::new(Accelerators::new(all)),
            nodes: Mutex::new(Nodes::new(all)),
            registry,
        }
    }
}

impl Metrics {
    /// Counts a request by its HTTP status, if it had an answer.
    pub fn request(&self, verb: &str, code: Option<u16>) {
        let code = code.map_or_else(|| "none".to_owned(), |code| code.to_string());
        self.requests.get_or_create(&[("verb", verb.to_owned()), ("code", code)]).inc();
    }

    /// Counts a transition in a job's life.
    pub fn milestone(&self, kind: &Kind, namespace: &str, milestone: Milestone) {
        let labels = self.keep_counters(kind, namespace, Instant::now());
        let [created, deleted, successful, failed, restarted] = &self.totals;
        let time = |durations: &Durations, time: Duration| {
            durations.get_or_create(&[("kind", kind.resource.kind.to_owned())]).observe(time.as_secs_f64());
        };
        let (total, more) = match milestone {
            Milestone::Started(after) => return time(&self.starts, after),
            Milestone::Recovered(after) => return time(&self.recoveries, after),
            Milestone::Created => (created, 1),
            Milestone::Deleted => (deleted, 1),
            Milestone::Succeeded => (successful, 1),
            Milestone::Failed => (failed, 1),
            Milestone::Restarted(times) | Milestone::Disrupted(times) => {
                let [failure, disruption] = CAUSES;
                let cause = if matches!(milestone, Milestone::Restarted(_)) { failure } else { disruption };
                self.restarts.get_or_create(&of_kind(kind, "cause", cause)).inc_by(times.into());
                (restarted, times)
            }
        };
        total.get_or_create(&labels).inc_by(more.into());
    }

    /// Takes in the jobs that there are now, and drops the counters of namespaces that have long had none.
    pub fn set_job_counts(&self, counts: &[JobCount], now: Instant) {
        self.jobs.clear();
        self.silent_jobs.clear();
        for JobCount { kind, namespace, phase, jobs, silent } in counts {
            self.silent_jobs.get_or_create(&[("kind", kind.resource.kind.to_owned())]).inc_by((*silent).into());
            self.jobs.get_or_create(&of_kind(kind, "phase", &phase.to_string())).inc_by((*jobs).into());
            self.keep_counters(kind, namespace, now);
        }
        for (labels, _) in self.last_used.lock().extract_if(|_, used| now.duration_since(*used) > RETENTION) {
            for total in &self.totals {
                total.remove(&labels);
            }
        }
    }

    /// Every metric, in Prometheus' text format.
    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &self.registry);
        text
    }

    /// Counters start at zero, because `increase()` does not see the step from nothing to one.
    fn keep_counters(&self, kind: &Kind, namespace: &str, now: Instant) -> Labels<2> {
        let labels = [("job_namespace", namespace.to_owned()), ("framework", kind.behaviour.framework.to_owned())];
        if self.last_used.lock().insert(labels.clone(), now).is_none() {
            for total in &self.totals {
                total.get_or_create_owned(&labels);
            }
            for durations in [&self.starts, &self.recoveries] {
                durations.get_or_create_owned(&[("kind", kind.resource.kind.to_owned())]);
            }
            for cause in CAUSES {
                self.restarts.get_or_create_owned(&of_kind(kind, "cause", cause));
            }
        }
        labels
    }
}

fn of_kind(kind: &Kind, label: &'static str, value: &str) -> Labels<2> {
    [("kind", kind.resource.kind.to_owned()), (label, value.to_owned())]
}

#[cfg(test)]
mod tests {
    use trainyard_engine::kinds::TF_JOB;

    use super::*;

    #[test]
    fn a_namespaces_counters_go_once_it_has_long_had_no_job() {
        let metrics = Metrics::default();
        for namespace in ["busy", "gone"] {
            metrics.milestone(&TF_JOB, namespace, Milestone::Created);
        }
        let busy = [JobCount { kind: &TF_JOB, namespace: "busy".into(), phase: Phase::Running, jobs: 1, silent: 0 }];
        metrics.set_job_counts(&busy, Instant::now() + RETENTION / 2);
        assert!(metrics.text().contains("gone"));
        metrics.set_job_counts(&busy, Instant::now() + RETENTION * 2);
        let text = metrics.text();
        assert!(!text.contains("gone"), "{text}");
        assert!(text.contains(r#"jobs_created_total{job_namespace="busy",framework="tensorflow"} 1"#), "{text}");
    }
}
