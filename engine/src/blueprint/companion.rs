use serde_json::Value;

use super::role::RoleId;
use crate::resource::Resource;

/// An object that a job needs beside its pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Companion {
    /// The type of the object.
    pub resource: &'static Resource,
    /// The name of the object, in the job's namespace.
    pub name: String,
    /// The content of the object. The engine adds its type, name, namespace, owner and the job's labels.
    pub body: Value,
    /// How long it exists.
    pub lifetime: Lifetime,
    /// How it is looked after.
    pub update_policy: UpdatePolicy,
}

/// How long a companion exists.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Lifetime {
    /// It exists for as long as the job does.
    Job,
    /// It exists until the job is suspended, loses its quota or ends.
    Run,
}

/// How a companion is looked after.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum UpdatePolicy {
    /// It must be the job's own. It is watched and created again if it is deleted, and the fields at these JSON pointers are kept current.
    Owned(&'static [&'static str]),
    /// It is created along with pods, unless one of its name exists. It is never read, changed, watched or deleted.
    IfMissing,
}

/// What a role's pods need of a companion before they can be created.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Dependence {
    /// They can do without it.
    None,
    /// It must exist, though it may be out of date.
    Exists,
    /// It must be up to date.
    Current,
}

/// What companions may depend on, beside the spec.
#[derive(Clone, Debug, Default)]
pub struct Membership<'a> {
    /// The job's own pods that have not ended and are not being deleted, by role and index. None once the job is
    /// suspended or has ended.
    pub pods: Vec<LivePod<'a>>,
    /// For each role, how many of its replicas have ended and will not run again in this attempt.
    pub ended: Vec<u32>,
    /// Random bytes, for a key. They are there only when [`UpdatePolicy::IfMissing`] companions are about to be created, so
    /// one that needs them is left out otherwise.
    pub entropy: Option<[u8; 32]>,
}

/// One of a job's live pods.
#[derive(Clone, Copy, Debug)]
pub struct LivePod<'a> {
    /// The role that its replica is in.
    pub role: RoleId,
    /// Its replica's index in that role.
    pub index: u32,
    /// The pod's name, which is also its host name.
    pub name: &'a str,
    /// Whether it runs, or still waits to.
    pub running: bool,
}
