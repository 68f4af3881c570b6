//! From the spec of any Kubeflow kind to its blueprint.

use std::collections::BTreeSet;
use std::mem;

use serde_json::{Value, json};
use trainyard_api::common::{
    JobStatus, Lenient, MAX_REPLICAS, MAX_VARIABLE_BYTES, Problem, ReplicaSpec, RestartPolicy, ServiceMode,
};
use trainyard_api::kubeflow::{KubeflowSpec, Profile, ReplicaSpecs, labels};

use super::Framework;
use super::layout::{Layout, Replica, RoleLayout};
use super::services::JobService;
use crate::blueprint::{
    Action, Addition, Blueprint, Cleanup, Codes, Companion, Containers, Count, Dependence, Labels, Membership, Naming,
    Parts, Policy, Quorum, Role, RoleId, Rule, Trigger, Wiring, selector,
};
use crate::kinds::run_policy::Run;
use crate::kinds::{Input, container_restarts, gang};
use crate::resource::Resource;

/// An unfinished blueprint, which a [`Framework`] can adjust.
pub struct Draft<'a> {
    pub input: &'a Input<'a>,
    pub layout: Layout,
    pub roles: Vec<Role>,
    /// How many of the leader's replicas must succeed.
    pub success: Count,
    /// The roles that the job can do without, unless it has recovery.
    pub expendable: BTreeSet<RoleId>,
    /// How many replicas the job needs in order to train, if not all.
    pub fewest_replicas: Option<u32>,
    /// The clean-up if `runPolicy` names none.
    pub cleanup: Cleanup,
    pub obstacle: Option<String>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<(&'static str, String)>,
}

impl Draft<'_> {
    pub fn role_mut(&mut self, name: &str) -> Option<&mut Role> {
        self.roles.iter_mut().find(|role| role.name == name)
    }

    /// Lets the job train with no more than this many of a role's replicas, beside all of the other roles'.
    pub fn needs_only(&mut self, role: &str, replicas: u32) {
        let spare = self.layout.group(role).map_or(0, |group| group.replicas.saturating_sub(replicas));
        self.fewest_replicas = Some(self.fewest_replicas.unwrap_or(self.layout.size()) - spare);
    }

    /// Makes each replica of these roles one rank, counted in this order.
    pub fn give_ranks(&mut self, roles: &[&str]) {
        let mut next = 0;
        for name in roles {
            if let Some(role) = self.role_mut(name) {
                role.first_rank = Some(next);
                next += role.replicas;
            }
        }
    }

    /// Refuses a job whose containers could not start with a value this long in this variable.
    pub fn limit_variable(&mut self, profile: &Profile, name: &str, bytes: usize, fix: &str) {
        if name.len() + bytes + 2 > MAX_VARIABLE_BYTES {
            let size = bytes.div_ceil(1024);
            let message = format!("{name} would take {size} KiB, and a variable must stay under 128 KiB: {fix}");
            self.problems.push(Problem::shape(profile.replica_path(), message));
        }
    }
}

pub fn blueprint<F: Framework>(resource: &'static Resource, input: &Input<'_>) -> Result<Blueprint, Problem> {
    let job = input.job;
    let mut spec: F::Spec = input.decode()?;
    F::fill_defaults(&mut spec, job);
    let problems = spec.problems(&job.name);
    let (specs, run_policy) = spec.common_mut();
    let (specs, run_policy) = (mem::take(specs), mem::take(run_policy));
    let run = Run::new(&run_policy, job, input.settings.default_recovery.as_ref());

    let labels = labels_of([(labels::JOB_NAME, &job.name), (labels::OPERATOR_NAME, F::CONTROLLER)]);
    let (groups, roles, policies) = roles(&F::Spec::PROFILE, &job.name, &labels, specs);
    let layout = Layout::new(&job.name, &job.namespace, groups);
    let mut draft = Draft {
        input,
        warnings: roles.iter().filter_map(ignored_restart_policy).collect(),
        obstacle: (layout.size() == 0).then(|| "the job has no replicas: give one of its roles some".to_owned()),
        layout,
        roles,
        success: Count::All,
        expendable: BTreeSet::new(),
        fewest_replicas: None,
        cleanup: Cleanup::Stop,
        problems,
    };
    let job_service = JobService::choose(resource, &F::Spec::PROFILE, &mut draft);
    let services = if job_service.is_some() { ServiceMode::PerJob } else { ServiceMode::PerReplica };
    let framework = F::new(spec, &mut draft);

    let table = rule_table(&mut draft, &run, &policies);
    for role in &mut draft.roles {
        role.cleanup = run.cleanup().unwrap_or(draft.cleanup);
        let path = format!("{}.{}.template.spec", F::Spec::PROFILE.replica_path(), role.name);
        draft.problems.extend(container_restarts::remove_overrides(role, &path));
    }
    let mut blueprint = Blueprint {
        resource,
        job: job.clone(),
        labels: labels.clone(),
        roles: draft.roles,
        running: Quorum { role: draft.layout.leader, count: 1 },
        rules: table,
        policy: Policy { fewest_replicas: draft.fewest_replicas, services, ..run.policy() },
        gang: None,
        quota: None,
        obstacle: draft.obstacle,
        problems: [draft.problems, run.problems].concat(),
        warnings: draft.warnings,
        parts: Box::new(JobParts { framework, layout: draft.layout, labels, job_service }),
    };
    F::complete(&mut blueprint);
    Ok(gang::add_gang(blueprint, run_policy.scheduling_policy.as_ref(), input))
}

/// The roles in the profile's order, and then any others.
fn roles(
    profile: &Profile,
    job: &str,
    job_labels: &Labels,
    specs: ReplicaSpecs,
) -> (Vec<RoleLayout>, Vec<Role>, Vec<RestartPolicy>) {
    let name = |key: String| profile.role(&key).map_or(key, |role| role.name.to_owned());
    let mut specs: Vec<(String, ReplicaSpec)> = specs.into_iter().map(|(key, spec)| (name(key), spec)).collect();
    specs.sort_by_key(|(name, _)| profile.roles.iter().position(|role| role.name == name).unwrap_or(usize::MAX));
    specs.dedup_by(|(one, _), (other, _)| one == other);
    // A job over the limit is refused, and must not cost more than one at the limit.
    let mut allowance = MAX_REPLICAS;
    let each = specs.into_iter().enumerate().map(|(id, (name, spec))| {
        let replicas = profile.replicas(&name, &spec).min(allowance);
        allowance -= replicas;
        let label = name.to_lowercase();
        let naming = match profile.role(&name) {
            Some(role) if !role.indexed => Naming::Single(format!("{job}-{label}")),
            _ => Naming::Indexed(format!("{job}-{label}")),
        };
        let main = profile.main_container.and_then(|main| spec.template.container(main));
        let declared_ports = main.and_then(|main| main["ports"].as_array()).cloned().unwrap_or_default();
        let port = profile.port.map_or(0, |port| {
            let declared = declared_ports.iter().find(|declared| declared["name"] == port.name);
            declared.and_then(|declared| declared["containerPort"].as_i64()?.try_into().ok()).unwrap_or(port.number)
        });
        let role = Role {
            main_container: profile.main_container.map(str::to_owned),
            has_services: profile.port.is_some(),
            selector: format!("{},{}={label}", selector(job_labels), labels::REPLICA_TYPE),
            ..Role::new(&name, naming.clone(), replicas, spec.template)
        };
        let policy = spec.restart_policy.as_ref().and_then(Lenient::valid).copied().unwrap_or(profile.restart_policy);
        (RoleLayout { id, role: name, label, naming, subdomain: None, replicas, port, declared_ports }, role, policy)
    });
    each.collect()
}

fn ignored_restart_policy(role: &Role) -> Option<(&'static str, String)> {
    role.template.spec_field("restartPolicy").filter(|policy| *policy != "")?;
    let message = format!("The restartPolicy in {}'s template is ignored: set it beside replicas", role.name);
    Some(("SetPodTemplateRestartPolicy", message))
}

fn rule_table(draft: &mut Draft<'_>, run: &Run<'_>, policies: &[RestartPolicy]) -> Vec<Rule> {
    let expendable = if run.recovers() { &BTreeSet::new() } else { &draft.expendable };
    let mut rules = run.job_rules();
    rules.push(Rule::new(draft.layout.leader, Trigger::Succeeded(draft.success), Action::Succeed, "Completed"));
    for (id, (role, &policy)) in draft.roles.iter_mut().zip(policies).enumerate() {
        let mut rows = run.restart_rules(id, role, policy);
        if expendable.contains(&id) {
            // Without these rows a failed replica is left as it is, and a lost one is replaced at no cost.
            rows.retain(|row| {
                !matches!(
                    (&row.trigger, row.action),
                    (Trigger::Lost(_), _) | (Trigger::Failed(Codes::Any), Action::Fail)
                )
            });
        }
        rules.extend(rows);
    }
    if !expendable.is_empty() {
        rules.push(Rule::new(None, Trigger::AllEnded { succeeded_below: None }, Action::Fail, "NoReplicaLeft"));
    }
    rules
}

fn labels_of<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

fn replica_labels(Replica { group, index }: Replica<'_>) -> Labels {
    let mut labels = labels_of([(labels::REPLICA_TYPE, &group.label)]);
    if matches!(group.naming, Naming::Indexed(_)) {
        labels.insert(labels::REPLICA_INDEX.to_owned(), index.to_string());
    }
    labels
}

struct JobParts<F> {
    framework: F,
    layout: Layout,
    labels: Labels,
    job_service: Option<JobService>,
}

impl<F: Framework> Parts for JobParts<F> {
    fn wiring(&self, role: RoleId, index: u32, _: &JobStatus) -> Wiring {
        let Some(group) = self.layout.groups.get(role) else { return Wiring::default() };
        let replica = Replica { group, index };
        let mut wiring = Wiring { labels: replica_labels(replica), ..Wiring::default() };
        if self.layout.is_primary(replica) {
            wiring.labels.insert(labels::JOB_ROLE.to_owned(), "master".to_owned());
        }
        if let Profile { main_container: Some(main), port: Some(port), .. } = F::Spec::PROFILE {
            let port = Addition::Port { name: port.name.to_owned(), number: port.number };
            wiring.add(&Containers::Named(main.to_owned()), port);
        }
        if let Some(service) = &self.job_service {
            service.wire(&self.layout, replica, &mut wiring);
        }
        self.framework.wire(&self.layout, replica, &mut wiring);
        wiring
    }

    fn service(&self, role: RoleId, index: u32) -> Value {
        let Some((group, port)) = self.layout.groups.get(role).zip(F::Spec::PROFILE.port) else { return Value::Null };
        let mut labels = replica_labels(Replica { group, index });
        labels.extend(self.labels.clone());
        json!({
            "metadata": { "labels": labels },
            "spec": {
                "clusterIP": "None",
                // Replicas must find each other before any of them can be ready.
                "publishNotReadyAddresses": true,
                "selector": labels,
                "ports": group.service_ports(port),
            },
        })
    }

    fn companions(&self, membership: &Membership<'_>) -> Vec<Companion> {
        let service = self.job_service.as_ref().map(|_| JobService::companion(&self.layout, &self.labels));
        service.into_iter().chain(self.framework.companions(&self.layout, membership)).collect()
    }

    fn dependence(&self, role: RoleId, companion: &Companion) -> Dependence {
        self.framework.dependence(&self.layout, role, companion)
    }
}
