//! What is particular to the six Kubeflow kinds.

mod elastic;
mod mpi;
mod mpi_ssh;
mod mpi_versions;
mod replicas;
mod schema;
mod services;
mod tensorflow;
mod validation;

use serde_json::Value;
use trainyard_e2e::{Job, yaml};

/// Each kind, with the fewest roles that it takes beside two workers.
const KINDS: [(&str, &str); 6] = [
    ("TFJob", "{Worker: 2}"),
    ("PyTorchJob", "{Worker: 2}"),
    ("XGBoostJob", "{Master: 1, Worker: 2}"),
    ("MPIJob", "{Launcher: 1, Worker: 2}"),
    ("JAXJob", "{Worker: 2}"),
    ("PaddleJob", "{Worker: 2}"),
];

/// A job named `j`, from its [roles](Job::role) and the other fields of its spec in YAML's flow style.
fn job(kind: &str, roles: &str, rest: &str) -> Value {
    let fields = |text: &str| yaml(text).as_object().unwrap().clone();
    let mut job = fields(roles).into_iter().fold(Job::new(kind, &[]), |job, (name, role)| job.role(&name, role));
    job.manifest["spec"].as_object_mut().unwrap().extend(fields(&format!("{{{rest}}}")));
    job.manifest
}

fn named(name: &str, mut job: Value) -> Value {
    job["metadata"]["name"] = name.into();
    job
}
