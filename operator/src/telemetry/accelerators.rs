//! Accelerator-seconds, counted as time passes and in step with each job's `status.training.seconds`.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use trainyard_api::common::TimeState;
use trainyard_engine::Usage;
use trainyard_engine::blueprint::JobMeta;

use super::series::{Labels, OTHER, RecentValues, register};

/// A job can ask for a resource of any name, so a namespace has series for only so many.
const MOST_RESOURCES: usize = 8;
/// How long a resource's series outlive the last job in their namespace that asked for it.
const RETENTION: Duration = Duration::from_hours(1);
/// The state of the accelerators that pods still hold after their job's end.
const FINISHED: &str = "finished";

#[derive(Debug)]
pub struct Accelerators {
    series: Series,
    /// The jobs that have accelerators, by UID.
    meters: HashMap<String, Meter>,
}

#[derive(Debug)]
struct Series {
    now: Family<Labels<3>, Gauge>,
    seconds: Family<Labels<3>, Counter<f64, AtomicU64>>,
    /// The resources that have series, by namespace.
    resources: HashMap<String, RecentValues<String>>,
}

/// How far one job's time has been counted.
#[derive(Debug)]
struct Meter {
    namespace: String,
    accelerators: BTreeMap<String, u32>,
    /// There is none once the job has ended.
    state: Option<TimeState>,
    counted_until: Timestamp,
    uncertain: Duration,
}

impl Accelerators {
    pub fn new(registry: &mut Registry) -> Self {
        let series = Series {
            now: register(registry, "trainyard_accelerators", "Accelerators by their job's state"),
            seconds: register(registry, "trainyard_accelerator_seconds", "Their time by their job's state"),
            resources: HashMap::new(),
        };
        Self { series, meters: HashMap::new() }
    }

    /// Takes in what a job's stored status says.
    pub fn observe(&mut self, job: &JobMeta, usage: Usage, now: Timestamp) {
        let periods = usage.periods.iter().map(|period| (Some(period.state), period.since.0));
        let changes: Vec<_> = periods.chain(usage.ended.map(|end| (None, end))).collect();
        let Some(&(state, since)) = changes.last() else { return };
        let mut meter = self.meters.remove(&job.uid).unwrap_or_else(|| {
            let mut meter = Meter {
                namespace: job.namespace.clone(),
                accelerators: BTreeMap::new(),
                state,
                counted_until: since,
                uncertain: usage.uncertain,
            };
            // What was certain by now is taken to have been counted by the leader before this one.
            meter.counted_until = since.max(meter.certain_until(now));
            meter.accelerators.clone_from(&usage.accelerators);
            meter
        });
        for (state, since) in changes {
            self.series.count(&mut meter, since, now);
            meter.state = state;
        }
        if meter.accelerators != usage.accelerators {
            self.series.count(&mut meter, now, now);
        }
        (meter.accelerators, meter.uncertain) = (usage.accelerators, usage.uncertain);
        if !meter.accelerators.is_empty() {
            self.meters.insert(job.uid.clone(), meter);
        }
    }

    /// Counts the rest of a deleted job's time.
    pub fn close(&mut self, uid: &str, now: Timestamp) {
        if let Some(mut meter) = self.meters.remove(uid) {
            self.series.count(&mut meter, now, now);
        }
    }

    /// Leaves the counting to another leader.
    pub fn stop(&mut self, now: Timestamp) {
        self.refresh(now);
        self.meters.clear();
    }

    /// Brings the series up to the present, and drops those that have long been unused.
    pub fn refresh(&mut self, now: Timestamp) {
        self.series.now.clear();
        for meter in self.meters.values_mut() {
            self.series.count(meter, meter.certain_until(now), now);
            for (resource, &units) in &meter.accelerators {
                let labels = self.series.labels(meter, resource, now);
                self.series.now.get_or_create(&labels).inc_by(units.into());
            }
        }
        self.series.drop_unused(now);
    }
}

impl Meter {
    /// A counter cannot take time back, so running time is counted only once it can no longer prove to be a stall.
    fn certain_until(&self, now: Timestamp) -> Timestamp {
        let lag = if self.state == Some(TimeState::Running) { self.uncertain } else { Duration::ZERO };
        now.checked_sub(lag).unwrap_or(Timestamp::MIN)
    }
}

impl Series {
    fn count(&mut self, meter: &mut Meter, until: Timestamp, now: Timestamp) {
        let seconds = until.duration_since(meter.counted_until).as_secs_f64();
        if seconds > 0.0 {
            for (resource, &units) in &meter.accelerators {
                let labels = self.labels(meter, resource, now);
                self.seconds.get_or_create(&labels).inc_by(seconds * f64::from(units));
            }
            meter.counted_until = until;
        }
    }

    /// A resource's counters all start at zero, because `increase()` does not see the step from nothing.
    fn labels(&mut self, meter: &Meter, resource: &str, now: Timestamp) -> Labels<3> {
        let resources = self.resources.entry(meter.namespace.clone()).or_default();
        let (resource, is_new) = resources.admit(resource.to_owned(), OTHER.to_owned(), MOST_RESOURCES, now);
        if is_new {
            for state in states() {
                self.seconds.get_or_create_owned(&labels(&meter.namespace, &resource, state));
            }
        }
        labels(&meter.namespace, &resource, meter.state.map_or(FINISHED, TimeState::as_str))
    }

    fn drop_unused(&mut self, now: Timestamp) {
        self.resources.retain(|namespace, resources| {
            for resource in resources.take_unused(RETENTION, now) {
                for state in states() {
                    self.seconds.remove(&labels(namespace, &resource, state));
                }
            }
            !resources.is_empty()
        });
    }
}

fn states() -> impl Iterator<Item = &'static str> {
    TimeState::ALL.iter().map(|state| state.as_str()).chain([FINISHED])
}

fn labels(namespace: &str, resource: &str, state: &str) -> Labels<3> {
    [("job_namespace", namespace.to_owned()), ("resource", resource.to_owned()), ("state", state.to_owned())]
}

#[cfg(test)]
mod tests {
    use trainyard_api::common::Period;
    use trainyard_api::common::TimeState::{Queued, Recovering, Running, Stalled};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn job() -> JobMeta {
        JobMeta { namespace: "ns".to_owned(), ..JobMeta::default() }
    }

    /// Two GPUs, whose last 100 seconds of running are uncertain.
    fn usage(periods: &[(TimeState, i64)]) -> Usage {
        Usage {
            accelerators: [("gpu".to_owned(), 2)].into(),
            periods: periods.iter().map(|&(state, since)| Period::new(state, at(since))).collect(),
            ended: None,
            uncertain: Duration::from_secs(100),
        }
    }

    fn counted(accelerators: &mut Accelerators, now: i64) -> String {
        accelerators.refresh(at(now));
        let seconds = |state| accelerators.series.seconds.get(&labels("ns", "gpu", state)).map(|it| it.get());
        let counted = states().filter_map(|state| Some(format!("{state}={}", seconds(state).filter(|it| *it > 0.0)?)));
        counted.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_stall_is_counted_from_the_last_output_and_never_as_running() {
        let mut gpus = Accelerators::new(&mut Registry::default());
        gpus.observe(&job(), usage(&[(Queued, 0)]), at(0));
        gpus.observe(&job(), usage(&[(Queued, 0), (Running, 10)]), at(10));
        assert_eq!(counted(&mut gpus, 590), "queued=20 running=960");
        gpus.observe(&job(), usage(&[(Running, 10), (Stalled, 510), (Recovering, 600)]), at(600));
        gpus.observe(&job(), usage(&[(Recovering, 600), (Running, 605)]), at(605));
        let held_on = Usage { ended: Some(at(655)), ..usage(&[(Running, 605)]) };
        gpus.observe(&job(), held_on, at(655));
        gpus.close("", at(658));
        assert_eq!(counted(&mut gpus, 900), "queued=20 running=1100 stalled=180 recovering=10 finished=6");
        assert_eq!(counted(&mut gpus, 9000), "");
    }

    #[test]
    fn a_new_leader_counts_on_from_where_the_old_one_stopped() {
        let [mut old, mut new] = [(); 2].map(|()| Accelerators::new(&mut Registry::default()));
        old.observe(&job(), usage(&[(Running, 0)]), at(0));
        old.stop(at(300));
        new.observe(&job(), usage(&[(Running, 0)]), at(300));
        new.close("", at(500));
        assert_eq!([counted(&mut old, 500), counted(&mut new, 500)], ["running=400", "running=600"]);
    }

    #[test]
    fn a_namespace_has_series_for_only_so_many_resources() {
        let mut gpus = Accelerators::new(&mut Registry::default());
        let accelerators = (0..100).map(|number| (format!("example.com/{number}"), 1)).collect();
        gpus.observe(&job(), Usage { accelerators, ..usage(&[(Queued, 0)]) }, at(0));
        gpus.refresh(at(1));
        assert_eq!(gpus.series.now.get(&labels("ns", OTHER, "queued")).unwrap().get(), 92);
    }
}
