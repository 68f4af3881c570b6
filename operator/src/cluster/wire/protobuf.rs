//! Pods and metadata in Kubernetes' protobuf, which costs the API server and the operator far less than JSON.
//!
//! Only the fields that are read are declared. Text is taken as bytes, because the API server does not hold it to
//! UTF-8, and one odd byte in a log's tail must not hide a pod.

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use k8s_openapi::jiff::Timestamp;
use prost::Message;
use serde::de::{Error, IgnoredAny};
use serde_json::Result;
use trainyard_api::common::keys;
use trainyard_engine::observed;
use trainyard_engine::observed::metadata::{Metadata, OwnAnnotations, Owner};
use trainyard_engine::observed::{PodPhase, api_pod as pod};

const MAGIC: &[u8] = b"k8s\0";

/// The message in a body, if that is protobuf.
pub fn unwrap(body: &Bytes) -> Option<Result<Bytes>> {
    body.starts_with(MAGIC).then(|| decode::<Envelope>(&body.slice(MAGIC.len()..)).map(|envelope| envelope.message))
}

pub fn decode<M: Message + Default>(message: &Bytes) -> Result<M> {
    M::decode(message.clone()).map_err(Error::custom)
}

pub fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|odd| String::from_utf8_lossy(odd.as_bytes()).into_owned())
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = 2)]
    message: Bytes,
}

#[derive(Message)]
pub struct WatchEvent {
    #[prost(string, tag = 1)]
    pub type_: String,
    #[prost(message, required, tag = 2)]
    pub object: Extension,
}

#[derive(Message)]
pub struct Extension {
    #[prost(bytes = "bytes", tag = 1)]
    pub body: Bytes,
}

#[derive(Message)]
pub struct List {
    #[prost(message, required, tag = 1)]
    pub metadata: ListMeta,
    #[prost(bytes = "bytes", repeated, tag = 2)]
    pub items: Vec<Bytes>,
}

#[derive(Message)]
pub struct ListMeta {
    #[prost(string, tag = 2)]
    pub resource_version: String,
    #[prost(string, tag = 3)]
    pub continue_: String,
}

/// The body of a refusal.
#[derive(Message)]
pub struct Status {
    #[prost(bytes, tag = 3)]
    pub message: Vec<u8>,
}

/// Any object, since each has its metadata first.
#[derive(Message)]
pub struct Header {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
}

/// Any object, of which only the labels are read.
#[derive(Message)]
struct Labelled {
    #[prost(message, required, tag = 1)]
    metadata: Labels,
}

#[derive(Message)]
struct Labels {
    #[prost(message, repeated, tag = 11)]
    labels: Vec<Annotation>,
}

pub fn has_label(message: &Bytes, key: &str) -> Result<bool> {
    Ok(decode::<Labelled>(message)?.metadata.labels.iter().any(|label| label.key == key))
}

#[derive(Message)]
pub struct ObjectMeta {
    #[prost(bytes, tag = 1)]
    name: Vec<u8>,
    #[prost(bytes, tag = 3)]
    namespace: Vec<u8>,
    #[prost(bytes, tag = 5)]
    uid: Vec<u8>,
    #[prost(bytes, tag = 6)]
    resource_version: Vec<u8>,
    #[prost(int64, tag = 7)]
    generation: i64,
    #[prost(message, required, tag = 8)]
    creation_timestamp: Time,
    #[prost(message, required, tag = 9)]
    deletion_timestamp: Time,
    #[prost(uint32, optional, tag = 10)]
    deletion_grace_period_seconds: Option<u32>,
    #[prost(message, repeated, tag = 12)]
    annotations: Vec<Annotation>,
    #[prost(message, repeated, tag = 13)]
    owner_references: Vec<OwnerReference>,
    #[prost(bytes = "bytes", repeated, tag = 14)]
    finalizers: Vec<Bytes>,
}

#[derive(Message)]
struct Annotation {
    #[prost(bytes = "bytes", tag = 1)]
    key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
}

#[derive(Message)]
struct OwnerReference {
    #[prost(bytes, tag = 1)]
    kind: Vec<u8>,
    #[prost(bytes, tag = 4)]
    uid: Vec<u8>,
    #[prost(bytes, tag = 5)]
    api_version: Vec<u8>,
    #[prost(bool, optional, tag = 6)]
    controller: Option<bool>,
}

/// A time that is not set has no seconds.
#[derive(Message)]
struct Time {
    #[prost(int64, optional, tag = 1)]
    seconds: Option<i64>,
}

#[derive(Message)]
pub struct Pod {
    #[prost(message, required, tag = 1)]
    metadata: ObjectMeta,
    #[prost(message, required, tag = 2)]
    spec: PodSpec,
    #[prost(message, required, tag = 3)]
    status: PodStatus,
}

#[derive(Message)]
struct PodSpec {
    #[prost(bytes, tag = 3)]
    restart_policy: Vec<u8>,
    #[prost(int64, tag = 4)]
    termination_grace_period_seconds: i64,
    #[prost(int64, optional, tag = 5)]
    active_deadline_seconds: Option<i64>,
    #[prost(bytes, tag = 10)]
    node_name: Vec<u8>,
    #[prost(bytes, tag = 19)]
    scheduler_name: Vec<u8>,
    #[prost(message, repeated, tag = 20)]
    init_containers: Vec<InitContainer>,
}

#[derive(Message)]
struct InitContainer {
    #[prost(bytes, tag = 1)]
    name: Vec<u8>,
    #[prost(bytes, tag = 24)]
    restart_policy: Vec<u8>,
}

#[derive(Message)]
struct PodStatus {
    #[prost(bytes = "bytes", tag = 1)]
    phase: Bytes,
    #[prost(message, repeated, tag = 2)]
    conditions: Vec<PodCondition>,
    #[prost(bytes, tag = 3)]
    message: Vec<u8>,
    #[prost(bytes, tag = 4)]
    reason: Vec<u8>,
    #[prost(message, repeated, tag = 8)]
    containers: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = 10)]
    init_containers: Vec<ContainerStatus>,
}

#[derive(Message)]
struct PodCondition {
    #[prost(bytes, tag = 1)]
    type_: Vec<u8>,
    #[prost(bytes, tag = 2)]
    status: Vec<u8>,
    #[prost(message, required, tag = 4)]
    last_transition_time: Time,
    #[prost(bytes, tag = 5)]
    reason: Vec<u8>,
    #[prost(bytes, tag = 6)]
    message: Vec<u8>,
}

#[derive(Message)]
struct ContainerStatus {
    #[prost(bytes, tag = 1)]
    name: Vec<u8>,
    #[prost(message, required, tag = 2)]
    state: ContainerState,
    #[prost(message, required, tag = 3)]
    last_state: ContainerState,
    #[prost(bool, tag = 4)]
    ready: bool,
    #[prost(uint32, tag = 5)]
    restart_count: u32,
}

#[derive(Message)]
struct ContainerState {
    #[prost(message, optional, tag = 1)]
    waiting: Option<Waiting>,
    #[prost(message, optional, tag = 2)]
    running: Option<Running>,
    #[prost(message, optional, tag = 3)]
    terminated: Option<Terminated>,
}

#[derive(Message)]
struct Waiting {
    #[prost(bytes, tag = 1)]
    reason: Vec<u8>,
    #[prost(bytes, tag = 2)]
    message: Vec<u8>,
}

#[derive(Message)]
struct Running {
    #[prost(message, required, tag = 1)]
    started_at: Time,
}

#[derive(Message)]
struct Terminated {
    #[prost(int32, tag = 1)]
    exit_code: i32,
    #[prost(bytes, tag = 3)]
    reason: Vec<u8>,
    #[prost(bytes, tag = 4)]
    message: Vec<u8>,
    #[prost(message, required, tag = 5)]
    started_at: Time,
    #[prost(message, required, tag = 6)]
    finished_at: Time,
}

impl Time {
    fn get(&self) -> Option<meta::Time> {
        Timestamp::from_second(self.seconds?).ok().map(meta::Time)
    }
}

impl From<ObjectMeta> for Metadata<'_> {
    fn from(meta: ObjectMeta) -> Self {
        let stamp = |key: &str| meta.annotations.iter().find(|it| it.key == key).map(|it| text(it.value.to_vec()));
        let owner = |owner: OwnerReference| Owner {
            kind: text(owner.kind).into(),
            uid: text(owner.uid).into(),
            api_version: text(owner.api_version).into(),
            controller: owner.controller,
        };
        Self {
            annotations: Some(OwnAnnotations {
                attempt: stamp(keys::ATTEMPT_ANNOTATION),
                incarnation: stamp(keys::INCARNATION_ANNOTATION),
                fingerprint: stamp(keys::FINGERPRINT_ANNOTATION),
                containers: stamp(keys::CONTAINERS_ANNOTATION),
                ignored_fields: stamp(keys::IGNORED_FIELDS_ANNOTATION),
            }),
            name: text(meta.name).into(),
            namespace: text(meta.namespace).into(),
            uid: text(meta.uid).into(),
            labels: None,
            resource_version: text(meta.resource_version).into(),
            generation: meta.generation,
            creation_timestamp: meta.creation_timestamp.get(),
            deletion_timestamp: meta.deletion_timestamp.get(),
            deletion_grace_period_seconds: meta.deletion_grace_period_seconds,
            finalizers: (!meta.finalizers.is_empty()).then(|| vec![IgnoredAny; meta.finalizers.len()]),
            owner_references: Some(meta.owner_references.into_iter().map(owner).collect()),
        }
    }
}

impl From<Pod> for pod::ApiPod<'_> {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let init_container = |init: InitContainer| pod::InitContainer {
            name: text(init.name),
            restart_policy: text(init.restart_policy),
        };
        let spec = pod::Spec {
            init_containers: spec.init_containers.into_iter().map(init_container).collect(),
            node_name: text(spec.node_name),
            scheduler_name: text(spec.scheduler_name),
            restart_policy: text(spec.restart_policy),
            active_deadline_seconds: spec.active_deadline_seconds,
            termination_grace_period_seconds: spec.termination_grace_period_seconds,
        };
        let status = pod::Status {
            phase: match &*status.phase {
                b"" | b"Pending" => PodPhase::Pending,
                b"Running" => PodPhase::Running,
                b"Succeeded" => PodPhase::Succeeded,
                b"Failed" => PodPhase::Failed,
                _ => PodPhase::Unknown,
            },
            reason: text(status.reason),
            message: text(status.message),
            conditions: status.conditions.into_iter().map(Into::into).collect(),
            init_containers: status.init_containers.into_iter().map(Into::into).collect(),
            containers: status.containers.into_iter().map(Into::into).collect(),
        };
        Self { metadata: metadata.into(), spec, status }
    }
}

impl From<PodCondition> for observed::Condition {
    fn from(condition: PodCondition) -> Self {
        Self {
            type_: text(condition.type_),
            status: text(condition.status),
            reason: text(condition.reason),
            message: text(condition.message),
            last_transition_time: condition.last_transition_time.get(),
            observed_generation: None,
        }
    }
}

impl From<ContainerStatus> for pod::Container {
    fn from(ContainerStatus { name, state, last_state, ready, restart_count }: ContainerStatus) -> Self {
        Self { name: text(name), ready, restart_count, state: state.into(), last_state: last_state.into() }
    }
}

impl From<ContainerState> for pod::ContainerState {
    fn from(state: ContainerState) -> Self {
        let detail =
            |reason, message| pod::StateDetail { reason: text(reason), message: text(message), ..Default::default() };
        Self {
            waiting: state.waiting.map(|wait| detail(wait.reason, wait.message)),
            running: state
                .running
                .map(|run| pod::StateDetail { started_at: run.started_at.get(), ..Default::default() }),
            terminated: state.terminated.map(|exit| pod::StateDetail {
                exit_code: exit.exit_code,
                started_at: exit.started_at.get(),
                finished_at: exit.finished_at.get(),
                ..detail(exit.reason, exit.message)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use trainyard_engine::observed::End;

    use super::*;
    use crate::cluster::wire::{self, Encoded};

    #[test]
    fn a_message_that_is_not_utf_8_is_read_all_the_same() {
        let status = PodStatus {
            phase: "Failed".into(),
            reason: "Evicted".into(),
            message: b"caf\xe9".into(),
            ..PodStatus::default()
        };
        let message = Pod { status, ..Pod::default() }.encode_to_vec();
        let (_, pod) = wire::pod(&Encoded::Protobuf(message.into())).unwrap();
        assert!(matches!(pod.end, Some(End::Failed(exit)) if exit.message == "caf\u{fffd}"));
    }
}
