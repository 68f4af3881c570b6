//! `list`, `status`, and how jobs are named.

use serde_json::Value;
use trainyard_e2e::{Exit, Json, Trainyard, namespace, operator};

use super::{assert_has, job};

#[test]
fn nothing_that_a_pod_says_reaches_the_terminal_as_a_control() {
    let ns = namespace();
    let stored = ns.apply(job("name: j", 2));
    ns.kubelet("j-worker-0").run();
    let hostile = "first\x1b[2J\x1b]0;title\x07\u{9b}\x08\nlast \x1b[31mwords";
    ns.kubelet("j-worker-1").bind("gpu-7").run().exit(Exit::out_of_memory().message(hostile));
    stored.wait_condition("Failed");
    for command in ["status j", "status j -o json", "status j -o yaml", "list", "list -o json", "logs --failed j"] {
        let ended = ns.cli(command, "").exits(0);
        assert!(ended.out.contains("words"), "{command}: {ended:?}");
        assert!(!(ended.out + &ended.err).contains(|it: char| it.is_control() && it != '\n'), "{command}");
    }
    let page = ns.cli("status j", "").exits(0).out;
    assert_has(&page, &["worker-1 OOMKilled (exit 137) gpu-7", "| last words", "ran out of memory", "logs --failed"]);
}

#[test]
fn status_groups_the_replicas_of_a_large_job() {
    let ns = namespace();
    let stored = ns.apply(job("name: j", 20));
    ns.wait_count("pods", 20);
    ns.kubelet("j-worker-3").bind("gpu-1").waiting("ErrImagePull", "not found");
    stored.wait_contains("/status/message", "ErrImagePull");
    assert_has(
        &ns.cli("status j", "").exits(0).out,
        &["0-2,4-19 Pending 19", "3 ErrImagePull 1 replica on gpu-1", "imagePullSecrets"],
    );
    assert_has(&ns.cli("status j --replicas", "").exits(0).out, &["worker-19 Pending"]);
    ns.cli("logs j", "").refuses("has no logs yet: add -f");
    ns.cli("logs j -r ps", "").refuses("no role ps: use one of worker");
    ns.cli("logs j -i 20", "").refuses("no replica 20");
}

#[test]
fn list_selects_by_label_kind_and_namespace_and_watches() {
    let (ns, other) = (namespace(), namespace());
    let labels = format!("labels: {{test: {}}}", ns.name());
    ns.apply(job(&format!("name: a, {labels}"), 1) + "---\n" + &job("name: unlabelled", 1));
    other.apply(job(&format!("name: b, {labels}"), 1));
    let names = |flags: &str| {
        let list: Value = serde_json::from_str(&ns.cli(&format!("list -o json {flags}"), "").exits(0).out).unwrap();
        let mut names: Vec<_> = list.items("/items").iter().map(|job| job.name().to_owned()).collect();
        names.sort();
        names
    };
    assert_eq!(names("pytorchjobs"), ["a", "unlabelled"]);
    assert_eq!(names(&format!("-A -l test={}", ns.name())), ["a", "b"]);
    assert_eq!(names("tfjob,vcjob"), [""; 0]);

    let watch = ns.cli("list --watch", "");
    watch.wait_printed("pytorchjob/a");
    ns.kubelet("a-worker-0").run();
    watch.wait_printed("Running  1/1");
    ns.object("pytorchjob", "a").delete();
    watch.wait_printed("Deleted");
}

#[test]
fn a_name_that_two_kinds_have_needs_its_kind() {
    let ns = namespace();
    let tf = job("name: j", 0).replace("PyTorch", "TF").replace("pytorchRep", "tfRep").replace("pytorch", "tensorflow");
    ns.apply(job("name: j", 1) + "---\n" + &tf.replace("Worker", "Chief").replace("replicas: 0", "replicas: 1"));
    ns.cli("status j", "").refuses("2 jobs are named j: use tfjob/j");
    let job: Value = serde_json::from_str(&ns.cli("status tfjob.kubeflow.org/j -o json", "").exits(0).out).unwrap();
    assert_eq!(job["kind"], "TFJob");
}

#[test]
fn linked_as_a_plugin_it_runs_under_kubectl_and_says_so() {
    let ns = namespace();
    ns.apply(job("name: j", 1));
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(operator::binary().unwrap(), folder.path().join("kubectl-trainyard")).unwrap();
    let mut kubectl = ns.cluster().kubectl();
    kubectl.env("PATH", folder.path()).args(["trainyard", "status", "j", "-n", ns.name()]);
    assert_has(&Trainyard::start(&mut kubectl, "").exits(0).out, &["kubectl trainyard logs -f pytorchjob/j"]);
}

#[test]
fn colour_is_for_those_who_ask() {
    let ns = namespace();
    ns.apply(job("name: j", 1));
    let is_coloured = |variables: &[&str]| {
        let mut command = ns.trainyard();
        command.args(["list", "-n", ns.name()]).env_remove("NO_COLOR").envs(variables.iter().map(|name| (name, "1")));
        Trainyard::start(&mut command, "").exits(0).out.contains('\x1b')
    };
    assert!(is_coloured(&["CLICOLOR_FORCE"]));
    assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn list_survives_a_job_that_is_hard_to_read() {
    let ns = namespace();
    let overflow = "annotations: {trainyard.dev/recovery: 'startTimeout: 18446744073709551615s 1000ms'}";
    ns.apply(job(&format!("name: endless, {overflow}"), 1)).wait_contains("/status/message", "such as 90s");
    let nested = format!("          affinity: {}1{}\n", "{a: ".repeat(200), "}".repeat(200));
    ns.apply(job("name: deep", 1) + &nested);
    assert_has(&ns.cli("list", "").exits(0).out, &["pytorchjob/deep", "pytorchjob/endless Failed"]);
    let watch = ns.cli("list --watch", "");
    watch.wait_printed("pytorchjob/deep");
    ns.apply(job("name: later", 1) + &nested);
    watch.wait_printed("pytorchjob/later");
}
