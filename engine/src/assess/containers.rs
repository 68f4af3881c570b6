//! The containers whose logs tell how a job is doing.

use crate::blueprint::Role;
use crate::inputs::Inputs;
use crate::logs::{LogRead, Question, Run};
use crate::observed::Pod;
use crate::state::JobState;

/// One container of one pod.
#[derive(Clone, Copy)]
pub struct Container<'a> {
    pub name: &'a str,
    pub pod_name: &'a str,
    pub pod: &'a Pod,
    pub role: &'a Role,
}

impl<'a> Container<'a> {
    /// The container that does the pod's work. Any other may be a sidecar, whose output says nothing about that.
    pub fn main(role: &'a Role, pod_name: &'a str, pod: &'a Pod) -> Self {
        let first = || role.template.containers().first()?["name"].as_str();
        Self { name: role.main_container.as_deref().or_else(first).unwrap_or_default(), pod_name, pod, role }
    }

    pub fn run(self) -> Run {
        Run { uid: self.pod.uid.clone(), restarts: self.pod.restarts, attempt: self.pod.agent_attempt }
    }

    /// Whether its template keeps its log out of the status, as it does for the kubelet.
    pub fn is_private(self) -> bool {
        let mut all = self.role.template.containers().iter().chain(self.role.template.init_containers());
        all.find(|it| it["name"] == self.name).is_none_or(|it| it["terminationMessagePolicy"] == "File")
    }

    pub fn ask(self, question: Question) -> LogRead {
        let (pod, node, container) = (self.pod_name.to_owned(), self.pod.node.clone(), self.name.to_owned());
        LogRead { pod, node, is_routine: false, container, run: self.run(), question }
    }
}

/// The main containers of the job's current pods that have started, with the leader's first.
pub fn main_containers<'a>(inputs: &'a Inputs<'a>, state: &JobState) -> Vec<Container<'a>> {
    let started = inputs.pods.current(state).filter(|(_, it)| it.pod.started && !it.pod.gone);
    let mut containers: Vec<_> = started.map(|(role, it)| Container::main(role.role, it.name, it.pod)).collect();
    let leader = leader_name(inputs);
    containers.sort_by_key(|container| container.pod_name != leader);
    containers
}

/// The name of the pod that most likely has the job's own output: its master, launcher, runner or first worker.
pub fn leader_name(inputs: &Inputs<'_>) -> String {
    let blueprint = inputs.blueprint;
    blueprint.roles.get(blueprint.running.role.unwrap_or(0)).map(|role| role.naming.name(0)).unwrap_or_default()
}
