//! Where a job's time goes. Each step of a story takes a second.

use std::time::Duration;

use serde_json::Value;
use trainyard_api::common::{TimeState, Training};

use crate::cluster::DAY;
use crate::manifests::{MASTER, WORKER, dask, kubeflow, pytorch, volcano, with};
use crate::pods;
use crate::story::Story;
use crate::supervision::watched;

impl Story {
    /// Asserts the seconds that are not 0, with the current period, and that they add up to the job's age.
    #[track_caller]
    fn expect_seconds(&mut self, expected: &str) -> &mut Self {
        let status = &self.cluster.job["status"];
        let seconds = Training::from_status(status).unwrap().seconds_at(self.cluster.now).unwrap();
        let spent = TimeState::ALL.iter().filter(|&&state| seconds.of(state) > 0);
        let spent: Vec<_> = spent.map(|&state| format!("{}={}", state.as_str(), seconds.of(state))).collect();
        assert_eq!(spent.join(" "), expected, "after:\n{}", self.text());

        let end = self.common()["completionTime"].as_str().map_or(self.cluster.now, |time| time.parse().unwrap());
        let age = end.duration_since(format!("{DAY}00:00:00Z").parse().unwrap()).unsigned_abs().as_secs();
        assert_eq!(TimeState::ALL.iter().map(|&state| seconds.of(state)).sum::<u64>(), age);
        self
    }

    fn stall(&mut self, pod: &str) -> &mut Self {
        self.pod(pod, "pulls its image", |pod, _| pods::stall(pod, "ContainerCreating"))
    }

    fn find_no_node_for(&mut self, pod: &str) -> &mut Self {
        self.pod(pod, "fits no node", |pod, _| pods::unschedulable(pod))
    }
}

#[test]
fn a_job_that_queues_runs_hangs_and_restarts_accounts_for_each_second_across_restarts_of_the_operator() {
    let policy = "{suspend: true, recovery: {restart: Job}, supervision: {hangTimeout: 100s}}";
    let mut job = Story::new(pytorch("Never", policy));
    job.cluster.settings.read_logs = true;
    job.begin()
        .wait(49)
        .edit("runPolicy: {suspend: false}")
        .find_no_node_for(MASTER)
        .wait(8)
        .expect_seconds("queued=59");
    job.stall(WORKER)
        .run(MASTER)
        .wait(18)
        .run(WORKER)
        .chats(WORKER, 1, 0)
        .chats(MASTER, 9, 37)
        .expect_seconds("queued=60 starting=20 running=333");

    job.wait(20).restart_operator().wait(109).expect_message("restarting after Hung").terminate().run_all();
    job.expect_seconds("queued=60 starting=20 running=333 stalled=101 recovering=31");
    job.chats(MASTER, 2, 30).restart_operator().exit(MASTER, 0).wait(500);
    job.expect_seconds("queued=60 starting=20 running=395 stalled=101 recovering=31");
    assert_eq!(job.common()["training"]["period"], Value::Null);
}

#[test]
fn a_stall_begins_at_the_last_output_and_a_wrong_clock_moves_that_by_at_most_one_check() {
    for (lag, expected) in [(0, "queued=1 running=370 stalled=2000"), (3600, "queued=1 running=299 stalled=2071")] {
        let mut job = watched(pytorch("Never", "{}"));
        job.cluster.logs.lag = Duration::from_secs(lag);
        job.chats(WORKER, 1, 0).chats(MASTER, 10, 37).wait(2000).expect_seconds(expected);
    }
}

#[test]
fn a_restart_that_finds_no_place_and_a_suspension_are_queued_time_for_any_kind() {
    for manifest in [pytorch("Never", "{}"), volcano(1)] {
        let mut job = Story::running(with(manifest, "runPolicy: {recovery: {restart: Job}}"));
        job.wait(9).exit(WORKER, 1).wait(3).terminate().find_no_node_for(MASTER).wait(99).stall(WORKER).run_all();
        job.expect_seconds("queued=101 running=10 recovering=6");
        job.edit("runPolicy: {suspend: true}").terminate().wait(97).edit("runPolicy: {suspend: false}");
        job.stall(WORKER).run_all().expect_seconds("queued=201 starting=1 running=11 recovering=6");
    }
}

#[test]
fn a_job_that_can_train_short_handed_runs_without_its_spare_replicas() {
    let elastic = "{elasticPolicy: {minReplicas: 1, maxReplicas: 2}, pytorchReplicaSpecs: {Worker: {replicas: 2}}}";
    for manifest in [
        with(kubeflow("PyTorchJob", &["Worker"]), elastic),
        kubeflow("TFJob", &["Worker", "Evaluator"]),
        with(volcano(4), "minAvailable: 1"),
    ] {
        Story::created(manifest).run(WORKER).wait(50).expect_seconds("queued=1 running=50");
    }
    Story::running(with(dask(), "cluster: {spec: {worker: {replicas: 0}}}"))
        .wait(50)
        .expect_seconds("queued=1 starting=1 running=50");
    Story::created(pytorch("Never", "{}")).run(MASTER).wait(50).expect_seconds("queued=1 starting=50");
}

#[test]
fn neither_a_crash_loop_nor_a_node_that_does_not_respond_counts_as_running() {
    let mut looping = Story::running(pytorch("OnFailure", "{}"));
    looping.exit(WORKER, 1).exit(WORKER, 1).exit(WORKER, 1).wait(5).expect_seconds("queued=1 running=3 recovering=5");
    let mut cut_off = Story::running(pytorch("Never", "{}"));
    cut_off.lose_node_of(WORKER).wait(59).run(WORKER).wait(9).expect_seconds("queued=1 running=10 stalled=60");
}

#[test]
fn a_job_that_started_without_an_account_gets_none() {
    let mut job = Story::running(pytorch("Never", "{}"));
    job.cluster.job["status"].as_object_mut().unwrap().remove("training");
    assert_eq!(job.exit(MASTER, 0).common()["training"], Value::Null);
}
