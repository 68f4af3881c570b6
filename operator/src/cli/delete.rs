//! `trainyard delete`

use std::collections::HashMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::Exit;
use super::job::Job;
use super::select::Selection;
use super::session::{Change, Session};
use super::text::{DIM, plain, styled};

const PODS_AT_ONCE: usize = 16;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How long pods get between SIGTERM and SIGKILL [default: their own, usually 30]
    #[arg(long, value_name = "SECONDS", value_parser = grace_period)]
    grace_period: Option<u32>,
    /// Return without waiting for the pods to go
    #[arg(long)]
    no_wait: bool,
}

/// Deletes the selected jobs. If one cannot be deleted, the others still are.
pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let (mut exits, mut leaving) = (Vec::new(), Vec::new());
    for job in args.selection.find(session).await? {
        match begin(session, &job, args.grace_period).await {
            Ok(()) => leaving.push(job),
            Err(error) => exits.push(session.screen.fail(&error)),
        }
    }
    if !args.no_wait {
        wait_until_gone(session, &leaving).await?;
    }
    let state = if args.no_wait { "is being deleted" } else { "deleted" };
    session.screen.print(leaving.iter().map(|job| plain(format_args!("{} {state}", job.handle()))));
    Ok(Exit::worst(exits))
}

/// The job is deleted before its pods, or the operator would count them as lost, and replace them.
pub async fn begin(session: &Session<'_>, job: &Job, grace_seconds: Option<u32>) -> Result<()> {
    session.api.delete(job).await?;
    let Some(seconds) = grace_seconds else { return Ok(()) };
    let replicas = stream::iter(session.api.replicas(job).await?).map(Ok);
    replicas.try_for_each_concurrent(PODS_AT_ONCE, async |it| session.api.delete_replica(job, &it, seconds).await).await
}

pub async fn wait_until_gone(session: &Session<'_>, jobs: &[Job]) -> Result<()> {
    for job in jobs.iter().filter(|job| !job.is_finished()) {
        session
            .screen
            .say([styled(DIM, format_args!("{} is being deleted; waiting for its pods to go", job.handle()))]);
    }
    let mut left: HashMap<_, _> = jobs.iter().map(|job| (&job.meta.uid, job)).collect();
    let mut changes = session.changes(jobs);
    while !left.is_empty() {
        if let Some(Change::Deleted(uid)) = changes.next().await.transpose()?
            && let Some(job) = left.remove(&uid)
        {
            // If someone else's deletion was under way, it may not have waited for the pods.
            session.api.await_no_replicas(job).await?;
        }
    }
    Ok(())
}

/// As in kubectl, 0 counts as 1. To the API server it would mean forgetting a pod whose processes may still run.
pub fn grace_period(text: &str) -> Result<u32, String> {
    let seconds = text.parse().or_else(|_| super::duration(text).map(|duration| duration.as_secs()));
    let seconds = seconds.ok().and_then(|seconds| u32::try_from(seconds).ok());
    seconds.map(|seconds| seconds.max(1)).ok_or_else(|| "use a number of seconds, such as 5".to_owned())
}
