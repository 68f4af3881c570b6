//! The subcommands, one in each module.
//!
//! ```text
//! files, request, snapshot -> api -> job -> view -> text -> screen
//! ```
//!
//! `files` and `snapshot` read the disk, `api` sends every request to the API server, and `screen` writes all output but
//! that of `exec`. `job`, `view` and `text` are pure.

mod api;
mod attach;
mod crds;
mod delete;
mod exec;
mod files;
mod job;
mod list;
mod logs;
mod operator;
mod port_forward;
mod render;
mod replica;
mod request;
mod results;
mod run;
mod screen;
mod select;
mod session;
mod snapshot;
mod stacks;
mod status;
mod suspend;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod view;
mod wait;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use trainyard_api::common::{HumanDuration, Phase};

use self::api::Connection;
use self::screen::Screen;
use self::select::Selection;
use self::session::Session;

const PLUGIN: &str = "kubectl-trainyard";
const RUN_USAGE: &str =
    "trainyard run [OPTIONS] --image <IMAGE> -- <COMMAND>...\n       trainyard run [OPTIONS] -f <FILE>";
const EXIT_CODES: &str = "Exit codes: 0 succeeded, 1 a job failed, 2 an error, 3 timed out.";

/// Runs distributed training jobs on Kubernetes.
#[derive(Debug, Parser)]
#[command(name = "trainyard", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    OnJobs(OnJobs),
    /// Print what a manifest would create, or the manifest for a command, with no cluster
    Render(Box<render::Args>),
    /// Run the operator, in a cluster or from a kubeconfig
    Operator(Box<operator::Args>),
    /// Print the CRDs
    Crds(crds::Args),
    /// Print a shell's completions: source <(trainyard completion bash)
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

#[derive(Debug, Subcommand)]
enum OnJobs {
    /// Run a command or a manifest as a job, and follow it until it ends
    #[command(after_help = EXIT_CODES, override_usage = RUN_USAGE)]
    Run(Box<run::Args>),
    /// List the jobs of every kind
    #[command(aliases = ["ls", "get"])]
    List(list::Args),
    /// Show a job's replicas, timeline and incidents, and what to do
    #[command(alias = "describe")]
    Status(status::Args),
    /// Print the logs of all a job's replicas, interleaved
    Logs(logs::Args),
    /// Show where each rank of a running job is, and which one differs
    Stacks(stacks::Args),
    /// Wait until jobs have succeeded or failed
    #[command(after_help = EXIT_CODES)]
    Wait(wait::Args),
    /// Stop a job's pods, and keep the job
    Suspend(Selection),
    /// Start a suspended job again
    Resume(Selection),
    /// Open a shell in one of a job's pods, or run a command there
    Exec(exec::Args),
    /// Reach a port of one of a job's pods from this machine
    PortForward(port_forward::Args),
    /// Delete jobs, and wait for their pods to go
    Delete(delete::Args),
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Success,
    JobFailed,
    Error,
    TimedOut,
    Interrupted,
    BrokenPipe,
    /// The exit code of a command that `exec` ran.
    OfCommand(u8),
}

impl Exit {
    fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::JobFailed => 1,
            // clap uses the same code for a mistake on the command line.
            Self::Error => 2,
            Self::TimedOut => 3,
            // These two are the codes that a shell reports for SIGINT and SIGPIPE.
            Self::Interrupted => 130,
            Self::BrokenPipe => 141,
            Self::OfCommand(code) => code,
        }
    }

    fn of(finished: &job::Job) -> Self {
        if finished.phase() == Phase::Succeeded { Self::Success } else { Self::JobFailed }
    }

    /// The exit code for several jobs: a failed job outranks an error, and an error outranks a time-out.
    fn worst(exits: Vec<Self>) -> Self {
        exits.into_iter().filter(|&exit| exit != Self::Success).min_by_key(|exit| exit.code()).unwrap_or(Self::Success)
    }
}

/// Runs the program.
pub fn main() -> ExitCode {
    let cli = parse();
    let screen = Screen::new();
    let is_operator = matches!(cli.command, Command::Operator(_));
    // The API server is the bottleneck, and one thread takes the least memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(execute(cli, &screen));
        // A name lookup that hangs must not hold the exit up.
        runtime.shutdown_background();
        result
    });
    match result.unwrap_or_else(|error| screen.fail(&error)) {
        Exit::Error if is_operator => ExitCode::FAILURE,
        exit => ExitCode::from(exit.code()),
    }
}

fn parse() -> Cli {
    let matches = Cli::command().bin_name(program()).get_matches_from(operator::with_two_dashes(std::env::args_os()));
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

async fn execute(Cli { command, connection }: Cli, screen: &Screen) -> Result<Exit> {
    match command {
        Command::OnJobs(command) => return Box::pin(on_jobs(command, &connection, screen)).await,
        Command::Render(args) => return render::run(&args, connection.asked_namespace(), screen),
        Command::Operator(args) => {
            ensure!(connection.context.is_none(), "the operator takes no --context: give it a --kubeconfig of its own");
            operator::run(*args).await?;
        }
        Command::Crds(args) => crds::run(&args, screen)?,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "trainyard", &mut script);
            screen.print_text(&String::from_utf8_lossy(&script));
        }
    }
    Ok(Exit::Success)
}

async fn on_jobs(command: OnJobs, connection: &Connection, screen: &Screen) -> Result<Exit> {
    let session = &Session::open(connection, screen).await?;
    match command {
        OnJobs::Run(args) => run::run(&args, session).await,
        OnJobs::List(args) => list::run(&args, session).await,
        OnJobs::Status(args) => status::run(&args, session).await,
        OnJobs::Logs(args) => Box::pin(logs::run(&args, session)).await,
        OnJobs::Stacks(args) => stacks::run(&args, session).await,
        OnJobs::Wait(args) => wait::run(&args, session).await,
        OnJobs::Suspend(selection) => suspend::run(&selection, session, true).await,
        OnJobs::Resume(selection) => suspend::run(&selection, session, false).await,
        OnJobs::Exec(args) => exec::run(&args, session).await,
        OnJobs::PortForward(args) => port_forward::run(&args, session).await,
        OnJobs::Delete(args) => delete::run(&args, session).await,
    }
}

/// What the user types to start this program.
fn program() -> &'static str {
    let is_plugin =
        std::env::args_os().next().is_some_and(|path| Path::new(&path).file_stem().is_some_and(|it| it == PLUGIN));
    if is_plugin { "kubectl trainyard" } else { "trainyard" }
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = HumanDuration::try_from(text.to_owned());
    parsed.map(|duration| duration.0).map_err(|_| format!("use {}", HumanDuration::CHOICES))
}

/// A timer that ends after `timeout`, or never.
fn expiry(timeout: Option<Duration>) -> tokio::time::Sleep {
    tokio::time::sleep(timeout.unwrap_or(Duration::MAX))
}
