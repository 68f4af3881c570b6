//! The CRD's rules, held to the Rust validator.

use trainyard_api::volcano::JobSpec;
use trainyard_e2e::namespace;

use super::*;

/// Specs, and a part of the sentence that both refuse them with. One with no tasks gets `w`, of two replicas.
const REFUSED: &[(&str, &str)] = &[
    ("minAvailable: 3", "at most the sum"),
    ("plugins: {horovod: []}", "use only env, svc"),
    ("plugins: {mpi: []}", "needs a task named master"),
    ("plugins: {ray: []}", "needs a task named head"),
    ("runningEstimate: 2d", "such as 90s"),
    ("runPolicy: {schedulingPolicy: {queue: q}}", "the job's own minAvailable"),
    ("networkTopology: {highestTierAllowed: 1, highestTierName: rack}", "not both"),
    ("volumes: [{mountPath: /a}]", "either volumeClaimName or volumeClaim"),
    ("volumes: [{mountPath: /a, volumeClaimName: c, volumeClaim: {}}]", "either volumeClaimName or volumeClaim"),
    ("volumes: [{mountPath: /a, volumeClaimName: c}, {mountPath: /a, volumeClaimName: d}]", "mountPath of its own"),
    ("policies: [{action: AbortJob}]", "either events or an exitCode"),
    ("policies: [{action: AbortJob, event: PodFailed, exitCode: 1}]", "either events or an exitCode"),
    ("policies: [{action: AbortJob, exitCode: 0}]", "0 is not a failure"),
    ("policies: [{action: AbortJob, events: [PodRunning]}]", "use the events"),
    ("policies: [{action: SyncJob, event: PodFailed}]", "use one of RestartJob"),
    ("policies: [{event: PodFailed}]", "use one of RestartJob"),
    ("policies: [{action: AbortJob, event: PodFailed, timeout: '10'}]", "such as 90s"),
    ("policies: [{action: AbortJob, event: Unknown}, {action: RestartJob, events: [Unknown]}]", "in one policy only"),
    ("policies: [{action: AbortJob, exitCode: 1}, {action: RestartJob, exitCode: 1}]", "in one policy only"),
    ("policies: [{action: AbortJob, event: '*'}, {action: RestartJob, event: PodFailed}]", "no other beside it"),
    ("tasks: [{policies: [{action: AbortJob, events: ['*', PodFailed]}]}]", "no other beside it"),
    ("tasks: [{policies: [{action: AbortJob, event: PodFailed, timeout: 2d}]}]", "such as 90s"),
    ("tasks: [{policies: [{action: AbortJob, events: [OutOfSync]}]}]", "use the events"),
    ("tasks: [{replicas: 1, minAvailable: 2}]", "at most the task's replicas"),
    ("tasks: [{name: a}, {name: a}]", "a name of its own"),
    ("tasks: [{name: a, dependsOn: {name: [a]}}]", "in a circle"),
    ("tasks: [{replicas: 5000}, {replicas: 5001}]", "at most 10000"),
    ("tasks: [{replicas: 3, partitionPolicy: {totalPartitions: 2, partitionSize: 2}}]", "totalPartitions times"),
    (
        "tasks: [{replicas: 1, partitionPolicy: {totalPartitions: 1, partitionSize: 1, minPartitions: 2}}]",
        "at most total",
    ),
    (
        "tasks: [{replicas: 4, minAvailable: 3, \
                  partitionPolicy: {totalPartitions: 2, partitionSize: 2, minPartitions: 1}}]",
        "minPartitions times",
    ),
    ("tasks: [{template: {spec: {containers: [{name: main}]}}}]", "set the image"),
];

const ACCEPTED: &[&str] = &[
    "minAvailable: 0, maxRetry: 0, minSuccess: 9, runningEstimate: 1.5h",
    "plugins: {mpi: [--master=w], ssh: [--unknown]}",
    "policies: [{action: AbortJob, event: PodFailed, events: [PodFailed, JobUpdated], timeout: 1h30m}]",
    "policies: [{action: AbortJob, event: '*'}, {action: Anything, exitCode: -1}]",
    "networkTopology: {mode: soft, highestTierAllowed: 0}",
    "tasks: [{minAvailable: 0}, {dependsOn: {name: [default0], iteration: some}}]",
    "tasks: [{topologyPolicy: restricted, \
              template: {spec: {containers: [{name: a, image: a, resources: {limits: {cpu: 2000m}}}]}}}]",
];

/// What the API server and the validator each say against a job.
fn verdicts(ns: &Namespace, name: &str, spec: &str) -> [Option<String>; 2] {
    let tasks = if spec.contains("tasks:") { "" } else { ", tasks: [{name: w, replicas: 2}]" };
    let mut job = manifest(&format!("{spec}{tasks}"));
    job["metadata"]["name"] = json!(name);
    let refusal = ns.objection(&job);
    let mut spec: JobSpec = serde_json::from_value(job["spec"].take()).unwrap();
    spec.name_tasks();
    [refusal, spec.problems(name).first().map(ToString::to_string)]
}

#[test]
fn the_api_server_and_the_validator_refuse_the_same_specs_in_the_same_words() {
    let ns = namespace();
    for (spec, words) in REFUSED {
        let said = verdicts(&ns, "j", spec);
        assert!(
            said.iter().all(|verdict| verdict.as_ref().is_some_and(|text| text.contains(words))),
            "{spec}: {said:?}"
        );
    }
    for spec in ACCEPTED {
        assert_eq!(verdicts(&ns, "j", spec), [None, None], "{spec}");
    }
}

/// Some launchers write a task for each node, with its own policies. The job is suspended, so that it has no pods.
#[test]
fn a_job_of_the_most_tasks_is_accepted_and_gets_a_status_and_can_be_edited() {
    let ns = namespace();
    let mut job = manifest(
        "plugins: {svc: [], env: []}, runPolicy: {suspend: true}, tasks: [{replicas: 1, \
         policies: [{event: PodEvicted, action: RestartJob}, {event: PodFailed, action: RestartJob, timeout: 1m}]}]",
    );
    let mut task = job["spec"]["tasks"][0].take();
    let named = |number| {
        task["name"] = json!(format!("trainer-{number}"));
        task.clone()
    };
    job["spec"]["tasks"] = (0..2048).map(named).collect();
    let job = ns.create(&job);
    reaches(&job, "Aborted");
    job.patch(json!([{ "op": "replace", "path": "/spec/tasks/2047/replicas", "value": 2 }]));
    job.wait_for("/status/minAvailable", 2049);
    job.delete();
}

#[test]
fn a_name_is_refused_exactly_when_what_is_made_from_it_would_be() {
    let ns = namespace();
    let long = "j".repeat(59);
    for (name, spec, refused) in [
        (long.as_str(), "tasks: [{name: w, replicas: 10}]", false),
        (&long, "tasks: [{name: w, replicas: 11}]", true),
        ("1.j", "plugins: {env: []}", false),
        ("1j", "plugins: {ssh: []}", false),
        ("1.j", "plugins: {ssh: []}", true),
        ("1j", "plugins: {pytorch: []}", true),
    ] {
        assert_eq!(verdicts(&ns, name, spec).map(|verdict| verdict.is_some()), [refused; 2], "{name} {spec}");
    }
}

#[test]
fn what_only_the_validator_can_see_fails_the_job_with_no_pods() {
    let ns = namespace();
    let job = submit(&ns, "tasks: [{name: a, replicas: 1}, {name: b, replicas: 1, dependsOn: {name: [c]}}]");
    let status = reaches(&job, "Failed");
    assert_eq!(status.text("/state/reason"), "FailedValidation");
    assert!(status.text("/state/message").contains("spec.tasks[1].dependsOn.name: there is no task \"c\""), "{status}");
    assert_eq!(ns.names("pods"), [""; 0]);
}

#[test]
fn what_the_jobs_objects_were_made_from_cannot_be_edited() {
    let ns = namespace();
    let job = submit(&ns, "tasks: [{name: w, replicas: 1}]");
    for (path, value) in [
        ("queue", "other"),
        ("schedulerName", "other"),
        ("plugins", "{svc: []}"),
        ("networkTopology", "{highestTierAllowed: 1}"),
        ("volumes", "[{mountPath: /a, volumeClaimName: c}]"),
        ("tasks/0/name", "x"),
        ("tasks/0/partitionPolicy", "{totalPartitions: 1, partitionSize: 1}"),
    ] {
        let edit = job.try_patch(json!([{ "op": "add", "path": format!("/spec/{path}"), "value": yaml(value) }]));
        assert!(edit.is_err_and(|refusal| format!("{refusal:#}").contains("cannot be changed")), "{path}");
    }
}
