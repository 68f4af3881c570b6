//! A slow job is not a hung one, on a real kubelet.

use serde_json::json;
use trainyard_e2e::sandbox::{Image, OPERATOR_NAMESPACE};
use trainyard_e2e::{Job, Json};

use crate::trial::{Trial, wait_for_operator};

/// The kubelet rotates a log of over 10 MiB. After that flood, a line comes every 4 s.
const SLOW: &str = "echo begin; yes $(printf %01000d 0) | head -n 11000
until [ -e /tmp/done ]; do echo step; sleep 4; done; sleep infinity";

#[test]
fn a_slow_job_in_which_one_rank_prints_survives_a_rotation_of_its_log_and_a_restart_of_the_operator() {
    let Some(trial) = Trial::start(&[]) else { return };
    let role =
        |script| json!({"replicas": 1, "container": {"image": Image::BASE.name(), "command": ["sh", "-c", script]}});
    let job = Job::new("PyTorchJob", &[]).role("Master", role("sleep infinity")).role("Worker", role(SLOW));
    let job = job.each_role(|role| role["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into());
    let job = trial.apply(job.run_policy(json!({"supervision": {"hangTimeout": "10s"}})).manifest);

    let wait_for_steps = |count: usize| {
        let what = format!("{count} steps in a rotated log");
        let log = trial
            .wait_log_where("j-worker-0", &what, |log| !log.contains("begin") && log.matches("step").count() >= count);
        log.matches("step").count()
    };
    wait_for_steps(1);
    trial.cluster().namespace_named(OPERATOR_NAMESPACE).kubectl(&["rollout", "restart", "deployment/trainyard"]);
    wait_for_operator(trial.cluster());
    wait_for_steps(wait_for_steps(1) + 4);
    assert_eq!(job.get().at("/status/phase"), "Running", "{:#}", job.get()["status"]);

    // The same job is found hung once it does fall silent, so the operator has been looking.
    trial.exec("j-worker-0", "touch /tmp/done");
    assert_eq!(job.wait_condition("Failed").at("/status/reason"), "Hung");
}
