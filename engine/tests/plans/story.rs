//! A job's story: what happens to it, and every plan that the engine answers with.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::{Cluster, DAY, merge, text};
use crate::manifests::yaml;
use crate::{driver, pods, transcript};

/// More plans than this in a row, with nothing happening in between, mean that the engine never comes to rest.
const MOST_PLANS: usize = 10;

/// Each step happens a second after the one before. The engine then plans until it has nothing left to do.
pub struct Story {
    pub cluster: Cluster,
    lines: Vec<String>,
    wake: Option<Timestamp>,
    operator_is_away: bool,
}

impl Story {
    /// A job that the operator has not seen yet.
    pub fn new(manifest: Value) -> Self {
        Self { cluster: Cluster::new(manifest), lines: Vec::new(), wake: None, operator_is_away: false }
    }

    /// A job that has just had its first plans.
    pub fn created(manifest: Value) -> Self {
        let mut story = Self::new(manifest);
        story.begin();
        story
    }

    /// A job whose pods all run. How they came to is left out of the text.
    pub fn running(manifest: Value) -> Self {
        let mut story = Self::created(manifest);
        story.run_all().forget();
        story
    }

    pub fn begin(&mut self) -> &mut Self {
        self.note("the operator sees the job");
        self.settle()
    }

    /// Leaves what has happened so far out of the text and out of the count of pods.
    pub fn forget(&mut self) -> &mut Self {
        self.lines.clear();
        self.cluster.pods_created = 0;
        self
    }

    /// Asserts the phase, the reason and every count that is not 0. `created` counts pods.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) -> &mut Self {
        assert_eq!(self.summary(), expected, "after:\n{}", self.text());
        self
    }

    /// Asserts the names of the pods that exist, in alphabetical order.
    #[track_caller]
    pub fn expect_pods(&mut self, expected: &[&str]) -> &mut Self {
        let mut names = self.cluster.pods_where(|_| true);
        names.sort();
        assert_eq!(names, expected, "after:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn expect_message(&mut self, part: &str) -> &mut Self {
        assert!(text(&self.common()["message"]).contains(part), "no {part:?} in the message after:\n{}", self.text());
        self
    }

    /// The status that all kinds share.
    pub fn common(&self) -> &Value {
        let status = &self.cluster.job["status"];
        status.get("common").unwrap_or(status)
    }

    pub fn text(&self) -> String {
        self.lines.join("\n").replace(DAY, "")
    }

    /// The text under a heading, for a snapshot of several stories.
    pub fn titled(&self, title: &str) -> String {
        format!("=== {title}\n{}\n\n", self.text())
    }

    pub fn step(&mut self, what: &str, change: impl FnOnce(&mut Cluster)) -> &mut Self {
        self.wait(1);
        self.note(what);
        change(&mut self.cluster);
        self.settle()
    }

    /// Lets time pass. The engine plans only at the times that it asked for.
    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        let end = self.cluster.now + Duration::from_secs(seconds);
        while let Some(wake) = self.wake.take_if(|wake| *wake <= end) {
            self.cluster.now = wake;
            self.note("the wake-up comes");
            self.settle();
        }
        self.cluster.now = end;
        self
    }

    /// The operator sees only the state in which these steps leave the cluster.
    pub fn while_away(&mut self, steps: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.note("the operator goes away");
        (self.operator_is_away, self.wake) = (true, None);
        steps(self);
        self.operator_is_away = false;
        self.step("the operator is back", |cluster| cluster.deleted_pods.clear())
    }

    /// Changes one pod. `what` follows its name in the text.
    pub fn pod(&mut self, name: &str, what: &str, change: impl FnOnce(&mut Value, Timestamp)) -> &mut Self {
        self.step(&format!("{name} {what}"), |cluster| {
            let now = cluster.now;
            change(cluster.get("Pod", name), now);
        })
    }

    pub fn run(&mut self, name: &str) -> &mut Self {
        self.pod(name, "runs", pods::run)
    }

    /// Starts every pod that waits, and then those that were created because of that.
    pub fn run_all(&mut self) -> &mut Self {
        let waits = |pod: &Value| pod["status"]["phase"] == "Pending" && !pods::is_terminating(pod);
        loop {
            let names = self.cluster.pods_where(waits);
            if names.is_empty() {
                return self;
            }
            self.step(&format!("running: {}", names.join(", ")), |cluster| {
                let now = cluster.now;
                for name in &names {
                    pods::run(cluster.get("Pod", name), now);
                }
            });
        }
    }

    pub fn exit(&mut self, name: &str, code: i32) -> &mut Self {
        self.pod(name, &format!("exits {code}"), |pod, now| pods::exit(pod, code, now))
    }

    /// The kubelet ends a pod or turns it away.
    pub fn fail(&mut self, name: &str, reason: &str, message: &str) -> &mut Self {
        self.pod(name, &format!("is failed by its node: {reason}"), |pod, now| pods::fail(pod, reason, message, now))
    }

    pub fn delete(&mut self, name: &str) -> &mut Self {
        self.step(&format!("someone deletes {name}"), |cluster| cluster.delete_pod(name))
    }

    /// The control plane deletes a pod, and gives a reason such as `PreemptionByScheduler`.
    pub fn disrupt(&mut self, name: &str, reason: &str) -> &mut Self {
        self.step(&format!("{name} is taken: {reason}"), |cluster| {
            let now = cluster.now;
            pods::mark_disrupted(cluster.get("Pod", name), reason, now);
            cluster.delete_pod(name);
        })
    }

    pub fn lose_node_of(&mut self, name: &str) -> &mut Self {
        self.step(&format!("the node of {name} stops responding"), |cluster| {
            pods::mark_not_ready(cluster.get("Pod", name));
            cluster.reachable_nodes.insert(format!("node-of-{name}"), false);
        })
    }

    /// The reachable nodes end the pods that were deleted or stopped. Their scripts checkpoint and exit 0.
    pub fn terminate(&mut self) -> &mut Self {
        let is_cut_off = |pod: &Value| self.cluster.reachable_nodes.get(text(&pod["spec"]["nodeName"])) == Some(&false);
        let names = self.cluster.pods_where(|pod| pods::must_stop(pod) && !is_cut_off(pod));
        if names.is_empty() {
            return self;
        }
        self.step(&format!("ended by SIGTERM: {}", names.join(", ")), |cluster| {
            let now = cluster.now;
            for name in &names {
                let pod = cluster.get("Pod", name);
                pods::end(pod, 0, now);
                if pods::is_terminating(pod) {
                    cluster.remove("Pod", name);
                } else {
                    pods::fail(pod, "DeadlineExceeded", "the pod was active for too long", now);
                }
            }
        })
    }

    /// Lets the nodes end what must end and start what waits.
    pub fn carry_on(&mut self) -> &mut Self {
        self.terminate().run_all()
    }

    /// Applies a merge patch, given as YAML, to the job's spec.
    pub fn edit(&mut self, patch: &str) -> &mut Self {
        self.step(&format!("the spec is edited: {patch}"), |cluster| {
            merge(&mut cluster.job["spec"], &yaml(patch));
            let generation = &mut cluster.job["metadata"]["generation"];
            *generation = json!(generation.as_i64().unwrap() + 1);
        })
    }

    pub fn command(&mut self, action: &str) -> &mut Self {
        self.command_for("uid", action)
    }

    pub fn command_for(&mut self, job_uid: &str, action: &str) -> &mut Self {
        let command =
            json!({ "kind": "Command", "metadata": { "name": "c" }, "action": action, "target": { "uid": job_uid } });
        self.step(&format!("a Command asks for {action}"), |cluster| cluster.create(command))
    }

    /// The scheduler gives the job's PodGroup a phase.
    pub fn group(&mut self, phase: &str) -> &mut Self {
        self.step(&format!("the PodGroup is {phase}"), |cluster| {
            let group = cluster.objects.iter_mut().find(|object| object["kind"] == "PodGroup").unwrap();
            group["status"] = json!({ "phase": phase });
        })
    }

    fn note(&mut self, what: &str) {
        self.lines.push(format!("{} {what}", self.cluster.now));
    }

    fn settle(&mut self) -> &mut Self {
        if self.operator_is_away {
            return self;
        }
        for _ in 0..MOST_PLANS {
            if self.cluster.job_deleted || !self.plan() {
                self.lines.extend(self.wake.map(|wake| format!("  wake at {wake}")));
                return self;
            }
        }
        panic!("the engine does not come to rest:\n{}", self.text());
    }

    /// Makes one plan and carries it out. Tells whether there may be more to do.
    fn plan(&mut self) -> bool {
        self.cluster.boot_agents();
        let plan = driver::plan(&self.cluster);
        let lines = transcript::lines(&self.cluster.job["status"], &plan);
        let changes_something = plan.status != self.cluster.job["status"] || !plan.writes.is_empty();
        let saw_deletions = !std::mem::take(&mut self.cluster.deleted_pods).is_empty();
        for (position, line) in lines.iter().enumerate() {
            self.lines.push(format!("  {} {line}", if position == 0 { '*' } else { ' ' }));
        }
        (self.wake, self.cluster.announced) = (plan.wake, plan.warnings);
        self.cluster.job["status"] = plan.status;
        for write in plan.writes {
            self.cluster.apply(write);
        }
        let agents_have_news = self.cluster.talk_to_agents(&plan.orders);
        changes_something || saw_deletions || plan.has_new_orders || agents_have_news
    }

    fn summary(&self) -> String {
        let common = self.common();
        let phase = self.cluster.job["status"]["state"].get("phase").unwrap_or(&common["phase"]);
        let mut words = vec![text(phase).to_owned()];
        words.extend(common["reason"].as_str().map(str::to_owned));
        for count in ["attempt", "restarts", "disruptions"] {
            words.extend(common[count].as_u64().map(|number| format!("{count}={number}")));
        }
        if self.cluster.pods_created > 0 {
            words.push(format!("created={}", self.cluster.pods_created));
        }
        words.join(" ")
    }
}
