//! Restarts in place on a real kubelet, and the faults that end in new pods.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use trainyard_e2e::sandbox::{Image, Run};
use trainyard_e2e::{Cluster, Job, Json, Object, OrFail, eventually, images, operator};

use crate::trial::Trial;

const MASTER: &str = "j-master-0";
const WORKER: &str = "j-worker-0";
/// It says when it starts, and exits 1 once the test has created the file for its attempt. On SIGTERM it waits while
/// there is a file `hold`, and then exits 0.
const SCRIPT: &str = r#"trap 'echo stopping; while [ -e /work/hold ]; do sleep 0.1; done; exit 0' TERM
echo "attempt $TRAINYARD_ATTEMPT finds [$(ls /dev/shm)]"
touch /dev/shm/stale
until [ -e "/work/crash-$TRAINYARD_ATTEMPT" ]; do sleep 0.1; done
echo "no more data" >/dev/termination-log; exit 1"#;

/// A `runPolicy` for a cluster of one node, which would otherwise be bad after two crashes.
pub fn in_place() -> Value {
    json!({"recovery": {"restart": "Job"}, "supervision": {"restartInPlace": true, "badNodes": "Ignore"}})
}

/// A master and a worker that the restricted Pod Security profile admits, with a read-only root.
fn pair() -> Job {
    let container = json!({
        "image": Image::BASE.name(),
        "command": ["sh", "-c", SCRIPT],
        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "64Mi"}},
        "volumeMounts": [{"name": "work", "mountPath": "/work"}],
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": 1234, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    let role = json!({"replicas": 1, "container": container});
    let job = Job::new("PyTorchJob", &[]).role("Master", role.clone()).role("Worker", role).run_policy(in_place());
    job.each_role(|role| role["template"]["spec"]["volumes"] = json!([{"name": "work", "emptyDir": {}}]))
}

impl Trial {
    #[track_caller]
    fn wait_attempt(&self, attempt: u32) {
        for pod in [MASTER, WORKER] {
            self.wait_log(pod, &format!("attempt {attempt} finds []"));
        }
    }

    /// Creates a job, and waits until the operator is connected to both of its agents.
    fn start_pair(&self, job: &Job) -> Object {
        let job = job.create(self);
        self.wait_attempt(0);
        job.wait_for("/status/message", "2/2 pods running");
        eventually("both agents to have a connection", || {
            for pod in [MASTER, WORKER] {
                // In the kernel's table, 7285 is the agent's port and 01 is the state of an open connection.
                self.try_kubectl(&["exec", pod, "--", "grep", "-q", "0100007F:7285 [0-9A-F:]* 01", "/proc/net/tcp"])?;
            }
            Ok(())
        });
        job
    }

    /// The command may end the shell that creates its file.
    fn crash_worker(&self) {
        let _ = self.try_kubectl(&["exec", WORKER, "--", "touch", "/work/crash-0"]);
    }

    /// Asserts how many pods the master and the worker have had, and the job's restarts and disruptions.
    #[track_caller]
    fn assert_recovered(&self, job: &Object, pods: [usize; 2], counts: [u64; 2]) {
        self.wait_attempt(1);
        let status = job.wait_for("/status/message", "2/2 pods running")["status"].clone();
        assert_eq!(["restarts", "disruptions"].map(|count| status[count].as_u64().unwrap_or(0)), counts, "{status:#}");
        assert_eq!([MASTER, WORKER].map(|pod| self.pods_made()[pod]), pods, "{:#?}", job.events());
    }
}

#[test]
fn restricted_pods_restart_in_place_with_a_few_writes_to_the_job_and_none_to_them() {
    let Some(trial) = Trial::start(&[]) else { return };
    trial.kubectl(&["label", "namespace", trial.name(), "pod-security.kubernetes.io/enforce=restricted"]);
    let job = trial.start_pair(
        &pair().each_container(|it| it["resources"] = json!({"limits": {"cpu": "200m", "memory": "64Mi"}})),
    );
    assert_eq!(trial.pod(WORKER).get().at("/status/qosClass"), "Guaranteed");
    let (before, began) = (trial.writes().len(), Instant::now());

    trial.crash_worker();

    trial.assert_recovered(&job, [1, 1], [1, 0]);
    assert_eq!(job.get().at("/status/failures/0/message"), "no more data");
    let writes = trial.writes().split_off(before);
    let count = |resource| writes.iter().filter(|write| write.resource == resource).count();
    // Three writes hold decisions. On a slow machine, each second may add one with newer counts.
    let most = 4.max(3 + usize::try_from(began.elapsed().as_secs()).unwrap());
    assert!(count("pytorchjobs") <= most && count("pods") == 0, "{writes:#?}");
}

#[test]
fn an_evicted_pod_is_replaced_while_its_peer_restarts_in_place() {
    let Some(trial) = Trial::start(&[]) else { return };
    let job = trial.start_pair(&pair());
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": WORKER}});
    trial.cluster().api().post(&format!("{}/eviction", trial.pod(WORKER).path()), &eviction).or_fail();
    trial.assert_recovered(&job, [1, 2], [0, 1]);
}

#[test]
fn a_pod_whose_agent_is_frozen_is_replaced() {
    let Some(trial) = Trial::start(&[]) else { return };
    let job = pair().each_role(|role| role["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into());
    let job = trial.start_pair(&job);
    // Process 1 of a container cannot be stopped from inside it. The pod's cgroup has the pod's UID in its name.
    let uid = trial.pod(MASTER).get().text("/metadata/uid").to_owned();
    let is_the_agent = |process: &fs::DirEntry| {
        let read = |file| fs::read_to_string(process.path().join(file)).unwrap_or_default();
        read("cgroup").contains(&uid) && read("cmdline").starts_with("/.trainyard/agent")
    };
    let agent = fs::read_dir("/proc").unwrap().flatten().find(is_the_agent).unwrap().file_name();
    Command::new("sh").args(["-c", r#"kill -s STOP "$0""#]).arg(agent).run().or_fail();

    trial.crash_worker();

    trial.assert_recovered(&job, [2, 1], [1, 0]);
    job.wait_event("j-master-0 is recreated, because its agent does not answer");
}

#[test]
fn a_pod_whose_agent_a_liveness_probe_kills_while_it_waits_is_replaced() {
    let Some(trial) = Trial::start(&[]) else { return };
    let command = ["test", "!", "-e", "/work/crash-0"];
    let probe = json!({"exec": {"command": command}, "periodSeconds": 1, "failureThreshold": 3, "timeoutSeconds": 30});
    let job = trial.start_pair(&pair().each_container(|container| container["livenessProbe"] = probe.clone()));
    trial.exec(MASTER, "touch /work/hold");
    trial.crash_worker();
    trial.wait_stopped(WORKER);
    trial.exec_to_end(MASTER, "rm /work/hold");
    trial.assert_recovered(&job, [1, 2], [1, 0]);
}

#[test]
fn a_rank_that_runs_out_of_memory_is_named() {
    let Some(trial) = Trial::start(&[]) else { return };
    let outgrow = SCRIPT.replace(r#"echo "no more data" >/dev/termination-log; exit 1"#, "exec tail /dev/zero");
    let job = trial.start_pair(&pair().each_container(|container| container["command"][2] = outgrow.clone().into()));
    trial.crash_worker();
    trial.wait_attempt(1);
    assert_eq!(job.get().at("/status/failures/0/reason"), "OOMKilled");
}

/// These share a cluster of their own, whose API server and operator they may stop.
#[test]
fn a_restart_outlasts_its_leader_and_the_api_server_and_a_job_does_without_an_image_that_cannot_be_pulled() {
    let Some(cluster) = Cluster::with_node(&[images::OPERATOR]) else { return };
    operator::install(&cluster).or_fail();
    let image = format!("--agent-image={}", images::OPERATOR.name());
    let mut operator = cluster.operator(&[&image]);
    for restarts_the_api_server in [false, true] {
        let trial = Trial::on(&cluster, &[]);
        let patient = pair().each_role(|role| role["template"]["spec"]["terminationGracePeriodSeconds"] = 300.into());
        let job = trial.start_pair(&patient);
        trial.exec(MASTER, "touch /work/hold");
        trial.crash_worker();
        trial.wait_log(MASTER, "stopping");
        if restarts_the_api_server {
            cluster.restart_api_server().or_fail();
        } else {
            operator.kill();
        }
        // The agent may kill the first command as it clears the container.
        eventually("the master to be let go", || {
            let _ = trial.try_kubectl(&["exec", MASTER, "--", "rm", "-f", "/work/hold"]);
            trial.try_kubectl(&["exec", MASTER, "--", "test", "!", "-e", "/work/hold"])
        });
        if !restarts_the_api_server {
            operator.restart();
        }
        trial.assert_recovered(&job, [1, 1], [1, 0]);
    }
    drop(operator);

    let (_operator, trial) = (cluster.operator(&["--agent-image=localhost/private:1"]), Trial::on(&cluster, &[]));
    let job = pair().create(&trial);
    job.wait_for(
        "/status/message",
        "2/2 pods running; a restart recreates its pods, because they cannot get the agent",
    );
    job.wait_event("new pods go without the agent");
}
