//! The life of each kind, from its creation to its deletion, and what becomes of its pods at the end.

use insta::assert_snapshot;
use serde_json::Value;

use crate::manifests::{MASTER, WORKER, dask, kubeflow, pytorch, volcano, with};
use crate::story::Story;

/// How one kind's two lives differ from the others'.
struct Life<'a> {
    pods: u32,
    /// The pods whose exits end the job, in order. In the second life the first of them fails.
    finishers: &'a [&'a str],
    suspended: &'a str,
    succeeded: &'a str,
    failed: &'a str,
}

fn kubeflow_life<'a>(pods: u32, finishers: &'a [&'a str]) -> Life<'a> {
    Life { pods, finishers, suspended: "Suspended", succeeded: "Succeeded Completed", failed: "Failed ReplicaFailed" }
}

/// The job is created, runs, is suspended and resumed, succeeds and is cleaned up. Then a second one fails.
#[track_caller]
fn live(manifest: Value, life: &Life<'_>) -> String {
    let Life { pods, finishers, suspended, succeeded, failed } = *life;
    let manifest = with(manifest, "runPolicy: {ttlSecondsAfterFinished: 600}");
    let mut job = Story::created(manifest.clone());
    job.run_all().expect(&format!("Running created={pods}"));
    job.edit("runPolicy: {suspend: true}").terminate().expect(&format!("{suspended} created={pods}")).expect_pods(&[]);
    job.edit("runPolicy: {suspend: false}").run_all().expect(&format!("Running attempt=1 created={}", 2 * pods));
    for pod in finishers {
        job.exit(pod, 0);
    }
    job.terminate().expect(&format!("{succeeded} attempt=1 created={}", 2 * pods));
    assert!(!job.wait(590).cluster.job_deleted);
    assert!(job.wait(10).cluster.job_deleted);

    let mut second = Story::running(manifest);
    second.exit(finishers[0], 1);
    for pod in &finishers[1..] {
        second.exit(pod, 0);
    }
    second.terminate().expect(failed);
    job.titled("it succeeds") + &second.titled("it fails")
}

#[test]
fn tf_job() {
    let manifest = kubeflow("TFJob", &["Chief", "PS", "Worker"]);
    assert_snapshot!(live(manifest, &kubeflow_life(3, &["j-chief-0"])));
}

#[test]
fn pytorch_job() {
    assert_snapshot!(live(kubeflow("PyTorchJob", &["Master", "Worker"]), &kubeflow_life(2, &[WORKER, MASTER])));
}

#[test]
fn elastic_pytorch_job() {
    let policy = "{minReplicas: 1, maxReplicas: 2, metrics: [{type: Resource, resource: {name: cpu, target: \
                  {type: Utilization, averageUtilization: 80}}}]}";
    let manifest = with(kubeflow("PyTorchJob", &["Worker"]), &format!("elasticPolicy: {policy}"));
    assert_snapshot!(live(manifest, &kubeflow_life(1, &[WORKER])));
}

#[test]
fn xgboost_job() {
    assert_snapshot!(live(kubeflow("XGBoostJob", &["Master", "Worker"]), &kubeflow_life(2, &[MASTER])));
}

#[test]
fn mpi_job() {
    assert_snapshot!(live(kubeflow("MPIJob", &["Launcher", "Worker"]), &kubeflow_life(2, &["j-launcher"])));
}

#[test]
fn jax_job() {
    let manifest = with(kubeflow("JAXJob", &["Worker"]), "jaxReplicaSpecs: {Worker: {replicas: 2}}");
    assert_snapshot!(live(manifest, &kubeflow_life(2, &["j-worker-1", WORKER])));
}

#[test]
fn paddle_job() {
    assert_snapshot!(live(kubeflow("PaddleJob", &["Master", "Worker"]), &kubeflow_life(2, &[MASTER])));
}

#[test]
fn dask_job() {
    assert_snapshot!(live(dask(), &Life { succeeded: "Succeeded RunnerSucceeded", ..kubeflow_life(3, &["j-runner"]) }));
}

#[test]
fn volcano_job() {
    let life = Life {
        pods: 2,
        finishers: &[WORKER, MASTER],
        suspended: "Aborted",
        succeeded: "Completed AllPodsEnded",
        failed: "Failed TaskMinAvailableNotReached",
    };
    assert_snapshot!(live(with(volcano(1), "plugins: {svc: [], ssh: [], env: []}"), &life));
}

#[test]
fn a_dask_cluster_is_kept_up_at_no_cost() {
    let mut job = Story::running(dask());
    job.exit("j-default-worker-0", 1).delete("j-scheduler").carry_on().expect("Running disruptions=1 created=1");
    assert_snapshot!(job.text());
}

#[test]
fn a_job_that_is_created_suspended_gets_no_pods_and_its_first_attempt_later() {
    let mut job = Story::created(pytorch("Never", "{suspend: true}"));
    job.expect("Suspended").edit("runPolicy: {suspend: false}").run_all().expect("Running created=2");
    assert_snapshot!(job.text());
}

#[test]
fn clean_pod_policy_decides_which_pods_stay() {
    let rows: [(&str, i32, &[&str]); 8] = [
        ("{}", 0, &[MASTER, WORKER]),
        ("{}", 1, &[MASTER, WORKER]),
        ("{cleanPodPolicy: None}", 0, &[MASTER, WORKER]),
        ("{cleanPodPolicy: None}", 1, &[MASTER, WORKER]),
        ("{cleanPodPolicy: Running}", 0, &[MASTER]),
        ("{cleanPodPolicy: Running}", 1, &[MASTER]),
        ("{cleanPodPolicy: All}", 0, &[]),
        ("{cleanPodPolicy: All}", 1, &[]),
    ];
    let mut text = String::new();
    for (run_policy, code, staying) in rows {
        let outcome = if code == 0 { "Succeeded Completed" } else { "Failed ReplicaFailed" };
        let mut job = Story::running(pytorch("Never", run_policy));
        job.exit(MASTER, code).terminate().expect(outcome).expect_pods(staying);
        text += &job.titled(&format!("{run_policy}, exit {code}"));
    }
    assert_snapshot!(text);
}

#[test]
fn the_time_to_live_does_not_delete_a_suspended_job() {
    let mut job = Story::running(pytorch("Never", "{ttlSecondsAfterFinished: 60}"));
    job.exit(MASTER, 0).forget().edit("runPolicy: {suspend: true}").wait(120).expect("Succeeded Completed");
    assert!(!job.cluster.job_deleted);
    assert!(job.edit("runPolicy: {suspend: false}").cluster.job_deleted);
    assert_snapshot!(job.text());
}
