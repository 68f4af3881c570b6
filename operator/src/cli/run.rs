//! `trainyard run`

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::StreamExt;
use futures::future::join_all;
use trainyard_engine::kinds::Kind;

use super::Exit;
use super::api::{self, Applied, Filter, Target};
use super::attach::{self, Progress};
use super::files::{self, Document, Files, Manifests};
use super::job::Job;
use super::logs::{Follower, Limit, Prefix, Wanted};
use super::session::{Change, Session};
use super::text::{DIM, Line, plain, styled};
use super::view::{self, progress};

/// How much of each log is shown of a job that was already running.
const RECENT_LINES: i64 = 10;

#[derive(Debug, clap::Args)]
#[command(mut_arg("paths", |arg| arg.required(true)))]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// First delete a job of the same name, and wait for its pods to go
    #[arg(long)]
    replace: bool,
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
}

/// A job of the files, which the server has said that it will take.
struct Launch<'a> {
    kind: &'static Kind,
    document: &'a Document,
    target: Target<'a>,
    /// The job that has its name now.
    earlier: Option<Job>,
}

/// What has become of the jobs so far, for when the waiting is cut short.
#[derive(Default)]
struct Tally {
    /// The UID of each job that would be left behind, and the way back to it.
    under_way: Vec<(String, Vec<Line>)>,
    exits: Vec<Exit>,
}

impl Tally {
    fn close(&mut self, uid: &str, exit: Exit) {
        self.under_way.retain(|(other, _)| other != uid);
        self.exits.push(exit);
    }

    /// The exit code, and what to say, after a time-out or Ctrl-C.
    fn cut_short(mut self, cut: Exit) -> (Exit, Vec<Line>) {
        if self.under_way.is_empty() && !self.exits.is_empty() {
            let exit = if cut == Exit::TimedOut { Exit::worst(self.exits) } else { cut };
            let outcome = if exit == Exit::JobFailed { "A job has failed" } else { "Every job has ended" };
            return (exit, vec![Line::default(), plain(format_args!("{outcome}. The last logs were not waited for."))]);
        }
        self.exits.push(cut);
        let (exit, why) =
            if cut == Exit::TimedOut { (Exit::worst(self.exits), "Timed out") } else { (cut, "Detached") };
        let consequence = if self.under_way.is_empty() { " before a job was started" } else { "" };
        let left = self.under_way.into_iter().flat_map(|(_, lines)| lines);
        (exit, [Line::default(), plain(format_args!("{why}{consequence}."))].into_iter().chain(left).collect())
    }
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let manifests = args.files.read()?;
    for warning in &manifests.warnings {
        session.screen.warn(warning);
    }
    let tally = RefCell::new(Tally::default());
    let cut = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Exit::Interrupted,
        () = super::expiry(args.timeout) => Exit::TimedOut,
        exit = launch_and_follow(args, session, &manifests, &tally) => return exit,
    };
    let (exit, farewell) = tally.take().cut_short(cut);
    session.screen.say(farewell);
    Ok(exit)
}

async fn launch_and_follow(
    args: &Args,
    session: &Session<'_>,
    manifests: &Manifests,
    tally: &RefCell<Tally>,
) -> Result<Exit> {
    // Nothing is changed, least of all deleted, until every object is known to be acceptable.
    let (mut launches, mut names) = (Vec::new(), HashSet::new());
    for (kind, document) in manifests.jobs() {
        let name = document.text("/metadata/name");
        let is_first = name.is_empty() || names.insert((kind.resource, namespace(session, document)?, name));
        ensure!(is_first, document.remark("metadata.name", format!("an earlier job is named {name} too: rename one")));
        launches.push(vet(session, manifests, kind, document, args.replace).await?);
    }
    let running =
        launches.iter().filter_map(|launch| launch.earlier.as_ref()).find(|job| job.has_started() && !job.is_leaving);
    for (position, document) in manifests.others().enumerate() {
        let outcome = apply(session, document, namespace(session, document)?, true).await;
        match (outcome, running.filter(|_| !args.replace)) {
            (Err(error), _) if !is_cured_by(manifests.others().take(position), document, &error) => {
                bail!(document.remark("", error))
            }
            (Ok((name, Applied::Configured)), Some(job)) => bail!(outdated(job, &name)),
            _ => {}
        }
    }
    for launch in &mut launches {
        if let Some(earlier) = launch.earlier.take_if(|earlier| args.replace || earlier.is_leaving) {
            remove(session, &earlier).await?;
        }
    }
    // Before the jobs, so that no pod waits for its ConfigMap.
    for document in manifests.others() {
        let outcome = apply(session, document, namespace(session, document)?, false).await;
        let (name, applied) = outcome.map_err(|error| anyhow!(document.remark("", error)))?;
        session.screen.say([styled(DIM, format_args!("{name} {applied}"))]);
    }
    let mut jobs = Vec::new();
    for launch in &launches {
        let job = start(session, launch).await?;
        tally.borrow_mut().under_way.push((job.meta.uid.clone(), progress::way_back(&job, &session.hints)));
        if args.detach {
            session.screen.print([plain(job.handle())]);
        }
        jobs.push((job, launch.earlier.is_some()));
    }
    if args.detach {
        return Ok(Exit::Success);
    }
    let prefix = if jobs.len() > 1 { Prefix::Pod } else { Prefix::Replica };
    let follow = |(job, was_running): (Job, bool)| async move {
        let (uid, wanted) = (job.meta.uid.clone(), Wanted { prefix, ..Wanted::default() });
        let close = |exit| tally.borrow_mut().close(&uid, exit);
        if let Err(error) = follow(args, session, job, wanted, was_running, |job| close(Exit::of(job))).await {
            close(session.screen.fail(&error));
        }
        session.screen.show(&uid, Vec::new());
    };
    join_all(jobs.into_iter().map(follow)).await;
    Ok(Exit::worst(tally.take().exits))
}

async fn follow(
    args: &Args,
    session: &Session<'_>,
    job: Job,
    wanted: Wanted,
    was_running: bool,
    on_end: impl Fn(&Job),
) -> Result<()> {
    let mut logs = None;
    if !args.no_logs {
        let replicas = if was_running { session.api.replicas(&job).await? } else { Vec::new() };
        logs = Some(Follower::start(session, &job, wanted, args.limit, &replicas, Some(RECENT_LINES)).await);
    }
    attach::until_the_end(session, job, logs, Progress::Full, on_end).await
}

fn namespace<'a>(session: &'a Session<'_>, document: &'a Document) -> Result<&'a str> {
    Ok(document.namespace(session.connection.asked_namespace())?.unwrap_or(session.namespace()))
}

async fn vet<'a>(
    session: &'a Session<'_>,
    manifests: &Manifests,
    kind: &'static Kind,
    document: &'a Document,
    replace: bool,
) -> Result<Launch<'a>> {
    let namespace = namespace(session, document)?;
    let target = session.api.target(kind.resource, namespace);
    let filter = Filter::named(namespace, document.text("/metadata/name"));
    let not_found = match target.dry().create(&document.object).await {
        Err(error) if error.code == Some(404) => Some(error),
        // A job of the same name is no fault of the manifest's.
        Err(error) if error.code != Some(409) => return Err(refusal(kind, document, &error)),
        _ => None,
    };
    // If it is the CRD that is missing, this says so better.
    let earlier = session.api.jobs(&[kind], &filter).await?.jobs.pop();
    if let Some(error) = not_found.filter(|error| !is_cured_by(manifests.others(), document, error)) {
        return Err(refusal(kind, document, &error));
    }
    if let Some(earlier) = earlier.as_ref().filter(|earlier| !replace && !earlier.is_leaving) {
        let updated = target.dry().update(&document.object, &earlier.object).await;
        let is_same = updated.as_ref().is_ok_and(|updated| updated["spec"] == earlier.object["spec"]);
        ensure!(!earlier.is_finished(), already_finished(earlier));
        ensure!(is_same || (updated.is_ok() && !earlier.has_started()), outdated(earlier, "spec"));
    }
    Ok(Launch { kind, document, target, earlier })
}

/// Whether all that a document lacks is an object that is applied before it: its CRD, or one that the server names,
/// such as its namespace.
fn is_cured_by<'a>(mut before: impl Iterator<Item = &'a Document>, document: &Document, error: &api::Error) -> bool {
    let is_missed = |other: &Document| {
        other.text("/spec/names/kind") == document.text("/kind")
            || error.to_string().contains(&format!("{:?} not found", other.text("/metadata/name")))
    };
    error.code == Some(404) && before.any(is_missed)
}

/// Pods that have started would go on as they are, and their outcome would pass for that of these files.
fn outdated(job: &Job, what: &str) -> String {
    format!("{} is under way with another {what}: add --replace to delete it and start again", job.handle())
}

fn already_finished(job: &Job) -> String {
    let outcome = job.phase().to_string().to_lowercase();
    format!("{} has already {outcome}: add --replace to run it again, or use generateName", job.handle())
}

/// The server's refusal, with the file and line of each field if the same rules find the fault here.
fn refusal(kind: &'static Kind, document: &Document, error: &api::Error) -> anyhow::Error {
    let problems = || files::check(kind, document, "default", None).err();
    match error.code {
        Some(400 | 422) if let Some(problems) = problems() => files::Invalid(problems).into(),
        None | Some(401 | 403) => anyhow!("{error}"),
        Some(_) => anyhow!(document.remark("", error)),
    }
}

async fn remove(session: &Session<'_>, job: &Job) -> Result<()> {
    session.api.delete(job).await?;
    session.screen.say([styled(DIM, format_args!("{} is being deleted; waiting for its pods to go", job.handle()))]);
    let mut changes = session.changes([job]);
    while let Some(Change::Now(_)) = changes.next().await.transpose()? {}
    // If someone else's deletion was under way, it may not have waited for the pods.
    session.api.await_no_replicas(job).await?;
    Ok(())
}

/// Gives the object's `kind/name`, and what became of it.
async fn apply(
    session: &Session<'_>,
    document: &Document,
    namespace: &str,
    dry: bool,
) -> Result<(String, Applied), api::Error> {
    let kind = document.text("/kind");
    let target = session.api.discover(document.text("/apiVersion"), kind, namespace).await?;
    let (applied, object) = if dry { target.dry() } else { target }.apply(&document.object).await?;
    Ok((format!("{}/{}", kind.to_lowercase(), object["metadata"]["name"].as_str().unwrap_or_default()), applied))
}

async fn start(session: &Session<'_>, launch: &Launch<'_>) -> Result<Job> {
    let Launch { kind, document, target, earlier } = launch;
    let stored = match earlier {
        Some(earlier) => target.update(&document.object, &earlier.object).await,
        None => target.create(&document.object).await,
    };
    let job = Job::read(kind, stored.map_err(|error| refusal(kind, document, &error))?)?;
    let done = match earlier {
        Some(_) if job.is_finished() => bail!(already_finished(&job)),
        Some(earlier) if earlier.meta.generation == job.meta.generation => {
            format!("is already under way ({})", view::state(&job))
        }
        Some(_) => Applied::Configured.to_string(),
        None => Applied::Created.to_string(),
    };
    session.screen.say([styled(DIM, format_args!("{} {done}", job.handle()))]);
    Ok(job)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_failure_outranks_a_time_out_but_not_ctrl_c() {
        for (earlier, cut, exit) in [
            (Exit::JobFailed, Exit::TimedOut, Exit::JobFailed),
            (Exit::Error, Exit::TimedOut, Exit::Error),
            (Exit::Success, Exit::TimedOut, Exit::TimedOut),
            (Exit::JobFailed, Exit::Interrupted, Exit::Interrupted),
        ] {
            let under_way = vec![("other".to_owned(), Vec::new())];
            assert_eq!(Tally { exits: vec![earlier], under_way }.cut_short(cut).0, exit);
        }
    }

    #[test]
    fn a_time_out_while_the_last_logs_come_leaves_the_outcome_as_it_is() {
        for outcome in [Exit::Success, Exit::JobFailed] {
            let mut tally = Tally { under_way: vec![("uid".to_owned(), Vec::new())], ..Tally::default() };
            tally.close("uid", outcome);
            assert_eq!(tally.cut_short(Exit::TimedOut).0, outcome);
        }
    }
}
