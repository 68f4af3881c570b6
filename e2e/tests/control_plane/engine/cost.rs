//! What jobs cost. These fail when a change makes the operator write more, or keep more in memory.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use trainyard_e2e::{Cluster, Json, Namespace, Operator};

use super::{Job, suspend, trio_pods};

fn writes_by_kind(ns: &Namespace) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for write in ns.writes() {
        assert!(write.code < 300, "{write:?} was refused");
        *counts.entry(format!("{} {}", write.verb, write.resource)).or_default() += 1;
    }
    counts
}

#[test]
fn a_job_s_life_costs_few_writes_and_a_restart_at_rest_costs_none() {
    let cluster = Cluster::start();
    let mut operator = cluster.operator(&[]);
    let ns = cluster.namespace();
    let (began, job) = (Instant::now(), Job::trio().create(&ns));
    job.wait_for("/status/replicaStatuses/Worker/pending", 2);
    let seconds_to_create = usize::try_from(began.elapsed().as_secs()).unwrap();
    // Each change is waited for, so that none is coalesced with another and the count is the worst case.
    let pods = trio_pods(&ns);
    for (pod, message) in pods.iter().zip(["1/3 pods running", "2/3 pods running", "3/3 pods running"]) {
        pod.edit(|pod| pod["status"]["phase"] = "Running".into());
        job.wait_for("/status/message", message);
    }
    for (pod, message) in
        pods.iter().rev().zip(["2/3 pods running, 1 succeeded", "1/3 pods running, 2 succeeded", "succeeded"])
    {
        pod.edit(|pod| pod["status"]["phase"] = "Succeeded".into());
        job.wait_for("/status/message", message);
    }
    job.wait_event("PyTorchJobSucceeded");
    ns.settle();
    let mut writes = writes_by_kind(&ns);
    // Created, the pending count (at most once a second), three starts and three ends.
    assert!((8..=8 + seconds_to_create).contains(&writes.remove("patch pytorchjobs").unwrap()), "{:#?}", ns.writes());
    assert_eq!(format!("{writes:?}"), r#"{"create events": 7, "create pods": 3, "create services": 3}"#);

    let running = Job::new("MPIJob", &[("Launcher", 1), ("Worker", 1)]).named("mpi").create(&ns);
    ns.kubelet("mpi-worker-0").run();
    ns.kubelet("mpi-launcher").run();
    running.wait_for("/status/message", "2/2 pods running");
    let suspended = Job::new("TFJob", &[("Worker", 1)]).named("tf").create(&ns);
    suspend(&suspended, true);
    suspended.wait_for("/status/message", "suspended");
    ns.settle();
    let at_rest = ns.writes();
    operator.restart();
    ns.settle();
    assert_eq!(ns.writes(), at_rest);
}

#[test]
fn under_load_every_job_gets_its_status_and_a_refused_pod_still_fails_its_job() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let good: Vec<_> = (0..4).map(|number| Job::trio().named(&format!("good-{number}")).create(&ns)).collect();
    let mut refused = Job::trio().manifest;
    refused["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["dnsPolicy"] = "Nonsense".into();
    let bad = ["bad-0", "bad-1"].map(|name| {
        refused["metadata"]["name"] = name.into();
        ns.create(&refused)
    });
    // Every job but one finds the only slot taken.
    let _operator = cluster.operator(&["--kube-api-in-flight=1", "--controller-threads=6"]);
    for job in &bad {
        assert_eq!(job.wait_condition("Failed").text("/status/reason"), "FailedValidation");
    }
    for job in &good {
        let status = job.wait_for("/status/replicaStatuses/Worker/pending", 2);
        assert!(status.condition("Created")["status"] == "True" && status["status"]["startTime"].is_string());
    }
}

/// The resident KiB of a process that are its own. Its code is left out, since that of a debug build is far larger.
fn private_memory(operator: &Operator) -> u32 {
    let status = fs::read_to_string(format!("/proc/{}/status", operator.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn the_operator_stays_within_its_memory_budget_when_idle_and_with_1000_pods() {
    // Each leaves about a quarter to spare.
    const IDLE_KIB: u32 = 4_700;
    const BUSY_KIB: u32 = 11_600;
    let cluster = Cluster::start();
    let operator = cluster.operator(&[]);
    let ns = cluster.namespace();
    ns.settle();
    let idle = private_memory(&operator);

    // Many small jobs cost more than one large job.
    let small = |number| Job::new("PyTorchJob", &[("Master", 1), ("Worker", 3)]).named(&format!("j{number}"));
    let jobs: Vec<_> = (0..250).map(|number| small(number).create(&ns)).collect();
    for job in &jobs {
        job.wait_for("/status/replicaStatuses/Worker/pending", 3);
    }
    ns.settle();
    let busy = private_memory(&operator);
    assert!(idle <= IDLE_KIB && busy <= BUSY_KIB, "{idle} KiB when idle, and {busy} KiB with 1,000 pods");
}
