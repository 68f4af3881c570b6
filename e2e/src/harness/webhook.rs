//! An admission webhook that a test controls.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Json, Namespace, Object, OrFail, eventually, tls};
use crate::sandbox::Port;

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
    PatchAlways(Value),
}

impl Webhook {
    /// Has the API server call a new webhook for each create and update of these resources in one namespace, and waits
    /// until it does. A resource is written as in `pods` or `pytorchjobs/status`.
    #[track_caller]
    pub fn install(ns: &Namespace, resources: &[&str]) -> Self {
        let (port, state, dir) = (Port::reserve().or_fail(), Arc::<State>::default(), ns.cluster().dir());
        let shared = state.clone();
        let server = tls::serve(dir, &port, move |request| review(shared.clone(), request)).or_fail();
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

    /// Applies this JSON patch to each object that is created or updated.
    pub fn patch_always(&self, patch: Value) {
        self.state.behaviour.send_replace(Behaviour::PatchAlways(patch));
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

async fn review(state: Arc<State>, request: Request<Incoming>) -> Result<Response<String>> {
    let is_probe = request.uri().path().ends_with(PROBE);
    let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let mut response = json!({"uid": review.at("/request/uid"), "allowed": !is_probe});
    if !is_probe {
        state.calls.fetch_add(1, Ordering::Relaxed);
        let mut changes = state.behaviour.subscribe();
        let behaviour = changes.wait_for(|behaviour| !matches!(behaviour, Behaviour::Hang)).await?.clone();
        match behaviour {
            Behaviour::Delay(time) => tokio::time::sleep(time).await,
            Behaviour::Patch(_) if review.text("/request/operation") != "CREATE" => {}
            Behaviour::Patch(patch) | Behaviour::PatchAlways(patch) => {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
            }
            Behaviour::Admit | Behaviour::Hang => {}
        }
    }
    let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(Response::builder().header("content-type", "application/json").body(answer.to_string())?)
}
