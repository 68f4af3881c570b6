//! Both versions of MPIJob in one CRD: turning that on over stored jobs, and going back.

use serde_json::{Value, json};
use trainyard_e2e::sandbox::Run;
use trainyard_e2e::{Cluster, Job, Json, Namespace, OrFail, eventually, loose_crd, namespace, operator};

use super::mpi_ssh::job;

const V1: &str = "mpijobs.v1.kubeflow.org";
const V2BETA1: &str = "mpijobs.v2beta1.kubeflow.org";

fn v1_job() -> Job {
    Job::new("MPIJob", &[("Launcher", 1), ("Worker", 1)]).named("old")
}

/// A job's method and creation policy, as it reads through a version.
fn launch(ns: &Namespace, version: &str, name: &str) -> String {
    let fields = "--output=jsonpath={.spec.launchMethod} {.spec.launcherCreationPolicy}";
    eventually("the version to be served", || ns.try_kubectl(&["get", version, name, fields]))
}

fn assert_survives_patches_through(ns: &Namespace, version: &str, name: &str, expected: &str) {
    ns.kubectl(&["patch", version, name, "--type=merge", r#"--patch={"spec": {"runPolicy": {"backoffLimit": 9}}}"#]);
    ns.kubectl(&[
        "patch",
        version,
        name,
        "--subresource=status",
        "--type=merge",
        r#"--patch={"status": {"message": "x"}}"#,
    ]);
    assert_eq!([launch(ns, V1, name), launch(ns, V2BETA1, name)], [expected; 2]);
}

#[test]
fn a_running_v1_job_of_the_last_release_is_not_changed_by_the_second_version() {
    let cluster = Cluster::start();
    let crd = cluster.namespace().object("crd", "mpijobs.kubeflow.org");
    let mut schema = crd.get()["spec"]["versions"].clone();
    schema[0]["schema"] = loose_crd("kubeflow.org", "v1", "MPIJob")["spec"]["versions"][0]["schema"].clone();
    crd.patch(json!({"spec": {"versions": schema}}));
    let (ns, first_operator) = (cluster.namespace(), cluster.operator(&[]));
    eventually("the schema to have no defaults", || {
        let answer = cluster
            .api()
            .post(&format!("/apis/kubeflow.org/v1/namespaces/{}/mpijobs?dryRun=All", ns.name()), &v1_job().manifest)?;
        anyhow::ensure!(answer.at("/spec/launchMethod").is_null());
        Ok(())
    });
    let old = v1_job().create(&ns);
    ns.kubelet("old-worker-0").run();
    ns.kubelet("old-launcher").run();
    old.wait_for("/status/message", "2/2 pods running");
    drop(first_operator);

    operator::install_with(&cluster, &["mpi-v2beta1"]).or_fail();
    let _operator = cluster.operator(&[]);
    assert_survives_patches_through(&ns, V2BETA1, "old", "Exec WaitForWorkersReady");
    old.wait_for("/status/message", "2/2 pods running");
    assert_eq!((ns.pods_made().into_values().sum::<usize>(), ns.names("services").len()), (2, 0));

    let new = ns.apply(job(&json!({})));
    assert_survives_patches_through(&ns, V1, "j", "Ssh AtStartup");
    let refusal = eventually("the change to be refused", || {
        let error = new.try_patch(json!({"spec": {"launchMethod": "Exec"}})).err();
        error.map(|error| format!("{error:#}")).ok_or(anyhow::anyhow!("it was accepted"))
    });
    assert!(refusal.contains("cannot be changed"), "{refusal}");
    ns.kubelet("old-launcher").succeed();
    old.wait_condition("Succeeded");
}

#[test]
fn the_jobs_of_mpi_operator_are_taken_over_unless_they_run_and_its_crd_can_come_back() {
    let cluster = Cluster::bare();
    let (ns, mut theirs) = (cluster.namespace(), loose_crd("kubeflow.org", "v2beta1", "MPIJob"));
    theirs["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    ns.apply(&theirs);
    cluster.kubectl().args(["wait", "--for=condition=Established", "crds", "--all"]).run().or_fail();
    let long_ago = "2026-01-01T00:00:00Z";
    let condition =
        |type_, status| json!({"type": type_, "status": status, "reason": "MPIJob", "lastTransitionTime": long_ago});
    for (name, run_policy, conditions) in [
        (
            "done",
            json!({"ttlSecondsAfterFinished": 0}),
            [condition("Running", "False"), condition("Succeeded", "True")],
        ),
        ("held", json!({"suspend": true}), [condition("Running", "False"), condition("Suspended", "True")]),
        ("runs", json!({}), [condition("Created", "True"), condition("Running", "True")]),
    ] {
        let mut manifest = job(&json!({"runPolicy": run_policy}));
        manifest["metadata"]["name"] = name.into();
        ns.apply(manifest);
        let status = json!({"status": {"conditions": conditions, "startTime": long_ago}});
        ns.kubectl(&["patch", V2BETA1, name, "--subresource=status", "--type=merge", &format!("--patch={status}")]);
    }

    operator::install_with(&cluster, &["mpi-v2beta1", "mpi-v2beta1-storage"]).or_fail();
    let operator = cluster.operator(&[]);
    assert_survives_patches_through(&ns, V1, "held", "Ssh AtStartup");
    ns.object("mpijob", "runs").wait_contains("/status/message", "mpi-operator started this job");
    ns.object("mpijob", "done").wait_for("/status/message", "succeeded");
    ns.cli("resume held", "").exits(0);
    ns.wait_names("pods", &["held-launcher", "held-worker-0", "held-worker-1"]);
    ns.apply(v1_job().manifest);
    assert_survives_patches_through(&ns, V2BETA1, "old", "Exec WaitForWorkersReady");
    ns.settle();
    assert_eq!(ns.names("mpijobs"), ["done", "held", "old", "runs"]);
    assert!(ns.names("pods").iter().all(|pod| !pod.starts_with("runs")));

    drop(operator);
    ns.object("crd", "mpijobs.kubeflow.org").patch(json!({"spec": {"versions": theirs["spec"]["versions"]}}));
    assert_eq!(launch(&ns, V2BETA1, "held"), "Ssh AtStartup");
}

#[test]
fn without_the_second_version_ssh_is_refused_and_a_v1_launcher_may_start_early() {
    let ns = namespace();
    ns.cli("run -f -", job(&json!({})).to_string())
        .refuses("does not serve MPIJob in kubeflow.org/v2beta1: turn it on");
    let with = |field: &str, value: &str| -> Value {
        let mut manifest = v1_job().manifest;
        manifest["spec"][field] = value.into();
        manifest
    };
    assert!(ns.refusal(with("launchMethod", "Ssh")).contains("trainyard crds --mpi-v2beta1"));
    ns.apply(with("launcherCreationPolicy", "AtStartup"));
    ns.wait_names("pods", &["old-launcher", "old-worker-0"]);
}
