//! Single plans, for what takes too long or is too large on a cluster. The simulation covers the interleavings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use trainyard_api::common::{MAX_REPLICAS, Phase, PodTemplate};

use super::blueprint::{
    Action, Charge, Codes, Count, Labels, Loss, Naming, Parts, Policy, Quorum, Role, RoleId, Rule, Scope, Trigger,
    Wiring,
};
use super::*;
use crate::event::Milestone;
use crate::observed::{Deletion, End, Exit, Owned, Pod, PodPhase, Refusals, Stamps, Trouble};

struct Bare;

impl Parts for Bare {
    fn wiring(&self, _: RoleId, _: u32, _: &JobStatus) -> Wiring {
        Wiring::default()
    }
}

/// A job of one role, whose failed replicas are replaced.
struct Job {
    blueprint: Blueprint,
    status: JobStatus,
    owned: Owned,
    now: Timestamp,
}

impl Job {
    fn of(replicas: u32) -> Self {
        let blueprint = Blueprint {
            resource: &const { Resource::new("example.com/v1", "Job", "jobs") },
            job: JobMeta { name: "j".to_owned(), generation: 1, ..JobMeta::default() },
            labels: Labels::new(),
            roles: vec![Role::new("Worker", Naming::Indexed("j".to_owned()), replicas, PodTemplate::default())],
            running: Quorum { role: None, count: 1 },
            rules: vec![
                Rule::new(
                    None,
                    Trigger::Failed(Codes::Any),
                    Action::Restart(Scope::Replica, Charge::ByCause),
                    "Failed",
                ),
                Rule::new(None, Trigger::Succeeded(Count::All), Action::Succeed, "Done"),
            ],
            policy: Policy::default(),
            gang: None,
            quota: None,
            obstacle: None,
            problems: Vec::new(),
            warnings: Vec::new(),
            parts: Box::new(Bare),
        };
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        Self { blueprint, status: JobStatus::default(), owned: Owned::default(), now }
    }

    fn plan(&mut self) -> Plan {
        let (events, nodes, refusals) = (&BTreeMap::new(), &BTreeMap::new(), &Refusals::new());
        let observed = Observed {
            owned: &self.owned,
            requests: &[],
            events,
            nodes,
            refusals,
            announced: &BTreeSet::new(),
            logs: &crate::logs::Logs::default(),
            agents: &crate::agents::Agents::default(),
            entropy: [0; 32],
        };
        let plan =
            plan(&self.blueprint, &self.status, &trainyard_api::common::Training::default(), &observed, self.now);
        self.status = plan.status.clone();
        plan
    }

    /// Gives a replica a current pod that runs, or has just exited with a code.
    fn put(&mut self, index: u32, exit: Option<i32>) {
        let (at, message) = (Some(self.now), "x".repeat(1000));
        let (phase, end) = match exit {
            None => (PodPhase::Running, None),
            Some(0) => (PodPhase::Succeeded, Some(End::Succeeded(at))),
            code => (PodPhase::Failed, Some(End::Failed(Box::new(Exit { code, message, at, ..Exit::default() })))),
        };
        let incarnation = self.status.replica_statuses.get("Worker").map_or(0, |it| it.incarnations.get(index));
        let pod = Pod {
            ended_undisturbed: end.is_some(),
            phase,
            end,
            stamps: Stamps { incarnation, ..Stamps::default() },
            started: true,
            created: self.now,
            ..Pod::default()
        };
        self.owned.pods.insert(format!("j-{index}"), Box::new(pod));
    }

    /// Lets replica 0 run for a while and fail, and gives the delay before its next pod.
    fn delay_after_running_for(&mut self, run: Duration) -> u64 {
        self.now += run;
        self.put(0, Some(1));
        if let Some(End::Failed(exit)) = &mut self.owned.pods.get_mut("j-0").unwrap().end {
            exit.ran = run;
        }
        let retry = self.plan().wake.unwrap_or(self.now);
        clock::between(std::mem::replace(&mut self.now, retry), retry).as_secs()
    }
}

#[test]
fn retry_delays_double_to_five_minutes_and_reset_after_ten_of_running() {
    let mut job = Job::of(1);
    let delays: Vec<_> = (0..12).map(|_| job.delay_after_running_for(Duration::from_secs(599))).collect();
    assert_eq!(delays, [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    assert_eq!(job.delay_after_running_for(Duration::from_mins(10)), 0);
    assert_eq!((job.status.restarts, job.status.failures.len()), (13, 5));
}

#[test]
fn a_failure_seen_twice_is_counted_once() {
    let mut job = Job::of(2);
    job.put(0, Some(1));
    assert!(job.plan().store_first);
    let again = job.plan();
    assert_eq!((again.store_first, again.status.restarts, again.work.removals.len()), (false, 1, 1));
}

#[test]
fn the_largest_job_creates_500_pods_a_pass_and_keeps_its_status_under_64_kib() {
    let mut job = Job::of(MAX_REPLICAS);
    assert_eq!(job.plan().work.replicas.len(), 500);
    // Every other replica done is the worst case for ranges. One in fifty has been replaced.
    (0..MAX_REPLICAS).for_each(|index| job.put(index, (index % 2 == 0).then_some(0)));
    for round in 0..5 {
        job.now += Duration::from_mins(5);
        (1 + 50 * round..MAX_REPLICAS).step_by(250).for_each(|index| job.put(index, Some(1)));
        job.plan();
    }
    assert_eq!((job.status.restarts, job.status.failures.len()), (200, 5));
    let size = serde_json::to_string(&job.status).unwrap().len();
    assert!(size < 64 << 10, "{size} bytes");
}

#[test]
fn a_thousand_pods_with_one_cause_make_one_line() {
    let mut job = Job::of(1000);
    for index in 0..1000 {
        let trouble =
            Trouble { public_message: None, reason: "ErrImagePull".to_owned(), message: format!("try {index} failed") };
        job.owned
            .pods
            .insert(format!("j-{index}"), Box::new(Pod { trouble: Some(Box::new(trouble)), ..Pod::default() }));
    }
    assert_eq!(job.plan().status.message, "0/1000 pods running; j-0 and 999 more: ErrImagePull: try 0 failed");
}

#[test]
fn an_edit_that_makes_the_size_invalid_removes_no_pod_and_the_job_still_ends() {
    let mut job = Job::of(2);
    (0..2).for_each(|index| job.put(index, None));
    job.plan();
    job.blueprint.roles[0].replicas = 0;
    job.blueprint.problems.push(Problem::shape("spec.replicas", "use 0 or more"));
    let held = job.plan();
    assert!(!held.work.writes());
    assert!(held.status.message.starts_with("2/2 pods running") && held.status.message.ends_with("use 0 or more"));
    (0..2).for_each(|index| job.put(index, Some(0)));
    assert_eq!(job.plan().status.phase, Some(Phase::Succeeded));
}

#[test]
fn limits_too_large_for_a_clock_never_run_out() {
    let mut job = Job::of(1);
    job.blueprint.policy = Policy { deadline: Some(Duration::MAX), ttl: Some(Duration::MAX), ..Policy::default() };
    assert_eq!(job.plan().status.phase, Some(Phase::Pending));
    job.put(0, Some(0));
    let ended = job.plan();
    assert_eq!((ended.status.phase, ended.work.delete_job), (Some(Phase::Succeeded), false));
}

#[test]
fn a_replica_lost_under_an_invalid_size_is_still_owed() {
    let mut job = Job::of(2);
    job.put(0, Some(0));
    job.put(1, Some(1));
    job.blueprint.roles[0].replicas = 0;
    job.blueprint.problems.push(Problem::shape("spec.replicas", "use 0 or more"));
    job.plan();
    assert_eq!(job.plan().status.phase, Some(Phase::Restarting));
}

#[test]
fn losing_the_replacement_too_does_not_restart_a_policy_s_delay() {
    let mut job = Job::of(1);
    let rule =
        |loss| Rule::new(None, Trigger::Lost(loss), Action::Fail, "Evicted").after(Some(Duration::from_secs(10)));
    job.blueprint.rules = vec![rule(Loss::Deleted), rule(Loss::DeletedUnstarted)];
    for (incarnation, phase) in [(0, PodPhase::Running), (1, PodPhase::Pending)] {
        let pod = Pod {
            stamps: Stamps { incarnation, ..Stamps::default() },
            phase,
            started: incarnation == 0,
            gone: true,
            ..Pod::default()
        };
        job.owned.pods.insert("j-0".to_owned(), Box::new(pod));
        assert_eq!(job.plan().status.completion_time, None);
        job.now += Duration::from_secs(5);
    }
    assert_eq!(job.plan().status.phase, Some(Phase::Failed));
}

#[test]
fn a_delete_that_the_api_server_left_half_done_is_repeated() {
    let mut job = Job::of(1);
    let deletion = Some(Deletion { began: job.now, deadline: job.now });
    job.owned.pods.insert("j-0".to_owned(), Box::new(Pod { deletion, half_deleted: true, ..Pod::default() }));
    let waiting = job.plan();
    assert_eq!(waiting.work.removals, []);
    job.now = waiting.wake.unwrap();
    assert_eq!(job.plan().work.removals.iter().map(|it| it.mode).collect::<Vec<_>>(), [RemovalMode::Delete]);
}

#[test]
fn pods_created_ahead_of_the_first_status_give_the_job_its_start_and_its_milestones() {
    let mut job = Job::of(1);
    let opening = job.plan();
    job.status = JobStatus::default();
    job.put(0, Some(0));
    job.owned.pods.values_mut().for_each(|pod| pod.stamps.fingerprint = Some(1));
    job.now += Duration::from_mins(1);
    let late = job.plan();
    assert_eq!(late.status.start_time, opening.status.start_time);
    assert_eq!(late.status.ledger.first_generation, opening.status.ledger.first_generation);
    assert!(matches!(late.milestones[..], [Milestone::Created, Milestone::Succeeded, Milestone::Started(_)]));
}
