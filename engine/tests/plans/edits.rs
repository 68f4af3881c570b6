//! Edits, invalid specs, and pods that the API server refuses.

use insta::assert_snapshot;
use serde_json::json;

use crate::manifests::{MASTER, WORKER, dask, kubeflow, pytorch, volcano, with};
use crate::pods;
use crate::story::Story;

/// Edits of a PyTorchJob: a bad setting, a bad shape, and a spec that cannot be decoded.
const BAD_EDITS: [&str; 3] = [
    "runPolicy: {backoffLimit: -1}",
    "pytorchReplicaSpecs: {Worker: {replicas: -1}}",
    "pytorchReplicaSpecs: {Worker: {replicas: many}}",
];

#[test]
fn a_new_template_replaces_only_the_pods_that_have_not_started() {
    let mut job = Story::created(pytorch("Never", "{}"));
    job.run(MASTER).forget().pod(WORKER, "cannot pull its image", |pod, _| pods::stall(pod, "ErrImagePull"));
    let role = "{template: {spec: {containers: [{name: pytorch, image: corrected}]}}}";
    job.edit(&format!("pytorchReplicaSpecs: {{Master: {role}, Worker: {role}}}")).carry_on();
    assert_snapshot!(job.expect("Running created=1").text());
}

#[test]
fn scaling_up_and_down_and_up_again() {
    let mut job = Story::running(kubeflow("MPIJob", &["Launcher", "Worker"]));
    job.edit("mpiReplicaSpecs: {Worker: {replicas: 2}}").run_all().expect("Running created=1");
    job.edit("mpiReplicaSpecs: {Worker: {replicas: 1}}").edit("mpiReplicaSpecs: {Worker: {replicas: 2}}");
    job.expect("Running created=1").expect_message("waiting for j-worker-1 to terminate");
    assert_snapshot!(job.carry_on().expect("Running created=2").text());
}

#[test]
fn a_role_that_is_removed_loses_its_pods() {
    let mut job = Story::running(kubeflow("TFJob", &["Evaluator", "Worker"]));
    job.edit("tfReplicaSpecs: {Evaluator: null}").terminate().expect("Running").expect_pods(&[WORKER]);
    assert_snapshot!(job.text());
}

#[test]
fn a_bad_edit_never_fails_a_job_that_has_pods() {
    let mut text = String::new();
    for edit in BAD_EDITS {
        let mut job = Story::running(pytorch("Never", "{}"));
        job.edit(edit).terminate().expect("Running").expect_message("the spec is invalid");
        job.expect_pods(&[MASTER, WORKER]);
        job.edit("{runPolicy: {backoffLimit: 1}, pytorchReplicaSpecs: {Worker: {replicas: 1}}}").expect("Running");
        text += &job.titled(edit);
    }
    assert_snapshot!(text);
}

#[test]
fn a_new_job_with_an_invalid_spec_fails_without_pods() {
    let mut bad_annotation = pytorch("Never", "{}");
    bad_annotation["metadata"]["annotations"] = json!({ "trainyard.dev/recovery": "restrat: Job" });
    let mut unknown_dependency = volcano(1);
    unknown_dependency["spec"]["tasks"][1]["dependsOn"] = json!({ "name": ["nobody"] });
    let mut rows = BAD_EDITS.map(|edit| (edit, with(pytorch("Never", "{}"), edit))).to_vec();
    rows.extend([
        ("a misspelt recovery annotation", bad_annotation),
        ("an MPIJob without a launcher", kubeflow("MPIJob", &["Worker"])),
        ("a DaskJob with -1 workers", with(dask(), "cluster: {spec: {worker: {replicas: -1}}}")),
        ("a Volcano task that depends on none of the others", unknown_dependency),
    ]);
    let mut text = String::new();
    for (title, manifest) in rows {
        text += &Story::created(manifest).expect("Failed FailedValidation").titled(title);
    }
    assert_snapshot!(text);
}

#[test]
fn a_first_pod_that_is_invalid_fails_the_job() {
    let mut job = Story::new(kubeflow("JAXJob", &["Worker"]));
    job.cluster.refuses_pods = Some(("spec.containers[0].image: Required value", true));
    assert_snapshot!(job.begin().expect("Failed FailedValidation").text());
}

#[test]
fn a_pod_that_a_quota_refuses_is_tried_again() {
    let mut job = Story::new(kubeflow("JAXJob", &["Worker"]));
    job.cluster.refuses_pods = Some(("exceeded quota: gpus", false));
    job.begin().expect("Pending").expect_message("exceeded quota");
    job.step("the quota is raised", |cluster| cluster.refuses_pods = None).wait(30).run_all();
    assert_snapshot!(job.expect("Running created=1").text());
}
