//! A blocking client for any path of the API server.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::header::{ACCEPT, CONTENT_TYPE};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::runtime::Runtime;

const DEADLINE: Duration = Duration::from_mins(1);

/// The runtime that the clients of all sandboxes run on.
pub fn runtime() -> &'static Runtime {
    #[expect(clippy::expect_used, reason = "no sandbox can work without a runtime")]
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("cannot start a runtime"));
    &RUNTIME
}

/// A connection to a sandbox's API server.
#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    /// Connects as the user of `kubeconfig`.
    pub fn connect(kubeconfig: &Path) -> Result<Self> {
        runtime().block_on(async {
            let options = KubeConfigOptions::default();
            let mut config = kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &options).await?;
            config.proxy_url = None;
            config.default_retry = false;
            Ok(Self(config.try_into()?))
        })
    }

    /// The asynchronous client that this one wraps, for use on [`runtime`].
    pub fn client(&self) -> kube::Client {
        self.0.clone()
    }

    /// Reads `path`. An answer that is not JSON comes back as a string.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.send(http::Request::get(path), None)
    }

    /// Creates an object or subresource, with strict field validation.
    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let request = http::Request::post(format!("{path}{separator}fieldValidation=Strict"));
        self.send(request.header(CONTENT_TYPE, "application/json"), Some(body))
    }

    /// Applies a merge patch, or a JSON patch if `change` is an array.
    pub fn patch(&self, path: &str, change: &Value) -> Result<Value> {
        let format = if change.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        let request = http::Request::patch(format!("{path}?fieldValidation=Strict"));
        self.send(request.header(CONTENT_TYPE, format), Some(change))
    }

    /// Deletes with these `DeleteOptions`.
    pub fn delete(&self, path: &str, options: &Value) -> Result<Value> {
        self.send(http::Request::delete(path).header(CONTENT_TYPE, "application/json"), Some(options))
    }

    /// Every group, version and resource under `root`, which is `/api` or `/apis`.
    pub fn discover(&self, root: &str) -> Result<Value> {
        let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        self.send(http::Request::get(root).header(ACCEPT, aggregated), None)
    }

    /// The HTTP status with which the server refused, if `error` is a refusal.
    pub fn refusal_code(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
    }

    fn send(&self, request: http::request::Builder, body: Option<&Value>) -> Result<Value> {
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())?;
        let answer = runtime().block_on(async { tokio::time::timeout(DEADLINE, self.0.request_text(request)).await });
        match answer.context("the API server does not answer")? {
            Ok(text) => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
            Err(kube::Error::Api(status)) => bail!(Refusal { code: status.code, message: status.message }),
            Err(error) => Err(error.into()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    code: u16,
    message: String,
}
