//! The labels, annotations and defaults that every pod of a Volcano Job has.

use trainyard_api::volcano::Task;

use super::plugins::JobView;
use crate::blueprint::{JobMeta, Labels, Wiring};

/// The label that names a pod's job.
pub const JOB_NAME: &str = "volcano.sh/job-name";
/// The label that names a pod's task.
pub const TASK: &str = "volcano.sh/task-spec";
/// The label that numbers a pod's partition.
pub const PARTITION: &str = "volcano.sh/partition-id";

const PREEMPTABLE: &str = "volcano.sh/preemptable";
const COOLDOWN_TIME: &str = "volcano.sh/cooldown-time";

/// The labels that select a job's pods.
pub fn selector(job: &JobMeta) -> Labels {
    labels([(JOB_NAME, job.name.clone()), ("volcano.sh/job-namespace", job.namespace.clone())])
}

/// The labels that select one task's pods.
pub fn task_selector(job: &JobMeta, task: &str) -> Labels {
    let mut labels = selector(job);
    labels.insert(TASK.to_owned(), task.to_owned());
    labels
}

/// Says which replica of which job a pod is, and passes on what Volcano's scheduler reads from the job's metadata.
pub fn describe(job: JobView<'_>, task: &Task, index: u32) -> Wiring {
    let identity = labels([
        (JOB_NAME, job.meta.name.clone()),
        (TASK, task.name.clone()),
        ("volcano.sh/task-index", index.to_string()),
        ("volcano.sh/queue-name", job.spec.queue().to_owned()),
    ]);
    let mut wiring = Wiring { labels: identity.clone(), annotations: identity, ..Wiring::default() };

    let partition = task.partition_policy.as_ref().and_then(|policy| index.checked_div(policy.partition_size));
    wiring.labels.extend(partition.map(|id| (PARTITION.to_owned(), id.to_string())));
    wiring.labels.extend(pick(&job.meta.labels, [PREEMPTABLE, COOLDOWN_TIME]));

    let (from_job, annotations) = (&job.meta.annotations, &mut wiring.annotations);
    annotations.insert("volcano.sh/template-uid".to_owned(), job.hosts(task).prefix());
    let numa = task.topology_policy.map(|policy| policy.as_str().to_owned());
    annotations.extend(numa.map(|policy| ("volcano.sh/numa-topology-policy".to_owned(), policy)));
    annotations.extend(pick(from_job, [PREEMPTABLE, COOLDOWN_TIME, "volcano.sh/revocable-zone"]));
    annotations.extend(pick(from_job, ["volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable"]).next());

    wiring.defaults.extend(job.spec.priority_class_name.as_deref().map(|name| ("priorityClassName", name.into())));
    if task.template.spec_field("hostNetwork").is_some_and(|enabled| enabled == true) {
        wiring.defaults.push(("dnsPolicy", "ClusterFirstWithHostNet".into()));
    }
    wiring
}

/// Labels or annotations from pairs.
pub fn labels<const N: usize>(pairs: [(&str, String); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn pick<const N: usize>(from: &Labels, keys: [&str; N]) -> impl Iterator<Item = (String, String)> {
    keys.into_iter().filter_map(|key| Some((key.to_owned(), from.get(key)?.clone())))
}
