//! Nothing that is typed on the command line may cause a panic.

use clap::Parser;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Cli;

/// With a fixed seed, every run tries the same inputs.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Each of these takes a value that has a parser of its own. `status` takes a job's name, with or without a kind.
#[rustfmt::skip]
const FLAGS: &[&str] = &[
    "wait j --timeout", "logs j --since", "logs j --index", "logs j --tail", "status", "list -n",
    "operator --default-recovery", "delete j --grace-period", "port-forward j", "list --state", "run --sweep",
    "run --volume", "run --env", "run --memory", "run --cpu", "run --kind", "run --name", "run --progress-pattern",
];
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "18446744073709551615s", "1000ms", "0", "9999", "4294967296", "-", ",", ".", "/", " ", "h", "tfjob", "é",
    "startTimeout: ", "=", ":", "Gi", "(?<step>",
];

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_value_is_accepted_or_refused_in_a_short_message(
        flag in prop::sample::select(FLAGS),
        pieces in prop::collection::vec(prop::sample::select(PIECES), 0..4),
    ) {
        let value = pieces.concat();
        if let Err(error) = Cli::try_parse_from(["trainyard"].into_iter().chain(flag.split(' ')).chain([&*value])) {
            prop_assert!(error.to_string().len() < 1000, "{error}");
        }
    }
}

#[test]
fn a_timeout_that_overflows_is_refused() {
    let error =
        Cli::try_parse_from(["trainyard", "wait", "j", "--timeout", "18446744073709551615s 1000ms"]).unwrap_err();
    assert!(error.to_string().contains("such as 90s"), "{error}");
}
