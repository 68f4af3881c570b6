use serde_json::{Value, json};
use trainyard_api::common::keys;

use super::{End, Exit, Pod, PodSet, Stamps};

/// A pod whose template has `main` and `shipper`, and the init container `fetch`.
fn pod(restart_policy: &str, status: &Value) -> Pod {
    let annotations = json!({
        keys::CONTAINERS_ANNOTATION: "main,shipper,fetch",
        keys::ATTEMPT_ANNOTATION: "2",
        keys::INCARNATION_ANNOTATION: "3",
        keys::FINGERPRINT_ANNOTATION: "ff",
    });
    let pod =
        json!({"metadata": {"annotations": annotations}, "spec": {"restartPolicy": restart_policy}, "status": status});
    Pod::from(&serde_json::from_str(&pod.to_string()).unwrap())
}

fn exited(name: &str, code: i32, second: u32) -> Value {
    let exit = json!({"exitCode": code, "finishedAt": format!("2030-01-01T00:00:0{second}Z")});
    json!({"name": name, "state": {"terminated": exit}})
}

fn running(name: &str) -> Value {
    json!({"name": name, "state": {"running": {}}})
}

fn exit(pod: Pod) -> Exit {
    match pod.end {
        Some(End::Failed(exit)) => *exit,
        end => panic!("{end:?}"),
    }
}

#[test]
fn the_engine_s_annotations_are_read_back() {
    let pod = pod("Never", &json!({}));
    assert_eq!(pod.stamps, Stamps { pod_set: PodSet(2), incarnation: 3, fingerprint: Some(255) });
}

#[test]
fn the_outcome_is_that_of_the_template_s_containers_once_they_have_exited_for_good() {
    let (ok, bad) = (|name| exited(name, 0, 1), |name, code, second| exited(name, code, second));
    for (policy, phase, containers, outcome) in [
        ("Never", "Running", vec![ok("main"), ok("shipper"), running("mesh")], Some(0)),
        ("Never", "Running", vec![bad("main", 3, 1), ok("shipper"), running("mesh")], Some(3)),
        ("OnFailure", "Running", vec![bad("main", 3, 1), ok("shipper"), running("mesh")], None),
        ("Always", "Running", vec![ok("main"), ok("shipper"), running("mesh")], None),
        ("Never", "Running", vec![ok("main"), running("shipper")], None),
        // The phase may yet bring the news that this was an eviction.
        ("Never", "Running", vec![ok("main"), ok("shipper")], None),
        ("Never", "Failed", vec![ok("main"), ok("shipper"), bad("mesh", 1, 1)], Some(0)),
        ("Never", "Failed", vec![bad("shipper", 4, 1), bad("main", 3, 2)], Some(3)),
        ("Never", "Failed", vec![ok("main"), bad("shipper", 4, 1)], Some(4)),
    ] {
        let code = pod(policy, &json!({"phase": phase, "containerStatuses": containers})).end.map(|end| match end {
            End::Succeeded(_) => 0,
            End::Failed(exit) => exit.code.unwrap(),
        });
        assert_eq!(code, outcome, "{policy} {phase} {containers:?}");
    }
}

#[test]
fn a_failed_init_container_is_a_failure_before_the_start() {
    let pod = pod("Never", &json!({"phase": "Failed", "initContainerStatuses": [exited("fetch", 2, 1)]}));
    assert!(!pod.started);
    assert!(matches!(exit(pod), Exit { code: Some(2), in_init: true, .. }));
}

#[test]
fn a_pod_that_outran_its_deadline_has_failed_even_if_it_exited_0() {
    let status = json!({"phase": "Failed", "reason": "DeadlineExceeded", "containerStatuses": [exited("main", 0, 1)]});
    assert_eq!(exit(pod("Never", &status)).reason, "DeadlineExceeded");
}

#[test]
fn an_eviction_is_a_disruption_unless_the_pod_went_over_its_own_limit() {
    let evicted = |message| pod("Never", &json!({"phase": "Failed", "reason": "Evicted", "message": message}));
    assert!(evicted("The node was low on resource: memory.").disruption.is_some());
    assert!(evicted("Container main exceeded its local ephemeral storage limit \"1Gi\".").disruption.is_none());
}

#[test]
fn a_long_log_is_cut_to_its_end_between_characters() {
    let mut main = exited("main", 1, 1);
    main["state"]["terminated"]["message"] = format!("{}\nValueError\n", "€".repeat(2000)).into();
    let message = exit(pod("Never", &json!({"phase": "Failed", "containerStatuses": [main]}))).message;
    assert!(message.ends_with("€\nValueError") && message.len() <= 1000, "{message}");
}

#[test]
fn the_ready_condition_decides_and_without_one_the_containers_do() {
    let ready = |conditions| {
        pod("Never", &json!({"conditions": conditions, "containerStatuses": [{"name": "main", "ready": true}]})).ready
    };
    assert!(ready(json!([])));
    assert!(!ready(json!([{"type": "Ready", "status": "False"}])));
}
