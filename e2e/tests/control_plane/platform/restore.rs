//! etcd is restored from a backup, and its versions go back.

use std::fs;
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::json;
use trainyard_e2e::sandbox::{Daemon, Port, Run, programs};
use trainyard_e2e::{Cluster, Json, OrFail, eventually, yaml};

use super::{job, run_a_job, wait_log, wait_metric};

/// Copies etcd's files while nothing writes to them.
pub fn back_up(cluster: &Cluster) {
    cluster.stop_api_server();
    Command::new("cp").current_dir(cluster.dir()).args(["-R", "etcd", "backup"]).run().or_fail();
    cluster.restart_api_server().or_fail();
}

/// Starts a second etcd on the backup, and an API server on that in place of the sandbox's.
pub fn restore(cluster: &Cluster, [clients, peers]: &[Port; 2], server_flags: &str) -> [Daemon; 2] {
    let start = |program: &str, flags: String| {
        let mut command = Command::new(programs::kubernetes(program).or_fail());
        command.current_dir(cluster.dir()).args(flags.split_whitespace());
        cluster.spawn(&format!("restored-{program}"), &mut command).or_fail()
    };
    let kubeconfig = yaml(&fs::read_to_string(cluster.kubeconfig()).unwrap());
    let (_, port) = kubeconfig.text("/clusters/0/cluster/server").rsplit_once(':').unwrap();
    let etcd = format!(
        "--data-dir=backup --unsafe-no-fsync --listen-peer-urls=http://{peers} \
         --listen-client-urls=http://{clients} --advertise-client-urls=http://{clients}"
    );
    let server = format!(
        "--etcd-servers=http://{clients} --bind-address=127.0.0.1 --secure-port={port} \
         --advertise-address=10.244.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
         --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
         --service-account-key-file=service-accounts.key --service-account-signing-key-file=service-accounts.key \
         --service-account-issuer=https://kubernetes.default.svc {server_flags}"
    );
    cluster.stop_api_server();
    let (etcd, mut server) = (start("etcd", etcd), start("kube-apiserver", server));
    server.wait_until(|| cluster.api().get("/readyz")).or_fail();
    [server, etcd]
}

#[test]
fn after_etcd_is_restored_the_operator_writes_nothing_and_fails_healthz_until_it_is_restarted() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    back_up(&cluster);
    // More versions than the restored server uses up by starting.
    for _ in 0..200 {
        ns.create(&json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "generateName": "later-" } }));
    }
    let mut operator = cluster.operator(&[]);
    operator.probe("/healthz").or_fail();
    // The backup does not have this job, whose refused pod keeps it being tried again.
    let no_pods = json!({ "hard": { "pods": 0 } });
    ns.create(&json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": { "name": "q" }, "spec": no_pods }))
        .wait_for("/status/hard/pods", "0");
    job("TFJob", "lost", &[("Worker", 1)]).create(&ns).wait_contains("/status/message", "quota");

    let ports = [(); 2].map(|()| Port::reserve().or_fail());
    let _restored = restore(&cluster, &ports, "");
    wait_log(&operator, "the cluster has gone back to an earlier state");
    eventually("/healthz to fail", || {
        let refusal = operator.probe("/healthz").err().context("it passes")?.to_string();
        ensure!(refusal.contains("503") && refusal.contains("a watch or the main loop has died"), "{refusal}");
        Ok(())
    });
    // Any pass over the lost job would have met this answer.
    wait_metric(&operator, "trainyard_api_requests_total", &[("verb", "get"), ("code", "404")], 0);
    assert!(ns.names("pods").is_empty());
    wait_metric(&operator, "trainyard_leader", &[], 0);
    assert!(operator.probe("/readyz").is_err());

    operator.restart();
    eventually("jobs to be served", || ns.try_kubectl(&["get", "pytorchjobs"]));
    run_a_job(&ns, "later");
    operator.probe("/healthz").or_fail();
}
