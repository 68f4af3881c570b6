//! One Service for a whole job.

use serde_json::{Value, json};
use trainyard_api::common::keys::{REVISION_LABEL, SERVICES_ANNOTATION};
use trainyard_e2e::{Cluster, Job, Json, Namespace, namespace};

use super::{job, named};

const PER_JOB: &str = "--default-services=PerJob";

fn annotated(mode: &str, mut job: Value) -> Value {
    job["metadata"]["annotations"][SERVICES_ANNOTATION] = mode.into();
    job
}

fn with_pod_spec(fields: &Value) -> Value {
    let add = |role: &mut Value| {
        role["template"]["spec"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    };
    Job::trio().each_role(add).manifest
}

#[track_caller]
fn variable(ns: &Namespace, pod: &str, name: &str) -> String {
    let pod = ns.pod(pod).wait_exists();
    pod.items("/spec/containers/0/env").iter().find(|it| it["name"] == name).unwrap().text("/value").to_owned()
}

#[test]
fn every_kind_gets_one_service_and_addresses_below_it() {
    let tf_config = r#"{"cluster":{"worker":["j-worker-0.j:2222","j-worker-1.j:2222"]},"task":{"type":"worker","index":1},"environment":"cloud"}"#;
    for (kind, roles, rest, name, value) in [
        ("TFJob", "{Worker: 2}", "", "TF_CONFIG", tf_config),
        ("PyTorchJob", "{Master: 1, Worker: 2}", "", "MASTER_ADDR", "j-master-0.j"),
        ("PyTorchJob", "{Worker: 2}", "elasticPolicy: {}", "PET_RDZV_ENDPOINT", "j-worker-0.j:23456"),
        ("XGBoostJob", "{Master: 1, Worker: 2}", "", "WORKER_ADDRS", "j-worker-0.j,j-worker-1.j"),
        ("JAXJob", "{Worker: 2}", "", "COORDINATOR_ADDRESS", "j-worker-0.j"),
        ("PaddleJob", "{Worker: 2}", "", "PADDLE_MASTER", "j-worker-0.j:36543"),
    ] {
        let ns = namespace();
        ns.create(&annotated("PerJob", job(kind, roles, rest))).wait_for("/status/training/services", "PerJob");
        assert_eq!(variable(&ns, "j-worker-1", name), value);
        ns.settle();
        let (service, pod) = (ns.wait_names("services", &["j"]).remove(0), ns.pod("j-worker-1").get());
        let search = format!("j.{}.svc.cluster.local", ns.name());
        let naming = ["/spec/hostname", "/spec/subdomain", "/spec/dnsConfig/searches/0"].map(|path| pod.text(path));
        assert_eq!(naming, ["j-worker-1", "j", &search]);
        assert!(service.at("/spec/clusterIP") == "None" && service.at("/spec/publishNotReadyAddresses") == true);
        let selector = service.at("/spec/selector").as_object().unwrap();
        assert_eq!(selector.iter().filter(|(key, value)| pod.at("/metadata/labels")[key] == **value).count(), 2);
    }
}

#[test]
fn a_job_keeps_the_mode_that_it_started_in() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let pair = |name| named(name, job("PyTorchJob", "{Master: 1, Worker: 1}", ""));
    let operator = cluster.operator(&[]);
    let early = ns.create(&pair("early"));
    ns.wait_count("pods", 2);
    drop(operator);

    early.patch(annotated("PerJob", json!({})));
    let operator = cluster.operator(&[PER_JOB]);
    let late = ns.create(&pair("late"));
    ns.create(&annotated("PerReplica", named("own", job("PyTorchJob", "{Master: 1}", ""))));
    early.scale(2);
    assert_eq!(variable(&ns, "early-worker-1", "MASTER_ADDR"), "early-master-0");
    ns.wait_count("pods", 6);
    drop(operator);

    let _operator = cluster.operator(&[]);
    late.patch(json!({"spec": {"runPolicy": {"suspend": true}}}));
    ns.pod("late-worker-0").wait_gone();
    late.patch(json!({"spec": {"runPolicy": {"suspend": false}}}));
    assert_eq!(variable(&ns, "late-worker-0", "MASTER_ADDR"), "late-master-0.late");
    ns.object("services", "late").delete();
    ns.wait_names("services", &["early-master-0", "early-worker-0", "early-worker-1", "late", "own-master-0"]);
}

#[test]
fn a_template_s_own_name_is_refused_under_the_annotation_and_kept_under_the_flag() {
    let cluster = Cluster::start();
    let _operator = cluster.operator(&[PER_JOB]);
    for (field, value) in
        [("hostname", json!("mine")), ("subdomain", json!("mine")), ("setHostnameAsFQDN", json!(true))]
    {
        let (ns, manifest) = (cluster.namespace(), with_pod_spec(&json!({field: value})));
        let path = format!("spec.pytorchReplicaSpecs.Master.template.spec.{field}");
        let refused = ns.create(&annotated("PerJob", named("refused", manifest.clone()))).wait_condition("Failed");
        let message = refused.text("/status/message");
        assert!(message.contains(&path) && message.contains("to PerReplica"), "{message}");

        ns.create(&manifest).wait_event(&format!("a Service for each replica, since it sets {path}"));
        ns.wait_names("services", &["j-master-0", "j-worker-0", "j-worker-1"]);
        assert_eq!(ns.pod("j-master-0").wait_exists()["spec"][field], value);
    }
}

#[test]
fn a_template_s_own_resolver_settings_are_kept() {
    let own =
        json!({"nameservers": ["10.0.0.2"], "searches": ["corp.test"], "options": [{"name": "ndots", "value": "2"}]});
    for (policy, becomes) in [("ClusterFirst", "ClusterFirstWithHostNet"), ("None", "None")] {
        let ns = namespace();
        ns.create(&annotated(
            "PerJob",
            with_pod_spec(&json!({"hostNetwork": true, "dnsPolicy": policy, "dnsConfig": own})),
        ));
        let (pod, mut expected) = (ns.pod("j-worker-0").wait_exists(), own.clone());
        expected["searches"] = json!(["corp.test", format!("j.{}.svc.cluster.local", ns.name())]);
        assert_eq!((pod.text("/spec/dnsPolicy"), pod.at("/spec/dnsConfig")), (becomes, &expected));
    }
}

#[test]
fn a_misspelt_mode_fails_the_job_with_the_choices() {
    let ns = namespace();
    let failed = ns.create(&annotated("perjob", Job::trio().manifest)).wait_condition("Failed");
    let message = failed.text("/status/message");
    assert!(message.contains("metadata.annotations[trainyard.dev/services]: use PerReplica or PerJob"), "{message}");
}

#[test]
fn no_pod_is_created_while_another_s_service_has_the_job_s_name() {
    let ns = namespace();
    let spec = json!({"clusterIP": "None"});
    let other = ns.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "j"}, "spec": spec}));
    let job = ns.create(&annotated("PerJob", Job::trio().manifest));
    job.wait_contains("/status/message", "the name is taken");
    assert!(ns.names("pods").is_empty());
    other.delete();
    ns.wait_count("pods", 3);
}

#[test]
fn a_crd_that_cannot_record_the_mode_leaves_a_service_for_each_replica() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    ns.kubectl(&["label", "crd", "pytorchjobs.kubeflow.org", &format!("{REVISION_LABEL}-")]);
    let _operator = cluster.operator(&[PER_JOB]);
    Job::trio().create(&ns).wait_event("its CRD is too old");
    ns.wait_names("services", &["j-master-0", "j-worker-0", "j-worker-1"]);
}
