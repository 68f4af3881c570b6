//! One workload, run once against one contender.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream, try_join};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::bare;
use super::client::{BATCH_JOBS, Client, PATIENCE, PODS, Phase, SERVICES};
use super::contender::{self, Contender};
use super::sample::{Figure, Sample};
use super::stage::{NAMESPACE, Stage};
use super::usage::Usage;
use super::workload::{Framework, Jobs, Workload};
use crate::sandbox::{Request, Sandbox};
use crate::{Json, LogServer};

/// How many churning jobs exist at a time.
const CHURNING: usize = 48;
/// How long healthy jobs are watched. At its defaults, Trainyard checks each for silence twice in this time.
const WATCH: Duration = Duration::from_secs(630);

/// Runs a workload on a fresh control plane. `inspect` may look at the cluster before it goes.
pub fn measure(workload: Workload, contender: &Contender, inspect: impl FnOnce(&Sandbox)) -> Result<Sample> {
    ensure!(contender.takes(workload), "{} cannot run {workload}", contender.name());
    let sandbox = Stage::build(contender)?;
    let mut trial = Trial { stage: Stage::new(&sandbox, contender), sample: Sample::new(workload, contender.name()) };
    match (workload, contender) {
        (Workload::Life(jobs) | Workload::Start(jobs), Contender::Bare) => trial.bare(jobs),
        (Workload::Life(jobs) | Workload::Start(jobs), Contender::IndexedJob) => trial.indexed(jobs),
        (Workload::Life(jobs), _) => trial.life(jobs),
        (Workload::Start(jobs), _) => trial.start(jobs),
        (Workload::Watched(jobs), _) => trial.watched(jobs),
        (Workload::Foreign(pods), _) => trial.foreign(pods),
        (Workload::Churn(count), _) => trial.churn(Jobs { framework: Framework::PyTorch, count, replicas: 2 }),
    }?;
    inspect(&sandbox);
    Ok(trial.sample)
}

struct Trial<'a> {
    stage: Stage<'a>,
    sample: Sample,
}

impl Trial<'_> {
    fn bare(&mut self, jobs: Jobs) -> Result<()> {
        let maker = Client::new(&contender::guest(self.stage.sandbox)?, NAMESPACE);
        self.stage.settle()?;
        let work = bare::start(&self.stage.user, &maker, jobs);
        let seconds = self.stage.run(time_start(&self.stage, jobs, work, async { Ok(()) }))?.0;
        self.sample.set(Figure::Start, seconds);
        Ok(())
    }

    fn indexed(&mut self, jobs: Jobs) -> Result<()> {
        self.stage.settle()?;
        let work = self.stage.user.create_all(&BATCH_JOBS, jobs.names().map(|name| jobs.indexed_job(&name)));
        let seconds = self.stage.run(time_start(&self.stage, jobs, work, async { Ok(()) }))?.0;
        self.sample.set(Figure::Start, seconds);
        Ok(())
    }

    fn start(&mut self, jobs: Jobs) -> Result<()> {
        let idle = self.start_operator(jobs.framework)?;
        let resource = jobs.framework.resource();
        let work = self.stage.user.create_all(&resource, jobs.names().map(|name| jobs.manifest(&name)));
        let start = self.stage.run(time_start(&self.stage, jobs, work, async { Ok(()) }))?.0;
        let started = self.stage.usage()?;
        self.sample.count_writes(&self.writes()?);
        self.sample.figures.extend([
            (Figure::Start, start),
            (Figure::Cpu, started.cpu - idle.cpu),
            (Figure::Peak, started.peak),
        ]);
        Ok(())
    }

    fn life(&mut self, jobs: Jobs) -> Result<()> {
        let idle = self.start_operator(jobs.framework)?;
        let server_idle = self.server_cpu()?;
        let (user, resource) = (&self.stage.user, jobs.framework.resource());
        let work = user.create_all(&resource, jobs.names().map(|name| jobs.manifest(&name)));
        let latecomer = self.stage.probe(jobs.framework);
        let (start, latecomer) = self.stage.run(time_start(&self.stage, jobs, work, latecomer))?;
        let running = self.advance(jobs, Phase::Running)?;
        let server_running = self.server_cpu()?;

        let stopped = Timestamp::now();
        let restart = self.stage.start_operator(jobs.framework)?;
        let (restarted, resumed) = (self.stage.usage()?, Timestamp::now());
        let server_restarted = self.server_cpu()?;
        let ended = self.advance(jobs, Phase::Succeeded)?;
        let server_ended = self.server_cpu()?;

        let (restart_writes, writes): (Vec<_>, _) =
            self.writes()?.into_iter().partition(|write| (stopped..resumed).contains(&write.time));
        self.sample.count_writes(&writes);
        self.sample.count(Figure::RestartWrites, restart_writes.len());
        self.sample.figures.extend([
            (Figure::Start, start),
            (Figure::Latecomer, latecomer),
            (Figure::Restart, restart),
            (Figure::Cpu, (running.cpu - idle.cpu) + (ended.cpu - restarted.cpu)),
            (Figure::ServerCpu, (server_running - server_idle) + (server_ended - server_restarted)),
            (Figure::Peak, running.peak.max(ended.peak)),
        ]);
        Ok(())
    }

    /// Takes every pod to a phase, and waits until every job has followed and the operator rests.
    fn advance(&self, jobs: Jobs, phase: Phase) -> Result<Usage> {
        let pods = jobs.names().flat_map(|job| pods_of(jobs, job));
        self.stage.run(self.stage.user.report(phase, jobs.framework, pods))?;
        let (began, condition) = (Instant::now(), format!("{phase:?}"));
        loop {
            let usage = self.stage.settle()?;
            let list = self.stage.sandbox.api().get(&self.stage.user.path(&jobs.framework.resource()))?;
            let Some(behind) = list.items("/items").iter().find(|job| job.condition(&condition)["status"] != "True")
            else {
                return Ok(usage);
            };
            ensure!(began.elapsed() < PATIENCE / 10, "{} is not {condition}: {}", behind.name(), behind["status"]);
        }
    }

    /// Measures only what happens once all pods run.
    fn watched(&mut self, jobs: Jobs) -> Result<()> {
        let kubelet = LogServer::start(self.stage.sandbox, "played")?;
        self.start_operator(jobs.framework)?;
        let on_the_node = |name: String| {
            let mut manifest = jobs.manifest(&name);
            let roles = manifest["spec"]["pytorchReplicaSpecs"].as_object_mut().into_iter().flatten();
            roles.for_each(|(_, role)| role["template"]["spec"]["nodeName"] = kubelet.node().into());
            manifest
        };
        let (user, resource) = (&self.stage.user, jobs.framework.resource());
        let work = user.create_all(&resource, jobs.names().map(on_the_node));
        self.stage.run(time_start(&self.stage, jobs, work, async { Ok(()) }))?;
        let (running, began) = (self.advance(jobs, Phase::Running)?, Timestamp::now());
        std::thread::sleep(WATCH);
        let ended = self.stage.usage()?;

        let mut requests = self.stage.sandbox.requests(Some(NAMESPACE))?;
        requests.retain(|request| request.time >= began);
        let mut reads_by_second = BTreeMap::<i64, usize>::new();
        for read in requests.iter().filter(|request| request.subresource == "log") {
            ensure!(read.code == 200, "the played kubelet did not serve {read:?}");
            *reads_by_second.entry(read.time.as_second()).or_default() += 1;
        }
        self.sample.count(Figure::LogReads, reads_by_second.values().sum());
        self.sample.count(Figure::LogRate, reads_by_second.values().copied().max().unwrap_or(0));
        requests.retain(Request::is_write);
        self.sample.count_writes(&requests);
        self.sample.figures.extend([(Figure::Cpu, ended.cpu - running.cpu), (Figure::Peak, ended.peak)]);
        Ok(())
    }

    /// The operator sees the pods come, and after a restart finds them there.
    fn foreign(&mut self, pods: u32) -> Result<()> {
        let idle = self.start_operator(Framework::PyTorch)?;
        let pod =
            |number| json!({"metadata": {"name": format!("other-{number}")}, "spec": Framework::PyTorch.pod_spec()});
        self.stage.run(self.stage.user.create_all(&PODS, (0..pods).map(pod)))?;
        let watched = self.stage.settle()?;
        let restart = self.stage.start_operator(Framework::PyTorch)?;
        let peak = watched.peak.max(self.stage.usage()?.peak);
        self.sample.figures.extend([
            (Figure::Cpu, watched.cpu - idle.cpu),
            (Figure::Peak, peak),
            (Figure::Restart, restart),
        ]);
        self.sample.count_writes(&self.writes()?);
        Ok(())
    }

    fn churn(&mut self, jobs: Jobs) -> Result<()> {
        let idle = self.start_operator(jobs.framework)?;
        let (stage, user, resource) = (&self.stage, &self.stage.user, &jobs.framework.resource());
        let (present, pods) = &stage.run(async { try_join!(user.roll(resource), user.roll(&PODS)) })?;
        // The most memory seen in each tenth of the jobs.
        let (tenths, gone) = (&RefCell::new([0.0_f64; 10]), &Cell::new(0));
        let live = |job: String| async move {
            let mut manifest = jobs.manifest(&job);
            manifest["spec"]["runPolicy"] = json!({"ttlSecondsAfterFinished": 1});
            user.create(resource, &manifest).await?;
            present.wait(|present| present.contains(&job)).await?;
            for phase in [Phase::Running, Phase::Succeeded] {
                for pod in pods_of(jobs, job.clone()) {
                    pods.wait(|pods| pods.contains(&pod)).await?;
                    user.report(phase, jobs.framework, [pod].into_iter()).await?;
                }
            }
            present.wait(|present| !present.contains(&job)).await?;
            let tenth = &mut tenths.borrow_mut()[gone.replace(gone.get() + 1) * 10 / jobs.count as usize];
            *tenth = tenth.max(stage.usage()?.memory);
            Ok(())
        };
        stage.run(stream::iter(jobs.names()).map(Ok).try_for_each_concurrent(CHURNING, live))?;
        let (ended, [_, second, .., last]) = (stage.settle()?, tenths.take());
        self.sample.figures.extend([(Figure::Cpu, ended.cpu - idle.cpu), (Figure::Peak, ended.peak)]);
        self.sample.figures.extend((second > 0.0 && last > 0.0).then(|| (Figure::Growth, last / second)));
        self.sample.count_writes(&self.writes()?);
        Ok(())
    }

    fn start_operator(&mut self, framework: Framework) -> Result<Usage> {
        self.stage.start_operator(framework)?;
        let idle = self.stage.usage()?;
        self.sample.set(Figure::Idle, idle.memory);
        Ok(idle)
    }

    fn server_cpu(&self) -> Result<f64> {
        Ok(Usage::of(self.stage.sandbox.api_server_pid().context("the API server is not running")?)?.cpu)
    }

    fn writes(&self) -> Result<Vec<Request>> {
        Ok(self.stage.sandbox.requests(Some(NAMESPACE))?.into_iter().filter(Request::is_write).collect())
    }
}

/// A job's pods, ending with the one whose success ends the job.
fn pods_of(jobs: Jobs, job: String) -> impl Iterator<Item = String> {
    jobs.ranks().rev().map(move |replica| replica.name(&job))
}

/// The seconds from the start of `work` until the jobs' pods and Services exist. `meanwhile` starts a tenth in.
async fn time_start<T>(
    stage: &Stage<'_>,
    jobs: Jobs,
    work: impl Future<Output = Result<()>>,
    meanwhile: impl Future<Output = Result<T>>,
) -> Result<(f64, T)> {
    let (user, pod_count, service_count) = (&stage.user, jobs.pods(), stage.contender.services(jobs));
    let (pods, services) = try_join!(user.roll(&PODS), user.roll(&SERVICES))?;
    let began = Instant::now();
    let finish = async {
        pods.wait(|pods| pods.len() >= pod_count).await?;
        services.wait(|services| services.len() >= service_count).await?;
        Ok(began.elapsed().as_secs_f64())
    };
    let meanwhile = async {
        pods.wait(|pods| pods.len() > pod_count / 10).await?;
        meanwhile.await
    };
    let ((), seconds, outcome) = try_join!(work, finish, meanwhile)?;
    Ok((seconds, outcome))
}
