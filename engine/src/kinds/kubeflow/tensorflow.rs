//! TFJob: `TF_CONFIG`, and which roles decide, serve or may fail.

use std::collections::BTreeMap;

use serde::Serialize;
use trainyard_api::kubeflow::roles::{CHIEF, EVALUATOR, MASTER, PS, WORKER};
use trainyard_api::kubeflow::{KubeflowSpec, SuccessPolicy, TFJobSpec};

use super::layout::RoleLayout;
use super::{Draft, Framework, Layout, Replica};
use crate::blueprint::{Containers, Count, Purpose, Wiring};
use crate::kinds::starter::Starter;

/// More than what `TF_CONFIG` holds beside its lists of addresses.
const ENVELOPE_BYTES: usize = 256;

pub struct TensorFlow {
    dynamic: bool,
    /// What follows a host's name in its address.
    domain: String,
}

impl Framework for TensorFlow {
    type Spec = TFJobSpec;
    const NAME: &'static str = "tensorflow";
    const CONTROLLER: &'static str = "tfjob-controller";
    const STARTER: Starter = Starter { unbuffers_python: false, ..super::workers_only::<Self::Spec>() };

    fn new(spec: TFJobSpec, draft: &mut Draft<'_>) -> Self {
        let dynamic = spec.enable_dynamic_worker == Some(true);
        let leader = draft.layout.leader().map(|leader| leader.role.clone());
        if leader.as_deref() == Some(WORKER) && spec.success_policy != Some(SuccessPolicy::AllWorkers.into()) {
            draft.success = Count::First;
        }
        // A chief with parameter servers sends its steps to workers that only wait for them.
        let workers_serve = leader.as_deref() != Some(WORKER) && draft.layout.staffed(PS).is_some();
        for (id, role) in draft.roles.iter_mut().enumerate() {
            if leader.is_some() && (role.name == PS || (role.name == WORKER && workers_serve)) {
                role.purpose = Purpose::Serve;
            }
            if !is_known(&role.name) || (role.name == WORKER && dynamic) {
                draft.expendable.insert(id);
            }
        }
        draft.needs_only(EVALUATOR, 0);
        if dynamic {
            draft.needs_only(WORKER, 1);
        }
        // Only a collective strategy numbers its tasks, and it has no parameter servers.
        if draft.layout.staffed(PS).is_none() {
            draft.give_ranks(&[CHIEF, MASTER, WORKER]);
        }

        let framework = Self { dynamic, domain: domain(draft) };
        let fix =
            if dynamic { "use fewer parameter servers" } else { "set enableDynamicWorker, or use fewer replicas" };
        draft.limit_variable(&TFJobSpec::PROFILE, "TF_CONFIG", framework.config_bytes(&draft.layout), fix);
        framework
    }

    fn wire(&self, layout: &Layout, replica: Replica<'_>, wiring: &mut Wiring) {
        let known = layout.groups.iter().filter(|group| is_known(&group.role));
        if known.map(|group| group.replicas).sum::<u32>() == 1 {
            return;
        }
        let task = Task { r#type: &replica.group.label, index: replica.index };
        let config = if self.dynamic {
            Config { cluster: self.sparse_cluster(layout, replica), task, environment: None }
        } else {
            // A chief with parameter servers waits for a server on every listed task, and an evaluator runs none. The
            // evaluator's own strategy fails unless it finds itself, though.
            let listed = self.listed(layout).filter(|group| group.role != EVALUATOR || group.id == replica.group.id);
            let cluster = listed.map(|group| (group.label.as_str(), self.addresses(group))).collect();
            Config { cluster: Cluster::Dense(cluster), task, environment: Some("cloud") }
        };
        if let (Some(main), Ok(config)) = (TFJobSpec::PROFILE.main_container, serde_json::to_string(&config)) {
            wiring.env(&Containers::Named(main.to_owned()), "TF_CONFIG", config);
        }
    }
}

impl TensorFlow {
    /// The roles whose every address a `TF_CONFIG` may hold.
    fn listed<'a>(&self, layout: &'a Layout) -> impl Iterator<Item = &'a RoleLayout> {
        layout.groups.iter().filter(|group| match group.role.as_str() {
            WORKER => !self.dynamic,
            // With a chief in the list, even an empty one, worker 0 would not stand in for it.
            CHIEF | MASTER => group.replicas > 0,
            _ => true,
        })
    }

    fn sparse_cluster<'a>(&self, layout: &Layout, Replica { group, index }: Replica<'a>) -> Cluster<'a> {
        let is_worker = group.role == WORKER;
        let has_own_list = !is_worker && group.role != PS;
        Cluster::Sparse {
            worker: is_worker.then(|| (index, self.address(group, index))).into_iter().collect(),
            ps: layout.group(PS).map(|servers| self.addresses(servers)).or(has_own_list.then(Vec::new)),
            own: has_own_list.then(|| (group.label.as_str(), self.addresses(group))).into_iter().collect(),
        }
    }

    fn address(&self, group: &RoleLayout, index: u32) -> String {
        format!("{}{}:{}", group.host(index), self.domain, group.port)
    }

    fn addresses(&self, group: &RoleLayout) -> Vec<String> {
        (0..group.replicas).map(|index| self.address(group, index)).collect()
    }

    /// A close upper bound on the length of `TF_CONFIG`.
    fn config_bytes(&self, layout: &Layout) -> usize {
        let list = |group: &RoleLayout| {
            let around_host = self.address(group, 0).len() - group.host(0).len() + r#""","#.len();
            group.label.len() + r#""":[],"#.len() + group.hosts_len(around_host)
        };
        let own_address = layout.group(WORKER).map_or(0, |workers| self.address(workers, workers.replicas).len());
        ENVELOPE_BYTES + own_address + self.listed(layout).map(list).sum::<usize>()
    }
}

/// The Training Operator's addresses name the namespace. Those of a job with one Service are shorter without it.
fn domain(draft: &Draft<'_>) -> String {
    if draft.layout.groups.iter().any(|group| group.subdomain.is_some()) {
        return String::new();
    }
    match draft.input.settings.cluster_domain.as_deref().filter(|cluster| !cluster.is_empty()) {
        Some(cluster) => format!(".{}.svc.{cluster}", draft.layout.namespace),
        None => format!(".{}.svc", draft.layout.namespace),
    }
}

fn is_known(role: &str) -> bool {
    TFJobSpec::PROFILE.role(role).is_some()
}

#[derive(Serialize)]
struct Config<'a> {
    cluster: Cluster<'a>,
    task: Task<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    environment: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Cluster<'a> {
    Dense(BTreeMap<&'a str, Vec<String>>),
    Sparse {
        worker: BTreeMap<u32, String>,
        ps: Option<Vec<String>>,
        #[serde(flatten)]
        own: BTreeMap<&'a str, Vec<String>>,
    },
}

#[derive(Serialize)]
struct Task<'a> {
    r#type: &'a str,
    index: u32,
}
