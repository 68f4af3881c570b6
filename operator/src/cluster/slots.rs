//! The cap on requests in flight, which namespaces share fairly.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::fair::FairQueue;

/// A request that has had no answer for this long is stalled, most likely at an admission webhook. It keeps its slot,
/// and adds a spare one for namespaces that have next to none.
pub const STALLED_AFTER: Duration = Duration::from_millis(250);
/// In a lull, no more than this many requests are in flight, stalled ones aside.
const LULL: usize = 4;

#[derive(Debug)]
pub struct Slots {
    limit: usize,
    state: Mutex<State>,
    /// Notified of each change during a lull.
    quiet: Notify,
}

#[derive(Debug)]
struct State {
    queue: FairQueue<oneshot::Sender<()>>,
    stalled: usize,
    closed: bool,
}

/// A request's claim on a slot, which ends when this is dropped.
pub struct Slot<'a> {
    slots: &'a Slots,
    namespace: Arc<str>,
    grant: oneshot::Receiver<()>,
    granted: bool,
}

/// Counts a request as stalled until this is dropped.
struct Stall<'a>(&'a Slots);

impl Slots {
    pub fn new(limit: usize) -> Self {
        let state = State { queue: FairQueue::new(limit), stalled: 0, closed: false };
        Self { limit, state: Mutex::new(state), quiet: Notify::new() }
    }

    /// Waits for a slot. There is none once [`Slots::drain`] has been called.
    pub async fn acquire(&self, namespace: &str) -> Option<Slot<'_>> {
        let (sender, grant) = oneshot::channel();
        let mut slot = Slot { slots: self, namespace: namespace.into(), grant, granted: false };
        self.update(|state| state.queue.push(&slot.namespace, sender));
        (&mut slot.grant).await.ok()?;
        slot.granted = true;
        Some(slot)
    }

    /// Awaits the answer to a request that has a slot, and counts the request as stalled if that takes long.
    pub async fn await_answer<T>(&self, answer: impl Future<Output = T>) -> T {
        let mut answer = pin!(answer);
        if let Ok(answer) = timeout(STALLED_AFTER, &mut answer).await {
            return answer;
        }
        self.update(|state| state.stalled += 1);
        let _stall = Stall(self);
        answer.await
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().queue.is_full()
    }

    pub fn is_idle(&self) -> bool {
        self.state.lock().queue.taken() == 0
    }

    /// Waits until there is little real work.
    pub async fn lull(&self) {
        while !self.is_lull(&self.state.lock()) {
            self.quiet.notified().await;
        }
    }

    /// Gives out no more slots, and waits for the requests in flight.
    pub async fn drain(&self) {
        self.update(|state| state.closed = true);
        while !self.is_idle() {
            self.quiet.notified().await;
        }
    }

    fn is_lull(&self, state: &State) -> bool {
        state.queue.taken().saturating_sub(state.stalled) <= LULL.min(self.limit - 1)
    }

    /// Makes a change, and gives out the slots that are then free.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state.lock();
        change(state);
        while let Some((namespace, waiter)) = state.queue.pop(state.stalled) {
            if state.closed || waiter.send(()).is_err() {
                state.queue.release(&namespace);
            }
        }
        if self.is_lull(state) {
            self.quiet.notify_waiters();
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        // A request can be cancelled between being given a slot and noticing it.
        self.grant.close();
        if self.granted || self.grant.try_recv().is_ok() {
            self.slots.update(|state| state.queue.release(&self.namespace));
        }
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.stalled -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn only_a_stalled_request_lets_another_namespace_go_beyond_the_cap() {
        let slots = Slots::new(1);
        let _slot = slots.acquire("hangs").await;
        let mut other = pin!(slots.acquire("other"));
        assert!(poll!(&mut other).is_pending() && slots.lull().now_or_never().is_none());
        tokio::select! {
            () = slots.await_answer(std::future::pending()) => unreachable!(),
            () = async { drop(other.await.unwrap()); slots.lull().await } => {}
        }
    }

    #[tokio::test]
    async fn a_request_that_is_cancelled_while_it_waits_leaks_no_slot() {
        let slots = Slots::new(1);
        let first = slots.acquire("a").await;
        let [mut early, mut late] = [(); 2].map(|()| Box::pin(slots.acquire("a")));
        assert!(poll!(&mut early).is_pending() && poll!(&mut late).is_pending());
        drop(early);
        drop(first);
        assert!(slots.is_full());
        drop(late);
        assert!(slots.is_idle());
    }
}
