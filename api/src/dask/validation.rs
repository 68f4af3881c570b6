//! The checks on a DaskJob, in Rust for the operator and in CEL for the CRD.

use super::{DaskJobSpec, MAX_WORKERS};
use crate::common::crd::{ValidationRule, rule};
use crate::common::{Problem, names};

/// Of the names derived from the job's, only the Service's must be a DNS label. Workers have no Service.
const SERVICE_SUFFIX: &str = "-scheduler";
const RESTART_POLICIES: &str = "OnFailure, Never, ExitCode or Always";

impl DaskJobSpec {
    /// What is wrong with this spec, in a job of this name.
    pub fn problems(&self, name: &str) -> Vec<Problem> {
        let cluster = &self.cluster.spec;
        let worker_count = || Problem::shape("spec.cluster.spec.worker.replicas", format!("use 0 to {MAX_WORKERS}"));
        let problems = [
            names::derived_name(name, &format!("{name}{SERVICE_SUFFIX}"))
                .or_else(|| names::service_name("metadata.name", name)),
            cluster.worker.count().is_none().then(worker_count),
            Problem::invalid("spec.job.spec", "restartPolicy", self.job.restart_policy().as_ref(), RESTART_POLICIES),
        ];
        (problems.into_iter().flatten())
            .chain(self.job.spec.problems("spec.job.spec"))
            .chain(cluster.scheduler.spec.problems("spec.cluster.spec.scheduler.spec"))
            .chain(cluster.worker.spec.problems("spec.cluster.spec.worker.spec"))
            .chain(self.run_policy.problems("spec.runPolicy"))
            .collect()
    }
}

pub(super) fn name_rules() -> Vec<ValidationRule> {
    let room = names::MAX_NAME_LENGTH - SERVICE_SUFFIX.len();
    vec![
        rule(
            format!("size(self.metadata.name) <= {room}"),
            format!(
                "metadata.name is a part of the scheduler's Service's name: shorten it to at most {room} characters"
            ),
        ),
        rule(
            "self.metadata.name.matches('^[a-z][-a-z0-9]*$')",
            "metadata.name cannot name a Service: start it with a letter, and use only \
             lower-case letters, digits and '-'",
        ),
    ]
}

pub(super) fn restart_policy_rule() -> ValidationRule {
    rule("self in ['OnFailure', 'Never', 'ExitCode', 'Always']", format!("use {RESTART_POLICIES}"))
}
