//! What each step of a scenario does to the world.

use anyhow::Result;
use serde_json::{Value, json};
use trainyard_api::kubeflow::labels;
use trainyard_engine::resource::{POD, POD_GROUPS, SERVICE, VOLCANO_COMMAND};

use crate::model::{Actor, Banned, Clock, Life, Node, Process, owner_of, text};
use crate::scenario::{Edit, Pick, Step};
use crate::spec::Kind;
use crate::world::World;

impl World {
    pub fn take(&mut self, step: Step) -> Result<()> {
        let clock = self.cluster.store.clock.clone();
        self.journal.trace.push(format!("{:>7} ms  {step:?}", clock.millis() - Clock::START));
        match step {
            Step::Work { moves, seed } => drop(self.work(moves, seed)?),
            Step::Drain => self.drain()?,
            Step::Flow => self.flow()?,
            Step::Rest => self.rest()?,
            Step::Wait(millis) => clock.advance_to(clock.millis() + millis),
            Step::Silence(job, millis) => self.silence(job, millis)?,
            Step::Elapse(millis) => self.elapse(millis)?,
            Step::Stall(watches) => drop(self.leader.stalled.insert(watches)),
            Step::Unstall => self.leader.stalled.clear(),
            Step::Relist(watches) => {
                self.journal.reach_if(self.leader.lags(watches), "gap in a watch");
                self.leader.relist(&self.cluster, watches);
            }
            Step::LoseReply { after, takes_effect } => self.reply_to_lose = Some((after, takes_effect)),
            Step::Crash(arrivals) => self.replace_leader(arrivals, false)?,
            Step::Failover(arrivals) => self.replace_leader(arrivals, true)?,
            Step::StandbyCatchesUp(watches) => self.standby.catch_up(watches),
            Step::Kubelets => drop(self.run_kubelets()),
            Step::BreakGang(job) => self.break_gang(job),
            Step::MendGangs => self.mend_gangs(),
            Step::RefuseUpdates(companion) => self.ban(Banned::Update, companion),
            Step::RefuseStop(pod) => self.ban(Banned::Stop, pod),
            Step::RefuseDelete(object) => self.ban(Banned::Delete, object),
            Step::ContendQuota => self.cluster.quota_is_contended = true,
            Step::LiftRefusal => self.cluster.ban = None,
            Step::Unserve(job) => self.unserve(job),
            Step::ServeAllKinds => self.serve_all_kinds(),
            Step::RemoveLabel(pod) => self.remove_label(pod),
            Step::CrashNativeSidecar { pod, code } => self.crash_native_sidecar(pod, code),
            Step::CrashLoop(pod) => self.crash_loop(pod),
            Step::Finish(job) => self.finish(job),
            Step::CollectGarbage => self.collect_garbage(),
            Step::ToggleQuota => self.cluster.fill_quota(!self.cluster.quota_is_full),
            Step::Squat { name, pod, labelled } => self.squat(name, pod, labelled),
            Step::StrangersLeave => {
                for (resource, name) in self.cluster.store.find(|_, object| is_stranger(object)) {
                    self.cluster.store.delete(resource, &name, true);
                }
            }
            Step::User(job, edit) => {
                if let Some(job) = self.pick_job(job) {
                    self.edit(job, edit);
                }
            }
            Step::Resubmit => self.resubmit(),
            _ => self.befall_pod(step),
        }
        self.publish();
        Ok(())
    }

    fn befall_pod(&mut self, step: Step) {
        let runs = |life: &Life| life.is_running() && life.node == Node::Up && !life.state.backs_off;
        let on_a_node =
            |life: &Life| life.may_run() && life.node == Node::Up && life.state.process != Process::Unplaced;
        let pod = match step {
            Step::PeersDie => {
                for pod in 0..self.cluster.lives.len() {
                    if runs(&self.cluster.lives[pod]) && self.cluster.lives[pod].job == self.last_hurt {
                        self.journal.reach("peer died in the wake");
                        self.exit(pod, 1, false);
                    }
                }
                None
            }
            Step::Exit { pod, .. } => self.pick_pod(pod, runs),
            Step::DeleteSucceeded(pod) => self.pick_pod(pod, Life::has_succeeded),
            Step::NodePressure(pod) => self.pick_pod(pod, |life| on_a_node(life) && life.disturbed.is_none()),
            Step::LoseNode(pod) => self.pick_pod(pod, on_a_node),
            Step::Kubelet(pod) | Step::Delete(pod) | Step::ForceDelete(pod) | Step::Evict(pod) => {
                self.pick_pod(pod, |_| true)
            }
            _ => None,
        };
        let Some(pod) = pod else { return };
        if !matches!(step, Step::Kubelet(_) | Step::DeleteSucceeded(_) | Step::Exit { code: 0, .. }) {
            self.last_hurt.clone_from(&self.cluster.lives[pod].job);
        }
        let is_being_stopped = matches!(self.cluster.lives[pod].disturbed, Some((Actor::Operator, _)));
        self.journal.reach_if(is_being_stopped && matches!(step, Step::Evict(_)), "pod evicted while it is stopped");
        match step {
            Step::Exit { code, late, .. } => self.exit(pod, code, late),
            Step::Delete(_) | Step::DeleteSucceeded(_) => self.cluster.delete(pod, false),
            Step::ForceDelete(_) => self.cluster.delete(pod, true),
            Step::Evict(_) => self.cluster.evict(pod, "EvictionByEvictionAPI"),
            Step::NodePressure(_) => self.cluster.press_out(pod),
            Step::LoseNode(_) => self.cluster.lives[pod].node = Node::Silent,
            _ => drop(self.cluster.advance(pod)),
        }
    }

    pub fn exit(&mut self, pod: usize, code: i32, late: bool) {
        self.cluster.exit(pod, code);
        if !late {
            self.cluster.report(pod);
        }
        self.publish();
    }

    fn finish(&mut self, job: Pick) {
        let Some(job) = self.pick_job(job) else { return };
        for pod in 0..self.cluster.lives.len() {
            let life = &self.cluster.lives[pod];
            if life.node == Node::Up && self.jobs[job].awaits_the_exit_of(life) {
                self.exit(pod, 0, false);
            }
        }
    }

    fn flow(&mut self) -> Result<()> {
        self.drain()?;
        while self.run_kubelets() {
            self.drain()?;
        }
        Ok(())
    }

    /// Tells whether anything happened. Lost nodes take longer, so they are left as they are.
    fn run_kubelets(&mut self) -> bool {
        let version = self.cluster.store.version;
        let unseen = |group: &Value| group["status"]["phase"].is_null();
        for (api, name) in self.cluster.store.find(|api, group| POD_GROUPS.contains(&api) && unseen(group)) {
            self.cluster.store.update(api, &name, |group| group["status"]["phase"] = json!("Inqueue"));
            self.journal.reach(format!("gang in {}", api.api_version));
        }
        for pod in 0..self.cluster.lives.len() {
            while self.cluster.lives[pod].node == Node::Up && self.cluster.advance(pod) {
                self.publish();
                let Life { name, reported, gone, .. } = &self.cluster.lives[pod];
                self.journal.note(format_args!(
                    "kubelet: {name} {:?}{}",
                    reported.process,
                    if *gone { ", gone" } else { "" }
                ));
            }
        }
        self.publish();
        self.cluster.store.version > version
    }

    fn collect_garbage(&mut self) {
        let exists = |uid: &str| self.jobs.iter().any(|job| job.uid == uid && job.exists(&self.cluster));
        for (resource, name) in self.cluster.store.find(|_, object| owner_of(object).is_some_and(|uid| !exists(uid))) {
            let uid = text(self.cluster.store.get(resource, &name).unwrap(), "uid").to_owned();
            self.cluster.disturb(&uid, Actor::Other);
            self.cluster.store.delete(resource, &name, false);
        }
    }

    fn squat(&mut self, pick: Pick, pod: bool, labelled: bool) {
        let resource = if pod { POD } else { SERVICE };
        let places =
            self.jobs.iter().flat_map(|job| job.spec.replicas(job.name).into_iter().map(|it| (it.pod, job.name)));
        let free = places.filter(|(name, _)| self.cluster.store.get(resource, name).is_none());
        let Some((name, job)) = pick.among(free.collect()) else { return };
        let mut object = json!({ "metadata": { "name": name }, "stranger": true, "status": { "phase": "Succeeded" } });
        if labelled {
            let keys = [labels::JOB_NAME, labels::OPERATOR_NAME, "volcano.sh/job-name", "dask.org/cluster-name"];
            // A Service with the job's own labels and no owner would be an orphan, which the job may adopt.
            let value = if pod { job } else { "another" };
            object["metadata"]["labels"] = keys.into_iter().map(|key| (key, value)).collect();
        }
        self.journal.note(format_args!("a stranger makes {} {name}", resource.kind));
        self.cluster.store.create(resource, object);
    }

    pub fn edit(&mut self, slot: usize, edit: Edit) {
        let (job, store) = (&mut self.jobs[slot], &mut self.cluster.store);
        let (resource, name, unique) = (job.spec.kind.resource(), job.name, store.version.to_string());
        match edit {
            Edit::ToggleSuspend => job.spec.suspend ^= true,
            Edit::Scale(workers) => job.spec.workers = workers,
            Edit::Image(image) => job.spec.image = image,
            Edit::Flaw(flaw) => job.spec.flaw = flaw,
            Edit::Annotate => {
                store.update(resource, name, |it| it["metadata"]["annotations"]["note"] = json!(unique));
            }
            Edit::Command(action) if job.spec.kind == Kind::Volcano => {
                let target =
                    json!({ "apiVersion": resource.api_version, "kind": resource.kind, "name": name, "uid": job.uid });
                let metadata = json!({ "name": format!("command-{unique}"), "ownerReferences": [target] });
                store.create(VOLCANO_COMMAND, json!({ "metadata": metadata, "action": action, "target": target }));
                job.commands.push(action);
            }
            Edit::Command(_) => {}
            Edit::Delete => store.delete(resource, name, false),
            Edit::Recreate => self.recreate(slot),
            Edit::RecreateWithStartTimeout => {
                job.spec.recovery.get_or_insert_default().start_timeout = true;
                self.recreate(slot);
            }
            Edit::RecreateWithDeadline(seconds) => {
                job.spec.deadline = Some(seconds);
                self.recreate(slot);
            }
        }
        self.jobs[slot].edited = self.cluster.store.clock.second();
        let manifest = self.jobs[slot].spec.manifest();
        self.cluster.store.update(resource, name, |job| job["spec"] = manifest);
    }

    fn recreate(&mut self, slot: usize) {
        let (name, spec) = (self.jobs[slot].name, self.jobs[slot].spec.clone());
        self.cluster.store.delete(spec.kind.resource(), name, false);
        self.jobs[slot] = self.submit(name, spec);
        self.journal.reach("job made again");
    }

    fn resubmit(&mut self) {
        for slot in 0..self.jobs.len() {
            let job = &mut self.jobs[slot];
            if job.status.completion_time.is_some() || !job.exists(&self.cluster) {
                job.spec.flaw = None;
                self.edit(slot, Edit::Recreate);
                self.collect_garbage();
            }
        }
    }

    pub fn pick_job(&self, pick: Pick) -> Option<usize> {
        pick.among(self.jobs.iter().map(|job| job.name.to_owned()).zip(0..).collect()).map(|(_, job)| job)
    }

    pub fn pick_pod(&mut self, pick: Pick, fits: impl Fn(&Life) -> bool) -> Option<usize> {
        let candidates = self.cluster.lives.iter().zip(0..).filter(|(life, _)| !life.gone && fits(life));
        let (name, pod) = pick.among(candidates.map(|(life, pod)| (life.name.clone(), pod)).collect())?;
        self.journal.note(format_args!("that is {name}"));
        Some(pod)
    }
}

pub fn is_stranger(object: &Value) -> bool {
    object["stranger"] == true
}
