//! `trainyard exec`

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::Exit;
use super::replica::ReplicaChoice;
use super::session::Session;
use super::terminal::{self, RawMode};

const SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    replica: ReplicaChoice,
    /// This container [default: the main one]
    #[arg(short, long)]
    container: Option<String>,
    /// What to run. No shell reads it [default: a shell]
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let (job, replica) = args.replica.find(session).await?;
    let container = args.container.as_ref().unwrap_or(&replica.main);
    let running: Vec<_> = replica.containers.iter().filter(|it| it.is_running).map(|it| it.name.as_str()).collect();
    ensure!(
        running.contains(&container.as_str()),
        "no container {container} runs in {}: use --container with one of {}",
        replica.name,
        running.join(", ")
    );
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    // In `exec … | less`, the keys are meant for the pager.
    let has_input = has_terminal || !io::stdin().is_terminal();
    let params = AttachParams::default().container(container).stdin(has_input).tty(has_terminal).stderr(!has_terminal);
    let command = if args.command.is_empty() { &SHELL.map(str::to_owned)[..] } else { &args.command };
    let process = session.api.exec(&job.meta.namespace, &replica.name, command, &params).await?;
    let _raw_mode = has_terminal.then(RawMode::enter).transpose()?;
    match converse(process).await {
        Ok(status) => exit_of(&status.with_context(|| format!("the connection to {} was lost", replica.name))?),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Exit::BrokenPipe),
        Err(error) => Err(error).context("cannot write the output"),
    }
}

/// Joins a process's streams to this program's, until the process ends.
async fn converse(mut process: AttachedProcess) -> io::Result<Option<Status>> {
    if let Some(mut input) = process.stdin() {
        tokio::spawn(async move {
            // A process need not read all its input, so an error here is no failure.
            let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
            input.shutdown().await
        });
    }
    if let Some(resize) = process.terminal_size() {
        tokio::spawn(terminal::sizes()?.map(Ok).forward(resize));
    }
    let status = process.take_status();
    tokio::try_join!(copy(process.stdout(), tokio::io::stdout()), copy(process.stderr(), tokio::io::stderr()))?;
    Ok(futures::future::OptionFuture::from(status).await.flatten())
}

async fn copy(from: Option<impl AsyncRead + Unpin>, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let Some(mut from) = from else { return Ok(()) };
    tokio::io::copy(&mut from, &mut to).await.map(drop)
}

fn exit_of(status: &Status) -> Result<Exit> {
    let causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
    let mut codes = causes.filter(|cause| cause.reason.as_deref() == Some("ExitCode"));
    match codes.find_map(|cause| cause.message.as_ref()?.parse().ok()) {
        Some(code) => Ok(Exit::OfCommand(code)),
        None if status.status.as_deref() == Some("Success") => Ok(Exit::Success),
        None => bail!("the command did not run: {}", status.message.as_deref().unwrap_or_default()),
    }
}
