//! Stopping an attempt and starting the next.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::Signal;
use trainyard_agent::protocol::{Order, STOPPED_CODE, mark};

use crate::client::Client;
use crate::container::{Container, OBEY, RUN, eventually};

#[test]
fn a_failure_is_reported_to_all_and_the_next_attempt_runs_in_place() {
    let Some(mut container) = Container::start(OBEY) else { return };
    let (mut operator, mut onlooker) = (Client::attach(&container), Client::connect(&container));
    container.run("exit 7");
    let failure = operator.failure();
    assert_eq!((failure.code, failure.reason.as_str()), (7, "Error"));
    assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(failure.time.cast_unsigned()) < 60);
    assert_eq!(onlooker.failure(), failure);

    drop(operator);
    let mut next_leader = Client::attach(&container);
    assert_eq!(next_leader.report.failure, Some(failure));
    next_leader.stop(1);
    next_leader.start(2);
    assert_eq!(next_leader.report.failure, None);
    container.run("exit 0");
    assert_eq!(container.exit_code(), 0);
    assert_eq!(container.read("log"), format!("ready 1\n{}\nready 2\n", mark(2)));
}

#[test]
fn a_process_in_its_own_session_and_one_that_is_no_child_are_gone_before_stopped() {
    let Some(container) = Container::start(OBEY) else { return };
    let mut operator = Client::attach(&container);
    container.run("trap '' TERM; setsid sleep 600 & trap - TERM; echo armed");
    container.wait_log("armed");
    eventually("the sleeper", || (container.sleepers() == 1).then_some(()));
    let mut stranger = container.exec_sleeper();
    operator.stop(1);
    assert_eq!(container.sleepers(), 0);
    assert!(!stranger.wait().unwrap().success());
}

#[test]
fn a_process_that_arrives_between_a_failure_and_the_stop_is_gone_before_stopped() {
    let Some(container) = Container::start(OBEY) else { return };
    let mut operator = Client::attach(&container);
    container.run("exit 7");
    operator.failure();
    operator.settle();
    let mut stranger = container.exec_sleeper();
    operator.stop(1);
    assert_eq!(container.sleepers(), 0);
    assert!(!stranger.wait().unwrap().success());
}

#[test]
fn a_command_that_ignores_sigterm_is_killed_after_the_grace_period() {
    let Some(container) = Container::with_flags("--grace 1", &format!("trap '' TERM; {OBEY}")) else { return };
    let mut operator = Client::attach(&container);
    container.wait_log("ready 1");
    let start = Instant::now();
    operator.stop(1);
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!((container.processes(), operator.report.failure), (Vec::new(), None));
}

#[test]
fn exit_0_after_a_stop_is_never_passed_on() {
    for is_released in [true, false] {
        let script = "trap 'echo saved; exit 0' TERM; sleep 600 & echo ready; wait";
        let Some(mut container) = Container::start(script) else { return };
        let mut operator = Client::attach(&container);
        container.wait_log("ready");
        operator.stop(1);
        assert_eq!(container.read("log"), "ready\nsaved\n");
        if is_released {
            operator.send(Order::Release);
        } else {
            container.signal(Signal::SIGTERM);
        }
        assert_eq!(container.exit_code(), STOPPED_CODE);
    }
}

#[test]
fn early_late_and_repeated_orders_start_each_attempt_once() {
    use Order::{Start, Stop};
    let Some(mut container) = Container::start(OBEY) else { return };
    let mut operator = Client::attach(&container);
    container.wait_log("ready 1");
    operator.send(Start(2));
    operator.stop(2);
    for order in [Stop(1), Start(1), Start(2), Stop(2), Start(3), Start(3), Stop(2), Stop(1), Start(4)] {
        operator.send(order);
    }
    operator.settle();
    assert_eq!((operator.report.attempt, operator.report.refuses), (3, Some(2)));
    container.run("exit 0");
    assert_eq!(container.exit_code(), 0);
    assert_eq!(container.read("log"), format!("ready 1\n{}\nready 3\n", mark(3)));
}

#[test]
fn a_command_that_cannot_be_started_again_is_a_start_error() {
    let init = format!(r#"ln -s /bin/sh once; exec "$AGENT" {RUN} -- ./once -c "rm once; $SCRIPT""#);
    let Some(mut container) = Container::boot(&init, OBEY) else { return };
    let mut operator = Client::attach(&container);
    container.wait_log("ready 1");
    operator.stop(1);
    operator.start(2);
    let failure = operator.failure();
    assert_eq!((failure.code, failure.reason.as_str()), (128, "StartError"));
    operator.send(Order::Release);
    assert_eq!(container.exit_code(), 128);
    assert!(container.read("message").starts_with("cannot start ./once: No such file"));
}

#[test]
fn a_failure_is_for_lack_of_memory_only_if_the_counter_rose_during_its_attempt() {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let versions = [("0::", "memory.events"), (":memory:", "memory/memory.oom_control")];
    let files: Vec<_> = versions.iter().filter(|(sign, _)| cgroups.contains(sign)).map(|(_, file)| file).collect();
    assert!(!files.is_empty(), "{cgroups}");
    for file in files {
        let count = |kills| format!(r"printf 'oom_kill_disable 0\noom_kill {kills}\n' >/sys/fs/cgroup/{file}");
        let mock = format!("mount -t tmpfs tmpfs /sys/fs/cgroup; mkdir /sys/fs/cgroup/memory; {}", count(3));
        let init = format!(r#"{mock}; exec "$AGENT" {RUN} -- sh -c "$SCRIPT""#);
        let Some(container) = Container::boot(&init, OBEY) else { return };
        let mut operator = Client::attach(&container);
        for (attempt, kills, reason) in [(1, 3, "Error"), (2, 4, "OOMKilled"), (3, 4, "Error")] {
            container.run(&format!("{}; kill -KILL $$", count(kills)));
            assert_eq!(operator.failure().reason, reason, "{file}, attempt {attempt}");
            operator.stop(attempt);
            operator.start(attempt + 1);
        }
    }
}
