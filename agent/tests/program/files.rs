//! The files that the agent touches: its own copy, the termination file and `/dev/shm`.

use std::collections::BTreeSet;
use std::fs;

use trainyard_agent::protocol::Order;

use crate::client::Client;
use crate::container::{Container, OBEY, RUN};

#[test]
fn any_user_installs_and_runs_the_agent_in_a_root_with_nothing_else() {
    // The only command that such a root has to run is the agent itself.
    let init = format!(
        r#"mkdir -m 755 root root/proc; mkdir -m 777 root/a root/b; mount -t proc proc root/proc
           install -m 755 "$AGENT" root/trainyard-agent; umask 077
           for _ in 1 2; do chroot --userspec=1234:1234 root /trainyard-agent install /a; done
           exec chroot --userspec=4321:4321 root /a/agent {RUN} --clean-shm -- /a/agent install /b"#
    );
    let Some(mut container) = Container::boot(&init, "") else { return };
    assert_eq!(container.exit_code(), 0);
    assert_eq!(container.read("log"), "");
    assert!(container.read("root/b/agent") == container.read("root/trainyard-agent"));
}

#[test]
fn a_wrong_command_line_or_folder_is_explained() {
    for (arguments, code, text) in [
        ("", 2, "usage:"),
        ("run --grace -1 --termination-file m -- true", 2, "usage:"),
        ("run --grace 1 --termination-file m --", 2, "usage:"),
        (r#""$(printf '\377')""#, 2, "usage:"),
        ("install missing", 1, "cannot install the agent in missing"),
        ("run --grace 1 --termination-file m -- missing", 128, "cannot start missing"),
    ] {
        let Some(mut container) = Container::boot(&format!(r#"exec "$AGENT" {arguments}"#), "") else { return };
        assert_eq!(container.exit_code(), code, "{arguments}");
        assert!(container.read("log").contains(text), "{arguments}");
    }
}

#[test]
fn a_termination_message_belongs_to_its_own_attempt() {
    let Some(mut container) = Container::start(OBEY) else { return };
    let mut operator = Client::attach(&container);
    container.run("head -c 100000 /dev/zero >message; printf end >>message; exit 1");
    assert_eq!(operator.failure().message, format!("{}end", "\0".repeat(4093)));
    assert_eq!(container.read("message"), "");
    operator.stop(1);
    operator.start(2);
    container.run("printf stale >message; echo written");
    container.wait_log("written");
    operator.stop(2);
    operator.start(3);
    container.run("printf last >>message; exit 3");
    assert_eq!(operator.failure().message, "last");
    operator.send(Order::Release);
    assert_eq!((container.exit_code(), container.read("message").as_str()), (3, "last"));
}

#[test]
fn a_termination_file_that_is_missing_or_a_pipe_gives_no_message() {
    for fault in ["rm message", "rm message; mkfifo message"] {
        let Some(container) = Container::start(OBEY) else { return };
        let mut operator = Client::attach(&container);
        container.run(&format!("{fault}; exit 1"));
        assert_eq!(operator.failure().message, "");
        operator.stop(1);
    }
}

#[test]
fn what_an_attempt_left_in_shared_memory_is_removed_only_on_request() {
    for (flag, expected) in [("--clean-shm", &["staged"][..]), ("", &["dir", "file", "link", "staged"])] {
        let stage = "mkdir /dev/shm/staged; touch /dev/shm/staged/data";
        let init = format!(r#"{stage}; exec "$AGENT" {RUN} {flag} -- sh -c "$SCRIPT""#);
        let Some(container) = Container::boot(&init, OBEY) else { return };
        let mut operator = Client::attach(&container);
        container.run("cd /dev/shm; mkdir dir; touch file dir/file; ln -s staged link; exit 1");
        operator.failure();
        operator.stop(1);
        let entries = fs::read_dir(container.inside("/dev/shm")).unwrap();
        let names: BTreeSet<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        assert_eq!(Vec::from_iter(names), expected);
        assert!(container.inside("/dev/shm/staged/data").exists());
    }
}
