//! Volcano's Job. Its policies are rows of the engine's rule table, and its ten phases a view of the common status.

mod commands;
mod group;
mod plugins;
mod pod;
mod rules;
mod status;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeMap;
use std::time::Duration;

use trainyard_api::common::{JobStatus, MAX_REPLICAS, Problem, RestartPolicy, RunPolicy, Severity};
use trainyard_api::volcano::plugins::{Plugins, SvcOptions};
use trainyard_api::volcano::{Hosts, JobSpec, Task};

use self::plugins::JobView;
use super::gang::{self, PodGroupApi};
use super::run_policy::Run;
use super::{Behaviour, Input, container_restarts};
use crate::blueprint::{
    Blueprint, Cleanup, Companion, JobMeta, Labels, Membership, Naming, Need, OnResume, Parts, Policy, Quorum, Role,
    RoleId, Rule, StartAfter, Wiring, selector,
};
use crate::resource::{CONFIG_MAP, NETWORK_POLICY, Resource, SERVICE, VOLCANO_POD_GROUP, VOLCANO_QUEUE};

const SCHEDULER: &str = "volcano";

pub const JOB: &Resource = &Resource::new("batch.volcano.sh/v1alpha1", "Job", "jobs");

pub static BEHAVIOUR: Behaviour = Behaviour {
    framework: "volcano",
    component: "vc-controller-manager",
    watch_label: pod::JOB_NAME,
    owns: &[SERVICE, CONFIG_MAP, NETWORK_POLICY],
    reads: &[VOLCANO_QUEUE],
    gang_api: |_| Some(VOLCANO_POD_GROUP),
    requests: Some(commands::API),
    starter: None,
    blueprint,
    status: status::FORMAT,
};

fn blueprint(resource: &'static Resource, input: &Input<'_>) -> Result<Blueprint, Problem> {
    let mut spec: JobSpec = input.decode()?;
    spec.name_tasks();
    let (meta, stored) = (input.job, status::decode(input.status));
    let svc_options = SvcOptions::parse(&spec.plugins);
    let job = JobView { meta, spec: &spec, svc_options: &svc_options };
    let no_run_policy = RunPolicy::default();
    let run = Run::new(spec.run_policy.as_ref().unwrap_or(&no_run_policy), meta, None);

    let cleanup = run.cleanup().unwrap_or(Cleanup::DeleteRunning);
    let positions = spec.positions();
    let mut roles: Vec<Role> = spec.tasks.iter().map(|task| role(job, task, &positions, cleanup)).collect();
    let table = rule_table(&spec, &run, &mut roles);
    let mut problems = [spec.problems(&meta.name), run.problems.clone()].concat();
    for (position, role) in roles.iter_mut().enumerate() {
        problems.extend(container_restarts::remove_overrides(role, &format!("spec.tasks[{position}].template.spec")));
    }
    let has_valid_shape = problems.iter().all(|problem| problem.severity != Severity::Shape);

    let has_volcano = input.cluster_info.pod_group_apis.contains(VOLCANO_POD_GROUP);
    let group = has_volcano.then(|| group::pod_group(job, &roles, input.cluster_info));
    let obstacle = group::queue_obstacle(spec.queue(), input.cluster_info, status::has_had_pods(&stored));
    let plugins = Plugins::parse(&spec.plugins);
    let gang_members = gang::members(&roles);

    Ok(Blueprint {
        resource,
        job: meta.clone(),
        labels: pod::selector(meta),
        roles,
        running: Quorum { role: None, count: spec.min_available() },
        rules: table,
        policy: policy(&spec, &run),
        gang: group.as_ref().map(|group| PodGroupApi::Volcano.gang(group.name.clone())),
        quota: None,
        obstacle: if has_volcano { obstacle } else { None },
        problems,
        warnings: warnings(&spec, &plugins, has_volcano),
        parts: Box::new(JobParts {
            forwarded: input.cluster_info.queues.get(spec.queue()).is_some_and(|queue| queue.forwards),
            inherited_version: status::inherited_version(&stored),
            meta: meta.clone(),
            svc_options,
            has_valid_shape,
            spec,
            plugins,
            group,
            gang_members,
        }),
    })
}

fn role(job: JobView<'_>, task: &Task, positions: &BTreeMap<&str, RoleId>, cleanup: Cleanup) -> Role {
    let naming = Naming::Indexed(Hosts::new(&job.meta.name, task).prefix());
    Role {
        start_after: start_after(job.spec, task, positions),
        partition_size: task.partition_policy.as_ref().map(|policy| policy.partition_size),
        selector: selector(&pod::task_selector(job.meta, &task.name)),
        cleanup,
        ..Role::new(&task.name, naming, task.replicas.min(MAX_REPLICAS), task.template.clone())
    }
}

fn start_after(spec: &JobSpec, task: &Task, positions: &BTreeMap<&str, RoleId>) -> StartAfter {
    let any = task.depends_on.as_ref().is_some_and(|depends_on| depends_on.iteration.as_deref() == Some("any"));
    let need = |name: &String| {
        let role = *positions.get(name.as_str())?;
        Some(Need { role, ready: spec.tasks.get(role)?.min_available() })
    };
    let (met, needs): (Vec<_>, Vec<_>) = task.dependencies().iter().filter_map(need).partition(|need| need.ready == 0);
    if any && !met.is_empty() { StartAfter::default() } else { StartAfter { needs, any } }
}

/// The job's own policies come before recovery, which takes what they leave.
fn rule_table(spec: &JobSpec, run: &Run<'_>, roles: &mut [Role]) -> Vec<Rule> {
    let mut table: Vec<Rule> = rules::commands().chain(run.job_rules()).chain(rules::policies(spec)).collect();
    if run.recovers() {
        for (id, (role, task)) in roles.iter_mut().zip(&spec.tasks).enumerate() {
            let restart_policy = match task.pod_setting("restartPolicy") {
                Some("Never") => RestartPolicy::Never,
                Some("OnFailure") => RestartPolicy::OnFailure,
                _ => RestartPolicy::Always,
            };
            table.extend(run.restart_rules(id, role, restart_policy));
        }
        table.push(gang::broke_rule());
    } else {
        table.extend(rules::defaults());
    }
    table.extend(rules::outcomes(spec));
    table
}

fn policy(spec: &JobSpec, run: &Run<'_>) -> Policy {
    let shared = run.policy();
    Policy {
        // Volcano counts the restart that it refuses.
        backoff_limit: shared.backoff_limit.or(Some(spec.max_retry() - 1)),
        ttl: spec.ttl_seconds_after_finished.map(|seconds| Duration::from_secs(seconds.into())).or(shared.ttl),
        fenced: true,
        merges_equal_roles: true,
        on_resume: OnResume::KeepEnded,
        fewest_replicas: Some(spec.min_available()),
        ..shared
    }
}

fn warnings(spec: &JobSpec, plugins: &Plugins, has_volcano: bool) -> Vec<(&'static str, String)> {
    let mut warnings: Vec<_> = plugins.warnings.iter().map(|warning| ("PluginError", warning.clone())).collect();
    let policies = spec.policies.iter().chain(spec.tasks.iter().flat_map(|task| &task.policies));
    if let Some(code) = policies.filter(|policy| policy.action().is_none()).find_map(|policy| policy.exit_code) {
        warnings
            .push(("UnknownAction", format!("the policy for exit code {code} has no known action, and does nothing")));
    }
    if !has_volcano && spec.scheduler_name.as_deref() == Some(SCHEDULER) {
        let message = "Volcano is not installed, so the default scheduler places the pods, one by one";
        warnings.push(("NoGangScheduler", message.to_owned()));
    }
    warnings
}

struct JobParts {
    meta: JobMeta,
    spec: JobSpec,
    plugins: Plugins,
    svc_options: SvcOptions,
    has_valid_shape: bool,
    /// The PodGroup, if the cluster has Volcano.
    group: Option<Companion>,
    gang_members: Vec<gang::Member>,
    /// Whether the job's Queue sends it on to another cluster.
    forwarded: bool,
    inherited_version: u32,
}

impl JobParts {
    fn job(&self) -> JobView<'_> {
        JobView { meta: &self.meta, spec: &self.spec, svc_options: &self.svc_options }
    }

    /// Volcano's webhook writes `volcano` into every job that names no scheduler, so that name is only a default.
    fn scheduler(&self) -> Option<&str> {
        let other = self.spec.scheduler_name.as_deref().filter(|name| !["", SCHEDULER].contains(name));
        other.or(self.group.as_ref().map(|_| SCHEDULER))
    }
}

impl Parts for JobParts {
    fn wiring(&self, role: RoleId, index: u32, status: &JobStatus) -> Wiring {
        let Some(task) = self.spec.tasks.get(role) else { return Wiring::default() };
        let mut wiring = pod::describe(self.job(), task, index);
        wiring.annotations.extend(pod::labels([
            ("volcano.sh/job-version", self.inherited_version.saturating_add(status.attempt).to_string()),
            ("volcano.sh/job-retry-count", status.restarts.to_string()),
        ]));
        wiring.defaults.extend(self.scheduler().map(|name| ("schedulerName", name.into())));
        if let Some(group) = &self.group {
            PodGroupApi::Volcano.link(&mut wiring, &group.name, &task.name);
        }
        if self.forwarded {
            let mark = pod::labels([("volcano.sh/job-forwarding", "true".to_owned())]);
            wiring.labels.extend(mark.clone());
            wiring.annotations.extend(mark);
        }
        volumes::wire(self.job(), &mut wiring);
        for (_, plugin) in plugins::active(&self.plugins) {
            plugin.wire(self.job(), task, index, &mut wiring);
        }
        wiring
    }

    fn companions(&self, membership: &Membership<'_>) -> Vec<Companion> {
        // Only validation bounds the lists of hosts, which could otherwise take gigabytes. The engine creates nothing
        // for such a job, and leaves the companions that it has.
        if !self.has_valid_shape {
            return Vec::new();
        }
        let of_plugins =
            plugins::active(&self.plugins).flat_map(|(_, plugin)| plugin.companions(self.job(), membership));
        let group = self.group.clone().map(|group| gang::without_ended(group, &self.gang_members, membership));
        of_plugins.chain(volumes::companions(self.job())).chain(group).collect()
    }
}

impl JobParts {
    /// What the job has in use, as `status.controlledResources` lists it.
    fn controlled_resources(&self, running: bool) -> Labels {
        // Volcano does not list hcclrank.
        let plugins =
            plugins::active(&self.plugins).map(|(name, _)| name).filter(|&name| running && name != "hcclrank");
        let claims = volumes::claims(self.job()).map(|(claim, _)| (format!("volume-pvc-{claim}"), claim));
        plugins.map(|name| (format!("plugin-{name}"), name.to_owned())).chain(claims).collect()
    }
}
