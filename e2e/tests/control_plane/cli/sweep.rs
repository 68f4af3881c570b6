//! Sweeps, and the commands that take several jobs.

use trainyard_e2e::{Exit, Json, LogServer, namespace};

use super::assert_has;
use super::code::{project, run_in};

#[test]
fn a_sweep_shares_its_code_and_ends_with_each_job_s_outcome_values_and_last_metrics() {
    let (ns, folder) = (namespace(), project(""));
    let logs = LogServer::start(ns.cluster(), ns.name()).unwrap();
    let pattern = r"(?<step>\d+):(?<loss>\S+)";
    let flags =
        format!("--name s --sweep LR=0.1,0.01 --sweep B=8,16 --no-logs --progress-pattern {pattern} --image i -- x");
    let run = run_in(&ns, &folder, &flags);
    run.wait_printed("select these jobs with -l trainyard.dev/sweep=s");
    assert_eq!(ns.wait_count("secrets", 1)[0].items("/metadata/ownerReferences").len(), 4);
    for (number, code) in [(0, 0), (1, 7), (2, 0)] {
        let pod = format!("s-{number}-master-0");
        logs.set(&pod, &format!("1:9.0\n2:0.{number}\ndone"));
        ns.kubelet(&pod).bind(logs.node()).run().exit(Exit::code(code));
    }
    ns.object("pytorchjob", "s-3").delete();
    let without_times = |table: &str| -> Vec<String> {
        let cells = |line: &str| {
            line.split_whitespace().enumerate().filter(|(at, _)| *at != 4).map(|it| it.1).collect::<Vec<_>>().join(" ")
        };
        table.lines().skip_while(|line| !line.starts_with("JOB")).map(cells).collect()
    };
    let table = [
        "JOB OUTCOME LR B STEP loss",
        "s-0 Succeeded 0.1 8 2 0.0",
        "s-1 Failed 0.1 16 2 0.1",
        "s-2 Succeeded 0.01 8 2 0.2",
        "s-3 Deleted 0.01 16 - -",
    ];
    assert_eq!(without_times(&run.exits(1).out), table);
    assert_eq!(without_times(&ns.cli("wait -l trainyard.dev/sweep=s", "").exits(1).out), table[..4]);
    assert_eq!(ns.cli("list --state succeeded -o name", "").exits(0).out, "pytorchjob/s-0\npytorchjob/s-2\n");
    assert_has(&ns.cli("list --state running,Pending", "").exits(0).err, &["that are Running or Pending"]);
    let last_lines = ns.cli("logs -l trainyard.dev/sweep=s --tail 1", "").exits(0).out;
    assert_eq!(last_lines, "s-0-master-0 | done\ns-1-master-0 | done\ns-2-master-0 | done\n");
    assert_has(&ns.cli("logs -l trainyard.dev/sweep=s --failed", "").exits(0).out, &["s-1-master-0 | 2:0.1"]);

    assert_eq!(ns.list("secrets").len(), 1);
    ns.cli("delete -l trainyard.dev/sweep=s", "").exits(0);
    ns.wait_count("secrets", 0);
}

#[test]
fn a_sweep_that_is_left_says_once_how_to_find_it_and_is_replaced_as_a_whole() {
    let ns = namespace();
    let run = ns.cli("run --no-code --name s --sweep A=1,2,3 --max-log-requests 2 --image i -- x", "");
    run.wait_printed("following the logs of 2 of 3 jobs");
    assert_eq!(run.interrupt().err.matches("trainyard delete -l trainyard.dev/sweep=s").count(), 1);

    let smaller = "run -d --no-code --name s --sweep A=1,2 --image i -- x";
    ns.cli(smaller, "").refuses("pytorchjob/s-2 is of an earlier sweep named s: add --replace");
    ns.cli(&smaller.replace("-d", "-d --replace"), "").exits(0);
    assert_eq!(ns.names("pytorchjobs"), ["s-0", "s-1"]);

    let others = ns.cli("render --no-code --name s --sweep A=1,2 --image i -- x", "").exits(0).out;
    ns.cli("run -d --no-code --name s --sweep A=1,2,3 --replace --image i -- x", "").exits(0);
    ns.cli("run -d --replace -f -", &others).exits(0);
    assert_eq!(ns.names("pytorchjobs"), ["s-0", "s-1", "s-2"]);
}

#[test]
fn a_sweep_leaves_an_unrelated_job_of_one_of_its_names_alone() {
    let ns = namespace();
    ns.cli("run -d --no-code --name s-1 --image i -- x", "").exits(0);
    let before = ns.object("pytorchjob", "s-1").get();
    for flags in ["-d", "-d --replace"] {
        let sweep = format!("run {flags} --no-code --name s --sweep A=1,2 --image i -- y");
        ns.cli(&sweep, "").refuses("pytorchjob/s-1 exists and is not part of this sweep");
    }
    let after = ns.wait_count("pytorchjobs", 1).remove(0);
    assert_eq!((after.uid(), &after["spec"]), (before.uid(), &before["spec"]));
}

#[test]
fn a_watch_of_some_states_shows_a_job_arrive_and_leave() {
    let ns = namespace();
    let watch = ns.cli("list --watch --state running", "");
    watch.wait_printed("no jobs");
    ns.cli("run -d --no-code --name j --image i -- x", "").exits(0);
    let master = ns.kubelet("j-master-0");
    master.run();
    watch.wait_printed("pytorchjob/j  Running");
    master.succeed();
    assert!(!watch.wait_printed("Succeeded").printed().contains("Pending"));
}
