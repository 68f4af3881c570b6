//! The command line. The lines of logs need real pods, so they are tested on the node tier.

mod code;
mod connection;
mod delete;
mod inspect;
mod logs;
mod pods;
mod render;
mod run;
mod shared_objects;
mod steer;
mod sweep;
mod trouble;

use std::fs;
use std::path::PathBuf;

use trainyard_e2e::repository;

/// One example of each kind.
const EXAMPLES: [&str; 8] = [
    "dask/job.yaml",
    "jax/job.yaml",
    "mpi/job.yaml",
    "mpi/volcano.yaml",
    "paddle/job.yaml",
    "pytorch/job.yaml",
    "tensorflow/parameter-server.yaml",
    "xgboost/job.yaml",
];

fn examples() -> String {
    let path = |example| -> PathBuf { repository().join("examples").join(example) };
    EXAMPLES.map(|example| fs::read_to_string(path(example)).unwrap()).join("---\n")
}

/// A PyTorchJob of workers only, with these fields in its metadata.
fn job(metadata: &str, workers: u32) -> String {
    format!(
        "apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {{{metadata}}}
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: {workers}
      restartPolicy: Never
      template:
        spec:
          containers: [{{name: pytorch, image: 'train:1'}}]
"
    )
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(words.contains(part), "no {part:?} in:\n{text}");
    }
}
