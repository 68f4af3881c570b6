//! One job and the objects around it, as the API server would hold them, and what a plan's writes do to them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use trainyard_agent::protocol::Order;
use trainyard_engine::kinds::{ClusterInfo, Settings};

use crate::agents::Containers;
use crate::logs::Logs;
use crate::pods;

/// Every story begins at midnight of this day.
pub const DAY: &str = "2030-01-01T";
pub const FINGERPRINT: &str = "trainyard.dev/fingerprint";
const REFUSAL_RETRY: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub now: Timestamp,
    pub job: Value,
    /// Pods, Services, companions and Commands, in the order of their creation.
    pub objects: Vec<Value>,
    /// The last states of the pods that were deleted since the last plan.
    pub deleted_pods: Vec<Value>,
    pub reachable_nodes: BTreeMap<String, bool>,
    /// The value of `--gang-scheduler-name`. The cluster serves that scheduler's PodGroup API.
    pub gang_scheduler: Option<&'static str>,
    /// The API server's message for each new pod, and whether it calls the pod invalid.
    pub refuses_pods: Option<(&'static str, bool)>,
    pub refusal: Option<Refusal>,
    /// The warnings that the last plan showed.
    pub announced: BTreeSet<String>,
    pub settings: Settings,
    /// What the cluster has, apart from what comes with its gang scheduler.
    pub info: ClusterInfo,
    pub logs: Logs,
    /// The pod whose kubelet does not answer.
    pub unreadable: Option<&'static str>,
    /// What the operator remembers of the logs, and how many reads it has made.
    pub log_memory: RefCell<trainyard_engine::logs::Logs>,
    pub log_reads: Cell<u32>,
    pub agent_memory: RefCell<trainyard_engine::agents::Agents>,
    pub containers: Containers,
    pub pods_created: u32,
    pub job_deleted: bool,
    uids: u32,
}

/// The last write that the API server refused.
#[derive(PartialEq)]
pub struct Refusal {
    pub pod: String,
    pub message: String,
    pub permanent: bool,
    pub retry_at: Timestamp,
}

/// A plan, free of the engine's types.
pub struct Planned {
    /// The next status, in the kind's stored form.
    pub status: Value,
    pub store_first: bool,
    pub needs_live_read: bool,
    pub writes: Vec<Write>,
    /// The order for each agent, by the UID of its pod.
    pub orders: Vec<(String, Order)>,
    /// Whether an order has been given for the first time, so that another plan follows.
    pub has_new_orders: bool,
    pub events: Vec<String>,
    pub milestones: Vec<String>,
    pub wake: Option<Timestamp>,
    pub warnings: BTreeSet<String>,
}

pub enum Write {
    Create(Value),
    Update(Value),
    /// The object's kind and name.
    Delete(&'static str, String),
    ForceDeletePod(String),
    StopPod(String),
    DeleteJob,
}

impl Cluster {
    pub fn new(mut job: Value) -> Self {
        let now: Timestamp = format!("{DAY}00:00:00Z").parse().unwrap();
        let metadata = json!({ "namespace": "ns", "uid": "uid", "generation": 1, "creationTimestamp": time(now) });
        merge(&mut job["metadata"], &metadata);
        Self {
            now,
            job,
            objects: Vec::new(),
            deleted_pods: Vec::new(),
            reachable_nodes: BTreeMap::new(),
            gang_scheduler: None,
            refuses_pods: None,
            refusal: None,
            announced: BTreeSet::new(),
            settings: Settings { read_logs: false, ..Settings::default() },
            info: ClusterInfo::default(),
            logs: Logs::default(),
            unreadable: None,
            log_memory: RefCell::default(),
            log_reads: Cell::default(),
            agent_memory: RefCell::default(),
            containers: Containers::new(),
            pods_created: 0,
            job_deleted: false,
            uids: 0,
        }
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn get(&mut self, kind: &str, name: &str) -> &mut Value {
        let position = self.existing(kind, name);
        &mut self.objects[position]
    }

    /// The names of the pods that pass a test.
    pub fn pods_where(&self, test: impl Fn(&Value) -> bool) -> Vec<String> {
        self.all("Pod").filter(|pod| test(pod)).map(|pod| name(pod).to_owned()).collect()
    }

    pub fn apply(&mut self, write: Write) {
        match write {
            Write::Create(object) => self.create(object),
            Write::Update(object) => merge(self.get(text(&object["kind"]), name(&object)), &object),
            Write::Delete("Pod", name) => self.delete_pod(&name),
            Write::Delete(kind, name) => self.remove(kind, &name),
            Write::ForceDeletePod(name) => self.remove("Pod", &name),
            Write::StopPod(name) => self.get("Pod", &name)["spec"]["activeDeadlineSeconds"] = json!(1),
            Write::DeleteJob => self.job_deleted = true,
        }
    }

    pub fn create(&mut self, mut object: Value) {
        let is_pod = object["kind"] == "Pod";
        if self.position(text(&object["kind"]), name(&object)).is_some() {
            assert!(!is_pod, "{} is created while it exists", name(&object));
            return;
        }
        if is_pod {
            if let Some((why, permanent)) = self.refuses_pods {
                let message = format!("cannot create Pod {}: {why}", name(&object));
                if self.refusal.as_ref().is_none_or(|last| last.retry_at <= self.now) {
                    self.refusal = Some(Refusal {
                        pod: name(&object).to_owned(),
                        message,
                        permanent,
                        retry_at: self.now + REFUSAL_RETRY,
                    });
                }
                return;
            }
            self.refusal = None;
            self.pods_created += 1;
            self.logs.lines.remove(name(&object));
            pods::admit(&mut object);
        }
        self.uids += 1;
        let metadata = json!({ "uid": format!("uid-{}", self.uids), "creationTimestamp": time(self.now) });
        merge(&mut object["metadata"], &metadata);
        self.objects.push(object);
    }

    /// Only a pod that may be running on a node gets a grace period.
    pub fn delete_pod(&mut self, name: &str) {
        let now = self.now;
        let pod = self.get("Pod", name);
        let grace = if pods::has_ended(pod) || pod["spec"]["nodeName"].is_null() { 0 } else { pods::GRACE };
        pod["metadata"]["deletionTimestamp"] = time(now + Duration::from_secs(grace));
        pod["metadata"]["deletionGracePeriodSeconds"] = json!(grace);
        if grace == 0 {
            self.remove("Pod", name);
        }
    }

    pub fn remove(&mut self, kind: &str, name: &str) {
        let object = self.objects.remove(self.existing(kind, name));
        if kind == "Pod" {
            self.deleted_pods.push(object);
        }
    }

    fn existing(&self, kind: &str, name: &str) -> usize {
        self.position(kind, name).unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    fn position(&self, kind: &str, wanted: &str) -> Option<usize> {
        self.objects.iter().position(|object| object["kind"] == kind && name(object) == wanted)
    }
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn time(time: Timestamp) -> Value {
    json!(format!("{time:.0}"))
}

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return patch.clone_into(target) };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(key);
        } else {
            merge(&mut target[key], value);
        }
    }
}
