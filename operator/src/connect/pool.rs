//! A client with one pool of connections. kube's own reads `NO_PROXY` differently from kubectl, and fails on a value
//! with a stray comma.

use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use tower::{BoxError, Service, ServiceBuilder};

use super::proxy;

/// If the kubeconfig has a credential plugin, this runs it.
pub fn client(config: &kube::Config, mut tcp: HttpConnector) -> kube::Result<kube::Client> {
    tcp.enforce_http(false);
    let Some(proxy) = proxy::for_cluster(config)? else { return with_connector(config, tcp) };
    match proxy.uri().scheme_str() {
        Some("http") => with_connector(config, tunnel(&proxy, tcp)),
        Some("https") => {
            // As in kubectl, the proxy's certificate is checked against the cluster's certificate authority.
            let mut for_proxy = config.clone();
            for_proxy.tls_server_name = None;
            with_connector(config, tunnel(&proxy, for_proxy.rustls_https_connector_with_connector(tcp)?))
        }
        _ => {
            let socks = SocksV5::new(proxy.uri().clone(), tcp);
            match proxy.raw_auth() {
                Some((user, password)) => with_connector(config, socks.with_auth(user.into(), password.into())),
                None => with_connector(config, socks),
            }
        }
    }
}

fn tunnel<C>(proxy: &Intercept, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.uri().clone(), connector);
    match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    }
}

fn with_connector<C>(config: &kube::Config, connector: C) -> kube::Result<kube::Client>
where
    C: Service<http::Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
    C::Future: Send,
    C::Error: Into<BoxError>,
{
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let http = builder.pool_timer(TokioTimer::new()).build(config.rustls_https_connector_with_connector(connector)?);
    let layers = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(config.auth_layer()?);
    let service = layers.layer(config.extra_headers_layer()?).map_err(BoxError::from).service(http);
    Ok(kube::Client::new(service, &config.default_namespace))
}
