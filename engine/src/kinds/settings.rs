//! What blueprints need to know of how the operator was started.

use std::time::Duration;

use trainyard_api::common::{Recovery, ServiceMode, Supervision};

/// The operator's flags that affect jobs.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The gang scheduler: `volcano` in any case, or the name of a scheduler-plugins scheduler.
    pub gang_scheduler: Option<String>,
    /// Recovery for Kubeflow jobs that set none.
    pub default_recovery: Option<Recovery>,
    /// The Services of Kubeflow jobs that do not choose for themselves.
    pub default_services: ServiceMode,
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
    /// Whether a job in one of Kueue's queues gets a Workload, unless Kueue gives it one.
    pub kueue_workloads: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            gang_scheduler: None,
            default_recovery: None,
            default_services: ServiceMode::default(),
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
            kueue_workloads: true,
        }
    }
}
