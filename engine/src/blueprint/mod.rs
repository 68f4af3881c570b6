//! All that the engine knows of a job. A kind turns a spec into a [`Blueprint`], and does nothing else.

mod companion;
mod role;
mod rule;
mod wiring;

use std::collections::BTreeMap;
use std::time::Duration;

pub use companion::{Companion, Dependence, Lifetime, LivePod, Membership, UpdatePolicy};
use k8s_openapi::jiff::Timestamp;
pub use role::{Cleanup, Naming, Need, Purpose, Role, RoleId, StartAfter};
pub use rule::{Action, Charge, Codes, Count, Loss, Rule, Scope, Trigger};
use serde_json::Value;
use trainyard_api::common::{JobStatus, Problem};
pub use wiring::{Addition, Containers, Wiring};

use super::resource::Resource;

/// Labels or annotations.
pub type Labels = BTreeMap<String, String>;

/// The label selector that asks for all these labels.
pub fn selector(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Which job this is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobMeta {
    /// Its name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
    /// Its UID.
    pub uid: String,
    /// The generation of its spec.
    pub generation: i64,
    /// When it was created.
    pub created: Timestamp,
    /// Its labels.
    pub labels: Labels,
    /// Its annotations, without kubectl's copy of the manifest.
    pub annotations: Labels,
}

/// A job as data for the engine.
///
/// It is built anew for every pass over the job, so building it costs O(roles). What costs more belongs in [`Parts`].
pub struct Blueprint {
    /// Its kind.
    pub resource: &'static Resource,
    /// Which job it is.
    pub job: JobMeta,
    /// The labels that select all its pods. Every object made for it carries them.
    pub labels: Labels,
    /// Its roles, in the order in which their pods are made.
    pub roles: Vec<Role>,
    /// When it counts as running.
    pub running: Quorum,
    /// What to do when something happens. For each occurrence the first rule that matches wins.
    pub rules: Vec<Rule>,
    /// Its limits and switches.
    pub policy: Policy,
    /// Its PodGroup, which [`Parts::companions`] also lists.
    pub gang: Option<Gang>,
    /// Something that the cluster lacks for it, in words. While it is set, nothing is made.
    pub obstacle: Option<String>,
    /// What is wrong with its spec. The rest of the blueprint takes a bad setting as unset.
    pub problems: Vec<Problem>,
    /// Warning events, as reason and message, for when it is first seen.
    pub warnings: Vec<(&'static str, String)>,
    /// What is worked out only when needed.
    pub parts: Box<dyn Parts>,
}

impl Blueprint {
    /// The role and index of the replica whose pod has this name. The index may be beyond the role's size.
    pub fn replica_named(&self, name: &str) -> Option<(RoleId, u32)> {
        self.roles.iter().enumerate().find_map(|(id, role)| Some((id, role.naming.index(name)?)))
    }
}

/// The parts of a blueprint that are worked out only when needed, since each can cost O(replicas).
pub trait Parts: Send + Sync {
    /// What the pod of one replica gets on top of its role's template. `status` is the stored one.
    fn wiring(&self, role: RoleId, index: u32, status: &JobStatus) -> Wiring;

    /// The Service of one replica, as `metadata` and `spec`. It is asked only of roles with [`Role::has_services`].
    fn service(&self, _role: RoleId, _index: u32) -> Value {
        Value::Null
    }

    /// The job's other objects, in the order in which they are made. One that is no longer listed is deleted.
    fn companions(&self, _membership: &Membership<'_>) -> Vec<Companion> {
        Vec::new()
    }

    /// What a role's pods need of one of those companions.
    fn dependence(&self, _role: RoleId, _companion: &Companion) -> Dependence {
        Dependence::Exists
    }

    /// What the job has in use, for a kind whose own status lists that. The engine does not ask.
    fn inventory(&self, _running: bool) -> Labels {
        Labels::new()
    }
}

/// A number of replicas that have started.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Quorum {
    /// The role to count in, or all of them.
    pub role: Option<RoleId>,
    /// How many. At least one is always needed.
    pub count: u32,
}

/// A job's limits and switches.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "the switches are independent")]
pub struct Policy {
    /// Another controller runs the job, so nothing is written.
    pub managed_elsewhere: bool,
    /// The spec holds the job without pods.
    pub suspend: bool,
    /// How many counted restarts are allowed.
    pub backoff_limit: Option<u32>,
    /// How many disruptions are allowed.
    pub disruption_limit: Option<u32>,
    /// How long the job may run.
    pub deadline: Option<Duration>,
    /// How long the job is kept after its end.
    pub ttl: Option<Duration>,
    /// How long a pod may terminate on an unreachable node before it is force-deleted.
    pub lost_node_timeout: Option<Duration>,
    /// How long after the job's end an injected container may work on, and a pod may still take to start.
    pub grace_after_end: Duration,
    /// No pod is made while one of an earlier attempt may still run, also after a resume.
    pub fenced: bool,
    /// Suspending spares the pods that have ended, and resuming does not run their replicas again.
    pub resume_keeps_ended: bool,
}

/// A job's PodGroup.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Gang {
    /// Its API.
    pub resource: &'static Resource,
    /// Its name.
    pub name: String,
    /// Pods are made only once its phase is neither empty nor Pending.
    pub needs_admission: bool,
}
