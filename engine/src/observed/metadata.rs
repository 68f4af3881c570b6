//! The metadata of Kubernetes' objects, as far as it is read. It borrows from the JSON that it is decoded from.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// An object of which only the metadata is read.
#[derive(Debug, Deserialize)]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Header<'a, L = IgnoredAny> {
    #[serde(borrow, bound = "L: Deserialize<'de>")]
    pub metadata: Metadata<'a, L>,
}

/// An object's metadata. Labels and annotations are read only as far as `L` and `A` ask.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound = "L: Deserialize<'de>, A: Deserialize<'de>")]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Metadata<'a, L = IgnoredAny, A = OwnAnnotations> {
    #[serde(borrow, default)]
    pub name: Cow<'a, str>,
    #[serde(borrow, default)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow, default)]
    pub uid: Cow<'a, str>,
    pub labels: Option<L>,
    #[serde(borrow, default)]
    pub resource_version: Cow<'a, str>,
    #[serde(default)]
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: Option<u32>,
    pub finalizers: Option<Vec<IgnoredAny>>,
    pub annotations: Option<A>,
    #[serde(borrow)]
    pub owner_references: Option<Vec<Owner<'a>>>,
}

/// An owner reference.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Owner<'a> {
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub api_version: Cow<'a, str>,
    pub controller: Option<bool>,
}

/// The annotations that the engine puts on what it creates. [`keys`](trainyard_api::common::keys) describes each.
#[derive(Debug, Default, Deserialize)]
#[expect(missing_docs, reason = "the API describes them")]
pub struct OwnAnnotations {
    #[serde(rename = "trainyard.dev/attempt")]
    pub attempt: Option<String>,
    #[serde(rename = "trainyard.dev/incarnation")]
    pub incarnation: Option<String>,
    #[serde(rename = "trainyard.dev/fingerprint")]
    pub fingerprint: Option<String>,
    #[serde(rename = "trainyard.dev/containers")]
    pub containers: Option<String>,
    #[serde(rename = "trainyard.dev/ignored-fields")]
    pub ignored_fields: Option<String>,
}

impl<'a, L, A> Metadata<'a, L, A> {
    /// The `resourceVersion` as a number. Those of one type of object rise with every change.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    /// Whether the object is being deleted.
    pub fn is_leaving(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether its deletion has no grace period left, as in the last state of a pod that was really deleted.
    pub fn is_out_of_grace(&self) -> bool {
        self.deletion_grace_period_seconds == Some(0)
    }

    /// The owner that controls the object.
    pub fn controller(&self) -> Option<&Owner<'a>> {
        self.owner_references.as_ref()?.iter().find(|owner| owner.controller == Some(true))
    }
}

impl<L> Metadata<'_, L> {
    /// The fingerprint of what the object was created from.
    pub fn fingerprint(&self) -> Option<u64> {
        u64::from_str_radix(self.annotations.as_ref()?.fingerprint.as_ref()?, 16).ok()
    }
}
