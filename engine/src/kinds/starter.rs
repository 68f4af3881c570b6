//! The simplest job of a kind, which `trainyard run -- COMMAND` fills in.

use trainyard_api::kubeflow::Profile;

/// How a kind runs one command on several nodes.
#[derive(Clone, Copy, Debug)]
pub struct Starter {
    /// Its field of roles, and its main container.
    pub profile: Profile,
    /// What it has beside workers.
    pub lead: Lead,
    /// How it is told the number of processes for each node.
    pub processes: Processes,
    /// Whether its pods get `PYTHONUNBUFFERED` without asking.
    pub unbuffers_python: bool,
}

/// The role that a job has beside its workers.
#[derive(Clone, Copy, Debug)]
pub enum Lead {
    /// It has none.
    None,
    /// The first node has this role.
    FirstNode(&'static str),
    /// An extra pod of this role runs the command, and the workers only host what that starts.
    Launcher(&'static str),
}

/// How a spec says that there is to be one process for each GPU, or one on a node without any.
#[derive(Clone, Copy, Debug)]
pub enum Processes {
    /// The framework finds out by itself.
    Implied,
    /// This field holds the number.
    Counted(&'static str),
    /// The launcher counts GPUs by itself. Without any it would count the node's cores, unless this field is `"1"`.
    CountedByLauncher(&'static str),
}
