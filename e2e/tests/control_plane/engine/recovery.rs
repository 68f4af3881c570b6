//! `runPolicy.recovery`.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use trainyard_e2e::{Exit, Json, Kubelet, Namespace, Object, namespace};

use super::{Job, causes, charges, is_stopped, run_all, seconds, times_made, trio_pods};

fn recovering(backoff_limit: u32, recovery: Value) -> Job {
    let mut policy = json!({"backoffLimit": backoff_limit});
    policy["recovery"] = recovery;
    Job::trio().run_policy(policy)
}

fn next_attempt(job: &Object, pods: &[Kubelet; 3]) -> [Kubelet; 3] {
    let pods = pods.each_ref().map(Kubelet::replacement);
    run_all(job, &pods);
    pods
}

/// Runs a job with its second worker on a node of its own. The node is the test's to power off.
fn with_a_worker_on_its_own_node(ns: &Namespace, job: &Job) -> (Object, [Kubelet; 3], Object) {
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let node =
        ns.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": ns.name()}, "status": ready}));
    let job = job.clone().each_role(|role| grace(role, 1)).create(ns);
    let pods = trio_pods(ns);
    pods[2].bind(node.name());
    run_all(&job, &pods);
    (job, pods, node)
}

fn grace(role: &mut Value, seconds: u32) {
    role["template"]["spec"]["terminationGracePeriodSeconds"] = seconds.into();
}

fn power_off(node: &Object) {
    node.patch_status(json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}));
}

#[test]
fn two_deaths_are_one_restart_and_no_pod_is_made_until_the_slow_master_is_gone() {
    let ns = namespace();
    let (job, pods) = recovering(3, json!({"restart": "Job"})).running(&ns);
    let [master, first, second] = &pods;
    assert_eq!(master.get().text("/spec/restartPolicy"), "Never");
    master.slow_to_stop();
    let died = Timestamp::now();
    second.slow_to_stop();
    first.exit(Exit::code(1).at(died));
    second.wait_terminating().exit(Exit::code(137).at(died));
    job.wait_contains("/status/message", "waiting for j-master-0 to terminate");
    ns.settle();
    assert_eq!((job.get().text("/status/phase"), times_made(&ns, "j-worker-0")), ("Restarting", 1));
    second.finish_shutdown(137);
    master.finish_shutdown(143);
    let pods = next_attempt(&job, &pods);
    let state = job.get();
    assert_eq!((charges(&state), causes(&state)), ([1, 1, 0], vec!["j-worker-1 Error".to_owned()]));
    assert_eq!(pods[0].get().env("TRAINYARD_ATTEMPT"), Some("1"));
}

#[test]
fn preemptions_are_charged_to_the_disruption_limit_not_the_backoff_limit() {
    let ns = namespace();
    let (job, mut pods) = recovering(0, json!({"restart": "Job", "disruptionLimit": 2})).running(&ns);
    for _ in 0..2 {
        pods[1].disrupt("PreemptionByScheduler").delete();
        pods = next_attempt(&job, &pods);
    }
    assert_eq!((job.get().text("/status/phase"), charges(&job.get())), ("Running", [2, 0, 2]));
    pods[1].disrupt("PreemptionByScheduler").delete();
    let failed = job.wait_condition("Failed");
    assert_eq!(failed.text("/status/reason"), "DisruptionLimitExceeded");
    assert_eq!(causes(&failed), ["j-worker-0 PreemptionByScheduler"; 3]);
}

#[test]
fn the_failure_that_exhausts_the_backoff_limit_stops_the_survivors_and_keeps_every_log() {
    let ns = namespace();
    let job = recovering(0, json!({"restart": "Job"}));
    let (job, [master, worker, peer]) = job.each_role(|role| grace(role, 600)).running(&ns);
    let died = Timestamp::now();
    worker.exit(Exit::code(1).at(died));
    for survivor in [master, peer] {
        survivor.wait("be stopped", is_stopped);
        survivor.edit(|pod| pod["status"]["reason"] = "DeadlineExceeded".into()).exit(Exit::code(137).at(died));
    }
    let failed = job.wait_condition("Failed");
    assert_eq!((failed.text("/status/reason"), charges(&failed)), ("BackoffLimitExceeded", [0, 0, 0]));
    ns.settle();
    assert_eq!((ns.names("pods").len(), causes(&job.get())), (3, vec!["j-worker-0 Error".to_owned()]));
    assert_eq!(failed.at("/status/replicaStatuses/Worker/failed"), 1);
}

#[test]
fn a_job_with_no_survivor_to_stop_restarts_all_the_same() {
    let ns = namespace();
    let job = Job::new("JAXJob", &[("Worker", 1)]).run_policy(json!({"recovery": {"restart": "Job"}})).create(&ns);
    ns.kubelet("j-worker-0").run().exit(1).replacement();
    assert_eq!(charges(&job.get()), [1, 1, 0]);
}

#[test]
fn on_a_node_whose_clock_is_behind_an_exit_on_sigterm_is_neither_a_success_nor_the_cause() {
    for code in [0, 1, 42, 143] {
        let ns = namespace();
        let (job, pods) = recovering(3, json!({"restart": "Job", "fatalExitCodes": [42]})).running(&ns);
        let [master, worker, _] = &pods;
        let five_seconds_ago = seconds(Timestamp::now(), -5);
        master.slow_to_stop();
        worker.exit(1);
        master.finish_shutdown(Exit::code(code).at(five_seconds_ago));
        next_attempt(&job, &pods);
        let state = job.get();
        assert_eq!((charges(&state), causes(&state)), ([1, 1, 0], vec!["j-worker-0 Error".to_owned()]), "{code}");
    }
}

#[test]
fn peers_that_die_of_a_node_that_was_removed_make_a_disruption() {
    let ns = namespace();
    let (job, pods) = recovering(1, json!({"restart": "Job"})).running(&ns);
    pods[2].slow_to_stop();
    pods[0].exit(Exit::code(1).at(seconds(Timestamp::now(), -60)));
    pods[2].wait_terminating().disrupt("DeletionByPodGC").finish_shutdown(137);
    next_attempt(&job, &pods);
    assert_eq!((charges(&job.get()), causes(&job.get())), ([1, 0, 1], vec!["j-worker-1 NodeLost".to_owned()]));
}

#[test]
fn the_annotation_gives_recovery_even_under_never() {
    let ns = namespace();
    let mut job = Job::trio().restart_policy("Never");
    job.manifest["metadata"]["annotations"] = json!({"trainyard.dev/recovery": "fatalExitCodes: [42]"});
    let (job, [master, worker, _]) = job.running(&ns);
    let worker = worker.exit(1).replacement();
    assert_eq!((charges(&job.get()), master.get().uid()), ([0, 1, 0], master.uid()));
    worker.exit(42);
    assert_eq!(job.wait_condition("Failed").text("/status/reason"), "FatalExitCode");
}

#[test]
fn a_fatal_exit_code_counts_when_the_kubelet_restarts_the_container() {
    let ns = namespace();
    let (job, [_, worker, _]) = recovering(9, json!({"fatalExitCodes": [42]})).running(&ns);
    worker.restarted(1, 42);
    let failed = job.wait_condition("Failed");
    assert_eq!(
        (failed.text("/status/reason"), failed.at("/status/failures/0/exitCode")),
        ("FatalExitCode", &json!(42))
    );
}

#[test]
fn a_pod_that_does_not_start_in_time_fails_the_job_with_its_trouble() {
    let ns = namespace();
    let job = Job::trio().create(&ns);
    let [master, first, second] = trio_pods(&ns);
    master.run();
    first.run();
    second.waiting("ImagePullBackOff", "Back-off pulling image \"train:1\"");
    job.wait_contains("/status/message", "j-worker-1: ImagePullBackOff");
    job.patch(json!({"spec": {"runPolicy": {"recovery": {"startTimeout": "6s"}}}}));
    let failed = job.wait_condition("Failed");
    assert_eq!(
        (failed.text("/status/reason"), causes(&failed)),
        ("StartTimeout", vec!["j-worker-1 ImagePullBackOff".to_owned()])
    );
    assert!(super::time(&failed, "/status/completionTime") >= seconds(super::time(&failed, "/status/startTime"), 6));
    second.wait_gone();
}

#[test]
fn a_pod_on_a_dead_node_is_waited_for_in_words_until_a_lost_node_timeout_is_set() {
    let ns = namespace();
    let (job, [_, _, lost], node) = with_a_worker_on_its_own_node(&ns, &recovering(0, json!({})));
    power_off(&node);
    lost.disrupt("DeletionByTaintManager").delete();
    job.wait_contains(
        "/status/message",
        &format!("j-worker-1: NodeLost: stuck terminating on unreachable node {}", node.name()),
    );
    assert_eq!(lost.get().uid(), lost.uid());
    job.patch(json!({"spec": {"runPolicy": {"recovery": {"lostNodeTimeout": "1s"}}}}));
    lost.replacement().run();
    assert_eq!(charges(&job.wait_for("/status/message", "3/3 pods running")), [0, 0, 1]);
}

#[test]
fn peers_that_die_of_a_lost_node_make_a_disruption_but_a_slow_pod_on_a_live_node_is_not_forced() {
    let ns = namespace();
    let job = recovering(0, json!({"restart": "Job", "lostNodeTimeout": "1s"}));
    let (job, pods, node) = with_a_worker_on_its_own_node(&ns, &job);
    pods[0].exit(1);
    job.wait_contains("/status/message", "j-worker-1: StuckTerminating");
    assert_eq!(pods[2].get().uid(), pods[2].uid());
    power_off(&node);
    next_attempt(&job, &pods);
    let state = job.get();
    assert_eq!((charges(&state), causes(&state)), ([1, 0, 1], vec!["j-worker-1 NodeLost".to_owned()]));
}
