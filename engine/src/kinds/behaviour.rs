//! What a kind of job does, apart from the API that it is served under.

use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use trainyard_api::common::{JobStatus, Problem};

use super::cluster_info::ClusterInfo;
use super::settings::Settings;
use super::starter::Starter;
use crate::blueprint::{Blueprint, JobMeta};
use crate::observed::Request;
use crate::plan::PodCounts;
use crate::resource::Resource;

/// How the jobs of a kind run.
#[derive(Debug)]
pub struct Behaviour {
    /// Its name in the `framework` label of metrics.
    pub framework: &'static str,
    /// The source of its events.
    pub component: &'static str,
    /// A key of [`Blueprint::labels`] that its pods have under its original operator too. Watches select by it.
    pub watch_label: &'static str,
    /// The types of its replicas' Services and its owned companions, PodGroups aside.
    pub owns: &'static [&'static Resource],
    /// The types of [`ClusterInfo`] that its blueprints read, beside those that any gang needs.
    pub reads: &'static [&'static Resource],
    /// The PodGroup API that its jobs use if the cluster serves it.
    pub gang_api: fn(&Settings) -> Option<&'static Resource>,
    /// How others ask for an action on one of its jobs, if they can.
    pub requests: Option<RequestApi>,
    /// Its simplest job, if one command says enough to make one.
    pub starter: Option<Starter>,
    /// Reads a job of the given type. It fails only if the spec cannot be decoded: other problems go into the blueprint.
    pub(super) blueprint: fn(&'static Resource, &Input<'_>) -> Result<Blueprint, Problem>,
    /// Where it keeps the common status.
    pub(super) status: StatusFormat,
}

/// The objects by which others ask for an action on a job.
#[derive(Clone, Copy, Debug)]
pub struct RequestApi {
    /// The type of those objects.
    pub resource: &'static Resource,
    /// Reads one from JSON. One that is being deleted, or is not for a job of this kind, is no request.
    pub decode: fn(&str) -> serde_json::Result<Option<Request>>,
    /// The one that resumes an aborted job.
    pub resume: fn(&JobMeta) -> Value,
}

/// What a blueprint is worked out from.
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
pub(super) struct StatusFormat {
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

/// What a kind's own status is worked out from.
#[derive(Clone, Copy)]
pub(super) struct Report<'a> {
    /// The new common status.
    pub status: &'a JobStatus,
    /// The stored status, in the kind's own form. Null if there is none.
    pub stored: &'a Value,
    /// The job's blueprint, unless its spec cannot be decoded.
    pub blueprint: Option<&'a Blueprint>,
    /// The pods that exist, role by role in the blueprint's order.
    pub pod_counts: &'a [PodCounts],
    /// The time.
    pub now: Timestamp,
}
