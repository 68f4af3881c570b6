//! Labelled jobs in a cluster where the operator cannot ask Kueue. The tests on a control plane play Kueue itself.

use serde_json::json;
use trainyard_engine::kinds::{Kueue, PYTORCH_JOB};

use crate::manifests::pytorch;
use crate::story::Story;

fn labelled(kueue: Kueue) -> Story {
    let mut manifest = pytorch("Never", "{}");
    manifest["metadata"]["labels"] = json!({"kueue.x-k8s.io/queue-name": "team"});
    let mut job = Story::new(manifest);
    job.cluster.info.kueue = kueue;
    job
}

#[test]
fn while_a_list_of_workloads_fails_only_a_labelled_job_waits() {
    labelled(Kueue::Unlisted).begin().expect("Pending").expect_message("cannot list Workloads");

    let mut unlabelled = Story::new(pytorch("Never", "{}"));
    unlabelled.cluster.info.kueue = Kueue::Unlisted;
    unlabelled.begin().expect("Pending created=2");
}

#[test]
fn without_the_right_to_list_workloads_a_labelled_job_runs_and_says_so() {
    labelled(Kueue::Unreadable).begin().expect("Pending created=2").expect_message("cannot list Workloads");
}

#[test]
fn under_a_crd_that_cannot_record_an_admission_a_labelled_job_runs_and_says_so() {
    let mut job = labelled(Kueue::Present);
    job.cluster.info.outdated_kinds.insert(PYTORCH_JOB.resource);
    job.begin().expect("Pending created=2");
    assert!(job.text().contains("outside Kueue's quota, since its CRD is too old"), "{}", job.text());
}
