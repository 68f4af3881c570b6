//! The flags that describe a job in place of a manifest.

use std::time::Duration;

use trainyard_api::common::{MAX_REPLICAS, Quantity, names};
use trainyard_engine::kinds::{KINDS, Kind};
use trainyard_engine::logs::Pattern;

use crate::cli::duration;

/// A smaller amount of memory is a number whose unit was forgotten.
const LEAST_MEMORY: u32 = 4 << 20;

#[derive(Debug, clap::Args)]
#[group(conflicts_with = "paths")]
#[command(next_help_heading = "The job, with a command")]
pub struct JobFlags {
    /// The container image
    #[arg(long, value_parser = word)]
    pub image: Option<String>,
    /// One of Kubeflow's kinds
    #[arg(long, default_value = "PyTorchJob", value_parser = kind)]
    pub kind: &'static Kind,
    /// The job's name [default: the folder's, with a random end]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// The number of pods
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    pub nodes: u32,
    /// GPUs for each pod
    #[arg(long, value_name = "N", default_value = "0")]
    pub gpus: u16,
    /// What the cluster calls a GPU
    #[arg(long, value_name = "NAME", default_value = "nvidia.com/gpu", requires = "gpus", value_parser = word)]
    pub gpu_resource: String,
    /// Cores to reserve for each pod, such as 4 or 500m
    #[arg(long, value_name = "CORES", value_parser = cpu)]
    pub cpu: Option<String>,
    /// Memory for each pod, such as 16Gi
    #[arg(long, value_name = "AMOUNT", value_parser = memory)]
    pub memory: Option<String>,
    /// An environment variable; can be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = variable)]
    pub env: Vec<Variable>,
    /// Mount a persistent volume claim; can be repeated
    #[arg(long, value_name = "CLAIM:PATH", value_parser = volume)]
    pub volume: Vec<Volume>,
    /// Wait in this queue of Kueue's
    #[arg(long, value_parser = word)]
    pub queue: Option<String>,
    /// A label for the job and its pods; can be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// How often to restart the job after it fails
    #[arg(long, value_name = "N", default_value = "0", alias = "backoff-limit")]
    pub retries: u16,
    /// How many preemptions and lost nodes to survive [default: any]
    #[arg(long, value_name = "N")]
    pub disruption_limit: Option<u16>,
    /// Exit codes that are never retried
    #[arg(long, value_name = "CODES", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..))]
    pub fatal_exit_codes: Vec<u8>,
    /// Fail if the pods have not all started after this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub start_timeout: Option<Duration>,
    /// Restart the processes, and keep the pods
    #[arg(long)]
    pub restart_in_place: bool,
    /// Treat the job as hung once it has been silent for this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub hang_timeout: Option<Duration>,
    #[arg(help = r"Find progress in the log, as in 'step (?<step>\d+) loss=(?<loss>\S+)'")]
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    pub progress_pattern: Option<Pattern>,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub claim: String,
    pub path: String,
}

fn word(text: &str) -> Result<String, &'static str> {
    let is_word = !text.is_empty() && !text.contains(char::is_whitespace);
    is_word.then(|| text.to_owned()).ok_or("give a name, without spaces")
}

fn kind(name: &str) -> Result<&'static Kind, String> {
    let starts = |kind: &&Kind| kind.behaviour.starter.is_some();
    let by_framework = KINDS.iter().copied().find(|kind| kind.behaviour.framework.eq_ignore_ascii_case(name));
    Kind::named(name).ok().or(by_framework).filter(starts).ok_or_else(|| {
        let kinds: Vec<_> = KINDS.iter().copied().filter(starts).map(|kind| kind.resource.kind).collect();
        format!("use one of {}; any other kind needs a manifest", kinds.join(", "))
    })
}

fn name(name: &str) -> Result<String, String> {
    names::service_name("", name).map_or_else(|| Ok(name.to_owned()), |problem| Err(problem.message))
}

fn cpu(text: &str) -> Result<String, &'static str> {
    let is_valid = text.parse().is_ok_and(|cores: Quantity| cores > Quantity::from(0));
    is_valid.then(|| text.to_owned()).ok_or("use a number of cores, such as 4, 0.5 or 500m")
}

fn memory(text: &str) -> Result<String, &'static str> {
    let is_valid = text.parse().is_ok_and(|bytes: Quantity| bytes >= Quantity::from(LEAST_MEMORY));
    is_valid.then(|| text.to_owned()).ok_or("use an amount with its unit, such as 512Mi or 16Gi")
}

pub fn variable(text: &str) -> Result<Variable, &'static str> {
    let (name, value) = text.split_once('=').ok_or("put = between the name and the value")?;
    let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it));
    if !is_valid {
        return Err("a variable's name has letters, digits and _, and does not start with a digit");
    }
    Ok(Variable { name: name.to_owned(), value: value.to_owned() })
}

fn volume(text: &str) -> Result<Volume, &'static str> {
    let (claim, path) = text.split_once(':').ok_or("use CLAIM:PATH, such as datasets:/data")?;
    if claim.split('.').any(|part| names::dns_label("", part).is_some()) {
        return Err("name a PersistentVolumeClaim, not a local folder: see `kubectl get pvc`");
    }
    let path = path.trim_end_matches('/');
    if !path.starts_with('/') || path.contains(':') {
        return Err("use an absolute path without a colon, such as /data");
    }
    Ok(Volume { claim: claim.to_owned(), path: path.to_owned() })
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("put = between the key and the value")?;
    Ok((key.to_owned(), value.to_owned()))
}
