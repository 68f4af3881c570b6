mod frameworks;
mod mpi;
mod shared;
mod tensorflow;

use insta::assert_snapshot;
use serde_json::{Value, json};
use trainyard_api::common::{JobStatus, Severity};

use super::*;
use crate::blueprint::{
    Action, Addition, Blueprint, Cleanup, Containers, Count, JobMeta, LivePod, Need, Purpose, Trigger, UpdatePolicy,
};
use crate::kinds::{
    ClusterInfo, Input, JAX_JOB, Kind, MPI_JOB, PADDLE_JOB, PYTORCH_JOB, Settings, TF_JOB, XGBOOST_JOB,
};

/// A job named `j` in `ns`. In `roles`, a number stands for that many replicas, and a missing template is supplied.
struct Job {
    kind: &'static Kind,
    name: String,
    spec: Value,
    settings: Settings,
}

fn job(kind: &'static Kind, roles: &str, rest: &str) -> Job {
    let mut roles: Value = serde_saphyr::from_str(roles).unwrap();
    for role in roles.as_object_mut().unwrap().values_mut() {
        if role.is_number() {
            *role = json!({ "replicas": role });
        }
        let template = json!({ "spec": { "containers": [{ "name": kind.behaviour.framework, "image": "i" }] } });
        role.as_object_mut().unwrap().entry("template").or_insert(template);
    }
    let prefix = match kind.behaviour.framework {
        "tensorflow" => "tf",
        "xgboost" => "xgb",
        other => other,
    };
    let mut spec: Value = serde_saphyr::from_str(&format!("{{{rest}}}")).unwrap();
    spec[format!("{prefix}ReplicaSpecs")] = roles;
    Job { kind, name: "j".into(), spec, settings: Settings::default() }
}

impl Job {
    fn blueprint(&self) -> Blueprint {
        let job = JobMeta { name: self.name.clone(), namespace: "ns".into(), ..JobMeta::default() };
        let (spec, cluster_info) = (self.spec.to_string(), ClusterInfo::default());
        let input = Input {
            job: &job,
            spec: &spec,
            status: &Value::Null,
            settings: &self.settings,
            cluster_info: &cluster_info,
        };
        self.kind.blueprint(&input).unwrap()
    }

    fn wiring(&self, role: &str, index: u32) -> Wiring {
        let blueprint = self.blueprint();
        let id = blueprint.roles.iter().position(|known| known.name == role).unwrap();
        blueprint.parts.wiring(id, index, &JobStatus::default())
    }

    /// The variables of one replica, a line each.
    fn env(&self, role: &str, index: u32) -> String {
        let additions = self.wiring(role, index).additions;
        let lines = additions.iter().filter_map(|(_, addition)| match addition {
            Addition::Env(it) | Addition::EnvUnlessSet(it) => {
                let value = it["value"].as_str().map_or_else(|| it["valueFrom"].to_string(), str::to_owned);
                Some(format!("{}={value}", it["name"].as_str()?))
            }
            _ => None,
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    /// The pods that are labelled `job-role: master`.
    fn primaries(&self) -> Vec<String> {
        let roles = self.blueprint().roles;
        let replicas = roles.iter().flat_map(|role| (0..role.replicas).map(move |index| (role, index)));
        let labelled =
            replicas.filter(|(role, index)| self.wiring(&role.name, *index).labels.contains_key(labels::JOB_ROLE));
        labelled.map(|(role, index)| role.naming.name(index)).collect()
    }

    fn success(&self) -> (Option<String>, Count) {
        let Blueprint { rules, roles, .. } = self.blueprint();
        let rule = rules.iter().find(|rule| rule.action == Action::Succeed).unwrap();
        let Trigger::Succeeded(count) = rule.trigger else { panic!("{rule:?}") };
        (rule.role.map(|id| roles[id].name.clone()), count)
    }

    fn companion(&self, kind: &str, pods: &[LivePod<'_>]) -> Companion {
        let companions =
            self.blueprint().parts.companions(&Membership { pods: pods.to_vec(), ..Membership::default() });
        companions.into_iter().find(|companion| companion.resource.kind == kind).unwrap()
    }
}
