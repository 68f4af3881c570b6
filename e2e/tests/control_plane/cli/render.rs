//! `render`, held to the real API server and operator.

use std::fs;
use std::process::Command;

use serde_json::Value;
use trainyard_e2e::{Json, Trainyard, namespace, operator};

use super::{assert_has, examples, job};

fn offline(arguments: &[&str], input: &str) -> Trainyard {
    Trainyard::start(Command::new(operator::binary().unwrap()).env("KUBECONFIG", "absent").args(arguments), input)
}

fn rendered(arguments: &[&str], input: &str) -> Vec<Value> {
    let list = offline(&[&["render", "-o", "json"], arguments].concat(), input).exits(0).out;
    serde_json::from_str::<Value>(&list).unwrap().items("/items").to_vec()
}

#[test]
fn render_prints_the_pods_that_the_operator_makes_and_those_it_holds_back() {
    let ns = namespace();
    let objects = rendered(&["-n", ns.name(), "-f", "-"], &examples());
    ns.apply(examples());
    let (held_back, pods): (Vec<_>, Vec<_>) = (objects.iter().filter(|object| object["kind"] == "Pod"))
        .partition(|pod| ["-launcher", "-runner"].iter().any(|end| pod.name().ends_with(end)));
    assert_eq!(held_back.len(), 2);
    // Volcano's pods depend on whether the cluster has its scheduler.
    for pod in pods.into_iter().filter(|pod| pod.text("/metadata/ownerReferences/0/kind") != "Job") {
        let made = ns.pod(pod.name()).wait_exists();
        assert_eq!(made.at("/metadata/labels"), pod.at("/metadata/labels"));
        for variable in pod.items("/spec/containers/0/env").iter().filter(|variable| variable["value"] != "") {
            let name = variable.text("/name");
            assert_eq!(made.env(name), pod.env(name), "{name} of {}", pod.name());
        }
    }
    let secret = objects.iter().find(|object| object["kind"] == "Secret").unwrap();
    assert_has(&secret.to_string(), &[r#""id_rsa":"(generated when the job starts)""#]);
}

#[test]
fn render_and_the_api_server_agree_on_what_is_valid() {
    let ns = namespace();
    let edits = [
        ("image:", "resources: {limits: {cpu: 0.5, nvidia.com/gpu: 1}}, image:", true),
        ("image:", "env: null, image:", true),
        ("image:", "resources: {limits: {memory: 1GB}}, image:", false),
        ("image:", "env: [{name: A, value: 1}], image:", false),
        ("image:", "imag:", false),
        ("'train:1'", "''", false),
        ("name: pytorch", "name: main", false),
        ("Never", "Sometimes", false),
        ("Worker", "Wroker", false),
        ("replicas: 1", "replicas: 10001", false),
        ("name: j", "name: 1j", false),
        ("name: j", "name: j, labels: {a: b c}", false),
        ("name: j", "name: j, labels: {a b: c}", false),
        ("name: j", "name: j, labels: {Example.com/a: c}", false),
        ("name: j", "name: j, labels: {example.com/A_b: c}, annotations: {Example.com/a: b c}", true),
        ("name: j", "name: j, annotations: {a/b/c: d}", false),
        ("name: j", "name: j, namespace: My_Team", false),
        ("spec:\n", "spec:\n  runPolicy: {recovery: {startTimeout: soon}}\n", false),
    ];
    for (from, to, is_valid) in edits {
        let manifest = job("name: j", 1).replacen(from, to, 1);
        let ended = offline(&["render", "-q", "-f", "-"], &manifest).end();
        assert_eq!(ended.code == 0, is_valid, "{to}: {}", ended.err);
        let object = serde_saphyr::from_str(&manifest).unwrap();
        let path =
            format!("/apis/kubeflow.org/v1/namespaces/{}/pytorchjobs?dryRun=All&fieldValidation=Strict", ns.name());
        assert_eq!(ns.cluster().api().post(&path, &object).is_ok(), is_valid, "{to}");
    }
}

#[test]
fn a_folder_gives_its_manifests_and_with_r_those_below() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("below")).unwrap();
    for (file, name) in [("b.yml", "b"), ("a.yaml", "a"), ("c.txt", "c"), ("below/d.yaml", "d")] {
        fs::write(folder.path().join(file), job(&format!("name: {name}"), 1)).unwrap();
    }
    let pods = |flag| {
        let objects = rendered(&[flag, folder.path().to_str().unwrap()], "");
        objects.iter().filter(|object| object["kind"] == "Pod").map(|pod| pod.name().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(pods("-f"), ["a-worker-0", "b-worker-0"]);
    assert_eq!(pods("-Rf"), ["a-worker-0", "b-worker-0", "d-worker-0"]);
    offline(&["render", "-f", "absent.yaml"], "").refuses("cannot read absent.yaml");
    offline(&["render", "-f", "-"], "# nothing").refuses("no training job in standard input");
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = offline(&["completion", "bash"], "").exits(0).out;
    let ask =
        r#"COMP_WORDS=(trainyard logs --fai); COMP_CWORD=2; _trainyard trainyard --fai logs; echo "${COMPREPLY[@]}""#;
    assert_eq!(Trainyard::start(&mut Command::new("bash"), script + ask).exits(0).out, "--failed\n");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    // Each prints more than a pipe holds.
    for command in ["crds", "render -f -"] {
        let mut bash = Command::new("bash");
        bash.args(["-o", "pipefail", "-c", &format!(r#""$0" {command} | true"#)]).arg(operator::binary().unwrap());
        assert_eq!(Trainyard::start(&mut bash, job("name: j", 1000)).exits(141).err, "");
    }
}

#[test]
fn the_manifests_that_need_gpus_are_accepted() {
    let read = |file| std::fs::read_to_string(trainyard_e2e::repository().join(file)).unwrap();
    let first_block = |page| read(page).split("```yaml\n").nth(1).unwrap().split("```").next().unwrap().to_owned();
    for manifest in [first_block("README.md"), first_block("docs/kubeflow.md"), read("examples/pytorch/gpu.yaml")] {
        let ns = namespace();
        ns.cli("run -d -f -", manifest).exits(0);
        let pods = ns.wait_count("pods", 2);
        assert!(
            pods.iter().all(|pod| pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"].is_string())
        );
    }
}
