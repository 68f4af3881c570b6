//! The connections to the API server, and what is done when they go silent.
//!
//! A load balancer or NAT that loses its state silences all connections at once, the idle ones in the pool too. So one
//! that times out condemns the whole pool.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::HttpConnector;
use kube::client::Body;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, Sleep, sleep};
use tracing::warn;

use super::call::RequestError;
use crate::connect;

/// The kernel probes a connection that has been idle for this long, and again at this interval.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const KEEP_ALIVE_PROBES: u32 = 3;

pub struct Connections {
    config: kube::Config,
    pool: watch::Sender<kube::Client>,
    /// Ends every request that is under way.
    abort: Notify,
}

/// The body of a watch. It fails when it goes silent, or when its pool is replaced.
pub struct Stream<'a> {
    connections: &'a Connections,
    pool: watch::Receiver<kube::Client>,
    body: Body,
    longest_silence: Duration,
    deadline: Pin<Box<Sleep>>,
}

impl Connections {
    pub fn new(config: kube::Config) -> kube::Result<Self> {
        Ok(Self { pool: watch::Sender::new(new_pool(&config)?), config, abort: Notify::new() })
    }

    pub fn pool(&self) -> kube::Client {
        self.pool.borrow().clone()
    }

    /// Sends a request, and waits for the head of its response for as long as `patience`.
    pub async fn send(&self, request: Request<Bytes>, patience: Duration) -> Result<Response<Body>, RequestError> {
        let pool = self.pool();
        self.within(patience, async { pool.send(request.map(Body::from)).await.map_err(unanswered) }).await
    }

    /// Reads a body, until its end or until it has given `enough` bytes. Pieces are copied as they come, so that a
    /// large page is not held twice.
    pub async fn read(&self, mut body: Body, enough: usize, patience: Duration) -> Result<Bytes, RequestError> {
        self.within(patience, async {
            let mut bytes = Vec::new();
            while bytes.len() < enough
                && let Some(piece) = next_piece(&mut body).await?
            {
                bytes.extend_from_slice(&piece);
            }
            Ok(bytes.into())
        })
        .await
    }

    pub fn stream(&self, body: Body, longest_silence: Duration) -> Stream<'_> {
        let (pool, deadline) = (self.pool.subscribe(), Box::pin(sleep(longest_silence)));
        Stream { connections: self, pool, body, longest_silence, deadline }
    }

    /// A time-out may only mean a slow server, so other requests are left to finish. Watches move to the new pool, which
    /// loses nothing.
    async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, RequestError>>,
    ) -> Result<T, RequestError> {
        let pool = self.pool.subscribe();
        tokio::select! {
            biased;
            result = work => result,
            () = self.abort.notified() => Err(given_up()),
            () = sleep(limit) => {
                if !pool.has_changed().unwrap_or_default() {
                    self.replace_pool();
                }
                Err(RequestError::Unanswered(format!("timed out after {} s", limit.as_secs())))
            }
        }
    }

    fn replace_pool(&self) {
        match new_pool(&self.config) {
            Ok(pool) => drop(self.pool.send_replace(pool)),
            Err(error) => warn!("cannot set up new connections, so the old ones are kept: {error}"),
        }
    }
}

impl Stream<'_> {
    /// Returns nothing once the server has ended the stream. It is safe to cancel.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, RequestError> {
        tokio::select! {
            biased;
            _ = self.pool.changed() => Err(given_up()),
            piece = next_piece(&mut self.body) => {
                self.deadline.as_mut().reset(Instant::now() + self.longest_silence);
                piece
            }
            () = &mut self.deadline => {
                warn!("a watch has gone silent, so every connection to the API server is opened again");
                self.connections.replace_pool();
                self.connections.abort.notify_waiters();
                Err(given_up())
            }
        }
    }
}

/// Creates a client with no connections yet. kube's own sets no TCP keep-alive.
fn new_pool(config: &kube::Config) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(KEEP_ALIVE));
    tcp.set_keepalive_interval(Some(KEEP_ALIVE));
    tcp.set_keepalive_retries(Some(KEEP_ALIVE_PROBES));
    connect::client(config, tcp)
}

async fn next_piece(body: &mut Body) -> Result<Option<Bytes>, RequestError> {
    Ok(body.frame().await.transpose().map_err(unanswered)?.map(|frame| frame.into_data().unwrap_or_default()))
}

fn given_up() -> RequestError {
    RequestError::Unanswered("the connection was given up, because it or another had gone silent".to_owned())
}

pub fn unanswered(error: impl std::error::Error + Send + Sync + 'static) -> RequestError {
    RequestError::Unanswered(anyhow::Error::new(error).root_cause().to_string())
}
