//! The stacks of real processes.

use std::process::Command;
use std::time::Instant;

use trainyard_agent::protocol::{Order, Stack};

use crate::client::Client;
use crate::container::{Container, eventually, prerequisite};

const JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program/job.py");
const RANKS: u32 = 4;

fn python_job() -> Option<Container> {
    prerequisite(Command::new("python3").arg("--version")).then_some(())?;
    let container = Container::start(&format!("RANK=0 python3 '{JOB}' launch {RANKS} | cat"))?;
    (0..RANKS).for_each(|rank| container.wait_log(&format!("waiting {rank}")));
    Some(container)
}

#[test]
fn each_ranks_main_thread_is_read_and_no_launchers_or_helpers() {
    let Some(container) = python_job() else { return };
    let mut client = Client::connect(&container);
    // On a busy machine, a survey may run out of time.
    let stacks = eventually("every rank to be seen waiting", || {
        let start = Instant::now();
        let stacks = client.stacks();
        println!("a survey took {:?}", start.elapsed());
        let waits = |stack: &Stack| stack.frames.first().is_some_and(|frame| frame.function.ends_with("wait"));
        let has_every_rank = stacks.iter().map(|stack| stack.rank).eq((0..RANKS).map(Some));
        (has_every_rank && stacks.iter().all(|stack| waits(stack) && stack.state == "sleeping")).then_some(stacks)
    });
    for stack in &stacks {
        let own = stack.frames.iter().filter(|frame| frame.file == JOB);
        let own: Vec<_> = own.take(2).map(|frame| (frame.function.as_str(), frame.line)).collect();
        let caller = if stack.rank == Some(1) { ("load_batch", 17) } else { ("<module>", 30) };
        assert_eq!(own, [("all_reduce", 11), caller]);
    }
    for _ in 0..3 {
        client.stacks();
    }
    container.assert_small();
}

#[test]
fn a_stop_does_not_wait_for_stacks_and_they_are_still_answered() {
    let Some(container) = python_job() else { return };
    let mut operator = Client::attach(&container);
    operator.send_all(&[Order::Stacks, Order::Stop(1)]);
    operator.next_stacks();
    assert_eq!(operator.report.refuses, Some(1));
    operator.wait(|report| report.stopped == Some(1));
}

#[test]
fn a_rank_that_is_not_python_gives_only_its_state() {
    let Some(container) = Container::start("sleep 600 & PMI_RANK=3 sort; exit") else { return };
    let mut client = Client::connect(&container);
    let stacks = eventually("the rank to wait", || {
        Some(client.stacks()).filter(|stacks| stacks.iter().any(|it| it.rank.is_some() && it.state == "sleeping"))
    });
    assert_eq!(stacks, [Stack { pid: stacks[0].pid, rank: Some(3), frames: Vec::new(), state: "sleeping".into() }]);
}
