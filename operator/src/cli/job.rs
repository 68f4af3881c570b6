//! A job of any kind and its pods, as the commands see them.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use trainyard_api::common::{Failure, JobStatus, Phase, ReplicaStatus, Training};
use trainyard_engine as engine;
use trainyard_engine::blueprint::{Blueprint, JobMeta, Role, RoleId, selector};
use trainyard_engine::kinds::kueue::QUEUE_LABEL;
use trainyard_engine::kinds::{ClusterInfo, Input, Kind, Settings};
use trainyard_engine::observed::Pod;
use trainyard_engine::observed::api_pod::ApiPod;

/// How many seconds a running operator may take to write a new job's first status.
const FIRST_ANSWER: i64 = 10;

pub struct Job {
    pub kind: &'static Kind,
    pub meta: Arc<JobMeta>,
    pub status: JobStatus,
    pub training: Training,
    /// `None` if the spec cannot be decoded.
    pub blueprint: Option<Blueprint>,
    pub is_leaving: bool,
    pub object: Value,
}

impl Job {
    pub fn read(kind: &'static Kind, object: Value) -> Result<Self> {
        let unreadable = || format!("cannot read {} {}", kind.resource.kind, object["metadata"]["name"]);
        let trainyard_engine::kinds::StoredJob { meta, spec, leaving, .. } =
            kind.read_job(&object.to_string()).with_context(unreadable)?;
        let status = kind.read_status(&object["status"]).unwrap_or_else(|error| JobStatus {
            message: format!("its status cannot be read: {error}"),
            ..JobStatus::default()
        });
        // Roles, names and selectors depend neither on the operator's flags nor on the cluster.
        let (settings, cluster_info) = (&Settings::default(), &ClusterInfo::default());
        let blueprint =
            kind.blueprint(&Input { job: &meta, spec: &spec, status: &object["status"], settings, cluster_info });
        let training = Training::from_status(&object["status"]).unwrap_or_default();
        Ok(Self { kind, meta, status, training, blueprint: blueprint.ok(), is_leaving: leaving, object })
    }

    /// The job's `kind/name`, in a form that kubectl accepts too.
    pub fn handle(&self) -> String {
        format!("{}/{}", self.kind.handle(), self.meta.name)
    }

    pub fn phase(&self) -> Phase {
        engine::phase_of(&self.status)
    }

    pub fn is_finished(&self) -> bool {
        self.phase().is_finished()
    }

    pub fn has_started(&self) -> bool {
        self.status
            .replica_statuses
            .values()
            .any(|it| !it.started_indexes.is_empty() || it.active > 0 || it.succeeded > 0)
    }

    /// Whether the job still has no status, although a running operator would have written one by now.
    pub fn is_unattended(&self, now: Timestamp) -> bool {
        let is_ours = !self.blueprint.as_ref().is_some_and(|it| it.policy.managed_elsewhere);
        is_ours
            && self.status == JobStatus::default()
            && now.as_second() - self.meta.created.as_second() >= FIRST_ANSWER
    }

    /// The Kueue queue that decides when the job runs.
    pub fn queue(&self) -> Option<&str> {
        self.meta.labels.get(QUEUE_LABEL).map(String::as_str)
    }

    pub fn roles(&self) -> &[Role] {
        self.blueprint.as_ref().map_or(&[], |blueprint| &blueprint.roles)
    }

    /// The role of this name, in any case.
    pub fn role_named(&self, name: &str) -> Result<RoleId> {
        self.roles().iter().position(|role| role.name.eq_ignore_ascii_case(name)).with_context(|| {
            let known: Vec<_> = self.roles().iter().map(|role| role.name.to_lowercase()).collect();
            format!("{} has no role {name}: use one of {}", self.handle(), known.join(", "))
        })
    }

    /// The role whose first replica most likely has the job's own output.
    pub fn leading_role(&self) -> RoleId {
        self.blueprint.as_ref().and_then(|blueprint| blueprint.running.role).unwrap_or(0)
    }

    /// The message for indexes that no role has.
    pub fn no_replica(&self, indexes: impl std::fmt::Display) -> String {
        let sizes: Vec<_> = self.roles().iter().map(|role| format!("{} has {}", role.name, role.replicas)).collect();
        format!("{} has no replica {indexes}: they count from 0, and {}", self.handle(), sizes.join(", "))
    }

    /// The first of these pods that has started, counts towards the outcome, and was created from an earlier template.
    pub fn outdated<'a>(&self, replicas: &'a [Replica]) -> Option<&'a Replica> {
        let spec = self.object["spec"].to_string();
        let of_role = |role| engine::render::fingerprints_of_spec(&spec, role, &self.training.bad_nodes);
        let current: Vec<_> = self.roles().iter().map(of_role).collect();
        let is_edited = self.meta.generation > 1;
        replicas.iter().filter(|replica| is_edited && replica.pod.started && !replica.pod.is_leaving()).find(
            |replica| {
                // The pods of another operator have no fingerprint.
                replica
                    .pod
                    .stamps
                    .fingerprint
                    .zip(current.get(replica.role))
                    .is_some_and(|(own, all)| !all.contains(&own))
            },
        )
    }

    pub fn size(&self) -> u64 {
        self.roles().iter().map(|role| u64::from(role.replicas)).sum()
    }

    /// All restarts: those that the job caused, and those that the cluster caused.
    pub fn restarts(&self) -> u32 {
        self.status.restarts.saturating_add(self.status.disruptions)
    }

    pub fn replicas(&self, role: &Role) -> &ReplicaStatus {
        static NONE: LazyLock<ReplicaStatus> = LazyLock::new(ReplicaStatus::default);
        self.status.replica_statuses.get(&role.name).unwrap_or(&NONE)
    }

    /// How many of a role's active pods keep crashing.
    pub fn crash_looping(&self, role: &str) -> u32 {
        self.training.crash_looping.get(role).copied().unwrap_or(0)
    }

    /// The role and index that a pod's name stands for.
    pub fn place(&self, pod: &str) -> Option<(RoleId, u32)> {
        self.roles().iter().enumerate().find_map(|(id, role)| Some((id, role.naming.index(pod)?)))
    }

    /// A pod's name without the job's.
    pub fn short<'a>(&self, pod: &'a str) -> &'a str {
        pod.strip_prefix(&self.meta.name).and_then(|rest| rest.strip_prefix('-')).unwrap_or(pod)
    }

    /// The label selector of the job's pods.
    pub fn selector(&self) -> String {
        let Some(blueprint) = &self.blueprint else { return self.kind.behaviour.watch_label.to_owned() };
        selector(&blueprint.labels)
    }

    /// The seconds from the job's start to its end, or to now if it has not ended.
    pub fn duration(&self, now: Timestamp) -> Option<i64> {
        if self.phase() == Phase::Suspended {
            return None;
        }
        let start = self.status.start_time.as_ref()?;
        Some(self.status.completion_time.as_ref().map_or(now, |end| end.0).as_second() - start.0.as_second())
    }

    pub fn root_cause(&self) -> Option<&Failure> {
        self.status.failures.last()
    }
}

/// One of a job's pods.
#[derive(Clone, Debug)]
pub struct Replica {
    pub name: String,
    pub role: RoleId,
    pub index: u32,
    pub pod: Pod,
    /// The name of the container that does the work.
    pub main: String,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts that the kubelet reports")]
pub struct Container {
    pub name: String,
    /// How often the container has been started. It has a log from its first start on.
    pub runs: u64,
    pub is_running: bool,
    /// Whether the kubelet has a log for `--previous`. While a restart is delayed, that is the latest run's.
    pub has_previous_run: bool,
    /// Whether this run or the one before failed.
    pub has_failed: bool,
    /// Whether a later run has followed that failure.
    pub was_restarted: bool,
}

impl Replica {
    /// Reads a pod, if this job owns it. A pod of an earlier job of the same name has the same labels.
    pub fn read(job: &Job, object: &Value) -> Option<Self> {
        let json = object.to_string();
        let fields: ApiPod<'_> = serde_json::from_str(&json).ok()?;
        let (pod, meta) = (Pod::from(&fields), fields.metadata);
        meta.controller().filter(|owner| owner.uid == job.meta.uid)?;
        let (role, index) = job.place(&meta.name)?;
        let items = |pointer| object.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let names = || items("/spec/containers").filter_map(|container| container["name"].as_str());
        let wanted = job.roles().get(role)?;
        let wanted =
            wanted.main_container.as_deref().or_else(|| wanted.template.containers().first()?["name"].as_str());
        let main = names().find(|name| Some(*name) == wanted).or_else(|| names().next())?.to_owned();
        let statuses = items("/status/initContainerStatuses").chain(items("/status/containerStatuses"));
        let containers = statuses.map(Container::read).collect();
        Some(Self { name: meta.name.into_owned(), role, index, pod, main, containers })
    }
}

impl Container {
    fn read(status: &Value) -> Self {
        let is_running = status["state"]["running"].is_object();
        // The kubelet also reports an exit for a container that it never started.
        let mut exits = ["state", "lastState"].into_iter().map(|state| &status[state]["terminated"]);
        let exit = exits.find(|exit| exit.is_object() && exit["reason"] != "ContainerStatusUnknown");
        let has_failed = |state: &str| status[state]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0);
        let restarts = status["restartCount"].as_u64().unwrap_or(0);
        Self {
            name: status["name"].as_str().unwrap_or_default().to_owned(),
            runs: if is_running || exit.is_some() { restarts.saturating_add(1) } else { 0 },
            is_running,
            has_previous_run: status["lastState"]["terminated"]["containerID"].is_string(),
            has_failed: exit.is_some() && (has_failed("state") || has_failed("lastState")),
            was_restarted: has_failed("lastState") && !has_failed("state") && !status["state"]["waiting"].is_object(),
        }
    }
}
