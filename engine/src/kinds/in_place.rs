//! Whether a job that asks to restart in place can have the agent in its pods.

use serde_json::Value;
use trainyard_api::common::{JobStatus, keys};

use super::Input;
use crate::blueprint::{Action, Addition, AgentPolicy, Blueprint, Charge, RoleId, Scope, Trigger};
use crate::render;

/// Whether a replica's failure restarts the whole job, as `recovery: {restart: Job}` asks.
pub(super) fn restarts_together(blueprint: &Blueprint) -> bool {
    let restart = Action::Restart(Scope::Job, Charge::ByCause);
    blueprint.rules.iter().any(|rule| rule.action == restart && matches!(rule.trigger, Trigger::Failed(_)))
}

pub(super) fn agent_policy(blueprint: &Blueprint, input: &Input<'_>) -> AgentPolicy {
    let Some(image) = &input.settings.agent_image else {
        return AgentPolicy::Impossible("the operator has no --agent-image".to_owned());
    };
    let mut roles = blueprint.roles.iter().enumerate().filter(|(_, role)| role.replicas > 0);
    match roles.find_map(|(id, role)| Some((role, obstacle(blueprint, id)?))) {
        Some((role, obstacle)) => AgentPolicy::Impossible(format!("{}'s template {obstacle}", role.name)),
        None => AgentPolicy::From { image: image.clone(), wiring: render::wiring_fingerprint(input.spec) },
    }
}

fn obstacle(blueprint: &Blueprint, id: RoleId) -> Option<&'static str> {
    let template = &blueprint.roles.get(id)?.template;
    let is_on = |field| template.spec_field(field) == Some(&Value::Bool(true));
    let [container] = template.containers() else {
        return Some("has a second container (make it a native sidecar)");
    };
    let gets_a_command = || {
        let additions = blueprint.parts.wiring(id, 0, &JobStatus::default()).additions;
        additions.iter().any(|(_, addition)| matches!(addition, Addition::Field("command", _)))
    };
    let reference = format!("$({})", keys::ATTEMPT_VARIABLE);
    let mut words = ["command", "args"].iter().filter_map(|list| container[list].as_array()).flatten();
    if words.any(|word| word.as_str().is_some_and(|word| word.contains(&reference))) {
        // Kubernetes expands such a reference only once, when it starts the container.
        Some("has $(TRAINYARD_ATTEMPT) in its command (let a shell read the variable)")
    } else if is_on("hostPID") || is_on("shareProcessNamespace") {
        Some("shares its processes (remove hostPID and shareProcessNamespace)")
    } else if is_on("hostNetwork") {
        // The agent listens on the loopback, which the pods of other tenants would then share.
        Some("has hostNetwork")
    } else if container["command"].as_array().is_none_or(Vec::is_empty) && !gets_a_command() {
        Some("has no command (copy the image's entry point into one)")
    } else {
        None
    }
}
