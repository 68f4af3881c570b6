//! Kubernetes' time-outs for lost nodes, shortened from minutes to seconds.
//!
//! A node is lost after 12 s, in which it would have renewed its lease six times, so a busy machine does not lose one.

use serde_json::Value;

/// By default, pods stay on a lost node for 300 s.
pub const API_SERVER: [&str; 2] =
    ["--default-unreachable-toleration-seconds=3", "--default-not-ready-toleration-seconds=3"];

/// By default, a node is lost after 50 s, nodes are looked at every 5 s, and only one is emptied in 10 s.
pub const CONTROLLER_MANAGER: [&str; 3] =
    ["--node-monitor-grace-period=12s", "--node-monitor-period=1s", "--node-eviction-rate=10"];

/// Changes a kubelet's configuration to match.
pub fn shorten_kubelets(config: &mut Value) {
    // A kubelet renews its lease four times in this period.
    config["nodeLeaseDurationSeconds"] = 8.into();
    // This is also how long it waits for the answer to a renewal.
    config["nodeStatusUpdateFrequency"] = "3s".into();
}
