use std::collections::BTreeMap;

use super::*;
use crate::blueprint::{Addition, Containers};

fn env(job: &Blueprint, role: usize, index: u32) -> BTreeMap<String, String> {
    let literal = |(_, addition)| {
        let Addition::Env(variable) = addition else { return None };
        Some((variable["name"].as_str()?.to_owned(), variable["value"].as_str()?.to_owned()))
    };
    wiring(job, role, index).additions.into_iter().filter_map(literal).collect()
}

#[test]
fn several_pytorch_masters_each_get_a_rank_and_other_tasks_none() {
    let job = job("{plugins: {pytorch: []}, \
         tasks: [{name: worker, replicas: 2}, {name: master, replicas: 2}, {name: log, replicas: 1}]}");
    let ranks = [(1, 0), (1, 1), (0, 0), (0, 1)].map(|(role, index)| env(&job, role, index)["RANK"].clone());
    assert_eq!(ranks, ["0", "1", "2", "3"]);
    let logger = env(&job, 2, 0);
    assert_eq!((&*logger["MASTER_ADDR"], &*logger["WORLD_SIZE"], logger.get("RANK")), ("j-master-0.j", "4", None));
}

#[test]
fn pytorch_without_its_master_task_sets_nothing() {
    assert_eq!(env(&job("{plugins: {pytorch: []}, tasks: [{name: worker, replicas: 2}]}"), 0, 0), BTreeMap::new());
}

#[test]
fn a_waiting_worker_goes_on_when_the_master_listens_and_fails_when_it_never_does() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let job = job(&format!(
        "{{plugins: {{pytorch: [--wait-master-enabled, --wait-master-timeout=0, --port={port}]}}, \
          tasks: [{{name: master, replicas: 1}}, {{name: worker, replicas: 1}}]}}"
    ));
    assert_eq!(wiring(&job, 0, 0).init_containers, [(); 0].map(|()| Value::Null));
    let command: Vec<String> =
        serde_json::from_value(wiring(&job, 1, 0).init_containers[0]["command"].clone()).unwrap();
    assert_eq!(command[4], "j-master-0.j");
    let wait = || {
        let mut shell = std::process::Command::new("bash");
        shell.args(&command[1..4]).arg("127.0.0.1").args(&command[5..]).output().unwrap().status.code()
    };
    assert_eq!(wait(), Some(0));
    drop(listener);
    assert_eq!(wait(), Some(1));
}

#[test]
fn tf_config_maps_tasks_to_roles_and_leaves_out_the_rest() {
    let job = job("{plugins: {tensorflow: [--ps=store, --port=5]}, \
         tasks: [{name: store, replicas: 1}, {name: chief}, {name: board, replicas: 2}]}");
    let expected = json!({ "cluster": { "ps": ["j-store-0.j:5"] }, "task": { "type": "board", "index": 1 } });
    assert_eq!(yaml(&env(&job, 2, 1)["TF_CONFIG"]), expected);
}

#[test]
fn a_lone_tensorflow_pod_gets_no_tf_config() {
    assert_eq!(env(&job("{plugins: {tensorflow: []}, tasks: [{name: worker, replicas: 1}]}"), 0, 0), BTreeMap::new());
}

#[test]
fn a_fixed_hostname_shortens_the_lists_to_one_host() {
    let job = job("{plugins: {mpi: []}, \
         tasks: [{name: master, replicas: 1}, {name: worker, replicas: 3, template: {spec: {hostname: w, subdomain: s}}}]}");
    assert_eq!(env(&job, 0, 0)["MPI_HOST"], "w.s");
    let lists = &companion(&job, "ConfigMap", "j-svc").unwrap().body["data"];
    assert_eq!((&lists["worker.host"], &lists["VC_WORKER_NUM"]), (&json!("w.s"), &json!("3")));
}

#[test]
fn svc_arguments_publish_addresses_and_drop_the_network_policy() {
    let job = job("{plugins: {svc: [--publish-not-ready-addresses, --disable-network-policy=true]}, tasks: [{}]}");
    assert_eq!(companion(&job, "Service", "j").unwrap().body["spec"]["publishNotReadyAddresses"], true);
    assert_eq!(companion(&job, "NetworkPolicy", "j"), None);
}

#[test]
fn the_ssh_secret_holds_a_matching_pair_and_is_left_out_without_entropy() {
    let job = job("{plugins: {ssh: [--ssh-port=2222]}, \
         tasks: [{name: a, replicas: 1}, {name: a-b, template: {spec: {subdomain: s}}}]}");
    let files = &companion(&job, "Secret", "j-ssh").unwrap().body["stringData"];
    let key = ssh_key::PrivateKey::from_openssh(files["id_rsa"].as_str().unwrap()).unwrap();
    assert_eq!(files["authorized_keys"], key.public_key().to_openssh().unwrap() + "\n");
    assert_eq!(
        files["config"],
        "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n\
         Host j-a-b-* !*.*\n  HostName %h.s\nHost j-a-b-* j-a-b-*.s\n  Port 2222\n\
         Host j-a-* !*.*\n  HostName %h.j\nHost j-a-* j-a-*.j\n  Port 2222\n"
    );
    assert_eq!(job.parts.companions(&Membership::default()), []);
}

#[test]
fn a_supplied_ssh_key_is_used_and_another_directory_makes_it_readable() {
    let job = job("{plugins: {ssh: [--ssh-private-key=K, --ssh-public-key=P, --ssh-key-file-path=/home/u/.ssh]}, \
         tasks: [{replicas: 1}]}");
    let files = &companion(&job, "Secret", "j-ssh").unwrap().body["stringData"];
    assert_eq!([&files["id_rsa"], &files["id_rsa.pub"], &files["authorized_keys"]], ["K", "P", "P"]);
    assert_eq!(wiring(&job, 0, 0).volumes[0]["secret"]["defaultMode"], 0o644);
}

#[test]
fn ray_workers_join_the_head_whose_service_finds_a_port_of_any_name() {
    let head = "{name: head, replicas: 1, \
                template: {spec: {containers: [{name: head, image: ray, ports: [{containerPort: 8265}]}]}}}";
    let job = job(&format!("{{plugins: {{ray: [--port=7]}}, tasks: [{head}, {{name: worker, replicas: 1}}]}}"));
    let start = Addition::Field("command", json!(["sh", "-c", "ray start --block --address=j-head-0.j:7"]));
    assert_eq!(wiring(&job, 1, 0).additions.pop(), Some((Containers::Named("worker".into()), start)));
    let ports = &companion(&job, "Service", "j-head-svc").unwrap().body["spec"]["ports"];
    assert_eq!(json!([0, 1, 2].map(|port| &ports[port]["targetPort"])), json!(["gcs", 8265, "client-server"]));
}

#[test]
fn the_hccl_rank_is_the_users_annotation_or_variable_or_else_the_position() {
    let rank = |template: &str| {
        let tasks = format!("[{{name: master, replicas: 2}}, {{name: worker, replicas: 2, template: {template}}}]");
        wiring(&job(&format!("{{plugins: {{hcclrank: []}}, tasks: {tasks}}}")), 1, 1)
            .annotations
            .remove("hccl/rankIndex")
    };
    assert_eq!(rank("{}").as_deref(), Some("3"));
    assert_eq!(
        rank("{spec: {containers: [{name: a, image: a, env: [{name: RANK, value: '9'}]}]}}").as_deref(),
        Some("9")
    );
    assert_eq!(rank("{metadata: {annotations: {hccl/rankIndex: '5'}}}"), None);
}

#[test]
fn without_inject_hosts_env_the_hosts_are_only_in_files_and_may_be_more() {
    let job = job("{plugins: {svc: [--inject-hosts-env=false, --disable-network-policy]}, \
         tasks: [{name: worker, replicas: 9000}]}");
    assert_eq!((job.problems.len(), job.warnings.len()), (0, 0));
    let mount = Addition::Mount(json!({ "name": "j-svc", "mountPath": "/etc/volcano" }));
    assert_eq!(wiring(&job, 0, 0).additions, [(Containers::All, mount)]);
    assert_eq!(companion(&job, "ConfigMap", "j-svc").unwrap().body["data"]["VC_WORKER_NUM"], "9000");
    assert_eq!(companion(&job, "NetworkPolicy", "j"), None);
}

#[test]
fn host_variables_that_would_not_fit_a_pod_are_refused_with_the_flag_that_drops_them() {
    let containers: Vec<_> = (0..64).map(|number| json!({ "name": format!("c{number}"), "image": "i" })).collect();
    let mut tasks = vec![json!({}); 300];
    tasks[0] = json!({ "template": { "spec": { "containers": containers } } });
    let problems = |flags: &[&str]| job(&json!({ "plugins": { "svc": flags }, "tasks": tasks }).to_string()).problems;
    assert!(problems(&[])[0].message.contains("--inject-hosts-env=false"));
    assert_eq!(problems(&["--inject-hosts-env=false"]), []);
}
