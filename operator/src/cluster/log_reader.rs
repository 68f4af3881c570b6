//! Reads of pods' logs. They run apart from passes and on a budget of their own, so a kubelet that does not answer holds
//! up no write.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{debug, warn};
use trainyard_engine::blueprint::JobMeta;
use trainyard_engine::kinds::Kind;
use trainyard_engine::logs::{Answer, LogRead};
use trainyard_engine::resource::POD;

use super::call::RequestError;
use super::client::{self, Client};
use super::slots::Slots;

/// The slots are shared among nodes as others are among namespaces, so a silent node cannot take them all.
const MOST_IN_FLIGHT: usize = 16;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// The reads that no job has asked for stay under ten a second, however many jobs there are.
const ROUTINE_SPACING: Duration = Duration::from_millis(110);

pub struct LogReader {
    slots: Slots,
    next_routine_turn: Mutex<Instant>,
    has_warned: AtomicBool,
}

impl Default for LogReader {
    fn default() -> Self {
        let (slots, next_routine_turn) = (Slots::new(MOST_IN_FLIGHT), Mutex::new(Instant::now()));
        Self { slots, next_routine_turn, has_warned: AtomicBool::new(false) }
    }
}

impl LogReader {
    /// Waits until a read may be sent.
    pub async fn wait_for_turn(&self, read: &LogRead) {
        if read.is_routine {
            let turn = {
                let mut next = self.next_routine_turn.lock();
                let turn = (*next).max(Instant::now());
                *next = turn + ROUTINE_SPACING;
                turn
            };
            sleep_until(turn).await;
        }
    }

    pub async fn read(&self, client: &Client, kind: &Kind, job: &JobMeta, read: &LogRead) -> Answer {
        let (kind, namespace) = (kind.resource.kind, &job.namespace);
        let Some(_slot) = self.slots.acquire(&read.node).await else { return Answer::UNREADABLE };
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(read.parameters()).finish();
        let url = format!("{}/{}/log?{query}", client::collection(POD, namespace), client::escaped(&read.pod));
        // This future is large, and only the few reads that have a slot need it.
        let request = Box::pin(self.slots.await_answer(client.read_log(&url, read.most_bytes())));
        let timed_out = |_| Err(RequestError::Unanswered("the kubelet did not answer in time".to_owned()));
        match timeout(READ_TIMEOUT, request).await.unwrap_or_else(timed_out) {
            Ok(reply) => {
                // A job's own pattern can be slow, and the operator has one thread for all other work.
                let read = read.clone();
                tokio::task::spawn_blocking(move || read.answer(&reply)).await.unwrap_or(Answer::UNREADABLE)
            }
            Err(error) if error.code() == Some(403) => {
                if !self.has_warned.swap(true, Ordering::Relaxed) {
                    warn!("logs cannot be read, so hangs go unseen; grant get on pods/log, or pass --read-logs=false");
                }
                Answer::FORBIDDEN
            }
            Err(error) => {
                debug!(kind, namespace, job = job.name, pod = read.pod, "cannot read its log: {error}");
                Answer::UNREADABLE
            }
        }
    }
}
