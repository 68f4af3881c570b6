//! Where the ranks of a silent job are.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::in_place::runs_an_agent;
use crate::agents::stacks::{self, Group, Rank};
use crate::inputs::Inputs;
use crate::state::JobState;

/// What a job's agents have answered since a certain time.
#[derive(Default)]
pub struct Survey<'a> {
    pub groups: Vec<Group<'a>>,
    /// The UIDs of the pods whose agents have not been asked since then.
    pub unasked: Vec<String>,
    /// Whether every agent has answered.
    pub is_complete: bool,
}

pub fn survey<'a>(inputs: &'a Inputs<'a>, state: &JobState, since: Timestamp) -> Survey<'a> {
    let (mut ranks, mut survey) = (Vec::new(), Survey { is_complete: true, ..Survey::default() });
    for (_, replica) in inputs.pods.current(state).filter(|(_, it)| runs_an_agent(it.pod)) {
        let Some(agent) = inputs.observed.agents.of(replica.pod).filter(|it| it.obstacle.is_none()) else { continue };
        match agent.stacks.as_ref().filter(|(asked, _)| *asked >= since) {
            Some((_, Some(stacks))) => ranks.extend(stacks.iter().map(|stack| Rank { pod: replica.name, stack })),
            Some((_, None)) => survey.is_complete = false,
            None => {
                survey.is_complete = false;
                survey.unasked.push(replica.pod.uid.clone());
            }
        }
    }
    Survey { groups: stacks::group(ranks), ..survey }
}

/// The survey for a hang that has just been found. Older stacks may be from before its ranks came to a stop.
pub fn of_a_hang<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Survey<'a> {
    const FRESH: Duration = Duration::from_secs(10);
    survey(inputs, state, inputs.clock.now.checked_sub(FRESH).unwrap_or(Timestamp::MIN))
}
