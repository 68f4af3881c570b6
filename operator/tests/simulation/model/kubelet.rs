//! What nodes, and those who take pods away, do to a pod. Each pod has a node of its own, named after its UID.

use serde_json::{Value, json};
use trainyard_engine::resource::{NODE, POD, POD_GROUPS};

use super::life::State;
use super::store::time;
use super::{Actor, Cluster, Life, Node, Process, owner_of};
use crate::spec::{MISSING_IMAGE, NATIVE_SIDECAR};

impl Cluster {
    pub fn disturb(&mut self, uid: &str, by: Actor) {
        if let Some(life) = self.lives.iter_mut().find(|life| life.uid == uid) {
            life.disturbed.get_or_insert((by, self.store.clock.second()));
            life.was_touched_by_others |= by == Actor::Other;
        }
    }

    /// Does the next thing that happens to a pod by itself, and tells whether there is one.
    pub fn advance(&mut self, pod: usize) -> bool {
        let has_no_room = self.gang_is_broken(&self.lives[pod].job);
        let (life, second) = (&mut self.lives[pod], self.store.clock.second());
        let Some(object) = self.store.get(POD, &life.name).filter(|_| !life.gone) else { return false };
        let deleted = object["metadata"]["deletionTimestamp"].is_string();
        let is_up = life.state.sidecar_runs || life.may_run();
        match (life.node, life.state.process) {
            (Node::Silent, _) => self.notice_silence(pod),
            (Node::Unreachable, _) if deleted => return false,
            (Node::Unreachable, _) => self.evict(pod, "DeletionByTaintManager"),
            _ if life.state != life.reported => self.report(pod),
            _ if (deleted || life.told_to_stop) && is_up => {
                life.disturbed.get_or_insert((Actor::Operator, second));
                life.kill(second, (!deleted).then_some("DeadlineExceeded"));
                self.report(pod);
            }
            _ if deleted => self.store.delete(POD, &life.name, true),
            (_, Process::Unplaced) if has_no_room => {
                let condition = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
                return self.store.update(POD, &life.name, |pod| set_condition(pod, condition));
            }
            (_, Process::Unplaced) => {
                life.state.process = Process::Placed;
                self.store.create(NODE, json!({ "metadata": { "name": life.uid } }));
                self.report(pod);
            }
            (_, Process::Placed) if life.image != MISSING_IMAGE => {
                life.state =
                    State { process: Process::Running, started: true, sidecar_runs: life.has_sidecar, ..life.state };
                life.state.running_since = second;
                self.report(pod);
            }
            _ => return false,
        }
        true
    }

    pub fn exit(&mut self, pod: usize, code: i32) {
        let (life, second) = (&mut self.lives[pod], self.store.clock.second());
        let undisturbed = life.disturbed.is_none();
        life.own_exits.extend(undisturbed.then_some(code));
        if undisturbed && (life.restart_policy == "Always" || (life.restart_policy == "OnFailure" && code != 0)) {
            life.state.restarts += 1;
            life.state.running_since = second;
            life.state.last_exit = Some((code, second));
        } else {
            life.state.process = Process::Exited { code, second };
        }
    }

    pub fn crash_native_sidecar(&mut self, pod: usize, code: i32) {
        let state = &mut self.lives[pod].state;
        state.native_sidecar_restarts += 1;
        state.native_sidecar_exit = Some((code, self.store.clock.second()));
        self.report(pod);
    }

    pub fn remove_label(&mut self, pod: usize) {
        let Life { name, label: (key, _), .. } = &self.lives[pod];
        self.store.remove_label(name, key);
    }

    pub fn restore_label(&mut self, pod: usize) {
        if let Life { name, label: (key, value), unlabelled: true, gone: false, .. } = &self.lives[pod] {
            self.store.update(POD, name, |pod| pod["metadata"]["labels"][key] = json!(value));
        }
    }

    pub fn delete(&mut self, pod: usize, force: bool) {
        let Life { uid, name, .. } = self.lives[pod].clone();
        self.disturb(&uid, Actor::Other);
        self.store.delete(POD, &name, force);
    }

    pub fn evict(&mut self, pod: usize, reason: &str) {
        let second = self.store.clock.second();
        // Whole seconds cannot show that the operator came first.
        self.lives[pod].disturbed.take_if(|disturbed| *disturbed == (Actor::Operator, second));
        self.disturb(&self.lives[pod].uid.clone(), Actor::Other);
        let since = time(second);
        let notice =
            json!({ "type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": since });
        self.store.update(POD, &self.lives[pod].name, |object| {
            let conditions = object["status"]["conditions"].as_array();
            if conditions.is_none_or(|all| all.iter().all(|it| it["type"] != "DisruptionTarget")) {
                set_condition(object, notice);
            }
        });
        self.delete(pod, false);
    }

    /// The kubelet ends the pod, and leaves the object.
    pub fn press_out(&mut self, pod: usize) {
        self.disturb(&self.lives[pod].uid.clone(), Actor::Other);
        let life = &mut self.lives[pod];
        life.kill(self.store.clock.second(), Some(if life.state.started { "Evicted" } else { "OutOfmemory" }));
        self.report(pod);
    }

    pub fn report(&mut self, pod: usize) {
        let life = &mut self.lives[pod];
        life.reported = life.state;
        self.store.update(POD, &life.name, |object| describe(life, object));
    }

    /// While a job's group is Unknown, the scheduler finds no node for its pods.
    fn gang_is_broken(&self, job: &str) -> bool {
        let mut groups = POD_GROUPS.into_iter().flat_map(|api| self.store.list(api));
        groups.any(|group| owner_of(group) == Some(job) && group["status"]["phase"] == "Unknown")
    }

    fn notice_silence(&mut self, pod: usize) {
        let life = &mut self.lives[pod];
        life.node = Node::Unreachable;
        self.store.update(NODE, &life.uid, |node| set_condition(node, json!({ "type": "Ready", "status": "Unknown" })));
        self.store.update(POD, &life.name, |pod| set_condition(pod, json!({ "type": "Ready", "status": "False" })));
    }
}

impl Life {
    fn kill(&mut self, second: i64, reason: Option<&'static str>) {
        if self.may_run() {
            let code = if self.state.started { self.sigterm_code } else { 137 };
            self.state.process = Process::Exited { code, second };
        }
        (self.state.sidecar_runs, self.state.ended_for) = (false, reason);
    }
}

/// Writes a pod's status as a kubelet would, with the times of its node's clock.
fn describe(life: &Life, pod: &mut Value) {
    let State { process, started, running_since, restarts, last_exit, backs_off, sidecar_runs, ended_for, .. } =
        life.state;
    let started_at = time(running_since + life.skew);
    let terminated = |exit| terminated(life, exit);
    let ended = |exit| {
        let mut state = terminated(exit);
        if started {
            state["terminated"]["startedAt"] = started_at.clone();
        }
        state
    };
    let waiting = |reason| json!({ "waiting": { "reason": reason } });
    let (phase, state) = match process {
        Process::Placed if life.image == MISSING_IMAGE => ("Pending", waiting("ImagePullBackOff")),
        Process::Unplaced | Process::Placed => ("Pending", waiting("ContainerCreating")),
        Process::Running if backs_off => ("Running", waiting("CrashLoopBackOff")),
        Process::Running => ("Running", json!({ "running": { "startedAt": started_at } })),
        Process::Exited { code, second } if sidecar_runs => ("Running", ended((code, second))),
        Process::Exited { code: 0, second } if ended_for.is_none() => ("Succeeded", ended((0, second))),
        Process::Exited { code, second } => ("Failed", ended((code, second))),
    };
    let ready = process == Process::Running && !backs_off;
    let mut containers = vec![json!({
        "name": pod["spec"]["containers"][0]["name"],
        "ready": ready,
        "restartCount": restarts,
        "state": state,
        "lastState": last_exit.map_or(json!({}), terminated),
    })];
    if life.has_sidecar && started {
        let state = if sidecar_runs { json!({ "running": {} }) } else { json!({ "terminated": { "exitCode": 0 } }) };
        containers.push(json!({ "name": "mesh", "ready": sidecar_runs, "state": state }));
    }
    pod["spec"]["nodeName"] = json!(life.uid);
    let status = &mut pod["status"];
    status["phase"] = json!(phase);
    status["reason"] = json!(ended_for.unwrap_or_default());
    status["containerStatuses"] = json!(containers);
    if life.has_native_sidecar && started {
        status["initContainerStatuses"] = json!([native_sidecar(life)]);
    }
    let (status, reason) = if ready { ("True", "") } else { ("False", "ContainersNotReady") };
    set_condition(pod, json!({ "type": "Ready", "status": status, "reason": reason }));
}

/// It runs for as long as any other container does, and then gets SIGTERM.
fn native_sidecar(life: &Life) -> Value {
    let state = match life.state.process {
        Process::Exited { second, .. } if !life.state.sidecar_runs => terminated(life, (143, second)),
        _ => json!({ "running": {} }),
    };
    json!({
        "name": NATIVE_SIDECAR,
        "ready": state["running"].is_object(),
        "started": state["running"].is_object(),
        "restartCount": life.state.native_sidecar_restarts,
        "state": state,
        "lastState": life.state.native_sidecar_exit.map_or(json!({}), |exit| terminated(life, exit)),
    })
}

fn terminated(life: &Life, (code, second): (i32, i64)) -> Value {
    let reason = match code {
        _ if !life.state.started => {
            return json!({ "terminated": { "exitCode": code, "reason": "ContainerStatusUnknown" } });
        }
        0 => "Completed",
        137 => "OOMKilled",
        _ => "Error",
    };
    json!({ "terminated": { "exitCode": code, "reason": reason, "finishedAt": time(second + life.skew) } })
}

fn set_condition(object: &mut Value, condition: Value) {
    let conditions = &mut object["status"]["conditions"];
    let others = conditions.as_array().into_iter().flatten().filter(|it| it["type"] != condition["type"]);
    let mut all: Vec<_> = others.cloned().collect();
    all.push(condition);
    *conditions = json!(all);
}
