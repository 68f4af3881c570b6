use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Telemetry;

/// How long a client has to ask and to read the answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// Clients must not use up the file descriptors that the operator needs for its work.
const MOST_CLIENTS: usize = 128;
const PAUSE: Duration = Duration::from_millis(100);

/// Answers probes and scrapes for ever, one request a connection.
pub async fn serve(listener: TcpListener, telemetry: Arc<Telemetry>) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < MOST_CLIENTS => match accepted {
                Ok((stream, _)) => {
                    let telemetry = telemetry.clone();
                    let service = service_fn(move |request| {
                        std::future::ready(Ok::<_, Infallible>(answer(&telemetry, request.uri().path())))
                    });
                    let stream = TokioIo::new(stream);
                    let exchange = http1::Builder::new().keep_alive(false).serve_connection(stream, service);
                    clients.spawn(timeout(PATIENCE, exchange));
                }
                Err(error) => {
                    tracing::debug!("cannot accept a connection: {error}");
                    sleep(PAUSE).await;
                }
            },
        }
    }
}

fn answer(telemetry: &Telemetry, path: &str) -> Response<String> {
    let (status, body) = match path {
        "/metrics" => return metrics(telemetry),
        "/readyz" if !telemetry.health.is_ready() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the caches are not synced, or a watch keeps failing")
        }
        "/healthz" if !telemetry.health.is_alive() => {
            (StatusCode::SERVICE_UNAVAILABLE, "a watch or the main loop has died")
        }
        "/readyz" | "/healthz" => (StatusCode::OK, "ok"),
        _ => (StatusCode::NOT_FOUND, "not found"),
    };
    let mut response = Response::new(format!("{body}\n"));
    *response.status_mut() = status;
    response
}

fn metrics(telemetry: &Telemetry) -> Response<String> {
    telemetry.refresh_job_counts();
    let mut response = Response::new(telemetry.metrics.text());
    let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, format);
    response
}
