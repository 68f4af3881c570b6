//! A fresh control plane with one contender on it.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use super::client::{Client, PATIENCE, PODS};
use super::contender::{Contender, Program};
use super::usage::Usage;
use super::workload::{Framework, Jobs};
use crate::sandbox::process::pause;
use crate::sandbox::{AUDIT_LOG, Sandbox, Tier, runtime};

/// Where the workload is.
pub const NAMESPACE: &str = "bench";
/// Where the jobs are that only test whether the operator serves. Their writes are not counted.
const PROBES: &str = "probes";

/// The API server holds back the creation of objects whose CRD is younger than this.
const CRD_PROBATION: Duration = Duration::from_secs(5);
/// Longer than an operator holds a status write back.
const SILENCE: Duration = Duration::from_millis(1500);
/// The CPU seconds that an operator at rest may use in that time.
const IDLING: f64 = 0.025;

pub struct Stage<'a> {
    /// The administrator, in [`NAMESPACE`].
    pub user: Client,
    pub contender: &'a Contender,
    program: RefCell<Option<Program>>,
    probes_sent: Cell<u32>,
    pub sandbox: &'a Sandbox,
}

impl<'a> Stage<'a> {
    /// A control plane that is ready for the contender.
    pub fn build(contender: &Contender) -> Result<Sandbox> {
        let sandbox = Sandbox::start(Tier::ControlPlane)?;
        contender.install(&sandbox)?;
        let installed = Instant::now();
        for name in [NAMESPACE, PROBES] {
            sandbox.api().post("/api/v1/namespaces", &json!({"metadata": {"name": name}}))?;
            while let Err(error) = sandbox.api().get(&format!("/api/v1/namespaces/{name}/serviceaccounts/default")) {
                ensure!(installed.elapsed() < PATIENCE, error);
                pause(installed);
            }
        }
        thread::sleep(CRD_PROBATION.saturating_sub(installed.elapsed()));
        Ok(sandbox)
    }

    pub fn new(sandbox: &'a Sandbox, contender: &'a Contender) -> Self {
        let user = Client::new(sandbox.api(), NAMESPACE);
        Self { user, contender, program: RefCell::default(), probes_sent: Cell::default(), sandbox }
    }

    /// Starts the operator, in place of the one that runs, and waits until it rests. Gives the seconds until it served.
    pub fn start_operator(&self, framework: Framework) -> Result<f64> {
        drop(self.program.take());
        let program = self.contender.spawn(self.sandbox)?;
        let began = Instant::now();
        self.program.replace(program);
        // The first may be listed among the jobs that were there. The second is behind them all.
        self.run(self.probe(framework))?;
        self.run(self.probe(framework))?;
        let seconds = began.elapsed().as_secs_f64();
        self.settle().map(|_| seconds)
    }

    /// Runs some work, which is cut short if the operator ends.
    pub fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let vigil = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                self.usage()?;
            }
        };
        runtime().block_on(async {
            tokio::select! {
                outcome = work => outcome,
                death = vigil => death,
            }
        })
    }

    /// Submits a job of one pod, and gives the seconds until it has the pod.
    pub async fn probe(&self, framework: Framework) -> Result<f64> {
        let (jobs, client) = (Jobs { framework, count: 1, replicas: 1 }, Client::new(self.sandbox.api(), PROBES));
        let name = format!("probe-{}", self.probes_sent.replace(self.probes_sent.get() + 1));
        let pods = client.roll(&PODS).await?;
        let began = Instant::now();
        // An operator with a webhook refuses jobs until it is up.
        while let Err(error) = client.create(&framework.resource(), &jobs.manifest(&name)).await {
            ensure!(began.elapsed() < PATIENCE / 10, error);
            sleep(Duration::from_millis(50)).await;
        }
        let pod = jobs.ranks().next().context("a probe has a replica")?.name(&name);
        pods.wait(|pods| pods.contains(&pod)).await?;
        Ok(began.elapsed().as_secs_f64())
    }

    /// What the operator has used so far. Nothing, if there is none.
    pub fn usage(&self) -> Result<Usage> {
        self.program.borrow_mut().as_mut().map_or(Ok(Usage::default()), Program::usage)
    }

    /// Waits until the operator neither computes nor makes requests.
    pub fn settle(&self) -> Result<Usage> {
        let look = || anyhow::Ok((self.usage()?, fs::metadata(self.sandbox.dir().join(AUDIT_LOG))?.len()));
        let (began, mut quiet_since, mut before) = (Instant::now(), Instant::now(), look()?);
        while quiet_since.elapsed() < SILENCE {
            ensure!(began.elapsed() < PATIENCE, "the operator never rests: turn its leader election off");
            thread::sleep(SILENCE / 10);
            let (usage, logged) = look()?;
            if logged != before.1 || usage.cpu - before.0.cpu > IDLING {
                (quiet_since, before) = (Instant::now(), (usage, logged));
            }
        }
        self.usage()
    }
}
