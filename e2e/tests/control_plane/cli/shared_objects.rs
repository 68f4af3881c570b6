//! `run` passes off no other code or template as that of its files.

use serde_json::json;
use trainyard_e2e::{Json, namespace};

use super::{assert_has, job};

fn experiment(metadata: &str, data: &serde_json::Value) -> String {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": data});
    format!("{}          volumes: [{{name: code, configMap: {{name: code}}}}]\n---\n{map}", job(metadata, 1))
}

#[test]
fn an_object_that_an_unfinished_job_uses_is_not_changed() {
    let ns = namespace();
    let run = |name: &str, script: &str| {
        ns.cli("run -d --replace -f -", experiment(&format!("name: {name}"), &json!({"train.py": script})))
    };
    run("a", "first").exits(0);
    ns.cli("suspend a", "").exits(0);
    run("b", "second").refuses("this would change configmap/code, which pytorchjob/a still uses: give it another name");
    assert_eq!(ns.object("configmap", "code").get()["data"]["train.py"], "first");
    assert_eq!(ns.names("pytorchjobs"), ["a"]);

    assert_has(&run("a", "second").exits(0).err, &["configmap/code configured"]);
    assert_has(&run("b", "second").exits(0).err, &["configmap/code unchanged"]);
    run("b", "third").refuses("pytorchjob/a still uses");
    ns.kubelet("a-worker-0").run().succeed();
    ns.object("pytorchjob", "a").wait_condition("Succeeded");
    run("b", "third").exits(0);
}

#[test]
fn a_config_map_of_a_whole_mebibyte_is_applied_like_any_other() {
    let (ns, large) = (namespace(), "x".repeat((1 << 20) - 100));
    for (data, done) in [
        (json!({"a": large, "dropped": "1"}), "created"),
        (json!({"a": large, "dropped": "1"}), "unchanged"),
        (json!({"b": large}), "configured"),
        (json!({"small": "1"}), "configured"),
        (json!({"c": large}), "configured"),
        (json!({"d": "1"}), "configured"),
    ] {
        assert_has(
            &ns.cli("run -d -f -", experiment("name: j", &data)).exits(0).err,
            &[&format!("configmap/code {done}")],
        );
        assert!(ns.object("configmap", "code").get().at("/data") == &data);
    }
}

#[test]
fn a_job_whose_pods_run_an_older_template_is_not_followed() {
    let ns = namespace();
    let stored = ns.apply(job("name: j", 1));
    ns.kubelet("j-worker-0").run();
    stored.wait_condition("Running");
    // An edit that leaves the template alone does no harm.
    ns.apply(job("name: j", 2));
    assert_has(&ns.cli("run -d -f -", job("name: j", 2)).exits(0).err, &["already under way"]);
    let edited = job("name: j", 2).replace("train:1", "train:2");
    ns.apply(&edited);
    ns.cli("run -d -f -", edited).refuses("is under way with another template in worker-0: add --replace");
}
