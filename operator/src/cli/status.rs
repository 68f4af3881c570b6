//! `trainyard status`

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;

use super::Exit;
use super::api::LogQuery;
use super::job::{Job, Replica};
use super::screen::Format;
use super::select::Selection;
use super::session::Session;
use super::text::Line;
use super::view::status::Page;
use super::view::training::LastOutput;

/// How many replicas at each end of a job are asked for their last line, and how long they may take.
const REPLICAS_ASKED: usize = 4;
const LOG_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Give every replica a line, however many there are
    #[arg(long)]
    replicas: bool,
    /// Print the job as the cluster has it
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let (screen, jobs) = (session.screen, args.selection.find(session).await?);
    match (args.output, jobs.as_slice()) {
        (Some(format), [job]) if args.selection.is_single() => screen.print_object(format, &job.object)?,
        (Some(format), _) => screen.print_list(format, jobs.iter().map(|job| &job.object))?,
        (None, _) => {
            for (position, job) in jobs.iter().enumerate() {
                let replicas = session.api.replicas(job).await;
                let last_output = last_output(session, job, replicas.as_deref().unwrap_or_default()).await;
                let page = Page {
                    last_output: last_output.as_ref(),
                    job,
                    replicas: replicas.as_deref().ok(),
                    every_replica: args.replicas,
                    hints: &session.hints,
                    now: Timestamp::now(),
                    width: screen.width(),
                };
                screen.print((position > 0).then(Line::default).into_iter().chain(page.lines()));
                if let Err(error) = replicas {
                    screen.warn(&format!("its pods are left out: {error}"));
                }
            }
        }
    }
    Ok(Exit::Success)
}

/// The newest line of a running job that shows no progress otherwise. A log that cannot be read is left out.
async fn last_output(session: &Session<'_>, job: &Job, replicas: &[Replica]) -> Option<LastOutput> {
    if job.is_finished() || job.training.progress.is_some() {
        return None;
    }
    let mut started: Vec<_> = replicas.iter().filter(|replica| replica.pod.started).collect();
    started.sort_by_key(|replica| (replica.role, replica.index));
    if started.len() > 2 * REPLICAS_ASKED {
        started.drain(REPLICAS_ASKED..started.len() - REPLICAS_ASKED);
    }
    let last_line = async |replica: &Replica| {
        let (namespace, pod, container) = (job.meta.namespace.clone(), replica.name.clone(), replica.main.clone());
        let lines = session.api.log(LogQuery { namespace, pod, container, tail: Some(1), ..LogQuery::default() });
        let line = Box::pin(lines.await.ok()?).next().await?.ok()?;
        Some(LastOutput { pod: replica.name.clone(), time: line.time, text: line.text })
    };
    let answers = join_all(started.into_iter().map(|replica| tokio::time::timeout(LOG_PATIENCE, last_line(replica))));
    answers.await.into_iter().flatten().flatten().max_by_key(|output| output.time)
}
