//! A job says why it waits or failed, from what a real scheduler, kubelet and kernel report.

use serde_json::{Value, json};
use trainyard_e2e::images::FRAMEWORKS;
use trainyard_e2e::sandbox::{Image, NODE_NAME};
use trainyard_e2e::{Job, Json};

use crate::trial::Trial;

/// A PyTorchJob `j` with a master and one worker, each a shell script on the base image.
fn shell_job(master: &str, worker: &str) -> Value {
    let role =
        |script| json!({"replicas": 1, "container": {"image": Image::BASE.name(), "command": ["sh", "-c", script]}});
    let job = Job::new("PyTorchJob", &[]).role("Master", role(master)).role("Worker", role(worker));
    let job = job.each_role(|role| role["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into());
    job.restart_policy("Never").manifest
}

fn worker_container(job: &mut Value) -> &mut Value {
    &mut job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]
}

/// Applies a job whose worker cannot start, expects `kubectl get` to say why, and then corrects it.
#[track_caller]
fn assert_shown_until_corrected(spoil: impl FnOnce(&mut Value), words: &str) {
    let Some(trial) = Trial::start(&[]) else { return };
    let sound = shell_job("sleep infinity", "sleep infinity");
    let mut spoilt = sound.clone();
    spoil(worker_container(&mut spoilt));

    let job = trial.apply(spoilt);
    job.wait_contains("/status/message", words);
    let table = trial.kubectl(&["get", "training"]);
    assert!(table.contains("j-worker-0") && table.contains(words), "{table}");

    trial.apply(sound);
    let state = job.wait_for("/status/replicaStatuses/Worker/active", 1);
    assert!(!state.text("/status/message").contains(words), "{:#}", state["status"]);
}

#[test]
fn a_bad_image_shows_in_kubectl_get_until_it_is_corrected() {
    assert_shown_until_corrected(|container| container["image"] = "localhost/misspelt:1".into(), "ImagePull");
}

#[test]
fn an_unschedulable_pod_shows_in_kubectl_get_until_it_is_corrected() {
    let too_large = json!({"requests": {"cpu": 100_000}});
    assert_shown_until_corrected(|container| container["resources"] = too_large, "Insufficient cpu");
}

#[test]
fn a_job_whose_command_does_not_exist_does_not_look_healthy() {
    let Some(trial) = Trial::start(&[]) else { return };
    let mut job = shell_job("sleep infinity", "");
    job["spec"]["pytorchReplicaSpecs"]["Worker"]["restartPolicy"] = "OnFailure".into();
    worker_container(&mut job)["command"] = json!(["pyhton"]);
    let job = trial.apply(job);
    for words in ["1/2 pods running, 1 crash-looping", "pyhton", "set runPolicy.backoffLimit"] {
        job.wait_contains("/status/message", words);
    }
}

#[test]
fn a_failed_jobs_hung_survivor_is_stopped_and_every_log_stays() {
    let Some(trial) = Trial::start(&[]) else { return };
    let worker = "until [ -e /tmp/fail ]; do sleep 0.2; done; echo loss is NaN; exit 1";
    let job = trial.apply(shell_job("echo waiting for peers; sleep infinity", &format!("echo started; {worker}")));
    trial.wait_log("j-master-0", "waiting for peers");
    trial.wait_log("j-worker-0", "started");
    trial.exec_to_end("j-worker-0", "touch /tmp/fail");

    let state = job.wait_condition("Failed");
    let message = state.condition("Failed").text("/message");
    assert!(message.contains("j-worker-0") && message.contains("loss is NaN"), "{message}");
    trial.wait_stopped("j-master-0");
    trial.wait_log("j-master-0", "waiting for peers");
    trial.wait_log("j-worker-0", "loss is NaN");
}

/// Rank 2 outgrows its memory while the others wait for it in a collective.
const OUTGROW_MEMORY: &str = "
import torch.distributed as dist
dist.init_process_group('gloo')
dist.barrier()
hoard = []
while dist.get_rank() == 2:
    hoard.append(b'x' * 2**26)
dist.barrier()
";

#[test]
fn an_out_of_memory_kill_is_the_cause_and_not_the_peers_that_exit_1_after_it() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = trial.apply_edited_example("pytorch/job.yaml", |job| {
        for role in ["Master", "Worker"] {
            let container = &mut job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"]["containers"][0];
            container["command"] = json!(["python", "-c", OUTGROW_MEMORY]);
            container["resources"] = json!({"limits": {"memory": "600Mi"}});
        }
    });

    job.wait_condition("Failed");
    for peer in ["pytorch-master-0", "pytorch-worker-0"] {
        assert_eq!(trial.wait_stopped(peer).at("/status/containerStatuses/0/state/terminated/exitCode"), 1);
    }
    let state = job.wait_contains("/status/message", "pytorch-worker-1 on node-0: OOMKilled");
    crate::root_causes::save_fixtures(&trial, "out-of-memory");
    let cause = state.at("/status/failures/0");
    assert_eq!([&cause["pod"], &cause["node"], &cause["reason"]], ["pytorch-worker-1", NODE_NAME, "OOMKilled"]);
    assert_eq!(cause["exitCode"], 137);
    let message = state.condition("Failed").text("/message");
    assert!(message.contains("pytorch-worker-1") && message.contains("OOMKilled"), "{message}");
}
