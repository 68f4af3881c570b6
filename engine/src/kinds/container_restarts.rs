//! A container's own `restartPolicy` and `restartPolicyRules`, which override its pod's policy.
//!
//! The engine tells from the pod's policy whether an exit is final. A container that the kubelet treats differently
//! would fail a job that is still running, or come back alone in a job whose replicas must restart together.

use serde_json::{Map, Value};
use trainyard_api::common::Problem;

use crate::blueprint::Role;

const POLICY: &str = "restartPolicy";
const RULES: &str = "restartPolicyRules";

/// Reports each override that the engine would not follow, and removes it from the role's template, so that a job
/// which already has pods goes on without it. `path` is the field that holds the pod's spec.
pub fn remove_overrides(role: &mut Role, path: &str) -> Vec<Problem> {
    let pod_policy = role.restart_policy().to_owned();
    let mut problems = Vec::new();
    for (list, is_init) in [("containers", false), ("initContainers", true)] {
        let containers = role.template.0.get_mut("spec").and_then(|spec| spec.get_mut(list)?.as_array_mut());
        for (position, container) in containers.into_iter().flatten().enumerate() {
            let Some(container) = container.as_object_mut() else { continue };
            let Some(field) = overriding_field(container, is_init, &pod_policy) else { continue };
            // Kubernetes takes rules only beside a policy, so they go with it.
            container.remove(RULES);
            container.remove(field);
            let message = format!(
                "this overrides the pod's restartPolicy ({pod_policy}), by which Trainyard decides whether a replica \
                 has ended: remove it, and choose what restarts with the replica's restartPolicy or runPolicy.recovery"
            );
            problems.push(Problem::setting(format!("{path}.{list}[{position}].{field}"), message));
        }
    }
    problems
}

fn overriding_field(container: &Map<String, Value>, is_init: bool, pod_policy: &str) -> Option<&'static str> {
    let overrides_policy = match container.get(POLICY).and_then(Value::as_str) {
        None => false,
        // `Always` makes an init container a native sidecar, and `Never` fails its whole pod. The engine follows both.
        Some(policy) if is_init => policy == "OnFailure" && pod_policy == "Never",
        Some(policy) => policy != pod_policy,
    };
    let has_rules = container.get(RULES).and_then(Value::as_array).is_some_and(|rules| !rules.is_empty());
    if overrides_policy {
        Some(POLICY)
    } else if has_rules && pod_policy == "Never" {
        Some(RULES)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::blueprint::Naming;

    #[test]
    fn only_what_the_engine_would_not_follow_is_reported_and_removed() {
        let rules = json!([{ "action": "Restart", "exitCodes": { "operator": "In", "values": [42] } }]);
        for (pod_policy, list, policy, has_rules, field) in [
            ("Never", "containers", "Never", false, None),
            ("Never", "containers", "OnFailure", false, Some(POLICY)),
            ("Never", "containers", "Always", true, Some(POLICY)),
            ("Never", "containers", "Never", true, Some(RULES)),
            ("OnFailure", "containers", "OnFailure", true, None),
            ("OnFailure", "containers", "Never", false, Some(POLICY)),
            ("OnFailure", "containers", "Always", false, Some(POLICY)),
            ("Never", "initContainers", "Always", false, None),
            ("Never", "initContainers", "Always", true, Some(RULES)),
            ("Never", "initContainers", "OnFailure", false, Some(POLICY)),
            ("OnFailure", "initContainers", "Never", false, None),
        ] {
            let mut container = json!({ POLICY: policy });
            if has_rules {
                container[RULES] = rules.clone();
            }
            let template = serde_json::from_value(json!({ "spec": { POLICY: pod_policy, list: [container] } }));
            let mut role = Role::new("w", Naming::Single("w".into()), 1, template.unwrap());
            let reported: Vec<_> = remove_overrides(&mut role, "s").into_iter().map(|problem| problem.field).collect();
            assert_eq!(reported, Vec::from_iter(field.map(|field| format!("s.{list}[0].{field}"))), "{container}");

            let left = &role.template.0["spec"][list][0];
            assert_eq!(left[POLICY].is_null(), field == Some(POLICY), "{container}");
            assert_eq!(left[RULES].is_null(), !has_rules || field.is_some(), "{container}");
        }
    }
}
