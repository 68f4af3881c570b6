//! An agent's decisions. Events go in, and actions and a report come out.

use std::time::Duration;

use crate::protocol::{Failure, Order, Report, STOPPED_CODE, VERSION};

/// How long an agent whose command has ended waits for an operator.
pub const PATIENCE: Duration = Duration::from_mins(1);

/// Something that has happened in or to the container.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A client has sent this order.
    Ordered(Order),
    /// The last connection that had sent [`Order::Attach`] has closed.
    Detached,
    /// The command has exited 0.
    Succeeded,
    /// The command has exited otherwise, or could not be started.
    Failed(Failure),
    /// No process but the agent is left, after [`Action::Clear`].
    Cleared,
    /// The kubelet has sent SIGTERM.
    Terminated,
    /// The time of [`Machine::deadline`] has come.
    DeadlinePassed,
}

/// What the agent is to do.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Action {
    /// Mark this attempt in the log, and start the command as it.
    Run(u32),
    /// Send the command SIGTERM.
    Terminate,
    /// Kill every other process, and tell when none is left.
    Clear,
    /// Exit with this code, which ends the container.
    Exit(i32),
}

/// What runs in the container.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Stage {
    Running,
    /// The command has been sent SIGTERM for a stop, and is killed at this time.
    Stopping(Duration),
    Clearing,
    Empty,
}

/// Whether there is an operator to wait for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Operator {
    NeverSeen,
    Attached,
    Away,
}

/// One agent. Its times are measured from any fixed moment, by a clock that does not jump.
#[derive(Clone, Debug)]
pub struct Machine {
    report: Report,
    stage: Stage,
    operator: Operator,
    grace: Duration,
    /// When the command failed, a stop was first heard, or the operator went, whichever came last.
    waits_since: Duration,
    /// Whether the kubelet is ending the container.
    is_terminated: bool,
}

impl Machine {
    /// An agent that has just started its command as `attempt`. `grace` is its pod's grace period.
    pub fn new(attempt: u32, grace: Duration) -> Self {
        Self {
            report: Report { version: VERSION, attempt, ..Report::default() },
            stage: Stage::Running,
            operator: Operator::NeverSeen,
            grace,
            waits_since: Duration::ZERO,
            is_terminated: false,
        }
    }

    /// What its clients are to know.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// When it next needs an event even if nothing happens.
    pub fn deadline(&self) -> Option<Duration> {
        match self.stage {
            Stage::Running => None,
            Stage::Stopping(kill_at) => Some(kill_at),
            // After a stop, the next attempt may be hours away, as when the job waits for a lost node.
            Stage::Clearing | Stage::Empty if self.has_heard_a_stop() && self.operator == Operator::Attached => None,
            Stage::Clearing | Stage::Empty => Some(self.waits_since.saturating_add(PATIENCE)),
        }
    }

    /// Takes in an event. After [`Action::Exit`] no more may follow.
    pub fn step(&mut self, event: Event, now: Duration) -> Option<Action> {
        match event {
            Event::Ordered(order) => self.obey(order, now),
            Event::Detached => {
                self.operator = Operator::Away;
                if self.has_heard_a_stop() {
                    self.waits_since = now;
                }
                None
            }
            Event::Succeeded => self.command_ended(None, now),
            Event::Failed(failure) => self.command_ended(Some(failure), now),
            Event::Cleared => {
                if self.stage == Stage::Clearing {
                    self.stage = Stage::Empty;
                    self.confirm_stop();
                }
                None
            }
            Event::Terminated => {
                self.is_terminated = true;
                match self.stage {
                    Stage::Running => Some(Action::Terminate),
                    Stage::Stopping(_) => None,
                    Stage::Clearing | Stage::Empty => Some(self.give_up()),
                }
            }
            Event::DeadlinePassed => match self.stage {
                _ if self.deadline().is_none_or(|deadline| deadline > now) => None,
                Stage::Stopping(_) if self.is_last() => Some(Action::Exit(STOPPED_CODE)),
                Stage::Stopping(_) => Some(self.clear()),
                Stage::Running | Stage::Clearing | Stage::Empty => Some(self.give_up()),
            },
        }
    }

    fn obey(&mut self, order: Order, now: Duration) -> Option<Action> {
        match order {
            Order::Attach => self.operator = Operator::Attached,
            Order::Stop(attempt) if attempt >= self.report.attempt && Some(attempt) > self.report.refuses => {
                (self.report.refuses, self.waits_since) = (Some(attempt), now);
                match self.stage {
                    Stage::Running => {
                        self.stage = Stage::Stopping(now.saturating_add(self.grace));
                        return Some(Action::Terminate);
                    }
                    // An MPI launcher may have started a rank here since the container was cleared.
                    Stage::Empty => return Some(self.clear()),
                    Stage::Stopping(_) | Stage::Clearing => {}
                }
            }
            Order::Start(attempt) if self.may_start(attempt) => {
                (self.report.attempt, self.report.failure, self.stage) = (attempt, None, Stage::Running);
                return Some(Action::Run(attempt));
            }
            Order::Release => {
                self.report.is_released = true;
                if matches!(self.stage, Stage::Clearing | Stage::Empty) {
                    return Some(Action::Exit(self.own_code()));
                }
            }
            Order::Stop(_) | Order::Start(_) | Order::Stacks => {}
        }
        None
    }

    fn may_start(&self, attempt: u32) -> bool {
        self.stage == Stage::Empty && self.has_heard_a_stop() && Some(attempt) > self.report.refuses
    }

    fn command_ended(&mut self, failure: Option<Failure>, now: Duration) -> Option<Action> {
        let is_last = self.is_last();
        match (self.stage, failure) {
            (Stage::Clearing | Stage::Empty, _) => None,
            // A script that checkpoints on SIGTERM exits 0, and that is no success.
            (Stage::Stopping(_), _) if is_last => Some(Action::Exit(STOPPED_CODE)),
            (Stage::Stopping(_), _) => Some(self.clear()),
            (Stage::Running, None) => Some(Action::Exit(0)),
            // A report could reach the operator before the eviction that it follows from, and be taken for a crash.
            (Stage::Running, Some(failure)) if self.is_terminated => Some(Action::Exit(failure.code)),
            (Stage::Running, Some(failure)) => {
                (self.report.failure, self.waits_since) = (Some(failure), now);
                let waits = !is_last && self.operator != Operator::NeverSeen;
                Some(if waits { self.clear() } else { Action::Exit(self.own_code()) })
            }
        }
    }

    fn clear(&mut self) -> Action {
        self.stage = Stage::Clearing;
        Action::Clear
    }

    /// Silence never counts as stopped, and neither does a container in which any process is left.
    fn confirm_stop(&mut self) {
        if self.stage == Stage::Empty && self.has_heard_a_stop() {
            self.report.stopped = self.report.refuses;
        }
    }

    /// Whether the container ends with this attempt.
    fn is_last(&self) -> bool {
        self.is_terminated || self.report.is_released
    }

    fn has_heard_a_stop(&self) -> bool {
        self.report.refuses >= Some(self.report.attempt)
    }

    /// A stop shows that the operator has recorded the incident, so the command's failure must not be seen a second time.
    fn give_up(&self) -> Action {
        Action::Exit(if self.has_heard_a_stop() { STOPPED_CODE } else { self.own_code() })
    }

    fn own_code(&self) -> i32 {
        self.report.failure.as_ref().map_or(STOPPED_CODE, |failure| failure.code)
    }
}
