//! All that the engine knows of a job. A kind turns a spec into a [`Blueprint`], and does nothing else.

mod companion;
mod quota;
mod resources;
mod role;
mod rule;
mod wiring;

use std::any::Any;
use std::collections::BTreeMap;
use std::time::Duration;

pub use companion::{Companion, Dependence, Lifetime, LivePod, Membership, UpdatePolicy};
use k8s_openapi::jiff::Timestamp;
pub use quota::{Demand, PLACEMENT_ANNOTATION, Quota};
pub use resources::Resources;
pub use role::{Cleanup, Naming, Need, Purpose, ReplicaNames, Role, RoleId, StartAfter};
pub(crate) use rule::RuleTable;
pub use rule::{Action, Charge, Codes, Count, Loss, Rule, Scope, Trigger};
use serde_json::Value;
use trainyard_api::common::{BadNodePolicy, JobStatus, Problem, ServiceMode};
pub use wiring::{Addition, Containers, Wiring};

use crate::logs::Pattern;
use crate::resource::Resource;

/// Labels or annotations.
pub type Labels = BTreeMap<String, String>;

/// The label selector that asks for all these labels.
pub fn selector(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Which job this is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobMeta {
    /// The job's name.
    pub name: String,
    /// The namespace that it and all its objects are in.
    pub namespace: String,
    /// The UID, which tells it from an earlier job of its name.
    pub uid: String,
    /// The generation of its spec.
    pub generation: i64,
    /// When it was created.
    pub created: Timestamp,
    /// Its own labels, which some kinds pass on to their objects.
    pub labels: Labels,
    /// Its annotations, without kubectl's copy of the manifest.
    pub annotations: Labels,
}

/// A job as data for the engine.
///
/// It is built anew for every pass over the job, so building it costs O(roles). What costs more belongs in [`Parts`].
pub struct Blueprint {
    /// The type of the job, in the version in which it was read.
    pub resource: &'static Resource,
    /// Which job it is.
    pub job: JobMeta,
    /// The labels that select all its pods. Every object created for it carries them.
    pub labels: Labels,
    /// Its roles, in the order in which their pods are created.
    pub roles: Vec<Role>,
    /// When it counts as running.
    pub running: Quorum,
    /// What to do when something happens. For each occurrence the first rule that matches wins.
    pub rules: Vec<Rule>,
    /// Its limits and switches.
    pub policy: Policy,
    /// Its PodGroup, which [`Parts::companions`] also lists.
    pub gang: Option<Gang>,
    /// What it asks of Kueue, if it has to do with a queue there.
    pub quota: Option<Quota>,
    /// Something that the cluster lacks for it, as a message. While it is set, nothing is created.
    pub obstacle: Option<String>,
    /// What is wrong with its spec. The rest of the blueprint takes a bad setting as unset.
    pub problems: Vec<Problem>,
    /// Warning events, as reason and message, for when it is first seen.
    pub warnings: Vec<(&'static str, String)>,
    /// What is worked out only when needed.
    pub parts: Box<dyn Parts>,
}

impl Blueprint {
    /// How many replicas its roles have together.
    pub fn size(&self) -> usize {
        self.roles.iter().map(|role| role.replicas as usize).sum()
    }

    /// The role and index of the replica whose pod has this name.
    pub fn replica_named(&self, pod: &str) -> Option<(&Role, u32)> {
        self.roles.iter().find_map(|role| Some((role, role.naming.index(pod)?)))
    }

    /// Whether a rule names this exit code as one that fails the job.
    pub(crate) fn is_fatal(&self, code: i32) -> bool {
        let fatal_rules = self.rules.iter().filter(|rule| rule.action == Action::Fail);
        fatal_rules.filter_map(Rule::named_exit_codes).any(|codes| codes.contains(&code))
    }

    /// Its rule for a hang, if it has one.
    pub(crate) fn hang_rule(&self) -> Option<&Rule> {
        self.rules.iter().rfind(|rule| matches!(rule.trigger, Trigger::Silent { .. }))
    }
}

/// The parts of a blueprint that are worked out only when needed, since each can cost O(replicas).
pub trait Parts: Any + Send + Sync {
    /// What the pod of one replica gets on top of its role's template. `status` is the stored one.
    fn wiring(&self, role: RoleId, index: u32, status: &JobStatus) -> Wiring;

    /// The Service of one replica, as `metadata` and `spec`. It is asked only of roles with [`Role::has_services`].
    fn service(&self, _role: RoleId, _index: u32) -> Value {
        Value::Null
    }

    /// The job's other objects, in the order in which they are created. One that is no longer listed is deleted.
    fn companions(&self, _membership: &Membership<'_>) -> Vec<Companion> {
        Vec::new()
    }

    /// What a role's pods need of one of those companions.
    fn dependence(&self, _role: RoleId, _companion: &Companion) -> Dependence {
        Dependence::Exists
    }
}

/// A number of replicas that have started.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Quorum {
    /// The role to count in, or all of them.
    pub role: Option<RoleId>,
    /// How many must have started. At least one is always needed.
    pub count: u32,
}

/// A job's limits and switches.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent switches")]
pub struct Policy {
    /// Another controller runs the job, so nothing is written.
    pub managed_elsewhere: bool,
    /// Why the job must be left as another operator left it. Only this message is written.
    pub left_alone: Option<&'static str>,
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
    /// No pod is created while one of an earlier attempt may still run, also after a resume.
    pub fenced: bool,
    /// What a hold and a resume do to the replicas that have ended.
    pub on_resume: OnResume,
    /// Whether it has recovery settings, and so asks to be restarted where it would otherwise fail.
    pub recovers: bool,
    /// What its logs are read for.
    pub logs: LogPolicy,
    /// What its new pods do about its bad nodes.
    pub bad_nodes: BadNodePolicy,
    /// Whether its pods get the agent.
    pub agent: AgentPolicy,
    /// How many replicas it needs in order to train, if not all.
    pub fewest_replicas: Option<u32>,
    /// How its pods get their names, which the status must remember.
    pub services: ServiceMode,
    /// Whether roles with equal needs are one pod set to Kueue, which allows only a few.
    pub merges_equal_roles: bool,
    /// Maps a `status.reason` to the Failed condition's reason, where that is not `<Kind>Failed`.
    pub failure_reasons: &'static [(&'static str, &'static str)],
}

/// Whether a job's pods get the agent, with which it restarts in place.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum AgentPolicy {
    /// The job does not ask for it.
    #[default]
    Unwanted,
    /// They get it.
    From {
        /// The image that brings it.
        image: String,
        /// A fingerprint of all in the spec that their wiring can depend on, such as the number of replicas.
        wiring: u64,
    },
    /// The job asks for it, and cannot have it for this reason.
    Impossible(String),
}

/// What a job's logs are read for, beside the cause of a failure and its rule for a hang.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogPolicy {
    /// Whether the operator reads logs at all.
    pub are_read: bool,
    /// Whether the job itself asks for something that needs them.
    pub are_asked_for: bool,
    /// How long a silence must last to be worth a warning.
    pub silence_warning: Option<Duration>,
    /// The operator's default time-out for a hang, if the job has no settings of its own.
    pub default_hang_timeout: Option<Duration>,
    /// What finds the job's steps in a log.
    pub progress_pattern: Option<Pattern>,
}

/// What the attempt after a hold does with the replicas that had ended.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum OnResume {
    /// It runs every replica again.
    #[default]
    RunAll,
    /// They keep their results, and the hold spares their pods.
    KeepEnded,
}

/// A job's PodGroup.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Gang {
    /// The PodGroup API that it uses.
    pub resource: &'static Resource,
    /// The PodGroup's name.
    pub name: String,
    /// Pods are created only once its phase is neither empty nor Pending.
    pub needs_admission: bool,
}
