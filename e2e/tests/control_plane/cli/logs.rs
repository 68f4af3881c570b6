//! What `logs` says beside the logs. No log can be read here, since there is no node.

use serde_json::json;
use trainyard_e2e::{Exit, namespace};

use super::{assert_has, job};

#[test]
fn the_failure_of_a_replica_that_is_not_followed_is_reported() {
    let ns = namespace();
    ns.apply(job("name: j", 65));
    let logs = ns.cli("logs -f j", "");
    logs.wait_printed("following 64 of 65 replicas; --max-log-requests");
    ns.kubelet("j-worker-64").run().exit(Exit::code(7).message("ValueError: no data"));
    assert_has(&logs.exits(0).err, &["Root cause: j-worker-64 on", "| ValueError: no data"]);
}

#[test]
fn a_job_that_grows_past_the_limit_is_said_to() {
    let ns = namespace();
    let stored = ns.apply(job("name: j", 1) + "  elasticPolicy: {minReplicas: 1, maxReplicas: 2}");
    ns.kubelet("j-worker-0").run();
    let logs = ns.cli("logs -f j --max-log-requests 1", "");
    logs.wait_printed("cannot read the log of j-worker-0");
    stored.patch(json!({"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 2}}}}));
    ns.kubelet("j-worker-1").run();
    logs.wait_printed("following 1 of 2 replicas");
}

#[test]
fn a_misspelt_container_is_not_waited_for_in_silence() {
    let ns = namespace();
    ns.apply(job("name: j", 1));
    let mistake = "pytorchjob/j has no container torch: use one of pytorch";
    ns.cli("logs j -c torch", "").refuses(mistake);
    ns.cli("logs -f j -c torch", "").wait_printed(&format!("warning: {mistake}"));
    ns.kubelet("j-worker-0").run();
    ns.cli("logs -f j -c torch", "").refuses(mistake);
}

#[test]
fn logs_that_went_with_their_pods_are_not_said_never_to_have_existed() {
    let ns = namespace();
    let stored = ns.apply(job("name: j", 1) + "  runPolicy: {recovery: {restart: Job}}");
    let worker = ns.kubelet("j-worker-0");
    worker.run();
    ns.cli("logs j -p", "").refuses("no container of pytorchjob/j has been restarted");
    worker.exit(1).replacement().run();
    ns.cli("logs j -p", "").refuses("was restarted by the operator, so its containers have no previous run");
    ns.cli("suspend j", "").exits(0);
    stored.wait_condition("Suspended");
    ns.wait_count("pods", 0);
    ns.cli("logs j", "").refuses("is suspended, so it has no pods, and any logs went with them; see also");
}
