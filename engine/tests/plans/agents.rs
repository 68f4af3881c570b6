//! The containers of a story's pods that run under the agent. Its real decisions drive made-up processes.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use trainyard_agent::machine::{Action, Event, Machine};
use trainyard_agent::protocol::{Failure, Order, Stack, mark};
use trainyard_engine::agents::News;

use crate::cluster::{Cluster, name, text};
use crate::pods;

/// The containers that run, by the UIDs of their pods.
pub type Containers = BTreeMap<String, Container>;

pub struct Container {
    pub pod: String,
    pub machine: Machine,
    /// The attempt of which a process is left.
    pub attempt: Option<u32>,
    /// What its processes do next by themselves.
    pub next: Option<Event>,
    /// Whether its agent neither hears nor says anything.
    pub is_frozen: bool,
    pub stacks: Vec<Stack>,
    began: Timestamp,
}

impl Cluster {
    /// Starts an agent in each pod that has begun to run with one, and drops those of pods that have ended.
    pub fn boot_agents(&mut self) {
        let has_agent = |pod: &&Value| pod["spec"]["containers"][0]["command"][0] == "/.trainyard/agent";
        let running: Vec<Value> =
            self.all("Pod").filter(has_agent).filter(|pod| pod["status"]["phase"] == "Running").cloned().collect();
        self.containers.retain(|uid, _| running.iter().any(|pod| pod["metadata"]["uid"] == *uid));
        for pod in &running {
            let variables = pod["spec"]["containers"][0]["env"].as_array().unwrap();
            let attempt = variables.iter().find(|it| it["name"] == "TRAINYARD_ATTEMPT").unwrap();
            let attempt = text(&attempt["value"]).parse().unwrap();
            self.containers.entry(text(&pod["metadata"]["uid"]).to_owned()).or_insert_with(|| Container {
                pod: name(pod).to_owned(),
                machine: Machine::new(attempt, Duration::from_secs(pods::GRACE)),
                attempt: Some(attempt),
                next: None,
                is_frozen: false,
                stacks: Vec::new(),
                began: self.now,
            });
        }
    }

    pub fn uid_of(&mut self, pod: &str) -> String {
        text(&self.get("Pod", pod)["metadata"]["uid"]).to_owned()
    }

    /// The command in a container fails.
    pub fn crash(&mut self, uid: &str, code: i32) {
        let ran = self.now.duration_since(self.containers[uid].began).unsigned_abs().as_secs();
        let failure =
            Failure { code, reason: "Error".to_owned(), time: self.now.as_second(), ran, ..Failure::default() };
        self.tell_agent(uid, Event::Failed(failure));
    }

    pub fn tell_agent(&mut self, uid: &str, event: Event) {
        let (now, uptime) = (self.now, self.uptime());
        let Some(container) = self.containers.get_mut(uid) else { return };
        if event == Event::Cleared {
            container.attempt = None;
        }
        let pod = container.pod.clone();
        match container.machine.step(event, uptime) {
            Some(Action::Run(attempt)) => {
                (container.attempt, container.began) = (Some(attempt), now);
                self.logs.write(&pod, &mark(attempt), now);
            }
            // The script checkpoints on SIGTERM, and exits 0.
            Some(Action::Terminate) => container.next = Some(Event::Succeeded),
            Some(Action::Clear) => container.next = Some(Event::Cleared),
            Some(Action::Exit(code)) => {
                self.containers.remove(uid);
                pods::end(self.get("Pod", &pod), code, now);
            }
            None => {}
        }
    }

    /// Lets a container's processes take their next step, or else its agent see its deadline pass.
    pub fn advance_container(&mut self, uid: &str) -> bool {
        let uptime = self.uptime();
        let Some(container) = self.containers.get_mut(uid).filter(|it| !it.is_frozen) else { return false };
        let is_due = container.machine.deadline().is_some_and(|deadline| deadline <= uptime);
        let Some(event) = container.next.take().or(is_due.then_some(Event::DeadlinePassed)) else { return false };
        self.tell_agent(uid, event);
        true
    }

    /// Gives each agent its order at once, and its answer to the operator. Tells whether that was news.
    pub fn talk_to_agents(&mut self, orders: &[(String, Order)]) -> bool {
        let mut is_news = false;
        for (uid, order) in orders {
            if self.containers.get(uid).is_none_or(|container| container.is_frozen) {
                continue;
            }
            self.tell_agent(uid, Event::Ordered(Order::Attach));
            self.tell_agent(uid, Event::Ordered(*order));
            while self.advance_container(uid) {}
            is_news |= self.containers.get(uid).is_none_or(|container| {
                self.agent_memory.borrow_mut().record(uid, News::Report(container.machine.report().clone()))
            });
        }
        is_news
    }

    fn uptime(&self) -> Duration {
        self.now.as_duration().unsigned_abs()
    }
}
