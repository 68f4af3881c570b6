//! Runs the kubeconfig's credential plugin again when its credentials stop working.
//!
//! kube renews only a token that came with an expiry time. A certificate belongs to the connections that presented it,
//! so renewing one takes a whole new pool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Request, Response, StatusCode};
use hyper_util::client::legacy::connect::HttpConnector;
use kube::client::Body;
use tokio::sync::Mutex;

use super::pool;

/// Some servers refuse an expired certificate in the TLS handshake, which looks like an outage. So the plugin also runs
/// again when requests get no answer, but at most this often.
const RENEWAL_INTERVAL_IN_OUTAGE: Duration = Duration::from_secs(30);

pub fn client(config: &kube::Config, tcp: HttpConnector) -> kube::Result<kube::Client> {
    let current = Mutex::new(Pool { client: pool::client(config, tcp.clone())?, created: Instant::now() });
    let renewing = Arc::new(Renewing { config: config.clone(), tcp, current });
    let service = tower::service_fn(move |request| renewing.clone().send(request));
    Ok(kube::Client::new(service, &config.default_namespace))
}

#[derive(Clone)]
struct Pool {
    client: kube::Client,
    created: Instant,
}

struct Renewing {
    config: kube::Config,
    tcp: HttpConnector,
    current: Mutex<Pool>,
}

impl Renewing {
    async fn send(self: Arc<Self>, request: Request<Body>) -> kube::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let pool = self.current.lock().await.clone();
        let result = pool.client.send(request.clone().map(Body::from)).await;
        if result.as_ref().is_ok_and(|response| response.status() == StatusCode::UNAUTHORIZED) {
            // The server has not acted on the request, so it is safe to send again, even if it creates something.
            return self.replace(&pool).await?.send(request.map(Body::from)).await;
        }
        if result.is_err() && pool.created.elapsed() > RENEWAL_INTERVAL_IN_OUTAGE {
            // The caller learns more from the request's own error than from the plugin's.
            let _ = self.replace(&pool).await;
        }
        result
    }

    /// Replaces a pool that has failed, unless another request has already done so.
    async fn replace(&self, failed: &Pool) -> kube::Result<kube::Client> {
        let mut current = self.current.lock().await;
        if current.created == failed.created {
            current.created = Instant::now();
            let (config, tcp) = (self.config.clone(), self.tcp.clone());
            // The plugin may wait for a person to log in, and logs must go on meanwhile.
            let renewed = tokio::task::spawn_blocking(move || pool::client(&config, tcp)).await;
            current.client = renewed.map_err(|error| kube::Error::Service(error.into()))??;
        }
        Ok(current.client.clone())
    }
}
