//! One job for each combination of some values.

use anyhow::{Context, Result, ensure};
use trainyard_engine::blueprint::JobMeta;

use super::flags;
use super::pod_specs::{self, mark, put};
use super::variables::variable;
use crate::cli::files::{self, Document, Invalid};

/// The label that a sweep's jobs share. Its value is the sweep's name.
pub const SWEEP_LABEL: &str = "trainyard.dev/sweep";
/// A job's combination, as a JSON list of names and values.
const VALUES_ANNOTATION: &str = "trainyard.dev/sweep-values";

#[derive(Debug, clap::Args)]
pub struct Sweep {
    /// Run a job for each of a variable's values; can be repeated
    #[arg(long = "sweep", value_name = "NAME=A,B", value_parser = axis)]
    axes: Vec<Axis>,
    /// Refuse a sweep of more jobs than this
    #[arg(long, value_name = "N", default_value = "100", requires = "axes")]
    max_jobs: u16,
}

#[derive(Clone, Debug)]
struct Axis {
    name: String,
    values: Vec<String>,
}

/// A job's place in a sweep.
pub struct SweepMember {
    pub sweep: String,
    pub values: Vec<(String, String)>,
}

impl SweepMember {
    pub fn of(job: &JobMeta) -> Option<Self> {
        let values = serde_json::from_str(job.annotations.get(VALUES_ANNOTATION)?).ok()?;
        Some(Self { sweep: job.labels.get(SWEEP_LABEL)?.clone(), values })
    }
}

impl Sweep {
    pub fn is_asked_for(&self) -> bool {
        !self.axes.is_empty()
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.axes.iter().map(|axis| axis.name.as_str())
    }

    /// Replaces the one job among some documents with the sweep's. `suffix` completes a `generateName`.
    pub fn expand(&self, mut documents: Vec<Document>, suffix: &str) -> Result<Vec<Document>> {
        let size = self.axes.iter().map(|axis| axis.values.len()).fold(1, usize::saturating_mul);
        let most = u16::try_from(size).with_context(|| format!("--sweep: a sweep has at most {} jobs", u16::MAX))?;
        ensure!(most <= self.max_jobs, "--sweep: this makes {size} jobs: if you mean that, add --max-jobs {size}");
        let jobs: Vec<_> = documents.extract_if(.., |document| document.job_kind().is_some()).collect();
        let [job] = <[Document; 1]>::try_from(jobs).ok().context("--sweep: the files must have exactly one job")?;
        if let Some(kind) = job.job_kind() {
            files::check(kind, &job, "default", None).map_err(Invalid)?;
        }
        let name = match job.text("/metadata/name") {
            "" => format!("{}{suffix}", job.text("/metadata/generateName")),
            name => name.to_owned(),
        };
        // Numbers of equal length keep the jobs in order in any list.
        let digits = (size - 1).to_string().len();
        for (number, values) in self.combinations().into_iter().enumerate() {
            let mut member = job.clone();
            if let Some(metadata) = member.object["metadata"].as_object_mut() {
                metadata.remove("generateName");
                metadata.insert("name".to_owned(), format!("{name}-{number:0digits$}").into());
            }
            mark(&mut member.object, "labels", SWEEP_LABEL, &name);
            mark(&mut member.object, "annotations", VALUES_ANNOTATION, &serde_json::to_string(&values)?);
            for container in pod_specs::within(&mut member.object["spec"]).into_iter().flat_map(pod_specs::containers) {
                values.iter().rev().for_each(|(name, value)| put(container, "env", variable(name, value)));
            }
            documents.push(member);
        }
        Ok(documents)
    }

    /// The last variable changes fastest.
    fn combinations(&self) -> Vec<Vec<(&str, &str)>> {
        let mut combinations = vec![Vec::new()];
        for Axis { name, values } in &self.axes {
            let mut longer = Vec::new();
            for start in &combinations {
                longer.extend(values.iter().map(|value| [start, &[(name.as_str(), value.as_str())][..]].concat()));
            }
            combinations = longer;
        }
        combinations
    }
}

fn axis(text: &str) -> Result<Axis, &'static str> {
    let flags::Variable { name, value } = flags::variable(text)?;
    let values: Vec<String> = value.split(',').map(str::to_owned).collect();
    if values.iter().any(String::is_empty) {
        return Err("a value is empty: put one comma between values, as in LR=0.1,0.01");
    }
    Ok(Axis { name, values })
}
