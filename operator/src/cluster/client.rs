//! Requests over HTTP, with a cap on how many are in flight.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, header};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use trainyard_engine::resource::Resource;

use super::call::{Call, RequestError, Server, Verb};
use super::connections::{Connections, Stream, unanswered};
use super::leadership::Leadership;
use super::outage::Outage;
use super::slots::Slots;
use super::wire::{Encoded, ErrorStatus};
use crate::connect::agent;
use crate::telemetry::Telemetry;

/// Longer than the API server's own limit of a minute, so that its answer comes first.
const CALL_TIMEOUT: Duration = Duration::from_secs(70);
/// A refusal can quote the whole object, which is at most this large.
const LONGEST_REFUSAL: usize = 4 << 20;
const MOST_THROTTLED_TRIES: u32 = 5;

const JSON: &str = "application/json";

/// What a reply is to hold.
#[derive(Clone, Copy, Debug)]
pub struct Accept {
    /// Whether metadata is enough.
    pub metadata: bool,
    /// Whether protobuf is understood. JSON always is.
    pub protobuf: bool,
}

impl Accept {
    fn header(self, is_list: bool) -> String {
        const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
        let media = if self.protobuf { PROTOBUF } else { JSON };
        match (self.metadata, is_list) {
            (true, true) => [media, ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,", JSON].concat(),
            (true, false) => [media, ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1,", JSON].concat(),
            (false, _) => [media, ",", JSON].concat(),
        }
    }
}

/// The limits on the load that the operator puts on the API server.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most requests in flight, watches aside. While some are stalled, other namespaces may go beyond it.
    pub in_flight: usize,
    /// The time between requests at a ceiling on their rate. Zero for none.
    pub spacing: Duration,
    /// How many requests may go at once under that ceiling.
    pub burst: u32,
}

/// Why a list or a watch failed.
#[derive(Debug)]
pub(super) struct ReadError {
    pub failure: RequestError,
    /// How long the server has asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl<E: Into<RequestError>> From<E> for ReadError {
    fn from(error: E) -> Self {
        Self { failure: error.into(), retry_after: None }
    }
}

impl From<ErrorStatus> for ReadError {
    fn from(ErrorStatus { code, message, retry_after }: ErrorStatus) -> Self {
        Self { failure: RequestError::Refused { code, message }, retry_after }
    }
}

/// The operator's client of the API server.
pub struct Client {
    /// Every request of [`Server::send`] needs it.
    pub(super) leadership: Leadership,
    /// Every request of [`Server::send`] takes one.
    pub(super) slots: Slots,
    connections: Connections,
    outage: Outage,
    telemetry: Arc<Telemetry>,
    limits: Limits,
    next_turn: Mutex<Instant>,
}

impl Client {
    /// Prepares to talk to the server of this configuration.
    pub fn new(mut config: kube::Config, limits: Limits, telemetry: Arc<Telemetry>) -> kube::Result<Self> {
        // A repeated create looks like a conflict, and minutes of hidden retries outlive a lease.
        config.default_retry = false;
        // Every request has a limit on its whole time.
        (config.read_timeout, config.write_timeout) = (None, None);
        config.headers.push((
            header::USER_AGENT,
            header::HeaderValue::from_static(concat!("trainyard/", env!("CARGO_PKG_VERSION"))),
        ));
        Ok(Self {
            leadership: Leadership::default(),
            slots: Slots::new(limits.in_flight),
            connections: Connections::new(config)?,
            outage: Outage::default(),
            telemetry,
            limits,
            next_turn: Mutex::new(Instant::now()),
        })
    }

    /// Whether the API server is away, or only just back. That is logged here, so the failures it causes need not be.
    pub(super) fn is_in_outage(&self) -> bool {
        self.outage.is_ongoing()
    }

    /// Makes a request without a slot and without leadership, as the Lease needs.
    pub(super) async fn send_at_once(&self, call: &Call, patience: Duration) -> Result<Bytes, RequestError> {
        let response = self.exchange(call.verb.name(), to_http(call).map_err(unanswered)?, patience).await?;
        self.read(response, patience).await.map_err(|error| error.failure)
    }

    /// Reads one page of a list.
    pub(super) async fn list(&self, url: &str, accept: Accept) -> Result<Bytes, ReadError> {
        let response = self.exchange("list", get(url, &accept.header(true))?, CALL_TIMEOUT).await?;
        self.read(response, CALL_TIMEOUT).await
    }

    /// Opens a watch, which fails if it brings nothing for `longest_silence`.
    pub(super) async fn watch(
        &self,
        url: &str,
        accept: Accept,
        longest_silence: Duration,
    ) -> Result<Stream<'_>, ReadError> {
        let response = self.exchange("watch", get(url, &accept.header(false))?, CALL_TIMEOUT).await?;
        Ok(self.connections.stream(self.accepted(response, CALL_TIMEOUT).await?, longest_silence))
    }

    /// Reads the start of a log. Its failure is a kubelet's, and so no sign that the API server is away.
    pub(super) async fn read_log(&self, url: &str, most_bytes: usize) -> Result<Bytes, RequestError> {
        let response = self.connections.send(get(url, "*/*")?, CALL_TIMEOUT).await;
        self.telemetry.metrics.request("log", response.as_ref().ok().map(|response| response.status().as_u16()));
        let body = self.accepted(response?, CALL_TIMEOUT).await.map_err(|error| error.failure)?;
        self.connections.read(body, most_bytes, CALL_TIMEOUT).await
    }

    /// Opens a connection to a pod's agent. Its failure too can be a kubelet's.
    pub(super) async fn connect_to_agent(&self, namespace: &str, pod: &str) -> kube::Result<agent::Connection> {
        let connection = agent::Connection::open(&self.connections.pool(), namespace, pod).await;
        let code = match &connection {
            Ok(_) => Some(http::StatusCode::SWITCHING_PROTOCOLS.as_u16()),
            Err(kube::Error::Api(status)) => Some(status.code),
            Err(_) => None,
        };
        self.telemetry.metrics.request("portforward", code);
        connection
    }

    /// Sends a request once, and counts its response.
    async fn exchange(
        &self,
        verb: &str,
        request: Request<Bytes>,
        patience: Duration,
    ) -> Result<Response<Body>, RequestError> {
        let response = self.connections.send(request, patience).await;
        let status = response.as_ref().map(Response::status);
        self.telemetry.metrics.request(verb, status.ok().map(|status| status.as_u16()));
        match status {
            Err(failure) => self.outage.note_no_answer(failure),
            // These come from a load balancer with nothing behind it.
            Ok(status) if matches!(status.as_u16(), 502 | 503) => self.outage.note_no_answer(status),
            Ok(_) => self.outage.note_answer(),
        }
        response
    }

    async fn read(&self, response: Response<Body>, patience: Duration) -> Result<Bytes, ReadError> {
        Ok(self.connections.read(self.accepted(response, patience).await?, usize::MAX, patience).await?)
    }

    /// The body of a success, or the error in any other response.
    async fn accepted(&self, response: Response<Body>, patience: Duration) -> Result<Body, ReadError> {
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        let (code, retry_after) = (response.status().as_u16(), retry_after(&response));
        let body = self.connections.read(response.into_body(), LONGEST_REFUSAL, patience).await.unwrap_or_default();
        let message = match Encoded::of(&body).and_then(|status| status.error_status()) {
            Ok(status) => status.message,
            Err(_) => String::from_utf8_lossy(&body).trim().to_owned(),
        };
        Err(ErrorStatus { code, message, retry_after }.into())
    }

    /// Keeps to the ceiling on the rate of requests, if there is one.
    async fn wait_for_turn(&self) {
        if self.limits.spacing.is_zero() {
            return;
        }
        let turn = {
            let mut next = self.next_turn.lock();
            *next = (*next).max(Instant::now()) + self.limits.spacing;
            next.checked_sub(self.limits.spacing.saturating_mul(self.limits.burst.max(1)))
        };
        sleep_until(turn.unwrap_or_else(Instant::now)).await;
    }

    /// Repeats a request a few times while the server turns it away with a 429.
    async fn send_with_retries(&self, verb: &str, request: &Request<Bytes>) -> Result<Bytes, RequestError> {
        let mut tries = 1;
        loop {
            self.wait_for_turn().await;
            let response = self.slots.await_answer(self.exchange(verb, request.clone(), CALL_TIMEOUT)).await?;
            if response.status() != http::StatusCode::TOO_MANY_REQUESTS || tries == MOST_THROTTLED_TRIES {
                return self.read(response, CALL_TIMEOUT).await.map_err(|error| error.failure);
            }
            // The slot stays taken meanwhile, which is what slows everything down.
            sleep(retry_after(&response).unwrap_or(Duration::from_secs(1)).min(Duration::from_secs(10))).await;
            tries += 1;
        }
    }
}

impl Server for Client {
    async fn send(&self, call: Call) -> Result<Bytes, RequestError> {
        // A request that waits takes a tenth of the memory as text.
        let (verb, encoded) = (call.verb.name(), to_http(&call).map_err(unanswered)?);
        let namespace = call.namespace.clone();
        drop(call);
        let request = async {
            let slot = self.slots.acquire(&namespace).await;
            let _slot = slot.ok_or_else(|| RequestError::Unanswered("the operator is stopping".to_owned()))?;
            // This future is large, and only the few requests that have a slot need it.
            Box::pin(self.send_with_retries(verb, &encoded)).await
        };
        self.leadership.guard(request).await
    }

    fn is_busy(&self) -> bool {
        self.slots.is_full()
    }
}

/// The URL of a type's objects in one namespace, or in all if that is empty.
pub(super) fn collection(resource: &Resource, namespace: &str) -> String {
    let root = if resource.group().is_empty() { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escaped(namespace)) };
    format!("/{root}/{}{scope}/{}", resource.api_version, resource.plural)
}

pub(super) fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn to_http(call: &Call) -> http::Result<Request<Bytes>> {
    const USUAL_BODY: usize = 2048;
    const MERGE_PATCH: &str = "application/merge-patch+json";
    const JSON_PATCH: &str = "application/json-patch+json";
    let mut url = collection(call.resource, &call.namespace);
    if !matches!(call.verb, Verb::List(_) | Verb::Create(_) | Verb::CreateLeniently(_)) {
        let _ = write!(url, "/{}", escaped(&call.name));
    }
    let bytes = |body: &serde_json::Value| {
        let mut bytes = Vec::with_capacity(USUAL_BODY);
        serde_json::to_writer(&mut bytes, body).map(|()| bytes).unwrap_or_default()
    };
    let (method, suffix, content_type, body) = match &call.verb {
        Verb::Get | Verb::GetWhole => (Method::GET, String::new(), JSON, Vec::new()),
        Verb::List(labels) => (Method::GET, format!("?labelSelector={}", escaped(labels)), JSON, Vec::new()),
        Verb::Create(object) => (Method::POST, "?fieldValidation=Strict".to_owned(), JSON, bytes(object)),
        Verb::CreateLeniently(object) => (Method::POST, "?fieldValidation=Ignore".to_owned(), JSON, bytes(object)),
        Verb::JsonPatch(patch) => (Method::PATCH, String::new(), JSON_PATCH, bytes(patch)),
        Verb::MergePatch(patch) => (Method::PATCH, String::new(), MERGE_PATCH, bytes(patch)),
        Verb::MergeStatus(patch) => (Method::PATCH, "/status".to_owned(), MERGE_PATCH, bytes(patch)),
        Verb::WriteStatus { version, status } => {
            let precondition = format!(r#"{{"op":"replace","path":"/metadata/resourceVersion","value":"{version}"}}"#);
            let patch = format!(r#"[{precondition},{{"op":"add","path":"/status","value":{status}}}]"#);
            (Method::PATCH, "/status".to_owned(), JSON_PATCH, patch.into_bytes())
        }
        Verb::Delete(options) => (Method::DELETE, String::new(), JSON, bytes(options)),
    };
    let accept = Accept { metadata: !matches!(call.verb, Verb::GetWhole), protobuf: call.verb.takes_protobuf() };
    let accept = accept.header(matches!(call.verb, Verb::List(_)));
    let request = Request::builder().method(method).uri(url + &suffix);
    request.header(header::ACCEPT, accept).header(header::CONTENT_TYPE, content_type).body(body.into())
}

fn get(url: &str, accept: &str) -> Result<Request<Bytes>, RequestError> {
    Request::get(url).header(header::ACCEPT, accept).body(Bytes::new()).map_err(unanswered)
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}
