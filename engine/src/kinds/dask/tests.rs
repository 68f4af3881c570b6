use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use trainyard_api::common::{ConditionType, JobStatus, Phase};

use super::*;
use crate::PodCounts;
use crate::blueprint::{Addition, JobMeta};
use crate::kinds::{ClusterInfo, DASK_JOB, Report, Settings};

fn spec() -> Value {
    let pod = json!({"containers": [{"name": "dask", "image": "dask"}]});
    let cluster = json!({"scheduler": {"spec": pod, "service": {}}, "worker": {"spec": pod}});
    json!({"job": {"spec": pod}, "cluster": {"spec": cluster}})
}

fn build(spec: &Value, settings: &Settings) -> Blueprint {
    let job = JobMeta { name: "j".into(), namespace: "ns".into(), ..JobMeta::default() };
    let (spec, cluster_info) = (spec.to_string(), ClusterInfo::default());
    DASK_JOB
        .blueprint(&Input { job: &job, spec: &spec, status: &Value::Null, settings, cluster_info: &cluster_info })
        .unwrap()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Writes a status where the first `pods` roles have a pod, and checks that writing it again later changes nothing.
fn write(stored: &Value, status: &JobStatus, pods: usize, second: i64) -> Value {
    let blueprint = build(&spec(), &Settings::default());
    let pod_counts = vec![PodCounts { pending: 1, ..PodCounts::default() }; pods];
    let report = Report { status, stored, blueprint: Some(&blueprint), pod_counts: &pod_counts, now: at(second) };
    let written = (DASK_JOB.behaviour.status.write)(&report).unwrap();
    assert_eq!(
        (DASK_JOB.behaviour.status.write)(&Report { stored: &written, now: at(second + 99), ..report }).unwrap(),
        written
    );
    assert_eq!(&DASK_JOB.read_status(&written).unwrap(), status);
    written
}

fn own_fields(status: &Value) -> String {
    let fields = ["jobStatus", "clusterName", "jobRunnerPodName", "startTime", "endTime"];
    let values = fields.iter().filter_map(|&field| status[field].as_str());
    values.map(|value| value.trim_start_matches("1970-01-01T00:00")).collect::<Vec<_>>().join(" ")
}

fn common(phase: Phase, runner_started: bool) -> JobStatus {
    let mut status = JobStatus { phase: Some(phase), ..JobStatus::default() };
    status.completion_time = phase.is_finished().then(|| Time(at(50)));
    if runner_started {
        status.replica_statuses.entry(RUNNER_ROLE.into()).or_default().started_indexes.insert(0);
    }
    status
}

#[test]
fn the_stage_goes_back_only_on_suspension() {
    let mut stored = Value::Null;
    for (second, (status, pods, expected)) in (10..).zip([
        (common(Phase::Pending, false), 0, "JobCreated"),
        (common(Phase::Pending, false), 1, "ClusterCreated j"),
        (common(Phase::Pending, false), 0, "ClusterCreated j"),
        (common(Phase::Pending, false), 3, "ClusterCreated j j-runner"),
        (common(Phase::Running, true), 3, "Running j j-runner :14Z"),
        (common(Phase::Restarting, false), 0, "Running j j-runner :14Z"),
        (common(Phase::Suspended, false), 0, "JobCreated"),
        (common(Phase::Running, true), 3, "Running j j-runner :17Z"),
        (common(Phase::Succeeded, true), 0, "Successful j j-runner :17Z :50Z"),
    ]) {
        stored = write(&stored, &status, pods, second);
        assert_eq!(own_fields(&stored), expected);
    }
}

#[test]
fn a_job_that_fails_without_pods_names_none() {
    assert_eq!(own_fields(&write(&Value::Null, &common(Phase::Failed, false), 0, 50)), "Failed :50Z");
}

#[test]
fn flytes_empty_status_is_no_status() {
    let stored =
        json!({"jobStatus": "", "clusterName": "", "jobRunnerPodName": "", "startTime": null, "endTime": null});
    assert_eq!(DASK_JOB.read_status(&stored).unwrap(), JobStatus::default());
    assert_eq!(own_fields(&write(&stored, &common(Phase::Pending, false), 1, 0)), "ClusterCreated j");
}

#[test]
fn a_job_that_dasks_operator_finished_stays_finished() {
    for (stage, outcome) in [("Successful", ConditionType::Succeeded), ("Failed", ConditionType::Failed)] {
        let stored = json!({"jobStatus": stage, "clusterName": "j", "startTime": null, "endTime": Time(at(9))});
        let status = DASK_JOB.read_status(&stored).unwrap();
        assert!(status.conditions.outcome().unwrap().is(outcome));
        assert_eq!(own_fields(&write(&stored, &status, 0, 50)), format!("{stage} j :09Z"));
    }
}

#[test]
fn the_address_follows_the_clusters_domain_and_the_named_port() {
    let address = |spec: &Value, settings| {
        let wiring = build(spec, &settings).parts.wiring(RUNNER, 0, &JobStatus::default());
        let [(_, Addition::EnvUnlessSet(variable))] = &wiring.additions[..] else { panic!("{wiring:?}") };
        variable["value"].clone()
    };
    let mut spec = spec();
    assert_eq!(address(&spec, Settings::default()), "tcp://j-scheduler.ns.svc.cluster.local:8786");
    spec["cluster"]["spec"]["scheduler"]["service"] = json!({"ports": [{"port": 80}, {"name": "tcp-comm", "port": 9}]});
    let settings = Settings { cluster_domain: Some("lab".into()), ..Settings::default() };
    assert_eq!(address(&spec, settings), "tcp://j-scheduler.ns.svc.lab:9");
}

#[test]
fn an_external_service_is_kept_inside_unless_the_flag_allows_it() {
    let mut spec = spec();
    let service = json!({
        "type": "LoadBalancer", "externalIPs": ["192.0.2.1"],
        "selector": {"a": "b"}, "ports": [{"port": 1, "nodePort": 2}],
    });
    spec["cluster"]["spec"]["scheduler"]["service"] = service.clone();

    let refused = build(&spec, &Settings::default());
    assert_eq!(refused.problems.len(), 2);
    assert_eq!(refused.parts.service(SCHEDULER, 0)["spec"], json!({"selector": {"a": "b"}, "ports": [{"port": 1}]}));

    let allowed = build(&spec, &Settings { allow_dask_external_services: true, ..Settings::default() });
    assert_eq!(allowed.problems, []);
    assert_eq!(allowed.parts.service(SCHEDULER, 0)["spec"], service);
}

#[test]
fn pods_stay_out_of_the_mesh_unless_their_own_label_or_annotation_says_otherwise() {
    let mut spec = spec();
    spec["cluster"]["spec"]["worker"]["metadata"] = json!({"labels": {"sidecar.istio.io/inject": "true"}});
    spec["job"]["metadata"] = json!({"annotations": {"sidecar.istio.io/inject": "true"}});
    let parts = build(&spec, &Settings::default()).parts;
    let label = |role| parts.wiring(role, 0, &JobStatus::default()).labels.remove("sidecar.istio.io/inject");
    assert_eq!(json!([SCHEDULER, WORKER, RUNNER].map(label)), json!(["false", "true", null]));
}

#[test]
fn a_container_may_not_override_the_restart_policy_that_its_role_gets() {
    let mut spec = spec();
    spec["cluster"]["spec"]["worker"]["spec"]["containers"][0]["restartPolicy"] = json!("Always");
    assert_eq!(build(&spec, &Settings::default()).problems, []);
    spec["runPolicy"] = json!({"recovery": {"restart": "Job"}});
    let problems = build(&spec, &Settings::default()).problems;
    assert_eq!(problems[0].field, "spec.cluster.spec.worker.spec.containers[0].restartPolicy");
}
