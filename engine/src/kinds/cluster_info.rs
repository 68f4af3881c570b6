//! What blueprints need to know of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::resource::{PRIORITY_CLASS, RESOURCE_FLAVOR, Resource, WORKLOAD_PRIORITY_CLASS};
use crate::text::capped_field;

/// What the cluster has. Every job gets a new pass when this changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterInfo {
    /// The PodGroup APIs that it serves.
    pub pod_group_apis: BTreeSet<&'static Resource>,
    /// The kinds whose CRD is so old that it drops `status.training`.
    pub outdated_kinds: BTreeSet<&'static Resource>,
    /// The value of each PriorityClass.
    pub priorities: BTreeMap<String, i32>,
    /// Volcano's Queues.
    pub queues: BTreeMap<String, Queue>,
    /// The PriorityClass of pods that name none.
    pub default_priority_class: Option<String>,
    /// Whether it has Kueue.
    pub kueue: Kueue,
    /// The value of each of Kueue's WorkloadPriorityClasses.
    pub workload_priorities: BTreeMap<String, i32>,
    /// Kueue's ResourceFlavors.
    pub flavors: BTreeMap<String, Flavor>,
}

/// Whether a cluster has Kueue.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Kueue {
    /// It has no CRD for Workloads.
    #[default]
    Absent,
    /// Its Workloads could not be listed, since the operator lacks the right or Kueue is too old.
    Unreadable,
    /// Its Workloads have not been listed yet, after a failure that may pass.
    Unlisted,
    /// Its Workloads are watched.
    Present,
}

/// Where one of Kueue's ResourceFlavors puts pods.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Flavor {
    /// The labels of its nodes.
    pub node_labels: BTreeMap<String, String>,
    /// What its pods must tolerate.
    pub tolerations: Vec<Value>,
}

/// One of Volcano's Queues.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Queue {
    /// Its `status.state`.
    pub state: String,
    /// Its `spec.parent`.
    pub parent: String,
    /// Whether it has `spec.extendClusters`.
    pub forwards: bool,
}

/// What one object adds to [`ClusterInfo`].
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum ClusterInfoItem {
    /// A PriorityClass.
    Priority {
        /// The priority that it gives.
        value: i32,
        /// Whether it is that of pods which name none.
        is_default: bool,
    },
    /// A WorkloadPriorityClass has this value.
    WorkloadPriority(i32),
    /// A ResourceFlavor.
    Flavor(Flavor),
    /// One of Volcano's Queues is in this state.
    Queue(Queue),
}

impl ClusterInfoItem {
    /// Reads an object of one of these types from JSON.
    pub fn from_json(resource: &Resource, json: &str) -> serde_json::Result<Self> {
        let object: Value = serde_json::from_str(json)?;
        if resource == PRIORITY_CLASS {
            return Ok(Self::Priority {
                value: i32::deserialize(&object["value"])?,
                is_default: object["globalDefault"] == true,
            });
        }
        if resource == WORKLOAD_PRIORITY_CLASS {
            return i32::deserialize(&object["value"]).map(Self::WorkloadPriority);
        }
        if resource == RESOURCE_FLAVOR {
            return Ok(Self::Flavor(Option::deserialize(&object["spec"])?.unwrap_or_default()));
        }
        Ok(Self::Queue(Queue {
            state: capped_field(&object["status"]["state"]),
            parent: capped_field(&object["spec"]["parent"]),
            forwards: object["spec"]["extendClusters"].as_array().is_some_and(|clusters| !clusters.is_empty()),
        }))
    }
}

impl ClusterInfo {
    /// Takes in the object of this name.
    pub fn add(&mut self, name: &str, item: &ClusterInfoItem) {
        match item {
            ClusterInfoItem::Priority { value, is_default } => {
                self.priorities.insert(name.to_owned(), *value);
                if *is_default {
                    self.default_priority_class = Some(name.to_owned());
                }
            }
            ClusterInfoItem::WorkloadPriority(value) => drop(self.workload_priorities.insert(name.to_owned(), *value)),
            ClusterInfoItem::Flavor(flavor) => drop(self.flavors.insert(name.to_owned(), flavor.clone())),
            ClusterInfoItem::Queue(queue) => drop(self.queues.insert(name.to_owned(), queue.clone())),
        }
    }
}
