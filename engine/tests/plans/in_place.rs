//! Restarts in place, and each way in which one falls back to recreating pods.

use serde_json::{Value, json};
use trainyard_agent::machine::Event;
use trainyard_agent::protocol::{Failure, Frame, Order, Stack};
use trainyard_engine::agents::News;
use trainyard_engine::kinds::supervision::parse_supervision;

use crate::cluster::{merge, text};
use crate::manifests::{MASTER, WORKER, dask, kubeflow, pytorch, volcano, with, yaml};
use crate::pods;
use crate::story::Story;

const IN_PLACE: &str = "runPolicy: {recovery: {restart: Job}, supervision: {restartInPlace: true, badNodes: Ignore}}";
const LAUNCHER: &str = "j-launcher";

/// Gives every container of a manifest a command.
fn with_commands(mut manifest: Value) -> Value {
    fn visit(value: &mut Value) {
        match value {
            Value::Object(fields) if fields.contains_key("image") => {
                fields.insert("command".into(), json!(["train"]));
            }
            Value::Object(fields) => fields.values_mut().for_each(visit),
            Value::Array(items) => items.iter_mut().for_each(visit),
            _ => {}
        }
    }
    visit(&mut manifest);
    manifest
}

/// A job that asks to restart in place, after this patch, under an operator that has the agent's image.
pub fn created(manifest: Value, patch: &str) -> Story {
    let mut job = Story::new(with(with(with_commands(manifest), IN_PLACE), patch));
    job.cluster.settings.agent_image = Some("operator:1".to_owned());
    job.cluster.settings.read_logs = true;
    job.begin();
    job
}

/// The same, when it has run for a while.
fn running(manifest: Value, patch: &str) -> Story {
    let mut job = created(manifest, patch);
    job.run_all().wait(20).forget();
    job
}

fn pair(patch: &str) -> Story {
    running(pytorch("Never", "{}"), patch)
}

fn worker_spec(spec: &str) -> String {
    format!("pytorchReplicaSpecs: {{Worker: {{template: {{spec: {spec}}}}}}}")
}

impl Story {
    fn crash(&mut self, pod: &str, code: i32) -> &mut Self {
        self.step(&format!("the command of {pod} exits {code}"), |cluster| {
            let uid = cluster.uid_of(pod);
            cluster.crash(&uid, code);
        })
    }

    fn freeze(&mut self, pod: &str, is_frozen: bool) -> &mut Self {
        let uid = self.cluster.uid_of(pod);
        self.cluster.containers.get_mut(&uid).unwrap().is_frozen = is_frozen;
        self
    }

    /// The operator is away for long enough that every agent which waits gives up.
    fn abandon_agents(&mut self) -> &mut Self {
        self.while_away(|job| {
            job.cluster.agent_memory.take();
            let uids: Vec<_> = job.cluster.containers.keys().cloned().collect();
            for uid in &uids {
                job.cluster.tell_agent(uid, Event::Detached);
            }
            job.wait(61);
            for uid in &uids {
                while job.cluster.advance_container(uid) {}
            }
            job
        })
    }

    /// Asserts the attempt of each container that has a process, in the order of their pods' names.
    #[track_caller]
    fn expect_attempts(&mut self, expected: &[u32]) -> &mut Self {
        let mut running: Vec<_> =
            self.cluster.containers.values().filter_map(|it| Some((&it.pod, it.attempt?))).collect();
        running.sort();
        assert_eq!(running.iter().map(|it| it.1).collect::<Vec<_>>(), expected, "after:\n{}", self.text());
        self
    }

    #[track_caller]
    fn expect_fallback(&mut self, words: &str) -> &mut Self {
        let text = self.text();
        assert!(text.lines().any(|line| line.contains("Warning NotInPlace") && line.contains(words)), "{text}");
        self
    }
}

#[test]
fn a_crash_restarts_every_process_in_its_pod_with_three_writes() {
    let mut job = pair("{}");
    job.crash(WORKER, 1).expect("Running attempt=1 restarts=1").expect_attempts(&[1, 1]);
    assert_eq!(job.text().matches("store first").count(), 3);
    insta::assert_snapshot!(job.text());
}

#[test]
fn a_job_of_any_kind_keeps_its_pods_through_repeated_crashes_and_then_succeeds() {
    let kubeflow = [("TFJob", "Worker"), ("XGBoostJob", "Master"), ("JAXJob", "Worker"), ("PaddleJob", "Worker")]
        .map(|(kind, role)| kubeflow(kind, &[role]));
    for manifest in kubeflow.into_iter().chain([self::kubeflow("MPIJob", &["Launcher", "Worker"]), dask(), volcano(2)])
    {
        let mut job = running(manifest, "{}");
        let pods = job.cluster.pods_where(|_| true);
        for _ in 0..2 {
            job.crash(pods.last().unwrap(), 1).wait(20);
        }
        job.expect("Running attempt=2 restarts=2").expect_attempts(&vec![2; pods.len()]);
        for pod in pods.iter().rev() {
            job.exit(pod, 0);
        }
        assert_eq!(job.common()["phase"], "Succeeded", "{}", job.text());
    }
}

#[test]
fn the_retry_delay_holds_in_place_too_and_a_suspension_during_it_ends_the_pods() {
    let mut job = pair("{}");
    job.crash(WORKER, 1).wait(20).crash(WORKER, 1).wait(20).crash(WORKER, 1).wait(1).expect_attempts(&[]);
    job.expect_message("0/2 pods running; retry 3 is delayed").wait(1).expect_attempts(&[3, 3]);
    job.wait(20).crash(WORKER, 1).edit("runPolicy: {suspend: true}").terminate().edit("runPolicy: {suspend: false}");
    job.run_all().expect("Running attempt=5 restarts=4 created=2").expect_attempts(&[5, 5]);
}

#[test]
fn a_launcher_starts_only_after_its_workers_and_a_worker_needs_no_command() {
    let idle = "mpiReplicaSpecs: {Worker: {template: {spec: {containers: [{name: mpi, image: i}]}}}}";
    let mut job = running(kubeflow("MPIJob", &["Launcher", "Worker"]), idle);
    let worker = &job.cluster.get("Pod", WORKER)["spec"]["containers"][0];
    assert!(worker["command"].to_string().ends_with(r#""--","sleep"]"#) && worker["args"] == json!(["365d"]));
    job.crash(LAUNCHER, 1).wait(20).crash(LAUNCHER, 1).freeze(WORKER, true).wait(3).expect_attempts(&[]);
    job.expect_message("Launcher waits for Worker")
        .freeze(WORKER, false)
        .step("it thaws", |_| ())
        .expect_attempts(&[2, 2]);
}

#[test]
fn a_pod_that_is_evicted_has_succeeded_or_is_on_a_bad_node_is_replaced_while_the_others_stay() {
    let mut evicted = pair("{}");
    evicted.disrupt(WORKER, "EvictionByEvictionAPI").expect_attempts(&[0]).carry_on();
    evicted.expect("Running attempt=1 disruptions=1 created=1").expect_attempts(&[1, 1]);

    pair("{}").exit(WORKER, 0).crash(MASTER, 1).run_all().expect("Running attempt=1 restarts=1 created=1");

    let mut on_a_bad_node = pair("runPolicy: {supervision: {badNodes: Avoid}}");
    on_a_bad_node.crash(WORKER, 1).wait(20).crash(WORKER, 1).terminate().wait(2).run_all();
    on_a_bad_node
        .expect("Running attempt=2 restarts=2 created=1")
        .expect_fallback("j-worker-0 is recreated, because its node is bad");
}

#[test]
fn silence_never_counts_as_stopped() {
    let mut job = pair("{}");
    job.freeze(MASTER, true).crash(WORKER, 1).wait(100).expect_attempts(&[0]);
    job.expect("Restarting ReplicaFailed")
        .expect_fallback("j-master-0 is recreated, because its agent does not answer");
    job.carry_on().expect("Running attempt=1 restarts=1 created=1").expect_attempts(&[1, 1]);
}

#[test]
fn a_kept_pod_that_does_not_start_is_replaced_at_no_cost() {
    let waiting_to_start = || {
        let mut job = pair("{}");
        job.crash(WORKER, 1).wait(20).crash(WORKER, 1).expect_attempts(&[]);
        job
    };
    let mut frozen = waiting_to_start();
    frozen.freeze(MASTER, true).wait(7).expect_fallback("does not answer").carry_on();
    frozen.expect("Running attempt=2 restarts=2 created=1").expect_attempts(&[2, 2]);
    waiting_to_start().abandon_agents().run_all().expect("Running attempt=2 restarts=2 created=2");
}

#[test]
fn a_peer_that_exited_0_on_sigterm_is_no_success_when_the_operator_then_goes_for_good() {
    let mut job = pair("{}");
    job.freeze(WORKER, true).disrupt(WORKER, "PreemptionByScheduler").expect_attempts(&[0]).abandon_agents();
    assert_eq!(job.cluster.get("Pod", MASTER)["status"]["phase"], "Failed");
    job.carry_on().expect("Running attempt=1 disruptions=1 created=2");
}

#[test]
fn all_pods_are_recreated_after_an_edit_and_after_an_early_failure_in_place() {
    let mut edited = pair("{}");
    edited.edit(&worker_spec("{priority: 1}")).crash(MASTER, 1).expect_fallback("their spec").carry_on();
    edited.expect("Running attempt=1 restarts=1 created=2");

    let mut scaled = pair("{}");
    scaled.edit("pytorchReplicaSpecs: {Worker: {replicas: 2}}").run_all().crash(MASTER, 1).carry_on();
    scaled.expect("Running attempt=1 restarts=1 created=4");

    let mut early = pair("{}");
    early.crash(WORKER, 1).wait(5).crash(WORKER, 1).expect_fallback("failed within 10 s").terminate().wait(2).run_all();
    early.expect("Running attempt=2 restarts=2 created=2").wait(3).crash(WORKER, 1).wait(3);
    early.expect("Running attempt=3 restarts=3 created=2");
}

#[test]
fn a_job_that_ends_releases_its_agents_which_exit_with_their_commands_codes() {
    for (patch, code, outcome) in [
        ("runPolicy: {backoffLimit: 0}", 3, "Failed BackoffLimitExceeded"),
        ("runPolicy: {cleanPodPolicy: None, recovery: {fatalExitCodes: [42]}}", 42, "Failed FatalExitCode"),
    ] {
        let mut job = pair(patch);
        let worker = job.crash(WORKER, code).expect(outcome).cluster.get("Pod", WORKER);
        assert_eq!(worker["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], code);
    }
}

#[test]
fn an_agent_that_someone_else_has_stopped_or_released_leaves_no_job_hanging() {
    for (order, created) in [(Order::Stop(0), ""), (Order::Release, " created=1")] {
        let mut job = pair("{}");
        job.step("a stranger gives an order", |cluster| {
            let uid = cluster.uid_of(MASTER);
            cluster.tell_agent(&uid, Event::Ordered(order));
        });
        if order == Order::Release {
            job.crash(WORKER, 1).carry_on();
        }
        job.expect(&format!("Running attempt=1 restarts=1{created}"));
    }
}

#[test]
fn a_job_that_cannot_have_the_agent_gets_none_and_says_why() {
    for (spec, why) in [
        ("{containers: [{name: pytorch, image: i}]}", "Worker's template has no command"),
        ("{containers: [{name: pytorch, image: i, command: [a]}, {name: b, image: i}]}", "has a second container"),
        ("{containers: [{name: pytorch, image: i, command: [a, $(TRAINYARD_ATTEMPT)]}]}", "in its command"),
        ("{hostPID: true}", "shares its processes"),
        ("{shareProcessNamespace: true}", "shares its processes"),
        ("{hostNetwork: true}", "has hostNetwork"),
    ] {
        let mut job = created(pytorch("Never", "{}"), &worker_spec(spec));
        assert!(job.run_all().expect_message(why).expect_fallback(why).cluster.containers.is_empty());
    }
    Story::created(with(with_commands(pytorch("Never", "{}")), IN_PLACE))
        .expect_message("the operator has no --agent-image");
    created(pytorch("Never", "{}"), "runPolicy: {recovery: {restart: Replica}}")
        .expect_message("supervision.restartInPlace: set runPolicy.recovery to {restart: Job}");
    let unasked = created(pytorch("Never", "{}"), "runPolicy: {supervision: null}");
    assert!(!json!(unasked.cluster.objects).to_string().contains("agent"));
}

#[test]
fn pods_that_cannot_get_the_agent_are_recreated_without_it_at_no_cost() {
    let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "denied"}});
    let exited = json!({"terminated": {"exitCode": 255, "reason": "Error", "message": "exec format error"}});
    for (state, phase, why) in
        [(waiting, "Pending", "ImagePullBackOff: denied"), (exited, "Failed", "exec format error")]
    {
        let mut job = created(pytorch("Never", "{}"), "{}");
        job.pod(WORKER, "cannot get the agent", |pod, _| {
            pods::stall(pod, "PodInitializing");
            merge(
                &mut pod["status"],
                &json!({"phase": phase, "initContainerStatuses": [{"name": "trainyard-agent", "state": state}]}),
            );
        });
        job.carry_on().expect("Running created=4").expect_fallback(why).expect_message("they cannot get the agent");
        assert!(job.cluster.containers.is_empty());
        assert_eq!(job.exit(WORKER, 1).carry_on().cluster.containers.len(), 2, "the next attempt tries again");
    }

    let mut denied = pair("{}");
    denied.cluster.refuses_pods = Some(("a policy denied the request: use our registry", false));
    denied.delete(WORKER).terminate().expect_fallback("use our registry").cluster.refuses_pods = None;
    denied.wait(30).run_all().expect("Running attempt=1 disruptions=1 created=1");
    assert_eq!(denied.cluster.containers.len(), 1);
}

#[test]
fn a_forged_failure_cannot_choose_its_reason_or_a_time_that_the_status_cannot_hold() {
    let mut job = pair("{}");
    job.step("the worker's code speaks for its agent", |cluster| {
        let (uid, reason) = (cluster.uid_of(WORKER), "Mine".to_owned());
        cluster
            .tell_agent(&uid, Event::Failed(Failure { code: 1, reason, time: -100_000_000_000, ..Failure::default() }));
    });
    let cause = &job.common()["failures"][0];
    assert_eq!([text(&cause["reason"]), text(&cause["time"])], ["Error", "2030-01-01T00:00:22Z"]);
}

#[test]
fn a_pod_whose_agent_the_operator_cannot_reach_is_recreated() {
    let mut job = pair("{}");
    job.freeze(MASTER, true).step("the connection is refused", |cluster| {
        let uid = cluster.uid_of(MASTER);
        cluster.agent_memory.borrow_mut().record(&uid, News::Obstacle("of a missing right"));
    });
    job.expect_message("because of a missing right").crash(WORKER, 1).carry_on();
    job.expect("Running attempt=1 restarts=1 created=1");
}

#[test]
fn the_agent_changes_no_pod_s_class_or_rights_and_cleans_only_shared_memory_that_is_the_container_s_own() {
    let main = "name: pytorch, image: i, command: [a, $(B)], args: [c], securityContext: {runAsUser: 7}, \
                resources: {limits: {cpu: 2, memory: 1Gi, nvidia.com/gpu: 8}}, volumeMounts: [{name: shm, mountPath: /dev/shm}]";
    let spec = |rest: &str| {
        let mut job = created(pytorch("Never", "{}"), &worker_spec(&format!("{{containers: [{{{main}}}], {rest}}}")));
        job.cluster.get("Pod", WORKER)["spec"].clone()
    };
    let own = spec("volumes: [{name: shm, emptyDir: {medium: Memory}}]");
    let (agent, command) = (&own["initContainers"][0], own["containers"][0]["command"].as_array().unwrap());
    assert_eq!(agent["resources"], yaml("{requests: {}, limits: {cpu: 2, memory: 1Gi}}"));
    assert_eq!([&agent["image"], &agent["securityContext"]], [&json!("operator:1"), &json!({"runAsUser": 7})]);
    assert_eq!(
        command.iter().map(text).collect::<Vec<_>>().join(" "),
        "/.trainyard/agent run --grace 30 --termination-file /dev/termination-log --clean-shm -- a $(B)"
    );
    for shared in [
        "volumes: [{name: shm, hostPath: {path: /dev/shm}}]",
        "volumes: [{name: shm, emptyDir: {}}], hostIPC: true",
        "volumes: [{name: shm, emptyDir: {}}], initContainers: [{name: s, image: i, restartPolicy: Always}]",
    ] {
        assert!(!spec(shared).to_string().contains("--clean-shm"), "{shared}");
    }
}

#[test]
fn only_the_attempt_s_own_part_of_a_log_counts() {
    let mut job = pair(r"runPolicy: {supervision: {hangTimeout: 100s, progressPattern: 'step (?<step>\d+)'}}");
    let now = job.cluster.now;
    job.cluster.logs.write(
        WORKER,
        "step 7\nTraceback (most recent call last):\n  File \"t.py\", line 1, in f\nKeyError: 1",
        now,
    );
    job.wait(15).crash(WORKER, 1).chats(WORKER, 15, 10).expect("Running attempt=1 restarts=1");
    job.writes(WORKER, 1, 1, |_| "loss is NaN".to_owned()).crash(WORKER, 1);
    let causes =
        job.common()["failures"].as_array().unwrap().iter().map(|it| text(&it["message"]).lines().last().unwrap());
    assert_eq!(causes.collect::<Vec<_>>(), ["KeyError: 1", "loss is NaN"]);
}

#[test]
fn the_steps_of_an_earlier_attempt_do_not_count_when_a_reply_is_cut_off_before_the_mark() {
    let mut job = pair(r"runPolicy: {supervision: {hangTimeout: 100s, progressPattern: 'step (?<step>\d+)'}}");
    job.writes(MASTER, 900, 0, |step| format!("step {step} {:300}|", "")).wait(15);
    job.crash(WORKER, 1).chats(MASTER, 30, 10).expect("Running attempt=1 restarts=1");
    job.writes(MASTER, 1, 1, |_| "step 1".to_owned()).wait(30);
    let progress = &job.common()["training"]["progress"];
    assert_eq!([&progress["attempt"], &progress["step"]], [1, 1]);
}

#[test]
fn the_default_time_out_spares_a_job_whose_logs_hold_only_the_agents_marks() {
    let mut job = Story::new(with_commands(pytorch("Never", "{recovery: {restart: Job}}")));
    let settings = &mut job.cluster.settings;
    (settings.agent_image, settings.read_logs) = (Some("operator:1".to_owned()), true);
    settings.default_supervision = Some(parse_supervision("{hangTimeout: 100s, restartInPlace: true}").unwrap());
    job.begin().run_all().wait(20).forget().crash(WORKER, 1).wait(500).expect("Running attempt=1 restarts=1");
    job.chats(WORKER, 1, 1).wait(130).expect("Running attempt=2 restarts=2");
}

#[test]
fn a_hang_names_no_pod_while_an_agent_has_not_told_its_stacks() {
    let mut job = pair("{pytorchReplicaSpecs: {Worker: {replicas: 3}}, runPolicy: {supervision: {hangTimeout: 100s}}}");
    for (rank, container) in (0..).zip(job.cluster.containers.values_mut()) {
        let function = if container.pod == MASTER { "broadcast" } else { "all_reduce" }.to_owned();
        let frames = vec![Frame { function, file: "/app/data.py".to_owned(), line: 41 }];
        container.stacks = vec![Stack { rank: Some(rank), frames, ..Stack::default() }];
    }
    job.freeze(WORKER, true).wait(130);
    let hang = &job.common()["failures"][0];
    assert!(hang["pod"].is_null() && text(&hang["message"]).contains("of the ranks that answered"), "{hang}");
}

#[test]
fn a_silence_and_a_hang_name_the_rank_that_differs() {
    let patch = "{pytorchReplicaSpecs: {Worker: {replicas: 2}}, runPolicy: {supervision: {hangTimeout: 1h}}}";
    let mut job = pair(patch);
    for (rank, container) in (0..).zip(job.cluster.containers.values_mut()) {
        let function = if container.pod == WORKER { "load_batch" } else { "all_reduce" }.to_owned();
        let frames = vec![Frame { function, file: "/app/data.py".to_owned(), line: 41 }];
        container.stacks = vec![Stack { rank: Some(rank), frames, ..Stack::default() }];
    }
    let stacks = "2 ranks wait in all_reduce; rank 1 is in load_batch (data.py:41)";
    job.wait(1500)
        .expect_message("silent since")
        .expect_message(stacks)
        .wait(2600)
        .expect("Running attempt=1 restarts=1");
    let hang = &job.common()["failures"][0];
    assert!(hang["reason"] == "Hung" && hang["pod"] == WORKER && text(&hang["message"]).ends_with(stacks), "{hang}");
    assert_eq!(job.common()["training"]["stacks"], Value::Null);
}
