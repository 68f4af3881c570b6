use std::process::Command;

use super::*;

fn worker(name: &str, running: bool) -> LivePod<'_> {
    LivePod { role: 0, index: 0, name, running }
}

fn with_workers(template: &Value, rest: &str) -> Job {
    job(&MPI_JOB, &json!({ "Launcher": 1, "Worker": { "replicas": 1, "template": template } }).to_string(), rest)
}

fn file(job: &Job, name: &str, pods: &[LivePod<'_>]) -> String {
    job.companion("ConfigMap", pods).body["data"][name].as_str().unwrap().to_owned()
}

fn run(script: &str, arguments: &[&str]) -> String {
    let output = Command::new("sh").args(["-c", script, "script"]).args(arguments).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// The arguments with which the exec script calls kubectl.
fn kubectl_arguments(job: &Job) -> String {
    let script = file(job, "kubexec.sh", &[]).replace("/opt/kube/kubectl", "printf '<%s>'");
    run(&script, &["j-worker-0", "orted", "-x $HOME"])
}

#[test]
fn the_launcher_waits_for_every_worker_and_is_set_up_for_each_mpi() {
    let job = job(&MPI_JOB, "{Launcher: {}, Worker: 3}", "");
    assert_eq!(job.blueprint().roles[1].start_after.needs, [Need { role: 0, ready: 3 }]);
    assert_snapshot!(job.env("Launcher", 0), @"
    OMPI_MCA_plm_rsh_agent=/etc/mpi/kubexec.sh
    OMPI_MCA_orte_default_hostfile=/etc/mpi/hostfile
    PRTE_MCA_plm_ssh_agent=/etc/mpi/kubexec.sh
    PRTE_MCA_prte_default_hostfile=/etc/mpi/hostfile
    OMPI_MCA_plm_rsh_no_tree_spawn=1
    PRTE_MCA_plm_ssh_no_tree_spawn=1
    NVIDIA_VISIBLE_DEVICES=
    NVIDIA_DRIVER_CAPABILITIES=
    I_MPI_HYDRA_BOOTSTRAP=rsh
    I_MPI_HYDRA_BOOTSTRAP_EXEC=/etc/mpi/kubexec.sh
    ");
}

#[test]
fn a_launcher_with_gpus_is_the_first_host() {
    let container = "{name: l, image: i, resources: {limits: {amd.com/gpu: 1}}}";
    let roles = format!("{{Worker: 2, Launcher: {{template: {{spec: {{containers: [{container}]}}}}}}}}");
    let job = job(&MPI_JOB, &roles, "slotsPerWorker: 2");
    let pods = [worker("j-worker-0", false), worker("j-worker-1", true)];
    assert_eq!(file(&job, "hostfile", &pods), "j-launcher slots=2\nj-worker-0 slots=2\nj-worker-1 slots=2\n");
    assert_eq!(run(&file(&job, "discover_hosts.sh", &pods), &[]), "j-launcher:2\nj-worker-1:2\n");
    assert!(!job.env("Launcher", 0).contains("NVIDIA"));
}

#[test]
fn ranks_run_in_the_named_container_else_the_default_else_mpi_else_the_first() {
    let template = |names: &[&str], default: &str| {
        let containers: Vec<_> = names.iter().map(|name| json!({ "name": name, "image": "i" })).collect();
        let annotations = json!({ "kubectl.kubernetes.io/default-container": default });
        json!({ "metadata": { "annotations": annotations }, "spec": { "containers": containers } })
    };
    for (names, default, rest, target) in [
        (&["a", "mpi", "b", "c"][..], "b", "mainContainer: c", "c"),
        (&["a", "mpi", "b"], "b", "", "b"),
        (&["a", "mpi"], "", "", "mpi"),
        (&["a", "b"], "", "", "a"),
    ] {
        let job = with_workers(&template(names, default), rest);
        let expected = format!("<exec><j-worker-0><--container><{target}><--></bin/sh><-c><orted -x $HOME>");
        assert_eq!(kubectl_arguments(&job), expected);
        let kept_alive = (Containers::Named(target.into()), Addition::Field("command", json!(["sleep"])));
        assert!(job.wiring("Worker", 0).additions.contains(&kept_alive));
    }
}

#[test]
fn a_container_name_never_becomes_shell() {
    let name = "a'; echo $(echo b) \"";
    let job = with_workers(&json!({ "spec": { "containers": [{ "name": name, "image": "i" }] } }), "");
    assert!(kubectl_arguments(&job).contains(&format!("<--container><{name}><-->")));
}

#[test]
fn a_worker_with_a_command_keeps_it() {
    let job = with_workers(&json!({ "spec": { "containers": [{ "name": "w", "image": "i", "command": ["c"] }] } }), "");
    assert!(!job.wiring("Worker", 0).additions.iter().any(|(_, addition)| matches!(addition, Addition::Field(..))));
}

#[test]
fn the_launcher_may_exec_only_into_live_workers() {
    let job = job(&MPI_JOB, "{Launcher: 1, Worker: 2}", "");
    let launcher = LivePod { role: 1, ..worker("j-launcher", true) };
    let rules = &job.companion("Role", &[worker("j-worker-1", false), launcher]).body["rules"];
    assert_eq!(rules[1]["resourceNames"], json!(["j-worker-1"]));
    assert!(!job.companion("Role", &[launcher]).body.to_string().contains("exec"));
    assert_eq!(job.companion("Role", &[]).body["rules"], json!([]));
}

#[test]
fn an_account_that_the_user_names_is_bound_and_never_taken_over() {
    let roles = "Launcher: {template: {spec: {serviceAccountName: mine, containers: [{name: l, image: i}]}}}";
    let job = job(&MPI_JOB, roles, "");
    let account = job.companion("ServiceAccount", &[]);
    assert_eq!((account.name.as_str(), account.update_policy), ("mine", UpdatePolicy::IfMissing));
    assert_eq!(job.companion("RoleBinding", &[]).body["subjects"][0]["name"], "mine");
}

#[test]
fn the_run_policys_clean_up_wins_over_the_specs() {
    let cleanup = |rest| job(&MPI_JOB, "{Launcher: 1}", rest).blueprint().roles[0].cleanup;
    assert_eq!(cleanup(""), Cleanup::Stop);
    assert_eq!(cleanup("cleanPodPolicy: All"), Cleanup::DeleteAll);
    assert_eq!(cleanup("cleanPodPolicy: All, runPolicy: {cleanPodPolicy: None}"), Cleanup::Keep);
}

#[test]
fn host_lists_too_long_for_a_config_map_are_refused() {
    let mut job = job(&MPI_JOB, "{Launcher: 1, Worker: 9999}", "");
    assert_eq!(job.blueprint().problems, []);
    job.name = "j".repeat(50);
    assert!(job.blueprint().problems[0].message.contains("would not fit a ConfigMap"));
}

#[test]
fn a_name_with_a_dot_is_valid_and_open_mpi_5_is_told_to_keep_it_whole() {
    let dotted = Job { name: "v1.5".into(), ..job(&MPI_JOB, "{Launcher: 1, Worker: 1}", "") };
    assert_eq!(dotted.blueprint().problems, []);
    assert!(dotted.env("Launcher", 0).contains("PRTE_MCA_prte_keep_fqdn_hostnames=1"));
}
