//! The kinds of job. Each is data for the engine: a way from its spec to a [`Blueprint`](crate::blueprint::Blueprint),
//! and from the common status to its own.

mod behaviour;
mod cluster_info;
mod container_restarts;
mod dask;
pub mod gang;
mod in_place;
pub mod kubeflow;
pub mod kueue;
mod registry;
pub mod run_policy;
mod settings;
mod ssh_keys;
pub mod starter;
pub mod supervision;
mod volcano;
mod yaml;

pub use behaviour::{Behaviour, Input, RequestApi};
use behaviour::{Report, StatusFormat};
pub use cluster_info::{ClusterInfo, ClusterInfoItem, Flavor, Kueue, Queue};
pub use registry::{
    DASK_JOB, JAX_JOB, KINDS, Kind, MPI_JOB, MPI_JOB_V2BETA1, PADDLE_JOB, PYTORCH_JOB, Planned, StoredJob, TF_JOB,
    VOLCANO_JOB, XGBOOST_JOB,
};
pub use settings::Settings;
