//! All that differs between the PodGroup APIs. Another API is another variant here.

use serde_json::{Value, json};
use trainyard_api::common::SchedulingPolicy;

use crate::blueprint::{Gang, UpdatePolicy, Wiring};
use crate::resource::{COSCHEDULING_POD_GROUP, Resource, VOLCANO_POD_GROUP};

const VOLCANO: &str = "volcano";

/// A PodGroup API.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum PodGroupApi {
    /// Volcano's.
    Volcano,
    /// That of the Coscheduling plugin of scheduler-plugins.
    Coscheduling,
}

impl PodGroupApi {
    /// The API and the `schedulerName` that a value of `--gang-scheduler-name` stands for.
    pub fn choose(flag: &str) -> (Self, &str) {
        if flag.eq_ignore_ascii_case(VOLCANO) { (Self::Volcano, VOLCANO) } else { (Self::Coscheduling, flag) }
    }

    /// Its type of object.
    pub fn resource(self) -> &'static Resource {
        match self {
            Self::Volcano => VOLCANO_POD_GROUP,
            Self::Coscheduling => COSCHEDULING_POD_GROUP,
        }
    }

    /// The group of this name, as the engine follows it.
    pub fn gang(self, name: String) -> Gang {
        // Coscheduling reports nothing until the pods exist, so to wait for it would deadlock.
        Gang { resource: self.resource(), name, needs_admission: self == Self::Volcano }
    }

    /// Makes a pod of this role a member of a group.
    pub fn link(self, wiring: &mut Wiring, group: &str, role: &str) {
        let entry = |key: &str, value: &str| (key.to_owned(), value.to_owned());
        match self {
            Self::Volcano => wiring
                .annotations
                .extend([entry("scheduling.k8s.io/group-name", group), entry("volcano.sh/task-spec", role)]),
            Self::Coscheduling => wiring.labels.extend([entry("scheduling.x-k8s.io/pod-group", group)]),
        }
    }

    /// The project that brings it.
    pub(super) fn provider(self) -> &'static str {
        match self {
            Self::Volcano => "Volcano",
            Self::Coscheduling => "scheduler-plugins",
        }
    }

    /// A group's spec.
    pub(super) fn spec(self, members: u32, resources: &Value, policy: &SchedulingPolicy) -> Value {
        let mut spec = match self {
            Self::Volcano => json!({
                "minMember": members,
                "minResources": resources,
                "queue": policy.queue.as_deref().filter(|queue| !queue.is_empty()).unwrap_or("default"),
                "priorityClassName": policy.priority_class.as_deref().filter(|class| !class.is_empty()),
            }),
            Self::Coscheduling => json!({
                "minMember": members.max(1),
                "minResources": resources,
                "scheduleTimeoutSeconds": policy.schedule_timeout_seconds,
            }),
        };
        if let Some(fields) = spec.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        spec
    }

    /// The fields of that spec that follow the job's. The queue is not one: Volcano's webhook may have chosen it.
    pub(super) fn update_policy(self) -> UpdatePolicy {
        UpdatePolicy::Owned(match self {
            Self::Volcano => &["/spec/minMember", "/spec/minResources", "/spec/priorityClassName"],
            Self::Coscheduling => &["/spec/minMember", "/spec/minResources", "/spec/scheduleTimeoutSeconds"],
        })
    }
}
