//! `cargo bench-scale`: Trainyard beside its limit and its peers.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use trainyard_e2e::bench::{Contender, Report, Workload, measure};
use trainyard_e2e::sandbox::{exit_code, progress};

/// Runs workloads against contenders in turn, each time on a fresh control plane, and reports medians and ratios.
#[derive(Parser)]
#[command(bin_name = "cargo bench-scale")]
struct Options {
    /// Each is pytorch-JOBSxREPLICAS, tf-JOBSxREPLICAS, start-JOBSxREPLICAS, watched-JOBSxREPLICAS, foreign-PODS or churn-JOBS
    #[arg(default_values = [
        "pytorch-1x1000", "pytorch-250x4", "pytorch-1x5000", "pytorch-2500x4",
        "tf-1x1000", "foreign-10000", "churn-3600",
    ])]
    workloads: Vec<Workload>,

    /// Only these of trainyard, one-service, bare, indexed-job and the names given to --other
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    contenders: Vec<String>,

    /// How often to run each. 0 only reports what is merged
    #[arg(long, default_value_t = 3)]
    runs: u32,

    /// Another operator, which finds the cluster by $KUBECONFIG. Can be repeated
    #[arg(long, value_name = "NAME=COMMAND", value_parser = named_command, requires = "setup")]
    other: Vec<(String, String)>,

    /// A shell command that installs the other operators' CRDs, with $KUBECONFIG and $KUBECTL set
    #[arg(long, value_name = "COMMAND", requires = "other")]
    setup: Option<String>,

    /// Include the runs in an earlier results.json. Can be repeated
    #[arg(long, value_name = "FILE")]
    merge: Vec<PathBuf>,

    /// Where to write results.json, report.md and chart.svg, after every run
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
}

fn main() -> ExitCode {
    exit_code(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let contenders = options.contenders()?;
    let mut report = Report::default();
    options.merge.iter().try_for_each(|results| report.merge(results))?;
    for &workload in &options.workloads {
        for run in 1..=options.runs {
            for contender in contenders.iter().filter(|contender| contender.takes(workload)) {
                let title = format!("{workload}, {}, run {run}", contender.name());
                let sample = measure(workload, contender, |_| ()).with_context(|| title.clone())?;
                progress(format_args!("{title}: {:.2?}", sample.figures));
                report.samples.push(sample);
                report.save(&options.out)?;
            }
        }
    }
    print!("{}", report.markdown());
    report.save(&options.out)
}

impl Options {
    fn contenders(&self) -> Result<Vec<Contender>> {
        let setup = self.setup.clone().unwrap_or_default();
        let others = self.other.iter().cloned();
        let others = others.map(|(name, command)| Contender::Other { name, setup: setup.clone(), command });
        let known: Vec<_> = Contender::BUILT_IN.into_iter().chain(others).collect();
        if self.contenders.is_empty() {
            return Ok(known);
        }
        let names = known.iter().map(Contender::name).collect::<Vec<_>>().join(", ");
        let find = |name: &String| {
            let found = known.iter().find(|contender| contender.name() == name).cloned();
            found.with_context(|| format!("--contenders: there is no {name}; choose from {names}"))
        };
        self.contenders.iter().map(find).collect()
    }
}

fn named_command(text: &str) -> Result<(String, String)> {
    let is_word = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "-._".contains(it));
    let (name, command) = text
        .split_once('=')
        .filter(|(name, _)| is_word(name) && Contender::BUILT_IN.iter().all(|contender| contender.name() != *name))
        .context("start with a name of its own and =, as in theirs='./operator --threads=16'")?;
    Ok((name.to_owned(), command.to_owned()))
}
