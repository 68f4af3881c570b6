use super::*;

#[test]
fn an_evaluator_is_only_in_its_own_cluster() {
    let job = job(&TF_JOB, "{ps: 1, Worker: 1, Evaluator: 1, Chief: 0}", "");
    assert_snapshot!(job.env("Worker", 0), @r#"TF_CONFIG={"cluster":{"ps":["j-ps-0.ns.svc:2222"],"worker":["j-worker-0.ns.svc:2222"]},"task":{"type":"worker","index":0},"environment":"cloud"}"#);
    assert!(job.env("Evaluator", 0).contains(r#"{"evaluator":["j-evaluator-0.ns.svc:2222"],"ps":"#));
}

#[test]
fn an_address_has_the_cluster_domain_and_its_own_roles_port() {
    let container = "{name: tensorflow, image: i, ports: [{name: tfjob-port, containerPort: 7}]}";
    let mut job =
        job(&TF_JOB, &format!("{{Worker: 1, PS: {{template: {{spec: {{containers: [{container}]}}}}}}}}"), "");
    job.settings.cluster_domain = Some("test".into());
    assert!(job.env("PS", 0).contains(r#"{"ps":["j-ps-0.ns.svc.test:7"],"worker":["j-worker-0.ns.svc.test:2222"]}"#));
}

#[test]
fn a_lone_replica_gets_no_config() {
    assert_eq!(job(&TF_JOB, "{Worker: 1, PS: 0, Board: 1}", "").env("Worker", 0), "");
}

#[test]
fn in_a_sparse_cluster_every_task_is_at_its_own_index_and_knows_every_server() {
    let job = job(&TF_JOB, "{Chief: 1, PS: 2, Worker: 2}", "enableDynamicWorker: true");
    let configs = [("Worker", 1), ("PS", 1), ("Chief", 0)].map(|(role, index)| job.env(role, index));
    assert_snapshot!(configs.join("\n").replace(".ns.svc:2222", ""), @r#"
    TF_CONFIG={"cluster":{"worker":{"1":"j-worker-1"},"ps":["j-ps-0","j-ps-1"]},"task":{"type":"worker","index":1}}
    TF_CONFIG={"cluster":{"worker":{},"ps":["j-ps-0","j-ps-1"]},"task":{"type":"ps","index":1}}
    TF_CONFIG={"cluster":{"worker":{},"ps":["j-ps-0","j-ps-1"],"chief":["j-chief-0"]},"task":{"type":"chief","index":0}}
    "#);
}

#[test]
fn servers_serve_and_so_do_workers_under_a_chief_that_has_servers() {
    let serving = |roles| {
        let roles = job(&TF_JOB, roles, "").blueprint().roles;
        roles
            .into_iter()
            .filter(|role| role.purpose == Purpose::Serve)
            .map(|role| role.name)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(serving("{PS: 1, Worker: 2}"), "PS");
    assert_eq!(serving("{Chief: 1, Worker: 2}"), "");
    assert_eq!(serving("{Chief: 1, PS: 1, Worker: 2, Evaluator: 1}"), "PS Worker");
    assert_eq!(serving("{PS: 1}"), "");
}

#[test]
fn dynamic_workers_keep_only_their_retries_and_permanent_exit_codes_unless_the_job_recovers() {
    let reasons = |policy: &str, rest: &str| {
        let roles = format!("{{Chief: 1, Worker: {{restartPolicy: {policy}}}}}");
        let table = job(&TF_JOB, &roles, &format!("enableDynamicWorker: true, {rest}")).blueprint().rules;
        table.into_iter().filter(|rule| rule.role == Some(1)).map(|rule| rule.reason).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(reasons("Never", ""), "");
    assert_eq!(reasons("OnFailure", ""), "ReplicaFailed");
    assert_eq!(reasons("ExitCode", ""), "PermanentExitCode ReplicaFailed");
    assert_eq!(reasons("Never", "runPolicy: {recovery: {}}"), "ReplicaFailed ReplicaDisrupted ReplicaDisrupted");
}
