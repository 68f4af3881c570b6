//! Jobs that keep failing on a node, and where a real scheduler then puts their pods.

use serde_json::{Value, json};
use trainyard_e2e::images::FRAMEWORKS;
use trainyard_e2e::sandbox::Image;
use trainyard_e2e::{Job, Json, Object};

use crate::fleet::{Fleet, spread};
use crate::recovery::{PODS, UNDISTURBED_MODEL, apply_with};

const POD: &str = "j-master-0";
/// Fails in a job's first two attempts.
pub const FAIL_TWICE: &str = r#"[ "$TRAINYARD_ATTEMPT" -ge 2 ]"#;

fn one_of(nodes: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]})
}

/// Gives a pod a GPU and lets it run on these nodes. Left to itself, the scheduler then always takes the first.
fn place(template: &mut Value, nodes: &[&str]) {
    spread(template, 1);
    template["spec"]["affinity"] = json!({"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [one_of(nodes)]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 20, "preference": one_of(&nodes[..1])}],
    }});
}

/// A job of one pod that runs a shell script on one of these nodes.
pub fn shell_job(script: &str, nodes: &[&str]) -> Job {
    let master = json!({"replicas": 1, "container": {"image": Image::BASE.name(), "command": ["sh", "-c", script]}});
    let job = Job::new("PyTorchJob", &[]).role("Master", master).each_role(|role| place(&mut role["template"], nodes));
    job.run_policy(json!({"recovery": {"restart": "Job"}}))
}

/// The nodes of a job's root causes, and its bad nodes.
fn blamed(job: &Object) -> (Vec<Value>, Vec<Value>) {
    let state = job.get();
    let nodes = state.items("/status/failures").iter().map(|failure| failure["node"].clone());
    (nodes.collect(), state.items("/status/training/badNodes").to_vec())
}

fn nodes(numbers: &[u8]) -> Vec<Value> {
    numbers.iter().map(|number| format!("node-{number}").into()).collect()
}

#[test]
fn a_node_on_which_the_script_always_crashes_is_left_after_two_incidents_and_the_job_succeeds() {
    let Some(undisturbed) = UNDISTURBED_MODEL.clone() else { return };
    let Some(fleet) = Fleet::start(&[FRAMEWORKS]) else { return };
    let script = r#"[ "$NODE_NAME" != node-1 ] || { echo "CUDA error: uncorrectable ECC error encountered"; exit 1; }
        STEP_SECONDS=0 exec python /example/checkpoint.py"#;
    let job = apply_with(&fleet, script, |job| {
        // Only the workers are drawn to the bad node, so that the master is a bystander on a good one.
        for (role, favourite) in [("Master", "node-0"), ("Worker", "node-1")] {
            let template = &mut job["spec"]["pytorchReplicaSpecs"][role]["template"];
            place(template, &[favourite, "node-0", "node-1", "node-2"]);
            template["spec"]["terminationGracePeriodSeconds"] = 1.into();
        }
    });

    job.wait_condition("Succeeded");
    assert_eq!(fleet.assert_trained_by(&PODS), undisturbed);
    assert_eq!(blamed(&job), (nodes(&[1, 1]), nodes(&[1])));
    assert!(fleet.cli("list -o wide", "").exits(0).out.contains("node-1"));
    assert!(fleet.cli("status checkpoint", "").exits(0).out.contains("it keeps off 1 bad node: node-1"));
}

#[test]
fn a_bug_that_follows_its_rank_has_its_node_pardoned() {
    let Some(fleet) = Fleet::start(&[]) else { return };
    let job = shell_job("exit 1", &["node-1", "node-2"]).run_policy(json!({"recovery": {}, "backoffLimit": 2}));
    let job = job.restart_policy("Never").create(&fleet);

    job.wait_condition("Failed");
    job.wait_event("New pods keep off node-1");
    assert_eq!(blamed(&job), (nodes(&[1, 1, 2]), nodes(&[])));
}

#[test]
fn avoid_never_keeps_a_pod_from_running() {
    let Some(fleet) = Fleet::start(&[]) else { return };
    let job = shell_job(FAIL_TWICE, &["node-1"]).create(&fleet);

    job.wait_condition("Succeeded");
    assert_eq!((blamed(&job).1, fleet.node_of(POD).name()), (nodes(&[1]), "node-1"));
}

#[test]
fn exclude_keeps_the_user_s_affinity_and_says_when_no_node_is_left() {
    let Some(fleet) = Fleet::start(&[]) else { return };
    let fail_in_the_node_s_own_way = r#"[ "$TRAINYARD_ATTEMPT" -ge 4 ] || exit "${NODE_NAME#node-}""#;
    let policy = json!({"recovery": {"restart": "Job"}, "supervision": {"badNodes": "Exclude"}});
    let job = shell_job(fail_in_the_node_s_own_way, &["node-1", "node-2"]).run_policy(policy).create(&fleet);

    job.wait_contains("/status/message", "it excludes node-1, node-2 as bad");
    assert_eq!(blamed(&job), (nodes(&[1, 1, 2, 2]), nodes(&[1, 2])));
    assert_eq!(fleet.pod(POD).get().at("/spec/nodeName"), &Value::Null);

    job.patch(json!({"spec": {"runPolicy": {"supervision": {"badNodes": "Avoid"}}}}));
    assert_eq!(job.wait_condition("Succeeded").at("/status/restarts"), 4);
}
