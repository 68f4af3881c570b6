//! Whether a run's jobs can be started, as the server says in dry runs.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail, ensure};
use trainyard_engine::kinds::Kind;
use trainyard_engine::resource::POD;

use super::namespace;
use crate::cli::api::{self, Filter, Target};
use crate::cli::files::{self, Document, Manifests};
use crate::cli::job::Job;
use crate::cli::request::{CODE_ANNOTATION, SWEEP_LABEL};
use crate::cli::session::Session;

/// A job that the server has accepted in a dry run.
pub struct CheckedJob<'a> {
    pub kind: &'static Kind,
    pub document: &'a Document,
    pub target: Target<'a>,
    /// The job of the same name that already exists.
    pub earlier: Option<Job>,
}

pub async fn jobs<'a>(
    session: &'a Session<'_>,
    manifests: &'a Manifests,
    replace: bool,
) -> Result<Vec<CheckedJob<'a>>> {
    let (mut launches, mut names) = (Vec::new(), HashSet::new());
    for (kind, document) in manifests.jobs() {
        let name = document.text("/metadata/name");
        let is_first = name.is_empty() || names.insert((kind.resource, namespace(session, document)?, name));
        ensure!(is_first, document.message("metadata.name", format!("an earlier job is named {name} too: rename one")));
        launches.push(check_job(session, manifests, kind, document, replace).await?);
    }
    Ok(launches)
}

/// Refuses a sweep one of whose numbered names belongs to an unrelated job. Its user never typed that name.
pub fn names_are_the_sweep_s(launches: &[CheckedJob<'_>]) -> Result<()> {
    for CheckedJob { document, earlier, .. } in launches {
        let sweep = document.object["metadata"]["labels"][SWEEP_LABEL].as_str();
        if let Some(job) = earlier
            && job.meta.labels.get(SWEEP_LABEL).map(String::as_str) != sweep
        {
            bail!("{} exists and is not part of this sweep: delete it, or give the sweep another name", job.handle());
        }
    }
    Ok(())
}

/// The jobs that have a sweep's label and are no longer part of it. Left alone, they would count among its results.
pub async fn rest_of_earlier_sweep(
    session: &Session<'_>,
    launches: &[CheckedJob<'_>],
    replace: bool,
) -> Result<Vec<Job>> {
    let Some(CheckedJob { kind, document, .. }) = launches.first() else { return Ok(Vec::new()) };
    let Some(sweep) = document.object["metadata"]["labels"][SWEEP_LABEL].as_str() else { return Ok(Vec::new()) };
    let (namespace, labels) = (namespace(session, document)?.to_owned(), format!("{SWEEP_LABEL}={sweep}"));
    let filter = Filter { namespace: Some(namespace), name: None, labels: Some(labels) };
    let mut rest = session.api.jobs(&[kind], &filter).await?.jobs;
    rest.retain(|job| launches.iter().all(|launch| launch.document.text("/metadata/name") != job.meta.name));
    if !replace && let Some(job) = rest.first() {
        bail!(
            "{} is of an earlier sweep named {sweep}: add --replace to delete that, or use another name",
            job.handle()
        );
    }
    Ok(rest)
}

/// Refuses a job that was edited after some of its pods had started, since those go on as they were.
pub async fn pods_are_current(session: &Session<'_>, job: &Job) -> Result<()> {
    let replicas = match session.api.replicas(job).await {
        // Someone who may not list pods may still run jobs.
        Err(error) if error.code == Some(403) => return Ok(()),
        replicas => replicas?,
    };
    match job.outdated(&replicas) {
        Some(replica) => bail!(outdated(job, &format!("template in {}", job.short(&replica.name)))),
        None => Ok(()),
    }
}

/// Sends a job as a dry run, and looks for an earlier one of its name.
async fn check_job<'a>(
    session: &'a Session<'_>,
    manifests: &Manifests,
    kind: &'static Kind,
    document: &'a Document,
    replace: bool,
) -> Result<CheckedJob<'a>> {
    let namespace = namespace(session, document)?;
    let target = session.api.target(kind.resource, namespace);
    let filter = Filter::named(namespace, document.text("/metadata/name"));
    let not_found = match target.dry().create(&document.object).await {
        Err(error) if error.code == Some(404) => Some(error),
        // A job of the same name is no fault of the manifest's.
        Err(error) if error.code != Some(409) => return Err(refusal(kind, document, &error)),
        _ => None,
    };
    // If the CRD is missing, this request gives the clearer error.
    let earlier = session.api.jobs(&[kind], &filter).await?.jobs.pop();
    if let Some(error) = not_found.filter(|error| !is_supplied_by(manifests.others(), document, error)) {
        return Err(refusal(kind, document, &error));
    }
    check_pods(session, kind, document, namespace).await?;
    if let Some(earlier) = earlier.as_ref().filter(|earlier| !replace && !earlier.is_leaving) {
        let updated = target.dry().update(&document.object, &earlier.object).await;
        let is_same = updated.as_ref().is_ok_and(|updated| updated["spec"] == earlier.object["spec"]);
        ensure!(!earlier.is_finished(), already_finished(earlier));
        ensure!(
            is_same || (updated.is_ok() && !earlier.has_started()),
            outdated(earlier, difference(earlier, document))
        );
        pods_are_current(session, earlier).await?;
    }
    Ok(CheckedJob { kind, document, target, earlier })
}

/// Refuses a job whose pods the API server would refuse. What looks wrong here may be a field of a newer Kubernetes, or
/// something that an admission webhook supplies, so the server is asked about such a pod in a dry run.
async fn check_pods(session: &Session<'_>, kind: &'static Kind, document: &Document, namespace: &str) -> Result<()> {
    // The server has accepted the job itself. Whether the operator does depends on its flags, so it is left to say.
    let Ok(checked) = files::check(kind, document, namespace, None) else { return Ok(()) };
    let pods = session.api.target(POD, namespace).dry();
    for template in checked.faulty_templates {
        let Some(pod) = template.sample_pod(&checked.blueprint) else { continue };
        let Err(error) = pods.create(&pod).await else { continue };
        let has_unknown_fields = !template.field_problems.is_empty();
        let messages = document.messages(&[template.field_problems, template.value_problems].concat());
        match error.code {
            // The pod is valid, and an earlier job still has one of its name.
            Some(409) => {}
            code if code == Some(422) || has_unknown_fields => bail!(files::Invalid(messages)),
            // The server gave no verdict, for example because the user may not create pods.
            _ => messages.iter().for_each(|message| session.screen.warn(message)),
        }
    }
    Ok(())
}

/// Whether a document was refused only because it needs an object that is applied before it: its CRD, or an object that
/// the server's message names, such as its namespace.
pub fn is_supplied_by<'a>(
    mut before: impl Iterator<Item = &'a Document>,
    document: &Document,
    error: &api::Error,
) -> bool {
    let is_missed = |other: &Document| {
        other.text("/spec/names/kind") == document.text("/kind")
            || error.to_string().contains(&format!("{:?} not found", other.text("/metadata/name")))
    };
    error.code == Some(404) && before.any(is_missed)
}

fn difference(earlier: &Job, document: &Document) -> &'static str {
    let code = |job: &serde_json::Value| job["metadata"]["annotations"][CODE_ANNOTATION].clone();
    if code(&earlier.object) == code(&document.object) { "spec" } else { "version of the code" }
}

/// The message for a job that cannot be updated. Its started pods would go on unchanged, and their outcome would be
/// mistaken for that of these files.
pub fn outdated(job: &Job, what: &str) -> String {
    format!("{} is under way with another {what}: add --replace to delete it and start again", job.handle())
}

pub fn already_finished(job: &Job) -> String {
    let outcome = job.phase().to_string().to_lowercase();
    format!(
        "{} has already {outcome}: add --replace to run it again, or use generateName or another name",
        job.handle()
    )
}

/// The server's refusal of a job. If the local checks find the same fault, their messages are used, since they have the
/// file and the line.
pub fn refusal(kind: &'static Kind, document: &Document, error: &api::Error) -> anyhow::Error {
    let problems = || files::check(kind, document, "default", None).err();
    match error.code {
        Some(400 | 422) if let Some(problems) = problems() => files::Invalid(problems).into(),
        None | Some(401 | 403) => anyhow!("{error}"),
        Some(_) => anyhow!(document.message("", error)),
    }
}
