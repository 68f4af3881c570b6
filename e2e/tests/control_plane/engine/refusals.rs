//! A refusal belongs to one object, and costs little however many jobs meet it.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use trainyard_e2e::{Json, Namespace, Webhook, eventually, namespace};

use super::{Job, charges, run_all, suspend, times_made, trio_pods};

fn pod_creates(ns: &Namespace) -> usize {
    ns.writes().iter().filter(|write| write.verb == "create" && write.resource == "pods").count()
}

#[test]
fn an_autoscaler_that_is_refused_holds_up_no_pod() {
    let ns = namespace();
    let metric = |target: Value| json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}]);
    let mut job = Job::new("PyTorchJob", &[("Worker", 2)]);
    let metrics = metric(json!({"type": "Utilization", "averageUtilization": 80}));
    job.manifest["spec"]["elasticPolicy"] = json!({"minReplicas": 1, "maxReplicas": 4, "metrics": metrics});
    let job = job.create(&ns);
    ns.run_pods(2);
    job.patch(json!({"spec": {"elasticPolicy": {"metrics": metric(json!({"type": "Utilization"}))}}}));
    job.wait_contains("/status/message", "cannot update HorizontalPodAutoscaler j");
    let worker = ns.kubelet("j-worker-1");
    worker.delete();
    worker.replacement().run();
    job.wait_contains("/status/message", "2/2 pods running; cannot update HorizontalPodAutoscaler j");
}

#[test]
fn a_policy_against_one_pod_holds_up_no_other() {
    let ns = namespace();
    let create = |kind: &str, spec: Value| {
        let version = "admissionregistration.k8s.io/v1";
        ns.create(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": ns.name()}, "spec": spec}))
    };
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let allowed = format!("object.metadata.namespace != '{}' || object.metadata.name != 'j-worker-0'", ns.name());
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed}]});
    create("ValidatingAdmissionPolicy", policy);
    create("ValidatingAdmissionPolicyBinding", json!({"policyName": ns.name(), "validationActions": ["Deny"]}));
    eventually("the policy to take effect", || {
        ensure!(ns.try_kubectl(&["run", "j-worker-0", "--image=x", "--dry-run=server"]).is_err());
        Ok(())
    });
    let job = Job::new("JAXJob", &[("Worker", 3)]).create(&ns);
    ns.wait_names("pods", &["j-worker-1", "j-worker-2"]);
    job.wait_contains("/status/message", "cannot create Pod j-worker-0");
}

#[test]
fn a_node_port_that_is_still_taken_is_waited_for() {
    let ns = namespace();
    let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
    let holder = ns.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "old"}, "spec": spec}));
    let mut job = crate::dask::manifest();
    let service = &mut job["spec"]["cluster"]["spec"]["scheduler"]["service"];
    service["type"] = "NodePort".into();
    service["ports"][0]["nodePort"] = holder.get().at("/spec/ports/0/nodePort").clone();
    let job = ns.create(&job);
    let waiting = job.wait_contains("/status/common/message", "already allocated");
    assert_eq!(waiting.text("/status/common/phase"), "Pending");
    holder.delete();
    ns.kubelet("d-scheduler");
}

#[test]
fn jobs_that_wait_for_a_quota_take_turns_to_ask_and_all_start_once_there_is_room() {
    const JOBS: usize = 60;
    let ns = namespace();
    let limit = |pods: usize| json!({"hard": {"pods": pods.to_string()}});
    let quota =
        ns.create(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": limit(0)}));
    quota.wait_for("/status/hard/pods", "0");
    let jobs: Vec<_> =
        (0..JOBS).map(|n| Job::new("JAXJob", &[("Worker", 1)]).named(&format!("j{n}")).create(&ns)).collect();
    for job in &jobs {
        job.wait_contains("/status/message", "exceeded quota");
    }
    let (before, since) = (pod_creates(&ns), std::time::Instant::now());
    eventually("more tries", || {
        ensure!(pod_creates(&ns) >= before + 12);
        Ok(())
    });
    // A slow machine only makes this easier to meet. With a delay of its own each job asks every 5 s or sooner.
    assert!(since.elapsed() >= Duration::from_secs(3), "12 tries came within {:?}", since.elapsed());
    quota.patch(json!({"spec": limit(JOBS)}));
    ns.wait_count("pods", JOBS);
}

#[test]
fn slow_admission_does_not_keep_a_job_to_one_create_at_a_time() {
    let ns = namespace();
    let webhook = Webhook::install(&ns, &["pods"]);
    webhook.delay(Duration::from_secs(2));
    Job::new("JAXJob", &[("Worker", 15)]).create(&ns);
    eventually("four creates to be in flight at once", || {
        let (asked, created) = (webhook.calls(), ns.names("pods").len());
        ensure!(asked >= created + 4, "{asked} were asked for and {created} created");
        Ok(())
    });
    webhook.admit();
    ns.wait_count("pods", 15);
}

#[test]
fn pods_whose_labels_and_annotations_a_webhook_replaces_are_mended() {
    for field in ["annotations", "labels"] {
        let ns = namespace();
        let webhook = Webhook::install(&ns, &["pods"]);
        webhook.patch(json!([{"op": "add", "path": format!("/metadata/{field}"), "value": {"by": "webhook"}}]));
        let (job, pods) = Job::trio().running(&ns);
        suspend(&job, true);
        ns.wait_count("pods", 0);
        suspend(&job, false);
        pods[1].wait("be mended", |pod| pod["metadata"]["annotations"]["trainyard.dev/attempt"] == "1");
        run_all(&job, &trio_pods(&ns));
        assert_eq!((charges(&job.get()), times_made(&ns, "j-worker-0")), ([1, 0, 0], 2));
        assert_eq!(pods[1].get()["metadata"][field]["by"], "webhook");
    }
}

#[test]
fn a_webhook_that_keeps_replacing_a_pod_s_annotations_is_named_and_causes_no_loop() {
    let ns = namespace();
    let webhook = Webhook::install(&ns, &["pods"]);
    webhook.patch_always(json!([{"op": "add", "path": "/metadata/annotations", "value": {"by": "webhook"}}]));
    let job = Job::trio().create(&ns);
    job.wait_contains("/status/message", "such as a mutating webhook, keeps removing");
    webhook.admit();
    run_all(&job, &trio_pods(&ns));
    assert_eq!(times_made(&ns, "j-worker-0"), 1);
}

#[test]
fn a_job_too_large_to_be_given_a_status_is_told_so_in_an_event() {
    let ns = namespace();
    let padded = |bytes: usize| {
        let job = Job::new("JAXJob", &[("Worker", 1)]).run_policy(json!({"managedBy": "kueue.x-k8s.io/multikueue"}));
        job.each_container(|container| container["args"] = json!(["x".repeat(bytes)])).named("probe")
    };
    // The largest job that can be stored is found by halving, with jobs that the operator leaves alone.
    let (mut fits, mut too_large) = (1_400_000, 1_600_000);
    while too_large - fits > 100 {
        let middle = usize::midpoint(fits, too_large);
        match ns.try_create(&padded(middle).manifest) {
            Ok(probe) => (fits, ()) = (middle, probe.delete()),
            Err(_) => too_large = middle,
        }
    }
    let job = padded(fits).run_policy(json!({})).named("j").create(&ns);
    job.wait_event("FailedUpdateStatus: The job cannot go on");
}
