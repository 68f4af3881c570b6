//! The oldest Kubernetes that the manual says is supported.

use serde_json::json;
use trainyard_e2e::sandbox::{OLDEST_KUBERNETES, Sandbox};
use trainyard_e2e::{Cluster, Json, OrFail, operator};

use super::kinds::{common_status, for_each_kind};

#[test]
fn a_job_of_each_kind_restarts_and_succeeds_on_the_oldest_kubernetes() {
    let cluster = Cluster::from(Sandbox::start_oldest().or_fail());
    let version = cluster.api().get("/version").or_fail();
    assert_eq!(format!("{}.{}", version.text("/major"), version.text("/minor")), OLDEST_KUBERNETES);
    operator::install(&cluster).or_fail();
    let _operator = cluster.operator(&[]);
    let ns = cluster.namespace();

    for_each_kind(|kind| {
        let job = ns.create(&kind.manifest(kind.name, 1, json!({"recovery": {"restart": "Job"}})));
        let first_attempt: Vec<_> = kind.pods(job.name()).iter().map(|pod| ns.kubelet(pod).run().clone()).collect();
        job.wait("run", |job| common_status(job)["phase"] == "Running");
        ns.kubelet(&kind.leader(job.name())).exit(1);
        for pod in first_attempt {
            pod.replacement().run();
        }
        kind.succeed(&ns, job.name());
        let ended = job.wait_condition("Succeeded");
        assert_eq!(common_status(&ended)["restarts"], 1, "{ended:#}");

        let mut negative = kind.manifest("negative", 1, json!({}));
        negative["spec"]["runPolicy"] = json!({"recovery": {"disruptionLimit": -1}});
        assert!(ns.objection(&negative).is_some_and(|refusal| refusal.contains("disruptionLimit")));
    });
}
