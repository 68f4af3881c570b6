//! `trainyard list`

use std::collections::HashMap;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use trainyard_api::common::Phase;
use trainyard_engine::kinds::{KINDS, Kind};

use super::api::{Filter, Found, Update};
use super::job::Job;
use super::screen::Format;
use super::select::{self, Scope};
use super::session::Session;
use super::text::{DIM, plain, styled};
use super::view::list::{Row, Table};
use super::{Exit, view};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only these kinds [default: all]
    #[arg(value_name = "KIND", value_delimiter = ',', value_parser = Kind::named)]
    kinds: Vec<&'static Kind>,
    #[command(flatten)]
    scope: Scope,
    /// Only jobs in these states, such as running or pending,failed
    #[arg(long, value_delimiter = ',', value_parser = phase)]
    state: Vec<Phase>,
    /// Go on, with a line for each change
    #[arg(short, long)]
    watch: bool,
    /// Add goodput and bad nodes, print only names, or print the jobs as the cluster has them
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
    /// Leave out the table's first line
    #[arg(long)]
    no_headers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Output {
    Wide,
    Name,
    Json,
    Yaml,
}

impl Args {
    fn shows(&self, job: &Job) -> bool {
        self.state.is_empty() || self.state.contains(&job.phase())
    }

    /// The format in which whole objects are printed, unless a table is wanted.
    fn format(&self) -> Option<Format> {
        match self.output? {
            Output::Wide | Output::Name => None,
            Output::Json => Some(Format::Json),
            Output::Yaml => Some(Format::Yaml),
        }
    }
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let (screen, filter, now) = (session.screen, args.scope.filter(session), Timestamp::now());
    let kinds: Vec<_> =
        KINDS.iter().copied().filter(|kind| args.kinds.is_empty() || args.kinds.contains(kind)).collect();
    let mut found = session.api.jobs(&kinds, &filter).await?;
    found.jobs.retain(|job| args.shows(job));
    let mut table = Table::new(args.scope.all_namespaces, args.output == Some(Output::Wide), !args.no_headers);
    match args.format() {
        Some(format) if args.watch => found.jobs.iter().try_for_each(|job| screen.print_object(format, &job.object))?,
        Some(format) => screen.print_list(format, found.jobs.iter().map(|job| &job.object))?,
        None if found.jobs.is_empty() => {
            let states: Vec<_> = args.state.iter().map(Phase::to_string).collect();
            let only = if states.is_empty() { String::new() } else { format!(" that are {}", states.join(" or ")) };
            screen.say([plain(select::none_found(&filter) + &only)]);
        }
        None if args.output == Some(Output::Name) => screen.print(found.jobs.iter().map(|job| plain(job.handle()))),
        None => screen.print(table.add(found.jobs.iter().map(|job| Row::of(job, now)), screen.width())),
    }
    if found.forbidden.is_some() {
        let kinds: Vec<_> = found.kinds.iter().map(|kind| kind.resource.kind).collect();
        screen.say([styled(DIM, format_args!("you have permission to list only {}", kinds.join(", ")))]);
    }
    if let Some(job) = found.jobs.iter().find(|job| job.is_unattended(now)) {
        screen.warn(&view::unattended(job));
    }
    if args.watch {
        watch(args, session, &filter, found, table).await?;
    }
    Ok(Exit::Success)
}

async fn watch(args: &Args, session: &Session<'_>, filter: &Filter, found: Found, mut table: Table) -> Result<()> {
    let screen = session.screen;
    let watch = |&kind: &&'static Kind| session.api.watch(kind.resource, filter).map(move |update| (kind, update));
    let mut updates = stream::select_all(found.kinds.iter().map(watch));
    let mut shown: HashMap<String, Job> = found.jobs.into_iter().map(|job| (job.meta.uid.clone(), job)).collect();
    let print = |table: &mut Table, job: &Job, row: Row| {
        if let Some(format) = args.format() {
            return screen.print_object(format, &job.object);
        }
        let is_name_only = args.output == Some(Output::Name);
        screen.print(if is_name_only { vec![plain(job.handle())] } else { table.add([row], screen.width()) });
        Ok(())
    };
    let mut is_down = false;
    while let Some((kind, update)) = updates.next().await {
        let (update, now) = (update?, Timestamp::now());
        let was_down = std::mem::replace(&mut is_down, matches!(update, Update::Interrupted(_)));
        let gone: Vec<Job> = match update {
            Update::Put(object) => {
                let job = Job::read(kind, object)?;
                let has_changed = |before: &Job| match args.format() {
                    Some(_) => before.object != job.object,
                    None => table.cells(Row::of(before, now)) != table.cells(Row::of(&job, now)),
                };
                // A job that leaves the chosen states gets one last line, which says where it went.
                if shown.remove(&job.meta.uid).map_or(args.shows(&job), |before| has_changed(&before)) {
                    print(&mut table, &job, Row::of(&job, now))?;
                }
                if args.shows(&job) {
                    shown.insert(job.meta.uid.clone(), job);
                }
                continue;
            }
            Update::Gone(object) => {
                object["metadata"]["uid"].as_str().and_then(|uid| shown.remove(uid)).into_iter().collect()
            }
            Update::Listed(present) => {
                shown.extract_if(|uid, job| job.kind == kind && !present.contains(uid)).map(|(_, job)| job).collect()
            }
            Update::Interrupted(error) => {
                if !was_down {
                    screen.warn(&format!("still trying: {error}"));
                }
                continue;
            }
        };
        gone.iter().try_for_each(|job| print(&mut table, job, Row::of(job, now).deleted()))?;
    }
    Ok(())
}

fn phase(name: &str) -> Result<Phase, String> {
    let all = [Phase::Pending, Phase::Running, Phase::Restarting, Phase::Suspended, Phase::Succeeded, Phase::Failed];
    let phase = all.into_iter().find(|phase| phase.to_string().eq_ignore_ascii_case(name));
    phase.ok_or_else(|| format!("use {}", all.map(|phase| phase.to_string().to_lowercase()).join(", ")))
}
