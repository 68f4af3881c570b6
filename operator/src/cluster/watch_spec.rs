//! What is watched, and for whom.

use std::collections::BTreeSet;

use trainyard_engine::kinds::{Kind, Settings};
use trainyard_engine::resource::{self, POD_GROUPS, Resource, WORKLOAD};

/// Selects the warnings about pods, less the frequent ones that a pod's status repeats. A field selector has no "or",
/// so the cache picks from these.
const POD_WARNINGS: &str =
    "involvedObject.kind=Pod,type=Warning,reason!=FailedScheduling,reason!=BackOff,reason!=Failed,reason!=Unhealthy";
/// Selects the Events in which a queue says why it does not admit a PodGroup.
const POD_GROUP_REFUSALS: &str = "involvedObject.kind=PodGroup,type=Normal,reason!=Scheduled";

/// The cluster-wide types that give a Workload its priority and its pods their placement.
const FOR_WORKLOADS: [&Resource; 3] =
    [resource::RESOURCE_FLAVOR, resource::WORKLOAD_PRIORITY_CLASS, resource::PRIORITY_CLASS];

/// Which objects one watch follows.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct WatchSpec {
    /// The type of object.
    pub resource: &'static Resource,
    /// What the objects are to us.
    pub topic: Topic,
}

/// What a watch's objects are to us.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Topic {
    /// The jobs of one kind.
    Jobs,
    /// Objects of jobs, selected by having this label.
    Owned(&'static str),
    /// Requests for an action on a job.
    Requests,
    /// Events, selected by these fields.
    Events(&'static str),
    /// Objects outside namespaces that say what the cluster has.
    ClusterInfo,
}

/// What a kind's jobs need of a watch before they may have passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    /// They do not wait for it.
    Nothing,
    /// A list has been tried. Its objects do no harm by coming late.
    Tried,
    /// It has been listed, or is forbidden or not served. Until then a job would take its objects to be missing.
    Listed,
    /// It is being watched now.
    Current,
}

impl WatchSpec {
    /// The CRDs, from which all other watches follow.
    pub const CRDS: Self = Self { resource: resource::CRD, topic: Topic::ClusterInfo };

    /// The watches that a kind needs, given the names of the cluster's CRDs.
    pub fn of_kind(kind: &Kind, settings: &Settings, installed: impl Fn(&str) -> bool) -> BTreeSet<Self> {
        let watch_spec = |resource, topic| Self { resource, topic };
        let served = |resource: &&'static Resource| installed(&resource.crd_name());
        let groups: Vec<_> = POD_GROUPS.into_iter().filter(served).collect();
        let owned =
            [resource::POD].into_iter().chain(kind.behaviour.owns.iter().copied()).chain(groups.iter().copied());
        let mut watch_specs: BTreeSet<_> =
            owned.map(|resource| watch_spec(resource, Topic::Owned(kind.behaviour.watch_label))).collect();
        watch_specs
            .extend([watch_spec(kind.resource, Topic::Jobs), watch_spec(resource::EVENT, Topic::Events(POD_WARNINGS))]);
        let requests = kind.behaviour.requests.map(|api| api.resource).filter(served);
        watch_specs.extend(requests.map(|resource| watch_spec(resource, Topic::Requests)));
        let read = kind.behaviour.reads.iter().copied().filter(served);
        watch_specs.extend(read.map(|resource| watch_spec(resource, Topic::ClusterInfo)));
        if !groups.is_empty() {
            watch_specs.insert(watch_spec(resource::PRIORITY_CLASS, Topic::ClusterInfo));
            watch_specs.insert(watch_spec(resource::EVENT, Topic::Events(POD_GROUP_REFUSALS)));
        }
        if settings.kueue_workloads && served(&WORKLOAD) {
            watch_specs.insert(watch_spec(WORKLOAD, Topic::Owned(kind.watch_label(WORKLOAD))));
            let read = FOR_WORKLOADS.into_iter().filter(|it| *it == resource::PRIORITY_CLASS || served(it));
            watch_specs.extend(read.map(|resource| watch_spec(resource, Topic::ClusterInfo)));
        }
        watch_specs
    }

    /// Whether jobs can run without it, should it be forbidden or not served.
    pub fn is_optional(self) -> bool {
        match self.topic {
            Topic::Jobs => false,
            Topic::Owned(_) => self.is_a_scheduler_s(),
            Topic::Requests | Topic::Events(_) => true,
            Topic::ClusterInfo => self != Self::CRDS,
        }
    }

    /// Whether some of its changes may be missed. Events only explain, and are repeated while their cause lasts. The API
    /// server has no cache of them, so each list reads every Event in the cluster.
    pub(super) fn is_lossy(self) -> bool {
        matches!(self.topic, Topic::Events(_))
    }

    /// What a kind needs of this watch, which is one of [`WatchSpec::of_kind`].
    pub(super) fn need(self, kind: &Kind, settings: &Settings, has_kueue: bool) -> Need {
        let gang_api = (kind.behaviour.gang_api)(settings);
        let is = |resource| self.resource == resource;
        if !self.is_optional() {
            Need::Current
        } else if gang_api.is_some_and(is) || kind.behaviour.reads.contains(&self.resource) {
            Need::Listed
        } else if self.topic == Topic::Requests
            || is(WORKLOAD)
            || (gang_api.is_some() && is(resource::PRIORITY_CLASS))
            || (has_kueue && FOR_WORKLOADS.contains(&self.resource))
        {
            Need::Tried
        } else {
            Need::Nothing
        }
    }

    /// Whether its objects may come as protobuf.
    pub fn takes_protobuf(self) -> bool {
        matches!(self.topic, Topic::Owned(_)) && !self.is_a_scheduler_s()
    }

    /// Whether its objects are custom resources in whose status a scheduler or Kueue answers.
    fn is_a_scheduler_s(self) -> bool {
        self.resource == WORKLOAD || POD_GROUPS.contains(&self.resource)
    }

    /// Whether metadata is all that is read of its objects.
    pub fn is_metadata_only(self) -> bool {
        let has_status = self.resource == resource::POD || self.is_a_scheduler_s();
        self == Self::CRDS || (matches!(self.topic, Topic::Owned(_)) && !has_status)
    }
}
