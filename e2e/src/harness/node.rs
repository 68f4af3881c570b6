//! A real node that a test may break and mend.

use std::ops::Deref;

use serde_json::json;

use super::{Cluster, Json, Object, OrFail};
use crate::sandbox::Run;

/// One of a cluster's real nodes, which also has the methods of its [`Object`].
#[derive(Clone)]
pub struct Node(Object);

impl Node {
    pub(super) fn new(cluster: Cluster, name: &str) -> Self {
        // The events about a node are kept in the default namespace.
        let (namespace, path) = ("default".to_owned(), format!("/api/v1/nodes/{name}"));
        Self(Object { cluster, namespace, name: name.to_owned(), path })
    }

    /// Ends all its processes at once, with no word to their peers or to the API server.
    #[track_caller]
    pub fn power_off(&self) {
        self.cluster.power_off(self.name()).or_fail();
    }

    /// Boots it if it is off, and waits until it is ready.
    #[track_caller]
    pub fn power_on(&self) {
        self.cluster.power_on(self.name()).or_fail();
    }

    /// Cuts it from the API server. Its pods run on and reach their peers, but their logs cannot be read.
    #[track_caller]
    pub fn disconnect(&self) {
        self.cluster.disconnect(self.name()).or_fail();
    }

    /// Ends a [`disconnect`](Self::disconnect), and waits until it is ready.
    #[track_caller]
    pub fn reconnect(&self) {
        self.cluster.reconnect(self.name()).or_fail();
    }

    /// Waits until Kubernetes has noticed that it is off or disconnected.
    #[track_caller]
    pub fn wait_lost(&self) {
        self.wait("be lost", |node| node.condition("Ready")["status"] == "Unknown");
    }

    /// Runs `kubectl drain`, which cordons it, evicts its pods and waits until they are gone.
    #[track_caller]
    pub fn drain(&self) {
        let mut drain = self.cluster.kubectl();
        drain.args(["drain", self.name(), "--force", "--delete-emptydir-data"]);
        drain.arg(format!("--timeout={}s", self.cluster.patience().as_secs())).run().or_fail();
    }

    /// Lets pods be scheduled on it again, and waits until its taint shows that.
    #[track_caller]
    pub fn uncordon(&self) {
        self.patch(json!({"spec": {"unschedulable": null}}));
        self.wait("lose its cordon's taint", |node| {
            node.items("/spec/taints").iter().all(|taint| taint["key"] != "node.kubernetes.io/unschedulable")
        });
    }

    /// Brings it back from any of these faults.
    #[track_caller]
    pub fn restore(&self) {
        self.reconnect();
        self.power_on();
        self.uncordon();
    }
}

impl Deref for Node {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}
