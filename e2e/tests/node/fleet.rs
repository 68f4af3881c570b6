//! The shared cluster of three nodes, which one test at a time has to itself and may break.

use std::ops::Deref;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::thread;

use anyhow::ensure;
use serde_json::{Value, json};
use trainyard_e2e::sandbox::{GPU, Image, Run};
use trainyard_e2e::{Cluster, Json, Node, Operator, OrFail, eventually, operator};

use crate::trial::Trial;

static CLUSTER: LazyLock<Option<Cluster>> = LazyLock::new(|| {
    let cluster = Cluster::with_nodes(3, &[])?;
    operator::install(&cluster).or_fail();
    Some(cluster)
});
static IN_USE: Mutex<()> = Mutex::new(());

/// A test's [`Trial`] on three healthy, empty nodes. When this is dropped, each node is [restored](Node::restore).
pub struct Fleet {
    /// The test's own operator, which runs beside the cluster. Its metrics count no other test's jobs.
    pub operator: Operator,
    trial: Trial,
    _in_use: MutexGuard<'static, ()>,
}

impl Fleet {
    /// Waits until no other test has the cluster. `None` where no node can run.
    pub fn start(images: &[Image]) -> Option<Self> {
        Self::with_flags(images, &[])
    }

    /// The same, with flags for the operator.
    pub fn with_flags(images: &[Image], flags: &[&str]) -> Option<Self> {
        let cluster = CLUSTER.as_ref()?;
        let in_use = IN_USE.lock().unwrap_or_else(|failed| {
            IN_USE.clear_poison();
            let in_use = failed.into_inner();
            // A test that fails leaves this to the next, since a second panic while it unwinds would abort them all.
            clean_up(cluster);
            in_use
        });
        let trial = Trial::on(cluster, images);
        Some(Self { operator: cluster.operator(flags), trial, _in_use: in_use })
    }

    /// Waits until a pod is scheduled, and returns its node.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Node {
        let pod = self.pod(pod).wait("be scheduled", |pod| pod.at("/spec/nodeName").is_string());
        self.cluster().node(pod.text("/spec/nodeName"))
    }
}

/// Makes a pod template ask for `gpus`, tell its first container its node in `NODE_NAME`, and prefer a node that has no
/// other such pod of its namespace.
pub fn spread(template: &mut Value, gpus: u32) {
    let labels = json!({"spread": "true"});
    template["metadata"]["labels"]["spread"] = labels["spread"].clone();
    let apart = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"});
    template["spec"]["affinity"]["podAntiAffinity"] =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]});

    let container = &mut template["spec"]["containers"][0];
    container["resources"]["limits"][GPU] = gpus.into();
    push(
        &mut container["env"],
        json!({"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}),
    );
}

/// Appends to a list that may be absent.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

/// Restores every node, and removes the jobs and pods that the next test and its operator would otherwise find.
fn clean_up(cluster: &Cluster) {
    cluster.nodes().iter().for_each(Node::restore);
    cluster.kubectl().args(["delete", "training", "--all", "--all-namespaces"]).run().or_fail();
    eventually("every pod to be gone", || {
        let pods = cluster.api().get("/api/v1/pods")?;
        for pod in pods.items("/items") {
            let path = format!("/api/v1/namespaces/{}/pods/{}", pod.text("/metadata/namespace"), pod.name());
            // With a grace period of 0, a pod would be gone before its containers are.
            cluster.api().delete(&path, &json!({"gracePeriodSeconds": 1}))?;
        }
        let left: Vec<_> = pods.items("/items").iter().map(Json::name).collect();
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    });
}

impl Deref for Fleet {
    type Target = Trial;

    fn deref(&self) -> &Trial {
        &self.trial
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "--- the nodes\n{}",
                self.try_kubectl(&["get", "nodes"]).unwrap_or_else(|error| error.to_string())
            );
        } else {
            clean_up(self.trial.cluster());
        }
    }
}
