//! Logs an outage of the API server in two lines, however many requests fail meanwhile.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

/// Shorter outages are not logged. It is also how long a server that has just started is forgiven for refusing
/// requests, which it does until it has loaded its roles and CRDs.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct Outage(Mutex<State>);

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    None,
    Since(Instant),
    Reported(Instant),
    Ended(Instant),
}

impl Outage {
    pub fn note_no_answer(&self, why: impl std::fmt::Display) {
        let mut state = self.0.lock();
        match *state {
            State::None | State::Ended(_) => *state = State::Since(Instant::now()),
            State::Since(began) if began.elapsed() >= GRACE => {
                warn!("the API server is away, and the operator will carry on when it is back: {why}");
                *state = State::Reported(began);
            }
            State::Since(_) | State::Reported(_) => {}
        }
    }

    pub fn note_answer(&self) {
        let mut state = self.0.lock();
        match *state {
            State::Reported(began) => info!("the API server is back after {} s", began.elapsed().as_secs()),
            State::Since(_) => {}
            State::None | State::Ended(_) => return,
        }
        *state = State::Ended(Instant::now());
    }

    /// Whether there is an outage, or one that has only just ended.
    pub fn is_ongoing(&self) -> bool {
        match *self.0.lock() {
            State::None => false,
            State::Since(_) | State::Reported(_) => true,
            State::Ended(time) => time.elapsed() < GRACE,
        }
    }
}
