//! Which watches should run, and which kinds they let the operator serve. Nothing here does I/O but log.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};
use trainyard_engine::kinds::{Kind, MPI_JOB, Settings};
use trainyard_engine::resource::WORKLOAD;

use super::watch::Status;
use super::watch_spec::{Need, Topic, WatchSpec};

/// How long a required watch may fail before the operator counts as blind.
const BLIND_AFTER: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Coverage {
    /// The enabled kinds whose CRD is installed.
    kinds: Vec<InstalledKind>,
    /// Every watch that should run. One that waits for its turn to start has no status.
    watch_specs: BTreeMap<WatchSpec, Option<Status>>,
    /// The kinds whose CRD is older than the operator.
    outdated: Vec<&'static Kind>,
}

#[derive(Debug)]
struct InstalledKind {
    kind: &'static Kind,
    service: Service,
    needs: BTreeMap<WatchSpec, Need>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Service {
    /// Its CRD is another operator's.
    Foreign,
    /// What it needs has not all been listed yet.
    Starting,
    Serving,
    /// It has been served, and a watch that it needs is interrupted or new.
    Paused,
}

impl Default for Coverage {
    fn default() -> Self {
        Self { kinds: Vec::new(), watch_specs: [(WatchSpec::CRDS, None)].into(), outdated: Vec::new() }
    }
}

impl Coverage {
    /// Warns once of each of our CRDs that is older than the operator, since the API server drops the fields that it lacks.
    pub fn note_revisions(&mut self, enabled: &[&'static Kind], crd_is_outdated: impl Fn(&str) -> bool) {
        let is_outdated = |kind: &&Kind| crd_is_outdated(&kind.resource.crd_name());
        let known = std::mem::replace(&mut self.outdated, enabled.iter().copied().filter(is_outdated).collect());
        for kind in self.outdated.iter().filter(|kind| !known.contains(kind)) {
            // The command would drop MPIJob's v2beta1, but no revision that has that version is out of date yet.
            let crd = kind.resource.crd_name();
            warn!(
                kind = kind.resource.kind,
                "the CRD {crd} is older than this operator, so newer fields such as supervision are dropped; to update \
                 it, run: trainyard crds {crd} | kubectl apply --server-side --force-conflicts -f -"
            );
        }
    }

    /// Serves exactly the enabled kinds whose CRD is ours, and returns the watches that are no longer needed.
    ///
    /// `crd_is_ours` has no answer for a CRD that is not installed.
    pub fn follow_crds(
        &mut self,
        enabled: &[&'static Kind],
        settings: &Settings,
        crd_is_ours: impl Fn(&str) -> Option<bool>,
    ) -> Vec<WatchSpec> {
        let earlier = std::mem::take(&mut self.kinds);
        for &kind in enabled {
            let Some(ours) = crd_is_ours(&kind.resource.crd_name()) else { continue };
            let before = earlier.iter().find(|it| it.kind == kind).map(|it| it.service);
            if ours {
                let mut watch_specs = WatchSpec::of_kind(kind, settings, |name| crd_is_ours(name).is_some());
                watch_specs.insert(WatchSpec::CRDS);
                let has_kueue = watch_specs.iter().any(|watch_spec| watch_spec.resource == WORKLOAD);
                let needs = watch_specs
                    .into_iter()
                    .map(|watch_spec| (watch_spec, watch_spec.need(kind, settings, has_kueue)))
                    .collect();
                let service = before.filter(|it| *it != Service::Foreign).unwrap_or(Service::Starting);
                self.kinds.push(InstalledKind { kind, service, needs });
            } else {
                if before != Some(Service::Foreign) {
                    log_foreign(kind);
                }
                self.kinds.push(InstalledKind { kind, service: Service::Foreign, needs: BTreeMap::new() });
            }
        }
        for &watch_spec in self.kinds.iter().flat_map(|it| it.needs.keys()) {
            self.watch_specs.entry(watch_spec).or_default();
        }
        let is_needed = |watch_spec: &WatchSpec| {
            *watch_spec == WatchSpec::CRDS || self.kinds.iter().any(|it| it.needs.contains_key(watch_spec))
        };
        self.watch_specs
            .extract_if(.., |watch_spec, _| !is_needed(watch_spec))
            .map(|(watch_spec, _)| watch_spec)
            .collect()
    }

    /// Returns the watches whose turn it is to start.
    ///
    /// What jobs own is listed first for the kinds that have jobs, since even an empty list can make the API server
    /// read every pod there is. Events come last too, because only those about known jobs are kept.
    pub fn start_watch_specs(&mut self, has_jobs: impl Fn(&Kind) -> bool) -> Vec<WatchSpec> {
        let mut due: Vec<_> =
            self.watch_specs.iter().filter(|(_, status)| status.is_none()).map(|(watch_spec, _)| *watch_spec).collect();
        if due.is_empty() {
            return due;
        }
        let in_use: Vec<_> = self.kinds.iter().filter(|it| has_jobs(it.kind)).collect();
        let is_urgent = |watch_spec: &WatchSpec| match watch_spec.topic {
            Topic::Owned(_) => in_use.iter().any(|it| it.needs.contains_key(watch_spec)),
            Topic::Events(_) => false,
            Topic::Jobs | Topic::Requests | Topic::ClusterInfo => true,
        };
        if due.iter().any(is_urgent) || self.required().any(|status| status == Status::Starting) {
            due.retain(is_urgent);
        }
        self.watch_specs.extend(due.iter().map(|watch_spec| (*watch_spec, Some(Status::Starting))));
        due
    }

    pub fn set_status(&mut self, watch_spec: WatchSpec, status: Status) {
        self.watch_specs.entry(watch_spec).and_modify(|held| *held = Some(status));
    }

    /// Starts and pauses kinds as their watches allow, and tells whether any has started or resumed.
    pub fn update_kinds(&mut self) -> bool {
        let mut any_resumed = false;
        for InstalledKind { kind, service, needs } in &mut self.kinds {
            let is_covered = needs
                .iter()
                .all(|(watch_spec, need)| is_met(*need, self.watch_specs.get(watch_spec).copied().flatten()));
            match *service {
                Service::Starting | Service::Paused if is_covered => {
                    if *service == Service::Starting {
                        info!(kind = kind.resource.kind, "serving {}", kind.resource.crd_name());
                    }
                    (*service, any_resumed) = (Service::Serving, true);
                }
                Service::Serving if !is_covered => *service = Service::Paused,
                Service::Foreign | Service::Starting | Service::Serving | Service::Paused => {}
            }
        }
        any_resumed
    }

    /// Whether this kind's jobs may have passes now.
    pub fn serves(&self, kind: &Kind) -> bool {
        self.kinds.iter().any(|it| it.kind == kind && it.service == Service::Serving)
    }

    /// The watches of a kind's jobs and of what they own.
    pub fn jobs_and_owned(&self, kind: &Kind) -> impl Iterator<Item = WatchSpec> {
        let watch_specs = self.kinds.iter().filter(move |it| it.kind == kind).flat_map(|it| it.needs.keys().copied());
        watch_specs.filter(|watch_spec| matches!(watch_spec.topic, Topic::Jobs | Topic::Owned(_)))
    }

    /// Whether every kind has been served, and the operator has not gone blind since.
    pub fn is_ready(&self, now: Instant) -> bool {
        let crds = self.watch_specs.get(&WatchSpec::CRDS).copied().flatten();
        let knows_crds = matches!(crds, Some(Status::Watching | Status::Failing { listed: true, .. }));
        knows_crds && self.kinds.iter().all(|it| it.service != Service::Starting) && !self.is_blind(now)
    }

    /// Whether a required watch has kept failing.
    pub fn is_blind(&self, now: Instant) -> bool {
        self.required().any(|status| matches!(status, Status::Failing { since, .. } if now >= since + BLIND_AFTER))
    }

    /// Whether a watch has ended for good.
    pub fn is_dead(&self) -> bool {
        self.watch_specs.values().any(|status| *status == Some(Status::Dead))
    }

    fn required(&self) -> impl Iterator<Item = Status> {
        self.watch_specs.iter().filter(|(watch_spec, _)| !watch_spec.is_optional()).filter_map(|(_, status)| *status)
    }
}

fn is_met(need: Need, status: Option<Status>) -> bool {
    match (need, status) {
        (Need::Nothing, _) | (_, Some(Status::Watching)) | (Need::Tried, Some(Status::Failing { .. })) => true,
        (Need::Listed, Some(Status::Failing { listed, denied, .. })) => listed || denied,
        (Need::Current, Some(Status::Failing { .. })) | (_, None | Some(Status::Starting | Status::Dead)) => false,
    }
}

fn log_foreign(kind: &Kind) {
    let crd = kind.resource.crd_name();
    let caveat = if kind == &MPI_JOB { " (if that is mpi-operator, follow docs/migration.md instead)" } else { "" };
    info!(
        kind = kind.resource.kind,
        "not serving {crd}, whose CRD is another operator's{caveat}; to hand it over, stop that operator and run: \
         trainyard crds {crd} | kubectl apply --server-side --force-conflicts -f -"
    );
}

#[cfg(test)]
mod tests {
    use trainyard_engine::kinds::KINDS;
    use trainyard_engine::resource::{
        COSCHEDULING_POD_GROUP, EVENT, POD, PRIORITY_CLASS, Resource, VOLCANO_COMMAND, VOLCANO_POD_GROUP, VOLCANO_QUEUE,
    };

    use super::*;

    /// Every CRD is installed, and every watch works but those of one type.
    fn coverage(gang_scheduler: Option<&str>, odd: &Resource, status: Status) -> Coverage {
        let settings = Settings { gang_scheduler: gang_scheduler.map(str::to_owned), ..Settings::default() };
        let mut coverage = Coverage::default();
        coverage.follow_crds(KINDS, &settings, |name| (odd == WORKLOAD || name != WORKLOAD.crd_name()).then_some(true));
        for _ in 0..2 {
            for watch_spec in coverage.start_watch_specs(|_| false) {
                coverage.set_status(watch_spec, if watch_spec.resource == odd { status } else { Status::Watching });
            }
        }
        coverage.update_kinds();
        coverage
    }

    fn waiting(coverage: &Coverage) -> Vec<&'static str> {
        KINDS.iter().filter(|kind| !coverage.serves(kind)).map(|kind| kind.behaviour.framework).collect()
    }

    fn failing(listed: bool, denied: bool) -> Status {
        Status::Failing { since: Instant::now(), listed, denied }
    }

    #[test]
    fn an_optional_watch_holds_up_only_the_kinds_that_it_could_mislead() {
        let (all, timed_out): (Vec<_>, _) =
            (KINDS.iter().map(|kind| kind.behaviour.framework).collect(), failing(false, false));
        for (gang_scheduler, resource, status, expected) in [
            (Some("volcano"), EVENT, Status::Starting, &[][..]),
            (Some("volcano"), EVENT, timed_out, &[]),
            (Some("volcano"), PRIORITY_CLASS, timed_out, &[]),
            (None, PRIORITY_CLASS, Status::Starting, &["volcano"]),
            (None, VOLCANO_COMMAND, Status::Starting, &["volcano"]),
            (None, VOLCANO_COMMAND, timed_out, &[]),
            (Some("volcano"), VOLCANO_QUEUE, timed_out, &["volcano"]),
            (None, VOLCANO_QUEUE, failing(false, true), &[]),
            (None, VOLCANO_POD_GROUP, timed_out, &["volcano"]),
            (Some("volcano"), VOLCANO_POD_GROUP, timed_out, &all),
            (Some("volcano"), VOLCANO_POD_GROUP, failing(true, false), &[]),
            (Some("volcano"), COSCHEDULING_POD_GROUP, timed_out, &[]),
            (None, WORKLOAD, Status::Starting, &all),
            (None, WORKLOAD, timed_out, &[]),
            (None, WORKLOAD, failing(false, true), &[]),
        ] {
            let coverage = coverage(gang_scheduler, resource, status);
            assert_eq!(waiting(&coverage), expected, "{gang_scheduler:?} {resource:?} {status:?}");
            assert_eq!(coverage.is_ready(Instant::now() + BLIND_AFTER), expected.is_empty());
        }
    }

    #[test]
    fn a_required_watch_that_fails_pauses_its_kinds_at_once_and_ends_readiness_if_it_lasts() {
        let mut coverage = coverage(None, POD, Status::Watching);
        let dask = KINDS.iter().find(|kind| kind.behaviour.framework == "dask").unwrap();
        let pods = coverage.jobs_and_owned(dask).find(|watch_spec| watch_spec.resource == POD).unwrap();
        coverage.set_status(pods, failing(true, true));
        assert!(!coverage.update_kinds());
        assert_eq!(waiting(&coverage), ["dask"]);
        assert!(coverage.is_ready(Instant::now()));
        assert!(!coverage.is_ready(Instant::now() + BLIND_AFTER));

        coverage.set_status(pods, Status::Watching);
        assert!(coverage.update_kinds());
        assert!(coverage.serves(dask) && coverage.is_ready(Instant::now() + BLIND_AFTER));
    }
}
