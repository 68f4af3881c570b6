//! What the operator makes of logs, which a played kubelet serves through the real API server.

use anyhow::Context;
use serde_json::{Value, json};
use trainyard_e2e::{
    Cluster, Job, Json, Kubelet, LogServer, Namespace, Object, OrFail, Webhook, eventually, namespace,
};

use super::{charges, trio_pods};

const VICTIM: &str = "step 3
[rank0]: Traceback (most recent call last):
[rank0]:   File \"/app/train.py\", line 12, in <module>
[rank0]: RuntimeError: Connection closed by peer";
const GUILTY: &str = "loading shard 7
[rank2]: Traceback (most recent call last):
[rank2]:   File \"/app/train.py\", line 9, in <module>
[rank2]: KeyError: 'secret'";
const CAUSE: &str = "j-worker-1, rank 2: KeyError: 'secret' (train.py:9)";

fn log_server(ns: &Namespace) -> LogServer {
    LogServer::start(ns.cluster(), &format!("logs-{}", ns.name())).or_fail()
}

fn run_on(logs: &LogServer, ns: &Namespace, job: &Job) -> (Object, [Kubelet; 3]) {
    let (job, pods) = (job.create(ns), trio_pods(ns));
    for pod in &pods {
        pod.bind(logs.node()).run();
    }
    job.wait_condition("Running");
    (job, pods)
}

fn supervised(settings: &Value) -> Job {
    Job::trio().restart_policy("Never").run_policy(json!({"supervision": settings}))
}

#[test]
fn the_guilty_pod_is_blamed_while_it_still_runs_and_its_log_outlives_it() {
    let ns = namespace();
    let logs = log_server(&ns);
    let (job, [master, first, guilty]) =
        run_on(&logs, &ns, &Job::trio().run_policy(json!({"recovery": {"restart": "Job"}})));
    logs.set("j-master-0", VICTIM);
    logs.flood("j-worker-0");
    logs.set("j-worker-1", GUILTY);
    master.exit(1);
    job.wait_contains("/status/message", &format!("restarting after {CAUSE}"));
    for pod in [first, guilty] {
        pod.wait_terminating().delete_with(json!({"gracePeriodSeconds": 0}));
    }
    assert_eq!(charges(&job.wait_for("/status/attempt", 1)), [1, 1, 0]);
    master.replacement();

    let failed = ns.cli("logs j --failed", "").exits(0);
    assert!(
        failed.out.contains("worker-1 | loading shard 7") && failed.err.contains(CAUSE),
        "{}{}",
        failed.out,
        failed.err
    );
    let attempt = ns.cli("logs j --attempt 0", "").exits(0).out;
    assert!(attempt.contains("worker-1 | loading shard 7") && attempt.contains("master-0 | step 3"), "{attempt}");
    ns.cli("logs j --attempt 2", "").refuses("its latest is 1");
    assert!(ns.cli("status j", "").exits(0).out.contains("KeyError: 'secret'"));
    job.wait_event("KeyError (train.py:9)");
    assert!(!json!(job.events()).to_string().contains("secret"), "{:#?}", job.events());
}

#[test]
fn the_evidence_is_written_again_after_a_failure_that_may_pass() {
    let ns = namespace();
    let logs = log_server(&ns);
    let webhook = Webhook::install(&ns, &["configmaps"]);
    // The API server answers with an internal error when it cannot apply a webhook's patch.
    webhook.patch(json!([{"op": "remove", "path": "/missing"}]));
    let (job, [.., guilty]) = run_on(&logs, &ns, &Job::trio().restart_policy("Never"));
    logs.set("j-worker-1", GUILTY);
    guilty.exit(1);
    job.wait_condition("Failed");
    ns.settle();
    assert!(ns.names("configmaps").is_empty());

    webhook.admit();
    eventually("the evidence", || ns.names("configmaps").pop().context("there is no ConfigMap"));
}

#[test]
fn a_template_that_keeps_its_log_from_the_kubelet_keeps_it_from_the_status_too() {
    let ns = namespace();
    let logs = log_server(&ns);
    let private =
        Job::trio().restart_policy("Never").each_container(|it| it["terminationMessagePolicy"] = "File".into());
    let (job, [.., guilty]) = run_on(&logs, &ns, &private);
    logs.set("j-worker-1", GUILTY);
    guilty.exit(1);
    let failed = job.wait_condition("Failed");
    ns.settle();
    assert!(!failed.to_string().contains("secret") && ns.names("configmaps").is_empty(), "{failed:#}");
}

#[test]
fn a_kubelet_that_does_not_answer_is_no_hang_and_holds_up_no_verdict() {
    let ns = namespace();
    let logs = log_server(&ns);
    for pod in ["j-master-0", "j-worker-0", "other-worker-0"] {
        logs.set(pod, "started");
    }
    logs.hang("j-worker-1");
    let (job, [.., unheard]) = run_on(&logs, &ns, &supervised(&json!({"hangTimeout": "1s"})));

    let longer = json!({"supervision": {"hangTimeout": "4s"}});
    let other = Job::new("TFJob", &[("Worker", 1)]).named("other").run_policy(longer).create(&ns);
    ns.kubelet("other-worker-0").bind(logs.node()).run();
    assert_eq!(other.wait_condition("Failed").at("/status/reason"), "Hung");
    assert_eq!(job.get().at("/status/phase"), "Running");
    assert!(ns.cli("logs other --failed", "").exits(0).out.contains("started"));

    unheard.exit(1);
    assert_eq!(job.wait_condition("Failed").at("/status/reason"), "ReplicaFailed");
}

#[test]
fn progress_reaches_the_status_and_the_commands_and_is_read_once_more_at_the_end() {
    let ns = namespace();
    let logs = log_server(&ns);
    logs.set("j-master-0", "step 370/1000 loss=0.31");
    let pattern = r"step (?<step>\d+)/(?<total>\d+) loss=(?<loss>\S+)";
    let (job, [master, ..]) = run_on(&logs, &ns, &supervised(&json!({"progressPattern": pattern})));
    job.wait_for("/status/training/progress/step", 370);
    assert!(ns.cli("list", "").exits(0).out.contains("37%"));
    assert!(ns.cli("status j", "").exits(0).out.contains("37%  step 370/1000, loss=0.31"));

    logs.set("j-master-0", "step 1000/1000 loss=0.02");
    master.succeed();
    job.wait_condition("Succeeded");
    job.wait_for("/status/training/progress/metrics/loss", "0.02");
}

#[test]
fn a_silent_job_gets_a_warning_until_it_writes_again() {
    let cluster = Cluster::start();
    let operator = cluster.operator(&["--silence-warning=2s"]);
    let ns = cluster.namespace();
    let logs = log_server(&ns);
    for pod in ["j-master-0", "j-worker-0", "j-worker-1"] {
        logs.set(pod, "waiting in all_reduce");
    }
    let (job, _) = run_on(&logs, &ns, &Job::trio());
    job.wait_contains("/status/message", "3/3 pods running; silent since");
    job.wait_event("Silent");
    assert!(operator.metric("trainyard_silent_jobs", &[("kind", "PyTorchJob")]) > 0.0);
    assert!(ns.cli("status j", "").exits(0).out.contains(" ago: waiting in all_reduce"));

    logs.resume("j-worker-1");
    job.wait_for("/status/message", "3/3 pods running");
    assert_eq!(charges(&job.wait_for("/status/training/silentSince", json!(null))), [0, 0, 0]);
}

#[test]
fn a_job_that_asks_for_supervision_says_why_it_gets_none() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let logs = log_server(&ns);
    let operator = cluster.operator(&["--read-logs=false"]);
    let (job, _) = run_on(&logs, &ns, &supervised(&json!({"hangTimeout": "1s"})));
    job.wait_contains("/status/message", "supervision is off, because the operator runs with --read-logs=false");
    drop(operator);

    let role = ns.object("clusterroles", "trainyard-jobs");
    let mut rules = role.get().items("/rules").to_vec();
    rules.retain(|rule| rule["resources"] != json!(["pods/log"]));
    role.patch(json!({"rules": rules}));
    ns.kubectl(&["label", "crd", "pytorchjobs.kubeflow.org", "trainyard.dev/schema-revision-"]);
    let operator = cluster.operator(&[]);
    job.wait_contains("/status/message", "the operator lacks the right to get pods/log");
    assert!(
        operator.logs().contains("run: trainyard crds pytorchjobs.kubeflow.org | kubectl apply"),
        "{}",
        operator.logs()
    );
}

#[test]
fn a_bad_pattern_is_refused_with_its_field_and_the_fix() {
    let ns = namespace();
    for (pattern, fix) in [(r"step \d+".to_owned(), "add a group named step"), ("(?<step>1)".repeat(60), "512")] {
        let refusal = ns.refusal(supervised(&json!({"progressPattern": pattern})).manifest);
        assert!(refusal.contains("spec.runPolicy.supervision.progressPattern") && refusal.contains(fix), "{refusal}");
    }
    let failed = supervised(&json!({"progressPattern": r"(?<step>\d+"})).create(&ns).wait_condition("Failed");
    assert!(failed.text("/status/message").contains("supervision.progressPattern: unclosed group"), "{failed:#}");
}
