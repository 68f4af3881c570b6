//! `trainyard suspend` and `trainyard resume`

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::job::Job;
use super::select::Selection;
use super::session::Session;
use super::text::plain;
use super::{Exit, view};

/// Suspends or resumes the selected jobs. If one cannot be changed, the others still are.
pub async fn run(selection: &Selection, session: &Session<'_>, suspend: bool) -> Result<Exit> {
    let mut exits = Vec::new();
    for job in selection.find(session).await? {
        if job.is_finished() && !selection.is_named() {
            continue;
        }
        match set(session, &job, suspend).await {
            Ok(done) => session.screen.print([plain(format_args!("{} {done}", job.handle()))]),
            Err(error) => exits.push(session.screen.fail(&error)),
        }
    }
    Ok(Exit::worst(exits))
}

async fn set(session: &Session<'_>, job: &Job, suspend: bool) -> Result<&'static str> {
    let handle = job.handle();
    let outcome = job.phase().to_string().to_lowercase();
    ensure!(
        !job.is_finished(),
        "{handle} has {outcome}: to start it again, use `{} run --replace`",
        session.hints.program
    );
    if job.is_unattended(Timestamp::now()) {
        session.screen.warn(&view::unattended(job));
    }
    let flips = job.object["spec"]["runPolicy"]["suspend"].as_bool().unwrap_or(false) != suspend;
    if flips {
        let patch = json!({ "spec": { "runPolicy": { "suspend": suspend } } });
        session.api.target(job.kind.resource, &job.meta.namespace).patch(&job.object, patch).await?;
        if job.training.kueue.queue.is_none()
            && let Some(queue) = job.queue()
        {
            let fix = "to hold or release it there, set spec.active on its Workload";
            session.screen.warn(&format!("Kueue may undo this, since {handle} is in its queue {queue}: {fix}"));
        }
    }
    let resumes_aborted_job = !suspend && job.status.ledger.aborted;
    let request =
        if resumes_aborted_job { job.kind.behaviour.requests.map(|api| (api.resource, api.resume)) } else { None };
    if let Some((resource, request)) = request {
        let target = session.api.target(resource, &job.meta.namespace);
        target
            .create(&request(&job.meta))
            .await
            .with_context(|| format!("{handle} is aborted, and resuming it takes a {}", resource.kind))?;
    }
    Ok(match (suspend, flips || request.is_some()) {
        (true, true) => "suspended",
        (true, false) => "is already suspended",
        (false, true) => "resumed",
        (false, false) => "is not suspended",
    })
}
