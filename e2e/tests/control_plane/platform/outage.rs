//! The API server, or its store of Events, goes away.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use trainyard_e2e::sandbox::{Port, Relay};
use trainyard_e2e::{Cluster, OrFail, eventually, eventually_within};

use super::restore::{back_up, restore};
use super::{ELECT, job, run_a_job, wait_log, wait_metric};

/// Longer than the minute after which `/healthz` takes a silent loop for dead.
const OUTAGE: Duration = Duration::from_secs(65);

#[test]
fn after_a_minute_without_the_api_server_operators_carry_on_by_themselves_and_have_logged_little() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let elected = cluster.operator(&[ELECT[0], ELECT[1], "--enable-scheme=pytorchjob"]);
    let alone = cluster.operator(&["--enable-scheme=tfjob,mpijob"]);
    let overdue: Vec<_> = (0..10)
        .map(|index| {
            let job = job(["TFJob", "PyTorchJob"][index % 2], &format!("j{index}"), &[("Worker", 1)]);
            job.run_policy(json!({ "activeDeadlineSeconds": 45 })).create(&ns)
        })
        .collect();
    ns.wait_count("pods", overdue.len());
    // A reply that the outage cut short would be logged as that job's trouble.
    for job in &overdue {
        job.wait_for("/status/replicaStatuses/Worker/pending", 1);
    }
    let operators = [&elected, &alone].map(|operator| (operator, operator.logs().len()));

    cluster.stop_api_server();
    let began = Instant::now();
    eventually_within(2 * OUTAGE, "the outage to have lasted", || {
        for (operator, _) in operators {
            operator.probe("/healthz").or_fail();
        }
        ensure!(began.elapsed() > OUTAGE);
        Ok(())
    });
    wait_metric(&elected, "trainyard_leader", &[], 0);
    for (operator, before) in operators {
        let log = operator.logs().split_off(before);
        assert_eq!(log.matches("the API server is away").count(), 1, "{log}");
        assert!(!log.contains("job=") && !log.contains("cannot watch"), "{log}");
    }

    cluster.restart_api_server().or_fail();
    for job in overdue {
        job.wait_condition("Failed");
    }
    run_a_job(&ns, "later");
    for (operator, _) in operators {
        wait_log(operator, "the API server is back");
        eventually("/readyz to pass", || operator.probe("/readyz"));
    }
}

#[test]
fn jobs_are_served_while_no_list_of_events_is_answered() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    back_up(&cluster);
    let ports = [(); 2].map(|()| Port::reserve().or_fail());
    let events = Relay::start(&ports[0].to_string()).or_fail();
    let _servers = restore(&cluster, &ports, &format!("--etcd-servers-overrides=/events#http://{}", events.port()));
    eventually("jobs to be served", || ns.try_kubectl(&["get", "pytorchjobs"]));
    events.refuse();
    events.silence();

    let _operator = cluster.operator(&["--enable-scheme=pytorchjob"]);
    run_a_job(&ns, "j");
    assert!(ns.try_kubectl(&["get", "events", "--request-timeout=1s"]).is_err());
}
