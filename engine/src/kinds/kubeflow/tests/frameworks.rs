use super::*;

#[test]
fn a_pytorch_worker_follows_its_master_and_the_world_counts_processes() {
    assert_snapshot!(job(&PYTORCH_JOB, "{Master: 1, Worker: 3}", "nprocPerNode: '2'").env("Worker", 2), @"
    PYTHONUNBUFFERED=1
    MASTER_PORT=23456
    PET_MASTER_PORT=23456
    MASTER_ADDR=j-master-0
    PET_MASTER_ADDR=j-master-0
    WORLD_SIZE=8
    RANK=3
    PET_NODE_RANK=3
    PET_NPROC_PER_NODE=2
    PET_NNODES=4
    ");
}

#[test]
fn an_elastic_worker_gets_the_rendezvous_and_no_rank() {
    let policy = "elasticPolicy: {minReplicas: 1, maxReplicas: 5, maxRestarts: 0, nProcPerNode: 2, rdzvBackend: etcd, \
                  rdzvHost: h, rdzvPort: 9, rdzvId: x, rdzvConf: [{key: a, value: b}, {}, {key: c}], standalone: true}";
    assert_snapshot!(job(&PYTORCH_JOB, "{Worker: 2}", policy).env("Worker", 1), @"
    PYTHONUNBUFFERED=1
    PET_RDZV_ENDPOINT=h:9
    PET_RDZV_BACKEND=etcd
    PET_NNODES=1:5
    PET_MAX_RESTARTS=0
    PET_NPROC_PER_NODE=2
    PET_RDZV_ID=x
    PET_RDZV_CONF=a=b,c=
    PET_STANDALONE=1
    ");
}

#[test]
fn a_missing_elastic_bound_is_the_other_or_the_number_of_workers() {
    for (policy, nodes) in [("rdzvConf: []", "2:2"), ("minReplicas: 1", "1:1"), ("maxReplicas: 4", "4:4")] {
        let env = job(&PYTORCH_JOB, "{Worker: 2}", &format!("elasticPolicy: {{{policy}}}")).env("Worker", 0);
        assert!(env.ends_with(&format!("PET_NNODES={nodes}")), "{env}");
    }
}

#[test]
fn only_a_flag_gives_pytorch_workers_an_init_container() {
    let mut job = job(&PYTORCH_JOB, "{Master: 1, Worker: 1}", "");
    assert!(job.wiring("Worker", 0).init_containers.is_empty());

    job.settings.pytorch_init_image = Some("box".into());
    assert_eq!(job.wiring("Worker", 0).init_containers[0]["image"], "box");
    assert!(job.wiring("Master", 0).init_containers.is_empty());

    let template = "- {name: w, image: {{.InitContainerImage}}, args: [{{ .MasterAddr }}, '{{.MaxTries}}']}";
    job.settings.pytorch_init_template = Some(template.into());
    let expected = json!({ "name": "w", "image": "box", "args": ["j-master-0", "100"] });
    assert_eq!(job.wiring("Worker", 0).init_containers, [expected]);
}

#[test]
fn a_bad_init_template_holds_the_job_and_names_the_fix() {
    let mut job = job(&PYTORCH_JOB, "{Master: 1, Worker: 1}", "");
    for (template, fix) in [("{{.Port}}", "use one of .MasterAddr"), ("{{.Max", "close it"), ("a: b", "a YAML list")] {
        job.settings.pytorch_init_template = Some(template.into());
        assert!(job.blueprint().obstacle.unwrap().contains(fix), "{template}");
    }
}

#[test]
fn xgboost_lists_its_workers_only_if_it_has_some() {
    assert_snapshot!(job(&XGBOOST_JOB, "{Master: 1, Worker: 2}", "").env("Worker", 0), @"
    MASTER_PORT=9999
    MASTER_ADDR=j-master-0
    WORLD_SIZE=3
    RANK=1
    PYTHONUNBUFFERED=1
    WORKER_PORT=9999
    WORKER_ADDRS=j-worker-0,j-worker-1
    ");
    assert!(!job(&XGBOOST_JOB, "{Master: 1, Worker: 0}", "").env("Master", 0).contains("WORKER"));
}

#[test]
fn jax_workers_meet_at_the_first() {
    assert_snapshot!(job(&JAX_JOB, "{Worker: 3}", "").env("Worker", 2), @"
    PYTHONUNBUFFERED=1
    COORDINATOR_PORT=6666
    COORDINATOR_ADDRESS=j-worker-0
    NUM_PROCESSES=3
    PROCESS_ID=2
    ");
}

#[test]
fn paddles_leader_gets_its_own_address_and_the_others_its_name() {
    let servers = job(&PADDLE_JOB, "{Master: 2, Worker: 1}", "");
    assert_snapshot!(servers.env("Master", 0), @r#"
    PYTHONUNBUFFERED=1
    PADDLE_JOB_ID=j
    PADDLE_NNODES=3
    POD_IP_DUMMY={"fieldRef":{"fieldPath":"status.podIP"}}
    PADDLE_MASTER=$(POD_IP_DUMMY):36543
    PADDLE_SERVER_NUM=1
    "#);
    assert!(servers.env("Worker", 0).ends_with("PADDLE_MASTER=j-master-0:36543\nPADDLE_TRAINER_NUM=1"));
    assert!(job(&PADDLE_JOB, "{Worker: 2}", "").env("Worker", 1).ends_with("PADDLE_MASTER=j-worker-0:36543"));
}
