//! Who does the work.

use std::process::Command;

use anyhow::{Result, bail};

use super::usage::Usage;
use super::workload::{Framework, Jobs, Workload};
use crate::operator;
use crate::sandbox::process::tail;
use crate::sandbox::{Api, Daemon, OPERATOR_NAMESPACE, Run, Sandbox};

/// The account of contenders that bring none. The requests of its namespace are in the audit log.
const GUEST: &str = "guest";

/// Something that makes a job's pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contender {
    /// `trainyard operator`, with no flags.
    Trainyard,
    /// The same with `--default-services=PerJob`.
    OneService,
    /// A client that makes the same pods and Services and does nothing else.
    Bare,
    /// Kubernetes' own controller of Indexed Jobs. It makes pods, but no Services.
    IndexedJob,
    /// Another operator of Kubeflow's kinds.
    Other {
        /// What the report calls it.
        name: String,
        /// A shell command that installs its CRDs and whatever else it needs.
        setup: String,
        /// A program and its arguments, as a shell reads them.
        command: String,
    },
}

impl Contender {
    /// Those that need no set-up.
    pub const BUILT_IN: [Self; 4] = [Self::Trainyard, Self::OneService, Self::Bare, Self::IndexedJob];

    /// What the report calls it.
    pub fn name(&self) -> &str {
        match self {
            Self::Trainyard => "trainyard",
            Self::OneService => "one-service",
            Self::Bare => "bare",
            Self::IndexedJob => "indexed-job",
            Self::Other { name, .. } => name,
        }
    }

    /// Whether the workload means anything for it.
    pub fn takes(&self, workload: Workload) -> bool {
        match self {
            Self::Trainyard | Self::OneService | Self::Other { .. } => true,
            Self::Bare => matches!(workload, Workload::Life(_) | Workload::Start(_)),
            Self::IndexedJob => {
                matches!(workload, Workload::Life(Jobs { framework: Framework::PyTorch, .. }) | Workload::Start(_))
            }
        }
    }

    /// How many Services it makes for these jobs.
    pub(super) fn services(&self, jobs: Jobs) -> usize {
        match self {
            Self::IndexedJob => 0,
            Self::OneService => jobs.count as usize,
            Self::Trainyard | Self::Bare | Self::Other { .. } => jobs.pods(),
        }
    }

    pub(super) fn install(&self, sandbox: &Sandbox) -> Result<()> {
        let create = |what: String| sandbox.kubectl().arg("create").args(what.split(' ')).run().map(drop);
        if let Self::Other { setup, .. } = self {
            create(format!("namespace {OPERATOR_NAMESPACE}"))?;
            shell(sandbox, setup).run()?;
            sandbox.restart_controllers()?;
        } else {
            operator::install(sandbox)?;
        }
        create(format!("serviceaccount {GUEST} --namespace={OPERATOR_NAMESPACE}"))?;
        let subject = format!("--serviceaccount={OPERATOR_NAMESPACE}:{GUEST}");
        create(format!("clusterrolebinding {GUEST} --clusterrole=cluster-admin {subject}"))
    }

    /// Starts its program, if it has one of its own.
    pub(super) fn spawn(&self, sandbox: &Sandbox) -> Result<Option<Program>> {
        let trainyard =
            |flags| anyhow::Ok(Program::Trainyard(Box::new(operator::Process::spawn(sandbox, flags, &[])?)));
        Ok(match self {
            Self::Bare | Self::IndexedJob => None,
            Self::Trainyard => Some(trainyard(&[])?),
            Self::OneService => Some(trainyard(&["--default-services=PerJob"])?),
            Self::Other { command, .. } => {
                let mut command = shell(sandbox, &format!("exec {command}"));
                command.env("KUBECONFIG", sandbox.kubeconfig_of(OPERATOR_NAMESPACE, GUEST)?);
                Some(Program::Other(sandbox.spawn("other-operator", &mut command)?))
            }
        })
    }
}

/// A client that is authorized, throttled and logged as an operator is.
pub(super) fn guest(sandbox: &Sandbox) -> Result<Api> {
    Api::connect(&sandbox.kubeconfig_of(OPERATOR_NAMESPACE, GUEST)?)
}

fn shell(sandbox: &Sandbox, script: &str) -> Command {
    let mut shell = sandbox.command("sh");
    shell.env("KUBECTL", sandbox.kubectl().get_program()).args(["-c", script]);
    shell
}

/// A running operator, killed when dropped.
pub(super) enum Program {
    Trainyard(Box<operator::Process>),
    Other(Daemon),
}

impl Program {
    pub fn daemon(&mut self) -> &mut Daemon {
        match self {
            Self::Trainyard(process) => &mut process.daemon,
            Self::Other(daemon) => daemon,
        }
    }

    /// Fails with the end of its log if it has exited.
    pub fn usage(&mut self) -> Result<Usage> {
        let daemon = self.daemon();
        match daemon.exit_status() {
            None => Usage::of(daemon.pid()),
            Some(status) => bail!("the operator ended ({status}):\n{}", tail(&daemon.logs(), 20)),
        }
    }
}
