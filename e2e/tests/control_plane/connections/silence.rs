//! Open connections go silent, and new ones work.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use serde_json::json;
use trainyard_e2e::sandbox::Relay;
use trainyard_e2e::{Cluster, Json, Operator, eventually, eventually_within};

use super::{ELECT, single, wait_leader};

/// Whether the kernel runs a keep-alive timer on any connection to the relay.
fn has_keep_alive(relay: &Relay) -> bool {
    let port = format!(":{:04X}", relay.port().number());
    fs::read_to_string("/proc/net/tcp").unwrap().lines().any(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        columns[2].ends_with(&port) && columns[5].starts_with("02:")
    })
}

/// The URLs of the operators' lists so far.
fn lists(cluster: &Cluster) -> Vec<String> {
    let log = fs::read_to_string(cluster.dir().join("audit.log")).unwrap();
    let requests = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    requests.filter(|it| it["verb"] == "list").map(|it| it.text("/requestURI").to_owned()).collect()
}

#[test]
fn silent_connections_are_replaced_without_a_list_with_or_without_a_lease() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let (elected, elected_relay) =
        Operator::behind_relay(&cluster, &[ELECT[0], ELECT[1], "--enable-scheme=pytorchjob"]);
    let (_alone, alone_relay) = Operator::behind_relay(&cluster, &["--enable-scheme=tfjob"]);
    wait_leader(&elected);
    let jobs = [single("PyTorchJob", "elected"), single("TFJob", "alone")].map(|job| job.create(&ns));
    ns.run_pods(2);
    for job in &jobs {
        job.wait_condition("Running");
    }
    let listed = lists(&cluster).len();

    elected_relay.silence();
    alone_relay.silence();
    for job in &jobs {
        ns.kubelet(&format!("{}-worker-0", job.name())).succeed();
    }
    for job in &jobs {
        eventually_within(Duration::from_mins(2), &format!("{} to succeed", job.name()), || {
            ensure!(job.get().at("/status/phase") == &json!("Succeeded"));
            Ok(())
        });
    }
    wait_leader(&elected);
    let later = lists(&cluster).split_off(listed);
    assert!(later.contains(&"/api/v1/pods?limit=1".to_owned()), "{later:#?}");
    assert!(!later.iter().any(|url| url.contains("Selector") && url.contains("limit=")), "{later:#?}");
    eventually("TCP keep-alive", || {
        ensure!(has_keep_alive(&alone_relay));
        Ok(())
    });
}
