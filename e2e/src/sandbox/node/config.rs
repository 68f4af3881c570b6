//! The configuration of a node whose files are in `dir`, and of the cluster's DNS.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::addresses::Addresses;
use crate::sandbox::{GPU, GPUS_PER_NODE, HUB_IP, Image, KUBECONFIG, timeouts};

pub const RUNTIME_SOCKET: &str = "containerd.sock";

/// containerd's configuration, in TOML. Paths are quoted as JSON strings, which TOML reads the same way.
pub fn containerd(dir: &Path, cni_plugins: &Path) -> String {
    let path = |name: &str| json!(dir.join(name));
    format!(
        r#"version = 2
root = {root}
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = {socket}

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = {plugins}, conf_dir = {networks} }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = {base_spec}
"#,
        root = path("containerd"),
        socket = path(RUNTIME_SOCKET),
        pause = Image::BASE.name(),
        plugins = json!(cni_plugins),
        networks = path("cni"),
        base_spec = path("base-spec.json"),
    )
}

/// containerd's `default` spec for containers, with the cache's Python environments mounted where they were installed.
pub fn base_spec(mut default: Value, environments: &Path, bytecode: &Path) -> Value {
    let bind = |path, mode| json!({"type": "bind", "source": path, "destination": path, "options": ["rbind", mode]});
    if let Value::Array(mounts) = &mut default["mounts"] {
        mounts.extend([bind(environments, "ro"), bind(bytecode, "rw")]);
    }
    // The default spec allows only 1,024 open files, a limit that pods on a real cluster do not have.
    default["process"]["rlimits"] = Value::Null;
    default
}

pub fn network(node: Addresses) -> Value {
    let addresses =
        json!({"type": "host-local", "ranges": [[{"subnet": node.pod_range(), "gateway": node.pod_gateway()}]]});
    let bridge =
        json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": addresses});
    json!({"cniVersion": "1.0.0", "name": "sandbox", "plugins": [bridge]})
}

/// The node's object on the API server. No device plugin stands behind its GPUs, so only their count is real.
pub fn object(node: Addresses) -> Value {
    json!({
        "metadata": {"name": node.name(), "labels": {"kubernetes.io/hostname": node.name()}},
        "status": {"capacity": {GPU: GPUS_PER_NODE.to_string()}},
    })
}

/// The cgroup of the node's pods. Its parent is named after the sandbox's directory, so that `reap.sh` can find it.
pub fn cgroup(dir: &Path) -> PathBuf {
    let sandbox = dir.parent().and_then(Path::file_name).unwrap_or_default();
    Path::new("/").join(sandbox).join(dir.file_name().unwrap_or_default())
}

pub fn kubelet(dir: &Path, cluster_domain: &str, short_timeouts: bool) -> Value {
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // The kubelet needs no authentication, because only the sandbox's own network can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": format!("unix://{}", dir.join(RUNTIME_SOCKET).display()),
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": cgroup(dir),
        // A kubelet that registers itself again after a reboot sets the count of its GPUs to zero.
        "registerNode": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "clusterDNS": [HUB_IP],
        "clusterDomain": cluster_domain,
        "resolvConf": "",
        "podLogsDir": dir.join("pod-logs"),
        "volumePluginDir": dir.join("volume-plugins"),
        // A full disk on the machine must not evict pods, or remove images, which could not be pulled again.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    });
    if short_timeouts {
        timeouts::shorten_kubelets(&mut config);
    }
    config
}

/// CoreDNS's configuration, for a server that runs in the sandbox's directory.
pub fn coredns(cluster_domain: &str) -> String {
    format!(
        ".:53 {{
  bind {HUB_IP}
  kubernetes {cluster_domain} in-addr.arpa ip6.arpa {{
    kubeconfig {KUBECONFIG} sandbox
    pods insecure
  }}
}}
"
    )
}
