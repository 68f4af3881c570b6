//! What can happen in a run.

use crate::spec::{Flaw, Spec};

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// The value of `--gang-scheduler-name`. That scheduler is installed.
    pub gang: Option<&'static str>,
    /// Shuffles the operator's moves where no step gives their order. 0 is first come, first served.
    pub order: u64,
    /// Whether the API server seems busy with other jobs.
    pub rush: bool,
    /// How many seconds the nodes' clocks are ahead. New pods take these in turn. With none, all clocks agree.
    pub skews: Vec<i64>,
    /// Whether the operator reads logs.
    pub logs: bool,
    /// They are named a, b and c.
    pub jobs: Vec<Spec>,
    pub steps: Vec<Step>,
}

/// One of the pods or jobs to which a step can apply. If there is none, the step does nothing.
#[derive(Clone, Copy, Debug)]
pub enum Pick {
    Nth(usize),
    Named(&'static str),
}

impl Pick {
    pub fn among<T>(self, mut named: Vec<(String, T)>) -> Option<(String, T)> {
        let position = match self {
            Self::Nth(number) => number.checked_rem(named.len())?,
            Self::Named(wanted) => {
                named.iter().position(|(name, _)| name == wanted).expect("the step names what is there")
            }
        };
        Some(named.swap_remove(position))
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Watches {
    Pods,
    Jobs,
    Others,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The operator makes this many moves, in an order that follows from the seed. Seed 0 is first come, first served.
    Work {
        moves: u32,
        seed: u64,
    },
    /// It does all that it can without time passing.
    Drain,
    /// It and the kubelets take turns until neither has anything to do.
    Flow,
    /// Its watches catch up, and time passes until it has nothing more to write. Then all must be in the status.
    Rest,
    /// This many milliseconds pass.
    Wait(i64),
    /// The same, and meanwhile the operator does all that it can at each of its alarms.
    Elapse(i64),
    /// The same, while the pods of one job write nothing.
    Silence(Pick, i64),
    /// These watches go silent, while requests are still answered.
    Stall(Watches),
    Unstall,
    Relist(Watches),
    /// The reply to a coming write is lost, after this many have been answered.
    LoseReply {
        after: u32,
        takes_effect: bool,
    },
    /// The operator is killed and starts afresh. The bits say which of its requests in flight still arrive.
    Crash(u64),
    /// The same, but the standby takes over, with whatever its watches have shown.
    Failover(u64),
    StandbyCatchesUp(Watches),

    /// One pod's kubelet, or the controller of its lost node, does the next thing.
    Kubelet(Pick),
    /// The gang scheduler and all kubelets do all they can.
    Kubelets,
    /// A process exits. If `late`, its kubelet does not say so yet.
    Exit {
        pod: Pick,
        code: i32,
        late: bool,
    },
    /// Every process of a job that should finish exits 0.
    Finish(Pick),
    CrashNativeSidecar {
        pod: Pick,
        code: i32,
    },
    /// A process of a job that has succeeded fails from now on.
    CrashLoop(Pick),
    /// The other processes of the job that last lost one exit 1.
    PeersDie,
    Delete(Pick),
    ForceDelete(Pick),
    DeleteSucceeded(Pick),
    Evict(Pick),
    NodePressure(Pick),
    LoseNode(Pick),
    /// A job's PodGroup turns Unknown, and no more of its pods are placed.
    BreakGang(Pick),
    MendGangs,
    /// A policy refuses the operator's patches of one companion.
    RefuseUpdates(Pick),
    RefuseStop(Pick),
    /// The next request to stop a pod is answered with a conflict.
    ContendQuota,
    RefuseDelete(Pick),
    LiftRefusal,
    /// The CRD of a job's kind loses the label that hands it to the operator.
    Unserve(Pick),
    ServeAllKinds,
    /// A running pod loses the label by which it is watched.
    RemoveLabel(Pick),
    CollectGarbage,
    ToggleQuota,
    /// Someone takes the name of a replica that has no pod, with a pod that has succeeded or with a Service.
    Squat {
        name: Pick,
        pod: bool,
        labelled: bool,
    },
    StrangersLeave,

    User(Pick, Edit),
    /// Jobs that have ended are made again, without their flaws, so that the rest of the run is not spent on nothing.
    Resubmit,
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Annotate,
    ToggleSuspend,
    Scale(u32),
    Image(&'static str),
    Flaw(Option<Flaw>),
    Command(&'static str),
    Delete,
    Recreate,
    RecreateWithStartTimeout,
    /// In seconds.
    RecreateWithDeadline(i64),
}
