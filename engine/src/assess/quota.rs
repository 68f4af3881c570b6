//! Whether Kueue lets a job run, and what it says if not.

use crate::blueprint::Quota;
use crate::inputs::Inputs;
use crate::observed::Workload;
use crate::text::{capped, capped_field};

/// Why a job has no quota to run on.
pub enum Denial<'a> {
    /// Its spec asks for more than its Workload does, or for other nodes or another queue.
    Outgrown,
    /// Its Workload is not admitted, for this reason and with this message.
    ByKueue(&'a str, &'a str),
}

/// The UID of the Workload that covers the job's pods.
pub fn granted<'a>(inputs: &Inputs<'a>, quota: &Quota) -> Result<&'a str, Denial<'a>> {
    let Some((_, object, workload)) = inputs.observed.owned.own_workload().filter(|(_, object, _)| !object.leaving)
    else {
        return Err(Denial::ByKueue("WorkloadDeleted", "its Workload was deleted"));
    };
    if !workload.is_admitted() {
        return Err(match workload.holds("Evicted").or(workload.holds("Finished")) {
            Some(condition) => Denial::ByKueue(&condition.reason, &condition.message),
            None if workload.is_deactivated => Denial::ByKueue("Deactivated", "its Workload was deactivated"),
            None => Denial::ByKueue("NotAdmitted", "its Workload is no longer admitted"),
        });
    }
    // An invalid spec gets no new pod, and must not cost the job those that it has.
    if inputs.pods.frozen || workload.covers(&quota.queue, &quota.demands) {
        Ok(&object.uid)
    } else {
        Err(Denial::Outgrown)
    }
}

/// What Kueue says of a Workload that it has not admitted. That is nothing until it has tried.
pub fn explain(workload: &Workload) -> Option<String> {
    let eviction = workload.holds("Evicted").map(|evicted| capped(&evicted.message));
    let is_requeued = workload.condition("Requeued").is_none_or(|requeued| requeued.status != "False");
    let pending_check = workload.checks.iter().find(|check| check["state"] != "Ready");
    if workload.is_deactivated {
        let cause = eviction.map(|message| format!(" ({message})")).unwrap_or_default();
        Some(format!("its Workload is deactivated{cause}: set the Workload's spec.active to true"))
    } else if !workload.requeue_at.is_empty() && !is_requeued {
        Some(format!("it queues again at {}", workload.requeue_at))
    } else if eviction.is_some() && (workload.has_reservation() || !is_requeued) {
        eviction
    } else if workload.has_reservation()
        && let Some(check) = pending_check
    {
        let (name, state, message) =
            (capped_field(&check["name"]), capped_field(&check["state"]), capped_field(&check["message"]));
        Some(format!("the admission check {name} is {state}{}{message}", if message.is_empty() { "" } else { ": " }))
    } else {
        let refusal = workload.condition("QuotaReserved").filter(|reserved| reserved.status == "False")?;
        Some(format!("{}: {}", refusal.reason, capped(&refusal.message)))
    }
}
