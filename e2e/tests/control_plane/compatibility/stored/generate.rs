//! Brings jobs into each state under a released operator, and saves them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use trainyard_e2e::{Exit, Json, Kubelet, Namespace, Object};

use super::fixture::Fixture;
use super::state::State;
use crate::compatibility::kinds::{Kind, common_status, for_each_kind};

const FATAL_CODE: i32 = 42;

/// Writes a file for each state into `folder`.
pub fn generate(ns: &Namespace, folder: &Path) {
    let mut operator = ns.cluster().operator(&[]);
    for_each_kind(|kind| {
        for state in State::ALL {
            bring_into(ns, kind, state);
        }
    });
    ns.settle();
    // The operator stops a pod through its deadline, which the kubelet then enforces.
    for pod in ns.list("pods").iter().filter(|pod| pod["spec"]["activeDeadlineSeconds"].is_number()) {
        ns.kubelet(pod.name()).fail("DeadlineExceeded", "the pod ran past its deadline");
    }
    ns.settle();
    assert!(operator.terminate().success());

    fs::create_dir_all(folder).unwrap();
    for state in State::ALL {
        Fixture::capture(ns, state.name()).write(&state.file(folder));
    }
}

/// Plays Volcano's scheduler, if the job is a Volcano Job that waits for it.
pub fn admit(ns: &Namespace, job: &Object) {
    let job = job.get();
    if job["kind"] == "Job" && job.at("/spec/runPolicy/suspend") != true && job.condition("Succeeded").is_null() {
        let group = ns.object("podgroups", &format!("{}-{}", job.name(), job.uid()));
        group.wait_exists();
        group.patch(json!({"status": {"phase": "Inqueue"}}));
    }
}

fn run_policy(state: State) -> Value {
    match state {
        State::Running | State::ReplacingPod | State::Suspended | State::Succeeded => json!({"backoffLimit": 3}),
        State::RestartingJob | State::OpenIncident => json!({"recovery": {"restart": "Job"}}),
        State::Failed => json!({"recovery": {"restart": "Job", "fatalExitCodes": [FATAL_CODE]}}),
    }
}

fn bring_into(ns: &Namespace, kind: &Kind, state: State) {
    let name = state.job_name(kind);
    let has_second_worker = state == State::Running && kind.workers_finish;
    let job = ns.create(&kind.manifest(&name, if has_second_worker { 2 } else { 1 }, run_policy(state)));
    admit(ns, &job);
    let pods: Vec<Kubelet> = kind.pods(&name).iter().map(|pod| ns.kubelet(pod).run().clone()).collect();
    let (leader, worker) = (ns.kubelet(&kind.leader(&name)), ns.kubelet(&kind.worker(&name, 0)));
    if has_second_worker {
        let second = ns.kubelet(&kind.worker(&name, 1));
        second.run().succeed();
        wait_status(&job, "record a success", |status| status.to_string().contains("completedIndexes"));
        second.delete();
    }
    wait_running(&job, pods.len());
    let crash = Exit::code(1).message("the loss is NaN");

    match state {
        State::Running => {
            job.patch(json!({"spec": {"runPolicy": {"backoffLimit": 4}}}));
            worker.evict().replacement().run();
            restart_container(&job, &leader, crash);
            wait_running(&job, pods.len());
        }
        State::Suspended => {
            restart_container(&job, &leader, crash);
            job.patch(json!({"spec": {"runPolicy": {"suspend": true}}}));
            for pod in &pods {
                pod.wait_gone();
            }
        }
        State::ReplacingPod => {
            worker.slow_to_stop().evict();
            wait_status(&job, "count the eviction", |status| status["disruptions"] == 1);
        }
        State::RestartingJob => {
            leader.exit(crash);
            worker.replacement();
        }
        State::OpenIncident => {
            for pod in &pods {
                pod.slow_to_stop();
            }
            leader.exit(crash);
            worker.wait_terminating();
            wait_status(&job, "open an incident", |status| status.at("/ledger/incidentOpen") == true);
        }
        State::Succeeded => {
            restart_container(&job, &leader, crash);
            kind.succeed(ns, &name);
            job.wait_condition("Succeeded");
        }
        State::Failed => {
            leader.exit(FATAL_CODE);
            job.wait_condition("Failed");
        }
    }
}

fn restart_container(job: &Object, pod: &Kubelet, crash: Exit) {
    pod.restarted(1, crash);
    wait_status(job, "record the restart", |status| status.to_string().contains("containerRestarts"));
}

fn wait_running(job: &Object, pods: usize) {
    wait_status(job, "count its pods as active", |status| {
        let roles = status["replicaStatuses"].as_object().into_iter().flat_map(|roles| roles.values());
        roles.filter_map(|role| role["active"].as_u64()).sum::<u64>() == pods as u64
    });
}

#[track_caller]
fn wait_status(job: &Object, what: &str, holds: impl Fn(&Value) -> bool) {
    job.wait(what, |job| holds(common_status(job)));
}
