//! PyTorchJob: the variables of `torch.distributed` and torchrun, and an autoscaler for an elastic job.

use serde_json::{Value, json};
use trainyard_api::kubeflow::roles::{MASTER, WORKER};
use trainyard_api::kubeflow::{ElasticPolicy, PyTorchJobSpec};

use super::layout::RoleLayout;
use super::{API_VERSION, Draft, Framework, Layout, Replica, pytorch_init};
use crate::blueprint::{Companion, Containers, Count, Dependence, Lifetime, Membership, RoleId, UpdatePolicy, Wiring};
use crate::kinds::starter::{Lead, Processes, Starter};
use crate::resource::{AUTOSCALER, Resource, SERVICE};

const ALL: &Containers = &Containers::Regular;

pub struct PyTorch {
    /// `nprocPerNode`, or its default.
    processes: Option<String>,
    elastic: Option<ElasticPolicy>,
    /// Where workers wait for their master's name.
    init_containers: Vec<Value>,
}

impl Framework for PyTorch {
    type Spec = PyTorchJobSpec;
    const NAME: &'static str = "pytorch";
    const CONTROLLER: &'static str = "pytorchjob-controller";
    const OWNS: &'static [&'static Resource] = &[SERVICE, AUTOSCALER];
    const STARTER: Starter = Starter {
        lead: Lead::FirstNode(MASTER),
        processes: Processes::CountedByLauncher("nprocPerNode"),
        ..super::workers_only::<Self::Spec>()
    };

    fn new(spec: PyTorchJobSpec, draft: &mut Draft<'_>) -> Self {
        let elastic = spec.elastic_policy;
        let deprecated_count = elastic.as_ref().is_some_and(|policy| policy.n_proc_per_node.is_some());
        if deprecated_count {
            let message = "elasticPolicy.nProcPerNode is deprecated: use spec.nprocPerNode";
            draft.warnings.push(("DeprecatedField", message.to_owned()));
        }
        let mut init_containers = Vec::new();
        match draft.layout.group(MASTER) {
            Some(master) => match pytorch_init::containers(draft.input.settings, &master.host(0)) {
                Ok(containers) => init_containers = containers,
                Err(fault) => draft.obstacle = Some(fault),
            },
            // torchrun exits 0 only once every worker that is left has finished.
            None if elastic.is_some() => draft.success = Count::AtLeast(1),
            None => {}
        }
        if let Some((policy, workers)) = elastic.as_ref().zip(draft.layout.group(WORKER)) {
            draft.needs_only(WORKER, policy.bounds(workers.replicas).0);
        }
        let processes = spec.nproc_per_node.or_else(|| (!deprecated_count).then(|| "auto".to_owned()));
        // Otherwise a launcher may start several ranks in a pod, or number them anew, and only the log knows.
        if processes.as_deref() == Some("1") && elastic.is_none() {
            draft.give_ranks(&[MASTER, WORKER]);
        }
        Self { processes, elastic, init_containers }
    }

    fn wire(&self, layout: &Layout, replica: Replica<'_>, wiring: &mut Wiring) {
        wiring.env(ALL, "PYTHONUNBUFFERED", 1);
        if let Some(master) = layout.group(MASTER) {
            let processes: u32 = self.processes.as_ref().and_then(|text| text.parse().ok()).unwrap_or(1);
            wiring.env(ALL, "MASTER_PORT", master.port);
            wiring.env(ALL, "PET_MASTER_PORT", master.port);
            wiring.env(ALL, "MASTER_ADDR", master.host(0));
            wiring.env(ALL, "PET_MASTER_ADDR", master.host(0));
            wiring.env(ALL, "WORLD_SIZE", u64::from(layout.size()) * u64::from(processes));
            wiring.env(ALL, "RANK", layout.rank(replica));
            wiring.env(ALL, "PET_NODE_RANK", layout.rank(replica));
        }
        if let Some(processes) = &self.processes {
            wiring.env(ALL, "PET_NPROC_PER_NODE", processes);
        }
        match self.elastic.as_ref().zip(layout.group(WORKER)) {
            Some((policy, workers)) => wire_rendezvous(policy, workers, replica, wiring),
            None => wiring.env(ALL, "PET_NNODES", layout.size()),
        }
        if replica.group.role == WORKER {
            wiring.init_containers.clone_from(&self.init_containers);
        }
    }

    fn companions(&self, layout: &Layout, _: &Membership<'_>) -> Vec<Companion> {
        let scaled = self.elastic.as_ref().filter(|policy| !policy.metrics.is_empty());
        let Some((policy, workers)) = scaled.zip(layout.group(WORKER)) else { return Vec::new() };
        let (min, max) = policy.bounds(workers.replicas);
        let target = json!({ "apiVersion": API_VERSION, "kind": "PyTorchJob", "name": layout.job });
        let spec =
            json!({ "scaleTargetRef": target, "minReplicas": min, "maxReplicas": max, "metrics": policy.metrics });
        vec![Companion {
            resource: AUTOSCALER,
            name: layout.job.clone(),
            body: json!({ "spec": spec }),
            lifetime: Lifetime::Run,
            update_policy: UpdatePolicy::Owned(&["/spec/minReplicas", "/spec/maxReplicas", "/spec/metrics"]),
        }]
    }

    fn dependence(&self, _: &Layout, _: RoleId, companion: &Companion) -> Dependence {
        if companion.resource == AUTOSCALER { Dependence::None } else { Dependence::Exists }
    }
}

fn wire_rendezvous(policy: &ElasticPolicy, workers: &RoleLayout, replica: Replica<'_>, wiring: &mut Wiring) {
    // torchrun looks only once whether the endpoint is its own host, and DNS may not know a longer name by then.
    let is_host = replica.group.id == workers.id && replica.index == 0;
    let first_worker = if is_host { workers.naming.name(0) } else { workers.host(0) };
    let host = policy.rdzv_host.clone().unwrap_or(first_worker);
    let (min, max) = policy.bounds(workers.replicas);
    wiring.env(ALL, "PET_RDZV_ENDPOINT", format_args!("{host}:{}", policy.rdzv_port.unwrap_or(workers.port)));
    wiring.env(ALL, "PET_RDZV_BACKEND", policy.rdzv_backend.as_deref().unwrap_or("c10d"));
    wiring.env(ALL, "PET_NNODES", format_args!("{min}:{max}"));

    let options = policy
        .rdzv_conf
        .iter()
        .filter_map(|option| Some(format!("{}={}", option.key.as_ref()?, option.value.as_deref().unwrap_or_default())));
    let options = options.collect::<Vec<_>>().join(",");
    let optional = [
        ("PET_MAX_RESTARTS", policy.max_restarts.map(|count| count.to_string())),
        ("PET_NPROC_PER_NODE", policy.n_proc_per_node.map(|count| count.to_string())),
        ("PET_RDZV_ID", policy.rdzv_id.clone()),
        ("PET_RDZV_CONF", (!options.is_empty()).then_some(options)),
        // torchrun reads this as a number.
        ("PET_STANDALONE", (policy.standalone == Some(true)).then(|| "1".to_owned())),
    ];
    for (name, value) in optional {
        if let Some(value) = value {
            wiring.env(ALL, name, value);
        }
    }
}
