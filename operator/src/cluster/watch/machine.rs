//! What a watch does next, as a pure function of what its last request brought.
//!
//! ```text
//! Listing ---> Opening ---> Streaming --- closed ---> Opening
//!    ^            ^             |
//!    |            |             +--- failed, or closed in silence ---> Checking --- went back ---> Dead
//!    |            +-------------|-----------------------------------------+
//!    +--- version expired ------+
//! ```

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A `Retry-After` is obeyed up to this time.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

/// One watch's progress through lists and streams.
#[derive(Debug)]
pub struct Machine {
    state: State,
    status: Status,
    /// Whether changes may be missed. Such a watch lists once at most, and after a gap goes on from the present.
    lossy: bool,
    listed: bool,
    /// The `resourceVersion` up to which every change has been seen.
    version: u64,
    /// How many requests have been repeated since a stream last proved stable.
    retries: u32,
    /// When the first request failed since a stream last proved stable.
    failing_since: Option<Instant>,
}

/// Which request is due or under way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Listing every object.
    Listing,
    /// Asking for the cluster's version. If etcd was restored, a watch from a version in its future would wait in
    /// silence.
    Checking { skip_gap: bool },
    /// Asking for a stream. `checked` is the cluster's version, if that was asked for just before.
    Opening { checked: Option<u64> },
    /// Reading a stream.
    Streaming { checked: Option<u64>, heard: bool, stable: bool },
    /// The cluster has gone back to an earlier state, so the cache can never be trusted again.
    Dead,
}

/// How far the cache can be trusted for a watch's objects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// No stream has opened yet, and no request has failed.
    Starting,
    /// The cache follows the cluster.
    Watching,
    /// A request has failed, and no stream has opened since.
    Failing {
        since: Instant,
        /// Whether the objects have ever been listed.
        listed: bool,
        /// Whether their type is forbidden or not served.
        denied: bool,
    },
    /// See [`State::Dead`].
    Dead,
}

/// What a request brought.
#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// A complete list, with its version.
    Listed(u64),
    /// The cluster's version.
    Checked(u64),
    /// The server has accepted the watch.
    Opened,
    /// A change or a bookmark, with its version.
    Advanced(u64),
    /// The stream has been open long enough to count as working.
    Stable,
    /// The server ended the stream without an error.
    Closed,
    /// An error, as a reply or inside a stream. There is no code if no answer came.
    Failed { code: Option<u16>, retry_after: Option<Duration> },
    /// Live reads show that the cache is behind.
    RelistWanted,
}

impl Machine {
    pub fn new(lossy: bool) -> Self {
        let (state, status) = (State::Listing, Status::Starting);
        Self { state, status, lossy, listed: false, version: 0, retries: 0, failing_since: None }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn status(&self) -> Status {
        self.status
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// Whether an earlier request has had to be repeated too. A stream that breaks once is no news.
    pub fn is_retrying(&self) -> bool {
        self.retries > 1
    }

    /// Moves to the next state, and returns how long to pause before its request.
    pub fn step(&mut self, input: Input, now: Instant) -> Duration {
        match (input, &mut self.state) {
            (Input::Listed(version) | Input::Checked(version), _) if version < self.version && !self.lossy => {
                (self.state, self.status) = (State::Dead, Status::Dead);
            }
            (Input::Listed(version), State::Listing) => {
                (self.version, self.listed) = (version, true);
                self.state = State::Opening { checked: None };
            }
            (Input::Checked(version), &mut State::Checking { skip_gap }) => {
                if skip_gap || version < self.version {
                    self.version = version;
                }
                self.state = State::Opening { checked: Some(version) };
            }
            (Input::Opened, &mut State::Opening { checked }) => {
                self.state = State::Streaming { checked, heard: false, stable: false };
                self.status = Status::Watching;
            }
            (Input::Advanced(version), State::Streaming { heard, .. }) => (self.version, *heard) = (version, true),
            (Input::Stable, State::Streaming { stable, .. }) => {
                *stable = true;
                (self.retries, self.failing_since) = (0, None);
            }
            (Input::Closed, &mut State::Streaming { checked, heard, stable }) => {
                return self.renew(checked, heard, stable);
            }
            (Input::Failed { code, retry_after }, _) => {
                self.fail(code, now);
                return self.back_off().max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER));
            }
            (Input::RelistWanted, _) => self.start_over(),
            // No request brings these in this state.
            (
                Input::Listed(_)
                | Input::Checked(_)
                | Input::Opened
                | Input::Advanced(_)
                | Input::Stable
                | Input::Closed,
                _,
            ) => {}
        }
        Duration::ZERO
    }

    fn renew(&mut self, checked: Option<u64>, heard: bool, stable: bool) -> Duration {
        // A type without a watch cache gets no bookmarks, so etcd would compact its version away. A stream that ran its
        // course has brought all that came before it, unless it lagged, which only a lossy watch can risk.
        if self.lossy && stable {
            self.version = self.version.max(checked.unwrap_or_default());
        }
        self.state = if heard { State::Opening { checked: None } } else { State::Checking { skip_gap: false } };
        if stable { Duration::ZERO } else { self.back_off() }
    }

    fn fail(&mut self, code: Option<u16>, now: Instant) {
        match (code, self.state) {
            // 410 is a version that has expired. 504 is a server that has not caught up with it, which a list waits for.
            (Some(410 | 504), _) | (_, State::Listing) => self.start_over(),
            (_, State::Checking { .. } | State::Dead) => {}
            (_, State::Opening { .. } | State::Streaming { .. }) => self.state = State::Checking { skip_gap: false },
        }
        if code != Some(410) {
            let since = *self.failing_since.get_or_insert(now);
            self.status = Status::Failing { since, listed: self.listed, denied: matches!(code, Some(403 | 404)) };
        }
    }

    fn start_over(&mut self) {
        self.state = if self.lossy { State::Checking { skip_gap: true } } else { State::Listing };
    }

    fn back_off(&mut self) -> Duration {
        let pause = SHORTEST_PAUSE.saturating_mul(2_u32.saturating_pow(self.retries));
        self.retries = self.retries.saturating_add(1);
        pause.min(LONGEST_PAUSE)
    }
}
