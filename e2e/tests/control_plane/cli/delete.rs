//! `delete`, and what `exec` and `port-forward` say before they need a real pod.

use trainyard_e2e::namespace;

use super::job;

#[test]
fn delete_shortens_the_grace_period_and_returns_once_the_pods_have_gone() {
    let ns = namespace();
    for (command, printed) in [
        ("delete j --grace-period 0", "pytorchjob/j deleted\n"),
        ("run -d -f - --replace --grace-period 1s", "pytorchjob/j\n"),
    ] {
        ns.apply(job("name: j", 1));
        let worker = ns.kubelet("j-worker-0");
        worker.run().slow_to_stop();
        let deleting = ns.cli(command, job("name: j", 1));
        ns.pod("j-worker-0").wait_for("/metadata/deletionGracePeriodSeconds", 1);
        assert!(!deleting.wait_printed("waiting for its pods").printed().contains(printed));
        worker.finish_shutdown(137);
        assert_eq!(deleting.exits(0).out, printed);
    }
}

#[test]
fn delete_takes_only_the_jobs_that_are_selected() {
    let ns = namespace();
    ns.apply(job("name: kept", 1));
    ns.apply(job("name: j, labels: {team: a}", 1));
    ns.cli("delete -l=", "").refuses("-l is empty");
    ns.cli("delete j absent", "").refuses("no job named absent");
    assert_eq!(ns.cli("delete -l team=a --no-wait", "").exits(0).out, "pytorchjob/j is being deleted\n");
    ns.wait_names("pytorchjobs", &["kept"]);
}

#[test]
fn a_replica_that_is_unclear_missing_or_not_running_is_refused() {
    let ns = namespace();
    ns.cli("run -d --no-code --name j --nodes 3 --image i -- x", "").exits(0);
    ns.kubelet("j-worker-1").run();
    ns.cli("exec j", "").refuses("j-master-0 is not running: pytorchjob/j is Pending");
    ns.cli("port-forward j -r worker 80", "").refuses("j-worker-0 is not running");
    ns.cli("exec j -i 0", "").refuses("could mean j-master-0 or j-worker-0: add --role");
    ns.cli("exec j -r master -i 1", "").refuses("has no replica 1: they count from 0");
    ns.cli("exec j -r ps", "").refuses("has no role ps");
    ns.cli("exec j -i 1 -c proxy", "")
        .refuses("no container proxy runs in j-worker-1: use --container with one of pytorch");
}
