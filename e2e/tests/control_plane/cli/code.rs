//! The snapshot of code that goes with a job. Unpacking it needs real pods, so that is tested on the node tier.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use tempfile::TempDir;
use trainyard_e2e::{Ban, Json, Namespace, Trainyard, Webhook, eventually, namespace};

use super::{assert_has, examples, job};

pub fn project(script: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("train.py"), script).unwrap();
    folder
}

pub fn run_in(ns: &Namespace, folder: &TempDir, arguments: &str) -> Trainyard {
    Trainyard::start(ns.trainyard().current_dir(folder).args(["run", "-n", ns.name()]).args(arguments.split(' ')), "")
}

/// A project that takes two Secrets.
fn large_project() -> TempDir {
    let (folder, mut noise) = (project(""), vec![0; 3 << 19]);
    getrandom::fill(&mut noise).unwrap();
    fs::write(folder.path().join("vocabulary"), noise).unwrap();
    folder
}

fn secrets_of(pod: &Value) -> Vec<String> {
    let sources = pod.items("/spec/volumes").iter().flat_map(|volume| volume.items("/projected/sources"));
    sources.map(|source| source.text("/secret/name").to_owned()).filter(|name| !name.is_empty()).collect()
}

#[test]
fn an_editor_s_job_owns_its_code_and_takes_it_along_when_it_goes() {
    let (ns, folder) = (namespace(), large_project());
    let mut run = ns.trainyard();
    run.env("KUBECONFIG", ns.editor()).current_dir(&folder).args("run -d --name j --image i -- x".split(' '));
    assert_has(&Trainyard::start(&mut run, "").exits(0).err, &["pytorchjob/j created code sent: 2 files, 1.6 MiB"]);
    let (job, secrets) = (ns.object("pytorchjob", "j"), ns.wait_count("secrets", 2));
    let owner = json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "j", "uid": job.get().uid()});
    for secret in secrets {
        assert_eq!((secret.at("/metadata/ownerReferences"), &secret["immutable"]), (&json!([owner]), &json!(true)));
    }
    assert_eq!(secrets_of(&ns.pod("j-master-0").wait_exists()), ns.names("secrets"));
    job.delete();
    ns.wait_count("secrets", 0);
}

#[test]
fn a_run_that_cannot_store_all_its_code_leaves_nothing() {
    let (ns, folder) = (namespace(), large_project());
    ns.kubectl(&["create", "quota", "one", "--hard=secrets=1"]);
    ns.object("resourcequota", "one").wait_for("/status/used/secrets", "0");
    let err = run_in(&ns, &folder, "--name s --sweep A=1,2 --image i -- x").exits(2).err;
    assert_has(&err, &["pytorchjob/s-1 deleted again", "cannot store the code in a Secret", "exceeded quota"]);
    for kind in ["pytorchjobs", "pods", "secrets"] {
        ns.wait_count(kind, 0);
    }
}

#[test]
fn ctrl_c_while_a_job_is_being_created_leaves_no_job_without_its_code() {
    let (ns, folder) = (namespace(), project(""));
    let webhook = Webhook::install(&ns, &["pytorchjobs"]);
    webhook.delay(Duration::from_secs(2));
    let run = run_in(&ns, &folder, "-d --name s --sweep A=1,2,3 --image i -- x");
    eventually("three dry runs and the first create", || {
        ensure!(webhook.calls() > 3);
        Ok(())
    });
    assert_has(&run.interrupt().err, &["pytorchjob/s-0 deleted again"]);
    ns.wait_count("pytorchjobs", 0);
}

#[test]
fn a_job_that_waits_keeps_its_code_if_its_new_code_cannot_be_stored() {
    let (ns, arguments) = (namespace(), "-d --name j --image i -- x");
    run_in(&ns, &project("a"), arguments).exits(0);
    let before = ns.object("pytorchjob", "j").get();
    ns.kubectl(&["create", "quota", "two", "--hard=secrets=2"]);
    ns.object("resourcequota", "two").wait_for("/status/used/secrets", "1");
    run_in(&ns, &large_project(), arguments).refuses("exceeded quota");
    assert_eq!(ns.object("pytorchjob", "j").get()["spec"], before["spec"]);
}

#[test]
fn replace_deletes_nothing_if_the_code_would_be_refused() {
    let ns = namespace();
    let before = ns.apply(job("name: j", 1)).get();
    Ban { operation: "CREATE", resource: "secrets", reason: "Forbidden", probe: &["create", "secret", "generic", "s"] }
        .impose(&ns);
    run_in(&ns, &project(""), "--name j --replace --image i -- x").refuses("cannot store the code in a Secret");
    assert_eq!(ns.object("pytorchjob", "j").get()["metadata"]["uid"], before.uid());
    run_in(&ns, &project(""), "-d --no-code --image i -- x").exits(0);
}

#[test]
fn a_named_job_is_followed_only_with_the_same_code_which_is_sent_again_if_it_is_missing() {
    let (ns, arguments) = (namespace(), "-d --name j --image i -- x");
    run_in(&ns, &project("a"), arguments).exits(0);
    ns.kubelet("j-master-0").run();
    let (first, sent) = (ns.object("pytorchjob", "j").wait_condition("Running"), ns.names("secrets"));
    assert_has(&run_in(&ns, &project("a"), arguments).exits(0).err, &["is already under way"]);
    // This is what a run leaves that is killed between its two writes.
    ns.object("secret", &sent[0]).delete();
    run_in(&ns, &project("a"), arguments).exits(0);
    assert_eq!(ns.names("secrets"), sent);
    run_in(&ns, &project("b"), arguments).refuses("under way with another version of the code: add --replace");

    run_in(&ns, &project("a"), &format!("--replace {arguments}")).exits(0);
    assert_ne!(ns.object("pytorchjob", "j").get().uid(), first.uid());
    let wanted = secrets_of(&ns.pod("j-master-0").wait_exists());
    assert_ne!(wanted, sent);
    ns.wait_names("secrets", &[&wanted[0]]);
}

#[test]
fn every_kind_s_pods_can_have_code_and_the_server_accepts_them() {
    let (ns, folder) = (namespace(), project(""));
    let arguments = format!("-f - --code {}", folder.path().display());
    let rendered: Value = ns.cli(&format!("render -o json {arguments}"), examples()).exits(0).out.parse().unwrap();
    let pods: Vec<_> = rendered.items("/items").iter().filter(|object| object["kind"] == "Pod").collect();
    assert!(pods.len() > 16 && pods.iter().all(|pod| pod.at("/spec/containers/0/workingDir") == "/workspace"));

    ns.cli(&format!("run -d {arguments}"), examples()).exits(0);
    let code: Vec<_> = ns.names("secrets").into_iter().filter(|name| name.starts_with("trainyard-code")).collect();
    assert_eq!(ns.object("secret", &code[0]).get().items("/metadata/ownerReferences").len(), 8);
    for pod in ["xgboost-worker-0", "volcano-mpi-worker-0", "dask-scheduler"] {
        assert_eq!(secrets_of(&ns.pod(pod).wait_exists()), code, "{pod}");
    }
}

#[test]
fn the_manifest_that_render_prints_makes_the_same_job() {
    let (ns, folder) = (namespace(), project("a"));
    let flags = "--name j --nodes 2 --gpus 2 --env A=no --env B=0755 --retries 1 --image i -- x $(A)";
    let rendered = ns.cli(&format!("render {flags}"), "").exits(0);
    assert_has(&rendered.err, &["send it with `trainyard run -f FILE --code .`"]);
    run_in(&ns, &folder, &format!("-d {flags}")).exits(0);
    let again = ns.cli(&format!("run -d -f - --code {}", folder.path().display()), rendered.out).exits(0);
    assert_has(&again.err, &["pytorchjob/j is already under way"]);
}
