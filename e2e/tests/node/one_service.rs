//! The examples with one Service for the whole job, and the names that their pods then have.

use serde_json::{Value, json};
use trainyard_api::common::keys::SERVICES_ANNOTATION;
use trainyard_e2e::images::{FRAMEWORKS, XGBOOST};
use trainyard_e2e::{Job, Json};

use crate::example::Results;
use crate::fleet::{Fleet, spread};
use crate::recovery;
use crate::trial::{Trial, run_shell};

fn one_service(job: &mut Value) {
    job["metadata"]["annotations"][SERVICES_ANNOTATION] = "PerJob".into();
}

/// Runs an example to its success, and returns what these of its pods printed. Their names lack the job's.
#[track_caller]
fn train(trial: &Trial, file: &str, replicas: &[&str]) -> Results {
    let job = trial.apply_edited_example(file, one_service);
    job.wait_condition("Succeeded");
    assert_eq!(trial.names("services"), [job.name()]);
    let pods: Vec<_> = replicas.iter().map(|replica| format!("{}-{replica}", job.name())).collect();
    trial.results(&pods.iter().map(String::as_str).collect::<Vec<_>>())
}

#[track_caller]
fn assert_trains(file: &str, replicas: &[&str], world_size: usize) {
    let Some(trial) = Trial::start(&[FRAMEWORKS, XGBOOST]) else { return };
    train(&trial, file, replicas).assert_one_model(world_size);
}

const TRIO: &[&str] = &["master-0", "worker-0", "worker-1"];
const WORKERS: &[&str] = &["worker-0", "worker-1"];

#[test]
fn boosted_trees_train() {
    for file in ["xgboost/job.yaml", "xgboost/kueue.yaml", "lightgbm/job.yaml"] {
        assert_trains(file, TRIO, 3);
    }
}

#[test]
fn tensorflow_trains() {
    assert_trains("tensorflow/multi-worker.yaml", WORKERS, 2);
    assert_trains("tensorflow/parameter-server.yaml", &["chief-0"], 2);
}

#[test]
fn pytorch_trains() {
    assert_trains("pytorch/job.yaml", TRIO, 3);
    assert_trains("pytorch/torchrun.yaml", &["master-0", "worker-0"], 4);
}

#[test]
fn pytorch_trains_with_recovery() {
    assert_trains("pytorch/in-place.yaml", TRIO, 3);
    let Some(trial) = Trial::start(&[FRAMEWORKS]) else { return };
    recovery::apply_with(&trial, "STEP_SECONDS=0 exec python /example/checkpoint.py", one_service)
        .wait_condition("Succeeded");
    assert_eq!(trial.names("services"), ["checkpoint"]);
    trial.assert_trained_by(&recovery::PODS);
}

#[test]
fn jax_and_paddle_train() {
    assert_trains("jax/job.yaml", WORKERS, 2);
    assert_trains("paddle/job.yaml", WORKERS, 2);
}

#[test]
fn torchrun_s_rendezvous_works_under_another_cluster_domain() {
    let Some(fleet) = Fleet::start(&[FRAMEWORKS]) else { return };
    assert_ne!(fleet.cluster().cluster_domain(), "cluster.local");
    train(&fleet, "pytorch/elastic.yaml", WORKERS).assert_one_model(2);
}

#[test]
fn long_and_short_names_resolve_on_the_nodes_own_network() {
    const LOOK_UP: &str = r#"for name in "$MASTER_ADDR" j-worker-1; do
        until address=$(python -c "import socket; print(socket.gethostbyname('$name'))" 2>/dev/null); do sleep 0.5; done
        echo "$name is $address."
    done
    exec sleep infinity"#;
    let Some(fleet) = Fleet::start(&[FRAMEWORKS]) else { return };
    let mut job = Job::trio().each_role(|role| {
        let pod = &mut role["template"]["spec"];
        pod["hostNetwork"] = json!(true);
        pod["containers"][0]["image"] = FRAMEWORKS.name().into();
        run_shell(pod, LOOK_UP);
        spread(&mut role["template"], 1);
    });
    one_service(&mut job.manifest);
    job.create(&fleet);
    for (name, pod) in [("j-master-0.j", "j-master-0"), ("j-worker-1", "j-worker-1")] {
        let pod = fleet.pod(pod).wait("have an address", |pod| pod.at("/status/podIP").is_string());
        assert_eq!(pod.at("/status/podIP"), pod.at("/status/hostIP"));
        fleet.wait_log("j-worker-0", &format!("{name} is {}.", pod.text("/status/podIP")));
    }
}
