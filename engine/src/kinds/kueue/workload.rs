//! The Workload that asks for a job's quota.

use serde::Deserialize;
use serde_json::{Value, json};

use super::JOB_UID_LABEL;
use crate::blueprint::{Blueprint, Companion, Demand, Lifetime, UpdatePolicy};
use crate::kinds::Input;
use crate::resource::{PRIORITY_CLASS, Resource, WORKLOAD, WORKLOAD_PRIORITY_CLASS};

/// Kueue's own limit.
const MOST_POD_SETS: usize = 18;
const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";
const TIME_LIMIT_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";

/// The Workload, or why the job can have none. It has no finalizer, since no one would remove that once the job has gone.
pub fn companion(
    blueprint: &Blueprint,
    input: &Input<'_>,
    queue: &str,
    demands: &[Demand],
) -> Result<Companion, String> {
    let job = &blueprint.job;
    if demands.len() > MOST_POD_SETS {
        let fix = "give more of them the same resources and placement";
        return Err(format!(
            "its roles have {} different needs, and Kueue allows {MOST_POD_SETS}: {fix}",
            demands.len()
        ));
    }
    let mut spec =
        json!({ "queueName": queue, "podSets": demands.iter().map(pod_set).collect::<Value>(), "priority": 0 });
    if let Some((class, name, value)) = priority(blueprint, input)? {
        spec["priority"] = value.into();
        spec["priorityClassRef"] = json!({ "group": class.group(), "kind": class.kind, "name": name });
    }
    if let Some(text) = job.labels.get(TIME_LIMIT_LABEL) {
        let seconds = text.parse::<i32>().ok().filter(|&seconds| seconds > 0);
        spec["maximumExecutionTimeSeconds"] =
            seconds.ok_or(format!("set the label {TIME_LIMIT_LABEL} to a number of seconds above 0"))?.into();
    }
    let labels = json!({ JOB_UID_LABEL: job.uid, "app.kubernetes.io/managed-by": "trainyard" });
    Ok(Companion {
        resource: WORKLOAD,
        // The name is always the same, so the API server lets the job have only one.
        name: format!(
            "{}-{}-{}",
            blueprint.resource.kind.to_lowercase(),
            job.name,
            job.uid.get(..8).unwrap_or(&job.uid)
        ),
        body: json!({ "metadata": { "labels": labels }, "spec": spec }),
        lifetime: Lifetime::Job,
        update_policy: UpdatePolicy::Owned(&["/spec"]),
    })
}

fn pod_set(demand: &Demand) -> Value {
    let mut pod_set = json!({ "name": demand.name, "count": demand.count, "template": demand.template });
    let asked = |how: &str| {
        demand.template["metadata"]["annotations"][format!("kueue.x-k8s.io/podset-{how}-topology")].as_str()
    };
    for how in ["required", "preferred"] {
        if let Some(level) = asked(how) {
            pod_set["topologyRequest"][how] = level.into();
        }
    }
    if asked("unconstrained") == Some("true") {
        pod_set["topologyRequest"]["unconstrained"] = true.into();
    }
    pod_set
}

/// The type, name and value of the job's priority class. Kueue does not look the value up.
fn priority(blueprint: &Blueprint, input: &Input<'_>) -> Result<Option<(&'static Resource, String, i32)>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Spec {
        run_policy: Value,
        priority_class_name: Value,
    }
    let (cluster, Spec { run_policy, priority_class_name }) = (input.cluster_info, input.decode().unwrap_or_default());
    let of_roles = blueprint.roles.iter().filter_map(|role| role.template.spec_field("priorityClassName"));
    let stated = [&run_policy["schedulingPolicy"]["priorityClass"], &priority_class_name].into_iter().chain(of_roles);
    let of_pods =
        stated.filter_map(Value::as_str).find(|name| !name.is_empty()).or(cluster.default_priority_class.as_deref());
    let (class, values, name) = match (blueprint.job.labels.get(PRIORITY_LABEL), of_pods) {
        (Some(name), _) => (WORKLOAD_PRIORITY_CLASS, &cluster.workload_priorities, name.as_str()),
        (None, Some(name)) => (PRIORITY_CLASS, &cluster.priorities, name),
        (None, None) => return Ok(None),
    };
    let value =
        values.get(name).ok_or_else(|| format!("there is no {} {name}: create it, or name another", class.kind))?;
    Ok(Some((class, name.to_owned(), *value)))
}
