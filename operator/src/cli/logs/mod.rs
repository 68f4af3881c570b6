//! `trainyard logs`

mod backlog;
mod follow;
mod kept;
mod source;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use follow::Follower;
use k8s_openapi::jiff::Timestamp;
pub use source::{Prefix, Wanted};
use trainyard_api::common::{Failure, IndexSet, MAX_REPLICAS};
use trainyard_engine::KeptLog;
use trainyard_engine::observed::PodSet;

use self::source::ContainerChoice;
use super::Exit;
use super::attach::{self, Progress};
use super::job::{Job, Replica};
use super::select::JobName;
use super::session::Session;
use super::text::{DIM, Line, counted, last_drawn, plain, styled};
use super::view::{self, incident};

#[derive(Debug, clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "these are flags")]
pub struct Args {
    /// NAME, or KIND/NAME where two kinds have the name
    job: JobName,
    /// Go on until the job ends, across restarts
    #[arg(short, long)]
    follow: bool,
    /// Only this role, such as worker; can be repeated
    #[arg(short, long, value_delimiter = ',')]
    role: Vec<String>,
    /// Only these replicas, such as 0 or 0-3,7
    #[arg(short, long, value_parser = indexes)]
    index: Option<IndexSet>,
    /// Only the replica that caused the latest failure
    #[arg(long, conflicts_with_all = ["follow", "role", "index", "previous"])]
    failed: bool,
    /// The logs of this attempt; of an earlier one, the ends that the operator has kept
    #[arg(long, value_name = "N", conflicts_with_all = ["follow", "failed", "previous"])]
    attempt: Option<u32>,
    /// This container [default: the main one, and any that failed]
    #[arg(short, long)]
    container: Option<String>,
    /// Every container, init containers too
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// The run before each container's latest restart
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// Only the last lines of each replica [default: all]
    #[arg(long, value_name = "LINES", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    tail: Option<i64>,
    /// Only lines newer than this, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    since: Option<Duration>,
    /// Show when each line was written
    #[arg(long)]
    timestamps: bool,
    /// Leave out which replica wrote each line
    #[arg(long)]
    no_prefix: bool,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Limit {
    /// Follow the logs of at most this many replicas
    #[arg(long, value_name = "N", default_value = "64")]
    max_log_requests: NonZeroUsize,
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let job = args.job.find(session, Some(session.namespace())).await?;
    let wanted = args.wanted(&job)?;
    let tail = args.tail.filter(|&lines| lines >= 0);
    let mut replicas = session.api.replicas(&job).await?;
    if let Some(mistake) = args.unknown_container(&job, &replicas) {
        // Until a pod has reported its containers, the name may be that of one which a webhook adds.
        ensure!(args.follow && replicas.iter().all(|replica| replica.containers.is_empty()), mistake);
        session.screen.warn(&mistake);
    }
    if args.failed {
        return root_cause(session, &job, &wanted, replicas, tail, !args.no_prefix).await;
    }
    if let Some(attempt) = args.attempt {
        let (handle, latest) = (job.handle(), job.status.attempt);
        ensure!(attempt <= latest, "{handle} has no attempt {attempt}: they count from 0, and its latest is {latest}");
        replicas.retain(|replica| replica.pod.stamps.pod_set == PodSet::current(&job.status, &job.training));
        if attempt < latest || replicas.is_empty() {
            let is_wanted = |log: &KeptLog<'_>| {
                log.attempt == attempt && job.place(log.pod).is_none_or(|(role, index)| wanted.has(role, index))
            };
            let found = kept::print(session, &job, is_wanted, tail, !args.no_prefix).await?;
            let only = "the operator keeps only the root cause's and the leader's, for the last five incidents";
            ensure!(found, "{handle} has no such log of attempt {attempt}: {only}");
            return Ok(Exit::Success);
        }
    }
    if args.follow && !job.is_finished() {
        let follower = Follower::start(session, &job, wanted, args.limit, &replicas, tail).await;
        attach::until_the_end(session, job, Some(follower), Progress::Incidents, |_| ()).await?;
        return Ok(Exit::Success);
    }
    replicas.retain(|replica| wanted.has(replica.role, replica.index));
    let mut sources = wanted.sources(&job, &replicas);
    sources.retain(|source| !args.previous || source.container.runs > 1);
    ensure!(!sources.is_empty(), args.why_nothing(session, &job, &replicas));
    backlog::print(session, &mut sources, tail, |_| args.previous).await?;
    let waiting = replicas.iter().filter(|replica| !replica.pod.started && replica.pod.may_run()).count();
    if waiting > 0 {
        session.screen.say([styled(DIM, format_args!("not started yet: {}", counted(waiting, "replica")))]);
    }
    Ok(Exit::Success)
}

/// Prints the log of the run that failed or, once that is gone, what the operator has kept of it.
async fn root_cause(
    session: &Session<'_>,
    job: &Job,
    wanted: &Wanted,
    mut replicas: Vec<Replica>,
    tail: Option<i64>,
    prefixed: bool,
) -> Result<Exit> {
    let screen = session.screen;
    let failure = job
        .root_cause()
        .with_context(|| format!("no replica of {} has failed ({})", job.handle(), view::state(job)))?;
    screen.say(incident::headline(job, failure, Line::default(), screen.width()));
    // The log of a pod that has restarted in place has gone on, and holds other attempts too.
    replicas.retain(|replica| is_failed_pod(replica, failure) && job.training.in_place.pod_set.is_none());
    let mut sources = wanted.sources(job, &replicas);
    let why = match backlog::print(session, &mut sources, tail, |container| container.was_restarted).await {
        Ok(()) if !sources.is_empty() => return Ok(Exit::Success),
        Ok(()) => String::new(),
        Err(error) => format!(" ({error})"),
    };
    // A hang is no one pod's, so the leader's log stands for it.
    let is_wanted = |log: &KeptLog<'_>| log.is_of(failure) && (log.pod == failure.pod || failure.pod.is_empty());
    match kept::print(session, job, is_wanted, tail, prefixed).await {
        Ok(true) => return Ok(Exit::Success),
        Ok(false) => {}
        Err(error) => screen.warn(&format!("{error:#}")),
    }
    let kept = if failure.message.is_empty() { "" } else { "; the job's status has kept this" };
    screen.say([styled(DIM, format_args!("its log is not available{why}{kept}"))]);
    screen.print(failure.message.lines().map(|line| plain(last_drawn(line))));
    Ok(Exit::Success)
}

/// Whether a pod is the one that failed, and not its replacement. Times have whole seconds, so they alone cannot always
/// tell.
fn is_failed_pod(replica: &Replica, failure: &Failure) -> bool {
    let pod = &replica.pod;
    let was_affected = pod.disruption.is_some() || replica.containers.iter().any(|container| container.has_failed);
    replica.name == failure.pod
        && pod.stamps.pod_set.0 == failure.attempt
        && pod.created <= failure.time.0
        && (pod.stamps.incarnation == 0 || was_affected)
}

impl Args {
    fn wanted(&self, job: &Job) -> Result<Wanted> {
        let role = |name: &String| {
            job.roles().iter().position(|role| role.name.eq_ignore_ascii_case(name)).with_context(|| {
                let known: Vec<_> = job.roles().iter().map(|role| role.name.to_lowercase()).collect();
                format!("{} has no role {name}: use one of {}", job.handle(), known.join(", "))
            })
        };
        let containers = match &self.container {
            Some(name) => ContainerChoice::Named(name.clone()),
            None if self.all_containers => ContainerChoice::All,
            None => ContainerChoice::MainAndFailed,
        };
        let wanted = Wanted {
            roles: self.role.iter().map(role).collect::<Result<_>>()?,
            indexes: self.index.clone(),
            containers,
            since: self.since.and_then(|age| Timestamp::now().checked_sub(age).ok()).filter(|it| it.as_second() > 0),
            prefix: if self.no_prefix { Prefix::None } else { Prefix::Replica },
            timestamps: self.timestamps,
        };
        if let Some(indexes) = &self.index
            && wanted.pods(job).is_empty()
        {
            let sizes: Vec<_> = job.roles().iter().map(|role| format!("{} has {}", role.name, role.replicas)).collect();
            bail!("{} has no replica {indexes}: they count from 0, and {}", job.handle(), sizes.join(", "));
        }
        Ok(wanted)
    }

    /// What is wrong with `--container`, if neither a template nor a pod has one of that name.
    fn unknown_container(&self, job: &Job, replicas: &[Replica]) -> Option<String> {
        let name = self.container.as_deref()?;
        let templates = job.roles().iter().map(|role| &role.template);
        let written = templates.flat_map(|it| it.init_containers().iter().chain(it.containers()));
        let reported = replicas.iter().flat_map(|it| &it.containers).map(|it| it.name.as_str());
        let known: BTreeSet<_> = written.filter_map(|it| it["name"].as_str()).chain(reported).collect();
        (!known.contains(name)).then(|| {
            format!("{} has no container {name}: use one of {}", job.handle(), Vec::from_iter(known).join(", "))
        })
    }

    fn why_nothing(&self, session: &Session<'_>, job: &Job, replicas: &[Replica]) -> String {
        let handle = job.handle();
        if self.previous && !replicas.is_empty() {
            format!("no container of {handle} has been restarted: leave out --previous")
        } else if job.is_finished() {
            format!("{handle} has no logs left: see `{}`", session.hints.command("status", job))
        } else {
            format!("{handle} has no logs yet: add -f to wait for them ({})", view::state(job))
        }
    }
}

fn indexes(text: &str) -> Result<IndexSet, String> {
    let number = |text: &str| text.trim().parse().ok().filter(|&index| index < MAX_REPLICAS);
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    Ok(ranges.ok_or("use numbers and ranges, such as 0 or 0-3,7")?.into_iter().flatten().collect())
}
