//! Namespaces share the operator.

use anyhow::ensure;
use trainyard_e2e::{Cluster, Job, Namespace, Webhook, eventually};

use super::single;

fn namespace_that_hangs(cluster: &Cluster, resource: &str) -> (Namespace, Webhook) {
    let ns = cluster.namespace();
    let webhook = Webhook::install(&ns, &[resource]);
    webhook.hang();
    (ns, webhook)
}

fn submit(ns: &Namespace, jobs: usize) {
    for number in 0..jobs {
        single("PyTorchJob", &format!("j{number}")).create(ns);
    }
}

#[track_caller]
fn wait_calls(webhook: &Webhook, calls: usize) {
    eventually(&format!("{calls} requests to hang"), || {
        ensure!(webhook.calls() >= calls, "{}", webhook.calls());
        Ok(())
    });
}

#[test]
fn a_job_gets_its_pods_and_events_while_webhooks_hang_in_several_other_namespaces() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let hanging = ["pods", "pods", "pytorchjobs/status", "events"].map(|it| (it, namespace_that_hangs(&cluster, it)));
    let [(_, (first, first_webhook)), others @ ..] = &hanging;
    submit(first, 100);
    let _operator = cluster.operator(&["--enable-scheme=pytorchjob"]);
    // A namespace that is alone gets every slot.
    wait_calls(first_webhook, 32);
    for (_, (other, webhook)) in others {
        submit(other, 3);
        wait_calls(webhook, 1);
    }

    let job = Job::trio().create(&ns);
    ns.wait_count("pods", 3);
    job.wait_event("SuccessfulCreatePod");
    for (resource, (other, _)) in &hanging {
        let timed_out = other.writes().into_iter().find(|write| write.code >= 500);
        assert_eq!(timed_out, None, "the job waited until the webhook for {resource} timed out");
    }

    first_webhook.admit();
    first.wait_count("pods", 100);
}
