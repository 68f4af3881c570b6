//! How likely each thing is that can happen in a run.

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::{Just, Strategy, prop_compose, prop_oneof};
use proptest::sample::select;

use crate::scenario::{Edit, Pick, Scenario, Step, Watches};
use crate::spec::{FATAL_CODE, Flaw, Kind, MISSING_IMAGE, MOST_WORKERS, Policy, Recovery, Restart, Spec};

pub fn scenario() -> impl Strategy<Value = Scenario> {
    let gang = select(&[None, None, Some("volcano"), Some("scheduler-plugins")][..]);
    let jobs = prop_oneof![3 => vec(spec(), 1), 1 => vec(spec(), 1..=3)];
    let order = prop_oneof![1 => Just(0), 3 => 0..u64::MAX];
    let skew = select(&[-900, -90, -5, -5, -1, 0, 0, 2, 5, 90, 900, 900][..]);
    let skews = prop_oneof![2 => Just(Vec::new()), 1 => vec(skew, 1..4)];
    (vec(episode(), 0..40), jobs, gang, order, weighted(0.4), skews).prop_map(
        |(episodes, jobs, gang, order, rush, skews)| Scenario {
            gang,
            order,
            rush,
            skews,
            logs: false,
            jobs,
            steps: episodes.concat(),
        },
    )
}

/// A wrong clock matters most to a script that exits 0 on the SIGTERM of a restart, which chance seldom lines up.
pub fn exposed_to_its_skews(mut scenario: Scenario) -> Scenario {
    if !scenario.skews.is_empty() {
        let first = &mut scenario.jobs[0];
        first.checkpoints = true;
        first.recovery.get_or_insert(Recovery { job_wide: true, ..Recovery::default() });
        let crash = [Step::Flow, Step::Exit { pod: Pick::Nth(1), code: 1, late: false }];
        scenario.steps.splice(..0, crash.repeat(2));
    }
    scenario
}

prop_compose! {
    fn spec()(
        kind in {
            use Kind::{Dask, Jax, Mpi, Paddle, PyTorch, TensorFlow, Volcano, XGBoost};
            select(vec![Jax, TensorFlow, PyTorch, XGBoost, Paddle, Mpi, Dask, Volcano, Volcano, Volcano])
        },
        (workers, led) in (1..=MOST_WORKERS, weighted(0.5)),
        restart in select(&[Restart::Never, Restart::OnFailure, Restart::ExitCode, Restart::Always][..]),
        recovery in option::weighted(0.55, recovery()),
        backoff_limit in option::weighted(0.3, 0..4_u32),
        (deadline, ttl) in (option::weighted(0.15, 5..300_i64), option::weighted(0.2, 0..60_i64)),
        clean in option::weighted(0.5, select(&["All", "Running", "None"][..])),
        (suspend, checkpoints) in (weighted(0.05), weighted(0.5)),
        (sidecar, native_sidecar) in (weighted(0.25), weighted(0.25)),
        flaw in option::weighted(0.08, flaw()),
        (policy, first_task_completes, depends_on) in (option::weighted(0.7, policy()), weighted(0.3), weighted(0.4)),
    ) -> Spec {
        let policy = policy.filter(|_| kind == Kind::Volcano);
        Spec {
            hang_timeout: false,
            kind, workers, led, restart, recovery, backoff_limit, deadline, ttl, clean, suspend, image: "first", flaw,
            policy, first_task_completes, depends_on, sidecar, native_sidecar, checkpoints,
        }
    }
}

prop_compose! {
    fn recovery()(
        job_wide in weighted(0.6),
        disruption_limit in option::weighted(0.2, 0..3_u32),
        (start_timeout, lost_node_timeout) in (weighted(0.2), weighted(0.5)),
    ) -> Recovery {
        Recovery { job_wide, disruption_limit, start_timeout, lost_node_timeout }
    }
}

prop_compose! {
    fn policy()(
        event in select(&["PodFailed", "PodEvicted", "PodFailed", "PodEvicted", "PodPending", "TaskFailed"][..]),
        action in select(&["RestartJob", "RestartTask", "RestartPod", "AbortJob", "TerminateJob", "CompleteJob"][..]),
        timeout in option::weighted(0.3, 2..40_i64),
    ) -> Policy {
        Policy { event, action, timeout: timeout.or((event == "PodPending").then_some(30)) }
    }
}

fn flaw() -> impl Strategy<Value = Flaw> {
    select(&[Flaw::BadSetting, Flaw::Undecodable, Flaw::Huge, Flaw::InvalidPods][..])
}

fn pick() -> impl Strategy<Value = Pick> {
    (0..60_usize).prop_map(Pick::Nth)
}

/// A few steps. Some are shaped, since chance alone seldom lines up a race.
fn episode() -> impl Strategy<Value = Vec<Step>> {
    let comeback = || {
        let stale = [Step::Unstall, Step::Relist(Watches::Pods), Step::Crash(0), Step::Failover(0)];
        select(stale.to_vec())
    };
    let unwatched = (vec(step(), 1..4), upset(), comeback()).prop_map(|(steps, last, comeback)| {
        [vec![Step::Stall(Watches::Pods), last], steps, vec![Step::Kubelets, comeback, Step::Unstall]].concat()
    });
    let interrupted = (upset(), work(), prop_oneof![operator_trouble(), upset()], work())
        .prop_map(|(first, work, second, more)| vec![first, work, second, more]);
    let slow_exit = (pick(), weighted(0.5)).prop_map(|(pod, evict)| {
        let taken = if evict { Step::Evict(pod) } else { Step::Delete(pod) };
        vec![taken, Step::Kubelet(pod), Step::Wait(1000), Step::Kubelets]
    });
    let short_life = (pick(), comeback()).prop_map(|(pod, comeback)| {
        vec![Step::Exit { pod, code: 0, late: false }, Step::DeleteSucceeded(pod), comeback]
    });
    let wake =
        (cluster_trouble(), step()).prop_map(|(first, then)| vec![first, Step::Wait(1000), Step::PeersDie, then]);
    let hasty_resume = (pick(), work(), comeback()).prop_map(|(job, work, comeback)| {
        let toggle = Step::User(job, Edit::ToggleSuspend);
        vec![toggle, work, toggle, comeback, Step::Drain]
    });
    let straggler = (pick(), pick(), weighted(0.5)).prop_map(|(job, pod, by_command)| {
        let toggle = Step::User(job, Edit::ToggleSuspend);
        let restart = if by_command {
            vec![Step::User(job, Edit::Command("RestartJob"))]
        } else {
            vec![toggle, Step::Drain, toggle]
        };
        [vec![Step::Flow], restart, vec![Step::Drain, Step::Kubelet(pod), Step::Kubelet(pod), Step::Drain]].concat()
    });
    let long_wait = prop_oneof![
        broken_gang(),
        pick().prop_map(|it| vec![
            Step::User(it, Edit::Image(MISSING_IMAGE)),
            Step::Delete(it),
            Step::Flow,
            Step::Rest
        ]),
    ];
    prop_oneof![
        16 => vec(step(), 1..5),
        12 => Just(vec![Step::Resubmit, Step::Flow]),
        4 => unwatched,
        12 => interrupted,
        2 => slow_exit,
        2 => short_life,
        3 => wake,
        1 => hasty_resume,
        1 => straggler,
        2 => long_wait,
        2 => silence(),
        3 => refusal(),
        1 => unserved_spell(),
        1 => (pick(), step()).prop_map(|(pod, then)| vec![Step::Flow, Step::RemoveLabel(pod), then, Step::Drain]),
        1 => pick().prop_map(|pod| [Step::Flow, Step::Exit { pod, code: 1, late: false }].repeat(2)),
        1 => pick().prop_map(|pod| {
            vec![Step::Flow, Step::Exit { pod: Pick::Nth(0), code: 0, late: false }, Step::Drain, Step::CrashLoop(pod)]
        }),
    ]
}

/// The group turns Unknown, with or without a pod that waits, and may mend while its watch is silent.
fn broken_gang() -> impl Strategy<Value = Vec<Step>> {
    (pick(), option::weighted(0.8, pick()), weighted(0.3)).prop_map(|(job, victim, mends)| {
        let mut steps = vec![Step::Flow, Step::BreakGang(job)];
        steps.extend(victim.map(Step::Evict));
        steps.push(Step::Flow);
        if mends {
            steps.extend([Step::Stall(Watches::Others), Step::Stall(Watches::Pods), Step::MendGangs, Step::Kubelets]);
        }
        steps.extend([Step::Wait(70_000), Step::Drain, Step::Unstall]);
        steps
    })
}

/// A timer runs out while the watch that would show its cause to have passed is silent.
fn silence() -> impl Strategy<Value = Vec<Step>> {
    let silent = Step::Stall(Watches::Pods);
    let start = pick().prop_map(move |job| {
        let recreate = Step::User(job, Edit::RecreateWithStartTimeout);
        vec![recreate, Step::CollectGarbage, Step::Kubelets, Step::Drain, silent, Step::Kubelets]
    });
    let success = pick().prop_map(move |job| {
        let recreate = Step::User(job, Edit::RecreateWithDeadline(40));
        vec![recreate, Step::CollectGarbage, Step::Flow, silent, Step::Finish(job)]
    });
    let replacement =
        pick().prop_map(move |pod| vec![Step::Flow, Step::ForceDelete(pod), Step::Drain, silent, Step::Kubelets]);
    prop_oneof![1 => start, 1 => success, 2 => replacement]
        .prop_map(|steps| [steps, vec![Step::Elapse(60_000), Step::Unstall]].concat())
}

/// One object is refused a write that the job then needs, and the job has something else to do as well.
fn refusal() -> impl Strategy<Value = Vec<Step>> {
    let scale = || (pick(), 1..=MOST_WORKERS).prop_map(|(job, workers)| Step::User(job, Edit::Scale(workers)));
    let crash = || pick().prop_map(|pod| Step::Exit { pod, code: FATAL_CODE, late: false });
    let suspend = pick().prop_map(|job| Step::User(job, Edit::ToggleSuspend));
    let refused = prop_oneof![
        (pick().prop_map(Step::RefuseUpdates), scale()),
        (pick().prop_map(Step::RefuseStop), crash()),
        (pick().prop_map(Step::RefuseDelete), prop_oneof![scale(), crash(), suspend]),
    ];
    (refused, pick(), weighted(0.8)).prop_map(|((refuse, need), pod, lifted)| {
        let mut steps = vec![Step::Flow, refuse, need, Step::Drain, Step::Delete(pod), Step::Flow, Step::Rest];
        if lifted {
            steps.push(Step::LiftRefusal);
        }
        steps
    })
}

fn unserved_spell() -> impl Strategy<Value = Vec<Step>> {
    (pick(), work(), vec(step(), 0..3)).prop_map(|(job, work, meanwhile)| {
        [vec![Step::Unserve(job), work], meanwhile, vec![Step::ServeAllKinds, Step::Drain]].concat()
    })
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![3 => progress(), 1 => operator_trouble(), 2 => upset()]
}

fn upset() -> impl Strategy<Value = Step> {
    prop_oneof![5 => cluster_trouble(), 2 => (pick(), edit()).prop_map(|(job, edit)| Step::User(job, edit))]
}

fn work() -> impl Strategy<Value = Step> {
    (1..20_u32, 0..u64::MAX).prop_map(|(moves, seed)| Step::Work { moves, seed })
}

fn progress() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => Just(Step::Drain),
        4 => Just(Step::Flow),
        8 => work(),
        3 => Just(Step::Kubelets),
        5 => pick().prop_map(Step::Kubelet),
        7 => select(&[300, 1000, 1000, 2500, 10_000, 70_000][..]).prop_map(Step::Wait),
        3 => Just(Step::Rest),
    ]
}

fn operator_trouble() -> impl Strategy<Value = Step> {
    let watches = || select(&[Watches::Pods, Watches::Pods, Watches::Jobs, Watches::Others][..]);
    prop_oneof![
        2 => watches().prop_map(Step::Stall),
        4 => Just(Step::Unstall),
        2 => watches().prop_map(Step::Relist),
        3 => (0..4_u32, weighted(0.7)).prop_map(|(after, takes_effect)| Step::LoseReply { after, takes_effect }),
        2 => (0..u64::MAX).prop_map(Step::Crash),
        2 => (0..u64::MAX).prop_map(Step::Failover),
        2 => watches().prop_map(Step::StandbyCatchesUp),
    ]
}

fn cluster_trouble() -> impl Strategy<Value = Step> {
    let code = select(&[0, 0, 0, 0, 1, 1, 1, 1, 137, 137, 139, FATAL_CODE][..]);
    let squat = |(name, pod, labelled)| Step::Squat { name, pod, labelled };
    prop_oneof![
        18 => (pick(), code, weighted(0.3)).prop_map(|(pod, code, late)| Step::Exit { pod, code, late }),
        4 => Just(Step::PeersDie),
        3 => pick().prop_map(Step::Delete),
        1 => pick().prop_map(Step::ForceDelete),
        3 => pick().prop_map(Step::DeleteSucceeded),
        4 => pick().prop_map(Step::Evict),
        2 => pick().prop_map(Step::NodePressure),
        2 => pick().prop_map(Step::LoseNode),
        2 => pick().prop_map(Step::BreakGang),
        2 => Just(Step::MendGangs),
        1 => pick().prop_map(Step::RemoveLabel),
        4 => (pick(), select(&[1, FATAL_CODE][..])).prop_map(|(pod, code)| Step::CrashNativeSidecar { pod, code }),
        3 => Just(Step::CollectGarbage),
        2 => Just(Step::ToggleQuota),
        2 => (pick(), weighted(0.6), weighted(0.5)).prop_map(squat),
        3 => Just(Step::StrangersLeave),
    ]
}

fn edit() -> impl Strategy<Value = Edit> {
    let commands = &["AbortJob", "ResumeJob", "ResumeJob", "ResumeJob", "RestartJob", "TerminateJob", "CompleteJob"];
    prop_oneof![
        3 => Just(Edit::Annotate),
        4 => Just(Edit::ToggleSuspend),
        6 => (1..=MOST_WORKERS).prop_map(Edit::Scale),
        4 => select(&["first", "second", "third", MISSING_IMAGE][..]).prop_map(Edit::Image),
        5 => option::weighted(0.35, flaw()).prop_map(Edit::Flaw),
        4 => select(&commands[..]).prop_map(Edit::Command),
        1 => Just(Edit::Delete),
        1 => Just(Edit::Recreate),
    ]
}
