//! What the cluster's administrators decide: quotas, policies, and which kinds the operator serves.

use serde_json::{Value, json};
use trainyard::cluster::Verb;
use trainyard_api::common::{crd, keys};
use trainyard_engine::resource::{CRD, Resource};

use super::{Cluster, text};

/// The API server's message for a write that a [`Ban`] covers.
pub const BANNED: &str = "a policy forbids it";
const QUOTA: &Resource = &Resource::new("v1", "ResourceQuota", "resourcequotas");

/// A policy that refuses one kind of write to one object.
#[derive(Clone, Debug)]
pub struct Ban {
    pub write: Banned,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Banned {
    /// Any patch of a companion.
    Update,
    /// Setting a pod's `activeDeadlineSeconds`.
    Stop,
    Delete,
}

impl Cluster {
    pub fn bans(&self, write: Banned, uid: &str) -> bool {
        self.ban.as_ref().is_some_and(|ban| ban.write == write && ban.uid == uid)
    }

    /// The ban that a request to an existing object runs into.
    pub fn ban_on(&self, verb: &Verb, object: &Value) -> Option<Banned> {
        let write = match verb {
            Verb::Delete(_) => Banned::Delete,
            verb if is_stop(verb) => Banned::Stop,
            Verb::JsonPatch(_) | Verb::MergePatch(_) => Banned::Update,
            _ => return None,
        };
        self.bans(write, text(object, "uid")).then_some(write)
    }

    /// Changes the stored quota too, so that a watch can tell when there is room again.
    pub fn fill_quota(&mut self, full: bool) {
        self.quota_is_full = full;
        if self.store.get(QUOTA, "pods").is_none() {
            self.store.create(QUOTA, json!({ "metadata": { "name": "pods" } }));
        }
        let hard = json!({ "pods": if full { "0" } else { "100" } });
        self.store.update(QUOTA, "pods", |quota| {
            quota["spec"] = json!({ "hard": hard });
            quota["status"] = json!({ "hard": hard, "used": { "pods": "0" } });
        });
    }

    pub fn serves(&self, kind: &Resource) -> bool {
        self.store.get(CRD, &kind.crd_name()).is_some_and(|crd| crd["metadata"]["labels"][keys::SERVED_LABEL] == "true")
    }

    /// Gives a kind's CRD the label that hands it to the operator, or takes that off.
    pub fn set_served(&mut self, kind: &Resource, served: bool) {
        let mut labels = json!({ keys::REVISION_LABEL: crd::REVISION.to_string() });
        if served {
            labels[keys::SERVED_LABEL] = "true".into();
        }
        let name = kind.crd_name();
        if self.store.get(CRD, &name).is_none() {
            self.store.create(CRD, json!({ "metadata": { "name": name } }));
        }
        self.store.update(CRD, &name, |crd| crd["metadata"]["labels"] = labels);
    }
}

pub fn is_stop(verb: &Verb) -> bool {
    matches!(verb, Verb::MergePatch(patch) if patch["spec"]["activeDeadlineSeconds"].is_number())
}
