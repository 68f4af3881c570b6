//! The checks of Volcano's webhook, and checks for faults that it accepts but that would fail the job later.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::plugins::{self, Plugins, SvcOptions};
use super::{Event, GoDuration, Hosts, JobSpec, LifecyclePolicy, NetworkTopology, Task, TopologyPolicy};
use crate::common::{MAX_REPLICAS, MAX_VARIABLE_BYTES, Problem, Quantity, names};

/// The kernel's limit on one variable, less room for its name and for the JSON around a list of hosts.
const MAX_HOST_LIST_BYTES: usize = MAX_VARIABLE_BYTES - 256;
/// The svc plugin's ConfigMap holds each list twice, in 1 MiB.
const MAX_ALL_LISTS_BYTES: usize = 500_000;
/// The API server takes no larger request.
const MAX_POD_BYTES: usize = 3 << 20;
/// The JSON of a variable that refers to a ConfigMap, without its name, the key and the job's name.
const VARIABLE_JSON_BYTES: usize = 70;

/// The messages that the validator and the CRD's rules share.
pub(super) mod fix {
    use super::MAX_REPLICAS;
    use crate::volcano::Action;

    pub const JOB_MINIMUM: &str = "use at most the sum of the tasks' replicas";
    pub const TASK_MINIMUM: &str = "use at most the task's replicas";
    pub const TASK_NAMES: &str = "give each task a name of its own";
    pub const CYCLE: &str = "dependsOn goes in a circle: remove one of the dependencies";
    pub const PARTITIONED_REPLICAS: &str = "use totalPartitions times partitionSize";
    pub const PARTITIONED_MINIMUM: &str = "use minPartitions times partitionSize, or leave it out";
    pub const MIN_PARTITIONS: &str = "use at most totalPartitions";
    pub const ONE_TIER: &str = "give highestTierAllowed or highestTierName, not both";
    pub const MOUNT_PATHS: &str = "give each volume a mountPath of its own";
    pub const ONE_CLAIM: &str = "give each volume either volumeClaimName or volumeClaim";
    pub const ONE_TRIGGER: &str = "give either events or an exitCode";
    pub const EXIT_CODE: &str = "0 is not a failure: use another code, or the event TaskCompleted";
    pub const EVENTS: &str =
        "use the events PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown or *";
    pub const REPEATED_EVENT: &str = "name each event in one policy only";
    pub const REPEATED_CODE: &str = "name each exitCode in one policy only";
    pub const ANY_ALONE: &str = "* covers every event: name no other beside it";
    pub const GANG: &str = "use the job's own minAvailable, queue and priorityClassName";

    pub fn actions() -> String {
        format!("use one of {}", Action::ALL.map(Action::as_str).join(", "))
    }

    pub fn replicas() -> String {
        format!("use at most {MAX_REPLICAS} replicas in all")
    }

    pub fn lead_task(plugin: &str, flag: &str, task: &str) -> String {
        format!("the {plugin} plugin needs a task named {task}: add it, or name another with --{flag}")
    }
}

impl JobSpec {
    /// What is wrong with the spec of the job of this name.
    pub fn problems(&self, job: &str) -> Vec<Problem> {
        let mut found = Found::default();
        found.shape(self.tasks.is_empty(), "spec.tasks", "add at least one task");
        found.shape(self.replicas() > MAX_REPLICAS, "spec.tasks", fix::replicas());
        found.shape(repeats(self.tasks.iter().map(|task| &task.name)), "spec.tasks", fix::TASK_NAMES);
        found.setting(self.min_available > Some(self.replicas()), "spec.minAvailable", fix::JOB_MINIMUM);
        found.add(Problem::invalid("spec", "runningEstimate", self.running_estimate.as_ref(), GoDuration::CHOICES));
        found.policies("spec", &self.policies);
        found.topology("spec", self.network_topology.as_ref());
        for (position, task) in self.tasks.iter().enumerate() {
            found.task(job, &format!("spec.tasks[{position}]"), task);
        }
        found.dependencies(self);
        found.volumes(self);
        found.plugins(job, self);
        if let Some(policy) = &self.run_policy {
            found.add(policy.problems("spec.runPolicy"));
            found.setting(policy.scheduling_policy.is_some(), "spec.runPolicy.schedulingPolicy", fix::GANG);
        }
        found.0
    }
}

#[derive(Default)]
struct Found(Vec<Problem>);

impl Found {
    fn add(&mut self, problems: impl IntoIterator<Item = Problem>) {
        self.0.extend(problems);
    }

    fn shape(&mut self, wrong: bool, field: impl Into<String>, fix: impl Into<String>) {
        self.add(wrong.then(|| Problem::shape(field, fix)));
    }

    fn setting(&mut self, wrong: bool, field: impl Into<String>, fix: impl Into<String>) {
        self.add(wrong.then(|| Problem::setting(field, fix)));
    }

    fn task(&mut self, job: &str, path: &str, task: &Task) {
        let field = |name: &str| format!("{path}.{name}");
        self.add(names::dns_label(&field("name"), &task.name));
        self.add(names::derived_name(job, &format!("{job}-{}-{}", task.name, task.replicas.saturating_sub(1))));
        self.setting(task.min_available > Some(task.replicas), field("minAvailable"), fix::TASK_MINIMUM);
        self.add(task.template.problems(&field("template")));
        // Plugins write these into a command and into ssh's configuration.
        for setting in ["hostname", "subdomain"] {
            let check = |name| names::dns_label(&field(&format!("template.spec.{setting}")), name);
            self.add(task.pod_setting(setting).and_then(check));
        }
        self.policies(path, &task.policies);
        if task.topology_policy.is_some_and(|policy| policy != TopologyPolicy::None) {
            let mut containers = task.template.containers().iter().chain(task.template.init_containers());
            let fix = "give every container a whole number of CPUs, or use none";
            self.setting(!containers.all(has_whole_cpus), field("topologyPolicy"), fix);
        }
        if let Some(partitions) = &task.partition_policy {
            let replicas = partitions.total_partitions.checked_mul(partitions.partition_size);
            self.shape(replicas != Some(task.replicas), field("replicas"), fix::PARTITIONED_REPLICAS);
            let too_many = partitions.min_partitions > partitions.total_partitions;
            self.setting(too_many, field("partitionPolicy.minPartitions"), fix::MIN_PARTITIONS);
            let differs = partitions.min_pods().zip(task.min_available).is_some_and(|(pods, given)| pods != given);
            self.setting(differs, field("minAvailable"), fix::PARTITIONED_MINIMUM);
            self.topology(&field("partitionPolicy"), partitions.network_topology.as_ref());
        }
    }

    fn topology(&mut self, path: &str, topology: Option<&NetworkTopology>) {
        let Some(topology) = topology else { return };
        let named = topology.highest_tier_name.as_ref().is_some_and(|name| !name.is_empty());
        self.setting(
            named && topology.highest_tier_allowed.is_some(),
            format!("{path}.networkTopology"),
            fix::ONE_TIER,
        );
    }

    fn policies(&mut self, path: &str, policies: &[LifecyclePolicy]) {
        let list = format!("{path}.policies");
        for (position, policy) in policies.iter().enumerate() {
            let path = format!("{list}[{position}]");
            self.setting(policy.all_events().next().is_some() == policy.exit_code.is_some(), &path, fix::ONE_TRIGGER);
            self.setting(!policy.all_events().all(Event::is_for_policies), &path, fix::EVENTS);
            self.setting(policy.exit_code == Some(0), format!("{path}.exitCode"), fix::EXIT_CODE);
            // Volcano lets any action through beside an exit code, and does nothing for one that it does not know.
            let unknown = policy.exit_code.is_none() && policy.action().is_none();
            self.setting(unknown, format!("{path}.action"), fix::actions());
            self.add(Problem::invalid(&path, "timeout", policy.timeout.as_ref(), GoDuration::CHOICES));
        }
        let events: Vec<_> = policies.iter().flat_map(|policy| policy.all_events().collect::<BTreeSet<_>>()).collect();
        self.setting(repeats(&events), &list, fix::REPEATED_EVENT);
        let beside_any = events.contains(&Event::Any) && events.iter().any(|&event| event != Event::Any);
        self.setting(beside_any, &list, fix::ANY_ALONE);
        self.setting(repeats(policies.iter().filter_map(|policy| policy.exit_code)), &list, fix::REPEATED_CODE);
    }

    fn dependencies(&mut self, spec: &JobSpec) {
        let positions = spec.positions();
        for (position, task) in spec.tasks.iter().enumerate() {
            let unknown = task.dependencies().iter().find(|name| !positions.contains_key(name.as_str()));
            self.add(unknown.map(|name| {
                let fix = format!("there is no task {name:?}: name one of the job's tasks");
                Problem::shape(format!("spec.tasks[{position}].dependsOn.name"), fix)
            }));
        }
        self.shape(has_cycle(&spec.tasks, &positions), "spec.tasks", fix::CYCLE);
    }

    fn volumes(&mut self, spec: &JobSpec) {
        self.shape(repeats(spec.volumes.iter().map(|volume| &volume.mount_path)), "spec.volumes", fix::MOUNT_PATHS);
        // Volcano's controller writes the name of the claim it made beside the inline one.
        let wrong = spec.volumes.iter().any(|volume| match (volume.volume_claim_name.as_str(), &volume.volume_claim) {
            (name, None) => name.is_empty(),
            (name, Some(_)) => !name.is_empty() && !name.contains("-pvc-"),
        });
        self.shape(wrong, "spec.volumes", fix::ONE_CLAIM);
    }

    fn plugins(&mut self, job: &str, spec: &JobSpec) {
        let unknown = spec.plugins.keys().find(|name| !plugins::NAMES.contains(&name.as_str()));
        self.add(unknown.map(|name| {
            Problem::setting("spec.plugins", format!("{name:?} is unknown: use only {}", plugins::NAMES.join(", ")))
        }));
        let plugins = Plugins::parse(&spec.plugins);
        let leads = [
            plugins.mpi.as_ref().map(|mpi| ("mpi", "master", &mpi.master)),
            plugins.ray.as_ref().map(|ray| ("ray", "head", &ray.head)),
        ];
        for (plugin, flag, task) in leads.into_iter().flatten() {
            self.shape(spec.task(task).is_none(), "spec.plugins", fix::lead_task(plugin, flag, task));
        }
        if plugins.svc.is_some() {
            self.add(names::service_name("metadata.name", job));
            self.host_lists(job, spec, &plugins);
        } else if plugins.ssh.is_some() {
            self.add(names::dns_label("metadata.name", job));
        }
        if plugins.ray.is_some() {
            self.add(names::derived_name(job, &format!("{job}-head-svc")));
        }
    }

    fn host_lists(&mut self, job: &str, spec: &JobSpec, plugins: &Plugins) {
        let has_variables = SvcOptions::parse(&spec.plugins).inject_hosts_env;
        let list_bytes = |task| Hosts::new(job, task).list_bytes(",".len());
        let is_in_variable =
            |task: &&Task| has_variables || plugins.mpi.as_ref().is_some_and(|mpi| mpi.worker == task.name);
        let tf_config = plugins.tensorflow.iter().flat_map(|tensorflow| {
            let members = spec.tasks.iter().filter(|task| tensorflow.role_of(&task.name).is_some());
            members.map(|task| Hosts::new(job, task).replica_list_bytes(format!("\":{}\",", tensorflow.port).len()))
        });
        let tf_config = tf_config.fold(0, usize::saturating_add);
        let longest = spec.tasks.iter().filter(is_in_variable).map(list_bytes).fold(tf_config, usize::max);
        let total = spec.tasks.iter().map(list_bytes).fold(0, usize::saturating_add);
        let fix = "the plugins' lists of hosts would not fit a variable (128 KiB) or a ConfigMap (1 MiB): shorten the \
                   job's name, or use fewer replicas";
        self.shape(longest > MAX_HOST_LIST_BYTES || total > MAX_ALL_LISTS_BYTES, "spec.tasks", fix);

        let fix = "the svc plugin's two variables for each task, in every container, would not fit a pod: give it \
                   --inject-hosts-env=false, and read the hosts from /etc/volcano";
        self.shape(has_variables && host_variable_bytes(job, spec) > MAX_POD_BYTES, "spec.plugins", fix);
    }
}

/// About how much JSON the svc plugin's variables add to the pod that has the most containers.
fn host_variable_bytes(job: &str, spec: &JobSpec) -> usize {
    let pair = |task: &Task| 2 * (VARIABLE_JSON_BYTES + job.len() + 2 * ("VC__NUM".len() + task.name.len()));
    let containers = |task: &Task| task.template.containers().len() + task.template.init_containers().len();
    spec.tasks.iter().map(pair).sum::<usize>().saturating_mul(spec.tasks.iter().map(containers).max().unwrap_or(0))
}

/// Starts each task whose dependencies have all started. A task that never starts is in a cycle, or waits for one.
fn has_cycle(tasks: &[Task], positions: &BTreeMap<&str, usize>) -> bool {
    let mut waits_for = vec![0_usize; tasks.len()];
    let mut dependents = vec![Vec::new(); tasks.len()];
    for (position, task) in tasks.iter().enumerate() {
        for &dependency in task.dependencies().iter().filter_map(|name| positions.get(name.as_str())) {
            waits_for[position] += 1;
            dependents[dependency].push(position);
        }
    }
    let mut ready: Vec<usize> = (0..tasks.len()).filter(|&position| waits_for[position] == 0).collect();
    while let Some(started) = ready.pop() {
        for &dependent in &dependents[started] {
            waits_for[dependent] -= 1;
            if waits_for[dependent] == 0 {
                ready.push(dependent);
            }
        }
    }
    waits_for.iter().any(|&count| count > 0)
}

fn repeats<T: Ord>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    !items.into_iter().all(|item| seen.insert(item))
}

fn has_whole_cpus(container: &Value) -> bool {
    let resources = &container["resources"];
    let has_requests = resources["requests"].as_object().is_some_and(|requests| !requests.is_empty());
    let cpus = Quantity::from_json(&resources[if has_requests { "requests" } else { "limits" }]["cpu"]);
    cpus.is_ok_and(|cpus| cpus > Quantity::default() && cpus.is_whole())
}
