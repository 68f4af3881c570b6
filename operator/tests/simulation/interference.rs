//! The steps by which administrators, policies and schedulers get in a job's way.

use serde_json::{Value, json};
use trainyard_api::common::Phase;
use trainyard_engine::kinds::KINDS;
use trainyard_engine::resource::{AUTOSCALER, CONFIG_MAP, POD, POD_GROUPS, Resource};

use crate::model::{Ban, Banned, Life, Node, owner_of, text};
use crate::scenario::Pick;
use crate::world::World;

impl World {
    /// Replaces any earlier ban. An object is picked by its kind and name, as in `Pod a-worker-0`.
    pub fn ban(&mut self, write: Banned, pick: Pick) {
        let fits = |resource: &Resource| match write {
            Banned::Update => [CONFIG_MAP, AUTOSCALER].contains(&resource) || POD_GROUPS.contains(&resource),
            Banned::Stop => resource == POD,
            Banned::Delete => true,
        };
        let owned = self.cluster.store.all().filter(|(resource, object)| fits(resource) && owner_of(object).is_some());
        let named = |(resource, object): (&Resource, &Value)| {
            (format!("{} {}", resource.kind, text(object, "name")), text(object, "uid").to_owned())
        };
        if let Some((name, uid)) = pick.among(owned.map(named).collect()) {
            self.journal.note(format_args!("that is {name}"));
            self.cluster.ban = Some(Ban { write, uid });
        }
    }

    pub fn break_gang(&mut self, job: Pick) {
        let Some(job) = self.pick_job(job).map(|job| &mut self.jobs[job]) else { return };
        let store = &mut self.cluster.store;
        for (api, name) in store.find(|api, group| POD_GROUPS.contains(&api) && owner_of(group) == Some(&job.uid)) {
            job.gang_breaks += u32::from(store.update(api, &name, |group| group["status"]["phase"] = json!("Unknown")));
            self.journal.reach("group turned Unknown");
        }
    }

    pub fn mend_gangs(&mut self) {
        let store = &mut self.cluster.store;
        for (api, name) in store.find(|api, group| POD_GROUPS.contains(&api) && group["status"]["phase"] == "Unknown") {
            store.update(api, &name, |group| group["status"]["phase"] = json!("Running"));
            let owner = store.get(api, &name).and_then(owner_of);
            for job in self.jobs.iter_mut().filter(|job| owner == Some(&job.uid)) {
                job.gang_mended = store.version;
            }
        }
    }

    pub fn unserve(&mut self, job: Pick) {
        if let Some(job) = self.pick_job(job) {
            self.restore_labels();
            self.cluster.set_served(self.jobs[job].spec.kind.resource(), false);
        }
    }

    pub fn serve_all_kinds(&mut self) {
        for kind in KINDS {
            self.cluster.set_served(kind.resource, true);
        }
    }

    /// An operator can look for a pod only if it knew of it, so the pod is one that the leader has been shown.
    pub fn remove_label(&mut self, pick: Pick) {
        let all_served = KINDS.iter().all(|kind| self.cluster.serves(kind.resource));
        let in_plain_view = |life: &Life| self.leader.is_in_step_on(life) && !life.unlabelled;
        let fits = |life: &Life| all_served && life.is_running() && life.disturbed.is_none() && in_plain_view(life);
        let candidates = self.cluster.lives.iter().zip(0..).filter(|(life, _)| fits(life));
        if let Some((name, pod)) = pick.among(candidates.map(|(life, pod)| (life.name.clone(), pod)).collect()) {
            self.journal.note(format_args!("that is {name}"));
            self.journal.reach("label removed");
            self.cluster.remove_label(pod);
        }
    }

    /// Someone puts the labels back before an operator loses its memory of the pods that lack them.
    pub fn restore_labels(&mut self) {
        for pod in 0..self.cluster.lives.len() {
            self.cluster.restore_label(pod);
        }
        self.publish();
    }

    pub fn crash_native_sidecar(&mut self, pick: Pick, code: i32) {
        let fits = |life: &Life| life.has_native_sidecar && life.is_running() && life.node == Node::Up;
        if let Some(pod) = self.pick_pod(pick, |life| fits(life) && life.disturbed.is_none()) {
            self.journal.reach("native sidecar restarted");
            self.cluster.crash_native_sidecar(pod, code);
        }
    }

    /// A worker whose peers have gone fails again each time that it is restarted.
    pub fn crash_loop(&mut self, pick: Pick) {
        let succeeded = self.jobs.iter().filter(|job| job.status.phase == Some(Phase::Succeeded));
        let succeeded: Vec<_> = succeeded.map(|job| job.uid.clone()).collect();
        let is_left = |life: &Life| life.is_running() && life.node == Node::Up && !life.is_on_its_way_out();
        let fits = |life: &Life| succeeded.contains(&life.job) && life.restart_policy == "OnFailure" && is_left(life);
        if let Some(pod) = self.pick_pod(pick, fits) {
            self.cluster.exit(pod, 1);
            self.cluster.lives[pod].state.backs_off = true;
            self.exit(pod, 1, false);
        }
    }
}
