//! One rank of a real framework fails, and the job's message names it and not its victims.
//!
//! With `UPDATE_LOG_FIXTURES=1`, the pods' logs are saved as fixtures of the engine's text analysis.

use std::{env, fs};

use serde_json::{Value, json};
use trainyard_e2e::images::{self, FRAMEWORKS, KUBECTL_DELIVERY};
use trainyard_e2e::{Job, Json, Object, repository};

use crate::trial::{Trial, run_shell};

const KEY_ERROR: &str = "KeyError: 'label_42'";
const WRITE_SCRIPT: &str = r#"printf %s "$SCRIPT" >/tmp/faults.py"#;

/// The last rank meets `FAULT` on line 7.
const PYTORCH: &str = "import ctypes, torch, torch.distributed as dist
dist.init_process_group('gloo')
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
for step in range(10):
    print(f'{step=}')
    if step == 3 and dist.get_rank() == dist.get_world_size() - 1:
        FAULT
    model(torch.ones(4)).sum().backward()
";

const TENSORFLOW: &str = "import tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
for step in range(10):
    if step == 3 and strategy.cluster_resolver.task_id == 1:
        {}['label_42']
    strategy.reduce('SUM', strategy.run(lambda: tf.constant(1.0)), axis=None).numpy()
";

/// At its exit, a JAX process waits five minutes for its peers unless it is told otherwise.
const JAX: &str = "import os, jax
from jax.experimental import multihost_utils
address, rank = f\"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}\", int(os.environ['PROCESS_ID'])
jax.distributed.initialize(address, 2, rank, shutdown_timeout_seconds=3)
for step in range(10):
    if step == 3 and rank == 1:
        {}['label_42']
    multihost_utils.sync_global_devices(str(step))
";

/// It runs the example with another `train`.
const XGBOOST: &str = "import sys; sys.path.append('/example')
import numpy, train, xgboost
def faulty():
    for step in range(10):
        if step == 3 and xgboost.collective.get_rank() == 2:
            {}['label_42']
        xgboost.collective.allreduce(numpy.ones(4), xgboost.collective.Op.SUM)
train.train = faulty
train.main()
";

const MPI: &str = "from mpi4py import MPI
for step in range(10):
    if step == 3 and MPI.COMM_WORLD.rank == 1:
        {}['label_42']
    MPI.COMM_WORLD.allreduce(1)
";

fn give_script(pod_spec: &mut Value, script: &str, command: &str) {
    run_shell(pod_spec, &format!("{WRITE_SCRIPT}\n{command}"));
    pod_spec["containers"][0]["env"] = json!([{"name": "SCRIPT", "value": script}]);
    pod_spec["terminationGracePeriodSeconds"] = 1.into();
}

fn job(kind: &str, sizes: &[(&str, u32)], script: &str, command: &str) -> Job {
    let job = Job::new(kind, sizes).restart_policy("Never");
    let job = job.each_container(|container| container["image"] = FRAMEWORKS.name().into());
    job.each_role(|role| give_script(&mut role["template"]["spec"], script, command))
}

fn pytorch(fault: &str, command: &str) -> Value {
    let mut job =
        job("PyTorchJob", &[("Master", 1), ("Worker", 1)], &PYTORCH.replace("FAULT", fault), command).manifest;
    if command.contains("torchrun") {
        job["spec"]["nprocPerNode"] = "2".into();
    }
    job
}

pub fn save_fixtures(trial: &Trial, case: &str) {
    if env::var_os("UPDATE_LOG_FIXTURES").is_some() {
        let folder = repository().join("engine/src/logs/fixtures").join(case);
        fs::create_dir_all(&folder).unwrap();
        for pod in trial.names("pods") {
            let log = trial.kubectl(&["logs", "--timestamps", &pod]);
            fs::write(folder.join(format!("{pod}.log")), without_local_paths(&log)).unwrap();
        }
    }
}

/// An image's Python environment has the path that it was built under, in the cache of whoever built it.
fn without_local_paths(log: &str) -> String {
    let portable = |word: &str| {
        let (_, rest) = word.split_once("/trainyard/environments/")?.1.split_once('/')?;
        Some(format!("{}/opt/env/{rest}", word.split_once('/')?.0))
    };
    log.split(' ').map(|word| portable(word).unwrap_or_else(|| word.to_owned())).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_blames(trial: &Trial, job: &Object, case: &str, message: &str) {
    job.wait_condition("Failed");
    for pod in trial.names("pods") {
        trial.wait_stopped(&pod);
    }
    save_fixtures(trial, case);
    job.wait_for("/status/message", message);
}

#[test]
fn under_torchrun_the_rank_with_the_exception_is_blamed() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = trial.apply(pytorch("{}['label_42']", "exec torchrun /tmp/faults.py"));
    assert_blames(&trial, &job, "torchrun", &format!("j-worker-0, rank 3: {KEY_ERROR} (faults.py:7)"));
    assert!(job.get().text("/status/failures/0/message").contains("{}['label_42']"));
}

#[test]
fn under_torchrun_it_is_blamed_also_when_its_pod_exits_last() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let command = r#"torchrun /tmp/faults.py || { [ "$RANK" = 0 ] || sleep infinity; exit 1; }"#;
    let job = trial.apply(pytorch("{}['label_42']", command));
    assert_blames(&trial, &job, "torchrun-exits-last", &format!("j-worker-0, rank 3: {KEY_ERROR} (faults.py:7)"));
}

#[test]
fn under_plain_ddp_the_rank_with_the_exception_is_blamed() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = trial.apply(pytorch("{}['label_42']", "exec python /tmp/faults.py"));
    assert_blames(&trial, &job, "ddp", &format!("j-worker-0, rank 1: {KEY_ERROR} (faults.py:7)"));
}

#[test]
fn a_segmentation_fault_is_blamed_though_it_leaves_no_traceback() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = trial.apply(pytorch("ctypes.string_at(0)", "ulimit -c 0; exec torchrun /tmp/faults.py"));
    assert_blames(&trial, &job, "segfault", "j-worker-0, rank 3: Segmentation fault (signal 11)");
}

#[test]
fn the_rank_that_runs_out_of_memory_is_blamed() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let mut job = pytorch("hoard = [b'x' * 2**26 for _ in range(100)]", "exec python /tmp/faults.py");
    job["spec"]["nprocPerNode"] = "1".into();
    let worker = &mut job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0];
    worker["resources"] = json!({"limits": {"memory": "600Mi"}});
    trial.apply(job).wait_for("/status/message", "j-worker-0, rank 1: OOMKilled");
}

#[test]
fn under_tensorflow_the_worker_with_the_exception_is_blamed() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = trial.apply(job("TFJob", &[("Worker", 2)], TENSORFLOW, "exec python /tmp/faults.py").manifest);
    assert_blames(&trial, &job, "tensorflow", &format!("j-worker-1, rank 1: {KEY_ERROR} (faults.py:5)"));
}

#[test]
fn under_jax_the_process_with_the_exception_is_blamed() {
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = trial.apply(job("JAXJob", &[("Worker", 2)], JAX, "exec python /tmp/faults.py").manifest);
    assert_blames(&trial, &job, "jax", &format!("j-worker-1, rank 1: {KEY_ERROR} (faults.py:7)"));
}

#[test]
fn under_xgboost_the_worker_with_the_exception_is_blamed() {
    let Some(trial) = Trial::start(&[images::XGBOOST]) else { return };
    let job = trial.apply_edited_example("xgboost/job.yaml", |job| {
        for role in ["Master", "Worker"] {
            let pod = &mut job["spec"]["xgbReplicaSpecs"][role]["template"]["spec"];
            pod["containers"][0]["image"] = images::XGBOOST.name().into();
            give_script(pod, XGBOOST, "exec python /tmp/faults.py");
        }
    });
    assert_blames(&trial, &job, "xgboost", &format!("xgboost-worker-1, rank 2: {KEY_ERROR} (faults.py:6)"));
}

#[test]
fn under_mpirun_the_rank_with_the_exception_is_blamed() {
    let Some(trial) = Trial::start(&[FRAMEWORKS, KUBECTL_DELIVERY]) else { return };
    let job = trial.apply_edited_example("mpi/job.yaml", |job| {
        let mpirun = "exec mpirun --allow-run-as-root --bind-to none python -m mpi4py /tmp/faults.py";
        for (role, command) in [("Launcher", mpirun), ("Worker", "touch /tmp/ready; sleep infinity")] {
            let pod = &mut job["spec"]["mpiReplicaSpecs"][role]["template"]["spec"];
            pod["containers"][0]["image"] = FRAMEWORKS.name().into();
            give_script(pod, MPI, command);
        }
    });
    assert_blames(&trial, &job, "mpirun", &format!("mpi-launcher, rank 1: {KEY_ERROR} (faults.py:4)"));
}
