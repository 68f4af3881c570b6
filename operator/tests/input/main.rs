//! Nothing that a job says may cause a panic, or cost more than its size.
//!
//! Cost is counted in the bytes that a thread allocates, which does not depend on the machine or its load. The seed is
//! fixed, so every run tries the same inputs. The command line's own parsers have their tests beside them.
#![cfg(test)]

mod jobs;
mod parsers;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Text made of these pieces, with any character now and then. It reaches further into a parser than random text does.
fn text_from(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        20 => prop::sample::select(pieces).prop_map(str::to_owned),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 0..=most).prop_map(|pieces| pieces.concat())
}

/// Runs `work`, and returns the bytes that it allocated.
fn cost_of<T>(work: impl FnOnce() -> T) -> u64 {
    allocation_counter::measure(|| drop(work())).bytes_total
}

/// Runs `work`, which may allocate a fixed amount and a fixed multiple of its input's length.
#[track_caller]
fn assert_cheap<T>(input: &str, work: impl FnOnce() -> T) {
    let (cost, budget) = (cost_of(work), 64 * 1024 + 1000 * input.len() as u64);
    assert!(cost <= budget, "{} bytes of input cost {cost} bytes: {input:.2000}", input.len());
}
