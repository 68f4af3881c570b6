//! The checkpointing example, killed, evicted and hung.

use std::sync::LazyLock;

use anyhow::ensure;
use serde_json::{Value, json};
use trainyard_e2e::images::FRAMEWORKS;
use trainyard_e2e::{Json, Object, OrFail, eventually};

use crate::trial::{Trial, killable, run_shell};

pub const PODS: [&str; 3] = ["checkpoint-master-0", "checkpoint-worker-0", "checkpoint-worker-1"];
pub const MASTER: &str = PODS[0];

/// Applies the example with a fresh volume and a shell script as its command, after `edit` has changed its job.
pub fn apply_with(trial: &Trial, script: &str, edit: impl FnOnce(&mut Value)) -> Object {
    trial.provide_volume("checkpoint", "ReadWriteOnce");
    trial.apply_edited_example("pytorch/checkpoint.yaml", |job| {
        for role in ["Master", "Worker"] {
            let pod = &mut job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"];
            run_shell(pod, script);
            killable(pod);
        }
        edit(job);
    })
}

/// Its first `slow_attempts` are too slow to finish.
fn apply(trial: &Trial, slow_attempts: u32) -> Object {
    let script = format!(
        r#"if [ "$TRAINYARD_ATTEMPT" -lt {slow_attempts} ]; then export STEP_SECONDS=0.5; else export STEP_SECONDS=0; fi
        exec python /example/checkpoint.py"#
    );
    apply_with(trial, &script, |_| {})
}

/// The number that first follows `prefix` in a log.
#[track_caller]
pub fn number_after(log: &str, prefix: &str) -> u32 {
    let (_, rest) = log.split_once(prefix).unwrap_or_else(|| panic!("no {prefix:?} in {log}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// The digest of the example's weights when nothing disturbs it.
pub static UNDISTURBED_MODEL: LazyLock<Option<String>> = LazyLock::new(|| {
    let trial = Trial::start(&[FRAMEWORKS])?;
    apply(&trial, 0).wait_condition("Succeeded");
    Some(trial.assert_trained_by(&PODS))
});

#[test]
fn a_killed_worker_and_an_evicted_master_cost_no_progress_and_are_named_as_causes() {
    let Some(undisturbed) = UNDISTURBED_MODEL.clone() else { return };
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = apply(&trial, 2);

    trial.wait_log(MASTER, "saved step=");
    trial.kill("checkpoint-worker-1");
    let second = trial.wait_log_where(MASTER, "a checkpoint of attempt 1", |log| {
        log.contains("attempt=1") && log.contains("saved step=")
    });
    assert!(number_after(&second, "start step=") > 0, "{second}");

    let mut follow = trial.cluster().kubectl();
    follow.args(["logs", "--follow", "--namespace", trial.name(), MASTER]);
    let evicted_log = trial.cluster().spawn(trial.name(), &mut follow).or_fail();
    eventually("the log to be followed", || {
        ensure!(evicted_log.logs().contains("attempt=1"));
        Ok(())
    });
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": MASTER}});
    trial.cluster().api().post(&format!("{}/eviction", trial.pod(MASTER).path()), &eviction).or_fail();

    let state = job.wait_condition("Succeeded");
    assert_eq!(trial.assert_trained_by(&PODS), undisturbed);
    assert_eq!(number_after(&trial.logs(MASTER), "start step="), number_after(&evicted_log.logs(), "stopped step="));

    let status = &state["status"];
    assert_eq!([&status["attempt"], &status["restarts"], &status["disruptions"]], [2, 1, 1], "{status:#}");
    let causes: Vec<&Value> = status.items("/failures").iter().map(|failure| &failure["pod"]).collect();
    assert_eq!(causes, ["checkpoint-worker-1", MASTER], "{status:#}");
    assert_eq!(status.at("/failures/0/exitCode"), 137);
}

/// In the first attempt, rank 2 sleeps before the collective of step 25. Each rank writes while PyTorch loads, which takes
/// long on a busy machine.
pub const SLEEPER: &str = r#"export STEP_SECONDS=0
exec python -c "
import os, sys, threading, time
loaded = threading.Event()
def report():
    while not loaded.wait(2): print('loading')
threading.Thread(target=report).start()
sys.path.append('/example')
import checkpoint
make_batch = checkpoint.make_batch
def sleepy(seed, rows=64):
    loaded.set()
    if seed == 25 * 3 + 2 and os.environ['TRAINYARD_ATTEMPT'] == '0':
        print('asleep')
        time.sleep(3600)
    return make_batch(seed, rows)
checkpoint.make_batch = sleepy
checkpoint.main()
""#;

#[test]
fn a_job_in_which_one_rank_sleeps_before_a_collective_is_restarted_and_ends_with_the_same_weights() {
    let Some(undisturbed) = UNDISTURBED_MODEL.clone() else { return };
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    let job = apply_with(&trial, SLEEPER, |job| {
        job["spec"]["runPolicy"]["supervision"] = json!({"hangTimeout": "15s"});
        for role in ["Master", "Worker"] {
            job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"]["terminationGracePeriodSeconds"] = 4.into();
        }
    });
    trial.wait_log("checkpoint-worker-1", "asleep");
    let fell_asleep = trial.kubectl(&["logs", "--timestamps", "--tail=1", "checkpoint-worker-1"]);

    let status = job.wait_condition("Succeeded")["status"].clone();
    println!("{fell_asleep}was found hung at {}", status.at("/failures/0/time"));
    assert_eq!(trial.assert_trained_by(&PODS), undisturbed);
    assert_eq!(
        [&status["attempt"], &status["restarts"], status.at("/training/slowStop/seconds")],
        [1, 1, 4],
        "{status:#}"
    );
    assert_eq!(status.at("/failures/0/reason"), "Hung");
    assert!(trial.cli("logs checkpoint --attempt 0", "").exits(0).out.contains("saved step=20"));
}
