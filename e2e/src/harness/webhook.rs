//! An admission webhook that a test controls.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Json, Namespace, Object, OrFail, eventually};
use crate::sandbox::{Port, runtime};

/// The name of the ConfigMap whose dry run shows that the API server calls the webhook.
const PROBE: &str = "webhook-probe";

/// A mutating webhook on loopback, for the control-plane tier. It admits everything unchanged until it is told
/// otherwise, and is removed when dropped.
pub struct Webhook {
    state: Arc<State>,
    server: JoinHandle<()>,
    configuration: Object,
    _port: Port,
}

#[derive(Default)]
struct State {
    behaviour: watch::Sender<Behaviour>,
    calls: AtomicUsize,
}

#[derive(Clone, Default)]
enum Behaviour {
    #[default]
    Admit,
    Hang,
    Delay(Duration),
    Patch(Value),
}

impl Webhook {
    /// Has the API server call a new webhook for each create and update of these resources in one namespace, and waits
    /// until it does. A resource is written as in `pods` or `pytorchjobs/status`.
    #[track_caller]
    pub fn install(ns: &Namespace, resources: &[&str]) -> Self {
        let (port, state, dir) = (Port::reserve().or_fail(), Arc::<State>::default(), ns.cluster().dir());
        let server = start(dir, &port, state.clone()).or_fail();
        let authority = ByteString(fs::read(dir.join("ca.crt")).map_err(Into::into).or_fail());
        let rule = |resources: &[&str]| json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
        let hook = |name: &str, resources: &[&str], labels: Value| {
            json!({
                "name": format!("{name}.example.com"),
                "clientConfig": {"url": format!("https://{port}/{name}"), "caBundle": authority},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name()}},
                "objectSelector": {"matchLabels": labels},
                "rules": [rule(resources)],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
            })
        };
        let name = ns.cluster().fresh_name("webhook");
        let configuration = ns.create(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [hook("test", resources, json!({})), hook(PROBE, &["configmaps"], json!({PROBE: name}))],
        }));
        let metadata = json!({"name": PROBE, "labels": {PROBE: name}});
        let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        eventually("the webhook to be called", || {
            let objection = ns.objection(&probe).unwrap_or_default();
            ensure!(objection.contains("denied the request"), "{objection}");
            Ok(())
        });
        Self { state, server, configuration, _port: port }
    }

    /// Admits requests unchanged and at once, also those that hang.
    pub fn admit(&self) {
        self.state.behaviour.send_replace(Behaviour::Admit);
    }

    /// Answers nothing until it is told otherwise. The API server gives up on a request after 30 s.
    pub fn hang(&self) {
        self.state.behaviour.send_replace(Behaviour::Hang);
    }

    /// Admits each request after this time.
    pub fn delay(&self, time: Duration) {
        self.state.behaviour.send_replace(Behaviour::Delay(time));
    }

    /// Applies this JSON patch to each object that is created. Updates are admitted unchanged.
    pub fn patch(&self, patch: Value) {
        self.state.behaviour.send_replace(Behaviour::Patch(patch));
    }

    /// How many requests have reached it, answered or not.
    pub fn calls(&self) -> usize {
        self.state.calls.load(Ordering::Relaxed)
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.admit();
        let _ = self.configuration.cluster.api().delete(self.configuration.path(), &json!({}));
        self.server.abort();
    }
}

/// Serves with the API server's own certificate, which is valid for the loopback address.
fn start(dir: &Path, port: &Port, state: Arc<State>) -> Result<JoinHandle<()>> {
    let certificate = CertificateDer::from_pem_file(dir.join("tls.crt"))?;
    let key = PrivateKeyDer::from_pem_file(dir.join("tls.key"))?;
    #[allow(deprecated, reason = "ring has no post-quantum algorithms, which a test on loopback does not need")]
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let config =
        config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(vec![certificate], key)?;
    let tls = TlsAcceptor::from(Arc::new(config));
    let listener = runtime().block_on(TcpListener::bind(port.to_string()))?;
    Ok(runtime().spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, state) = (tls.accept(stream), state.clone());
            tokio::spawn(async move {
                let service = service_fn(|request| review(&state, request));
                // A connection that was kept open would still answer for a later webhook on the same port.
                let stream = TokioIo::new(handshake.await?);
                anyhow::Ok(http1::Builder::new().keep_alive(false).serve_connection(stream, service).await?)
            });
        }
    }))
}

async fn review(state: &State, request: Request<Incoming>) -> Result<Response<String>> {
    let is_probe = request.uri().path().ends_with(PROBE);
    let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let mut response = json!({"uid": review.at("/request/uid"), "allowed": !is_probe});
    if !is_probe {
        state.calls.fetch_add(1, Ordering::Relaxed);
        let mut changes = state.behaviour.subscribe();
        let behaviour = changes.wait_for(|behaviour| !matches!(behaviour, Behaviour::Hang)).await?.clone();
        match behaviour {
            Behaviour::Delay(time) => tokio::time::sleep(time).await,
            Behaviour::Patch(patch) if review.text("/request/operation") == "CREATE" => {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
            }
            Behaviour::Admit | Behaviour::Hang | Behaviour::Patch(_) => {}
        }
    }
    let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(Response::builder().header("content-type", "application/json").body(answer.to_string())?)
}
