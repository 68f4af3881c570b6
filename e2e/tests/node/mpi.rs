//! `mpirun` over `kubectl exec` and over ssh.

use serde_json::json;
use trainyard_e2e::Json;
use trainyard_e2e::images::{FRAMEWORKS, KUBECTL_DELIVERY, OPEN_MPI_4};
use trainyard_e2e::sandbox::Image;

use crate::trial::{Trial, run_shell};

const WORKERS: [&str; 2] = ["mpi-worker-0", "mpi-worker-1"];

#[track_caller]
fn assert_ranks_spread(trial: &Trial, launcher: &str, version: &str, workers: &[&str]) {
    let results = trial.results(&[launcher]);
    assert!(results.0.contains(version), "{}", results.0);
    assert_eq!(results.hosts_by_rank(), workers);
    results.assert_one_model(workers.len());
}

#[test]
fn open_mpi_5_spreads_its_ranks_and_idle_workers_are_then_stopped() {
    let Some(trial) = Trial::start(&[FRAMEWORKS, KUBECTL_DELIVERY]) else { return };
    trial.apply_example("mpi/job.yaml").wait_condition("Succeeded");
    assert_ranks_spread(&trial, "mpi-launcher", "Open MPI v5.", &WORKERS);
    for worker in WORKERS {
        trial.wait_stopped(worker);
        trial.wait_log(worker, "ready");
    }
}

#[test]
fn open_mpi_4_spreads_its_ranks_even_with_a_dot_in_the_jobs_name() {
    let Some(trial) = Trial::start(&[OPEN_MPI_4, KUBECTL_DELIVERY]) else { return };
    let job = trial.apply_edited_example("mpi/job.yaml", |job| {
        job["metadata"]["name"] = "v4.1".into();
        let mpirun = "mpirun --allow-run-as-root --bind-to none python3 /example/train.py";
        for (role, script) in [("Launcher", mpirun), ("Worker", "touch /tmp/ready; sleep infinity")] {
            let pod = &mut job["spec"]["mpiReplicaSpecs"][role]["template"]["spec"];
            pod["containers"][0]["image"] = OPEN_MPI_4.name().into();
            run_shell(pod, script);
        }
    });
    job.wait_condition("Succeeded");
    assert_ranks_spread(&trial, "v4.1-launcher", "Open MPI v4.", &["v4.1-worker-0", "v4.1-worker-1"]);
}

#[test]
fn a_sidecar_listed_first_does_not_catch_the_exec() {
    let Some(trial) = Trial::start(&[FRAMEWORKS, KUBECTL_DELIVERY]) else { return };
    let job = trial.apply_edited_example("mpi/job.yaml", |job| {
        job["spec"]["mainContainer"] = "mpi".into();
        let containers = &mut job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"];
        let without_mpi = json!({"name": "proxy", "image": Image::BASE.name()});
        containers.as_array_mut().unwrap().insert(0, without_mpi);
    });
    job.wait_condition("Succeeded");
    assert_ranks_spread(&trial, "mpi-launcher", "Open MPI v5.", &WORKERS);
}

#[test]
fn a_volcano_job_runs_mpirun_over_ssh() {
    let Some(trial) = Trial::start(&[OPEN_MPI_4]) else { return };
    let state = trial.apply_example("mpi/volcano.yaml").wait_condition("Succeeded");
    assert_ranks_spread(
        &trial,
        "volcano-mpi-master-0",
        "Open MPI v4.",
        &["volcano-mpi-worker-0", "volcano-mpi-worker-1"],
    );
    trial.object("vcjob", state.name()).wait_for("/status/state/phase", "Completed");
    trial.wait_names("pods", &["volcano-mpi-master-0"]);
}
