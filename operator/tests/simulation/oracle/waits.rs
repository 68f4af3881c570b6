//! Why a replica may have no pod, going by the truth alone, and whether the job's message says so.

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use trainyard_engine::resource::{CONFIG_MAP, POD, POD_GROUPS, Resource, SERVICE, VOLCANO_POD_GROUP};

use super::Record;
use crate::journal::Journal;
use crate::model::{BANNED, Banned, Cluster, Life, Node, Process, owner_of, text};
use crate::spec::{Flaw, Kind, Replica};

pub fn check_wait(job: &Record, replica: &Replica, cluster: &Cluster, journal: &mut Journal) -> Result<()> {
    let (name, message) = (&replica.pod, &job.status.message);
    let wait = Wait { job, replica, cluster };
    let causes = wait.causes();
    if causes.is_empty() && wait.own_objects().any(|(_, object)| wait.is_banned(object)) {
        bail!("promise 11: {name} has no pod, and needs nothing that is refused: {message:?}");
    }
    ensure!(!causes.is_empty(), "promise 6: {name} has no pod, though nothing holds it up: {message:?}");
    let Some(said) = causes.iter().find(|words| message.contains(**words)) else {
        bail!("promise 6: {name} has no pod, and the message has none of {causes:?}: {message:?}");
    };
    journal.reach(format!("wait explained: {said}"));
    Ok(())
}

struct Wait<'a> {
    job: &'a Record,
    replica: &'a Replica,
    cluster: &'a Cluster,
}

impl Wait<'_> {
    /// Each true cause, by the part of a message that names it.
    fn causes(&self) -> Vec<&'static str> {
        let (job, cluster) = (self.job, self.cluster);
        let retry = job.status.ledger.retry.as_ref();
        let causes = [
            (cluster.quota_is_full, "exceeded quota"),
            (job.spec.flaw == Some(Flaw::InvalidPods), "is not acceptable"),
            (self.needs_a_taken_name(), "the name is taken"),
            (self.pods_in_the_way().any(Life::is_on_its_way_out), "terminat"),
            (self.pods_in_the_way().any(|life| cluster.bans(Banned::Delete, &life.uid)), BANNED),
            (self.needs_a_banned_write(), BANNED),
            (retry.is_some_and(|retry| retry.not_before.0 > cluster.store.clock.now()), "is delayed until"),
            (self.is_queued(), "to admit it"),
            (self.awaits_another_role(), "ready)"),
        ];
        causes.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words).collect()
    }

    fn own_objects(&self) -> impl Iterator<Item = (&'static Resource, &Value)> {
        self.cluster.store.all().filter(|(_, object)| owner_of(object) == Some(&self.job.uid))
    }

    fn is_banned(&self, object: &Value) -> bool {
        self.cluster.ban.as_ref().is_some_and(|ban| ban.uid == text(object, "uid"))
    }

    /// Its own name, or that of a companion which an earlier job of the same name has left.
    fn needs_a_taken_name(&self) -> bool {
        let is_of_a_replica = |name: &str| self.job.replicas().any(|replica| replica.pod == name);
        self.cluster.store.all().any(|(resource, object)| {
            let name = text(object, "name");
            let needed = if [POD, SERVICE].contains(&resource) && is_of_a_replica(name) {
                name == self.replica.pod
            } else {
                object["metadata"]["ownerReferences"][0]["name"] == self.job.name
            };
            needed && owner_of(object) != Some(&self.job.uid)
        })
    }

    /// Its predecessor, and the pods of earlier attempts where attempts must not overlap.
    fn pods_in_the_way(&self) -> impl Iterator<Item = &Life> {
        let fences = |life: &Life| {
            let shown_ended = matches!(life.reported.process, Process::Exited { .. });
            self.job.keeps_attempts_apart() && life.attempt < self.job.status.attempt && !shown_ended
        };
        self.job.lives(self.cluster).filter(move |life| !life.gone && (life.name == self.replica.pod || fences(life)))
    }

    /// A pod may wait for its PodGroup, and for the list of hosts that it mounts.
    fn needs_a_banned_write(&self) -> bool {
        let mounts_hosts = self.job.spec.kind == Kind::Volcano || self.replica.role.name == "Launcher";
        self.own_objects().any(|(resource, object)| {
            let (uid, is_group) = (text(object, "uid"), POD_GROUPS.contains(&resource));
            let must_be_current = is_group || (resource == CONFIG_MAP && mounts_hosts);
            let must_go = is_group && object["status"]["phase"] == "Unknown";
            (must_be_current && self.cluster.bans(Banned::Update, uid))
                || (must_go && self.cluster.bans(Banned::Delete, uid))
        })
    }

    fn is_queued(&self) -> bool {
        self.own_objects().any(|(resource, group)| resource == VOLCANO_POD_GROUP && group["status"].is_null())
    }

    fn awaits_another_role(&self) -> bool {
        let (job, spec) = (self.job, &self.job.spec);
        let awaited = match self.replica.role.name {
            "Launcher" => "Worker",
            "Runner" => "Scheduler",
            "worker" if spec.depends_on => "master",
            _ => return false,
        };
        let is_ready = |life: &Life| {
            life.reported.process == Process::Running && life.node != Node::Unreachable && life.disturbed.is_none()
        };
        let is_up = |it: &Replica| job.has_completed(it) || job.holders(it, self.cluster).into_iter().any(is_ready);
        job.replicas().any(|replica| replica.role.name == awaited && replica.is_wanted() && !is_up(&replica))
    }
}
