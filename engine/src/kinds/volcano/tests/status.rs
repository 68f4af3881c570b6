use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::{JobStatus, Phase};

use super::*;
use crate::PodCounts;
use crate::kinds::Report;

/// A job of three replicas, whose status is written step by step, 61 s apart.
struct Life {
    stored: Value,
    second: i64,
}

impl Life {
    fn from(stored: Value) -> Self {
        Self { stored, second: 0 }
    }

    /// Writes the status for a common one and for pods that are pending, running and terminating. Gives the phase.
    fn step(&mut self, common: &str, [pending, running, terminating]: [u32; 3]) -> String {
        let common: JobStatus = serde_json::from_value(yaml(common)).unwrap();
        let job =
            job_in(&ClusterInfo::default(), "{plugins: {env: []}, tasks: [{name: w, replicas: 3}]}", &self.stored);
        let pod_counts = &[PodCounts { pending, running, terminating, ..PodCounts::default() }];
        let write = |stored, second| {
            let now = Timestamp::from_second(second).unwrap();
            (VOLCANO_JOB.behaviour.status.write)(&Report {
                status: &common,
                stored,
                blueprint: Some(&job),
                pod_counts,
                now,
            })
            .unwrap()
        };
        self.second += 61;
        let written = write(&self.stored, self.second);
        assert_eq!(write(&written, self.second + 5), written, "writing again must change nothing");
        assert_eq!(VOLCANO_JOB.read_status(&written).unwrap(), common);
        self.stored = written;
        self.stored["state"]["phase"].as_str().unwrap().to_owned()
    }
}

#[test]
fn a_resumed_job_whose_gang_is_queued_is_pending() {
    let mut life = Life::from(Value::Null);
    let phases = [
        life.step("phase: Suspended", [0, 0, 0]),
        life.step("{phase: Pending, attempt: 1}", [0, 0, 0]),
        life.step("{phase: Pending, attempt: 1, scheduling: {podGroup: j, phase: Pending}}", [0, 0, 0]),
    ];
    assert_eq!(phases, ["Aborted", "Restarting", "Pending"]);
}

#[test]
fn a_restart_shows_as_restarting_until_its_new_pods_exist() {
    let (mut life, restarting) = (Life::from(Value::Null), "{phase: Restarting, attempt: 1, restarts: 1}");
    let phases = [
        life.step("phase: Pending", [1, 2, 0]),
        life.step("phase: Running", [0, 3, 0]),
        life.step(restarting, [0, 0, 3]),
        life.step(restarting, [0, 0, 0]),
        life.step(restarting, [2, 0, 0]),
        life.step(restarting, [0, 2, 0]),
        life.step("{phase: Running, attempt: 1, restarts: 1}", [0, 3, 0]),
    ];
    assert_eq!(phases, ["Pending", "Running", "Restarting", "Restarting", "Pending", "Pending", "Running"]);
    let history: Vec<_> = life.stored["conditions"].as_array().unwrap().iter().map(|old| &old["status"]).collect();
    assert_eq!(history, ["Restarting", "Pending", "Running"]);
    assert_eq!([&life.stored["version"], &life.stored["retryCount"]], [1, 1]);
}

#[test]
fn an_action_that_stops_the_job_passes_through_its_own_phase_once() {
    for (common, during, after) in [
        ("phase: Suspended", "Aborting", "Aborted"),
        ("{phase: Succeeded, reason: CompleteJobOnTaskCompleted}", "Completing", "Completed"),
        ("{phase: Failed, reason: TerminateJobOnCommand}", "Terminating", "Terminated"),
        ("{phase: Succeeded, reason: MinSuccessReached}", "Completed", "Completed"),
        ("{phase: Failed, reason: DeadlineExceeded}", "Failed", "Failed"),
    ] {
        let mut life = Life::from(Value::Null);
        assert_eq!([2, 0, 1].map(|terminating| life.step(common, [0, 0, terminating])), [during, after, after]);
        assert_eq!((&life.stored["version"], &life.stored["controlledResources"]), (&json!(1), &Value::Null));
    }
}

#[test]
fn a_finished_job_keeps_its_counts_and_tells_how_long_it_ran() {
    let mut life = Life::from(Value::Null);
    let replicas = "replicaStatuses: {w: {completedIndexes: 0-1, failedIndexes: '2'}}";
    life.step(&format!("{{phase: Failed, reason: BackoffLimitExceeded, restarts: 2, {replicas}}}"), [0; 3]);
    assert_eq!(life.stored["taskStatusCount"], yaml("w: {phase: {Succeeded: 2, Failed: 1}}"));
    assert_eq!([&life.stored["succeeded"], &life.stored["failed"], &life.stored["retryCount"]], [2, 1, 3]);
    assert_eq!(life.stored["runningDuration"], "1m1s");
}

#[test]
fn each_phase_that_volcano_wrote_survives_the_takeover() {
    for (phase, common, pods) in [
        ("Pending", Phase::Pending, [3, 0, 0]),
        ("Running", Phase::Running, [0, 3, 0]),
        ("Restarting", Phase::Restarting, [0, 0, 3]),
        ("Aborting", Phase::Suspended, [0, 0, 3]),
        ("Aborted", Phase::Suspended, [0; 3]),
        ("Completing", Phase::Succeeded, [0, 0, 3]),
        ("Completed", Phase::Succeeded, [0; 3]),
        ("Terminating", Phase::Failed, [0, 0, 3]),
        ("Terminated", Phase::Failed, [0; 3]),
        ("Failed", Phase::Failed, [0; 3]),
    ] {
        let state = json!({ "phase": phase, "lastTransitionTime": "1970-01-01T00:00:09Z" });
        let mut life = Life::from(json!({ "state": state, "version": 4, "retryCount": 2 }));
        let adopted = VOLCANO_JOB.read_status(&life.stored).unwrap();
        assert_eq!((adopted.phase, adopted.completion_time.is_some()), (Some(common), common.is_finished()));
        assert_eq!(life.step(&json!(adopted).to_string(), pods), phase);
        assert_eq!(life.stored["state"]["lastTransitionTime"], state["lastTransitionTime"]);
        assert_eq!([&life.stored["version"], &life.stored["retryCount"]], [4, 2], "{phase}");
    }
}
