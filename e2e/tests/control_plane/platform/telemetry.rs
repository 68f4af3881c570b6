//! Metrics, probes and logs, and the alerts and dashboard that read them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use trainyard_e2e::sandbox::{NODE_NAME, Port, Run, programs};
use trainyard_e2e::{Cluster, Json, Operator, OrFail, dashboard_queries, prerequisite, repository};

use super::{manifests, pytorch, wait_log, wait_metric};

fn promtool() -> Option<PathBuf> {
    prerequisite(programs::from_debian("promtool", &["prometheus"]))
}

fn alert_rules() -> Value {
    let text = fs::read_to_string(manifests("components/monitoring/alerts.yaml")).unwrap();
    serde_saphyr::from_str::<Value>(&text).unwrap()["spec"].clone()
}

/// The queries of the alerts and of the dashboard.
fn queries() -> Vec<String> {
    let alerts: Vec<_> = alert_rules().items("/groups/0/rules").iter().map(|it| it.text("/expr").to_owned()).collect();
    assert!(!alerts.is_empty(), "the alerts' queries have moved");
    [dashboard_queries(), alerts].concat()
}

#[test]
fn promtool_accepts_every_query_and_sees_alerts_fire_when_they_should() {
    let Some(promtool) = promtool() else { return };
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, content: Value| fs::write(dir.path().join(name), content.to_string()).unwrap();
    let recorded =
        queries().into_iter().zip(0..).map(|(expr, index)| json!({ "record": format!("q{index}"), "expr": expr }));
    write("queries", json!({ "groups": [{ "name": "queries", "rules": recorded.collect::<Vec<_>>() }] }));
    write("alerts", alert_rules());
    Command::new(&promtool).current_dir(&dir).args(["check", "rules", "alerts", "queries"]).run().or_fail();

    let alerts = r#"count by (alertname) (ALERTS{alertstate="firing"})"#;
    let firing = |time: &str, samples: Value| json!({ "eval_time": time, "expr": alerts, "exp_samples": samples });
    let gpus = |state: &str| format!(r#"trainyard_accelerators{{job_namespace="a",resource="gpu",state="{state}"}}"#);
    let blames = r#"trainyard_node_blaming_jobs{node="gpu-7"}"#;
    // In each case one series is harmless for an hour and alarming for the next, beside others that are always harmless.
    let tests = [
        ("TrainyardHasNoLeader", "trainyard_leader", "1+0x60 0+0x60"),
        ("TrainyardJobsAreSilent", r#"trainyard_silent_jobs{kind="TFJob"}"#, "0+0x60 1+0x60"),
        ("TrainyardNodeIsBad", blames, "2+0x60 3+0x60"),
        ("TrainyardAcceleratorsAreIdle", &gpus("stalled"), "8+0x60 9+0x60"),
    ]
    .map(|(alert, series, values)| {
        let mut inputs = BTreeMap::from([("trainyard_leader".to_owned(), "1+0x120")]);
        inputs.extend([(gpus("running"), "8+0x120"), (gpus("queued"), "64+0x120"), (series.to_owned(), values)]);
        let inputs: Vec<_> =
            inputs.iter().map(|(series, values)| json!({ "series": series, "values": values })).collect();
        let fired = json!([{ "labels": format!(r#"{{alertname="{alert}"}}"#), "value": 1 }]);
        let checks = [firing("60m", json!([])), firing("100m", fired)];
        json!({ "interval": "1m", "input_series": inputs, "promql_expr_test": checks })
    });
    write("test", json!({ "rule_files": ["alerts"], "tests": tests }));
    Command::new(&promtool).current_dir(&dir).args(["test", "rules", "test"]).run().or_fail();
}

#[test]
fn each_transition_is_counted_once_and_every_line_about_a_job_names_it() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let mut operator = cluster.operator(&["--log-format=json", "--log-level=debug"]);
    let good = pytorch("good", 1).create(&ns);
    ns.run_pods(2);
    good.wait_condition("Running");
    ns.kubelet("good-worker-0").exit(137).replacement().run();
    good.wait_for("/status/phase", "Running");
    ns.kubelet("good-worker-0").evict().replacement().run();
    good.wait_for("/status/phase", "Running");
    ns.kubelet("good-master-0").succeed();
    let bad = pytorch("bad", 1).create(&ns);
    ns.kubelet("bad-master-0").exit(1);
    bad.wait_condition("Failed");
    bad.delete();

    let labels = [("job_namespace", ns.name()), ("framework", "pytorch")];
    let totals = [("deleted", 1), ("successful", 1), ("created", 2), ("failed", 1), ("restarted", 2)];
    for (what, expected) in totals {
        wait_metric(&operator, &format!("training_operator_jobs_{what}_total"), &labels, expected);
    }
    for cause in ["failure", "disruption"] {
        wait_metric(&operator, "trainyard_job_restarts_total", &[("kind", "PyTorchJob"), ("cause", cause)], 1);
    }
    wait_metric(&operator, "trainyard_job_start_seconds_count", &[], 1);
    wait_metric(&operator, "trainyard_job_recovery_seconds_count", &[], 2);
    wait_metric(&operator, "trainyard_jobs", &[], 1);
    assert!(operator.metric("trainyard_api_requests_total", &[("verb", "create"), ("code", "201")]) >= 8.0);

    let two_gpus = json!({"limits": {"nvidia.com/gpu": 2}});
    pytorch("gpus", 1).each_container(|container| container["resources"] = two_gpus.clone()).create(&ns);
    ns.kubelet("gpus-master-0").run();
    ns.kubelet("gpus-worker-0").run().exit(139).replacement().run().exit(139).replacement().run();
    wait_metric(&operator, "trainyard_accelerators", &[("resource", "nvidia.com/gpu"), ("state", "running")], 4);
    wait_metric(&operator, "trainyard_node_blaming_jobs", &[("node", NODE_NAME)], 1);
    // These are the two failures and the eviction of the other jobs, and the two crashes.
    wait_metric(&operator, "trainyard_node_incidents_total", &[("node", NODE_NAME)], 5);
    assert_documented_and_enough_for_the_queries(&operator.metrics().or_fail());

    let lines: Vec<Value> = operator.logs().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let about_good: Vec<_> = lines.iter().filter(|line| line.text("/message").contains("good")).collect();
    assert!(!about_good.is_empty());
    assert!(about_good.iter().all(|line| line["job"] == "good" && line["namespace"] == ns.name()), "{about_good:?}");

    operator.restart();
    wait_metric(&operator, "trainyard_jobs", &[("kind", "PyTorchJob"), ("phase", "Succeeded")], 1);
    for (what, _) in totals {
        wait_metric(&operator, &format!("training_operator_jobs_{what}_total"), &labels, 0);
    }
}

fn assert_documented_and_enough_for_the_queries(metrics: &str) {
    if let Some(promtool) = promtool() {
        Command::new(promtool).args(["check", "metrics"]).run_with_input(metrics).or_fail();
    }
    let manual = fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not documented");
    }
    for query in queries() {
        let words = query.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        for name in words.filter(|word| word.starts_with("train")) {
            assert!(metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name} is not served");
        }
    }
}

#[test]
fn an_operator_that_may_not_list_is_alive_but_not_ready_and_outlasts_a_silent_client() {
    let cluster = Cluster::start();
    let ns = cluster.namespace();
    let binding = ns.object("clusterrolebindings", "trainyard-jobs");
    let subjects = binding.get()["subjects"].clone();
    binding.patch(json!({ "subjects": [] }));
    let port = Port::reserve().or_fail();
    let mut operator = Operator::spawn(&cluster, &[&format!("--metrics-bind-address={port}")], &[]);
    wait_log(&operator, "pytorchjobs.kubeflow.org is forbidden");

    let mut silent = TcpStream::connect(port.to_string()).unwrap();
    assert!(operator.probe("/readyz").unwrap_err().to_string().contains("503"));
    operator.probe("/healthz").or_fail();
    silent.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0, "the operator hangs up");

    binding.patch(json!({ "subjects": subjects }));
    operator.wait_ready();
    let quiet = operator.logs().len();
    super::run_a_job(&ns, "ordinary");
    wait_log(&operator, "the job has ended");
    let logs = operator.logs().split_off(quiet);
    let lines: Vec<_> = logs.lines().filter(|line| line.contains("ordinary")).collect();
    assert!(matches!(lines[..], [line] if line.contains("outcome=Succeeded") && line.contains("running=")), "{logs}");
}
