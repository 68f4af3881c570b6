//! Every request that the commands make to the API server. Each error is one line that says what to do.

mod agent;
mod apply;
mod logs;
mod object;
mod patch;
mod record;
mod streams;
mod watch;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use apply::{Applied, Target};
use futures::future::join_all;
use hyper_util::client::legacy::connect::HttpConnector;
use kube::api::{ApiResource, DeleteParams, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::GroupVersion;
pub use logs::{LogLine, LogQuery};
use serde_json::Value;
use trainyard_api::common::names;
use trainyard_engine::Evidence;
use trainyard_engine::kinds::{Kind, MPI_JOB_V2BETA1};
use trainyard_engine::resource::{CONFIG_MAP, POD, Resource};
pub use watch::Update;

use self::object::Object;
use super::job::{Job, Replica};
use crate::connect;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for an answer. It is longer than the API server's own limit of a minute, so that the server's error
/// is the one that is shown.
const ANSWER_TIMEOUT_SECONDS: u32 = 70;
const PAGE: u32 = 250;
const INSTALL_CRDS: &str = "install Trainyard, or just its CRDs with `trainyard crds | kubectl apply -f -`";
const SERVE_V2BETA1: &str = "turn it on in Trainyard's install, or with `trainyard crds --mpi-v2beta1`";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster options")]
pub struct Connection {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = namespace)]
    pub namespace: Option<String>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl Connection {
    /// The namespace that `-n` names. As in kubectl, an empty value counts as not given.
    pub fn asked_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    async fn config(&self) -> Result<kube::Config> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        match (file, &self.context) {
            (Ok(file), Some(context)) if file.contexts.iter().all(|known| known.name != *context) => {
                Err(anyhow!("the kubeconfig has no context {context}: see `kubectl config get-contexts`"))
            }
            (Ok(file), _) => kube::Config::from_custom_kubeconfig(file, &options).await.map_err(no_cluster),
            (Err(error), None) if self.kubeconfig.is_none() => kube::Config::incluster().map_err(|_| no_cluster(error)),
            (Err(error), _) => Err(no_cluster(error)),
        }
    }
}

/// A namespace becomes part of a URL, where a `/` or a `?` would ask for something else.
fn namespace(name: &str) -> Result<String, String> {
    match names::dns_label("", name) {
        Some(problem) if !name.is_empty() => Err(problem.message),
        _ => Ok(name.to_owned()),
    }
}

fn no_cluster(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("no cluster is set up: point KUBECONFIG or --kubeconfig at one's kubeconfig ({error})")
}

/// A request that failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    message: String,
}

/// Selects some of the objects of a type.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// `None` means every namespace.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<String>,
}

impl Filter {
    pub fn named(namespace: &str, name: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), name: Some(name.to_owned()), labels: None }
    }

    pub fn pods_of(job: &Job) -> Self {
        Self { namespace: Some(job.meta.namespace.clone()), name: None, labels: Some(job.selector()) }
    }

    fn fields(&self) -> Option<String> {
        self.name.as_ref().map(|name| format!("metadata.name={name}"))
    }
}

/// The jobs of several kinds.
#[derive(Default)]
pub struct Found {
    pub jobs: Vec<Job>,
    /// The kinds that could be listed.
    pub kinds: Vec<&'static Kind>,
    /// The refusal of a kind that the user may not list.
    pub forbidden: Option<Error>,
}

pub struct Api {
    client: kube::Client,
    server: String,
    /// The `OpenAPI` document of each API version that has been asked for. One can take megabytes.
    schemas: RefCell<HashMap<String, Rc<Value>>>,
}

impl Api {
    pub async fn connect(connection: &Connection) -> Result<Self> {
        let mut config = connection.config().await?;
        if let Some(provider) = &mut config.auth_info.auth_provider {
            // A public OIDC client has no secret, but kube refreshes a token only if the key is there.
            provider.config.entry("client-secret".to_owned()).or_default();
        }
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let client = connect::client(&config, tcp).map_err(|error| match error {
            kube::Error::Auth(error) => login_failed(&error).into(),
            kube::Error::Service(error) => anyhow!("the proxy in HTTPS_PROXY or proxy-url cannot be used: {error}"),
            other => anyhow!("the kubeconfig cannot be used: log in again ({other})"),
        })?;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        Ok(Self { client, server, schemas: RefCell::default() })
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Lists jobs. A kind that is not installed or not permitted is left out. It is an error if all of them are.
    pub async fn jobs(&self, kinds: &[&'static Kind], filter: &Filter) -> Result<Found> {
        let lists = kinds.iter().map(|&kind| async move {
            (kind, self.list(kind.resource, filter, |object| Some(Job::read(kind, object))).await)
        });
        let mut found = Found::default();
        for (kind, list) in join_all(lists).await {
            match list {
                Ok(jobs) => {
                    found.jobs.extend(jobs.into_iter().collect::<Result<Vec<_>>>()?);
                    found.kinds.push(kind);
                }
                Err(error) if error.code == Some(404) => {}
                Err(error) if error.code == Some(403) => found.forbidden = found.forbidden.or(Some(error)),
                Err(error) => return Err(error.into()),
            }
        }
        found.jobs.sort_by(|one, other| {
            (&one.meta.namespace, &one.meta.name).cmp(&(&other.meta.namespace, &other.meta.name))
        });
        match (kinds, found.kinds.is_empty()) {
            (_, false) => Ok(found),
            _ if let Some(refusal) = found.forbidden => Err(refusal.into()),
            ([only], _) if *only == &MPI_JOB_V2BETA1 => {
                Err(anyhow!("the cluster does not serve MPIJob in {}: {SERVE_V2BETA1}", only.resource.api_version))
            }
            ([only], _) => Err(anyhow!("the cluster has no CRD for {}: {INSTALL_CRDS}", only.resource.kind)),
            _ => Err(anyhow!("the cluster has no CRD for any training job: {INSTALL_CRDS}")),
        }
    }

    pub async fn replicas(&self, job: &Job) -> Result<Vec<Replica>, Error> {
        let mut replicas = self.list(POD, &Filter::pods_of(job), |pod| Replica::read(job, &pod)).await?;
        replicas.sort_by_key(|replica| (replica.role, replica.index));
        Ok(replicas)
    }

    /// Deletes this job, and not a later one of the same name. It remains, marked as deleted, until its pods and other
    /// objects have gone.
    pub async fn delete(&self, job: &Job) -> Result<()> {
        let only = kube::api::Preconditions { uid: Some(job.meta.uid.clone()), resource_version: None };
        let objects = self.objects(job.kind.resource, Some(&job.meta.namespace));
        match self.call(objects.delete(&job.meta.name, &DeleteParams::foreground().preconditions(only))).await {
            Err(error) if error.code != Some(404) => {
                Err(error).with_context(|| format!("cannot delete {}", job.handle()))
            }
            _ => Ok(()),
        }
    }

    /// Deletes a pod, or shortens the grace period of one that is already being deleted.
    pub async fn delete_replica(&self, job: &Job, replica: &Replica, grace_seconds: u32) -> Result<()> {
        let only = kube::api::Preconditions { uid: Some(replica.pod.uid.clone()), resource_version: None };
        let params = DeleteParams::default().grace_period(grace_seconds).preconditions(only);
        match self.call(self.objects(POD, Some(&job.meta.namespace)).delete(&replica.name, &params)).await {
            Err(error) if !matches!(error.code, Some(404 | 409)) => {
                Err(error).with_context(|| format!("cannot shorten the grace period of {}", replica.name))
            }
            _ => Ok(()),
        }
    }

    /// The ConfigMap in which the operator keeps the logs of a job's failures, if there is one.
    pub async fn evidence(&self, job: &Job) -> Result<Option<Value>, Error> {
        let objects = self.objects(CONFIG_MAP, Some(&job.meta.namespace));
        Ok(self.call(objects.get_opt(&Evidence::name(&job.meta))).await?.map(|object| object.json))
    }

    /// Waits until none of a job's pods is left.
    pub async fn await_no_replicas(&self, job: &Job) -> Result<(), Error> {
        while !self.replicas(job).await?.is_empty() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    /// Lists objects page by page, and keeps only what `read` returns, since a thousand whole pods take much memory.
    async fn list<T>(
        &self,
        resource: &Resource,
        filter: &Filter,
        read: impl Fn(Value) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let objects = self.objects(resource, filter.namespace.as_deref());
        let mut params = ListParams {
            label_selector: filter.labels.clone(),
            field_selector: filter.fields(),
            ..ListParams::default()
        }
        .limit(PAGE);
        let mut all = Vec::new();
        loop {
            let page = self.call(objects.list(&params)).await?;
            all.extend(page.items.into_iter().map(|object| object.json).filter_map(&read));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    fn objects(&self, resource: &Resource, namespace: Option<&str>) -> kube::Api<Object> {
        let version = resource.api_version.rsplit('/').next().unwrap_or_default();
        let gvk = GroupVersion::gv(resource.group(), version).with_kind(resource.kind);
        self.objects_of(&ApiResource::from_gvk_with_plural(&gvk, resource.plural), namespace)
    }

    fn objects_of(&self, resource: &ApiResource, namespace: Option<&str>) -> kube::Api<Object> {
        match namespace {
            Some(namespace) => kube::Api::namespaced_with(self.client.clone(), namespace, resource),
            None => kube::Api::all_with(self.client.clone(), resource),
        }
    }

    async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        self.answer(request).await?.map_err(|error| self.explain(error))
    }

    /// Waits for an answer. The seconds are counted one by one, so that time which this process spends stopped, or
    /// blocked by a pager, does not count as the server's.
    async fn answer<T>(&self, answer: impl Future<Output = T>) -> Result<T, Error> {
        let mut answer = std::pin::pin!(answer);
        for _ in 0..ANSWER_TIMEOUT_SECONDS {
            if let Ok(answer) = tokio::time::timeout(Duration::from_secs(1), &mut answer).await {
                return Ok(answer);
            }
        }
        Err(self.unreachable("no answer"))
    }

    fn explain(&self, error: kube::Error) -> Error {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::BuildRequest(_) | kube::Error::HttpError(_) => {
                return Error {
                    code: Some(400),
                    message: "a name or namespace has characters that none may have".to_owned(),
                };
            }
            kube::Error::Auth(error) => return login_failed(&error),
            kube::Error::Service(ref error) if let Some(error) = error.downcast_ref() => return login_failed(error),
            other => return self.unreachable(anyhow::Error::new(other).root_cause()),
        };
        let message = match status.code {
            401 => {
                format!("{} does not accept your credentials: log in again, or choose another --context", self.server)
            }
            403 if let Some((_, denial)) = status.message.split_once("is forbidden: User ") => {
                let fix = "ask the cluster's administrator for it, or choose another namespace with -n";
                format!("no permission: {denial}; {fix}")
            }
            _ => status.message,
        };
        Error { code: Some(status.code), message }
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        let message = format!(
            "cannot reach the cluster at {} ({why}): check that it is up, or choose another --context",
            self.server
        );
        Error { code: None, message }
    }
}

fn login_failed(error: &kube::client::AuthError) -> Error {
    Error { code: Some(401), message: format!("cannot get credentials for the cluster: log in again ({error})") }
}
