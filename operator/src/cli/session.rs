//! The connection, the screen and the settings that every command which talks to a cluster needs.

use anyhow::Result;
use futures::stream::{self, LocalBoxStream, StreamExt};

use super::api::{Api, Connection, Filter, Update};
use super::job::Job;
use super::screen::Screen;
use super::view::Hints;

pub struct Session<'a> {
    pub api: Api,
    pub screen: &'a Screen,
    pub connection: &'a Connection,
    pub hints: Hints,
}

/// A change to a job that is being followed.
pub enum Change {
    Now(Box<Job>),
    /// The job with this UID no longer exists.
    Deleted(String),
}

impl Change {
    pub fn uid(&self) -> &str {
        match self {
            Self::Now(job) => &job.meta.uid,
            Self::Deleted(uid) => uid,
        }
    }
}

impl<'a> Session<'a> {
    pub async fn open(connection: &'a Connection, screen: &'a Screen) -> Result<Self> {
        let api = Api::connect(connection).await?;
        let kubeconfig = connection.kubeconfig.as_ref().map(|path| ("--kubeconfig", path.display().to_string()));
        let context = connection.context.clone().map(|context| ("--context", context));
        let hints = Hints::new(super::program(), api.default_namespace(), kubeconfig.into_iter().chain(context));
        Ok(Self { api, screen, connection, hints })
    }

    pub fn namespace(&self) -> &str {
        self.connection.asked_namespace().unwrap_or(self.api.default_namespace())
    }

    /// Follows these jobs, but not later ones of the same names, with one watch for each kind and namespace.
    pub fn changes<'j>(&self, jobs: impl IntoIterator<Item = &'j Job>) -> LocalBoxStream<'_, Result<Change>> {
        let mut groups = std::collections::BTreeMap::<_, Vec<&Job>>::new();
        for job in jobs {
            groups.entry((job.kind.resource, &job.meta.namespace)).or_default().push(job);
        }
        let watches = groups.into_values().filter_map(|jobs| {
            let (kind, first) = jobs.first().map(|job| (job.kind, &job.meta))?;
            let name = (jobs.len() == 1).then(|| first.name.clone());
            let filter = Filter { namespace: Some(first.namespace.clone()), name, labels: None };
            let uids: Vec<String> = jobs.iter().map(|job| job.meta.uid.clone()).collect();
            let changes = move |update| {
                let uid =
                    |object: &serde_json::Value| uids.iter().find(|&uid| object["metadata"]["uid"] == *uid).cloned();
                let now = |object| Job::read(kind, object).map(|job| Change::Now(job.into()));
                stream::iter(match update {
                    Ok(Update::Put(object)) if uid(&object).is_some() => vec![now(object)],
                    // With a short `ttlSecondsAfterFinished`, the deletion may be the first event that shows the job's
                    // outcome.
                    Ok(Update::Gone(object)) if let Some(uid) = uid(&object) => {
                        vec![now(object), Ok(Change::Deleted(uid))]
                    }
                    Ok(Update::Put(_) | Update::Gone(_)) => Vec::new(),
                    Ok(Update::Listed(present)) => uids
                        .iter()
                        .filter(|&uid| !present.contains(uid))
                        .cloned()
                        .map(Change::Deleted)
                        .map(Ok)
                        .collect(),
                    Ok(Update::Interrupted(error)) => {
                        self.screen.warn(&format!("still trying: {error}"));
                        Vec::new()
                    }
                    Err(error) => vec![Err(anyhow::Error::from(error))],
                })
            };
            Some(self.api.watch(kind.resource, &filter).flat_map(changes))
        });
        stream::select_all(watches).boxed_local()
    }
}
