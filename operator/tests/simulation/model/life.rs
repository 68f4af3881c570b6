//! The truth about one pod, and how much of it the API server shows.

use serde_json::Value;
use trainyard_api::common::keys;
use trainyard_engine::kinds::Kind;

use super::sight::{Sight, Verdict};
use super::store::{Moment, Update, owner_of, text};

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Process {
    #[default]
    Unplaced,
    Placed,
    Running,
    Exited {
        code: i32,
        second: i64,
    },
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Node {
    #[default]
    Up,
    Silent,
    /// The control plane has noticed the silence.
    Unreachable,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Actor {
    Operator,
    Other,
}

/// What the node knows of a pod, and tells the API server sooner or later.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct State {
    pub process: Process,
    pub started: bool,
    /// The second in which its process last started.
    pub running_since: i64,
    pub restarts: u32,
    /// The code and second of the last exit that the kubelet answered with a restart.
    pub last_exit: Option<(i32, i64)>,
    /// Whether it is in `CrashLoopBackOff` for good.
    pub backs_off: bool,
    /// Whether the container that a webhook injected runs.
    pub sidecar_runs: bool,
    pub native_sidecar_restarts: u32,
    /// The code and second of the native sidecar's last crash.
    pub native_sidecar_exit: Option<(i32, i64)>,
    /// The pod's `status.reason`, if the kubelet ended it.
    pub ended_for: Option<&'static str>,
}

/// When the API server first showed each stage of a pod's life.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shown {
    pub bound: Option<Moment>,
    pub started: Option<Moment>,
    pub exited: Option<Moment>,
    pub gone: Option<Moment>,
}

/// All its times are by the true clock.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts")]
pub struct Life {
    pub uid: String,
    pub name: String,
    /// Its job's UID.
    pub job: String,
    /// The `kind` of its job.
    pub job_kind: &'static str,
    /// The key and value of the label by which the operator watches it.
    pub label: (&'static str, String),
    pub created: i64,
    /// How many seconds its node's clock is ahead.
    pub skew: i64,
    pub attempt: u32,
    pub incarnation: u32,
    pub image: String,
    pub restart_policy: String,
    pub has_sidecar: bool,
    /// Whether anyone but the operator has disturbed it, even after the operator had.
    pub was_touched_by_others: bool,
    pub has_native_sidecar: bool,
    pub sigterm_code: i32,
    pub node: Node,
    pub state: State,
    pub reported: State,
    pub shown: Shown,
    /// Who first began to take it away, and in which second.
    pub disturbed: Option<(Actor, i64)>,
    /// The codes with which its process exited by itself, restarts in place included.
    pub own_exits: Vec<i32>,
    pub told_to_stop: bool,
    /// Whether it lacks its label now.
    pub unlabelled: bool,
    /// Whether it has ever lacked it.
    pub lost_its_label: bool,
    pub gone: bool,
}

impl Life {
    pub fn new(uid: String, pod: &Value, created: i64, skew: i64) -> Self {
        let owner = |field: &str| pod["metadata"]["ownerReferences"][0][field].as_str().unwrap();
        let kind = Kind::find(owner("apiVersion"), owner("kind")).unwrap();
        let number = |key| pod["metadata"]["annotations"][key].as_str().map_or(0, |text| text.parse().unwrap());
        Self {
            uid,
            name: text(pod, "name").to_owned(),
            job: owner_of(pod).unwrap_or_default().to_owned(),
            job_kind: kind.resource.kind,
            label: (
                kind.behaviour.watch_label,
                pod["metadata"]["labels"][kind.behaviour.watch_label].as_str().unwrap().to_owned(),
            ),
            created,
            skew,
            has_native_sidecar: pod["spec"]["initContainers"][0]["restartPolicy"] == "Always",
            attempt: number(keys::ATTEMPT_ANNOTATION),
            incarnation: number(keys::INCARNATION_ANNOTATION),
            image: pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default().to_owned(),
            restart_policy: pod["spec"]["restartPolicy"].as_str().unwrap_or("Always").to_owned(),
            ..Self::default()
        }
    }

    /// Takes note of a change to its object on the API server.
    pub fn follow(&mut self, update: &Update, now: Moment) {
        self.gone |= update.deleted && !update.unlabelled;
        self.unlabelled = update.unlabelled || update.object["metadata"]["labels"][self.label.0].is_null();
        self.lost_its_label |= self.unlabelled;
        let Shown { bound, started, exited, gone } = &mut self.shown;
        for (moment, has_come) in [
            (bound, self.reported.process != Process::Unplaced),
            (started, self.reported.started),
            (exited, matches!(self.reported.process, Process::Exited { .. })),
            (gone, self.gone),
        ] {
            if has_come {
                moment.get_or_insert(now);
            }
        }
    }

    pub fn may_run(&self) -> bool {
        !self.gone && !matches!(self.state.process, Process::Exited { .. })
    }

    pub fn is_running(&self) -> bool {
        !self.gone && self.state.process == Process::Running
    }

    pub fn has_succeeded(&self) -> bool {
        self.restart_policy != "Always" && self.own_exits.last() == Some(&0)
    }

    pub fn has_failed(&self) -> bool {
        self.restart_policy == "Never" && self.own_exits.last().is_some_and(|&code| code != 0)
    }

    /// The code of an exit on SIGTERM that a clock which is behind dates before the signal.
    pub fn backdated_exit(&self) -> Option<i32> {
        let (Process::Exited { code, second }, (_, since)) = (self.state.process, self.disturbed?) else { return None };
        (self.skew < 0 && self.state.started && second + self.skew <= since).then_some(code)
    }

    pub fn may_seem_failed(&self) -> bool {
        self.has_failed() || self.backdated_exit().is_some_and(|code| code != 0)
    }

    /// The earliest second that any clock gives for its failure or for its being taken.
    pub fn first_sign_of_harm(&self) -> Option<i64> {
        let exit = match self.state.process {
            Process::Exited { second, .. } if self.has_failed() || self.was_taken() => Some(second + self.skew.min(0)),
            _ => None,
        };
        let taken = self.disturbed.filter(|_| self.was_taken()).map(|(_, second)| second);
        exit.into_iter().chain(taken).min()
    }

    pub fn is_on_its_way_out(&self) -> bool {
        self.disturbed.is_some() || self.told_to_stop
    }

    /// Whether its process exited with this code by itself, or so soon after being disturbed that seconds cannot tell.
    pub fn may_have_chosen(&self, code: i32) -> bool {
        let at_once = |(_, second)| self.state.process == Process::Exited { code, second };
        self.own_exits.contains(&code) || self.disturbed.is_some_and(at_once) || self.backdated_exit() == Some(code)
    }

    /// Whether the cluster, or a person, has taken it.
    pub fn was_taken(&self) -> bool {
        self.node != Node::Up || self.disturbed.is_some_and(|(by, _)| by == Actor::Other)
    }

    /// What its present state on the API server proves. Times there have whole seconds.
    pub fn sight(&self) -> Sight {
        let State { process, started, restarts, .. } = self.reported;
        let disturbed = self.disturbed.is_some();
        let Process::Exited { code, second } = process else {
            return Sight {
                started,
                restarts,
                disturbed,
                verdict: disturbed.then_some(Verdict::Lost),
                ..Sight::default()
            };
        };
        let verdict_at = |second: i64| match self.disturbed {
            Some((_, since)) if since <= second || !started => Some(Verdict::Lost),
            _ if code == 0 => Some(Verdict::Succeeded),
            _ => Some(Verdict::Failed(code)),
        };
        let (verdict, apparent) = (verdict_at(second), verdict_at(second + self.skew));
        Sight {
            started,
            restarts,
            disturbed,
            verdict,
            apparent,
            doubtful: disturbed && self.skew != 0,
            ..Sight::default()
        }
    }
}
