use std::collections::BTreeMap;

use serde_json::Value;

use super::{Companion, Resources, RoleId, Wiring};

/// What a job asks of Kueue.
#[derive(Clone, Debug)]
pub struct Quota {
    /// The LocalQueue that its label names or, if it has lost that label, the one that it was in.
    pub queue: String,
    /// Whether it has that label.
    pub is_labelled: bool,
    /// Whether the operator can see the cluster's Workloads.
    pub is_known: bool,
    /// What its pods need.
    pub demands: Vec<Demand>,
    /// The Workload that asks for that, or why there can be none.
    pub workload: Result<Companion, String>,
    /// What its admission adds to each role's pods, or why they cannot be placed so.
    pub placements: Result<BTreeMap<RoleId, Wiring>, String>,
}

/// Some pods with equal needs. Kueue calls this a pod set, which here means the pods of an attempt.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    /// Its name in the Workload.
    pub name: String,
    /// The roles whose pods these are.
    pub roles: Vec<RoleId>,
    /// How many pods there are.
    pub count: u32,
    /// What each requests.
    pub requests: Resources,
    /// As much of their template as Kueue reads.
    pub template: Value,
}
