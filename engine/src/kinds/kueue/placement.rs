//! What an admission adds to a job's pods.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use trainyard_api::common::names;

use super::QUEUE_LABEL;
use crate::blueprint::{Blueprint, Demand, Labels, RoleId, Wiring};
use crate::kinds::ClusterInfo;
use crate::observed::Workload;

/// What the pods of one role get. An admission check's `podSetUpdates` have this form too.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    labels: Labels,
    annotations: Labels,
    node_selector: Labels,
    tolerations: Vec<Value>,
    /// Whether Kueue picks each pod's node itself, and lifts a gate once it has.
    #[serde(skip)]
    has_topology: bool,
}

/// What each role's pods get, or why they cannot be placed.
pub fn of_roles(
    blueprint: &Blueprint,
    name: &str,
    workload: &Workload,
    demands: &[Demand],
    cluster: &ClusterInfo,
) -> Result<BTreeMap<RoleId, Wiring>, String> {
    let mut placements = BTreeMap::new();
    for demand in demands {
        let placement = of_demand(name, workload, demand, cluster)?;
        for (id, role) in demand.roles.iter().filter_map(|&id| Some((id, blueprint.roles.get(id)?))) {
            let stated = role.template.spec_field("nodeSelector").and_then(|it| Labels::deserialize(it).ok());
            add(&mut stated.unwrap_or_default(), placement.node_selector.clone())?;
            placements.insert(id, placement.clone().into_wiring());
        }
    }
    Ok(placements)
}

fn of_demand(name: &str, workload: &Workload, demand: &Demand, cluster: &ClusterInfo) -> Result<Placement, String> {
    let key = |name: &str| format!("kueue.x-k8s.io/{name}");
    let mut placement = Placement::default();
    placement.annotations.insert(key("workload"), name.to_owned());
    placement.labels.insert(key("podset"), demand.name.clone());
    for (label, queue) in [
        ("local-queue-name", Some(workload.queue.as_str())),
        ("cluster-queue-name", workload.admission["clusterQueue"].as_str()),
    ] {
        // A queue's name may be too long for a label.
        placement
            .labels
            .extend(queue.filter(|it| names::dns_label("", it).is_none()).map(|it| (key(label), it.to_owned())));
    }
    let named = |list: &'_ Value| list.as_array().into_iter().flatten().find(|it| it["name"] == demand.name).cloned();
    let assignment = named(&workload.admission["podSetAssignments"]).unwrap_or_default();
    placement.has_topology = assignment["topologyAssignment"].is_object();
    for flavor in assignment["flavors"].as_object().into_iter().flat_map(|it| it.values()).filter_map(Value::as_str) {
        let unknown = || format!("Kueue has given it the ResourceFlavor {flavor}, which the operator cannot find");
        let flavor = cluster.flavors.get(flavor).ok_or_else(unknown)?.clone();
        placement.merge(Placement {
            node_selector: flavor.node_labels,
            tolerations: flavor.tolerations,
            ..Placement::default()
        })?;
    }
    for update in workload.checks.iter().filter_map(|check| named(&check["podSetUpdates"])) {
        placement
            .merge(Placement::deserialize(update).map_err(|error| format!("an admission check's update: {error}"))?)?;
    }
    Ok(placement)
}

impl Placement {
    fn into_wiring(self) -> Wiring {
        let mut overlays = vec![json!({ "nodeSelector": self.node_selector, "tolerations": self.tolerations })];
        overlays
            .extend(self.has_topology.then(|| json!({ "schedulingGates": [{ "name": "kueue.x-k8s.io/topology" }] })));
        // Kueue's webhook would give a pod with the queue's label a Workload of its own.
        let dropped_labels = vec![QUEUE_LABEL];
        Wiring { labels: self.labels, annotations: self.annotations, overlays, dropped_labels, ..Wiring::default() }
    }

    fn merge(&mut self, other: Self) -> Result<(), String> {
        for toleration in other.tolerations {
            if !self.tolerations.contains(&toleration) {
                self.tolerations.push(toleration);
            }
        }
        add(&mut self.labels, other.labels)?;
        add(&mut self.annotations, other.annotations)?;
        add(&mut self.node_selector, other.node_selector)
    }
}

fn add(map: &mut Labels, more: Labels) -> Result<(), String> {
    for (key, value) in more {
        if let Some(earlier) = map.insert(key.clone(), value.clone()).filter(|earlier| *earlier != value) {
            return Err(format!(
                "its admission needs {key}={value}, but its template or flavor has {earlier}: change one of them"
            ));
        }
    }
    Ok(())
}
