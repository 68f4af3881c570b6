//! The manifest for a command and its flags.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};
use trainyard_api::common::HumanDuration;
use trainyard_api::kubeflow::roles::WORKER;
use trainyard_engine::kinds::kueue::QUEUE_LABEL;
use trainyard_engine::kinds::starter::{Lead, Processes, Starter};
use trainyard_engine::logs::Pattern;

use super::flags::{JobFlags, Volume};
use super::variables::{literal, variable};

const SHARED_MEMORY: &str = "/dev/shm";
/// It leaves room in a pod's name for a random end, a sweep's number, a role and an index.
const LONGEST_STEM: usize = 30;

/// The job that runs a command. Unless the flags name it, it is named after a folder.
pub fn job(flags: &JobFlags, command: &[String], folder: &str) -> Result<Value> {
    let resource = flags.kind.resource;
    let starter = flags.kind.behaviour.starter.with_context(|| format!("a {} needs a manifest", resource.kind))?;
    for (position, Volume { path, .. }) in flags.volume.iter().enumerate() {
        let is_taken = path == SHARED_MEMORY || flags.volume.iter().take(position).any(|other| other.path == *path);
        ensure!(!is_taken, "--volume: {path} already has a volume: use another path");
    }
    let mut spec =
        json!({ "runPolicy": run_policy(flags), starter.profile.replica_field: roles(flags, &starter, command) });
    match starter.processes {
        Processes::Counted(field) => spec[field] = flags.gpus.max(1).into(),
        Processes::CountedByLauncher(field) if flags.gpus <= 1 => spec[field] = "1".into(),
        Processes::CountedByLauncher(_) | Processes::Implied => {}
    }
    let queue = flags.queue.iter().map(|queue| (QUEUE_LABEL.to_owned(), queue.clone()));
    let metadata = json!({
        "name": flags.name,
        "generateName": flags.name.is_none().then(|| stem(folder) + "-"),
        "labels": flags.label.iter().cloned().chain(queue).collect::<BTreeMap<_, _>>(),
    });
    Ok(
        json!({ "apiVersion": resource.api_version, "kind": resource.kind, "metadata": only_set(metadata), "spec": spec }),
    )
}

/// A rank cannot rejoin its peers, so the job restarts as a whole. A disruption is not a retry, so by default a failure
/// ends the job and a preemption does not.
fn run_policy(flags: &JobFlags) -> Value {
    let duration = |duration: Option<Duration>| duration.map(|it| String::from(HumanDuration(it)));
    let recovery = json!({
        "restart": "Job",
        "disruptionLimit": flags.disruption_limit,
        "fatalExitCodes": flags.fatal_exit_codes,
        "startTimeout": duration(flags.start_timeout),
    });
    let supervision = json!({
        "hangTimeout": duration(flags.hang_timeout),
        "progressPattern": flags.progress_pattern.as_ref().map(Pattern::as_str),
        "restartInPlace": flags.restart_in_place.then_some(true),
    });
    only_set(
        json!({ "backoffLimit": flags.retries, "recovery": only_set(recovery), "supervision": only_set(supervision) }),
    )
}

fn roles(flags: &JobFlags, starter: &Starter, command: &[String]) -> Map<String, Value> {
    let node = || template(flags, starter, command, resources(flags));
    let roles = match starter.lead {
        Lead::None => vec![(WORKER, flags.nodes, node())],
        Lead::FirstNode(role) => vec![(role, 1, node()), (WORKER, flags.nodes.saturating_sub(1), node())],
        Lead::Launcher(role) => vec![
            (role, 1, template(flags, starter, command, Value::Null)),
            (WORKER, flags.nodes, template(flags, starter, &[], resources(flags))),
        ],
    };
    let role = |(name, replicas, template): (&str, u32, Value)| {
        (name.to_owned(), json!({ "replicas": replicas, "restartPolicy": "Never", "template": template }))
    };
    roles.into_iter().filter(|(_, replicas, _)| *replicas > 0).map(role).collect()
}

fn template(flags: &JobFlags, starter: &Starter, command: &[String], resources: Value) -> Value {
    let mut env: Vec<_> = flags.env.iter().map(|it| variable(&it.name, &it.value)).collect();
    if !starter.unbuffers_python && flags.env.iter().all(|it| it.name != "PYTHONUNBUFFERED") {
        env.push(variable("PYTHONUNBUFFERED", "1"));
    }
    // A container has only 64 MiB there by default, which is too little for NCCL and for data loaders.
    let mut volumes = vec![json!({ "name": "shm", "emptyDir": { "medium": "Memory" } })];
    let mut mounts = vec![json!({ "name": "shm", "mountPath": SHARED_MEMORY })];
    // A pod that lists a claim twice never starts.
    let mut volume_names = BTreeMap::new();
    for Volume { claim, path } in &flags.volume {
        let name = volume_names.entry(claim).or_insert_with(|| {
            let name = format!("volume-{}", volumes.len());
            volumes.push(json!({ "name": name, "persistentVolumeClaim": { "claimName": claim } }));
            name
        });
        mounts.push(json!({ "name": name, "mountPath": path }));
    }
    let mut container = json!({
        "name": starter.profile.main_container.unwrap_or("main"),
        "image": flags.image,
        "command": command.iter().map(|word| literal(word)).collect::<Vec<_>>(),
        "env": env,
        "volumeMounts": mounts,
    });
    container["resources"] = resources;
    let labels: BTreeMap<_, _> = flags.label.iter().cloned().collect();
    let spec = json!({ "containers": [only_set(container)], "volumes": volumes });
    only_set(json!({ "metadata": only_set(json!({ "labels": labels })), "spec": spec }))
}

/// There is no limit on CPU, since that would throttle data loaders on a node that has cores to spare.
fn resources(flags: &JobFlags) -> Value {
    let requests = json!({ "cpu": flags.cpu, "memory": flags.memory });
    let limits = json!({ "memory": flags.memory, &flags.gpu_resource: (flags.gpus > 0).then_some(flags.gpus) });
    only_set(json!({ "requests": only_set(requests), "limits": only_set(limits) }))
}

/// An object without its null and empty fields, since the manifest is also for people to read.
fn only_set(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    object
}

/// What of a folder's name a job's name can begin with.
fn stem(folder: &str) -> String {
    let words = folder.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    let name: String = name.chars().skip_while(|it| !it.is_ascii_alphabetic()).take(LONGEST_STEM).collect();
    if name.is_empty() { "job".to_owned() } else { name.trim_end_matches('-').to_owned() }
}
