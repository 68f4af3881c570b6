//! The engine and real agents, under messages that are late, lost or repeated and leaders that change at any moment.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use trainyard_agent::machine::Event;
use trainyard_agent::protocol::{Order, Report};
use trainyard_engine::agents::News;

use crate::in_place::created;
use crate::manifests::{kubeflow, pytorch};
use crate::story::Story;
use crate::{driver, pods};

const SEEDS: u64 = 60;
const STEPS: u32 = 400;

/// A message on its way to or from the agent of the pod with this UID.
#[derive(Clone)]
enum Letter {
    Order(String, Order),
    Report(String, Report),
}

struct Simulation {
    job: Story,
    dice: u64,
    mail: Vec<Letter>,
    crashes: u64,
    evictions: u64,
}

impl Simulation {
    fn roll(&mut self, sides: usize) -> usize {
        self.dice = self.dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(self.dice >> 33).unwrap() % sides
    }

    fn pick<T>(&mut self, mut choices: Vec<T>) -> Option<T> {
        (!choices.is_empty()).then(|| choices.swap_remove(self.roll(choices.len())))
    }

    fn some_pod(&mut self, test: impl Fn(&Value) -> bool) -> Option<String> {
        self.pick(self.job.cluster.pods_where(test))
    }

    fn step(&mut self) -> Option<()> {
        match self.roll(100) {
            ..18 => self.pass(),
            18..62 => self.deliver()?,
            62..78 => {
                let uid = self.pick(self.job.cluster.containers.keys().cloned().collect())?;
                self.job.cluster.advance_container(&uid);
            }
            78..88 => self.play_the_kubelet()?,
            88..94 => {
                let seconds = self.pick(vec![1, 1, 2, 2, 12, 70])?;
                self.job.cluster.now += Duration::from_secs(seconds);
            }
            94..96 => self.change_the_leader(),
            96..99 => {
                let running =
                    self.job.cluster.containers.iter().filter(|(_, it)| it.attempt.is_some() && it.next.is_none());
                let uid = self.pick(running.map(|(uid, _)| uid.clone()).collect())?;
                self.job.cluster.crash(&uid, 1);
                self.crashes += 1;
            }
            _ => {
                let pod = self.some_pod(|pod| !pods::is_terminating(pod))?;
                self.job.cluster.delete_pod(&pod);
                self.evictions += 1;
            }
        }
        Some(())
    }

    /// The leader stores its plan's status, and may die before it does anything about it.
    fn pass(&mut self) {
        let (plan, dies) = (driver::plan(&self.job.cluster), self.roll(12) == 0);
        self.job.cluster.job["status"] = plan.status;
        self.job.cluster.deleted_pods.clear();
        if dies {
            return self.change_the_leader();
        }
        plan.writes.into_iter().for_each(|write| self.job.cluster.apply(write));
        self.mail.extend(plan.orders.into_iter().map(|(uid, order)| Letter::Order(uid, order)));
    }

    /// The old leader's orders stay on their way.
    fn change_the_leader(&mut self) {
        self.job.cluster.agent_memory.take();
        for uid in self.job.cluster.containers.keys().cloned().collect::<Vec<_>>() {
            self.job.cluster.tell_agent(&uid, Event::Detached);
        }
    }

    /// Most messages are among the newest, but any may come at any time.
    fn deliver(&mut self) -> Option<()> {
        let last = self.mail.len().checked_sub(1)?;
        let among = if self.roll(5) == 0 { last } else { last.min(3) };
        let position = last - self.roll(among + 1);
        let letter = if self.roll(6) == 0 { self.mail[position].clone() } else { self.mail.remove(position) };
        let (is_lost, cluster) = (self.roll(8) == 0, &mut self.job.cluster);
        match letter {
            _ if is_lost => {}
            Letter::Order(uid, order) => {
                cluster.tell_agent(&uid, Event::Ordered(Order::Attach));
                cluster.tell_agent(&uid, Event::Ordered(order));
                let report = cluster.containers.get(&uid)?.machine.report().clone();
                self.mail.push(Letter::Report(uid, report));
            }
            Letter::Report(uid, report) => drop(cluster.agent_memory.borrow_mut().record(&uid, News::Report(report))),
        }
        Some(())
    }

    fn play_the_kubelet(&mut self) -> Option<()> {
        let name = self.some_pod(|pod| pods::is_terminating(pod) || pod["status"]["phase"] == "Pending")?;
        let (now, cluster) = (self.job.cluster.now, &mut self.job.cluster);
        let pod = cluster.get("Pod", &name);
        if pods::is_terminating(pod) {
            pods::end(pod, 143, now);
            cluster.remove("Pod", &name);
        } else {
            pods::run(pod, now);
        }
        Some(())
    }

    fn attempts_that_run(&self) -> BTreeSet<u32> {
        self.job.cluster.containers.values().filter_map(|container| container.attempt).collect()
    }

    fn count(&self, field: &str) -> u64 {
        self.job.common()[field].as_u64().unwrap_or(0)
    }
}

#[test]
fn no_two_attempts_ever_run_at_once_and_the_job_runs_again_once_all_is_calm() {
    let mut attempts_in_place = BTreeSet::new();
    for seed in 0..SEEDS {
        let manifest = if seed % 3 == 0 { kubeflow("MPIJob", &["Launcher", "Worker"]) } else { pytorch("Never", "{}") };
        let mut job = created(manifest, "runPolicy: {backoffLimit: 1000}");
        job.cluster.settings.read_logs = false;
        job.run_all();
        let mut it = Simulation { job, dice: seed, mail: Vec::new(), crashes: 0, evictions: 0 };
        for step in 0..STEPS {
            it.step();
            it.job.cluster.boot_agents();
            let (running, status) = (it.attempts_that_run(), it.job.common());
            assert!(running.len() <= 1, "seed {seed}, step {step}: the attempts {running:?} run at once: {status:#}");
            assert!(
                it.count("restarts") <= it.crashes && it.count("disruptions") <= it.evictions,
                "seed {seed}: {status:#}"
            );
            assert!(status["completionTime"].is_null(), "seed {seed}, step {step}: the job has ended: {status:#}");
            if status["training"]["inPlace"]["podSet"].is_number() {
                attempts_in_place.insert((seed, it.count("attempt")));
            }
        }
        for _ in 0..4 {
            it.job.step("all is calm", |_| ()).wait(310).carry_on();
        }
        let attempt = u32::try_from(it.count("attempt")).unwrap();
        let runs = it.job.cluster.containers.values().filter(|container| container.attempt == Some(attempt)).count();
        assert!(runs == 2 && it.job.common()["phase"] == "Running", "seed {seed}:\n{}", it.job.text());
    }
    assert!(attempts_in_place.len() >= 60, "only {} attempts began in place", attempts_in_place.len());
}
