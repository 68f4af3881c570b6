//! `cargo sandbox`: a cluster to try things on.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use trainyard_e2e::sandbox::{Image, MAX_NODES, Sandbox, Tier, exit_code, programs, progress};
use trainyard_e2e::{images, operator};

/// Keeps a throwaway Kubernetes cluster up until Ctrl-C.
#[derive(Parser)]
#[command(bin_name = "cargo sandbox")]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
struct Options {
    /// Add a node that runs pods. Needs root and apt
    #[arg(long, group = "real_nodes")]
    node: bool,

    /// Add this many nodes. With several, a lost one is noticed in seconds
    #[arg(long, group = "real_nodes", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_NODES)))]
    nodes: Option<u8>,

    /// Use the oldest Kubernetes that Trainyard supports. It has no node
    #[arg(long, conflicts_with = "real_nodes")]
    oldest: bool,

    /// Install the CRDs, and run the operator beside the cluster
    #[arg(long)]
    operator: bool,

    /// Load images onto the nodes, which reach no registry
    #[arg(long, requires = "real_nodes", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(images::ALL.map(|(word, _)| word)))]
    image: Vec<String>,

    /// Only fill the cache with what these options need
    #[arg(long)]
    fetch: bool,

    /// Also end when the standard input does, as when a script that started it exits
    #[arg(long)]
    until_eof: bool,
}

fn main() -> ExitCode {
    exit_code(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let nodes = options.nodes.unwrap_or(options.node.into());
    let chosen = images::ALL.iter().filter(|(word, _)| options.image.iter().any(|wanted| wanted == word));
    let images: Vec<Image> = chosen.map(|(_, image)| *image).collect();
    Tier::with_nodes(nodes).fetch(&images)?;
    if options.oldest {
        programs::oldest_kubernetes("kube-apiserver")?;
    }
    if options.fetch {
        return Ok(());
    }

    let sandbox = if options.oldest { Sandbox::start_oldest()? } else { Sandbox::start_with_nodes(nodes)? };
    images.iter().try_for_each(|image| sandbox.load(image))?;
    let _operator = options.operator.then(|| operator::install_and_start(&sandbox)).transpose()?;

    progress(format_args!("up until Ctrl-C, with logs in {}. In another shell:", sandbox.dir().join("logs").display()));
    println!("export KUBECONFIG={}", quoted(&sandbox.kubeconfig()));
    println!("alias kubectl={}", quoted(&programs::kubernetes("kubectl")?));
    if options.until_eof {
        return Ok(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)?);
    }
    loop {
        std::thread::park();
    }
}

fn quoted(path: &std::path::Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}
