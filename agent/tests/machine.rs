//! The agent's decisions, with no process and no clock.

use std::time::Duration;

use trainyard_agent::machine::Action::{Clear, Exit, Run, Terminate};
use trainyard_agent::machine::Event::{Cleared, DeadlinePassed, Detached, Failed, Ordered, Succeeded, Terminated};
use trainyard_agent::machine::{Action, Event, Machine};
use trainyard_agent::protocol::Order::{Attach, Release, Start, Stop};
use trainyard_agent::protocol::{Failure, STOPPED_CODE};

const GRACE: Duration = Duration::from_secs(30);

fn failed() -> Event {
    Failed(Failure { code: 7, ..Failure::default() })
}

/// Each row is a time in seconds, an event, and the action that must follow.
#[track_caller]
fn play(rows: &[(u64, Event, Option<Action>)]) -> Machine {
    let mut machine = Machine::new(1, GRACE);
    for (time, event, action) in rows {
        assert_eq!(machine.step(event.clone(), Duration::from_secs(*time)), *action, "{event:?} at {time} s");
    }
    machine
}

#[test]
fn a_failure_that_no_stop_follows_is_passed_on_after_a_minute() {
    play(&[
        (0, Ordered(Attach), None),
        (100, failed(), Some(Clear)),
        (101, Cleared, None),
        (120, Detached, None),
        (159, DeadlinePassed, None),
        (160, DeadlinePassed, Some(Exit(7))),
    ]);
}

#[test]
fn a_stopped_agent_waits_while_an_operator_is_there_and_for_a_minute_more() {
    play(&[
        (0, Ordered(Attach), None),
        (1, Ordered(Stop(1)), Some(Terminate)),
        (2, Succeeded, Some(Clear)),
        (2, Cleared, None),
        (9000, DeadlinePassed, None),
        (9000, Detached, None),
        (9059, Ordered(Attach), None),
        (9060, DeadlinePassed, None),
        (9100, Detached, None),
        (9159, DeadlinePassed, None),
        (9160, DeadlinePassed, Some(Exit(STOPPED_CODE))),
    ]);
}

#[test]
fn a_repeated_stop_does_not_prolong_the_grace_period() {
    play(&[
        (0, Ordered(Stop(1)), Some(Terminate)),
        (20, Ordered(Stop(1)), None),
        (25, Ordered(Stop(2)), None),
        (29, DeadlinePassed, None),
        (30, DeadlinePassed, Some(Clear)),
    ]);
}

#[test]
fn a_release_or_the_kubelet_ends_an_agent_whose_command_outlasts_the_grace_period() {
    for last_word in [Ordered(Release), Terminated] {
        play(&[
            (0, Ordered(Attach), None),
            (0, Ordered(Stop(1)), Some(Terminate)),
            (1, last_word, None),
            (30, DeadlinePassed, Some(Exit(STOPPED_CODE))),
        ]);
    }
}

#[test]
fn a_stop_clears_again_because_a_launcher_may_have_started_a_rank_since_the_failure() {
    let mut machine = play(&[
        (0, Ordered(Attach), None),
        (1, failed(), Some(Clear)),
        (1, Cleared, None),
        (2, Ordered(Stop(1)), Some(Clear)),
    ]);
    assert_eq!(machine.report().stopped, None);
    machine.step(Cleared, Duration::from_secs(2));
    assert_eq!(machine.report().stopped, Some(1));
}

/// A machine, and the truth about its container.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct World {
    machine: Machine,
    history: Vec<Event>,
    now: Duration,
    attempt: u32,
    refused: Option<u32>,
    command_runs: bool,
    is_clearing: bool,
    is_empty: bool,
    is_ending: bool,
}

impl World {
    fn possible_events(&self) -> Vec<Event> {
        let mut events = Vec::from([Attach, Stop(1), Stop(2), Start(2), Start(3), Release].map(Ordered));
        events.extend([Detached, Terminated]);
        events.extend(self.machine.deadline().map(|_| DeadlinePassed));
        if self.command_runs {
            events.extend([Succeeded, failed()]);
        } else if self.is_clearing {
            events.push(Cleared);
        }
        events
    }

    /// Takes one step and checks it. `None` once the agent has exited.
    fn after(mut self, event: &Event) -> Option<Self> {
        match *event {
            Ordered(Stop(attempt)) => self.refused = self.refused.max(Some(attempt)),
            Ordered(Release) | Terminated => self.is_ending = true,
            Succeeded | Failed(_) => self.command_runs = false,
            Cleared => (self.is_clearing, self.is_empty) = (false, true),
            DeadlinePassed => self.now = self.now.max(self.machine.deadline()?),
            Ordered(_) | Detached => {}
        }
        self.history.push(event.clone());
        let stopped_before = self.machine.report().stopped;
        match self.machine.step(event.clone(), self.now) {
            Some(Run(attempt)) => {
                assert!(self.is_empty && !self.is_clearing && !self.is_ending, "{self:?}");
                assert!(attempt > self.attempt && Some(attempt) > self.refused, "{self:?}");
                (self.attempt, self.command_runs, self.is_empty) = (attempt, true, false);
            }
            Some(Exit(code)) => {
                assert_eq!(code == 0, *event == Succeeded && self.refused < Some(self.attempt), "{self:?}");
                return None;
            }
            Some(Clear) => self.is_clearing = true,
            Some(Terminate) => assert!(self.command_runs, "{self:?}"),
            None => {}
        }
        let stopped = self.machine.report().stopped;
        assert!(stopped_before <= stopped && stopped <= self.refused, "{self:?}");
        assert!(self.is_empty || stopped < Some(self.attempt), "{self:?}");
        assert!(self.command_runs || !self.is_ending, "an agent outlives its last command: {self:?}");
        Some(self)
    }

    /// Returns the latest attempt that any sequence of this many more events reaches.
    fn explore(&self, depth: u32) -> u32 {
        let events = if depth == 0 { Vec::new() } else { self.possible_events() };
        let worlds = events.into_iter().filter_map(|event| self.clone().after(&event));
        worlds.map(|world| world.explore(depth - 1)).max().unwrap_or(self.attempt)
    }
}

#[test]
fn in_any_order_of_events_attempts_never_overlap_and_a_stop_is_never_a_success() {
    let world = World {
        machine: Machine::new(1, GRACE),
        history: Vec::new(),
        now: Duration::ZERO,
        attempt: 1,
        refused: None,
        command_runs: true,
        is_clearing: false,
        is_empty: false,
        is_ending: false,
    };
    assert_eq!(world.explore(6), 3);
    let restart = [Ordered(Attach), Ordered(Stop(1)), Succeeded, Cleared, Ordered(Start(2))];
    assert_eq!(restart.iter().try_fold(world, World::after).unwrap().explore(5), 3);
}
