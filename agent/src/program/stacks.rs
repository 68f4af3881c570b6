//! Reading the ranks' Python stacks, without stopping them and without holding up the main loop.
//!
//! Threads do the reading. A child process would not be the ranks' ancestor, and so could not read their memory on a
//! node where Yama restricts tracing, as Ubuntu's does by default.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};
use trainyard_agent::protocol::{Frame, LONGEST_LINE, Message, Stack};

use crate::clients::encode;
use crate::processes;
use crate::ranks::{self, Candidate};

/// How long a survey may take to find the ranks.
const TIME_TO_FIND: Duration = Duration::from_millis(500);
/// How long it may take in all. This leaves time to send the answer within 1.5 s.
const TIME_IN_ALL: Duration = Duration::from_millis(1400);
/// How long one process may hold up the reading of the next.
const TURN: Duration = Duration::from_millis(100);
/// The most threads that read at once, with those of earlier surveys that are stuck in the kernel.
const MOST_READERS: usize = 32;
const MOST_FRAMES: usize = 128;
/// The most characters of a function's name or a file's path.
const LONGEST_NAME: usize = 512;
/// A stack that changes while it is read may make no sense, so it is read up to this many times.
const TRIES: usize = 3;

/// A reading of all stacks that is under way. Its descriptor becomes readable when it has an outcome.
pub struct Survey {
    outcome: mpsc::Receiver<Vec<Stack>>,
    ended: PipeReader,
}

impl Survey {
    pub fn start() -> io::Result<Self> {
        let (sender, outcome) = mpsc::channel();
        let (ended, under_way) = io::pipe()?;
        thread::Builder::new().spawn(move || {
            let _ = sender.send(survey());
            drop(under_way);
        })?;
        Ok(Self { outcome, ended })
    }

    pub fn outcome(&self) -> Option<Vec<Stack>> {
        match self.outcome.try_recv() {
            Err(mpsc::TryRecvError::Empty) => None,
            outcome => Some(outcome.unwrap_or_default()),
        }
    }
}

impl AsFd for Survey {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}

fn survey() -> Vec<Stack> {
    let start = Instant::now();
    let processes = processes::others().unwrap_or_default();
    let read = read_each(&processes, Candidate::read, start + TIME_TO_FIND);
    let all = read.into_iter().zip(processes).map(|(read, process)| read.unwrap_or_else(|| Candidate::unread(process)));
    let ranks = ranks::choose(&all.collect::<Vec<_>>());

    let frames = read_each(&ranks, |rank| main_thread(&rank), start + TIME_IN_ALL);
    let stacks = ranks.into_iter().zip(frames).map(|(Candidate { process, rank, .. }, frames)| Stack {
        pid: process.pid,
        rank,
        frames: frames.flatten().unwrap_or_default(),
        state: process.state,
    });
    fit(stacks.collect())
}

/// Reads each input on a thread of its own, since a read can block for good or panic. It returns by `deadline`.
///
/// The threads take turns while they are quick, which keeps the agent's memory small.
fn read_each<I, O>(inputs: &[I], read: fn(I) -> O, deadline: Instant) -> Vec<Option<O>>
where
    I: Clone + Send + 'static,
    O: Send + 'static,
{
    /// Each reader holds a clone, so the count of references is theirs plus one.
    static READERS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
    let time_left = || deadline.saturating_duration_since(Instant::now());
    let begin = |input: &I| {
        if time_left().is_zero() || Arc::strong_count(&READERS) > MOST_READERS {
            return None;
        }
        let (input, counted, (sender, receiver)) = (input.clone(), Arc::clone(&READERS), mpsc::channel());
        let reader = thread::Builder::new().spawn(move || {
            let _ = sender.send(read(input));
            drop(counted);
        });
        reader.ok().map(|_| (receiver.recv_timeout(TURN.min(time_left())).ok(), receiver))
    };
    let readers: Vec<_> = inputs.iter().map(begin).collect();
    let finish =
        |(output, late): (Option<O>, mpsc::Receiver<O>)| output.or_else(|| late.recv_timeout(time_left()).ok());
    readers.into_iter().map(|reader| reader.and_then(finish)).collect()
}

fn main_thread(rank: &Candidate) -> Option<Vec<Frame>> {
    let pid = rank.is_python.then_some(rank.process.pid)?;
    let config = Config { blocking: LockingStrategy::NonBlocking, collect_thread_names: false, ..Config::default() };
    let mut spy = PythonSpy::new(pid.cast_signed(), &config).ok()?;
    let threads = (0..TRIES).find_map(|_| spy.get_stack_traces().ok())?;
    // Python knows its threads' ids only from 3.11 on. It lists the oldest thread last.
    let main = threads.iter().find(|thread| thread.os_thread_id == Some(pid.into())).or(threads.last())?;
    let frames = main.frames.iter().take(MOST_FRAMES).map(|frame| Frame {
        function: frame.name.chars().take(LONGEST_NAME).collect(),
        file: frame.filename.chars().take(LONGEST_NAME).collect(),
        line: frame.line.try_into().unwrap_or(0),
    });
    Some(frames.collect())
}

/// Drops the outer frames of the deepest stacks, and at worst whole ranks, until the answer fits in a line.
fn fit(mut stacks: Vec<Stack>) -> Vec<Stack> {
    while encode(&Message::Stacks(stacks.clone())).len() > LONGEST_LINE {
        match stacks.iter().map(|stack| stack.frames.len()).max() {
            Some(depth @ 1..) => stacks.iter_mut().for_each(|stack| stack.frames.truncate(depth * 3 / 4)),
            _ => stacks.truncate(stacks.len() * 3 / 4),
        }
    }
    stacks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_never_ends_costs_only_its_own_result() {
        let read = |is_stuck| {
            if is_stuck {
                let (_sender, never) = mpsc::channel::<()>();
                never.recv().unwrap();
            }
        };
        let outputs = read_each(&[false, true, false], read, Instant::now() + TIME_IN_ALL);
        assert_eq!(outputs, [Some(()), None, Some(())]);
    }

    #[test]
    fn an_answer_that_is_too_long_keeps_every_rank_and_its_innermost_frames() {
        let frames = (0..128).map(|line| Frame { function: "f".repeat(200), file: "/t.py".into(), line }).collect();
        let fitted = fit(vec![Stack { frames, ..Stack::default() }; 8]);
        assert_eq!(fitted.len(), 8);
        assert!(fitted.iter().all(|stack| stack.frames.len() > 16 && stack.frames[0].line == 0));
        assert!(encode(&Message::Stacks(fitted)).len() <= LONGEST_LINE);
        assert!(encode(&Message::Stacks(fit(vec![Stack::default(); 5000]))).len() <= LONGEST_LINE);
    }
}
