//! One of Kueue's Workloads.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use trainyard_api::common::PodTemplate;

use super::Condition;
use crate::blueprint::{Demand, PLACEMENT_ANNOTATION, Resources};
use crate::text::capped_field;

/// What a Workload asks for, and what Kueue says to that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// Its LocalQueue.
    pub queue: String,
    /// Whether someone has set its `spec.active` to false.
    pub is_deactivated: bool,
    /// What it asks for, by the name of each pod set.
    pub pod_sets: BTreeMap<String, Allowance>,
    /// All its conditions, since a patch must send them all again.
    pub conditions: Vec<Condition>,
    /// Its `status.admission`, which names a flavor for each resource of each pod set.
    pub admission: Value,
    /// Its `status.admissionChecks`.
    pub checks: Vec<Value>,
    /// When a back-off after its eviction ends.
    pub requeue_at: String,
    /// For how long it has run under earlier admissions.
    pub past_seconds: i64,
}

/// What a Workload asks for in one pod set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allowance {
    count: u32,
    requests: Resources,
    placement: String,
}

fn placement(template: &Value) -> String {
    capped_field(&template["metadata"]["annotations"][PLACEMENT_ANNOTATION])
}

impl Workload {
    pub(super) fn read(object: &Value) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let pod_set = |set: &Value| {
            let count = set["count"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
            let template = PodTemplate::deserialize(&set["template"]).unwrap_or_default();
            let (requests, placement) = (Resources::requests(&template), placement(&set["template"]));
            (capped_field(&set["name"]), Allowance { count, requests, placement })
        };
        Self {
            queue: capped_field(&spec["queueName"]),
            is_deactivated: spec["active"] == false,
            pod_sets: spec["podSets"].as_array().into_iter().flatten().map(pod_set).collect(),
            conditions: Vec::deserialize(&status["conditions"]).unwrap_or_default(),
            admission: status["admission"].clone(),
            checks: status["admissionChecks"].as_array().cloned().unwrap_or_default(),
            requeue_at: capped_field(&status["requeueState"]["requeueAt"]),
            past_seconds: status["accumulatedPastExecutionTimeSeconds"].as_i64().unwrap_or(0),
        }
    }

    /// Its condition of this type, whether or not that holds.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Its condition of this type, if that holds.
    pub fn holds(&self, type_: &str) -> Option<&Condition> {
        self.condition(type_).filter(|condition| condition.status == "True")
    }

    /// Whether Kueue counts it against a quota, or waits for it to be released.
    pub fn has_reservation(&self) -> bool {
        self.holds("QuotaReserved").is_some()
    }

    /// Whether pods may run on its quota. The condition `Admitted` alone stays true through an eviction and after the end.
    pub fn is_admitted(&self) -> bool {
        self.holds("Admitted").is_some()
            && self.holds("Evicted").or(self.holds("Finished")).is_none()
            && !self.is_deactivated
    }

    /// Whether it asks for at least these pods, in this queue and for the same nodes.
    pub fn covers(&self, queue: &str, demands: &[Demand]) -> bool {
        // A request that is dropped may be replaced by a larger default.
        let is_within = |wanted: &Resources, granted: &Resources| {
            wanted.0.keys().eq(granted.0.keys())
                && wanted.0.values().zip(granted.0.values()).all(|(one, other)| one <= other)
        };
        let has = |demand: &Demand| {
            self.pod_sets.get(&demand.name).is_some_and(|allowed| {
                demand.count <= allowed.count
                    && is_within(&demand.requests, &allowed.requests)
                    && placement(&demand.template) == allowed.placement
            })
        };
        self.queue == queue && demands.iter().all(has)
    }
}
