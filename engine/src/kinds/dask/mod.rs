//! DaskJob: a scheduler and workers that host one runner, all plain pods of the job.

mod parts;
mod status;
#[cfg(test)]
mod tests;

use serde_json::json;
use trainyard_api::common::{Lenient, PodSpec, PodTemplate, Problem, RestartPolicy};
use trainyard_api::dask::{DaskJobSpec, Metadata};

use self::parts::DaskParts;
use super::run_policy::Run;
use super::{Behaviour, Input, container_restarts, gang};
use crate::blueprint::{
    Action, Blueprint, Charge, Cleanup, Codes, Count, Labels, Loss, Naming, Need, Policy, Purpose, Quorum, Role,
    RoleId, Rule, Scope, StartAfter, Trigger,
};
use crate::resource::{Resource, SERVICE};

const CLUSTER_LABEL: &str = "dask.org/cluster-name";
const COMPONENT_LABEL: &str = "dask.org/component";

const SCHEDULER: RoleId = 0;
const WORKER: RoleId = 1;
const RUNNER: RoleId = 2;
const RUNNER_ROLE: &str = "Runner";
/// The field that holds each role's pod spec, in the order of the roles.
const POD_SPEC_PATHS: [&str; 3] =
    ["spec.cluster.spec.scheduler.spec", "spec.cluster.spec.worker.spec", "spec.job.spec"];

pub static BEHAVIOUR: Behaviour = Behaviour {
    framework: "dask",
    component: "daskjob-controller",
    watch_label: CLUSTER_LABEL,
    owns: &[SERVICE],
    reads: &[],
    gang_api: gang::chosen_api,
    requests: None,
    starter: None,
    blueprint,
    status: status::FORMAT,
};

fn blueprint(resource: &'static Resource, input: &Input<'_>) -> Result<Blueprint, Problem> {
    let spec: DaskJobSpec = input.decode()?;
    let name = &input.job.name;
    let run = Run::new(&spec.run_policy, input.job, None);
    let mut roles = roles(name, &spec, run.cleanup());

    let mut table = run.job_rules();
    let policy = spec.job.restart_policy();
    let policy = policy.as_ref().and_then(Lenient::valid).copied().unwrap_or(RestartPolicy::OnFailure);
    table.extend(run.restart_rules(RUNNER, &mut roles[RUNNER], policy));
    table.push(Rule::new(Some(RUNNER), Trigger::Succeeded(Count::All), Action::Succeed, "RunnerSucceeded"));
    for host in [SCHEDULER, WORKER] {
        table.extend(keep_up(&run, host, &mut roles[host]));
    }

    let (parts, exposure) = DaskParts::new(&spec, input);
    let mut problems = [spec.problems(name), run.problems.clone(), exposure].concat();
    for (role, path) in roles.iter_mut().zip(POD_SPEC_PATHS) {
        problems.extend(container_restarts::remove_overrides(role, path));
    }
    let blueprint = Blueprint {
        resource,
        job: input.job.clone(),
        labels: Labels::from([(CLUSTER_LABEL.to_owned(), name.clone())]),
        roles: roles.into(),
        running: Quorum { role: Some(RUNNER), count: 1 },
        rules: table,
        // The runner computes as soon as it has its scheduler and one worker.
        policy: Policy { fewest_replicas: Some(3), ..run.policy() },
        gang: None,
        quota: None,
        obstacle: None,
        problems,
        warnings: Vec::new(),
        parts: Box::new(parts),
    };
    Ok(gang::add_gang(blueprint, spec.run_policy.scheduling_policy.as_ref(), input))
}

fn roles(job: &str, spec: &DaskJobSpec, cleanup: Option<Cleanup>) -> [Role; 3] {
    let role = |id, name: &str, naming, replicas, metadata: &Metadata, spec: &PodSpec| {
        let mut template = PodTemplate::from(spec.clone());
        template.0.insert("metadata".to_owned(), json!(metadata));
        let selector = format!("{CLUSTER_LABEL}={job},{COMPONENT_LABEL}={}", component(id));
        Role { selector, ..Role::new(name, naming, replicas, template) }
    };
    let host = |role| Role { purpose: Purpose::Host, cleanup: cleanup.unwrap_or(Cleanup::DeleteAll), ..role };
    let (scheduler, workers, runner) = (&spec.cluster.spec.scheduler, &spec.cluster.spec.worker, &spec.job);
    [
        host(Role {
            has_services: true,
            ..role(SCHEDULER, "Scheduler", Naming::Single(scheduler_name(job)), 1, &scheduler.metadata, &scheduler.spec)
        }),
        host(role(
            WORKER,
            "Worker",
            worker_naming(job),
            workers.count().unwrap_or(0),
            &workers.metadata,
            &workers.spec,
        )),
        Role {
            start_after: StartAfter { needs: vec![Need { role: SCHEDULER, ready: 1 }], any: false },
            cleanup: cleanup.unwrap_or(Cleanup::Stop),
            ..role(RUNNER, RUNNER_ROLE, Naming::Single(runner_name(job)), 1, &runner.metadata, &runner.spec)
        },
    ]
}

/// The rows that bring back the scheduler or a worker, whatever ended it. Only with recovery does that cost anything.
fn keep_up(run: &Run<'_>, id: RoleId, role: &mut Role) -> Vec<Rule> {
    let replace = |trigger| Rule::new(Some(id), trigger, Action::Restart(Scope::Replica, Charge::Free), "ReplicaEnded");
    let mut rules = if run.recovers() {
        // Not Always: `Client.shutdown()` makes every worker exit 0, which would use up the backoff limit.
        run.restart_rules(id, role, RestartPolicy::OnFailure)
    } else {
        role.pod_restart_policy = Some("Always");
        [Trigger::Failed(Codes::Any), Trigger::Lost(Loss::Deleted), Trigger::Lost(Loss::Evicted)].map(replace).into()
    };
    rules.push(replace(Trigger::Exited));
    rules
}

fn component(role: RoleId) -> &'static str {
    match role {
        SCHEDULER => "scheduler",
        WORKER => "worker",
        _ => "job-runner",
    }
}

fn scheduler_name(job: &str) -> String {
    format!("{job}-scheduler")
}

fn worker_group(job: &str) -> String {
    format!("{job}-default")
}

fn worker_naming(job: &str) -> Naming {
    Naming::Indexed(format!("{}-worker", worker_group(job)))
}

fn runner_name(job: &str) -> String {
    format!("{job}-runner")
}
