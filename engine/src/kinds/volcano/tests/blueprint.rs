use super::*;
use crate::blueprint::Trigger;
use crate::kinds::Queue;
use crate::resource::VOLCANO_POD_GROUP;

fn with_volcano() -> ClusterInfo {
    let queue = |state: &str, parent: &str| Queue { state: state.into(), parent: parent.into(), forwards: false };
    let queues =
        [("default", queue("Open", "team")), ("team", queue("Open", "root")), ("shut", queue("Closed", "root"))];
    ClusterInfo {
        pod_group_apis: [VOLCANO_POD_GROUP].into(),
        priorities: [("high".to_owned(), 10)].into(),
        queues: queues.map(|(name, queue)| (name.to_owned(), queue)).into(),
        ..ClusterInfo::default()
    }
}

fn group(spec: &str) -> Value {
    let job = job_in(&with_volcano(), spec, &Value::Null);
    companion(&job, "PodGroup", "j-0123abcd-4567").unwrap().body["spec"].take()
}

/// The reason of the first row for this trigger in a role.
fn first_row(job: &Blueprint, role: usize, trigger: &Trigger) -> Option<String> {
    job.rules.iter().find(|row| row.watches(role) && row.trigger == *trigger).map(|row| row.reason.clone())
}

#[test]
fn a_tasks_policy_hides_the_jobs_for_that_task_only() {
    let job = job("{policies: [{event: '*', action: RestartJob}], \
         tasks: [{policies: [{event: TaskFailed, action: AbortJob}]}, {}]}");
    let reasons = [0, 1].map(|role| first_row(&job, role, &Trigger::Restarted(3)).unwrap());
    assert_eq!(reasons, ["AbortJobOnTaskFailed", "RestartJobOnTaskFailed"]);
    assert_eq!(first_row(&job, 0, &Trigger::GangBroke).unwrap(), "RestartJobOnUnknown");
}

#[test]
fn pod_pending_matches_only_a_policy_with_a_usable_timeout() {
    let pending = |timeout: &str| {
        let job = job(&format!("{{policies: [{{event: PodPending, action: AbortJob, {timeout}}}], tasks: [{{}}]}}"));
        first_row(&job, 0, &Trigger::Pending).is_some()
    };
    assert_eq!(["timeout: 1.5m", "", "timeout: soon"].map(pending), [true, false, false]);
}

#[test]
fn the_scheduler_is_volcanos_only_where_it_is_installed() {
    let scheduler = |cluster_info: &ClusterInfo, name: &str| {
        let job = job_in(cluster_info, &format!("{{schedulerName: '{name}', tasks: [{{}}]}}"), &Value::Null);
        json!(
            wiring(&job, 0, 0).defaults.into_iter().find(|(field, _)| *field == "schedulerName").map(|(_, name)| name)
        )
    };
    let names = ["", "volcano", "other"];
    assert_eq!(json!(names.map(|name| scheduler(&with_volcano(), name))), json!(["volcano", "volcano", "other"]));
    assert_eq!(json!(names.map(|name| scheduler(&ClusterInfo::default(), name))), json!([null, null, "other"]));
}

#[test]
fn a_queue_that_takes_no_jobs_holds_only_one_that_has_not_begun() {
    let held = |queue: &str, status: &Value| {
        job_in(&with_volcano(), &format!("{{queue: {queue}, tasks: [{{}}]}}"), status).obstacle.is_some()
    };
    let (queues, running) = (["default", "shut", "team", "missing"], yaml("state: {phase: Running}"));
    assert_eq!(queues.map(|queue| held(queue, &Value::Null)), [false, true, true, true]);
    assert_eq!(queues.map(|queue| held(queue, &running)), [false, false, false, true]);
    assert_eq!(job("{queue: missing, tasks: [{}]}").obstacle, None);
}

#[test]
fn a_task_that_waits_for_another_is_left_out_of_the_gangs_minimum() {
    let tasks = "tasks: [{name: master, replicas: 1, dependsOn: {name: [worker]}}, {name: worker, replicas: 4}]";
    let members =
        ["0", "5", "4", "2"].map(|given| group(&format!("{{minAvailable: {given}, {tasks}}}"))["minMember"].take());
    assert_eq!(members, [4, 4, 4, 2]);
    assert_eq!(group(&format!("{{{tasks}}}"))["minTaskMember"], json!({ "worker": 4 }));
}

#[test]
fn minimum_resources_take_each_tasks_minimum_and_then_spares_by_priority() {
    let task = |name: &str, class: &str, limits: &str| {
        let pod = format!(
            "{{priorityClassName: {class}, containers: [{{name: a, image: a, resources: {{limits: {limits}}}}}]}}"
        );
        format!("{{name: {name}, replicas: 3, minAvailable: 2, template: {{spec: {pod}}}}}")
    };
    let tasks = [task("a", "low", "{cpu: 0.5}"), task("b", "high", "{example.com/gpu: 1}")].join(", ");
    let needs = |minimum: u32| group(&format!("{{minAvailable: {minimum}, tasks: [{tasks}]}}"))["minResources"].take();
    let gpus = "example.com/gpu: '3', requests.example.com/gpu: '3'";
    assert_eq!(
        needs(5),
        yaml(&format!("{{pods: '5', count/pods: '5', cpu: '1', requests.cpu: '1', limits.cpu: '1', {gpus}}}"))
    );
    assert_eq!(needs(3), yaml(&format!("{{pods: '3', count/pods: '3', {gpus}}}")));
}

#[test]
fn a_partitioned_task_is_a_sub_group_and_its_minimum_follows() {
    let spec = group(
        "tasks: [{name: w, replicas: 6, partitionPolicy: {totalPartitions: 3, partitionSize: 2, minPartitions: 2}}]",
    );
    let expected = "[{name: w, subGroupSize: 2, minSubGroups: 2, \
                    labelSelector: {matchLabels: {volcano.sh/task-spec: w}}, \
                    matchLabelKeys: [volcano.sh/partition-id]}]";
    assert_eq!((&spec["minMember"], &spec["subGroupPolicy"]), (&json!(4), &yaml(expected)));
}

#[test]
fn an_inline_claim_is_named_by_the_jobs_uid_and_a_repeated_claim_is_mounted_once() {
    let volumes =
        "[{mountPath: /a, volumeClaimName: c}, {mountPath: /b, volumeClaimName: c}, {mountPath: /c, volumeClaim: {}}]";
    let job = job(&format!("{{volumes: {volumes}, tasks: [{{}}]}}"));
    let volumes = wiring(&job, 0, 0).volumes;
    let claims: Vec<_> = volumes.iter().map(|volume| &volume["persistentVolumeClaim"]["claimName"]).collect();
    assert_eq!(claims, ["c", "j-pvc-0123abcd4502"]);
    assert!(companion(&job, "PersistentVolumeClaim", "j-pvc-0123abcd4502").is_some());
    assert_eq!(companion(&job, "PersistentVolumeClaim", "c"), None);
}

#[test]
fn what_only_the_operator_can_check_names_its_field() {
    for (spec, field) in [
        ("tasks: [{name: a, dependsOn: {name: [b]}}, {name: b, dependsOn: {name: [a]}}]", "spec.tasks"),
        ("tasks: [{dependsOn: {name: [b]}}]", "spec.tasks[0].dependsOn.name"),
        ("tasks: [{name: default1}, {}]", "spec.tasks"),
        ("tasks: [{topologyPolicy: restricted}]", "spec.tasks[0].topologyPolicy"),
        ("tasks: [{template: {spec: {hostname: 'a; reboot'}}}]", "spec.tasks[0].template.spec.hostname"),
        ("{plugins: {mpi: [--master=m]}, tasks: [{name: master}]}", "spec.plugins"),
        ("{plugins: {svc: []}, tasks: [{name: worker, replicas: 9000}]}", "spec.tasks"),
        ("{plugins: {tensorflow: []}, tasks: [{name: worker, replicas: 6000}]}", "spec.tasks"),
        (
            "{plugins: {tensorflow: []}, tasks: [{name: ps, replicas: 9000, template: {spec: {hostname: one-for-all}}}]}",
            "spec.tasks",
        ),
        (
            "tasks: [{template: {spec: {containers: [{name: a, image: a, restartPolicy: Never}]}}}]",
            "spec.tasks[0].template.spec.containers[0].restartPolicy",
        ),
    ] {
        assert_eq!(job(spec).problems.iter().map(|problem| &problem.field).collect::<Vec<_>>(), [field], "{spec}");
    }
    assert_eq!(job("{plugins: {svc: []}, tasks: [{name: worker, replicas: 6000}]}").problems, []);
}

#[test]
fn a_huge_job_stored_under_a_looser_schema_is_refused_without_listing_its_hosts() {
    let job = job("{plugins: {svc: []}, tasks: [{replicas: 2147483647}, {replicas: 2147483647}, {replicas: 9}]}");
    assert!(job.problems[0].message.contains("at most 10000"), "{:?}", job.problems);
    assert_eq!(companion(&job, "ConfigMap", "j-svc"), None);
}
