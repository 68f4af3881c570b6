//! A slow job is not a hung one, on a real kubelet.

use serde_json::json;
use trainyard_e2e::sandbox::Image;
use trainyard_e2e::{Job, Json};

use crate::fleet::Fleet;

/// The kubelet rotates a log of over 10 MiB. After that flood, a line comes every 4 s.
const SLOW: &str = "echo begin; yes $(printf %01000d 0) | head -n 11000
until [ -e /tmp/done ]; do echo step; sleep 4; done; sleep infinity";

/// Waits until the worker's log has been rotated and has this many steps, and tells how many it has.
fn wait_for_steps(fleet: &Fleet, count: usize) -> usize {
    let has_them = |log: &str| !log.contains("begin") && log.matches("step").count() >= count;
    fleet.wait_log_where("j-worker-0", &format!("{count} steps in a rotated log"), has_them).matches("step").count()
}

#[test]
fn a_slow_job_in_which_one_rank_prints_survives_a_rotation_of_its_log_and_a_restart_of_the_operator() {
    let Some(mut fleet) = Fleet::start(&[]) else { return };
    let role =
        |script| json!({"replicas": 1, "container": {"image": Image::BASE.name(), "command": ["sh", "-c", script]}});
    let job = Job::new("PyTorchJob", &[]).role("Master", role("sleep infinity")).role("Worker", role(SLOW));
    let job = job.each_role(|role| role["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into());
    let job = fleet.apply(job.run_policy(json!({"supervision": {"hangTimeout": "10s"}})).manifest);

    wait_for_steps(&fleet, 1);
    fleet.operator.restart();
    wait_for_steps(&fleet, wait_for_steps(&fleet, 1) + 4);
    assert_eq!(job.get().at("/status/phase"), "Running", "{:#}", job.get()["status"]);

    // The same job is found hung once it does fall silent, so the operator has been looking.
    fleet.exec("j-worker-0", "touch /tmp/done");
    assert_eq!(job.wait_condition("Failed").at("/status/reason"), "Hung");
}
