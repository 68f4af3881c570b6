//! Step two of a pass: the writes that bring the cluster in line with a status.

use std::time::Duration;

use trainyard_api::common::{JobStatus, Phase};

use super::blueprint::{Cleanup, Companion, Lifetime, LivePod, Membership, Purpose, UpdatePolicy};
use super::clock::after;
use super::pod::Fate;
use super::resource::{POD, Resource, SERVICE};
use super::roll::{Member, Team, has_ended};
use super::{Group, NewReplica, Object, Pod, Removal, RemovalMode, Scene, Trouble, Work, refusal, render};

/// The most pods made, and the most objects removed, in one pass, so that a huge job still notices a change.
const MOST_PER_PASS: usize = 500;
/// How long after its grace period a pod may take to go before that is worth a word.
const TERMINATION_SLACK: Duration = Duration::from_secs(5);

pub fn work(scene: Scene<'_>, status: &JobStatus) -> Work {
    let expired =
        status.completion_time.as_ref().zip(scene.blueprint.policy.ttl).filter(|_| !scene.blueprint.policy.suspend);
    if expired.is_some_and(|(ended, ttl)| is_finished(status) && scene.clock.elapsed(ended.0, ttl).is_some()) {
        return Work { delete_job: true, ..Work::default() };
    }
    let mut work = wanted_work(scene, status);
    refusal::postpone_refused(scene, &mut work);
    work.removals.truncate(MOST_PER_PASS);
    work.replicas.truncate(MOST_PER_PASS);
    work.strayed_pods.truncate(MOST_PER_PASS);
    work
}

fn wanted_work(scene: Scene<'_>, status: &JobStatus) -> Work {
    let strayed = scene.roll.pods().filter(|(_, pod)| pod.out_of_sight || (pod.unstamped && !pod.is_leaving()));
    let mut work = Work { strayed_pods: strayed.map(|(name, _)| name.to_owned()).collect(), ..Work::default() };
    remove_requests(scene, status, &mut work);
    remove_pods(scene, status, &mut work);
    let companions = scene.blueprint.parts.companions(&membership(scene, status));
    remove_objects(scene, status, &companions, &mut work);
    if scene.roll.frozen && is_live(status) {
        return work;
    }
    let builds = is_live(status) && scene.blueprint.obstacle.is_none();
    for companion in companions {
        let UpdatePolicy::Owned(fields) = companion.update_policy else { continue };
        let existing = scene.observed.owned.object(companion.resource, &companion.name);
        let outdated = |object: &Object| {
            !fields.is_empty() && object.fingerprint != Some(render::companion_fingerprint(&companion))
        };
        // One without a fingerprint is another operator's work. Trying to make it leads to its adoption.
        match existing.filter(|object| object.fingerprint.is_some() || object.leaving) {
            None if builds => work.companions.push(companion),
            Some(object) if !object.leaving && is_wanted(&companion, status) && outdated(object) => {
                work.updates.push((companion, object.uid.clone()));
            }
            _ => {}
        }
    }
    if builds {
        work.replicas = missing_replicas(scene, status);
        add_unwatched_companions(scene, status, &mut work);
    }
    work
}

fn is_finished(status: &JobStatus) -> bool {
    status.phase.is_some_and(Phase::is_finished)
}

fn is_live(status: &JobStatus) -> bool {
    !is_finished(status) && status.phase != Some(Phase::Suspended)
}

fn is_wanted(companion: &Companion, status: &JobStatus) -> bool {
    companion.lifetime == Lifetime::Job || is_live(status)
}

/// Whether the cluster, the gang and the retry delay let pods be made.
pub fn may_make_pods(scene: Scene<'_>, status: &JobStatus) -> bool {
    scene.blueprint.obstacle.is_none()
        && !scene.roll.frozen
        && !status.ledger.incident_open
        && is_admitted(scene, status)
        && !awaits_retry(scene, status)
}

pub fn awaits_retry(scene: Scene<'_>, status: &JobStatus) -> bool {
    status.ledger.retry.as_ref().is_some_and(|retry| !scene.clock.reached(retry.not_before.0))
}

/// The job's PodGroup.
pub fn group(scene: Scene<'_>) -> Option<&Object> {
    let gang = scene.blueprint.gang.as_ref()?;
    scene.observed.owned.object(gang.resource, &gang.name).filter(|object| !object.leaving)
}

fn group_state(scene: Scene<'_>) -> Option<&Group> {
    group(scene)?.group.as_deref()
}

pub fn is_admitted(scene: Scene<'_>, status: &JobStatus) -> bool {
    scene.blueprint.gang.as_ref().is_none_or(|gang| !gang.needs_admission)
        || (group_state(scene).is_some_and(|group| !group.is_queued()) && !must_queue_again(scene, status))
}

/// A group also turns Unknown when a pod that has finished is deleted, which breaks nothing.
pub fn gang_broke(scene: Scene<'_>, status: &JobStatus) -> bool {
    is_group_unknown(scene) && awaits_a_place(scene, status)
}

pub fn awaits_a_place(scene: Scene<'_>, status: &JobStatus) -> bool {
    scene.roll.current(status).any(|(_, member)| member.pod.fate() == Fate::Waiting && member.pod.node.is_empty())
}

fn is_group_unknown(scene: Scene<'_>) -> bool {
    group_state(scene).is_some_and(Group::is_broken)
}

/// A broken gang gets a new group for its next attempt. After any other restart the job keeps its place.
fn must_queue_again(scene: Scene<'_>, status: &JobStatus) -> bool {
    is_group_unknown(scene) && status.attempt > 0 && status.ledger.attempt_start_time.is_none()
}

/// Whether a pod is still there well after its grace period.
pub fn is_overdue(scene: Scene<'_>, pod: &Pod) -> bool {
    !pod.gone && pod.deletion.is_some_and(|deletion| scene.clock.reached(after(deletion.deadline, TERMINATION_SLACK)))
}

/// Whether a pod is terminating on an unreachable node. Where nodes may not be read, the pod's own marks decide.
pub fn is_on_lost_node(scene: Scene<'_>, pod: &Pod) -> bool {
    pod.deletion.is_some()
        && !pod.gone
        && scene.observed.nodes.get(&pod.node).map_or(pod.node_is_silent, |reachable| !reachable)
}

fn removal(resource: &'static Resource, name: &str, uid: &str, mode: RemovalMode) -> Removal {
    Removal { resource, name: name.to_owned(), uid: uid.to_owned(), mode }
}

fn remove_requests(scene: Scene<'_>, status: &JobStatus, work: &mut Work) {
    let spent = scene.observed.requests.iter().filter(|request| {
        let for_a_namesake = request.job_uid.as_ref().is_some_and(|uid| *uid != scene.blueprint.job.uid);
        for_a_namesake || status.ledger.handled_requests.contains(&request.uid)
    });
    work.removals
        .extend(spent.map(|request| removal(request.resource, &request.name, &request.uid, RemovalMode::Delete)));
}

fn remove_pods(scene: Scene<'_>, status: &JobStatus, work: &mut Work) {
    for team in &scene.roll.teams {
        for member in team.members.iter().filter(|member| !member.pod.is_leaving()) {
            let way = if is_finished(status) {
                after_the_end(scene, team, member, status)
            } else {
                during_the_run(scene, team, member, status)
            };
            work.removals.extend(way.map(|way| removal(POD, member.name, &member.pod.uid, way)));
        }
    }
    if !scene.roll.frozen || status.phase == Some(Phase::Suspended) {
        let strays = scene.roll.strays.iter().filter(|(_, pod)| !pod.is_leaving() && !is_finished(status));
        work.removals.extend(strays.map(|(name, pod)| removal(POD, name, &pod.uid, RemovalMode::Delete)));
    }
    let halves = scene.roll.pods().filter(|(_, pod)| pod.half_deleted && !pod.dismissed && is_overdue(scene, pod));
    work.removals.extend(halves.map(|(name, pod)| removal(POD, name, &pod.uid, RemovalMode::Delete)));
    let timeout = scene.blueprint.policy.lost_node_timeout;
    for (name, pod) in scene.roll.pods().filter(|(_, pod)| !pod.node.is_empty()) {
        let Some(deletion) = pod.deletion else { continue };
        let timed_out = timeout.is_some_and(|timeout| scene.clock.elapsed(deletion.began, timeout).is_some());
        if (timed_out || pod.node_is_silent || is_overdue(scene, pod)) && !work.suspect_nodes.contains(&pod.node) {
            work.suspect_nodes.push(pod.node.clone());
        }
        // Without a grace period it has been forced already, and only a finalizer holds it.
        if deletion.deadline > deletion.began
            && is_on_lost_node(scene, pod)
            && timeout.is_some_and(|timeout| scene.clock.expired(deletion.began, timeout).is_some())
        {
            work.removals.push(removal(POD, name, &pod.uid, RemovalMode::Force));
        }
    }
}

/// A pod that has ended stays for as long as its place is not needed, so that its log can be read.
fn during_the_run(scene: Scene<'_>, team: &Team<'_>, member: &Member<'_>, status: &JobStatus) -> Option<RemovalMode> {
    let unwanted = if status.phase == Some(Phase::Suspended) {
        if scene.blueprint.policy.resume_keeps_ended && has_ended(team.status(status), member.index) {
            // An injected container would hold on to the pod's resources.
            return (member.pod.may_run() && !member.pod.stopped).then_some(RemovalMode::Stop);
        }
        true
    } else if status.ledger.incident_open {
        return during_an_incident(scene, member.pod, status);
    } else {
        team.is_written_off(member, status) && (member.pod.may_run() || !awaits_retry(scene, status))
    };
    unwanted.then_some(RemovalMode::Delete)
}

/// If the incident looks set to fail the job, its survivors are stopped, which keeps their logs. One that does not stop
/// is deleted after all, since only that shows whether its node is lost.
fn during_an_incident(scene: Scene<'_>, pod: &Pod, status: &JobStatus) -> Option<RemovalMode> {
    let policy = &scene.blueprint.policy;
    let fatal = status.failures.last().filter(|root| match root.disruption {
        true => policy.disruption_limit.is_some_and(|limit| status.disruptions >= limit),
        false => policy.backoff_limit.is_some_and(|limit| status.restarts >= limit),
    });
    let patience = Duration::from_secs(pod.grace.into()) + TERMINATION_SLACK;
    match fatal.filter(|_| pod.started && !pod.node.is_empty()) {
        _ if !pod.may_run() => None,
        Some(_) if !pod.stopped => Some(RemovalMode::Stop),
        Some(root) if scene.clock.expired(root.time.0, patience).is_none() => None,
        _ => Some(RemovalMode::Delete),
    }
}

fn after_the_end(scene: Scene<'_>, team: &Team<'_>, member: &Member<'_>, status: &JobStatus) -> Option<RemovalMode> {
    let (pod, ended) = (member.pod, status.completion_time.as_ref()?.0);
    let grace = scene.blueprint.policy.grace_after_end;
    // A job that is younger than its own end was restored from a backup, and got its status after its pods.
    let restored = scene.blueprint.job.created > ended;
    match team.role.cleanup {
        Cleanup::DeleteAll => Some(RemovalMode::Delete),
        _ if !pod.may_run() => None,
        _ if pod.end.is_none() && (restored || team.is_written_off(member, status)) => Some(RemovalMode::Delete),
        Cleanup::Keep => None,
        // Only an injected container runs, which may have results to report.
        _ if pod.end.is_some() => {
            (!pod.stopped && scene.clock.elapsed(ended, grace).is_some()).then_some(RemovalMode::Stop)
        }
        Cleanup::DeleteRunning => Some(RemovalMode::Delete),
        Cleanup::Stop => {
            let idle = team.role.purpose != Purpose::Finish || status.phase == Some(Phase::Failed);
            if pod.started {
                (!pod.stopped && (idle || crashes_again(team, member, status))).then_some(RemovalMode::Stop)
            } else {
                // In a short job, a pod may have run without its kubelet having said so yet.
                (idle || scene.clock.expired(ended, grace).is_some()).then_some(RemovalMode::Delete)
            }
        }
    }
}

/// Whether the kubelet is restarting a pod's work after the job has ended, when its peers are gone.
fn crashes_again(team: &Team<'_>, member: &Member<'_>, status: &JobStatus) -> bool {
    member.pod.restarts > team.status(status).container_restarts.get(member.index)
        || member.pod.trouble.as_ref().is_some_and(|trouble| trouble.reason == Trouble::CRASH_LOOP)
}

fn remove_objects(scene: Scene<'_>, status: &JobStatus, companions: &[Companion], work: &mut Work) {
    let requeued = group(scene).filter(|_| must_queue_again(scene, status)).map(|object| &object.uid);
    for (&resource, objects) in &scene.observed.owned.objects {
        for (name, object) in objects.iter().filter(|(_, object)| !object.leaving) {
            let unwanted = match companions.iter().find(|it| it.resource == resource && it.name == *name) {
                Some(companion) => !is_wanted(companion, status) || requeued == Some(&object.uid),
                None if scene.roll.frozen && is_live(status) => false,
                None if object.fingerprint.is_some() => true,
                None => resource == SERVICE && !is_service_wanted(scene, name, status),
            };
            if unwanted {
                work.removals.push(removal(resource, name, &object.uid, RemovalMode::Delete));
            }
        }
    }
}

fn is_service_wanted(scene: Scene<'_>, name: &str, status: &JobStatus) -> bool {
    let mut teams = scene.roll.teams.iter();
    let Some((index, team)) = teams.find_map(|team| Some((team.role.naming.index(name)?, team))) else {
        return is_finished(status);
    };
    match team.role.cleanup {
        _ if !is_finished(status) => is_live(status) && index < team.size,
        // The scale-down that ended the job.
        _ if index >= team.size && team.member(index).is_some_and(|it| team.is_written_off(&it, status)) => false,
        Cleanup::DeleteAll => false,
        Cleanup::DeleteRunning => team.member(index).is_some_and(|it| it.pod.end.is_some() && !it.pod.is_leaving()),
        Cleanup::Stop | Cleanup::Keep => true,
    }
}

fn membership<'a>(scene: Scene<'a>, status: &JobStatus) -> Membership<'a> {
    let current = scene.roll.current(status).filter(|_| is_live(status) && !status.ledger.incident_open);
    let live = current.filter_map(|(team, Member { index, name, pod })| {
        let running = pod.fate() == Fate::Running;
        (running || pod.fate() == Fate::Waiting).then_some(LivePod { role: team.id, index, name, running })
    });
    let ended =
        |team: &Team<'_>| team.status(status).completed_indexes.len() + team.status(status).failed_indexes.len();
    Membership { pods: live.collect(), ended: scene.roll.teams.iter().map(ended).collect(), entropy: None }
}

fn missing_replicas(scene: Scene<'_>, status: &JobStatus) -> Vec<NewReplica> {
    let open = status.ledger.attempt_start_time.is_some() && may_make_pods(scene, status);
    let mut missing = Vec::new();
    for team in &scene.roll.teams {
        let released = open && scene.roll.unmet(&team.role.start_after, status).is_empty();
        let replicas = team.status(status);
        let mut served = vec![!team.role.has_services; team.size as usize];
        for name in scene.observed.owned.objects.get(SERVICE).into_iter().flat_map(|services| services.keys()) {
            if let Some(has_one) = team.role.naming.index(name).and_then(|index| served.get_mut(index as usize)) {
                *has_one = true;
            }
        }
        for ((index, member), served) in team.places().zip(served) {
            let vacant = member.is_none_or(|member| member.pod.gone);
            let pod = released && vacant && !has_ended(replicas, index);
            let service = !served && (pod || !vacant);
            if pod || service {
                missing.push(NewReplica { role: team.id, index, service, pod });
            }
        }
    }
    missing
}

/// These are not watched, so they are offered whenever pods are made, and when a pod cannot mount its volumes.
fn add_unwatched_companions(scene: Scene<'_>, status: &JobStatus, work: &mut Work) {
    let makes_pods = work.replicas.iter().any(|replica| replica.pod);
    let waiting = scene.roll.pods().filter(|(_, pod)| pod.fate() == Fate::Waiting);
    let complaints: Vec<_> = waiting.filter_map(|(_, pod)| scene.observed.notices.get(&pod.uid)).collect();
    if makes_pods || !complaints.is_empty() {
        let missed = |name: &str| complaints.iter().any(|it| it.message.contains(&format!("\"{name}\" not found")));
        let membership = Membership { entropy: Some(scene.observed.entropy), ..membership(scene, status) };
        let all = scene.blueprint.parts.companions(&membership).into_iter();
        work.companions
            .extend(all.filter(|it| it.update_policy == UpdatePolicy::IfMissing && (makes_pods || missed(&it.name))));
    }
}
