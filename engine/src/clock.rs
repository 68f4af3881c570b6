//! The time of one pass.

use std::cell::Cell;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

/// Asking whether a time has come sets an alarm for it, so no deadline can lack its wake-up.
pub struct Clock {
    pub now: Timestamp,
    alarm: Cell<Option<Timestamp>>,
    latest_expiry: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, alarm: Cell::new(None), latest_expiry: Cell::new(None) }
    }

    pub fn reached(&self, time: Timestamp) -> bool {
        if time > self.now {
            self.alarm.set(Some(self.alarm.get().map_or(time, |alarm| alarm.min(time))));
        }
        time <= self.now
    }

    /// Whether a wait is over.
    pub fn elapsed(&self, since: Timestamp, wait: Duration) -> bool {
        self.reached(after(since, wait))
    }

    /// Whether a time-out has run out. Something may have happened in time that the cache has not shown yet, so the
    /// plan then holds only once a live read has confirmed the cache.
    pub fn expired(&self, since: Timestamp, timeout: Duration) -> bool {
        let expiry = after(since, timeout);
        let expired = self.reached(expiry);
        if expired {
            self.latest_expiry.set(self.latest_expiry.get().max(Some(expiry)));
        }
        expired
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarm.get()
    }

    pub fn latest_expiry(&self) -> Option<Timestamp> {
        self.latest_expiry.get()
    }

    /// The present in whole seconds, like every time that the API stores.
    pub fn second(&self) -> Timestamp {
        stamp(self.now).0
    }
}

/// A wait too long for the calendar never ends.
pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// The time from one moment to another, or zero if they are the wrong way round.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// A time as the API stores it, in whole seconds.
pub fn stamp(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
