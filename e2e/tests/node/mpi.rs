//! `mpirun` over `kubectl exec` and over ssh.

use serde_json::json;
use trainyard_e2e::Json;
use trainyard_e2e::images::{FRAMEWORKS, KUBECTL_DELIVERY, MPICH, OPEN_MPI_4, OPEN_MPI_5};
use trainyard_e2e::sandbox::Image;

use crate::fleet::push;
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
fn a_launcher_that_starts_early_waits_and_a_sidecar_listed_first_does_not_catch_the_exec() {
    let Some(trial) = Trial::start(&[FRAMEWORKS, KUBECTL_DELIVERY]) else { return };
    let job = trial.apply_edited_example("mpi/job.yaml", |job| {
        job["spec"]["mainContainer"] = "mpi".into();
        job["spec"]["launcherCreationPolicy"] = "AtStartup".into();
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

const SSH_WORKERS: [&str; 2] = ["mpi-ssh-worker-0", "mpi-ssh-worker-1"];

#[test]
fn open_mpi_4_trains_over_ssh() {
    let Some(trial) = Trial::start(&[OPEN_MPI_4]) else { return };
    trial.apply_example("mpi/v2beta1.yaml").wait_condition("Succeeded");
    assert_ranks_spread(&trial, "mpi-ssh-launcher", "Open MPI v4.", &SSH_WORKERS);
    trial.wait_stopped(SSH_WORKERS[0]);
}

#[test]
fn open_mpi_5_trains_over_ssh_with_the_launcher_as_a_worker() {
    let Some(trial) = Trial::start(&[OPEN_MPI_5]) else { return };
    let job = trial.apply_edited_example("mpi/v2beta1.yaml", |job| {
        job["spec"]["runLauncherAsWorker"] = true.into();
        for role in ["Launcher", "Worker"] {
            let container = &mut job["spec"]["mpiReplicaSpecs"][role]["template"]["spec"]["containers"][0];
            container["image"] = OPEN_MPI_5.name().into();
            // A session of ssh does not have the image's PATH.
            let script = container.text("/args/0").replace("exec mpirun", "exec /opt/env/bin/mpirun");
            container["args"][0] = script.replace("python3 /example", "/opt/env/bin/python3 /example").into();
        }
    });
    job.wait_condition("Succeeded");
    assert_ranks_spread(
        &trial,
        "mpi-ssh-launcher",
        "Open MPI v5.",
        &["mpi-ssh-launcher", SSH_WORKERS[0], SSH_WORKERS[1]],
    );
}

#[test]
fn mpich_trains_over_ssh_as_a_user_who_is_not_root_with_a_launcher_that_starts_at_once() {
    let Some(trial) = Trial::start(&[MPICH]) else { return };
    let files = json!({
        "passwd": "mpi:x:1000:1000::/home/mpi:/bin/sh\n",
        "ssh_config": "Port 2222\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n",
    });
    trial.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "user"}, "data": files}));
    let job = trial.apply_edited_example("mpi/v2beta1.yaml", |job| {
        let spec = &mut job["spec"];
        (spec["mpiImplementation"], spec["sshAuthMountPath"]) = ("MPICH".into(), "/home/mpi/.ssh".into());
        spec["launcherCreationPolicy"] = "AtStartup".into();
        for (role, script) in [
            // MPICH does not try again, and its workers call the launcher back by name.
            (
                "Launcher",
                "for host in mpi-ssh-launcher.mpi-ssh $(cut -d: -f1 /etc/mpi/hostfile); do
                    until getent hosts $host; do sleep 0.2; done
                done
                exec /opt/env/bin/mpiexec /opt/env/bin/python3 /example/train.py",
            ),
            (
                "Worker",
                "exec /usr/sbin/sshd -De -f /dev/null -p 2222 -h ~/.ssh/id_rsa -o StrictModes=no -o PidFile=none",
            ),
        ] {
            let pod = &mut spec["mpiReplicaSpecs"][role]["template"]["spec"];
            run_shell(pod, script);
            pod["securityContext"] = json!({"runAsUser": 1000, "runAsNonRoot": true});
            push(&mut pod["volumes"], json!({"name": "user", "configMap": {"name": "user"}}));
            let container = &mut pod["containers"][0];
            container["image"] = MPICH.name().into();
            container["env"] = json!([{"name": "HOME", "value": "/home/mpi"}]);
            for (file, path) in [("passwd", "/etc/passwd"), ("ssh_config", "/etc/ssh/ssh_config")] {
                push(&mut container["volumeMounts"], json!({"name": "user", "mountPath": path, "subPath": file}));
            }
        }
        spec["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["readinessProbe"]["tcpSocket"]["port"] =
            2222.into();
    });
    job.wait_condition("Succeeded");
    assert_ranks_spread(&trial, "mpi-ssh-launcher", "MPICH", &SSH_WORKERS);
}
