//! The fields of a pod that are read, under Kubernetes' own names.
#![expect(missing_docs, reason = "Kubernetes documents them")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::Condition;
use super::metadata::Metadata;
use super::pod::PodPhase;

#[derive(Deserialize)]
pub struct ApiPod<'a> {
    #[serde(borrow)]
    pub metadata: Metadata<'a>,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub scheduler_name: String,
    pub restart_policy: String,
    pub active_deadline_seconds: Option<i64>,
    pub termination_grace_period_seconds: i64,
    pub init_containers: Vec<InitContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InitContainer {
    pub name: String,
    pub restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: PodPhase,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    #[serde(rename = "initContainerStatuses")]
    pub init_containers: Vec<Container>,
    #[serde(rename = "containerStatuses")]
    pub containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub ready: bool,
    pub restart_count: u32,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Default, Deserialize)]
pub struct ContainerState {
    pub waiting: Option<StateDetail>,
    pub running: Option<StateDetail>,
    pub terminated: Option<StateDetail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub reason: String,
    pub message: String,
    pub exit_code: i32,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}
