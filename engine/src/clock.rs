use std::cell::Cell;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

/// The time of one pass. Asking whether a time has come sets an alarm for it, so no deadline can lack its wake-up.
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

    /// The end of a wait, if it has come.
    pub fn elapsed(&self, since: Timestamp, wait: Duration) -> Option<Timestamp> {
        Some(after(since, wait)).filter(|&end| self.reached(end))
    }

    /// [`Self::elapsed`], for a time-out. Something may have happened in time that the cache has not shown yet, so the
    /// plan then holds only once a live read has confirmed the cache.
    pub fn expired(&self, since: Timestamp, timeout: Duration) -> Option<Timestamp> {
        let expiry = self.elapsed(since, timeout)?;
        self.latest_expiry.set(self.latest_expiry.get().max(Some(expiry)));
        Some(expiry)
    }

    pub fn latest_expiry(&self) -> Option<Timestamp> {
        self.latest_expiry.get()
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarm.get()
    }

    pub fn stamp(&self) -> Time {
        stamp(self.now)
    }
}

pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Zero if `later` is not.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// A time as the API stores it, in whole seconds.
pub fn stamp(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
