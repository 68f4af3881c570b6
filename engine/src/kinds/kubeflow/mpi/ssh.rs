//! The launch method of `v2beta1`: `mpirun` reaches an sshd in each worker, with a key pair of the job's own.

use serde_json::{Value, json};
use trainyard_api::common::{ConditionType, JobStatus, Lenient, Problem, RestartPolicy};
use trainyard_api::kubeflow::labels::{JOB_NAME, JOB_ROLE, OPERATOR_NAME, REPLICA_INDEX};
use trainyard_api::kubeflow::mpi_v2beta1::{Implementation, Spec};
use trainyard_api::kubeflow::roles::{LAUNCHER, WORKER};

use super::{CONFIG_DIR, CONFIG_VOLUME, DISCOVERY_SCRIPT, HOSTFILE, Launch, config_name, config_volume, launcher_name};
use crate::blueprint::{
    Action, Addition, Blueprint, Charge, Cleanup, Codes, Companion, Containers, JobMeta, Labels, Lifetime, Loss,
    Membership, Quorum, Role, RoleId, Rule, Scope, Trigger, UpdatePolicy, Wiring, selector,
};
use crate::kinds::kubeflow::layout::RoleLayout;
use crate::kinds::kubeflow::{Draft, Framework, Layout, Replica, builder, services};
use crate::kinds::{Input, gang, ssh_keys};
use crate::resource::{CONFIG_MAP, SECRET};

const KEYS_VOLUME: &str = "ssh-auth";
const PRIVATE_KEY: &str = "ssh-privatekey";
const PUBLIC_KEY: &str = "ssh-publickey";
const SSH_ARGUMENTS: &str = "-o ConnectionAttempts=10";
/// mpi-operator runs the launcher in a batch Job, whose default limit this is.
const DEFAULT_BACKOFF_LIMIT: u32 = 6;
const FAILURE_REASONS: &[(&str, &str)] = &[
    ("BackoffLimitExceeded", "BackoffLimitExceeded"),
    ("DeadlineExceeded", "DeadlineExceeded"),
    ("ReplicaDisrupted", "MPIJobEvicted"),
];
const STARTED_ELSEWHERE: &str = "mpi-operator started this job, and its launcher belongs to a batch Job, so Trainyard \
    leaves it alone: let mpi-operator finish it, or delete it and create it again";

pub struct Ssh {
    slots: u32,
    implementation: Implementation,
    launcher_is_worker: bool,
    keys_folder: String,
    cluster_domain: Option<String>,
    /// What follows a pod's name in its host's.
    host_suffix: String,
    /// Whether the workers have no command, and so get sshd as one.
    needs_sshd: bool,
    /// The roles whose pods use their node's network. As under mpi-operator, their own `dnsPolicy` is then replaced.
    on_host_network: Vec<RoleId>,
}

/// The blueprint of a job that uses ssh, with what holds for one that mpi-operator has had.
pub fn blueprint(input: &Input<'_>) -> Result<Blueprint, Problem> {
    let mut blueprint = builder::blueprint::<Ssh>(super::V2BETA1, input)?;
    // The status of a job that Trainyard has launched names a generation.
    if input.status.is_null() || input.status["ledger"]["firstGeneration"].is_number() {
        return Ok(blueprint);
    }
    let status: JobStatus = serde::Deserialize::deserialize(input.status).unwrap_or_default();
    if status.conditions.outcome().is_some() && status.conditions.get(ConditionType::Running).is_some() {
        // mpi-operator's time to live deletes only the launcher, so its users count on such a job to stay.
        blueprint.policy.ttl = None;
    } else if status.phase.is_none()
        && status.start_time.is_some()
        && !status.conditions.is_true(ConditionType::Suspended)
    {
        blueprint.policy.left_alone = Some(STARTED_ELSEWHERE);
    }
    Ok(blueprint)
}

impl Framework for Ssh {
    type Spec = Spec;
    const NAME: &'static str = "mpi";
    const CONTROLLER: &'static str = "mpi-operator";

    fn fill_defaults(spec: &mut Spec, job: &JobMeta) {
        super::accept_either_manager(&mut spec.run_policy);
        if let Some(launcher) = spec.mpi_replica_specs.get_mut(LAUNCHER)
            && launcher.restart_policy.as_ref().and_then(Lenient::valid).is_none()
        {
            launcher.restart_policy = Some(RestartPolicy::OnFailure.into());
        }
        let class = |role| spec.mpi_replica_specs.get(role)?.template.spec_field("priorityClassName")?.as_str();
        let gang = spec.run_policy.scheduling_policy.get_or_insert_default();
        gang.priority_class = gang.priority_class.take().or(class(LAUNCHER).or(class(WORKER)).map(str::to_owned));
        gang.queue = gang.queue.take().or(job.annotations.get("scheduling.volcano.sh/queue-name").cloned());
    }

    fn new(spec: Spec, draft: &mut Draft<'_>) -> Self {
        if gang::chosen_api(draft.input.settings).is_some() {
            // As under mpi-operator, the gang's scheduler then places every pod, whichever one a template names.
            for spec in draft.roles.iter_mut().filter_map(|role| role.template.0.get_mut("spec")?.as_object_mut()) {
                spec.remove("schedulerName");
            }
        }
        let cluster_domain = draft.input.settings.cluster_domain.clone();
        let ending = cluster_domain.as_ref().map(|domain| format!(".{domain}")).unwrap_or_default();
        let has = |container: &Value, list| container[list].as_array().is_some_and(|words| !words.is_empty());
        let worker = draft.role_mut(WORKER).and_then(|workers| workers.template.containers().first());
        let needs_sshd = worker.is_some_and(|worker| !has(worker, "command") && !has(worker, "args"));
        let is_on_host_network =
            |(_, role): &(RoleId, &Role)| role.template.spec_field("hostNetwork") == Some(&json!(true));
        let ssh = Self {
            slots: spec.slots_per_worker.and_then(|slots| slots.try_into().ok()).unwrap_or(1),
            implementation: spec.mpi_implementation.as_ref().and_then(Lenient::valid).copied().unwrap_or_default(),
            launcher_is_worker: spec.run_launcher_as_worker.unwrap_or(false),
            keys_folder: spec.ssh_auth_mount_path.filter(|path| !path.is_empty()).unwrap_or("/root/.ssh".to_owned()),
            host_suffix: format!(".{}.{}.svc{ending}", draft.layout.job, draft.layout.namespace),
            cluster_domain,
            needs_sshd,
            on_host_network: draft.roles.iter().enumerate().filter(is_on_host_network).map(|(id, _)| id).collect(),
        };
        let starts_early = Launch::of(draft.input).is_at_startup();
        super::arrange_roles(draft, format!("{} slots={}\n", ssh.host_suffix, ssh.slots).len(), starts_early);
        ssh
    }

    fn complete(blueprint: &mut Blueprint) {
        blueprint.running = Quorum { role: None, count: blueprint.roles.iter().map(|role| role.replicas).sum() };
        blueprint.policy.backoff_limit.get_or_insert(DEFAULT_BACKOFF_LIMIT);
        blueprint.policy.failure_reasons = FAILURE_REASONS;
        for role in &mut blueprint.roles {
            role.selector = format!("{},{JOB_ROLE}={}", selector(&blueprint.labels), role.name.to_lowercase());
            // Users count on the launcher's log, and an idle sshd would only hold its GPUs.
            if role.name == LAUNCHER || role.cleanup == Cleanup::Keep {
                role.cleanup = Cleanup::Stop;
            }
        }
        if !blueprint.policy.recovers {
            blueprint.rules.retain(|rule| rule.action == Action::Succeed);
            for (id, role) in blueprint.roles.iter_mut().enumerate() {
                role.charges_container_restarts = role.name == LAUNCHER;
                blueprint.rules.extend(rules_without_recovery(id, role));
            }
        }
    }

    fn wire(&self, layout: &Layout, replica: Replica<'_>, wiring: &mut Wiring) {
        let (main, group) = (&Containers::First, replica.group);
        wiring.labels = Labels::from([(JOB_ROLE.to_owned(), group.label.clone())]);
        // Kueue takes this label for the rank when it places pods by topology.
        if self.launcher_is_worker || group.role == WORKER {
            let index = replica.index + u32::from(self.launcher_is_worker && group.role == WORKER);
            wiring.labels.insert(REPLICA_INDEX.to_owned(), index.to_string());
        }
        wiring.join_subdomain(
            &group.naming.name(replica.index),
            &layout.job,
            &layout.namespace,
            self.cluster_domain.as_deref(),
        );
        if self.on_host_network.contains(&group.id) {
            wiring.overlays.push(json!({ "dnsPolicy": "ClusterFirstWithHostNet" }));
        }
        let files = [(PRIVATE_KEY, "id_rsa"), (PUBLIC_KEY, "id_rsa.pub"), (PUBLIC_KEY, "authorized_keys")];
        let secret = json!({
            "secretName": secret_name(layout),
            "items": files.map(|(key, path)| json!({ "key": key, "path": path })),
            "defaultMode": ssh_keys::file_mode(&self.keys_folder),
        });
        wiring.volumes.push(json!({ "name": KEYS_VOLUME, "secret": secret }));
        wiring.mount(main, KEYS_VOLUME, &self.keys_folder);
        wiring.env(main, "K_MPI_JOB_ROLE", &group.label);
        if group.role == LAUNCHER {
            self.wire_launcher(layout, wiring);
        } else if self.needs_sshd {
            wiring.add(main, Addition::Field("command", json!(["/usr/sbin/sshd", "-De"])));
        }
    }

    fn companions(&self, layout: &Layout, membership: &Membership<'_>) -> Vec<Companion> {
        let companion = |resource, name, body, update_policy| Companion {
            resource,
            name,
            body,
            lifetime: Lifetime::Job,
            update_policy,
        };
        let (selector, files) = (
            json!({ JOB_NAME: layout.job, OPERATOR_NAME: Self::CONTROLLER }),
            json!({ "data": self.files(layout, membership) }),
        );
        let mut companions = vec![
            // Unless the launcher is a worker, a name resolves only once its pod is ready, which launch scripts wait for.
            services::headless(layout, &selector, self.launcher_is_worker),
            companion(CONFIG_MAP, config_name(layout), files, UpdatePolicy::Owned(&["/data"])),
        ];
        if let Some((private, public)) = ssh_keys::key_pair(membership) {
            let keys =
                json!({ "type": "kubernetes.io/ssh-auth", "stringData": { PRIVATE_KEY: private, PUBLIC_KEY: public } });
            companions.push(companion(SECRET, secret_name(layout), keys, UpdatePolicy::IfMissing));
        }
        for companion in &mut companions {
            companion.body["metadata"] = json!({ "labels": { "app": layout.job } });
        }
        companions
    }
}

impl Ssh {
    fn wire_launcher(&self, layout: &Layout, wiring: &mut Wiring) {
        let (main, hostfile) = (&Containers::First, format!("{CONFIG_DIR}/{HOSTFILE}"));
        wiring.volumes.push(config_volume(layout, &[(HOSTFILE, 0o444), (DISCOVERY_SCRIPT, 0o555)]));
        wiring.mount(main, CONFIG_VOLUME, CONFIG_DIR);
        match self.implementation {
            Implementation::Intel => {
                wiring.env(main, "I_MPI_HYDRA_HOST_FILE", hostfile);
                wiring.env(main, "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", SSH_ARGUMENTS);
                wiring.env(main, "I_MPI_PERHOST", self.slots);
            }
            Implementation::Mpich => {
                wiring.env(main, "HYDRA_HOST_FILE", hostfile);
                wiring.env(main, "HYDRA_LAUNCH_EXTRA_ARGS", SSH_ARGUMENTS);
            }
            _ => {
                wiring.env(main, "OMPI_MCA_orte_keep_fqdn_hostnames", true);
                wiring.env(main, "OMPI_MCA_orte_default_hostfile", &hostfile);
                wiring.env(main, "OMPI_MCA_plm_rsh_args", SSH_ARGUMENTS);
                wiring.env(main, "OMPI_MCA_orte_set_default_slots", self.slots);
                // Open MPI 5 ignores those, and would run every rank in the launcher. It may cut a host's name at the
                // first dot, since the search domain resolves the rest.
                wiring.env_unless_set(main, "PRTE_MCA_prte_default_hostfile", &hostfile);
                wiring.env_unless_set(main, "PRTE_MCA_plm_ssh_args", SSH_ARGUMENTS);
                wiring.env_unless_set(main, "PRTE_MCA_prte_set_default_slots", self.slots);
            }
        }
        if !self.launcher_is_worker {
            wiring.env(main, "NVIDIA_VISIBLE_DEVICES", "");
            wiring.env(main, "NVIDIA_DRIVER_CAPABILITIES", "");
        }
    }

    /// The ConfigMap's data. The hostfile has every worker, and discovery those that run.
    fn files(&self, layout: &Layout, membership: &Membership<'_>) -> Value {
        let (workers, suffix) = (layout.group(WORKER), &self.host_suffix);
        let launcher = self.launcher_is_worker.then(|| launcher_name(layout));
        let separator = if self.implementation == Implementation::OpenMpi { " slots=" } else { ":" };
        let pods = launcher.clone().into_iter().chain(workers.into_iter().flat_map(RoleLayout::hosts));
        let hostfile: Vec<_> = pods.map(|pod| format!("{pod}{suffix}{separator}{}\n", self.slots)).collect();

        let running = membership.pods.iter().filter(|pod| pod.running && workers.is_some_and(|it| it.id == pod.role));
        let mut running: Vec<_> = running.map(|pod| pod.name).collect();
        running.sort_unstable();
        // Kubernetes allows nothing in an object's name that a shell would read.
        let echoes: Vec<_> =
            launcher.as_deref().into_iter().chain(running).map(|pod| format!("echo {pod}{suffix}\n")).collect();
        json!({ HOSTFILE: hostfile.concat(), DISCOVERY_SCRIPT: format!("#!/bin/sh\n{}", echoes.concat()) })
    }
}

/// Any pod is replaced, whatever its restart policy, except a worker whose node has run short of a resource.
fn rules_without_recovery(id: RoleId, role: &Role) -> [Rule; 4] {
    let replace = Action::Restart(Scope::Replica, Charge::ByCause);
    [
        Rule::new(Some(id), Trigger::Failed(Codes::Any), replace, "ReplicaFailed"),
        Rule::new(Some(id), Trigger::Lost(Loss::Deleted), replace, "ReplicaDisrupted"),
        Rule::new(
            Some(id),
            Trigger::Lost(Loss::EvictedUnderPressure),
            if role.name == WORKER { Action::Fail } else { replace },
            "ReplicaDisrupted",
        ),
        Rule::new(Some(id), Trigger::Lost(Loss::Evicted), replace, "ReplicaDisrupted"),
    ]
}

fn secret_name(layout: &Layout) -> String {
    format!("{}-ssh", layout.job)
}
