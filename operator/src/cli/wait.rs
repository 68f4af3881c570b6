//! `trainyard wait`

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;

use super::Exit;
use super::job::Job;
use super::select::Selection;
use super::session::{Change, Session};
use super::text::{PLAIN, WARY, styled};
use super::view::{self, progress};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Give up after this long, such as 30m; 0 looks once [default: never]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,
    /// Return as soon as one job has failed
    #[arg(long)]
    fail_fast: bool,
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let screen = session.screen;
    let mut expiry = pin!(super::expiry(args.timeout));
    let mut exits = Vec::new();
    let mut open = BTreeMap::new();
    let mut finished = Vec::new();
    let mut take = |job: Job, open: &mut BTreeMap<String, Job>| {
        if !job.is_finished() {
            open.insert(job.meta.uid.clone(), job);
            return None;
        }
        screen.print(progress::outcome(&job, &session.hints, Timestamp::now(), screen.width()));
        let exit = Exit::of(&job);
        finished.push(job);
        Some(exit)
    };
    exits.extend(args.selection.find(session).await?.into_iter().filter_map(|job| take(job, &mut open)));

    let mut changes = session.changes(open.values());
    let (mut seconds, mut has_warned) = (tokio::time::interval(Duration::from_secs(1)), false);
    while !(open.is_empty() || (args.fail_fast && exits.contains(&Exit::JobFailed))) {
        tokio::select! {
            Some(change) = changes.next() => match change {
                Ok(Change::Now(job)) if open.remove(&job.meta.uid).is_some() => exits.extend(take(*job, &mut open)),
                Ok(Change::Deleted(uid)) if let Some(job) = open.remove(&uid) => {
                    exits.push(screen.fail(&anyhow::anyhow!(view::deleted(&job))));
                }
                Err(error) => {
                    exits.push(screen.fail(&error));
                    break;
                }
                Ok(_) => {}
            },
            _ = seconds.tick(), if !has_warned => {
                if let Some(job) = open.values().find(|job| job.is_unattended(Timestamp::now())) {
                    screen.warn(&view::unattended(job));
                    has_warned = true;
                }
            }
            () = &mut expiry => {
                for job in std::mem::take(&mut open).into_values() {
                    let state = format!("{} is {}", job.handle(), view::state(&job));
                    screen.print(styled(WARY.bold(), "timed out: ").flow(PLAIN, &state, screen.width()));
                }
                exits.push(Exit::TimedOut);
            }
        }
    }
    super::results::print(session, &finished).await;
    Ok(Exit::worst(exits))
}
