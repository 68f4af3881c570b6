//! `trainyard stacks`

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use trainyard_engine::agents::stacks::{self, Group, Rank};

use super::select::JobName;
use super::session::Session;
use super::text::{BOLD, DIM, Line, PLAIN, plain, styled};
use super::{Exit, view};

const PODS_AT_ONCE: usize = 32;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The job, as NAME or KIND/NAME
    job: JobName,
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let (job, screen) = (args.job.find(session, Some(session.namespace())).await?, session.screen);
    let mut replicas = session.api.replicas(&job).await?;
    replicas.retain(|replica| replica.pod.running_since.is_some() && !replica.pod.is_leaving());
    ensure!(!replicas.is_empty(), "{} has no running pod ({})", job.handle(), view::state(&job));
    replicas.retain(|replica| replica.pod.has_agent);
    let fix = "stacks need runPolicy.supervision.restartInPlace: true, and its message says if that is not enough";
    ensure!(!replicas.is_empty(), "the pods of {} have no agent: {fix}", job.handle());

    let ask = async |pod: String| (session.api.stacks(&job.meta.namespace, &pod).await.map(stacks::bounded), pod);
    let pods = stream::iter(replicas).map(|replica| ask(replica.name));
    let answers: Vec<_> = pods.buffered(PODS_AT_ONCE).collect().await;
    let mut ranks = Vec::new();
    for (answer, pod) in &answers {
        match answer {
            Ok(stacks) => ranks.extend(stacks.iter().map(|stack| Rank { pod, stack })),
            Err(error) => screen.warn(&format!("{pod} is left out: {error}")),
        }
    }
    let groups = stacks::group(ranks);
    let summary = stacks::summary(&groups).with_context(|| format!("found no rank in the pods of {}", job.handle()))?;
    screen.print(Line::default().flow(BOLD, &summary, screen.width()));
    screen.print(groups.iter().flat_map(|group| lines(group, screen.width())));
    Ok(if answers.iter().all(|(answer, _)| answer.is_ok()) { Exit::Success } else { Exit::Error })
}

/// A group's ranks, and their calls with the innermost first.
fn lines(group: &Group<'_>, width: usize) -> Vec<Line> {
    let mut lines = vec![Line::default()];
    lines.extend(Line::default().flow(BOLD, &group.names(), width));
    for frame in &group.stack.frames {
        lines.push(plain("  ").and(PLAIN, &frame.function).and(DIM, format_args!("  {}:{}", frame.file, frame.line)));
    }
    if group.stack.frames.is_empty() {
        lines.push(styled(DIM, format_args!("  no Python stack can be read; its state is {}", group.stack.state)));
    }
    lines
}
