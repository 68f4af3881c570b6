//! `trainyard crds`

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use trainyard_api::volcano::command_crd;
use trainyard_engine::kinds::{KINDS, Kind, MPI_JOB_V2BETA1};

use super::screen::Screen;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The kinds to print, by kind or by CRD name; Volcano's Command only if it is named [default: every job kind]
    #[arg(value_name = "KIND", value_parser = named)]
    kinds: Vec<Definition>,
    /// Serve MPIJob as mpi-operator's kubeflow.org/v2beta1 too
    #[arg(long)]
    mpi_v2beta1: bool,
    /// The version in which the cluster stores MPIJobs: v2beta1 where mpi-operator has run
    #[arg(long, value_name = "VERSION", default_value = "v1", value_parser = ["v1", "v2beta1"], requires = "mpi_v2beta1")]
    mpi_storage_version: String,
}

type Definition = fn() -> CustomResourceDefinition;

fn named(name: &str) -> Result<Definition, String> {
    if ["command", "commands", "commands.bus.volcano.sh"].iter().any(|own| own.eq_ignore_ascii_case(name)) {
        return Ok(command_crd);
    }
    Kind::named(name).map(|kind| kind.crd).map_err(|choices| format!("{choices}, Command"))
}

pub fn run(args: &Args, screen: &Screen) -> anyhow::Result<()> {
    let all: Vec<_> = KINDS.iter().map(|kind| kind.crd).collect();
    for definition in if args.kinds.is_empty() { &all } else { &args.kinds } {
        let mut crd = definition();
        if args.mpi_v2beta1 && crd.spec.names.kind == MPI_JOB_V2BETA1.resource.kind {
            crd = (MPI_JOB_V2BETA1.crd)();
            for version in &mut crd.spec.versions {
                version.storage = version.name == args.mpi_storage_version;
            }
        }
        screen.print_text(&format!("---\n{}", serde_saphyr::to_string(&crd)?));
    }
    Ok(())
}
