//! How jobs look. All of it is pure: a job, the time and a width go in, and lines come out.

pub mod incident;
pub mod list;
pub mod progress;
mod replicas;
pub mod status;
pub mod sweep;
#[cfg(test)]
pub mod tests;
pub mod training;

use trainyard_api::common::Phase;

use super::job::Job;
use super::request::CODE_ANNOTATION;
use super::text::{BAD, BUSY, DIM, GOOD, Line, Style, WARY, plain, styled, table};

/// Builds commands that the user can paste. They carry the flags that reach the same cluster and namespace.
#[derive(Debug)]
pub struct Hints {
    pub program: &'static str,
    default_namespace: String,
    flags: String,
}

impl Hints {
    pub fn new(
        program: &'static str,
        default_namespace: &str,
        flags: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Self {
        let flags =
            flags.into_iter().map(|(flag, value)| format!(" {flag} {}", quoted(&value))).collect::<Vec<_>>().concat();
        Self { program, default_namespace: default_namespace.to_owned(), flags }
    }

    /// What names a job on a command line.
    pub fn argument(&self, job: &Job) -> String {
        self.located(job.handle(), job)
    }

    pub fn command(&self, verb: &str, job: &Job) -> String {
        self.command_on(verb, job.handle(), job)
    }

    /// A command on something in a job's namespace.
    fn command_on(&self, verb: &str, argument: String, job: &Job) -> String {
        format!("{} {verb} {}{}", self.program, self.located(argument, job), self.flags)
    }

    fn rerun(&self, job: &Job) -> String {
        let has_code = job.meta.annotations.contains_key(CODE_ANNOTATION);
        self.command_on("run --replace -f", if has_code { "FILE --code DIR" } else { "FILE" }.to_owned(), job)
    }

    /// A kubectl command about an object in a job's namespace.
    fn kubectl(&self, verb: &str, object: String, job: &Job) -> String {
        format!("kubectl {verb} {}{}", self.located(object, job), self.flags)
    }

    fn located(&self, object: String, job: &Job) -> String {
        if job.meta.namespace == self.default_namespace {
            object
        } else {
            format!("{object} -n {}", job.meta.namespace)
        }
    }
}

pub fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|it| it.is_alphanumeric() || "-_./:@".contains(it));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Lays out commands beside their purposes. They are never wrapped, so that they can be pasted.
fn commands(steps: Vec<(&str, String)>) -> Vec<Line> {
    indented(table(steps.into_iter().map(|(purpose, command)| vec![styled(DIM, purpose), plain(command)]).collect()))
}

fn indented(lines: Vec<Line>) -> Vec<Line> {
    lines.into_iter().map(|line| plain("  ").then(line)).collect()
}

fn style(phase: Phase) -> Style {
    match phase {
        Phase::Running => BUSY,
        Phase::Succeeded => GOOD,
        Phase::Failed => BAD,
        Phase::Pending | Phase::Restarting | Phase::Suspended => WARY,
    }
}

/// A job's phase and message.
pub fn state(job: &Job) -> String {
    match job.status.message.as_str() {
        message if message.is_empty() || message.eq_ignore_ascii_case(&job.phase().to_string()) => {
            job.phase().to_string()
        }
        message => format!("{}: {message}", job.phase()),
    }
}

/// A job's message without its opening phase or pod count, which the commands show in their own way.
fn remarks(job: &Job) -> &str {
    let message = job.status.message.as_str();
    let (opening, rest) = message.split_once("; ").unwrap_or((message, ""));
    let counts = opening.split_once(" pods running").is_some_and(|(share, _)| !share.contains(' '));
    if counts || opening.eq_ignore_ascii_case(&job.phase().to_string()) { rest } else { message }
}

pub fn unattended(job: &Job) -> String {
    format!("no operator has picked up {}: start one, or see `kubectl get pods -n trainyard-system`", job.handle())
}

pub fn deleted(job: &Job) -> String {
    format!("{} was deleted before it finished", job.handle())
}
