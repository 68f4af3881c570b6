//! Jobs under a gang scheduler.

use insta::assert_snapshot;
use serde_json::Value;

use crate::manifests::{MASTER, WORKER, kubeflow, pytorch, volcano, with};
use crate::pods;
use crate::story::Story;

fn queued(scheduler: &'static str, manifest: Value) -> Story {
    let mut job = Story::new(manifest);
    job.cluster.gang_scheduler = Some(scheduler);
    job.begin();
    job
}

/// A job that ran under Volcano's scheduler until its worker was preempted. The replacement finds no node.
pub fn with_a_broken_gang(manifest: Value) -> Story {
    let mut job = queued("volcano", manifest);
    job.group("Inqueue").run_all().group("Running").disrupt(WORKER, "PreemptionByScheduler").terminate();
    job.pod(WORKER, "finds no node", |pod, _| pods::unschedulable(pod)).forget().group("Unknown");
    job
}

#[test]
fn pods_wait_for_volcano_to_admit_the_group_and_the_wait_is_not_timed() {
    let mut job = queued("volcano", pytorch("Never", "{activeDeadlineSeconds: 60, recovery: {startTimeout: 1m}}"));
    job.group("Pending").wait(600).expect("Pending").expect_message("is queued");
    job.group("Inqueue").run_all().group("Running").expect("Running created=2");
    job.exit(MASTER, 0).expect("Succeeded Completed created=2");
    assert_eq!(job.cluster.all("PodGroup").count(), 0);
    assert_snapshot!(job.text());
}

#[test]
fn pods_do_not_wait_for_coscheduling() {
    let mut job = queued("scheduler-plugins-scheduler", pytorch("Never", "{}"));
    job.expect("Pending created=2").run_all().edit("pytorchReplicaSpecs: {Worker: {replicas: 2}}");
    assert_eq!(job.cluster.get("PodGroup", "j")["spec"]["minMember"], 3);
    assert_snapshot!(job.expect("Running created=3").text());
}

#[test]
fn a_launcher_that_waits_for_its_workers_is_not_in_the_minimum() {
    let mut job = queued("volcano", kubeflow("MPIJob", &["Launcher", "Worker"]));
    assert_eq!(job.cluster.get("PodGroup", "j")["spec"]["minMember"], 1);
    assert_snapshot!(job.group("Inqueue").expect("Pending created=1").run_all().expect("Running created=2").text());
}

#[test]
fn a_suspension_gives_up_the_place_and_a_restart_keeps_it() {
    let mut job = queued("volcano", pytorch("Never", "{recovery: {restart: Job}}"));
    job.group("Inqueue").run_all().group("Running").forget();
    job.exit(WORKER, 1).carry_on().expect("Running attempt=1 restarts=1 created=2");
    job.edit("runPolicy: {suspend: true}").terminate().edit("runPolicy: {suspend: false}");
    assert_snapshot!(job.expect("Pending attempt=2 restarts=1 created=2").expect_pods(&[]).text());
}

#[test]
fn a_gang_that_stays_broken_for_a_minute_queues_again() {
    let mut job = with_a_broken_gang(pytorch("OnFailure", "{}"));
    job.wait(59).expect_pods(&[MASTER, WORKER]).wait(1).terminate().expect_pods(&[]);
    assert_snapshot!(job.group("Inqueue").run_all().expect("Running attempt=1 disruptions=2 created=2").text());
}

#[test]
fn a_gang_that_mends_in_time_goes_on() {
    let mut job = with_a_broken_gang(pytorch("OnFailure", "{}"));
    assert_snapshot!(job.wait(30).run_all().group("Running").wait(120).expect("Running disruptions=1").text());
}

#[test]
fn a_gang_is_not_broken_by_losing_a_pod_that_has_finished() {
    for manifest in [pytorch("Never", "{}"), with(volcano(1), "runPolicy: {recovery: {restart: Job}}")] {
        let mut job = queued("volcano", manifest);
        job.group("Inqueue").run_all().group("Running").forget();
        job.exit(WORKER, 0).delete(WORKER).group("Unknown").wait(600).expect("Running").expect_pods(&[MASTER]);
        assert_eq!(job.common()["message"], "1/2 pods running, 1 succeeded");
        assert_eq!(job.cluster.all("PodGroup").next().unwrap()["spec"]["minMember"], 1);
    }
}

#[test]
fn a_volcano_job_waits_for_a_queue_that_does_not_exist() {
    let mut job = queued("volcano", with(volcano(1), "queue: absent"));
    job.expect("Pending").expect_message("absent").edit("queue: default").group("Inqueue").run_all();
    assert_snapshot!(job.expect("Running created=2").text());
}

#[test]
fn only_an_mpi_job_over_ssh_loses_its_own_scheduler_to_the_gang_s() {
    for (method, expected) in [("Exec", "mine"), ("Ssh", "volcano")] {
        let own = "mpiReplicaSpecs: {Worker: {template: {spec: {schedulerName: mine}}}}";
        let mut job = Story::new(with(kubeflow("MPIJob", &["Launcher", "Worker"]), own));
        job.cluster.job["spec"]["launchMethod"] = method.into();
        job.cluster.gang_scheduler = Some("volcano");
        job.begin().group("Inqueue");
        assert_eq!(job.cluster.get("Pod", WORKER)["spec"]["schedulerName"], expected);
    }
}
