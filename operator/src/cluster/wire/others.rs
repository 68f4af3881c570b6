//! Jobs, and the small objects around them.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Result, Value};
use trainyard_engine::blueprint::{JobMeta, Labels};
use trainyard_engine::kinds::{Kind, Queue};
use trainyard_engine::resource::{POD_GROUPS, Resource};
use trainyard_engine::{EventNote, Group, Object, Request};

use super::{Encoded, Header, Meta, capped};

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

/// A job as the cache keeps it. Spec and status stay text, which is several times smaller than any decoded form, and
/// means that a job which cannot be decoded harms no other.
#[derive(Clone, Debug)]
pub struct Job {
    /// Its kind.
    pub kind: &'static Kind,
    /// Which job it is.
    pub meta: Arc<JobMeta>,
    /// The `resourceVersion` of this state.
    pub version: u64,
    /// Whether it is being deleted.
    pub leaving: bool,
    /// Its spec, as JSON.
    pub spec: Arc<str>,
    /// Its status, as JSON.
    pub status: Arc<str>,
}

/// Decodes a job.
pub fn job(kind: &'static Kind, json: &str) -> Result<Job> {
    #[derive(Deserialize)]
    struct Wire<'a> {
        #[serde(borrow)]
        metadata: Meta<'a, Labels, Labels>,
        spec: Option<&'a RawValue>,
        status: Option<&'a RawValue>,
    }
    let Wire { metadata, spec, status } = serde_json::from_str(json)?;
    let (version, leaving) = (metadata.version(), metadata.is_leaving());
    let annotations = metadata.annotations.into_iter().flatten();
    let meta = JobMeta {
        name: metadata.name.into_owned(),
        namespace: metadata.namespace.into_owned(),
        uid: metadata.uid.into_owned(),
        generation: metadata.generation,
        created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default(),
        annotations: annotations.filter(|(key, _)| key != "kubectl.kubernetes.io/last-applied-configuration").collect(),
    };
    let (spec, status) = (spec.map_or("{}", RawValue::get).into(), status.map_or("null", RawValue::get).into());
    Ok(Job { kind, meta: Arc::new(meta), version, leaving, spec, status })
}

/// Decodes a Service or companion.
pub fn object<'a>(resource: &'static Resource, encoded: &Encoded<'a>) -> Result<(Meta<'a>, Object)> {
    let metadata = encoded.metadata()?;
    let object = Object {
        uid: metadata.uid.to_string(),
        version: metadata.version(),
        fingerprint: metadata.fingerprint(),
        leaving: metadata.is_leaving(),
        group: match encoded {
            _ if !POD_GROUPS.contains(&resource) => None,
            Encoded::Json(json) => Some(Box::new(group(&serde_json::from_str(json)?))),
            // Only the reply to a create comes as protobuf, and a new PodGroup has no status.
            Encoded::Protobuf(_) => Some(Box::default()),
        },
    };
    Ok((metadata, object))
}

fn group(group: &Value) -> Group {
    let status = &group["status"];
    let count = |field: &str| status[field].as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0);
    // Volcano never sets a condition False, so only the newest tells the truth.
    let conditions = status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] != "False");
    let placed = matches!(status["phase"].as_str(), Some("Running" | "Completed"));
    let age = |it: &&Value| (Time::deserialize(&it["lastTransitionTime"]).ok(), (it["type"] == "Scheduled") == placed);
    let newest = conditions.max_by_key(age).unwrap_or(&Value::Null);
    Group {
        pod_group: String::new(),
        phase: text(&status["phase"]),
        reason: text(&newest["reason"]),
        message: text(&newest["message"]),
        running: count("running"),
        succeeded: count("succeeded"),
        failed: count("failed"),
    }
}

/// Decodes a Command into its target's name and the request, if it is aimed at a kind that takes such requests.
pub fn command(resource: &'static Resource, json: &str) -> Result<Option<(String, Request)>> {
    let (Header { metadata }, command): (Header<'_>, Value) =
        (serde_json::from_str(json)?, serde_json::from_str(json)?);
    let target = &command["target"];
    let kind = Kind::find(&text(&target["apiVersion"]), &text(&target["kind"]));
    let request = Request {
        resource,
        name: metadata.name.to_string(),
        uid: metadata.uid.to_string(),
        version: metadata.version(),
        job_uid: Some(text(&target["uid"])).filter(|uid| !uid.is_empty()),
        action: text(&command["action"]),
    };
    let live = !metadata.is_leaving() && kind.is_some_and(|kind| kind.requests == Some(resource));
    Ok(live.then(|| (text(&target["name"]), request)))
}

/// Decodes an Event into the name and UID of the object it is about, and what it says. Of Events about pods, only those
/// that explain a `ContainerCreating` are of use.
pub fn notice(json: &str) -> Result<Option<(String, String, EventNote)>> {
    let event: Value = serde_json::from_str(json)?;
    let about = &event["involvedObject"];
    let notice = EventNote { reason: text(&event["reason"]), message: text(&event["message"]) };
    if about["kind"] == "Pod" && !SETUP_FAILURES.contains(&notice.reason.as_str()) {
        return Ok(None);
    }
    Ok(Some((text(&about["name"]), text(&about["uid"]), notice)))
}

/// Decodes a PriorityClass into its value.
pub fn priority(json: &str) -> Result<i32> {
    i32::deserialize(&serde_json::from_str::<Value>(json)?["value"])
}

/// Decodes one of Volcano's Queues.
pub fn queue(json: &str) -> Result<Queue> {
    let queue: Value = serde_json::from_str(json)?;
    Ok(Queue {
        state: text(&queue["status"]["state"]),
        parent: text(&queue["spec"]["parent"]),
        forwards: queue["spec"]["extendClusters"].as_array().is_some_and(|clusters| !clusters.is_empty()),
    })
}

/// Whether the control plane still hears from a node.
pub fn node_is_reachable(json: &[u8]) -> Result<bool> {
    let node: Value = serde_json::from_slice(json)?;
    let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let silent =
        list(&node["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "Unknown");
    let written_off = ["node.kubernetes.io/unreachable", "node.kubernetes.io/out-of-service"];
    Ok(!silent && !list(&node["spec"]["taints"]).iter().any(|taint| written_off.iter().any(|key| taint["key"] == *key)))
}

fn text(value: &Value) -> String {
    capped(value.as_str().unwrap_or_default())
}
