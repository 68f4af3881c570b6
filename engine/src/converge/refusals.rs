//! Holding back the writes that the API server has refused, and only those that need the same objects.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use crate::blueprint::{Companion, Dependence, RoleId};
use crate::inputs::Inputs;
use crate::observed::{Refusal, RefusalCause, Target, Write};
use crate::resource::{POD, Resource, SERVICE, WORKLOAD};
use crate::wait::Wait;
use crate::work::{NewReplica, RemovalMode, Work};

/// Takes out of `work` what must wait for a refusal's retry, lists the refusals that still matter in it, and
/// gives the waits that tell of them.
pub fn postpone_refused<'a>(inputs: &'a Inputs<'a>, work: &mut Work) -> Vec<Wait<'a>> {
    if inputs.observed.refusals.is_empty() {
        return Vec::new();
    }
    let mut gate = Gate { inputs, refused: Vec::new() };
    work.removals.retain_mut(|removal| {
        // Losing a pod's log is better than leaving it its GPUs.
        if removal.mode == RemovalMode::Stop && gate.on_record(Write::Stop, removal.resource, &removal.name).is_some() {
            removal.mode = RemovalMode::Delete;
        }
        removal.mode == RemovalMode::Stop || !gate.must_wait(Write::Delete, removal.resource, &removal.name)
    });
    work.strayed_pods.retain(|name| !gate.must_wait(Write::Update, POD, name));
    work.workload_patch.take_if(|patch| gate.must_wait(Write::Update, WORKLOAD, &patch.name));

    let mut blocked_roles = BTreeSet::new();
    let mut may_write = |write, companion: &Companion, harmed: Dependence| {
        let must_wait = gate.must_wait(write, companion.resource, &companion.name);
        if must_wait {
            let roles = 0..inputs.blueprint.roles.len();
            blocked_roles.extend(roles.filter(|&role| inputs.blueprint.parts.dependence(role, companion) >= harmed));
        }
        !must_wait
    };
    work.updates.retain(|(companion, _)| may_write(Write::Update, companion, Dependence::Current));
    work.companions.retain(|companion| may_write(Write::Create, companion, Dependence::Exists));

    let replicas = std::mem::take(&mut work.replicas);
    for of_one_role in replicas.chunk_by(|one, next| one.role == next.role) {
        let ready = gate.ready_replicas(of_one_role).into_iter();
        work.replicas.extend(ready.filter(|replica| !blocked_roles.contains(&replica.role)));
    }
    work.refused = gate.refused;
    first_of_each_sort(inputs, &work.refused)
}

/// A refused stop is not mentioned, since the pod is deleted instead.
fn first_of_each_sort<'a>(inputs: &'a Inputs<'a>, refused: &[Target]) -> Vec<Wait<'a>> {
    let mut sorts = BTreeSet::new();
    let firsts =
        refused.iter().filter(|target| target.write != Write::Stop && sorts.insert((target.write, target.resource)));
    firsts.filter_map(|target| Some(Wait::Refused(&inputs.observed.refusals.get(target)?.message))).collect()
}

struct Gate<'a> {
    inputs: &'a Inputs<'a>,
    /// The writes that were asked about and have a refusal on record.
    refused: Vec<Target>,
}

impl<'a> Gate<'a> {
    fn on_record(&mut self, write: Write, resource: &'static Resource, name: &str) -> Option<&'a Refusal> {
        let target = Target::new(write, resource, name);
        let refusal = self.inputs.observed.refusals.get(&target)?;
        self.refused.push(target);
        Some(refusal)
    }

    fn must_wait(&mut self, write: Write, resource: &'static Resource, name: &str) -> bool {
        self.on_record(write, resource, name).is_some_and(|refusal| !self.is_due(refusal))
    }

    fn is_due(&self, refusal: &Refusal) -> bool {
        self.inputs.clock.reached(refusal.retry_at)
    }

    fn name_of(&self, role: RoleId, index: u32) -> String {
        self.inputs.blueprint.roles.get(role).map(|role| role.naming.name(index)).unwrap_or_default()
    }

    /// Those of one role's missing replicas that may be tried now, in the order in which to try them.
    fn ready_replicas(&mut self, missing: &[NewReplica]) -> Vec<NewReplica> {
        let mut ready: Vec<(Option<Timestamp>, NewReplica)> = missing.iter().map(|&replica| (None, replica)).collect();
        for resource in [SERVICE, POD] {
            let lacks = |replica: &NewReplica| if resource == POD { replica.pod } else { replica.service };
            let mut refusals = Vec::new();
            ready.retain_mut(|(last_retry, replica)| {
                let name = self.name_of(replica.role, replica.index);
                let Some(refusal) = lacks(replica).then(|| self.on_record(Write::Create, resource, &name)).flatten()
                else {
                    return true;
                };
                refusals.push(refusal);
                // A policy may object to this replica alone, so those that have waited longer go first.
                if refusal.cause == RefusalCause::Other {
                    *last_retry = Some(refusal.retry_at);
                }
                self.is_due(refusal)
            });
            if self.holds_up_the_role(&refusals) {
                ready.retain(|(_, replica)| !lacks(replica));
            }
        }
        ready.sort_by_key(|(last_retry, _)| *last_retry);
        ready.into_iter().map(|(_, replica)| replica).collect()
    }

    /// A role's replicas are alike, so asking for each would cost a thousand requests to get one answer. A policy is
    /// taken to mean all of them once it has refused two.
    fn holds_up_the_role(&self, refusals: &[&Refusal]) -> bool {
        let by_policy = refusals.iter().filter(|refusal| refusal.cause == RefusalCause::Other).count();
        refusals.iter().filter(|refusal| !self.is_due(refusal)).any(|refusal| match refusal.cause {
            RefusalCause::Invalid | RefusalCause::Quota(_) => true,
            RefusalCause::Other => by_policy > 1,
            RefusalCause::NameTaken => false,
        })
    }
}
