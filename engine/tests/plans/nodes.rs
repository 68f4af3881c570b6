//! Which nodes become bad for a job, and what its new pods do about them.

use serde_json::{Value, json};

use crate::manifests::{MASTER, WORKER, kubeflow, pytorch, volcano, with, yaml};
use crate::pods;
use crate::story::Story;

const EXCLUDE: &str = "runPolicy: {supervision: {badNodes: Exclude}}";

/// A job whose replicas restart one by one, and whose worker has not been placed yet.
fn recovering(patch: &str) -> Story {
    let manifest = pytorch("Never", "{backoffLimit: 100, recovery: {fatalExitCodes: [42]}}");
    let mut job = Story::created(with(manifest, patch));
    job.run(MASTER);
    job
}

fn worker_spec(spec: &str) -> String {
    format!("pytorchReplicaSpecs: {{Worker: {{template: {{spec: {spec}}}}}}}")
}

impl Story {
    fn run_on(&mut self, pod: &str, node: &str) -> &mut Self {
        self.cluster.get("Pod", pod)["spec"]["nodeName"] = json!(node);
        self.run(pod)
    }

    /// The worker fails on each of these nodes in turn, and its next pod is created.
    fn fails_on(&mut self, nodes: &[&str], code: i32) -> &mut Self {
        for node in nodes {
            self.run_on(WORKER, node).exit(WORKER, code).wait(400);
        }
        self
    }

    #[track_caller]
    fn expect_bad(&mut self, nodes: &[&str]) -> &mut Self {
        let bad = self.common()["training"]["badNodes"].as_array().cloned().unwrap_or_default();
        assert_eq!(bad, nodes, "after:\n{}", self.text());
        self
    }

    fn node_affinity(&mut self, pod: &str) -> Value {
        self.cluster.get("Pod", pod)["spec"]["affinity"]["nodeAffinity"].clone()
    }
}

fn not(node: &str) -> Value {
    json!({"key": "metadata.name", "operator": "NotIn", "values": [node]})
}

#[test]
fn after_two_root_causes_on_a_node_the_next_pod_prefers_any_other() {
    let mut job = recovering("{}");
    assert_eq!(job.fails_on(&["a"], 1).expect_bad(&[]).node_affinity(WORKER), Value::Null);
    let term = json!({"weight": 100, "preference": {"matchFields": [not("a")]}});
    let affinity = job.fails_on(&["a"], 1).expect_bad(&["a"]).node_affinity(WORKER);
    assert_eq!(affinity, json!({"preferredDuringSchedulingIgnoredDuringExecution": [term]}));
    assert_eq!(job.fails_on(&["a"], 1).text().matches("Warning BadNode").count(), 1);
}

#[test]
fn a_restart_of_the_whole_job_blames_only_the_root_cause_s_node_for_any_kind() {
    for manifest in [pytorch("Never", "{}"), volcano(1)] {
        let mut job = Story::created(with(manifest, "runPolicy: {recovery: {restart: Job}}"));
        for _ in 0..2 {
            job.run_on(MASTER, "good").run_on(WORKER, "bad").exit(WORKER, 1).expect_bad(&[]).terminate().wait(5);
        }
        assert!(job.expect_bad(&["bad"]).node_affinity(MASTER).to_string().contains(r#"["bad"]"#));
    }
}

#[test]
fn a_bug_that_follows_its_replica_has_each_node_pardoned_at_the_next_failure() {
    let mut job = recovering("{}");
    for node in ["a", "b", "c", "a", "b"] {
        job.fails_on(&[node], 1).expect_bad(&[]).fails_on(&[node], 1).expect_bad(&[node]);
    }
}

#[test]
fn a_node_stays_bad_and_a_first_fault_is_remembered_while_other_failures_come_and_go() {
    let mut job = recovering("{}");
    job.fails_on(&["a", "a"], 1).fails_on(&["b"], 2).fails_on(&["c", "d", "e", "f", "g", "h"], 3).expect_bad(&["a"]);
    job.fails_on(&["b"], 4).expect_bad(&["a", "b"]).fails_on(&["c"], 1).expect_bad(&["b"]);
}

#[test]
fn a_job_has_at_most_16_bad_nodes() {
    let mut job = recovering("{}");
    for code in 1..=20 {
        job.fails_on(&[format!("n{code:02}").as_str(); 2], code);
    }
    let bad = job.common()["training"]["badNodes"].as_array().unwrap();
    assert_eq!((bad.len(), &bad[0], &bad[15]), (16, &json!("n05"), &json!("n20")));
}

#[test]
fn a_lost_node_is_bad_at_once() {
    let mut job = Story::running(pytorch("Never", "{recovery: {restart: Job, lostNodeTimeout: 1m}}"));
    job.lose_node_of(WORKER).expect_bad(&[]).disrupt(WORKER, "DeletionByTaintManager").terminate().wait(120);
    job.expect_bad(&["node-of-j-worker-0"]).expect("Restarting ReplicaDisrupted attempt=1 disruptions=1 created=2");
}

#[test]
fn what_is_not_the_node_s_doing_never_counts() {
    recovering("{}").fails_on(&["a"], 1).run_on(WORKER, "a").exit(WORKER, 42).expect_bad(&[]);
    recovering("runPolicy: {supervision: {badNodes: Ignore}}").fails_on(&["a", "a"], 1).expect_bad(&[]);

    let limited = worker_spec("{containers: [{name: pytorch, image: i, resources: {limits: {memory: 1Gi}}}]}");
    recovering(&limited).fails_on(&["a", "a"], 137).expect_bad(&[]);
    recovering("{}").fails_on(&["a", "a"], 137).expect_bad(&["a"]);

    let mut job = recovering("{}");
    for reason in ["PreemptionByScheduler", "EvictionByEvictionAPI", "DeletionByTaintManager"].repeat(2) {
        job.run_on(WORKER, "a").disrupt(WORKER, reason).terminate().wait(200);
    }
    for _ in 0..2 {
        job.run_on(WORKER, "a").fail(WORKER, "Evicted", "The node was low on resource: memory.").wait(200);
        job.run_on(WORKER, "a").pod(WORKER, "finds that a peer has gone", |pod, now| {
            pods::end(pod, 1, now);
            let log =
                "Traceback (most recent call last):\n  File \"t.py\", line 1, in f\nOSError: Connection closed by peer";
            pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"] = json!(log);
        });
        job.wait(200);
    }
    job.expect_bad(&[]);
}

#[test]
fn neither_a_launcher_nor_a_container_that_restarts_in_place_blames_its_node() {
    let mut mpi = Story::running(with(kubeflow("MPIJob", &["Launcher", "Worker"]), "runPolicy: {recovery: {}}"));
    let mut in_place = Story::running(pytorch("OnFailure", "{}"));
    for _ in 0..3 {
        mpi.exit("j-launcher", 1).wait(200).run_all();
        in_place.exit(WORKER, 1).wait(200);
    }
    mpi.expect_bad(&[]).expect("Running restarts=3 created=3");
    in_place.expect_bad(&[]).expect("Running restarts=3");
}

#[test]
fn a_node_that_cannot_give_pods_their_devices_is_bad() {
    let mut job = recovering("{}");
    for _ in 0..2 {
        job.fail(WORKER, "UnexpectedAdmissionError", "no healthy devices present").wait(200);
    }
    job.expect_bad(&["node-of-j-worker-0"]);
}

#[test]
fn exclude_narrows_each_of_the_user_s_terms_and_keeps_the_rest_of_the_affinity() {
    let (zone, named) = (yaml("{key: zone, operator: In, values: [x]}"), not("z"));
    let affinity = |terms: Value| {
        let preferred = json!([{"weight": 1, "preference": {"matchExpressions": [zone]}}]);
        json!({
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
            "preferredDuringSchedulingIgnoredDuringExecution": preferred,
        })
    };
    let own = affinity(json!([{"matchExpressions": [zone]}, {"matchFields": [named]}, {}]));
    let mut job =
        recovering(&format!("{EXCLUDE}\n{}", worker_spec(&json!({"affinity": {"nodeAffinity": own}}).to_string())));
    let narrowed =
        json!([{"matchExpressions": [zone], "matchFields": [not("a")]}, {"matchFields": [named, not("a")]}, {}]);
    assert_eq!(job.fails_on(&["a", "a"], 1).node_affinity(WORKER), affinity(narrowed));

    let mut pinned = recovering(&format!("{EXCLUDE}\n{}", worker_spec("{nodeName: a}")));
    assert_eq!(pinned.fails_on(&["a", "a"], 1).node_affinity(WORKER), Value::Null);
}

#[test]
fn a_pod_that_an_exclusion_holds_up_is_explained_and_is_replaced_once_that_is_lifted() {
    let mut job = recovering(EXCLUDE);
    job.fails_on(&["a", "a"], 1).forget().pod(WORKER, "fits no node", |pod, _| {
        pods::unschedulable(pod);
        pod["status"]["conditions"][0]["message"] = json!("1 node(s) didn't match Pod's node affinity/selector");
    });
    job.expect_message("it excludes a as bad (to lift that, set runPolicy.supervision.badNodes: Avoid)");
    job.edit("runPolicy: {supervision: {badNodes: Avoid}}").run_all().expect("Running restarts=2 created=1");
    assert!(job.node_affinity(WORKER)["requiredDuringSchedulingIgnoredDuringExecution"].is_null());
}
