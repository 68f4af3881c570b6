//! DaskJob: a runner with a Dask cluster of its own.
#![expect(clippy::duplicated_attributes, reason = "printer columns share types")]

mod status;
mod validation;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ServiceSpec;
use kube::{CustomResource, CustomResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
pub use status::{DaskJobStatus, Stage};

use crate::common::crd::{self, CustomResourceDefinition};
use crate::common::{Lenient, MAX_REPLICAS, PodSpec, RestartPolicy, RunPolicy, schema};

/// The most workers that a job may have. The scheduler and the runner are replicas too.
pub const MAX_WORKERS: u32 = MAX_REPLICAS - 2;

/// A runner, and the Dask cluster that exists while it runs.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "kubernetes.dask.org", version = "v1", kind = "DaskJob", shortname = "djb", namespaced)]
#[kube(status = "DaskJobStatus", doc = "A program with a Dask cluster of its own, which goes when the program ends.")]
#[kube(scale(
    spec_replicas_path = ".spec.cluster.spec.worker.replicas",
    status_replicas_path = ".status.common.replicaStatuses.Worker.active",
    label_selector_path = ".status.common.replicaStatuses.Worker.selector"
))]
#[kube(
    printcolumn(name = "Status", type_ = "string", json_path = ".status.jobStatus"),
    printcolumn(name = "Number Of Workers", type_ = "integer", json_path = ".spec.cluster.spec.worker.replicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.common.message")
)]
#[serde(rename_all = "camelCase")]
pub struct DaskJobSpec {
    /// The runner, whose outcome is the job's.
    pub job: Runner,
    /// The cluster that the runner uses.
    pub cluster: Cluster,
    /// How the job runs as a whole: its limits, its clean-up and its scheduling.
    #[serde(default)]
    pub run_policy: RunPolicy,
}

/// The pod that runs the user's program. It is created once the scheduler is ready.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Runner {
    /// The pod's labels and annotations.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    #[schemars(schema_with = "schema::metadata")]
    pub metadata: Metadata,
    /// The pod. Its `restartPolicy` defaults to `OnFailure`, and may also be `ExitCode`.
    pub spec: PodSpec,
}

impl Runner {
    /// The restart policy, if the pod's spec gives one.
    pub fn restart_policy(&self) -> Option<Lenient<RestartPolicy>> {
        Lenient::deserialize(self.spec.0.get("restartPolicy").filter(|policy| !policy.is_null())?).ok()
    }
}

/// A Dask cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Cluster {
    /// Labels and annotations for the scheduler, its Service and the workers.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    #[schemars(schema_with = "schema::metadata")]
    pub metadata: Metadata,
    /// The cluster's scheduler and workers.
    pub spec: ClusterSpec,
    /// Accepted, since some clients send it, and ignored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::open_object")]
    pub status: Option<Value>,
}

/// The parts of a Dask cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// The scheduler and its Service.
    pub scheduler: Scheduler,
    /// The workers.
    pub worker: Workers,
    /// Accepted and ignored: a job's cluster lives as long as its runner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<i64>,
}

/// A Dask scheduler.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Scheduler {
    /// Labels and annotations for the scheduler's pod and Service.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    #[schemars(schema_with = "schema::metadata")]
    pub metadata: Metadata,
    /// The spec of the scheduler's pod.
    pub spec: PodSpec,
    /// The spec of the scheduler's Service, with selector and ports. Clients use the port named `tcp-comm`, or else
    /// 8786.
    #[schemars(schema_with = "service_spec")]
    pub service: Map<String, Value>,
}

/// A Dask cluster's workers.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Workers {
    /// Labels and annotations for the workers' pods.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    #[schemars(schema_with = "schema::metadata")]
    pub metadata: Metadata,
    /// The spec of each worker's pod.
    pub spec: PodSpec,
    /// The number of workers. `kubectl scale` changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = MAX_WORKERS), extend("default" = 1))]
    pub replicas: Option<i32>,
}

impl Workers {
    /// The number of workers, or `None` if `replicas` is out of range.
    pub fn count(&self) -> Option<u32> {
        u32::try_from(self.replicas.unwrap_or(1)).ok().filter(|&count| count <= MAX_WORKERS)
    }
}

/// Labels and annotations.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Metadata {
    /// Labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Metadata {
    /// Whether there are neither labels nor annotations.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

/// DaskJob's CRD.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = crd::finish(DaskJob::crd(), validation::name_rules());
    crd::add_rules(&mut crd, "spec.job.spec.restartPolicy", [validation::restart_policy_rule()]);
    crd
}

/// The schema of a Service's spec. It has the top-level fields and their types, and accepts any field below them.
fn service_spec(generator: &mut SchemaGenerator) -> Schema {
    let open = schema::open_object(generator);
    let shallow = |field: &Value| match field["type"].as_str() {
        Some("array") if field["items"]["type"] == "string" => json!({ "type": "array", "items": field["items"] }),
        Some("array") => json!({ "type": "array", "items": open }),
        Some("object") => json!({ "type": "object", "additionalProperties": { "type": "string" } }),
        Some(scalar) => json!({ "type": scalar }),
        None => json!(open),
    };
    let full = ServiceSpec::json_schema(&mut SchemaGenerator::default());
    let fields = full.get("properties").and_then(Value::as_object).into_iter().flatten();
    let properties: Map<_, _> = fields.map(|(name, field)| (name.clone(), shallow(field))).collect();
    json_schema!({ "type": "object", "properties": properties })
}
