//! Watches that are forbidden or stopped, and what the watch on Events brings.

use anyhow::{Context, ensure};
use serde_json::json;
use trainyard_e2e::{Cluster, Json, Operator, OrFail, eventually, namespace};

use super::{ELECT, single, wait_leader, wait_log};

#[test]
fn a_leader_that_may_not_watch_pods_is_not_ready_and_gives_way_to_one_that_may() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let flags = [ELECT[0], ELECT[1], "--enable-scheme=tfjob"];
    let (mut blind, relay) = Operator::behind_relay(&cluster, &flags);
    wait_leader(&blind);
    let as_administrator = format!("--kubeconfig={}", cluster.kubeconfig().display());
    let mut standby = cluster.operator(&[&flags[..], &[&as_administrator]].concat());

    let role = ns.object("clusterroles", "trainyard-jobs");
    let rules = role.get()["rules"].clone();
    let pods = rules.items("").iter().position(|rule| rule.items("/resources").contains(&json!("pods"))).unwrap();
    let verbs = ["get", "list", "create", "patch", "delete"];
    role.patch(json!([{"op": "replace", "path": format!("/rules/{pods}/verbs"), "value": verbs}]));
    eventually("the right to be gone", || {
        let asked = ["auth", "can-i", "watch", "pods", "--as=system:serviceaccount:trainyard-system:trainyard"];
        ns.try_kubectl(&asked).err().context("it may still watch")
    });
    relay.reset();

    wait_leader(&standby);
    assert!(blind.probe("/readyz").unwrap_err().to_string().contains("503"));
    blind.probe("/healthz").or_fail();
    let job = single("TFJob", "j").create(&ns);
    ns.kubelet("j-worker-0").run().succeed();
    job.wait_condition("Succeeded");

    // Some leader is better than none, since only one kind may be affected.
    standby.terminate();
    wait_leader(&blind);

    let warnings = |operator: &Operator| operator.logs().matches("pods is forbidden").count();
    let before = warnings(&blind);
    blind.respawn();
    eventually("the restarted operator to be refused", || {
        ensure!(warnings(&blind) > before);
        Ok(())
    });
    assert!(blind.probe("/readyz").unwrap_err().to_string().contains("503"));
    role.patch(json!({"rules": rules}));
    blind.wait_ready();
}

#[test]
fn jobs_carry_on_when_their_crd_loses_the_served_label_and_gets_it_back() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    // The other kind keeps the shared watch on pods running.
    let operator = cluster.operator(&["--enable-scheme=tfjob,pytorchjob"]);
    let job = single("TFJob", "j").create(&ns);
    let pod = ns.kubelet("j-worker-0");
    pod.run();
    job.wait_condition("Running");

    let crd = ns.object("crds", "tfjobs.kubeflow.org");
    crd.patch(json!({"metadata": {"labels": {"trainyard.dev/served": null}}}));
    wait_log(&operator, "not serving tfjobs.kubeflow.org");
    crd.patch(json!({"metadata": {"labels": {"trainyard.dev/served": "true"}}}));
    // Suspending needs the cache to have the pod, which has not changed meanwhile.
    job.patch(json!({"spec": {"runPolicy": {"suspend": true}}}));
    pod.wait_gone();
    let status = job.wait_condition("Suspended")["status"].clone();
    assert_eq!((status.at("/failures"), status.at("/disruptions")), (&json!(null), &json!(null)));
    assert!(!operator.logs().contains("listed again"), "{}", operator.logs());
}

#[test]
fn the_message_names_what_keeps_a_pod_in_container_creating() {
    let ns = namespace();
    let job = single("TFJob", "j").create(&ns);
    let pod = ns.kubelet("j-worker-0");
    pod.waiting("ContainerCreating", "");
    let warn = |reason: &str| {
        ns.create(&json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "e-"}, "type": "Warning",
            "involvedObject": {"kind": "Pod", "namespace": ns.name(), "name": pod.name(), "uid": pod.uid()},
            "reason": reason, "message": "the details",
        }))
    };
    for reason in ["FailedAttachVolume", "FailedCreatePodSandBox", "FailedPrepareDynamicResources"] {
        warn(reason);
        // This warning does not hold a pod up, and must not hide one that does.
        warn("DNSConfigForming");
        job.wait_contains("/status/message", &format!("j-worker-0: {reason}: the details"));
    }
}
