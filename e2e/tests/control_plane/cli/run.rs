use serde_json::json;
use trainyard_e2e::{Exit, Json, Trainyard, namespace};

use super::{assert_has, job};

const RUN: &str = "run --no-logs -f -";

#[test]
fn run_says_what_holds_a_job_up_and_exits_0_when_it_succeeds() {
    let ns = namespace();
    let run = ns.cli(RUN, job("name: j", 1));
    let worker = ns.kubelet("j-worker-0");
    worker.waiting("ImagePullBackOff", "no such image");
    run.wait_printed("j-worker-0: ImagePullBackOff: no such image");
    worker.run().succeed();
    let ended = run.exits(0);
    assert_has(&ended.err, &["pytorchjob/j created", "pytorchjob/j succeeded in"]);
    assert!(ended.out.is_empty() && !ended.err.contains('\x1b'), "{ended:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn on_a_terminal_a_panel_shows_progress_and_leaves_no_trace() {
    let (ns, file) = (namespace(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, job("name: j", 1)).unwrap();
    let command = format!(r#"stty cols 80 rows 24; exec "$PROGRAM" run --no-logs -n {} -f "$FILE""#, ns.name());
    let mut script = ns.cluster().command("script");
    script.args(["-qec", &command, "/dev/null"]).envs([("SHELL", "/bin/sh"), ("TERM", "xterm"), ("NO_COLOR", "1")]);
    let run = Trainyard::start(script.env("PROGRAM", ns.trainyard().get_program()).env("FILE", file.path()), "");
    let worker = ns.kubelet("j-worker-0");
    worker.waiting("ImagePullBackOff", "no such \x1b[2Jimage");
    run.wait_printed("ImagePullBackOff: no such");
    worker.run();
    run.wait_printed("▓  1/1 running");
    worker.succeed();

    let (out, mut shown) = (run.exits(0).out, Vec::new());
    for frame in out.split("\r\x1b[") {
        let (erased, text) = frame.split_once("A\x1b[J").unwrap_or(("0", frame));
        shown.truncate(shown.len() - erased.parse::<usize>().unwrap());
        shown.extend(text.lines());
        assert!(!text.contains('\x1b') && shown.iter().all(|line| line.chars().count() < 80), "{frame:?}");
    }
    assert!(matches!(shown[..], ["pytorchjob/j created", last] if last.contains("succeeded in")), "{shown:?}");
}

#[test]
fn a_failure_exits_1_with_its_root_cause_and_is_never_reported_again() {
    let ns = namespace();
    let run = ns.cli(RUN, job("name: j", 2));
    ns.kubelet("j-worker-0").run();
    ns.kubelet("j-worker-1").run().exit(Exit::code(7).message("ValueError: no data"));
    assert_has(&run.exits(1).err, &["Root cause: j-worker-1 on", "(exit code 7)", "| ValueError: no data"]);
    ns.cli(RUN, job("name: j", 2)).refuses("has already failed: add --replace");
}

#[test]
fn replace_makes_the_new_job_only_once_the_old_pods_are_gone() {
    let ns = namespace();
    let old = ns.apply(job("name: j", 1));
    let (worker, uid) = (ns.kubelet("j-worker-0"), old.get().uid().to_owned());
    worker.run().slow_to_stop();
    let run = ns.cli("run --replace --no-logs -f -", job("name: j", 1));
    worker.wait_terminating();
    assert_eq!(old.get().uid(), uid);
    worker.finish_shutdown(1);
    old.wait_replaced(&uid);
    worker.replacement().run().succeed();
    run.exits(0);
}

#[test]
fn an_invalid_manifest_changes_nothing_even_with_replace() {
    let ns = namespace();
    let before = ns.apply(job("name: j", 1)).get();
    let files = format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}}}\n---\n{}", job("name: j", 1));
    ns.cli("run --replace -f -", files.replace("image:", "comand: [x], image:")).refuses(
        "standard input:13: document 2: spec.pytorchReplicaSpecs.Worker.template.spec.containers[0].comand: unknown",
    );
    ns.cli(RUN, job("name: k, namespace: elsewhere", 1)).refuses("is elsewhere, but -n says");
    ns.cli("run --replace -f -", files.replace("Secret", "Secert")).refuses("the cluster has no Secert in v1");
    let after = ns.object("pytorchjob", "j").get();
    assert_eq!((after.uid(), after.at("/metadata/deletionTimestamp")), (before.uid(), &json!(null)));
    assert!(ns.list("secrets").is_empty());
}

#[test]
fn a_namespace_must_exist_or_be_among_the_files() {
    let ns = namespace();
    let new = format!("{}-new", ns.name());
    let object = |kind, metadata: String| format!("{{apiVersion: v1, kind: {kind}, metadata: {{{metadata}}}}}\n---\n");
    let secret = |namespace| object("Secret", format!("name: s, namespace: {namespace}"));
    let run = |others: String| {
        let files = others + &job(&format!("name: j, namespace: {new}"), 1);
        Trainyard::start(ns.trainyard().args(["run", "-d", "-f", "-"]), files)
    };
    run(secret(ns.name())).refuses(&format!("namespaces {new:?} not found"));
    assert!(ns.list("secrets").is_empty());
    assert_eq!(run(object("Namespace", format!("name: {new}")) + &secret(&new)).exits(0).out, "pytorchjob/j\n");
}

#[test]
fn ctrl_c_leaves_the_job_running_and_only_the_same_files_attach_again() {
    let ns = namespace();
    let run = ns.cli(RUN, job("name: j", 1));
    let worker = ns.kubelet("j-worker-0");
    worker.run();
    run.wait_printed("1/1 pods running");
    let ended = run.interrupt();
    assert_eq!(ended.code, 130);
    let target = format!("pytorchjob/j -n {}", ns.name());
    assert_has(&ended.err, &[&format!("trainyard logs -f {target}"), &format!("trainyard delete {target}")]);

    ns.cli(RUN, job("name: j", 1).replace("train:1", "train:2")).refuses("under way with another spec");
    let script =
        |text| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c}}\ndata: {{script: {text}}}\n---\n");
    ns.apply(script("old"));
    ns.cli(RUN, script("new") + &job("name: j", 1)).refuses("under way with another configmap/c");
    let again = ns.cli(RUN, script("old") + &job("name: j", 1));
    again.wait_printed("already under way");
    worker.succeed();
    again.exits(0);
}

#[test]
fn a_job_that_is_deleted_or_too_slow_is_neither_success_nor_failure() {
    let ns = namespace();
    ns.cli("run --timeout 1s -f -", job("name: slow", 1)).exits(3);
    let run = ns.cli(RUN, job("name: j", 1));
    run.wait_printed("created");
    ns.object("pytorchjob", "j").delete();
    assert_has(&run.exits(2).err, &["pytorchjob/j was deleted before it finished"]);
}

#[test]
fn generate_name_makes_a_new_job_each_time() {
    let ns = namespace();
    let mut printed = [(); 2].map(|()| ns.cli("run -d -f -", job("generateName: j-", 1)).exits(0).out);
    printed.sort();
    assert_eq!(
        printed.to_vec(),
        ns.names("pytorchjobs").iter().map(|name| format!("pytorchjob/{name}\n")).collect::<Vec<_>>()
    );
}

#[test]
fn other_objects_are_applied_in_turns_with_kubectl() {
    let ns = namespace();
    let map = |data| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c}}\ndata: {data}\n");
    let run = |data| ns.cli("run -d -f -", format!("{}---\n{}", job("name: j", 1), map(data))).exits(0).err;
    let stored = ns.apply(map("{kept: a, dropped: b}"));
    stored.patch(json!({"data": {"foreign": "c"}}));
    assert_has(&run("{kept: d, added: e}"), &["configmap/c configured"]);
    assert_eq!(stored.get()["data"], json!({"kept": "d", "added": "e", "foreign": "c"}));
    assert_has(&run("{kept: d, added: e}"), &["configmap/c unchanged"]);
    assert_eq!(ns.apply(map("{kept: d}")).get()["data"], json!({"kept": "d", "foreign": "c"}));
}

#[test]
fn lists_with_merge_keys_end_up_as_kubectl_would_leave_them() {
    let objects = |name: &str, strategy: &str, container: &str, volume: &str, ports: &str| {
        let pod = format!("{{containers: [{{name: a, image: i, {container}}}], volumes: [{{name: v, {volume}}}]}}");
        let template = format!("{{metadata: {{labels: {{a: b}}}}, spec: {pod}}}");
        let spec = format!("{{selector: {{matchLabels: {{a: b}}}}, strategy: {strategy}, template: {template}}}");
        format!(
            "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}}}\nspec: {spec}\n---\n\
             apiVersion: v1\nkind: Service\nmetadata: {{name: {name}}}\nspec: {{clusterIP: None, ports: {ports}}}\n"
        )
    };
    let ns = namespace();
    let old_container = "tty: true, env: [{name: A, value: a}, {name: B}, {name: C}]";
    for name in ["ours", "theirs"] {
        ns.apply(objects(name, "{}", old_container, "", "[{name: a, port: 1}, {name: b, port: 2}]"));
        let foreign = |path, value| json!([{"op": "add", "path": path, "value": value}]);
        let sidecar = json!({"name": "injected", "image": "i"});
        ns.object("deployment", name).patch(foreign("/spec/template/spec/containers/-", sidecar));
        ns.object("service", name).patch(foreign("/spec/ports/-", json!({"name": "foreign", "port": 9})));
    }
    let container = "env: [{name: C}, {name: D}, {name: A}]";
    let edited = |name| objects(name, "{type: Recreate}", container, "secret: {secretName: s}", "[{name: b, port: 2}]");
    ns.apply(edited("theirs"));
    let run = || ns.cli("run -d -f -", format!("{}---\n{}", edited("ours"), job("name: j", 1))).exits(0).err;
    assert_has(&run(), &["deployment/ours configured", "service/ours configured"]);
    for kind in ["deployment", "service"] {
        assert_eq!(ns.object(kind, "ours").get()["spec"], ns.object(kind, "theirs").get()["spec"]);
    }
    assert_has(&run(), &["deployment/ours unchanged", "service/ours unchanged"]);
}

#[test]
fn yaml_means_to_run_what_it_means_to_kubectl() {
    let ns = namespace();
    let open_field = "  elasticPolicy:
    metrics:
          - scalars: [yes, No, y, on, 0755, 0o17, 089, 0x1F, 0b11, 1_000, 1e3, 2.0, -.5, +1]
            strings: [--- 1, 12e999, oN, 1:30, 1.2.3, 2026-01-02, -, .]
            tagged: [!!str 1, !!binary aGk=, !!float 1]
            keys: {1: a, yes: b, twice: c, twice: d}
            base: &base {a: 1, b: 2}
            above: {a: 0, <<: *base}
            below: {<<: [*base, {b: 3, c: 4}], a: 0}
";
    let file = |name| format!("# joined\n---\n\u{feff}{}{open_field}", job(name, 1));
    let theirs = ns.apply(file("name: theirs")).get();
    ns.cli("run -d -f -", file("name: ours")).exits(0);
    assert_eq!(ns.object("pytorchjob", "ours").get()["spec"], theirs["spec"]);
}
