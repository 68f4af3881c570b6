//! Writes that the API server has refused.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use crate::resource::Resource;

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
