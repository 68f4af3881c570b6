//! Nodes whose clocks are off, and what counts as time spent running.

use std::time::Duration;

use crate::manifests::{MASTER, WORKER, pytorch, volcano, with};
use crate::pods;
use crate::story::Story;
use crate::supervision::watched;

const HOUR: Duration = Duration::from_hours(1);

fn streak(job: &Story) -> u64 {
    job.common()["ledger"]["retry"]["streak"].as_u64().unwrap_or(0)
}

#[test]
fn only_time_spent_running_resets_the_retry_delay() {
    for scope in ["Replica", "Job"] {
        let mut job = Story::running(pytorch("Never", &format!("{{recovery: {{restart: {scope}}}}}")));
        job.exit(WORKER, 1).terminate().wait(11 * 60).run_all().exit(WORKER, 1).terminate();
        assert_eq!(streak(&job), 2, "{scope}");
        job.wait(2).run_all().wait(11 * 60).exit(WORKER, 1).terminate();
        assert_eq!(streak(&job), 1, "{scope}");
    }
}

#[test]
fn a_steady_run_before_a_hang_resets_the_retry_delay_and_the_silence_itself_does_not() {
    let mut job = watched(pytorch("Never", "{recovery: {}, supervision: {hangTimeout: 20m}}"));
    for (minutes_of_output, expected) in [(1, 1), (1, 2), (15, 1)] {
        job.chats(MASTER, minutes_of_output, 60).wait(26 * 60).terminate().wait(5).run_all();
        assert_eq!(streak(&job), expected, "{}", job.text());
    }
}

#[test]
fn a_clock_that_is_ahead_does_not_switch_the_retry_delay_off() {
    let mut job = Story::created(pytorch("ExitCode", "{}"));
    for _ in 0..3 {
        job.pod(WORKER, "runs", |pod, now| pods::run(pod, now + HOUR));
        job.pod(WORKER, "is killed", |pod, now| pods::exit(pod, 137, now + HOUR)).wait(5);
    }
    assert_eq!(streak(&job), 3);
}

#[test]
fn a_clock_that_is_behind_does_not_shorten_a_policy_s_timeout() {
    let mut job = Story::running(with(volcano(1), "policies: [{event: PodFailed, action: TerminateJob, timeout: 1m}]"));
    job.pod(WORKER, "fails", |pod, now| pods::exit(pod, 1, now - HOUR)).wait(59).expect("Running");
    job.wait(1).terminate().expect("Terminated TerminateJobOnPodFailed");
}

#[test]
fn an_exit_0_that_is_first_seen_with_its_eviction_is_no_success_whatever_its_time() {
    let mut job = Story::running(pytorch("OnFailure", "{}"));
    job.while_away(|job| {
        job.disrupt(MASTER, "EvictionByEvictionAPI");
        job.pod(MASTER, "checkpoints", |pod, now| pods::end(pod, 0, now - Duration::from_secs(5)))
    });
    job.expect("Restarting ReplicaDisrupted disruptions=1");
}
