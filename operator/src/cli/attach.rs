//! Follows jobs until they end, and shows their logs, their incidents and their progress.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::StreamExt;
use futures::channel::mpsc::{self, UnboundedReceiver};
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior};
use trainyard_api::common::Failure;

use super::Exit;
use super::job::Job;
use super::logs::Follower;
use super::session::{Change, Session};
use super::text::{DIM, WARY, styled};
use super::view::{self, incident, progress, training};

const FRAME: Duration = Duration::from_millis(125);
/// How long to wait for the other replicas' last lines. A job often ends with its leader, a moment before they do.
const LAST_LINES_WAIT: Duration = Duration::from_secs(5);
/// How long to wait, after the job's end, for a log that sends nothing.
const SILENCE: Duration = Duration::from_secs(20);

/// What is shown besides the logs.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Incidents,
    /// One line for each job, so that many fit.
    Brief,
    Full,
}

/// Follows jobs, prints their outcomes, and returns their last states. `on_end` gets each job's exit code at once, while
/// its last logs may still be on their way.
pub async fn until_all_end(
    session: &Session<'_>,
    jobs: Vec<(Job, Option<Follower<'_>>)>,
    detail: Detail,
    on_end: impl Fn(&Job, Exit),
) -> Vec<Job> {
    // The jobs share their watches, since a sweep would otherwise take a connection for each.
    let mut changes = session.changes(jobs.iter().map(|(job, _)| job));
    let (mut senders, mut followings, on_end) = (HashMap::new(), Vec::new(), &on_end);
    for (mut job, logs) in jobs {
        let (sender, changes) = mpsc::unbounded();
        senders.insert(job.meta.uid.clone(), sender);
        followings.push(async move {
            let on_outcome = |job: &Job| on_end(job, Exit::of(job));
            if let Err(error) = until_the_end(session, &mut job, changes, logs, detail, on_outcome).await {
                on_end(&job, session.screen.fail(&error));
            }
            session.screen.show(&part(&job), Vec::new());
            job
        });
    }
    let mut followings = join_all(followings);
    loop {
        let change = tokio::select! {
            jobs = &mut followings => return jobs,
            Some(change) = changes.next() => change,
        };
        // A job that is no longer followed has no receiver, which is no error.
        match change {
            Ok(change) => drop(senders.get(change.uid()).map(|sender| sender.unbounded_send(Ok(change)))),
            Err(error) => senders.values().for_each(|sender| drop(sender.unbounded_send(Err(anyhow!("{error:#}"))))),
        }
    }
}

/// The name of a job's part of the panel, whose parts are in order of name.
fn part(job: &Job) -> String {
    format!("{} {}", job.meta.name, job.meta.uid)
}

async fn until_the_end(
    session: &Session<'_>,
    job: &mut Job,
    mut changes: UnboundedReceiver<Result<Change>>,
    mut logs: Option<Follower<'_>>,
    detail: Detail,
    on_end: impl Fn(&Job),
) -> Result<()> {
    let mut printer =
        ProgressPrinter { session, detail, said: String::new(), told: job.root_cause().cloned(), has_warned: false };
    let mut frames = tokio::time::interval(FRAME);
    frames.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut ended, mut heard) = (None, Instant::now());
    loop {
        printer.tell(job);
        if job.is_finished() {
            let ended = *ended.get_or_insert_with(|| {
                on_end(job);
                Instant::now()
            });
            let is_drained = |logs: &Follower<'_>| {
                logs.has_read_ended_containers() && (!logs.expects_more() || ended.elapsed() > LAST_LINES_WAIT)
            };
            let is_whole = logs.as_ref().is_none_or(is_drained);
            if is_whole || ended.max(heard).elapsed() > SILENCE {
                if !is_whole {
                    let command = session.hints.command("logs", job);
                    session.screen.warn(&format!("the last lines of some logs did not come: try `{command}`"));
                }
                session.screen.say(progress::outcome(job, &session.hints, Timestamp::now(), session.screen.width()));
                return Ok(());
            }
        }
        tokio::select! {
            Some(change) = changes.next() => match change? {
                Change::Now(now) => *job = *now,
                Change::Deleted(_) if job.is_finished() => {}
                Change::Deleted(_) => {
                    job.is_leaving = true;
                    bail!(view::deleted(job))
                }
            },
            Some(made_progress) = async { Some(logs.as_mut()?.step(job).await) } => if made_progress {
                heard = Instant::now();
            },
            _ = frames.tick() => {}
        }
    }
}

struct ProgressPrinter<'a> {
    session: &'a Session<'a>,
    detail: Detail,
    said: String,
    told: Option<Failure>,
    has_warned: bool,
}

impl ProgressPrinter<'_> {
    fn tell(&mut self, job: &Job) {
        let (screen, now) = (self.session.screen, Timestamp::now());
        if job.is_unattended(now) && !std::mem::replace(&mut self.has_warned, true) {
            screen.warn(&view::unattended(job));
        }
        // An open incident may yet turn out to have another cause, and a finished job's last incident is printed with
        // its outcome.
        if !job.status.ledger.incident_open && !job.is_finished() && self.told.as_ref() != job.root_cause() {
            let failures = &job.status.failures;
            let known = failures.iter().position(|failure| Some(failure) == self.told.as_ref());
            let fresh =
                known.map_or(if self.told.is_some() { failures.len().saturating_sub(1) } else { 0 }, |at| at + 1);
            for failure in failures.iter().skip(fresh) {
                screen.say(incident::headline(job, failure, styled(WARY, "! "), screen.width()));
            }
            self.told = job.root_cause().cloned();
        }
        match self.detail {
            Detail::Incidents => {}
            Detail::Brief if screen.is_live() => screen.show(&part(job), vec![progress::brief(job, now)]),
            Detail::Full if screen.is_live() => screen.show(&part(job), progress::panel(job, now, screen.width())),
            Detail::Brief | Detail::Full => {
                // Counted from the time of the step, the remaining time stays the same until the next one.
                let read_at = job.training.progress.as_ref().and_then(|progress| progress.update_time.as_ref());
                let step = training::describe(job, read_at.map_or(now, |time| time.0));
                let state = [view::state(job)].into_iter().chain(step).collect::<Vec<_>>().join("; ");
                if state != self.said && !job.is_finished() && !job.status.message.is_empty() {
                    screen.say([styled(DIM, format_args!("{}: {state}", job.handle()))]);
                    self.said = state;
                }
            }
        }
    }
}
