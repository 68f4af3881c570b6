//! Which jobs a command is about.

use std::collections::HashSet;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use trainyard_engine::kinds::{KINDS, Kind};

use super::api::Filter;
use super::files::Files;
use super::job::Job;
use super::session::Session;

/// `kind/name`, or a bare name.
#[derive(Clone, Debug)]
pub struct JobName {
    kind: Option<&'static Kind>,
    name: String,
}

impl FromStr for JobName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = match text.split_once('/') {
            Some((kind, name)) => (Some(Kind::named(kind)?), name),
            None => (None, text),
        };
        if name.is_empty() || !name.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '-' | '.')) {
            return Err("use NAME or KIND/NAME; a name has lowercase letters, digits, - and .".to_owned());
        }
        Ok(Self { kind, name: name.to_owned() })
    }
}

impl JobName {
    /// Finds the one job of this name, in a namespace or in all of them.
    pub async fn find(&self, session: &Session<'_>, namespace: Option<&str>) -> Result<Job> {
        let filter = Filter { namespace: namespace.map(str::to_owned), name: Some(self.name.clone()), labels: None };
        let kinds = if self.kind.is_some() { self.kind.as_slice() } else { KINDS };
        let found = session.api.jobs(kinds, &filter).await?;
        let jobs = match <[Job; 1]>::try_from(found.jobs) {
            Ok([job]) => return Ok(job),
            Err(jobs) => jobs,
        };
        let (name, program) = (&self.name, session.hints.program);
        if jobs.is_empty() {
            let kind = self.kind.map_or("job", |kind| kind.resource.kind);
            let fix = found.forbidden.map_or(format!("see `{program} list -A`"), |refusal| format!("but {refusal}"));
            bail!("no {kind} named {name} in {}; {fix}", place(namespace));
        }
        let choices: Vec<_> = jobs.iter().map(|job| session.hints.argument(job)).collect();
        bail!("{} jobs are named {name}: use {}", jobs.len(), choices.join(" or "))
    }
}

#[derive(Debug, clap::Args)]
pub struct Scope {
    /// Only jobs with these labels, such as team=vision
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl Scope {
    pub fn filter(&self, session: &Session<'_>) -> Filter {
        let namespace = (!self.all_namespaces).then(|| session.namespace().to_owned());
        Filter { namespace, name: None, labels: self.selector.clone() }
    }
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["jobs", "selector", "paths", "all"]))]
pub struct Selection {
    /// NAME, or KIND/NAME where two kinds have the name
    #[arg(value_name = "JOB")]
    jobs: Vec<JobName>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    files: Files,
    /// Every job in the namespace
    #[arg(long)]
    all: bool,
}

impl Selection {
    /// Whether one job is named, as opposed to a set that may happen to have one.
    pub fn is_single(&self) -> bool {
        self.jobs.len() == 1
    }

    pub fn is_named(&self) -> bool {
        !self.jobs.is_empty() || !self.files.paths.is_empty()
    }

    /// Finds the selected jobs, without repeats. It is an error if there are none.
    pub async fn find(&self, session: &Session<'_>) -> Result<Vec<Job>> {
        let filter = self.scope.filter(session);
        let mut jobs = Vec::new();
        for name in &self.jobs {
            jobs.push(name.find(session, filter.namespace.as_deref()).await?);
        }
        if !self.files.paths.is_empty() {
            for (kind, document) in self.files.read()?.jobs() {
                let name = document.text("/metadata/name").to_owned();
                ensure!(
                    !name.is_empty(),
                    document.message("metadata.name", "is missing: give the job's name instead of -f")
                );
                let namespace =
                    document.namespace(session.connection.asked_namespace())?.or(filter.namespace.as_deref());
                jobs.push(JobName { kind: Some(kind), name }.find(session, namespace).await?);
            }
        }
        if jobs.is_empty() {
            jobs = matching(session, &filter).await?;
        }
        let mut seen = HashSet::new();
        jobs.retain(|job| seen.insert(job.meta.uid.clone()));
        Ok(jobs)
    }
}

/// The jobs of every kind that pass a filter. It is an error if there are none.
pub async fn matching(session: &Session<'_>, filter: &Filter) -> Result<Vec<Job>> {
    // An unset variable in a script, as in `-l "$LABELS"`, must not select every job.
    ensure!(filter.labels.as_ref().is_none_or(|it| !it.trim().is_empty()), "-l is empty: give labels, or use --all");
    let jobs = session.api.jobs(KINDS, filter).await?.jobs;
    ensure!(!jobs.is_empty(), none_found(filter));
    Ok(jobs)
}

pub fn none_found(filter: &Filter) -> String {
    let labels = filter.labels.as_ref().map(|labels| format!(" with the labels {labels}")).unwrap_or_default();
    format!("no jobs{labels} in {}", place(filter.namespace.as_deref()))
}

fn place(namespace: Option<&str>) -> String {
    namespace.map_or("any namespace".to_owned(), |namespace| format!("namespace {namespace}"))
}
