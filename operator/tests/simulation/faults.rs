//! The kinds of fault that can be switched off, to tell which of them a violation needs.

use std::env;

use crate::scenario::{Scenario, Step};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fault {
    SkewedClocks,
    SilentWatches,
    RefusedUpdates,
    RefusedDeletes,
    NativeSidecars,
    InjectedContainers,
    CrashLoops,
    BrokenGangs,
    UnservedKinds,
    RemovedLabels,
}

const NAMES: [(&str, Fault); 10] = [
    ("skewed-clocks", Fault::SkewedClocks),
    ("silent-watches", Fault::SilentWatches),
    ("refused-updates", Fault::RefusedUpdates),
    ("refused-deletes", Fault::RefusedDeletes),
    ("native-sidecars", Fault::NativeSidecars),
    ("injected-containers", Fault::InjectedContainers),
    ("crash-loops", Fault::CrashLoops),
    ("broken-gangs", Fault::BrokenGangs),
    ("unserved-kinds", Fault::UnservedKinds),
    ("removed-labels", Fault::RemovedLabels),
];

/// The faults that `SIMULATION_FAULTS` names, if it is set.
pub fn asked_for() -> Option<Vec<Fault>> {
    let named = |name: &str| match NAMES.iter().find(|(known, _)| *known == name) {
        Some((_, fault)) => *fault,
        None => panic!("SIMULATION_FAULTS has {name:?}: use some of {}", NAMES.map(|(name, _)| name).join(",")),
    };
    Some(env::var("SIMULATION_FAULTS").ok()?.split_terminator(',').map(named).collect())
}

/// The same scenario without any of the other faults.
pub fn only(faults: &[Fault], mut scenario: Scenario) -> Scenario {
    scenario.steps.retain(|step| fault_of(*step).is_none_or(|fault| faults.contains(&fault)));
    if !faults.contains(&Fault::SkewedClocks) {
        scenario.skews.clear();
    }
    for spec in &mut scenario.jobs {
        spec.native_sidecar &= faults.contains(&Fault::NativeSidecars);
        spec.sidecar &= faults.contains(&Fault::InjectedContainers);
    }
    scenario
}

fn fault_of(step: Step) -> Option<Fault> {
    match step {
        Step::Stall(_) => Some(Fault::SilentWatches),
        Step::RefuseUpdates(_) | Step::RefuseStop(_) | Step::ContendQuota => Some(Fault::RefusedUpdates),
        Step::RefuseDelete(_) => Some(Fault::RefusedDeletes),
        Step::CrashLoop(_) => Some(Fault::CrashLoops),
        Step::BreakGang(_) => Some(Fault::BrokenGangs),
        Step::Unserve(_) => Some(Fault::UnservedKinds),
        Step::RemoveLabel(_) => Some(Fault::RemovedLabels),
        _ => None,
    }
}
