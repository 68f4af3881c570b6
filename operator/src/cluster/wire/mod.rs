//! Objects as the API server sends them, decoded straight into the few fields that matter.

mod bodies;
mod others;
mod pod;
mod protobuf;

use std::borrow::Cow;

pub use bodies::{Encoded, ErrorStatus, Frame, Frames, Page};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
pub use others::{Job, command, job, node_is_reachable, notice, object, priority, queue};
pub use pod::pod;
use serde::Deserialize;
use serde::de::IgnoredAny;
use trainyard_engine::blueprint::Labels;
use trainyard_engine::kinds::Kind;

/// An object of which only the metadata is read.
#[derive(Debug, Deserialize)]
pub struct Header<'a, L = IgnoredAny> {
    /// Its metadata.
    #[serde(borrow, bound = "L: Deserialize<'de>")]
    pub metadata: Meta<'a, L>,
}

/// An object's metadata. Labels and annotations are read only as far as `L` and `A` ask.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound = "L: Deserialize<'de>, A: Deserialize<'de>")]
pub struct Meta<'a, L = IgnoredAny, A = Stamps> {
    /// Its name.
    #[serde(borrow, default)]
    pub name: Cow<'a, str>,
    /// Its namespace.
    #[serde(borrow, default)]
    pub namespace: Cow<'a, str>,
    /// Its UID.
    #[serde(borrow, default)]
    pub uid: Cow<'a, str>,
    /// Its labels.
    pub labels: Option<L>,
    #[serde(borrow, default)]
    resource_version: Cow<'a, str>,
    #[serde(default)]
    generation: i64,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<u32>,
    finalizers: Option<Vec<IgnoredAny>>,
    annotations: Option<A>,
    #[serde(borrow)]
    owner_references: Option<Vec<Owner<'a>>>,
}

/// An owner reference.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner<'a> {
    /// The owner's kind.
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    /// The owner's name.
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    /// The owner's UID.
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    controller: Option<bool>,
}

/// The annotations that the engine puts on what it makes.
#[derive(Debug, Default, Deserialize)]
pub struct Stamps {
    #[serde(rename = "trainyard.dev/attempt")]
    attempt: Option<String>,
    #[serde(rename = "trainyard.dev/incarnation")]
    incarnation: Option<String>,
    #[serde(rename = "trainyard.dev/fingerprint")]
    fingerprint: Option<String>,
    #[serde(rename = "trainyard.dev/containers")]
    containers: Option<String>,
    #[serde(rename = "trainyard.dev/ignored-fields")]
    ignored_fields: Option<String>,
}

impl<'a, L, A> Meta<'a, L, A> {
    /// Its `resourceVersion`. Those of one type of object rise with every change.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    /// Whether it is being deleted.
    pub fn is_leaving(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether its deletion has no grace period left, as in the last state of a pod that was really deleted.
    pub fn is_out_of_grace(&self) -> bool {
        self.deletion_grace_period_seconds == Some(0)
    }

    /// The owner that controls it.
    pub fn controller(&self) -> Option<&Owner<'a>> {
        self.owner_references.as_ref()?.iter().find(|owner| owner.controller == Some(true))
    }
}

impl<L> Meta<'_, L> {
    /// The fingerprint of what it was made from.
    pub fn fingerprint(&self) -> Option<u64> {
        u64::from_str_radix(self.annotations.as_ref()?.fingerprint.as_ref()?, 16).ok()
    }
}

impl Owner<'_> {
    /// Its kind, if it is a job.
    pub fn job_kind(&self) -> Option<&'static Kind> {
        Kind::find(&self.api_version, &self.kind)
    }
}

/// Whether an object has a label with this key.
pub fn has_label(encoded: &Encoded<'_>, key: &str) -> serde_json::Result<bool> {
    match encoded {
        Encoded::Protobuf(message) => protobuf::has_label(message, key),
        Encoded::Json(json) => {
            let Header { metadata }: Header<'_, Labels> = serde_json::from_str(json)?;
            Ok(metadata.labels.is_some_and(|labels| labels.contains_key(key)))
        }
    }
}

/// The start of a text from the cluster, which may be of any length.
pub fn capped(text: &str) -> String {
    text.get(..text.floor_char_boundary(LONGEST_TEXT)).unwrap_or_default().trim().to_owned()
}

const LONGEST_TEXT: usize = 1000;

#[cfg(test)]
mod tests;
