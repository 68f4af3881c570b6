//! What the scheduler and the kubelet write into a pod.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub const GRACE: u64 = 30;

/// Fills in what the API server does for a new pod.
pub fn admit(pod: &mut Value) {
    pod["spec"]["terminationGracePeriodSeconds"] = json!(GRACE);
    if pod["spec"]["restartPolicy"].is_null() {
        pod["spec"]["restartPolicy"] = json!("Always");
    }
    pod["status"] = json!({ "phase": "Pending" });
}

pub fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

/// Whether its node has been told to end it, by a deletion or by `activeDeadlineSeconds`.
pub fn must_stop(pod: &Value) -> bool {
    is_terminating(pod) || (pod["spec"]["activeDeadlineSeconds"] == 1 && !has_ended(pod))
}

/// Gives it a node of its own, named after it, unless it has one.
pub fn bind(pod: &mut Value) {
    if pod["spec"]["nodeName"].is_null() {
        pod["spec"]["nodeName"] = json!(format!("node-of-{}", pod["metadata"]["name"].as_str().unwrap()));
    }
}

pub fn unschedulable(pod: &mut Value) {
    let condition = json!({
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes are available",
    });
    add_condition(pod, condition);
}

/// Its container cannot be started, for a reason such as `ImagePullBackOff`.
pub fn stall(pod: &mut Value, reason: &str) {
    bind(pod);
    set_state(pod, json!({ "waiting": { "reason": reason, "message": "the kubelet's message" } }));
}

pub fn run(pod: &mut Value, now: Timestamp) {
    bind(pod);
    pod["status"]["phase"] = json!("Running");
    pod["status"]["conditions"] = json!([]);
    set_state(pod, json!({ "running": { "startedAt": now.to_string() } }));
}

/// Adds a running container that the template does not have, as a webhook does.
pub fn inject(pod: &mut Value, now: Timestamp) {
    let status = json!({ "name": "injected", "ready": true, "state": { "running": { "startedAt": now.to_string() } } });
    pod["spec"]["containers"].as_array_mut().unwrap().push(json!({ "name": "injected", "image": "proxy" }));
    pod["status"]["containerStatuses"].as_array_mut().unwrap().push(status);
}

/// Its process exits, and the kubelet follows the pod's restart policy.
pub fn exit(pod: &mut Value, code: i32, now: Timestamp) {
    let policy = &pod["spec"]["restartPolicy"];
    if policy == "Always" || (policy == "OnFailure" && code != 0) {
        let container = &mut pod["status"]["containerStatuses"][0];
        container["lastState"] = terminated(code, now);
        container["restartCount"] = json!(container["restartCount"].as_u64().unwrap_or(0) + 1);
        run(pod, now);
    } else if pod["status"]["containerStatuses"][1].is_object() {
        set_state(pod, terminated(code, now));
    } else {
        end(pod, code, now);
    }
}

/// All its containers end for good.
pub fn end(pod: &mut Value, code: i32, now: Timestamp) {
    pod["status"]["phase"] = json!(if code == 0 { "Succeeded" } else { "Failed" });
    for container in pod.pointer_mut("/status/containerStatuses").and_then(Value::as_array_mut).into_iter().flatten() {
        if container["state"]["running"].is_object() {
            let started = container["state"]["running"]["startedAt"].take();
            container["state"] = terminated(code, now);
            container["state"]["terminated"]["startedAt"] = started;
            container["ready"] = json!(false);
        }
    }
}

/// The kubelet itself ends it, or turns it away, and gives this reason.
pub fn fail(pod: &mut Value, reason: &str, message: &str, now: Timestamp) {
    bind(pod);
    end(pod, 143, now);
    pod["status"]["reason"] = json!(reason);
    pod["status"]["message"] = json!(message);
}

pub fn fail_in_init(pod: &mut Value, code: i32, now: Timestamp) {
    stall(pod, "PodInitializing");
    pod["status"]["phase"] = json!("Failed");
    pod["status"]["initContainerStatuses"] = json!([{ "name": "setup", "state": terminated(code, now) }]);
}

/// The control plane announces that it takes the pod.
pub fn mark_disrupted(pod: &mut Value, reason: &str, now: Timestamp) {
    let condition = json!({ "type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": now.to_string() });
    add_condition(pod, condition);
}

/// The node controller's mark on a pod whose node has stopped reporting.
pub fn mark_not_ready(pod: &mut Value) {
    add_condition(pod, json!({ "type": "Ready", "status": "False" }));
}

fn add_condition(pod: &mut Value, condition: Value) {
    let mut conditions = pod["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.push(condition);
    pod["status"]["conditions"] = conditions.into();
}

fn set_state(pod: &mut Value, state: Value) {
    if pod["status"]["containerStatuses"].is_null() {
        pod["status"]["containerStatuses"] = json!([{ "name": pod["spec"]["containers"][0]["name"] }]);
    }
    let container = &mut pod["status"]["containerStatuses"][0];
    container["ready"] = json!(state["running"].is_object());
    container["state"] = state;
}

fn terminated(code: i32, now: Timestamp) -> Value {
    let (reason, message) = match code {
        0 => ("Completed", ""),
        137 => ("OOMKilled", ""),
        _ => ("Error", "last line"),
    };
    json!({ "terminated": { "exitCode": code, "reason": reason, "message": message, "finishedAt": now.to_string() } })
}
