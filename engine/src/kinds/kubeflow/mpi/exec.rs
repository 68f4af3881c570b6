//! The launch method of `v1`: `mpirun` starts its ranks in idle workers, with `kubectl exec` in place of ssh.

use serde_json::{Value, json};
use trainyard_api::common::{Lenient, PodTemplate};
use trainyard_api::kubeflow::MPIJobSpec;
use trainyard_api::kubeflow::roles::{LAUNCHER, WORKER};

use super::{CONFIG_DIR, CONFIG_VOLUME, DISCOVERY_SCRIPT, HOSTFILE, Launch, config_name, config_volume, launcher_name};
use crate::blueprint::{
    Addition, Companion, Containers, Dependence, JobMeta, Lifetime, LivePod, Membership, RoleId, UpdatePolicy, Wiring,
};
use crate::kinds::kubeflow::layout::{RoleLayout, text};
use crate::kinds::kubeflow::{Draft, Framework, Layout, Replica, workers_only};
use crate::kinds::run_policy;
use crate::kinds::starter::{Lead, Processes, Starter};
use crate::resource::{CONFIG_MAP, ROLE, ROLE_BINDING, Resource, SERVICE, SERVICE_ACCOUNT};

const KUBECTL_VOLUME: &str = "mpi-job-kubectl";
const KUBECTL_DIR: &str = "/opt/kube";

const EXEC_SCRIPT: &str = "kubexec.sh";

#[derive(Default)]
pub struct Exec {
    slots: u32,
    /// The workers' container in which ranks run.
    target: String,
    /// The workers' containers that get the exec script, each with whether it has no command and so must be kept alive.
    hosts: Vec<(String, bool)>,
    /// A launcher with GPUs runs ranks too.
    launcher_has_gpus: bool,
    /// The ServiceAccount that the launcher's template names.
    account: Option<String>,
    kubectl_image: String,
    /// Whether the launcher may start before the workers do.
    starts_early: bool,
}

impl Framework for Exec {
    type Spec = MPIJobSpec;
    const NAME: &'static str = "mpi";
    const CONTROLLER: &'static str = "mpijob-controller";
    /// The Service is for jobs that use ssh, which are watched as this kind too.
    const OWNS: &'static [&'static Resource] = &[SERVICE_ACCOUNT, CONFIG_MAP, ROLE, ROLE_BINDING, SERVICE];
    const STARTER: Starter = Starter {
        lead: Lead::Launcher(LAUNCHER),
        processes: Processes::Counted("slotsPerWorker"),
        unbuffers_python: false,
        ..workers_only::<Self::Spec>()
    };

    fn fill_defaults(spec: &mut MPIJobSpec, _: &JobMeta) {
        super::accept_either_manager(&mut spec.run_policy);
    }

    fn new(spec: MPIJobSpec, draft: &mut Draft<'_>) -> Self {
        let mut mpi = Self {
            slots: spec.slots_per_worker.and_then(|slots| slots.try_into().ok()).unwrap_or(1),
            kubectl_image: draft.input.settings.kubectl_delivery_image.clone(),
            starts_early: Launch::of(draft.input).is_at_startup(),
            ..Self::default()
        };
        if let Some(&policy) = spec.clean_pod_policy.as_ref().and_then(Lenient::valid) {
            draft.cleanup = run_policy::cleanup(policy);
        }
        super::arrange_roles(draft, format!("echo '' slots={}\n", mpi.slots).len(), mpi.starts_early);
        if let Some(workers) = draft.role_mut(WORKER) {
            mpi.choose_containers(&workers.template, spec.main_container.as_deref());
            workers.main_container = Some(mpi.target.clone());
        }
        if let Some(launcher) = draft.role_mut(LAUNCHER) {
            mpi.launcher_has_gpus = has_gpus(&launcher.template);
            mpi.account =
                launcher.template.0.get("spec").and_then(|spec| text(spec, "serviceAccountName")).map(str::to_owned);
        }
        mpi
    }

    fn wire(&self, layout: &Layout, replica: Replica<'_>, wiring: &mut Wiring) {
        if replica.group.role == LAUNCHER {
            return self.wire_launcher(layout, wiring);
        }
        wiring.volumes.push(config_volume(layout, &[(EXEC_SCRIPT, 0o555)]));
        for (name, idle) in &self.hosts {
            let container = &Containers::Named(name.clone());
            wiring.mount(container, CONFIG_VOLUME, CONFIG_DIR);
            if *idle {
                wiring.add(container, Addition::Field("command", json!(["sleep"])));
                wiring.add(container, Addition::Field("args", json!(["365d"])));
            }
        }
    }

    fn companions(&self, layout: &Layout, membership: &Membership<'_>) -> Vec<Companion> {
        let companion = |resource, name: &str, mut body: Value, update_policy| {
            body["metadata"] = json!({ "labels": { "app": layout.job } });
            Companion { resource, name: name.to_owned(), body, lifetime: Lifetime::Job, update_policy }
        };
        let worker_role = layout.group(WORKER).map(|workers| workers.id);
        let workers: Vec<_> = membership.pods.iter().filter(|pod| Some(pod.role) == worker_role).collect();
        let launcher = launcher_name(layout);
        let (account, account_update_policy) = match &self.account {
            Some(named) => (named, UpdatePolicy::IfMissing),
            None => (&launcher, UpdatePolicy::Owned(&[])),
        };
        let files = json!({ "data": self.files(layout, &workers) });
        let binding = json!({
            "roleRef": { "apiGroup": ROLE.group(), "kind": ROLE.kind, "name": launcher },
            "subjects": [{ "kind": SERVICE_ACCOUNT.kind, "name": account, "namespace": layout.namespace }],
        });
        vec![
            companion(SERVICE_ACCOUNT, account, json!({}), account_update_policy),
            companion(CONFIG_MAP, &config_name(layout), files, UpdatePolicy::Owned(&["/data"])),
            companion(
                ROLE,
                &launcher,
                json!({ "rules": rights(membership, &workers) }),
                UpdatePolicy::Owned(&["/rules"]),
            ),
            companion(ROLE_BINDING, &launcher, binding, UpdatePolicy::Owned(&["/subjects"])),
        ]
    }

    /// The launcher reads the hosts and uses its rights as it starts. A worker only mounts the exec script.
    fn dependence(&self, layout: &Layout, role: RoleId, companion: &Companion) -> Dependence {
        if layout.leader == Some(role) {
            Dependence::Current
        } else if companion.resource == CONFIG_MAP {
            Dependence::Exists
        } else {
            Dependence::None
        }
    }
}

impl Exec {
    /// Picks the container in which ranks run. The first is set up as a host too, since manifests count on that.
    fn choose_containers(&mut self, template: &PodTemplate, named: Option<&str>) {
        let annotations = template.0.get("metadata").map_or(&Value::Null, |metadata| &metadata["annotations"]);
        let wishes = [named, text(annotations, "kubectl.kubernetes.io/default-container"), Some("mpi")];
        let first = template.containers().first();
        let target = wishes.into_iter().flatten().find_map(|name| template.container(name)).or(first);
        let name = |container: &Value| text(container, "name").unwrap_or_default().to_owned();
        let idle = |container: &Value| container["command"].as_array().is_none_or(Vec::is_empty);
        self.target = target.map(name).unwrap_or_default();
        self.hosts = first.into_iter().chain(target).map(|container| (name(container), idle(container))).collect();
        self.hosts.dedup();
    }

    fn wire_launcher(&self, layout: &Layout, wiring: &mut Wiring) {
        let main = &Containers::First;
        let (agent, hostfile) = (format!("{CONFIG_DIR}/{EXEC_SCRIPT}"), format!("{CONFIG_DIR}/{HOSTFILE}"));
        wiring.env(main, "OMPI_MCA_plm_rsh_agent", &agent);
        wiring.env(main, "OMPI_MCA_orte_default_hostfile", &hostfile);
        // Open MPI 5 ignores those two, and would run every rank in the launcher.
        wiring.env_unless_set(main, "PRTE_MCA_plm_ssh_agent", &agent);
        wiring.env_unless_set(main, "PRTE_MCA_prte_default_hostfile", &hostfile);
        // Workers have no kubectl with which to start each other's daemons.
        wiring.env_unless_set(main, "OMPI_MCA_plm_rsh_no_tree_spawn", 1);
        wiring.env_unless_set(main, "PRTE_MCA_plm_ssh_no_tree_spawn", 1);
        if layout.job.contains('.') {
            // Open MPI would take what follows the dot for a domain, and cut it from the pod's name.
            wiring.env_unless_set(main, "OMPI_MCA_orte_keep_fqdn_hostnames", 1);
            wiring.env_unless_set(main, "PRTE_MCA_prte_keep_fqdn_hostnames", 1);
        }
        if !self.launcher_has_gpus {
            wiring.env(main, "NVIDIA_VISIBLE_DEVICES", "");
            wiring.env(main, "NVIDIA_DRIVER_CAPABILITIES", "");
        }
        wiring.env_unless_set(main, "I_MPI_HYDRA_BOOTSTRAP", "rsh");
        wiring.env_unless_set(main, "I_MPI_HYDRA_BOOTSTRAP_EXEC", &agent);

        wiring.defaults.push(("serviceAccountName", json!(launcher_name(layout))));
        wiring.volumes.push(json!({ "name": KUBECTL_VOLUME, "emptyDir": {} }));
        wiring
            .volumes
            .push(config_volume(layout, &[(EXEC_SCRIPT, 0o555), (HOSTFILE, 0o444), (DISCOVERY_SCRIPT, 0o555)]));
        let mounts = [(KUBECTL_VOLUME, KUBECTL_DIR), (CONFIG_VOLUME, CONFIG_DIR)];
        for (volume, path) in mounts {
            wiring.mount(main, volume, path);
        }
        let resources = json!({ "cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi" });
        wiring.init_containers.push(json!({
            "name": "kubectl-delivery",
            "image": self.kubectl_image,
            "imagePullPolicy": "IfNotPresent",
            "env": [{ "name": "TARGET_DIR", "value": KUBECTL_DIR }, { "name": "NAMESPACE", "value": layout.namespace }],
            "volumeMounts": mounts.map(|(volume, path)| json!({ "name": volume, "mountPath": path })),
            "resources": { "requests": resources, "limits": resources },
        }));
    }

    /// The ConfigMap's data. The hostfile has every worker, and discovery those that run.
    fn files(&self, layout: &Layout, workers: &[&LivePod<'_>]) -> Value {
        let slots = self.slots;
        let launcher = self.launcher_has_gpus.then(|| launcher_name(layout));
        let hosts = launcher.clone().into_iter().chain(layout.group(WORKER).into_iter().flat_map(RoleLayout::hosts));
        let hostfile: Vec<_> = hosts.map(|host| format!("{host} slots={slots}\n")).collect();

        let mut running: Vec<_> = workers.iter().filter(|pod| pod.running).map(|pod| pod.name).collect();
        running.sort_unstable();
        // Kubernetes allows nothing in an object's name that a shell would read.
        let echoes: Vec<_> =
            launcher.as_deref().into_iter().chain(running).map(|host| format!("echo {host}:{slots}\n")).collect();

        // Without a container's name, kubectl would pick a sidecar that was injected first.
        let exec = format!(
            r#"exec {KUBECTL_DIR}/kubectl exec "$pod" --container {} -- /bin/sh -c "$*""#,
            shell_word(&self.target)
        );
        let wait = if self.starts_early {
            format!(
                "until {KUBECTL_DIR}/kubectl exec \"$pod\" --container {} -- true; do sleep 1; done\n",
                shell_word(&self.target)
            )
        } else {
            String::new()
        };
        json!({
            EXEC_SCRIPT: format!("#!/bin/sh\nset -x\npod=$1\nshift\n{wait}{exec}\n"),
            HOSTFILE: hostfile.concat(),
            DISCOVERY_SCRIPT: format!("#!/bin/sh\n{}", echoes.concat()),
        })
    }
}

/// What the launcher may do while the job has live pods.
fn rights(membership: &Membership<'_>, workers: &[&LivePod<'_>]) -> Vec<Value> {
    let read = json!({ "apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"] });
    let names: Vec<_> = workers.iter().map(|pod| pod.name).collect();
    let exec = json!({ "apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"], "resourceNames": names });
    match (membership.pods.is_empty(), workers.is_empty()) {
        (true, _) => Vec::new(),
        // A rule that names no pod would hold for every pod.
        (false, true) => vec![read],
        (false, false) => vec![read, exec],
    }
}

fn has_gpus(template: &PodTemplate) -> bool {
    let limits = template.containers().iter().filter_map(|container| container["resources"]["limits"].as_object());
    limits.flat_map(serde_json::Map::keys).any(|resource| resource.contains("gpu"))
}

/// Text as one word of a shell script.
fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
