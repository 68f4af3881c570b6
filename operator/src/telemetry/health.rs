use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long the main loop may go without a heartbeat.
const PATIENCE: Duration = Duration::from_mins(1);

/// What the probes answer.
#[derive(Debug)]
pub struct Health {
    ready: AtomicBool,
    /// There is none once the operator has failed.
    last_heartbeat: Mutex<Option<Instant>>,
}

impl Default for Health {
    fn default() -> Self {
        Self { ready: AtomicBool::new(false), last_heartbeat: Mutex::new(Some(Instant::now())) }
    }
}

impl Health {
    /// Notes that the main loop is running, and whether its watches let it serve every kind.
    pub fn heartbeat(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
        *self.last_heartbeat.lock() = Some(Instant::now());
    }

    /// Fails both probes at once, because only a restart can help.
    pub fn fail(&self) {
        self.ready.store(false, Ordering::Relaxed);
        *self.last_heartbeat.lock() = None;
    }

    /// The answer to `/readyz`.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// The answer to `/healthz`.
    pub fn is_alive(&self) -> bool {
        self.last_heartbeat.lock().is_some_and(|time| time.elapsed() < PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_without_a_heartbeat_is_dead_until_the_next_one() {
        let long_ago = Instant::now().checked_sub(PATIENCE).unwrap();
        let health = Health { last_heartbeat: Mutex::new(Some(long_ago)), ..Health::default() };
        assert!(!health.is_alive());
        health.heartbeat(true);
        assert!(health.is_alive());
    }
}
