//! `trainyard logs`

mod backlog;
mod follow;
mod kept;
mod source;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use follow::Follower;
use k8s_openapi::jiff::Timestamp;
pub use source::{Prefix, Wanted};
use trainyard_api::common::{Failure, IndexSet, MAX_REPLICAS, Phase};
use trainyard_engine::KeptLog;
use trainyard_engine::observed::PodSet;

use self::source::{ContainerChoice, Source};
use super::Exit;
use super::api::Filter;
use super::attach::{self, Detail};
use super::job::{Job, Replica};
use super::select::{self, JobName};
use super::session::Session;
use super::text::{DIM, Line, counted, last_drawn, plain, styled};
use super::view::{self, incident};

#[derive(Debug, clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "these are flags")]
pub struct Args {
    /// NAME, or KIND/NAME where two kinds have the name
    #[arg(required_unless_present = "selector")]
    job: Option<JobName>,
    /// Every job with these labels, such as team=vision
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with_all = ["job", "attempt"])]
    selector: Option<String>,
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
    /// Each container's last run that ended, if the kubelet restarts it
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

impl Limit {
    /// How many of these jobs can have their logs followed, if they share the limit. It says so if that is not all.
    pub fn shared_by<'a>(self, session: &Session<'_>, jobs: impl ExactSizeIterator<Item = &'a Job>) -> usize {
        let (total, limit) = (jobs.len(), self.max_log_requests.get() as u64);
        let sums = jobs.scan(0, |sum, job| {
            *sum += job.size();
            Some(*sum)
        });
        let followed = sums.take_while(|&sum| sum <= limit).count().max(1);
        if followed < total {
            let note = format!("following the logs of {followed} of {total} jobs; --max-log-requests raises the limit");
            session.screen.say([styled(DIM, note)]);
        }
        followed
    }
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    if let Some(name) = &args.job {
        return of_one(args, session, name.find(session, Some(session.namespace())).await?).await;
    }
    let filter = Filter { namespace: Some(session.namespace().to_owned()), name: None, labels: args.selector.clone() };
    of_several(args, session, select::matching(session, &filter).await?).await
}

async fn of_several(args: &Args, session: &Session<'_>, mut jobs: Vec<Job>) -> Result<Exit> {
    if args.failed {
        jobs.retain(|job| job.root_cause().is_some());
        ensure!(!jobs.is_empty(), "no replica of these jobs has failed");
        for job in jobs {
            of_one(args, session, job).await?;
        }
        return Ok(Exit::Success);
    }
    let (under_way, at_rest): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| args.follow && !job.is_finished());
    let mut sources = Vec::new();
    for job in &at_rest {
        sources.extend(args.sources(job, &args.wanted(job)?, &session.api.replicas(job).await?));
    }
    if let (true, Some(job)) = (sources.is_empty() && under_way.is_empty(), at_rest.first()) {
        bail!(args.why_nothing(session, job));
    }
    backlog::print(session, &mut sources, args.tail(), |_| args.previous).await?;
    let (with_logs, mut followed) = (args.limit.shared_by(session, under_way.iter()), Vec::new());
    for job in under_way {
        let mut logs = None;
        if followed.len() < with_logs {
            let (wanted, replicas) = (args.wanted(&job)?, session.api.replicas(&job).await?);
            logs = Some(Follower::start(session, &job, wanted, args.limit, &replicas, args.tail()).await);
        }
        followed.push((job, logs));
    }
    Ok(follow(session, followed).await)
}

/// A job that fails is no error of this command's.
async fn follow(session: &Session<'_>, jobs: Vec<(Job, Option<Follower<'_>>)>) -> Exit {
    let exit = Cell::new(Exit::Success);
    let on_end = |_: &Job, own| {
        if own == Exit::Error {
            exit.set(own);
        }
    };
    attach::until_all_end(session, jobs, Detail::Incidents, on_end).await;
    exit.get()
}

async fn of_one(args: &Args, session: &Session<'_>, job: Job) -> Result<Exit> {
    let (wanted, tail) = (args.wanted(&job)?, args.tail());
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
        return Ok(follow(session, vec![(job, Some(follower))]).await);
    }
    replicas.retain(|replica| wanted.has(replica.role, replica.index));
    let mut sources = args.sources(&job, &wanted, &replicas);
    ensure!(!sources.is_empty(), args.why_nothing(session, &job));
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
    fn tail(&self) -> Option<i64> {
        self.tail.filter(|&lines| lines >= 0)
    }

    fn sources(&self, job: &Job, wanted: &Wanted, replicas: &[Replica]) -> Vec<Source> {
        let mut sources = wanted.sources(job, replicas);
        sources.retain(|source| !self.previous || source.container.has_previous_run);
        sources
    }

    fn wanted(&self, job: &Job) -> Result<Wanted> {
        let containers = match &self.container {
            Some(name) => ContainerChoice::Named(name.clone()),
            None if self.all_containers => ContainerChoice::All,
            None => ContainerChoice::MainAndFailed,
        };
        let wanted = Wanted {
            roles: self.role.iter().map(|name| job.role_named(name)).collect::<Result<_>>()?,
            indexes: self.index.clone(),
            containers,
            since: self.since.and_then(|age| Timestamp::now().checked_sub(age).ok()).filter(|it| it.as_second() > 0),
            prefix: match (self.no_prefix, &self.selector) {
                (true, _) => Prefix::None,
                (false, Some(_)) => Prefix::Pod,
                (false, None) => Prefix::Replica,
            },
            timestamps: self.timestamps,
        };
        if let Some(indexes) = &self.index
            && wanted.pods(job).is_empty()
        {
            bail!(job.no_replica(indexes));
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

    fn why_nothing(&self, session: &Session<'_>, job: &Job) -> String {
        let handle = job.handle();
        if job.phase() == Phase::Suspended {
            let kept =
                job.root_cause().map(|_| format!("; see also `{}`", session.hints.command("logs --failed", job)));
            format!("{handle} is suspended, so it has no pods, and any logs went with them{}", kept.unwrap_or_default())
        } else if self.previous && job.root_cause().is_some() && job.restarts() > 0 {
            let command = session.hints.command("logs --failed", job);
            format!("{handle} was restarted by the operator, so its containers have no previous run: use `{command}`")
        } else if self.previous {
            format!("no container of {handle} has been restarted in a pod that still exists: leave out --previous")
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
