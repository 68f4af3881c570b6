//! What `run` and `render` are asked for: manifests or a command, and perhaps a sweep and code to go with them.

mod compose;
mod flags;
mod pod_specs;
mod sweep;
#[cfg(test)]
mod tests;
mod unpack;
mod variables;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use sweep::{SWEEP_LABEL, SweepMember};
pub use unpack::{CODE_ANNOTATION, add_code};

use self::flags::{JobFlags, Variable};
use self::sweep::Sweep;
use super::files::{self, Document, Files, Invalid, Manifests};
use super::snapshot::random_suffix;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["paths", "command"]))]
pub struct Request {
    /// What every pod runs. No shell reads it
    #[arg(last = true, requires = "image")]
    command: Vec<String>,
    #[command(flatten)]
    files: Files,
    /// The folder that goes with the job [default: with a command, the current one]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    code: Option<PathBuf>,
    /// Send no folder
    #[arg(long, conflicts_with = "code")]
    no_code: bool,
    #[command(flatten)]
    sweep: Sweep,
    #[command(flatten)]
    job: JobFlags,
}

impl Request {
    pub fn is_sweep(&self) -> bool {
        self.sweep.is_asked_for()
    }

    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    /// The folder that goes with the jobs.
    pub fn code(&self) -> Option<&Path> {
        self.code.as_deref().or((self.has_command() && !self.no_code).then_some(Path::new(".")))
    }

    /// The objects to create, without their code.
    pub fn manifests(&self) -> Result<Manifests> {
        let mut manifests = if self.has_command() { self.compose()? } else { self.files.read()? };
        let swept = self.sweep.variables().map(|name| ("--sweep", name));
        let variables: Vec<_> =
            self.job.env.iter().map(|Variable { name, .. }| ("--env", &**name)).chain(swept).collect();
        for (position, (flag, name)) in variables.iter().enumerate() {
            let is_repeated = variables.iter().take(position).any(|(_, earlier)| earlier == name);
            ensure!(!is_repeated, "{flag} {name}: this variable is given twice: drop one");
        }
        if self.sweep.is_asked_for() {
            manifests.documents = self.sweep.expand(manifests.documents, &random_suffix()?)?;
        }
        if self.has_command() || self.sweep.is_asked_for() {
            // The last job of a sweep has the longest name, and the others differ from it only in their values.
            let (kind, job) = manifests.jobs().last().context("there is no job")?;
            let blueprint = files::check(kind, job, "default", None).map_err(Invalid)?.blueprint;
            let fix = format!("every {} sets this variable itself: use another name", kind.resource.kind);
            for Variable { name, .. } in &self.job.env {
                ensure!(!variables::is_overridden(&blueprint, name), "--env {name}: {fix}");
            }
            for name in self.sweep.variables() {
                ensure!(!variables::is_set_again(&blueprint, name), "--sweep {name}: {fix}");
            }
        }
        Ok(manifests)
    }

    fn compose(&self) -> Result<Manifests> {
        let folder = self.code.as_deref().unwrap_or(Path::new("."));
        let folder = folder.canonicalize().with_context(|| format!("--code: cannot read {}", folder.display()))?;
        let job = compose::job(&self.job, &self.command, &folder.file_name().unwrap_or_default().to_string_lossy())?;
        Ok(Manifests { documents: vec![Document::composed(job)], warnings: Vec::new() })
    }
}
