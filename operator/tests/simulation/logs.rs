//! The same runs with an operator that reads logs. The oracle knows nothing of what they say, so every outcome and count
//! must still be the one that the pods' true fates call for. Only a true silence may add a restart.

use std::collections::BTreeSet;

use crate::scenario::{Pick, Scenario, Step};
use crate::scenario_of;
use crate::spec::HANG_TIMEOUT;
use crate::world::play;

fn with_logs(seed: u64) -> Scenario {
    let mut scenario = Scenario { logs: true, ..scenario_of(seed) };
    scenario.jobs[0].hang_timeout = seed.is_multiple_of(2);
    let silence = |seconds: i64| Step::Silence(Pick::Nth(0), seconds * 1000);
    let middle = scenario.steps.len() / 2;
    scenario
        .steps
        .splice(middle..middle, [Step::Flow, silence(HANG_TIMEOUT - 2), Step::Flow, silence(HANG_TIMEOUT * 2)]);
    scenario
}

#[test]
fn log_text_changes_no_outcome_and_no_count_but_by_a_hang() {
    let mut reached = BTreeSet::new();
    let mut failures = Vec::new();
    for seed in crate::seeds_asked_for().unwrap_or(0..60) {
        let (journal, verdict) = play(&with_logs(seed));
        if let Err(violation) = verdict {
            let last_steps = &journal.trace[journal.trace.len().saturating_sub(25)..];
            failures.push(format!("seed {seed}: {violation}\n{}", last_steps.join("\n")));
        }
        reached.extend(journal.reached);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    for state in ["hang", "log unreadable", "cause taken from a log"] {
        assert!(reached.contains(state), "no run reached {state:?}");
    }
}
