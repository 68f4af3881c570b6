//! The labels and variables of a DaskJob's pods, and its Service.

use serde_json::{Map, Value, json};
use trainyard_api::common::{JobStatus, Problem};
use trainyard_api::dask::{DaskJobSpec, Metadata};

use super::{COMPONENT_LABEL, RUNNER, SCHEDULER, WORKER, component, scheduler_name, worker_group, worker_naming};
use crate::blueprint::{Containers, JobMeta, Parts, RoleId, Wiring};
use crate::kinds::Input;

const DEFAULT_DOMAIN: &str = "cluster.local";
const DEFAULT_PORT: i64 = 8786;
const PORT_NAME: &str = "tcp-comm";
const ISTIO_INJECT: &str = "sidecar.istio.io/inject";
/// Annotations that are a tool's notes on the job itself.
const NOT_INHERITED: [&str; 3] = ["kopf.zalando.org", "kubectl.kubernetes.io", "trainyard.dev/"];

pub(super) struct DaskParts {
    job: String,
    scheduler_address: String,
    scheduler: Metadata,
    worker: Metadata,
    runner: Metadata,
    service: Map<String, Value>,
}

impl DaskParts {
    /// Also gives what is forbidden about the Service, which is then kept inside the cluster.
    pub(super) fn new(spec: &DaskJobSpec, input: &Input<'_>) -> (Self, Vec<Problem>) {
        let (job, cluster) = (input.job, &spec.cluster);
        let service = &cluster.spec.scheduler.service;
        let problems = if input.settings.allow_dask_external_services { Vec::new() } else { exposure(service) };
        let domain = input.settings.cluster_domain.as_deref().unwrap_or(DEFAULT_DOMAIN);
        let named_port = ports(service).find(|port| port["name"] == PORT_NAME);
        let port = named_port.and_then(|port| port["port"].as_i64()).unwrap_or(DEFAULT_PORT);
        let parts = Self {
            job: job.name.clone(),
            scheduler_address: format!("tcp://{}.{}.svc.{domain}:{port}", scheduler_name(&job.name), job.namespace),
            scheduler: metadata(job, SCHEDULER, &[&cluster.metadata, &cluster.spec.scheduler.metadata]),
            worker: metadata(job, WORKER, &[&cluster.metadata, &cluster.spec.worker.metadata]),
            runner: metadata(job, RUNNER, &[&spec.job.metadata]),
            service: if problems.is_empty() { service.clone() } else { confined(service) },
        };
        (parts, problems)
    }
}

impl Parts for DaskParts {
    fn wiring(&self, role: RoleId, index: u32, _: &JobStatus) -> Wiring {
        let Metadata { labels, annotations } = match role {
            SCHEDULER => self.scheduler.clone(),
            WORKER => self.worker.clone(),
            _ => self.runner.clone(),
        };
        let mut wiring = Wiring { labels, annotations, ..Wiring::default() };
        // Istio also reads this key as an annotation, which the label would override.
        if !wiring.labels.contains_key(ISTIO_INJECT) && !wiring.annotations.contains_key(ISTIO_INJECT) {
            wiring.labels.insert(ISTIO_INJECT.to_owned(), "false".to_owned());
        }
        if role == WORKER {
            wiring.labels.insert("dask.org/workergroup-name".to_owned(), worker_group(&self.job));
            wiring.env_unless_set(&Containers::Regular, "DASK_WORKER_NAME", worker_naming(&self.job).name(index));
        }
        if role != SCHEDULER {
            wiring.env_unless_set(&Containers::Regular, "DASK_SCHEDULER_ADDRESS", &self.scheduler_address);
        }
        wiring
    }

    fn service(&self, _: RoleId, _: u32) -> Value {
        json!({ "metadata": self.scheduler, "spec": self.service })
    }
}

/// The job's labels and annotations, then each layer's, then the label that names the role.
fn metadata(job: &JobMeta, role: RoleId, layers: &[&Metadata]) -> Metadata {
    let mut merged = Metadata { labels: job.labels.clone(), annotations: job.annotations.clone() };
    for layer in layers {
        merged.labels.extend(layer.labels.clone());
        merged.annotations.extend(layer.annotations.clone());
    }
    merged.annotations.retain(|key, _| !NOT_INHERITED.iter().any(|prefix| key.starts_with(prefix)));
    merged.labels.insert(COMPONENT_LABEL.to_owned(), component(role).to_owned());
    merged
}

/// The right to submit a job must not be the right to rent a public address, or to capture another's traffic.
fn exposure(service: &Map<String, Value>) -> Vec<Problem> {
    let is_balancer = service.get("type").is_some_and(|type_| type_ == "LoadBalancer");
    let has_external_ips = service.get("externalIPs").and_then(Value::as_array).is_some_and(|ips| !ips.is_empty());
    let problem = |field, fix| {
        let message = format!("{fix}, or have the operator started with --allow-dask-external-services");
        Problem::setting(format!("spec.cluster.spec.scheduler.service.{field}"), message)
    };
    let problems = [
        is_balancer.then(|| problem("type", "a LoadBalancer is not allowed: use ClusterIP or NodePort")),
        has_external_ips.then(|| problem("externalIPs", "external IPs are not allowed: remove them")),
    ];
    problems.into_iter().flatten().collect()
}

/// The same selector and ports, as a plain cluster IP.
fn confined(service: &Map<String, Value>) -> Map<String, Value> {
    let mut ports: Vec<_> = ports(service).cloned().collect();
    for port in ports.iter_mut().filter_map(Value::as_object_mut) {
        port.remove("nodePort");
    }
    Map::from_iter([("selector".to_owned(), json!(service.get("selector"))), ("ports".to_owned(), json!(ports))])
}

fn ports(service: &Map<String, Value>) -> impl Iterator<Item = &Value> {
    service.get("ports").and_then(Value::as_array).into_iter().flatten()
}
