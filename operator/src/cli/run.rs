//! `trainyard run`

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::StreamExt;
use futures::future::join_all;
use trainyard_engine::kinds::Kind;
use trainyard_engine::resource::POD;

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

/// A job from the files, which the server has accepted in a dry run.
struct Launch<'a> {
    kind: &'static Kind,
    document: &'a Document,
    target: Target<'a>,
    /// The job of the same name that already exists.
    earlier: Option<Job>,
}

/// The state of the jobs so far, for when a time-out or Ctrl-C ends the wait.
#[derive(Default)]
struct Outcomes {
    /// The UID of each job that is still running, with the commands that follow it again.
    under_way: Vec<(String, Vec<Line>)>,
    exits: Vec<Exit>,
}

impl Outcomes {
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
    let outcomes = RefCell::new(Outcomes::default());
    let cut = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Exit::Interrupted,
        () = super::expiry(args.timeout) => Exit::TimedOut,
        exit = launch_and_follow(args, session, &manifests, &outcomes) => return exit,
    };
    let (exit, messages) = outcomes.take().cut_short(cut);
    session.screen.say(messages);
    Ok(exit)
}

async fn launch_and_follow(
    args: &Args,
    session: &Session<'_>,
    manifests: &Manifests,
    outcomes: &RefCell<Outcomes>,
) -> Result<Exit> {
    // Nothing is changed, least of all deleted, until every object is known to be acceptable.
    let (mut launches, mut names) = (Vec::new(), HashSet::new());
    for (kind, document) in manifests.jobs() {
        let name = document.text("/metadata/name");
        let is_first = name.is_empty() || names.insert((kind.resource, namespace(session, document)?, name));
        ensure!(is_first, document.message("metadata.name", format!("an earlier job is named {name} too: rename one")));
        launches.push(check_job(session, manifests, kind, document, args.replace).await?);
    }
    let running =
        launches.iter().filter_map(|launch| launch.earlier.as_ref()).find(|job| job.has_started() && !job.is_leaving);
    for (position, document) in manifests.others().enumerate() {
        let outcome = apply(session, document, namespace(session, document)?, true).await;
        match (outcome, running) {
            (Err(error), _) if !is_supplied_by(manifests.others().take(position), document, &error) => {
                bail!(document.message("", error))
            }
            (Ok((name, Applied::Configured)), Some(job)) if !args.replace => bail!(outdated(job, &name)),
            _ => {}
        }
    }
    for launch in &mut launches {
        if let Some(earlier) = launch.earlier.take_if(|earlier| args.replace || earlier.is_leaving) {
            remove(session, &earlier).await?;
        }
    }
    // The other objects are applied before the jobs, so that no pod waits for its ConfigMap.
    for document in manifests.others() {
        let outcome = apply(session, document, namespace(session, document)?, false).await;
        let (name, applied) = outcome.map_err(|error| anyhow!(document.message("", error)))?;
        session.screen.say([styled(DIM, format_args!("{name} {applied}"))]);
    }
    let mut jobs = Vec::new();
    for launch in &launches {
        let job = start(session, launch).await?;
        outcomes.borrow_mut().under_way.push((job.meta.uid.clone(), progress::reattach_commands(&job, &session.hints)));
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
        let close = |exit| outcomes.borrow_mut().close(&uid, exit);
        if let Err(error) = follow(args, session, job, wanted, was_running, |job| close(Exit::of(job))).await {
            close(session.screen.fail(&error));
        }
        session.screen.show(&uid, Vec::new());
    };
    join_all(jobs.into_iter().map(follow)).await;
    Ok(Exit::worst(outcomes.take().exits))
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

async fn check_job<'a>(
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
    // If the CRD is missing, this request gives the clearer error.
    let earlier = session.api.jobs(&[kind], &filter).await?.jobs.pop();
    if let Some(error) = not_found.filter(|error| !is_supplied_by(manifests.others(), document, error)) {
        return Err(refusal(kind, document, &error));
    }
    check_pods(session, kind, document, namespace).await?;
    if let Some(earlier) = earlier.as_ref().filter(|earlier| !replace && !earlier.is_leaving) {
        let updated = target.dry().update(&document.object, &earlier.object).await;
        let is_same = updated.as_ref().is_ok_and(|updated| updated["spec"] == earlier.object["spec"]);
        ensure!(!earlier.is_finished(), already_finished(earlier));
        ensure!(is_same || (updated.is_ok() && !earlier.has_started()), outdated(earlier, "spec"));
    }
    Ok(Launch { kind, document, target, earlier })
}

/// Refuses a job whose pods the API server would refuse. What looks wrong here may be a field of a newer Kubernetes, or
/// something that an admission webhook supplies, so the server is asked about such a pod in a dry run.
async fn check_pods(session: &Session<'_>, kind: &'static Kind, document: &Document, namespace: &str) -> Result<()> {
    // The server has accepted the job itself. Whether the operator does depends on its flags, so it is left to say.
    let Ok(checked) = files::check(kind, document, namespace, None) else { return Ok(()) };
    let pods = session.api.target(POD, namespace).dry();
    for template in checked.faulty_templates {
        let Some(pod) = template.sample_pod(&checked.blueprint) else { continue };
        let Err(error) = pods.create(&pod).await else { continue };
        let has_unknown_fields = !template.field_problems.is_empty();
        let messages = document.messages(&[template.field_problems, template.value_problems].concat());
        match error.code {
            // The pod is valid, and an earlier job still has one of its name.
            Some(409) => {}
            code if code == Some(422) || has_unknown_fields => bail!(files::Invalid(messages)),
            // The server gave no verdict, for example because the user may not create pods.
            _ => messages.iter().for_each(|message| session.screen.warn(message)),
        }
    }
    Ok(())
}

/// Whether a document was refused only because it needs an object that is applied before it: its CRD, or an object that
/// the server's message names, such as its namespace.
fn is_supplied_by<'a>(mut before: impl Iterator<Item = &'a Document>, document: &Document, error: &api::Error) -> bool {
    let is_missed = |other: &Document| {
        other.text("/spec/names/kind") == document.text("/kind")
            || error.to_string().contains(&format!("{:?} not found", other.text("/metadata/name")))
    };
    error.code == Some(404) && before.any(is_missed)
}

/// The message for a job that cannot be updated. Its started pods would go on unchanged, and their outcome would be
/// mistaken for that of these files.
fn outdated(job: &Job, what: &str) -> String {
    format!("{} is under way with another {what}: add --replace to delete it and start again", job.handle())
}

fn already_finished(job: &Job) -> String {
    let outcome = job.phase().to_string().to_lowercase();
    format!("{} has already {outcome}: add --replace to run it again, or use generateName", job.handle())
}

/// The server's refusal of a job. If the local checks find the same fault, their messages are used, since they have the
/// file and the line.
fn refusal(kind: &'static Kind, document: &Document, error: &api::Error) -> anyhow::Error {
    let problems = || files::check(kind, document, "default", None).err();
    match error.code {
        Some(400 | 422) if let Some(problems) = problems() => files::Invalid(problems).into(),
        None | Some(401 | 403) => anyhow!("{error}"),
        Some(_) => anyhow!(document.message("", error)),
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

/// Applies an object that is not a job, and returns its `kind/name` and what happened to it.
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
            assert_eq!(Outcomes { exits: vec![earlier], under_way }.cut_short(cut).0, exit);
        }
    }

    #[test]
    fn a_time_out_while_the_last_logs_come_leaves_the_outcome_as_it_is() {
        for outcome in [Exit::Success, Exit::JobFailed] {
            let mut outcomes = Outcomes { under_way: vec![("uid".to_owned(), Vec::new())], ..Outcomes::default() };
            outcomes.close("uid", outcome);
            assert_eq!(outcomes.cut_short(Exit::TimedOut).0, outcome);
        }
    }
}
