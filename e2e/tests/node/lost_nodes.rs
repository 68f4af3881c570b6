//! The checkpointing example on three nodes, one of which is drained, powered off or cut off.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use serde_json::{Value, json};
use trainyard_e2e::images::FRAMEWORKS;
use trainyard_e2e::sandbox::Image;
use trainyard_e2e::{Job, Json, Node, Object};

use crate::fleet::{Fleet, push, spread};
use crate::recovery::{MASTER, PODS, UNDISTURBED_MODEL, apply_with, number_after};

/// The folder in which the ranks keep their locks and note their starts. Every node sees it.
fn ranks_dir(fleet: &Fleet) -> PathBuf {
    fleet.cluster().dir().join(format!("{}-ranks", fleet.name()))
}

/// Applies the example with this `recovery`, and waits until it has saved a checkpoint with one rank on each node.
fn train(fleet: &Fleet, recovery: &Value) -> Object {
    let job = apply_with(fleet, r#"exec python -c "$SCRIPT""#, |job| {
        job["spec"]["runPolicy"]["recovery"] = recovery.clone();
        for role in ["Master", "Worker"] {
            let template = &mut job["spec"]["pytorchReplicaSpecs"][role]["template"];
            spread(template, 2);
            let (pod, ranks) = (&mut template["spec"], json!({"path": ranks_dir(fleet), "type": "DirectoryOrCreate"}));
            pod["terminationGracePeriodSeconds"] = 2.into();
            push(&mut pod["volumes"], json!({"name": "ranks", "hostPath": ranks}));
            let container = &mut pod["containers"][0];
            push(&mut container["volumeMounts"], json!({"name": "ranks", "mountPath": "/ranks"}));
            push(&mut container["env"], json!({"name": "SCRIPT", "value": include_str!("lost_nodes.py")}));
        }
    });
    fleet.wait_log(MASTER, "saved step=");
    assert_eq!(nodes_of_attempt(fleet, 0).len(), 3);
    job
}

/// One line for each start of a rank, in order: its attempt, rank and node, and whether it ran `alone` or `twice`.
fn starts(fleet: &Fleet) -> Vec<Vec<String>> {
    let text = fs::read_to_string(ranks_dir(fleet).join("starts")).unwrap();
    text.lines().map(|line| line.split(' ').map(str::to_owned).collect()).collect()
}

fn nodes_of_attempt(fleet: &Fleet, attempt: u32) -> BTreeSet<String> {
    starts(fleet).into_iter().filter(|start| start[0] == attempt.to_string()).map(|start| start[2].clone()).collect()
}

/// Whether a process of this rank lives. A rank that started during the call could find its lock taken.
fn is_alive(fleet: &Fleet, rank: u32) -> bool {
    let lock = File::open(ranks_dir(fleet).join(format!("{rank}.lock"))).unwrap();
    matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
}

/// Asserts that the job succeeds from its checkpoint with the `undisturbed` weights, at the cost of one disruption that
/// is blamed on `pod` and `node`, and that no rank ran twice at once. Returns the reason of that disruption.
#[track_caller]
fn assert_recovers(fleet: &Fleet, job: &Object, undisturbed: &str, pod: &str, node: &Node) -> String {
    let status = job.wait_condition("Succeeded")["status"].clone();
    assert_eq!(fleet.assert_trained_by(&PODS), undisturbed);
    assert!(number_after(&fleet.logs(MASTER), "start step=") > 0);

    let counts = ["attempt", "restarts", "disruptions"].map(|count| status[count].as_u64().unwrap_or(0));
    assert_eq!(counts, [1, 0, 1], "{status:#}");
    let [cause] = status.items("/failures") else { panic!("there was not one incident: {status:#}") };
    assert_eq!([&cause["pod"], &cause["node"]], [pod, node.name()], "{status:#}");

    let starts = starts(fleet);
    assert!(starts.len() == 2 * PODS.len() && starts.iter().all(|start| start[3] == "alone"), "{starts:?}");
    cause.text("/reason").to_owned()
}

#[test]
fn a_job_whose_master_is_drained_moves_and_ends_with_the_same_weights() {
    let Some(undisturbed) = UNDISTURBED_MODEL.clone() else { return };
    let Some(fleet) = Fleet::start(&[FRAMEWORKS]) else { return };
    let job = train(&fleet, &json!({"restart": "Job"}));
    let node = fleet.node_of(MASTER);

    node.drain();

    assert_eq!(assert_recovers(&fleet, &job, &undisturbed, MASTER, &node), "EvictionByEvictionAPI");
    assert!(!nodes_of_attempt(&fleet, 1).contains(node.name()));
}

#[test]
fn with_a_lost_node_timeout_a_job_whose_master_loses_power_moves_and_ends_with_the_same_weights() {
    let Some(undisturbed) = UNDISTURBED_MODEL.clone() else { return };
    let Some(fleet) = Fleet::start(&[FRAMEWORKS]) else { return };
    let job = train(&fleet, &json!({"restart": "Job", "lostNodeTimeout": "2s"}));
    let node = fleet.node_of(MASTER);

    node.power_off();
    assert_eq!([0, 1, 2].map(|rank| is_alive(&fleet, rank)), [false, true, true]);

    assert_eq!(assert_recovers(&fleet, &job, &undisturbed, MASTER, &node), "DeletionByTaintManager");
    assert!(!nodes_of_attempt(&fleet, 1).contains(node.name()));
}

#[test]
fn without_a_lost_node_timeout_a_job_waits_in_words_for_a_node_that_is_cut_off_and_runs_no_rank_twice() {
    let Some(undisturbed) = UNDISTURBED_MODEL.clone() else { return };
    let Some(mut fleet) = Fleet::start(&[FRAMEWORKS]) else { return };
    let job = train(&fleet, &json!({"restart": "Job"}));
    let (worker, node) = (PODS[2], fleet.node_of(PODS[2]));

    node.disconnect();
    // The first save could be of a step that all ranks had taken before the cut. The second needs the one behind it.
    let saves = |log: &str| log.matches("saved step=").count();
    let before = saves(&fleet.logs(MASTER));
    fleet.wait_log_where(MASTER, "two more checkpoints", |log| saves(log) >= before + 2);

    let why = format!("{worker}: NodeLost: stuck terminating on unreachable node {}", node.name());
    job.wait_contains("/status/message", &why);
    fleet.wait_names("pods", &[worker]);
    // An operator that did not see the node go must hold back as well.
    fleet.operator.restart();
    run_another_job(&fleet);
    let message = job.get().text("/status/message").to_owned();
    assert!(message.contains(&why) && message.contains("set recovery.lostNodeTimeout"), "{message}");
    assert_eq!(fleet.names("pods"), [worker]);
    assert_eq!([0, 1, 2].map(|rank| is_alive(&fleet, rank)), [false, false, true]);

    node.reconnect();

    assert_eq!(assert_recovers(&fleet, &job, &undisturbed, worker, &node), "DeletionByTaintManager");
}

/// Takes a job through its life in another namespace. By then the operator has acted on all that came before.
fn run_another_job(fleet: &Fleet) {
    let master = json!({"replicas": 1, "container": {"image": Image::BASE.name(), "command": ["true"]}});
    let namespace = fleet.cluster().namespace();
    Job::new("PyTorchJob", &[]).role("Master", master).create(&namespace).wait_condition("Succeeded");
}
