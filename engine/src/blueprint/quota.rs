use std::collections::BTreeMap;

use serde_json::Value;

use super::{Companion, Resources, RoleId, Wiring};

/// The annotation of a pod set's template that holds a fingerprint of its placement. The fields themselves cannot be
/// compared, since Kueue drops their empty values when it writes the Workload.
pub const PLACEMENT_ANNOTATION: &str = "trainyard.dev/placement";

/// What a job asks of Kueue.
#[derive(Clone, Debug)]
pub struct Quota {
    /// The LocalQueue that its label names or, if it has lost that label, the one that it was in.
    pub queue: String,
    /// Whether it has that label.
    pub is_labelled: bool,
    /// Whether the operator can see the cluster's Workloads.
    pub is_known: bool,
    /// Whether a job that is in no queue yet must join this one. It need not if the operator may never see Workloads.
    pub is_binding: bool,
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
