//! The shared cluster, and a test's turn on it.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Condvar, LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use trainyard_e2e::sandbox::{Image, OPERATOR_NAMESPACE, Run};
use trainyard_e2e::{Cluster, Json, Namespace, OrFail, eventually_within, images, operator};

/// Frameworks that share too few cores run into their own time-outs.
const TESTS_AT_ONCE: usize = 2;
const PATIENCE: Duration = Duration::from_mins(5);

static CLUSTER: LazyLock<Option<Cluster>> = LazyLock::new(|| {
    let cluster = Cluster::with_node(&[images::OPERATOR])?;
    operator::apply_manifests(&cluster, &["mpi-v2beta1"]).or_fail();
    wait_for_operator(&cluster);
    cluster.restart_controllers().or_fail();
    Some(cluster)
});

/// Waits until every replica of the operator's Deployment is current and ready.
pub fn wait_for_operator(cluster: &Cluster) {
    let system = cluster.namespace_named(OPERATOR_NAMESPACE);
    system.kubectl(&["rollout", "status", "deployment/trainyard", "--timeout=5m"]);
}

/// Makes the first container of a pod spec run a shell script.
pub fn run_shell(pod_spec: &mut Value, script: &str) {
    pod_spec["containers"][0]["command"] = json!(["sh", "-ec"]);
    pod_spec["containers"][0]["args"] = json!([script]);
}

/// Prepares a pod spec whose first container runs a shell script for [`Trial::kill`].
pub fn killable(pod_spec: &mut Value) {
    // Process 1 of a container cannot be killed from inside it.
    pod_spec["shareProcessNamespace"] = true.into();
    // Kubernetes turns each `$$` of a command into `$`.
    let script = format!("echo $$$$ >/tmp/pid\n{}", pod_spec.text("/containers/0/args/0"));
    run_shell(pod_spec, &script);
}

/// One of the [`TESTS_AT_ONCE`] turns.
struct Turn;

static TURNS_TAKEN: Mutex<usize> = Mutex::new(0);
static TURN_ENDED: Condvar = Condvar::new();

impl Turn {
    fn take() -> Self {
        *TURN_ENDED.wait_while(TURNS_TAKEN.lock().unwrap(), |taken| *taken == TESTS_AT_ONCE).unwrap() += 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TURNS_TAKEN.lock().unwrap() -= 1;
        TURN_ENDED.notify_one();
    }
}

/// A test's own [`Namespace`], whose methods it also has.
pub struct Trial {
    namespace: Namespace,
    _turn: Turn,
}

impl Trial {
    /// On the shared cluster. `None` where no node can run.
    pub fn start(images: &[Image]) -> Option<Self> {
        Some(Self::on(CLUSTER.as_ref()?, images))
    }

    /// On a cluster that is already running.
    pub fn on(cluster: &Cluster, images: &[Image]) -> Self {
        images.iter().try_for_each(|image| cluster.load(image)).or_fail();
        Self { _turn: Turn::take(), namespace: cluster.namespace() }
    }

    /// On a cluster of its own, with nothing installed.
    pub fn on_bare_cluster(images: &[Image]) -> Option<Self> {
        Some(Self { _turn: Turn::take(), namespace: Cluster::with_node(images)?.namespace() })
    }

    /// Creates the volume for a claim of this name, since the sandbox has no storage class.
    pub fn provide_volume(&self, claim: &str, access_mode: &str) {
        self.create(&json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": self.name()},
            "spec": {
                "accessModes": [access_mode],
                "capacity": {"storage": "1Gi"},
                "claimRef": {"namespace": self.name(), "name": claim},
                "hostPath": {"path": self.volume_folder(), "type": "DirectoryOrCreate"},
            },
        }));
    }

    /// Where that volume's files are.
    pub fn volume_folder(&self) -> PathBuf {
        self.cluster().dir().join(self.name())
    }

    /// Waits until a pod's log `holds`, and returns it.
    #[track_caller]
    pub fn wait_log_where(&self, pod: &str, what: &str, holds: impl Fn(&str) -> bool) -> String {
        eventually_within(PATIENCE, &format!("{pod} to print {what}"), || {
            let log = self.try_log(pod)?;
            ensure!(holds(&log), "{log}");
            Ok(log)
        })
    }

    /// Waits until a pod has printed `part`, and returns its log.
    #[track_caller]
    pub fn wait_log(&self, pod: &str, part: &str) -> String {
        self.wait_log_where(pod, part, |log| log.contains(part))
    }

    /// Waits until a pod still exists but none of its containers runs.
    #[track_caller]
    pub fn wait_stopped(&self, pod: &str) -> Value {
        self.pod(pod).wait("stop", |pod| {
            let containers = pod.items("/status/containerStatuses");
            !containers.is_empty() && containers.iter().all(|container| container.at("/state/terminated").is_object())
        })
    }

    /// Runs a shell command in a pod.
    #[track_caller]
    pub fn exec(&self, pod: &str, command: &str) {
        self.kubectl(&["exec", pod, "--", "sh", "-ec", command]);
    }

    /// Runs a shell command that makes a pod's own command end. The shell may be ended along with that, so its exit
    /// code says nothing.
    pub fn exec_to_end(&self, pod: &str, command: &str) {
        let _ = self.try_kubectl(&["exec", pod, "--", "sh", "-ec", command]);
    }

    /// Sends SIGKILL to the command of a pod that was made [`killable`].
    pub fn kill(&self, pod: &str) {
        self.exec_to_end(pod, "kill -KILL $(cat /tmp/pid)");
    }

    /// Reads through the API, since starting kubectl for every look would take the CPU from the training.
    fn try_log(&self, pod: &str) -> Result<String> {
        Ok(self.cluster().api().get(&format!("{}/log", self.pod(pod).path()))?.text("").to_owned())
    }
}

impl Deref for Trial {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if thread::panicking() {
            let mut logs = self.cluster().kubectl();
            logs.args(["logs", "--namespace", OPERATOR_NAMESPACE, "deployment/trainyard", "--all-pods", "--tail=30"]);
            // An operator that runs beside the cluster has no Deployment, and prints its log itself.
            if let Ok(log) = logs.run() {
                eprintln!("--- the operator's log\n{log}");
            }
        }
    }
}
