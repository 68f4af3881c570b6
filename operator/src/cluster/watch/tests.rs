//! The machine, on a clock that moves only by the pauses that it asks for.

use std::time::Duration;

use tokio::time::Instant;

use super::machine::Input::{Advanced, Checked, Closed, Listed, Opened, RelistWanted, Stable};
use super::machine::{Input, Machine, State, Status};

const BROKEN: Input = Input::Failed { code: None, retry_after: None };

fn refused(code: u16) -> Input {
    Input::Failed { code: Some(code), retry_after: None }
}

struct Watch {
    machine: Machine,
    now: Instant,
}

impl Watch {
    fn new(lossy: bool) -> Self {
        Self { machine: Machine::new(lossy), now: Instant::now() }
    }

    /// A watch that has listed at version 10 and has a stable stream.
    fn streaming(lossy: bool) -> Self {
        let mut watch = Self::new(lossy);
        watch.watch_spec(&[Listed(10), Opened, Stable]);
        watch
    }

    /// Returns the sum of the pauses.
    fn watch_spec(&mut self, inputs: &[Input]) -> Duration {
        let began = self.now;
        for &input in inputs {
            self.now += self.machine.step(input, self.now);
        }
        self.now - began
    }

    /// Counts the lists and streams of one minute in which each stream ends at once with `end`.
    fn requests_in_a_minute(&mut self, end: Input) -> (u32, u32) {
        let (deadline, mut lists, mut streams) = (self.now + Duration::from_mins(1), 0, 0);
        while self.now < deadline {
            let input = match self.machine.state() {
                State::Listing => Listed(10),
                State::Checking { .. } => Checked(10),
                State::Opening { .. } => Opened,
                State::Streaming { .. } => end,
                State::Dead => panic!("the watch has died"),
            };
            lists += u32::from(matches!(input, Listed(_)));
            streams += u32::from(matches!(input, Opened));
            assert!(streams < 1000, "the watch never pauses");
            self.watch_spec(&[input]);
        }
        (lists, streams)
    }
}

#[test]
fn a_stream_that_runs_its_course_is_renewed_at_once_from_its_last_version() {
    let mut watch = Watch::streaming(false);
    assert_eq!(watch.watch_spec(&[Advanced(12), Closed]), Duration::ZERO);
    assert_eq!(watch.machine.state(), State::Opening { checked: None });
    assert_eq!((watch.machine.version(), watch.machine.status()), (12, Status::Watching));
}

#[test]
fn a_stream_without_bookmarks_causes_no_list_and_skips_no_change() {
    let mut watch = Watch::streaming(false);
    for version in 11..100 {
        for input in [Closed, Checked(version), Opened, Stable] {
            watch.watch_spec(&[input]);
            assert_ne!(watch.machine.state(), State::Listing);
            assert_eq!((watch.machine.version(), watch.machine.status()), (10, Status::Watching));
        }
    }
}

#[test]
fn a_lossy_watch_that_hears_nothing_keeps_its_version_one_stream_behind_the_cluster() {
    let mut watch = Watch::streaming(true);
    watch.watch_spec(&[Closed, Checked(20), Opened, Stable]);
    assert_eq!(watch.machine.version(), 10);
    watch.watch_spec(&[Closed, Checked(30), Opened, Stable]);
    assert_eq!(watch.machine.version(), 20);
    watch.watch_spec(&[BROKEN, Checked(40)]);
    assert_eq!(watch.machine.version(), 20, "a stream that broke may not have brought everything");
}

#[test]
fn a_lossy_watch_goes_on_from_the_present_instead_of_listing_again() {
    for (mut watch, code) in [(Watch::new(true), 504), (Watch::streaming(true), 410)] {
        watch.watch_spec(&[refused(code), BROKEN, Checked(50), Opened]);
        assert_eq!((watch.machine.version(), watch.machine.status()), (50, Status::Watching));
    }
}

#[test]
fn errors_inside_streams_back_off_and_cause_lists_only_if_the_version_is_at_fault() {
    for end in [refused(429), refused(500), BROKEN] {
        assert_eq!(Watch::streaming(false).requests_in_a_minute(end), (0, 16), "{end:?}");
    }
    assert_eq!(Watch::streaming(false).requests_in_a_minute(Closed), (0, 17));
    for end in [refused(410), refused(504)] {
        assert_eq!(Watch::streaming(false).requests_in_a_minute(end), (16, 16), "{end:?}");
    }
}

#[test]
fn retry_after_is_obeyed_up_to_a_minute() {
    for (asked, paused) in [(20, 20), (u64::MAX, 60)] {
        let failure = Input::Failed { code: Some(429), retry_after: Some(Duration::from_secs(asked)) };
        assert_eq!(Watch::streaming(false).watch_spec(&[failure]), Duration::from_secs(paused));
    }
}

#[test]
fn a_watch_counts_as_failing_from_its_first_error_until_a_stream_is_stable() {
    let mut watch = Watch::streaming(false);
    let since = watch.now;
    watch.watch_spec(&[BROKEN, Checked(10), Opened, refused(403), Checked(10)]);
    assert_eq!(watch.machine.status(), Status::Failing { since, listed: true, denied: true });

    watch.watch_spec(&[Opened, Stable]);
    let since = watch.now;
    assert_eq!(watch.watch_spec(&[BROKEN]), Duration::from_millis(100));
    assert_eq!(watch.machine.status(), Status::Failing { since, listed: true, denied: false });
}

#[test]
fn a_cluster_that_has_gone_back_kills_every_watch_but_a_lossy_one() {
    for inputs in [[BROKEN, Checked(9)], [Closed, Checked(9)], [refused(410), Listed(9)], [RelistWanted, Listed(9)]] {
        let mut watch = Watch::streaming(false);
        watch.watch_spec(&inputs);
        assert_eq!((watch.machine.state(), watch.machine.status()), (State::Dead, Status::Dead), "{inputs:?}");
    }
    let mut watch = Watch::streaming(true);
    watch.watch_spec(&[BROKEN, Checked(9), Opened]);
    assert_eq!((watch.machine.version(), watch.machine.status()), (9, Status::Watching));
}
