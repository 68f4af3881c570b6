//! The same world with a model of Kueue in it. No pod may be created without admission, no quota may be given back while
//! a pod may run, and none may be kept once the pods have gone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use serde_json::{Value, json};
use trainyard::cluster::Verb;
use trainyard_engine::resource::{CRD, POD, WORKLOAD};

use crate::journal::Journal;
use crate::model::{Cluster, owner_of, text};
use crate::oracle::{Write, common_status};
use crate::scenario::{Edit, Pick, Scenario, Step, Watches};
use crate::spec::{Kind, Recovery, Restart, Spec};
use crate::world::World;

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// What Kueue has granted.
#[derive(Default)]
pub struct Kueue {
    /// The number of pods that each admitted Workload allows, by its UID. Only the operator's own write ends a grant: it
    /// cannot know at once of an eviction or a deletion.
    grants: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug)]
enum Happening {
    Usual(Step),
    AdmitAll,
    Evict(Pick, &'static str),
    DeleteWorkload(Pick),
    RemoveQueueLabel(Pick),
}

fn holds(workload: &Value, type_: &str) -> bool {
    workload["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["type"] == type_ && it["status"] == "True")
}

fn keeps_quota(workload: &Value) -> bool {
    holds(workload, "QuotaReserved") && !holds(workload, "Finished")
}

fn set(workload: &mut Value, type_: &str, status: &str, reason: &str) {
    let mut conditions = workload["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.retain(|condition| condition["type"] != type_);
    conditions.push(json!({"type": type_, "status": status, "reason": reason}));
    workload["status"]["conditions"] = conditions.into();
}

impl Kueue {
    pub fn check_write(&mut self, write: &Write<'_>, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
        let (call, job) = (&write.request.call, &write.request.job);
        let pods = cluster.lives.iter().filter(|life| life.job == *job && life.may_run()).count() as u64;
        if call.resource == POD && matches!(call.verb, Verb::Create(_)) {
            let stored =
                cluster.store.all().find(|(_, object)| text(object, "uid") == job).map(|(_, job)| &job["status"]);
            let status = stored.map_or(&Value::Null, |status| status.get("common").unwrap_or(status));
            let granted = status["training"]["kueue"]["admittedWorkload"].as_str().and_then(|uid| self.grants.get(uid));
            ensure!(
                granted.is_some_and(|granted| pods <= *granted),
                "{} is pod {pods} of a grant of {granted:?}",
                call.name
            );
        }
        let workloads = cluster.store.list(WORKLOAD).filter(|workload| owner_of(workload) == Some(job));
        ensure!(workloads.count() <= 1, "a job has two Workloads");
        if let Some(before) = write.target.filter(|before| call.resource == WORKLOAD && keeps_quota(before))
            && !cluster.store.get(WORKLOAD, &call.name).is_some_and(keeps_quota)
        {
            ensure!(pods == 0, "{} gave its quota back while {pods} pods may run", call.name);
            self.grants.remove(text(before, "uid"));
            journal.reach(format!("quota freed by {}", call.verb.name()));
        }
        Ok(())
    }
}

impl World {
    fn happen(&mut self, happening: Happening) -> Result<()> {
        let workloads =
            || self.cluster.store.list(WORKLOAD).map(|it| (text(it, "name").to_owned(), holds(it, "Admitted")));
        match happening {
            Happening::Usual(step) => return self.take(step),
            Happening::AdmitAll => {
                for (name, _) in workloads().filter(|(_, is_admitted)| !is_admitted).collect::<Vec<_>>() {
                    self.admit(&name);
                }
            }
            Happening::Evict(pick, reason) => {
                if let Some((name, _)) = pick.among(workloads().filter(|(_, is_admitted)| *is_admitted).collect()) {
                    self.cluster.store.update(WORKLOAD, &name, |workload| set(workload, "Evicted", "True", reason));
                }
            }
            Happening::DeleteWorkload(pick) => {
                if let Some((name, _)) = pick.among(workloads().collect()) {
                    self.cluster.store.delete(WORKLOAD, &name, false);
                }
            }
            Happening::RemoveQueueLabel(pick) => {
                // A job that has no Workload may leave its queue.
                let job = self.pick_job(pick).map(|slot| &self.jobs[slot]);
                let is_queued = |uid| self.cluster.store.list(WORKLOAD).any(|workload| owner_of(workload) == Some(uid));
                if let Some(job) = job.filter(|job| !job.spec.suspend && is_queued(&job.uid)) {
                    self.cluster
                        .store
                        .update(job.spec.kind.resource(), job.name, |job| job["metadata"]["labels"] = json!({}));
                }
            }
        }
        self.journal.note(format_args!("{happening:?}"));
        self.publish();
        Ok(())
    }

    fn admit(&mut self, name: &str) {
        let grants = &mut self.kueue.as_mut().unwrap().grants;
        self.cluster.store.update(WORKLOAD, name, |workload| {
            let counts = workload["spec"]["podSets"].as_array().unwrap().iter().filter_map(|set| set["count"].as_u64());
            grants.insert(text(workload, "uid").to_owned(), counts.sum());
            for (type_, status) in [("QuotaReserved", "True"), ("Admitted", "True"), ("Evicted", "False")] {
                set(workload, type_, status, "Admitted");
            }
        });
    }

    fn label_jobs(&mut self) {
        for job in &self.jobs {
            let label = |job: &mut Value| job["metadata"]["labels"] = json!({QUEUE_LABEL: "team"});
            self.cluster.store.update(job.spec.kind.resource(), job.name, label);
        }
        self.publish();
    }

    /// Lets the operator and the kubelets do all that they can. Then a job without pods must hold no quota in vain.
    fn check_no_quota_is_kept(&mut self) -> Result<()> {
        self.reply_to_lose = None;
        for step in [Step::Unstall, Step::Flow, Step::Elapse(40_000), Step::Flow] {
            self.take(step)?;
        }
        for workload in self.cluster.store.list(WORKLOAD).filter(|workload| keeps_quota(workload)) {
            let has_pods =
                self.cluster.lives.iter().any(|life| Some(&*life.job) == owner_of(workload) && life.may_run());
            ensure!(has_pods && !holds(workload, "Evicted"), "{} keeps its quota", text(workload, "name"));
        }
        Ok(())
    }

    /// Admits, resumes and finishes every job. No eviction may have cost one a retry.
    fn finish_all(&mut self) -> Result<()> {
        for slot in 0..self.jobs.len() {
            if self.jobs[slot].spec.suspend {
                self.edit(slot, Edit::ToggleSuspend);
            }
        }
        self.publish();
        for _ in 0..10 {
            self.check_no_quota_is_kept()?;
            self.happen(Happening::AdmitAll)?;
            self.take(Step::Flow)?;
            (0..self.jobs.len()).try_for_each(|job| self.take(Step::Finish(Pick::Nth(job))))?;
            self.check_no_quota_is_kept()?;
            let stored = self.jobs.iter().filter_map(|job| self.cluster.store.get(job.spec.kind.resource(), job.name));
            let statuses: Vec<_> = stored.map(|job| common_status(&job["status"])).collect();
            if statuses.iter().all(|status| status.completion_time.is_some()) {
                for status in statuses {
                    ensure!(status.restarts == 0 && status.reason != "DisruptionLimitExceeded", "{status:?}");
                    self.journal.reach_if(status.disruptions > 0, "ended after an eviction");
                }
                return Ok(());
            }
        }
        bail!("the jobs do not end")
    }
}

fn play(scenario: &Scenario, happenings: &[Happening]) -> (Journal, Result<()>) {
    let mut world = World::new(scenario);
    world.kueue = Some(Kueue::default());
    world.cluster.store.create(CRD, json!({"metadata": {"name": WORKLOAD.crd_name()}}));
    world.label_jobs();
    let mut run = || {
        // Both operators start afresh, so that neither sees a job without its label or the cluster without Kueue.
        [Step::Failover(0), Step::Crash(0)].into_iter().try_for_each(|step| world.take(step))?;
        for &happening in happenings {
            // A suspended job that has lost its label has left its queue, as it may.
            if matches!(happening, Happening::Usual(Step::User(_, Edit::ToggleSuspend))) {
                world.label_jobs();
            }
            world.happen(happening)?;
        }
        world.finish_all()
    };
    let verdict = run();
    (world.journal, verdict)
}

fn runs() -> impl Strategy<Value = (Scenario, Vec<Happening>)> {
    let kinds = prop::sample::select(&[Kind::PyTorch, Kind::TensorFlow, Kind::Mpi, Kind::Dask, Kind::Volcano][..]);
    let spec = (kinds, 1..=3_u32, any::<[bool; 3]>()).prop_map(|(kind, workers, [led, recovers, job_wide])| {
        let recovery = recovers.then_some(Recovery { job_wide, disruption_limit: Some(0), ..Recovery::default() });
        Spec { kind, workers, led, recovery, restart: Restart::OnFailure, image: "first", ..Spec::default() }
    });
    let scenario = (prop::collection::vec(spec, 1..=2), any::<u64>(), prop::option::of(Just("volcano")))
        .prop_map(|(jobs, order, gang)| Scenario { gang, order, jobs, ..Scenario::default() });
    let pick = || (0..4_usize).prop_map(Pick::Nth);
    let watches = || prop::sample::select(&[Watches::Pods, Watches::Jobs, Watches::Others][..]);
    let step = prop_oneof![
        6 => (1..25_u32, any::<u64>()).prop_map(|(moves, seed)| Step::Work { moves, seed }),
        4 => Just(Step::Flow),
        2 => Just(Step::Drain),
        1 => Just(Step::Kubelets),
        1 => watches().prop_map(Step::Stall),
        1 => Just(Step::Unstall),
        2 => watches().prop_map(Step::StandbyCatchesUp),
        1 => any::<u64>().prop_map(Step::Crash),
        2 => any::<u64>().prop_map(Step::Failover),
        1 => (0..4_u32, any::<bool>()).prop_map(|(after, takes_effect)| Step::LoseReply { after, takes_effect }),
        2 => (pick(), 1..=3_u32).prop_map(|(job, size)| Step::User(job, Edit::Scale(size))),
        1 => pick().prop_map(|job| Step::User(job, Edit::ToggleSuspend)),
    ];
    let happening = prop_oneof![
        24 => step.prop_map(Happening::Usual),
        5 => Just(Happening::AdmitAll),
        3 => (pick(), prop::sample::select(&["Preempted", "PodsReadyTimeout"][..])).prop_map(|(it, why)| Happening::Evict(it, why)),
        1 => pick().prop_map(Happening::DeleteWorkload),
        1 => pick().prop_map(Happening::RemoveQueueLabel),
    ];
    (scenario, prop::collection::vec(happening, 20..60))
}

#[test]
fn no_pod_runs_without_quota_and_no_quota_is_kept_without_pods() {
    let mut reached = BTreeSet::new();
    for seed in crate::seeds_asked_for().unwrap_or(0..150) {
        let (scenario, happenings) = runs().new_tree(&mut crate::runner(seed)).unwrap().current();
        let (journal, verdict) = play(&scenario, &happenings);
        assert!(verdict.is_ok(), "{scenario:?}\n{}\nseed {seed}: {verdict:?}", journal.trace.join("\n"));
        reached.extend(journal.reached);
    }
    for state in ["quota freed by patch", "quota freed by delete", "ended after an eviction", "stale standby took over"]
    {
        assert!(reached.contains(state), "no run reached {state:?}");
    }
}
