use super::*;

#[test]
fn the_leading_role_decides_and_has_the_log() {
    let cases = [
        (job(&TF_JOB, "{Worker: 2, PS: 1}", ""), "Worker", Count::First, &["j-worker-0"][..]),
        (job(&TF_JOB, "{worker: 2}", "successPolicy: AllWorkers"), "Worker", Count::All, &["j-worker-0"]),
        (job(&TF_JOB, "{Worker: 2, master: 1}", ""), "Master", Count::All, &["j-master-0"]),
        (job(&TF_JOB, "{Worker: 2, Chief: 0}", ""), "Worker", Count::First, &["j-worker-0"]),
        (job(&PYTORCH_JOB, "{Worker: 2}", ""), "Worker", Count::All, &["j-worker-0"]),
        (job(&PYTORCH_JOB, "{Worker: 2}", "elasticPolicy: {}"), "Worker", Count::AtLeast(1), &["j-worker-0"]),
        (job(&PYTORCH_JOB, "{Worker: 2, Master: 1}", "elasticPolicy: {}"), "Master", Count::All, &["j-master-0"]),
        (job(&XGBOOST_JOB, "{Worker: 2, Master: {}}", ""), "Master", Count::All, &["j-master-0"]),
        (job(&JAX_JOB, "{Worker: 2}", ""), "Worker", Count::All, &["j-worker-0"]),
        (job(&PADDLE_JOB, "{Worker: 2}", ""), "Worker", Count::All, &["j-worker-0"]),
        (job(&PADDLE_JOB, "{Worker: 2, Master: 2}", ""), "Master", Count::All, &["j-master-0", "j-master-1"]),
        (job(&MPI_JOB, "{Worker: 2, Launcher: 1}", ""), "Launcher", Count::All, &["j-launcher"]),
    ];
    for (job, leader, count, primaries) in cases {
        assert_eq!(job.blueprint().problems, [], "{}", job.spec);
        assert_eq!(job.success(), (Some(leader.to_owned()), count), "{}", job.spec);
        assert_eq!(job.primaries(), primaries, "{}", job.spec);
    }
}

#[test]
fn a_service_names_every_port_once_and_keeps_its_protocol() {
    let ports = "[{containerPort: 80}, {containerPort: 80, protocol: UDP}, {containerPort: 6666}, \
                 {containerPort: 9100}, {name: metrics, containerPort: 9100}]";
    let roles = format!("Worker: {{template: {{spec: {{containers: [{{name: jax, image: i, ports: {ports}}}]}}}}}}");
    let service = job(&JAX_JOB, &roles, "").blueprint().parts.service(0, 0);
    let expected = json!([
        { "name": "metrics", "port": 9100, "protocol": "TCP" },
        { "name": "jaxjob-port", "port": 6666, "protocol": "TCP" },
        { "name": "unnamed-tcp-port-80", "port": 80, "protocol": "TCP" },
        { "name": "unnamed-udp-port-80", "port": 80, "protocol": "UDP" },
    ]);
    assert_eq!(service["spec"]["ports"], expected);
    assert_eq!(service["spec"]["publishNotReadyAddresses"], true);
}

#[test]
fn a_restart_policy_in_the_template_draws_a_warning_and_the_kinds_default_holds() {
    let roles =
        "Worker: {restartPolicy: '', template: {spec: {restartPolicy: Never, containers: [{name: paddle, image: i}]}}}";
    let blueprint = job(&PADDLE_JOB, roles, "").blueprint();
    assert_eq!(blueprint.problems, []);
    assert_eq!(blueprint.warnings[0].0, "SetPodTemplateRestartPolicy");
    assert_eq!(blueprint.roles[0].pod_restart_policy, Some("OnFailure"));
}

#[test]
fn only_what_hides_the_set_of_pods_stops_a_job_that_has_some() {
    let severities = |job: Job| job.blueprint().problems.iter().map(|problem| problem.severity).collect::<Vec<_>>();
    let typos = "successPolicy: All, runPolicy: {cleanPodPolicy: Non, backoffLimit: -1}";
    assert_eq!(severities(job(&TF_JOB, "Worker: {restartPolicy: never}", typos)), [Severity::Setting; 4]);
    let long = Job { name: "a".repeat(58), ..job(&MPI_JOB, "{Launcher: 1, Worker: 1}", "mainContainer: none") };
    assert_eq!(severities(long), [Severity::Setting; 2]);
    assert_eq!(severities(job(&TF_JOB, "{Worker: -1}", "")), [Severity::Shape]);
    assert_eq!(severities(job(&TF_JOB, "{Worker: 1, worker: 1}", "")), [Severity::Shape]);
}

#[test]
fn a_huge_job_is_refused_and_costs_no_more_than_one_at_the_limit() {
    assert_eq!(job(&PADDLE_JOB, "{Master: 1, Worker: 9999}", "").blueprint().problems, []);
    let blueprint = job(&PADDLE_JOB, "{Master: 2147483647, Worker: 2147483647}", "").blueprint();
    assert_eq!(blueprint.problems[0].message, "use at most 10000 replicas in all");
    assert_eq!(blueprint.roles.iter().map(|role| role.replicas).sum::<u32>(), 10_000);
}

#[test]
fn a_job_without_replicas_says_so() {
    assert!(job(&JAX_JOB, "{Worker: 0}", "").blueprint().obstacle.unwrap().contains("no replicas"));
}

#[test]
fn the_largest_job_accepted_has_variables_just_under_the_kernels_limit() {
    let cases = [
        (&TF_JOB, "Evaluator: 1, Chief: 1, Worker", "", "Evaluator"),
        (&TF_JOB, "Worker: 1, PS", "enableDynamicWorker: true", "Worker"),
        (&XGBOOST_JOB, "Master: 1, Worker", "", "Master"),
    ];
    for (kind, roles, rest, observer) in cases {
        let sized = |replicas: u32| job(kind, &format!("{{{roles}: {replicas}}}"), rest);
        let candidates: Vec<u32> = (1..9990).collect();
        let largest = candidates[candidates.partition_point(|&size| sized(size).blueprint().problems.is_empty()) - 1];
        let longest = sized(largest).env(observer, 0).lines().map(str::len).max().unwrap();
        assert!((127 * 1024..128 * 1024).contains(&longest), "{roles}: {longest}");
        assert!(sized(largest + 1).blueprint().problems[0].message.contains("under 128 KiB"));
    }
    assert_eq!(job(&TF_JOB, "{PS: 2, Worker: 9998}", "enableDynamicWorker: true").blueprint().problems, []);
}

#[test]
fn a_container_that_restarts_by_itself_is_refused_where_the_whole_job_must_restart() {
    let roles = "Worker: {template: {spec: {containers: [{name: pytorch, image: i, restartPolicy: OnFailure}], \
                 initContainers: [{name: proxy, image: i, restartPolicy: Always}]}}}";
    assert_eq!(job(&PYTORCH_JOB, roles, "").blueprint().problems, []);
    let problems = job(&PYTORCH_JOB, roles, "runPolicy: {recovery: {restart: Job}}").blueprint().problems;
    let [problem] = &problems[..] else { panic!("{problems:?}") };
    assert_eq!(problem.field, "spec.pytorchReplicaSpecs.Worker.template.spec.containers[0].restartPolicy");
    assert_eq!(problem.severity, Severity::Setting);
}
