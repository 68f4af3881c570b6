//! The agent as an init process: exit codes, signals and zombies.

use nix::sys::signal::Signal;

use crate::client::Client;
use crate::container::{Container, OBEY, RUN, eventually};

#[test]
fn with_no_operator_the_commands_code_or_signal_is_passed_on_at_once() {
    for (script, code) in [("exit 0", 0), ("exit 7", 7), ("kill -KILL $$", 137), ("kill -40 $$", 168)] {
        let Some(mut container) = Container::start(script) else { return };
        assert_eq!(container.exit_code(), code, "{script}");
        assert_eq!(container.read("log"), "");
    }
}

#[test]
fn a_success_ends_the_container_even_with_an_operator_and_other_processes() {
    let Some(mut container) = Container::start(OBEY) else { return };
    let _operator = Client::attach(&container);
    container.run("sleep 600 & exit 0");
    assert_eq!(container.exit_code(), 0);
}

#[test]
fn the_command_starts_with_no_signal_blocked_or_ignored() {
    let init = format!(r#"trap '' HUP; exec "$AGENT" {RUN} -- grep -E 'Sig(Blk|Ign)' /proc/self/status"#);
    let Some(mut container) = Container::boot(&init, "") else { return };
    assert_eq!(container.exit_code(), 0);
    // The C library keeps signals 32 and 33 for itself.
    let mask = |line: &str| u64::from_str_radix(line.split_once('\t').unwrap().1, 16).unwrap() & !(0b11 << 31);
    assert_eq!(container.read("log").lines().map(mask).collect::<Vec<_>>(), [0, 0]);
}

#[test]
fn the_command_gets_exactly_the_containers_environment() {
    for more in ["", "GLIBC_TUNABLES=glibc.malloc.check=0"] {
        let variables = format!("A=b=c {more} TRAINYARD_ATTEMPT=4");
        let init = format!(r#"exec env -i {variables} "$AGENT" {RUN} -- /usr/bin/env"#);
        let Some(mut container) = Container::boot(&init, "") else { return };
        assert_eq!(container.exit_code(), 0);
        assert_eq!(container.read("log").lines().collect::<Vec<_>>(), variables.split_whitespace().collect::<Vec<_>>());
    }
}

#[test]
fn signals_are_forwarded_and_the_kubelets_ends_the_agent_with_its_command() {
    let script = r#"for name in INT HUP USR1 USR2 QUIT WINCH; do trap "echo got SIG$name" $name; done
                    trap 'exit 9' TERM; sleep 600 & echo ready; until wait; do :; done"#;
    let Some(mut container) = Container::start(script) else { return };
    let _operator = Client::attach(&container);
    container.wait_log("ready");
    for name in ["SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGQUIT", "SIGWINCH"] {
        container.signal(name.parse().unwrap());
        container.wait_log(&format!("got {name}"));
    }
    container.signal(Signal::SIGTERM);
    assert_eq!(container.exit_code(), 9);
}

#[test]
fn a_script_that_signals_its_own_group_is_not_taken_for_the_kubelet() {
    let Some(container) = Container::start(OBEY) else { return };
    let mut operator = Client::attach(&container);
    container.run("kill 0");
    assert_eq!(operator.failure().code, 143);
    operator.stop(1);
}

#[test]
fn orphans_are_reaped_and_their_codes_are_not_the_commands() {
    let Some(mut container) = Container::start(OBEY) else { return };
    container.run("for _ in $(seq 50); do (false &); done; echo orphaned");
    container.wait_log("orphaned");
    eventually("only the command to be left", || (container.processes().len() == 1).then_some(()));
    container.run("exit 5");
    assert_eq!(container.exit_code(), 5);
}

#[test]
fn an_agent_that_is_not_process_1_becomes_the_command_and_harms_nobody() {
    let init = format!(
        r#"sleep 600 & bystander=$!
           "$AGENT" {RUN} -- sh -c 'echo "parent $PPID"; exit 7' || echo "code $?"
           "$AGENT" {RUN} -- /missing || echo "code $?"
           kill $bystander; wait $bystander"#
    );
    let Some(mut container) = Container::boot(&init, "") else { return };
    assert_eq!(container.exit_code(), 143);
    for text in ["not process 1", "parent 1\ncode 7", "code 128"] {
        assert!(container.read("log").contains(text), "{text}");
    }
}

#[test]
fn an_agent_that_cannot_see_its_processes_or_tell_its_attempt_becomes_the_command() {
    for fault in ["mount -t tmpfs tmpfs /proc", "TRAINYARD_ATTEMPT=x"] {
        let init = format!(r#"{fault}; exec "$AGENT" {RUN} -- sh -c 'exit $((40 + $$))'"#);
        let Some(mut container) = Container::boot(&init, "") else { return };
        assert_eq!(container.exit_code(), 41, "{fault}");
    }
}

#[test]
fn at_rest_the_agent_is_small_and_never_wakes() {
    let Some(container) = Container::start(OBEY) else { return };
    let mut operator = Client::attach(&container);
    operator.stop(1);
    operator.start(2);
    container.wait_log("ready 2");
    container.assert_small();
    // A loop that spins or ticks would keep these from standing still for 200 looks, which take over a second.
    let activity = || ["State", "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"].map(|it| container.status(it));
    let (mut last, mut still_for) = (activity(), 0);
    eventually("the agent to rest", || {
        let now = activity();
        still_for = if now == last && now[0] == "S" { still_for + 1 } else { 0 };
        last = now;
        (still_for > 200).then_some(())
    });
}
