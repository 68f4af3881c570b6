//! Playing the scheduler and the kubelet, on a cluster that has neither.
#![allow(clippy::must_use_candidate, reason = "steps return the player only so that they chain")]

mod logs;
mod shutdown;
mod status;

use std::ops::Deref;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::logs::LogServer;
pub(super) use self::shutdown::Shutdowns;
pub use self::status::Exit;
use super::{Json, Object, OrFail};
use crate::sandbox::{Api, NODE_NAME};

/// The kubelet of one pod, and a handle on that pod as an [`Object`]. A later pod of the same name has
/// [another](Self::replacement).
///
/// Every step that a node would report binds the pod to [`NODE_NAME`] first, if it is not bound. When a pod there is
/// deleted, its containers exit 143 and it goes, unless it is [slow to stop](Self::slow_to_stop).
#[derive(Clone)]
pub struct Kubelet {
    pod: Object,
    uid: String,
}

impl Kubelet {
    pub(super) fn new(pod: Object, state: &Value) -> Self {
        pod.cluster.shutdowns();
        Self { pod, uid: state.uid().to_owned() }
    }

    /// The UID of its pod.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// Waits for a new pod of the same name, and plays its kubelet.
    #[track_caller]
    pub fn replacement(&self) -> Self {
        Self::new(self.pod.clone(), &self.pod.wait_replaced(&self.uid))
    }

    /// The scheduler finds no node, and says why.
    #[track_caller]
    pub fn unschedulable(&self, message: &str) -> &Self {
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        self.edit(|pod| status::set_condition(pod, condition.clone()))
    }

    /// The scheduler places the pod. On any node but [`NODE_NAME`] a deleted pod stays, as on a node that is lost.
    #[track_caller]
    pub fn bind(&self, node: &str) -> &Self {
        let binding = json!({"metadata": {"name": self.name(), "uid": self.uid}, "target": {"name": node}});
        self.api().post(&format!("{}/binding", self.path()), &binding).or_fail();
        self
    }

    /// The containers cannot start, for a reason such as `ImagePullBackOff`.
    #[track_caller]
    pub fn waiting(&self, reason: &str, message: &str) -> &Self {
        self.containers(None, |container| status::wait(container, reason, message))
    }

    /// All containers run and are ready.
    #[track_caller]
    pub fn run(&self) -> &Self {
        self.containers(None, |container| status::start(container, true))
    }

    /// All containers run, and none is ready.
    #[track_caller]
    pub fn run_unready(&self) -> &Self {
        self.containers(None, |container| status::start(container, false))
    }

    /// All containers exit 0.
    #[track_caller]
    pub fn succeed(&self) -> &Self {
        self.exit(0)
    }

    /// All containers that have not exited do, for good: the pod ends Succeeded or Failed.
    #[track_caller]
    pub fn exit(&self, exit: impl Into<Exit>) -> &Self {
        let exit = exit.into();
        self.containers(None, |container| status::exit(container, &exit))
    }

    /// One container exits for good. The pod ends with the last.
    #[track_caller]
    pub fn exit_container(&self, name: &str, exit: impl Into<Exit>) -> &Self {
        let exit = exit.into();
        self.containers(Some(name), |container| status::exit(container, &exit))
    }

    /// The containers exit and run again in the same pod, having been restarted `count` times in all. Follow with
    /// [`waiting`](Self::waiting) for a crash loop.
    #[track_caller]
    pub fn restarted(&self, count: u32, last: impl Into<Exit>) -> &Self {
        let last = last.into();
        self.containers(None, |container| status::restart(container, &last, count))
    }

    /// The kubelet fails the pod, for a reason such as `DeadlineExceeded`, `Evicted` or `Terminated`. It is not
    /// deleted.
    #[track_caller]
    pub fn fail(&self, reason: &str, message: &str) -> &Self {
        self.bound().edit(|pod| {
            status::stop(pod, &shutdown::TERMINATED.into());
            pod["status"]["reason"] = reason.into();
            pod["status"]["message"] = message.into();
        })
    }

    /// Marks the pod as a `DisruptionTarget`, for a reason such as `PreemptionByScheduler` or `TerminationByKubelet`.
    #[track_caller]
    pub fn disrupt(&self, reason: &str) -> &Self {
        let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": reason});
        self.edit(|pod| status::set_condition(pod, condition.clone()))
    }

    /// Evicts the pod through the eviction API, as `kubectl drain` does.
    #[track_caller]
    pub fn evict(&self) -> &Self {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name()}});
        self.api().post(&format!("{}/eviction", self.path()), &eviction).or_fail();
        self
    }

    /// Once deleted, the pod stays until [`finish_shutdown`](Self::finish_shutdown).
    #[track_caller]
    pub fn slow_to_stop(&self) -> &Self {
        self.pod.cluster.shutdowns().leave_to_test(&self.uid);
        self.bound()
    }

    /// Waits until the pod is being deleted.
    #[track_caller]
    pub fn wait_terminating(&self) -> &Self {
        self.wait("be terminating", |pod| pod.uid() == self.uid && pod["metadata"]["deletionTimestamp"].is_string());
        self
    }

    /// Waits until the pod is being deleted. Then its running containers exit, and it goes.
    #[track_caller]
    pub fn finish_shutdown(&self, exit: impl Into<Exit>) -> &Self {
        self.wait_terminating();
        shutdown::finish(self.api(), self.path(), &self.uid, &exit.into()).or_fail();
        self
    }

    /// Reports whatever `change` makes of the pod's `status`, for what the other steps do not cover.
    #[track_caller]
    pub fn edit(&self, change: impl Fn(&mut Value)) -> &Self {
        let found = update(self.api(), self.path(), &self.uid, change).or_fail();
        assert!(found, "the pod {} is gone or was replaced", self.name());
        self
    }

    #[track_caller]
    fn containers(&self, only: Option<&str>, change: impl Fn(&mut Value)) -> &Self {
        self.bound().edit(|pod| {
            status::initialize(pod);
            status::edit_containers(pod, only, &change);
        })
    }

    #[track_caller]
    fn bound(&self) -> &Self {
        if self.get()["spec"]["nodeName"].is_null() { self.bind(NODE_NAME) } else { self }
    }

    fn api(&self) -> &Api {
        self.pod.cluster.api()
    }
}

impl Deref for Kubelet {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.pod
    }
}

/// Changes the status of the pod with `uid`, starting over on a conflict. Returns whether that pod still exists.
fn update(api: &Api, path: &str, uid: &str, change: impl Fn(&mut Value)) -> Result<bool> {
    loop {
        let written = api.get(path).and_then(|mut pod| {
            if pod.uid() != uid {
                return Ok(false);
            }
            change(&mut pod);
            let metadata = json!({"resourceVersion": pod["metadata"]["resourceVersion"]});
            api.patch(&format!("{path}/status"), &json!({"metadata": metadata, "status": pod["status"]})).map(|_| true)
        });
        match written.as_ref().err().and_then(Api::refusal_code) {
            Some(409) => {}
            Some(404) => return Ok(false),
            _ => return written,
        }
    }
}
