//! `trainyard run`

mod check;
mod launch;
mod others;
mod outcomes;
mod uses;

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;

use self::launch::{Started, Submitter};
use self::outcomes::Outcomes;
use super::attach::{self, Detail};
use super::files::{Document, Manifests};
use super::logs::{Follower, Limit, Prefix, Wanted};
use super::request::{Request, SWEEP_LABEL, SweepMember};
use super::session::Session;
use super::snapshot::Snapshot;
use super::text::{DIM, plain, styled};
use super::view::progress;
use super::{Exit, delete, results};

/// How much of each log is shown of a job that was already running.
const RECENT_LINES: i64 = 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// First delete a job of the same name, and wait for its pods to go
    #[arg(long)]
    replace: bool,
    /// How long those pods get between SIGTERM and SIGKILL
    #[arg(long, value_name = "SECONDS", requires = "replace", value_parser = delete::grace_period)]
    grace_period: Option<u32>,
    /// Print the job's name and return, without waiting
    #[arg(short, long, conflicts_with = "no_logs")]
    detach: bool,
    /// Show progress only
    #[arg(long)]
    no_logs: bool,
    /// Stop waiting after this long, such as 30m; the job goes on
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    request: Request,
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let manifests = args.request.manifests()?;
    let snapshot = args.request.code().map(Snapshot::take).transpose()?;
    for warning in manifests.warnings.iter().chain(snapshot.iter().flat_map(|snapshot| &snapshot.warnings)) {
        session.screen.warn(warning);
    }
    let (submitter, outcomes) = (Submitter::new(session, args), RefCell::default());
    let interruption = async {
        let exit = tokio::select! {
            _ = tokio::signal::ctrl_c() => Exit::Interrupted,
            () = super::expiry(args.timeout) => Exit::TimedOut,
        };
        submitter.safe_to_interrupt().await;
        exit
    };
    let ending = tokio::select! {
        biased;
        exit = interruption => Ok(Err(exit)),
        exit = Box::pin(launch_and_follow(args, &submitter, manifests, snapshot, &outcomes)) => exit.map(Ok),
    };
    submitter.undo_if_incomplete().await;
    Ok(ending?.unwrap_or_else(|cut| {
        let (exit, messages) = outcomes.take().cut_short(cut);
        session.screen.say(messages);
        exit
    }))
}

async fn launch_and_follow(
    args: &Args,
    submitter: &Submitter<'_>,
    manifests: Manifests,
    snapshot: Option<Snapshot>,
    outcomes: &RefCell<Outcomes>,
) -> Result<Exit> {
    let (session, started) = (submitter.session, submitter.launch(manifests, snapshot).await?);
    let sweep = started.first().and_then(|first| SweepMember::of(&first.job.meta)).map(|membership| membership.sweep);
    if let Some(sweep) = &sweep {
        session.screen.say([styled(DIM, format_args!("select these jobs with -l {SWEEP_LABEL}={sweep}"))]);
    }
    let jobs = || started.iter().map(|started| &started.job);
    if args.detach {
        session.screen.print(jobs().map(|job| plain(job.handle())));
        return Ok(Exit::Success);
    }
    outcomes.borrow_mut().under_way =
        jobs().map(|job| (job.meta.uid.clone(), progress::reattach_commands(job, &session.hints))).collect();

    let with_logs = match (args.no_logs, &sweep) {
        (true, _) => 0,
        (false, Some(_)) => args.limit.shared_by(session, jobs()),
        (false, None) => started.len(),
    };
    let prefix = if started.len() > 1 { Prefix::Pod } else { Prefix::Replica };
    let mut followed = Vec::new();
    for Started { job, existed } in started {
        let mut logs = None;
        if followed.len() < with_logs {
            let replicas = if existed { session.api.replicas(&job).await? } else { Vec::new() };
            let wanted = Wanted { prefix, ..Wanted::default() };
            logs = Some(Follower::start(session, &job, wanted, args.limit, &replicas, Some(RECENT_LINES)).await);
        }
        followed.push((job, logs));
    }
    let detail = if sweep.is_some() { Detail::Brief } else { Detail::Full };
    let jobs = attach::until_all_end(session, followed, detail, |job, exit| {
        outcomes.borrow_mut().close(&job.meta.uid, exit);
    })
    .await;
    results::print(session, &jobs).await;
    Ok(Exit::worst(outcomes.take().exits))
}

fn namespace<'a>(session: &'a Session<'_>, document: &'a Document) -> Result<&'a str> {
    Ok(document.namespace(session.connection.asked_namespace())?.unwrap_or(session.namespace()))
}
