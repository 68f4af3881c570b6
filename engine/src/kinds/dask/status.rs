//! A DaskJob's own status fields, as a projection of the common status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use trainyard_api::common::{ConditionType, JobStatus, Phase};
use trainyard_api::dask::{DaskJobStatus, Stage};

use super::{RUNNER, RUNNER_ROLE, SCHEDULER, runner_name};
use crate::kinds::{Report, StatusFormat};

pub(super) const FORMAT: StatusFormat = StatusFormat { read, write };

fn read(stored: &Value) -> serde_json::Result<JobStatus> {
    let mut stored = DaskJobStatus::deserialize(stored)?;
    Ok(stored.common.take().unwrap_or_else(|| adopt(stored)))
}

/// The common status of a job that Dask's own operator has run, so that its runner is not run again.
fn adopt(stored: DaskJobStatus) -> JobStatus {
    let (phase, condition) = match stored.stage() {
        Some(Stage::Running) => (Phase::Running, ConditionType::Running),
        Some(Stage::Successful) => (Phase::Succeeded, ConditionType::Succeeded),
        Some(Stage::Failed) => (Phase::Failed, ConditionType::Failed),
        Some(Stage::JobCreated | Stage::ClusterCreated) | None => return JobStatus::default(),
    };
    let start = stored.start_time;
    let end = if phase.is_finished() { stored.end_time } else { None };
    let mut status = JobStatus { phase: Some(phase), ..JobStatus::default() };
    for (type_, time) in
        [(ConditionType::Created, start.as_ref().or(end.as_ref())), (condition, end.as_ref().or(start.as_ref()))]
    {
        let time = time.map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        status.conditions.set(type_, true, &format!("DaskJob{}", type_.as_str()), "", time);
    }
    if phase == Phase::Running {
        status.replica_statuses.entry(RUNNER_ROLE.to_owned()).or_default().started_indexes.insert(0);
    }
    JobStatus { start_time: start, completion_time: end, ..status }
}

fn write(report: &Report<'_>) -> serde_json::Result<Value> {
    let status = report.status;
    let own = if status.phase == Some(Phase::Suspended) {
        DaskJobStatus { job_status: Some(Stage::JobCreated.into()), ..DaskJobStatus::default() }
    } else {
        advance(Option::deserialize(report.stored)?.unwrap_or_default(), report)
    };
    serde_json::to_value(DaskJobStatus { conditions: status.conditions.clone(), common: Some(status.clone()), ..own })
}

/// Adds what has come about. What is stored stays, so nothing goes back while a pod is being replaced.
fn advance(stored: DaskJobStatus, report: &Report<'_>) -> DaskJobStatus {
    let status = report.status;
    let has_pod = |role: usize| {
        report.pod_counts.get(role).is_some_and(|pods| pods.pending + pods.running + pods.unknown + pods.ended > 0)
    };
    let runner = status.replica_statuses.get(RUNNER_ROLE);
    let runner_started =
        runner.is_some_and(|runner| runner.succeeded > 0 || runner.failed > 0 || !runner.started_indexes.is_empty());
    let has_runner = runner_started || has_pod(RUNNER);
    let has_cluster = has_runner || has_pod(SCHEDULER);
    let stage = match status.phase {
        Some(Phase::Succeeded) => Stage::Successful,
        Some(Phase::Failed) => Stage::Failed,
        _ if runner_started => Stage::Running,
        _ if has_cluster => Stage::ClusterCreated,
        _ => Stage::JobCreated,
    };
    let job = report.blueprint.map(|blueprint| blueprint.job.name.as_str());
    let cluster_name = if has_cluster { job.map(str::to_owned) } else { None };
    let runner_pod_name = if has_runner { job.map(runner_name) } else { None };
    let named = |name: Option<String>| name.filter(|name| !name.is_empty());
    let end_time = status.completion_time.clone();
    let started_at = report.pod_counts.get(RUNNER).and_then(|pods| pods.first_start).map(Time);
    DaskJobStatus {
        job_status: stored.stage().max(Some(stage)).map(Into::into),
        cluster_name: named(stored.cluster_name).or(cluster_name),
        job_runner_pod_name: named(stored.job_runner_pod_name).or(runner_pod_name),
        start_time: stored
            .start_time
            .or(runner_started.then(|| started_at.or(end_time.clone()).unwrap_or(Time(report.now)))),
        end_time,
        ..DaskJobStatus::default()
    }
}
