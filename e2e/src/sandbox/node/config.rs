//! The configuration of the node's programs, for the sandbox whose files are in `dir`.

use std::path::Path;

use serde_json::{Value, json};

use crate::sandbox::{Image, KUBECONFIG, NODE_IP, POD_RANGE};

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

pub fn network() -> Value {
    let addresses = json!({"type": "host-local", "ranges": [[{"subnet": POD_RANGE, "gateway": NODE_IP}]]});
    let bridge =
        json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": addresses});
    json!({"cniVersion": "1.0.0", "name": "sandbox", "plugins": [bridge]})
}

pub fn kubelet(dir: &Path) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // The kubelet needs no authentication, because only the sandbox's own network can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": format!("unix://{}", dir.join(RUNTIME_SOCKET).display()),
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": Path::new("/").join(dir.file_name().unwrap_or_default()),
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "clusterDNS": [NODE_IP],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "podLogsDir": dir.join("pod-logs"),
        "volumePluginDir": dir.join("volume-plugins"),
        // A full disk on the machine must not evict pods, or remove images, which could not be pulled again.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    })
}

pub fn coredns(dir: &Path) -> String {
    format!(
        ".:53 {{
  bind {NODE_IP}
  kubernetes cluster.local in-addr.arpa ip6.arpa {{
    kubeconfig {kubeconfig} sandbox
    pods insecure
  }}
}}
",
        kubeconfig = json!(dir.join(KUBECONFIG))
    )
}
