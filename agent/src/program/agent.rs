//! The main loop, which tells the machine what happens and carries out its actions.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use trainyard_agent::machine::{Action, Event, Machine};
use trainyard_agent::protocol::{Failure, Order, mark};

use crate::clients::Clients;
use crate::namespace::Namespace;
use crate::options::Options;
use crate::shared_memory::SharedMemory;
use crate::stacks::Survey;
use crate::{command, oom, say, termination};

const FORWARDED: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGQUIT, Signal::SIGWINCH];

/// A break carries the agent's exit code.
type Flow = ControlFlow<i32>;

pub struct Agent<'a> {
    options: &'a Options,
    namespace: Namespace,
    machine: Machine,
    /// The moment from which the machine's times are measured.
    epoch: Instant,
    signals: SignalFd,
    clients: Clients,
    shared_memory: Option<SharedMemory>,
    running: Option<Running>,
    clearing_since: Option<Instant>,
    survey: Option<Survey>,
}

/// The command, until it is reaped.
struct Running {
    pid: Pid,
    since: Instant,
    earlier_oom_kills: Option<u64>,
}

impl<'a> Agent<'a> {
    pub fn new(options: &'a Options, namespace: Namespace, attempt: u32) -> io::Result<Self> {
        let handled: SigSet = FORWARDED.into_iter().chain([Signal::SIGTERM, Signal::SIGCHLD]).collect();
        let signals = SignalFd::with_flags(&handled, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        handled.thread_block()?;
        Ok(Self {
            options,
            namespace,
            machine: Machine::new(attempt, options.grace),
            epoch: Instant::now(),
            signals,
            clients: Clients::listen(),
            shared_memory: options.cleans_shared_memory.then(SharedMemory::note).and_then(Result::ok),
            running: None,
            clearing_since: None,
            survey: None,
        })
    }

    /// Runs the command until the container is to end, and returns the exit code.
    pub fn run(mut self) -> i32 {
        let mut flow = self.start(self.machine.report().attempt);
        loop {
            if let ControlFlow::Break(code) = flow {
                return code;
            }
            self.wait();
            flow = self.catch_up();
        }
    }

    /// Sleeps until something happens. At rest there is no time-out.
    fn wait(&self) {
        let deadline = self.machine.deadline().map(|deadline| deadline.saturating_sub(self.epoch.elapsed()));
        // No signal tells of the end of a process that is not a child. One that is stuck in a driver is checked ever
        // less often.
        let next_scan = self.clearing_since.map(|since| (since.elapsed() / 8).min(Duration::from_secs(1)));
        // The time-out is in whole milliseconds, and rounding it down would make the loop spin.
        let timeout = deadline.into_iter().chain(next_scan).min().map_or(PollTimeout::NONE, |timeout| {
            PollTimeout::try_from(timeout.as_millis() + 1).unwrap_or(PollTimeout::MAX)
        });
        let sources = [self.signals.as_fd()].into_iter().chain(self.survey.as_ref().map(Survey::as_fd));
        let mut interests: Vec<_> =
            sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).chain(self.clients.interests()).collect();
        // Every source is tried afterwards, so an interrupted wait does no harm.
        let _ = poll(&mut interests, timeout);
    }

    fn catch_up(&mut self) -> Flow {
        self.take_signals()?;
        self.reap()?;
        for order in self.clients.exchange(self.machine.report()) {
            if order == Order::Stacks && self.survey.is_none() {
                self.start_survey();
            }
            self.tell(Event::Ordered(order))?;
        }
        if self.machine.deadline().is_some_and(|deadline| deadline <= self.epoch.elapsed()) {
            self.tell(Event::DeadlinePassed)?;
        }
        self.keep_clearing()?;
        if let Some(stacks) = self.survey.as_ref().and_then(Survey::outcome) {
            self.survey = None;
            self.clients.answer(stacks);
        }
        if self.clients.sweep() {
            self.tell(Event::Detached)?;
        }
        Flow::Continue(())
    }

    fn take_signals(&mut self) -> Flow {
        while let Ok(Some(received)) = self.signals.read_signal() {
            match Signal::try_from(received.ssi_signo.cast_signed()) {
                Ok(Signal::SIGTERM) => self.tell(Event::Terminated)?,
                Ok(signal) if FORWARDED.contains(&signal) => self.signal(signal),
                _ => {}
            }
        }
        Flow::Continue(())
    }

    fn reap(&mut self) -> Flow {
        let code = command::reap(self.running.as_ref().map(|running| running.pid));
        match code.and_then(|code| Some((code, self.running.take()?))) {
            None => Flow::Continue(()),
            Some((0, _)) => self.tell(Event::Succeeded),
            Some((code, ended)) => {
                let lacked_memory = oom::kills().zip(ended.earlier_oom_kills).is_some_and(|(now, then)| now > then);
                let reason = if lacked_memory { "OOMKilled" } else { "Error" };
                let message = termination::take(&self.options.termination_file);
                self.tell(failed(code, reason, message, ended.since.elapsed()))
            }
        }
    }

    fn keep_clearing(&mut self) -> Flow {
        // The command must have been reaped too, or its end could be taken for that of the next attempt.
        if self.clearing_since.is_none() || !self.namespace.clear() || self.running.is_some() {
            return Flow::Continue(());
        }
        self.clearing_since = None;
        if let Some(shared_memory) = &self.shared_memory {
            shared_memory.clean();
        }
        self.tell(Event::Cleared)
    }

    fn start_survey(&mut self) {
        match Survey::start() {
            Ok(survey) => self.survey = Some(survey),
            Err(_) => self.clients.answer(Vec::new()),
        }
    }

    fn tell(&mut self, event: Event) -> Flow {
        let before = self.machine.report().clone();
        let action = self.machine.step(event, self.epoch.elapsed());
        if *self.machine.report() != before {
            self.clients.broadcast(self.machine.report());
        }
        action.map_or(Flow::Continue(()), |action| self.act(action))
    }

    fn act(&mut self, action: Action) -> Flow {
        match action {
            Action::Run(attempt) => {
                // An attempt that was stopped may have left a message too.
                termination::set(&self.options.termination_file, "");
                let _ = io::stdout().write_all(format!("{}\n", mark(attempt)).as_bytes());
                return self.start(attempt);
            }
            Action::Terminate => self.signal(Signal::SIGTERM),
            Action::Clear => self.clearing_since = Some(Instant::now()),
            Action::Exit(code) => {
                if let Some(failure) = self.machine.report().failure.as_ref().filter(|failure| failure.code == code) {
                    termination::set(&self.options.termination_file, &failure.message);
                }
                return Flow::Break(code);
            }
        }
        Flow::Continue(())
    }

    fn start(&mut self, attempt: u32) -> Flow {
        let earlier_oom_kills = oom::kills();
        match command::spawn(&self.options.command, attempt) {
            Ok(pid) => {
                self.running = Some(Running { pid, since: Instant::now(), earlier_oom_kills });
                Flow::Continue(())
            }
            Err(message) => {
                say(&message);
                self.tell(failed(command::START_ERROR_CODE, "StartError", message, Duration::ZERO))
            }
        }
    }

    fn signal(&self, signal: Signal) {
        if let Some(running) = &self.running {
            // The call fails only if the command has become another user, and then nothing can be done.
            let _ = kill(running.pid, signal);
        }
    }
}

fn failed(code: i32, reason: &str, message: String, ran: Duration) -> Event {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    Event::Failed(Failure { code, reason: reason.into(), message, time, ran: ran.as_secs() })
}
