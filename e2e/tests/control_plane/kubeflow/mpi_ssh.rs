//! MPIJobs of `v2beta1`, whose launcher uses ssh.

use std::sync::LazyLock;

use serde_json::{Value, json};
use trainyard_e2e::{Cluster, Exit, Job, Json, Namespace, Object, Operator, OrFail, operator};

fn namespace() -> Namespace {
    static SHARED: LazyLock<(Cluster, Operator)> = LazyLock::new(|| {
        let cluster = Cluster::bare();
        operator::install_with(&cluster, &["mpi-v2beta1"]).or_fail();
        let operator = cluster.operator(&["--cluster-domain=example.test"]);
        (cluster, operator)
    });
    SHARED.0.namespace()
}

/// A job of two workers, with these further fields in its spec.
pub fn job(fields: &Value) -> Value {
    let mut job = Job::new("MPIJob", &[("Launcher", 1), ("Worker", 2)]).manifest;
    job["apiVersion"] = "kubeflow.org/v2beta1".into();
    job["spec"].as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap());
    job
}

fn running(ns: &Namespace, fields: &Value) -> Object {
    let job = ns.apply(job(fields));
    ns.run_pods(3);
    job.wait_for("/status/message", "3/3 pods running");
    job
}

#[test]
fn pods_share_keys_and_a_service_and_the_job_runs_once_all_of_them_do() {
    let ns = namespace();
    let stored = ns.apply(job(&json!({"slotsPerWorker": 2, "mpiImplementation": "MPICH"})));
    let (launcher, worker) = (ns.pod("j-launcher").wait_exists(), ns.pod("j-worker-1").wait_exists());
    let domain = format!("j.{}.svc.example.test", ns.name());
    assert_eq!(worker.at("/spec/containers/0/command"), &json!(["/usr/sbin/sshd", "-De"]));
    assert_eq!([worker.text("/spec/hostname"), worker.text("/spec/subdomain")], ["j-worker-1", "j"]);
    assert_eq!(worker.at("/spec/dnsConfig/searches"), &json!([domain]));
    assert_eq!([launcher.text("/spec/restartPolicy"), worker.text("/spec/restartPolicy")], ["OnFailure", "Never"]);
    assert_eq!(worker.text("/metadata/ownerReferences/0/apiVersion"), "kubeflow.org/v2beta1");
    assert_eq!(ns.object("secret", "j-ssh").get()["type"], "kubernetes.io/ssh-auth");
    assert_eq!((ns.names("services"), ns.names("roles")), (vec!["j".to_owned()], Vec::new()));
    let files = ns.object("configmap", "j-config");
    assert_eq!(files.get().text("/data/hostfile"), format!("j-worker-0.{domain}:2\nj-worker-1.{domain}:2\n"));

    ns.kubelet("j-launcher").run();
    ns.kubelet("j-worker-1").run();
    files.wait_for("/data/discover_hosts.sh", format!("#!/bin/sh\necho j-worker-1.{domain}\n"));
    assert_eq!(stored.wait_for("/status/message", "2/3 pods running").text("/status/phase"), "Pending");
    ns.kubelet("j-worker-0").run();
    stored.wait_condition("Running");

    stored.delete();
    for kind in ["pods", "services", "secrets"] {
        ns.wait_count(kind, 0);
    }
}

#[test]
fn a_launcher_that_waits_does_so_in_every_attempt_and_scaling_down_goes_by_name() {
    let ns = namespace();
    let stored = ns.apply(job(&json!({"launcherCreationPolicy": "WaitForWorkersReady", "runLauncherAsWorker": true})));
    for suspend in [true, false] {
        stored.wait_contains("/status/message", "Launcher waits for Worker (0/2 ready)");
        ns.wait_names("pods", &["j-worker-0", "j-worker-1"]);
        ns.run_pods(2);
        ns.kubelet("j-launcher").run();
        if suspend {
            ns.cli("suspend j", "").exits(0);
            ns.wait_count("pods", 0);
            ns.cli("resume j", "").exits(0);
        }
    }
    let index = |pod| ns.pod(pod).get()["metadata"]["labels"]["training.kubeflow.org/replica-index"].clone();
    assert_eq!(["j-launcher", "j-worker-0", "j-worker-1"].map(index), ["0", "1", "2"]);
    stored.scale(1);
    ns.wait_names("pods", &["j-launcher", "j-worker-0"]);
}

#[test]
fn failed_pods_are_replaced_until_the_backoff_limit() {
    let ns = namespace();
    let mut manifest = job(&json!({"runPolicy": {"backoffLimit": 2, "managedBy": "kubeflow.org/mpi-operator"}}));
    manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["restartPolicy"] = "Never".into();
    let stored = ns.apply(manifest);
    ns.run_pods(3);
    ns.kubelet("j-worker-0").exit(Exit::out_of_memory()).replacement().run();
    ns.kubelet("j-launcher").exit(1).replacement().run().exit(1);
    let failed = stored.wait_condition("Failed");
    assert_eq!(failed.condition("Failed")["reason"], "BackoffLimitExceeded");
    assert_eq!((failed.at("/status/restarts"), failed.text("/status/failures/0/reason")), (&json!(2), "OOMKilled"));
}

#[test]
fn an_evicted_worker_fails_the_job_for_good_but_one_whose_node_shuts_down_is_replaced() {
    let ns = namespace();
    let stored = running(&ns, &json!({}));
    ns.kubelet("j-worker-1").fail("Terminated", "Pod was terminated in response to imminent node shutdown.");
    assert_eq!(stored.wait_for("/status/disruptions", 1).at("/status/reason"), "ReplicaDisrupted");
    assert!(stored.get().at("/status/completionTime").is_null());
    ns.kubelet("j-worker-0").fail("Evicted", "The node was low on resource: memory.");
    let failed = stored.wait_condition("Failed");
    assert!(failed.condition("Failed")["reason"] == "MPIJobEvicted" && failed.at("/status/completionTime").is_string());
    ns.kubelet("j-launcher").succeed();
    ns.settle();
    assert_eq!(stored.get().text("/status/phase"), "Failed");
}

#[test]
fn no_clean_up_takes_the_launcher_or_leaves_a_worker_running() {
    for policy in ["None", "All"] {
        let ns = namespace();
        running(&ns, &json!({"runPolicy": {"cleanPodPolicy": policy}}));
        ns.kubelet("j-launcher").succeed();
        if policy == "All" {
            ns.wait_names("pods", &["j-launcher"]);
        } else {
            ns.pod("j-worker-0").wait_for("/spec/activeDeadlineSeconds", 1);
        }
    }
}

#[test]
fn an_invalid_job_is_refused_at_apply_and_by_render() {
    let ns = namespace();
    for (path, value, fix) in [
        ("/metadata/name", "j.1", "start it with a letter"),
        ("/spec/mpiImplementation", "openmpi", "OpenMPI"),
        ("/spec/mpiReplicaSpecs/Worker/restartPolicy", "Always", "OnFailure or Never"),
    ] {
        let mut manifest = job(&json!({"mpiImplementation": "Intel"}));
        manifest["spec"]["mpiReplicaSpecs"]["Worker"]["restartPolicy"] = "Never".into();
        *manifest.pointer_mut(path).unwrap() = value.into();
        assert!(ns.refusal(&manifest).contains(fix), "{}", ns.refusal(&manifest));
        assert!(ns.cli("render -f -", manifest.to_string()).exits(2).err.contains(path.rsplit('/').next().unwrap()));
    }
}

#[test]
fn the_commands_take_a_manifest_of_this_version() {
    let (ns, manifest) = (namespace(), job(&json!({})).to_string());
    assert!(ns.cli("render -f -", &manifest).exits(0).out.contains("/usr/sbin/sshd"));
    let run = ns.cli("run --no-logs -f -", &manifest);
    ns.run_pods(3);
    assert_eq!(ns.cli("list -o name", "").exits(0).out, "mpijob/j\n");
    assert!(ns.kubectl(&["get", "mpijobs"]).contains(" Ssh "));
    ns.kubelet("j-launcher").succeed();
    run.exits(0);
}
