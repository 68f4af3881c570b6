//! The job kinds. Each is data for the engine: a way from its spec to a [`Blueprint`], and from the common status to
//! its own.

mod container_restarts;
pub mod dask;
pub mod gang;
pub mod kubeflow;
pub mod run_policy;
mod settings;
mod volcano;
mod yaml;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use settings::{ClusterInfo, Queue, Settings};
use trainyard_api::common::{JobStatus, Problem};

use crate::blueprint::{Blueprint, JobMeta};
use crate::resource::Resource;

/// Every kind that Trainyard serves.
pub static KINDS: &[&Kind] = &[
    &kubeflow::TF_JOB,
    &kubeflow::PYTORCH_JOB,
    &kubeflow::XGBOOST_JOB,
    &kubeflow::MPI_JOB,
    &kubeflow::JAX_JOB,
    &kubeflow::PADDLE_JOB,
    &dask::KIND,
    &volcano::KIND,
];

/// One kind of job.
#[derive(Debug)]
pub struct Kind {
    /// Its API.
    pub resource: &'static Resource,
    /// Its name in the `framework` label of metrics.
    pub framework: &'static str,
    /// The source of its events.
    pub component: &'static str,
    /// A key of [`Blueprint::labels`] that its pods have under its original operator too. Watches select by it.
    pub watch_label: &'static str,
    /// The types of its replicas' Services and its owned companions, PodGroups aside.
    pub owns: &'static [&'static Resource],
    /// The type of object by which others ask for an action on a job.
    pub requests: Option<&'static Resource>,
    /// The one of those that resumes an aborted job.
    pub resume_request: Option<fn(&JobMeta) -> Value>,
    /// What to call it, if kubectl takes its own name for another type.
    pub alias: Option<&'static str>,
    /// Its CRD.
    pub crd: fn() -> CustomResourceDefinition,
    /// Reads a job. It fails only if the spec cannot be decoded: other problems go into the blueprint.
    pub blueprint: fn(&Input<'_>) -> Result<Blueprint, Problem>,
    /// Where it keeps the common status.
    pub status: StatusFormat,
}

/// What a blueprint is made from.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// Which job it is.
    pub job: &'a JobMeta,
    /// Its spec, as JSON.
    pub spec: &'a str,
    /// Its stored status, in the kind's own form. Null if it has none.
    pub status: &'a Value,
    /// How the operator was started.
    pub settings: &'a Settings,
    /// What the cluster has.
    pub cluster_info: &'a ClusterInfo,
}

impl Input<'_> {
    /// Decodes the spec, and names the field if that fails.
    pub fn decode<S: DeserializeOwned>(&self) -> Result<S, Problem> {
        // Tracking the path is slow, so it is done only to explain a failure.
        serde_json::from_str(self.spec).or_else(|error| {
            let spec: Value = serde_json::from_str(self.spec).map_err(|_| Problem::shape("spec", error.to_string()))?;
            serde_path_to_error::deserialize(spec).map_err(|error| {
                let field = format!("spec.{}", error.path());
                Problem::shape(field.trim_end_matches('.'), error.inner().to_string())
            })
        })
    }
}

/// How a kind's status and the common one turn into each other.
#[derive(Debug)]
pub struct StatusFormat {
    /// Reads the common status out of a stored one that is not null, which another operator may have written.
    pub read: fn(&Value) -> serde_json::Result<JobStatus>,
    /// Gives the status to store. Given its own result as [`Report::stored`] and a later time, it gives the same again.
    pub write: fn(&Report<'_>) -> serde_json::Result<Value>,
}

impl StatusFormat {
    /// For kinds whose status is the common one.
    pub const COMMON: Self = Self {
        read: |stored| serde::Deserialize::deserialize(stored),
        write: |report| serde_json::to_value(report.status),
    };
}

/// What a kind's own status is made from.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    /// The new common status.
    pub status: &'a JobStatus,
    /// The stored status, in the kind's own form. Null if there is none.
    pub stored: &'a Value,
    /// The job's blueprint, unless its spec cannot be decoded.
    pub blueprint: Option<&'a Blueprint>,
    /// The pods that exist, role by role in the blueprint's order.
    pub pod_counts: &'a [crate::PodCounts],
    /// The time.
    pub now: Timestamp,
}

impl Kind {
    /// The kind with this `apiVersion` and `kind`.
    pub fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        KINDS.iter().copied().find(|known| known.resource.kind == kind && known.resource.api_version == api_version)
    }

    /// The kind that a person means by any name that kubectl takes for it, in any case: `PyTorchJob`, `vcjob`,
    /// `tfjobs.kubeflow.org`.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let name = name.to_ascii_lowercase();
        let (name, suffix) = name.split_once('.').unwrap_or((&name, ""));
        let candidates = || {
            KINDS.iter().copied().filter(|kind| {
                let (group, version) = kind.resource.api_version.split_once('/').unwrap_or_default();
                ["", group, &format!("{version}.{group}")].contains(&suffix)
            })
        };
        let is_short = |kind: &&Self| (kind.crd)().spec.names.short_names.into_iter().flatten().any(|it| it == name);
        candidates()
            .find(|kind| {
                kind.resource.kind.eq_ignore_ascii_case(name)
                    || kind.resource.plural == name
                    || kind.alias == Some(name)
            })
            .or_else(|| candidates().find(is_short))
            .ok_or_else(|| {
                format!("use one of {}", KINDS.iter().map(|kind| kind.resource.kind).collect::<Vec<_>>().join(", "))
            })
    }

    /// Its name in `kind/name`.
    pub fn handle(&self) -> String {
        self.alias.unwrap_or(self.resource.kind).to_lowercase()
    }

    /// The common status in a stored one, which may be null.
    pub fn read_status(&self, stored: &Value) -> serde_json::Result<JobStatus> {
        if stored.is_null() { Ok(JobStatus::default()) } else { (self.status.read)(stored) }
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.resource == other.resource
    }
}
