//! Events on jobs. They wait for a lull in the real work, and are dropped when too many wait.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tracing::debug;
use trainyard_engine::blueprint::JobMeta;
use trainyard_engine::event::Event;
use trainyard_engine::kinds::{Kind, StoredJob};
use trainyard_engine::resource::EVENT;
use trainyard_engine::text::capped;

use super::call::{Call, Server, Verb};
use super::client::Client;
use super::slots::STALLED_AFTER;

const CAPACITY: usize = 1024;
/// Room that only warnings may take.
const RESERVE: usize = 256;

/// The Events that have yet to be sent.
#[derive(Default)]
pub struct Outbox {
    backlog: Mutex<Backlog<PendingEvent>>,
    posted: Notify,
}

struct PendingEvent {
    kind: &'static Kind,
    job: Arc<JobMeta>,
    event: Event,
    time: Timestamp,
}

/// Namespaces take turns, and each sends one item at a time, in order.
struct Backlog<T>(VecDeque<Lane<T>>);

struct Lane<T> {
    namespace: String,
    waiting: VecDeque<T>,
    sending: bool,
}

impl Outbox {
    pub fn post(&self, job: &StoredJob, event: Event) {
        let capacity = if event.warning { CAPACITY } else { CAPACITY - RESERVE };
        let pending = PendingEvent { kind: job.kind, job: job.meta.clone(), event, time: Timestamp::now() };
        self.backlog.lock().push(&job.meta.namespace, pending, capacity);
        self.posted.notify_one();
    }

    /// Sends one Event at a time, but does not let one that stalls hold up other namespaces.
    pub async fn publish(&self, client: &Client) -> Infallible {
        let (mut sending, mut next_start, mut serial) = (FuturesUnordered::new(), Instant::now(), 0);
        loop {
            tokio::select! {
                Some(namespace) = sending.next() => {
                    let namespace: String = namespace;
                    self.backlog.lock().sent(&namespace);
                    next_start = Instant::now();
                }
                pending = self.next(client, next_start) => {
                    // Names sort by time, so that Events of one second are listed in their order.
                    serial = pending.time.as_nanosecond().max(serial + 1);
                    sending.push(pending.send(client, serial));
                    next_start = Instant::now() + STALLED_AFTER;
                }
            }
        }
    }

    async fn next(&self, client: &Client, not_before: Instant) -> PendingEvent {
        sleep_until(not_before).await;
        loop {
            client.slots.lull().await;
            if let Some(pending) = self.backlog.lock().pop() {
                return pending;
            }
            self.posted.notified().await;
        }
    }
}

impl PendingEvent {
    /// Returns its namespace.
    async fn send(self, client: &Client, serial: i128) -> String {
        let Self { kind, job, event, time } = self;
        let name = format!("{}.{serial:x}", job.name);
        let body = json!({
            "apiVersion": EVENT.api_version,
            "kind": EVENT.kind,
            "metadata": { "name": name },
            "involvedObject": {
                "apiVersion": kind.resource.api_version,
                "kind": kind.resource.kind,
                "namespace": job.namespace,
                "name": job.name,
                "uid": job.uid,
            },
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": capped(&event.message),
            "source": { "component": kind.behaviour.component },
            "reportingComponent": kind.behaviour.component,
            "firstTimestamp": Time(time),
            "lastTimestamp": Time(time),
            "count": 1,
        });
        let (kind, namespace) = (kind.resource.kind, job.namespace.clone());
        let call = Call { verb: Verb::Create(body), resource: EVENT, namespace: namespace.clone(), name };
        if let Err(failure) = client.send(call).await {
            debug!(kind, namespace, job = job.name, "an event was lost: {failure}");
        }
        namespace
    }
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Backlog<T> {
    /// If `capacity` items wait already, the namespace with the most of them loses its newest.
    fn push(&mut self, namespace: &str, item: T, capacity: usize) {
        let is_full = self.0.iter().map(|lane| lane.waiting.len()).sum::<usize>() >= capacity;
        if !self.0.iter().any(|lane| lane.namespace == namespace) {
            self.0.push_back(Lane { namespace: namespace.to_owned(), waiting: VecDeque::new(), sending: false });
        }
        if let Some(lane) = self.0.iter_mut().find(|lane| lane.namespace == namespace) {
            lane.waiting.push_back(item);
        }
        if is_full && let Some(longest) = self.0.iter_mut().max_by_key(|lane| lane.waiting.len()) {
            longest.waiting.pop_back();
            self.drop_idle_lanes();
        }
    }

    fn pop(&mut self) -> Option<T> {
        let mut lane = self.0.remove(self.0.iter().position(|lane| !lane.sending)?)?;
        let item = lane.waiting.pop_front();
        self.0.push_back(Lane { sending: true, ..lane });
        item
    }

    fn sent(&mut self, namespace: &str) {
        if let Some(lane) = self.0.iter_mut().find(|lane| lane.namespace == namespace) {
            lane.sending = false;
        }
        self.drop_idle_lanes();
    }

    fn drop_idle_lanes(&mut self) {
        self.0.retain(|lane| lane.sending || !lane.waiting.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_whose_events_hang_takes_neither_the_turn_nor_the_room_of_another() {
        let mut backlog = Backlog::default();
        (0..10).for_each(|number| backlog.push("hangs", number, 4));
        backlog.push("other", 100, 4);
        assert_eq!([backlog.pop(), backlog.pop(), backlog.pop()], [Some(0), Some(100), None]);
        let after_an_answer = || {
            backlog.sent("hangs");
            backlog.pop()
        };
        assert_eq!(std::iter::from_fn(after_an_answer).collect::<Vec<_>>(), [1, 2]);
    }
}
