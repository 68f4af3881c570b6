//! What blueprints depend on beside the job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use trainyard_api::common::{Recovery, Supervision};

use crate::resource::{PRIORITY_CLASS, Resource};
use crate::text::capped_field;

/// The operator's flags that affect jobs.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The gang scheduler: `volcano` in any case, or the name of a scheduler-plugins scheduler.
    pub gang_scheduler: Option<String>,
    /// Recovery for Kubeflow jobs that set none.
    pub default_recovery: Option<Recovery>,
    /// The cluster's DNS domain, if it was given.
    pub cluster_domain: Option<String>,
    /// The image of the init container in which PyTorch workers wait for their master's name.
    pub pytorch_init_image: Option<String>,
    /// How often that container tries.
    pub pytorch_init_max_tries: u32,
    /// The text of a template that replaces that container.
    pub pytorch_init_template: Option<String>,
    /// The image that brings kubectl to MPI launchers.
    pub kubectl_delivery_image: String,
    /// Whether a DaskJob's Service may be a LoadBalancer or have external IPs.
    pub allow_dask_external_services: bool,
    /// How long after a job's end a container that a webhook injected may work on.
    pub injected_container_grace: Duration,
    /// Whether the logs of pods are read.
    pub read_logs: bool,
    /// How long a job may be silent before it gets a warning.
    pub silence_warning: Option<Duration>,
    /// Supervision for jobs that set none.
    pub default_supervision: Option<Supervision>,
    /// The image that brings the agent to the pods of jobs that restart in place.
    pub agent_image: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            gang_scheduler: None,
            default_recovery: None,
            cluster_domain: None,
            pytorch_init_image: None,
            pytorch_init_max_tries: 100,
            pytorch_init_template: None,
            kubectl_delivery_image: "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest".to_owned(),
            allow_dask_external_services: false,
            injected_container_grace: Duration::from_mins(2),
            read_logs: true,
            silence_warning: Some(Duration::from_mins(15)),
            default_supervision: None,
            agent_image: None,
        }
    }
}

/// What the cluster has. Every job gets a new pass when this changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterInfo {
    /// The PodGroup APIs that it serves.
    pub pod_group_apis: BTreeSet<&'static Resource>,
    /// The value of each PriorityClass.
    pub priorities: BTreeMap<String, i32>,
    /// Volcano's Queues.
    pub queues: BTreeMap<String, Queue>,
}

/// One of Volcano's Queues.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Queue {
    /// Its `status.state`.
    pub state: String,
    /// Its `spec.parent`.
    pub parent: String,
    /// Whether it has `spec.extendClusters`.
    pub forwards: bool,
}

/// What one object adds to [`ClusterInfo`].
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum ClusterInfoItem {
    /// A PriorityClass has this value.
    Priority(i32),
    /// One of Volcano's Queues is in this state.
    Queue(Queue),
}

impl ClusterInfoItem {
    /// Reads a PriorityClass or a Queue from JSON.
    pub fn from_json(resource: &Resource, json: &str) -> serde_json::Result<Self> {
        let object: Value = serde_json::from_str(json)?;
        if resource == PRIORITY_CLASS {
            return i32::deserialize(&object["value"]).map(Self::Priority);
        }
        Ok(Self::Queue(Queue {
            state: capped_field(&object["status"]["state"]),
            parent: capped_field(&object["spec"]["parent"]),
            forwards: object["spec"]["extendClusters"].as_array().is_some_and(|clusters| !clusters.is_empty()),
        }))
    }
}

impl ClusterInfo {
    /// Takes in the object of this name.
    pub fn add(&mut self, name: &str, item: &ClusterInfoItem) {
        match item {
            ClusterInfoItem::Priority(value) => drop(self.priorities.insert(name.to_owned(), *value)),
            ClusterInfoItem::Queue(queue) => drop(self.queues.insert(name.to_owned(), queue.clone())),
        }
    }
}
