//! Where a real job's time went, in its status, in the operator's metrics and in a real Prometheus.

use std::fs;
use std::time::Instant;

use anyhow::ensure;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use trainyard_e2e::images::FRAMEWORKS;
use trainyard_e2e::sandbox::{GPU, GPUS_PER_NODE, Image};
use trainyard_e2e::{Job, Json, Namespace, Object, Prometheus, dashboard_queries, eventually, repository};

use crate::bad_nodes::{FAIL_TWICE, shell_job};
use crate::fleet::{Fleet, spread};
use crate::recovery::{MASTER, SLEEPER, apply_with};

const STATES: [&str; 5] = ["queued", "starting", "running", "stalled", "recovering"];
const GPUS_PER_POD: u32 = 2;
const GPUS: f64 = 3.0 * GPUS_PER_POD as f64;

/// A job that holds every GPU of the cluster until it is deleted.
fn occupy(namespace: &Namespace) -> Object {
    let workers = json!({"replicas": 3, "container": {"image": Image::BASE.name(), "command": ["sleep", "infinity"]}});
    let job = Job::new("JAXJob", &[]).named("first").role("Worker", workers).each_role(|role| {
        spread(&mut role["template"], GPUS_PER_NODE);
        role["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
    });
    let job = job.create(namespace);
    job.wait_for("/status/replicaStatuses/Worker/active", 3);
    job
}

/// The seconds in each state for which the operator has counted the job's GPUs.
fn counted_seconds(fleet: &Fleet) -> [f64; 5] {
    let labels = |state| [("job_namespace", fleet.name()), ("resource", GPU), ("state", state)];
    STATES.map(|state| fleet.operator.metric("trainyard_accelerator_seconds_total", &labels(state)) / GPUS)
}

fn time(job: &Value, path: &str) -> Timestamp {
    job.text(path).parse().unwrap()
}

/// The queries with which docs/metrics.md answers its questions.
fn documented_queries() -> Vec<String> {
    let manual = fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    manual.split("```promql").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
fn the_seconds_of_a_job_that_queued_ran_hung_and_restarted_add_up_and_every_query_has_data() {
    let Some(mut fleet) = Fleet::start(&[FRAMEWORKS]) else { return };
    let Some(prometheus) = Prometheus::start(fleet.cluster(), &fleet.operator) else { return };
    let neighbour = fleet.cluster().namespace();
    let first = occupy(&neighbour);
    let job = apply_with(&fleet, SLEEPER, |job| {
        job["spec"]["runPolicy"]["supervision"] = json!({"hangTimeout": "15s"});
        for role in ["Master", "Worker"] {
            let template = &mut job["spec"]["pytorchReplicaSpecs"][role]["template"];
            spread(template, GPUS_PER_POD);
            template["spec"]["terminationGracePeriodSeconds"] = 4.into();
        }
    });
    job.wait_contains("/status/message", "Insufficient nvidia.com/gpu");
    eventually("the job to have queued for long enough to tell", || {
        ensure!(counted_seconds(&fleet)[0] >= 6.0);
        Ok(())
    });
    first.delete();

    job.wait_for("/status/training/period/state", "running");
    let (by_the_first_operator, killed) = (counted_seconds(&fleet), Instant::now());
    fleet.operator.restart();
    eventually("the new operator to count the job", || {
        ensure!(fleet.operator.metric("trainyard_accelerators", &[("job_namespace", fleet.name())]) > 0.0);
        Ok(())
    });
    let outage = killed.elapsed().as_secs_f64();
    fleet.wait_log("checkpoint-worker-1", "asleep");
    let last_line = fleet.kubectl(&["logs", "--timestamps", "--tail=1", "checkpoint-worker-1"]);
    let fell_asleep: Timestamp = last_line.split(' ').next().unwrap().parse().unwrap();

    let ended = job.wait_condition("Succeeded");
    fleet.wait_stopped(MASTER);
    let seconds = STATES.map(|state| ended.at("/status/training/seconds")[state].as_f64().unwrap());
    let age = time(&ended, "/status/completionTime").duration_since(time(&ended, "/metadata/creationTimestamp"));
    let stall = time(&ended, "/status/failures/0/time").duration_since(fell_asleep).as_secs_f64();
    println!("{seconds:?} of {age:#}, stall {stall}, outage {outage}");
    assert!((seconds.iter().sum::<f64>() - age.as_secs_f64()).abs() <= 2.0);
    assert!(seconds[0] >= 6.0 && seconds[2] > 0.0 && seconds[4] >= 4.0);
    // A stall begins at most one check before it was first seen, so reads that are late shorten it.
    assert!((stall - 6.0..=stall + 2.0).contains(&seconds[3]));
    let tail = tail_of(&fleet);
    eventually("the operator to count the job's last seconds", || {
        let by_the_second = counted_seconds(&fleet);
        for (state, seconds) in seconds.into_iter().enumerate() {
            let missing = seconds - by_the_first_operator[state] - by_the_second[state];
            // Nothing is counted while no operator runs, and a rank that ends before the others frees its GPUs early.
            let allowed = if STATES[state] == "running" { 2.0 + outage + tail } else { 2.0 };
            ensure!((-2.0..=allowed).contains(&missing), "{missing} s of {} are missing", STATES[state]);
        }
        Ok(())
    });
    assert!(fleet.cli("status checkpoint", "").exits(0).out.contains("% goodput: "));

    // Some queries are about bad nodes, and some about the jobs that run now.
    shell_job(&format!("{FAIL_TWICE} && sleep infinity"), &["node-1"]).create(&fleet).wait_event("BadNode");
    // `increase` misses what a series held at its first scrape, so one job must start before that and one after it.
    for name in ["before", "after"] {
        shell_job("sleep infinity", &["node-0"]).named(name).create(&fleet).wait_condition("Running");
        prometheus.wait_for_data(r#"trainyard_job_start_seconds_count{kind="PyTorchJob"}"#);
    }
    let documented = documented_queries();
    assert_eq!(documented.len(), 3);
    for query in dashboard_queries().iter().chain(&documented) {
        prometheus.wait_for_data(query);
    }
    let worst_node = prometheus.wait_for_data(&documented[0]);
    assert_eq!(worst_node[0].at("/metric/node"), "node-1");
    let idle = prometheus.wait_for_data(&documented[2]);
    assert!(idle.iter().any(|result| result.at("/metric/job_namespace") == fleet.name()), "{idle:?}");
}

/// The seconds from the first exit of the job's last attempt to its master's.
fn tail_of(fleet: &Fleet) -> f64 {
    let exit =
        |pod: &Value| pod.text("/status/containerStatuses/0/state/terminated/finishedAt").parse::<Timestamp>().ok();
    let (first, last) = (fleet.list("pods").iter().filter_map(exit).min(), exit(&fleet.pod(MASTER).get()));
    last.unwrap().duration_since(first.unwrap()).as_secs_f64()
}
