//! `run` and `logs` with real pods.

use serde_json::json;
use trainyard_e2e::images;

use crate::trial::Trial;

/// A job of two workers that run a shell script, with a volume that outlasts a restart in place.
fn job(script: &str, restart_policy: &str, run_policy: &serde_json::Value) -> String {
    let container = json!({
        "name": "pytorch",
        "image": "python:3.12-slim",
        "command": ["sh", "-c", script],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": [{"name": "kept", "mountPath": "/kept"}],
    });
    let volume = json!({"name": "kept", "emptyDir": {}});
    let pod = json!({"containers": [container], "volumes": [volume], "terminationGracePeriodSeconds": 1});
    let role = json!({"replicas": 2, "restartPolicy": restart_policy, "template": {"spec": pod}});
    let spec = json!({"pytorchReplicaSpecs": {"Worker": role}, "runPolicy": run_policy});
    json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "j"}, "spec": spec}).to_string()
}

/// Lets a pod's script go on. Its container may exit under the command that does it.
fn release(ns: &Trial, pod: &str) {
    let _ = ns.try_kubectl(&["exec", pod, "--", "touch", "/kept/go"]);
}

fn lines_of<'a>(replica: &str, logs: &'a str) -> Vec<&'a str> {
    logs.lines().filter_map(|line| line.strip_prefix(replica)?.strip_prefix(" | ")).collect()
}

#[test]
fn run_prints_every_line_once_across_a_restart_in_place() {
    let Some(ns) = Trial::start(&[images::XGBOOST]) else { return };
    let script = "[ $POD = j-worker-0 ] || exec seq 2000
        if mkdir /kept/once 2>/dev/null; then echo crash; exit 3; fi
        seq 1000; until [ -e /kept/go ]; do sleep 0.2; done; seq 1001 2000";
    let run = ns.cli("run -f -", job(script, "OnFailure", &json!({})));
    run.wait_printed("worker-0 | 1000\n");
    // The kubelet keeps an earlier run's log only while the pod lives.
    assert_eq!(ns.cli("logs j --previous --no-prefix", "").exits(0).out, "crash\n");
    release(&ns, "j-worker-0");
    let run = run.exits(0);
    let numbers: Vec<_> = (1..=2000).map(|number| number.to_string()).collect();
    assert_eq!(lines_of("worker-0", &run.out), [vec!["crash".to_owned()], numbers].concat());

    assert_eq!(ns.cli("logs j -r worker -i 0 --tail 1", "").exits(0).out, "worker-0 | 2000\n");
    let stamped = ns.cli("logs j --timestamps --no-prefix", "").exits(0).out;
    assert!(stamped.lines().map(|line| line.split(' ').next()).is_sorted());
}

#[test]
fn logs_follow_into_a_new_attempt_and_failed_shows_the_root_cause() {
    let Some(ns) = Trial::start(&[images::XGBOOST]) else { return };
    let script = "echo attempt $TRAINYARD_ATTEMPT; until [ -e /kept/go ]; do sleep 0.2; done; echo boom; exit 9";
    let run = ns.cli("run -f -", job(script, "Never", &json!({"backoffLimit": 1, "recovery": {"restart": "Job"}})));
    run.wait_printed("created");
    let follow = ns.cli("logs -f j", "");
    for attempt in 0..2 {
        for command in [&run, &follow] {
            command
                .wait_printed(&format!("worker-0 | attempt {attempt}"))
                .wait_printed(&format!("worker-1 | attempt {attempt}"));
        }
        release(&ns, "j-worker-1");
    }
    let (run, follow) = (run.exits(1), follow.exits(0));
    assert!(run.err.contains("Root cause: j-worker-1 on node-0: Error (exit code 9)"), "{}", run.err);
    for logs in [run.out, follow.out] {
        assert_eq!(lines_of("worker-0", &logs), ["attempt 0", "attempt 1"]);
        assert_eq!(lines_of("worker-1", &logs), ["attempt 0", "boom", "attempt 1", "boom"]);
    }
    assert_eq!(ns.cli("logs --failed j", "").exits(0).out, "worker-1 | attempt 1\nworker-1 | boom\n");
}

#[test]
fn logs_read_every_replica_and_container_and_follow_only_up_to_the_limit() {
    let Some(ns) = Trial::start(&[images::XGBOOST]) else { return };
    let script = "echo before; until [ -e /kept/go ]; do sleep 0.2; done; echo after";
    let mut manifest: serde_json::Value = job(script, "Never", &json!({"cleanPodPolicy": "None"})).parse().unwrap();
    manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["initContainers"] =
        json!([{"name": "fetch", "image": "python:3.12-slim", "command": ["echo", "fetched"]}]);
    ns.apply(manifest);
    for pod in ["j-worker-0", "j-worker-1"] {
        ns.wait_log(pod, "before");
    }
    // A kubelet serves a log before the pod's status says that its container has started.
    ns.object("pytorchjob", "j").wait_contains("/status/message", "2/2 pods running");
    let all = ns.cli("logs j --all-containers", "").exits(0).out;
    for replica in ["worker-0", "worker-1"] {
        assert_eq!([lines_of(&format!("{replica}/fetch"), &all), lines_of(replica, &all)], [["fetched"], ["before"]]);
    }
    let follow = ns.cli("logs -f j --all-containers --max-log-requests 1", "");
    follow.wait_printed("following 1 of 2 replicas");
    release(&ns, "j-worker-1");
    release(&ns, "j-worker-0");
    assert_eq!(follow.exits(0).out, "worker-0/fetch | fetched\nworker-0 | before\nworker-0 | after\n");
}
