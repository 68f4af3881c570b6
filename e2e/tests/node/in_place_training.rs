//! Real training that crashes or hangs, and is restarted in its own pods.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::{Value, json};
use trainyard_e2e::images::{FRAMEWORKS, KUBECTL_DELIVERY};
use trainyard_e2e::{Json, Object, eventually};

use crate::fleet::push;
use crate::in_place::in_place;
use crate::recovery::{SLEEPER, UNDISTURBED_MODEL};
use crate::trial::{Trial, run_shell};

const PODS: [&str; 3] = ["in-place-master-0", "in-place-worker-0", "in-place-worker-1"];
const WRITE_SCRIPT: &str = r#"printf %s "$SCRIPT" >/tmp/crashes.py"#;

fn give_script(pod: &mut Value) {
    push(&mut pod["containers"][0]["env"], json!({"name": "SCRIPT", "value": include_str!("crashes.py")}));
}

fn apply_in_place(trial: &Trial, script: &str) -> Object {
    trial.apply_edited_example("pytorch/in-place.yaml", |job| {
        job["spec"]["runPolicy"]["supervision"]["badNodes"] = "Ignore".into();
        job["spec"]["nprocPerNode"] = "1".into();
        for role in ["Master", "Worker"] {
            let pod = &mut job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"];
            run_shell(pod, script);
            give_script(pod);
        }
    })
}

/// Asserts that the job succeeds after two crashes of this pod's, and that no pod was created twice.
#[track_caller]
fn assert_survives(trial: &Trial, job: &Object, pods: &[&str], guilty: &str) {
    let status = job.wait("end", |job| job.at("/status/completionTime").is_string())["status"].clone();
    assert_eq!(
        [&status["phase"], &status["attempt"], &status["restarts"]],
        [&json!("Succeeded"), &json!(2), &json!(2)],
        "{status:#}"
    );
    for (attempt, cause) in status.items("/failures").iter().enumerate() {
        let exception = format!("KeyError: 'attempt {attempt}'");
        assert!(cause["pod"] == guilty && cause.text("/message").ends_with(&exception), "{status:#}");
    }
    assert_eq!(trial.pods_made(), pods.iter().map(|pod| ((*pod).to_owned(), 1)).collect::<BTreeMap<_, _>>());
}

fn assert_pytorch_survives(launcher: &str) {
    let Some(undisturbed) = UNDISTURBED_MODEL.clone() else { return };
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = apply_in_place(&trial, &format!("{WRITE_SCRIPT}\nexec {launcher} /tmp/crashes.py"));
    assert_survives(&trial, &job, &PODS, PODS[2]);
    assert_eq!(trial.assert_trained_by(&PODS), undisturbed);
    assert!(trial.logs(PODS[0]).contains("start step=200 attempt=2"));
}

#[test]
fn ddp_survives_repeated_crashes_in_the_same_pods_and_ends_with_the_same_weights() {
    assert_pytorch_survives("python");
}

#[test]
fn torchrun_survives_repeated_crashes_in_the_same_pods_and_ends_with_the_same_weights() {
    assert_pytorch_survives("torchrun");
}

#[test]
fn open_mpi_survives_repeated_crashes_in_the_same_pods_and_ends_with_the_same_weights() {
    let Some(trial) = Trial::start(&[FRAMEWORKS, KUBECTL_DELIVERY]) else { return };
    let job = trial.apply_edited_example("mpi/job.yaml", |job| {
        job["spec"]["runPolicy"] = in_place();
        let mpirun =
            "exec mpirun --allow-run-as-root --bind-to none -x TRAINYARD_ATTEMPT python -m mpi4py /tmp/crashes.py";
        let host = format!("[ -e /tmp/ready ] || {WRITE_SCRIPT}; touch /tmp/ready; exec sleep infinity");
        for (role, command) in [("Launcher", mpirun), ("Worker", &host)] {
            let pod = &mut job["spec"]["mpiReplicaSpecs"][role]["template"]["spec"];
            run_shell(pod, command);
            give_script(pod);
        }
    });
    assert_survives(&trial, &job, &["mpi-launcher", "mpi-worker-0", "mpi-worker-1"], "mpi-launcher");
    trial.wait_log("mpi-launcher", "resumed at 201, same weights: True");
}

#[test]
fn a_rank_that_sleeps_while_its_peers_wait_in_a_collective_is_named_with_its_function_and_line() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = apply_in_place(&trial, &SLEEPER.replace("os.environ['TRAINYARD_ATTEMPT'] == '0'", "True"));
    trial.wait_log(PODS[2], "asleep");
    let sleeper = "rank 2 is in sleepy (<string>:14)";
    eventually("the peers to wait", || {
        let stacks = trial.cli("stacks in-place", "").exits(0).out;
        ensure!(stacks.contains("2 ranks wait in ") && stacks.contains(sleeper), "{stacks}");
        Ok(())
    });

    job.patch(json!({"spec": {"runPolicy": {"backoffLimit": 100, "supervision": {"hangTimeout": "3s"}}}}));
    // On a busy machine an agent may answer too late for one hang. The rank sleeps again in the next attempt.
    eventually("a hang that names the rank", || {
        let stored = job.get();
        let names_it =
            |it: &Value| it["reason"] == "Hung" && it["pod"] == PODS[2] && it.text("/message").ends_with(sleeper);
        ensure!(stored.items("/status/failures").iter().any(names_it), "{:#}", stored["status"]);
        Ok(())
    });
}
