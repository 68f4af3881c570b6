//! Silence, hangs, progress and crash loops.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Value, json};
use trainyard_engine::kinds::supervision::parse_supervision;

use crate::manifests::{MASTER, WORKER, dask, kubeflow, pytorch, volcano, with};
use crate::pods;
use crate::story::Story;

const HANG: &str = "runPolicy: {supervision: {hangTimeout: 100s}}";
const STEPS: &str =
    r"runPolicy: {supervision: {hangTimeout: 100s, progressPattern: 'step (?<step>\d+)/(?<total>\d+)'}}";

pub fn watched(manifest: Value) -> Story {
    let mut job = Story::new(manifest);
    job.cluster.settings.read_logs = true;
    job.begin().run_all().forget();
    job
}

fn pair(patch: &str) -> Story {
    watched(with(pytorch("Never", "{}"), patch))
}

impl Story {
    /// A pod writes a line every `seconds`, so many times.
    pub fn writes(&mut self, pod: &str, times: u32, seconds: u64, line: impl Fn(u32) -> String) -> &mut Self {
        for number in 1..=times {
            self.wait(seconds);
            self.cluster.logs.write(pod, &line(number), self.cluster.now);
        }
        self
    }

    pub fn chats(&mut self, pod: &str, times: u32, seconds: u64) -> &mut Self {
        self.writes(pod, times, seconds, |_| "alive".to_owned())
    }

    /// A progress bar draws these steps, one every 50 s. Each fills a record of the log, and none ends the line.
    fn draws(&mut self, pod: &str, steps: RangeInclusive<u32>) -> &mut Self {
        for step in steps {
            let drawings = format!("\rstep {step}/900 {:8000}", "").repeat(2);
            self.wait(50);
            self.cluster.logs.add_record(pod, drawings, self.cluster.now);
        }
        self
    }

    fn step_reached(&self) -> &Value {
        &self.common()["training"]["progress"]["step"]
    }

    pub fn restart_operator(&mut self) -> &mut Self {
        self.step("the operator restarts", |cluster| drop(cluster.log_memory.take()))
    }
}

#[test]
fn a_job_of_any_kind_that_falls_silent_fails_after_its_time_out_and_within_1_3_times_that() {
    let kubeflow = [("TFJob", "Worker"), ("XGBoostJob", "Master"), ("JAXJob", "Worker"), ("PaddleJob", "Worker")]
        .map(|(kind, role)| kubeflow(kind, &[role]))
        .into_iter()
        .chain([kubeflow("MPIJob", &["Launcher", "Worker"]), pytorch("Never", "{}")]);
    for manifest in kubeflow.chain([dask(), volcano(2)]) {
        for lag in [0, 3600] {
            let mut job = watched(with(manifest.clone(), HANG));
            job.cluster.logs.lag = Duration::from_secs(lag);
            let last = job.cluster.pods_where(|_| true).pop().unwrap();
            job.chats(&last, 9, 37).wait(99).expect("Running").wait(31).expect("Failed Hung");
        }
    }
}

#[test]
fn with_recovery_a_hang_is_a_counted_restart_of_the_whole_job_and_the_next_attempt_has_its_whole_time() {
    let mut job = watched(with(pytorch("Never", "{recovery: {}}"), HANG));
    job.chats(MASTER, 1, 1).wait(130).carry_on().expect("Running attempt=1 restarts=1 created=2");
    job.wait(95).expect("Running attempt=1 restarts=1 created=2");
    assert_eq!(job.common()["failures"][0]["reason"], "Hung");
}

#[test]
fn pods_that_take_turns_to_write_are_not_hung_across_restarts_of_the_operator() {
    let mut job = pair(HANG);
    for pod in [MASTER, WORKER].repeat(4) {
        job.chats(pod, 1, 90).wait(5).restart_operator();
    }
    job.chats(MASTER, 1, 90).chats(WORKER, 1, 95).chats(MASTER, 1, 95).expect("Running");
}

#[test]
fn a_log_that_has_just_been_rotated_proves_no_silence() {
    let mut job = pair(HANG);
    for _ in 0..4 {
        job.chats(WORKER, 4, 60).wait(20).cluster.logs.lines.clear();
        job.wait(10).restart_operator();
    }
    job.expect("Running").wait(130).expect("Failed Hung");
}

#[test]
fn the_other_ranks_are_not_hung_just_because_the_one_that_printed_has_finished() {
    for is_deleted in [false, true] {
        let two = with(kubeflow("JAXJob", &["Worker"]), "jaxReplicaSpecs: {Worker: {replicas: 2}}");
        let mut job = watched(with(two, HANG));
        job.chats("j-worker-1", 1, 1).chats(WORKER, 60, 5).exit(WORKER, 0);
        if is_deleted {
            job.delete(WORKER);
        }
        job.wait(90).expect("Running").wait(40).expect("Failed Hung");
    }
}

#[test]
fn a_new_operator_finds_a_silence_that_began_before_it() {
    let mut job = pair(HANG);
    job.chats(MASTER, 1, 1).chats(WORKER, 1, 1).wait(80).restart_operator().wait(45).expect("Failed Hung");
}

#[test]
fn an_unreadable_log_is_never_a_hang() {
    let mut job = pair(HANG);
    job.cluster.unreadable = Some(WORKER);
    job.wait(1000).expect("Running");
}

#[test]
fn a_healthy_job_costs_the_same_whatever_its_size() {
    let reads = [1, 300].map(|workers| {
        let mut job = pair(&format!("pytorchReplicaSpecs: {{Worker: {{replicas: {workers}}}}}"));
        job.chats(MASTER, 20, 60).cluster.log_reads.get()
    });
    assert_eq!(reads, [4, 4]);
}

#[test]
fn by_default_a_silence_only_brings_a_warning_which_goes_when_output_resumes() {
    let mut job = pair("{}");
    job.chats(MASTER, 1, 1).chats(WORKER, 1, 1).wait(1300).expect("Running").expect_message("silent since");
    let since = job.common()["training"]["silentSince"].clone();
    assert_eq!(job.restart_operator().wait(3600).common()["training"]["silentSince"], since);
    job.chats(WORKER, 1, 1).wait(300);
    assert_eq!(
        [&job.common()["message"], &job.common()["training"]["silentSince"]],
        [&json!("2/2 pods running"), &Value::Null]
    );
    assert_eq!(job.text().matches("Warning Silent").count(), 1, "{}", job.text());
}

#[test]
fn the_default_time_out_spares_a_job_that_started_before_it_and_one_that_has_never_written() {
    let default = Some(parse_supervision("hangTimeout: 100s").unwrap());
    let mut earlier = pair("{}");
    earlier.cluster.settings.default_supervision.clone_from(&default);
    earlier.chats(MASTER, 1, 1).restart_operator().wait(500).expect("Running");

    let mut later = Story::new(pytorch("Never", "{}"));
    (later.cluster.settings.read_logs, later.cluster.settings.default_supervision) = (true, default);
    later.begin().run_all().forget().wait(500).expect("Running").chats(WORKER, 1, 1).wait(130).expect("Failed Hung");
}

#[test]
fn the_default_time_out_spares_a_job_in_which_only_a_host_s_daemon_has_written() {
    let mut job = Story::new(kubeflow("MPIJob", &["Launcher", "Worker"]));
    job.cluster.settings.read_logs = true;
    job.cluster.settings.default_supervision = Some(parse_supervision("hangTimeout: 100s").unwrap());
    job.begin().run_all().forget().chats(WORKER, 1, 1).wait(500).expect("Running");
    job.chats("j-launcher", 1, 1).wait(130).expect("Failed Hung");
}

#[test]
fn an_exception_that_a_quiet_rank_caught_long_ago_does_not_take_the_blame() {
    let traceback = |error: &str| format!("Traceback (most recent call last):\n  File \"t.py\", line 1, in f\n{error}");
    for exits in [&[MASTER, WORKER][..], &[WORKER, MASTER], &[WORKER]] {
        let mut job = pair("{}");
        job.writes(WORKER, 1, 1, |_| traceback("ModuleNotFoundError: apex")).chats(MASTER, 9, 60);
        job.writes(MASTER, 1, 1, |_| traceback("KeyError: 1"));
        job.writes(WORKER, 1, 1, |_| traceback("RuntimeError: Connection closed by peer"));
        job.while_away(|job| exits.iter().fold(job, |job, pod| job.exit(pod, 1)));
        assert_eq!(job.common()["failures"][0]["pod"], MASTER, "{}", job.text());
    }
}

#[test]
fn once_a_pattern_has_matched_only_a_changed_step_counts_until_the_total() {
    let mut stuck = pair(STEPS);
    stuck.chats(WORKER, 30, 10).writes(WORKER, 30, 10, |number| format!("step {}/900", number % 7)).expect("Running");
    stuck.chats(MASTER, 4, 10).chats(WORKER, 5, 10).expect("Running").chats(MASTER, 4, 10).expect("Failed Hung");

    let mut saving = pair(STEPS);
    saving.writes(MASTER, 9, 10, |number| format!("step {number}/9")).chats(MASTER, 50, 10).expect("Running");
    saving.wait(130).expect("Failed Hung");
}

#[test]
fn a_step_in_another_pod_or_one_that_may_have_scrolled_by_is_no_hang() {
    let mut job = pair(STEPS);
    job.writes(MASTER, 3, 10, |number| format!("step {number}/900"));
    job.writes(WORKER, 10, 60, |number| format!("step {}/900", number + 3)).expect("Running");
    job.writes(WORKER, 40, 10, |_| "noise\n".repeat(1200)).expect("Running");
}

#[test]
fn a_bar_that_never_ends_its_line_shows_its_steps_and_hangs_only_when_they_stop() {
    let mut job = pair(STEPS);
    job.draws(MASTER, 100..=112).wait(30).expect("Running");
    assert_eq!(job.step_reached(), 112);
    job.cluster.logs.write(MASTER, "\nepoch done", job.cluster.now);
    job.wait(150).expect("Failed Hung");
}

#[test]
fn the_others_are_not_hung_just_because_the_pod_that_counted_steps_has_gone() {
    let two = with(kubeflow("JAXJob", &["Worker"]), "jaxReplicaSpecs: {Worker: {replicas: 2}}");
    let mut job = watched(with(two, STEPS));
    job.chats("j-worker-1", 1, 1).writes(WORKER, 60, 5, |number| format!("step {number}/900"));
    job.step("worker 0 succeeds, and is deleted at once", |cluster| {
        let now = cluster.now;
        pods::end(cluster.get("Pod", WORKER), 0, now);
        cluster.remove("Pod", WORKER);
    });
    job.wait(90).expect("Running").wait(50).expect("Failed Hung");
}

#[test]
fn a_chatty_peer_hides_no_hang_whose_time_out_is_longer_than_the_warning() {
    let mut job = pair(&STEPS.replace("100s", "1h"));
    job.writes(MASTER, 3, 10, |number| format!("step {number}/900")).chats(WORKER, 55, 60).expect("Running");
    job.expect_message("silent since").chats(WORKER, 20, 60).expect("Failed Hung");
}

#[test]
fn a_last_burst_of_output_hides_no_hang() {
    for burst in ["stack\n".repeat(1500), format!("{}\n", "stack ".repeat(100)).repeat(500)] {
        let mut job = pair(STEPS);
        job.writes(MASTER, 3, 10, |number| format!("step {number}/900")).writes(MASTER, 1, 10, |_| burst.clone());
        job.wait(99).expect("Running").wait(51).expect("Failed Hung");
    }
}

#[test]
fn the_last_step_is_read_after_the_end_however_long_the_lines_before_it() {
    let mut job = pair(STEPS);
    job.writes(MASTER, 900, 0, |step| format!("step {step}/900 {:300}|", ""));
    job.exit(MASTER, 0).expect("Succeeded Completed");
    assert_eq!(job.step_reached(), 900);
}

#[test]
fn no_event_quotes_the_log_of_a_sidecar_that_kept_the_job_from_starting() {
    let mut job = Story::created(pytorch("Never", "{recovery: {startTimeout: 1m}}"));
    job.pod(WORKER, "has a sidecar that crashes", |pod, _| {
        pods::stall(pod, "PodInitializing");
        pod["spec"]["initContainers"] = json!([{"name": "proxy", "restartPolicy": "Always"}]);
        let exit = json!({"terminated": {"exitCode": 1, "reason": "Error", "message": "password hunter2"}});
        pod["status"]["initContainerStatuses"] = json!([{"name": "proxy", "restartCount": 1, "lastState": exit}]);
    });
    job.wait(60).expect_message("hunter2");
    let text = job.text();
    let events: Vec<_> = text.lines().filter(|line| line.contains("event Warning")).collect();
    assert!(events.len() >= 2 && !events.concat().contains("hunter2"), "{events:#?}");
}

#[test]
fn the_remaining_time_follows_from_the_pace_of_this_attempt() {
    let mut job = pair(r"runPolicy: {supervision: {progressPattern: '(?<step>\d+)/(?<total>\d+) loss=(?<loss>\S+)'}}");
    job.writes(MASTER, 10, 6, |number| format!("\x1b[1m0/100 loss=9\r{number}/100 loss=0.{number}\x1b[0m"));
    job.writes(MASTER, 10, 6, |number| format!("{}/100 loss=0.5", number + 10)).wait(30);
    let progress = &job.common()["training"]["progress"];
    assert_eq!(
        [&progress["step"], &progress["total"], &progress["metrics"]["loss"]],
        [&json!(20), &json!(100), &json!("0.5")]
    );
    assert!((240..=480).contains(&progress["remainingSeconds"].as_u64().unwrap()), "{progress}");
}

#[test]
fn the_rank_is_the_log_s_or_else_the_replica_s_and_is_never_guessed() {
    let one_process = with(pytorch("Never", "{}"), "nprocPerNode: '1'");
    let killed = "  rank      : 5 (local_rank: 1)\n  traceback : Signal 9 (SIGKILL) received by PID 7";
    for (manifest, code, log, expected) in [
        (kubeflow("JAXJob", &["Worker"]), 139, "", "j-worker-0, rank 0: Segmentation fault"),
        (kubeflow("XGBoostJob", &["Master", "Worker"]), 137, "", "j-worker-0, rank 1: OOMKilled"),
        (kubeflow("TFJob", &["Chief", "Worker"]), 139, "", "j-worker-0, rank 1: Segmentation fault"),
        (kubeflow("TFJob", &["PS", "Worker"]), 139, "", "j-worker-0: Segmentation fault"),
        (one_process, 137, "", "j-worker-0, rank 1: OOMKilled"),
        (pytorch("Never", "{}"), 137, killed, "j-worker-0, rank 5: OOMKilled"),
        (pytorch("Never", "{}"), 137, "", "j-worker-0 on node-of-j-worker-0: OOMKilled"),
    ] {
        let mut job = Story::running(manifest);
        job.pod(WORKER, "fails", |pod, now| {
            pods::end(pod, code, now);
            pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"] = json!(log);
        });
        job.expect_message(expected);
    }
}

#[test]
fn a_crash_loop_does_not_look_healthy_between_its_crashes() {
    let mut job = Story::running(pytorch("OnFailure", "{}"));
    for _ in 0..3 {
        job.exit(WORKER, 1);
    }
    job.expect_message("1/2 pods running, 1 crash-looping").expect_message("set runPolicy.backoffLimit");
    assert_eq!(job.common()["training"]["crashLooping"], json!({"Worker": 1}));
    assert_eq!(job.wait(60).common()["message"], "2/2 pods running");
}

#[test]
fn a_pod_that_held_up_a_restart_by_ignoring_sigterm_is_named() {
    let mut job = Story::running(pytorch("Never", "{recovery: {restart: Job}}"));
    job.exit(WORKER, 1).wait(29).pod(MASTER, "is killed", |pod, now| {
        pods::end(pod, 137, now);
        pod["status"]["containerStatuses"][0]["state"]["terminated"]["reason"] = json!("Error");
    });
    assert_eq!(job.common()["training"]["slowStop"], json!({"pod": MASTER, "seconds": 30}));
}
