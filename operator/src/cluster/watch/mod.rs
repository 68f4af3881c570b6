//! Lists and watches that keep the cache in step with the cluster. The [`Machine`] decides, and this file makes its
//! requests.
//!
//! kube's watcher is not used here: it hides a list's `resourceVersion`, which the cache needs to tell a vanished
//! object from one that we have just created, and it fails a whole page on one object that it cannot decode.

mod machine;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tracing::{debug, error, info, warn};

pub use self::machine::Status;
use self::machine::{Input, Machine, State};
use super::cache::Change;
use super::call::RequestError;
use super::client::{self, Accept, ReadError, escaped};
use super::shared::Shared;
use super::watch_spec::{Topic, WatchSpec};
use super::wire::{Frame, Frames, Page};

/// Small, because a page is held whole, and a pod's `TF_CONFIG` can have 128 KiB.
const PAGE: u32 = 200;
/// The server is asked to end each stream after this time. That end is a sign of life even where no bookmarks come.
const STREAM_SECONDS: u64 = 60;
/// A stream that brings nothing for this long, not even its end, has a dead connection.
const SILENCE: Duration = Duration::from_secs(STREAM_SECONDS + 15);
/// A stream that stays open for this long has worked, however it ends.
const STABLE_AFTER: Duration = Duration::from_secs(5);

/// Keeps the cache in step with one watch, and calls `report` after each request. It lists again whenever `relist` is
/// notified, and returns only if the cache can no longer be trusted.
pub async fn follow(shared: &Shared, spec: WatchSpec, relist: &Notify, report: impl Fn(Status)) {
    let machine = Machine::new(spec.is_lossy());
    let mut watch = Watch { shared, spec, relist, report, machine, warned_of: None };
    loop {
        let result = match watch.machine.state() {
            State::Listing => watch.list().await.map(Input::Listed),
            State::Checking { .. } => watch.cluster_version().await.map(Input::Checked),
            State::Opening { .. } | State::Streaming { .. } => watch.stream().await,
            State::Dead => {
                return error!(kind = spec.resource.kind, "the cluster has gone back to an earlier state");
            }
        };
        let pause = match result {
            Ok(input) => watch.step(input),
            Err(error) => watch.fail(error),
        };
        (watch.report)(watch.machine.status());
        if !pause.is_zero() {
            sleep(pause).await;
        }
    }
}

struct Watch<'a, R> {
    shared: &'a Shared,
    spec: WatchSpec,
    relist: &'a Notify,
    report: R,
    machine: Machine,
    /// The failure that was last logged, until a stream is stable again.
    warned_of: Option<RequestError>,
}

impl<R: Fn(Status)> Watch<'_, R> {
    fn step(&mut self, input: Input) -> Duration {
        self.machine.step(input, Instant::now())
    }

    fn fail(&mut self, ReadError { failure, retry_after }: ReadError) -> Duration {
        let (kind, code) = (self.spec.resource.kind, failure.code());
        let pause = self.step(Input::Failed { code, retry_after });
        let is_repeat = self.warned_of.as_ref().is_some_and(|earlier| earlier.code() == code);
        // An outage is logged once for all watches.
        if self.machine.is_retrying() && !is_repeat && !self.shared.client.is_in_outage() {
            warn!(kind, "cannot watch, and will keep trying: {failure}");
            self.warned_of = Some(failure);
        } else {
            debug!(kind, "the watch was interrupted: {failure}");
        }
        pause
    }

    /// Returns the list's version.
    async fn list(&mut self) -> Result<u64, ReadError> {
        let first = format!("{}limit={PAGE}", self.selected_url());
        let (mut uids, mut next) = (HashSet::new(), first.clone());
        loop {
            let body = self.shared.client.list(&next, self.accept()).await?;
            let Page { version, token, items } = Page::of(&body)?;
            uids.extend(items.into_iter().filter_map(|item| self.apply(Change::Listed(item))).map(|(uid, _)| uid));
            if token.is_empty() {
                self.apply(Change::ListEnded { version, uids: &uids });
                return Ok(version);
            }
            next = format!("{first}&continue={}", escaped(&token));
        }
    }

    /// Lists one object. With a selector, the server might have to read every object to find one that matches.
    async fn cluster_version(&mut self) -> Result<u64, ReadError> {
        let (url, accept) = (format!("{}?limit=1", self.collection_url()), Accept { metadata: true, protobuf: false });
        Ok(Page::of(&self.shared.client.list(&url, accept).await?)?.version)
    }

    /// Opens a stream and reads it, and returns why it ended.
    async fn stream(&mut self) -> Result<Input, ReadError> {
        let (url, version) = (self.selected_url(), self.machine.version());
        let url =
            format!("{url}watch=1&allowWatchBookmarks=true&timeoutSeconds={STREAM_SECONDS}&resourceVersion={version}");
        let mut stream = self.shared.client.watch(&url, self.accept(), SILENCE).await?;
        self.step(Input::Opened);
        (self.report)(self.machine.status());

        let (mut frames, mut probation) = (Frames::default(), pin!(sleep(STABLE_AFTER)));
        loop {
            let is_stable = matches!(self.machine.state(), State::Streaming { stable: true, .. });
            tokio::select! {
                piece = stream.next_piece() => {
                    let Some(piece) = piece? else { return Ok(Input::Closed) };
                    frames.push(&piece);
                    while let Some(frame) = frames.pop() {
                        self.take_frame(&frame)?;
                    }
                }
                () = &mut probation, if !is_stable => {
                    self.step(Input::Stable);
                    if self.warned_of.take().is_some() {
                        info!(kind = self.spec.resource.kind, "watching again");
                    }
                }
                () = self.relist.notified() => return Ok(Input::RelistWanted),
            }
        }
    }

    fn take_frame(&mut self, frame: &Frame) -> Result<(), ReadError> {
        let (type_, object) = frame.event()?;
        let version = match type_.as_str() {
            "ADDED" | "MODIFIED" => self.apply(Change::Put(object)).map(|(_, version)| version),
            "DELETED" => self.apply(Change::Deleted(object)).map(|(_, version)| version),
            "BOOKMARK" => Some(object.metadata()?.version()),
            _ => return Err(object.error_status()?.into()),
        };
        if let Some(version) = version {
            self.step(Input::Advanced(version));
        }
        Ok(())
    }

    /// Returns the object's UID and version, unless it cannot be decoded.
    fn apply(&self, change: Change<'_>) -> Option<(String, u64)> {
        let mut cache = self.shared.cache.lock();
        let applied = cache.apply(self.spec, change);
        if cache.has_news() {
            self.shared.wake.notify_one();
        }
        let kind = self.spec.resource.kind;
        applied.inspect_err(|error| warn!(kind, "skipping an object that cannot be decoded: {error}")).ok()
    }

    fn collection_url(&self) -> String {
        let namespace = if self.spec.topic == Topic::ClusterInfo { "" } else { &self.shared.options.namespace };
        client::collection(self.spec.resource, namespace)
    }

    /// The URL of the watch's objects, ready for more parameters.
    fn selected_url(&self) -> String {
        let collection = self.collection_url();
        match self.spec.topic {
            Topic::Owned(label) => format!("{collection}?labelSelector={}&", escaped(label)),
            Topic::Events(fields) => format!("{collection}?fieldSelector={}&", escaped(fields)),
            Topic::Jobs | Topic::Requests | Topic::ClusterInfo => format!("{collection}?"),
        }
    }

    fn accept(&self) -> Accept {
        Accept { metadata: self.spec.is_metadata_only(), protobuf: self.spec.takes_protobuf() }
    }
}
