//! Requests over HTTP, with a cap on how many are in flight.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::mandate::Mandate;
use super::outage::Outage;
use super::wire::Encoded;
use super::{Call, Failure, Server, Verb};
use crate::engine::resource::Resource;
use crate::telemetry::Telemetry;

/// Longer than the API server's own limit of a minute, so that its answer comes first.
const CALL_TIMEOUT: Duration = Duration::from_secs(70);
const MOST_THROTTLED_TRIES: u32 = 5;
/// Events are sent only while no more than this many other requests are in flight.
const LULL: usize = 4;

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

/// How hard the API server may be pressed.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most requests in flight, watches aside.
    pub in_flight: usize,
    /// The time between requests at a ceiling on their rate. Zero for none.
    pub spacing: Duration,
    /// How many requests may go at once under that ceiling.
    pub burst: u32,
}

/// The API server.
pub struct Client {
    /// Every request of [`Server::send`] needs it.
    pub(super) mandate: Mandate,
    kube: kube::Client,
    outage: Outage,
    telemetry: Arc<Telemetry>,
    limits: Limits,
    /// First come, first served. A job queues only a few requests at a time, so jobs take turns.
    slots: Semaphore,
    /// Rings when a request ends and leaves few in flight.
    freed: Notify,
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
        let (slots, next_turn) = (Semaphore::new(limits.in_flight), Mutex::new(Instant::now()));
        let (mandate, outage, freed) = Default::default();
        Ok(Self { mandate, kube: config.try_into()?, outage, telemetry, limits, slots, freed, next_turn })
    }

    /// Whether the API server is away, or only just back. That is logged here, so the failures it causes need not be.
    pub(super) fn is_in_outage(&self) -> bool {
        self.outage.lasts()
    }

    /// Turns down every request that is not yet in flight, and waits for the others.
    pub(super) async fn drain(&self) {
        self.slots.close();
        while self.slots.available_permits() < self.limits.in_flight {
            self.freed.notified().await;
        }
    }

    /// Makes a request ahead of all others and without a mandate, as the Lease needs.
    pub(super) async fn send_at_once(&self, call: &Call, patience: Duration) -> Result<Bytes, Failure> {
        let response = self.exchange(call.verb.name(), to_http(call).map_err(unanswered)?, patience).await?;
        within(patience, async { read(accepted(response).await?).await }).await
    }

    /// Waits until there is little real work.
    pub(super) async fn lull(&self) {
        while !self.is_in_a_lull() {
            self.freed.notified().await;
        }
    }

    fn is_in_a_lull(&self) -> bool {
        self.limits.in_flight - self.slots.available_permits() <= LULL.min(self.limits.in_flight - 1)
    }

    /// Starts a read whose body the caller takes in its own time.
    pub(super) async fn open(&self, verb: &str, url: &str, accept: Accept) -> Result<Body, Failure> {
        let request = Request::get(url).header(header::ACCEPT, accept.header(verb == "list")).body(Bytes::new());
        accepted(self.exchange(verb, request.map_err(unanswered)?, CALL_TIMEOUT).await?).await
    }

    async fn exchange(
        &self,
        verb: &str,
        request: Request<Bytes>,
        patience: Duration,
    ) -> Result<Response<Body>, Failure> {
        let request = request.map(Body::from);
        let response = within(patience, async { self.kube.send(request).await.map_err(unanswered) }).await;
        let status = response.as_ref().map(Response::status);
        self.telemetry.metrics.request(verb, status.ok().map(|status| status.as_u16()));
        match status {
            Err(failure) => self.outage.no_answer(failure),
            // From a load balancer with nothing behind it.
            Ok(status) if matches!(status.as_u16(), 502 | 503) => self.outage.no_answer(status),
            Ok(_) => self.outage.answer(),
        }
        response
    }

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

    async fn send_until_heard(&self, verb: &str, request: &Request<Bytes>) -> Result<Bytes, Failure> {
        let mut tries = 1;
        loop {
            self.wait_for_turn().await;
            let response = self.exchange(verb, request.clone(), CALL_TIMEOUT).await?;
            if response.status() != http::StatusCode::TOO_MANY_REQUESTS || tries == MOST_THROTTLED_TRIES {
                return read(accepted(response).await?).await;
            }
            // The slot stays taken meanwhile, which is what slows everything down.
            let asked = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            sleep(Duration::from_secs(asked.unwrap_or(1).min(10))).await;
            tries += 1;
        }
    }
}

impl Server for Client {
    async fn send(&self, call: Call) -> Result<Bytes, Failure> {
        // A request that waits takes a tenth of the memory as text.
        let (verb, encoded) = (call.verb.name(), to_http(&call).map_err(unanswered)?);
        drop(call);
        let request = async {
            let _slot = self.slots.acquire().await.map_err(unanswered)?;
            self.send_until_heard(verb, &encoded).await
        };
        let reply = self.mandate.cover(request).await;
        if self.is_in_a_lull() {
            self.freed.notify_waiters();
        }
        reply
    }

    fn is_busy(&self) -> bool {
        self.slots.available_permits() == 0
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
        Verb::MergePatch(patch) => (Method::PATCH, String::new(), "application/merge-patch+json", bytes(patch)),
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

/// Pieces are copied as they come, so that a large page is not held twice.
pub(super) async fn read(mut body: Body) -> Result<Bytes, Failure> {
    within(CALL_TIMEOUT, async {
        let mut bytes = Vec::new();
        while let Some(piece) = read_more(&mut body).await? {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes.into())
    })
    .await
}

/// The next piece of a body, if it has one.
pub(super) async fn read_more(body: &mut Body) -> Result<Option<Bytes>, Failure> {
    Ok(body.frame().await.transpose().map_err(unanswered)?.map(|frame| frame.into_data().unwrap_or_default()))
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(limit, work).await.map_err(unanswered)?
}

async fn accepted(response: Response<Body>) -> Result<Body, Failure> {
    if response.status().is_success() {
        return Ok(response.into_body());
    }
    let code = response.status().as_u16();
    let body = read(response.into_body()).await.unwrap_or_default();
    let complaint = Encoded::of(&body).ok().and_then(|status| status.complaint());
    let message = complaint.unwrap_or_else(|| String::from_utf8_lossy(&body).trim().to_owned());
    Err(Failure::Refused { code, message })
}

fn unanswered(error: impl std::error::Error + Send + Sync + 'static) -> Failure {
    Failure::Unanswered(anyhow::Error::new(error).root_cause().to_string())
}
