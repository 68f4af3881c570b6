//! What the job's agents are to be told.

use std::collections::HashSet;

use trainyard_agent::protocol::Order;

use crate::agents::Command;
use crate::assess::in_place::runs_an_agent;
use crate::inputs::Inputs;
use crate::state::{JobState, Lifecycle, Stage};
use crate::wait;

/// `spared` has the names of the pods that the restart of a draining attempt keeps.
pub fn commands<'a>(inputs: &'a Inputs<'a>, state: &JobState, spared: &HashSet<&str>) -> Vec<Command> {
    let (attempt, mut commands) = (state.attempt.number, Vec::new());
    let is_launched = matches!(state.attempt.stage, Stage::Starting { .. } | Stage::Running { .. });
    for role in &inputs.pods.roles {
        let known = role.state(state);
        let may_start = is_launched && !known.kept.is_empty() && wait::for_role(inputs, state, role).is_empty();
        for replica in role.current(state).filter(|replica| runs_an_agent(replica.pod)) {
            let is_released = inputs.observed.agents.report(replica.pod).is_some_and(|report| report.is_released);
            let order = match state.lifecycle {
                Lifecycle::Held(_) => continue,
                _ if is_released => continue,
                Lifecycle::Finished(_) => Order::Release,
                Lifecycle::Active(_) if spared.contains(replica.name) => Order::Stop(attempt),
                Lifecycle::Active(_) if known.failed.contains(replica.index) => Order::Release,
                Lifecycle::Active(_) if may_start && known.kept.contains(replica.index) => Order::Start(attempt),
                Lifecycle::Active(_) => Order::Attach,
            };
            commands.push(Command { pod: replica.name.to_owned(), uid: replica.pod.uid.clone(), order });
        }
    }
    commands
}
