//! Writes that the API server refused. A refusal belongs to one object, and holds up only what needs that object.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

use super::blueprint::{Companion, Dependence, RoleId};
use super::resource::{POD, Resource, SERVICE};
use super::{NewReplica, RemovalMode, Scene, Work};

/// A job's refusals that are still in force.
pub type Refusals = BTreeMap<Target, Refusal>;

/// A sort of write.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Write {
    /// An object is created.
    Create,
    /// An object is patched.
    Update,
    /// An object is deleted.
    Delete,
    /// A pod is stopped through its `activeDeadlineSeconds`.
    Stop,
}

impl Write {
    /// Its name in the reasons of events, such as `FailedCreatePod`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "Create",
            Self::Update => "Update",
            Self::Delete => "Delete",
            Self::Stop => "Stop",
        }
    }
}

/// One write to one object in the job's namespace.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Target {
    /// What is done to the object.
    pub write: Write,
    /// The object's type.
    pub resource: &'static Resource,
    /// The object's name.
    pub name: String,
}

impl Target {
    /// Names a write.
    pub fn new(write: Write, resource: &'static Resource, name: &str) -> Self {
        Self { write, resource, name: name.to_owned() }
    }
}

/// The API server's answer to a write that it refused.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// What was refused and why, for the job's owner to read.
    pub message: String,
    /// What sort of refusal it is.
    pub cause: RefusalCause,
    /// How many times in a row such a write has been refused.
    pub tries: u32,
    /// The write is not tried again before this time.
    pub retry_at: Timestamp,
}

/// What sort of refusal one is, which tells whether others like it would be refused too.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum RefusalCause {
    /// The object is invalid, so only an edit of the job can help.
    Invalid,
    /// A quota has no room for what the object requests, which is given in the API server's own words.
    Quota(String),
    /// Someone else's object has the name.
    NameTaken,
    /// Anything else, such as an admission policy.
    Other,
}

/// Takes out of `work` what must wait for a refusal's retry, and lists the refusals that still matter.
pub(super) fn postpone_refused(scene: Scene<'_>, work: &mut Work) {
    if scene.observed.refusals.is_empty() {
        return;
    }
    let mut gate = Gate { scene, refused: Vec::new() };
    work.removals.retain_mut(|removal| {
        // Losing a pod's log is better than leaving it its GPUs.
        if removal.mode == RemovalMode::Stop && gate.on_record(Write::Stop, removal.resource, &removal.name).is_some() {
            removal.mode = RemovalMode::Delete;
        }
        removal.mode == RemovalMode::Stop || !gate.must_wait(Write::Delete, removal.resource, &removal.name)
    });
    work.strayed_pods.retain(|name| !gate.must_wait(Write::Update, POD, name));

    let mut blocked_roles = BTreeSet::new();
    let mut may_write = |write, companion: &Companion, harmed: Dependence| {
        let must_wait = gate.must_wait(write, companion.resource, &companion.name);
        if must_wait {
            let roles = 0..scene.blueprint.roles.len();
            blocked_roles.extend(roles.filter(|&role| scene.blueprint.parts.dependence(role, companion) >= harmed));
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
}

struct Gate<'a> {
    scene: Scene<'a>,
    /// The writes that were asked about and have a refusal on record.
    refused: Vec<Target>,
}

impl<'a> Gate<'a> {
    fn on_record(&mut self, write: Write, resource: &'static Resource, name: &str) -> Option<&'a Refusal> {
        let target = Target::new(write, resource, name);
        let refusal = self.scene.observed.refusals.get(&target)?;
        self.refused.push(target);
        Some(refusal)
    }

    fn must_wait(&mut self, write: Write, resource: &'static Resource, name: &str) -> bool {
        self.on_record(write, resource, name).is_some_and(|refusal| !self.is_due(refusal))
    }

    fn is_due(&self, refusal: &Refusal) -> bool {
        self.scene.clock.reached(refusal.retry_at)
    }

    fn name_of(&self, role: RoleId, index: u32) -> String {
        self.scene.blueprint.roles.get(role).map(|role| role.naming.name(index)).unwrap_or_default()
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
