//! Whole jobs, from their JSON to their blueprints.

use proptest::prelude::*;
use serde_json::{Value, json};
use trainyard_api::common::{JobStatus, MAX_REPLICAS};
use trainyard_engine::blueprint::{Blueprint, JobMeta, Membership};
use trainyard_engine::kinds::{ClusterInfo, Input, KINDS, Kind, Settings};
use trainyard_engine::resource::POD_GROUPS;

use super::{assert_cheap, cost_of, seeded};

/// Does with a job what a pass does before it creates a pod, on a cluster that has a gang scheduler.
fn read(kind: &Kind, spec: &str, status: &Value) -> Option<Blueprint> {
    let job = JobMeta { name: "j".into(), namespace: "ns".into(), ..JobMeta::default() };
    let settings = Settings { gang_scheduler: Some("volcano".into()), ..Settings::default() };
    let cluster_info = ClusterInfo { pod_group_apis: POD_GROUPS.into(), ..ClusterInfo::default() };
    kind.read_status(status).ok()?;
    let blueprint =
        kind.blueprint(&Input { job: &job, spec, status, settings: &settings, cluster_info: &cluster_info }).ok()?;
    blueprint.parts.companions(&Membership::default());
    Some(blueprint)
}

fn volcano() -> &'static Kind {
    Kind::named("vcjob").unwrap()
}

fn pod_spec(container: &str) -> Value {
    let resources = json!({ "limits": { "cpu": "1" } });
    json!({ "containers": [{ "name": container, "image": "i", "ports": [{ "containerPort": 1 }], "resources": resources }] })
}

/// A valid spec that uses most of a kind's fields.
fn valid_spec(kind: &Kind) -> Value {
    let recovery = json!({ "restart": "Job", "startTimeout": "1m", "fatalExitCodes": [1], "disruptionLimit": 1 });
    let pod = pod_spec(kind.behaviour.framework);
    let role = json!({ "replicas": 1, "restartPolicy": "Never", "template": { "spec": pod } });
    let mut spec = match kind.behaviour.framework {
        "tensorflow" => json!({ "tfReplicaSpecs": { "PS": role, "Worker": role }, "enableDynamicWorker": true }),
        "pytorch" => json!({
            "pytorchReplicaSpecs": { "Master": role, "Worker": role },
            "nprocPerNode": "2",
            "elasticPolicy": { "minReplicas": 1, "maxReplicas": 2, "rdzvPort": 1, "metrics": [{}] },
        }),
        "xgboost" => json!({ "xgbReplicaSpecs": { "Master": role, "Worker": role } }),
        "mpi" => json!({ "mpiReplicaSpecs": { "Launcher": role, "Worker": role }, "slotsPerWorker": 1 }),
        "dask" => json!({
            "job": { "spec": pod },
            "cluster": { "spec": {
                "scheduler": { "spec": pod, "service": { "ports": [{ "name": "tcp-comm", "port": 1 }] } },
                "worker": { "spec": pod, "replicas": 1 },
            }},
        }),
        "volcano" => json!({
            "minAvailable": 1,
            "maxRetry": 1,
            "plugins": { "mpi": ["--port=1"], "pytorch": [], "tensorflow": [], "hcclrank": [] },
            "policies": [{ "event": "*", "action": "RestartJob", "timeout": "1m" }],
            "tasks": [
                { "name": "master", "replicas": 1, "template": { "spec": pod }, "dependsOn": { "name": ["worker"] } },
                {
                    "name": "worker",
                    "replicas": 2,
                    "template": { "spec": pod },
                    "partitionPolicy": { "totalPartitions": 2, "partitionSize": 1, "minPartitions": 1 },
                },
            ],
        }),
        other => json!({ format!("{other}ReplicaSpecs"): { "Worker": role } }),
    };
    spec["runPolicy"] = json!({ "backoffLimit": 1, "activeDeadlineSeconds": 1, "recovery": recovery });
    spec
}

/// The JSON pointer of every value within this one.
fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(name, child)| (format!("/{name}"), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (format!("/{index}"), child)).collect(),
        _ => Vec::new(),
    };
    let with_descendants = |(step, child): (String, &Value)| {
        pointers(child).into_iter().chain([String::new()]).map(move |rest| format!("{step}{rest}"))
    };
    children.into_iter().flat_map(with_descendants).collect()
}

fn odd_value() -> impl Strategy<Value = Value> {
    let numbers = json!([0, -1, i32::MAX, i32::MIN, u32::MAX, i64::MAX, 1e300]);
    let others = json!([null, true, "", "é\n", "1e2147483647", "18446744073709551615s 1000ms", [], [null], [{}], {}]);
    prop::sample::select([numbers, others].map(|values| values.as_array().unwrap().clone()).concat())
}

#[test]
fn the_specs_that_are_edited_are_valid() {
    for kind in KINDS {
        let blueprint = read(kind, &valid_spec(kind).to_string(), &Value::Null).unwrap();
        assert_eq!(blueprint.problems, [], "{}", kind.behaviour.framework);
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    /// A job that was stored under a looser schema can have any value in any field.
    #[test]
    fn a_spec_with_odd_values_is_read_without_a_panic(
        kind in prop::sample::select(KINDS),
        edits in prop::collection::vec((any::<prop::sample::Index>(), odd_value()), 1..3),
    ) {
        let mut spec = valid_spec(kind);
        for (place, value) in edits {
            let pointer = place.get(&pointers(&spec)).clone();
            *spec.pointer_mut(&pointer).unwrap() = value;
        }
        let spec = spec.to_string();
        let cost = cost_of(|| {
            let blueprint = read(kind, &spec, &Value::Null).filter(|blueprint| blueprint.problems.is_empty())?;
            let wiring = |role| blueprint.parts.wiring(role, 0, &JobStatus::default());
            Some((0..blueprint.roles.len()).map(wiring).collect::<Vec<_>>())
        });
        // A job may ask for the most replicas, and each has a line in its lists of hosts.
        prop_assert!(cost < 256 * u64::from(MAX_REPLICAS), "{cost} bytes: {spec}");
    }
}

/// A Volcano Job in which each task waits for the one before.
fn chain_of_tasks(tasks: usize, policies: i32) -> String {
    let task = |number: usize| {
        let before = Vec::from_iter(number.checked_sub(1).map(|before| format!("t{before}")));
        let template = json!({ "spec": pod_spec("main") });
        json!({ "name": format!("t{number}"), "replicas": 1, "template": template, "dependsOn": { "name": before } })
    };
    let policies: Value = (1..=policies).map(|code| json!({ "exitCode": code, "action": "RestartPod" })).collect();
    let tasks: Value = (0..tasks).map(task).collect();
    json!({ "plugins": { "svc": [], "ssh": [] }, "policies": policies, "tasks": tasks }).to_string()
}

#[test]
fn a_volcano_job_of_eight_times_the_tasks_and_policies_costs_about_eight_times_as_much() {
    let [small, large] = [chain_of_tasks(256, 32), chain_of_tasks(2048, 256)]
        .map(|spec| cost_of(|| assert_eq!(read(volcano(), &spec, &Value::Null).unwrap().problems, [])));
    assert!(large < 10 * small, "{small} bytes, then {large}");
}

#[test]
fn a_host_name_that_is_too_long_is_not_repeated_for_each_replica() {
    let mut pod = pod_spec("main");
    pod["subdomain"] = "a".repeat(2000).into();
    let spec = json!({ "plugins": { "svc": [] }, "tasks": [{ "replicas": 10_000, "template": { "spec": pod } }] });
    let spec = spec.to_string();
    assert_cheap(&spec, || assert_ne!(read(volcano(), &spec, &Value::Null).unwrap().problems, []));
}

#[test]
fn a_status_with_wide_ranges_of_indexes_is_not_expanded() {
    let role = json!({ "startedIndexes": "0-65535", "completedIndexes": "0-65535", "incarnations": "0-65535:1" });
    let status = json!({ "common": { "replicaStatuses": { "a": role, "b": role } } });
    let spec = chain_of_tasks(1, 0);
    assert_cheap(&format!("{spec}{status}"), || read(volcano(), &spec, &status).unwrap());
}
