//! `cargo bench-recovery`: the time from a crash until the whole job runs again.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use trainyard_e2e::bench::recovery::{Method, Program, recoveries};
use trainyard_e2e::sandbox::{Run, exit_code};
use trainyard_e2e::{Cluster, images, operator};

/// Crashes one rank of a job on a real node, again and again, and prints the seconds until all ranks have started again.
#[derive(Parser)]
#[command(bin_name = "cargo bench-recovery")]
struct Options {
    /// What the ranks run
    #[arg(default_values = ["handler", "no-handler"])]
    programs: Vec<Program>,
    /// How they come back
    #[arg(long, value_delimiter = ',', default_values = ["bare", "in-place", "recreate"])]
    methods: Vec<Method>,
    /// How many pods the job has
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(2..=100))]
    ranks: u32,
    /// How often a rank crashes
    #[arg(long, default_value_t = 5)]
    crashes: u32,
}

fn main() -> ExitCode {
    exit_code(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let cluster = Cluster::with_node(&[images::OPERATOR]).context("this machine cannot run a node")?;
    if options.programs.contains(&Program::Pytorch) {
        cluster.load(&images::FRAMEWORKS)?;
    }
    operator::install(&cluster)?;
    let _operator = cluster.operator(&[&format!("--agent-image={}", images::OPERATOR.name())]);
    for &program in &options.programs {
        for &method in options.methods.iter().filter(|&&it| (program, it) != (Program::Pytorch, Method::Bare)) {
            let seconds = recoveries(&cluster, program, method, options.ranks, options.crashes)?;
            println!("{program:?}, {method:?}, {} ranks: {seconds:.2?}", options.ranks);
            // The next job must have the machine to itself.
            let mut delete = cluster.kubectl();
            delete
                .args([
                    "delete",
                    "pytorchjobs,pods",
                    "--all",
                    "--all-namespaces",
                    "--grace-period=1",
                    "--ignore-not-found",
                ])
                .run()?;
        }
    }
    Ok(())
}
