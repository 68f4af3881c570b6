//! The job's PodGroup and Queue, on a cluster that has Volcano's scheduler.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trainyard_api::common::{PodTemplate, Quantity};
use trainyard_api::volcano::{JobSpec, Task};

use super::plugins::JobView;
use super::pod::{PARTITION, TASK};
use crate::blueprint::{Companion, Lifetime, Resources, Role, UpdatePolicy};
use crate::kinds::ClusterInfo;
use crate::kinds::gang::by_priority;
use crate::resource::VOLCANO_POD_GROUP;

/// The fields that follow the job when it is edited.
const KEPT_CURRENT: &[&str] = &[
    "/spec/minMember",
    "/spec/minTaskMember",
    "/spec/minResources",
    "/spec/priorityClassName",
    "/spec/subGroupPolicy",
];

/// The job's PodGroup.
pub fn pod_group(job: JobView<'_>, roles: &[Role], cluster_info: &ClusterInfo) -> Companion {
    // A pod that waits for another task is created only once the gang runs, so the gang cannot wait for it.
    let members = || job.spec.tasks.iter().zip(roles).filter(|(_, role)| !role.is_held_back()).map(|(task, _)| task);
    let minimums: BTreeMap<_, _> = members().map(|task| (&task.name, task.min_available())).collect();
    let held_back = job.spec.task_minimums().saturating_sub(sum(minimums.values().copied()));
    let wanted = job.spec.min_available();
    // A minimum below the tasks' own is about no task in particular.
    let wanted = if wanted < job.spec.task_minimums() { wanted } else { wanted - held_back };
    let sub_groups: Vec<_> =
        job.spec.tasks.iter().zip(roles).filter_map(|(task, role)| sub_group(task, role)).collect();
    let spec = without_nulls(json!({
        "minMember": wanted.min(sum(members().map(|task| task.replicas))),
        "minTaskMember": minimums,
        "minResources": min_resources(job.spec, roles, cluster_info),
        "queue": job.spec.queue(),
        "priorityClassName": job.spec.priority_class_name,
        "networkTopology": job.spec.network_topology,
        "subGroupPolicy": (!sub_groups.is_empty()).then_some(sub_groups),
    }));
    Companion {
        resource: VOLCANO_POD_GROUP,
        name: format!("{}-{}", job.meta.name, job.meta.uid),
        body: json!({ "metadata": { "labels": job.meta.labels, "annotations": job.meta.annotations }, "spec": spec }),
        lifetime: Lifetime::Run,
        update_policy: UpdatePolicy::Owned(KEPT_CURRENT),
    }
}

/// Why the Queue does not take the job. Once a job is in, closing its Queue does not hinder it.
pub fn queue_obstacle(name: &str, cluster_info: &ClusterInfo, admitted: bool) -> Option<String> {
    let Some(queue) = cluster_info.queues.get(name) else {
        return Some(format!("Queue {name} does not exist: create it"));
    };
    if admitted {
        None
    } else if name == "root" || cluster_info.queues.values().any(|other| other.parent == name) {
        Some(format!("Queue {name} is a parent of other Queues and takes no jobs: submit the job to one of those"))
    } else {
        (queue.state != "Open").then(|| format!("Queue {name} is not Open: open it"))
    }
}

fn sub_group(task: &Task, role: &Role) -> Option<Value> {
    let partitions = task.partition_policy.as_ref()?;
    Some(without_nulls(json!({
        "name": task.name,
        "subGroupSize": partitions.partition_size,
        "minSubGroups": if role.is_held_back() { 0 } else { partitions.min_partitions },
        "networkTopology": partitions.network_topology,
        "labelSelector": { "matchLabels": { TASK: task.name } },
        "matchLabelKeys": [PARTITION],
    })))
}

/// What `minAvailable` pods need, held-back ones included: the Queue must have room for the job to finish.
fn min_resources(spec: &JobSpec, roles: &[Role], cluster_info: &ClusterInfo) -> Resources {
    let tasks: Vec<&Task> =
        by_priority(roles, cluster_info).into_iter().filter_map(|(id, _)| spec.tasks.get(id)).collect();
    let minimums_first = spec.min_available() >= spec.task_minimums();
    let guaranteed = |task: &Task| if minimums_first { task.min_available() } else { 0 };
    let mut spare = spec.min_available().saturating_sub(sum(tasks.iter().map(|task| guaranteed(task))));
    let mut total = Resources::default();
    for task in tasks {
        let further = spare.min(task.replicas - guaranteed(task));
        spare -= further;
        total.add(&quota_usage(&task.template), guaranteed(task) + further);
    }
    total
}

/// One pod as a `ResourceQuota` counts it, and with extended resources also under their own names.
fn quota_usage(template: &PodTemplate) -> Resources {
    let mut usage: BTreeMap<_, _> = ["pods", "count/pods"].map(|name| (name.to_owned(), Quantity::from(1))).into();
    for (name, amount) in Resources::requests(template).0 {
        usage.extend([(format!("requests.{name}"), amount), (name, amount)]);
    }
    let limits = Resources::limits(template).0.into_iter();
    let counted = limits.filter(|(name, _)| matches!(name.as_str(), "cpu" | "memory" | "ephemeral-storage"));
    usage.extend(counted.map(|(name, amount)| (format!("limits.{name}"), amount)));
    Resources(usage)
}

fn sum(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
