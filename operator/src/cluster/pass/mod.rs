//! One pass over one job: plan, confirm what the plan rests on, store the status, then act.

mod adoption;
mod confirmation;
mod context;
mod creation;
mod error;
mod logs;
mod nodes;
mod removal;
mod status;
mod workload;

use parking_lot::Mutex;
use serde_json::Value;
use trainyard_engine::Plan;
use trainyard_engine::blueprint::Blueprint;
use trainyard_engine::kinds::{Input, Planned, StoredJob};

use self::confirmation::Premises;
pub use self::context::{Context, Outcome};
use self::context::{Pass, PassError};
use super::call::Server;
use crate::telemetry::Standing;

/// A plan, and what the pass needs to know of the cache as it was then.
struct Decision {
    plan: Plan,
    blueprint: Option<Blueprint>,
    /// The status in the kind's own form, if it differs from the stored one.
    status: Option<Value>,
    /// The UIDs of the deleted pods whose last state the plan has taken in.
    deleted_pods: Vec<String>,
    /// What the plan took the cluster to be, if a live read must confirm that.
    premises: Option<Premises>,
    /// The versions of the Workloads that the plan used, if a live read must confirm them.
    workloads: Option<workload::Versions>,
}

/// Passes over the job with this UID.
pub async fn run<S: Server>(context: &Context<'_, S>, id: &str) -> Outcome {
    let Some(job) = context.cache.lock().job(id).filter(|job| !job.leaving).cloned() else { return Outcome::default() };
    let pass = Pass { context, job, began: (context.clock)(), outcome: Mutex::default() };
    match pass.decide() {
        Ok(Some(decision)) => {
            let result = pass.carry_out(decision).await;
            pass.conclude(result);
        }
        Ok(None) => {}
        Err(error) => {
            pass.outcome.lock().error = Some(format!("its status cannot be read, so it is left alone: {error}"));
        }
    }
    pass.outcome.into_inner()
}

impl<S: Server> Pass<'_, S> {
    fn decide(&self) -> serde_json::Result<Option<Decision>> {
        let StoredJob { kind, meta, spec, status, .. } = &self.job;
        let stored: Value = serde_json::from_str(status)?;
        let mut cache = self.context.cache.lock();
        let Some(observed) = cache.observed(self.id(), self.context.entropy) else { return Ok(None) };
        let (settings, cluster_info) = (self.context.settings, cache.cluster_info());
        let input = Input { job: meta, spec, status: &stored, settings, cluster_info };
        let Some(Planned { plan, blueprint, status }) = kind.plan(&input, &observed, self.began)? else {
            return Ok(None);
        };

        let pods = &observed.owned.pods;
        *self.outcome.lock() = Outcome {
            wake: plan.wake,
            pods: pods.len(),
            phase: plan.status.phase,
            is_silent: plan.training.silent_since.is_some(),
            ..Outcome::default()
        };
        let (mut deleted_pods, mut premises, mut has_every_pod) = (Vec::new(), None, stored.is_null());
        if let Some(blueprint) = &blueprint {
            deleted_pods.extend(pods.values().filter(|pod| pod.gone).map(|pod| pod.uid.clone()));
            if plan.rests_on_absence || plan.rests_on_expiry.is_some() {
                premises = Some(Premises::of(&observed, blueprint, cache.pods_shown(kind)));
            }
            has_every_pod |= pods.len() >= blueprint.size();
        }
        let workloads = plan.rests_on_workloads.then(|| workload::versions(observed.owned));
        cache.keep_refusals(self.id(), &plan.work.refused);
        if let Some(memory) = cache.memory(self.id()) {
            memory.has_seen_every_pod |= has_every_pod;
        }
        Ok(Some(Decision {
            plan,
            blueprint,
            status: (status != stored).then_some(status),
            deleted_pods,
            premises,
            workloads,
        }))
    }

    async fn carry_out(&self, decision: Decision) -> Result<(), PassError> {
        let Decision { plan, blueprint, status, deleted_pods, premises, workloads } = decision;
        if let Some(blueprint) = &blueprint {
            // What these three steps learn can change the plan, so the next pass makes a new one.
            if self.ask_for_logs(&plan) {
                return Ok(());
            }
            if !plan.work.strayed_pods.is_empty() {
                return self.retrieve_pods(blueprint, &plan).await;
            }
            if self.learn_about_nodes(&plan.work).await {
                return Ok(());
            }
            if let Some(premises) = &premises {
                self.confirm(blueprint, &plan, premises).await?;
            }
            if let Some(workloads) = &workloads {
                self.confirm_workloads(workloads).await?;
            }
        }
        let is_changed = status.is_some();
        let was_written = match status {
            Some(status) => self.store_or_defer(&plan, status).await?,
            None => false,
        };
        if !was_written && plan.work.writes() && !plan.work.delete_job {
            self.confirm_job().await?;
        }
        if was_written || !is_changed {
            self.context.cache.lock().forget_deleted_pods(self.id(), &deleted_pods);
            self.remembered(|memory| memory.announced.clone_from(&plan.warnings));
            let (usage, bad_nodes) = (plan.usage.clone(), plan.training.bad_nodes.clone());
            self.outcome.lock().standing = Some(Standing { usage, bad_nodes });
        }
        // An order needs no proof that the job is still as it was stored: an agent takes no harm from one that is late.
        self.outcome.lock().commands = Some(plan.work.commands.clone());
        match blueprint {
            Some(_) if plan.work.delete_job => self.delete_job().await,
            Some(blueprint) => {
                let evidence = self.keep_evidence(&blueprint, plan.logs.evidence.as_ref());
                let ((), removed) = futures::join!(evidence, self.remove(&plan.work.removals));
                let patched = self.patch_workload(plan.work.workload_patch.as_ref()).await;
                self.build(&blueprint, &plan).await.and(removed).and(patched)
            }
            None => Ok(()),
        }
    }
}
