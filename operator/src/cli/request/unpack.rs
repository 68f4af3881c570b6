//! What a job's pods need in order to unpack a snapshot of code.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use trainyard_engine::kinds::Kind;
use trainyard_engine::render::without_devices;

use super::pod_specs::{self, Fields, mark, put};
use crate::cli::files::{self, Document, Invalid, Manifests};
use crate::cli::snapshot::Snapshot;

/// Annotation on a job: the name of its snapshot.
pub const CODE_ANNOTATION: &str = "trainyard.dev/code";
/// The name of the init container, and of the volume that it fills.
const CODE: &str = "trainyard-code";
const PARTS: &str = "trainyard-code-parts";
const SCRIPT: &str = include_str!("unpack.sh");
const DEFAULT_FOLDER: &str = "/workspace";

/// Makes a snapshot the working directory of the main container, in every pod of every job.
pub fn add_code(manifests: &mut Manifests, snapshot: &Snapshot) -> Result<()> {
    let mut jobs = manifests.documents.iter_mut().filter_map(|document| Some((document.job_kind()?, document)));
    jobs.try_for_each(|(kind, job)| add_to_job(kind, job, snapshot))
}

fn add_to_job(kind: &'static Kind, job: &mut Document, snapshot: &Snapshot) -> Result<()> {
    let roles = files::check(kind, job, "default", None).map_err(Invalid)?.blueprint.roles;
    let is_main = |container: &&mut Fields| {
        let name = container.get("name").and_then(Value::as_str);
        roles.iter().any(|role| role.main_container.as_deref() == name)
    };
    let sources: Vec<_> = snapshot.secret_names().iter().map(|name| json!({ "secret": { "name": name } })).collect();
    for pod_spec in pod_specs::within(&mut job.object["spec"]) {
        let position = pod_specs::containers(pod_spec).position(|container| is_main(&container)).unwrap_or(0);
        let main = pod_specs::containers(pod_spec).nth(position).context("a template has no container")?;
        let folder = working_directory(main)?;
        put(main, "volumeMounts", json!({ "name": CODE, "mountPath": folder }));
        main.insert("workingDir".to_owned(), folder.into());
        let unpacker = unpacker(main);
        put(pod_spec, "initContainers", unpacker);
        put(pod_spec, "volumes", json!({ "name": PARTS, "projected": { "sources": sources } }));
        put(pod_spec, "volumes", json!({ "name": CODE, "emptyDir": {} }));
    }
    mark(&mut job.object, "annotations", CODE_ANNOTATION, &snapshot.name);
    Ok(())
}

fn working_directory(container: &Fields) -> Result<String> {
    let own = container.get("workingDir").and_then(Value::as_str).filter(|folder| !folder.is_empty());
    let folder = own.unwrap_or(DEFAULT_FOLDER).trim_end_matches('/');
    ensure!(!folder.is_empty(), "the code would hide the whole image: set workingDir to a folder other than /");
    for mount in container.get("volumeMounts").and_then(Value::as_array).into_iter().flatten() {
        if mount["name"] != CODE && mount["mountPath"].as_str().is_some_and(|it| it.trim_end_matches('/') == folder) {
            bail!(
                "the code goes into {folder}, where a volume is mounted: mount that elsewhere, such as {folder}/data"
            );
        }
    }
    Ok(folder.to_owned())
}

/// It is as like the main container as it can be, so that its image is pulled once, its files have the right owner, and
/// any policy or quota that admits one admits the other.
fn unpacker(main: &Fields) -> Value {
    let mut container = json!({
        "name": CODE,
        "command": ["sh", "-c", SCRIPT],
        "volumeMounts": [
            { "name": PARTS, "mountPath": "/.trainyard-code/parts" },
            { "name": CODE, "mountPath": "/.trainyard-code/files" },
        ],
        "resources": without_devices(main.get("resources").unwrap_or(&Value::Null)),
    });
    for field in ["image", "imagePullPolicy", "securityContext"] {
        if let Some(value) = main.get(field) {
            container[field] = value.clone();
        }
    }
    container
}
