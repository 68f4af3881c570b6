//! Each example, applied as it is.

use serde_json::json;
use trainyard_e2e::images::{FRAMEWORKS, XGBOOST};
use trainyard_e2e::sandbox::Run;
use trainyard_e2e::{Json, OrFail, repository};

use crate::trial::Trial;

const XGBOOST_PODS: [&str; 3] = ["xgboost-master-0", "xgboost-worker-0", "xgboost-worker-1"];

#[track_caller]
fn assert_example_trains(file: &str, pods_by_rank: &[&str]) {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    trial.apply_example(file).wait_condition("Succeeded");
    trial.assert_trained_by(pods_by_rank);
}

#[test]
fn xgboost_trains_reports_its_outcome_and_leaves_nothing_when_deleted() {
    let Some(trial) = Trial::start(&[XGBOOST]) else { return };
    let job = trial.apply_example("xgboost/job.yaml");
    job.wait_condition("Succeeded");
    trial.assert_trained_by(&XGBOOST_PODS);

    let state = job.wait_for("/status/replicaStatuses/Worker/succeeded", 2);
    let conditions = state.items("/status/conditions").iter();
    assert_eq!(
        conditions.map(|it| [it.text("/type"), it.text("/status"), it.text("/reason")]).collect::<Vec<_>>(),
        [
            ["Created", "True", "XGBoostJobCreated"],
            ["Running", "False", "XGBoostJobRunning"],
            ["Succeeded", "True", "XGBoostJobSucceeded"],
        ]
    );
    assert_eq!(state.at("/status/replicaStatuses/Master/succeeded"), 1);
    assert!(state.at("/status/completionTime").is_string());

    job.delete();
    trial.wait_count("pods", 0);
    trial.wait_count("services", 0);
}

#[test]
fn trainyard_run_follows_an_example_to_its_result() {
    let Some(trial) = Trial::start(&[XGBOOST]) else { return };
    let mut run = trial.trainyard();
    run.args(["run", "--namespace", trial.name(), "-f"]).arg(repository().join("examples/xgboost/job.yaml"));
    let printed = run.run().or_fail();
    let model = trial.assert_trained_by(&XGBOOST_PODS);
    assert!(printed.contains(&format!("model={model}")), "{printed}");
}

#[test]
fn a_queue_s_label_changes_nothing_without_kueue() {
    let Some(trial) = Trial::start(&[XGBOOST]) else { return };
    trial.apply_example("xgboost/kueue.yaml").wait_condition("Succeeded");
    trial.assert_trained_by(&["queued-master-0", "queued-worker-0", "queued-worker-1"]);
}

#[test]
fn lightgbm_trains() {
    assert_example_trains("lightgbm/job.yaml", &["lightgbm-master-0", "lightgbm-worker-0", "lightgbm-worker-1"]);
}

#[test]
fn tensorflow_trains_on_multiple_workers() {
    assert_example_trains("tensorflow/multi-worker.yaml", &["tf-multi-worker-worker-0", "tf-multi-worker-worker-1"]);
}

#[test]
fn tensorflow_trains_with_a_parameter_server_and_its_servers_are_then_stopped() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = trial.apply_example("tensorflow/parameter-server.yaml");
    job.wait_condition("Succeeded");
    let results = trial.results(&["tf-parameter-server-chief-0"]);
    results.assert_one_model(2);
    assert_eq!(results.shares().keys().collect::<Vec<_>>(), ["0", "1"]);

    for (role, index) in [("ps", 0), ("worker", 0), ("worker", 1)] {
        let pod = format!("tf-parameter-server-{role}-{index}");
        trial.wait_stopped(&pod);
        trial.wait_log(&pod, &format!("serving as {role} {index}"));
    }
    assert_eq!(job.get().at("/status/replicaStatuses/PS/failed"), &json!(null));
}

#[test]
fn pytorch_trains() {
    assert_example_trains("pytorch/job.yaml", &["pytorch-master-0", "pytorch-worker-0", "pytorch-worker-1"]);
}

#[test]
fn torchrun_trains_with_two_ranks_in_each_pod() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    trial.apply_example("pytorch/torchrun.yaml").wait_condition("Succeeded");
    let (master, worker) = ("torchrun-master-0", "torchrun-worker-0");
    let results = trial.results(&[master, worker]);
    assert_eq!(results.hosts_by_rank(), [master, master, worker, worker]);
    results.assert_one_model(4);
}

#[test]
fn pytorch_trains_as_a_volcano_job() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let state = trial.apply_example("pytorch/volcano.yaml").wait_condition("Succeeded");
    assert_eq!(state.at("/status/state/phase"), "Completed");
    assert_eq!(state.at("/status/succeeded"), 3);
    trial.assert_trained_by(&["volcano-pytorch-master-0", "volcano-pytorch-worker-0", "volcano-pytorch-worker-1"]);
}

#[test]
fn jax_trains() {
    assert_example_trains("jax/job.yaml", &["jax-worker-0", "jax-worker-1"]);
}

#[test]
fn paddle_trains() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    trial.apply_example("paddle/job.yaml").wait_condition("Succeeded");
    let pods = ["paddle-worker-0", "paddle-worker-1"];
    let results = trial.results(&pods);
    // Paddle's launcher deals out the ranks itself.
    let mut hosts = results.hosts_by_rank();
    hosts.sort();
    assert_eq!(hosts, pods);
    results.assert_one_model(2);
}
