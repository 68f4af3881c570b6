//! The objects in a run's files that are not jobs.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use trainyard_engine::kinds::KINDS;

use super::check::{is_supplied_by, outdated};
use super::{namespace, uses};
use crate::cli::api::{self, Applied, Filter, Target};
use crate::cli::files::{Document, Manifests};
use crate::cli::job::Job;
use crate::cli::session::Session;
use crate::cli::text::{DIM, styled};

/// An object, and what applying it has been found safe to do.
pub struct Intent<'a> {
    document: &'a Document,
    effect: Applied,
}

/// Tries each object in a dry run. `kept` are the run's own jobs that exist and stay, and `replaced` those that go first.
pub async fn check<'a>(
    session: &Session<'_>,
    manifests: &'a Manifests,
    kept: &[&Job],
    replaced: &[Job],
) -> Result<Vec<Intent<'a>>> {
    let own: HashSet<_> = kept.iter().copied().chain(replaced).map(|job| &job.meta.uid).collect();
    let (mut intents, mut seen) = (Vec::new(), HashSet::new());
    for (position, document) in manifests.others().enumerate() {
        let namespace = namespace(session, document)?;
        let dry_run = async { target(session, document, namespace).await?.dry().apply(&document.object).await };
        let mut effect = match dry_run.await {
            Ok((Applied::Configured, object)) => {
                if let Some(job) = kept.iter().find(|job| job.has_started()) {
                    bail!(outdated(job, &handle(&object)));
                }
                ensure_unused(session, document, namespace, &own).await?;
                Applied::Configured
            }
            Ok((effect, _)) => effect,
            Err(error) if is_supplied_by(manifests.others().take(position), document, &error) => Applied::Created,
            Err(error) => bail!(document.message("", error)),
        };
        // Of an object that is in the files twice, the later counts.
        if !seen.insert((namespace, document.text("/kind"), document.text("/metadata/name"))) {
            effect = Applied::Configured;
        }
        intents.push(Intent { document, effect });
    }
    Ok(intents)
}

/// A job that waits, or that restarts, reads its ConfigMaps anew, and would run another experiment's code as its own.
async fn ensure_unused(
    session: &Session<'_>,
    document: &Document,
    namespace: &str,
    own: &HashSet<&String>,
) -> Result<()> {
    let filter = Filter { namespace: Some(namespace.to_owned()), ..Filter::default() };
    let (kind, name) = (document.text("/kind"), document.text("/metadata/name"));
    let mut others = session.api.jobs(KINDS, &filter).await?.jobs;
    others.retain(|job| !job.is_finished() && !job.is_leaving && !own.contains(&job.meta.uid));
    if let Some(job) = others.iter().find(|job| uses::refers_to(&job.object["spec"], kind, name)) {
        let (object, user) = (handle(&document.object), job.handle());
        let fix = "give it another name, send code with --code, or wait for that job";
        bail!(document.message("", format_args!("this would change {object}, which {user} still uses: {fix}")));
    }
    Ok(())
}

pub async fn apply(session: &Session<'_>, intents: Vec<Intent<'_>>) -> Result<()> {
    for Intent { document, effect } in intents {
        let namespace = namespace(session, document)?;
        let outcome = async { carry_out(&target(session, document, namespace).await?, &document.object, effect).await };
        let Some((effect, object)) = outcome.await.map_err(|error| anyhow!(document.message("", error)))? else {
            let object = handle(&document.object);
            bail!(document.message("", format_args!("someone else has just written another {object}: try again")));
        };
        session.screen.say([styled(DIM, format_args!("{} {effect}", handle(&object)))]);
    }
    Ok(())
}

/// Gives nothing if another run has got there since the check, with other content.
async fn carry_out(
    target: &Target<'_>,
    manifest: &Value,
    effect: Applied,
) -> Result<Option<(Applied, Value)>, api::Error> {
    if effect == Applied::Created {
        match target.create(manifest).await {
            Err(error) if error.code == Some(409) => {}
            created => return Ok(Some((Applied::Created, created?))),
        }
    }
    if effect != Applied::Configured && target.dry().apply(manifest).await?.0 == Applied::Configured {
        return Ok(None);
    }
    target.apply(manifest).await.map(Some)
}

async fn target<'a>(session: &'a Session<'_>, document: &Document, namespace: &str) -> Result<Target<'a>, api::Error> {
    session.api.discover(document.text("/apiVersion"), document.text("/kind"), namespace).await
}

/// An object's `kind/name`.
fn handle(object: &Value) -> String {
    let (kind, name) = (object["kind"].as_str(), object["metadata"]["name"].as_str());
    format!("{}/{}", kind.unwrap_or_default().to_lowercase(), name.unwrap_or_default())
}
