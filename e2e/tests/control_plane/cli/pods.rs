//! Jobs that the API server accepts, but whose pods it would refuse.

use serde_json::{Value, json};
use trainyard_e2e::{Job, eventually, namespace, yaml};

/// Fields of a container, fields of its pod, and the end of the path that is at fault. Without one the pod is valid.
const CASES: &[(&str, &str, &str)] = &[
    ("resources: {requests: {cpu: 0.5, a.io/gpu: 1}, limits: {cpu: 1, a.io/gpu: 1000m}}", "", ""),
    ("volumeMounts: [{name: a, mountPath: /a}]", "volumes: [{name: a, emptyDir: {sizeLimit: 1Gi}}]", ""),
    ("readinessProbe: {httpGet: {port: web}}, ports: [{name: web, containerPort: 80}]", "restartPolicy: ExitCode", ""),
    ("", "securityContext: {allowPrivilegeEscalation: false}", "securityContext.allowPrivilegeEscalation"),
    ("", "affinity: {nodeAfinity: {}}", "affinity.nodeAfinity"),
    ("securityContext: {runAsUser: me}", "", "securityContext.runAsUser"),
    ("resources: {requests: {a.io/gpu: 1}}", "", "requests.a.io/gpu"),
    ("resources: {requests: {a.io/gpu: 1}, limits: {a.io/gpu: 2}}", "", "requests.a.io/gpu"),
    ("resources: {limits: {a.io/gpu: 0.5}}", "", "limits.a.io/gpu"),
    ("resources: {limits: {gpu: 1}}", "", "limits.gpu"),
    ("resources: {requests: {memory: 2Gi}, limits: {memory: 2G}}", "", "requests.memory"),
    ("volumeMounts: [{name: a, mountPath: /a}]", "", "volumeMounts[0].name"),
    ("volumeMounts: [{name: a}]", "volumes: [{name: a}]", "volumeMounts[0].mountPath"),
    ("volumeMounts: [{name: a, mountPath: /a, subPath: /b}]", "volumes: [{name: a}]", "subPath"),
    ("volumeMounts: [{name: a, mountPath: /a}, {name: a, mountPath: /a}]", "volumes: [{name: a}]", "[1].mountPath"),
    ("", "volumes: [{name: a}, {name: a}]", "volumes[1].name"),
    ("", "volumes: [{name: my_data}]", "volumes[0].name"),
    ("", "volumes: [{name: a, emptyDir: {}, configMap: {name: c}}]", "volumes[0]"),
    ("ports: [{name: a-very-long-port-name, containerPort: 80}]", "", "ports[0].name"),
    ("ports: [{containerPort: 65536}]", "", "containerPort"),
    ("ports: [{containerPort: 80, protocol: tcp}]", "", "protocol"),
    ("env: [{name: A, value: a, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]", "", "env[0]"),
    ("imagePullPolicy: always", "", "imagePullPolicy"),
    ("livenessProbe: {periodSeconds: 1}", "", "livenessProbe"),
    ("", "tolerations: [{key: a, operator: Exists, value: b}]", "tolerations[0].value"),
    ("", "tolerations: [{key: a, effect: noSchedule}]", "tolerations[0].effect"),
    ("", "nodeSelector: {gpu: A100 80GB}", "nodeSelector.gpu"),
];

fn job(container: &str, pod: &str) -> Value {
    let fields = |text: &str| yaml(&format!("{{{text}}}")).as_object().unwrap().clone();
    let job = Job::new("JAXJob", &[]).role("Worker", json!({"container": fields(container)}));
    job.each_role(|role| role["template"]["spec"].as_object_mut().unwrap().extend(fields(pod))).manifest
}

#[test]
fn render_refuses_the_pods_that_the_api_server_would_and_names_the_field() {
    let ns = namespace();
    let pods = format!("/api/v1/namespaces/{}/pods?dryRun=All&fieldValidation=Strict", ns.name());
    for (container, pod, field) in CASES {
        let mut job = job(container, pod);
        let render = ns.cli("render -q -f -", job.to_string());
        if field.is_empty() {
            render.exits(0);
        } else {
            render.refuses(&format!("{field}: "));
        }
        let mut spec = job["spec"]["jaxReplicaSpecs"]["Worker"]["template"]["spec"].take();
        spec["restartPolicy"] = json!("Never");
        let answer = ns.cluster().api().post(&pods, &json!({"metadata": {"name": "p"}, "spec": spec}));
        assert_eq!(answer.is_ok(), field.is_empty(), "{container} {pod}: {answer:?}");
    }
}

#[test]
fn run_refuses_them_too_unless_the_server_supplies_what_is_missing() {
    let ns = namespace();
    let no_limit = job("resources: {requests: {a.io/gpu: 1}}", "").to_string();
    let stray = job("", "securityContext: {allowPrivilegeEscalation: false}").to_string();
    ns.cli("run -d -f -", &no_limit).refuses("requests.a.io/gpu: this resource cannot be overcommitted");
    ns.cli("run -d -f -", &stray).refuses("securityContext.allowPrivilegeEscalation: unknown field");
    assert_eq!(ns.names("jaxjobs"), [""; 0]);

    let limits = json!({"limits": [{"type": "Container", "default": {"a.io/gpu": 1}}]});
    ns.create(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "gpu"}, "spec": limits}));
    eventually("the default limit to apply", || {
        let ended = ns.cli("run -d -f -", &no_limit).end();
        anyhow::ensure!(ended.code == 0, ended.err);
        Ok(())
    });
    ns.pod("j-worker-0").wait_exists();
}
