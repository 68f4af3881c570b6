//! The CRDs, and jobs that were stored before them.

use anyhow::ensure;
use serde_json::json;
use trainyard_e2e::{Cluster, eventually, loose_crd, namespace, repository};

use super::{KINDS, job, named};

#[test]
fn crds_apply_client_side_over_looser_ones_whose_jobs_stay_writable_and_deletable() {
    let ns = Cluster::bare().namespace();
    for kind in ["TFJob", "PyTorchJob", "MPIJob"] {
        let mut crd = loose_crd("kubeflow.org", "v1", kind);
        crd["spec"]["versions"][0]["subresources"] = json!({ "status": {} });
        ns.apply(crd).wait_condition("Established");
    }
    let mut without_spec = named("empty", job("MPIJob", "{}", ""));
    without_spec.as_object_mut().unwrap().remove("spec");
    let loose = [
        named(&"1".repeat(60), job("TFJob", "{PS: -1, my_role: {restartPolicy: never}}", "successPolicy: All")),
        job(
            "PyTorchJob",
            "Worker: 0",
            "elasticPolicy: {minReplicas: 3, maxReplicas: 0}, runPolicy: {backoffLimit: -1}",
        ),
        named(
            "a.b",
            job("MPIJob", "worker: {container: {image: ''}}", "runPolicy: {cleanPodPolicy: Non, managedBy: me}"),
        ),
        without_spec,
    ];
    let stored = loose.each_ref().map(|job| eventually("the loose CRD", || ns.try_create(job)));

    ns.kubectl(&["apply", "--kustomize", repository().join("manifests/crds/kubeflow.org").to_str().unwrap()]);
    for (manifest, job) in loose.iter().zip(stored) {
        eventually("the strict CRD", || {
            let refusal = ns.objection(manifest).unwrap();
            ensure!(refusal.contains("is invalid"), "{refusal}");
            Ok(())
        });
        job.patch(json!({ "metadata": { "labels": { "team": "a" }, "finalizers": ["example.com/hold"] } }));
        assert_eq!(job.patch_status(json!({ "phase": "Running" }))["status"]["phase"], "Running");
        if manifest.get("spec").is_some() {
            job.patch(json!({ "spec": { "runPolicy": { "suspend": true } } }));
        }
        job.delete();
        job.patch(json!({ "metadata": { "finalizers": null } }));
        job.wait_gone();
    }
}

#[test]
fn a_job_reads_back_with_only_the_defaults_that_clients_need() {
    let ns = namespace();
    for (kind, roles) in KINDS {
        let mut manifest = named(&kind.to_lowercase(), job(kind, roles, ""));
        let created = ns.create(&manifest).wait_condition("Created");
        manifest["spec"]["runPolicy"] = json!({ "suspend": false });
        if kind == "MPIJob" {
            // These tell a job of v1 from one of v2beta1, and tell the KAI scheduler to leave the launcher out of the gang.
            manifest["spec"]["launchMethod"] = "Exec".into();
            manifest["spec"]["launcherCreationPolicy"] = "WaitForWorkersReady".into();
        }
        assert_eq!(created["spec"], manifest["spec"]);
    }
    let table = ns.kubectl(&["get", "training"]);
    assert_eq!(
        table.lines().next().unwrap().split_whitespace().collect::<Vec<_>>(),
        ["NAME", "STATE", "AGE", "MESSAGE"]
    );
    assert_eq!(table.matches(" Pending ").count(), KINDS.len(), "{table}");
}
