use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{GoDuration, LifecyclePolicy, Status};
use crate::common::{Lenient, PodTemplate, RunPolicy, schema};

/// What an absent or zero `maxRetry` stands for.
const DEFAULT_MAX_RETRY: u32 = 3;
/// The Queue of a job that names none.
const DEFAULT_QUEUE: &str = "default";
/// The most tasks that a job may have. The API server's estimate of what the CRD's rules cost needs a bound.
const MAX_TASKS: u32 = 2048;
const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DNS_SUBDOMAIN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// Tasks whose pods are scheduled together, and what to do when something happens to them.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "batch.volcano.sh", version = "v1alpha1", kind = "Job", namespaced, status = "Status")]
#[kube(shortname = "vcjob", shortname = "vj", doc = "A Volcano Job: tasks whose pods are scheduled together.")]
#[kube(printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.state.phase"}"#)]
#[kube(printcolumn = r#"{"name": "minAvailable", "type": "integer", "jsonPath": ".status.minAvailable"}"#)]
#[kube(printcolumn = r#"{"name": "Runnings", "type": "integer", "jsonPath": ".status.running"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Queue", "type": "string", "jsonPath": ".spec.queue", "priority": 1}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.state.message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    /// The scheduler, for templates that name none. Unset or `volcano` means Volcano's where it is installed, and the
    /// cluster's default elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub scheduler_name: Option<String>,
    /// How many pods must be placed together, and must succeed. Unset or 0 means the sum of the tasks' minimums.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_available: Option<u32>,
    /// Completes the job as soon as this many pods have succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub min_success: Option<u32>,
    /// The job fails in place of the restart with this number, so 3 allows two reruns. 0 means 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = DEFAULT_MAX_RETRY))]
    pub max_retry: Option<u32>,
    /// The Volcano Queue. It is not needed on a cluster without Volcano.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN), extend("default" = DEFAULT_QUEUE))]
    pub queue: Option<String>,
    /// The PriorityClass of the PodGroup, and of templates that name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub priority_class_name: Option<String>,
    /// Deletes the job this many seconds after it has completed, failed or been terminated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds_after_finished: Option<u32>,
    /// How long the job is expected to run. It has no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_estimate: Option<Lenient<GoDuration>>,
    /// Plugins and their arguments: env, svc, ssh, pytorch, tensorflow, mpi, ray and hcclrank.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "plugins_schema")]
    pub plugins: BTreeMap<String, Vec<String>>,
    /// What to do when something happens. A task's own policies come first, and the first match wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub policies: Vec<LifecyclePolicy>,
    /// Claims to mount in every regular container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub volumes: Vec<Volume>,
    /// How close together Volcano's scheduler places the job's pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_topology: Option<NetworkTopology>,
    /// The job's tasks.
    #[schemars(length(min = 1, max = MAX_TASKS))]
    pub tasks: Vec<Task>,
    /// The limits and recovery settings that Trainyard's other kinds have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_policy: Option<RunPolicy>,
}

impl JobSpec {
    /// Names each unnamed task after its position. The other methods assume that this has been done.
    pub fn name_tasks(&mut self) {
        for (position, task) in self.tasks.iter_mut().enumerate().filter(|(_, task)| task.name.is_empty()) {
            task.name = format!("default{position}");
        }
    }

    /// The position of the task of this name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.tasks.iter().position(|task| task.name == name)
    }

    /// The position of every task by its name, for looking up many. Of two tasks with one name, the first counts.
    pub fn positions(&self) -> BTreeMap<&str, usize> {
        let mut positions = BTreeMap::new();
        for (position, task) in self.tasks.iter().enumerate() {
            positions.entry(task.name.as_str()).or_insert(position);
        }
        positions
    }

    /// The task of this name.
    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// The replicas of all tasks together.
    pub fn replicas(&self) -> u32 {
        self.tasks.iter().map(|task| task.replicas).fold(0, u32::saturating_add)
    }

    /// The sum of the tasks' minimums.
    pub fn task_minimums(&self) -> u32 {
        self.tasks.iter().map(Task::min_available).fold(0, u32::saturating_add)
    }

    /// `minAvailable`, or its default.
    pub fn min_available(&self) -> u32 {
        positive(self.min_available).filter(|&count| count <= self.replicas()).unwrap_or_else(|| self.task_minimums())
    }

    /// `maxRetry`, or its default.
    pub fn max_retry(&self) -> u32 {
        positive(self.max_retry).unwrap_or(DEFAULT_MAX_RETRY)
    }

    /// `queue`, or its default.
    pub fn queue(&self) -> &str {
        self.queue.as_deref().filter(|queue| !queue.is_empty()).unwrap_or(DEFAULT_QUEUE)
    }
}

/// A set of replicas that are created from one template.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// The task's name. The default is `default` followed by its position, which counts from 0.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// The number of pods.
    #[serde(default)]
    pub replicas: u32,
    /// How many of the task's pods must be placed, and must succeed. The default is the pods of `minPartitions` if that
    /// is set, and otherwise all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_available: Option<u32>,
    /// What each pod runs.
    pub template: PodTemplate,
    /// What to do when something happens to this task's pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub policies: Vec<LifecyclePolicy>,
    /// The number of container restarts, over all its pods, that raises `TaskFailed`. 0 means 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = DEFAULT_MAX_RETRY))]
    pub max_retry: Option<u32>,
    /// The NUMA policy that the task's nodes must have. Any policy but `none` needs whole CPUs in every container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_policy: Option<TopologyPolicy>,
    /// Tasks that must be up before this task's pods are created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<DependsOn>,
    /// Splits the task's replicas into groups that are placed, and can be restarted, together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_policy: Option<PartitionPolicy>,
}

impl Task {
    /// `minAvailable`, or its default.
    pub fn min_available(&self) -> u32 {
        let given = self.min_available.or_else(|| self.partition_policy.as_ref()?.min_pods());
        given.unwrap_or(self.replicas).min(self.replicas)
    }

    /// `maxRetry`, or its default.
    pub fn max_retry(&self) -> u32 {
        positive(self.max_retry).unwrap_or(DEFAULT_MAX_RETRY)
    }

    /// The names of the tasks it depends on.
    pub fn dependencies(&self) -> &[String] {
        self.depends_on.as_ref().map_or(&[], |depends_on| &depends_on.name)
    }

    /// A text field of its pods' spec, unless that is unset or empty.
    pub fn pod_setting(&self, field: &str) -> Option<&str> {
        self.template.spec_field(field)?.as_str().filter(|text| !text.is_empty())
    }
}

/// A NUMA policy of the kubelet's topology manager.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TopologyPolicy {
    /// A pod's resources need not be on one NUMA node.
    None,
    /// A pod's resources are aligned to NUMA nodes where possible.
    BestEffort,
    /// The kubelet rejects a pod whose resources cannot be aligned.
    Restricted,
    /// All of a pod's resources are on one NUMA node.
    SingleNumaNode,
}

impl TopologyPolicy {
    /// The policy's name in a manifest.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::BestEffort => "best-effort",
            Self::Restricted => "restricted",
            Self::SingleNumaNode => "single-numa-node",
        }
    }
}

/// Tasks that must be up first. A task is up when `minAvailable` of its pods are ready or have succeeded.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct DependsOn {
    /// The names of those tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 63)))]
    pub name: Vec<String>,
    /// With `any`, one of those tasks is enough. The default is `all`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iteration: Option<String>,
}

/// Groups of a task's replicas.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionPolicy {
    /// The number of partitions.
    #[schemars(range(min = 1))]
    pub total_partitions: u32,
    /// The number of replicas in each partition.
    #[schemars(range(min = 1))]
    pub partition_size: u32,
    /// How many partitions must be placed.
    #[serde(default)]
    pub min_partitions: u32,
    /// How close together the pods of one partition are placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_topology: Option<NetworkTopology>,
}

impl PartitionPolicy {
    /// The number of pods in `minPartitions` partitions, if that is set.
    pub fn min_pods(&self) -> Option<u32> {
        (self.min_partitions > 0).then(|| self.min_partitions.saturating_mul(self.partition_size))
    }
}

/// How close together pods are placed in the network.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkTopology {
    /// Whether the limit is `hard` or `soft`.
    #[serde(default)]
    pub mode: TopologyMode,
    /// The highest tier that the pods may span, by number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_tier_allowed: Option<u32>,
    /// The highest tier that the pods may span, by name. Give this or `highestTierAllowed`, not both.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub highest_tier_name: Option<String>,
}

/// How binding a [`NetworkTopology`] is.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TopologyMode {
    /// The limit must be met.
    #[default]
    Hard,
    /// The limit is met where possible.
    Soft,
}

/// A claim to mount.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    /// The path at which the claim is mounted.
    #[schemars(length(min = 1, max = 4096), pattern("^[^:]+$"))]
    pub mount_path: String,
    /// The name of a claim that exists.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub volume_claim_name: String,
    /// The spec of a claim to create, which lives as long as the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::open_object")]
    pub volume_claim: Option<Map<String, Value>>,
}

/// The schema of `spec.plugins`. It limits the number of entries, because CEL's cost estimate needs a bound.
fn plugins_schema(_: &mut SchemaGenerator) -> Schema {
    let arguments = json_schema!({ "type": "array", "items": { "type": "string" } });
    json_schema!({ "type": "object", "maxProperties": 16, "additionalProperties": arguments })
}

fn positive(number: Option<u32>) -> Option<u32> {
    number.filter(|&number| number > 0)
}
