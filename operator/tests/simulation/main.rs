//! The real cache and passes against a model of a cluster, with an oracle that checks the promises at every step.
//!
//! - `cargo test --workspace --test simulation` plays a fixed range of seeds, and the scenarios that once found bugs.
//! - `SIMULATION_SEEDS=0..5000` before that command makes a longer run, and `SIMULATION_SEEDS=17` replays one seed.
//! - `SIMULATION_FAULTS=skewed-clocks,refused-deletes` leaves out the other faults that `faults.rs` names.
//! - A failure lists the seeds that failed, shrinks the first, and prints its steps and a trace of all that happened.
//! - `PROPTEST_MAX_SHRINK_ITERS` bounds the shrinking, and `-- --nocapture` shows how often each state was reached.
//! - To keep a failure as a test, write its steps into `regressions.rs`.
#![cfg(test)]

mod chance;
mod faults;
mod interference;
mod journal;
mod logs;
mod model;
mod operator;
mod oracle;
mod quota;
mod regressions;
mod scenario;
mod settle;
mod spec;
mod steps;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::{env, thread};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestError, TestRng, TestRunner};

use self::journal::MUST_REACH;
use self::scenario::Scenario;
use self::world::play;

const USUAL_SEEDS: Range<u64> = 0..200;

struct Run {
    seed: u64,
    reached: BTreeSet<String>,
    verdict: anyhow::Result<()>,
}

#[test]
fn every_promise_holds_whatever_the_cluster_does() {
    let asked = seeds_asked_for();
    let (mut reached, mut failures) = (BTreeMap::<String, u32>::new(), Vec::new());
    for Run { seed, reached: states, verdict } in play_all(asked.clone().unwrap_or(USUAL_SEEDS)) {
        for state in states {
            *reached.entry(state).or_default() += 1;
        }
        if let Err(violation) = verdict {
            eprintln!("seed {seed}: {violation}");
            failures.push(seed);
        }
    }
    println!("Runs that reached each state: {reached:?}");
    if let Some(&seed) = failures.first() {
        panic!("{}\nSeeds {failures:?} failed. Replay one with SIMULATION_SEEDS={seed}", shrunk(seed));
    }
    let missed: Vec<_> = MUST_REACH.iter().filter(|state| !reached.contains_key(**state)).collect();
    let is_usual = asked.is_none() && faults::asked_for().is_none();
    assert!(!is_usual || missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 0..3 {
        assert_eq!(play(&scenario_of(seed)).0.trace, play(&scenario_of(seed)).0.trace);
    }
}

fn seeds_asked_for() -> Option<Range<u64>> {
    let text = env::var("SIMULATION_SEEDS").ok()?;
    let number = |text: &str| text.parse().expect("SIMULATION_SEEDS is a seed or a range, such as 17 or 0..5000");
    Some(text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)))
}

fn runner(seed: u64) -> TestRunner {
    let mut config = Config { cases: 1, failure_persistence: None, ..Config::default() };
    if env::var_os("PROPTEST_MAX_SHRINK_ITERS").is_none() {
        config.max_shrink_iters = 300;
    }
    TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
}

fn scenarios() -> impl Strategy<Value = Scenario> {
    let asked = faults::asked_for();
    let with_the_faults_asked_for = move |scenario| match &asked {
        Some(faults) => faults::only(faults, scenario),
        None => scenario,
    };
    chance::scenario().prop_map(with_the_faults_asked_for).prop_map(chance::exposed_to_its_skews)
}

/// Shares the seeds out among the cores, and gives the runs in the order of their seeds.
fn play_all(seeds: Range<u64>) -> Vec<Run> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let play_seed = |seed| {
        let (journal, verdict) = play(&scenario_of(seed));
        Run { seed, reached: journal.reached, verdict }
    };
    let play_share = |core| seeds.clone().skip(core).step_by(cores).map(play_seed).collect::<Vec<_>>();
    let mut runs: Vec<_> = thread::scope(|scope| {
        let shares: Vec<_> = (0..cores).map(|core| scope.spawn(move || play_share(core))).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    runs.sort_by_key(|run| run.seed);
    runs
}

fn scenario_of(seed: u64) -> Scenario {
    scenarios().new_tree(&mut runner(seed)).unwrap().current()
}

/// The smallest failing scenario that a seed's shrinks to, with its trace.
fn shrunk(seed: u64) -> String {
    let mut runner = runner(seed);
    let tree = scenarios().new_tree(&mut runner).unwrap();
    let test = |scenario| play(&scenario).1.map_err(|violation| TestCaseError::fail(violation.to_string()));
    let Err(TestError::Fail(violation, scenario)) = runner.run_one(tree, test) else {
        return format!("seed {seed} did not fail again, so the run is not deterministic");
    };
    format!("{scenario:?}\n\n{}\n\n{violation}", play(&scenario).0.trace.join("\n"))
}
