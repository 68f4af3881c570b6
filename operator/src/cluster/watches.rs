//! Runs the watches that the [`Coverage`] asks for.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use trainyard_engine::kinds::Kind;

use super::coverage::Coverage;
use super::shared::Shared;
use super::watch::{self, Status};
use super::watch_spec::WatchSpec;

/// The least time between the lists of one watch that passes ask for.
const RELIST_INTERVAL: Duration = Duration::from_mins(1);

pub struct Watches {
    shared: Arc<Shared>,
    coverage: Coverage,
    tasks: BTreeMap<WatchSpec, Task>,
    reporter: mpsc::UnboundedSender<(WatchSpec, Status)>,
    reports: mpsc::UnboundedReceiver<(WatchSpec, Status)>,
}

/// A running watch, which ends when this is dropped.
struct Task {
    handle: JoinHandle<()>,
    relist: Arc<Notify>,
    relisted: Option<Instant>,
}

impl Watches {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (reporter, reports) = mpsc::unbounded_channel();
        Self { shared, coverage: Coverage::default(), tasks: BTreeMap::new(), reporter, reports }
    }

    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Takes in what the watches have reported, and starts and stops watches. Tells whether a kind's service has
    /// started or resumed.
    pub fn update(&mut self, crds_changed: bool) -> bool {
        let changed = crds_changed || !self.reports.is_empty();
        let (mut cache, options) = (self.shared.cache.lock(), &self.shared.options);
        while let Ok((watch_spec, status)) = self.reports.try_recv() {
            self.coverage.set_status(watch_spec, status);
            if matches!(status, Status::Failing { denied: true, .. }) {
                cache.note_denied(watch_spec);
            }
        }
        if crds_changed {
            self.coverage.note_revisions(&options.kinds, |name| cache.crd_is_outdated(name));
            for watch_spec in
                self.coverage.follow_crds(&options.kinds, &options.settings, |name| cache.crd_is_ours(name))
            {
                self.tasks.remove(&watch_spec);
                cache.forget(watch_spec);
            }
        }
        for watch_spec in self.coverage.start_watch_specs(|kind| cache.jobs().any(|(_, job)| job.kind == kind)) {
            let task = self.spawn(watch_spec);
            self.tasks.insert(watch_spec, task);
        }
        changed && self.coverage.update_kinds()
    }

    /// Lists a kind's jobs and what they own again, except for watches that have just done so. Tells whether any will.
    pub fn relist(&mut self, kind: &Kind) -> bool {
        let mut any = false;
        for watch_spec in self.coverage.jobs_and_owned(kind) {
            let Some(task) = self.tasks.get_mut(&watch_spec) else { continue };
            if task.relisted.is_none_or(|time| time.elapsed() >= RELIST_INTERVAL) {
                task.relist.notify_one();
                (task.relisted, any) = (Some(Instant::now()), true);
            }
        }
        any
    }

    fn spawn(&self, watch_spec: WatchSpec) -> Task {
        let relist = Arc::new(Notify::new());
        let (shared, reporter, wanted) = (self.shared.clone(), self.reporter.clone(), relist.clone());
        let handle = tokio::spawn(async move {
            let report = |status| {
                // Nobody listens once the operator is stopping.
                let _ = reporter.send((watch_spec, status));
                shared.wake.notify_one();
            };
            // A watch that panics leaves the cache just as stale as one that returns.
            let _ = AssertUnwindSafe(watch::follow(&shared, watch_spec, &wanted, report)).catch_unwind().await;
            report(Status::Dead);
        });
        Task { handle, relist, relisted: None }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}
