//! The svc plugin: a name for each pod, and the list of everyone's names.

use serde_json::{Map, json};
use trainyard_api::volcano::Task;
use trainyard_api::volcano::plugins::Svc;

use super::{JobView, Plugin};
use crate::blueprint::{Addition, Companion, Containers, Lifetime, Membership, UpdatePolicy, Wiring};
use crate::kinds::volcano::pod::selector;
use crate::resource::{CONFIG_MAP, NETWORK_POLICY, SERVICE};

impl Plugin for Svc {
    fn wire(&self, job: JobView<'_>, task: &Task, index: u32, wiring: &mut Wiring) {
        let name = job.object("svc");
        wiring.defaults.push(("hostname", format!("{}-{index}", job.hosts(task).prefix()).into()));
        wiring.defaults.push(("subdomain", job.meta.name.as_str().into()));
        wiring.volumes.push(json!({ "name": name, "configMap": { "name": name } }));
        wiring.mount(&Containers::All, &name, "/etc/volcano");
        if !job.svc_options.inject_hosts_env {
            return;
        }
        for key in job.spec.tasks.iter().flat_map(variables) {
            let variable = json!({ "name": key, "valueFrom": { "configMapKeyRef": { "name": name, "key": key } } });
            wiring.add(&Containers::All, Addition::Env(variable));
        }
    }

    fn companions(&self, job: JobView<'_>, _: &Membership<'_>) -> Vec<Companion> {
        let companion = |resource, name, body, kept_current| Companion {
            resource,
            name,
            body,
            lifetime: Lifetime::Run,
            update_policy: UpdatePolicy::Owned(kept_current),
        };
        let service = json!({ "spec": {
            "clusterIP": "None",
            "selector": selector(job.meta),
            "publishNotReadyAddresses": self.publish_not_ready_addresses,
        }});
        let mut companions = vec![
            companion(CONFIG_MAP, job.object("svc"), json!({ "data": host_lists(job) }), &["/data"]),
            companion(SERVICE, job.meta.name.clone(), service, &[]),
        ];
        if !self.disable_network_policy {
            let pods = json!({ "matchLabels": selector(job.meta) });
            let policy = json!({ "spec": {
                "podSelector": pods,
                "policyTypes": ["Ingress"],
                "ingress": [{ "from": [{ "podSelector": pods }] }],
            }});
            companions.push(companion(NETWORK_POLICY, job.meta.name.clone(), policy, &[]));
        }
        companions
    }
}

fn host_lists(job: JobView<'_>) -> Map<String, serde_json::Value> {
    let entries = job.spec.tasks.iter().flat_map(|task| {
        let (hosts, [hosts_key, count_key]) = (job.hosts(task).list(), variables(task));
        [
            (format!("{}.host", identifier(task)), hosts.join("\n").into()),
            (hosts_key, hosts.join(",").into()),
            (count_key, task.replicas.to_string().into()),
        ]
    });
    entries.collect()
}

/// The variables that hold a task's hosts and their number.
fn variables(task: &Task) -> [String; 2] {
    ["HOSTS", "NUM"].map(|suffix| format!("VC_{}_{suffix}", identifier(task).to_uppercase()))
}

fn identifier(task: &Task) -> String {
    task.name.replace('-', "_")
}
