//! The objects around a job's pods.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::Value;
use trainyard_api::common::Scheduling;

use super::metadata::Metadata;
use super::pod::Pod;
use super::workload::Workload;
use crate::blueprint::JobMeta;
use crate::event::Event;
use crate::resource::{Resource, WORKLOAD};
use crate::text::capped_field;

/// The reasons of the Events that say why a pod's volumes, network, devices or cgroup cannot be set up.
const SETUP_FAILURES: [&str; 10] = [
    "FailedMount",
    "FailedAttachVolume",
    "FailedMapVolume",
    "FailedMountOnFilesystemMismatch",
    "FileSystemResizeFailed",
    "FailedCreatePodSandBox",
    "FailedPodSandBoxStatus",
    "NetworkNotReady",
    "FailedPrepareDynamicResources",
    "FailedCreatePodContainer",
];

/// The objects whose controller is one job.
#[derive(Clone, Debug, Default)]
pub struct Owned {
    /// Its pods, by name. They are boxed because a tree's node has room for eleven and most jobs have fewer.
    pub pods: BTreeMap<String, Box<Pod>>,
    /// Its other objects, by type and name.
    pub objects: BTreeMap<&'static Resource, BTreeMap<String, Object>>,
}

impl Owned {
    /// The object of this type and name, unless it is a pod.
    pub fn object(&self, resource: &Resource, name: &str) -> Option<&Object> {
        self.objects.get(resource)?.get(name)
    }

    /// The Workload that the operator has created for the job, with its name.
    pub fn own_workload(&self) -> Option<(&str, &Object, &Workload)> {
        self.workloads().find(|(_, object, _)| object.fingerprint.is_some())
    }

    /// The Workload that Kueue has created for the job.
    pub fn foreign_workload(&self) -> Option<&Workload> {
        self.workloads().find(|(_, object, _)| object.fingerprint.is_none()).map(|(.., workload)| workload)
    }

    fn workloads(&self) -> impl Iterator<Item = (&str, &Object, &Workload)> {
        let objects = self.objects.get(WORKLOAD).into_iter().flatten();
        objects.filter_map(|(name, object)| Some((name.as_str(), object, object.workload.as_deref()?)))
    }
}

/// A Service or a companion.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    /// The UID, which tells it from an earlier object of its name.
    pub uid: String,
    /// The `resourceVersion` of this state.
    pub version: u64,
    /// The fingerprint of a companion's content. A replica's Service has none.
    pub fingerprint: Option<u64>,
    /// Whether it is being deleted.
    pub leaving: bool,
    /// A PodGroup's status, with the reason and message of its newest condition.
    pub group: Option<Box<Scheduling>>,
    /// What a Workload asks for, and what Kueue says to that.
    pub workload: Option<Box<Workload>>,
}

impl Object {
    /// An object of which only the metadata matters.
    pub fn from_metadata(metadata: &Metadata<'_>) -> Self {
        Self {
            uid: metadata.uid.to_string(),
            version: metadata.version(),
            fingerprint: metadata.fingerprint(),
            leaving: metadata.is_leaving(),
            group: None,
            workload: None,
        }
    }

    /// A Workload, given the whole object. That is null if only its metadata is known yet.
    pub fn from_workload(metadata: &Metadata<'_>, object: &Value) -> Self {
        Self { workload: Some(Box::new(Workload::read(object))), ..Self::from_metadata(metadata) }
    }

    /// A PodGroup of either API, given its `status`, which may be null.
    pub fn from_pod_group(metadata: &Metadata<'_>, status: &Value) -> Self {
        let count = |field: &str| status[field].as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0);
        // A scheduler may never set a condition False, so only the newest tells the truth.
        let conditions = status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] != "False");
        let placed = matches!(status["phase"].as_str(), Some("Running" | "Completed"));
        let age =
            |it: &&Value| (Time::deserialize(&it["lastTransitionTime"]).ok(), (it["type"] == "Scheduled") == placed);
        let newest = conditions.max_by_key(age).unwrap_or(&Value::Null);
        let group = Scheduling {
            pod_group: String::new(),
            phase: capped_field(&status["phase"]),
            reason: capped_field(&newest["reason"]),
            message: capped_field(&newest["message"]),
            running: count("running"),
            succeeded: count("succeeded"),
            failed: count("failed"),
        };
        Self { group: Some(Box::new(group)), ..Self::from_metadata(metadata) }
    }
}

/// Someone's request for an action on a job, which comes as an object of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// The type of the object that carries it.
    pub resource: &'static Resource,
    /// That object's name.
    pub name: String,
    /// That object's UID.
    pub uid: String,
    /// That object's `resourceVersion`, which orders requests.
    pub version: u64,
    /// The name of the job that it is meant for.
    pub job_name: String,
    /// The UID of that job, if it gives one.
    pub job_uid: Option<String>,
    /// The name by which a rule's trigger asks for it.
    pub action: String,
    /// The events that tell that it has been received.
    pub acknowledgement: Vec<Event>,
}

impl Request {
    /// Whether it is meant for this job, and not for an earlier one of the same name.
    pub(crate) fn is_for(&self, job: &JobMeta) -> bool {
        self.job_uid.as_ref().is_none_or(|uid| *uid == job.uid)
    }
}

/// What a Kubernetes Event says about a pod or a PodGroup.
#[derive(Clone, Debug, PartialEq)]
pub struct EventNote {
    /// The Event's reason, such as `FailedMount`.
    pub reason: String,
    /// The start of the Event's message.
    pub message: String,
}

impl EventNote {
    /// Reads an Event into the name and UID of the object that it is about, and what it says. Of Events about pods, only
    /// those that explain a `ContainerCreating` are of use.
    pub fn from_json(json: &str) -> serde_json::Result<Option<(String, String, Self)>> {
        let event: Value = serde_json::from_str(json)?;
        let about = &event["involvedObject"];
        let note = Self { reason: capped_field(&event["reason"]), message: capped_field(&event["message"]) };
        if about["kind"] == "Pod" && !SETUP_FAILURES.contains(&note.reason.as_str()) {
            return Ok(None);
        }
        Ok(Some((capped_field(&about["name"]), capped_field(&about["uid"]), note)))
    }
}

/// Whether the control plane still hears from a node, given the node as JSON.
pub fn node_is_reachable(json: &[u8]) -> serde_json::Result<bool> {
    let node: Value = serde_json::from_slice(json)?;
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let is_silent = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "Unknown");
    let given_up = ["node.kubernetes.io/unreachable", "node.kubernetes.io/out-of-service"];
    Ok(!is_silent && !taints.any(|taint| given_up.iter().any(|key| taint["key"] == *key)))
}
