//! Kueue's quota for a job of any kind: the Workload that asks for it, and the placement that comes with it.

mod demands;
mod placement;
mod workload;

use std::collections::BTreeMap;

use trainyard_api::common::Training;

use super::{Input, Kueue};
use crate::blueprint::{Blueprint, Quota};
use crate::observed::Owned;
use crate::resource::Resource;

/// The label that puts a job in a LocalQueue.
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// The label that names a Workload's job.
pub const JOB_UID_LABEL: &str = "kueue.x-k8s.io/job-uid";

/// Adds what a job asks of Kueue, and places its pods as its Workload's admission says.
pub(super) fn add_quota(
    kind: &Resource,
    mut blueprint: Blueprint,
    input: &Input<'_>,
    training: &Training,
    owned: &Owned,
) -> Blueprint {
    if !input.settings.kueue_workloads || input.cluster_info.kueue == Kueue::Absent {
        return blueprint;
    }
    let (label, own) = (input.job.labels.get(QUEUE_LABEL).filter(|queue| !queue.is_empty()), owned.own_workload());
    let of_workload = own.map(|(.., workload)| &workload.queue).filter(|queue| !queue.is_empty());
    let Some(queue) = label.or(training.kueue.queue.as_ref()).or(of_workload).cloned() else { return blueprint };
    // Without its record of an admission, a job could not tell that it has lost its quota.
    if input.cluster_info.outdated_kinds.contains(kind) {
        let message = "The job runs outside Kueue's quota, since its CRD is too old to record an admission";
        blueprint.warnings.push(("OutsideQuota", message.to_owned()));
        return blueprint;
    }

    let demands = demands::of(&blueprint);
    let workload = workload::companion(&blueprint, input, &queue, &demands);
    let placements = match own.filter(|(.., workload)| workload.is_admitted()) {
        Some((name, _, admitted)) => placement::of_roles(&blueprint, name, admitted, &demands, input.cluster_info),
        None => Ok(BTreeMap::new()),
    };
    let is_known = input.cluster_info.kueue == Kueue::Present;
    let is_binding = input.cluster_info.kueue != Kueue::Unreadable;
    blueprint.quota =
        Some(Quota { queue, is_labelled: label.is_some(), is_known, is_binding, demands, workload, placements });
    blueprint
}
