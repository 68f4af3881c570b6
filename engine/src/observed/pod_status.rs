//! What a pod's spec and status mean.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use trainyard_api::common::keys::AGENT_CONTAINER;

use super::Condition;
use super::api_pod::{ApiPod, Container, ContainerState, Spec, StateDetail, Status};
use super::metadata::OwnAnnotations;
use super::pod::{Deletion, Disruption, End, Exit, Pod, PodPhase, PodSet, Stamps, Trouble};
use crate::text::{capped, tail};

/// The kubelet's reason for a container that it has no record of, as when the pod is deleted before it starts.
const NEVER_SEEN: &str = "ContainerStatusUnknown";
/// The reasons for which a kubelet ends a pod that has started, through no fault of the pod's.
const NODE_REASONS: [&str; 11] = [
    "Shutdown",
    "NodeShutdown",
    "Terminated",
    "NodeLost",
    "Preempting",
    "NodeAffinity",
    "NodePorts",
    "TaintToleration",
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "SMTAlignmentError",
];
/// The reasons for which a kubelet ends or rejects a pod that would fare no better on another node.
const POD_REASONS: [&str; 5] =
    ["DeadlineExceeded", "SysctlForbidden", "AppArmor", "PodOSNotSupported", "InitContainerRestartPolicyForbidden"];

impl From<&ApiPod<'_>> for Pod {
    /// Given only its metadata, as in the reply to a create, this is a pod that has just been created.
    fn from(ApiPod { metadata, spec, status }: &ApiPod<'_>) -> Self {
        let no_annotations = OwnAnnotations::default();
        let annotations = metadata.annotations.as_ref().unwrap_or(&no_annotations);
        let number = |text: &Option<String>| text.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0);
        let deletion = metadata.deletion_timestamp.as_ref().map(|deadline| {
            let grace = Duration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0).into());
            Deletion { began: deadline.0.checked_sub(grace).unwrap_or(deadline.0), deadline: deadline.0 }
        });
        let view = PodView { spec, status, own: annotations.containers.as_deref() };
        let (end, disruption) = (view.end(), view.disruption());
        let stopped = spec.active_deadline_seconds == Some(1);
        let disturbed = deletion.is_some() || disruption.is_some();
        // A pod that was told to stop exits 0 if it checkpoints on SIGTERM.
        let cut_short = stopped && matches!(end, Some(End::Succeeded(_)));
        Self {
            uid: metadata.uid.to_string(),
            version: metadata.version(),
            stamps: Stamps {
                pod_set: PodSet(number(&annotations.attempt)),
                incarnation: number(&annotations.incarnation),
                fingerprint: metadata.fingerprint(),
            },
            created: metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            phase: status.phase,
            ready: view.is_ready(),
            started: view.has_started(),
            started_at: view.started_at().map(|time| time.0),
            running_since: view.running_since().map(|time| time.0),
            restarts: view.own_containers().map(|(it, _)| it.restart_count).fold(0, u32::saturating_add),
            last_crash: view.last_crash().map(Box::new),
            ended_undisturbed: end.is_some() && !disturbed && !cut_short,
            disturbed_while_running: disturbed && !view.has_exit(),
            ignored_fields: annotations.ignored_fields.as_deref().map(|fields| capped(fields).into()),
            trouble: if end.is_none() { view.trouble().map(Box::new) } else { None },
            node_is_silent: view.node_is_silent(),
            grace: spec.termination_grace_period_seconds.max(0).try_into().unwrap_or(u32::MAX),
            stopped,
            end,
            disruption: disruption.map(Box::new),
            deletion,
            node: spec.node_name.clone(),
            half_deleted: metadata.is_out_of_grace() && metadata.finalizers.is_none(),
            dismissed: false,
            out_of_sight: false,
            unstamped: false,
            has_agent: view.own.is_some_and(|names| names.split(',').any(|name| name == AGENT_CONTAINER)),
            agent_attempt: None,
            gone: false,
        }
    }
}

/// A pod, for asking questions about.
#[derive(Clone, Copy)]
struct PodView<'a> {
    spec: &'a Spec,
    status: &'a Status,
    /// The names of the template's containers, the main one first. Without the list, no container counts as injected.
    own: Option<&'a str>,
}

impl<'a> PodView<'a> {
    fn is_own(self, container: &Container) -> bool {
        self.own.is_none_or(|names| names.split(',').any(|name| name == container.name))
    }

    /// Every container, with whether it is an init container.
    fn all_containers(self) -> impl Iterator<Item = (&'a Container, bool)> {
        let init = self.status.init_containers.iter().map(|container| (container, true));
        init.chain(self.status.containers.iter().map(|container| (container, false)))
    }

    fn own_containers(self) -> impl Iterator<Item = (&'a Container, bool)> {
        self.all_containers().filter(move |(container, _)| self.is_own(container) && !self.is_sidecar(container))
    }

    /// Whether it is a native sidecar, which the kubelet restarts whatever the pod's policy, and which is not the work.
    fn is_sidecar(self, container: &Container) -> bool {
        self.spec.init_containers.iter().any(|init| init.name == container.name && init.restart_policy == "Always")
    }

    fn has_exit(self) -> bool {
        self.status.containers.iter().any(|container| self.is_own(container) && self.for_good(container).is_some())
    }

    fn condition(self, type_: &str, status: &str) -> Option<&'a Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == type_ && condition.status == status)
    }

    fn is_ready(self) -> bool {
        let containers = &self.status.containers;
        match self.status.conditions.iter().find(|condition| condition.type_ == "Ready") {
            Some(ready) => ready.status == "True",
            None => !containers.is_empty() && containers.iter().all(|container| container.ready),
        }
    }

    fn has_started(self) -> bool {
        let ran = |state: &ContainerState| {
            state.running.is_some() || state.terminated.as_ref().is_some_and(|it| it.reason != NEVER_SEEN)
        };
        matches!(self.status.phase, PodPhase::Running | PodPhase::Succeeded)
            || self.status.containers.iter().any(|it| self.is_own(it) && (ran(&it.state) || ran(&it.last_state)))
    }

    fn started_at(self) -> Option<&'a Time> {
        let own = self.status.containers.iter().filter(|container| self.is_own(container));
        let runs = own.flat_map(|it| [&it.state.running, &it.state.terminated, &it.last_state.terminated]).flatten();
        // A container that could not be started reports the epoch.
        runs.filter_map(|run| run.started_at.as_ref()).filter(|time| time.0.as_second() > 0).min()
    }

    fn running_since(self) -> Option<&'a Time> {
        let own = self.status.containers.iter().filter(|container| self.is_own(container));
        own.filter_map(|container| container.state.running.as_ref()?.started_at.as_ref()).max()
    }

    /// How a regular container ended, if the kubelet will not start it again.
    fn for_good(self, container: &'a Container) -> Option<&'a StateDetail> {
        container.state.terminated.as_ref().filter(|exit| match self.spec.restart_policy.as_str() {
            _ if matches!(self.status.phase, PodPhase::Succeeded | PodPhase::Failed) => true,
            "Never" => true,
            "OnFailure" => exit.exit_code == 0,
            _ => false,
        })
    }

    fn end(self) -> Option<End> {
        let status = self.status;
        let own = || status.containers.iter().filter(|container| self.is_own(container));
        let all_exited = own().next().is_some() && own().all(|container| self.for_good(container).is_some());
        // The phase comes with the reason for an eviction, so it is waited for unless something holds it back.
        let held_back = status.containers.iter().any(|it| !self.is_own(it) && self.for_good(it).is_none());
        if !(matches!(status.phase, PodPhase::Succeeded | PodPhase::Failed) || (all_exited && held_back)) {
            return None;
        }
        let last_exit =
            own().filter_map(|it| it.state.terminated.as_ref()?.finished_at.as_ref()).map(|time| time.0).max();
        let exit = self.first_failure();
        let by_the_kubelet = status.phase == PodPhase::Failed && !status.reason.is_empty();
        Some(match exit {
            None if !by_the_kubelet && (all_exited || status.phase == PodPhase::Succeeded) => End::Succeeded(last_exit),
            Some(exit) if !by_the_kubelet || exit.reason == "OOMKilled" => End::Failed(Box::new(exit)),
            exit => End::Failed(Box::new(Exit {
                reason: capped(&status.reason),
                message: capped(&status.message),
                ..exit.unwrap_or_else(|| Exit { at: last_exit, ..Exit::default() })
            })),
        })
    }

    /// The main container's failure, else the earliest. An init container's counts if it kept the rest from starting.
    fn first_failure(self) -> Option<Exit> {
        let main = self.own.and_then(|names| names.split(',').next());
        let started = self.has_started();
        let candidates = self
            .all_containers()
            .filter(|(it, init)| if *init { !started && !self.is_sidecar(it) } else { self.is_own(it) });
        let failures =
            candidates.filter_map(|(it, init)| Some((it, failure(it, it.state.terminated.as_ref()?, init)?)));
        let order = |(it, exit): &(&Container, Exit)| (exit.reason == NEVER_SEEN, main != Some(&it.name), exit.at);
        failures.min_by_key(order).map(|(_, exit)| exit)
    }

    fn last_crash(self) -> Option<Exit> {
        let crashes = self.own_containers().filter_map(|(container, init)| {
            let awaits_restart = !init && self.for_good(container).is_none();
            let exit = if awaits_restart { container.state.terminated.as_ref() } else { None };
            failure(container, exit.or(container.last_state.terminated.as_ref())?, init)
                .filter(|exit| exit.reason != NEVER_SEEN)
        });
        crashes.max_by_key(|exit| exit.at)
    }

    fn disruption(self) -> Option<Disruption> {
        let status = self.status;
        let own_fault = status.message.contains("exceed") && status.message.contains("limit");
        let by_node = match status.reason.as_str() {
            // The kubelet also evicts a pod for going over its own storage limit.
            "Evicted" => !own_fault,
            "" => false,
            reason if POD_REASONS.contains(&reason) => false,
            reason if NODE_REASONS.contains(&reason) || reason.starts_with("OutOf") => true,
            // Kubelets keep gaining reasons to reject a pod, so a rejection is known by when it comes.
            _ => status.phase == PodPhase::Failed && (!self.has_started() || status.message.contains("was rejected")),
        };
        if by_node {
            return Some(Disruption { reason: capped(&status.reason), message: capped(&status.message), began: None });
        }
        let notice = self.condition("DisruptionTarget", "True")?;
        let began = if notice.reason == "TerminationByKubelet" { None } else { notice.last_transition_time.as_ref() };
        let reason = if notice.reason.is_empty() { "Disrupted" } else { &notice.reason };
        Some(Disruption { reason: capped(reason), message: capped(&notice.message), began: began.map(|time| time.0) })
    }

    /// The node controller turns Ready off and leaves the rest, where a kubelet would give its reason.
    fn node_is_silent(self) -> bool {
        let containers = &self.status.containers;
        self.condition("Ready", "False").is_some_and(|ready| matches!(ready.reason.as_str(), "" | "NodeNotReady"))
            && !containers.is_empty()
            && containers.iter().all(|container| container.ready)
    }

    fn trouble(self) -> Option<Trouble> {
        if let Some(unscheduled) = self.condition("PodScheduled", "False")
            && self.spec.node_name.is_empty()
        {
            return Some(Trouble::new(&unscheduled.reason, &unscheduled.message));
        }
        let mut waits = self.all_containers().filter_map(|(container, _)| {
            let wait = container.state.waiting.as_ref()?;
            let sidecar_crashed = self.is_sidecar(container) && wait.reason == Trouble::CRASH_LOOP;
            (!sidecar_crashed).then_some((container, wait))
        });
        let stuck = waits.find(|(_, it)| !matches!(it.reason.as_str(), "" | Trouble::CREATING | "PodInitializing"));
        if let Some((_, wait)) = stuck.filter(|(container, _)| container.name == AGENT_CONTAINER) {
            return Some(Trouble::new(Trouble::AGENT_UNAVAILABLE, &format!("{}: {}", wait.reason, wait.message)));
        }
        let stuck = stuck.map(|(_, wait)| wait);
        let between_tries = self.own_containers().any(|(it, _)| {
            it.restart_count > 0 && it.state.terminated.as_ref().is_some_and(|exit| exit.exit_code != 0)
        });
        let looping = stuck.map_or(between_tries, |wait| wait.reason == Trouble::CRASH_LOOP);
        if let Some(crash) = self.last_crash()
            && looping
        {
            return Some(Trouble::crash_loop(&crash));
        }
        if let Some(wait) = stuck {
            return Some(Trouble::new(&wait.reason, &wait.message));
        }
        let lesser = self.lingering_containers().or_else(|| self.crashed_sidecar());
        if lesser.is_some() || self.status.phase != PodPhase::Pending {
            return lesser;
        }
        let busy = self.status.init_containers.iter().find(|it| it.state.running.is_some() && !it.ready);
        match (busy, self.spec.scheduler_name.as_str()) {
            (Some(init), _) => Some(Trouble::new("Initializing", &format!("init container {} is running", init.name))),
            _ if self.condition("PodReadyToStartContainers", "True").is_some() => Some(Trouble::new("Starting", "")),
            _ if !self.spec.node_name.is_empty() || !self.status.containers.is_empty() => {
                Some(Trouble::new(Trouble::CREATING, ""))
            }
            (None, "" | "default-scheduler") => None,
            (None, scheduler) => {
                Some(Trouble::new("Unscheduled", &format!("the scheduler {scheduler} has not taken it")))
            }
        }
    }

    /// The template's containers that keep the pod running after its main one has exited, or another has failed.
    fn lingering_containers(self) -> Option<Trouble> {
        let own = || self.status.containers.iter().filter(|container| self.is_own(container));
        let running: Vec<_> = own().filter(|it| it.state.running.is_some()).map(|it| it.name.as_str()).collect();
        if running.is_empty() {
            return None;
        }
        let remedy = format!(
            "make {} exit, or move it to initContainers with restartPolicy: Always, as a native sidecar",
            running.join(" and ")
        );
        if let Some(exit) = self.first_failure()
            && self.spec.restart_policy == "Never"
        {
            let sentence = |exit: &str| format!("its other containers still run after {exit}; {remedy}");
            return Some(Trouble::after_exit(Trouble::CONTAINER_FAILED, &exit, sentence));
        }
        let main = self.own?.split(',').next()?;
        own().find(|container| container.name == main).and_then(|container| self.for_good(container))?;
        let message = format!("{main} has exited 0, and the pod runs on; {remedy}");
        Some(Trouble::new("ContainerStillRunning", &message))
    }

    fn crashed_sidecar(self) -> Option<Trouble> {
        let mut sidecars = self.status.init_containers.iter().filter(|container| self.is_sidecar(container));
        sidecars.find_map(|sidecar| {
            let exit = failure(sidecar, sidecar.last_state.terminated.as_ref()?, true)?;
            let sentence = |exit: &str| format!("sidecar {} was restarted after {exit}", sidecar.name);
            Some(Trouble::after_exit(Trouble::SIDECAR_CRASHED, &exit, sentence))
        })
    }
}

fn failure(container: &Container, exit: &StateDetail, in_init: bool) -> Option<Exit> {
    (exit.exit_code != 0).then(|| Exit {
        code: Some(exit.exit_code),
        container: container.name.clone(),
        was_restarted: container.state.running.is_some(),
        in_init,
        reason: capped(&exit.reason),
        message: tail(&exit.message),
        ran: run_time(exit).unwrap_or_default(),
        at: exit.finished_at.as_ref().map(|time| time.0),
    })
}

fn run_time(exit: &StateDetail) -> Option<Duration> {
    // A container that could not be started reports the epoch.
    let started = exit.started_at.as_ref().filter(|time| time.0.as_second() > 0)?;
    exit.finished_at.as_ref()?.0.duration_since(started.0).try_into().ok()
}
