//! `trainyard render`

use anyhow::Result;
use serde_json::Value;
use trainyard_api::common::{JobStatus, Training};
use trainyard_engine::blueprint::{Blueprint, LivePod, Membership};
use trainyard_engine::render;
use trainyard_engine::resource::SECRET;

use super::Exit;
use super::files::{self, Checked, Document, Invalid};
use super::request::{Request, add_code};
use super::screen::{Format, Screen};
use super::snapshot::Snapshot;
use super::text::{DIM, styled};
use super::view::quoted;

const NOT_SHOWN: &str = "(generated when the job starts)";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// YAML documents, or one JSON List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    /// Only check, and print nothing but problems
    #[arg(short, long)]
    quiet: bool,
    /// Assume that the cluster has this gang scheduler, and that the operator was started with this flag
    #[arg(long, value_name = "NAME")]
    gang_scheduler_name: Option<String>,
    #[command(flatten)]
    request: Request,
}

pub fn run(args: &Args, namespace: Option<&str>, screen: &Screen) -> Result<Exit> {
    let mut manifests = args.request.manifests()?;
    // A manifest that is printed must not name Secrets, since only `run` creates them.
    if !args.request.has_command()
        && let Some(folder) = args.request.code()
    {
        let snapshot = Snapshot::take(folder)?;
        add_code(&mut manifests, &snapshot)?;
        manifests.warnings.extend(snapshot.warnings);
    }
    let gang_scheduler = args.gang_scheduler_name.as_deref().filter(|name| !name.is_empty());
    let (mut blueprints, mut problems, mut warnings) = (Vec::new(), Vec::new(), manifests.warnings.clone());
    for (kind, document) in manifests.jobs() {
        match files::check(kind, document, document.namespace(namespace)?.unwrap_or("default"), gang_scheduler) {
            Ok(Checked { blueprint, faulty_templates }) => {
                for template in faulty_templates {
                    problems.extend(document.messages(&[template.field_problems, template.value_problems].concat()));
                }
                warnings.extend(blueprint.warnings.iter().map(|(_, warning)| document.message("", warning)));
                blueprints.push(blueprint);
            }
            Err(found) => problems.extend(found),
        }
    }
    for warning in &warnings {
        screen.warn(warning);
    }
    anyhow::ensure!(problems.is_empty(), Invalid(problems));
    if args.quiet {
        return Ok(Exit::Success);
    }
    if !args.request.has_command() {
        print(screen, args.output, blueprints.iter().flat_map(objects))?;
        return Ok(Exit::Success);
    }
    let manifest = |Document { mut object, .. }| {
        if let Some(namespace) = namespace {
            object["metadata"]["namespace"] = namespace.into();
        }
        object
    };
    print(screen, args.output, manifests.documents.into_iter().map(manifest))?;
    if let Some(folder) = args.request.code() {
        let command = format!("{} run -f FILE --code {}", super::program(), quoted(&folder.to_string_lossy()));
        screen.say([styled(DIM, format_args!("the code is not in this manifest: send it with `{command}`"))]);
    }
    Ok(Exit::Success)
}

fn print(screen: &Screen, format: Format, mut objects: impl Iterator<Item = Value>) -> Result<()> {
    match format {
        Format::Yaml => objects.try_for_each(|object| screen.print_object(Format::Yaml, &object)),
        Format::Json => screen.print_list(Format::Json, &objects.collect::<Vec<_>>()),
    }
}

/// Every object that the operator creates for a job, as it is once every pod runs. Pods are generated one at a time,
/// since together they can be huge.
fn objects(blueprint: &Blueprint) -> impl Iterator<Item = Value> {
    let places = || {
        blueprint.roles.iter().enumerate().flat_map(|(id, role)| (0..role.replicas).map(move |index| (id, role, index)))
    };
    let names: Vec<String> = places().map(|(_, role, index)| role.naming.name(index)).collect();
    let pods = places().zip(&names).map(|((role, _, index), name)| LivePod { role, index, name, running: true });
    let companions = blueprint.parts.companions(&Membership {
        pods: pods.collect(),
        entropy: Some([0; 32]),
        ..Membership::default()
    });
    let companions = companions.into_iter().map(|companion| {
        let object = render::companion(blueprint, &companion);
        if companion.resource == SECRET { without_values(object) } else { object }
    });
    let replicas = places().flat_map(|(id, role, index)| {
        let service = role.has_services.then(|| render::service(blueprint, id, index)).flatten();
        render::pod(blueprint, &JobStatus::default(), &Training::default(), id, index).into_iter().chain(service)
    });
    companions.chain(replicas)
}

/// Hides a Secret's values, since someone might use a key that was printed.
fn without_values(mut secret: Value) -> Value {
    for field in ["data", "stringData"] {
        for value in secret.get_mut(field).and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut()) {
            *value = NOT_SHOWN.into();
        }
    }
    secret
}
